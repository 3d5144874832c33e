"""`Rejects`: the one way that an error drops data."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from etlrelay.core.commit import Action, Step
from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe, masked
from etlrelay.core.errors import blame, require_count, require_exceptions
from etlrelay.core.extension import RunStage
from etlrelay.core.inspect import Side, all_nodes, main_nodes
from etlrelay.core.operator import BaseProcessor, BaseStage, T, U
from etlrelay.core.protocols import Sink
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.side import SideSink

_SHOWN_AT_THE_LIMIT = 3


class Record(dict[str, Any]):
    """A rejected item. Table sinks know this type, and store `item` as JSON."""


class Rejects(Described, Side):
    """Where items go when a step raises one of `on`, as `step`, `position`, `error` and `item`.

    More than `limit` of them fail the run. A `limit` such as 0.01 is a share of a commit's rows.

    A share is judged just before each commit. Where several steps have this `Rejects`, it is a
    share of the most rows that any one of them got. An expression, a cast or a broken rule raises
    `ValueError`. Under a checkpoint, `position` counts on across segments and runs. Inside a
    `Pipe`, it counts rows in the order in which their batches were started.

    >>> from etlrelay import Collect, source, step
    >>> bad = Collect()
    >>> list(source(["1", "x"]) | step(int, rejects=Rejects(bad, on=ValueError)))
    [1]
    >>> [(record["step"], record["position"], record["item"]) for record in bad.items]
    [('int', 1, 'x')]
    """

    def __init__(
        self,
        sink: Sink[Any],
        on: type[Exception] | tuple[type[Exception], ...] = Exception,
        limit: float | None = None,
    ) -> None:
        self._side = SideSink(sink)
        self._side._for_rejects = True
        self._plan = self._side._plan
        self._on = require_exceptions("on", on)
        self._limit, self._share = None, None
        if isinstance(limit, float):
            if not 0 <= limit < 1:
                raise ValueError(
                    f"limit must be a whole number, or a share below 1 such as 0.01, not {limit}"
                )
            self._share = limit
        elif limit is not None:
            self._limit = require_count("limit", limit, 0)

    def count(self, run: Run, n: int) -> None:
        """For a step of your own: it got `n` more items or rows, of which `limit` is a share."""
        if self._share is not None and run.journal is not None:
            run.journal.count(self, run, n)
        elif self._share is not None:
            run.ask(lambda holder: self._share_in(holder).count(run, n))

    def _share_in(self, run: Run) -> "_Share":
        create = partial(_Share, self, self._share or 0.0, run)
        return run.resource((_Share, self), create, per_commit=True)

    def send(
        self,
        run: Run,
        item: Any,
        error: Exception,
        *,
        step: str,
        position: int,
        rules: Sequence[str] = (),
    ) -> None:
        """For a step of your own: set `item` aside, or raise `error` if it may not be.

        A `Summary` counts it under each of `rules`, or else under `step`.
        """
        if not isinstance(error, self._on):
            raise error
        if run.journal is not None:
            run.journal.reject(self, run, item, error, step, position, rules)
            return
        message = masked(f"{type(error).__name__}: {error}")
        record = Record(step=step, position=position, error=message, item=item)
        if (summary := run.summary) is not None:
            summary._count_rejected(item, rules or [step])
        if self._share is not None:
            run.ask(lambda holder: self._share_in(holder).add(record))
        elif self._limit is not None:
            tally = run.resource(self, _Tally)
            if tally.add(record) > self._limit:
                raise tally.too_many(
                    f"more than {self._limit} items were rejected, the last by {step} at "
                    f"position {position}: {masked(str(error)).removesuffix('.')}"
                ) from error
        for watcher in run.reject_watchers:
            watcher()
        self._side.send(run, record)

    def _open(self, run: Run) -> object:
        branch = self._side._open(run)
        if self._share is not None:
            self._share_in(run)
        return branch

    def _around(self, processor: BaseProcessor[T, U]) -> BaseStage[T, U]:
        refuse_whole_batches("step", processor)
        return _RejectingStep(processor, self)


class _Tally:
    """The rejects so far, and the first few in words."""

    def __init__(self) -> None:
        self.rejected = 0
        self._first: list[str] = []
        self._lock = threading.Lock()

    def add(self, record: Record) -> int:
        with self._lock:
            self.rejected += 1
            if len(self._first) < _SHOWN_AT_THE_LIMIT:
                self._first.append(
                    f"\n  by {record['step']} at position {record['position']}: {record['error']}"
                )
            return self.rejected

    def too_many(self, finding: str) -> RuntimeError:
        return RuntimeError(
            f"{finding}. Mend the input, or raise Rejects(limit=). "
            f"The first were:{''.join(self._first)}"
        )


class _Share(_Tally):
    """The rejects of one commit, as a share of the most rows that any one of their senders got.

    Only the whole commit is judged, so the order of its rows and its batches do not matter.
    """

    label = ""

    def __init__(self, rejects: Rejects, limit: float, run: Run) -> None:
        super().__init__()
        self._rejects, self._limit, self._run = rejects, limit, run
        self._rows = Counter[tuple[int, ...] | None]()  # by place; None is a checkpoint's source
        self._start = run.ledger.rows if run.ledger else 0
        run.join(self)

    def steps(self) -> dict[Step, Action]:
        # A plain sink commits when its input ends. A step in a side sink is not done by then.
        main, every = (
            sum(any(part is self._rejects for part in node.inner) for node in nodes(self._run.plan))
            for nodes in (main_nodes, all_nodes)
        )
        return {Step.PREPARE: self._judge} | ({Step.CATCH_UP: self._judge} if main == every else {})

    def count(self, sender: Run, n: int) -> None:
        with self._lock:
            self._rows[sender.place if sender.held is None else None] += n

    def _judge(self) -> None:
        counts, ledger = self._rows.copy(), self._run.ledger
        if None in counts and ledger is not None:  # only it knows where a batch was cut
            counts[None] += ledger.rows - self._start
        if self.rejected <= Fraction(str(self._limit)) * (rows := max(counts.values(), default=0)):
            return
        if not rows:
            raise TypeError(
                f"Rejects(limit={self._limit}) is a share, and no step told how many rows it got. "
                "In a step of your own, call rejects.count(run, n); or give a whole number."
            )
        error = self.too_many(
            f"{self.rejected:,} of {'the' if ledger is None else 'a segment of'} {rows:,} rows "
            f"were rejected, which is more than {self._limit * 100:g}%"
        )
        raise blame(error, describe(self._rejects), "after the last item")


def name_in_rejects(step: object, rejects: Rejects | None) -> str:
    """What a reject's record calls `step`: its call, less the `rejects=` that holds the record."""
    return describe(step).replace(f", rejects={describe(rejects)}", "")


