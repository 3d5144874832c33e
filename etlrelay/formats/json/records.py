"""Decoded JSON records as tables whose schema only widens."""

import heapq
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import Reading
from etlrelay.formats.json.keys import count_keys, has_ever_new_keys, values_by_key
from etlrelay.formats.text.declared import FAILURES, Declared, as_written, exactly, from_json
from etlrelay.tables.values.cast import cast
from etlrelay.tables.values.convert import as_printed, to_array
from etlrelay.tables.values.dicts import MAX_KEYS, TooManyKeys
from etlrelay.tables.values.types import is_list, spell, widen
from etlrelay.tables.values.widening import gather

_NULL = pa.null()
_FAILURES = (*FAILURES, RecursionError)
_TEXT_TYPES = pa.string(), pa.json_()
_EVER_NEW = "ever new keys, each of which would take room in every row"
_KEYS_AS_DATA = (
    "Put such keys inside one object, which types= can keep as text, "
    "or decode the records yourself."
)
_line = attrgetter("line")
# Each takes hundreds of bytes once it is decoded, though it can be written in three.
MAX_CONTAINERS = 1_000_000
_UP_TO_A_CONTAINER = r"""(?:[^"{[]++|"(?:[^"\\]++|\\.)*+")*+[{[]"""


class Record(NamedTuple):
    line: int
    text: str
    value: dict[str, Any]


class Fault(NamedTuple):
    """A record that cannot be a row."""

    line: int
    text: str
    message: str


class _Misfit(Exception):
    """A column that cannot hold its values."""


class Crowded(ValueError):
    def __str__(self) -> str:
        return f"a record has more than the limit of {MAX_CONTAINERS:,} objects and arrays"


def is_crowded(text: str) -> bool:
    """True if `text` opens more objects and arrays than one record may have."""
    if len(text) <= MAX_CONTAINERS or text.count("{") + text.count("[") <= MAX_CONTAINERS:
        return False
    return bool(re.match(f"(?:{_UP_TO_A_CONTAINER}){{{MAX_CONTAINERS + 1}}}+", text))


def decode_record(decoder: json.JSONDecoder, text: str) -> Any:
    if is_crowded(text):
        raise Crowded
    return decoder.decode(text)


def require_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"each record must be a JSON object, not {describe(value)}.")
    return value


def explain(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg}, at {describe(error.doc[error.pos :][:20])})."
    return str(error)


