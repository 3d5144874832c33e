"""Working on rows as dicts."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import repeat
from operator import is_, length_hint
from typing import Any, overload

import pyarrow as pa
from more_itertools import flatten
from toolz import valfilter, valmap

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import EVERYTHING, InRun, Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_count
from etlrelay.core.functions import named_like
from etlrelay.core.kinds import Kind, cannot_take, kind_of
from etlrelay.core.lift import Adapter, is_function
from etlrelay.core.operator import BaseProcessor, BaseStage
from etlrelay.core.plan import Role
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.runtime.remote import Raised, guarded
from etlrelay.stages.pipe.rowwise import Outcomes, Rowwise, SetAside
from etlrelay.tables.steps.functions import texts_in
from etlrelay.tables.values.absent import feeds_an_upsert, refuse_absent_keys, without_gaps
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch, name_the_row
from etlrelay.tables.values.convert import table_of, to_column, to_python, to_table
from etlrelay.tables.values.detach import cannot_change
from etlrelay.tables.values.dicts import to_columns, to_dicts
from etlrelay.tables.values.types import SchemaLike, optional_schema
from etlrelay.tables.values.widening import RowLike, as_row

Row = dict[str, Any]
RowFunction = Callable[[Row], RowLike | Iterator[RowLike]]
RowsStep = BaseProcessor[TableLike, Batch]
RowsStage = BaseStage[TableLike, Batch]
# A stretch of a column: Python values, or the input's own array if the function left it alone.
Part = Any

# Few enough that the dicts stay in the processor's cache, and under the collector's threshold.
_ROWS_AT_ONCE = 512


class _RowFunction(Adapter, InRun, Rowwise):
    lifter = "rows"

    def __init__(
        self, function: RowFunction, /, schema: SchemaLike | None, rejects: Rejects | None
    ) -> None:
        options = valfilter(lambda value: value is not None, {"schema": schema, "rejects": rejects})
        super().__init__(function, **options)
        self.name = describe(function)
        self._schema = optional_schema(schema)
        self.rejects = require_rejects(rejects)
        kind = kind_of(function) if is_function(function) else None
        if kind not in (Kind.FUNCTION, Kind.GENERATOR) or cannot_take(function, 1):
            raise TypeError(
                f"rows() takes a function or a generator function of one row, not {self.name}. "
                "For async work, use ToRows() | Pipe(fn)."
            )
        self._yields = kind is Kind.GENERATOR

    def _results(self, row: Row) -> list[Any]:
        result = self.target(row)
        return list(map(as_row, result if self._yields else [result]))

    def row_function(self) -> Callable[[Row], list[Any]]:
        return _Rows(self.target, None, None)._results  # without the rejects, which stay here

    def rebuild(self, item: TableLike, outcomes: Outcomes, set_aside: SetAside, run: Run) -> Batch:
        batch = as_batch(item)

        def apply(start: int, rows: list[Row]) -> list[Any]:
            results, originals = [], None
            with closing(outcomes(rows)) as each:
                for index, outcome in enumerate(each):
                    if not isinstance(outcome, Raised):
                        results += outcome
                        continue
                    originals = originals or Batch(batch.table.slice(start, len(rows))).rows()
                    try:
                        set_aside(start + index, originals[index], outcome.error)
                    except Exception as error:
                        name_the_row(
                            error, batch.table, start + index, texts_in(self.target, error)
                        )
                        raise
            return results

        return self._convert(batch, apply, updates=feeds_an_upsert(run))

    def _convert(
        self, batch: Batch, apply: Callable[[int, list[Row]], list[Any]], *, updates: bool
    ) -> Batch:
        table = (without_gaps(batch) if updates else batch).table
        after: dict[str, list[Part]] = {}
        size, sparsest = 0, list[Row]()  # the row with the fewest keys, of each piece
        for start in range(0, len(table), _ROWS_AT_ONCE):
            piece = table.slice(start, _ROWS_AT_ONCE)
            given = dict(zip(piece.column_names, piece.columns, strict=True))
            before = valmap(to_python, given)
            results = apply(start, to_dicts(list(before), list(before.values())))
            found: dict[str, Part] = self._columns_of(results)
            for name in found.keys() & given.keys() if self._schema is None else ():
                if _untouched(found[name], before[name], given[name].type):
                    found[name] = given[name]
            after |= {name: [[None] * size] if size else [] for name in found if name not in after}
            for name, parts in after.items():
                parts.append(found.get(name) or [None] * len(results))
            size += len(results)
            sparsest += [min(results, key=len)] if updates and results else []
        if self._schema is None:
            refuse_absent_keys(sparsest, after, f"ToRows() | Pipe({self.name})")
        if self._schema is not None or (size and not after):
            return Batch(table_of(valmap(_values, after), size, self._schema))
        if not size:
            return UnknownRows(table.slice(0, 0))
        return Batch(pa.table({name: _column(name, parts, table) for name, parts in after.items()}))

    def _columns_of(self, results: list[Any]) -> dict[str, list[Any]]:
        if any(map(is_, results, repeat(None))):
            raise TypeError(
                f"{self.name} gave None for a row. Return the row; to drop rows, "
                "use Where(...) or a generator function."
            )
        return to_columns(results)


def _untouched(values: Sequence[Any], before: Sequence[Any], kind: pa.DataType) -> bool:
    # Lists and dicts may have been changed in place, so for them identity proves nothing.
    flat = not pa.types.is_nested(getattr(kind, "storage_type", kind))
    return flat and len(values) == len(before) and all(map(is_, values, before))


def _values(parts: list[Part]) -> list[Any]:
    return list(flatten(to_python(p) if isinstance(p, pa.ChunkedArray) else p for p in parts))


def _column(name: str, parts: list[Part], table: pa.Table) -> Any:
    if table.schema.get_field_index(name) < 0:
        return to_column(_values(parts), name)
    column = table[name]
    if sum(len(part) for part in parts if isinstance(part, pa.ChunkedArray)) == len(column):
        return column
    return to_column(_values(parts), name, column.type)


class _Rows(_RowFunction):
    def traits(self) -> Traits:
        return Traits(stateless=True, parallel=True, rejects_rows=True)

    def bind(self, run: Run, /) -> Callable[[TableLike], Batch]:
        return partial(self._process, updates=feeds_an_upsert(run))

    def _process(self, item: TableLike, *, updates: bool) -> Batch:
        batch = as_batch(item)
        return self._convert(batch, partial(self._apply, batch), updates=updates)

    def _apply(self, batch: Batch, start: int, rows: list[Row]) -> list[Any]:
        function, unseen = self.target, iter(rows)
        try:
            if self._yields:
                return [as_row(result) for row in unseen for result in function(row)]
            return [
                row
                if (result := function(row)) is row and cannot_change(row.values())
                else as_row(result)
                for row in unseen
            ]
        except Exception as error:
            index = start + len(rows) - length_hint(unseen) - 1
            name_the_row(error, batch.table, index, texts_in(function, error))
            raise


class _RejectingRows(_RowFunction):
    rejects: Rejects

    def traits(self) -> Traits:
        return Traits(inner=[self.rejects], stateless=True, parallel=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return EVERYTHING  # and, unlike most stages, it counts no batches

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        rows_seen = run.tally()

        def outcomes(rows: list[Row]) -> Generator[Any, None, None]:
            return (guarded(self._results, row) for row in rows)

        def set_aside(index: int, row: Row, error: Any) -> None:
            self.rejects.send(run, row, error, step=self.name, position=rows_seen.count + index)

        for batch in map(as_batch, items):
            rebuilt = self.rebuild(batch, outcomes, set_aside, run)
            rows_seen.count += len(batch)
            self.rejects.count(run, len(batch))
            yield rebuilt


@overload
def rows(fn: RowFunction, /, *, schema: SchemaLike | None = None) -> RowsStep: ...
@overload
def rows(
    fn: RowFunction, /, *, schema: SchemaLike | None = None, rejects: Rejects | None
) -> RowsStage: ...
@overload
def rows(*, schema: SchemaLike | None = None) -> Callable[[RowFunction], RowsStep]: ...
@overload
def rows(
    *, schema: SchemaLike | None = None, rejects: Rejects | None
) -> Callable[[RowFunction], RowsStage]: ...
def rows(
    fn: RowFunction | None = None,
    /,
    *,
    schema: SchemaLike | None = None,
    rejects: Rejects | None = None,
) -> Any:
    """A step that calls `fn` with each row as a dict. A generator yields any number of rows.

    A row that it gives is a dict, a dataclass or a named tuple. `schema` fixes the output's
    columns, converted as by `Cast`, also for a result with no rows. Without one, rows with unlike
    keys are an error before an upsert. The note on an exception shows the row's columns that `fn`
    names, but not the value of one named like a secret.

    >>> @rows
    ... def shout(row):
    ...     return {**row, "name": row["name"].upper()}
    >>> shout.process(Batch.from_rows([{"name": "a", "n": 1}])).rows()
    [{'name': 'A', 'n': 1}]
    """
    if fn is None:
        return partial(rows, schema=schema, rejects=rejects)
    if rejects is None:
        return named_like(fn, Role.PROCESSOR, _Rows(fn, schema, rejects))
    return named_like(fn, Role.STAGE, _RejectingRows(fn, schema, rejects))


class ToRows(Described, ItemStage[TableLike, Row]):
    """Turn a stream of batches into a stream of dicts.

    >>> list(ToRows().stream([Batch.from_rows([{"a": 1}, {"a": 2}])]))
    [{'a': 1}, {'a': 2}]
    """

    def traits(self) -> Traits:
        return Traits(stateless=True, parallel=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return EVERYTHING  # and, unlike most stages, it counts no batches

    def feeder(self, run: Run, /) -> Feeder:
        if feeds_an_upsert(run):
            return Feeder(lambda item: without_gaps(as_batch(item)).rows())
        return Feeder(lambda item: as_batch(item).rows())


class ToBatches(Described, ItemStage[RowLike, Batch]):
    """Turn a stream of dicts, dataclasses or named tuples into batches of `size` rows.

    >>> [len(batch) for batch in ToBatches(2).stream([{"a": 1}] * 3)]
    [2, 1]
    """

    def __init__(self, size: int) -> None:
        self._size = require_count("size", size)

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def feeder(self, run: Run, /) -> Feeder:
        waiting: list[Row] = []
        known: dict[str, pa.DataType] = {}
        updates = feeds_an_upsert(run)

        def feed(item: RowLike) -> Iterable[Batch]:
            waiting.append(as_row(item))
            return flush() if len(waiting) == self._size else ()

        def flush() -> Iterable[Batch]:
            if not waiting:
                return ()
            table = to_table(waiting)
            if updates:
                names = {*known, *table.column_names}
                refuse_absent_keys(waiting, names, "leave out ToBatches")
            waiting.clear()
            # A key that no row of this chunk has must not make its column vanish.
            columns = {name: pa.nulls(len(table), kind) for name, kind in known.items()}
            table = pa.table(columns | dict(zip(table.column_names, table.columns, strict=True)))
            known.update(zip(table.column_names, table.schema.types, strict=True))
            return (Batch(table),)

        return Feeder(feed, flush)
