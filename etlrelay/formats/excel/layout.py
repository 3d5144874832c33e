"""Where the table is on a sheet, and what its columns are called. The rules are those of CSV."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlsxwriter.utility import xl_col_to_name

from etlrelay.formats.contract import Reading
from etlrelay.formats.excel.cells import text_of, texts_of
from etlrelay.formats.excel.survey import Merge
from etlrelay.formats.excel.workbook import ErrorCell, Sheet
from etlrelay.formats.text.blocks import Malformed
from etlrelay.formats.text.headers import count_titles, on_missing_header, on_titles
from etlrelay.formats.text.names import on_renaming, unique_names
from etlrelay.formats.text.options import ValueOptions

_ROWS_EXAMINED = 200


@dataclass(frozen=True)
class Layout:
    """The reader's options that say where the table is."""

    skip_rows: int | None
    header: bool
    names: Sequence[str] | None
    skip_footer: int


@dataclass
class Grid:
    """The cells under the header, by column name. `numbers` are their rows on the sheet."""

    columns: Mapping[str, Sequence[Any]]
    numbers: list[int]
    places: Mapping[str, int]  # each column's number on the sheet, from 0
    texts: frozenset[str]  # the columns that the sheet marks as text

    def place(self, row: int, name: str) -> str:
        if name not in self.places:  # the column of the sheet's name
            return f"{name!r} of row {self.numbers[row]}"
        return f"{xl_col_to_name(self.places[name])}{self.numbers[row]}"

    def merged_rows(self, merges: Iterable[Merge]) -> Iterator[tuple[str, range]]:
        """The column and the rows of each value that is merged down over more than one."""
        names = {place: name for name, place in self.places.items()}
        for (top, left), (bottom, _) in merges:
            rows = range(bisect_right(self.numbers, top), bisect_right(self.numbers, bottom + 1))
            if left in names and len(rows) > 1 and self.columns[names[left]][rows[0]] != "":
                yield names[left], rows


def _has_value(cells: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def _grid(
    sheet: Sheet, names: Sequence[str], columns: Sequence[Any], numbers: list[int], first: int
) -> Grid:
    places = {name: place for place, name in enumerate(names, first)}
    texts = frozenset(name for name, place in places.items() if place in sheet.text_columns)
    return Grid(dict(zip(names, columns, strict=False)), numbers, places, texts)


def _above_footer(sheet: Sheet, footer: int, reading: Reading) -> Sheet:
    used = [number for number, row in enumerate(sheet.rows) if _has_value(row)] if footer else []
    if 0 < len(used) <= footer:
        raise reading.error(
            f"skip_footer={footer} leaves nothing of the sheet {sheet.name!r}. Count only the rows "
            "below the table that are not blank."
        )
    return replace(sheet, rows=sheet.rows[: used[-footer]]) if used else sheet


def grid_of(
    sheet: Sheet, layout: Layout, options: ValueOptions, reading: Reading, earlier: Iterable[str]
) -> Grid | None:
    """None for a sheet with nothing on it. `earlier` are the columns of other sheets."""
    sheet = _above_footer(sheet, layout.skip_footer, reading)
    skipped, names = layout.skip_rows or 0, layout.names
    known = {*reading.known.names, *options.named_columns(), *earlier} - reading.supplied
    is_sure = layout.header or names is not None or reading.literal
    is_sure |= sheet.starts_with_header and not skipped
    if not is_sure:
        skipped += _titles_in(sheet, layout, known, reading)
    numbers = [n for n, row in enumerate(sheet.rows, 1) if n > skipped and _has_value(row)]
    if not numbers:
        if skipped > len(sheet.rows) or (skipped and names is None):
            raise reading.error(f"the sheet {sheet.name!r} has nothing below row {skipped}.")
        return None if names is None else _grid(sheet, names, [()] * len(names), [], 0)
    columns = list(zip(*(sheet.rows[number - 1] for number in numbers), strict=True))
    used = [place for place, column in enumerate(columns) if _has_value(column)]
    first = used[0]
    if names is not None:
        first = 0 if used[-1] < len(names) else first
        if (width := used[-1] + 1 - first) > len(names):
            raise reading.error(f"names= has {len(names)} names, and the sheet {width} columns.")
        return _grid(
            sheet, names, columns[first:] + [("",) * len(numbers)] * len(names), numbers, first
        )
    columns = columns[first : used[-1] + 1]
    for column in columns:
        if isinstance(column[0], ErrorCell):
            raise reading.error(f"the header holds {column[0].shown}. Mend that cell.", numbers[0])
    header = [text_of(column[0]).strip() for column in columns]
    names = unique_names(header)
    grid = _grid(
        sheet, reading.respell(names), [column[1:] for column in columns], numbers[1:], first
    )
    if not is_sure and known.isdisjoint(grid.columns):
        sample = {name: _sample_of(column) for name, column in grid.columns.items()}
        typed = [options.column(name, text) for name, text in sample.items()]
        if refusal := on_missing_header(header, typed, sample):
            raise reading.error(refusal, numbers[0])
    if message := on_renaming(header, names):
        reading.warn(message)
    return grid


def _sample_of(column: Sequence[Any]) -> Any:
    top = column[:_ROWS_EXAMINED]
    return texts_of([None if cell == "" or isinstance(cell, ErrorCell) else cell for cell in top])


def _titles_in(sheet: Sheet, layout: Layout, known: Collection[str], reading: Reading) -> int:
    """How many rows stand above the header because of titles, after those that are skipped."""
    skipped = layout.skip_rows or 0
    blank = next((n for n, row in enumerate(sheet.rows[skipped:]) if _has_value(row)), None)
    if blank is None:
        return 0
    start = skipped + blank
    rows = [list(map(text_of, row)) for row in sheet.rows[start : start + _ROWS_EXAMINED]]
    try:
        may_skip = layout.skip_rows is None
        count = count_titles(_without_margins(rows), known, skipped=start, may_skip=may_skip)
    except Malformed as fault:
        raise reading.error(fault, start + 1) from None
    if count:
        reading.note(on_titles(start + count))
    return blank + count


def _without_margins(rows: list[list[str]]) -> list[list[str]]:
    """`rows` as they would be in CSV, though a title may stand further left than the table."""
    used = [place for place, column in enumerate(zip(*rows, strict=True)) if _has_value(column)]
    rows = [row[used[0] : used[-1] + 1] for row in rows]
    starts = [next(n for n, c in enumerate(row) if c.strip()) for row in rows if _has_value(row)]
    margin = min(starts[len(starts) // 2 :])
    if any(_has_value(row[:margin]) and _has_value(row[margin:]) for row in rows[:1] + rows[-1:]):
        return rows
    width = len(rows[0]) - margin
    return [(row if _has_value(row[:margin]) else row[margin:])[:width] for row in rows]
