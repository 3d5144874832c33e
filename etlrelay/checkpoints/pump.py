"""A checkpoint's source, which stays open from one segment to the next."""

import time
from collections.abc import Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

from etlrelay.core.commit import Action
from etlrelay.core.contracts import InRun, Wanted
from etlrelay.core.extension import NO_ITEM, ResumableSource, require_pair, resumed
from etlrelay.core.lift import lift_input
from etlrelay.core.plan import Node, Plan
from etlrelay.core.run import Request, Run
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.copies import ATOMS, if_built_in, snapshot

END: Any = object()

# An item or `END`, its position, and what the source asked of the run while it made the item.
Piece = tuple[Any, Any, tuple[Request, ...]]

# Items that follow one another this quickly would spend most of their time crossing threads.
_QUICK_SECONDS = 200e-6
_MOST_AHEAD = 512


class Resumed(InRun):
    """A resumable source, whose items are pairs of an item and a position."""

    def __init__(self, source: ResumableSource[Any], position: Any, label: str) -> None:
        self._source, self._position, self._label = source, position, label

    def __repr__(self) -> str:
        return self._label

    def read_in(self, run: Run, wanted: Wanted) -> Iterator[Any]:
        pairs: Iterable[Any] = resumed(self._source, run, self._position, wanted)
        try:
            for pair in pairs:
                item, position = require_pair(pair)
                yield item, position if callable(position) else snapshot(position)
        finally:
            close_iterator(pairs, run.error)


class Pump:
    """Pulls a source on the calling thread. Only for one that never makes its caller wait."""

    is_pulling = is_stopping = False
    take_no_more: Action

    def __init__(self, pairs: Iterator[tuple[Any, Any]]) -> None:
        self._pairs = pairs

    def pull(self, timeout: float | None, room: float) -> Piece | None:
        """The next piece, or None if the time is up or `wake` was called."""
        item, position = next(self._pairs, (END, None))
        return item, position, ()

    def wake(self) -> None:
        """Nothing waits."""

    def has_reply(self) -> bool:
        return False

    def drain(self, run: Run, plan: Plan, items: Iterator[Any]) -> None:
        """Take a segment's `items` through the rest of `plan`."""
        run.drain(lift_input(items) + plan[1:])


class ThreadPump(Pump):
    """Opens, pulls and closes a source on one thread, so that a segment can end while it waits.

    It takes an item only when that is asked for. But once hundreds have come in quick succession,
    it takes several at a time, never more than the segment has room for. It does so only with
    built-in values, which it copies, since a source may reuse an object.
    """

    def __init__(self, whole: Run, source: Node, wanted: Wanted, *, resumes: bool) -> None:
        self._run, self.take_no_more = whole.for_source()
        self._stream = self._run.link([source], wanted)
        self._resumes = resumes
        self._turns: SimpleQueue[int] = SimpleQueue()
        # Each with whether the pump now waits for another turn.
        self._replies: SimpleQueue[tuple[Piece | BaseException | None, bool]] = SimpleQueue()
        self.is_stopping = self._in_source = self._is_over = False
        self._asked_at, self._arrived, self._streak = 0.0, 0, 0
        whole.on_stop(self.wake)
        self._job = self._run.spawn("source", self._serve)

    def pull(self, timeout: float | None, room: float) -> Piece | None:
        if self._is_over:
            return END, None, ()
        if not self.is_pulling:
            self.is_pulling = self._in_source = True
            self._turns.put(self._turn_size(room))
        try:
            reply, is_waiting = self._replies.get(timeout=timeout)
        except Empty:
            return None
        self._arrived += 1
        self.is_pulling = not is_waiting
        if isinstance(reply, BaseException):
            raise reply
        self._is_over = reply is not None and reply[0] is END
        return reply

    def _turn_size(self, room: float) -> int:
        now = time.monotonic()
        is_quick = now - self._asked_at < _QUICK_SECONDS * self._arrived
        self._streak = self._streak + self._arrived if is_quick else self._streak * 3 // 4
        self._asked_at, self._arrived = now, 0
        return int(max(1, min((self._streak - 256) // 4, _MOST_AHEAD, room)))

    def wake(self) -> None:
        self._replies.put((None, False))

    def has_reply(self) -> bool:
        return not self._replies.empty()

    def _serve(self) -> None:
        try:
            self._pump()
        except BaseException as error:
            self._in_source = False
            self._replies.put((error, True))
            while self._turns.get():  # by then, the run knows whether it has failed
                pass
        finally:
            self._in_source = False
            self._run.stop()
            self._stream.shut()

    def _pump(self) -> None:
        put, held, position = self._replies.put, self._run.held, None
        if not (left := self._turns.get()):
            return
        for item in self._stream:
            if self._resumes:
                item, position = item
            left = 0 if self.is_stopping else left - 1
            if left and type(item) not in ATOMS and item is not NO_ITEM:
                if copied := if_built_in(item):
                    [item] = copied
                else:
                    left = 0
            self._in_source = left > 0
            put(((item, position, self._requests() if held else ()), not left))
            if not left and not (left := self._turns.get()):
                return
        self._in_source = False
        put(((END, None, self._requests()), True))
        self._turns.get()

    def _requests(self) -> tuple[Request, ...]:
        held = self._run.held or ()
        return tuple(held.popleft() for _ in range(len(held)))  # type: ignore[union-attr]

    def close(self) -> None:
        self.is_stopping = True
        self._run.stop()
        self.take_no_more()
        self._turns.put(0)
        self._run.wait(self._job, blocked=lambda: self._in_source)
