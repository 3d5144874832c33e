"""Windows that keep their items."""

from abc import abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from etlrelay.core.kinds import is_frame, refuse_coroutine
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.rejects import Rejects
from etlrelay.stages.keyed import frozen
from etlrelay.tables.windows.gathering import Gathering
from etlrelay.tables.windows.sessions import Session, Sessions
from etlrelay.tables.windows.timeline import Spans, Unfit, too_late

T = TypeVar("T")

Entry = tuple[int, Any, Any]  # an item's number, its key, and the item


class ClosedWindow(NamedTuple, Generic[T]):
    """The `items` of one `key` from `start` to just before `end`, in the order they came."""

    key: Any
    start: Any
    end: Any
    items: list[T]


def _in_order(lists: Iterable[list[Entry]]) -> list[Entry]:
    return sorted(chain.from_iterable(lists), key=itemgetter(0))


class _Bins:
    """Entries by bin. Each segment adds lists of its own, and so saves only what it brought."""

    def __init__(self, run: Run) -> None:
        self._lists = run.state("items")
        self._growing: dict[int, list[Entry]] = {}
        self.firsts: dict[int, list[int]] = {}  # the number of the first item in each of its lists
        for bin_, first in self._lists:
            self.firsts.setdefault(bin_, []).append(first)

    def add(self, bin_: int, entry: Entry) -> None:
        if (entries := self._growing.get(bin_)) is None:
            entries = self._growing[bin_] = self._lists[bin_, entry[0]] = []
            self.firsts.setdefault(bin_, []).append(entry[0])
        entries.append(entry)

    def of(self, bins: list[int]) -> list[Entry]:
        return _in_order(self._lists[bin_, first] for bin_ in bins for first in self.firsts[bin_])

    def drop(self, bins: list[int]) -> int:
        """Gives how many entries went."""
        for bin_ in bins:
            self._growing.pop(bin_, None)
        pop = self._lists.pop
        return sum(len(pop((bin_, first))) for bin_ in bins for first in self.firsts.pop(bin_))

    def seal(self) -> None:
        self._growing = {}


class _ItemWindows(Gathering):
    def __init__(
        self,
        run: Run,
        spans: Spans,
        idle: float | None,
        *,
        on: Callable[[Any], Any],
        key: Callable[[Any], Any] | None,
        rejects: Rejects | None,
        label: str,
    ) -> None:
        super().__init__(run, spans, idle)
        self._on, self._key, self._rejects, self._label = on, key, rejects, label
        self.bins = _Bins(run)
        self._start()

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _close(self, tick: Any) -> Iterable[ClosedWindow[Any]]:
        """The windows that end by `tick`."""

    @abstractmethod
    def _bin_for(self, key: Any, tick: Any, number: int) -> int | None: ...

    def feed(self, item: Any, /) -> Iterable[ClosedWindow[Any]]:
        if type(item) is not dict and is_frame(item):
            raise TypeError(
                "Window got a table, and its on= is a function of one item. Write "
                "Window('column', ...).group_by(...), or put ToRows() before it."
            )
        marks = self.marks
        marks["seen"] = (number := marks["seen"]) + 1
        if self._rejects is not None:
            self._rejects.count(self.run, 1)
        closed: Iterable[ClosedWindow[Any]] = ()
        try:
            tick, closes = self.line.ticks(at := self._on(item))
            closed = self._close(closes)
            key = refuse_coroutine(self._key(item), self._label) if self._key else None
            if (bin_ := self._bin_for(key, tick, number)) is None:
                raise too_late(at)
        except Unfit as error:
            if self._rejects is None:
                raise
            self._rejects.send(self.run, item, error, step=self._label, position=number)
        else:
            # Copies, so that no change made elsewhere reaches them, wherever a segment ends.
            self.bins.add(bin_, (number, snapshot(key), snapshot(item)))
            marks["held"] += 1
        return closed

    def pause(self) -> Iterable[Any]:
        self.bins.seal()
        return super().pause()


class FixedItems(_ItemWindows):
    """A bin is a *pane*: a stretch in which no window starts or ends. Pane n starts at n * `pane`.

    `marks["closed"]` is the number of the first window that has not closed.
    """

    def _start(self) -> None:
        self._panes = sorted(self.bins.firsts)

    def _bin_for(self, key: Any, tick: int, number: int) -> int | None:
        if self.spans.first_window(tick) < self.marks["closed"]:
            return None
        if (pane := tick // self.spans.pane) not in self.bins.firsts:
            insort(self._panes, pane)
        return pane

    def _close(self, tick: int) -> Iterable[ClosedWindow[Any]]:
        stop = self.spans.first_window(tick)
        if (start := self.marks.setdefault("closed", stop)) >= stop:
            return ()
        self.marks["closed"], spans = stop, self.spans
        end = (stop - 1) * spans.every + spans.size
        reached = self._panes[: bisect_left(self._panes, end // spans.pane)]
        windows = self._windows({n * spans.pane: self.bins.of([n]) for n in reached}, start, stop)
        spent = bisect_left(self._panes, stop * spans.every // spans.pane)
        self.marks["held"] -= self.bins.drop(self._panes[:spent])
        del self._panes[:spent]
        return windows

    def close_all(self) -> Iterable[ClosedWindow[Any]]:
        if not self._panes:
            return ()
        last = self._panes[-1] * self.spans.pane
        return self._close(last - last % self.spans.every + self.spans.size)

    def _windows(
        self, bins: dict[int, list[Entry]], number: int, stop: int
    ) -> Iterator[ClosedWindow[Any]]:
        spans, panes = self.spans, list(bins)
        while panes and (number := max(number, spans.first_window(panes[0]))) < stop:
            start, number = number * spans.every, number + 1
            entries = _in_order(bins[p] for p in panes[: bisect_left(panes, start + spans.size)])
            del panes[: bisect_left(panes, start + spans.every)]
            bounds = self.line.time_at(start), self.line.time_at(start + spans.size)
            windows: dict[Hashable, ClosedWindow[Any]] = {}
            for _, key, item in entries:
                if (window := windows.get(stand_in := frozen(key))) is None:
                    window = windows[stand_in] = ClosedWindow(snapshot(key), *bounds, [])
                # A later step may change an item that other windows have too.
                window.items.append(item if spans.size == spans.every else snapshot(item))
            yield from windows.values()


class SessionItems(_ItemWindows):
    def _start(self) -> None:
        self._sessions = Sessions(self.run, self.spans.size, self.marks)

    def _bin_for(self, key: Any, tick: Any, number: int) -> int | None:
        return self._sessions.place(frozen(key), tick, number)

    def _close(self, tick: Any) -> Iterable[ClosedWindow[Any]]:
        return [self._window(each) for each in self._sessions.close(tick)]

    def close_all(self) -> Iterable[ClosedWindow[Any]]:
        return [self._window(each) for each in self._sessions.close_all()]

    def _window(self, session: Session) -> ClosedWindow[Any]:
        entries = self.bins.of(session.bins)
        self.marks["held"] -= self.bins.drop(session.bins)
        start, end = self.line.time_at(session.start), self.line.time_at(session.end)
        return ClosedWindow(entries[0][1], start, end, [item for _, _, item in entries])
