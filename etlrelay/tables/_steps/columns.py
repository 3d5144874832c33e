"""Table steps that turn each batch into one batch."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa
from more_itertools import duplicates_everseen

from etlrelay.core._contracts import Declaring
from etlrelay.core._describe import Described, describe
from etlrelay.core._kinds import Kind, kind_of
from etlrelay.core._lift import is_function
from etlrelay.core._operator import BaseProcessor
from etlrelay.core._wanted import Wanted
from etlrelay.tables._expr.tree import Expr, literal
from etlrelay.tables._values.batch import Batch, TableLike, UnknownRows, as_batch, name_the_row
from etlrelay.tables._values.cast import cast_column
from etlrelay.tables._values.convert import to_column, to_python
from etlrelay.tables._values.detach import IMMUTABLE, detached
from etlrelay.tables._values.types import SchemaLike, require_columns, spell, to_schema

_IF_LATE = "If only later rows have it, name it in the reader's types=, or in rows(fn, schema=). "
_IF_ROW = "A function's parameters name columns; for the whole row, use rows(fn). "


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


def require_names(step: str, names: Iterable[object]) -> tuple[str, ...]:
    checked = []
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{step} takes column names, each as text, not {describe(name)}")
        checked.append(name)
    for name in duplicates_everseen(checked):
        raise ValueError(f"{step} names {name!r} twice")
    return tuple(checked)


class TableStep(Described, Declaring, BaseProcessor[TableLike, Batch]):
    _uses: tuple[str, ...] = ()

    @abstractmethod
    def _apply(self, table: pa.Table) -> pa.Table: ...

    def process(self, item: TableLike, /) -> Batch:
        batch = with_columns(item, self._uses)
        kind = UnknownRows if isinstance(batch, UnknownRows) else Batch
        return kind(self._apply(batch.table))

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._uses)


class _ColumnFunction:
    """A function whose parameters name columns. Those with defaults keep their defaults."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        required = [p for p in parameters if p.default is p.empty]
        if kind_of(function) is not Kind.FUNCTION or any(
            p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in required
        ):
            raise TypeError(
                f"{describe(function)} must be a plain function whose parameters are column "
                "names, as in `lambda origin, dest: ...`. For whole rows, use rows(fn)."
            )
        self._function = function
        self._columns = tuple(p.name for p in required)

    def values(self, table: pa.Table) -> list[Any]:
        function = self._function
        columns = [to_python(table.column(name)) for name in self._columns]
        unseen = [iter(column) for column in columns]
        arguments = zip(*unseen, strict=True) if columns else [()] * len(table)
        # Not `map`, which would take the function's StopIteration for the end of the rows.
        # The usual cases are written out, because a call with * takes twice as long.
        if len(columns) == 1:
            results = (function(value) for value in unseen[0])
        elif len(columns) == 2:
            results = (function(first, second) for first, second in arguments)
        else:
            results = (function(*row) for row in arguments)
        try:
            return [value if type(value) in IMMUTABLE else detached(value) for value in results]
        except Exception as error:
            if columns:
                name_the_row(error, table.select(self._columns), unseen[0])
            raise


class Where(TableStep):
    """Keep the rows where `condition` is true. A null condition is not true.

    >>> from etlrelay import col
    >>> Where(col("n") > 1).process(Batch.from_rows([{"n": 1}, {"n": 2}])).rows()
    [{'n': 2}]
    """

    def __init__(self, condition: Expr | Callable[..., object]) -> None:
        if not isinstance(condition, Expr) and not is_function(condition):
            raise TypeError(
                "Where takes col(...) expressions or a function of column names, "
                f"not {describe(condition)}"
            )
        self._condition = condition if isinstance(condition, Expr) else _ColumnFunction(condition)
        self._uses = tuple(sorted(self._condition._columns))

    def _apply(self, table: pa.Table) -> pa.Table:
        if isinstance(self._condition, _ColumnFunction):
            return table.filter(pa.array(map(bool, self._condition.values(table)), pa.bool_()))
        mask = self._condition._evaluate(table)
        if mask.type not in (pa.bool_(), pa.null()):
            raise TypeError(
                f"Where needs true or false, but {self._condition!r} is {spell(mask.type)}. "
                "Compare it with something."
            )
        return table.filter(mask.cast(pa.bool_()))


