"""The tables of several sheets as one, so that a column's type comes from all its cells."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, chain

from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import Reading
from etlrelay.formats.excel.layout import Grid


def with_sheet_column(grid: Grid, name: str, sheet: str, reading: Reading) -> Grid:
    if name in grid.columns:
        raise reading.error(f"it has a column {name!r} already. Choose another sheet_column=.")
    columns = {**grid.columns, name: [sheet] * len(grid.numbers)}
    return replace(grid, columns=columns, texts=grid.texts | {name})


class Stack(Grid):
    """`grids` are by sheet. Their columns may differ in order, and in nothing else."""

    def __init__(self, grids: Mapping[str, Grid], reading: Reading) -> None:
        _require_alike(grids, reading)
        self._sheets, parts = list(grids.items()), list(grids.values())
        self._starts = list(accumulate((len(part.numbers) for part in parts), initial=0))
        super().__init__(
            {name: list(chain(*(p.columns[name] for p in parts))) for name in parts[0].columns},
            list(chain(*(part.numbers for part in parts))),
            {},
            frozenset(chain(*(part.texts for part in parts))),
        )

    def place(self, row: int, name: str) -> str:
        at = bisect_right(self._starts, row) - 1
        sheet, grid = self._sheets[at]
        return f"{grid.place(row - self._starts[at], name)} of the sheet {sheet!r}"


def _require_alike(grids: Mapping[str, Grid], reading: Reading) -> None:
    """A sheet of notes or of totals must not pass for more rows."""
    first, names = next((sheet, grid.columns.keys()) for sheet, grid in grids.items())
    alike = [sheet for sheet, grid in grids.items() if grid.columns.keys() == names]
    for sheet in (sheet for sheet in grids if sheet not in alike):
        own = grids[sheet].columns
        faults = [f"lacks {name!r}" for name in names if name not in own][:3]
        faults += [f"has {name!r}" for name in own if name not in names][:3]
        raise reading.error(
            Advice(
                f"the sheet {sheet!r} has other columns than {first!r}: it {', '.join(faults)}.",
                Way(f"To read only the sheets like {first!r}", sheet=alike),
            )
        )
