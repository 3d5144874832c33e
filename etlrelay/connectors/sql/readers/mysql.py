"""Reading MySQL and MariaDB: with PyMySQL, as the server's own text and declared types."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from more_itertools import mark_ends
from sqlalchemy.sql import visitors
from sqlalchemy.types import NullType
from toolz import valmap

from etlrelay.connectors.sql.dialects.mysql import values
from etlrelay.connectors.sql.readers.general import (
    AS_SENT,
    Parameters,
    Place,
    Reader,
    sqlalchemy_types,
)
from etlrelay.connectors.sql.results import (
    Chunk,
    Decode,
    Field,
    Raw,
    Result,
    as_list,
    chunks_of,
    from_text,
    from_values,
    integers,
)
from etlrelay.formats.text.render import TEXT, concat
from etlrelay.tables.values.types import decimal_type

# The protocol's numbers for types, flags and character sets.
_INTEGERS, _DECIMALS, _MOMENTS, _DATES = (1, 2, 3, 8, 9, 13), (0, 246), (7, 12), (10, 14)
_FLOAT, _DOUBLE, _NULL, _TIMESTAMP, _TIME, _BIT, _CHAR = 4, 5, 6, 7, 11, 16, 254
_STRINGS = (15, 249, 250, 251, 252, 253, 254, 255)
_UNSIGNED, _ENUM_OR_SET = 32, 256 | 2048
_BINARY = 63
_TYPE_BY_COMMENT = {values.IN_UTC: 12, values.TIME_OF_DAY: _TIME, values.UUIDS: _CHAR}

# The columns of the tables that a query mentions.
_MENTIONED = """
FROM information_schema.columns
WHERE (table_schema = DATABASE() OR LOCATE(CONVERT(table_schema USING utf8mb4), :query))
AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
AND LOCATE(CONVERT(table_name USING utf8mb4), :query)
"""
COMMENTS = f"""
SELECT table_name, column_name, column_comment {_MENTIONED}
AND data_type IN ('datetime', 'time', 'char')
"""
_TIMESTAMPS = f"SELECT column_name {_MENTIONED} AND data_type = 'timestamp'"

_SETTINGS = {
    # The server gives up on a reader that pauses for a minute, as a slow step makes it do.
    "net_write_timeout": 365 * 86_400,
    "group_concat_max_len": 1 << 30,
}
# MySQL's "utf8" has no emoji, and sends each as a question mark.
_CHARACTER_SETS = ("character_set_client", "character_set_connection", "character_set_results")
_IS_IN_UTC = "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('UTC', '+00:00')"
_IN_UTC = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({}) SECOND"
_NO_LIMIT = 2**64 - 1
_UNFIXED = 31  # the scale of a FLOAT that declares no digits
_CUT_SHORT = (1260, 1301)  # the server's warnings that it cut a value, or sent null for it
_has_limit = re.compile(r"(?<![.\w])(LIMIT|FETCH)\b(%\(\w+\)|[^()])*$", re.I).search
_locking = re.compile(r"(\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN\s+SHARE)\b[\w\s,]*)?\Z", re.I)
_has_order = re.compile(r"\bORDER\s+BY\b", re.I).search


class MysqlReader(Reader):
    def statement(self, query: Any, parameters: Parameters) -> tuple[Any, dict[str, Any]]:
        def convert(bind: sa.BindParameter[Any]) -> None:
            bind.value = self.parameter(bind.value)

        if isinstance(query, sa.ClauseElement):
            query = visitors.cloned_traverse(query, {"maintain_key": True}, {"bindparam": convert})
        parameters = valmap(self.parameter, parameters)
        sql, sent = self.for_driver(query, parameters)
        named = sent.items() if isinstance(sent, Mapping) else enumerate(sent)
        zoned = [name for name, value in named if getattr(value, "tzinfo", None)]
        if zoned and not self._is_in_utc:
            for (column,) in self.dialect.ask(_TIMESTAMPS, query=sql):
                if re.search(rf"(?<!\w)(?<!%\(){re.escape(column)}(?!\w)", sql, re.I):
                    raise ValueError(
                        f"the parameter {zoned[0]!r} is sent in UTC, but the TIMESTAMP {column!r} "
                        "is compared in the session's zone. Add "
                        "?init_command=SET time_zone='%2B00:00' to the URL."
                    )
        return query, dict(parameters)

    def parameter(self, value: Any) -> Any:
        if type(value) in (list, tuple):  # for IN
            return type(value)(map(values.in_utc, value))
        return values.in_utc(value)

    bound = parameter

    @cached_property
    def _is_in_utc(self) -> bool:
        return bool(self.dialect.ask(f"SELECT {_IS_IN_UTC}")[0][0])

    def sortable(self, column: Any, field: Field) -> Any:
        """A TIMESTAMP is compared in the session's zone, where an hour may come twice."""
        if not field.recast or self._is_in_utc:
            return column
        name = self.dialect.quote(column.name).replace("%%", "%")
        return sa.literal_column(f"({_IN_UTC.format(f'etlrelay.{name}')})")

    def at_least(self, column: Any, field: Field, value: Any) -> Any:
        exact = super().at_least(column, field, value)
        if not field.recast or value.year < 1971:
            return exact
        return sa.and_(column >= self.literal(value - timedelta(1)), exact)  # for an index

    def instant(self, shown: datetime) -> datetime:
        [(moment,)] = self.dialect.ask(f"SELECT {_IN_UTC.format(':shown')}", shown=shown)
        return super().instant(moment or shown)

    def place(self) -> Place:
        ask = self.dialect.ask
        ids = ask("SHOW VARIABLES WHERE variable_name IN ('server_uuid', 'server_uid')")
        server = ids[0][1] if ids else ask("SELECT CONCAT(@@hostname, ':', @@port)")[0][0]
        return Place([ask("SELECT DATABASE()")[0][0] or ""], server)

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        sql, bound = self.for_driver(query, parameters)
        is_typed = any(type(kind) is not NullType for kind in sqlalchemy_types(query).values())
        with self._session():
            described, columns = self._describe(sql, bound)
            exact = self._exact(sql, described)
            if is_typed or self.connection.dialect.driver != "pymysql":
                reading = self._read_values(query, parameters, exact)
            else:
                reading = self._read_text(exact, bound, columns)
            with reading as result:
                yield _mended(Result(result.fields, self._checked(result.chunks)), described)

    @contextmanager
    def _session(self) -> Iterator[None]:
        """Settings under which nothing is cut or replaced. An engine gets its own back."""
        names = [*_SETTINGS, *_CHARACTER_SETS, "collation_connection"]
        [found] = self.dialect.ask(f"SELECT {', '.join(f'@@{name}' for name in names)}")
        before, settings = dict(zip(names, found, strict=True)), dict[str, Any](_SETTINGS)
        if (charset := before["character_set_results"]) in ("utf8", "utf8mb3"):
            settings |= dict.fromkeys(_CHARACTER_SETS, "utf8mb4")
        elif charset not in ("utf8mb4", "binary", None):
            raise ValueError(
                f"the connection's character set is {charset}, in which the server sends '?' for "
                "other characters. Put ?charset=utf8mb4 in the URL: the server converts the text."
            )
        self._set(settings)
        try:
            yield
        finally:
            with suppress(sa.exc.DBAPIError):  # a lost connection has nothing left to restore
                if not self.connection.invalidated:
                    self._set(before)

    def _set(self, settings: dict[str, Any]) -> None:
        assignments = ", ".join(f"{name} = :{name}" for name in settings)
        self.connection.execute(sa.text(f"SET SESSION {assignments}"), settings)

    def _describe(self, sql: str, bound: Any) -> tuple[Sequence[Any], Sequence[Any]]:
        """The description of the query's result, and PyMySQL's fuller one, with no row read.

        Both are empty for a statement that cannot stand in a subquery.
        """
        inner = self.dialect.syntax.enclosable(sql)
        # In the first form, a renamed column still tells where it is from.
        for probe in (f"({inner}) LIMIT 0", f"SELECT * FROM ({inner}) etlrelay LIMIT 0"):
            with (
                suppress(self.connection.dialect.loaded_dbapi.Error),
                closing(self.dialect.driver.cursor()) as cursor,
            ):
                cursor.execute(probe, bound)
                cursor.fetchall()
                return cursor.description, getattr(getattr(cursor, "_result", None), "fields", ())
        return (), ()

    def _exact(self, sql: str, described: Sequence[Any]) -> str:
        """`sql`, asking for all the digits of each FLOAT, and for each TIMESTAMP in UTC."""
        names = [self.dialect.quote(column[0]) for column in described]
        selected = list(names)
        for index, (name, column) in enumerate(zip(names, described, strict=True)):
            if _loses(column) == _FLOAT:
                selected[index] = f"CAST({name} AS DOUBLE) AS {name}"
            elif _loses(column) == _TIMESTAMP and not self._is_in_utc:
                selected[index] = f"IF({name} = 0, {name}, {_IN_UTC.format(name)}) AS {name}"
        if selected == names:
            return sql
        inner, code = self.dialect.syntax.enclosable(sql), self.dialect.syntax.code(sql)
        # The server drops the order of a subquery that has no limit.
        if _has_order(code) and not _has_limit(code):
            inner = _locking.sub(rf"\nLIMIT {_NO_LIMIT} \g<0>", inner, count=1)
        return f"SELECT {', '.join(selected)} FROM ({inner}) etlrelay_exact"

    @contextmanager
    def _read_values(
        self, query: sa.Executable, parameters: Parameters, sql: str
    ) -> Iterator[Result]:
        """The general path, with `sql` sent in place of the query's own."""

        def swap(_connection: Any, _cursor: Any, _sql: str, bound: Any, *_: Any) -> Any:
            return sql, bound

        with ExitStack() as reading:
            sa.event.listen(self.connection, "before_cursor_execute", swap, retval=True)
            try:
                result = reading.enter_context(super().read(query, parameters))
            finally:
                sa.event.remove(self.connection, "before_cursor_execute", swap)
            yield result

    @contextmanager
    def _read_text(self, sql: str, bound: Any, columns: Sequence[Any]) -> Iterator[Result]:
        comments, driver = self.dialect.ask(COMMENTS, query=sql), self.dialect.driver
        cursor = driver.cursor(self.connection.dialect.loaded_dbapi.cursors.SSCursor)
        with self.dialect.driver_errors(sql):
            decoders, driver.decoders = driver.decoders, {}
            try:
                cursor.execute(sql, bound)
            finally:
                driver.decoders = decoders
            result = cursor._result  # the cursor's own description does not tell text from bytes
            try:
                if not cursor.description:
                    raise ValueError("the query gives no result; SqlSource needs a SELECT")
                if not columns and any(map(_loses, cursor.description)):
                    raise ValueError(
                        "the server does not send a FLOAT or a TIMESTAMP exactly, and this "
                        "statement cannot stand in a subquery. Use a plain SELECT."
                    )
                sources = columns or result.fields
                fields = list(map(partial(_field, comments), result.fields, sources))
                chunks = chunks_of(cursor.fetchmany, len(fields))
                yield Result(fields, (list(map(_raw, result.fields, chunk)) for chunk in chunks))
            finally:
                if result.unbuffered_active:  # closing the cursor would first read all other rows
                    result.unbuffered_active, cursor.connection = False, None
                    self.connection.invalidate()
                cursor.close()

    def _checked(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """The server warns only at the end, so the last chunk waits for that."""
        for _, is_last, chunk in mark_ends(chunks):
            for _, code, message in self.dialect.ask("SHOW WARNINGS") if is_last else ():
                if code in _CUT_SHORT:
                    raise ValueError(
                        f"the server cut a value short ({message}). Raise its max_allowed_packet, "
                        "or select the parts and join them in a step."
                    )
            yield chunk


def _loses(column: Sequence[Any]) -> int | None:
    """The type of a described column, if the server's text of it is not exact."""
    name, code, scale = column[0], column[1], column[5]
    is_lossy = code == _TIMESTAMP or (code == _FLOAT and (scale is None or scale >= _UNFIXED))
    return code if is_lossy and not name.startswith(AS_SENT) else None


def _mended(result: Result, described: Sequence[Any]) -> Result:
    """`result` of the exact query, with the types of the query that was `described`."""
    fields, mends = list(result.fields), dict[int, Callable[[Raw], Raw]]()
    for index, column in enumerate(described):
        if _loses(column) == _FLOAT:
            fields[index] = replace(fields[index], recast=True, comparable=False)
            mends[index] = _shortest
        elif _loses(column) == _TIMESTAMP:
            fields[index], mends[index] = Field(column[0], _instants, recast=True), _zoned

    def mend(chunk: Chunk) -> Chunk:
        return [mends[index](raw) if index in mends else raw for index, raw in enumerate(chunk)]

    return Result(fields, map(mend, result.chunks)) if mends else result


def _shortest(doubles: Raw) -> Raw:
    """FLOATs in the fewest digits that tell them apart, so that 0.1 is 0.1."""
    if isinstance(doubles, pa.Array):
        return doubles.cast(pa.float64()).cast(pa.float32()).cast(TEXT)
    digits = _shortest(pa.array([d if d is None else float(d) for d in doubles], pa.float64()))
    return [d and type(d)(text) for d, text in zip(doubles, as_list(digits), strict=True)]


def _zoned(moments: Raw) -> Raw:
    if isinstance(moments, pa.Array):
        return pc.if_else(pc.starts_with(moments, "0000"), moments, concat(moments, "+00:00"))
    return [each.replace(tzinfo=UTC) if isinstance(each, datetime) else each for each in moments]


def _instants(moments: Raw) -> pa.Array:
    kind = pa.timestamp("us", "UTC")
    return moments.cast(kind) if isinstance(moments, pa.Array) else from_values(kind)(moments)


def _is_binary(column: Any) -> bool:
    return column.type_code in _STRINGS and column.charsetnr == _BINARY


def _raw(column: Any, cells: Sequence[Any]) -> pa.Array:
    if column.type_code == _BIT:
        cells = [None if cell is None else str(_bits(cell)) for cell in cells]
    return pa.array(cells, pa.binary() if _is_binary(column) else TEXT)


def _bits(cell: bytes | str) -> int:
    return int.from_bytes(cell) if isinstance(cell, bytes) else int(cell)


def _field(comments: Sequence[Any], column: Any, source: Any) -> Field:
    is_comparable = column.type_code != _FLOAT and not column.flags & _ENUM_OR_SET
    comment = _comment(source, comments)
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
    if code == _TIME:
        return values.durations
    if code == _NULL:
        return lambda text: pa.nulls(len(text))
    choices = [
        (code in (_FLOAT, _DOUBLE), pa.float64()),
        (code in _MOMENTS, pa.timestamp("us")),
        (code in _DATES, pa.date32()),
        (_is_binary(column), pa.binary()),
    ]
    return from_text(next((kind for fits, kind in choices if fits), pa.string()))
