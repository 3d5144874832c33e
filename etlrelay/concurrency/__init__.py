"""Steps that use threads, executors or an event loop, and side sinks."""
