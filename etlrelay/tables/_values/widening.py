"""Whatever a table sink is given, as Arrow tables whose schema only widens."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import pyarrow as pa
from more_itertools import chunked

from etlrelay.concurrency._rejects import Record
from etlrelay.tables._values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables._values.cast import conform
from etlrelay.tables._values.convert import to_table
from etlrelay.tables._values.detach import detached
from etlrelay.tables._values.json import dumps
from etlrelay.tables._values.types import widen_schema

TableItem = TableLike | Mapping[str, Any]

_ROWS_PER_TABLE = 8192
_FIX = "Give it one type, with Cast({{name}: ...}) or schema=."
_RECORD_SCHEMA = pa.schema(
    {"step": pa.string(), "position": pa.int64(), "error": pa.string(), "item": pa.json_()}
)


def _sort_of(item: object) -> type:
    return Record if isinstance(item, Record) else Mapping if isinstance(item, Mapping) else Batch


def as_batches(items: Iterable[Any], schema: pa.Schema | None = None) -> Iterator[Batch]:
    """Batches as they are, and row dicts gathered into batches."""
    for sort, group in groupby(items, _sort_of):
        if sort is Batch:
            yield from map(as_batch, group)
            continue
        for chunk in chunked(group if sort is Record else map(detached, group), _ROWS_PER_TABLE):
            if sort is Record:
                # Rejected items seldom share a type, and none may fail the sink that keeps them.
                chunk = [{**record, "item": dumps(record["item"], repr)} for record in chunk]
                yield Batch(to_table(chunk, _RECORD_SCHEMA))
            else:
                yield Batch(to_table(chunk, schema))


def widening(
    items: Iterable[Any], schema: pa.Schema | None = None, *, guesses: bool = True
) -> Iterator[pa.Table]:
    """Tables that each have the schema so far, or `schema` if it is given.

    An empty table comes only alone, where there are no rows at all, to carry the columns.
    A sink that defines lasting columns passes `guesses=False`, to get only those that are sure.
    """
    known, empty = schema, None
    has_rows = False
    for batch in as_batches(items, schema):
        table = batch.table
        if len(table) == 0:
            empty = table if guesses or not isinstance(batch, UnknownRows) else empty
            continue
        if schema is None:
            known = table.schema if known is None else widen_schema(known, table.schema, _FIX)
        has_rows = True
        yield conform(table, known)
    if not has_rows and (schema is not None or empty is not None):
        yield empty if schema is None else schema.empty_table()


def gather(items: Iterable[Any]) -> pa.Table:
    """All of `items` as one table."""
    tables = list(widening(items)) or [pa.table({})]
    return pa.concat_tables(conform(table, tables[-1].schema) for table in tables)
