"""`Metrics`: counts and times for a step, or for a point in a chain."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from typing import Any, overload

from etlrelay.core.astream import Items, OnLoop, applied
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunStage
from etlrelay.core.functions import as_step
from etlrelay.core.inspect import needs_of
from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import (
    AnyItem,
    BaseStage,
    Lists,
    Same,
    Shape,
    Shaped,
    T,
    Typed,
    U,
    Whatever,
)
from etlrelay.core.protocols import In, Out, Processor, Stage
from etlrelay.core.run import Run

_END: Any = object()


@dataclass
class Stats:
    """What came out, how many errors arose, and the seconds spent waiting for it."""

    items: int = 0
    rows: int = 0
    errors: int = 0
    seconds: float = 0.0


class Metrics(Described, RunStage[In, Out], Typed[In, Out, Shape], OnLoop):
    """Measure `step`, or with no step, all that is upstream. `.stats` shows the latest run.

    It counts the `items` and `rows` that the step gives out, its `errors` (rejects included), and
    the `seconds` for which it held the stream up. For a `Pipe`, that is less than the sum of its
    calls.

    >>> parse = Metrics(int)
    >>> list(parse.stream(["1", "2"])), parse.stats.items
    ([1, 2], 2)
    """

    @overload
    def __init__(self: "Metrics[object, Whatever, Same]", step: None = None) -> None: ...
    @overload
    def __init__(self: "Metrics[object, Whatever, Same]", step: AnyItem) -> None: ...
    @overload
    def __init__(self: "Metrics[T, U, Same]", step: Shaped[T, U, Same]) -> None: ...
    @overload
    def __init__(self: "Metrics[T, U, Lists]", step: Shaped[T, U, Lists]) -> None: ...
    @overload
    def __init__(self: "Metrics[T, U, None]", step: Stage[T, U]) -> None: ...
    @overload
    def __init__(self: "Metrics[T, U, None]", step: Processor[T, U]) -> None: ...
    @overload
    def __init__(self: "Metrics[T, U, None]", step: Callable[[T], U]) -> None: ...
    def __init__(self, step: object = None) -> None:
        self._step = None if step is None else as_step(step)
        self.stats = Stats()

    def traits(self) -> Traits:
        return Traits(inner=[self._step], stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        # It counts rows, so the source may skip none.
        return later.every_row() if self._step is None else needs_of(self._step, later).every_row()

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[Any]:
        self.stats = run.resource((Metrics, id(self)), Stats)
        outlet = _Probe(self.stats)
        if self._step is None:
            return outlet.stream(items)
        outlet.inlet = _Probe(Stats())
        watched = run.seen_with(reject_watchers=(*run.reject_watchers, outlet.count_error))
        return outlet.stream(watched.stream(outlet.inlet | self._step, items))

    async def _astream_in(self, run: Run, items: Items, /) -> Items:
        self.stats = run.resource((Metrics, id(self)), Stats)
        outlet = _Probe(self.stats)
        if self._step is not None:
            outlet.inlet = _Probe(Stats())
            items = applied(self._step.__plan__(), outlet.inlet.watch(items), run)
        async with (
            aclosing(items) if self._step else nullcontext(),
            aclosing(outlet.watch(items)) as watched,
        ):
            async for item in watched:
                yield item


class _Probe(BaseStage[Any, Any]):
    """Measures the wait for each item, less any part of it that `inlet` also spent waiting."""

    def __init__(self, stats: Stats) -> None:
        self.stats = stats
        self.inlet: _Probe | None = None
        self.error: Exception | None = None
        self._waited = 0.0
        self._waiting_since: float | None = None

    def count_error(self) -> None:
        self.stats.errors += 1

    def waited(self) -> float:
        since = self._waiting_since
        return self._waited + (0 if since is None else time.perf_counter() - since)

    def stream(self, items: Iterable[T], /) -> Iterator[T]:
        iterator = iter(items)
        while True:
            with self:
                item = next(iterator, _END)
            if item is _END:
                return
            yield self._counted(item)

    async def watch(self, items: Items) -> Items:
        while True:
            with self:
                item = await anext(items, _END)
            if item is _END:
                return
            yield self._counted(item)

    def __enter__(self) -> None:
        self._before = self._own_wait()
        self._waiting_since = time.perf_counter()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            self.error = error
            if self.inlet is None or error is not self.inlet.error:
                self.count_error()
        self._waited, self._waiting_since = self.waited(), None
        self.stats.seconds += max(0, self._own_wait() - self._before)

    def _own_wait(self) -> float:
        return self._waited - (self.inlet.waited() if self.inlet else 0)

    def _counted(self, item: T) -> T:
        self.stats.items += 1
        self.stats.rows += rows_in(item)
        return item
