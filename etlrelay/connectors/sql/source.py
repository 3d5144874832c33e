"""`SqlSource`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from etlrelay.connectors.sql.cursor import CursorQuery, in_order
from etlrelay.connectors.sql.database import Database, UrlOrEngine
from etlrelay.connectors.sql.open_results import OpenResults
from etlrelay.connectors.sql.position import resumed
from etlrelay.connectors.sql.readers.general import Reader
from etlrelay.connectors.sql.readers.mysql import MysqlReader
from etlrelay.connectors.sql.readers.postgres import PostgresReader
from etlrelay.connectors.sql.readers.sqlite import SqliteReader
from etlrelay.connectors.sql.results import Decoding, surveyed
from etlrelay.connectors.sql.sink import SqlSink
from etlrelay.core.contracts import Wanted
from etlrelay.core.describe import describe
from etlrelay.core.extension import ResumableSource
from etlrelay.core.inspect import sinks_of
from etlrelay.core.run import Run
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.tables.cursors import Cursor, Lag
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
    new row, by which a checkpoint resumes; `key` names the columns that identify a row, and `lag`
    is how far it looks back for late rows. With `reload_changed`, a row that has changed there goes
    to every sink again.

    A batch has up to 10,000 rows or about 16 MB. On MySQL, a parameter with a zone is sent in UTC,
    so comparing it with a `TIMESTAMP` needs a session in UTC. Until it is known whether a `json` or
    `interval` column can be converted, the rows wait in a temporary file; `types` for that column
    avoids this. An interval that the query computes is a duration.

    A cursor must have no nulls, and cannot be a MySQL `FLOAT`, `ENUM` or `SET`, or numbers stored
    as text, as SQLite's decimals are. With no `lag`, PostgreSQL is read again from where open
    transactions could still add a row, for up to 2,000,000 rows; a foreign table or a sequence with
    a `CACHE` needs a `lag`. A longer `lag` takes effect as the cursor moves on.

    A row that is read again is known by its values, counting repeats, also if a column is added,
    dropped or renamed. The checkpoint keeps up to 11 bytes for each such value, and no value but
    the cursor's. It is refused for another database, if the first 16 rows are not those that were
    read, or if an integer cursor has gone back by more than one. Another URL for the same database
    is fine, and so is updating or purging old rows.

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
        key: str | Sequence[str] | None = None,
        lag: Lag = None,
        reload_changed: bool = False,
    ) -> None:
        self.__database = Database(url_or_engine)
        if not isinstance(parameters, Mapping | None):
            raise TypeError("parameters is a dict: write :name in the query, and {'name': value}")
        if cursor is None and (lag is not None or key is not None or reload_changed):
            option = "lag= looks back from" if key is None else "key= tells rows apart for"
            option = "reload_changed= needs" if reload_changed else option
            raise ValueError(f"{option} a cursor; pass cursor= with it")
        self.__query, self.__parameters = query, dict(parameters or {})
        self.__declared = Declared(types)
        self.__cursor = (
            None if cursor is None else Cursor(cursor, key, lag, reload_changed=reload_changed)
        )

    def __repr__(self) -> str:
        cursor = self.__cursor
        options = {"cursor": cursor.name, "key": cursor.key, "lag": cursor.lag} if cursor else {}
        shown = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        return f"SqlSource({self.__database!r}, {describe(str(self.__query))}{shown})"

    def origin(self) -> Any:
        cursor, query, parameters = self.__require_cursor(), self.__query, self.__parameters
        if isinstance(query, sa.ClauseElement):
            compiled = query.compile(dialect=self.__database.url.get_dialect()())
            query, parameters = str(compiled), {**(compiled.params or {}), **parameters}
        # As a digest, since they may be secret.
        digest = sha256(dumps(sorted(parameters.items())).encode()).hexdigest()
        return {"query": query, "parameters": digest[:16], "cursor": cursor.name}

    def __require_cursor(self) -> Cursor:
        if self.__cursor is None:
            raise ValueError(
                f"{self!r} cannot resume, since nothing tells new rows from old ones. Pass "
                "cursor=, the name of a column that grows with each new row, such as an id."
            )
        return self.__cursor

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterable[Batch]:
        self.__database.require_file()  # now, before a sink starts
        return self.__batches(run)

    def __batches(self, run: Run) -> Iterator[Batch]:
        with self.__reader(run) as reader:
            query, parameters = self.__statement(reader)
            if self.__cursor is not None:
                ordered = CursorQuery(reader, query, parameters, self.__cursor)
                yield from in_order(ordered, self.__declared)
                return
            with (
                reader.stream(query, parameters) as sent,
                surveyed(sent, self.__declared) as result,
            ):
                reader.release()
                decoding = Decoding(result.fields, self.__declared)
                yield from (Batch(decoding.table(chunk)) for chunk in result.chunks)

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Batch, Any]]:
        cursor = self.__require_cursor()
        with self.__reader(run) as reader:
            query = CursorQuery(reader, *self.__statement(reader), cursor)
            yield from resumed(run, query, self.__declared, position)

    @contextmanager
    def __reader(self, run: Run) -> Iterator[Reader]:
        self.__database.require_file()
        if run.segment is not None and self.__database.has_pool(sa.SingletonThreadPool):
            raise ValueError(
                "a checkpoint reads on a thread of its own, to which this engine would give an "
                "empty database. Use a SQLite file, or create the engine with poolclass=StaticPool "
                "and connect_args={'check_same_thread': False}."
            )
        with closing(self.__database.connect()) as dialect:
            reader = _READERS.get(dialect.connection.dialect.name, Reader)
            sinks = (node.part for node in sinks_of(run.plan))
            goes_back = any(isinstance(s, SqlSink) and s._dialect is type(dialect) for s in sinks)
            yield reader(
                dialect,
                OpenResults.of(run),
                in_segments=run.segment is not None,
                goes_back=goes_back,
            )

    def __statement(self, reader: Reader) -> tuple[Any, dict[str, Any]]:
        query, parameters = self.__query, self.__parameters
        if isinstance(query, str):
            text = query if self.__cursor is None else reader.dialect.syntax.enclosable(query)
            query = reader.text(text, parameters)
        return reader.statement(query, parameters)
