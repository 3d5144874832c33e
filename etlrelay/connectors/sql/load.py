"""One sink's rows: how they wait on disk, and how they get into their table."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import IO, Any

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import duplicates_everseen

from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.tables import Column, Destination, Group
from etlrelay.core.errors import did_you_mean, warn
from etlrelay.formats.spool import row_groups
from etlrelay.tables.values.cast import conform, whole
from etlrelay.tables.values.types import is_text, plain, spell

_MOST_ROWS = 65_536


class Rows:
    """Ever wider tables in a file, as one Arrow IPC stream for each schema."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.schema, self.count = pa.schema([]), 0

    @classmethod
    def saved_in(cls, file: IO[bytes]) -> "Rows":
        rows = cls(file)
        for stream in rows._streams():
            rows.schema = stream.schema
            for batch in stream:
                batch.validate(full=True)
                rows.count += len(batch)
        return rows

    def write(self, tables: Iterable[pa.Table]) -> None:
        for schema, same in groupby(tables, attrgetter("schema")):
            self.schema = schema
            with pa.ipc.new_stream(self._file, schema) as stream:
                for table in same:
                    stream.write_table(table, _MOST_ROWS)
                    self.count += len(table)
        self._file.flush()

    def _streams(self) -> Iterator[Any]:
        end = self._file.seek(0, 2)
        self._file.seek(0)
        while self._file.tell() < end:
            yield pa.ipc.open_stream(self._file)

    def __iter__(self) -> Iterator[pa.Table]:
        for stream in self._streams():
            for batch in stream:
                yield conform(pa.Table.from_batches([batch]), self.schema)


class Load:
    """`shape` does all the DDL, and `fill` none, because MySQL commits at each DDL statement."""

    def __init__(self, table: Destination, rows: Rows, label: str) -> None:
        self.table, self.rows, self.label = table, rows, label
        self._into: Destination | None = None
        self._columns: list[Column] = []

    def shape(self, dialect: Dialect) -> None:
        """Create the table, or give it the rows' columns, as far as the options allow."""
        table, names = self.table, self.rows.schema.names
        self._warn_of_dot(dialect)
        if (twice := next(duplicates_everseen(names, dialect.folded), None)) is not None:
            raise ValueError(f"two columns are named {twice!r} but for their case; Rename one")
        existing = dialect.columns(table)
        known = {dialect.folded(column.name) for column in existing or ()}
        missing = [name for name in names if dialect.folded(name) not in known]
        self._into = table
        if existing is None and not (names and set(table.keys) <= set(names)):
            self._into = None  # there are no rows, and nothing to make a table from
            return
        if existing is None:
            dialect.create(table, self._new_columns(dialect, names))
        elif missing and table.add_columns:
            for column in self._new_columns(dialect, missing):
                dialect.add_column(table, column)
        elif missing and table.mode == "replace" and dialect.is_bare(table):
            self._into = dialect.remake(table, self._new_columns(dialect, names))
        elif missing:
            raise ValueError(
                f"the table {table} has no column {missing[0]!r}."
                f"{did_you_mean(missing[0], [column.name for column in existing])} "
                "Pass add_columns=True to add it, or Drop or Rename it."
            )
        found = dialect.columns(self._into) if missing else existing
        by_name = {dialect.folded(column.name): column for column in found or ()}
        self._columns = [by_name[dialect.folded(name)] for name in names]

    def _warn_of_dot(self, dialect: Dialect) -> None:
        schema, dot, name = self.table.name.partition(".")
        if dot and self.table.schema is None and sa.inspect(dialect.connection).has_schema(schema):
            warn(
                f"SqlSink writes a table whose own name is {self.table}. For the table {name!r} in "
                f"the schema {schema!r}, pass {(schema, name)!r}."
            )

    def _new_columns(self, dialect: Dialect, names: list[str]) -> list[sa.Column[Any]]:
        for name in (self.table.name, *names):
            if len(name.encode()) > (limit := dialect.connection.dialect.max_identifier_length):
                raise ValueError(f"the database would cut the name {name!r} to {limit} bytes")
        field = self.rows.schema.field
        return [dialect.new_column(name, plain(field(name).type), self.table) for name in names]

    def fill(self, dialect: Dialect, later: list["Load"]) -> None:
        """Write the rows. `later` are the loads that follow in the same transaction."""
        table, schema = self._into, self.rows.schema
        if table is None:
            return
        if table.mode == "replace":
            self._require_no_children(dialect, table, later)
            dialect.execute(f"DELETE FROM {dialect.qualified(table)}")
        if self.rows.count and table.mode == "upsert":
            self._require_order(dialect)
            dialect.upsert(table, schema, self._groups(dialect))
        elif self.rows.count:
            dialect.insert(table, schema.names, self._groups(dialect))

    def _require_no_children(
        self, dialect: Dialect, table: Destination, later: list["Load"]
    ) -> None:
        replaced = [load.table for load in later if load.table.mode == "replace"]
        for child, column in dialect.children(table):
            is_replaced = any(
                each.name == child.name and each.schema in (None, child.schema) for each in replaced
            )
            if not is_replaced and dialect.has_values(child, column):
                raise ValueError(
                    f"mode='replace' would delete the rows of {table}, and ON DELETE would then "
                    f"change the rows of {child.name!r} that refer to them. Use mode='upsert'."
                )

    def _require_order(self, dialect: Dialect) -> None:
        for field, column in zip(self.rows.schema, self._columns, strict=True):
            kind = plain(field.type)
            sorts_as_text = is_text(kind) or kind == pa.null() or dialect.compares_values_in_text
            if field.name == self.table.newer and column.is_text and not sorts_as_text:
                raise ValueError(
                    f"newer={field.name!r} is {spell(kind)} in the rows but text in the table, "
                    "where it would not compare rightly. Change the column's type in the table."
                )

    def _groups(self, dialect: Dialect) -> Iterator[Group]:
        start, names = 0, self.rows.schema.names
        for rows in row_groups(self.rows):
            arrays = (whole(column.cast(plain(column.type))) for column in rows.columns)
            targets = (column.type for column in self._columns)
            yield Group(start, pa.table(list(map(dialect.fit, arrays, names, targets)), names))
            start += len(rows)
