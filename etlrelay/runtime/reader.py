"""Reading upstream ahead of its consumer, on a thread."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from etlrelay.core import clock
from etlrelay.core.run import Run
from etlrelay.core.stream import Stream, close_iterator
from etlrelay.core.worker import Job


class End(NamedTuple):
    """Upstream is over, after `total` items, and with `error` if it failed."""

    total: int
    error: BaseException | None = None


class Reader:
    """Opens, reads and closes `items` on one thread, at most `window` items ahead."""

    def __init__(
        self,
        items: Iterable[Any],
        run: Run,
        window: int,
        deliver: Callable[[tuple[int, Any]], object],
        end: Callable[[End], object],
    ) -> None:
        self._items, self._run, self._window = items, run, window
        self._room: SimpleQueue[None] = SimpleQueue()
        self._total = 0
        self._stopping = self._pulling = False
        self._may_close = threading.Event()
        self._job: Job[None] | None = None
        self._taken_over = threading.Lock()  # by the thread, or by a `close` that comes before it
        self._run.on_stop(self.stop)
        # The run learns how to close it before the thread starts, which Ctrl-C may interrupt.
        if isinstance(items, Stream):
            items.closed_by, items.spare = self.close, self._spare
        else:
            run.on_close(self.close, last=True)
        self._job = run.spawn("reader", lambda: self._serve(deliver, end))

    def make_room(self) -> None:
        """Allow one more item to be read."""
        self._room.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.make_room()

    def _spare(self) -> int:
        return max(self._window - self._total - 1, 0) + self._room.qsize()

    def _serve(
        self, deliver: Callable[[tuple[int, Any]], object], end: Callable[[End], object]
    ) -> None:
        if not self._taken_over.acquire(blocking=False):
            return
        failure = None
        try:
            self._read(deliver)
        except BaseException as error:
            failure = error
        self._pulling = False
        end(End(self._total, failure))
        # Downstream closes first, and by then the run knows whether it has failed.
        self._may_close.wait()
        self._shut()

    def _read(self, deliver: Callable[[tuple[int, Any]], object]) -> None:
        self._pulling = True
        for item in self._items:
            self._pulling = False
            deliver((self._total, item))
            self._total += 1
            if self._total >= self._window:
                self._room.get()
            self._pulling = True
            if self._stopping:
                break

    def _shut(self) -> None:
        if isinstance(self._items, Stream):
            self._items.shut(taken_over=True)
        else:
            self._run.attempt(lambda: close_iterator(self._items, None))

    def close(self) -> None:
        self.stop()
        self._may_close.set()
        if self._taken_over.acquire(blocking=False):
            self._shut()
        if self._job is not None:
            self._run.wait(self._job, blocked=lambda: self._pulling)


class ReadAhead(Iterator[Any]):
    """Upstream's items in order, read up to `window` ahead, with waits that can time out."""

    def __init__(
        self, items: Iterable[Any], run: Run, window: int, *, is_timed: bool = False
    ) -> None:
        self._run = run
        self.is_over = False
        # Upstream moves virtual time, so it may work only while the timer waits for it.
        self._takes_turns = is_timed and clock.virtual() is not None
        self._owes_room = False
        self._arrived: list[Any] = []
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._reader = Reader(items, run, window, self._queue.put, self._queue.put)
        run.on_stop(lambda: self._queue.put(None))

    def __next__(self) -> Any:
        for item in self.until(None):
            return item
        raise StopIteration

    def until(self, deadline: float | None) -> Iterator[Any]:
        """The items that come before `deadline`, a `clock.monotonic()` value."""
        while not self.is_over and self._arrives_before(deadline):
            entry = self._arrived.pop()
            self._run.check()
            if not isinstance(entry, End):
                if self._takes_turns:
                    self._owes_room = True
                else:
                    self._reader.make_room()
                yield entry[1]
                continue
            self.is_over = True
            if entry.error is not None:
                raise entry.error

    def _arrives_before(self, deadline: float | None) -> bool:
        for timeout in (None,) if deadline is None else clock.waits_until(deadline):
            if self._owes_room:
                self._owes_room = False
                self._reader.make_room()
            try:
                self._arrived = self._arrived or [self._queue.get(timeout=timeout)]
            except Empty:
                continue
            return not self._takes_turns or deadline is None or clock.monotonic() < deadline
        return False
