"""How sinks' rows get into their tables."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import duplicates_everseen, peekable

from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.open_results import OpenResults
from etlrelay.connectors.sql.presence import Presence
from etlrelay.connectors.sql.tables import Column, Destination, Group
from etlrelay.connectors.sql.tokens import Token
from etlrelay.core.errors import blaming, did_you_mean
from etlrelay.ext import Spool, row_groups
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.types import is_text, plain, spell

_LOADING = "while loading the rows"
# An upsert in bulk takes a temporary table, which costs time, and a lock until the commit.
_FEWEST_IN_BULK, _MOST_BULKS = 20, 200


def load_all(
    dialect: Dialect, loads: list["Load"], token: Token | None, reads: OpenResults | None = None
) -> bool:
    """Do all but commit. False if `token` turns out to be committed already.

    `reads` is given if the run's source goes on after this commit.
    """
    dialect.begin([load.table for load in loads])
    for load in loads:
        with blaming(load.label, _LOADING):
            load.shape(dialect, reads)
    if token is not None and not token.claim(dialect.connection):
        return False
    loads = parents_first(dialect, loads)
    replacing = [load for load in reversed(loads) if load.table.mode == "replace"]
    for load in replacing:
        with blaming(load.label, _LOADING):
            load.clear(dialect, [each.table for each in replacing])
    # Rows that go may hold unique values that new rows want. But a parent's must wait for the rows
    # that refer to them.
    last = [
        load for load in loads if load.table.within is not None and _is_parent(dialect, load, loads)
    ]
    for load in loads:
        with blaming(load.label, _LOADING):
            if load not in last:
                load.prune(dialect)
            load.fill(dialect)
    for load in reversed(last):
        with blaming(load.label, _LOADING):
            load.prune(dialect)
    dialect.check_deferred()
    return True


def _is_parent(dialect: Dialect, load: "Load", loads: list["Load"]) -> bool:
    table = dialect.resolved(load.table)
    return any(table in dialect.parents(dialect.resolved(each.table)) for each in loads)


def parents_first(dialect: Dialect, loads: list["Load"]) -> list["Load"]:
    """`loads` in their own order, but each after those whose tables its foreign keys refer to."""
    if len({load.table for load in loads}) < 2:
        return loads
    names = {load: dialect.resolved(load.table) for load in loads}
    written = set(names.values())
    above = {table: written.intersection(dialect.parents(table)) for table in written}
    for middle in written:
        for ancestors in above.values():
            if middle in ancestors:
                ancestors |= above[middle]
    # Tables that refer to each other in a circle have no order but the pipeline's.
    before = {table: {up for up in above[table] if table not in above[up]} for table in written}
    ordered, left = [], list(loads)
    while left:
        waiting = {names[load] for load in left}
        ordered.append(next(load for load in left if before[names[load]].isdisjoint(waiting)))
        left.remove(ordered[-1])
    return ordered


@dataclass(eq=False)
class Load:
    """One sink's rows. Only `shape` does DDL, because MySQL commits at each DDL statement."""

    table: Destination
    rows: Spool
    label: str
    path: Path | None = None  # of `rows`, if a checkpoint saves them
    presence: Presence = field(default_factory=Presence)
    _into: Destination | None = field(default=None, init=False)

    def shape(self, dialect: Dialect, reads: OpenResults | None) -> None:
        """Create the table, or give it the rows' columns, as far as the options allow."""
        table, names = self.table, self.rows.schema.names
        if (twice := next(duplicates_everseen(names, dialect.folded), None)) is not None:
            raise ValueError(f"two columns are named {twice!r} but for their case; Rename one")
        existing = dialect.columns(table)
        self._require_one_reading(dialect, exists=existing is not None)
        known = {dialect.folded(column.name): column for column in existing or ()}
        missing = [name for name in names if dialect.folded(name) not in known]
        self._into = table
        if existing is None and not (names and set(table.keys) <= set(names)):
            self._into = None  # there are no rows, and nothing to make a table from
            return
        if reads is not None and not dialect.can_leave_untyped:
            self._require_types(missing)
        if existing is None:
            dialect.create(table, self._new_columns(dialect, names))
        elif missing and table.add_columns:
            with _altering(dialect, reads):
                for column in self._new_columns(dialect, missing):
                    dialect.add_column(table, column)
        elif missing and table.mode == "replace" and dialect.is_bare(table):
            with _altering(dialect, reads):
                self._into = dialect.remake(table, self._new_columns(dialect, names))
            return
        elif missing:
            raise ValueError(
                f"the table {table} has no column {missing[0]!r}."
                f"{did_you_mean(missing[0], [column.name for column in existing])} "
                "Pass add_columns=True to add it, or Drop or Rename it."
            )
        for name, kind in zip(names, map(plain, self.rows.schema.types), strict=True):
            found, needs_type = (
                known.get(dialect.folded(name)),
                kind != pa.null() and not is_text(kind),
            )
            if (
                needs_type
                and found
                and found.is_untyped
                and not dialect.has_values(table, found.name)
            ):
                with _altering(dialect, reads):
                    dialect.give_type(table, dialect.new_column(found.name, kind, table))

    def _require_one_reading(self, dialect: Dialect, *, exists: bool) -> None:
        """A dot in a name is more often meant to part it from its schema."""
        schema, dot, name = self.table.name.partition(".")
        if not dot or self.table.schema is not None:
            return
        if sa.inspect(dialect.connection).has_schema(schema) and (
            not exists or dialect.columns(Destination(schema, name)) is not None
        ):
            literal = (dialect.resolved(self.table).schema, self.table.name)
            raise ValueError(
                f"{self.table} is one name with a dot in it. For the table {name!r} in the schema "
                f"{schema!r}, pass {(schema, name)!r}. If the dot is meant, pass {literal!r}."
            )

    def _require_types(self, names: list[str]) -> None:
        for name in names:
            if self.rows.schema.field(name).type == pa.null():
                raise ValueError(
                    f"column {name!r} has only nulls so far, so its type is not known. Cast it to "
                    "the type that later rows will have, or create the column first."
                )

    def _new_columns(self, dialect: Dialect, names: list[str]) -> list[sa.Column[Any]]:
        for name in (self.table.name, *names):
            if len(name.encode()) > (limit := dialect.connection.dialect.max_identifier_length):
                raise ValueError(f"the database would cut the name {name!r} to {limit} bytes")
        return [dialect.new_column(name, self._kind(dialect, name), self.table) for name in names]

    def _kind(self, dialect: Dialect, name: str) -> pa.DataType:
        kind = plain(self.rows.schema.field(name).type)
        return dialect.kind_to_store(kind, (rows[name] for rows in self.rows))

    def clear(self, dialect: Dialect, replaced: list[Destination]) -> None:
        """Delete the old rows. `replaced` are the tables that this transaction empties."""
        if (table := self._into) is None:
            return
        for child, column in dialect.children(table):
            is_replaced = dialect.resolved(child) in map(dialect.resolved, replaced)
            if not is_replaced and dialect.has_values(child, column):
                raise ValueError(
                    f"mode='replace' would delete the rows of {table}, and ON DELETE would then "
                    f"change the rows of {child.name!r} that refer to them. Use mode='upsert'."
                )
        dialect.execute(f"DELETE FROM {dialect.own_rows(table)}")

    def prune(self, dialect: Dialect) -> None:
        """For a sync: delete the rows whose keys did not come."""
        table = self._into
        if table is None or table.within is None or not self.rows.rows:
            return
        columns, stored = self._columns(dialect, table), dialect.qualified(table)
        conditions: list[str] = []
        with ExitStack() as stack:
            for test, names in ("NOT EXISTS", table.keys), ("EXISTS", table.within):
                if names:
                    groups = self._groups(dialect, {name: columns[name] for name in names})
                    groups = _with_keys(groups, names)
                    name = f"_etlrelay_brought_{len(conditions)}"
                    came = stack.enter_context(dialect.listing(table, name, list(names), groups))
                    same = (f"{stored}.{each} = came.{each}" for each in map(dialect.quote, names))
                    conditions.append(
                        f"{test} (SELECT 1 FROM {came} came WHERE {' AND '.join(same)})"
                    )
            dialect.execute(
                f"DELETE FROM {dialect.own_rows(table)} WHERE {' AND '.join(conditions)}"
            )

    def _columns(self, dialect: Dialect, table: Destination) -> dict[str, Column]:
        by_name = {dialect.folded(column.name): column for column in dialect.columns(table) or ()}
        return {name: by_name[dialect.folded(name)] for name in self.rows.schema.names}

    def fill(self, dialect: Dialect) -> None:
        table, schema = self._into, self.rows.schema
        if table is None or not self.rows.rows:
            return
        columns = self._columns(dialect, table)
        if table.mode == "upsert":
            self._require_order(dialect, columns)
            if self.presence.varies:
                dialect.upsert(table, schema, [])  # which checks that the key is unique
        groups = peekable(self._groups(dialect, columns))
        for names, count in self._stretches(columns):
            parts: Iterable[Group] = (
                Group(start, rows.select(names)) for start, rows in _take(groups, count)
            )
            if table.within:
                parts = _with_keys(parts, table.keys)
            is_few = count < max(_FEWEST_IN_BULK, self.rows.rows / _MOST_BULKS)
            if table.mode != "upsert":
                dialect.insert(table, names, parts)
            else:
                upsert = dialect.upsert_few if is_few and self.presence.varies else dialect.upsert
                upsert(table, pa.schema(map(schema.field, names)), parts)

    def _stretches(self, columns: dict[str, Column]) -> Iterator[tuple[list[str], int]]:
        """The columns to write for so many rows at a time. The others keep or get their own."""
        if not self.presence.varies:
            yield list(columns), self.rows.rows
            return
        table = self.table
        if table.mode == "upsert":
            always = {*table.keys, table.newer}
        else:
            always = {name for name, column in columns.items() if not column.has_default}
        stretches = (
            ([name for name in columns if name in present or name in always], count)
            for present, count in self.presence
        )
        for names, same in groupby(stretches, itemgetter(0)):
            if not names:
                raise ValueError("a row has no keys; filter such rows out")
            yield names, sum(count for _, count in same)

    def _require_order(self, dialect: Dialect, columns: dict[str, Column]) -> None:
        if (name := self.table.newer) is None:
            return
        kind = plain(self.rows.schema.field(name).type)
        sorts_as_text = is_text(kind) or kind == pa.null() or dialect.compares_values_in_text
        if columns[name].is_text and not sorts_as_text:
            raise ValueError(
                f"newer={name!r} is {spell(kind)} in the rows but text in the table, "
                "where it would not compare rightly. Change the column's type in the table."
            )

    def _groups(self, dialect: Dialect, columns: dict[str, Column]) -> Iterator[Group]:
        start, names = 0, list(columns)
        for rows in row_groups(self.rows):
            arrays = (
                whole(column.cast(plain(column.type))) for column in rows.select(names).columns
            )
            targets = (column.type for column in columns.values())
            yield Group(start, pa.table(list(map(dialect.fit, arrays, names, targets)), names))
            start += len(rows)


@contextmanager
def _altering(dialect: Dialect, reads: OpenResults | None) -> Iterator[None]:
    """Altering a table waits for all who read it: perhaps for this run's own source."""
    if reads is not None:
        reads.release(type(dialect))
        dialect.limit_waits()  # for a source that is not ours
    try:
        yield
    except sa.exc.OperationalError as error:
        if reads is not None and "timeout" in str(error.orig):
            error.add_detail(
                "if the run's own source is reading the table, change its columns before the run"
            )
        raise


def _with_keys(groups: Iterable[Group], keys: Iterable[str]) -> Iterator[Group]:
    """Without the rows that stand for an empty group."""
    for start, rows in groups:
        for key in keys:
            rows = rows.filter(rows[key].is_valid())
        if len(rows):
            yield Group(start, rows)


def _take(groups: "peekable[Group]", count: int) -> Iterable[Group]:
    while count:
        start, rows = next(groups)
        if len(rows) > count:
            groups.prepend(Group(start + count, rows.slice(count)))
        yield Group(start, rows := rows.slice(0, count))
        count -= len(rows)
