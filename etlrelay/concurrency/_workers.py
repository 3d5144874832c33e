"""The workers of a `Pipe`, and what they report."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import SimpleQueue
from threading import Semaphore, Thread, current_thread
from typing import Any

from etlrelay.concurrency._policy import RateLimit, Retry
from etlrelay.concurrency._rejects import Rejects
from etlrelay.concurrency._remote import ExecutorFailure
from etlrelay.concurrency._side import snapshot
from etlrelay.core._scope import Scope, spawn
from etlrelay.core._stream import close_iterator

# How far one generator may run ahead of the consumer.
YIELD_BACKLOG = 16

# A report is (position, what happened, value, detail).
RETURNED, YIELDED, REJECTED, FAILED = range(4)
Report = tuple[int, int, Any, Any]


@dataclass
class Work:
    """What one `Pipe` does in one run."""

    scope: Scope
    op: Callable[[Any], Any]
    yields: bool
    concurrency: int
    retry: Retry
    rate: RateLimit | None
    rejects: Rejects | None
    reports: SimpleQueue[Any] = field(default_factory=SimpleQueue)
    # Items from this position on are no longer wanted.
    cutoff: int = sys.maxsize

    def original(self, item: Any) -> Any:
        """What a retry starts from, and a reject records: the item before the op changed it."""
        return snapshot(item) if self.rejects or self.retry.times else None

    def give_up(self, position: int, original: Any, error: BaseException) -> None:
        if self.rejects is not None and isinstance(error, self.rejects._on):
            self.reports.put((position, REJECTED, original, error))
        else:
            self.cutoff = min(self.cutoff, position)
            failure = error.error if isinstance(error, ExecutorFailure) else error
            self.reports.put((position, FAILED, None, failure))


class Workers(ABC):
    @abstractmethod
    def submit(self, entry: tuple[int, Any]) -> None:
        """Queue one item with its position. Called on the reader's thread."""

    @abstractmethod
    def close(self) -> None:
        """Drop queued work and end the workers."""


class ThreadWorkers(Workers):
    """Daemon threads, because a `ThreadPoolExecutor` would hold up exit for a blocked call."""

    def __init__(self, work: Work, name: str) -> None:
        self._work, self._name = work, name
        self._queue: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._threads: list[Thread] = []
        self._busy: set[Thread] = set()
        self._rooms: set[Semaphore] = set()
        work.scope.on_stop(self._stop)

    def submit(self, entry: tuple[int, Any]) -> None:
        if len(self._threads) < self._work.concurrency and self._work.cutoff >= 0:
            self._threads.append(spawn(self._name, self._serve))
        self._queue.put(entry)

    def _serve(self) -> None:
        work, thread = self._work, current_thread()
        while True:
            self._busy.discard(thread)
            position, item = entry = self._queue.get()
            self._busy.add(thread)
            if position >= work.cutoff:
                self._queue.put(entry)  # for the next worker, which must end too
                return
            self._handle(position, item)

    def _handle(self, position: int, item: Any) -> None:
        work = self._work
        original = work.original(item)
        yielded: list[bool] = []
        delay = 0.0
        for attempt in count():
            try:
                while delay or (work.rate and (delay := work.rate.delay())):
                    work.scope.stopped.wait(delay)
                    work.scope.check()
                    delay = 0
                    if position >= work.cutoff:
                        return None
                result = work.op(item)
                if work.yields:
                    self._relay(position, result, yielded)
                    result = None
                return work.reports.put((position, RETURNED, result, None))
            except BaseException as error:
                # Starting a generator again would repeat what it has passed on.
                if yielded or (backoff := work.retry.backoff(error, attempt)) is None:
                    return work.give_up(position, original, error)
                delay, item = backoff, snapshot(original)
        return None

    def _relay(self, position: int, values: Any, yielded: list[bool]) -> None:
        work, room = self._work, Semaphore(YIELD_BACKLOG)
        self._rooms.add(room)
        try:
            for value in values:
                yielded[:] = [True]
                work.reports.put((position, YIELDED, value, room.release))
                if position < work.cutoff:
                    room.acquire()
                if position >= work.cutoff:
                    raise work.scope.interruption()
        finally:
            self._rooms.remove(room)
            close_iterator(values, work.scope.error)

    def _stop(self) -> None:
        self._work.cutoff = -1
        self._queue.put((0, None))
        for room in self._rooms.copy():
            room.release()

    def close(self) -> None:
        self._stop()
        for thread in self._threads.copy():
            self._work.scope.join(thread, blocked=partial(self._busy.__contains__, thread))
