"""`Batch`, column types, and conversions that change no value."""
