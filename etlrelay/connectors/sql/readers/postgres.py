"""Reading PostgreSQL: by COPY with psycopg, and with other drivers by the general path."""

import selectors
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import csv

from etlrelay.connectors.sql.dialects.postgres import decoding
from etlrelay.connectors.sql.dialects.postgres.dialect import TEXT_FORMS
from etlrelay.connectors.sql.readers.general import Parameters, Reader, sqlalchemy_types
from etlrelay.connectors.sql.results import BATCH_ROWS, Chunk, Field, Result
from etlrelay.formats.text.render import TEXT

_CURSOR = "etlrelay_rows"
_MOST_BYTES = 32 << 20
# Arrow would take a byte order mark from the start of the first value.
_FIRST_LINE = b"skipped\n"


class PostgresReader(Reader):
    sorts_nulls_last = True

    def bound(self, value: Any) -> Any:
        # Text takes the type of the column, whereas a float would not equal a `real`.
        return repr(value) if isinstance(value, float) else value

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
            fields = [self._field(described, index) for index in range(described.nfields)]
            if has_timeout:
                chunks = fetched_chunks(self.dialect.driver, _CURSOR)
            else:
                whole = with_literals(
                    self.dialect.driver, self.dialect.syntax.enclosable(sql), values
                )
                chunks = copied_chunks(self.dialect.driver, whole, len(fields))
            with closing(chunks):  # type: ignore[type-var]
                yield Result(fields, chunks)

    def _field(self, described: Any, index: int) -> Field:
        oid = described.ftype(index)
        known = self.dialect.driver.adapters.types.get(oid)
        zone = pa.lib.tzinfo_to_string(self.dialect.driver.info.timezone)
        return decoding.field(
            described.fname(index).decode(),
            known.name if known else "",
            described.fmod(index),
            bool(known) and known.array_oid == oid,
            "UTC" if zone == "Etc/UTC" else zone,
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
                if rows == BATCH_ROWS:
                    yield block
                    block, rows, is_first = bytearray(_FIRST_LINE), 0, False
            elif size < 0:
                break
            elif rows and len(block) > _MOST_BYTES:
                yield block
                block, rows, is_first = bytearray(_FIRST_LINE), 0, False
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


def fetched_chunks(driver: Any, cursor_name: str) -> Iterator[Chunk]:
    """The same from an open cursor. It is slower, but no statement lasts as long as the run."""
    is_first = True
    with driver.cursor() as cursor:
        while True:
            found = cursor.execute(f"FETCH {BATCH_ROWS} FROM {cursor_name}", prepare=False).pgresult
            if found.ntuples or is_first:
                rows, columns = range(found.ntuples), range(found.nfields)
                yield [pa.array([found.get_value(r, c) for r in rows], TEXT) for c in columns]
            if found.ntuples < BATCH_ROWS:
                return
            is_first = False
