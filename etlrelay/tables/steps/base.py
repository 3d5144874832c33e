"""What the steps that turn each batch into one batch have in common."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Container, Sequence
from heapq import heappop, heappush
from inspect import signature
from typing import Any, Self

import pyarrow as pa

from etlrelay.core.contracts import Declaring, Traits, Wanted
from etlrelay.core.describe import Described, describe, describe_call
from etlrelay.core.extension import RunProcessor
from etlrelay.core.operator import BaseProcessor
from etlrelay.core.run import Run
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.steps.computations import Computation, without
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables.values.types import require_columns

_IF_LATE = "If only later rows have it, name it in the reader's types=, or in rows(fn, schema=). "
_IF_ROW = "A function's parameters name columns; for the whole row, use rows(fn). "

# Sets a row aside, given its index in the batch, its error, and the rules that it broke.
SetAside = Callable[[int, Exception, Sequence[str]], None]


def with_columns(item: TableLike, names: Collection[str]) -> Batch:
    """`item` as a batch that is sure to have the columns `names`."""
    batch = as_batch(item)
    if isinstance(batch, UnknownRows):
        table = batch.table
        for name in names:
            if name not in table.column_names:
                table = table.append_column(name, pa.nulls(0))
        return UnknownRows(table)
    require_columns(names, batch.table.column_names, _IF_ROW if "row" in names else _IF_LATE)
    return batch


def passing_on(later: Wanted, columns: frozenset[str] | None, *, but: Container[str]) -> Wanted:
    """For a step that keeps every row, fails on none, and changes no column `but` these."""
    conditions = tuple(each for each in later.conditions if each.column not in but)
    # A source counts the rows that meet the conditions that it knows of.
    return Wanted(columns, conditions, later.rows if conditions == later.conditions else None)


def put(table: pa.Table, name: str, column: Any) -> pa.Table:
    index = table.schema.get_field_index(name)
    return table.append_column(name, column) if index < 0 else table.set_column(index, name, column)


def row_at(table: pa.Table, index: int) -> dict[str, Any]:
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: column[index].as_py() for name, column in columns}


class _OnColumns(Described, Declaring):
    _uses: tuple[str, ...] = ()
    _usage = ""  # how to write one, for those who wrote it otherwise

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        # With no arguments, it may be on its way out of a pickle.
        if (args or kwargs) and cls.__init__.__module__.startswith("etlrelay."):
            try:
                signature(cls.__init__).bind(None, *args, **kwargs)
            except TypeError as error:
                written = describe_call(cls.__name__, args, kwargs)
                raise TypeError(f"{written}: {error}. Write {cls._usage}.") from None
        return super().__new__(cls, *args, **kwargs)

    def _changed_batch(self, item: TableLike, change: Callable[[pa.Table], pa.Table]) -> Batch:
        batch = with_columns(item, self._uses)
        kind = UnknownRows if isinstance(batch, UnknownRows) else Batch
        return kind(change(batch.table))


class TableStep(_OnColumns, BaseProcessor[TableLike, Batch]):
    """A step that no single row can fail."""

    @abstractmethod
    def _apply_to_table(self, table: pa.Table) -> pa.Table: ...

    def process(self, item: TableLike, /) -> Batch:
        return self._changed_batch(item, self._apply_to_table)


class RejectingStep(_OnColumns, RunProcessor[TableLike, Batch]):
    """A step that can set aside the single rows that fail it."""

    def __init__(self, rejects: Rejects | None) -> None:
        self._rejects = require_rejects(rejects)

    @abstractmethod
    def _apply_to_table(self, table: pa.Table, set_aside: SetAside | None) -> pa.Table: ...

    def traits(self) -> Traits:
        return Traits(inner=[self._rejects], stateless=True, rejects_rows=True)

    def bind(self, run: Run, /) -> Callable[[TableLike], Batch]:
        if (rejects := self._rejects) is None:
            return lambda item: self._changed_batch(
                item, lambda table: self._apply_to_table(table, None)
            )
        step = describe(self).replace(f", rejects={describe(rejects)}", "")
        rows_seen, lock = 0, threading.Lock()

        def sift(table: pa.Table) -> pa.Table:
            nonlocal rows_seen
            with lock:
                offset, rows_seen = rows_seen, rows_seen + len(table)

            def set_aside(index: int, error: Exception, rules: Sequence[str]) -> None:
                row = row_at(table, index)
                rejects.send(run, row, error, step=step, position=offset + index, rules=rules)

            return self._apply_to_table(table, set_aside)

        return lambda item: self._changed_batch(item, sift)


class Sieve:
    """Computes columns in turn. It drops the rows that fail, and sets them aside in their order."""

    def __init__(self, size: int, set_aside: SetAside | None, turns: int = 1) -> None:
        self._set_aside, self._turns = set_aside, turns
        self._origins: Sequence[int] = range(size)  # where each remaining row was in the batch
        self._waiting: list[tuple[int, Exception]] = []

    def compute(self, computation: Computation, table: pa.Table) -> tuple[pa.Table, Any]:
        """The rows that remain, and their values."""
        if self._set_aside is None:
            return table, computation.of(table)
        self._turns -= 1
        failed: list[int] = []

        def reject(index: int, error: Exception) -> None:
            failed.append(index)
            heappush(self._waiting, (self._origins[index], error))
            self._send(up_to=self._origins[index])

        column = computation.of_good_rows(table, reject)
        self._send(up_to=None)
        if self._turns and (gone := set(failed)):
            self._origins = [row for index, row in enumerate(self._origins) if index not in gone]
        return without(table, failed), column

    def _send(self, up_to: int | None) -> None:
        """Only in the last turn, since until then an earlier row may still fail."""
        waiting, set_aside = self._waiting, self._set_aside
        while set_aside and not self._turns and waiting:
            if up_to is not None and waiting[0][0] > up_to:
                return
            set_aside(*heappop(waiting), ())
