"""`SqlSink`."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import duplicates_everseen
from sqlalchemy.dialects import postgresql, sqlite

from etlrelay.connectors._sql.database import Database, UrlOrEngine
from etlrelay.connectors._sql.values import SqlType, bindable, sql_type
from etlrelay.core._contracts import Traits, Transaction
from etlrelay.core._errors import blame, did_you_mean
from etlrelay.core._extension import TransactionalSink
from etlrelay.core._run import Run
from etlrelay.formats._spool import Spool, row_groups
from etlrelay.tables._steps.columns import require_names
from etlrelay.tables._values.dicts import to_dicts
from etlrelay.tables._values.types import require_columns
from etlrelay.tables._values.widening import TableItem, widening

_MODES = ("append", "replace", "upsert")
_UPSERTS: dict[str, Any] = {"postgresql": postgresql.insert, "sqlite": sqlite.insert}
_ROWS_PER_STATEMENT = 10_000


class _Load(Transaction[TableItem]):
    """Rows wait on disk until the source has closed and the schema has stopped widening."""

    def __init__(self, sink: "SqlSink", run: Run) -> None:
        self._sink, self._run, self._spool = sink, run, Spool()
        run.cleanup(self._spool.close)

    def write(self, items: Iterable[TableItem], /) -> None:
        self._spool.extend(map(self._sink._with_keys, widening(items, guesses=False)))

    def prepare(self) -> None:
        self._sink._load(self._spool, self._run)

    def commit(self) -> None:
        self._sink._database.transaction(self._run).commit()


class SqlSink(TransactionalSink[TableItem]):
    """Writes to `table`, creating it if it is missing, in one transaction for the whole run.

    `table` is a name, or a pair of schema and name. `mode="upsert"` matches rows on `key`.

    >>> from etlrelay import SqlSource
    >>> engine = sa.create_engine("sqlite://")
    >>> SqlSink(engine, "t", "upsert", key="id").write([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}])
    >>> [batch.rows() for batch in SqlSource(engine, "SELECT * FROM t")]
    [[{'id': 1, 'v': 'b'}]]
    """

    def __init__(
        self,
        url_or_engine: UrlOrEngine,
        table: str | tuple[str, str],
        mode: Literal["append", "replace", "upsert"] = "append",
        key: str | Sequence[str] | None = None,
    ) -> None:
        self._database = Database(url_or_engine)
        self._table, self._mode, self._key = table, mode, key
        self._namespace = None if isinstance(table, str) else table[0]
        self._name = table if isinstance(table, str) else table[1]
        self._keys = require_names("key=", [key] if isinstance(key, str) else key or ())
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if mode == "upsert" and not self._keys:
            raise ValueError("mode='upsert' needs key=, the column or columns that identify a row")
        if mode == "upsert" and self._database.url.get_backend_name() not in _UPSERTS:
            raise ValueError("mode='upsert' works on PostgreSQL and SQLite only")

    def __repr__(self) -> str:
        mode = "" if self._mode == "append" else f", mode={self._mode!r}"
        key = "" if self._key is None else f", key={self._key!r}"
        return f"SqlSink({self._database!r}, {self._table!r}{mode}{key})"

    def _target(self) -> Hashable:
        return self._database.identity(), self._namespace, self._folded(self._name)

    def traits(self) -> Traits:
        return Traits(replaces=self._target() if self._mode == "replace" else None, any_thread=True)

    def begin(self, run: Run, /) -> Transaction[TableItem]:
        run.claim(self._target(), f"the table {self._name!r}", alone=self._mode == "replace")
        if not self._database.is_sqlite:
            self._database.connect().close()  # a wrong address should fail before the work
        return _Load(self, run)

    def _with_keys(self, table: pa.Table) -> pa.Table:
        if len(table):
            require_columns(self._keys, table.column_names)
            for key in self._keys:
                if table[key].null_count:
                    raise ValueError(f"the key {key!r} is null in a row; filter such rows out")
        return table

    def _load(self, spool: Spool, run: Run) -> None:
        try:
            connection = self._database.transaction(run)
            targets = self._prepare(connection, spool.schema)
            for group in row_groups(spool):
                for start in range(0, len(group), _ROWS_PER_STATEMENT):
                    self._insert(connection, group.slice(start, _ROWS_PER_STATEMENT), targets)
        except Exception as error:
            blame(error, repr(self), "while loading the rows")
            raise

    def _folded(self, name: str) -> str:
        return name.lower() if self._database.is_sqlite else name

    def _prepare(self, connection: sa.Connection, schema: pa.Schema) -> list[SqlType]:
        """Create or empty the table as needed, and give the type that each column has there."""
        inspector = sa.inspect(connection)
        table = sa.Table(self._name, sa.MetaData(), schema=self._namespace)
        if not inspector.has_table(self._name, self._namespace):
            return self._create(connection, schema)
        found = inspector.get_columns(self._name, self._namespace)
        existing = {self._folded(column["name"]): column["type"] for column in found}
        missing = [name for name in schema.names if self._folded(name) not in existing]
        for name in duplicates_everseen(schema.names, self._folded):
            raise ValueError(f"two columns are named {name!r} but for their case; Rename one")
        if self._mode == "replace" and missing and self._is_bare(inspector):
            table.drop(connection)
            return self._create(connection, schema)
        if self._mode == "replace":
            connection.execute(table.delete())
        if missing:
            raise ValueError(
                f"the table {self._name!r} has no column {missing[0]!r}."
                f"{did_you_mean(missing[0], existing)} Add it to the table, or Drop or Rename it."
            )
        return [existing[self._folded(name)] for name in schema.names]

    def _is_bare(self, inspector: sa.Inspector) -> bool:
        """True if the table has nothing that making it again would lose."""
        where = self._name, self._namespace
        key = inspector.get_pk_constraint(*where)["constrained_columns"]
        extras: list[Any] = [inspector.get_indexes, inspector.get_foreign_keys]
        extras += [inspector.get_unique_constraints, inspector.get_check_constraints]
        return set(key) <= set(self._keys) and not any(get(*where) for get in extras)

    def _create(self, connection: sa.Connection, schema: pa.Schema) -> list[SqlType]:
        for name in (self._name, *schema.names):
            if len(name.encode()) > (limit := connection.dialect.max_identifier_length):
                raise ValueError(f"the database would cut the name {name!r} to {limit} bytes")
        types = [sql_type(kind, sqlite=self._database.is_sqlite) for kind in schema.types]
        if types and set(self._keys) <= set(schema.names):
            columns = map(partial(sa.Column, autoincrement=False), schema.names, types)
            key = sa.PrimaryKeyConstraint(*self._keys)
            table = sa.Table(self._name, sa.MetaData(), *columns, key, schema=self._namespace)
            table.create(connection)
        return types

    def _insert(self, connection: sa.Connection, rows: pa.Table, targets: list[SqlType]) -> None:
        names = rows.column_names
        marks = [f"etlrelay_{index}" for index in range(len(names))]
        convert = partial(bindable, sqlite=self._database.is_sqlite)
        values = to_dicts(marks, list(map(convert, rows.columns, names, targets)))
        # Untyped columns, so that SQLAlchemy passes the values on as they are.
        table = sa.table(self._name, *map(sa.column, names), schema=self._namespace)
        insert = _UPSERTS[connection.dialect.name] if self._mode == "upsert" else sa.insert
        statement: Any = insert(table).values(
            dict(zip(names, map(sa.bindparam, marks), strict=True))
        )
        if self._mode == "upsert":
            key_marks = [marks[names.index(key)] for key in self._keys]
            # One statement may not touch a row twice, so the last row for each key stands.
            values = list({tuple(row[mark] for mark in key_marks): row for row in values}.values())
            keys = [table.c[key] for key in self._keys]
            changes = {name: statement.excluded[name] for name in names}
            statement = statement.on_conflict_do_update(index_elements=keys, set_=changes)
        connection.execute(statement, values)
