"""`FileSource` and `FileSink`."""

from etlrelay.connectors.files.sink import FileSink
from etlrelay.connectors.files.source import FileSource

__all__ = ["FileSink", "FileSource"]
