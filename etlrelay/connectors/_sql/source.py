"""`SqlSource`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import duplicates_everseen
from toolz import valmap

from etlrelay.connectors._sql.database import Database, UrlOrEngine
from etlrelay.connectors._sql.values import as_sqlite_stores
from etlrelay.core._describe import describe
from etlrelay.core._extension import RunSource
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.cast import conform
from etlrelay.tables._values.convert import to_array
from etlrelay.tables._values.dicts import Unstorable
from etlrelay.tables._values.types import widen_schema

_BATCH_ROWS = 10_000
# A colon inside a string is text, which SQLAlchemy would take for a parameter.
_quoted = re.compile(r"--.*|'[^']*'").sub
_FIX = "CAST it to one type in the query."


class SqlSource(RunSource[Batch]):
    """The rows of a query, streamed. `parameters` are bound to its `:name` marks.

    >>> [batch.rows() for batch in SqlSource("sqlite://", "SELECT :n + 1 AS a", {"n": 1})]
    [[{'a': 2}]]
    """

    def __init__(
        self,
        url_or_engine: UrlOrEngine,
        query: str | sa.Executable,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self._database = Database(url_or_engine)
        if not isinstance(parameters, Mapping | None):
            raise TypeError("parameters is a dict: write :name in the query, and {'name': value}")
        self._query, self._parameters = query, dict(parameters or {})

    def __repr__(self) -> str:
        return f"SqlSource({self._database!r}, {describe(str(self._query))})"

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Batch]:
        self._database.require_file()
        query, parameters = self._query, self._parameters
        if isinstance(query, str):
            query = sa.text(_quoted(lambda text: re.sub(r"(?<!\\):", r"\\:", text[0]), query))
        if self._database.is_sqlite and isinstance(query, sa.TextClause):
            parameters = valmap(as_sqlite_stores, parameters)
        streaming = {"stream_results": True, "max_row_buffer": _BATCH_ROWS}
        with (
            self._database.connect() as connection,
            connection.execute(query, parameters, execution_options=streaming) as result,
        ):
            names = list(map(str, result.keys()))
            for name in duplicates_everseen(names):
                raise ValueError(f"the query has two columns named {name!r}; rename one with AS")
            empty = table = pa.table(dict.fromkeys(names, pa.nulls(0)))
            for rows in result.partitions(_BATCH_ROWS):
                found = pa.table(list(map(_column, names, zip(*rows, strict=True))), names)
                table = conform(found, widen_schema(table.schema, found.schema, _FIX))
                yield Batch(table)
            if table is empty:
                yield Batch(empty)


def _column(name: str, values: tuple[Any, ...]) -> Any:
    try:
        return to_array(values)
    except Unstorable as error:
        raise ValueError(f"column {name!r}: {error}. {_FIX}") from None
