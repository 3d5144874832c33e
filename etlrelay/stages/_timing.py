"""Stages that change when items move."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from etlrelay.concurrency._policy import RateLimit
from etlrelay.concurrency._reader import ReadAhead
from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described
from etlrelay.core._errors import require_amount, require_count
from etlrelay.core._extension import PassthroughStage, RunStage
from etlrelay.core._operator import T
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted


def windows(items: Iterable[Any], run: Run, seconds: float | None) -> Iterator[Iterator[Any]]:
    """Consecutive runs of items, each ending `seconds` after its first item, even if upstream is
    blocked. The consumer may leave a window early; the next starts at the following item."""
    if seconds is None:
        rest = iter(items)
        return (chain([first], rest) for first in rest)
    ahead = ReadAhead(items, run, 1)
    return (chain([first], ahead.until(time.monotonic() + seconds)) for first in ahead)


class Buffer(Described, RunStage[Any, list[Any]]):
    """Gather items into lists of `size`, or of what came within `seconds` of the first.

    >>> list(Buffer(2).stream("abc"))
    [['a', 'b'], ['c']]
    """

    def __init__(self, size: int | None = None, seconds: float | None = None) -> None:
        if size is None and seconds is None:
            raise ValueError("Buffer needs size=, seconds= or both")
        self._size = None if size is None else require_count("size", size)
        self._seconds = None if seconds is None else require_amount("seconds", seconds)

    def traits(self) -> Traits:
        return Traits(stateless=True, threaded=self._seconds is not None)

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[list[Any]]:
        return (list(islice(w, self._size)) for w in windows(items, run, self._seconds))


class Prefetch(Described, PassthroughStage):
    """Read up to `n` items ahead on a thread, so that upstream and downstream overlap.

    >>> list(Prefetch(2).stream([1, None, 3]))
    [1, None, 3]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n)

    def traits(self) -> Traits:
        return Traits(stateless=True, threaded=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[Any]:
        return ReadAhead(items, run, self._n)


class Throttle(Described, PassthroughStage):
    """Let at most `per_second` items through each second, evenly spaced.

    >>> list(Throttle(1000).stream([1, 2]))
    [1, 2]
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = require_amount("per_second", per_second)

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        limit = RateLimit(self._per_second)
        for item in items:
            while delay := limit.delay():
                run.sleep(delay)
            yield item


class Sleep(Described, PassthroughStage):
    """Wait `seconds` before passing on each item.

    >>> list(Sleep(0.001).stream([1, 2]))
    [1, 2]
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = require_amount("seconds", seconds, allow_zero=True)

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        for item in items:
            run.sleep(self._seconds)
            yield item
