"""Cutting a source's items into segments."""

import math
import threading
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

from etlrelay.checkpoints.ledger import Ledger
from etlrelay.checkpoints.pump import END, Piece, Pump
from etlrelay.core import clock
from etlrelay.core.astream import Feeder
from etlrelay.core.commit import Action, Step
from etlrelay.core.errors import info_log
from etlrelay.core.extension import NO_ITEM
from etlrelay.core.inspect import all_nodes, main_nodes
from etlrelay.core.kinds import is_batch, rows_in
from etlrelay.core.plan import Plan
from etlrelay.core.run import Acknowledgement, Run
from etlrelay.core.scope import GRACE_SECONDS
from etlrelay.core.splits import Bundle
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.copies import ATOMS
from etlrelay.runtime.item_stage import lasting_feeders, next_tick

_ONE_ROW = ATOMS | {dict, list, tuple}


class Limits(NamedTuple):
    """What ends a segment."""

    rows: float = math.inf
    seconds: float = math.inf
    at_failure: bool = False  # before a split that has failed, so that those before it commit


class Feed:
    """The pieces of a source, in segments, until it ends or is told to stop."""

    def __init__(
        self,
        pump: Pump,
        ledger: Ledger,
        plan: Plan,
        limits: Limits,
        *,
        resumes: bool,
        is_final: bool,
    ) -> None:
        self.pump, self.ledger, self._plan = pump, ledger, plan
        self.limits, self.resumes = limits, resumes
        self._is_final = is_final  # nothing will follow the source's last item
        self.held: Piece | None = None  # pulled, and not yet wholly taken
        self.taken = 0  # the rows of it that earlier segments cut off
        self.stop_by: float | None = None
        self._has_state = any(node.traits.stateful for node in all_nodes(plan[1:]))
        self._may_skip = any(node.per_segment for node in main_nodes(plan[1:]))

    def stop(self) -> None:
        """Safe in a signal handler. An item that is on its way gets a moment to arrive."""
        self.pump.is_stopping = True
        self.stop_by = self.stop_by or monotonic() + GRACE_SECONDS
        self.pump.wake()

    def commit_all(self, whole: Run) -> None:
        whole.start_segments(self.ledger)
        feeders = lasting_feeders(whole)
        while True:
            number, before = self.ledger.segment.number, self.ledger.rows
            with whole.next_segment() as run:
                run.on_stop(self.pump.wake)
                run.join(
                    segment := _Segment(self, run, whole, self._plan[-1].label, self._may_skip)
                )
                if self._has_state and self.held is None:  # a tick may give what must be committed
                    segment.start_clock()
                run.open_sides(self._plan[:1])
                self.pump.drain(run, self._plan, segment)
            if log := info_log():
                log(f"committed segment {number:,}, with {self.ledger.rows - before:,} source rows")
            if not self._has_more(whole, feeders):
                return

    def _has_more(self, whole: Run, feeders: list[Feeder]) -> bool:
        """Wait until there is something for another segment, or never will be."""
        if self.ledger.is_satisfied:
            return False
        until_tick = next_tick(feeders) - clock.monotonic()
        piece = self.peek(monotonic() + until_tick, whole, self.limits.rows)
        if piece is None and self.stop_by is None:
            return True
        if piece is not None and (piece[0] is not END or piece[2]):
            return True
        return self._has_state and self.is_at_final_end(piece) and not self.ledger.is_final

    def wait_for_late_item(self) -> bool:
        while self.held is None:
            self.held = self.pump.pull(None, 1)
        return self.held[0] is not END or bool(self.held[2])

    def is_at_final_end(self, piece: Piece | None) -> bool:
        """Of `END`, or of the nothing that follows a stop."""
        return self._is_final and (piece is not None or not self.resumes)

    def peek(self, deadline: float, run: Run, room: float) -> Piece | None:
        """The piece to take next, or None if none comes before `deadline` or a stop."""
        while self.held is None:
            run.check()
            if self.stop_by is not None:
                if self.resumes and not self.pump.is_pulling:
                    return None
                if not self.resumes:  # what it has taken already cannot be read again
                    self.pump.take_no_more()
                    if not self.pump.is_pulling or self.pump.has_reply():
                        self.stop_by = monotonic() + GRACE_SECONDS
                deadline = min(deadline, self.stop_by)
            if deadline == math.inf:
                self.held = self.pump.pull(None, room)
            elif (left := deadline - monotonic()) > 0:
                self.held = self.pump.pull(left, room)
            else:
                return None
        is_rest_for_next_run = self.stop_by is not None and self.resumes and self.taken
        return None if is_rest_for_next_run else self.held


