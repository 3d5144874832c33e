"""Calls into DuckDB and Arrow, made on other threads. None of them runs a user's code."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

import pyarrow as pa

from etlrelay.core.worker import Worker, spawn

T = TypeVar("T")

_POLL_SECONDS = 0.02
_MOST_AHEAD = 4


class _Call(Generic[T]):
    """Call `end` even if `start` fails: Ctrl-C can come while the thread is starting."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.outcome: Future[T] = Future()
        self._function = function
        self._thread: Worker | None = None

    def start(self, name: str) -> None:
        self._thread = spawn(name, self._work)

    def _work(self) -> None:
        if self.outcome.set_running_or_notify_cancel():
            try:
                self.outcome.set_result(self._function())
            except BaseException as error:
                self.outcome.set_exception(error)

    def end(self, interrupt: Callable[[], object] = tuple) -> None:
        self.outcome.cancel()
        while not self.outcome.done():  # DuckDB forgets an interrupt that comes before its query
            interrupt()
            wait([self.outcome], _POLL_SECONDS)
        if self._thread is not None:
            self._thread.join()


def interruptibly(
    function: Callable[[], T], check: Callable[[], object], interrupt: Callable[[], object]
) -> T:
    """The result of `function`, which is interrupted on Ctrl-C, or as soon as `check` raises."""
    call = _Call(function)
    try:
        call.start("duckdb")
        while wait([call.outcome], _POLL_SECONDS).not_done:
            check()
    finally:
        call.end(interrupt)
    return call.outcome.result()


def ahead(functions: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
    """The result of each function, with the next few computed meanwhile. Close it when done."""
    calls: deque[_Call[T]] = deque()
    try:
        for function in functions:
            calls.append(_Call(function))
            calls[-1].start("fetch")
            if len(calls) >= min(pa.cpu_count(), _MOST_AHEAD):
                yield calls[0].outcome.result()
                calls.popleft().end()
        while calls:
            yield calls[0].outcome.result()
            calls.popleft().end()
    finally:
        for call in calls:
            call.end()
