"""A column of cells as an Arrow array."""

from collections.abc import Sequence
from datetime import date, datetime, time
from types import NoneType
from typing import Any

import pyarrow as pa

from etlrelay.formats.excel.workbook import ErrorCell
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.notation import Notation
from etlrelay.tables.values.cast import try_cast
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.types import is_text

_EXACT_IN_FLOAT = 2**53


def _is_whole(number: float) -> bool:
    return abs(number) <= _EXACT_IN_FLOAT and number == int(number)


def text_of(cell: Any) -> str:
    """
    >>> [text_of(cell) for cell in (7.0, 0.5, True, date(2024, 1, 31))]
    ['7', '0.5', 'TRUE', '2024-01-31']
    """
    if isinstance(cell, str):
        return cell
    if isinstance(cell, ErrorCell):
        return cell.shown
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and _is_whole(cell):
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def texts_of(cells: Sequence[Any]) -> pa.Array:
    return to_array([None if cell is None else text_of(cell) for cell in cells], pa.string())


def of_one_type(cells: Sequence[Any]) -> pa.Array | None:
    """The cells as they are, or None if they are of several sorts."""
    kinds = set(map(type, cells)) - {NoneType}
    if str in kinds and len(kinds) > 1:  # as in CSV, spaces are null where they are not text
        cells = [None if type(cell) is str and not cell.strip(" ") else cell for cell in cells]
        kinds = set(map(type, cells)) - {NoneType}
    if kinds and kinds <= {int, float}:
        kind = int if all(cell is None or _is_whole(cell) for cell in cells) else float
        return to_array([None if cell is None else kind(cell) for cell in cells])
    return to_array(cells) if len(kinds) < 2 or kinds == {date, datetime} else None


def declared(cells: Sequence[Any], name: str, kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """The cells as `kind`, and the rows that do not fit. Text is read as it is in CSV."""
    found = None if is_text(kind) else of_one_type(cells)
    if found is not None and not is_text(found.type):  # noqa: SIM102
        if (fitted := try_cast(found, kind)) is not None:
            return fitted, []
    return Column(name, kind, Notation(), declared=True).convert(texts_of(cells))
