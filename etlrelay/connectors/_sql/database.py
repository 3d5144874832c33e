"""A database given by URL or engine, and the one transaction that a run has on it."""

import errno
import os
from collections.abc import Hashable

import sqlalchemy as sa

from etlrelay.core._run import Run

UrlOrEngine = str | sa.URL | sa.Engine


class Database:
    def __init__(self, url_or_engine: UrlOrEngine) -> None:
        self._engine = url_or_engine if isinstance(url_or_engine, sa.Engine) else None
        try:
            self.url = sa.make_url(getattr(url_or_engine, "url", url_or_engine))  # type: ignore[arg-type]
        except (sa.exc.ArgumentError, ValueError):
            # Without the original, whose message may hold the password.
            raise ValueError(
                "expected a SQLAlchemy engine, or a URL such as 'sqlite:///data.db' or "
                "'postgresql+psycopg://user:password@host/database'"
            ) from None
        if "@" in (self.url.host or ""):
            raise ValueError("the URL has two @ signs: write an @ in the password as %40")

    def __repr__(self) -> str:
        return repr(self.url.set(query={}).render_as_string(hide_password=True))

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    @property
    def _file(self) -> str | None:
        """The path of a SQLite database, unless it is in memory."""
        path = self.url.database
        return path if self.is_sqlite and path and path != ":memory:" else None

    def require_file(self) -> None:
        """Before reading, because SQLite would make an empty database at a mistyped path."""
        if self._file and not self.url.query and not os.path.exists(self._file):
            raise FileNotFoundError(errno.ENOENT, "No such SQLite database", self._file)

    def connect(self) -> sa.Connection:
        """A connection in a transaction, even from an engine that is set to autocommit."""
        engine = self._engine or sa.create_engine(self.url, poolclass=sa.NullPool)
        connection = engine.connect()
        if level := connection.default_isolation_level:
            connection.execution_options(isolation_level=level)
        return connection

    def identity(self) -> Hashable:
        url = self.url
        if not self.is_sqlite:
            return url.set(drivername=url.get_backend_name())
        return os.path.realpath(self._file) if self._file else id(self._engine)

    def transaction(self, run: Run) -> sa.Connection:
        """The connection that all of `run`'s sinks on this database share."""

        def begin() -> sa.Connection:
            connection = self.connect()
            run.cleanup(connection.close)  # rolls back whatever was not committed
            connection.begin()
            driver = connection.connection.driver_connection
            if self.is_sqlite and not getattr(driver, "in_transaction", True):
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # sqlite3 would not, before DDL
            return connection

        return run.resource((Database, self.identity()), begin, per_commit=True)