class Derive(TableStep):
    """Add or replace columns, in order, from expressions, functions of columns or constants.

    >>> from etlrelay import col
    >>> derive = Derive(half=col("n") / 2, label=lambda n, half: f"{half} of {n}")
    >>> derive.process(Batch.from_rows([{"n": 7}])).rows()
    [{'n': 7, 'half': 3.5, 'label': '3.5 of 7'}]
    """

    def __init__(self, /, **columns: object) -> None:
        self._values = {
            name: _ColumnFunction(value) if callable(value) else literal(value)
            for name, value in columns.items()
        }
        self._uses = tuple(sorted(self.needs(Wanted(frozenset())).columns or ()))

    def needs(self, later: Wanted, /) -> Wanted:
        columns = later.columns
        for name, value in reversed(self._values.items()):
            columns = None if columns is None else (columns - {name}).union(value._columns)
        return Wanted(columns)

    def _apply(self, table: pa.Table) -> pa.Table:
        for name, value in self._values.items():
            if isinstance(value, _ColumnFunction):
                column = to_column(value.values(table), name)
            elif isinstance(column := value._evaluate(table), pa.Scalar):
                column = pa.repeat(column, len(table))
            table = _put(table, name, column)
        return table


def _put(table: pa.Table, name: str, column: Any) -> pa.Table:
    index = table.schema.get_field_index(name)
    return table.append_column(name, column) if index < 0 else table.set_column(index, name, column)


class Select(TableStep):
    """Keep these columns, in this order. A file source then converts no others.

    >>> Select("b").process(Batch.from_rows([{"a": 1, "b": 2}])).rows()
    [{'b': 2}]
    """

    def __init__(self, *names: str) -> None:
        if not names:
            raise ValueError("Select needs at least one column")
        self._uses = require_names("Select", names)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(frozenset(self._uses))

    def _apply(self, table: pa.Table) -> pa.Table:
        return table.select(self._uses)


class Drop(TableStep):
    """Remove these columns.

    >>> Drop("b").process(Batch.from_rows([{"a": 1, "b": 2}])).rows()
    [{'a': 1}]
    """

    def __init__(self, *names: str) -> None:
        self._uses = require_names("Drop", names)

    def _apply(self, table: pa.Table) -> pa.Table:
        if len(table) and table.num_columns == len(self._uses):
            raise ValueError(f"{self!r} would leave no column to hold the rows")
        return table.drop_columns(list(self._uses))

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._uses) if later.columns else Wanted()


class Rename(TableStep):
    """Rename columns, from each key of `mapping` to its value.

    >>> Rename({"a": "b"}).process(Batch.from_rows([{"a": 1}])).rows()
    [{'b': 1}]
    """

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self._uses = require_names("Rename", mapping)
        self._mapping = dict(
            zip(self._uses, require_names("Rename", mapping.values()), strict=True)
        )

    def needs(self, later: Wanted, /) -> Wanted:
        kept = later.columns and later.columns.difference(self._mapping.values())
        return Wanted(kept).every_row(also=self._uses)

    def _apply(self, table: pa.Table) -> pa.Table:
        return table.rename_columns([self._mapping.get(name, name) for name in table.column_names])


class Cast(TableStep):
    """Change the types of columns. A value that would not survive is an error.

    >>> Cast({"n": int}).process(Batch.from_rows([{"n": "7"}])).rows()
    [{'n': 7}]
    """

    def __init__(self, mapping: SchemaLike) -> None:
        self._schema = to_schema(mapping)
        self._uses = tuple(self._schema.names)

    def _apply(self, table: pa.Table) -> pa.Table:
        for field in self._schema:
            table = _put(table, field.name, cast_column(table[field.name], field.type, field.name))
        return table
