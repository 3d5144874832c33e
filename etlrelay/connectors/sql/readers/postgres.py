"""Reading PostgreSQL: by COPY with psycopg, and with other drivers by the general path."""

import re
import selectors
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import csv

from etlrelay.connectors.sql.dialects.postgres import decoding
from etlrelay.connectors.sql.dialects.postgres.dialect import TEXT_FORMS
from etlrelay.connectors.sql.readers.general import (
    PREPARED,
    Parameters,
    Place,
    Reader,
    sqlalchemy_types,
)
from etlrelay.connectors.sql.results import BATCH_BYTES, BATCH_ROWS, Chunk, Field, Result, chunks_of
from etlrelay.formats.text.render import TEXT

_CURSOR = "etlrelay_rows"
# Arrow would take a byte order mark from the start of the first value.
_FIRST_LINE = b"skipped\n"

# After these, the server no longer tells which table a column is from.
_joins_results = re.compile(r"\b(UNION|INTERSECT|EXCEPT)\b", re.I).search
_LEAST_CLOCK = 10**9  # a greater integer may count seconds, or spell a date and a time

# The relations that this transaction has read.
_READ = """
SELECT c.oid, n.nspname, c.relkind = 'f' AS is_foreign FROM pg_locks l
JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
AND n.nspname NOT IN ('pg_catalog', 'information_schema')
"""
# A sequence with a cache gives each session a range of its own, to use at any later time.
_CACHES_IDS = """
SELECT 1 FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid
WHERE d.classid = 'pg_class'::regclass AND d.refobjid = ANY(CAST(:tables AS oid[]))
AND s.seqcache > 1
"""
# Other users' transactions too, of which pg_stat_activity alone shows nothing. Writing to a table
# locks it, and so does taking an id from a sequence. A prepared transaction has no process.
_OPEN = """
SELECT DISTINCT coalesce('process ' || l.pid || ' in ' || l.virtualtransaction, :prepared)
FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
LEFT JOIN pg_class c ON c.oid = l.relation
JOIN pg_database d ON d.oid = coalesce(a.datid, l.database) AND d.datname = current_database()
WHERE (l.pid IS NULL OR l.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL)
AND l.mode <> 'SIReadLock' AND (:all OR l.mode NOT IN ('AccessShareLock', 'RowShareLock')
  AND (l.relation = ANY(CAST(:tables AS oid[])) OR c.relkind = 'S'))
"""


class PostgresReader(Reader):
    sorts_nulls_last = True

    def bound(self, value: Any) -> Any:
        # Text takes the type of the column, whereas a float would not equal a `real`.
        return repr(value) if isinstance(value, float) else value

    def place(self) -> Place:
        ask = self.dialect.ask
        try:
            with self.connection.begin_nested():
                schemas = sorted({row.nspname for row in ask(_READ)})
                [(database,)] = ask("SELECT current_database()")
                server = ""
                if ask("SELECT has_function_privilege('pg_control_system()', 'execute')")[0][0]:
                    [(server,)] = ask("SELECT system_identifier FROM pg_control_system()")
        except sa.exc.DBAPIError:  # another database, which only speaks PostgreSQL's protocol
            return super().place()
        names = [f"{database}.{schema}" for schema in schemas] or [database]
        return Place(names, f"{server} {' '.join(schemas)}")

    def open_transactions(self, greatest: Any) -> Callable[[], set[str]] | None:
        ask = self.dialect.ask
        read = ask(_READ)
        tables, is_integer = [row.oid for row in read], isinstance(greatest, int)
        if (
            ask("SELECT pg_is_in_recovery()")[0][0]
            or any(row.is_foreign for row in read)
            or (is_integer and ask(_CACHES_IDS, tables=tables))
        ):
            return None
        # now() is the time at which a transaction began, however much later it first writes.
        is_clock = not is_integer or greatest >= _LEAST_CLOCK

        def find() -> set[str]:
            self.connection.commit()  # so that this, and the next query, see what has happened
            found = ask(_OPEN, tables=tables, all=is_clock, prepared=PREPARED)
            self.connection.commit()
            return {name for (name,) in found}

        return find

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        if self.connection.dialect.driver != "psycopg" or any(
            map(_converts, sqlalchemy_types(query).values())
        ):
            with super().read(query, parameters) as result:
                yield result
            return
        sql, values = self.for_driver(query, parameters)
        self.dialect.execute(TEXT_FORMS)
        has_timeout = self.dialect.execute("SHOW statement_timeout").scalar() != "0"
        # Declaring a cursor gives the columns' types, and does not run the query.
        with self.dialect.driver_errors(sql), self.dialect.driver.cursor(_CURSOR) as cursor:
            described = cursor.execute(sql, values).pgresult
            is_joined = bool(_joins_results(self.dialect.syntax.code(sql)))
            fields = [self._field(described, at, is_joined) for at in range(described.nfields)]
            if has_timeout:
                chunks = fetched_chunks(self.dialect.driver, _CURSOR, len(fields))
            else:
                whole = with_literals(
                    self.dialect.driver, self.dialect.syntax.enclosable(sql), values
                )
                chunks = copied_chunks(self.dialect.driver, whole, len(fields))
            with closing(chunks):  # type: ignore[type-var]
                yield Result(fields, chunks)

    def _field(self, described: Any, index: int, is_joined: bool) -> Field:
        oid = described.ftype(index)
        known = self.dialect.driver.adapters.types.get(oid)
        zone = pa.lib.tzinfo_to_string(self.dialect.driver.info.timezone)
        return decoding.field(
            described.fname(index).decode(),
            known.name if known else "",
            described.fmod(index),
            bool(known) and known.array_oid == oid,
            "UTC" if zone == "Etc/UTC" else zone,
            is_stored=is_joined or bool(described.ftable(index)),
            goes_back=self.goes_back,
        )


