"""Cutting a source's items into segments."""

import math
import threading
import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any, Self

from etlrelay.checkpoints.ledger import Ledger
from etlrelay.checkpoints.listed import Listed
from etlrelay.checkpoints.source import END, Piece, Puller, Resumed, SourceRun, ThreadPuller
from etlrelay.core.contracts import Wanted
from etlrelay.core.extension import ResumableSource
from etlrelay.core.kinds import rows_in
from etlrelay.core.plan import Node, Role
from etlrelay.core.run import Run
from etlrelay.core.scope import GRACE_SECONDS, Scope
from etlrelay.tables.values.batch import Batch


class Feed:
    """The pieces of a source, one at a time, until it ends or is told to stop."""

    def __init__(self, puller: Puller, scope: Scope, ledger: Ledger, *, resumes: bool) -> None:
        self._puller, self._scope = puller, scope
        self.ledger, self.resumes = ledger, resumes
        self.held: Piece | None = None  # pulled, and not yet wholly taken
        self.stop_by: float | None = None

    @classmethod
    def plain(cls, whole: Run, ledger: Ledger, source: Node, wanted: Wanted) -> Self:
        run = SourceRun(whole._scope, ledger)
        puller = ThreadPuller(run, run._link([source], wanted))
        return cls(puller, whole._scope, ledger, resumes=False)

    @classmethod
    def resuming(
        cls,
        whole: Run,
        ledger: Ledger,
        part: ResumableSource[Any],
        label: str,
        wanted: Wanted,
    ) -> Self:
        run = SourceRun(whole._scope, ledger)
        stream = run._link(
            [Node(Role.SOURCE, Resumed(part, deepcopy(ledger.position()), label))], wanted
        )
        puller = (Puller if isinstance(part, Listed) else ThreadPuller)(run, stream)
        return cls(puller, whole._scope, ledger, resumes=True)

    def stop(self) -> None:
        # An item that is on its way gets a moment to arrive, or a queue would lose it.
        self.stop_by = self.stop_by or time.monotonic() + GRACE_SECONDS
        self._puller.wake()

    def peek(self, deadline: float, scope: Scope) -> Piece | None:
        """The piece to take next, or None if none comes before `deadline` or a stop."""
        while self.held is None:
            scope.check()
            if self.stop_by is not None:
                deadline = min(deadline, self.stop_by) if self._puller.is_pulling else 0
            if (left := deadline - time.monotonic()) <= 0:
                return None
            self.held = self._puller.pull(None if left == math.inf else left)
        is_rest_for_next_run = self.stop_by is not None and self.resumes and self.held.taken
        return None if is_rest_for_next_run else self.held

    def has_more(self) -> bool:
        """Wait until there is something for another segment, or never will be."""
        piece = self.peek(math.inf, self._scope)
        return piece is not None and (
            piece.item is not END or bool(piece.sends or piece.after_commit)
        )

    def segment(self, run: Run, rows: int | None, seconds: float | None) -> "Segment":
        run.on_stop(self._puller.wake)
        return Segment(self, run, self._scope, rows or math.inf, seconds or math.inf)


class Segment(Iterator[Any]):
    """The items of one segment. The ledger follows them."""

    def __init__(self, feed: Feed, run: Run, whole: Scope, rows: float, seconds: float):
        self._feed, self._run, self._whole = feed, run, whole
        self._room, self._seconds = rows, seconds
        self._deadline: float | None = None
        self._is_over = False
        self._turn = threading.Lock()  # a thread that reads ahead may still be here at the finish

    def __next__(self) -> Any:
        self._run._scope.check()
        with self._turn:
            item = self._take(self._run._scope)
        if item is END:
            raise StopIteration
        return item

    def finish(self, sink: Node, *, may_skip: bool) -> None:
        """Pass over what a step such as `PerSegment(Take(3))` did not want."""
        with self._turn:
            while self._take(self._whole) is not END:
                if not may_skip:
                    raise RuntimeError(
                        f"{sink.label}, or a stage before it, stopped taking items within a "
                        "segment, so the checkpoint would pass over the rest. Take them all; or, "
                        "if that is meant, put the part that stops in PerSegment(...)."
                    )

    def _take(self, scope: Scope) -> Any:
        feed, deadline = self._feed, self._deadline or math.inf
        is_full = self._is_over or self._room <= 0 or time.monotonic() >= deadline
        if is_full or (piece := feed.peek(deadline, scope)) is None:
            self._is_over = True
            return END
        for send in piece.sends:
            send(self._run)
        piece.sends.clear()
        item = piece.item if piece.item is END else self._cut(piece)
        if feed.held is None or item is END:
            for action in piece.after_commit:
                self._run.after_commit(action)
            piece.after_commit.clear()
        self._deadline = self._deadline or time.monotonic() + self._seconds
        return item

    def _cut(self, piece: Piece) -> Any:
        """As much of `piece` as there is room for."""
        feed, item, position = self._feed, piece.item, piece.position
        rows = left = rows_in(item) - piece.taken
        if isinstance(item, Batch) and (callable(position) or not feed.resumes):
            rows = int(min(left, self._room)) if feed.stop_by is None or feed.resumes else left
            item = item if rows == len(item) else Batch(item.table.slice(piece.taken, rows))
        piece.taken += rows
        feed.held = None if rows == left else piece
        self._room -= rows
        feed.ledger.rows += rows
        feed.ledger.position = partial(_position_after, position, piece.taken)
        return item


def _position_after(position: Any, rows: int) -> Any:
    return position(rows) if callable(position) else position
