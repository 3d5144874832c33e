"""PostgreSQL. With psycopg rows move by COPY, and with other drivers by the general path."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from etlrelay.connectors.sql.dialects.general import LONGEST_WAIT, Dialect, locate
from etlrelay.connectors.sql.dialects.postgres import binary, catalog, copying
from etlrelay.connectors.sql.dialects.postgres.encoding import Encoder, Type, as_input
from etlrelay.connectors.sql.dialects.postgres.upsert import NUMBER, STAGE, Upsert
from etlrelay.connectors.sql.query import Syntax
from etlrelay.connectors.sql.tables import UNTYPED, Child, Column, Destination, Group, Session
from etlrelay.core.errors import warn
from etlrelay.tables.values.cast import whole

_ROWS_AT_ONCE = 8192
_FEWEST_IN_BINARY = 1000  # which costs a query
TEXT_FORMS = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL bytea_output = hex;"
    "SET LOCAL extra_float_digits = 3; SET LOCAL client_encoding = UTF8"
)


class Postgres(Dialect):
    temporary_schema = "pg_temp"
    can_upsert = knows_session = can_leave_untyped = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._open_copy = ExitStack()
        self._known: dict[tuple[Destination, str], Sequence[Any]] = {}
        # Behind a pooler, a prepared statement stays on a connection that others get next.
        self._threshold = getattr(self.driver, "prepare_threshold", None)
        if self._threshold is not None:
            self.driver.prepare_threshold = None

    def close(self) -> None:
        if self._threshold is not None and not self.connection.invalidated:
            self.driver.prepare_threshold, self._threshold = self._threshold, None
        super().close()

    def ask(self, sql: str, **parameters: Any) -> Sequence[Any]:
        self._open_copy.close()  # the server takes no query during a COPY
        return super().ask(sql, **parameters)

    @property
    def syntax(self) -> Syntax:
        return catalog.SYNTAX

    @property
    def _has_copy(self) -> bool:
        return self.connection.dialect.driver == "psycopg"

    def _about(self, table: Destination, query: str, **more: Any) -> Sequence[Any]:
        parts = (part.replace('"', '""') for part in (table.schema, table.name) if part is not None)
        return self.ask(query, table=".".join(f'"{part}"' for part in parts), **more)

    def _recall(self, table: Destination, query: str) -> Sequence[Any]:
        """`_about`, for what stays the same once the tables have their shapes."""
        if (table, query) not in self._known:
            self._known[table, query] = self._about(table, query)
        return self._known[table, query]

    def session(self) -> Session:
        [(name, path, is_allowed)] = self.ask(catalog.SESSION)
        [server] = self.ask(catalog.SERVER if is_allowed else catalog.SERVER_BY_ADDRESS)
        settings = frozenset(map(str, self.ask(catalog.SETTINGS)))
        return Session(f"{server} {name}", tuple(path), settings)

    def limit_waits(self) -> None:
        self.execute(f"SET LOCAL lock_timeout = '{LONGEST_WAIT}s'")

    def resolved(self, table: Destination) -> Destination:
        return Destination(table.schema or self._about(table, catalog.SCHEMA)[0][0], table.name)

    def parents(self, table: Destination) -> list[Destination]:
        return [Destination(*found) for found in self._about(table, catalog.PARENTS)]

    def columns(self, table: Destination) -> list[Column] | None:
        types: dict[str, Type] = {}
        for name, *facts in self._about(table, catalog.COLUMNS):  # elements before their arrays
            types[name] = replace(Type(*facts), element=types.get(name))
        if not types and not self._about(table, catalog.KIND):
            return None
        return [
            Column(name, types[name], types[name].is_text, has_default, comment == UNTYPED)
            for name, has_default, comment in self._about(table, catalog.NOTES)
            if name in types
        ]

    def new_column(self, name: str, kind: pa.DataType, table: Destination) -> sa.Column[Any]:
        column = super().new_column(name, kind, table)
        column.comment = UNTYPED if kind == pa.null() else None
        return column

    def add_column(self, table: Destination, column: sa.Column[Any]) -> None:
        super().add_column(table, column)
        self._comment(table, column)

    def give_type(self, table: Destination, column: sa.Column[Any]) -> None:
        name, kind = self.quote(column.name), column.type.compile(self.connection.dialect)
        change = f"ALTER {name} TYPE {kind} USING CAST({name} AS {kind})"
        self.execute(f"ALTER TABLE {self.qualified(table)} {change}")
        self._comment(table, column)

    def _comment(self, table: Destination, column: sa.Column[Any]) -> None:
        name = f"{self.qualified(table)}.{self.quote(column.name)}"
        self.execute(f"COMMENT ON COLUMN {name} IS '{column.comment or ''}'")

    def own_rows(self, table: Destination) -> str:
        routes = self._recall(table, catalog.ROUTES_TO_HEIRS)
        if routes and routes[0][0] and table.mode == "replace":
            raise ValueError(
                f"other tables inherit from {table}, and a trigger or a rule may send its rows "
                "there, so it is not clear which rows to replace. Replace each of those tables."
            )
        return ("ONLY " if routes and not routes[0][0] else "") + self.qualified(table)

    def is_bare(self, table: Destination) -> bool:
        return bool(self._about(table, catalog.IS_BARE, keys=list(table.keys))[0][0])

    def children(self, table: Destination) -> list[Child]:
        found = self._about(table, catalog.CHILDREN)
        return [Child(Destination(schema, name), column) for schema, name, column in found]

    def has_values(self, table: Destination, column: str) -> bool:
        return self._about(table, catalog.HIDES_ROWS)[0][0] or super().has_values(table, column)

    def begin(self, tables: list[Destination]) -> None:
        """Locks come before any query, which may fix the snapshot that the transaction sees."""
        tables = sorted(tables, key=self.qualified)
        while True:
            kinds = {table: self._about(table, catalog.KIND) for table in tables}
            self.connection.rollback()
            if self.is_wary:
                self.limit_waits()
            for table, kind in kinds.items():
                if table.mode == "replace" and kind and kind[0][0] in "rp":
                    self.execute(f"LOCK TABLE {self.qualified(table)} IN SHARE ROW EXCLUSIVE MODE")
            missing = [table for table, kind in kinds.items() if not kind]
            for table in tables:
                if table in missing or table.mode == "upsert":
                    self.ask(catalog.WAIT_FOR_TURN, schema=table.schema, name=table.name)
            if not any(self._about(table, catalog.EXISTS_NOW)[0][0] for table in missing):
                break
            self.connection.rollback()
        self.execute(TEXT_FORMS)

    def fit(self, array: pa.Array, name: str, target: Any) -> pa.Array:
        def ask(sql: str, **parameters: Any) -> Sequence[Any]:
            self._open_copy.close()  # its errors are not this column's
            try:
                return self.ask(sql, **parameters)
            except sa.exc.DBAPIError as error:
                error.add_detail(f"in column {name!r}")
                raise

        encoder, is_many = Encoder(ask), len(array) >= _FEWEST_IN_BINARY
        return (encoder.typed if is_many else encoder.encode)(array, name, target)

    def insert(self, table: Destination, names: list[str], groups: Iterable[Group]) -> None:
        self._fill(table, names, self._advancing_sequences(table, names, groups))

    def _fill(self, table: Destination, names: list[str], groups: Iterable[Group]) -> None:
        if not self._has_copy or not self._recall(table, catalog.IS_PLAIN)[0][0]:
            return super().insert(table, names, map(_as_text, groups))
        sql = f"COPY {self.qualified(table)} ({self.listed(names)}) FROM STDIN" % ()
        sent_in_binary: set[pa.Schema] = set()
        with self._open_copy:
            for group in groups:
                if len(group.rows) >= _FEWEST_IN_BINARY and binary.can_write(group.rows):
                    sent_in_binary.add(group.rows.schema)
                    form, blocks = " (FORMAT binary)", binary.blocks(group.rows, _ROWS_AT_ONCE)
                else:
                    batches = _as_text(group).rows.to_batches(_ROWS_AT_ONCE)
                    form, blocks = "", map(copying.lines, batches)
                self._open_copy.close()  # only now, so that these rows were encoded meanwhile
                copy = self._open_copy.enter_context(self._copy(sql + form, group.start))
                for block in blocks:
                    copy.write(memoryview(block))
        if sent_in_binary:
            self._require_types(table, names, sent_in_binary)
        return None

    def _require_types(self, table: Destination, names: list[str], sent: set[pa.Schema]) -> None:
        """Until COPY locked the table, its types could change. This needs no right to read it."""
        row = f"CAST(NULL AS {self.qualified(self.resolved(table))})"
        values = ", ".join(f"({row}).{self.quote(name)}" for name in names)
        with self.execute(f"SELECT {values}") as result:
            oids = [column[1] for column in result.cursor.description]
        for schema in sent:
            for field, oid in zip(schema, oids, strict=True):
                if not binary.is_for(field.type, oid):
                    raise ValueError(
                        f"the type of column {field.name!r} was changed during the load. Run again."
                    )

    @contextmanager
    def _copy(self, sql: str, start: int) -> Iterator[Any]:
        """A COPY of the rows from number `start` on."""
        try:
            with self.driver_errors(sql), self.driver.cursor() as cursor, cursor.copy(sql) as copy:
                yield copy
        except sa.exc.DBAPIError as error:
            context = error.orig.diag.context or ""  # type: ignore[union-attr]
            if line := re.search(r"^COPY .*?, \w+ (\d+)", context, re.M):
                locate(error, start + int(line[1]) - 1)
            raise

    def _advancing_sequences(
        self, table: Destination, names: list[str], groups: Iterable[Group]
    ) -> Iterator[Group]:
        """`groups`. Once they are sent, each sequence is moved past the ids that they held."""
        sequences = [row for row in self._recall(table, catalog.SEQUENCES) if row[0] in names]
        ids: dict[str, list[int]] = {row[0]: [] for row in sequences}
        for group in groups:
            yield group
            for name, extremes in ids.items():
                found = pc.min_max(group.rows[name].cast(pa.int64())).as_py().values()
                extremes += [each for each in found if each is not None]
        for name, sequence, ascends, lowest, highest, is_allowed in sequences:
            in_range = [each for each in ids[name] if lowest <= each <= highest]
            if in_range and not is_allowed:
                warn(
                    f"column {name!r} got ids that the sequence {sequence} may give out again. "
                    "GRANT SELECT, UPDATE on the sequence, so that SqlSink can advance it."
                )
            elif in_range:
                self.ask(
                    "SELECT setval(CAST(:sequence AS regclass), :id) FROM "
                    + sequence.replace(":", "\\:")
                    + f" WHERE :id {'>=' if ascends else '<='} last_value",
                    sequence=sequence,
                    id=max(in_range) if ascends else min(in_range),
                )

    def upsert(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        names = schema.names
        fixed = {name for (name,) in self._about(table, catalog.FIXED_COLUMNS)} & set(table.keys)
        upsert = Upsert(self, table, names, fixed)
        self.execute(upsert.create_stage())
        self.execute(f"EXPLAIN {upsert.update_and_insert()}")  # fails unless the key is unique
        numbered = map(_numbered, self._advancing_sequences(table, names, groups))
        self._fill(STAGE, [*names, NUMBER], numbered)
        if not self._can_merge(table, names) or not self._merged(table, upsert):
            self.execute(upsert.update_and_insert())
        self.execute(f"DROP TABLE {self.qualified(STAGE)}")

    def upsert_few(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        super().upsert_few(table, schema, map(_as_text, groups))

    def _can_merge(self, table: Destination, names: list[str]) -> bool:
        """Not if new rows get ids, which should follow the rows' order."""
        gives_ids = any(row[0] not in names for row in self._about(table, catalog.SEQUENCES))
        has_merge = (self.connection.dialect.server_version_info or ()) >= (15,)
        return has_merge and not gives_ids and self._about(table, catalog.IS_PLAIN)[0][0]

    def _merged(self, table: Destination, upsert: Upsert) -> bool:
        has_repeats = bool(self.execute(upsert.has_repeats()).scalar())
        skips = self._about(table, catalog.MAY_SKIP_ROWS)[0][0]
        with suppress(sa.exc.IntegrityError), self.connection.begin_nested():
            self.execute(upsert.merge(has_repeats=has_repeats, skips_unchanged=skips))
            return True
        return False

    def check_deferred(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")


def _as_text(group: Group) -> Group:
    columns = [as_input(whole(column)) for column in group.rows.columns]
    return Group(group.start, pa.table(columns, group.rows.column_names))


def _numbered(group: Group) -> Group:
    numbers = pa.arange(group.start, group.start + len(group.rows))
    return Group(group.start, group.rows.append_column(NUMBER, numbers))
