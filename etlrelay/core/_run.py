"""The state of one run: its first error, its resources, its commit and its clean-up."""

import threading
import time
from collections.abc import Callable, Hashable
from contextvars import copy_context
from enum import IntEnum, auto
from typing import Any, Self, TypeVar

T = TypeVar("T")
Action = Callable[[], object]

# How long the end of a run waits for users' calls on other threads before leaving them behind.
GRACE_SECONDS = 0.25


class RunFailed(GeneratorExit):
    """Raised at a stage's `yield` when the run has failed; a plain `GeneratorExit` means it
    merely stopped early. `.error` is the exception that the caller will get."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Phase(IntEnum):
    """The order of a successful ending: all that can be undone comes before all that cannot."""

    FLUSH = auto()  # side sinks take their last items, and commit nothing
    FLUSH_REJECTS = auto()  # later, because a branch may still reject something
    LOAD = auto()  # databases take their rows, inside a transaction
    RELEASE = auto()  # users' own side sinks see the end of their input
    COMMIT = auto()  # databases commit
    PUBLISH = auto()  # files are renamed


class Run:
    """Owns whatever lives for one run, and ends it in `__exit__`.

    A side sink's branch is a `Run` with a parent. It stops on its own, but shares the root's
    error, resources and commit.
    """

    def __init__(self, parent: "Run | None" = None) -> None:
        self.root: Run = parent.root if parent else self
        self.halted = False  # `stopped` as a plain attribute, cheap enough to read per item
        self.stopped = threading.Event()
        self.closing = False
        self.failed = False  # on the root: nothing may commit
        self.flush_at = Phase.FLUSH  # for the side sinks that this run or branch feeds
        self.closers: list[Action] = []
        self._error: BaseException | None = None
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._wakers: list[Action] = []
        self._branches: list[Run] = []
        self._resources: dict[Hashable, Any] = {}
        self._deferred: list[tuple[Phase, Action]] = []
        self._cleanups: list[Action] = []
        self._ended = False
        self._grace = GRACE_SECONDS
        if parent:
            self.root._branches.append(self)
            if self.root.failed:
                self.stop()

    @property
    def error(self) -> BaseException | None:
        return self.root._error

    def join(self, thread: threading.Thread, *, blocked: Callable[[], bool]) -> None:
        """Wait for `thread` to end, but only briefly if it is `blocked` in a user's call."""
        started = time.monotonic()
        thread.join(max(self.root._grace, 0.001))
        if thread.is_alive() and blocked():
            self.root._grace -= time.monotonic() - started  # many blocked threads, one wait
        else:
            thread.join()

    def resource(self, key: Hashable, create: Callable[[], T]) -> T:
        """The run's one value for `key`, made on first use."""
        with self._lock:
            if key not in self.root._resources:
                self.root._resources[key] = create()
            found: T = self.root._resources[key]
            return found

    def claim(self, target: Hashable, name: str, *, alone: bool = True) -> None:
        """Refuse two sinks on `target` if either needs it `alone`, as one would undo the other."""
        claims: list[bool] = self.resource((Run.claim, target), list)
        claims.append(alone)
        if len(claims) > 1 and any(claims):
            raise ValueError(
                f"two sinks of this run write {name}. Give each a target of its own; "
                "several steps can share one Rejects object."
            )

    def is_claimed(self, target: Hashable) -> bool:
        return (Run.claim, target) in self.root._resources

    def defer(self, phase: Phase, action: Action) -> None:
        """Call `action` once all iterators are closed, only if nothing has failed."""
        self.root._deferred.append((phase, action))

    def cleanup(self, action: Action, *, last: bool = False) -> None:
        """Call `action` at the very end, however the run went; the newest goes first."""
        with self._lock:
            cleanups = self.root._cleanups
            if not self.root._ended:
                cleanups.insert(0 if last else len(cleanups), action)
                return
        action()  # from a thread that the run had to leave behind
        raise self.interruption()

    def on_stop(self, wake: Action) -> None:
        """Call `wake` as soon as the run stops, so that no thread keeps waiting."""
        with self._lock:
            if not self.halted:
                self._wakers.append(wake)
                return
        wake()

    def interruption(self) -> GeneratorExit:
        """The exception that unwinds a step which is still working when the run stops."""
        return GeneratorExit() if self.error is None else RunFailed(self.error)

    def check(self) -> None:
        if self.halted:
            raise self.interruption()

    def sleep(self, seconds: float) -> None:
        self.stopped.wait(seconds)
        self.check()

    def stop(self) -> None:
        with self._lock:
            self.halted = True
            wakers, self._wakers = self._wakers, []
        self.stopped.set()
        for wake in wakers:
            wake()

    def fail(self, error: BaseException) -> None:
        """Stop every branch and commit nothing. The first error wins."""
        root = self.root
        with self._lock:
            if isinstance(error, RunFailed):
                error = error.error
            # GeneratorExit is a dropped iterator: no error, but its loop may have raised one.
            if root._error is None and not isinstance(error, GeneratorExit):
                root._error = error
            root.failed = True
        for run in (root, *root._branches):
            run.stop()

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
        if self is self.root:
            self._end()
            if self.error is not None and self.error is not error:
                raise self.error

    def _end(self) -> None:
        while self._deferred and not self.failed:
            entry = min(self._deferred, key=lambda entry: entry[0])
            self._deferred.remove(entry)
            self.attempt(entry[1])
        with self._lock:
            self._ended = True
        while self._cleanups:
            self.attempt(self._cleanups.pop())


def spawn(name: str, target: Action) -> threading.Thread:
    """Start a thread that sees the caller's context variables and never delays process exit."""
    thread = threading.Thread(
        target=copy_context().run, args=(target,), name=f"etlrelay-{name}", daemon=True
    )
    thread.start()
    return thread
