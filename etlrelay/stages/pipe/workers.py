"""The workers of a `Pipe` whose op blocks."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any

from etlrelay.core.scope import spawn
from etlrelay.stages.pipe.calls import Calls
from etlrelay.stages.pipe.reports import Returned
from etlrelay.stages.pipe.work import Work, Workers


class ThreadWorkers(Workers):
    """Daemon threads, because a `ThreadPoolExecutor` would hold up exit for a blocked call.

    `process` takes a position and an item, and makes its calls through `calls`.
    """

    def __init__(self, work: Work, calls: Calls, process: Callable[[int, Any], Any]) -> None:
        self._work, self._calls, self._process = work, calls, process
        self._queue: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._threads: list[Thread] = []
        self._busy: set[Thread] = set()
        work.scope.on_stop(self._stop)

    def submit(self, entry: tuple[int, Any]) -> None:
        if len(self._threads) < self._work.concurrency and self._work.cutoff >= 0:
            self._threads.append(spawn(self._work.policy.name, self._serve))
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
            original = work.original(item) if work.rejects else None
            try:
                work.reports.put(Returned(position, self._process(position, item)))
            except BaseException as error:
                work.give_up(position, original, error)

    def _stop(self) -> None:
        self._work.cutoff = -1
        self._queue.put((0, None))
        self._calls.stop()

    def close(self) -> None:
        self._stop()
        self._calls.close()
        for thread in self._threads.copy():
            self._work.scope.join(thread, blocked=partial(self._busy.__contains__, thread))
