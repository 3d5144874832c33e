"""`ParquetWriter` and `ArrowWriter`."""

import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types as is_

from etlrelay.formats.columnar.parquet_file import stored_field
from etlrelay.formats.columnar.readers import ArrowReader, ParquetReader
from etlrelay.formats.nesting import require_depth, with_innermost
from etlrelay.formats.writing import OneSchemaWriter, row_groups
from etlrelay.storage.streams import Borrowed, Lent
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.types import SchemaLike, plain

_COMPRESSIONS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")
# Past this size a column's dictionary is given up. Arrow's own 1 MiB is a whole row group of
# distinct numbers, which is several times slower to write than the plain values, and larger.
_DICTIONARY_BYTES = 128 << 10
_PARQUET_LEVELS, _ARROW_LEVELS = 98, 63  # what Arrow's readers take


class ParquetWriter(OneSchemaWriter):
    """Writes Parquet, in row groups of a useful size however small the batches are."""

    def __init__(self, *, schema: SchemaLike | None = None, compression: str = "snappy") -> None:
        super().__init__(schema=schema)
        if compression not in _COMPRESSIONS:
            raise ValueError(f"compression must be one of {_COMPRESSIONS}, not {compression!r}")
        self._compression = compression

    def _stored(self, field: pa.Field) -> pa.Field:
        return stored_field(field)

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        require_depth(schema, _PARQUET_LEVELS, lambda kind: not is_.is_struct(kind))
        open_writer = partial(
            pq.ParquetWriter,
            schema=schema,
            compression=self._compression,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )
        # Each group is encoded on a thread, into memory, while the next one is gathered.
        encoded, encoding = io.BytesIO(), None
        with Lent(encoded, open_writer) as writer, ThreadPoolExecutor(1, "etlrelay-format") as pool:
            for group in row_groups(tables):
                if encoding is not None:
                    encoding.result()
                    _move(encoded, stream)
                encoding = pool.submit(writer.write_table, group)
            if encoding is not None:
                encoding.result()
        _move(encoded, stream)

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ParquetReader().read(stream)


def _move(encoded: io.BytesIO, stream: BinaryIO) -> None:
    Borrowed(stream).write(encoded.getvalue())
    encoded.seek(0)
    encoded.truncate()


class ArrowWriter(OneSchemaWriter):
    """Writes an Arrow IPC file."""

    def _stored(self, field: pa.Field) -> pa.Field:
        # The file form allows a column one dictionary, not one for each batch.
        return field.with_type(with_innermost(field.type, plain))

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        require_depth(schema, _ARROW_LEVELS, is_.is_map)
        with Lent(stream, partial(pa.ipc.new_file, schema=schema)) as writer:
            for group in row_groups(tables):
                writer.write_table(group.combine_chunks())

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ArrowReader().read(stream)
