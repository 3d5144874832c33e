"""The order in which steps become ready."""

import heapq
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from etlrelay.graph.step import Step


class Schedule:
    """Hands out positions in `steps` as their inputs become ready, the earliest first."""

    def __init__(self, steps: Sequence[Step]) -> None:
        producer = {step.output: index for index, step in enumerate(steps)}
        self._sorter = TopologicalSorter(
            {
                index: [producer[key] for key in step.inputs if key in producer]
                for index, step in enumerate(steps)
            }
        )
        self._sorter.prepare()
        self._ready: list[int] = []

    def take(self) -> int | None:
        for index in self._sorter.get_ready():
            heapq.heappush(self._ready, index)
        return heapq.heappop(self._ready) if self._ready else None

    def done(self, index: int) -> None:
        self._sorter.done(index)

    def __iter__(self) -> Iterator[int]:
        while (index := self.take()) is not None:
            yield index
            self.done(index)
