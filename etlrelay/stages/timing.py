"""Stages that change when items move."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, overload

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.errors import require_amount, require_count
from etlrelay.core.extension import RunStage
from etlrelay.core.lift import require_function
from etlrelay.core.operator import AnyItem, Lists, T, Typed, Whatever
from etlrelay.core.protocols import In, Item, Out
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.reader import ReadAhead
from etlrelay.runtime.retry import RateLimit
from etlrelay.stages.keyed import key_function


def windows(items: Iterable[Any], run: Run, seconds: float | None) -> Iterator[Iterator[Any]]:
    """Consecutive runs of items, each ending `seconds` after its first item, even if upstream is
    blocked. The consumer may leave a window early; the next starts at the following item."""
    if seconds is None:
        rest = iter(items)
        return (chain([first], rest) for first in rest)
    ahead = ReadAhead(items, run, 1)
    return (chain([first], ahead.until(time.monotonic() + seconds)) for first in ahead)


class Buffer(Described, ItemStage[In, Out], Typed[In, Out, Lists]):
    """Gather items into lists of `size`, or of what came within `seconds` of a list's first.

    With `key`, each list holds the items of one `key(item)`.

    >>> list(Buffer(2).stream("abc")), list(Buffer(2, key=str.isupper).stream("aBc"))
    ([['a', 'b'], ['c']], [['a', 'c'], ['B']])
    """

    @overload
    def __init__(
        self: "Buffer[object, list[Whatever]]",
        size: int | None = None,
        seconds: float | None = None,
        key: None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Buffer[Item, list[Item]]",
        size: int | None = None,
        seconds: float | None = None,
        key: Callable[[Item], object] = ...,
    ) -> None: ...
    def __init__(
        self,
        size: int | None = None,
        seconds: float | None = None,
        key: Callable[[Any], object] | None = None,
    ) -> None:
        if size is None and seconds is None:
            raise ValueError("Buffer needs size=, seconds= or both")
        self._size = None if size is None else require_count("size", size)
        self._seconds = None if seconds is None else require_amount("seconds", seconds)
        self._key = None if key is None else require_function(key, "key", "the item")

    def traits(self) -> Traits:
        return Traits(stateless=True, threaded=self._seconds is not None)

    def feeder(self, run: Run, /) -> Feeder:
        key_of = None if self._key is None else key_function(self._key, self)
        lists = _OpenLists(key_of, self._size, self._seconds or 0)
        due = None if self._seconds is None else lists.next_due
        return Feeder(lists.add, lists.flush, due=due, tick=lambda: lists.flush(time.monotonic()))

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[Any]:
        if self._key is None:  # `islice` fills a list several times faster than a feeder
            return (list(islice(w, self._size)) for w in windows(items, run, self._seconds))
        return super().stream_in(run, items)


class _OpenLists:
    """The lists that are being filled, oldest first, each with the time at which it is due."""

    def __init__(
        self, key_of: Callable[[Any], Hashable] | None, size: int | None, seconds: float
    ) -> None:
        self._key_of, self._size, self._seconds = key_of, size, seconds
        self._lists: OrderedDict[Hashable, tuple[float, list[Any]]] = OrderedDict()

    def add(self, item: Any) -> Iterable[list[Any]]:
        """Add `item`, and give its list if that is now full."""
        key = None if self._key_of is None else self._key_of(item)
        if key not in self._lists:
            self._lists[key] = time.monotonic() + self._seconds, []
        _, items = self._lists[key]
        items.append(item)
        return (self._lists.pop(key)[1],) if len(items) == self._size else ()

    def flush(self, now: float = math.inf) -> Iterator[list[Any]]:
        while (due := self.next_due()) is not None and due <= now:
            _, (_, items) = self._lists.popitem(last=False)
            yield items

    def next_due(self) -> float | None:
        return next((due for due, _ in self._lists.values()), None)


class Prefetch(Described, RunStage[Any, Any], AnyItem):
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


class Throttle(Described, RunStage[Any, Any], AnyItem):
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
        # One for all the segments of a checkpoint.
        key = (Throttle, id(self), self._per_second)
        limit = run.resource(key, lambda: RateLimit(self._per_second))
        for item in items:
            while delay := limit.delay():
                run.sleep(delay)
            yield item


class Sleep(Described, RunStage[Any, Any], AnyItem):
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
