"""`ExcelReader`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import pyarrow as pa
from more_itertools import first, map_reduce

from etlrelay.core.describe import describe
from etlrelay.core.errors import require_count
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import DeclaredTypes, Reading, TableReader
from etlrelay.formats.excel.cells import Cells, holds_text, is_versions, text_of, texts_of
from etlrelay.formats.excel.layout import Grid, Layout, grid_of
from etlrelay.formats.excel.stack import Stack, with_sheet_column
from etlrelay.formats.excel.survey import NEGATIVE, UNCALCULATED, Merge
from etlrelay.formats.excel.workbook import ErrorCell, Sheet, Sheets, TextCell, read_sheets
from etlrelay.formats.text.adviser import Adviser
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.formats.text.names import is_marker, is_value, listed
from etlrelay.formats.text.options import Mark, Texts, ValueOptions
from etlrelay.formats.writing import require_flag
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.values.constants import integers
from etlrelay.tables.values.types import require_names, spell

_BATCH_ROWS = 65_536


class ExcelReader(TableReader):
    """Reads the sheets of an `.xlsx`, `.xlsm`, `.xls` or `.ods` workbook.

    `sheet` is a name, or a number from 0. By default it is the one that holds a table.
    A list of those, or a function of the name such as `all`, reads several as one table, and
    `sheet_column` names a column for each row's sheet.
    `fill_merged` says whether a cell that is merged over several rows gives its value to them all.
    The other options are those of `CsvReader`, and its rules apply to the cells that hold text.

    Several sheets must have the same columns, in any order, and `all` includes hidden ones. Options
    for the layout apply to each sheet. A cell that is merged over columns belongs to the first. A
    cell of only spaces is null, except in a text column. Times are read to the millisecond, and
    durations in an `.ods` file arrive as text. `types` can ask for the number of a padded cell.

    Error cells, and dates before 1900, can be read as null with `null_values`. A formula with no
    saved result, or with the 0 that XlsxWriter and pandas store in place of one, needs the workbook
    to be recalculated and saved. A password and `.xlsb` are refused.

    >>> from io import BytesIO
    >>> from etlrelay import Batch, ExcelWriter
    >>> ExcelWriter().write([Batch.from_rows([{"code": "007", "n": 2}])], file := BytesIO())
    >>> [batch.rows() for batch in ExcelReader().read(BytesIO(file.getvalue()))]
    [[{'code': '007', 'n': 2}]]
    """

    def __init__(
        self,
        sheet: Sheets | None = None,
        *,
        sheet_column: str | None = None,
        skip_rows: int | None = None,
        skip_footer: int = 0,
        header: bool = False,
        names: Sequence[str] | None = None,
        types: TypesOption = None,
        trim: bool = False,
        null_values: Texts = (),
        decimal: Mark = None,
        thousands: Mark = None,
        currency: Mark = None,
        date_format: Texts = None,
        fill_merged: bool | None = None,
        rejects: Rejects | None = None,
    ) -> None:
        self._sheet = None if sheet is None else _require_sheets(sheet)
        if not isinstance(sheet_column, str | None) or sheet_column == "":
            raise TypeError(f"sheet_column must be a column's name, not {describe(sheet_column)}")
        self._sheet_column = sheet_column
        if names is not None and (isinstance(names, str) or not names or not all(names)):
            raise ValueError(f"names must be a list with a name for each column, not {names!r}")
        self._layout = Layout(
            None if skip_rows is None else require_count("skip_rows", skip_rows, 0),
            require_flag("header", header),
            None if names is None else require_names("names=", names),
            require_count("skip_footer", skip_footer, 0),
        )
        if header and names is not None:
            raise ValueError("to replace a header, pass names= with skip_rows=1, not header=True")
        self._declared = Declared(types)
        self._options = ValueOptions.checked(
            self._declared,
            trim,
            null_values=null_values,
            decimal=decimal,
            thousands=thousands,
            currency=currency,
            date_format=date_format,
        )
        self._fill = None if fill_merged is None else require_flag("fill_merged", fill_merged)
        self.rejects = require_rejects(rejects)

    def declared_types(self) -> DeclaredTypes:
        return str if self._declared.all_text else self._declared.types

    def read_tables(self, stream: BinaryIO, reading: Reading, /) -> Iterator[pa.Table]:
        if (grid := self._grid_in(stream, reading)) is None:
            return
        options = self._options.for_file(reading, list(grid.columns))
        conversion = _Conversion(grid, options, reading)
        if self.rejects is not None:
            conversion.forget_bad_rows()
        table = conversion.table()
        # The rejects stand among the rows of the next table, so with rejects there is only one.
        size = _BATCH_ROWS if len(table) == len(grid.numbers) else len(grid.numbers)
        yield from (table.slice(start, size) for start in range(0, len(table) or 1, size))

    def _grid_in(self, stream: BinaryIO, reading: Reading) -> Grid | None:
        sheets = read_sheets(stream, self._sheet, reading)
        grids: dict[str, Grid] = {}
        for sheet in sheets:
            name = reading.name + f", sheet {sheet.name!r}" * (len(sheets) > 1)
            earlier = next(
                (grid.columns.keys() - {self._sheet_column} for grid in grids.values()), set()
            )
            if (grid := self._grid_of(sheet, replace(reading, name=name), earlier)) is not None:
                grids[sheet.name] = grid
        return Stack(grids, reading) if grids and len(sheets) > 1 else first(grids.values(), None)

    def _grid_of(self, sheet: Sheet, reading: Reading, earlier: Collection[str]) -> Grid | None:
        if sheet.others:
            reason = (
                f"only the sheet {sheet.name!r} is read, and not the notes or hidden cells in "
                f"{', '.join(map(repr, sheet.others))}."
            )
            reading.warn(Advice(reason, Way("To say that this is meant", sheet=sheet.name)))
        if (grid := grid_of(sheet, self._layout, self._options, reading, earlier)) is None:
            return None
        if self._sheet_column is not None:
            grid = with_sheet_column(grid, self._sheet_column, sheet.name, reading)
        if self._fill is None:
            _require_unmerged(grid, sheet.merges, reading)
        return _filled(grid, sheet.merges) if self._fill else grid


def _require_sheets(sheet: Sheets) -> Sheets:
    def one(each: Any) -> str | int:
        return each if isinstance(each, str) else require_count("sheet", each, 0)

    if callable(sheet):
        return sheet
    if not isinstance(sheet, list | tuple | range):
        return one(sheet)
    if not sheet:
        raise ValueError("sheet= is an empty list. To read every sheet, pass the function all.")
    return list(map(one, sheet))


def _filled(grid: Grid, merges: Sequence[Merge]) -> Grid:
    columns = {name: list(cells) for name, cells in grid.columns.items()}
    for name, rows in grid.merged_rows(merges):
        columns[name][rows.start : rows.stop] = [columns[name][rows.start]] * len(rows)
    return replace(grid, columns=columns)


def _require_unmerged(grid: Grid, merges: Sequence[Merge], reading: Reading) -> None:
    """A group's label belongs to each of its rows, but its total would then count many times."""
    wanted = set(reading.choose(list(grid.columns)))
    for name, rows in grid.merged_rows(merges):
        if name in wanted:
            refusal = Advice(
                f"cell {grid.place(rows.start, name)} is merged over {len(rows):,} rows.",
                Way("To give each row such a cell's value", fill_merged=True),
                Way("To give it to the first, and null to the rest", fill_merged=False),
            )
            raise reading.error(refusal)


