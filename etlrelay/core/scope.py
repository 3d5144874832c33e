"""The life of a run: its first error, its stop, its resources, its threads and its ending."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from importlib import import_module
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Self, TypeVar

from etlrelay.core.commit import Action, Commit, Enlisted, Ledger
from etlrelay.core.describe import describe
from etlrelay.core.summary import Summary
from etlrelay.core.worker import Job, Worker

T = TypeVar("T")

# How long the end of a run waits for users' calls on other threads before leaving them behind.
GRACE_SECONDS = 0.25

# Its `scope` is that of the resource which this thread is making, and so of its clean-ups.
_making = threading.local()


class RunFailed(GeneratorExit):
    """Raised at a stage's `yield` when the run has failed; a plain `GeneratorExit` means it
    merely stopped early. `.error` is the exception that the caller will get."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Scope:
    """A part of a run that stops on its own, and ends in `__exit__`.

    The `root` is the whole run. A checkpoint's segment is a child with a commit of its own, and a
    branch is a child that shares the commit of its `owner`.
    """

    # Set on the root.
    failed = False  # nothing more may commit
    discarded = False  # and that is meant
    summary: Summary | None = None
    ledger: Ledger | None = None
    segment: "Scope | None" = None  # that is under way
    _error: BaseException | None = None
    _grace = GRACE_SECONDS
    _most_workers = 16

    def __init__(self, parent: "Scope | None" = None, commit: Commit | None = None) -> None:
        is_branch = parent is not None and commit is None
        self.root: Scope = parent.root if parent else self
        self.owner: Scope = parent.owner if parent and is_branch else self
        self.commit: Commit = (
            self.owner.commit if is_branch else Commit() if commit is None else commit
        )
        self.halted = False
        self.closing = False
        self.closers: list[Action] = []
        self.claims: dict[Hashable, list[bool]] = {}  # whether each sink on a target needs it alone
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._wakers: list[Action] = []
        self._children: list[Scope] = []
        self._resources: dict[Hashable, Any] = {}
        self._makers: dict[Hashable, threading.RLock] = {}
        self._cleanups: list[Action] = []
        self._workers: list[Worker] = []
        self._worker_at: dict[Hashable, Worker] = {}
        self._is_committed = self._ended = False
        if parent:
            parent.owner._children.append(self)
            if self.root.failed:
                self.stop()

    @property
    def error(self) -> BaseException | None:
        return self.root._error

    def resource(self, key: Hashable, create: Callable[[], T]) -> T:
        """This scope's one value for `key`, made on first use."""
        if key not in self._resources:
            # A lock for each key, as making one value may wait for threads that make others.
            with self._makers.setdefault(key, threading.RLock()):
                if key not in self._resources:
                    outer, _making.scope = getattr(_making, "scope", None), self
                    try:
                        self._resources[key] = create()
                    finally:
                        _making.scope = outer
        found: T = self._resources[key]
        return found

    def cleanup(self, action: Action, *, last: bool = False) -> None:
        """Call `action` after the commit or the abort; the newest goes first."""
        making: Scope | None = getattr(_making, "scope", None)
        holder = making if making is not None and making.root is self.root else self.owner
        complete = partial(self.attempt, partial(self.complete, action))
        with self._lock:
            if not holder._ended:
                if last:
                    holder._cleanups.insert(0, complete)
                else:
                    holder._cleanups.append(partial(self._call_on, self.pin(), complete, once=True))
                return
        self.complete(action)  # from a thread that the run had to leave behind
        raise self.interruption()

    def complete(self, function: Callable[[], Any]) -> Any:
        """The result of a user's `function`. A coroutine is awaited, on the run's loop."""
        result = function()
        if type(result) is CoroutineType:
            return import_module("etlrelay.core.aio").awaited(result, self)
        if type(result) is AsyncGeneratorType:
            raise TypeError(
                f"{describe(function)} yields, so none of it would run. Remove `yield`."
            )
        return result

    def enlist(self, enlisted: Enlisted) -> None:
        with self._lock:
            if not self.root.failed and not self.owner._is_committed:
                if self.owner is not self.root and self.root.ledger is not None:
                    enlisted.commits_at = self.root.ledger.enlist(enlisted) or enlisted.commits_at
                self.commit.join(enlisted)
                return
        self.complete(enlisted.transaction.abort)
        raise self.interruption()

    def spawn(self, name: str, job: Job[Any], place: Hashable) -> None:
        """Start `job`, on the thread that an earlier segment pinned to `place` if there is one."""
        root = self.root
        with self._lock:
            if (worker := root._worker_at.get(place)) and worker.accept(job, if_idle=True):
                return
            if len(root._workers) >= root._most_workers:
                root._workers = [each for each in root._workers if each.is_alive()]
                root._worker_at = {k: w for k, w in root._worker_at.items() if not w.has_ended}
                root._most_workers = 2 * len(root._workers) + 16
            worker = root._worker_at[place] = Worker(name, root)
            root._workers.append(worker)  # before the thread starts, which Ctrl-C may interrupt
            worker.accept(job)

    def pin(self) -> Worker | None:
        """Keep this thread for later calls, if it is one of the run's."""
        if (worker := Worker.current()) is None or worker.owner is not self.root:
            return None
        worker.pin()
        return worker

    def caller(self, *, any_thread: bool) -> Callable[[Action], Any]:
        """What makes later calls of a user's methods, on this thread unless any will do."""
        if any_thread or (worker := self.pin()) is None:
            return self.complete
        self.owner._cleanups.append(worker.unpin)
        return lambda method: self._call_on(worker, partial(self.complete, method))

    def _call_on(self, worker: Worker | None, action: Action, *, once: bool = False) -> Any:
        """A worker that the run has left behind makes the call when it is free."""
        job = Job(action)
        is_handed_over = (
            worker is not None and worker is not Worker.current() and worker.accept(job)
        )
        if worker is not None and once:
            worker.unpin()
        if worker is None or not is_handed_over:
            return action()
        is_patient = not once and not self.root.failed  # a commit is never left to happen later
        self.wait(job.wait, blocked=lambda: not is_patient and worker.job not in (job, None))
        return job.result() if job.is_done() else None

    def on_stop(self, wake: Action) -> None:
        """Call `wake` as soon as this stops, so that no thread keeps waiting."""
        with self._lock:
            if not self.halted:
                self._wakers.append(wake)
                return
        self.complete(wake)

    def wait(self, until: Callable[[float | None], bool], *, blocked: Callable[[], bool]) -> None:
        """Wait for another thread, but only briefly if it is `blocked` in a user's call."""
        started = time.monotonic()
        if not until(max(self.root._grace, 0.001)) and blocked():
            self.root._grace -= time.monotonic() - started  # many blocked threads, one wait
        else:
            until(None)

    def await_stop(self, seconds: float | None = None) -> None:
        def watch() -> threading.Event:
            self.on_stop((stopped := threading.Event()).set)
            return stopped

        self.resource(Scope.await_stop, watch).wait(seconds)

    def interruption(self) -> GeneratorExit:
        """The exception that unwinds a step which is still working when the run stops."""
        return GeneratorExit() if self.error is None else RunFailed(self.error)

    def check(self) -> None:
        if self.halted:
            raise self.interruption()

    def stop(self) -> None:
        with self._lock:
            self.halted = True
            wakers, self._wakers = self._wakers, []
        for wake in wakers:
            self.attempt(partial(self.complete, wake))

    def fail(self, error: BaseException) -> None:
        """Stop the whole run and commit nothing more. The first error wins."""
        root = self.root
        with self._lock:
            if isinstance(error, RunFailed):
                error = error.error
            # GeneratorExit is a dropped iterator: no error, but its loop may have raised one.
            if root._error is None and not isinstance(error, GeneratorExit):
                root._error = error
            is_news, root.failed = not root.failed, True
        if is_news:
            root._stop_all()

    def _stop_all(self) -> None:
        self.stop()
        for child in self._children.copy():
            child._stop_all()

    def attempt(self, action: Action) -> None:
        """Call `action`. Its error fails the run, but never hides an earlier one."""
        try:
            action()
        except BaseException as error:
            self.fail(error)
            if error is not self.error and not isinstance(error, GeneratorExit):
                import logging

                logging.getLogger("etlrelay").warning("clean-up also failed", exc_info=error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.closing = True
        if error is not None:
            self.fail(error)
        self.stop()
        while self.closers:
            self.attempt(self.closers.pop())
        if self is self.owner:
            self._end()
            if self.error is not None and self.error is not error:
                raise self.error

    def _end(self) -> None:
        if self.commit:
            for action in self.commit.to_succeed():
                if self.root.failed:
                    break
                self.attempt(action)
            for action in self.commit.to_wind_up():
                self.attempt(action)
        self._is_committed = True
        while (action := self._next_cleanup()) is not None:
            self.attempt(action)
        if self is not self.root:
            self.root._children.remove(self)
        elif self._workers:
            self.attempt(self._join_workers)

    def _next_cleanup(self) -> Any:
        with self._lock:
            self._ended = not self._cleanups
            return None if self._ended else self._cleanups.pop()

    def _join_workers(self) -> None:
        for worker in self._workers:
            worker.unpin(wholly=True)
        for worker in self._workers:
            self.wait(worker.join, blocked=lambda: not worker.has_ended)  # noqa: B023 - used at once
