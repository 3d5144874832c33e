"""Reading through SQLAlchemy alone. Other readers override what they do better."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, NoReturn

import sqlalchemy as sa
from toolz import valmap

from etlrelay.connectors.sql.dialects.general import Dialect, SqlType, arrow_type
from etlrelay.connectors.sql.open_results import OpenResults
from etlrelay.connectors.sql.results import FETCH_ROWS, Field, Result, chunks_of, from_values

Parameters = Mapping[str, Any]


PREPARED = "a prepared transaction"  # which any open one may turn into
AS_SENT = "etlrelay_sent_"  # starts the name of a column that is never recast


class Place(NamedTuple):
    """Which database a query reads, whatever URL leads there."""

    names: list[str]  # if it shares none with another place, that is another database
    server: str = ""  # if only this differs, the database may have moved


class _Compiled(Exception):
    """Carries a statement out of SQLAlchemy just before it would run."""


class Reader:
    """Runs queries on one connection."""

    sorts_nulls_last: ClassVar[bool] = False
    commits_in_order: ClassVar[bool] = False

    def __init__(
        self, dialect: Dialect, results: OpenResults, *, in_segments: bool, goes_back: bool
    ) -> None:
        self._results = results
        self.goes_back = goes_back  # the run writes to a database of this kind
        self.dialect, self.connection, self.in_segments = dialect, dialect.connection, in_segments

    def text(self, sql: str, parameters: Parameters) -> sa.TextClause:
        """A user's query, in which only a `:name` outside quotes and comments is a mark."""
        return sa.text(self.dialect.syntax.for_sqlalchemy(sql, frozenset(parameters)))

    def statement(self, query: Any, parameters: Parameters) -> tuple[Any, dict[str, Any]]:
        """A user's query and its parameters, as they are to be sent."""
        is_text = isinstance(query, sa.TextClause)
        return query, valmap(self.parameter, parameters) if is_text else dict(parameters)

    def parameter(self, value: Any) -> Any:
        """A query's parameter, in the form in which the sink writes such a value."""
        return value

    def bound(self, value: Any) -> Any:
        """A value that was read, as a parameter that the database finds equal to it."""
        return value

    def sortable(self, column: Any, field: Field) -> Any:
        """What to sort and compare, in place of the cursor's `column`."""
        return column

    def at_least(self, column: Any, field: Field, value: Any) -> Any:
        """The condition that the cursor's `column` is `value` or more."""
        return self.sortable(column, field) >= self.literal(value)

    def literal(self, value: Any) -> Any:
        return sa.bindparam(None, self.bound(value), type_=sa.types.NullType())

    def instant(self, shown: datetime) -> datetime:
        """What a time with no zone stands for in this session."""
        return shown.replace(tzinfo=UTC)

    def place(self) -> Place:
        """Of the query that has just run."""
        return Place([self.connection.dialect.default_schema_name or ""])

    def open_transactions(self, greatest: Any) -> Callable[[], set[str]] | None:
        """For the query that has just run and found `greatest`, a function that names the
        transactions which may yet commit a lesser cursor value. None if nothing can tell."""
        return None

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        declared = self.declared_types(query, parameters)
        streaming = {"stream_results": True, "max_row_buffer": FETCH_ROWS}
        with self.connection.execute(query, parameters, execution_options=streaming) as result:
            names = map(str, result.keys())
            fields = [Field(name, from_values(declared.get(name))) for name in names]
            yield Result(fields, chunks_of(result.fetchmany, len(fields)))

    @contextmanager
    def stream(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        """`read`, which gives up its locks if a sink of the run has to alter a table."""
        with ExitStack() as reading:

            def unlock() -> None:
                reading.close()
                self.connection.rollback()

            result = reading.enter_context(self.read(query, parameters))
            with self._results.holding(type(self.dialect), result.chunks, unlock) as chunks:
                yield Result(result.fields, chunks)

    def release(self) -> None:
        """The last query has run. Let go of the connection, if its result does not need it."""

    def declared_types(self, query: sa.Executable, parameters: Parameters) -> dict[str, Any]:
        """The Arrow types of the result's columns, as far as they are known before it runs."""
        kinds = {name: arrow_type(kind) for name, kind in sqlalchemy_types(query).items()}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    def for_driver(self, query: sa.Executable, parameters: Parameters) -> tuple[str, Any]:
        """The SQL and the values that SQLAlchemy would give the driver."""

        def intercept(_connection: Any, _cursor: Any, sql: str, values: Any, *_: Any) -> NoReturn:
            raise _Compiled(sql, values)

        sa.event.listen(self.connection, "before_cursor_execute", intercept)
        try:
            self.connection.execute(query, parameters)
        except _Compiled as compiled:
            return compiled.args[0], compiled.args[1]
        finally:
            sa.event.remove(self.connection, "before_cursor_execute", intercept)
        raise TypeError(f"{type(query).__name__} is not a query")


def sqlalchemy_types(query: sa.Executable) -> dict[str, SqlType]:
    """The columns of a statement that was built with SQLAlchemy. Plain text has none."""
    return {name: column.type for name, column in getattr(query, "selected_columns", {}).items()}
