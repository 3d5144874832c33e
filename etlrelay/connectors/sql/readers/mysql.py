"""A result from PyMySQL, as the server's own text with the types that it declares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.types import NullType

from etlrelay.connectors.sql.dialects.mysql import values
from etlrelay.connectors.sql.readers.general import Parameters, Reader, sqlalchemy_types
from etlrelay.connectors.sql.results import (
    BATCH_ROWS,
    Decode,
    Field,
    Result,
    from_text,
    integers,
    transposed,
)
from etlrelay.core.errors import warn
from etlrelay.formats.text.render import TEXT
from etlrelay.tables.values.types import decimal_type

# The protocol's numbers for types, flags and character sets.
_INTEGERS, _DECIMALS, _MOMENTS, _DATES = (1, 2, 3, 8, 9, 13), (0, 246), (7, 12), (10, 14)
_FLOAT, _DOUBLE, _NULL, _TIME, _BIT, _CHAR = 4, 5, 6, 11, 16, 254
_STRINGS = (15, 249, 250, 251, 252, 253, 254, 255)
_UNSIGNED, _ENUM_OR_SET = 32, 256 | 2048
_BINARY = 63
_A_YEAR = 365 * 86_400
_TYPE_BY_COMMENT = {values.IN_UTC: 12, values.TIME_OF_DAY: _TIME, values.UUIDS: _CHAR}

# The columns of the tables that a query mentions.
COMMENTS = """
SELECT table_name, column_name, column_comment FROM information_schema.columns
WHERE (table_schema = DATABASE() OR LOCATE(CONVERT(table_schema USING utf8mb4), :query))
AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
AND LOCATE(CONVERT(table_name USING utf8mb4), :query) AND data_type IN ('datetime', 'time', 'char')
"""


class MysqlReader(Reader):
    def parameter(self, value: Any) -> Any:
        return values.in_utc(value)

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        # The server gives up on a reader that pauses for a minute, as a slow step makes it do.
        self.dialect.execute(f"SET SESSION net_write_timeout = {_A_YEAR}")
        is_typed = any(type(kind) is not NullType for kind in sqlalchemy_types(query).values())
        if is_typed or self.connection.dialect.driver != "pymysql":
            with super().read(query, parameters) as result:
                yield result
            return
        sql, bound = self.for_driver(query, parameters)
        comments = self.dialect.ask(COMMENTS, query=sql)
        with (
            self.dialect.driver_errors(sql),
            _read(self.connection, sql, bound, comments) as result,
        ):
            yield result


@contextmanager
def _read(connection: Any, sql: str, parameters: Any, comments: Sequence[Any]) -> Iterator[Result]:
    driver = connection.connection.driver_connection
    cursor, decoders = (
        driver.cursor(connection.dialect.loaded_dbapi.cursors.SSCursor),
        driver.decoders,
    )
    try:
        driver.decoders = {}
        cursor.execute(sql, parameters)
    finally:
        driver.decoders = decoders
    result = cursor._result  # the cursor's own description does not tell text from bytes
    try:
        if not cursor.description:
            raise ValueError("the query gives no result; SqlSource needs a SELECT")
        fields = [_field(each, comments) for each in result.fields]
        groups = iter(lambda: list(cursor.fetchmany(BATCH_ROWS)), [])
        chunks = transposed(groups, len(fields))
        yield Result(fields, (list(map(_raw, result.fields, chunk)) for chunk in chunks))
    finally:
        if result.unbuffered_active:  # closing the cursor would first read all the other rows
            result.unbuffered_active, cursor.connection = False, None
            connection.invalidate()
        cursor.close()


def _is_binary(column: Any) -> bool:
    return column.type_code in _STRINGS and column.charsetnr == _BINARY


def _raw(column: Any, cells: Sequence[Any]) -> pa.Array:
    if column.type_code == _BIT:
        cells = [None if cell is None else str(_bits(cell)) for cell in cells]
    return pa.array(cells, pa.binary() if _is_binary(column) else TEXT)


def _bits(cell: bytes | str) -> int:
    return int.from_bytes(cell) if isinstance(cell, bytes) else int(cell)


def _field(column: Any, comments: Sequence[Any]) -> Field:
    is_comparable = column.type_code != _FLOAT and not column.flags & _ENUM_OR_SET
    comment = _comment(column, comments)
    if _TYPE_BY_COMMENT.get(comment) == column.type_code:
        return Field(column.name, values.DECODE_BY_COMMENT[comment])
    return Field(column.name, _decoder(column), comparable=is_comparable)


def _comment(column: Any, comments: Sequence[Any]) -> str:
    """From a subquery a column keeps only its name, so all columns of that name must agree."""
    named = [(table, text) for table, name, text in comments if name == column.org_name]
    found = {text for table, text in named if table == column.org_table} or {t for _, t in named}
    return str(found.pop()) if len(found) == 1 else ""


def _decoder(column: Any) -> Decode:
    code = column.type_code
    if code in (*_INTEGERS, _BIT):
        return integers
    if code in _DECIMALS:
        marks = bool(column.scale) + (not column.flags & _UNSIGNED)  # the point and the sign
        digits = min(column.length - marks, 76) - column.scale
        return from_text(decimal_type(max(digits, 0), column.scale))
    if code == _FLOAT:
        return partial(_short_floats, column.name, [])
    if code == _TIME:
        return values.durations
    if code == _NULL:
        return lambda text: pa.nulls(len(text))
    choices = [
        (code == _DOUBLE, pa.float64()),
        (code in _MOMENTS, pa.timestamp("us")),
        (code in _DATES, pa.date32()),
        (_is_binary(column), pa.binary()),
    ]
    return from_text(next((kind for fits, kind in choices if fits), pa.string()))


def _short_floats(name: str, warned: list[str], text: pa.Array) -> pa.Array:
    if not warned and pc.equal(values.significant_digits(text), values.FLOAT_DIGITS).true_count:
        warned.append(name)
        warn(
            f"column {name!r} is a FLOAT, which the server rounds to {values.FLOAT_DIGITS} digits "
            f"as it sends it. Select CAST({name} AS DOUBLE) to get what is stored."
        )
    return text.cast(pa.float64())
