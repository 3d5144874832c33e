"""Sinks that are fed from the side of a chain."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from etlrelay.core.commit import Action, Step
from etlrelay.core.contracts import InRun
from etlrelay.core.describe import Described
from etlrelay.core.errors import warn
from etlrelay.core.inspect import Side
from etlrelay.core.lift import FunctionStage, lift_input, lift_sink
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.protocols import Sink
from etlrelay.core.run import Run
from etlrelay.core.worker import Job

_BACKLOG = 4

# Set by a graph's test run: gives the plan to run in place of a side sink's own.
stand_in: ContextVar[Callable[["SideSink"], Plan] | None] = ContextVar("stand in", default=None)


class SideSink(Described, Side):
    """A sink that a step sends items to, which commits only if the whole run succeeds.

    Name it in the step's `Traits(inner=...)`. It runs on a thread of its own, and gets the very
    item that was sent, so send a copy of one that may still change.
    """

    _for_rejects = False

    def __init__(self, sink: Sink[Any]) -> None:
        self._plan = lift_sink(sink)

    def send(self, run: Run, item: Any) -> None:
        """Pass `item` to the sink, waiting if that is more than a few items behind."""
        run.ask(lambda holder: self._open(holder).send(item))

    def _open(self, run: Run) -> "_Branch":
        def start() -> _Branch:
            plan = self._plan if (plan_for := stand_in.get()) is None else plan_for(self)
            return _Branch(plan, run, for_rejects=self._for_rejects)

        return run.resource(self, start, per_commit=True)


class _Branch:
    """One side sink in one commit.

    A plain sink commits when its input ends, so that end is held back until all has been prepared.
    If the run fails, its input raises instead of ending.
    """

    def __init__(self, plan: Plan, parent: Run, *, for_rejects: bool) -> None:
        self._plan = plan
        self._run = run = parent.branch(
            feeds_rejects=for_rejects or parent.feeds_rejects, reject_watchers=()
        )
        self._changed = threading.Condition()
        self._backlog: deque[Any] = deque()
        self._has_begun = self._hungry = self._input_ended = self._released = False
        self._satisfied = False  # the branch wants no more items
        self._was_sent_to = self._is_closing = False
        self._job: Job[None] | None = None
        run.on_stop(self._wake)
        run.join(self)
        run.cleanup(self._warn_if_dropped, last=True)
        self._job = run.spawn("side-sink", self._serve)
        self._wait(lambda: self._has_begun)  # so that sinks begin in the pipeline's order

    @property
    def label(self) -> str:
        return self._plan[-1].label

    def steps(self) -> dict[Step, Action]:
        return {
            Step.CATCH_UP: partial(self._wait, lambda: self._hungry and not self._backlog),
            Step.FLUSH_REJECTS if self._run.feeds_rejects else Step.FLUSH: self._flush,
            Step.RELEASE: self._release,
            Step.HALT: self._halt,
        }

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
        run = self._run
        with self._changed:
            self._changed.wait_for(lambda: self._satisfied or run.has_failed or ready())
        if run.has_failed:
            raise run.interruption()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _items(self) -> Iterator[Any]:
        while True:
            with self._changed:
                self._hungry = True
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._backlog or self._input_ended or self._run.is_stopped
                )
                self._hungry = False
                self._run.check()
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
            self._changed.wait_for(lambda: self._released or self._run.is_stopped)
        self._run.check()

    def _serve(self) -> None:
        *steps, sink = self._plan
        if not isinstance(sink.part, InRun):
            steps.append(Node(Role.STAGE, FunctionStage(self._gate)))
        with suppress(BaseException), self._run as run:  # the run keeps the error
            try:
                plan = (*lift_input(self._items()), *steps, sink)
                run.drain(plan, is_main=False, begun=self._begun)
            finally:
                self._is_closing = True
        self._satisfied = True
        self._wake()

    def _begun(self) -> None:
        self._has_begun = True
        self._wake()

    def _flush(self) -> None:
        self._input_ended = True
        self._wake()
        self._wait(lambda: False)

    def _release(self) -> None:
        self._released = True
        self._wake()
        if self._job is not None:
            self._job.wait()

    def _halt(self) -> None:
        if self._job is not None:
            self._run.wait(self._job, blocked=lambda: not self._is_closing)

    def _warn_if_dropped(self) -> None:
        if self._was_sent_to and self._run.was_dropped:
            warn(
                f"{self.label} was not committed, because a loop left its source before the end. "
                "To commit after an early stop, loop inside `with source.open() as items:`."
            )
