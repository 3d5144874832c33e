"""Windows over tables, which keep partial aggregates and no rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import count, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.run import Run
from etlrelay.runtime.rejects import Rejects
from etlrelay.tables.engine.partials import Aggregation, joined
from etlrelay.tables.expr.zones import whole_units
from etlrelay.tables.steps.base import setting_aside, with_columns
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer, integers
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.equality import key_values
from etlrelay.tables.windows.columns import on_clock, only, ticks_of, times_at, why_unfit
from etlrelay.tables.windows.gathering import Gathering
from etlrelay.tables.windows.sessions import Session, Sessions
from etlrelay.tables.windows.timeline import Spans

BOUNDS = "window_start", "window_end"
_FEW_ROWS = 4096
_MOST_SPREAD = 1 << 20


class _Held:
    """Partials in the order they came, with a column `by` that has each row's bin.

    A new one is merged with the last only if that is no more than twice its size, so a segment
    rewrites few rows; and only if their bins overlap, so closing a window reads few.
    """

    def __init__(self, run: Run, by: str, merge: Callable[[list[pa.Table]], pa.Table]) -> None:
        self._by, self._merge = by, merge
        self._tables = run.state("partials")
        # Each one's rows, and its lowest and highest bin.
        self._extents = {n: self._extent(self._tables[n]) for n in sorted(self._tables)}
        self._numbers = count(max(self._extents, default=0) + 1)

    def _extent(self, table: pa.Table) -> tuple[int, int, int]:
        ends = pc.min_max(table[self._by]).as_py()
        return len(table), ends["min"], ends["max"]

    def _keep(self, number: int, table: pa.Table) -> None:
        self._tables[number], self._extents[number] = table, self._extent(table)

    def highest(self) -> int | None:
        return max((high for _, _, high in self._extents.values()), default=None)

    def add(self, table: pa.Table) -> None:
        tables, (rows, low, _) = [table], self._extent(table)
        for number, (size, lowest, highest) in reversed(self._extents.copy().items()):
            if size > 2 * rows or (size > _FEW_ROWS and 2 * low > lowest + highest):
                break
            tables.insert(0, self._tables.pop(number))
            del self._extents[number]
            rows, low = rows + size, min(low, lowest)
        self._keep(next(self._numbers), self._merge(tables))

    def take(self, last: int, is_spent: Callable[[pa.Array], pa.Array]) -> list[pa.Table]:
        """Those that have a bin up to `last`. It forgets the rows whose bin `is_spent`."""
        taken = {n: self._tables[n] for n, (_, low, _) in self._extents.items() if low <= last}
        for number, table in taken.items():
            spent = is_spent(whole(table[self._by]))
            if spent.true_count == len(table):
                del self._tables[number], self._extents[number]
            elif spent.true_count:
                self._keep(number, table.filter(pc.invert(spent)))
        return list(taken.values())


class _TableWindows(Gathering):
    def __init__(
        self,
        run: Run,
        spans: Spans,
        idle: float | None,
        *,
        on: str,
        aggregation: Aggregation,
        rejects: Rejects | None,
        step: object,
    ) -> None:
        super().__init__(run, spans, idle)
        self._on, self.aggregation = on, aggregation
        self.bin, self.rows = aggregation.spare("bin"), aggregation.spare("rows")
        self.held = _Held(run, self.bin, self.merge)
        self._setting_aside = setting_aside(run, step, rejects)
        self._shape: pa.Table | None = None  # a partial with no rows, until there has been output
        self._has_given = False
        self._start()

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _place(self, table: pa.Table, ticks: pa.Array) -> tuple[pa.Array, Any]:
        """Each row's bin, or null if it has none, and what these rows close."""

    @abstractmethod
    def _close(self, closing: Any, new: list[pa.Table]) -> Iterable[Batch]:
        """Give the windows that close, and hold the rest of the `new` partial."""

    def merge(self, partials: list[pa.Table]) -> pa.Table:
        return self.aggregation.merge(partials, by=[self.bin], adding=[self.rows])

    def feed(self, item: TableLike, /) -> Iterable[Batch]:
        table = with_columns(item, [self._on, *self.aggregation.uses]).table
        times, seen = whole(table[self._on]), self.marks["seen"]
        bins, closing = self._place(table, ticks := ticks_of(self.line, times))
        self.marks["seen"] += len(table)
        numbers, set_aside = pa.arange(seen, seen + len(table)), self._setting_aside(table)
        if bins.null_count:
            for index in pc.indices_nonzero(bins.is_null()).to_pylist():
                error = why_unfit(self.line, times[index].as_py(), has_tick=ticks[index].is_valid)
                if set_aside is None:
                    raise error
                set_aside(index, error, ())
            fits = bins.is_valid()
            table, numbers, bins = table.filter(fits), numbers.filter(fits), bins.filter(fits)
        partial = self.aggregation.partial(table, numbers).append_column(self.bin, bins)
        partial = partial.append_column(self.rows, pa.repeat(integer(1), len(table)))
        self._shape = None if self._has_given else partial.slice(0, 0)
        self.marks["held"] += len(table)
        return self._close(closing, [partial] if len(table) else [])

    def _sift(
        self, new: list[pa.Table], last: int, is_spent: Callable[[pa.Array], pa.Array]
    ) -> list[pa.Table]:
        """The partials that may have a bin up to `last`. Only rows that are not spent stay held."""
        partials = self.held.take(last, is_spent) + new
        for partial in new:
            if len(rest := partial.filter(pc.invert(is_spent(whole(partial[self.bin]))))):
                self.held.add(rest)
        for partial in partials:
            spent = partial[self.rows].filter(is_spent(whole(partial[self.bin])))
            self.marks["held"] -= pc.sum(spent).as_py() or 0
        return partials

    def _results(
        self, partial: pa.Table, windows: pa.Array, bounds: Callable[[pa.Array], Iterable[pa.Array]]
    ) -> Iterator[Batch]:
        """`windows` has a number for each row's window, and `bounds` gives the ticks of those."""
        place = partial.schema.get_field_index(self.bin)
        merged = self.merge([partial.set_column(place, self.bin, windows)])
        merged = merged.take(pc.sort_indices(merged[self.bin]))
        edges = [times_at(self.line, ticks) for ticks in bounds(whole(merged[self.bin]))]
        self._shape, self._has_given, start = None, True, 0
        for table in self.aggregation.finish(merged):
            columns = [*(edge.slice(start, len(table)) for edge in edges), *table.columns]
            yield Batch(pa.Table.from_arrays(columns, [*BOUNDS, *table.column_names]))
            start += len(table)

    def flush(self) -> Iterable[Batch]:
        yield from super().flush()
        if self._shape is not None:  # so that a sink learns the columns
            yield from self._results(self._shape, integers([]), lambda none: (none, none))


