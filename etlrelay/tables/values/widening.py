"""Whatever a table sink is given, as Arrow tables whose schema only widens."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import groupby
from typing import Any, ClassVar, Protocol

import pyarrow as pa
from more_itertools import chunked

from etlrelay.core.kinds import is_frame
from etlrelay.runtime.rejects import Record
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.convert import to_table
from etlrelay.tables.values.detach import IMMUTABLE, detached
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.json import dumps
from etlrelay.tables.values.types import widen_schema


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


RowLike = Mapping[str, Any] | _Dataclass | _NamedTuple
TableItem = TableLike | RowLike

_ROWS_PER_TABLE = 8192
_FIX = "Give it one type, with Cast({{name}: ...}) or schema=."
_RECORD_SCHEMA = pa.schema(
    {"step": pa.string(), "position": pa.int64(), "error": pa.string(), "item": pa.json_()}
)


def _has_fields(value: object) -> bool:
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    return is_named_tuple or (is_dataclass(type(value)) and not is_frame(value))


def as_row(item: Any) -> Any:
    """A copy of a dict, or a dataclass or a named tuple as a dict, that can wait for others."""
    return detached(_as_dicts(item, 0) if type(item) is not dict and _has_fields(item) else item)


def _as_dicts(value: Any, depth: int) -> Any:
    if type(value) in IMMUTABLE or depth > MAX_DEPTH + 1:  # `detached` refuses what is deeper
        return value
    if _has_fields(value):
        names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
        return {name: _as_dicts(getattr(value, name), depth + 1) for name in names}
    if isinstance(value, Mapping):
        return {key: _as_dicts(each, depth + 1) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_as_dicts(each, depth + 1) for each in value)
    return value


def _sort_of(item: object) -> type:
    if isinstance(item, Record):
        return Record
    return Mapping if isinstance(item, Mapping) or _has_fields(item) else Batch


def as_batches(items: Iterable[Any], schema: pa.Schema | None = None) -> Iterator[Batch]:
    """Batches as they are, and row dicts, dataclasses and named tuples gathered into batches."""
    for sort, group in groupby(items, _sort_of):
        if sort is Batch:
            yield from map(as_batch, group)
            continue
        for chunk in chunked(group if sort is Record else map(as_row, group), _ROWS_PER_TABLE):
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
