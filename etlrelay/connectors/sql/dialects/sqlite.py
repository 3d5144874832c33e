"""SQLite, whose columns take any value, and convert those that look like numbers."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pyarrow import types as is_

from etlrelay.connectors.sql.dialects.general import (
    CHANGES_CHILDREN,
    Dialect,
    SqlType,
    locate,
    tuples,
)
from etlrelay.connectors.sql.query import QUOTED_NAME, STRING, Syntax
from etlrelay.connectors.sql.tables import Child, Destination, Group, Session
from etlrelay.connectors.sql.values import (
    moments_as_text,
    refuse,
    refuse_as_numbers,
    to_json,
    to_stored,
    to_text,
)
from etlrelay.formats.text.render import TEXT, as_text
from etlrelay.tables.values.cast import try_cast, whole
from etlrelay.tables.values.types import is_number, is_text

_SYNTAX = Syntax(STRING, QUOTED_NAME, "`[^`]*`", r"\[[^\]]*\]")
# Columns of these types keep text, unless it looks like a number.
_MAY_CONVERT = (sa.JSON, sa.Date, sa.DateTime, sa.Time, sa.NUMERIC)
_NUMERIC = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?$"
_declares_more = re.compile(
    r"\b(CHECK|DEFAULT|UNIQUE|COLLATE|REFERENCES|AS|STRICT|WITHOUT|AUTOINCREMENT|VIRTUAL|ON)\b",
    re.I,
).search
_ROWS_AT_ONCE = 10_000
_WIDE_INTEGERS = (pa.decimal128(38, 0), pa.uint64())  # the types of sums
_SWITCHES = ("foreign_keys", "recursive_triggers", "query_only")


class _Untyped(sa.types.UserDefinedType[Any]):
    """A column that will keep whatever it is given later."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return ""


