"""`ClickHouseSource`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa

from etlrelay import Batch
from etlrelay.connectors.clickhouse.engines import (
    Connection,
    Engine,
    LocalEngine,
    error_code,
)
from etlrelay.connectors.clickhouse.remote import RemoteEngine
from etlrelay.connectors.clickhouse.values import ROW_FORMAT, escape, literal, parse_rows
from etlrelay.ext import Run, RunSource, Wanted, describe_call, without_secrets

_SYNTAX_ERROR = 62
_QUOTED = r"'(?:[^'\\]|\\.)*'"
# The types that ClickHouse's Arrow output turns into bare numbers or bytes.
_RESPELLINGS = {
    rf"\bEnum(?:8|16)\((?:{_QUOTED}|[^')])*\)": "String",
    r"\bDateTime\(": "DateTime64(0, ",
    r"\bDateTime\b(?! \w)": "DateTime64(0)",
    r"\b(?:IPv[46]|U?Int(?:128|256))\b(?! \w)": "String",
}


class ClickHouseSource(RunSource[Batch]):
    """The rows of a SELECT, streamed from chdb in this process, or from the server at `dsn`.

    >>> [batch.rows() for batch in ClickHouseSource("SELECT number AS n FROM numbers(2)")]
    [[{'n': 0}, {'n': 1}]]
    """

    def __init__(
        self, query: str, dsn: str | None = None, *, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._query, self._dsn, self._settings = query, dsn, dict(settings or {})
        self._remote = None if dsn is None else RemoteEngine(dsn)

    def __repr__(self) -> str:
        server = () if self._dsn is None else (without_secrets(self._dsn),)
        return describe_call("ClickHouseSource", (self._query, *server), {})

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Batch]:
        engine: Engine = self._remote or LocalEngine.shared()
        query = f"(\n{self._query.rstrip().removesuffix(';')}\n)"
        with closing(engine), closing(engine.connect(self._settings)) as connection:
            described = _columns_of(query, connection)
            casts = [
                cast for column in described if (cast := _cast(column["name"], column["type"]))
            ]
            replace = f" REPLACE ({', '.join(casts)})" if casts else ""
            query, table = f"SELECT *{replace} FROM {query}", None
            with closing(connection.tables(query)) as tables:
                for table in tables:
                    yield _checked(table)
            if table is None:
                empty = connection.execute(f"{query} LIMIT 0", "ArrowStream").data
                yield Batch(pa.ipc.open_stream(empty).read_all())


def _columns_of(query: str, connection: Connection) -> list[dict[str, Any]]:
    try:
        return parse_rows(connection.execute(f"DESCRIBE {query}", ROW_FORMAT).data)
    except Exception as error:
        if error_code(error) != _SYNTAX_ERROR:
            raise
        raise ValueError(
            f"the query must be one SELECT, with no FORMAT and nothing after its `;`. {error}"
        ) from error


def _cast(name: str, kind: str) -> str | None:
    wanted = kind
    for pattern, spelling in _RESPELLINGS.items():
        wanted = re.sub(pattern, spelling, wanted)
    if wanted == kind:
        return None
    wanted = re.sub(r"^LowCardinality\((.*)\)$", r"\1", wanted)
    quoted = f"`{escape(name, '`')}`"
    return f"CAST({quoted}, {literal(wanted)}) AS {quoted}"


def _checked(table: pa.Table) -> Batch:
    try:
        table.validate(full=True)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"the result has a String that is not UTF-8, or a number out of range ({error}). "
            "Pass settings={'output_format_arrow_string_as_string': 0} to get strings as bytes."
        ) from None
    return Batch(table)
