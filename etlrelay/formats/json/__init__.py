"""Reading and writing JSON Lines and JSON arrays."""