class Sqlite(Dialect):
    can_upsert = ignores_case = compares_values_in_text = can_leave_untyped = True

    @property
    def syntax(self) -> Syntax:
        return _SYNTAX

    def session(self) -> Session:
        found: Any = self.execute("PRAGMA database_list").all()
        files = {name: path and os.path.realpath(path) for _, name, path in found if name != "temp"}
        main = files.pop("main") or f"in memory {id(self.connection.engine.pool)}"
        settings = [*map(repr, files.items()), *filter(self._is_on, _SWITCHES)]
        return Session(main, (), frozenset(settings))

    def resolved(self, table: Destination) -> Destination:
        return Destination((table.schema or "main").lower(), table.name.lower())

    def parents(self, table: Destination) -> list[Destination]:
        sql = 'SELECT "table" FROM pragma_foreign_key_list(?, ?)'
        names = self.execute(sql, table.name, table.schema).scalars()
        return [self.resolved(Destination(table.schema, name)) for name in names]

    def kind_to_store(self, kind: pa.DataType, values: Iterable[Any]) -> pa.DataType:
        fit = (try_cast(whole(each.cast(kind)), pa.int64()) is not None for each in values)
        return pa.int64() if kind in _WIDE_INTEGERS and all(fit) else kind

    def column_type(self, kind: pa.DataType) -> SqlType:
        if is_.is_null(kind):
            return _Untyped()
        usual = super().column_type(kind)
        if isinstance(usual, sa.JSON | sa.Uuid) or type(usual) is sa.Numeric:
            return sa.Text()  # it would round a decimal to a float
        return sa.BigInteger() if is_.is_duration(kind) else usual

    def _catalog(self, table: Destination) -> str:
        return self.qualified(Destination(table.schema, "sqlite_master"))

    def is_bare(self, table: Destination) -> bool:
        definitions = self.execute(
            f"SELECT sql FROM {self._catalog(table)} "
            "WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL",
            table.name,
        ).all()
        return (
            len(definitions) == 1  # no index or trigger
            and not _declares_more(_SYNTAX.code(definitions[0].sql))
            and not self._references(table)
            and super().is_bare(table)
        )

    def _references(self, table: Destination) -> list[Any]:
        sql = (
            f'SELECT m.name, k."from", k.on_delete, m.sql FROM {self._catalog(table)} m, '
            "pragma_foreign_key_list(m.name, ?) k "
            "WHERE m.type = 'table' AND k.\"table\" = ? COLLATE NOCASE"
        )
        return list(self.execute(sql, table.schema or "main", table.name))

    def _is_on(self, pragma: str) -> bool:
        return bool(self.execute(f"PRAGMA {pragma}").scalar())

    def children(self, table: Destination) -> list[Child]:
        return [
            Child(Destination(table.schema, name), column)
            for name, column, action, _ in self._references(table)
            if action in CHANGES_CHILDREN
            and name.lower() != table.name.lower()
            and self._is_on("foreign_keys")
        ]

    def begin(self, tables: list[Destination]) -> None:
        if not self.connection.in_transaction():
            self.connection.begin()
        if not getattr(self.driver, "in_transaction", True):
            self.execute("BEGIN IMMEDIATE")  # sqlite3 would not, before DDL
        self._schemas = {table.schema for table in tables}
        self._broken_before = self._broken_keys()

    def _broken_keys(self) -> set[Any]:
        """Rows that break a deferred foreign key. Only reading the whole table can tell."""
        if not self._is_on("foreign_keys"):
            return set()
        pattern = "%" if self._is_on("defer_foreign_keys") else "%DEFERRED%"
        return {
            tuple(row)
            for schema in self._schemas
            for row in self.execute(
                f'SELECT m.name, k."from", c.parent, c.rowid '
                f"FROM {self._catalog(Destination(schema, ''))} m, "
                "pragma_foreign_key_check(m.name, ?1) c, pragma_foreign_key_list(m.name, ?1) k "
                "WHERE m.type = 'table' AND m.sql LIKE ?2 AND k.id = c.fkid",
                schema or "main",
                pattern,
            )
        }

    def check_deferred(self) -> None:
        if broken := self._broken_keys() - self._broken_before:
            child, column, parent, _ = broken.pop()
            reason = f"FOREIGN KEY constraint failed: {child}.{column} has no match in {parent}"
            raise sa.exc.IntegrityError(None, None, sqlite3.IntegrityError(reason))

    def fit(self, array: pa.Array, name: str, target: Any) -> pa.Array:
        if is_.is_decimal(array.type) and isinstance(target, sa.String):
            # Equal keys must have equal text, whatever scale their batches had.
            fixed = (None if value is None else f"{value:f}" for value in array.to_pylist())
            return pa.array([t.rstrip("0").rstrip(".") if t and "." in t else t for t in fixed])
        if isinstance(target, sa.JSON):
            array = to_json(array, name)
        elif isinstance(target, sa.String) or is_.is_nested(array.type) or array.type == pa.uuid():
            array = to_text(array, name)
        if isinstance(target, sa.Boolean | sa.Integer):
            array = super().fit(array, name, target)
        elif isinstance(target, sa.Float):
            array = to_stored(array, name, pa.float64())
        elif isinstance(target, sa.Numeric) and not is_text(array.type):
            array = _for_numeric(array, name)
        array = as_stored(array, name)
        if is_text(array.type) and isinstance(target, _MAY_CONVERT):
            matches = [pc.match_substring_regex(array, p) for p in (_NUMERIC, _PLAIN_NUMBER)]
            refuse_as_numbers(array, pc.and_not(*matches), name)
        return array

    def insert(self, table: Destination, names: list[str], groups: Iterable[Group]) -> None:
        sql = f"{self._insert_into(table, names)} VALUES ({', '.join('?' * len(names))})"
        self._send(sql, groups, lambda rows: self.driver.executemany(sql, rows))

    def _insert_into(self, table: Destination, names: list[str]) -> str:
        return f"INSERT INTO {self.qualified(table)} AS stored ({self.listed(names)})"

    def _send(self, sql: str, groups: Iterable[Group], send: Callable[[Any], object]) -> None:
        for group in groups:
            for start, rows in group.slices(_ROWS_AT_ONCE):
                taken = count()
                try:
                    with self.driver_errors(sql):
                        send(row for row, _ in zip(tuples(rows), taken, strict=False))
                except sa.exc.DBAPIError as error:
                    if sent := next(taken):
                        locate(error, start + sent - 1)
                    raise

    def upsert(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        marks = {name: f"?{number}" for number, name in enumerate(schema.names, 1)}
        changes = "SET " + ", ".join(f"{self.quote(name)} = {marks[name]}" for name in marks)
        allowed = "1" if table.newer is None else self._is_not_older(table.newer, marks, schema)
        insert = f"{self._insert_into(table, schema.names)} SELECT {', '.join(marks.values())}"
        on_conflict = f"ON CONFLICT ({self.listed(table.keys)}) DO UPDATE {changes} WHERE {allowed}"
        width = "SELECT count(*) FROM pragma_table_info(?, ?)"
        if len(schema) == self.execute(width, table.name, table.schema).scalar():
            sql = f"{insert} WHERE 1 {on_conflict}"
            return self._send(sql, groups, lambda rows: self.driver.executemany(sql, rows))

        # ON CONFLICT checks the row as a new one first, which fails if it lacks a NOT NULL column.
        stored = f"{self.qualified(table)} AS stored"
        same = " AND ".join(f"{self.quote(key)} = {marks[key]}" for key in table.keys)
        update = f"UPDATE {stored} {changes} WHERE {same} AND {allowed}"
        add = f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {stored} WHERE {same}) {on_conflict}"
        self.execute(f"EXPLAIN {add}", *[None] * len(marks)).close()  # the key must be unique

        def send(rows: Iterator[Any]) -> None:
            execute = self.driver.cursor().execute
            for row in rows:
                if not execute(update, row).rowcount:
                    execute(add, row)

        return self._send(add, groups, send)

    upsert_few = upsert

    def _is_not_older(self, name: str, marks: dict[str, str], schema: pa.Schema) -> str:
        new, old, kind = marks[name], f"stored.{self.quote(name)}", schema.field(name).type
        if is_number(kind):
            compare = _numbers_in_order
        elif is_.is_timestamp(kind):
            compare = _moments_in_order
        else:
            return f"({old} IS NULL OR {new} >= {old})"
        # They may be stored as text, in which 9 comes after 10.
        self.driver.create_function(compare.__name__, 2, compare)
        return f"({old} IS NULL OR ({new} IS NOT NULL AND {compare.__name__}({old}, {new})))"


