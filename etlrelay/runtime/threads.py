"""Threads for calls that a run may have to leave behind."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from etlrelay.core.run import Run
from etlrelay.core.worker import Job


class DaemonPool(Executor):
    """Up to `limit` threads. A `ThreadPoolExecutor` would hold up exit for a blocked call."""

    def __init__(self, run: Run, name: str, limit: int) -> None:
        self._run, self._name, self._limit = run, name, limit
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[Job[None]] = []
        self._busy: set[int] = set()
        self._idle = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._is_closed:
                raise self._run.interruption()
            if len(self._threads) < self._limit and not self._idle.acquire(blocking=False):
                serve = partial(self._serve, number := len(self._threads))
                self._threads.append(self._run.spawn(self._name, serve, ~number))
            self._jobs.put((future, partial(function, *args, **kwargs)))
        return future

    def _serve(self, thread: int) -> None:
        while (job := self._jobs.get()) is not None:
            future, call = job
            if not future.set_running_or_notify_cancel():
                self._idle.release()
                continue
            self._busy.add(thread)
            try:
                settle = partial(future.set_result, call())
            except BaseException as error:
                settle = partial(future.set_exception, error)
            self._busy.discard(thread)
            self._idle.release()  # first, so that the caller's next job starts no new thread
            settle()
        self._jobs.put(None)  # for the next thread, which must end too

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._jobs.put(None)
        for thread, job in enumerate(self._threads):
            self._run.wait(job, blocked=partial(self._busy.__contains__, thread))


class Slots:
    """Lets `count` calls be under way, among them those that have timed out and still run."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._changed = threading.Condition()
        self._is_open = False

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0 or self._is_open)
            self._free -= 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify()

    def keep_for(self, future: Future[Any]) -> None:
        """Keep the caller's slot, past the end of its `with`, until `future` is done."""
        with self._changed:
            self._free -= 1
        future.add_done_callback(self.__exit__)

    def let_all_in(self) -> None:
        with self._changed:
            self._is_open = True
            self._changed.notify_all()
