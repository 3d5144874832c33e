"""Several sources as one."""

from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunSource
from etlrelay.core.functions import source
from etlrelay.core.operator import BaseSource
from etlrelay.core.protocols import Out, Source
from etlrelay.core.run import Run
from etlrelay.runtime.reader import End, Reader


def _starts_with_source(items: Sequence[object]) -> bool:
    return bool(items) and isinstance(items[0], BaseSource)


class _Merge(Described, RunSource[Out]):
    def __init__(self, *sources: Source[Out] | Iterable[Out] | AsyncIterable[Out]) -> None:
        if any(isinstance(each, list | tuple) and _starts_with_source(each) for each in sources):
            raise TypeError(f"for a list of sources, write {type(self).__name__}(*sources)")
        self._sources: tuple[BaseSource[Out], ...] = tuple(source(each) for each in sources)


class Concat(_Merge[Out]):
    """The items of each source in turn. Each is opened once the one before it has closed.

    >>> list(Concat(source([1, 2]), source([3])))
    [1, 2, 3]
    """

    def traits(self) -> Traits:
        return Traits(inner=self._sources)

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        for each in self._sources:
            yield from run.read(each, wanted)


class Interleave(_Merge[Out]):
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


class _Inlet:
    """One source on its thread."""

    def __init__(
        self, run: Run, source: Source[Any], wanted: Wanted, put: Callable[[Any], object]
    ) -> None:
        self._run = run
        # Under a checkpoint, what a source asks of a commit belongs to that of its next item.
        self._own = run if run.segment is None else run.seen_with(held=deque())

        def deliver(arrival: object) -> None:
            put((self, arrival))

        self.reader = Reader(self._own.read(source, wanted), run, 1, deliver, deliver)

    def hand_in_requests(self) -> None:
        while self._own is not self._run and self._own.held:
            self._run.ask(self._own.held.popleft())
