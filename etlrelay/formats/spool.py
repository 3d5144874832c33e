"""Giving an output one schema, when the schema may still widen after writing has begun."""

import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import BinaryIO

import pyarrow as pa
from more_itertools import peekable

from etlrelay.core.errors import warn
from etlrelay.formats.contract import TableWriter
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.types import SchemaLike, optional_schema
from etlrelay.tables.values.widening import widening

_GROUP_ROWS = 131_072
_GROUP_BYTES = 32 << 20
_MOST_PIECES = 256


class Spool:
    """Ever wider tables, kept in a private temporary file and replayed with the last schema."""

    def __init__(self) -> None:
        self.schema = pa.schema([])
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0

    def extend(self, tables: Iterable[pa.Table]) -> None:
        for table in tables:
            pickle.dump(Batch(table), self._file)
            self.schema = table.schema
            self._count += 1

    def __iter__(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        for _ in range(self._count):
            yield conform(pickle.load(self._file).table, self.schema)

    def close(self) -> None:
        self._file.close()


def row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Tables of one schema, joined until they are large enough to store well."""
    joined: list[pa.Table] = []
    pieces: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        pieces.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.concat_tables(joined + pieces)
            joined, pieces, rows, size = [], [], 0, 0
        elif len(pieces) == _MOST_PIECES:  # each tiny table costs far more than its values
            joined.append(pa.concat_tables(pieces).combine_chunks())
            pieces = []
    if rows:
        yield pa.concat_tables(joined + pieces)


def warn_of_bare_rows(first: pa.Table) -> None:
    if len(first) and not first.num_columns:
        warn("these rows have no columns, so they will not read back. Keep at least one column.")


class OneSchemaWriter(TableWriter):
    """Writes as the rows come. If the schema then widens, starts again, once, at the end."""

    def __init__(self, *, schema: SchemaLike | None = None) -> None:
        self.schema = optional_schema(schema)

    @abstractmethod
    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None: ...

    @abstractmethod
    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]: ...

    def _storable(self, kind: pa.DataType) -> pa.DataType:
        """The type that stands in for `kind`, where the format lacks it."""
        return kind

    def _store(self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO) -> None:
        stored = pa.schema([f.with_type(self._storable(f.type)) for f in schema], schema.metadata)
        self._write_tables((conform(table, stored) for table in tables), stored, stream)

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write all of `batches` to `stream`."""
        tables = peekable(widening(batches, self.schema))
        warn_of_bare_rows(first := tables.peek(pa.table({})))
        schema = first.schema
        if self.schema is not None or not tables:
            return self._store(tables, schema, stream)
        rewinds = stream.seekable() and stream.readable() and stream.tell() == 0
        rewinds = rewinds and schema.types == list(map(self._storable, schema.types))
        if rewinds:
            self._write_tables(_while_schema_is(schema, tables), schema, stream)
            if not tables:
                return None
        with closing(Spool()) as spool:
            if rewinds:
                stream.seek(0)
                spool.extend(batch.table for batch in self._read_back(stream, schema))
                stream.seek(0)
                stream.truncate()
            spool.extend(tables)
            return self._store(spool, spool.schema, stream)


def _while_schema_is(schema: pa.Schema, tables: "peekable[pa.Table]") -> Iterator[pa.Table]:
    while tables and tables.peek().schema.equals(schema):
        yield next(tables)
