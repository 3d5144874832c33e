"""What the workers of a `Pipe` report, and the order in which that goes on."""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, ClassVar

from etlrelay.core.run import Run
from etlrelay.runtime.reader import End

# How long a failure waits for the results of the items before it.
STRAGGLER_SECONDS = 0.1
# What each value uses of that, so that an endless generator cannot hold back the error.
_SECONDS_PER_YIELD = 0.001


@dataclass(slots=True)
class Returned:
    position: int
    value: Any
    ends_item: ClassVar = True


@dataclass(slots=True)
class Yielded:
    position: int
    value: Any
    resume: Callable[[], object]
    ends_item: ClassVar = False


@dataclass(slots=True)
class Rejected:
    position: int
    item: Any
    error: Exception
    ends_item: ClassVar = True


@dataclass(slots=True)
class Deferred:
    """An action that must wait for its item's turn."""

    position: int
    action: Callable[[], object]
    ends_item: ClassVar = False


@dataclass(slots=True)
class Failed:
    position: int
    error: BaseException


Event = Returned | Yielded | Rejected | Deferred


class Reports:
    """The events in output order, until all items are done, or until there is a `failure`."""

    def __init__(self, run: Run, *, ordered: bool) -> None:
        self._run, self._ordered = run, ordered
        self._queue: SimpleQueue[Event | Failed | End] = SimpleQueue()
        self.put: Callable[[Event | Failed | End], None] = self._queue.put
        self.failure: Failed | None = None
        self._awaited = sys.maxsize  # how many items, from the first, are still of interest
        self._patience = STRAGGLER_SECONDS
        run.on_stop(lambda: self.put(End(0)))

    def __iter__(self) -> Iterator[Event]:
        return self.events(is_polled=False)

    def events(self, *, is_polled: bool) -> Iterator[Any]:
        """If it `is_polled`, it never waits, and gives None for the caller to wait instead."""
        return self._in_input_order(is_polled) if self._ordered else self._as_completed(is_polled)

    def give_up_on_stragglers(self) -> None:
        self._awaited = 0

    def _as_completed(self, is_polled: bool) -> Iterator[Event | None]:
        done = 0
        while done < self._awaited:
            if is_polled and self._queue.empty():
                yield None
            elif (event := self._receive()) is not None:
                done += event.ends_item
                yield event

    def _in_input_order(self, is_polled: bool) -> Iterator[Event | None]:
        early: defaultdict[int, deque[Event]] = defaultdict(deque)
        turn = 0
        while turn < self._awaited:
            event: Event | None
            if early and early.get(turn):
                event = early[turn].popleft()
            elif is_polled and self._queue.empty():
                yield None
                continue
            elif (event := self._receive()) is None:
                continue
            elif event.position != turn:
                early[event.position].append(event)
                continue
            if event.ends_item:
                early.pop(turn, None)
                turn += 1
            yield event

    def _receive(self) -> Event | None:
        """The next event, or None for news that only changes what is awaited."""
        report = self._queue.get() if self.failure is None else self._straggler()
        if self._run.is_stopped:
            raise self._run.interruption()
        if type(report) is End:
            if self.failure is None:
                self._awaited = report.total
                self.failure = None if report.error is None else Failed(report.total, report.error)
            return None
        if type(report) is Failed:
            if self.failure is None or report.position < self.failure.position:
                self.failure = report
                self._awaited = report.position if self._ordered else 0
            return None
        return report  # type: ignore[return-value]

    def _straggler(self) -> Event | Failed | End | None:
        started = time.monotonic()
        try:
            report = self._queue.get(timeout=max(self._patience, 0))
        except Empty:
            self._awaited = 0
            return None
        self._patience -= time.monotonic() - started
        if isinstance(report, Yielded):
            self._patience -= _SECONDS_PER_YIELD
            if self._patience < 0:
                self._awaited = 0
        return report
