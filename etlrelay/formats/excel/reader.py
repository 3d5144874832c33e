"""`ExcelReader`."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.core.errors import require_count, warn
from etlrelay.formats.contract import DeclaredTypes, Reading, TableReader
from etlrelay.formats.excel import cells
from etlrelay.formats.excel.layout import Grid, grid_of
from etlrelay.formats.excel.survey import NEGATIVE, UNCALCULATED
from etlrelay.formats.excel.workbook import ErrorCell, read_sheet
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.formats.text.names import is_marker, listed
from etlrelay.formats.text.options import Texts, ValueOptions
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.values.types import (
    UnknownColumn,
    is_text,
    require_columns,
    require_names,
    spell,
)

_BATCH_ROWS = 65_536


class ExcelReader(TableReader):
    """Reads one sheet of an `.xlsx`, `.xlsm`, `.xls` or `.ods` workbook.

    `sheet` is a name, or a number from 0. By default it is the first that is not hidden.

    >>> from io import BytesIO
    >>> from etlrelay import Batch, ExcelWriter
    >>> ExcelWriter().write([Batch.from_rows([{"code": "007", "n": 2}])], file := BytesIO())
    >>> [batch.rows() for batch in ExcelReader().read(BytesIO(file.getvalue()))]
    [[{'code': '007', 'n': 2}]]
    """

    def __init__(
        self,
        sheet: str | int | None = None,
        *,
        skip_rows: int = 0,
        names: Sequence[str] | None = None,
        types: TypesOption = None,
        null_values: Texts = (),
        rejects: Rejects | None = None,
    ) -> None:
        self._sheet = sheet if isinstance(sheet, str | None) else require_count("sheet", sheet, 0)
        self._skip_rows = require_count("skip_rows", skip_rows, 0)
        if names is not None and (isinstance(names, str) or not names or not all(names)):
            raise ValueError(f"names must be a list with a name for each column, not {names!r}")
        self._names = None if names is None else require_names("names=", names)
        self._declared = Declared(types)
        self._options = ValueOptions.checked(self._declared, False, null_values=null_values)
        self.rejects = require_rejects(rejects)

    def declared_types(self) -> DeclaredTypes:
        return str if self._declared.all_text else self._declared.types

    def read_tables(self, stream: BinaryIO, reading: Reading, /) -> Iterator[pa.Table]:
        sheet = read_sheet(stream, self._sheet, reading)
        if sheet.others:
            warn(
                f"{reading.name}: only the sheet {sheet.name!r} is read, and there is data in "
                f"{', '.join(map(repr, sheet.others))} too. Pass sheet={sheet.name!r} to say "
                "that this is meant, or name another."
            )
        has_types = bool(self._declared.types)
        if (grid := grid_of(sheet, self._skip_rows, self._names, has_types, reading)) is None:
            return
        try:
            named = self._options.named_columns().keys() - set(reading.known.names)
            require_columns(sorted(named), grid.names)
        except UnknownColumn as error:
            raise reading.error(f"in types= or null_values=, {error}") from None
        table = self._table_of(grid, reading)
        # The rejects stand among the rows of the next table, so with rejects there is only one.
        size = _BATCH_ROWS if len(table) == len(grid.numbers) else len(grid.numbers)
        yield from (table.slice(start, size) for start in range(0, len(table) or 1, size))

    def _table_of(self, grid: Grid, reading: Reading) -> pa.Table:
        columns = {
            name: self._cleaned(name, grid.column(name)) for name in reading.choose(grid.names)
        }
        arrays, faults = {}, {}
        for name, values in reversed(columns.items()):  # so that a row's first fault is reported
            for row in [row for row, cell in enumerate(values) if isinstance(cell, ErrorCell)]:
                faults[row] = self._on_error_cell(grid.place(row, name), name, values[row])
                values[row] = None
            if (kind := self._declared.get(name)) is not None:
                arrays[name], misfits = cells.declared(values, name, kind)
                for row in misfits:
                    faults[row] = (
                        f"cell {grid.place(row, name)} holds {describe(values[row])}, and column "
                        f"{name!r} is declared {spell(kind)}. Mend the cell, or change types=."
                    )
        for count, row in enumerate(sorted(faults)):
            record = {name: cells.text_of(grid.column(name)[row]) for name in grid.names}
            reading.reject(faults[row], grid.numbers[row], record, after=row - count)
        kept = [row for row in range(len(grid.numbers)) if row not in faults]
        if faults:
            arrays = {
                name: array.take(pa.array(kept, pa.int64())) for name, array in arrays.items()
            }
        rest = {
            n: [values[row] for row in kept] for n, values in columns.items() if n not in arrays
        }
        arrays |= self._inferred(rest, reading)
        return pa.table({name: arrays[name] for name in columns})

    def _nulls_of(self, name: str) -> list[str]:
        return list(self._options.get("null_values", name) or ())

    def _cleaned(self, name: str, column: Sequence[Any]) -> list[Any]:
        nulls = {text.strip(" ") for text in self._nulls_of(name)}
        return [
            None if cell == "" or (nulls and cells.text_of(cell).strip(" ") in nulls) else cell
            for cell in column
        ]

    def _with_nulls(self, more: dict[str, list[str]]) -> str:
        """The option that adds `more` to the null values, which it must not take away."""
        given = self._options.given.get("null_values") or {}
        if not isinstance(given, dict):
            return (
                f"null_values={[*given, *dict.fromkeys(t for ts in more.values() for t in ts)]!r}"
            )
        merged = {name: [*self._nulls_of(name), *more.get(name, ())] for name in given | more}
        return f"null_values={merged!r}"

    def _on_error_cell(self, place: str, name: str, cell: ErrorCell) -> str:
        if cell.shown == UNCALCULATED:
            return (
                f"cell {place} holds {UNCALCULATED}. Save the workbook from a spreadsheet program."
            )
        what = f"the error {cell.shown}"
        if cell.shown == NEGATIVE:
            what = f"a date before 1900 or a negative time, which Excel shows as {NEGATIVE}"
        return (
            f"cell {place} holds {what}. Mend it, set such rows aside with "
            f"rejects=, or read it as null with {self._with_nulls({name: [cell.shown]})}."
        )

    def _inferred(self, columns: dict[str, list[Any]], reading: Reading) -> dict[str, pa.Array]:
        known = reading.known
        arrays, mixed, markers = {}, [], {}
        for name, values in columns.items():
            was_text = name in known.names and is_text(known.field(name).type)
            found = None if was_text else cells.of_one_type(values)
            arrays[name] = cells.texts_of(values) if found is None else found
            if found is None and not was_text:
                mixed.append(name)
                words = list(dict.fromkeys(cell for cell in values if isinstance(cell, str)))
                others = [cell for cell in values if not isinstance(cell, str)]
                if words and all(map(is_marker, words)) and cells.of_one_type(others) is not None:
                    markers[name] = words
        if mixed:
            nulls = f"To read the words as null, pass {self._with_nulls(markers)}. " * bool(markers)
            as_text = ", ".join(f"{name!r}: str" for name in mixed)
            verb = "add" if self._declared.types else "pass"
            warn(
                f"{reading.name}: {listed(mixed)} read as text, because the cells are of several "
                f"types. {nulls}If text is meant, {verb} types={{{as_text}}}."
            )
        return arrays
