"""`Tee`: side sinks."""

from collections.abc import Iterable, Iterator
from typing import Any

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunStage
from etlrelay.core.operator import Same, Typed
from etlrelay.core.plan import optimise
from etlrelay.core.protocols import In, Item, Out, Sink
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.side import SideSink


class Tee(Described, RunStage[In, Out], Typed[In, Out, Same]):
    """Pass items on, and send a copy of each to every one of `sinks`.

    A side sink commits only if the whole run succeeds.

    >>> from etlrelay import Collect, source
    >>> seen = Collect()
    >>> list(source([1, 2]) | Tee(str | seen) | hex), seen.items
    (['0x1', '0x2'], ['1', '2'])
    """

    def __init__(self: "Tee[Item, Item]", *sinks: Sink[Item]) -> None:
        if not sinks:
            raise ValueError("Tee needs at least one sink")
        self._sides: tuple[SideSink, ...] = tuple(map(SideSink, sinks))

    def traits(self) -> Traits:
        return Traits(inner=self._sides, stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(counted=any(optimise(side._plan).counted for side in self._sides))

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[Any]:
        for item in items:
            for side in self._sides:
                side.send(run, snapshot(item))
            yield item
