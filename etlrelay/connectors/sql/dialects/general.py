"""The general path, through SQLAlchemy alone. Other dialects override what they do better."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import types as is_

from etlrelay.connectors.sql.query import QUOTED_NAME, STRING, Syntax
from etlrelay.connectors.sql.tables import Child, Column, Destination, Group, Session
from etlrelay.connectors.sql.values import to_clock, to_decimal, to_json, to_stored, to_text
from etlrelay.tables.values.convert import to_python
from etlrelay.tables.values.dicts import to_dicts
from etlrelay.tables.values.types import decimal_type, is_bytes

SqlType = sa.types.TypeEngine[Any]

CHANGES_CHILDREN = ("CASCADE", "SET NULL", "SET DEFAULT")
LONGEST_WAIT = 30  # seconds, for a lock that the run itself may hold
_ROWS_PER_STATEMENT = 10_000
_DECLARED: dict[type, pa.DataType] = {
    sa.Boolean: pa.bool_(),
    sa.Integer: pa.int64(),
    sa.Float: pa.float64(),
    sa.String: pa.string(),
    sa.LargeBinary: pa.binary(),
    sa.Date: pa.date32(),
    sa.Time: pa.time64("us"),
    sa.Interval: pa.duration("us"),
}


class Dialect:
    """One connection, and how its database is spoken to."""

    can_upsert: ClassVar[bool] = False
    compares_values_in_text: ClassVar[bool] = False  # for `newer`, numbers and times by value
    ignores_case: ClassVar[bool] = False
    knows_session: ClassVar[bool] = False  # connections with equal sessions do the same
    can_leave_untyped: ClassVar[bool] = False  # a column made for nulls takes any type later
    temporary_schema: ClassVar[str] = "temp"

    is_wary = False  # the run has another transaction open on this database

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.quote = connection.dialect.identifier_preparer.quote_identifier

    @property
    def driver(self) -> Any:
        return self.connection.connection.driver_connection

    def qualified(self, table: Destination) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part is not None)

    def listed(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    def execute(self, sql: str, *values: Any) -> sa.CursorResult[Any]:
        """Run SQL that is written for the driver, as `quote` writes names."""
        return self.connection.exec_driver_sql(sql, values)

    def ask(self, sql: str, **parameters: Any) -> Sequence[Any]:
        """The rows of a query that has `:name` marks."""
        return self.connection.execute(sa.text(sql), parameters).all()

    @contextmanager
    def driver_errors(self, sql: str) -> Iterator[None]:
        """Around direct calls to the driver: raise its errors as SQLAlchemy would."""
        dialect = self.connection.dialect
        base = dialect.loaded_dbapi.Error
        try:
            yield
        except base as error:
            raise sa.exc.DBAPIError.instance(sql, None, error, base, dialect=dialect) from error

    @property
    def syntax(self) -> Syntax:
        return Syntax(STRING, QUOTED_NAME)

    def session(self) -> Session:
        address = self.connection.engine.url.render_as_string(hide_password=True)
        return Session(address, (self.connection.dialect.default_schema_name or "",), frozenset())

    def limit_waits(self) -> None:
        """From now on, fail after waiting `LONGEST_WAIT` for a lock."""

    # Tables

    def resolved(self, table: Destination) -> Destination:
        """Equal for two names of the same table."""
        return Destination(table.schema or self.connection.dialect.default_schema_name, table.name)

    def folded(self, name: str) -> str:
        """Equal for two names of the same column."""
        return name.lower() if self.ignores_case else name

    def columns(self, table: Destination) -> list[Column] | None:
        """None if there is no such table."""
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(table.name, table.schema):
            return None
        found = inspector.get_columns(table.name, table.schema)
        return [
            Column(
                c["name"],
                c["type"],
                isinstance(c["type"], sa.String),
                bool(c.get("default") or c.get("identity")),
            )
            for c in found
        ]

    def kind_to_store(self, kind: pa.DataType, values: Iterable[Any]) -> pa.DataType:
        """The type for which to make a new column, whose first `values` have the type `kind`."""
        return kind

    def new_column(self, name: str, kind: pa.DataType, table: Destination) -> sa.Column[Any]:
        return sa.Column(name, self.column_type(kind), autoincrement=False)

    def column_type(self, kind: pa.DataType) -> SqlType:
        if is_.is_timestamp(kind):
            return sa.DateTime(timezone=kind.tz is not None)
        choices: list[tuple[bool, SqlType]] = [
            (is_.is_decimal(kind) or kind == pa.uint64(), sa.Numeric()),
            (is_.is_nested(kind) or kind == pa.json_(), sa.JSON()),
            (is_.is_boolean(kind), sa.Boolean()),
            (is_.is_integer(kind), sa.BigInteger()),
            (is_.is_floating(kind), sa.Double()),
            (is_.is_date(kind), sa.Date()),
            (is_.is_time(kind), sa.Time()),
            (is_.is_duration(kind), sa.Interval()),
            (is_bytes(kind), sa.LargeBinary()),
            (kind == pa.uuid(), sa.Uuid()),
        ]
        return next((choice for fits, choice in choices if fits), sa.Text())

    def create(self, table: Destination, columns: list[sa.Column[Any]], **options: Any) -> None:
        key = sa.PrimaryKeyConstraint(*table.keys)
        made = sa.Table(table.name, sa.MetaData(), *columns, key, schema=table.schema, **options)
        made.create(self.connection)

    def add_column(self, table: Destination, column: sa.Column[Any]) -> None:
        self.execute(f"ALTER TABLE {self.qualified(table)} ADD {self.definition(table, column)}")

    def definition(self, table: Destination, column: sa.Column[Any]) -> str:
        sa.Table(table.name, sa.MetaData(), column)  # dialects look at a column's table
        return str(sa.schema.CreateColumn(column).compile(dialect=self.connection.dialect))

    def give_type(self, table: Destination, column: sa.Column[Any]) -> None:
        """Change an untyped column, which has only nulls, into `column`."""
        raise NotImplementedError

    def is_bare(self, table: Destination) -> bool:
        """True if the table has nothing that making it again would lose."""
        inspector, where = sa.inspect(self.connection), (table.name, table.schema)
        key = inspector.get_pk_constraint(*where)["constrained_columns"]
        extras: list[Any] = [inspector.get_indexes, inspector.get_foreign_keys]
        extras += [inspector.get_unique_constraints, inspector.get_check_constraints]
        columns_are_bare = all(
            (column["nullable"] or column["name"] in key)
            and not any(map(column.get, ("default", "computed", "identity", "comment")))
            for column in inspector.get_columns(*where)
        )
        key_is_ours = set(key) <= set(table.keys)
        return key_is_ours and columns_are_bare and not any(get(*where) for get in extras)

    def remake(self, table: Destination, columns: list[sa.Column[Any]]) -> Destination:
        """Put a new table in the place of `table`, and say where its rows go."""
        self.execute(f"DROP TABLE {self.qualified(table)}")
        self.create(table, columns)
        return table

    def parents(self, table: Destination) -> list[Destination]:
        """The resolved tables that the foreign keys of a resolved `table` refer to."""
        inspector, where = sa.inspect(self.connection), (table.name, table.schema)
        keys = inspector.get_foreign_keys(*where) if inspector.has_table(*where) else []
        return [self.resolved(Destination(k["referred_schema"], k["referred_table"])) for k in keys]

    def children(self, table: Destination) -> list[Child]:
        """The foreign keys of other tables that would pass on a delete from `table`."""
        found = sa.inspect(self.connection).get_multi_foreign_keys(table.schema)
        return [
            Child(Destination(*where), key["constrained_columns"][0])
            for where, keys in found.items()
            for key in keys
            if key["referred_table"] == table.name != where[1]
            and key.get("options", {}).get("ondelete", "").upper() in CHANGES_CHILDREN
        ]

    def has_rows(self, table: Destination) -> bool:
        columns = self.columns(table)
        query = sa.select(1).select_from(sa.table(table.name, schema=table.schema)).limit(1)
        return columns is not None and self.connection.execute(query).first() is not None

    def has_values(self, table: Destination, column: str) -> bool:
        name: Any = sa.column(column)
        query = sa.select(name).select_from(sa.table(table.name, schema=table.schema))
        return self.connection.execute(query.where(name.is_not(None)).limit(1)).first() is not None

    # Writing

    def begin(self, tables: list[Destination]) -> None:
        """Start the transaction in which `tables` are written, once no other run is in the way."""

    def fit(self, array: pa.Array, name: str, target: Any) -> pa.Array:
        """The values to send for a column of type `target`, which will store them whole."""
        if isinstance(target, sa.JSON):
            return to_json(array, name)
        if isinstance(target, sa.String) or (
            is_.is_nested(array.type) and not isinstance(target, sa.ARRAY)
        ):
            return to_text(array, name, getattr(target, "length", None))
        if isinstance(target, sa.Float):
            return to_stored(array, name, pa.float32() if type(target) is sa.REAL else pa.float64())
        if isinstance(target, sa.Numeric) and target.precision is not None:
            return to_decimal(array, name, target.precision, target.scale or 0)
        if isinstance(target, sa.DateTime | sa.Time):
            return to_clock(array, name, arrow_type(target), getattr(target, "precision", None))
        if isinstance(target, sa.Boolean | sa.Integer | sa.Date):
            return to_stored(array, name, arrow_type(target))
        return array

    def own_rows(self, table: Destination) -> str:
        """`table`, as a statement names it to change no other table's rows."""
        return self.qualified(table)

    def insert(self, table: Destination, names: list[str], groups: Iterable[Group]) -> None:
        marks = [f"etlrelay_{index}" for index in range(len(names))]
        # Untyped columns, so that SQLAlchemy passes the values on as they are.
        target = sa.table(table.name, *map(sa.column, names), schema=table.schema)
        statement = sa.insert(target).values(
            dict(zip(names, map(sa.bindparam, marks), strict=True))
        )
        for group in groups:
            for _, rows in group.slices(_ROWS_PER_STATEMENT):
                self.connection.execute(statement, to_dicts(marks, list(map(to_python, rows))))

    def upsert(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        """`schema` has the types that the rows had before `fit`."""
        raise NotImplementedError

    def upsert_few(self, table: Destination, schema: pa.Schema, groups: Iterable[Group]) -> None:
        """`upsert`, a row at a time, for a driver whose mark is `%s`. The key is unique."""
        target, names = self.own_rows(table), schema.names
        settable = [name for name in names if name not in table.keys]
        same = " AND ".join(f"{self.quote(key)} = %s" for key in table.keys)
        changes = ", ".join(f"{self.quote(name)} = %s" for name in settable)
        update, marks = f"UPDATE {target} SET {changes} WHERE {same}", [*settable, *table.keys]
        if table.newer is not None:
            update += f" AND ({self.quote(table.newer)} IS NULL OR {self.quote(table.newer)} <= %s)"
            marks.append(table.newer)
        for group in groups:
            for one, row in zip(group.slices(1), tuples(group.rows), strict=True):
                value = dict(zip(names, row, strict=True)).get
                if settable and self.execute(update, *map(value, marks)).rowcount:
                    continue
                exists = f"SELECT 1 FROM {target} WHERE {same}"
                if not self.execute(exists, *map(value, table.keys)).all():
                    self.insert(table, names, [one])

    @contextmanager
    def listing(
        self, table: Destination, name: str, names: list[str], groups: Iterable[Group]
    ) -> Iterator[str]:
        """The SQL name of an indexed, temporary table of `groups`, typed as those columns are."""
        staged, columns = Destination(self.temporary_schema, name), self.listed(names)
        like = f"SELECT {columns} FROM {self.qualified(table)} LIMIT 0"
        self.execute(f"CREATE TEMP TABLE {name} AS {like}")
        self.insert(staged, names, groups)
        self.execute(f"CREATE INDEX {name}_keys ON {name} ({columns})")
        self.execute(f"ANALYZE {self.qualified(staged)}")
        yield self.qualified(staged)
        self.execute(f"DROP TABLE {self.qualified(staged)}")

    def check_deferred(self) -> None:
        """Raise now for any constraint that would fail the commit."""

    def commit(self) -> None:
        self.connection.commit()

    def close(self) -> None:
        """Undo whatever was not committed."""
        self.connection.close()


def arrow_type(kind: SqlType) -> pa.DataType | None:
    if isinstance(kind, sa.DateTime):
        return pa.timestamp("us", "UTC" if kind.timezone else None)
    if isinstance(kind, sa.Numeric) and not isinstance(kind, sa.Float):
        if not kind.asdecimal or kind.precision is None or kind.scale is None:
            return None
        return decimal_type(kind.precision - kind.scale, kind.scale)
    return next((arrow for base, arrow in _DECLARED.items() if isinstance(kind, base)), None)


def tuples(rows: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*map(to_python, rows.columns), strict=True)


def locate(error: sa.exc.DBAPIError, row: int) -> None:
    error.add_detail(f"in row {row:,} (from 0) of those written")
