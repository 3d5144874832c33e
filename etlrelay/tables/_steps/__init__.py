"""Steps over batches."""
