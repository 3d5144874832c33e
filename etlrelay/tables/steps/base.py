"""What the steps that turn each batch into one batch have in common."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from inspect import signature
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.contracts import Declaring, Traits, Wanted
from etlrelay.core.describe import Described, describe_call
from etlrelay.core.extension import RunProcessor
from etlrelay.core.operator import BaseProcessor
from etlrelay.core.run import Run
from etlrelay.runtime.rejects import Rejects, name_in_rejects, require_rejects
from etlrelay.tables.expr.faults import all_but
from etlrelay.tables.expr.mending import interleave
from etlrelay.tables.steps.computations import IF_LATE, Computation
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.types import no_column

# Arrow copies a whole schema to change one column, though far faster than Python can.
_FEW = 16

# Sets a row aside, given its index in the batch, its error, and the rules that it broke.
SetAside = Callable[[int, Exception, Sequence[str]], None]


def with_columns(
    item: TableLike, names: Collection[str], users: Iterable[Computation] = ()
) -> Batch:
    """`item` as a batch that is sure to have the columns `names`, which `users` read."""
    batch = as_batch(item)
    present = batch.table.column_names
    if not (missing := set(names).difference(present)):
        return batch
    if isinstance(batch, UnknownRows):
        added = {name: pa.nulls(0) for name in names if name in missing}
        return UnknownRows(put(batch.table, added))
    name = next(name for name in names if name in missing)
    advice = filter(None, (user.if_missing(name, present) for user in users))
    raise no_column(name, present, next(advice, IF_LATE))


def passing_on(later: Wanted, columns: frozenset[str] | None, *, but: Container[str]) -> Wanted:
    """For a step that keeps every row, fails on none, and changes no column `but` these."""
    conditions = tuple(each for each in later.conditions if each.column not in but)
    # A source counts the rows that meet the conditions that it knows of.
    return Wanted(columns, conditions, later.rows if conditions == later.conditions else None)


def put(table: pa.Table, new: Mapping[str, Any]) -> pa.Table:
    """`table` with these columns in the place of its own of the same names, or else added."""
    if len(new) <= _FEW:
        for name, column in new.items():
            index = table.schema.get_field_index(name)
            place = table.append_column if index < 0 else partial(table.set_column, index)
            table = place(name, column)
        return table
    fields = {field.name: field for field in table.schema}
    fields |= {name: pa.field(name, column.type) for name, column in new.items()}
    columns = dict(zip(table.column_names, table.columns, strict=True)) | dict(new)
    schema = pa.schema(fields.values(), table.schema.metadata)
    return pa.Table.from_arrays(list(columns.values()), schema=schema)


def without_columns(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Arrow's `drop_columns` copies the schema for each name."""
    gone = set(names)
    return table.select([n for n, name in enumerate(table.column_names) if name not in gone])


def row_at(table: pa.Table, index: int) -> dict[str, Any]:
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: column[index].as_py() for name, column in columns}


class _OnColumns(Described, Declaring):
    _uses: tuple[str, ...] = ()
    _computations: Mapping[str, Computation] = {}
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
        batch = with_columns(item, self._uses, self._computations.values())
        kind = UnknownRows if isinstance(batch, UnknownRows) else Batch
        return kind(change(batch.table))


class TableStep(_OnColumns, BaseProcessor[TableLike, Batch]):
    """A step that no single row can fail."""

    @abstractmethod
    def _apply_to_table(self, table: pa.Table) -> pa.Table: ...

    def traits(self) -> Traits:
        return Traits(stateless=True, parallel=True)

    def process(self, item: TableLike, /) -> Batch:
        return self._changed_batch(item, self._apply_to_table)


class RejectingStep(_OnColumns, RunProcessor[TableLike, Batch]):
    """A step that can set aside the single rows that fail it."""

    def __init__(self, rejects: Rejects | None) -> None:
        self._rejects = require_rejects(rejects)

    @abstractmethod
    def _apply_to_table(self, table: pa.Table, set_aside: SetAside | None) -> pa.Table: ...

    def traits(self) -> Traits:
        return Traits(inner=[self._rejects], stateless=True, parallel=True, rejects_rows=True)

    def bind(self, run: Run, /) -> Callable[[TableLike], Batch]:
        set_aside_from = setting_aside(run, self, self._rejects)
        return lambda item: self._changed_batch(
            item, lambda table: self._apply_to_table(table, set_aside_from(table))
        )


def setting_aside(
    run: Run, step: object, rejects: Rejects | None
) -> Callable[[pa.Table], SetAside | None]:
    """To be called once with each table that `step` gets, so that its rows are numbered."""
    if rejects is None:
        return lambda table: None
    name = name_in_rejects(step, rejects)
    rows_seen, lock = run.tally(), threading.Lock()

    def for_table(table: pa.Table) -> SetAside:
        with lock:
            offset = rows_seen.count
            rows_seen.count += len(table)
        rejects.count(run, len(table))

        def set_aside(index: int, error: Exception, rules: Sequence[str]) -> None:
            row = row_at(table, index)
            rejects.send(run, row, error, step=name, position=offset + index, rules=rules)

        return set_aside

    return for_table


def compute_in_turn(
    computations: Mapping[str, Computation], table: pa.Table, set_aside: SetAside | None
) -> tuple[dict[str, Any], Collection[int]]:
    """Whole columns, of which each may read the earlier ones, and the rows that were set aside.

    Those rows go in their order, each at its first failure, and are null from then on.
    """
    columns: dict[str, Any] = {}
    failed: set[int] = set()
    waiting: list[tuple[int, Exception]] = []
    good = None
    origins: Sequence[int] = range(len(table))  # where each row that is still good is in `table`

    def send(up_to: int) -> None:
        while set_aside and waiting and waiting[0][0] <= up_to:
            set_aside(*heappop(waiting), ())

    def reject(index: int, error: Exception) -> None:
        failed.add(origins[index])
        heappush(waiting, (origins[index], error))
        if len(columns) == len(computations) - 1:  # until then, an earlier row may still fail
            send(origins[index])

    for name, computation in computations.items():
        read = {n: columns[n] if n in columns else table.column(n) for n in computation.columns}
        rows = pa.table(read) if read else table
        if set_aside is None:
            columns[name] = computation.of(rows)
            continue
        column = computation.of_good_rows(rows if good is None else rows.filter(good), reject)
        if len(origins) + len(failed) > len(table):
            good = all_but(failed, len(table))
            origins = pc.indices_nonzero(good).to_pylist()
        if good is not None:
            column = interleave(good, whole(column), pa.nulls(len(failed), column.type))
        columns[name] = column
    send(len(table))
    return columns, failed
