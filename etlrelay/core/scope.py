"""The life of a run: its first error, its stop, its resources and its ending."""

import operator
import threading
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

from etlrelay.core.commit import Action, Commit, Enlisted
from etlrelay.core.summary import Summary

T = TypeVar("T")

# How long the end of a run waits for users' calls on other threads before leaving them behind.
GRACE_SECONDS = 0.25

# The scope of the resource that is being made, which its clean-ups belong to.
_making_for: ContextVar["Scope | None"] = ContextVar("making for", default=None)


class RunFailed(GeneratorExit):
    """Raised at a stage's `yield` when the run has failed; a plain `GeneratorExit` means it
    merely stopped early. `.error` is the exception that the caller will get."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Scope:
    """A part of a run that stops on its own, and ends in `__exit__`.

    The `root` is the whole run. A checkpoint's segment is a child with a commit of its own, and a
    side sink's branch is a child that shares the commit of its `owner`.
    """

    def __init__(self, parent: "Scope | None" = None, commit: Commit | None = None) -> None:
        is_branch = parent is not None and commit is None
        self.root: Scope = parent.root if parent else self
        self.owner: Scope = parent.owner if parent and is_branch else self
        self.commit: Commit = self.owner.commit if is_branch else commit or Commit()
        self.halted = False  # `stopped` as a plain attribute, cheap enough to read per item
        self.stopped = threading.Event()
        self.closing = False
        self.failed = False  # on the root: nothing more may commit
        self.discarded = False  # on the root: and that is meant
        self.summary: Summary | None = None  # on the root
        self.flushes = self.commit.flushes  # where the side sinks that it feeds belong
        # Gives the function that makes calls on this scope's thread, and keeps the thread for it.
        self.pin: Callable[[], Callable[[Action], Any]] = lambda: operator.call
        self.closers: list[Action] = []
        self._error: BaseException | None = None
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._wakers: list[Action] = []
        self._children: list[Scope] = []
        self._resources: dict[Hashable, Any] = {}
        self._makers: dict[Hashable, threading.RLock] = {}
        self._cleanups: list[Action] = []
        self._ended = False
        self._grace = GRACE_SECONDS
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
                    token = _making_for.set(self)
                    try:
                        self._resources[key] = create()
                    finally:
                        _making_for.reset(token)
        found: T = self._resources[key]
        return found

    def cleanup(self, action: Action, *, last: bool = False) -> None:
        """Call `action` after the commit or the abort; the newest goes first."""
        holder = self.root if _making_for.get() is self.root else self.owner
        with self._lock:
            if not holder._ended:
                holder._cleanups.insert(0 if last else len(holder._cleanups), action)
                return
        action()  # from a thread that the run had to leave behind
        raise self.interruption()

    def enlist(self, enlisted: Enlisted) -> None:
        with self._lock:
            if not self.root.failed and not self.owner._ended:
                self.commit.enlisted.append(enlisted)
                return
        enlisted.transaction.abort()
        raise self.interruption()

    def on_stop(self, wake: Action) -> None:
        """Call `wake` as soon as this stops, so that no thread keeps waiting."""
        with self._lock:
            if not self.halted:
                self._wakers.append(wake)
                return
        wake()

    def wait(self, until: Callable[[float | None], bool], *, blocked: Callable[[], bool]) -> None:
        """Wait for another thread, but only briefly if it is `blocked` in a user's call."""
        started = time.monotonic()
        if not until(max(self.root._grace, 0.001)) and blocked():
            self.root._grace -= time.monotonic() - started  # many blocked threads, one wait
        else:
            until(None)

    def join(self, thread: threading.Thread, *, blocked: Callable[[], bool]) -> None:
        def has_ended(timeout: float | None) -> bool:
            thread.join(timeout)
            return not thread.is_alive()

        self.wait(has_ended, blocked=blocked)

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
        self.stopped.set()
        for wake in wakers:
            wake()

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

    def discard(self) -> None:
        """Stop the whole run and commit nothing, although there is no error."""
        self.root.discarded = True
        self.fail(GeneratorExit())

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
        for action in self.commit.to_succeed():
            if self.root.failed:
                break
            self.attempt(action)
        for action in self.commit.to_wind_up():
            self.attempt(action)
        with self._lock:
            self._ended = True
        while self._cleanups:
            self.attempt(self._cleanups.pop())
        if self is not self.root:
            self.root._children.remove(self)


def spawn(name: str, target: Action) -> threading.Thread:
    """Start a thread that sees the caller's context variables and never delays process exit."""
    thread = threading.Thread(
        target=copy_context().run, args=(target,), name=f"etlrelay-{name}", daemon=True
    )
    thread.start()
    return thread
