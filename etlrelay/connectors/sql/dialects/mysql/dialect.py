"""MySQL and MariaDB, where DDL commits at once and so has to be undone by hand."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from etlrelay.connectors.sql.dialects.general import (
    CHANGES_CHILDREN,
    LONGEST_WAIT,
    Dialect,
    locate,
    tuples,
)
from etlrelay.connectors.sql.dialects.mysql import catalog, values
from etlrelay.connectors.sql.query import Syntax
from etlrelay.connectors.sql.tables import UNTYPED, Child, Column, Destination, Group, Session
from etlrelay.tables.values.types import is_bytes

_KEY_BYTES = 3072  # InnoDB's limit for all the columns of an index
_STATEMENT_BYTES = 1 << 20
_A_YEAR = 365 * 86_400
_NUMBER = "_etlrelay_row"
# Strict, and an id of 0 stays 0. Modes that would change a value are left out.
_STRICT = ("STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO")
_UNWANTED_MODES = ("", "EMPTY_STRING_IS_NULL", "ORACLE", "SIMULTANEOUS_ASSIGNMENT")


class Mysql(Dialect):
    can_upsert = ignores_case = knows_session = can_leave_untyped = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._made: list[tuple[Destination, str | None]] = []  # tables, and added columns
        self._stand_ins: dict[Destination, Destination] = {}
        self._typed: list[tuple[Destination, str]] = []
        self._before: dict[str, Any] = {}  # the session's variables that were changed
        self._shapes: dict[Destination, dict[str, values.Type]] = {}

    @property
    def syntax(self) -> Syntax:
        escapes = getattr(self.connection.dialect, "_backslash_escapes", True)
        return catalog.SYNTAX if escapes else catalog.SYNTAX_WITHOUT_ESCAPES

    def _about(self, table: Destination, query: str) -> Sequence[Any]:
        schema = table.schema or self.connection.dialect.default_schema_name
        return self.ask(query, schema=schema, name=table.name)

    def _set(self, **variables: Any) -> None:
        """Until `close`."""
        for name in variables.keys() - self._before.keys():
            self._before[name] = self.execute(f"SELECT @@{name}").scalar()
        changes = ", ".join(f"{name} = %s" for name in variables)
        self.execute(f"SET SESSION {changes}", *variables.values())

    def session(self) -> Session:
        [(server, database, *settings)] = self.ask(catalog.SESSION)
        settings.append(self.connection.get_isolation_level())
        with suppress(sa.exc.DBAPIError):  # only MariaDB lists them for every user
            settings += sorted(map(str, self.ask(catalog.VARIABLES)))
        return Session(server, (database or "",), frozenset(map(str, enumerate(settings))))

    def limit_waits(self) -> None:
        self._set(lock_wait_timeout=LONGEST_WAIT)

    def parents(self, table: Destination) -> list[Destination]:
        return [Destination(*found) for found in self._about(table, catalog.PARENTS)]

    def columns(self, table: Destination) -> list[Column] | None:
        found = {name: values.Type(*facts) for name, *facts in self._about(table, catalog.COLUMNS)}
        self._shapes[table] = {self.folded(name): kind for name, kind in found.items()}
        return [
            Column(name, kind, kind.name in values.TEXTS, kind.has_default, kind.comment == UNTYPED)
            for name, kind in found.items()
        ] or None

    def _type_of(self, table: Destination, name: str) -> values.Type:
        return self._shapes[table][self.folded(name)]

    def new_column(self, name: str, kind: pa.DataType, table: Destination) -> sa.Column[Any]:
        chosen, comment = values.new_type(kind)
        chosen = chosen or self.column_type(kind)
        is_text = isinstance(chosen, sa.Text)
        if name in table.keys and (is_text or is_bytes(kind)):
            size = _KEY_BYTES // len(table.keys)
            # The usual collations would make one key of "a", "A" and "a ".
            is_mariadb = getattr(self.connection.dialect, "is_mariadb", False)
            exact = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
            chosen = mysql.VARCHAR(size // 4, collation=exact) if is_text else sa.VARBINARY(size)
        elif is_text:
            chosen = mysql.LONGTEXT(charset="utf8mb4")
        return sa.Column(name, chosen, autoincrement=False, comment=comment)

    def create(self, table: Destination, columns: list[sa.Column[Any]], **options: Any) -> None:
        super().create(table, columns, **{f"{self.connection.dialect.name}_engine": "InnoDB"})
        self._made.append((table, None))

    def add_column(self, table: Destination, column: sa.Column[Any]) -> None:
        super().add_column(table, column)
        self._made.append((table, column.name))

    def give_type(self, table: Destination, column: sa.Column[Any]) -> None:
        self._modify(table, column)
        self._typed.append((table, column.name))

    def _modify(self, table: Destination, column: sa.Column[Any]) -> None:
        self.execute(f"ALTER TABLE {self.qualified(table)} MODIFY {self.definition(table, column)}")

    def is_bare(self, table: Destination) -> bool:
        if self._about(table, catalog.EXTRAS):
            return False
        key = self._unique_keys(table).get("PRIMARY", [])
        definition = self.execute(f"SHOW CREATE TABLE {self.qualified(table)}").scalars(1).one()
        # MariaDB makes a JSON column by checking a text column.
        has_check = re.search(r"\bCHECK \((?!json_valid\()", self.syntax.code(definition))
        return set(key) <= set(table.keys) and not has_check

    def remake(self, table: Destination, columns: list[sa.Column[Any]]) -> Destination:
        """The rows go to a stand-in, which takes the table's name after the commit."""
        self._stand_ins[table] = replace(table, name=f"_etlrelay_{uuid4().hex}")
        self.create(self._stand_ins[table], columns)
        return self._stand_ins[table]

    def children(self, table: Destination) -> list[Child]:
        return [
            Child(Destination(schema, name), column)
            for schema, name, column, action in self._about(table, catalog.CHILDREN)
            if action in CHANGES_CHILDREN
        ]

    def begin(self, tables: list[Destination]) -> None:
        modes = str(self.execute("SELECT @@sql_mode").scalar()).split(",")
        self._set(sql_mode=",".join([*(m for m in modes if m not in _UNWANTED_MODES), *_STRICT]))
        if self.execute("SELECT @@character_set_client").scalar() in ("utf8", "utf8mb3"):
            # The driver sends the same bytes either way, and "utf8" would have no emoji.
            self._set(character_set_client="utf8mb4", collation_connection="utf8mb4_general_ci")
        if self.is_wary:
            self.limit_waits()
        for table in sorted(tables, key=lambda table: table.name):
            engines = self._about(table, catalog.ENGINE)
            if engines and engines[0][1] == "NO":
                raise ValueError(
                    f"the table {table} uses {engines[0][0]}, which cannot undo a failed load. "
                    f"Run ALTER TABLE {self.qualified(table)} ENGINE=InnoDB."
                )
            if table.mode != "append" or table.add_columns or not engines:
                schema = table.schema or self.connection.dialect.default_schema_name
                name = sha256(repr((schema, table.name)).encode()).hexdigest()
                self.execute("SELECT GET_LOCK(%s, %s)", name, _A_YEAR)
        self.connection.rollback()  # so that it sees what was committed while it waited

    def fit(self, array: pa.Array, name: str, target: Any) -> pa.Array:
        return values.fit(array, name, target)

    def insert(self, table: Destination, names: list[str], groups: Iterable[Group]) -> None:
        for group in groups:
            self._require_times(table, group)
            if not self._needs_utc(table, group):
                self._send(table, self._insert_into(table, names), [group])
                continue
            # Defaults and triggers must still see the session's own zone.
            with self._staging(table, names) as stage, self._naming_keys(table):
                self._stage(table, self._insert_into(stage, names), [group])
                self.execute(
                    f"INSERT INTO {self.qualified(table)} ({self.listed(names)}) "
                    f"SELECT {self.listed(names)} FROM {self.qualified(stage)} ORDER BY {_NUMBER}"
                )

    def _require_times(self, table: Destination, group: Group) -> None:
        for name in group.rows.column_names:
            kind = self._type_of(table, name)
            if kind.name == "timestamp" and not kind.is_nullable and group.rows[name].null_count:
                raise ValueError(
                    f"column {name!r} has a null, which a TIMESTAMP NOT NULL would store as the "
                    "current time. Fill it first, or Drop the column to get its default."
                )

    def _needs_utc(self, table: Destination, group: Group) -> bool:
        """A TIMESTAMP reads a time in the session's zone, where one hour a year comes twice."""
        zoned = [field.name for field in group.rows.schema if getattr(field.type, "tz", None)]
        if not zoned or self.ask(catalog.IS_IN_UTC)[0][0]:
            return False
        for name in set(group.rows.column_names).difference(zoned):
            has_values = group.rows[name].null_count < len(group.rows)
            if has_values and self._type_of(table, name).name == "timestamp":
                raise ValueError(
                    f"column {name!r} has times with no zone, and {zoned[0]!r} has times with one. "
                    "Both are TIMESTAMP columns, so give both a zone."
                )
        return True

    @contextmanager
    def _staging(
        self, table: Destination, names: list[str], key: str = "", name: str = "_etlrelay_stage"
    ) -> Iterator[Destination]:
        """A temporary table with these columns of `table`, and the rows' numbers."""
        staged = self.qualified(stage := replace(table, name=name))
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {staged}")
        self.execute(
            f"CREATE TEMPORARY TABLE {staged} ({_NUMBER} BIGINT AUTO_INCREMENT PRIMARY KEY{key}) "
            f"ENGINE=InnoDB SELECT {self.listed(names)} FROM {self.qualified(table)} LIMIT 0"
        )
        yield stage
        self.execute(f"DROP TEMPORARY TABLE {staged}")

    @contextmanager
    def listing(
        self, table: Destination, name: str, names: list[str], groups: Iterable[Group]
    ) -> Iterator[str]:
        # The index of a text column can hold only its start.
        long = {n for n in names if self._type_of(table, n).name.endswith(("text", "blob"))}
        parts = (self.quote(each) + "(100)" * (each in long) for each in names)
        with self._staging(table, names, f", KEY ({', '.join(parts)})", name) as stage:
            self._stage(table, self._insert_into(stage, names), groups)
            yield self.qualified(stage)

    def _stage(self, table: Destination, sql: str, groups: Iterable[Group]) -> None:
        for group in groups:
            self._require_times(table, group)
            if needs_utc := self._needs_utc(table, group):
                self._set(time_zone="+00:00")
            self._send(table, sql, [group])
            if needs_utc:
                self._set(time_zone=self._before["time_zone"])

    def _insert_into(self, table: Destination, names: list[str]) -> str:
        marks = ", ".join(["%s"] * len(names))
        return f"INSERT INTO {self.qualified(table)} ({self.listed(names)}) VALUES ({marks})"

    def _send(self, table: Destination, sql: str, groups: Iterable[Group]) -> None:
        with closing(self.driver.cursor()) as cursor:
            cursor.max_stmt_length = 1 << 30  # one statement a call, so that its rows are known
            for start, rows in (part for group in groups for part in _statements(group)):
                try:
                    with self._naming_keys(table), self.driver_errors(sql):
                        cursor.executemany(sql, list(tuples(rows)))
                except sa.exc.DBAPIError as error:
                    if row := re.search(r"at row (\d+)\W*$", str(error.orig)):
                        locate(error, start + int(row[1]) - 1)
                    raise

    @contextmanager
    def _naming_keys(self, table: Destination) -> Iterator[None]:
        """The server names the index that a row repeats, and not its columns."""
        try:
            yield
        except sa.exc.IntegrityError as error:
            for index, columns in self._unique_keys(table).items():
                if re.search(rf"for key '(.*\.)?{re.escape(index)}'", str(error.orig)):
                    error.add_detail(f"in column {', '.join(map(repr, columns))}")
            raise

    def _unique_keys(self, table: Destination) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for index, column in self._about(table, catalog.UNIQUE_KEYS):
            keys.setdefault(index, []).append(column or "")
        return keys

    def upsert(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        """Through a table whose only key is `table.keys`, as ON DUPLICATE KEY matches any key."""
        wanted, names = set(map(str.lower, table.keys)), schema.names
        if not any(set(map(str.lower, key)) <= wanted for key in self._unique_keys(table).values()):
            raise ValueError(
                f"mode='upsert' needs a primary key or a unique index on key={list(table.keys)}, "
                f"and the table {table} has none. Create one."
            )
        with self._staging(table, names, f", UNIQUE ({self.listed(table.keys)})") as stage:
            self._merge(table, stage, names, groups)

    def upsert_few(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        """Not for what MySQL would compare as a float, or read in the session's zone."""
        compared = {self._type_of(table, name).name for name in (*table.keys, table.newer) if name}
        written = {self._type_of(table, name).name for name in schema.names}
        if compared & {"decimal", "float"} or "timestamp" in written:
            return self.upsert(table, schema, groups)
        with self._naming_keys(table):
            return super().upsert_few(table, schema, groups)

    def _merge(
        self, table: Destination, stage: Destination, names: list[str], groups: Iterable[Group]
    ) -> None:
        staged, target = self.qualified(stage), self.qualified(table)
        newer = table.newer and self.quote(table.newer)
        # Each assignment sees those before it, so the column that decides comes last.
        quoted = sorted(map(self.quote, names), key=lambda name: name == newer)
        wins = f"{newer} IS NULL OR VALUES({newer}) >= {newer}" if newer else "true"
        merged = ", ".join(f"{name} = IF({wins}, VALUES({name}), {name})" for name in quoted)
        self._stage(
            table, f"{self._insert_into(stage, names)} ON DUPLICATE KEY UPDATE {merged}", groups
        )

        same = " AND ".join(f"old.{key} = fresh.{key}" for key in map(self.quote, table.keys))
        changes = ", ".join(f"old.{name} = fresh.{name}" for name in quoted)
        allowed = f"old.{newer} IS NULL OR fresh.{newer} >= old.{newer}" if newer else "true"
        is_new = f"old.{self.quote(table.keys[0])} IS NULL"
        new = f"FROM {staged} fresh LEFT JOIN {target} old ON {same} WHERE {is_new}"
        with self._naming_keys(table):
            self.execute(
                f"UPDATE {staged} fresh STRAIGHT_JOIN {target} old ON {same} "
                f"SET {changes} WHERE {allowed}"
            )
            # Even with no rows, an INSERT must have each column that has no default.
            if self.execute(f"SELECT 1 {new} LIMIT 1").all():
                self.execute(
                    f"INSERT INTO {target} ({self.listed(names)}) "
                    f"SELECT {self.listed(names, 'fresh.')} {new} ORDER BY fresh.{_NUMBER}"
                )

    def commit(self) -> None:
        super().commit()
        self._made.clear()
        self._typed.clear()
        for table, stand_in in self._stand_ins.items():
            old = self.qualified(replace(stand_in, name=f"{stand_in.name}_old"))
            name = self.qualified(table)
            self.execute(f"RENAME TABLE {name} TO {old}, {self.qualified(stand_in)} TO {name}")
            self.execute(f"DROP TABLE {old}")

    def close(self) -> None:
        with suppress(sa.exc.DBAPIError):  # a lost connection has nothing left to restore
            if self._before and not self.connection.invalidated:
                self.connection.rollback()
                self._unmake()
                self._set(**self._before)
                self.execute("DO RELEASE_ALL_LOCKS()")
        super().close()

    def _unmake(self) -> None:
        """Drop what a failed run has made, unless someone has since put values there."""
        for table, typed in self._typed:
            if not self.has_values(table, typed):
                self._modify(table, self.new_column(typed, pa.null(), table))
        for table, column in reversed(self._made):
            name = self.qualified(table)
            if column is not None and not self.has_values(table, column):
                self.execute(f"ALTER TABLE {name} DROP COLUMN {self.quote(column)}")
            elif column is None and not self.execute(f"SELECT 1 FROM {name} LIMIT 1").all():
                self.execute(f"DROP TABLE {name}")


def _statements(group: Group) -> Iterator[Group]:
    """`group` in parts that are small enough for any server's `max_allowed_packet`."""
    cells = group.rows.num_columns * len(group.rows)
    if len(group.rows) == 1 or group.rows.nbytes + 4 * cells <= _STATEMENT_BYTES:
        yield group
    else:
        for half in group.slices((len(group.rows) + 1) // 2):
            yield from _statements(half)