def _converts(kind: Any) -> bool:
    """True for a SQLAlchemy type that asks for other values than the database's own."""
    if isinstance(kind, sa.Numeric) and not isinstance(kind, sa.Float):
        return not kind.asdecimal
    is_custom = isinstance(kind, sa.TypeDecorator) and not isinstance(kind, sa.Interval)
    return is_custom or not getattr(kind, "as_uuid", True)


def with_literals(driver: Any, sql: str, values: Mapping[str, Any]) -> str:
    """`sql` with its values quoted by the driver, since COPY takes no parameters."""
    from psycopg.sql import Literal

    def literal(value: Any) -> str:
        if isinstance(value, float | Decimal):  # bare digits would have a type of their own
            return f"'{value}'::{'float8' if isinstance(value, float) else 'numeric'}"
        return Literal(value).as_string(driver)

    return sql % {name: f"({literal(value)})" for name, value in dict(values).items()}


def copied_chunks(driver: Any, query: str, width: int) -> Iterator[Chunk]:
    with driver.cursor() as cursor, cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT csv)"):
        for block in _blocks(driver):
            yield _parsed(block, width)


def _blocks(driver: Any) -> Iterator[bytearray]:
    """Each message is one row. Taking them from libpq itself is four times as fast."""
    from psycopg.errors import error_from_result
    from psycopg.pq import ExecStatus

    libpq = driver.pgconn
    receive, block, rows, is_first = libpq.get_copy_data, bytearray(_FIRST_LINE), 0, True
    with closing(selectors.DefaultSelector()) as selector:
        selector.register(libpq.socket, selectors.EVENT_READ)
        while True:
            size, row = receive(1)
            if size > 0:
                block += row
                rows += 1
                if rows == BATCH_ROWS or len(block) > BATCH_BYTES:
                    yield block
                    block, rows, is_first = bytearray(_FIRST_LINE), 0, False
            elif size < 0:
                break
            else:
                selector.select(0.1)  # briefly, as TLS may hold data that the socket does not show
                libpq.consume_input()
    for outcome in list(iter(libpq.get_result, None)):
        if outcome.status != ExecStatus.COMMAND_OK:
            raise error_from_result(outcome)
    if rows or is_first:
        yield block


def _parsed(block: bytearray, width: int) -> Chunk:
    if len(block) == len(_FIRST_LINE):
        return [pa.array([], TEXT)] * width
    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(block_size=len(block) + 1, skip_rows=1, column_names=names),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def fetched_chunks(driver: Any, cursor_name: str, width: int) -> Iterator[Chunk]:
    """The same from an open cursor. It is slower, but no statement lasts as long as the run."""
    with driver.cursor() as cursor:

        def fetch(rows: int) -> list[list[bytes | None]]:
            found = cursor.execute(f"FETCH {rows} FROM {cursor_name}", prepare=False).pgresult
            return [[found.get_value(r, c) for c in range(width)] for r in range(found.ntuples)]

        for chunk in chunks_of(fetch, width):
            yield [pa.array(cells, TEXT) for cells in chunk]
