"""`Batch` and the steps over it."""
