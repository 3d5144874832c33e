"""Whatever a table sink is given, as Arrow tables whose schema only widens."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import groupby
from operator import length_hint
from typing import Any, ClassVar, Protocol

import pyarrow as pa

from etlrelay.core.kinds import is_frame
from etlrelay.runtime.rejects import Record
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables.values.cast import conform, stack
from etlrelay.tables.values.convert import to_table
from etlrelay.tables.values.detach import IMMUTABLE, cannot_change, detached
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.gaps import with_gaps
from etlrelay.tables.values.json import dumps
from etlrelay.tables.values.types import Widest, widen_schema


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


RowLike = Mapping[str, Any] | _Dataclass | _NamedTuple
TableItem = TableLike | RowLike

_ROWS_PER_TABLE = 8192
_BYTES_PER_TABLE = 16 << 20
_BYTES_PER_VALUE = 8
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


def _weight(value: Any, depth: int = 0) -> int:
    """About how many bytes `value` takes in a table."""
    parts = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list | tuple) and depth <= MAX_DEPTH:
        if depth == 0 and cannot_change(parts):  # the usual row, without a call for each value
            return _BYTES_PER_VALUE * len(value) + sum(map(length_hint, parts))
        return sum(_weight(part, depth + 1) for part in parts)
    return _BYTES_PER_VALUE + (len(value) if isinstance(value, str | bytes | bytearray) else 0)


def _chunks(rows: Iterable[Any]) -> Iterator[list[Any]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += _weight(row)
        if len(chunk) == _ROWS_PER_TABLE or size >= _BYTES_PER_TABLE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def as_batches(items: Iterable[Any], schema: pa.Schema | None = None) -> Iterator[Batch]:
    """Batches as they are, and row dicts, dataclasses and named tuples gathered into batches."""
    for sort, group in groupby(items, _sort_of):
        if sort is Batch:
            yield from map(as_batch, group)
            continue
        for chunk in _chunks(group if sort is Record else map(as_row, group)):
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
    known = schema
    for table in tables_of(items, schema, guesses=guesses):
        if schema is None:
            known = widened(known, table.schema)
        yield conform(table, known)


def widened(known: pa.Schema | None, new: pa.Schema) -> pa.Schema:
    return new if known is None else widen_schema(known, new, _FIX)


def tables_of(
    items: Iterable[Any], schema: pa.Schema | None = None, *, guesses: bool = True
) -> Iterator[pa.Table]:
    """What `widening` gives, but with each table in its own schema."""
    empty, has_rows = None, False
    for batch in as_batches(items, schema):
        if len(batch):
            has_rows = True
            yield with_gaps(batch.table, ())  # they are not for a file to store
        elif guesses or not isinstance(batch, UnknownRows):
            empty = with_gaps(batch.table, ())
    if not has_rows and (schema is not None or empty is not None):
        yield empty if schema is None else schema.empty_table()


def as_tables(items: Iterable[TableItem], schema: pa.Schema | None = None) -> Iterator[pa.Table]:
    """What a sink is given, as tables that each have the schema so far, or `schema`.

    With no rows at all, one empty table carries the columns, if those are known.
    """
    return widening(items, schema, guesses=False)


def gather(items: Iterable[Any]) -> pa.Table:
    """All of `items` as one table."""
    tables = list(tables_of(items)) or [pa.table({})]
    widest = Widest(tables[0].schema, _FIX)
    for table in tables:
        widest.add(table.schema)
    return stack(tables, widest.schema())
