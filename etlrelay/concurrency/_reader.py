"""Reading upstream ahead of its consumer, on a thread."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from etlrelay.core._run import Run
from etlrelay.core._scope import spawn
from etlrelay.core._stream import Stream


class End(NamedTuple):
    """Upstream is over, after `total` items, and with `error` if it failed."""

    total: int
    error: BaseException | None = None


class Reader:
    """Opens, reads and closes upstream on one thread, at most `window` items ahead."""

    def __init__(
        self,
        items: Iterable[Any],
        run: Run,
        window: int,
        deliver: Callable[[tuple[int, Any]], object],
        end: Callable[[End], object],
    ) -> None:
        assert isinstance(items, Stream), "a run gives a stage its input as a Stream"
        self._items, self._scope = items, (scope := run._scope)
        self._room: SimpleQueue[None] = SimpleQueue()
        self._stopping = False
        self._pulling = False
        self._may_close = threading.Event()
        scope.on_stop(self.stop)
        self._thread = spawn("reader", lambda: self._read(window, deliver, end))
        items.closed_by = self._close

    def make_room(self) -> None:
        """Allow one more item to be read."""
        self._room.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.make_room()

    def _read(
        self,
        window: int,
        deliver: Callable[[tuple[int, Any]], object],
        end: Callable[[End], object],
    ) -> None:
        total, failure = 0, None
        try:
            self._pulling = True
            for item in self._items:
                self._pulling = False
                deliver((total, item))
                total += 1
                if total >= window:
                    self._room.get()
                self._pulling = True
                if self._stopping:
                    break
        except BaseException as error:
            failure = error
        self._pulling = False
        end(End(total, failure))
        # Downstream closes first, and by then the run knows whether it has failed.
        self._may_close.wait()
        self._items.shut(taken_over=True)

    def _close(self) -> None:
        self.stop()
        self._may_close.set()
        self._scope.join(self._thread, blocked=lambda: self._pulling)


class ReadAhead(Iterator[Any]):
    """Upstream's items in order, read up to `window` ahead, with waits that can time out."""

    def __init__(self, items: Iterable[Any], run: Run, window: int) -> None:
        self._scope = scope = run._scope
        self._over = False
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._reader = Reader(items, run, window, self._queue.put, self._queue.put)
        scope.on_stop(lambda: self._queue.put(None))

    def __next__(self) -> Any:
        for item in self.until(None):
            return item
        raise StopIteration

    def until(self, deadline: float | None) -> Iterator[Any]:
        """The items that come before `deadline`, a `time.monotonic()` value."""
        while not self._over:
            timeout = None if deadline is None else deadline - time.monotonic()
            if timeout is not None and timeout <= 0:
                return
            try:
                entry = self._queue.get(timeout=timeout)
            except Empty:
                return
            self._scope.check()
            if not isinstance(entry, End):
                self._reader.make_room()
                yield entry[1]
                continue
            self._over = True
            if entry.error is not None:
                raise entry.error
