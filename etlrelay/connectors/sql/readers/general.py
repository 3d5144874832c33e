"""Reading through SQLAlchemy alone. Other readers override what they do better."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn

import sqlalchemy as sa

from etlrelay.connectors.sql.dialects.general import Dialect, SqlType, arrow_type
from etlrelay.connectors.sql.results import BATCH_ROWS, Field, Result, from_values, transposed

Parameters = Mapping[str, Any]


class _Compiled(Exception):
    """Carries a statement out of SQLAlchemy just before it would run."""


class Reader:
    """Runs queries on one connection."""

    sorts_nulls_last: ClassVar[bool] = False

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.connection = dialect, dialect.connection

    def text(self, sql: str, parameters: Parameters) -> sa.TextClause:
        """A user's query, in which only a `:name` outside quotes and comments is a mark."""
        return sa.text(self.dialect.syntax.for_sqlalchemy(sql, frozenset(parameters)))

    def parameter(self, value: Any) -> Any:
        """A query's parameter, in the form in which the sink writes such a value."""
        return value

    def bound(self, value: Any) -> Any:
        """A value that was read, as a parameter that the database finds equal to it."""
        return value

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        declared = self.declared_types(query, parameters)
        streaming = {"stream_results": True, "max_row_buffer": BATCH_ROWS}
        with self.connection.execute(query, parameters, execution_options=streaming) as result:
            names = map(str, result.keys())
            fields = [Field(name, from_values(declared.get(name))) for name in names]
            yield Result(fields, transposed(result.partitions(BATCH_ROWS), len(fields)))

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
