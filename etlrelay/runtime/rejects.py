"""`Rejects`: the one way that an error drops data."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe, masked
from etlrelay.core.errors import require_count, require_exceptions
from etlrelay.core.extension import RunStage
from etlrelay.core.inspect import Side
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

    More than `limit` of them fail the run.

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
        limit: int | None = None,
    ) -> None:
        self._side = SideSink(sink)
        self._side._for_rejects = True
        self._plan = self._side._plan
        self._on = require_exceptions("on", on)
        self._limit = None if limit is None else require_count("limit", limit, 0)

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
        message = masked(f"{type(error).__name__}: {error}")
        record = Record(step=step, position=position, error=message, item=item)
        if (summary := run.summary) is not None:
            summary._count_rejected(item, rules or [step])
        if self._limit is not None:
            run.resource(self, _Tally).add(record, error, self._limit)
        for watcher in run.reject_watchers:
            watcher()
        self._side.send(run, record)

    def _open(self, run: Run) -> object:
        return self._side._open(run)

    def _around(self, processor: BaseProcessor[T, U]) -> BaseStage[T, U]:
        refuse_whole_batches("step", processor)
        return _RejectingStep(processor, self)


class _Tally:
    def __init__(self) -> None:
        self._count = 0
        self._first: list[str] = []
        self._lock = threading.Lock()

    def add(self, record: Record, error: Exception, limit: int) -> None:
        with self._lock:
            self._count += 1
            if len(self._first) < _SHOWN_AT_THE_LIMIT:
                self._first.append(
                    f"\n  by {record['step']} at position {record['position']}: {record['error']}"
                )
            if self._count > limit:
                raise RuntimeError(
                    f"more than {limit} items were rejected, the last by {record['step']} at "
                    f"position {record['position']}: {masked(str(error)).removesuffix('.')}. Mend "
                    f"the input, or raise Rejects(limit=). The first were:{''.join(self._first)}"
                ) from error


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
        return Traits(inner=(self._processor, self._rejects), stateless=True)

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[U]:
        process = run.bind(self._processor)
        tally = run.tally()
        for position, item in enumerate(items, tally.count):
            tally.count, original = position + 1, snapshot(item)
            try:
                result = process(item)
            except Exception as error:
                self._rejects.send(run, original, error, step=self._name, position=position)
            else:
                yield result
