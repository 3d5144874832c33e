"""A `Pipe` over `rows(fn)`, whose rules count the calls of `fn` and not the batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from more_itertools import split_when

from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import chain_of
from etlrelay.core.plan import Node, Plan
from etlrelay.core.run import Run
from etlrelay.runtime.rejects import Rejects
from etlrelay.runtime.remote import Raised, guarded
from etlrelay.runtime.threads import DaemonPool
from etlrelay.stages.pipe.calls import Call, Calls
from etlrelay.stages.pipe.reports import Deferred

# For some rows, what the function gave for each: a list of rows, or `Raised`.
Outcomes = Callable[[list[Any]], Generator[Any, None, None]]
# Takes a row's index in its batch, the row and its error, which it raises if it must.
SetAside = Callable[[int, Any, Any], object]


class Rowwise(ABC):
    """A step that calls a function for each row of a batch, and can leave the calls to others."""

    name: str
    rejects: Rejects | None

    @abstractmethod
    def row_function(self) -> Callable[[Any], list[Any]]:
        """From one row to the rows that it becomes. It pickles."""

    @abstractmethod
    def rebuild(self, item: Any, outcomes: Outcomes, set_aside: SetAside, run: Run) -> Any:
        """The batch that `item` becomes."""


def is_rowwise(node: Node) -> bool:
    return isinstance(node.part, Rowwise)


def row_by_row(run: Run, calls: Calls, plan: Plan) -> Call:
    """`plan` as a call in which nothing that has finished is called again."""
    pool = calls.new_pool()
    groups = split_when(plan, lambda left, right: is_rowwise(left) or is_rowwise(right))
    steps = [
        _RowCalls(run.seen_with(place=(*run.place, -2, number)), calls, pool, group[0].part)
        if is_rowwise(group[0])
        else calls.of_processor(run, chain_of(tuple(group)))
        for number, group in enumerate(groups)
    ]

    def process(position: int, item: Any) -> Any:
        for step in steps:
            item = step(position, item)
        return item

    return process


class _RowCalls:
    """Spreads the rows of each batch over `pool`, which all batches share."""

    def __init__(self, run: Run, calls: Calls, pool: DaemonPool, step: Rowwise) -> None:
        self._run, self._calls, self._pool, self._step = run, calls, pool, step
        self._work = calls.work
        self._call = calls.of_function(step.row_function())
        self._call_all = calls.of_function(partial(_each_guarded, step.row_function()))
        # The position of the first row of the batch whose turn it is, and of the one after it.
        self._start, self._end = 0, run.tally()

    def __call__(self, position: int, item: Any) -> Any:
        if self._step.rejects is not None:
            self._work.reports.put(
                Deferred(position, partial(self._advance, self._step.rejects, item))
            )
        outcomes = partial(self._outcomes, position)
        return self._step.rebuild(item, outcomes, partial(self._set_aside, position), self._run)

    def _outcomes(self, position: int, rows: list[Any]) -> Generator[Any, None, None]:
        if self._calls.is_remote and not self._work.policy.has_rules:
            yield from self._call_all(position, rows)
        elif self._work.concurrency == 1:
            yield from (self._outcome(position, row) for row in rows)
        else:
            futures = [self._pool.submit(self._outcome, position, row) for row in rows]
            try:
                yield from (future.result() for future in futures)
            finally:
                for future in futures:
                    future.cancel()

    def _outcome(self, position: int, row: Any) -> Any:
        self._calls.require_wanted(position)
        return guarded(self._call, position, row)

    def _set_aside(self, position: int, index: int, row: Any, error: Exception) -> None:
        if (rejects := self._step.rejects) is None or not isinstance(error, rejects._on):
            raise error
        self._work.reports.put(Deferred(position, partial(self._send, rejects, index, row, error)))

    def _advance(self, rejects: Rejects, item: Any) -> None:
        self._start = self._end.count
        self._end.count += rows_in(item)
        rejects.count(self._run, rows_in(item))

    def _send(self, rejects: Rejects, index: int, row: Any, error: Exception) -> None:
        rejects.send(self._run, row, error, step=self._step.name, position=self._start + index)


def _each_guarded(function: Callable[[Any], list[Any]], rows: list[Any]) -> list[Any | Raised]:
    return [guarded(function, row) for row in rows]
