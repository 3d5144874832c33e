"""`SqlSource`."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from decimal import Decimal
from hashlib import sha256
from typing import IO, Any

import sqlalchemy as sa
from toolz import valmap

from etlrelay.connectors.sql.cursor import After, Cursor, Lag, ordered
from etlrelay.connectors.sql.database import Database, UrlOrEngine
from etlrelay.connectors.sql.position import Position
from etlrelay.connectors.sql.readers.general import Reader
from etlrelay.connectors.sql.readers.mysql import MysqlReader
from etlrelay.connectors.sql.readers.postgres import PostgresReader
from etlrelay.connectors.sql.readers.sqlite import SqliteReader
from etlrelay.connectors.sql.results import Decoding, Result
from etlrelay.core.contracts import Wanted
from etlrelay.core.describe import describe
from etlrelay.core.errors import require_amount
from etlrelay.core.extension import ResumableSource
from etlrelay.core.run import Run
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.json import dumps

_READERS: dict[str, type[Reader]] = {
    "postgresql": PostgresReader,
    "sqlite": SqliteReader,
    "mysql": MysqlReader,
    "mariadb": MysqlReader,
}


class SqlSource(ResumableSource[Batch]):
    """The rows of a query, streamed. `parameters` are bound to its `:name` marks.

    `types` declares columns, as it does for a reader. `cursor` names a column that grows with each
    new row, by which a checkpoint resumes; `lag` is how far it looks back for late rows.

    >>> [batch.rows() for batch in SqlSource("sqlite://", "SELECT :n + 1 AS a", {"n": 1})]
    [[{'a': 2}]]
    """

    def __init__(
        self,
        url_or_engine: UrlOrEngine,
        query: str | sa.Executable,
        parameters: Mapping[str, Any] | None = None,
        *,
        types: TypesOption = None,
        cursor: str | None = None,
        lag: Lag = None,
    ) -> None:
        self.__database = Database(url_or_engine)
        if not isinstance(parameters, Mapping | None):
            raise TypeError("parameters is a dict: write :name in the query, and {'name': value}")
        if not isinstance(cursor, str | None):
            raise TypeError(f"cursor= is the name of one column, not {describe(cursor)}")
        if lag is not None:
            _require_lag(lag, cursor)
        self.__query, self.__parameters = query, dict(parameters or {})
        self.__declared, self.__cursor, self.__lag = Declared(types), cursor, lag or None

    def __repr__(self) -> str:
        options = {"cursor": self.__cursor, "lag": self.__lag}
        shown = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        return f"SqlSource({self.__database!r}, {describe(str(self.__query))}{shown})"

    def origin(self) -> Any:
        cursor, query, parameters = self.__require_cursor(), self.__query, self.__parameters
        if isinstance(query, sa.ClauseElement):
            compiled = query.compile(dialect=self.__database.url.get_dialect()())
            query, parameters = str(compiled), {**(compiled.params or {}), **parameters}
        # As a digest, since they may be secret.
        digest = sha256(dumps(sorted(parameters.items())).encode()).hexdigest()
        return {"query": query, "parameters": digest[:16], "cursor": cursor}

    def __require_cursor(self) -> str:
        if self.__cursor is None:
            raise ValueError(
                f"{self!r} cannot resume, since nothing tells new rows from old ones. Pass "
                "cursor=, the name of a column that grows with each new row, such as an id."
            )
        return self.__cursor

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterable[Batch]:
        self.__database.require_file()  # now, before a sink starts
        return self.__batches(run) if self.__cursor is None else super().read_in(run, wanted)

    def __batches(self, run: Run) -> Iterator[Batch]:
        with self.__result(run, None) as result:
            decoding = Decoding(result.fields, self.__declared)
            yield from (Batch(decoding.table(chunk)) for chunk in result.chunks)

    def resume_in(
        self, run: Run, position: Any, wanted: Wanted, /
    ) -> Iterator[tuple[Batch, After]]:
        name, start = self.__require_cursor(), Position.from_json(position)
        with self.__result(run, start) as result:
            cursor = Cursor(name, self.__lag, start, result)
            decoding = Decoding(cursor.fields, self.__declared)
            yield from ((Batch(decoding.table(chunk)), after) for chunk, after in cursor)

    @contextmanager
    def __result(self, run: Run, start: Position | None) -> Iterator[Result]:
        self.__database.require_file()
        if run.segment is not None and self.__database.has_pool(sa.SingletonThreadPool):
            raise ValueError(
                "a checkpoint reads on a thread of its own, to which this engine would give an "
                "empty database. Use a SQLite file, or create the engine with poolclass=StaticPool "
                "and connect_args={'check_same_thread': False}."
            )
        with ExitStack() as files, ExitStack() as reading:
            dialect = reading.enter_context(closing(self.__database.connect()))
            reader = _READERS.get(dialect.connection.dialect.name, Reader)(dialect)
            result = reading.enter_context(reader.read(*self.__statement(reader, start)))
            # While SQLite reads, no segment could commit to the same file.
            if self.__database.is_sqlite and run.segment is not None:
                result = _spooled(result, files.enter_context(tempfile.TemporaryFile()))
                reading.close()
            yield result

    def __statement(self, reader: Reader, start: Position | None) -> tuple[Any, dict[str, Any]]:
        query, parameters = self.__query, self.__parameters
        if isinstance(query, str):
            text = query if start is None else reader.dialect.syntax.enclosable(query)
            query = reader.text(text, parameters)
        if isinstance(query, sa.TextClause):
            parameters = valmap(reader.parameter, parameters)
        if start is not None:
            query = ordered(reader, query, self.__require_cursor(), start)
        return query, parameters


def _require_lag(lag: object, cursor: str | None) -> None:
    if cursor is None:
        raise ValueError("lag= looks back from a cursor; pass cursor= with it")
    if isinstance(lag, timedelta):
        lag = lag.total_seconds()
    require_amount("lag", float(lag) if isinstance(lag, Decimal) else lag, allow_zero=True)


def _spooled(result: Result, file: IO[bytes]) -> Result:
    """`result`, read to its end into a private temporary file."""
    count = 0
    for chunk in result.chunks:
        pickle.dump(chunk, file)
        count += 1
    file.seek(0)
    return Result(result.fields, (pickle.load(file) for _ in range(count)))
