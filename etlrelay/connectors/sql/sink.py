"""`SqlSink`."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from etlrelay.connectors.sql.database import Database, UrlOrEngine
from etlrelay.connectors.sql.recovery import can_recover, recover
from etlrelay.connectors.sql.tables import Destination
from etlrelay.connectors.sql.transaction import Member, Transactions
from etlrelay.ext import RecoverableSink, Run, TableItem, Traits, Transaction, as_tables
from etlrelay.tables.values.absent import without_gaps
from etlrelay.tables.values.types import require_columns, require_names

_MODES = ("append", "replace", "upsert", "sync")
_CUT_GROUPS = (
    "a later segment would delete the rows of a group that an earlier one wrote. If each group "
    "comes whole from one source row, as after Explode, say so with PerSegment(SqlSink(...))."
)


def _names(option: str, names: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(require_names(option, [names] if isinstance(names, str) else names or ()))


class SqlSink(RecoverableSink[TableItem]):
    """Writes to `table`, creating it if it is missing, in one transaction for the whole run.

    `table` is a name, or a pair of schema and name. `mode="upsert"` matches rows on `key`, and
    leaves a stored row alone if its column `newer` is greater. `add_columns=True` adds the rows'
    new columns to the table. `mode="sync"` upserts, and deletes the rows that the run did not
    bring: with `within`, only from the groups that it wrote.

    An engine's isolation level is kept, and PgBouncer works in transaction mode. Sinks whose
    connections differ have a transaction each, and cannot write one table. All sinks of a SQLite
    file share one. Two runs that replace or upsert into one table take turns.

    A column that a new row lacks gets its default. For `newer`, a tie updates and null is oldest,
    also among the rows of one run. A sync's deletes follow `ON DELETE`. A row with no values but
    those of `within`, as `Explode` gives for an empty list, empties its group.

    `mode="replace"` is refused if its deletes would change another table. If the rows have new
    columns, it makes the table again, but only if no constraint, index, grant or the like would be
    lost.

    On PostgreSQL, loading ids moves a sequence past them, a table that `INHERITS` is left alone,
    and an upsert does not rewrite unchanged rows unless there is a trigger. Views, and tables with
    rules or row security, take `INSERT`s in place of `COPY`. On MySQL, a new text key is a
    `VARCHAR` of 768 characters, shared among the key's columns, that tells `a` from `A`. SQLite and
    MySQL refuse NaN. Dicts whose keys differ from one to the next may go row by row.

    Under a checkpoint, each segment's rows are saved in its folder, then loaded with all their
    constraints checked, and committed after the decision. After a crash they go only to the same
    database, whose URL may have changed.

    >>> from sqlalchemy import create_engine
    >>> from etlrelay import SqlSource
    >>> engine = create_engine("sqlite://")
    >>> SqlSink(engine, "t", "upsert", key="id").write([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}])
    >>> [batch.rows() for batch in SqlSource(engine, "SELECT * FROM t")]
    [[{'id': 1, 'v': 'b'}]]
    """

    def __init__(
        self,
        url_or_engine: UrlOrEngine,
        table: str | tuple[str, str],
        mode: Literal["append", "replace", "upsert", "sync"] = "append",
        key: str | Sequence[str] | None = None,
        *,
        newer: str | None = None,
        add_columns: bool = False,
        within: str | Sequence[str] | None = None,
    ) -> None:
        self.__database, self.__key = Database(url_or_engine), key
        self.__mode, self.__within = mode, within
        keys, groups = _names("key=", key), _names("within=", within)
        schema, name = (None, table) if isinstance(table, str) else table
        self.__table = Destination(schema, name, mode, keys, newer, bool(add_columns))
        if mode == "sync":
            self.__table = replace(self.__table, mode="upsert", within=groups)
        elif within is not None:
            raise ValueError("within= says where a sync deletes; pass mode='sync' with it")
        if within is not None and (not groups or set(keys) <= set(groups)) and keys:
            raise ValueError(
                "within= names the columns that rows of one group share, and key= must tell those "
                "rows apart, as in key=['order_id', 'line'], within='order_id'"
            )
        upserts = self.__table.mode == "upsert"
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if upserts and not keys:
            raise ValueError(f"mode={mode!r} needs key=, the column or columns that identify a row")
        if upserts and not self.__database.dialect.can_upsert:
            raise ValueError(f"mode={mode!r} works on PostgreSQL, SQLite, MySQL and MariaDB only")
        if newer is not None and not upserts:
            raise ValueError("newer= decides which row an upsert keeps; pass mode='upsert' with it")
        if newer is not None and (not isinstance(newer, str) or newer in keys):
            raise ValueError(f"newer= is the name of one column that is not in key=, not {newer!r}")

    def __repr__(self) -> str:
        table = self.__table
        options = {
            "mode": self.__mode != "append" and self.__mode,
            "key": self.__key,
            "newer": table.newer,
            "add_columns": table.add_columns,
            "within": self.__within,
        }
        shown = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        return f"SqlSink({self.__database!r}, {table}{shown})"

    @property
    def _dialect(self) -> type:
        return self.__database.dialect

    def __target(self) -> Hashable:
        database, table = self.__database, self.__table
        name = table.name.lower() if database.is_sqlite else table.name
        return database.key, table.schema, name

    def traits(self) -> Traits:
        table = self.__table
        replaces = self.__target() if table.deletes and not table.within else None
        # With only one connection, a reader sees what the writer has yet to commit.
        laws = ["hidden_until_commit"] if self.__database.has_pool(sa.StaticPool) else []
        return Traits(
            replaces=replaces,
            updates=table.mode == "upsert",
            if_cut=_CUT_GROUPS if table.within else None,
            any_thread=True,
            exempt_from=laws,
        )

    def begin(self, run: Run, /) -> Transaction[TableItem]:
        database, table = self.__database, self.__table
        run.claim(self.__target(), f"the table {table.name!r}", alone=table.deletes)
        shared = run.resource(Transactions, partial(Transactions, run), per_commit=True)
        return _Share(shared, shared.enlist(run, database, table, repr(self)))

    def can_recover(self, handle: Any, /) -> bool:
        return handle is None or can_recover(self.__database, handle)

    def recover(self, handle: Any, /) -> None:
        recover(self.__database, handle, repr(self))


class _Share(Transaction[TableItem]):
    """One sink's share of its database's transaction."""

    def __init__(self, shared: Transactions, member: Member) -> None:
        self._shared, self._member, self._table = shared, member, member.load.table

    def write(self, items: Iterable[TableItem], /) -> None:
        if self._table.mode == "upsert":
            items = map(without_gaps, items)
        rows, watched = self._member.load.rows, self._member.load.presence.watching(items)
        rows.extend(map(self._with_keys, as_tables(watched)))
        if self._table.within == () and not rows.rows:
            raise ValueError(
                f"no rows came, and mode='sync' would delete all those of {self._table}. "
                "If that is meant, use mode='replace'."
            )
        if self._table.newer is not None and rows.rows:
            require_columns([self._table.newer], rows.schema.names, "It is named in newer=. ")

    def _with_keys(self, rows: pa.Table) -> pa.Table:
        if "" in rows.column_names:
            raise ValueError("a column has no name, which SQL needs. Add Rename({'': 'name'}).")
        within, checked = self._table.within or (), rows
        if not len(rows):
            return rows
        self._require_values(rows, within)
        if within:  # a row with no other value stands for an empty group
            others = (rows[name].is_valid() for name in rows.column_names if name not in within)
            checked = rows.filter(reduce(pc.or_, others, pa.repeat(False, len(rows))))
        if len(checked):
            self._require_values(checked, self._table.keys)
        for key in self._table.keys:
            if key not in rows.column_names:
                rows = rows.append_column(key, pa.nulls(len(rows)))
        return rows

    def _require_values(self, rows: pa.Table, keys: Sequence[str]) -> None:
        require_columns(keys, rows.column_names)
        for key in keys:
            if rows[key].null_count:
                fix = "filter such rows out"
                if self._table.within and key not in self._table.within:
                    fix = "to empty a group, send a row with no values but those in within="
                raise ValueError(f"the key {key!r} is null in a row; {fix}")

    def prepare(self) -> Any:
        return self._shared.prepared(self._member).handle

    def commit(self) -> None:
        self._shared.prepared(self._member).commit()

    def abort(self) -> None:
        self._shared.close()
