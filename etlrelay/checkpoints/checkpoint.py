"""`Checkpoint` and `PerSegment`."""

import logging
import math
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, overload

from etlrelay.checkpoints.feed import Feed, Limits
from etlrelay.checkpoints.ledger import Ledger, SavedLedger
from etlrelay.checkpoints.listed import Listed
from etlrelay.checkpoints.pump import Pump, Resumed, ThreadPump
from etlrelay.checkpoints.refusals import require_segmentable
from etlrelay.checkpoints.sources import resumable
from etlrelay.core.contracts import Wanted
from etlrelay.core.describe import Described, describe, without_secrets
from etlrelay.core.errors import require_amount, require_count
from etlrelay.core.inspect import all_nodes, main_nodes
from etlrelay.core.lift import lift
from etlrelay.core.operator import BaseSink, BaseStage, T, U, chain_of
from etlrelay.core.pipeline import Segmenter
from etlrelay.core.plan import Node, Plan, Role, optimise
from etlrelay.core.protocols import Sink, Stage
from etlrelay.core.run import Run
from etlrelay.core.worker import spawn

# A job that needs many workers is too costly to repeat from its start.
_WITH_WORKERS = Limits(seconds=60, at_failure=True)
# One segment of an endless source would never be committed.
_ENDLESS = Limits(seconds=5)


class Checkpoint(Described, Segmenter):
    """Makes a run commit in segments, and go on from where the last run got to.

    A segment ends after `rows` source rows, or `seconds` after its first. The position is saved in
    the folder `path`. With None for `path`, nothing is saved, and any source will do. `final=True`
    says that no later run will bring more, so that steps pass on what they hold. `drop_state`
    names saved states to forget if no step claims them.

    `Buffer` and `ToBatches` pass on what they hold when a segment ends. A `Batch` is cut at `rows`,
    but a data frame or an Arrow table stays whole. A fast source of built-in values is read up to
    512 ahead, within the segment. What a source rejects is committed with its next item, and a
    `Lookup`'s own source sends its rejects again in each run. An exception's note counts items from
    the start of the segment. While a commit is pending, a pipeline that lacks one of its sinks is
    refused.

    >>> from etlrelay import sink, source
    >>> show = PerSegment(sink(lambda items: print(list(items))))
    >>> (source(range(5)) | show).run(checkpoint=Checkpoint(None, rows=3))
    [0, 1, 2]
    [3, 4]
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        *,
        rows: int | None = None,
        seconds: float | None = None,
        final: bool = False,
        drop_state: str | Iterable[str] = (),
    ) -> None:
        self._path = None if path is None else os.path.expanduser(os.fsdecode(path))
        if self._path is not None and (not self._path or "://" in self._path):
            shown = without_secrets(self._path)
            raise ValueError(f"a checkpoint needs the path of a local folder, not {shown!r}")
        if path is None and rows is None and seconds is None:
            raise ValueError("Checkpoint(None) saves nothing, so it needs rows=, seconds= or both")
        self._limits = Limits(
            math.inf if rows is None else require_count("rows", rows),
            math.inf if seconds is None else require_amount("seconds", seconds),
        )
        self._final = bool(final)
        self._dropping = frozenset([drop_state] if isinstance(drop_state, str) else drop_state)
        self._stopping = False
        self._feeds: list[Feed] = []

    def stop(self) -> None:
        """End the run, after committing what it has read. Safe in any thread or signal handler.

        If no run is under way, the next one ends at once.

        A source that is waiting gets a quarter of a second. Should it take one more item later,
        that is committed on its own, while the process lives.
        """
        self._stopping = True
        for feed in self._feeds.copy():
            feed.stop()

    def _drain(self, run: Run, plan: Plan, driver: Callable[[float], Any] | None) -> None:
        require_segmentable(plan, is_saved=self._path is not None)
        workers = driver and driver(self._limits.rows)
        if self._path:
            feed = self._saved_feed(run, plan, self._path, workers)
        elif workers is None:
            feed = self._plain_feed(run, plan)
        else:
            workers.list_splits(_wanted_by(plan))
            feed = Feed(workers, Ledger(plan), plan, self._limits, resumes=False, is_final=True)
        self._feeds.append(feed)
        try:
            if self._stopping:
                feed.stop()
            feed.commit_all(run)
        finally:
            self._feeds.remove(feed)
            self._stopping = False

    def _saved_feed(self, run: Run, plan: Plan, path: str, workers: Any) -> Feed:
        part, wanted, limits = resumable(plan[0]), _wanted_by(plan), self._limits
        ledger = SavedLedger(path, run.complete(part.origin), plan, run, self._dropping)
        if isinstance(part, Listed):
            ledger.complete = part.to_save
        if limits == Limits() and plan[0].traits.endless:
            limits = _ENDLESS
        if workers is not None:
            run.start_segments(ledger)  # so that the source knows its checkpoint
            workers.list_splits(wanted, ledger.start)
            pump: Pump = workers
            # Only PerSegment lets a result depend on where the segments end.
            if limits == Limits() and not any(node.per_segment for node in all_nodes(plan)):
                limits = _WITH_WORKERS
        elif isinstance(part, Listed):
            pump = Pump(part.resume_in(run, ledger.start, wanted))
        else:
            source = Node(Role.SOURCE, Resumed(part, ledger.start, plan[0].label))
            pump = ThreadPump(run, source, wanted, resumes=True)
            run.on_close(pump.close)
        return Feed(pump, ledger, plan, limits, resumes=True, is_final=self._final)

    def _plain_feed(self, run: Run, plan: Plan) -> Feed:
        pump = ThreadPump(run, plan[0], _wanted_by(plan), resumes=False)
        feed = Feed(pump, Ledger(plan), plan, self._limits, resumes=False, is_final=True)

        def close() -> None:
            if pump.is_pulling and not run.has_failed and not feed.ledger.is_satisfied:
                spawn("late", partial(_commit_late, feed, pump, plan))
            else:
                pump.close()

        run.on_close(close)
        return feed


def _commit_late(feed: Feed, pump: ThreadPump, plan: Plan) -> None:
    """The run has ended while its source waits. What that takes on waking is still committed."""

    def commit() -> None:
        try:
            with Run(plan) as run:
                feed.commit_all(run)
        except Exception:
            logging.getLogger("etlrelay").exception(
                "%s gave an item after its run had stopped, and that was not committed",
                plan[0].label,
            )

    try:
        while pump.is_pulling and feed.wait_for_late_item():
            # Not a daemon, so that the process does not exit in the middle of it.
            thread = threading.Thread(target=commit, name="etlrelay-late", daemon=False)
            thread.start()
            thread.join()
    finally:
        pump.close()


def _wanted_by(plan: Plan) -> Wanted:
    """A stage that starts afresh wants rows again, and would notice if segments ended elsewhere."""
    wanted = replace(optimise(plan), rows=None)
    restarts = any(node.per_segment and node.role is Role.STAGE for node in main_nodes(plan))
    return wanted.every_row() if restarts else wanted


@overload
def PerSegment(part: Sink[T], /) -> BaseSink[T]: ...
@overload
def PerSegment(part: Stage[T, U], /) -> BaseStage[T, U]: ...
def PerSegment(part: Any, /) -> Any:
    """The step or sink `part`, which is meant to start afresh in each segment of a checkpoint.

    Without it, a sink that stops taking items within a segment fails the run.
    """
    plan = lift(part)
    if plan[0].role is Role.SOURCE:
        raise TypeError(f"PerSegment takes a step or a sink, not the source {describe(part)}")
    return chain_of(tuple(replace(node, per_segment=True) for node in plan))
