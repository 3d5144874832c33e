"""The steps that pick rows, and that pick, name and compute columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import isfunction, signature
from pathlib import Path

import pyarrow as pa
from more_itertools import duplicates_everseen

from etlrelay.core.contracts import EVERYTHING, Wanted
from etlrelay.core.describe import describe
from etlrelay.core.kinds import cannot_take
from etlrelay.core.lift import is_function
from etlrelay.runtime.rejects import Rejects
from etlrelay.tables.expr.conditions import conditions_of
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.steps.base import (
    RejectingStep,
    SetAside,
    TableStep,
    compute_in_turn,
    passing_on,
    put,
    without_columns,
)
from etlrelay.tables.steps.computations import (
    Casting,
    Computation,
    condition_for,
    value_for,
    without,
)
from etlrelay.tables.values.gaps import gaps_in, with_gaps
from etlrelay.tables.values.types import SchemaLike, require_names, to_schema


class Where(RejectingStep):
    """Keep the rows where `condition` is true. A null condition is not true.

    `rejects` gets the rows on which the condition fails, not those on which it is false.

    >>> from etlrelay import Batch, col
    >>> Where(col("n") > 1).process(Batch.from_rows([{"n": 1}, {"n": 2}])).rows()
    [{'n': 2}]
    """

    _usage = "one condition, as in Where((col('a') == 1) & (col('b') > 2))"

    def __init__(
        self, condition: Expr | Callable[..., object], *, rejects: Rejects | None = None
    ) -> None:
        super().__init__(rejects)
        self._test = condition_for("Where", condition)
        self._uses, self._computations = self._test.columns, {"mask": self._test}
        self._conditions = conditions_of(condition) if isinstance(condition, Expr) else ()

    def needs(self, later: Wanted, /) -> Wanted:
        if self._rejects is not None:  # which gets whole rows, and their positions
            return EVERYTHING
        wanted = later.every_row(also=self._uses)
        if self._test.may_fail:
            return wanted
        return replace(wanted, conditions=self._conditions + later.conditions)

    def _apply_to_table(self, table: pa.Table, set_aside: SetAside | None) -> pa.Table:
        columns, _ = compute_in_turn(self._computations, table, set_aside)
        return table.filter(columns["mask"])  # which is null where a row failed


class _Assigning(RejectingStep):
    """Adds or replaces columns, in order."""

    def __init__(self, values: Mapping[str, Computation], rejects: Rejects | None) -> None:
        super().__init__(rejects)
        self._computations = values
        self._uses = tuple(sorted(self._read_for(frozenset())))

    def _read_for(self, wanted: frozenset[str]) -> frozenset[str]:
        columns = set(wanted)
        for name, value in reversed(list(self._computations.items())):
            columns.discard(name)
            columns.update(value.columns)
        return frozenset(columns)

    def needs(self, later: Wanted, /) -> Wanted:
        if self._rejects is not None:
            return EVERYTHING
        columns = None if later.columns is None else self._read_for(later.columns)
        if any(value.may_fail for value in self._computations.values()):
            return Wanted(columns)
        return passing_on(later, columns, but=self._computations)

    def _apply_to_table(self, table: pa.Table, set_aside: SetAside | None) -> pa.Table:
        columns, failed = compute_in_turn(self._computations, table, set_aside)
        return without(put(table, columns), failed)


class Derive(_Assigning):
    """Add or replace columns, in order, from expressions, functions of columns or constants.

    `rejects=Rejects(...)` gets the rows that fail. An expression or a function there is a column.

    A function's parameters name the columns that it gets. One with a default is not a column.

    >>> from etlrelay import Batch, col
    >>> derive = Derive(half=col("n") / 2, label=lambda n, half: f"{half} of {n}")
    >>> derive.process(Batch.from_rows([{"n": 7}])).rows()
    [{'n': 7, 'half': 3.5, 'label': '3.5 of 7'}]
    """

    _usage = "a name for each column, as in Derive(total=col('a') + 1), or Derive(**columns)"

    def __init__(self, /, **columns: object) -> None:
        rejects = columns.get("rejects")
        if isinstance(rejects, Rejects | None):
            columns.pop("rejects", None)
        elif not (isinstance(rejects, Expr) or isfunction(rejects)):
            sink = f"FileSink({describe(rejects)})" if isinstance(rejects, str | Path) else "sink"
            raise ValueError(
                f"rejects must be Rejects({sink}), not {describe(rejects)}. "
                "For a constant column of that name, write "
                "Derive(new=...) | Rename({'new': 'rejects'})."
            )
        values = {name: value_for(name, value) for name, value in columns.items()}
        super().__init__(values, rejects if isinstance(rejects, Rejects) else None)

    # Shown, but not declared: a column of that name would lose its place among the others.
    vars(__init__)["__signature__"] = signature(lambda self, /, *, rejects=None, **columns: None)


class Cast(_Assigning):
    """Change the types of columns. A value that would not survive is an error, or a reject.

    A number cannot be cast to a date or a time; see `col(...).from_epoch`.

    >>> from etlrelay import Batch
    >>> Cast({"n": int}).process(Batch.from_rows([{"n": "7"}])).rows()
    [{'n': 7}]
    """

    _usage = "the types by column, as in Cast({'n': int})"

    def __init__(self, mapping: SchemaLike, *, rejects: Rejects | None = None) -> None:
        if not isinstance(mapping, Mapping | pa.Schema):
            raise TypeError(f"Cast cannot take {describe(mapping)}. Write {self._usage}.")
        super().__init__({field.name: Casting(field) for field in to_schema(mapping)}, rejects)


class Select(TableStep):
    """Keep these columns, in this order. A file source then converts no others.

    >>> from etlrelay import Batch
    >>> Select("b").process(Batch.from_rows([{"a": 1, "b": 2}])).rows()
    [{'b': 2}]
    """

    _usage = "only names, as in Select('a', 'b'), after any Derive(...) or Rename(...)"

    def __init__(self, *names: str) -> None:
        if not names:
            raise ValueError("Select needs at least one column")
        self._uses = require_names("Select", names)

    def needs(self, later: Wanted, /) -> Wanted:
        kept = frozenset(self._uses)
        return passing_on(later, kept, but={each.column for each in later.conditions} - kept)

    def _apply_to_table(self, table: pa.Table) -> pa.Table:
        return table.select(self._uses)


class Drop(TableStep):
    """Remove these columns.

    >>> from etlrelay import Batch
    >>> Drop("b").process(Batch.from_rows([{"a": 1, "b": 2}])).rows()
    [{'a': 1}]
    """

    _usage = "only names, as in Drop('a', 'b')"

    def __init__(self, *names: str) -> None:
        self._uses = require_names("Drop", names)

    def needs(self, later: Wanted, /) -> Wanted:
        columns = later.columns.union(self._uses) if later.columns else None
        return passing_on(later, columns, but=self._uses)

    def _apply_to_table(self, table: pa.Table) -> pa.Table:
        if len(table) and table.num_columns == len(self._uses):
            raise ValueError(f"{self!r} would leave no column to hold the rows")
        return without_columns(table, self._uses)


class Rename(TableStep):
    """Rename columns, from each key of `mapping` to its value, or by a function of the name.

    >>> from etlrelay import Batch
    >>> (Rename({"a": "b"}) | Rename(str.upper)).process(Batch.from_rows([{"a": 1}])).rows()
    [{'B': 1}]
    """

    _usage = "Rename({'old': 'new'}), or a function of the name, as in Rename(str.lower)"

    def __init__(self, mapping: Mapping[str, str] | Callable[[str], str]) -> None:
        self._mapping: dict[str, str] = {}
        self._function = None
        if isinstance(mapping, Mapping):
            self._uses = require_names("the mapping of Rename", mapping)
            new_names = require_names("the mapping of Rename", mapping.values())
            self._mapping = dict(zip(self._uses, new_names, strict=True))
        elif is_function(mapping) and not cannot_take(mapping, 1):
            self._function = mapping
        else:
            raise TypeError(f"Rename cannot take {describe(mapping)}. Write {self._usage}.")

    def needs(self, later: Wanted, /) -> Wanted:
        if self._function is not None:  # which cannot be run backwards
            return passing_on(later, None, but={each.column for each in later.conditions})
        old = {new: name for name, new in self._mapping.items()}
        columns = None if later.columns is None else later.columns.difference(old).union(self._uses)
        wanted = passing_on(later, columns, but=self._mapping.keys() - old)
        renamed = (replace(c, column=old.get(c.column, c.column)) for c in wanted.conditions)
        return replace(wanted, conditions=tuple(renamed))

    def _new_name(self, name: str) -> str:
        if self._function is None:
            return self._mapping.get(name, name)
        if not isinstance(new := self._function(name), str):
            raise TypeError(
                f"{self!r} gave {describe(new)} for the column {name!r}. "
                "Return a name for every column, and the old one to keep it."
            )
        return new

    def _apply_to_table(self, table: pa.Table) -> pa.Table:
        names = [self._new_name(name) for name in table.column_names]
        for name in duplicates_everseen(names):
            old = [each for each, new in zip(table.column_names, names, strict=True) if new == name]
            raise ValueError(
                f"two columns are named {name!r} after {self!r}: {old[0]!r} and {old[1]!r}. "
                "Drop or Rename one of them first."
            )
        return with_gaps(table.rename_columns(names), map(self._new_name, gaps_in(table)))
