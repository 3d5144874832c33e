"""Parquet and Arrow IPC."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from etlrelay.formats._contract import Reading, TableReader
from etlrelay.formats._spool import OneSchemaWriter, row_groups
from etlrelay.storage._streams import Lent, seekable
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.frames import with_range_index
from etlrelay.tables._values.types import SchemaLike, is_list, plain

_BATCH_ROWS = 65_536
_COMPRESSIONS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")


class _ColumnarReader(TableReader):
    _format: str

    @abstractmethod
    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Any]]: ...

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        with seekable(stream) as file:
            try:
                schema, batches = self._open(file, reading)
                table, rows = None, 0
                for batch in batches:
                    table = with_range_index(Batch(pa.table(batch)).table, rows)
                    rows += len(table)
                    # pandas' metadata would not fit what later steps make of the table.
                    yield table.replace_schema_metadata() if table.schema.pandas_metadata else table
                if table is None:
                    yield schema.empty_table()
            except (ValueError, OSError, pa.ArrowException) as error:
                raise reading.error(f"cannot be read as {self._format}: {error}") from error


class ParquetReader(_ColumnarReader):
    """Reads Parquet, with no more than one row group in memory."""

    _format = "Parquet"

    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Any]]:
        file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )
        names = file.schema_arrow.names
        wanted = reading.choose(names)
        # To Arrow, a dot in a name is a path into a struct.
        columns = None if wanted == names or any("." in name for name in names) else wanted
        batches = (
            batch
            for group in range(file.num_row_groups)
            for batch in file.iter_batches(_BATCH_ROWS, [group], columns)
        )
        return file.schema_arrow, batches


class ArrowReader(_ColumnarReader):
    """Reads Arrow IPC, in its file form (also called Feather) or its stream form."""

    _format = "Arrow IPC"

    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Any]]:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return reader.schema, map(_validated, batches)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # the format has no checksum, and bad offsets would crash
    return batch


class ParquetWriter(OneSchemaWriter):
    """Writes Parquet, in row groups of a useful size however small the batches are."""

    def __init__(self, *, schema: SchemaLike | None = None, compression: str = "snappy") -> None:
        super().__init__(schema=schema)
        if compression not in _COMPRESSIONS:
            raise ValueError(f"compression must be one of {_COMPRESSIONS}, not {compression!r}")
        self._compression = compression

    def _storable(self, kind: pa.DataType) -> pa.DataType:
        if kind == pa.struct([]):  # Parquet has no struct without fields
            return pa.map_(pa.string(), pa.string())
        if "struct<>" not in str(kind):
            return kind
        if pa.types.is_struct(kind):
            return pa.struct({field.name: self._storable(field.type) for field in kind})
        return pa.list_(self._storable(kind.value_type)) if is_list(kind) else kind

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        open_writer = partial(pq.ParquetWriter, schema=schema, compression=self._compression)
        with Lent(stream, open_writer) as writer:
            for group in row_groups(tables):
                writer.write_table(group)

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ParquetReader().read(stream)


class ArrowWriter(OneSchemaWriter):
    """Writes an Arrow IPC file."""

    def _storable(self, kind: pa.DataType) -> pa.DataType:
        return plain(kind)  # the file form allows a column one dictionary, not one for each batch

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        with Lent(stream, partial(pa.ipc.new_file, schema=schema)) as writer:
            for group in row_groups(tables):
                writer.write_table(group.combine_chunks())

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ArrowReader().read(stream)
