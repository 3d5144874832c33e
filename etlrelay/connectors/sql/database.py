"""A database given by URL or engine, and its dialect."""

import errno
import os
from collections.abc import Hashable
from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import url2pathname

import sqlalchemy as sa

from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.dialects.mysql.dialect import Mysql
from etlrelay.connectors.sql.dialects.postgres.dialect import Postgres
from etlrelay.connectors.sql.dialects.sqlite import Sqlite
from etlrelay.connectors.sql.tables import Session, digest
from etlrelay.ext import Run

UrlOrEngine = str | sa.URL | sa.Engine

_DIALECTS = {"postgresql": Postgres, "sqlite": Sqlite, "mysql": Mysql, "mariadb": Mysql}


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
    def dialect(self) -> type[Dialect]:
        return _DIALECTS.get(self.url.get_backend_name(), Dialect)

    @property
    def _file(self) -> str | None:
        """The path of a SQLite database, unless it is in memory."""
        path, options = self.url.database or "", self.url.query
        if path.startswith("file:") and sa.util.asbool(options.get("uri", False)):
            in_memory = options.get("mode") == "memory" or options.get("vfs") == "memdb"
            path = "" if in_memory else url2pathname(urlsplit(path).path)
        return path if self.is_sqlite and path not in ("", ":memory:") else None

    def has_pool(self, kind: type[sa.Pool]) -> bool:
        return self._engine is not None and isinstance(self._engine.pool, kind)

    @property
    def is_missing(self) -> bool:
        return self._file is not None and not os.path.exists(self._file)

    def require_file(self) -> None:
        """Before reading, because SQLite would make an empty database at a mistyped path."""
        if self.is_missing:
            raise FileNotFoundError(errno.ENOENT, "No such SQLite database", self._file)

    @property
    def key(self) -> Hashable:
        """Equal only if the connections are made alike. Two engines' URLs cannot tell that."""
        return self._engine or self.url

    def session_in(self, run: Run) -> Session:
        def ask() -> Session:
            with closing(self.connect(self.engine_for(run))) as dialect:
                return dialect.session()

        return run.resource((Session, self.key), ask)

    def digest_of_url(self) -> str:
        """The name under which etlrelay 0.2 recorded its commits."""
        url = self.url
        if self.is_sqlite:
            return digest(self._file and os.path.realpath(self._file))
        options = {key: value for key, value in url.query.items() if "passw" not in key.lower()}
        return digest(
            (url.get_backend_name(), url.username, url.host, url.port, url.database, options)
        )

    def connect(self, engine: sa.Engine | None = None) -> Dialect:
        """A connection that has transactions, even from an engine that is set to autocommit."""
        engine = engine or self._engine or sa.create_engine(self.url, poolclass=sa.NullPool)
        connection = engine.connect()
        chosen = connection.get_execution_options().get("isolation_level")
        if chosen in (None, "AUTOCOMMIT") and (level := connection.default_isolation_level):
            connection.execution_options(isolation_level=level)
        return self.dialect(connection)

    def engine_for(self, run: Run) -> sa.Engine | None:
        """An engine that keeps its connection from one commit of `run` to the next."""

        def create() -> sa.Engine:
            engine = self._engine
            if engine is None:
                # Or the pool's pings would be prepared, which a pooler such as PgBouncer breaks.
                is_psycopg = self.url.get_driver_name() == "psycopg"
                options = {"prepare_threshold": None} if is_psycopg else {}
                engine = sa.create_engine(
                    self.url, pool_pre_ping=True, pool_recycle=60, connect_args=options
                )
                run.cleanup(engine.dispose)
            engine.connect().close()  # a wrong address should fail before the work
            return engine

        return None if self.is_sqlite else run.resource((Database, self.key), create)
