"""Parquet and Arrow IPC."""

from etlrelay.formats._columnar.readers import ArrowReader, ParquetReader
from etlrelay.formats._columnar.writers import ArrowWriter, ParquetWriter

__all__ = ["ArrowReader", "ArrowWriter", "ParquetReader", "ParquetWriter"]
