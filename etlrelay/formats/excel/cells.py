"""A column of cells as an Arrow array. Cells that hold text are read as CSV's fields are."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from types import NoneType
from typing import Any

import pyarrow as pa

from etlrelay.formats.excel.workbook import ErrorCell, TextCell
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.notation import Notation
from etlrelay.tables.values.cast import cast, try_cast
from etlrelay.tables.values.constants import integers
from etlrelay.tables.values.convert import to_array, to_python
from etlrelay.tables.values.dicts import Unstorable
from etlrelay.tables.values.types import is_bytes, is_number, is_text, plain

_EXACT_IN_FLOAT = 2**53
_is_not_finite = re.compile("nan|-?inf(inity)?", re.I).fullmatch


def _is_whole(number: float) -> bool:
    return abs(number) <= _EXACT_IN_FLOAT and number == int(number)


_dotted = re.compile(r"[0-9]+(?:\.([0-9]+))?").fullmatch


def text_of(cell: Any) -> str:
    """
    >>> [text_of(cell) for cell in (7.0, 0.5, True, date(2024, 1, 31))]
    ['7', '0.5', 'TRUE', '2024-01-31']
    """
    if isinstance(cell, str):
        return cell
    if isinstance(cell, ErrorCell | TextCell):
        return cell.shown
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and _is_whole(cell):
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def texts_of(cells: Sequence[Any]) -> pa.Array:
    return to_array([None if cell is None else text_of(cell) for cell in cells], pa.string())


def holds_text(kind: pa.DataType) -> bool:
    """True if cells of `kind` are text, in which even nothing is a value."""
    stored = getattr(kind, "storage_type", plain(kind))
    return is_text(stored) or is_bytes(stored)


def is_versions(cells: Sequence[Any]) -> bool:
    """True for text such as 1.9 and 1.10. Numbers are padded with zeros all alike, or not at all.

    >>> [is_versions(cells) for cells in (["1.9", "1.10"], ["1.90", "1.10", "2"], [1.9, "1.10"])]
    [True, False, False]
    """
    places, is_padded = set(), False
    for cell in cells:
        if cell is None or cell == "":
            continue
        if type(cell) is not str or (match := _dotted(cell)) is None:
            return False
        if fraction := match[1]:
            places.add(len(fraction))
            is_padded |= len(fraction) > 1 and fraction.endswith("0")
    return is_padded and len(places) > 1


class Cells:
    """One column, with None for null, parted into the `words` that need reading and the rest."""

    def __init__(self, cells: Sequence[Any], *, is_text: bool) -> None:
        self.all = cells
        if is_text:
            self.words, self._values = texts_of(cells), []
            return
        cells = [_stored(cell) if type(cell) is TextCell else cell for cell in cells]
        self.words = to_array([c if type(c) is str else None for c in cells], pa.string())
        values = [None if type(cell) is str else cell for cell in cells]
        self._values = values if values.count(None) < len(values) else []

    def declared(self, column: Column) -> tuple[pa.Array, list[int]]:
        """The cells in the type of `column`, and the rows that do not fit."""
        read, misfits = column.convert(self.words)
        if not self._values:
            return read, misfits
        is_float = pa.types.is_floating(column.kind)
        found = _of_one_type(self._values, as_floats=is_float)
        if found is None or (values := try_cast(found, column.kind)) is None:
            as_printed = Column(column.name, column.kind, Notation(), declared=True)
            # A narrow float takes 1e+16, but not all its digits.
            cells = [repr(v) if is_float and type(v) is float else v for v in self._values]
            values, more = as_printed.convert(texts_of(cells))
            misfits += more
        picks = [n + len(read) * (value is not None) for n, value in enumerate(self._values)]
        return pa.concat_arrays([read, cast(values, read.type)]).take(integers(picks)), misfits

    def inferred(self, column: Column) -> tuple[pa.Array | None, list[int]]:
        """The cells in one type, or None if they are of several; and the rows that do not fit."""
        values = _of_one_type(self._values)
        if self._values and not column.distinct(self.words):  # such as n/a, which is null here
            return values, []
        has_numbers = values is not None and is_number(values.type)
        if has_numbers and all(map(_is_not_finite, column.distinct(self.words))):
            column = replace(column, kind=pa.float64())  # alone, these might be words
        read, misfits = column.convert(self.words)
        if not self._values:
            return read, misfits
        if values is not None and not is_text(read.type):
            pairs = zip(to_python(values), to_python(read), strict=True)
            with suppress(Unstorable):
                return to_array([word if v is None else v for v, word in pairs]), misfits
        return None, []


def _stored(cell: TextCell) -> Any:
    return cell.shown if cell.number is None else cell.number


def _of_one_type(values: Sequence[Any], *, as_floats: bool = False) -> pa.Array | None:
    kinds = set(map(type, values)) - {NoneType}
    if kinds and kinds <= {int, float}:
        are_whole = not as_floats and all(value is None or _is_whole(value) for value in values)
        kind = int if are_whole else float
        return to_array([None if value is None else kind(value) for value in values])
    return to_array(values) if len(kinds) < 2 or kinds == {date, datetime} else None
