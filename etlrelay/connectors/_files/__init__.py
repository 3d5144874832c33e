"""`FileSource` and `FileSink`."""

from etlrelay.connectors._files.sink import FileSink
from etlrelay.connectors._files.source import FileSource

__all__ = ["FileSink", "FileSource"]
