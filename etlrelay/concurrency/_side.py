"""Sinks that are fed from the side of a chain."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, TypeVar

from etlrelay.core._base import BaseSink
from etlrelay.core._chains import split_sink
from etlrelay.core._execute import drain
from etlrelay.core._run import Phase, Run, spawn
from etlrelay.core._wrappers import FunctionStage, Given

T = TypeVar("T")

_BACKLOG = 4


def snapshot(item: T) -> T:
    """A copy that later changes to `item` cannot reach. What cannot be copied is shared."""
    return _copied(item, depth=8)  # type: ignore[no-any-return]


def _copied(item: Any, depth: int) -> Any:
    with suppress(Exception):
        return deepcopy(item)
    if depth and type(item) is dict:
        return {key: _copied(value, depth - 1) for key, value in item.items()}
    if depth and type(item) in (list, tuple):
        return type(item)(_copied(value, depth - 1) for value in item)
    return item


class SideSink:
    """Runs a sink on its own thread, and holds back the end of its input until the run succeeds.

    If the run fails, the sink's input raises instead of ending, so the sink does not commit.
    """

    def __init__(self, sink: BaseSink[Any], run: Run, flush_at: Phase = Phase.FLUSH) -> None:
        self._run = Run(run)
        self._run.flush_at = max(flush_at, run.flush_at)
        self._steps, self._sink = split_sink(sink)
        self._changed = threading.Condition()
        self._backlog: deque[Any] = deque()
        self._hungry = self._input_ended = self._released = False
        self._satisfied = False  # the branch wants no more items
        self._was_sent_to = False
        self._run.on_stop(self._wake)
        run.defer(self._run.flush_at, self._flush)
        run.defer(Phase.RELEASE, self._release)
        self._thread = spawn("side-sink", self._serve)
        run.cleanup(lambda: run.join(self._thread, blocked=lambda: not self._run.closing))
        run.cleanup(self._report_if_dropped)

    def send(self, item: Any) -> None:
        with self._changed:
            self._wait(lambda: len(self._backlog) < _BACKLOG)
            if self._input_ended:
                raise RuntimeError(f"{self._sink!r} got an item after its input had ended")
            if not self._satisfied:
                self._was_sent_to = True
                self._backlog.append(item)
                self._changed.notify_all()

    def catch_up(self) -> None:
        """Wait until the sink has taken all that was sent, so that its failure comes in time."""
        self._wait(lambda: self._hungry and not self._backlog)

    def _wait(self, ready: Callable[[], bool]) -> None:
        root = self._run.root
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
                    lambda: self._backlog or self._input_ended or self._run.halted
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
            self._changed.wait_for(lambda: self._released or self._run.halted)
        self._run.check()

    def _serve(self) -> None:
        gate = () if self._sink._commits_with_run else (FunctionStage(self._gate),)
        with suppress(BaseException), self._run:  # the run keeps the error
            drain(Given(self._items()), (*self._steps, *gate), self._sink, self._run)
        self._satisfied = True
        self._wake()

    def _flush(self) -> None:
        self._input_ended = True
        self._wake()
        self._wait(lambda: False)

    def _release(self) -> None:
        self._released = True
        self._wake()
        self._thread.join()

    def _report_if_dropped(self) -> None:
        """The one failure that no exception tells of, as when `zip` ends on another argument."""
        if self._was_sent_to and self._run.root.failed and self._run.error is None:
            logging.getLogger("etlrelay").warning(
                "%r was not committed, because a loop left its source before the end. "
                "To commit after an early stop, loop inside `with source.open() as items:`.",
                self._sink,
            )
