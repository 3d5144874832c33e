"""The workers of a `Pipe` whose op blocks."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from etlrelay.core.worker import Job
from etlrelay.stages.pipe.calls import Calls
from etlrelay.stages.pipe.reports import Returned
from etlrelay.stages.pipe.work import AfterYield, Entry, Work, Workers


class ThreadWorkers(Workers):
    """Daemon threads, because a `ThreadPoolExecutor` would hold up exit for a blocked call.

    `process` takes a position and an item, and makes its calls through `calls`.
    """

    def __init__(self, work: Work, calls: Calls, process: Callable[[int, Any], Any]) -> None:
        self._work, self._calls, self._process = work, calls, process
        self._queue: SimpleQueue[Entry] = SimpleQueue()
        self._threads: list[Job[None]] = []
        self._busy: set[int] = set()
        work.run.on_stop(self._stop)

    def submit(self, entry: Entry) -> None:
        if len(self._threads) < self._work.concurrency and self._work.cutoff >= 0:
            serve = partial(self._serve, number := len(self._threads))
            self._threads.append(self._work.run.spawn(self._work.policy.name, serve, number))
        self._queue.put(entry)

    def _serve(self, thread: int) -> None:
        work = self._work
        while True:
            self._busy.discard(thread)
            position, item = entry = self._queue.get()
            self._busy.add(thread)
            if position >= work.cutoff:
                self._queue.put(entry)  # for the next worker, which must end too
                return
            original = work.original(item) if work.rejects or work.fallback else None
            try:
                try:
                    result = self._process(position, item)
                except (Exception, AfterYield) as error:
                    if work.fallback is None:
                        raise
                    result = work.substitute(position, original, error)
                work.reports.put(Returned(position, result))
            except BaseException as error:
                work.give_up(position, original, error)

    def _stop(self) -> None:
        self._work.cutoff = -1
        self._queue.put((0, None))
        self._calls.stop()

    def close(self) -> None:
        self._stop()
        self._calls.close()
        for thread, job in enumerate(self._threads.copy()):
            self._work.run.wait(job, blocked=partial(self._busy.__contains__, thread))