class _Conversion:
    """The cells of one grid on their way to a table."""

    def __init__(self, grid: Grid, options: ValueOptions, reading: Reading) -> None:
        self._grid, self._options, self._reading = grid, options, reading
        self._wanted = dict.fromkeys(reading.choose(list(grid.columns)))
        self._errors: dict[tuple[int, str], str] = {}  # what each shows, by row and column
        values = {name: self._cleaned(name) for name in grid.columns}
        self._texts = {n for n in values if self._is_text(n, values[n])}
        self._cells = {n: Cells(each, is_text=n in self._texts) for n, each in values.items()}

    def _cleaned(self, name: str) -> list[Any]:
        nulls = {text.strip(" ") for text in self._options.get("null_values", name) or ()}
        values = [
            None if cell == "" or (nulls and text_of(cell).strip(" ") in nulls) else cell
            for cell in self._grid.columns[name]
        ]
        for row in [row for row, cell in enumerate(values) if isinstance(cell, ErrorCell)]:
            if name in self._wanted:
                self._errors[row, name] = text_of(values[row])
            values[row] = None
        return values

    def _is_text(self, name: str, values: Sequence[Any]) -> bool:
        """True if the column is text, whatever its values look like."""
        options = self._options
        for kind in (options.declared.get(name), options.known.get(name)):
            if kind is not None:
                return holds_text(kind)
        if options.named_columns().get(name, "null_values") != "null_values":
            return False
        if is_versions(values) or (options.literal and str in set(map(type, values))):
            return True
        return name in self._grid.texts or TextCell in set(map(type, values))

    def forget_bad_rows(self) -> None:
        """So that rows which are set aside have no say in the types of the others."""
        rows = {row for row, _ in self._errors}
        declared = {name for name in self._wanted if self._options.declared.get(name) is not None}
        for name in declared:
            cells = self._cells[name]
            rows.update(cells.declared(self._options.column(name, cells.words))[1])
        for name in self._cells.keys() - declared if rows else ():
            kept = [None if row in rows else cell for row, cell in enumerate(self._cells[name].all)]
            self._cells[name] = Cells(kept, is_text=name in self._texts)

    def table(self) -> pa.Table:
        known = {**self._options.known, **dict.fromkeys(self._texts, pa.string())}
        options = replace(self._options, known=known)
        sample = {name: cells.words for name, cells in self._cells.items()}
        options, columns = options.settled(sample, self._reading, self._wanted)
        adviser = Adviser(options, {name: sample[name] for name in self._wanted}, columns)
        arrays, faults, mixed = {}, self._on_error_cells(), []
        for column in columns:
            cells = self._cells[column.name]
            array, misfits = (cells.declared if column.declared else cells.inferred)(column)
            if array is None:
                mixed.append(column)
            arrays[column.name] = texts_of(cells.all) if array is None else array
            faults = self._on_misfits(column, misfits, adviser) | faults
        self._reject(faults)
        for message in [*adviser.warnings(), *self._on_mixed(mixed)]:
            self._reading.warn(message)
        kept = [row for row in range(len(self._grid.numbers)) if row not in faults]
        return pa.table(arrays).take(integers(kept)) if faults else pa.table(arrays)

    def _reject(self, faults: Mapping[int, str]) -> None:
        for count, row in enumerate(sorted(faults)):
            record = {name: text_of(cells[row]) for name, cells in self._grid.columns.items()}
            self._reading.reject(faults[row], self._grid.numbers[row], record, after=row - count)

    def _on_misfits(self, column: Column, rows: list[int], adviser: Adviser) -> dict[int, str]:
        if not rows:
            return {}
        name, cells = column.name, self._cells[column.name].all
        state = "is declared" if column.declared else "has been"
        ways = adviser.on_misfits(column, texts_of([cells[row] for row in rows]).unique())
        return {
            row: Advice(
                f"cell {self._grid.place(row, name)} holds {describe(cells[row])}, and column "
                f"{name!r} {state} {spell(column.kind)}.",
                ways,
            )
            for row in rows
        }

    def _on_error_cells(self) -> dict[int, str]:
        """A message for each row that has any, whose advice is for them all."""
        shown = {place: text for place, text in self._errors.items() if text != UNCALCULATED}
        by_column = map_reduce(shown, lambda place: place[1], shown.get, dict.fromkeys)
        ways = Advice(
            "Mend such cells, or set their rows aside with rejects=.",
            Way(f"To read all {len(shown):,} as null", null_values=self._with_nulls(by_column)),
        )
        faults: dict[int, str] = {}
        for (row, name), text in reversed(self._errors.items()):  # so that a row's first one counts
            what, advice = f"the error {text}", ways
            if text == UNCALCULATED:
                what, advice = text, Advice("Recalculate and save it in a spreadsheet program.")
            elif text == NEGATIVE:
                what = f"a date before 1900 or a negative time, which Excel shows as {NEGATIVE}"
            faults[row] = Advice(f"cell {self._grid.place(row, name)} holds {what}.", advice)
        return faults

    def _with_nulls(self, more: Mapping[str, Collection[Any]]) -> Any:
        """The `null_values` that adds `more`, and takes none away."""
        given = self._options.given.get("null_values") or {}
        if not isinstance(given, dict):
            return [*given, *dict.fromkeys(text for texts in more.values() for text in texts)]
        return {name: [*given.get(name, ()), *more.get(name, ())] for name in {**given, **more}}

    def _on_mixed(self, columns: Sequence[Column]) -> Iterator[Advice]:
        if not columns:
            return
        words = {
            c.name: [
                t for t in c.distinct(self._cells[c.name].words) if not is_value(t, c.notation)
            ]
            for c in columns
        }
        markers = {name: each for name, each in words.items() if each and all(map(is_marker, each))}
        example = next((f", such as {describe(each[0])}" for each in words.values() if each), "")
        ways = [Way("To read the words as null", null_values=self._with_nulls(markers))]
        yield Advice(
            f"{listed(list(words))} read as text, because of cells of several types{example}.",
            *(ways if markers else ()),
            Way("If text is meant", types=self._options.declared.types | dict.fromkeys(words, str)),
        )