def _numbers_in_order(old: Any, new: Any) -> bool:
    return Decimal(str(old)) <= Decimal(str(new))


def _moments_in_order(old: Any, new: Any) -> bool:
    moments = [datetime.fromisoformat(text) for text in (old, new)]
    before, after = (each if each.tzinfo else each.replace(tzinfo=UTC) for each in moments)
    nanoseconds = [(re.findall(r"\.\d{6}(\d+)", text) or ["0"])[0] for text in (old, new)]
    return (before, int(nanoseconds[0])) <= (after, int(nanoseconds[1]))


def _for_numeric(array: pa.Array, name: str) -> pa.Array:
    """A NUMERIC column makes an integer of a whole float, with digits that it never printed."""
    if is_.is_floating(array.type):
        return to_stored(array, name, pa.float64())
    if is_.is_integer(array.type) or try_cast(array, pa.int64()) is not None:
        return to_stored(array, name, pa.int64())
    floats = to_stored(array, name, pa.float64())
    refuse(array, pc.greater(pc.abs(floats), 2.0**53), name, "would be rounded")
    return floats


def as_stored(array: pa.Array, name: str) -> pa.Array:
    kind = array.type
    if is_.is_floating(kind) and pc.is_nan(array).true_count:
        raise ValueError(
            f"column {name!r} has NaN, which SQLite would store as NULL. Replace it first."
        )
    if is_.is_timestamp(kind):  # in the form that SQLite's functions and SQLAlchemy read
        usual = try_cast(array, pa.timestamp("us", kind.tz))
        return moments_as_text(array if usual is None else usual, "+00:00")
    if is_.is_temporal(kind) or is_.is_decimal(kind) or isinstance(kind, pa.BaseExtensionType):
        return as_text(array)
    if kind == pa.uint64():
        return to_stored(array, name, pa.int64())
    return array.cast(TEXT) if is_text(kind) else array
