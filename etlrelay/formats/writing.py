"""What the writers share: one schema, though it may widen after writing has begun."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
from more_itertools import peekable

from etlrelay.core.describe import describe
from etlrelay.formats.contract import TableWriter
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import SchemaLike, optional_schema
from etlrelay.tables.values.widening import widening

_GROUP_ROWS = 131_072
_GROUP_BYTES = 32 << 20
_MOST_PIECES = 256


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


def require_flag(option: str, value: object) -> bool:
    if not isinstance(value, int):
        raise TypeError(f"{option} takes True or False, not {describe(value)}")
    return bool(value)


def tables_to_write(batches: Iterable[Batch], schema: pa.Schema | None) -> Iterator[pa.Table]:
    """`batches` as ever wider tables."""
    for table in widening(batches, schema):
        if len(table) and not table.num_columns:
            raise ValueError("rows with no columns could not be read back. Keep at least one.")
        yield table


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

    def _stored(self, field: pa.Field) -> pa.Field:
        """What stands in for `field`, where the format lacks its type."""
        return field

    def _store(self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO) -> None:
        stored = pa.schema(map(self._stored, schema), schema.metadata)
        self._write_tables((conform(table, stored) for table in tables), stored, stream)

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write all of `batches` to `stream`."""
        tables = peekable(tables_to_write(batches, self.schema))
        schema = tables.peek(pa.table({})).schema
        if self.schema is not None or not tables:
            return self._store(tables, schema, stream)
        rewinds = stream.seekable() and stream.readable() and stream.tell() == 0
        rewinds = rewinds and all(self._stored(field) == field for field in schema)
        if rewinds:
            self._write_tables(_while_schema_is(schema, tables), schema, stream)
            if not tables:
                return None
        with Spool() as spool:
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
