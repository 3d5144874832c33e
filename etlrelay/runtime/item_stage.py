"""`ItemStage`: a stage's logic, written once for blocking, async and checkpointed runs."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from etlrelay.core import clock
from etlrelay.core.astream import Fed, Feeder
from etlrelay.core.extension import RunStage
from etlrelay.core.protocols import In, Out
from etlrelay.core.run import Run
from etlrelay.runtime.reader import ReadAhead


class ItemStage(RunStage[In, Out], Fed):
    """A stage that deals with each item as it is handed one, and so works under `astream` too.

    Subclasses define `feeder`. If its traits say `stateful`, one feeder serves all the segments.

    >>> class Twice(ItemStage[int, int]):
    ...     def feeder(self, run):
    ...         return Feeder(lambda item: (item, item))
    >>> list(Twice()([1]))
    [1, 1]
    """

    def stream_in(self, run: Run, items: Iterable[In], /) -> Iterator[Out]:
        goes_on = run.goes_on and run.node is not None and run.node.traits.stateful
        feeder = run.lasting(self, self.__lasting_feeder) if goes_on else self.feeder(run)
        if not feeder.is_done and feeder.due is not None:
            yield from _on_time(feeder, ReadAhead(items, run, 1, is_timed=True))
        elif not feeder.is_done:
            feed = feeder.feed
            for item in items:
                yield from feed(item)
                if feeder.is_done:
                    break
        if goes_on and feeder.is_done:
            run.end_input()
        yield from feeder.pause() if goes_on and not run.is_final else feeder.flush()

    def __lasting_feeder(self, run: Run) -> Feeder:
        lasting_feeders(run).append(feeder := self.feeder(run))
        return feeder


def lasting_feeders(run: Run) -> list[Feeder]:
    return run.resource(lasting_feeders, list[Feeder])


def next_tick(feeders: Iterable[Feeder]) -> float:
    times = (feeder.due() for feeder in feeders if feeder.due and not feeder.is_done)
    return min((each for each in times if each is not None), default=math.inf)


def _on_time(feeder: Feeder, ahead: ReadAhead) -> Iterator[Any]:
    while not ahead.is_over and not feeder.is_done:
        if (due := next_tick([feeder])) <= clock.monotonic():
            yield from feeder.tick()
            continue
        for item in islice(ahead.until(None if due == math.inf else due), 1):
            yield from feeder.feed(item)
