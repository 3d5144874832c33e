"""Where the table is on a sheet, and what its columns are called. The rules are those of CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlsxwriter.utility import xl_col_to_name

from etlrelay.core.errors import warn
from etlrelay.formats.contract import Reading
from etlrelay.formats.excel.cells import of_one_type, text_of
from etlrelay.formats.excel.workbook import ErrorCell, Sheet
from etlrelay.formats.text import names as naming

_ROWS_EXAMINED = 200


@dataclass
class Grid:
    """The cells under the header, by column name. `numbers` are their rows on the sheet."""

    columns: Mapping[str, Sequence[Any]]
    numbers: list[int]
    first_column: int

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def column(self, name: str) -> Sequence[Any]:
        return self.columns[name]

    def place(self, row: int, name: str) -> str:
        return f"{xl_col_to_name(self.first_column + self.names.index(name))}{self.numbers[row]}"


def _has_value(cells: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def grid_of(
    sheet: Sheet, skip_rows: int, names: Sequence[str] | None, has_types: bool, reading: Reading
) -> Grid | None:
    """None for a sheet with nothing on it."""
    numbers = [n for n, row in enumerate(sheet.rows, 1) if n > skip_rows and _has_value(row)]
    if not numbers:
        if skip_rows > len(sheet.rows) or (skip_rows and names is None):
            raise reading.error(f"the sheet {sheet.name!r} has nothing below row {skip_rows}.")
        return None if names is None else Grid(dict.fromkeys(names, ()), [], 0)
    columns = list(zip(*(sheet.rows[number - 1] for number in numbers), strict=True))
    used = [place for place, column in enumerate(columns) if _has_value(column)]
    first = used[0]
    if names is not None:
        first = 0 if used[-1] < len(names) else first
        if (width := used[-1] + 1 - first) > len(names):
            raise reading.error(f"names= has {len(names)} names, and the sheet {width} columns.")
        columns += [("",) * len(numbers)] * len(names)
        return Grid(dict(zip(names, columns[first:], strict=False)), numbers, first)
    columns = columns[first : used[-1] + 1]
    header = _header_of(columns, numbers, reading)
    unique = naming.unique_names(header)
    if message := naming.on_renaming(header, unique):
        warn(f"{reading.name}: {message}")
    if not has_types and _starts_with_values(columns):
        warn(
            f"{reading.name}: row {numbers[0]} is taken as the header, but it looks like a value. "
            f"If the sheet has no header, pass names={naming.numbered(len(header))!r}; if it has, "
            "name any column in types=."
        )
    below = {name: column[1:] for name, column in zip(unique, columns, strict=True)}
    return Grid(below, numbers[1:], first)


def _header_of(columns: list[tuple[Any, ...]], numbers: list[int], reading: Reading) -> list[str]:
    top = zip(*(column[:_ROWS_EXAMINED] for column in columns), strict=True)
    rows = [[text_of(cell).strip() for cell in row] for row in top]
    # A title may stand further left than the table does.
    margin = next(
        (n for n, column in enumerate(columns) if _has_value(column[len(rows) // 2 :])), 0
    )
    for start in {0, margin}:
        if (
            later := naming.header_below_titles([r[start:] for r in rows], surely=True)
        ) is not None:
            raise reading.error(
                f"row {numbers[0]} looks like a title, and row {numbers[later]} like the header. "
                f"Pass skip_rows={numbers[later] - 1}, or else names= with a name for each column."
            )
    for column in columns:
        if isinstance(column[0], ErrorCell):
            raise reading.error(f"the header holds {column[0].shown}. Mend that cell.", numbers[0])
    return rows[0]


def _starts_with_values(columns: list[tuple[Any, ...]]) -> bool:
    """True if every column of numbers or dates has one in its first row too."""
    samples = ([cell for cell in column[:_ROWS_EXAMINED] if cell != ""] for column in columns)
    typed = [
        s for s in samples if len(s) > 1 and not any(type(c) in (str, ErrorCell) for c in s[1:])
    ]
    is_pivot = all(
        naming.is_year(text_of(each[0])) and not naming.is_year(text_of(each[1])) for each in typed
    )
    return not is_pivot and all(of_one_type(each) is not None for each in typed)
