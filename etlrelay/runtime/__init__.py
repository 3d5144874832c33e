"""What steps run on: threads, retries, side sinks and rejects."""
