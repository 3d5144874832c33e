"""Several sources as one."""

import heapq
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count, repeat, takewhile
from operator import is_not
from queue import SimpleQueue
from typing import Any, TypeVar, overload

from toolz import identity

from etlrelay.core.contracts import EVERYTHING, Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunSource
from etlrelay.core.functions import source
from etlrelay.core.kinds import is_frame
from etlrelay.core.lift import require_function
from etlrelay.core.operator import BaseSource, T, U
from etlrelay.core.plan import Role
from etlrelay.core.protocols import Out, Source
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.reader import End, Reader

V = TypeVar("V")
Of = Source[T] | Iterable[T] | AsyncIterable[T]

_END: Any = object()


def _starts_with_source(items: Sequence[object]) -> bool:
    return bool(items) and isinstance(items[0], BaseSource)


def _never_ends(each: BaseSource[Any]) -> bool:
    """A stage after it may end it, as `Take` does."""
    first, *steps = each.__plan__()
    return first.traits.endless and all(step.role is Role.PROCESSOR for step in steps)


class _Several(Described, RunSource[Out]):
    _takes_data = True

    def __init__(self, *sources: Of[Out]) -> None:
        if any(isinstance(each, list | tuple) and _starts_with_source(each) for each in sources):
            raise TypeError(f"for a list of sources, write {type(self).__name__}(*sources)")
        self._sources: tuple[BaseSource[Out], ...] = tuple(source(each) for each in sources)

    def traits(self) -> Traits:
        return Traits(inner=self._sources)


class Concat(_Several[Out]):
    """The items of each source in turn. Each is opened once the one before it has closed.

    >>> list(Concat(source([1, 2]), source([3])))
    [1, 2, 3]
    """

    def __init__(self, *sources: Of[Out]) -> None:
        super().__init__(*sources)
        if endless := list(filter(_never_ends, self._sources[:-1])):
            raise ValueError(
                f"{endless[0]!r} never ends, so Concat would not reach the sources after it. Put "
                "it last, or use Interleave. To watch several folders, give one FileSource a list."
            )

    def traits(self) -> Traits:
        return Traits(inner=self._sources, endless=any(map(_never_ends, self._sources)))

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        for each in self._sources:
            yield from run.read(each, wanted)


class Interleave(_Several[Out]):
    """The items of all the sources, as they arrive. Each is read on a thread, one item ahead.

    >>> sorted(Interleave(source([1, 2]), source([3])))
    [1, 2, 3]
    """

    def traits(self) -> Traits:
        return Traits(inner=self._sources, threaded=True, exempt_from=["keeps_order"])

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        arrivals: SimpleQueue[tuple[_Inlet, Any]] = SimpleQueue()
        inlets = [_Inlet(run, each, wanted, arrivals.put) for each in self._sources]
        run.on_stop(lambda: arrivals.put((inlets[0], End(0))) if inlets else None)
        flowing = len(inlets)
        try:
            while flowing:
                inlet, arrival = arrivals.get()
                run.check()
                inlet.hand_in_requests()
                if not isinstance(arrival, End):
                    inlet.reader.make_room()
                    yield arrival[1]
                elif arrival.error is not None:
                    raise arrival.error  # the run closes the others, once they know it has failed
                else:
                    inlet.reader.close()
                    flowing -= 1
        except GeneratorExit:
            for inlet in inlets:
                inlet.reader.stop()
            for inlet in inlets:
                inlet.reader.close()
            raise