def refuse_whole_batches(taker: str, processor: object) -> None:
    """The good rows that share a batch with a bad one would be rejected with it."""
    for node in processor.__plan__() if isinstance(processor, BaseProcessor) else ():
        if node.traits.rejects_rows:
            raise ValueError(
                f"{taker}({node.label}, rejects=...) would set a whole batch aside for one bad "
                f"row. Pass rejects= to {node.label.partition('(')[0]} instead; or, if whole "
                "batches are meant, call that step in a function of your own."
            )


def require_rejects(rejects: object) -> Rejects | None:
    if rejects is None or isinstance(rejects, Rejects):
        return rejects
    raise ValueError(f"rejects must be Rejects(sink), not {describe(rejects)}")


class _RejectingStep(Described, RunStage[T, U]):
    def __init__(self, processor: BaseProcessor[T, U], rejects: Rejects) -> None:
        self._processor, self._rejects = processor, rejects
        self._name = " | ".join(node.label for node in processor.__plan__())

    def __repr__(self) -> str:
        return f"step({self._name}, rejects={self._rejects!r})"

    def traits(self) -> Traits:
        return Traits(inner=(self._processor, self._rejects), stateless=True, parallel=True)

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[U]:
        process = run.bind(self._processor)
        tally = run.tally()
        for position, item in enumerate(items, tally.count):
            tally.count, original = position + 1, snapshot(item)
            self._rejects.count(run, 1)
            try:
                result = process(item)
            except Exception as error:
                self._rejects.send(run, original, error, step=self._name, position=position)
            else:
                yield result
