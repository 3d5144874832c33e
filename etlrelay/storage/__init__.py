"""Where bytes are kept: local files, object stores and compression. Knows no format."""
