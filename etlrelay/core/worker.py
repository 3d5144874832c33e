"""The one kind of thread that a run starts."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_here = threading.local()


class Job(Generic[T]):
    """A call on a worker. It sees the context variables of the thread that made it."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._context = function, copy_context()
        self._error: BaseException | None = None
        self._done = threading.Event()
        self.wait, self.is_done = self._done.wait, self._done.is_set

    def result(self) -> T:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value

    def _run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        del self._function


class Worker:
    """Does its jobs in order, and ends when it has none, unless it is pinned.

    It is a daemon thread, because a call that is blocked must not hold up exit.
    """

    def __init__(self, name: str, owner: object = None) -> None:
        self.owner = owner
        self.job: Job[Any] | None = None  # that it is doing
        self._pins = self.unfinished = 0
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._has_started = self.has_ended = False
        self._thread = threading.Thread(target=self._serve, name=f"etlrelay-{name}", daemon=True)
        self.is_alive = self._thread.is_alive

    @staticmethod
    def current() -> "Worker | None":
        return getattr(_here, "worker", None)

    def accept(self, job: Job[Any], *, if_idle: bool = False) -> bool:
        """False if it has ended, and `job` will never be done."""
        with self._lock:
            if self.has_ended or (if_idle and self.unfinished):
                return False
            self.unfinished += 1
            self._jobs.put(job)
            is_first, self._has_started = not self._has_started, True
        if is_first:
            self._thread.start()
        return True

    def pin(self) -> None:
        """On the worker: keep it for a later job."""
        with self._lock:
            self._pins += 1

    def unpin(self, *, wholly: bool = False) -> None:
        with self._lock:
            self._pins = 0 if wholly else self._pins - 1
            self._end_if_needless()

    def _end_if_needless(self) -> None:
        if not self.unfinished and self._pins <= 0:
            self.has_ended = True
            self._jobs.put(None)

    def join(self, timeout: float | None = None) -> bool:
        if self._thread.is_alive():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        _here.worker = self
        while (job := self._jobs.get()) is not None:
            self.job = job
            job._run()
            with self._lock:
                self.job = None
                self.unfinished -= 1
                self._end_if_needless()
            job._done.set()


def spawn(name: str, function: Callable[[], object]) -> Worker:
    """Call `function` on a thread that belongs to no run. `Run.spawn` is for one that does."""
    (worker := Worker(name)).accept(Job(function))
    return worker
