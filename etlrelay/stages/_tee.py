"""`Tee`: side sinks."""

from collections.abc import Iterable, Iterator
from typing import Any

from etlrelay.concurrency._side import SideSink, snapshot
from etlrelay.core._base import BaseSink, BaseStage, Columns, Passthrough, T
from etlrelay.core._describe import Described
from etlrelay.core._protocols import Sink
from etlrelay.core._run import Run
from etlrelay.core._wrappers import as_sink


class Tee(Described, Passthrough):
    """Pass items on, and send a copy of each to every one of `sinks`.

    A side sink commits only if the whole run succeeds.

    >>> from etlrelay import Collect, source
    >>> seen = Collect()
    >>> list(source([1, 2]) | Tee(str | seen) | hex), seen.items
    (['0x1', '0x2'], ['1', '2'])
    """

    def __init__(self, *sinks: Sink[Any]) -> None:
        if not sinks:
            raise ValueError("Tee needs at least one sink")
        self._sinks = tuple(map(as_sink, sinks))

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        return self._sinks

    def _needs(self, later: Columns) -> Columns:
        return None

    def _sides(self, run: Run) -> list[SideSink]:
        return run.resource(self, lambda: [SideSink(sink, run) for sink in self._sinks])

    def _plan(self, run: Run) -> Iterable[BaseStage[Any, Any]]:
        self._sides(run)  # even a run that pulls nothing replaces the last run's output
        return (self,)

    def _stream(self, items: Iterable[T], run: Run) -> Iterator[T]:
        sides = self._sides(run)
        for item in items:
            for side in sides:
                side.send(snapshot(item))
            yield item
        for side in sides:
            side.catch_up()
