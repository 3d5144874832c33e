"""A query's result as the driver gives it, and as Arrow tables."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from operator import length_hint
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import FAILURES, Declared
from etlrelay.formats.text.notation import Notation
from etlrelay.formats.text.render import TEXT, as_text
from etlrelay.tables.values.cast import cast, cast_column, try_cast, whole
from etlrelay.tables.values.convert import to_array, to_decimals
from etlrelay.tables.values.json import dumps
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import is_number, is_text, require_columns, spell, widen

BATCH_ROWS = 10_000
BATCH_BYTES = 16 << 20
FETCH_ROWS = 128  # at most so many come between two looks at their size

# One column of some rows: an array of the database's own text or bytes, or Python values.
Raw: TypeAlias = pa.Array | Sequence[Any]
Chunk: TypeAlias = list[Raw]
Decode: TypeAlias = Callable[[Any], pa.Array]


@dataclass(frozen=True)
class Field:
    """A column of a result."""

    name: str
    decode: Decode
    zoned: bool = False  # its text depends on the session's time zone
    comparable: bool = True  # the database compares it with its own text as it sorts it
    recast: bool = False  # the server's usual text would lose something, so another is asked for
    # Asked of each chunk in turn: does `decode` keep all the values so far? If not, the column is
    # the database's own text, of the type `verbatim`.
    keeps: Callable[[pa.Array], bool] | None = None
    verbatim: pa.DataType = pa.string()  # noqa: RUF009


@dataclass(frozen=True)
class Result:
    fields: list[Field]
    chunks: Iterator[Chunk]  # at least one, which may be empty


def chunks_of(fetch: Callable[[int], Sequence[Sequence[Any]]], width: int) -> Iterator[Chunk]:
    """Chunks of bounded size, from a function that gives the next so many rows."""
    rows: list[Sequence[Any]] = []
    size, step, is_first = 0, 1, True
    while group := fetch(min(step, BATCH_ROWS - len(rows))):
        group_size = sum(map(length_hint, chain.from_iterable(group)))
        step = min(2 * step, FETCH_ROWS, 1 + len(group) * BATCH_BYTES // (8 * group_size + 1))
        rows += group
        size += group_size
        if len(rows) == BATCH_ROWS or size >= BATCH_BYTES:
            yield list(zip(*rows, strict=True))
            rows, size, is_first = [], 0, False
    if rows or is_first:
        yield list(zip(*rows, strict=True)) or [()] * width


@contextmanager
def surveyed(
    result: Result, declared: Declared, verbatim: Collection[str] = ()
) -> Iterator[Result]:
    """`result`, in which a column that decoding would change, or that is in `verbatim`, stays text.

    A column has one type throughout, so the rows wait on disk for as long as that is undecided.
    """
    fields = list(result.fields)
    undecided = {
        index: field.keeps
        for index, field in enumerate(fields)
        if field.keeps and declared.get(field.name) is None
    }
    if not undecided:
        yield result
        return
    with Spool() as spool:
        for chunk in result.chunks:
            spool.append(pa.table(chunk, list(map(str, range(len(chunk))))))
            for index, keeps in list(undecided.items()):
                field = fields[index]
                if field.name in verbatim or not keeps(chunk[index]):
                    fields[index] = replace(field, decode=_own_text_as(field), keeps=None)
                    del undecided[index]
            if not undecided:
                break
        waited = (list(map(whole, table.columns)) for table in spool.as_written())
        yield Result(fields, chain(waited, result.chunks))


def _own_text_as(field: Field) -> Decode:
    return lambda text: cast(text, field.verbatim)


def from_values(declared: pa.DataType | None) -> Decode:
    """Decodes Python values. They have the last word, as SQLite lets a column hold anything."""

    def decode(values: Sequence[Any]) -> pa.Array:
        if declared is None:
            return _exactly(values)
        if is_.is_decimal(declared) and set(map(type, values)) <= {int, float, Decimal, type(None)}:
            exact = to_decimals(values)
            fitted = try_cast(exact, declared)
            return (
                cast(exact, widen(declared, exact.type) or exact.type) if fitted is None else fitted
            )
        array = _exactly(values)
        return pa.nulls(len(array), declared) if is_.is_null(array.type) else array

    return decode


def _exactly(values: Sequence[Any]) -> pa.Array:
    array = to_array(values)
    if is_.is_nested(array.type) and not _has_same_keys(list(values), array.to_pylist()):
        raise ValueError("its JSON objects have different keys, and would gain nulls")
    return array


def _has_same_keys(given: Any, stored: Any) -> bool:
    if isinstance(given, dict):
        same = given.keys() == stored.keys()
        return same and all(_has_same_keys(given[key], stored[key]) for key in stored)
    return not isinstance(given, list) or all(map(_has_same_keys, given, stored))


def from_text(kind: pa.DataType) -> Decode:
    """Decodes text that Arrow can parse."""
    return lambda text: text.cast(kind)


def integers(text: pa.Array) -> pa.Array:
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        return text.cast(pa.decimal128(20, 0))


class Decoding:
    """Turns the chunks of one result into tables, whose types only widen."""

    def __init__(self, fields: list[Field], declared: Declared) -> None:
        self._fields, self._declared = fields, declared
        self._names = [field.name for field in fields]
        self._known: dict[str, pa.DataType] = {}
        if (name := next(duplicates_everseen(self._names), None)) is not None:
            raise ValueError(f"the query has two columns named {name!r}; rename one with AS")
        require_columns(declared.types, self._names, "It is named in types=. ")

    def table(self, chunk: Sequence[Raw]) -> pa.Table:
        return pa.table(list(map(self._column, self._fields, chunk)), self._names)

    def _column(self, field: Field, raw: Raw) -> pa.Array:
        name = field.name
        if (wanted := self._declared.get(name)) is not None:
            return _as_declared(field, raw, wanted)
        array = decoded(field, raw)
        known = self._known.get(name, array.type)
        if array.null_count < len(array):
            if (wider := widen(known, array.type)) is None:
                change = f"was {spell(known)}, and is now {spell(array.type)}"
                raise ValueError(f"column {name!r} {change}. {_fix(name)}")
            known = self._known[name] = wider
        try:
            return cast(array, known)
        except FAILURES as error:
            raise ValueError(f"column {name!r}: {error}. {_fix(name)}") from None


def decoded(field: Field, raw: Raw) -> pa.Array:
    """`raw` in the type that the database declares, or an error that names the value."""
    try:
        return whole(field.decode(raw))
    except FAILURES as error:
        reason = str(error)
    while len(raw) > 1:
        halves = raw[: len(raw) // 2], raw[len(raw) // 2 :]
        failing = next((half for half in halves if _attempt(field, half) is None), None)
        if failing is None:  # no one value is at fault
            raise ValueError(f"column {field.name!r}: {reason}. {_fix(field.name)}")
        raw = failing
    value = describe(as_list(raw)[0])
    raise ValueError(f"column {field.name!r} holds {value}: {reason}. {_fix(field.name)}")


def _attempt(field: Field, raw: Raw) -> pa.Array | None:
    try:
        return whole(field.decode(raw))
    except FAILURES:
        return None


def _fix(name: str) -> str:
    return f"Read it as text with types={{{name!r}: str}}, or CAST it to one type in the query."


def as_list(raw: Raw) -> Sequence[Any]:
    return raw.to_pylist() if isinstance(raw, pa.Array) else raw


def _as_declared(field: Field, raw: Raw, wanted: pa.DataType) -> pa.Array:
    if is_text(wanted) or wanted == pa.json_():
        return cast(_own_text(field, raw), wanted)
    # JSON is parsed for the declared type, and not for one that its values might fail to share.
    is_json = isinstance(raw, pa.Array) and getattr(field.decode, "is_json", False)
    array = None if is_json else _attempt(field, raw)
    # MySQL has one type for times of day and durations.
    if array is None or (is_.is_duration(array.type) and is_.is_time(wanted)):
        return _parsed(field.name, _own_text(field, raw), wanted)
    if is_text(array.type) or (is_number(array.type) and is_.is_floating(wanted)):
        return _parsed(field.name, as_text(array), wanted)
    return cast_column(array, wanted, field.name)


def _parsed(name: str, text: pa.Array, wanted: pa.DataType) -> pa.Array:
    column = Column(name, wanted, Notation(), declared=True)
    array, misfits = column.convert(text.cast(pa.string()))
    if misfits:
        raise ValueError(
            f"column {name!r} holds {describe(text[misfits[0]].as_py())}, which is not "
            f"{spell(wanted)}, as types= declares. Declare it as str, or change it in the query."
        )
    return array


def _own_text(field: Field, raw: Raw) -> pa.Array:
    try:
        if isinstance(raw, pa.Array):
            return pc.cast(raw, TEXT)
        return pa.array([value if value is None else _text_of(value) for value in raw], TEXT)
    except ValueError:
        raise ValueError(
            f"column {field.name!r} holds bytes that are not UTF-8, so types= cannot make it "
            "text. Leave it out of types=, or select hex() of it."
        ) from None


def _text_of(value: Any) -> str:
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode()
    return dumps(value) if isinstance(value, dict | list) else str(value)