class _Segment(Iterator[Any]):
    """The items of one segment. The ledger follows them."""

    label = ""

    def __init__(self, feed: Feed, run: Run, whole: Run, sink: str, may_skip: bool) -> None:
        self._feed, self._run, self._whole = feed, run, whole
        self._sink, self._may_skip = sink, may_skip
        self._room = feed.limits.rows
        self._deadline = math.inf
        self._has_clock = feed.limits.seconds == math.inf
        self._is_over = self._has_split = False
        self._bundle: tuple[Bundle, Iterator[Any]] | None = None  # that is half taken
        self._turn = threading.Lock()  # a thread that reads ahead may still be here at the finish

    def steps(self) -> dict[Step, Action]:
        return {Step.FLUSH: self._finish, Step.HALT: self._close_bundle}

    def _close_bundle(self) -> None:
        if self._bundle is not None:
            close_iterator(self._bundle[1], self._run.error)

    def start_clock(self) -> None:
        self._has_clock, self._deadline = True, monotonic() + self._feed.limits.seconds

    def __next__(self) -> Any:
        with self._turn:
            item = self._take(self._run)
        if item is END:
            raise StopIteration
        return item

    def _finish(self) -> None:
        """Pass over what a step such as `PerSegment(Take(3))` did not want."""
        with self._turn:
            while not self._feed.ledger.is_satisfied and self._take(self._whole) is not END:
                if not self._may_skip:
                    raise RuntimeError(
                        f"{self._sink}, or a stage before it, stopped taking items within a "
                        "segment, so the checkpoint would pass over the rest. Take them all; or, "
                        "if that is meant, put the part that stops in PerSegment(...)."
                    )
            self._is_over = True
            if self._feed.resumes and self._from_bundle() is not NO_ITEM:
                raise RuntimeError(
                    "a step such as Take has ended the input within a split, where a checkpoint "
                    "cannot save a position. Run without executor=, or without the checkpoint."
                )

    def _from_bundle(self) -> Any:
        if self._bundle is None:
            return NO_ITEM
        bundle, items = self._bundle
        if (item := next(items, NO_ITEM)) is NO_ITEM:
            self._bundle = None
            self._advance(bundle.rows, bundle.position)
        return item

    def _advance(self, rows: int, position: Any) -> None:
        self._room -= rows
        self._feed.ledger.rows += rows
        if position is not None:
            self._feed.ledger.move(position)
        if not self._has_clock:
            self.start_clock()

    def _take(self, waiting: Run) -> Any:
        feed, ledger, item = self._feed, self._feed.ledger, NO_ITEM
        while item is NO_ITEM:
            if self._bundle is not None and (item := self._from_bundle()) is not NO_ITEM:
                break
            if self._is_over or self._room <= 0:
                return END
            is_due = self._deadline != math.inf and monotonic() >= self._deadline
            if is_due or (piece := feed.peek(self._deadline, waiting, self._room)) is None:
                has_stopped = feed.stop_by is not None and monotonic() < self._deadline
                ledger.is_final |= has_stopped and feed.is_at_final_end(None)
                self._is_over = True
                return END
            item, position, requests = piece
            if item is END:
                ledger.is_final |= feed.is_at_final_end(None if feed.stop_by else piece)
                self._is_over, rows = True, 0
            elif type(item) in _ONE_ROW or item is NO_ITEM:
                feed.held, rows = None, int(item is not NO_ITEM)
                position = position(rows) if callable(position) else position
            elif isinstance(item, Bundle):
                if item.fails and self._has_split and feed.limits.at_failure:
                    self._is_over = True
                    return END
                self._bundle, feed.held, self._has_split = (item, item.items()), None, True
                item, rows = NO_ITEM, 0
            else:
                item, position, rows = self._cut(item, position)
            if requests:
                self._hand_in(piece)
            self._advance(rows, position)
        return item

    def _hand_in(self, piece: Piece) -> None:
        """Rejects go with an item's first rows, and acknowledgements wait for its last."""
        feed, (item, position, requests) = self._feed, piece
        is_whole = feed.held is None or item is END
        later = [] if is_whole else [each for each in requests if isinstance(each, Acknowledgement)]
        if feed.held is not None:
            feed.held = item, position, tuple(later)
        for request in requests:
            if is_whole or not isinstance(request, Acknowledgement):
                request(self._run)

    def _cut(self, item: Any, position: Any) -> tuple[Any, Any, int]:
        """As much of `item` as there is room for, with its position and its number of rows."""
        feed = self._feed
        start = feed.taken
        rows = left = rows_in(item) - start
        if is_batch(item) and (callable(position) or not feed.resumes):
            rows = int(min(left, self._room)) if feed.stop_by is None or feed.resumes else left
            item = item if rows == len(item) else type(item)(item.table.slice(start, rows))
        feed.held, feed.taken = (None, 0) if rows == left else (feed.held, start + rows)
        return item, position(start + rows) if callable(position) else position, rows