class TableBuilder:
    """Builds the tables of one file. `types` holds its columns so far."""

    def __init__(self, declared: Declared, reading: Reading, *, rejects: bool = False) -> None:
        self.declared, self._reading, self._rejects = declared, reading, rejects
        self.types = dict(zip(reading.known.names, reading.known.types, strict=True))

    def build(self, records: Sequence[Record], faults: Iterable[Fault] = ()) -> Iterator[pa.Table]:
        """One table, of the records that fit, if any do. The others are rejected, in order."""
        before = self.types
        parts: list[pa.Table] = []
        misfits: Iterable[Fault] = ()
        if records:
            self._refuse_endless_keys(records)
            misfits = self._halving(records, records, parts)
        lost: set[int] = set()
        for fault in heapq.merge(faults, misfits, key=_line):
            place = bisect_left(records, fault.line, key=_line)
            self._reading.reject(fault.message, fault.line, fault.text, after=place - len(lost))
            if place < len(records) and records[place].line == fault.line:
                lost.add(place)
        if not parts:
            return
        try:
            table = gather(parts)
        except ValueError:  # as for long integers in one part and floats in the next
            self.types, kept = before, [r for place, r in enumerate(records) if place not in lost]
            try:
                table = self._table(kept)
            except _Misfit as misfit:
                advice = Advice(f"{misfit}.", self._advice(kept))
                raise self._reading.error(advice, kept[0].line) from None
        if names := self.nulls_to_update(table):
            self._require_keys(names, (r for place, r in enumerate(records) if place not in lost))
        yield table

    def nulls_to_update(self, table: pa.Table) -> list[str]:
        """The columns in which it matters whether a null was written, or the key was absent."""
        updated, supplied = self._reading.updated, self._reading.supplied
        names = (n for n in table.column_names if updated is None or n in updated)
        return [name for name in names if name not in supplied and table[name].null_count]

    def _require_keys(self, names: Sequence[str], records: Iterable[Record]) -> None:
        for record in records:
            if all(name in record.value for name in names):
                continue
            keys = set(self._reading.respell(list(record.value)))
            for name, spelled in zip(names, self._reading.respell(names), strict=True):
                if spelled not in keys and name not in record.value:
                    raise self._reading.error(
                        f"the record lacks the key {name!r}, so the upsert would write null over "
                        "its stored value. To leave that alone, give the sink dicts, as from "
                        "json.loads. If null is meant, pass mixed_columns=True to the FileSource.",
                        record.line,
                    )

    def expected(self) -> dict[str, pa.DataType]:
        """The columns of the next table, unless it has new ones. Nothing if that is unknown."""
        if not self.declared.types.keys() <= self.types.keys():
            return {}
        declared = {name: self.declared.get(name) for name in self.types}
        return self.types | {name: kind for name, kind in declared.items() if kind is not None}

    def text_types(self, rows: Sequence[dict[str, Any]]) -> dict[str, pa.DataType] | None:
        """What `types=` must add for `rows` to be read. None if nothing helps."""
        needed = {}
        for name, values in values_by_key(rows).items():
            if self._has_endless_keys(name, values) or not self._fits(name, values):
                if not _holds(pa.string(), [name]):
                    return None
                working = (kind for kind in _TEXT_TYPES if _holds(kind, values))
                if (kind := next(working, None)) is None:
                    return None
                needed[name] = kind
        return needed

    def _advice(self, records: Sequence[Record]) -> Way | str:
        rows = [record.value for record in records]
        if types := self.text_types(rows):
            columns = values_by_key(rows)
            naive, instant = pa.timestamp("us"), pa.timestamp("us", "UTC")
            if all(self.declared.get(n) == naive and _holds(instant, columns[n]) for n in types):
                types = dict.fromkeys(types, instant)
                return Way("For times with a zone", types=self.declared.types | types)
            return Way("To keep such values as text", types=self.declared.types | types)
        return "Mend the record."

    def _refuse_endless_keys(self, records: Sequence[Record]) -> None:
        """Even with `rejects=`, since no one record is at fault."""
        columns = values_by_key([record.value for record in records])
        new = columns.keys() - self.types.keys() - self.declared.types.keys()
        problem = None
        if len(new) + len(self.types.keys() - self.declared.types.keys()) > MAX_KEYS:
            problem = f"the records have more than {MAX_KEYS:,} distinct keys. {_KEYS_AS_DATA}"
        elif has_ever_new_keys(len(new), sum(len(columns[name]) for name in new), len(records)):
            problem = f"the records have {_EVER_NEW}. {_KEYS_AS_DATA}"
        elif endless := [n for n, values in columns.items() if self._has_endless_keys(n, values)]:
            problem = Advice(
                f"column {endless[0]!r} has more than {MAX_KEYS:,} distinct keys, or {_EVER_NEW}.",
                self._advice(records),
            )
        if problem:
            raise self._reading.error(problem, records[0].line)

    def _has_endless_keys(self, name: str, values: Sequence[Any]) -> bool:
        if self.declared.get(name) is not None:
            return False
        keys = count_keys(values, self.types.get(name, _NULL))
        return keys.widest > MAX_KEYS or has_ever_new_keys(keys.new, keys.uses, keys.objects)

    def _halving(
        self, records: Sequence[Record], block: Sequence[Record], parts: list[pa.Table]
    ) -> Iterator[Fault]:
        """Adds the records that fit to `parts`, and yields the others."""
        try:
            parts.append(self._table(records))
        except _Misfit as misfit:
            if len(records) > 1:
                yield from self._halving(records[: len(records) // 2], block, parts)
                yield from self._halving(records[len(records) // 2 :], block, parts)
                return
            advice = self._advice(records if self._rejects else block)
            if not records[0].value:
                name = next((key for record in block for key in record.value), "value")
                advice = Way("To name one", types={name: pa.string()})
            yield Fault(records[0].line, records[0].text, Advice(f"{misfit}.", advice))

    def _table(self, records: Sequence[Record]) -> pa.Table:
        rows = [record.value for record in records]
        found = dict.fromkeys(key for row in rows for key in row)
        names = {**self.types, **found, **self.declared.types}
        if not names:
            raise _Misfit("an empty object has no column to stand in")
        arrays = {name: self._column(name, [row.get(name) for row in rows]) for name in names}
        self.types = {name: array.type for name, array in arrays.items()}
        return pa.table(arrays)

    def _fits(self, name: str, values: Sequence[Any]) -> bool:
        with suppress(_Misfit):
            self._column(name, values)
            return True
        return False

    def _column(self, name: str, values: Sequence[Any]) -> pa.Array:
        declared = self.declared.get(name)
        try:
            name.encode()  # JSON can escape half of a character, which is not text
            if declared is not None:
                return _as_declared(declared, values)
            return _inferred(self.types.get(name, _NULL), values)
        except _FAILURES as error:
            wanted = "" if declared is None else f" as {spell(declared)}"
            reason = "it has too many keys" if isinstance(error, TooManyKeys) else error
            raise _Misfit(
                f"column {name!r} cannot hold {describe(values[0])}{wanted} ({reason})"
            ) from None


def _as_declared(kind: pa.DataType, values: Sequence[Any]) -> pa.Array:
    return exactly([from_json(value, kind) for value in values], kind)


def _holds(kind: pa.DataType, values: Sequence[Any]) -> bool:
    with suppress(*_FAILURES):
        _as_declared(kind, values)
        return True
    return False


def _inferred(known: pa.DataType, values: Sequence[Any]) -> pa.Array:
    array = to_array(values)
    for kind in (known, array.type):
        if "decimal" in str(kind):
            values = [_decimals_where(value, kind) for value in values]
            array = to_array(values)
    if (kind := widen(known, array.type)) is None:
        raise ValueError(f"it has been {spell(known)} so far")
    return cast(array, kind)


def _decimals_where(value: Any, kind: pa.DataType) -> Any:
    """`value` with decimals for its numbers, wherever `kind` has decimals."""
    if (type(value) is int or isinstance(value, float)) and pa.types.is_decimal(kind):
        return Decimal(as_printed(as_written(value)))
    if isinstance(value, list) and is_list(kind):
        return [_decimals_where(each, kind.value_type) for each in value]
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return value | {f.name: _decimals_where(value.get(f.name), f.type) for f in kind}
    return value
