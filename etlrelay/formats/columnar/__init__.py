"""Parquet and Arrow IPC."""

from etlrelay.formats.columnar.readers import ArrowReader, ParquetReader
from etlrelay.formats.columnar.writers import ArrowWriter, ParquetWriter

__all__ = ["ArrowReader", "ArrowWriter", "ParquetReader", "ParquetWriter"]
