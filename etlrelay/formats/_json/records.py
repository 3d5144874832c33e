"""Decoded JSON records as tables whose schema only widens."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from etlrelay.core._describe import describe
from etlrelay.formats._contract import Reading
from etlrelay.formats._text.declared import FAILURES, Declared, exactly, from_json
from etlrelay.tables._values.cast import cast
from etlrelay.tables._values.convert import as_printed, to_array
from etlrelay.tables._values.dicts import MAX_KEYS, TooManyKeys, to_columns
from etlrelay.tables._values.types import is_list, spell, widen
from etlrelay.tables._values.widening import gather


class Record(NamedTuple):
    line: int
    text: str
    value: dict[str, Any]


class _Misfit(Exception):
    pass


class TableBuilder:
    def __init__(self, declared: Declared, reading: Reading) -> None:
        self._declared, self._reading = declared, reading
        self.types = dict(zip(reading.known.names, reading.known.types, strict=True))

    def build(self, records: Sequence[Record]) -> Iterator[pa.Table]:
        """One table, of the records that fit, if any do."""
        try:
            parts = list(self._halving(records)) if records else []
        except TooManyKeys as error:
            raise self._reading.error(error, records[0].line) from None
        if parts:
            yield gather(parts)

    def _halving(self, records: Sequence[Record]) -> Iterator[pa.Table]:
        try:
            yield self._table(records)
        except _Misfit as misfit:
            if len(records) == 1:
                self._reading.reject(str(misfit), records[0].line, records[0].text)
                return
            yield from self._halving(records[: len(records) // 2])
            yield from self._halving(records[len(records) // 2 :])

    def _table(self, records: Sequence[Record]) -> pa.Table:
        found = to_columns([record.value for record in records])
        names = {**self.types, **found, **self._declared.types}
        if len(names) > MAX_KEYS:
            raise TooManyKeys
        if not names:
            raise _Misfit("an empty object has no column to stand in. Name one with types=.")
        absent = [None] * len(records)
        arrays = {name: self._column(name, found.get(name, absent)) for name in names}
        self.types = {name: array.type for name, array in arrays.items()}
        return pa.table(arrays)

    def _column(self, name: str, values: Sequence[Any]) -> pa.Array:
        declared, known = self._declared.get(name), self.types.get(name, pa.null())
        try:
            if declared is not None:
                return exactly([from_json(value, declared) for value in values], declared)
            array = to_array(values)
            if widen(known, array.type) is None:
                array = to_array([_decimals_where(value, known) for value in values])
            if (kind := widen(known, array.type)) is None:
                raise ValueError(f"it has been {spell(known)} so far")
            return cast(array, kind)
        except TooManyKeys:
            raise
        except (*FAILURES, RecursionError) as error:
            wanted = "" if declared is None else f" as {spell(declared)}"
            raise _Misfit(
                f"column {name!r} cannot hold {describe(values[0])}{wanted} ({error}). "
                f"Pass types={{{name!r}: str}} to the reader to keep its values as text."
            ) from None


def _decimals_where(value: Any, known: pa.DataType) -> Any:
    """`value` with decimals for its floats, wherever earlier records have needed decimals."""
    if isinstance(value, float) and pa.types.is_decimal(known):
        return as_printed(value)
    if isinstance(value, list) and is_list(known):
        return [_decimals_where(each, known.value_type) for each in value]
    if isinstance(value, dict) and pa.types.is_struct(known):
        return value | {f.name: _decimals_where(value.get(f.name), f.type) for f in known}
    return value
