"""`Checkpoint` and `PerSegment`."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, overload

from etlrelay.checkpoints.feed import Feed
from etlrelay.checkpoints.ledger import Ledger, SavedLedger
from etlrelay.checkpoints.refusals import require_segmentable, resumable
from etlrelay.core.commit import Commit
from etlrelay.core.contracts import Wanted
from etlrelay.core.describe import Described, describe, without_secrets
from etlrelay.core.errors import require_amount, require_count
from etlrelay.core.inspect import main_nodes
from etlrelay.core.lift import lift, lift_input
from etlrelay.core.operator import BaseSink, BaseStage, T, U, chain_of
from etlrelay.core.pipeline import Segmenter
from etlrelay.core.plan import Plan, Role, optimise
from etlrelay.core.protocols import Sink, Stage
from etlrelay.core.run import Run
from etlrelay.core.scope import Scope


class Checkpoint(Described, Segmenter):
    """Makes a run commit in segments, and go on from where the last run got to.

    A segment ends after `rows` source rows, or `seconds` after its first. The position is saved in
    the folder `path`. With None for `path`, nothing is saved, and any source will do.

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
    ) -> None:
        self._path = None if path is None else os.path.expanduser(os.fsdecode(path))
        if self._path is not None and (not self._path or "://" in self._path):
            shown = without_secrets(self._path)
            raise ValueError(f"a checkpoint needs the path of a local folder, not {shown!r}")
        if path is None and rows is None and seconds is None:
            raise ValueError("Checkpoint(None) saves nothing, so it needs rows=, seconds= or both")
        self._rows = None if rows is None else require_count("rows", rows)
        self._seconds = None if seconds is None else require_amount("seconds", seconds)
        self._stopping = False
        self._feeds: list[Feed] = []

    def stop(self) -> None:
        """End the run, after committing what it has read. Safe in any thread or signal handler.

        If no run is under way, the next one ends at once.
        """
        self._stopping = True
        for feed in self._feeds.copy():
            feed.stop()

    def _drain(self, run: Run, plan: Plan) -> None:
        source, *rest = plan
        require_segmentable(plan)
        wanted = _wanted_by(plan)
        if self._path is None:
            ledger = Ledger()
            feed = Feed.plain(run, ledger, source, wanted)
        else:
            part = resumable(source)
            ledger = SavedLedger(self._path, part.origin(), plan, run)
            feed = Feed.resuming(run, ledger, part, source.label, wanted)
        self._feeds.append(feed)
        try:
            if self._stopping:
                feed.stop()
            self._commit_segment(run, ledger, feed, tuple(rest))
            while feed.has_more():
                self._commit_segment(run, ledger, feed, tuple(rest))
        finally:
            self._feeds.remove(feed)
            self._stopping = False

    def _commit_segment(self, whole: Run, ledger: Ledger, feed: Feed, rest: Plan) -> None:
        commit, may_skip = Commit(ledger), any(node.per_segment for node in main_nodes(rest))
        with Run(Scope(whole._scope, commit)) as run:
            segment = feed.segment(run, self._rows, self._seconds)
            commit.flushes.append(partial(segment.finish, rest[-1], may_skip=may_skip))
            commit.afterwards.append(ledger.settle)
            run._drain(lift_input(segment) + rest)
        whole._scope.check()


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
    """The step or sink `part`, which is meant to start afresh in each segment of a checkpoint."""
    plan = lift(part)
    if plan[0].role is Role.SOURCE:
        raise TypeError(f"PerSegment takes a step or a sink, not the source {describe(part)}")
    return chain_of(tuple(replace(node, per_segment=True) for node in plan))