class Zip(_Several[Out]):
    """Tuples of one item from each source. Unless `strict=False`, all must end together.

    >>> list(Zip(source([1, 2]), source(["a", "b"])))
    [(1, 'a'), (2, 'b')]
    """

    @overload
    def __init__(
        self: "Zip[tuple[T, U]]", a: Of[T], b: Of[U], /, *, strict: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self: "Zip[tuple[T, U, V]]", a: Of[T], b: Of[U], c: Of[V], /, *, strict: bool = True
    ) -> None: ...
    @overload
    def __init__(self: "Zip[tuple[Any, ...]]", *sources: Of[Any], strict: bool = True) -> None: ...
    def __init__(self, *sources: Of[Any], strict: bool = True) -> None:
        super().__init__(*sources)
        self._strict = strict

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Any]:
        with ExitStack() as stack:
            # After a checkpoint's stop, an item that the first has given still gets its partners.
            runs = [run, *repeat(run.past_last_call(), len(self._sources) - 1)]
            lanes = [
                _Lane(*each, EVERYTHING, stack) for each in zip(runs, self._sources, strict=False)
            ]
            for taken in count() if lanes else ():
                items = tuple(takewhile(partial(is_not, _END), (lane.take() for lane in lanes)))
                if len(items) < len(lanes):
                    if self._strict and not run.has_had_last_call:
                        self._require_all_ended(lanes, len(items), taken)
                    return
                for lane in lanes:
                    lane.hand_in_requests()
                yield _one_by_one(items, self)

    def _require_all_ended(self, lanes: "list[_Lane]", ended: int, taken: int) -> None:
        longer = (
            0
            if ended
            else next((at for at, lane in enumerate(lanes) if at and lane.take() is not _END), None)
        )
        if longer is not None:
            raise ValueError(
                f"{self._sources[ended]!r} ended after {taken:,} items, and "
                f"{self._sources[longer]!r} has more. To stop at the shortest, pass strict=False."
            )


class Merge(_Several[Out]):
    """The items of sources that are each sorted by `key(item)`, in that order. Ties go by source.

    A source that is not sorted is an error.

    >>> list(Merge(source([1, 4]), source([2, 3])))
    [1, 2, 3, 4]
    """

    def __init__(self, *sources: Of[Out], key: Callable[[Out], Any] | None = None) -> None:
        super().__init__(*sources)
        self._key = identity if key is None else require_function(key, "key", "the item")

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        with ExitStack() as stack:
            lanes = [_Lane(run, each, EVERYTHING, stack) for each in self._sources]
            for _, number, item in heapq.merge(*map(self._keyed, count(), lanes)):
                lanes[number].hand_in_requests()
                yield item

    def _keyed(self, number: int, lane: "_Lane") -> Iterator[tuple[Any, int, Out]]:
        last = _END
        for position in count():
            if (item := lane.take()) is _END:
                return
            key = self._key(*_one_by_one((item,), self))
            if key != key or (last is not _END and key < last):
                raise ValueError(
                    f"{self._sources[number]!r} is not sorted: its item {position} (from 0) is out "
                    "of order. Sort it first, or pass the key= that it is sorted by."
                )
            last = snapshot(key)  # a later step may change the item
            yield key, number, item


def _one_by_one(items: tuple[Any, ...], merger: object) -> tuple[Any, ...]:
    if any(map(is_frame, items)):
        raise TypeError(
            f"{type(merger).__name__} takes items one by one, and a source gives batches of many "
            "rows. Put | ToRows() after that source."
        )
    return items


class _Lane:
    """One source, whose next item may be taken before its turn."""

    def __init__(
        self, run: Run, source: Source[Any], wanted: Wanted, stack: ExitStack | None = None
    ) -> None:
        self._run = run
        # Under a checkpoint, what a source asks of a commit belongs to that of its next item.
        self._own = run if run.segment is None else run.seen_with(held=deque())
        self.items = self._own.read(source, wanted)
        if stack is not None:
            stack.push(self._close)

    def take(self) -> Any:
        if (item := next(self.items, _END)) is _END:
            self.hand_in_requests()
        return item

    def hand_in_requests(self) -> None:
        while self._own is not self._run and self._own.held:
            self._run.ask(self._own.held.popleft())

    def _close(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        close_iterator(self.items, error if isinstance(error, Exception) else self._run.error)


class _Inlet(_Lane):
    """One source on its thread."""

    def __init__(
        self, run: Run, source: Source[Any], wanted: Wanted, put: Callable[[Any], object]
    ) -> None:
        super().__init__(run, source, wanted)

        def deliver(arrival: object) -> None:
            put((self, arrival))

        self.reader = Reader(self.items, run, 1, deliver, deliver)
