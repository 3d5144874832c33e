"""A checkpoint's source, which stays open from one segment to the next."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from etlrelay.checkpoints.ledger import Ledger
from etlrelay.checkpoints.state import as_json
from etlrelay.core.commit import SegmentId
from etlrelay.core.contracts import InRun, Wanted
from etlrelay.core.describe import describe
from etlrelay.core.extension import ResumableSource, resumed
from etlrelay.core.run import Run
from etlrelay.core.scope import Scope, spawn
from etlrelay.core.stream import Stream, close_iterator

END: Any = object()


@dataclass(slots=True)
class Piece:
    """An item, or `END`, with what the source asked of the run while it made it."""

    item: Any
    position: Any = None  # JSON, or a function of the rows taken
    sends: list[Callable[[Run], object]] = field(default_factory=list)
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    taken: int = 0  # rows that earlier segments cut off


class SourceRun(Run):
    """The run as the source sees it. What belongs to a commit goes with the next item."""

    def __init__(self, scope: Scope, ledger: Ledger) -> None:
        super().__init__(scope)
        self._ledger, self.next_piece = ledger, Piece(END)

    @property
    def segment(self) -> SegmentId:
        return self._ledger.name

    def after_commit(self, action: Callable[[], object]) -> None:
        self.next_piece.after_commit.append(action)

    def _in_commit(self, action: Callable[[Run], Any]) -> None:
        self.next_piece.sends.append(action)

    def pull(self, items: Iterator[Any]) -> Piece:
        item = next(items, END)
        piece, self.next_piece = self.next_piece, Piece(END)
        piece.item = item
        return piece


class Resumed(InRun):
    """A resumable source's items. Each one's position goes into its piece."""

    def __init__(self, source: ResumableSource[Any], position: Any, label: str) -> None:
        self._source, self._position, self._label = source, position, label

    def __repr__(self) -> str:
        return self._label

    def read_in(self, run: SourceRun, wanted: Wanted) -> Iterator[Any]:
        pairs: Iterable[Any] = resumed(self._source, run, self._position, wanted)
        try:
            for pair in pairs:
                if not isinstance(pair, tuple) or len(pair) != 2 or pair[1] is None:
                    raise TypeError(
                        "read_from must yield (item, position) pairs, with a position that is "
                        f"not None, and it yielded {describe(pair)}"
                    )
                item, position = pair
                is_fixed = callable(position) or type(position) in (int, str)
                run.next_piece.position = position if is_fixed else as_json(position, "a position")
                yield item
        finally:
            close_iterator(pairs, run._scope.error)


class Puller:
    """Pulls a source on the calling thread. Only for one that never makes its caller wait."""

    is_pulling = False

    def __init__(self, run: SourceRun, stream: Stream) -> None:
        self._run, self._stream = run, stream
        run._scope.closers.append(self._close)

    def pull(self, timeout: float | None) -> Piece | None:
        """The next piece, or None if the time is up or `wake` was called."""
        return self._run.pull(iter(self._stream))

    def wake(self) -> None:
        """Nothing waits."""

    def _close(self) -> None:
        self._stream.shut()


class ThreadPuller(Puller):
    """Opens, pulls and closes a source on one thread, so that a segment can end while it waits.

    It never reads ahead: a source may reuse an object, and a queue may not give one twice.
    """

    def __init__(self, run: SourceRun, stream: Stream) -> None:
        super().__init__(run, stream)
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._replies: SimpleQueue[Piece | BaseException | None] = SimpleQueue()
        self._in_source = False
        self._thread = spawn("source", self._serve)
        run.on_stop(self.wake)

    def pull(self, timeout: float | None) -> Piece | None:
        if not self.is_pulling:
            self.is_pulling = self._in_source = True
            self._requests.put(True)
        reply = None
        with suppress(Empty):
            reply = self._replies.get(timeout=timeout)
        self.is_pulling = reply is None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def wake(self) -> None:
        self._replies.put(None)

    def _serve(self) -> None:
        items = iter(self._stream)
        while self._requests.get():
            try:
                reply: Piece | BaseException = self._run.pull(items)
            except BaseException as error:
                reply = error
            self._in_source = False
            self._replies.put(reply)
        self._stream.shut()

    def _close(self) -> None:
        self._requests.put(False)
        self._run._scope.join(self._thread, blocked=lambda: self._in_source)
