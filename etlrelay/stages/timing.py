"""Stages that change when items move."""

import math
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from numbers import Real
from typing import Any, overload

from etlrelay.core import clock
from etlrelay.core.astream import Feeder, Items, OnLoop
from etlrelay.core.contracts import STATELESS, Traits, Wanted
from etlrelay.core.describe import Described, describe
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
    ahead = ReadAhead(items, run, 1, is_timed=True)
    return (chain([first], ahead.until(clock.monotonic() + seconds)) for first in ahead)


class Buffer(Described, ItemStage[In, Out], Typed[In, Out, Lists]):
    """Gather items into lists of `size`, or of what came within `seconds` of a list's first.

    With `key`, each list holds the items of one `key(item)`. With `weight`, a list's weights add
    up to at most `size`, and a heavier item goes alone.

    >>> list(Buffer(2).stream("abc")), list(Buffer(2, key=str.isupper).stream("aBc"))
    ([['a', 'b'], ['c']], [['a', 'c'], ['B']])
    """

    @overload
    def __init__(
        self: "Buffer[object, list[Whatever]]",
        size: int | None = None,
        seconds: float | None = None,
        key: None = None,
        *,
        weight: None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Buffer[Item, list[Item]]",
        size: int | None = None,
        seconds: float | None = None,
        key: Callable[[Item], object] | None = None,
        *,
        weight: Callable[[Item], float] | None = None,
    ) -> None: ...
    def __init__(
        self,
        size: int | None = None,
        seconds: float | None = None,
        key: Callable[[Any], object] | None = None,
        *,
        weight: Callable[[Any], float] | None = None,
    ) -> None:
        if size is None and weight is not None:
            raise ValueError("Buffer needs size=, the most that a list's weights may add up to")
        if size is None and seconds is None:
            raise ValueError("Buffer needs size=, seconds= or both")
        self._size = None if size is None else require_count("size", size)
        self._seconds = None if seconds is None else require_amount("seconds", seconds)
        self._key = None if key is None else require_function(key, "key", "the item")
        self._weight = None if weight is None else require_function(weight, "weight", "the item")

    def traits(self) -> Traits:
        return Traits(stateless=True, threaded=self._seconds is not None)

    def feeder(self, run: Run, /) -> Feeder:
        key_of = None if self._key is None else key_function(self._key, self)
        lists = _OpenLists(key_of, self._weight, self._size or math.inf, self._seconds or 0)
        due = None if self._seconds is None else lists.next_due
        return Feeder(lists.add, lists.flush, due=due, tick=lambda: lists.flush(clock.monotonic()))

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[Any]:
        if self._key is None and self._weight is None:  # several times as fast as a feeder
            return (list(islice(w, self._size)) for w in windows(items, run, self._seconds))
        return super().stream_in(run, items)


@dataclass(slots=True)
class _OpenList:
    due: float
    items: list[Any]
    weight: float = 0


class _OpenLists:
    """The lists that are being filled, oldest first."""

    def __init__(
        self,
        key_of: Callable[[Any], Hashable] | None,
        weigh: Callable[[Any], float] | None,
        size: float,
        seconds: float,
    ) -> None:
        self._key_of, self._weigh, self._size, self._seconds = key_of, weigh, size, seconds
        self._lists: OrderedDict[Hashable, _OpenList] = OrderedDict()

    def add(self, item: Any) -> Iterable[list[Any]]:
        """Add `item`, and give the list that it does not fit, and its own if that is now full."""
        key = None if self._key_of is None else self._key_of(item)
        weight = 1 if self._weigh is None else _require_weight(self._weigh(item))
        lists, full = self._lists, []
        if key in lists and lists[key].weight + weight > self._size:
            full.append(lists.pop(key).items)
        if key not in lists:
            lists[key] = _OpenList(clock.monotonic() + self._seconds, [])
        filling = lists[key]
        filling.items.append(item)
        filling.weight += weight
        if filling.weight >= self._size:
            full.append(lists.pop(key).items)
        return full

    def flush(self, now: float = math.inf) -> Iterator[list[Any]]:
        while (due := self.next_due()) is not None and due <= now:
            yield self._lists.popitem(last=False)[1].items

    def next_due(self) -> float | None:
        return next((each.due for each in self._lists.values()), None)


def _require_weight(weight: Any) -> Any:
    if not isinstance(weight, Real | Decimal) or not float(weight) >= 0:
        raise ValueError(f"weight= must give a number, 0 or more, not {describe(weight)}")
    return weight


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


class _Pacing(Described, RunStage[Any, Any], AnyItem, OnLoop):
    @abstractmethod
    def _waits_in(self, run: Run) -> Callable[[], Iterable[float]]:
        """A function that gives the seconds to wait, one after another, before an item."""

    def traits(self) -> Traits:
        return STATELESS

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        waits = self._waits_in(run)
        for item in items:
            for seconds in waits():
                run.sleep(seconds)
            yield item

    async def _astream_in(self, run: Run, items: Items, /) -> Items:
        import asyncio

        waits = self._waits_in(run)
        async for item in items:
            for seconds in waits():
                await asyncio.sleep(clock.really(seconds))
            yield item


class Throttle(_Pacing):
    """Let at most `per_second` items through each second, evenly spaced.

    >>> list(Throttle(1000).stream([1, 2]))
    [1, 2]
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = require_amount("per_second", per_second)

    def _waits_in(self, run: Run) -> Callable[[], Iterable[float]]:
        # One for all the segments of a checkpoint.
        key = (Throttle, id(self), self._per_second)
        limit = run.resource(key, lambda: RateLimit(self._per_second))
        return lambda: iter(limit.delay, 0)


class Sleep(_Pacing):
    """Wait `seconds` before passing on each item.

    >>> list(Sleep(0.001).stream([1, 2]))
    [1, 2]
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = require_amount("seconds", seconds, allow_zero=True)

    def _waits_in(self, run: Run) -> Callable[[], Iterable[float]]:
        return lambda: (self._seconds,)