class FixedTotals(_TableWindows):
    """A bin is a *pane*: a stretch in which no window starts or ends. Pane n starts at n * `pane`.

    `marks["closed"]` is the number of the first window that has not closed.
    """

    def _start(self) -> None:
        self._width = integer(self.spans.pane)

    def _first_windows(self, ticks: pa.Array) -> pa.Array:
        shift = integer(self.spans.size - self.spans.every)
        return whole_units(pc.subtract_checked(ticks, shift), self.spans.every)

    def _place(self, table: pa.Table, ticks: pa.Array) -> tuple[pa.Array, range]:
        if ticks.null_count == len(ticks):
            return ticks, range(0)
        closes = on_clock(self.line, pc.subtract_checked(ticks, integer(self.spans.wait)))
        ticks, stops = on_clock(self.line, ticks), self._first_windows(closes)
        start = self.marks.setdefault("closed", pc.min(stops).as_py())
        stops = pc.cumulative_max(stops, start=integer(start), skip_nulls=True)
        panes = whole_units(ticks, self.spans.pane)
        is_on_time = pc.greater_equal(self._first_windows(ticks), stops)
        return only(is_on_time, panes), range(start, pc.max(stops).as_py())

    def close_all(self) -> Iterable[Batch]:
        if (pane := self.held.highest()) is None:
            return ()
        last = pane * self.spans.pane // self.spans.every
        return self._close(range(self.marks["closed"], last + 1), [])

    def _close(self, closing: range, new: list[pa.Table]) -> Iterable[Batch]:
        if not closing:
            for partial in new:
                self.held.add(partial)
            return ()
        self.marks["closed"], spans = closing.stop, self.spans
        if new and spans.size != spans.every:  # fewer rows to spread
            new = [self.merge(new)]
        first_open = integer(closing.stop * spans.every // spans.pane)
        last = (closing[-1] * spans.every + spans.size) // spans.pane - 1
        partials = self._sift(new, last, lambda panes: pc.less(panes, first_open))
        return self._spread(joined(partials), closing) if partials else ()

    def _spread(self, partial: pa.Table, windows: range) -> Iterator[Batch]:
        """Count each row in all of `windows` that have its pane."""
        ticks, spans = pc.multiply_checked(whole(partial[self.bin]), self._width), self.spans
        firsts = pc.max_element_wise(self._first_windows(ticks), integer(windows[0]))
        lasts = pc.min_element_wise(whole_units(ticks, spans.every), integer(windows[-1]))
        if not (counts := pc.less_equal(firsts, lasts)).true_count:
            return
        partial, firsts, lasts = (each.filter(counts) for each in (partial, firsts, lasts))
        ends = pc.cumulative_sum(sizes := pc.add(pc.subtract(lasts, firsts), integer(1)))
        if (total := ends[-1].as_py()) > max(_MOST_SPREAD, len(partial)):
            middle = (windows.start + windows.stop) // 2
            yield from self._spread(partial, range(windows.start, middle))
            yield from self._spread(partial, range(middle, windows.stop))
            return
        if total > len(partial):
            offsets = pa.concat_arrays([integers([0]), ends])
            rows = pc.list_parent_indices(pa.LargeListArray.from_arrays(offsets, pa.nulls(total)))
            shifts = pc.subtract(firsts, pc.subtract(ends, sizes))
            partial, firsts = partial.take(rows), pc.add(pa.arange(0, total), shifts.take(rows))
        yield from self._results(partial, firsts, self._bounds)

    def _bounds(self, windows: pa.Array) -> tuple[pa.Array, pa.Array]:
        starts = pc.multiply_checked(windows, integer(self.spans.every))
        return starts, pc.add_checked(starts, integer(self.spans.size))


class SessionTotals(_TableWindows):
    """Rows find their sessions one by one, and Arrow does the rest."""

    def _start(self) -> None:
        self._sessions = Sessions(self.run, self.spans.size, self.marks)

    def _place(self, table: pa.Table, ticks: pa.Array) -> tuple[pa.Array, list[Session]]:
        columns = [key_values(table[name]) for name in self.aggregation.keys]
        keys = zip(*columns, strict=True) if columns else repeat(())
        close, place, wait = self._sessions.close, self._sessions.place, self.spans.wait
        bins: list[int | None] = []
        closing: list[Session] = []
        for number, tick, key in zip(count(self.marks["seen"]), ticks.to_pylist(), keys):
            if tick is None:
                bins.append(None)
            else:
                closing += close(tick - wait)
                bins.append(place(key, tick, number))
        return to_array(bins, pa.int64()), closing

    def close_all(self) -> Iterable[Batch]:
        return self._close(self._sessions.close_all(), [])

    def _close(self, closing: list[Session], new: list[pa.Table]) -> Iterable[Batch]:
        owners = {bin_: n for n, session in enumerate(closing) for bin_ in session.bins}
        bins = integers(list(owners))
        partials = self._sift(new, max(owners, default=-1), lambda each: pc.is_in(each, bins))
        if not closing:
            return ()
        partial = joined(partials)
        windows = integers(list(owners.values())).take(pc.index_in(whole(partial[self.bin]), bins))
        edges = [
            to_array([each.start for each in closing]),
            to_array([each.end for each in closing]),
        ]
        return self._results(
            partial.filter(windows.is_valid()),
            windows.drop_null(),
            lambda numbers: [edge.take(numbers) for edge in edges],
        )
