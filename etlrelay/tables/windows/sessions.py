"""Which session each row belongs to, and when a session closes."""

from bisect import bisect_right
from collections import deque
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from operator import itemgetter
from typing import Any, NamedTuple

from etlrelay.core.run import Run

_START, _END, _BINS = range(3)
_end_of = itemgetter(_END)


class Session(NamedTuple):
    """Its rows are kept elsewhere, in `bins`: one for each session that has become part of it."""

    start: Any
    end: Any
    bins: list[int]


class Sessions:
    """All in ticks. `marks["closed"]` is the tick up to which sessions have closed."""

    def __init__(self, run: Run, gap: Any, marks: dict[str, Any]) -> None:
        self._gap, self._marks = gap, marks
        self._open = run.state("open")  # each key's sessions, in order
        self._closed = run.state("closed")  # the end of its last, while a row could reach that
        # A session has one entry, under its first bin. The end in it may be out of date.
        self._ends = [
            (each[_END], each[_BINS][0], key) for key, some in self._open.items() for each in some
        ]
        heapify(self._ends)
        self._fading = deque(sorted(self._closed.items(), key=itemgetter(1)))

    def place(self, key: Hashable, tick: Any, number: int) -> int | None:
        """The bin for the row `number`, or None if it is late."""
        end, closed = tick + self._gap, self._marks["closed"]
        if tick < closed and tick < self._closed.get(key, tick):
            return None
        sessions = self._open.get(key) or []
        at = bisect_right(sessions, tick, key=_end_of)
        met = [each for each in sessions[at : at + 2] if each[_START] < end]
        if end <= closed and not (met and met[0][_START] <= tick):
            return None
        if not met:
            sessions.insert(at, [tick, end, [number]])
            self._open[key] = sessions
            heappush(self._ends, (end, number, key))
            return number
        session = met[0]
        session[_START], session[_END] = min(session[_START], tick), max(met[-1][_END], end)
        if len(met) == 2:
            session[_BINS] = sorted(session[_BINS] + sessions.pop(at + 1)[_BINS])
        return session[_BINS][0]  # type: ignore[no-any-return]

    def close(self, tick: Any) -> list[Session]:
        """The sessions that end by `tick`, in order of their ends, and then of their first rows."""
        if (closed := self._marks.get("closed")) is not None and tick <= closed:
            return []
        self._marks["closed"], ends, done = tick, self._ends, []
        while ends and ends[0][0] <= tick:
            end, number, key = heappop(ends)
            sessions = self._open.get(key)
            if not sessions or sessions[0][_BINS][0] != number:  # it became part of another
                continue
            if sessions[0][_END] > end:
                heappush(ends, (sessions[0][_END], number, key))
                continue
            done.append(Session(*sessions.pop(0)))
            if not sessions:
                del self._open[key]
            self._closed[key] = end
            self._fading.append((key, end))
        while self._fading and self._fading[0][1] + self._gap <= tick:
            key, end = self._fading.popleft()
            if self._closed.get(key) == end:
                del self._closed[key]
        return done

    def close_all(self) -> list[Session]:
        ends = [sessions[-1][_END] for sessions in self._open.values()]
        return self.close(max(ends)) if ends else []
