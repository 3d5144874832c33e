"""What every kind of window does about the end of a segment, the end of the input, and a lull."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from etlrelay.core import clock
from etlrelay.core.astream import Feeder
from etlrelay.core.run import Run
from etlrelay.tables.windows.timeline import Spans, Timeline


class Gathering(ABC):
    """One pass of a window over a stream.

    `marks` is saved state: the rows `seen`, those still `held`, and how far windows have `closed`.
    """

    def __init__(self, run: Run, spans: Spans, idle: float | None) -> None:
        self.run, self.spans, self._idle = run, spans, idle
        self.marks: dict[str, Any] = run.state().setdefault("marks", {"seen": 0, "held": 0})
        self.line = Timeline(spans, self.marks)
        self._reported = 0
        self._quiet_since, self._seen_by_then = clock.monotonic(), self.marks["seen"]
        self._seen_at_pause = self.marks["seen"]

    @abstractmethod
    def feed(self, item: Any, /) -> Iterable[Any]: ...

    @abstractmethod
    def close_all(self) -> Iterable[Any]: ...

    def feeder(self) -> Feeder:
        due = None if self._idle is None else self._due
        return Feeder(self.feed, self.flush, pause=self.pause, due=due, tick=self.close_all)

    def flush(self) -> Iterable[Any]:
        yield from self.close_all()
        self._report()

    def pause(self) -> Iterable[Any]:
        self._report()
        if self._seen_at_pause != self.marks["seen"]:  # the commit that follows is no lull
            self._seen_at_pause, self._seen_by_then = self.marks["seen"], None
        return ()

    def _due(self) -> float | None:
        """A lull starts when the next item is asked for, so a slow later step does not make one."""
        if self._seen_by_then != self.marks["seen"]:
            self._quiet_since, self._seen_by_then = clock.monotonic(), self.marks["seen"]
        return self._quiet_since + self._idle if self._idle and self.marks["held"] else None

    def _report(self) -> None:
        if (summary := self.run.summary) is not None:
            summary._count_held(self.marks["held"] - self._reported)
            self._reported = self.marks["held"]
