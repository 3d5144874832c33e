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
    Dialect,
    locate,
    tuples,
)
from etlrelay.connectors.sql.dialects.mysql import catalog, values
from etlrelay.connectors.sql.query import Syntax
from etlrelay.connectors.sql.tables import Child, Column, Destination, Group
from etlrelay.tables.values.types import is_bytes

_KEY_BYTES = 3072  # InnoDB's limit for all the columns of an index
_STATEMENT_BYTES = 1 << 20
_A_YEAR = 365 * 86_400
_NUMBER = "_etlrelay_row"
# Strict, and an id of 0 stays 0. Modes that would change a value are left out.
_STRICT = ("STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO")
_UNWANTED_MODES = ("", "EMPTY_STRING_IS_NULL", "ORACLE", "SIMULTANEOUS_ASSIGNMENT")


class Mysql(Dialect):
    can_upsert = ignores_case = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._made: list[tuple[Destination, str | None]] = []  # tables, and added columns
        self._stand_ins: dict[Destination, Destination] = {}
        self._sql_mode: str | None = None

    @property
    def syntax(self) -> Syntax:
        escapes = getattr(self.connection.dialect, "_backslash_escapes", True)
        return catalog.SYNTAX if escapes else catalog.SYNTAX_WITHOUT_ESCAPES

    def _about(self, table: Destination, query: str) -> Sequence[Any]:
        schema = table.schema or self.connection.dialect.default_schema_name
        return self.ask(query, schema=schema, name=table.name)

    def columns(self, table: Destination) -> list[Column] | None:
        found = {name: values.Type(*facts) for name, *facts in self._about(table, catalog.COLUMNS)}
        if any(kind.name == "timestamp" for kind in found.values()):
            session_is_utc = bool(self.ask(catalog.IS_IN_UTC)[0][0])
            found = {
                name: kind._replace(session_is_utc=session_is_utc) for name, kind in found.items()
            }
        return [
            Column(name, kind, kind.name in values.TEXTS) for name, kind in found.items()
        ] or None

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
        self._sql_mode = str(self.execute("SELECT @@sql_mode").scalar())
        modes = [mode for mode in self._sql_mode.split(",") if mode not in _UNWANTED_MODES]
        self.execute("SET SESSION sql_mode = %s", ",".join([*modes, *_STRICT]))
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
        self._send(table, self._insert_into(table, names), groups)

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
        stage = replace(table, name="_etlrelay_stage")
        staged, target = self.qualified(stage), self.qualified(table)
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {staged}")
        self.execute(
            f"CREATE TEMPORARY TABLE {staged} ({_NUMBER} BIGINT AUTO_INCREMENT PRIMARY KEY, "
            f"UNIQUE ({self.listed(table.keys)})) ENGINE=InnoDB "
            f"SELECT {self.listed(names)} FROM {target} LIMIT 0"
        )
        newer = table.newer and self.quote(table.newer)
        # Each assignment sees those before it, so the column that decides comes last.
        quoted = sorted(map(self.quote, names), key=lambda name: name == newer)
        wins = f"{newer} IS NULL OR VALUES({newer}) >= {newer}" if newer else "true"
        merged = ", ".join(f"{name} = IF({wins}, VALUES({name}), {name})" for name in quoted)
        self._send(
            stage, f"{self._insert_into(stage, names)} ON DUPLICATE KEY UPDATE {merged}", groups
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
        self.execute(f"DROP TEMPORARY TABLE {staged}")

    def commit(self) -> None:
        super().commit()
        self._made.clear()
        for table, stand_in in self._stand_ins.items():
            old = self.qualified(replace(stand_in, name=f"{stand_in.name}_old"))
            name = self.qualified(table)
            self.execute(f"RENAME TABLE {name} TO {old}, {self.qualified(stand_in)} TO {name}")
            self.execute(f"DROP TABLE {old}")

    def close(self) -> None:
        with suppress(sa.exc.DBAPIError):  # a lost connection has nothing left to restore
            if self._sql_mode is not None and not self.connection.invalidated:
                self.connection.rollback()
                self._unmake()
                self.execute("SET SESSION sql_mode = %s", self._sql_mode)
                self.execute("DO RELEASE_ALL_LOCKS()")
        super().close()

    def _unmake(self) -> None:
        """Drop what a failed run has made, unless someone has since put values there."""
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
