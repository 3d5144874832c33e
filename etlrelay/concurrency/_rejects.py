"""`Rejects`: the one way that an error drops data."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from etlrelay.concurrency._side import SideSink, snapshot
from etlrelay.core._base import BaseProcessor, BaseSink, BaseStage, RunStage, T, U
from etlrelay.core._describe import Described, describe
from etlrelay.core._errors import require_count, require_exceptions
from etlrelay.core._protocols import Sink
from etlrelay.core._run import Action, Phase, Run
from etlrelay.core._wrappers import as_sink


class Record(dict[str, Any]):
    """A rejected item. Table sinks know this type, and store `item` as JSON."""


class Rejects(Described):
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
        self._sink = as_sink(sink)
        self._on = require_exceptions("on", on)
        self._limit = None if limit is None else require_count("limit", limit, 0)

    def _open(self, run: Run) -> "RejectLog":
        return run.resource(self, lambda: RejectLog(self, run))

    def _around(self, processor: BaseProcessor[T, U]) -> BaseStage[T, U]:
        return _RejectingStep(processor, self)


class Rejecter(Protocol):
    @property
    def _name(self) -> str: ...


class RejectLog:
    """One `Rejects` in one run, shared by all the steps that name it."""

    def __init__(self, rejects: Rejects, run: Run) -> None:
        self.on, self._limit = rejects._on, rejects._limit
        self._side = SideSink(rejects._sink, run, Phase.FLUSH_REJECTS)
        self.watchers: list[tuple[object, Action]] = []
        self._count = 0
        self._counting = threading.Lock()

    def add(self, by: Rejecter, position: int, item: Any, error: Exception) -> None:
        """Set `item` aside, or raise `error` if it may not be."""
        step = by._name
        if not isinstance(error, self.on):
            raise error
        with self._counting:
            self._count += 1
            if self._limit is not None and self._count > self._limit:
                raise RuntimeError(
                    f"more than {self._limit} items were rejected, the last by {step} at position "
                    f"{position}: {error}. Mend the input, or raise Rejects(limit=)."
                ) from error
        for watched, notify in self.watchers:
            if watched is by:
                notify()
        message = f"{type(error).__name__}: {error}"
        self._side.send(Record(step=step, position=position, error=message, item=item))

    def catch_up(self) -> None:
        self._side.catch_up()


def require_rejects(rejects: object) -> Rejects | None:
    if rejects is None or isinstance(rejects, Rejects):
        return rejects
    raise ValueError(f"rejects must be Rejects(sink), not {describe(rejects)}")


class Rejecting(RunStage[T, U]):
    """A stage that may have `rejects=`."""

    _rejects: Rejects | None

    def _log(self, run: Run) -> RejectLog | None:
        return None if self._rejects is None else self._rejects._open(run)

    def _plan(self, run: Run) -> Iterable[BaseStage[Any, Any]]:
        self._log(run)  # even a run with no items replaces the last run's rejects
        return (self,)

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        return () if self._rejects is None else (self._rejects._sink,)


class _RejectingStep(Rejecting[T, U]):
    _rejects: Rejects

    def __init__(self, processor: BaseProcessor[T, U], rejects: Rejects) -> None:
        self._processor, self._rejects = processor, rejects
        self._name = processor._label()

    def __repr__(self) -> str:
        return f"step({self._name}, rejects={self._rejects!r})"

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        return *self._processor._branches(), *super()._branches()

    def _stream(self, items: Iterable[T], run: Run) -> Iterator[U]:
        log = self._rejects._open(run)
        process = self._processor._bind(run)
        for position, item in enumerate(items):
            original = snapshot(item)
            try:
                result = process(item)
            except Exception as error:
                log.add(self, position, original, error)
            else:
                yield result
        log.catch_up()
