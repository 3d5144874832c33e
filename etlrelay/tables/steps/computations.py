"""The ways in which a step computes a column, and finds the rows on which that fails."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import length_hint
from typing import Any

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.core.lift import is_function
from etlrelay.tables.expr.conditions import may_be_true, may_fail_on_a_row
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.faults import Faults, all_but, tolerantly
from etlrelay.tables.expr.node import brief, refuse_aggregates
from etlrelay.tables.expr.tree import Expr, literal
from etlrelay.tables.steps.functions import columns_named_by, if_meant_for_rows
from etlrelay.tables.values.batch import name_the_row
from etlrelay.tables.values.cast import cast_column
from etlrelay.tables.values.constants import booleans
from etlrelay.tables.values.convert import to_column, to_python
from etlrelay.tables.values.detach import IMMUTABLE, detached
from etlrelay.tables.values.types import plain, spell

# Is told the index of each row that fails, in order, and its error.
Reject = Callable[[int, Exception], None]

IF_LATE = "If only later rows have it, name it in the reader's types=, or in rows(fn, schema=). "


def without(rows: Any, indices: Collection[int]) -> Any:
    """A table or a column without the rows at `indices`."""
    return rows.filter(all_but(indices, len(rows))) if indices else rows


class Computation(ABC):
    columns: tuple[str, ...]
    may_fail = True

    @abstractmethod
    def of(self, table: pa.Table) -> Any:
        """A value for each row."""

    @abstractmethod
    def of_good_rows(self, table: pa.Table, reject: Reject) -> Any:
        """A value for each row but those that it passes to `reject`."""

    def if_missing(self, name: str, present: Sequence[str]) -> str | None:
        """Any advice of its own for a table that lacks the column `name`."""
        return None


def _rejecting(column: Any, faults: Faults, reject: Reject) -> Any:
    for index in sorted(faults):
        reject(index, faults[index])
    return without(column, faults)


class Casting(Computation):
    def __init__(self, field: pa.Field) -> None:
        self._name, self._type, self.columns = field.name, field.type, (field.name,)

    def of(self, table: pa.Table) -> Any:
        return self._cast([table[self._name]])

    def of_good_rows(self, table: pa.Table, reject: Reject) -> Any:
        return _rejecting(*tolerantly(self._cast, [table[self._name]]), reject)

    def _cast(self, columns: Sequence[Any]) -> Any:
        return cast_column(columns[0], self._type, self._name)


class Evaluation(Computation):
    def __init__(self, step: str, expression: Expr) -> None:
        refuse_aggregates(expression, step)
        self.expression, self._step = expression, step
        self.columns = tuple(sorted(expression.columns))
        self.may_fail = may_fail_on_a_row(expression)

    def __repr__(self) -> str:
        return brief(self.expression)

    def of(self, table: pa.Table, faults: Faults | None = None) -> Any:
        return evaluate(self.expression, table, faults=faults)

    def of_good_rows(self, table: pa.Table, reject: Reject) -> Any:
        faults: Faults = {}
        return _rejecting(self.of(table, faults), faults, reject)


class _Test(Evaluation):
    def of(self, table: pa.Table, faults: Faults | None = None) -> Any:
        mask = super().of(table, faults)
        if plain(mask.type) not in (pa.bool_(), pa.null()):
            raise TypeError(
                f"{self._step} needs true or false, but {self!r} is {spell(mask.type)}. "
                "Compare it with something."
            )
        return mask.cast(pa.bool_())


class _Calling(Computation):
    """A function whose parameters name columns. Those with defaults keep their defaults."""

    def __init__(self, function: Callable[..., Any], gather: Callable[[list[Any]], Any]) -> None:
        self._function, self._gather = function, gather
        self.columns = columns_named_by(function)

    def __repr__(self) -> str:
        return describe(self._function)

    def if_missing(self, name: str, present: Sequence[str]) -> str | None:
        if name not in self.columns:
            return None
        for_rows = len(self.columns) == 1 and if_meant_for_rows(self._function, name, present)
        return for_rows or f"A function's parameters name the columns that it gets. {IF_LATE}"

    def of(self, table: pa.Table) -> Any:
        function = self._function
        unseen = [iter(to_python(table.column(name))) for name in self.columns]
        arguments = zip(*unseen, strict=True) if unseen else [()] * len(table)
        # Not `map`, which would take the function's StopIteration for the end of the rows.
        # The usual cases are written out, because a call with * takes twice as long.
        if len(unseen) == 1:
            results = (function(value) for value in unseen[0])
        elif len(unseen) == 2:
            results = (function(first, second) for first, second in arguments)
        else:
            results = (function(*row) for row in arguments)
        try:
            values = [value if type(value) in IMMUTABLE else detached(value) for value in results]
        except Exception as error:
            if unseen:
                name_the_row(error, table, len(table) - length_hint(unseen[0]) - 1, self.columns)
            raise
        return self._gather(values)

    def of_good_rows(self, table: pa.Table, reject: Reject) -> Any:
        columns = [to_python(table.column(name)) for name in self.columns]
        values = []
        for index, row in enumerate(zip(*columns, strict=True) if columns else [()] * len(table)):
            try:
                values.append(detached(self._function(*row)))
            except Exception as error:
                reject(index, error)
        return self._gather(values)


def _truths(values: list[Any]) -> pa.Array:
    return booleans(map(bool, values))


def condition_for(step: str, condition: object) -> Computation:
    """What gives true, false or null for each row."""
    if isinstance(condition, Expr):
        test = _Test(step, condition)
        if not may_be_true(condition):
            raise TypeError(f"{step} needs true or false, not {test!r}. Compare it with something.")
        return test
    if callable(condition) and is_function(condition):
        return _Calling(condition, _truths)
    fix = "col('name').is_null() for `is None`" if condition is False else "col('name') > 0"
    raise TypeError(
        f"{step} takes col(...) expressions or a function of column names, "
        f"not {describe(condition)}. Write {fix}, or lambda name: ..."
    )


def value_for(name: str, value: object) -> Computation:
    """What gives the column `name` of `Derive`."""
    if isinstance(value, pa.DataType):
        raise TypeError(f"{value} is a type. Write Cast({{{name!r}: ...}}), or col(...).cast(...).")
    if callable(value):
        return _Calling(value, partial(to_column, name=name))
    return Evaluation("Derive", literal(value))
