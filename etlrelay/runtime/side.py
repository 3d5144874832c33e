"""Sinks that are fed from the side of a chain."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any

from etlrelay.core.commit import Action
from etlrelay.core.contracts import InRun
from etlrelay.core.describe import Described
from etlrelay.core.inspect import Side
from etlrelay.core.lift import FunctionStage, lift_input, lift_sink
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.protocols import Sink
from etlrelay.core.run import Run
from etlrelay.core.scope import Scope, spawn

_BACKLOG = 4

# Set by a graph's test run: gives the plan to run in place of a side sink's own.
stand_in: ContextVar[Callable[["SideSink"], Plan] | None] = ContextVar("stand in", default=None)


class SideSink(Described, Side):
    """A sink that a step sends items to, which commits only if the whole run succeeds.

    Name it in the step's `Traits(inner=...)`. It runs on a thread of its own, and gets the very
    item that was sent, so send a copy of one that may still change.
    """

    _flushes_late = False

    def __init__(self, sink: Sink[Any]) -> None:
        self._plan = lift_sink(sink)

    def send(self, run: Run, item: Any) -> None:
        """Pass `item` to the sink, waiting if that is more than a few items behind."""
        run._in_commit(lambda holder: self._open(holder).send(item))

    def _open(self, run: Run) -> "_Branch":
        def start() -> _Branch:
            plan = self._plan if (plan_for := stand_in.get()) is None else plan_for(self)
            return _Branch(plan, run._scope, late=self._flushes_late)

        return run.resource(self, start, per_commit=True)


class _Mailbox:
    """Ends a transaction on the thread that wrote to it, as a SQLite connection requires."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Action | None] = SimpleQueue()
        self.is_needed = self.is_served = False

    def pin(self) -> Callable[[Action], Any]:
        self.is_needed = True
        return self._call

    def _call(self, action: Action) -> Any:
        replies: SimpleQueue[tuple[object, BaseException | None]] = SimpleQueue()

        def answer() -> None:
            try:
                replies.put((action(), None))
            except BaseException as error:
                replies.put((None, error))

        self._calls.put(answer)
        # A thread that the run has left behind makes the call once it is free.
        result, error = replies.get() if self.is_served else (None, None)
        if error is not None:
            raise error
        return result

    def serve(self) -> None:
        while self.is_needed and (call := self._calls.get()) is not None:
            call()

    def close(self) -> None:
        self._calls.put(None)


class _Branch:
    """One side sink in one commit.

    A plain sink commits when its input ends, so that end is held back until all has been prepared.
    If the run fails, its input raises instead of ending.
    """

    def __init__(self, plan: Plan, parent: Scope, *, late: bool) -> None:
        self._plan, self._scope, self._mailbox = plan, Scope(parent), _Mailbox()
        self._changed = threading.Condition()
        self._drained = threading.Event()
        self._backlog: deque[Any] = deque()
        self._hungry = self._input_ended = self._released = False
        self._satisfied = False  # the branch wants no more items
        self._was_sent_to = False
        scope, commit = self._scope, parent.commit
        scope.pin = self._mailbox.pin
        scope.flushes = commit.late_flushes if late else parent.flushes
        scope.on_stop(self._wake)
        scope.flushes.append(self._flush)
        commit.releases.append(self._release)
        commit.catch_ups.append(partial(self._wait, lambda: self._hungry and not self._backlog))
        commit.settlings.append(partial(scope.wait, self._drained.wait, blocked=self._is_blocked))
        self._thread = spawn("side-sink", self._serve)
        scope.cleanup(self._close)

    def send(self, item: Any) -> None:
        with self._changed:
            self._wait(lambda: len(self._backlog) < _BACKLOG)
            if self._input_ended:
                raise RuntimeError(f"{self._plan[-1].label} got an item after its input had ended")
            if not self._satisfied:
                self._was_sent_to = True
                self._backlog.append(item)
                self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool]) -> None:
        root = self._scope.root
        with self._changed:
            self._changed.wait_for(lambda: self._satisfied or root.failed or ready())
        if root.failed:
            raise root.interruption()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _items(self) -> Iterator[Any]:
        while True:
            with self._changed:
                self._hungry = True
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._backlog or self._input_ended or self._scope.halted
                )
                self._hungry = False
                self._scope.check()
                if not self._backlog:
                    return
                item = self._backlog.popleft()
                self._changed.notify_all()
            yield item

    def _gate(self, items: Iterable[Any]) -> Iterator[Any]:
        """Stands last in the branch, since a step such as `Take` can end the stream early."""
        yield from items
        with self._changed:
            self._satisfied = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._released or self._scope.halted)
        self._scope.check()

    def _serve(self) -> None:
        *steps, sink = self._plan
        if not isinstance(sink.part, InRun):
            steps.append(Node(Role.STAGE, FunctionStage(self._gate)))
        with suppress(BaseException), Run(self._scope) as run:  # the run keeps the error
            run._drain((*lift_input(self._items()), *steps, sink), is_main=False)
        self._mailbox.is_served = self._satisfied = True
        self._wake()
        self._drained.set()
        self._mailbox.serve()

    def _flush(self) -> None:
        self._input_ended = True
        self._wake()
        self._wait(lambda: False)

    def _release(self) -> None:
        self._released = True
        self._wake()
        self._drained.wait()

    def _is_blocked(self) -> bool:
        return not self._scope.closing

    def _close(self) -> None:
        self._mailbox.close()
        self._scope.join(self._thread, blocked=self._is_blocked)
        # The one failure that no exception tells of, as when `zip` ends on another argument.
        dropped = self._scope.root.failed and self._scope.error is None
        if self._was_sent_to and dropped and not self._scope.root.discarded:
            logging.getLogger("etlrelay").warning(
                "%s was not committed, because a loop left its source before the end. "
                "To commit after an early stop, loop inside `with source.open() as items:`.",
                self._plan[-1].label,
            )
