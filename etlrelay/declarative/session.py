"""What the sections of a pipeline share for one run: the engine and the global vars."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from etlrelay.connectors.clickhouse.engines import (
    Connection,
    Engine,
    LocalEngine,
    error_code,
)
from etlrelay.connectors.clickhouse.remote import RemoteEngine
from etlrelay.connectors.clickhouse.values import ROW_FORMAT, ROW_SETTINGS, parse_rows
from etlrelay.core.run import Run
from etlrelay.declarative import icepq
from etlrelay.declarative.file import PipelineFile
from etlrelay.declarative.queries import Query
from etlrelay.declarative.schema import Local, Querying
from etlrelay.declarative.template import Vars

_logger = logging.getLogger("etlrelay")

Task = dict[str, Any]


class Session:
    def __init__(self, file: PipelineFile, run: Run) -> None:
        self.file, self.run = file, run
        self.variables: Task = {"UUID": file.uuid, **file.variables}
        file.uuid = str(uuid4())
        remote, local = file.config.engine.remote, file.config.engine.local or Local()
        self._settings = {**ROW_SETTINGS, **(remote or local).settings}
        self._engine: Engine = (
            RemoteEngine(remote.dsn)
            if remote
            else LocalEngine(local.working_dir, icepq.definitions())
        )
        self._idle: dict[str, list[Connection]] | None = {}
        self.seconds: dict[str, float] = {}  # that each section's queries have taken
        self._lock = threading.Lock()
        run.cleanup(self._close, last=True)

    @classmethod
    def of(cls, file: PipelineFile, run: Run) -> "Session":
        return run.resource(file, lambda: cls(file, run))

    @contextmanager
    def worker(self, name: str, section: Querying) -> Iterator["Worker"]:
        """A connection with `section`'s settings, which no other section will ever use."""
        with self._lock:
            if self._idle is None:
                raise GeneratorExit  # the run has ended
            idle = self._idle.setdefault(name, [])
            self.seconds.setdefault(name, 0.0)
            connection = idle.pop() if idle else None
        if connection is None:
            try:
                connection = self._engine.connect({**self._settings, **section.clickhouse_settings})
            except Exception as error:
                raise self.failure(name, f"cannot start on the engine: {error}") from None
        worker = Worker(self, name, connection)
        try:
            yield worker
        finally:
            with self._lock:
                self.seconds[name] += worker.seconds
                if self._idle is None:  # the run has ended, and left this query behind
                    connection.close()
                else:
                    idle.append(connection)

    def failure(self, section: str, message: str) -> RuntimeError:
        return RuntimeError(
            self.file.secrets.hide(f"{self.file.path}: {section}: {message}", in_part=True)
        )

    def _close(self) -> None:
        with self._lock:
            pools, self._idle = self._idle or {}, None
        for connections in pools.values():
            for connection in connections:
                connection.close()
        self._engine.close()


class Worker:
    def __init__(self, session: Session, section: str, connection: Connection) -> None:
        self._session, self._section, self._connection = session, section, connection
        self.rows_written = 0
        self.seconds = 0.0

    def rows(self, query: Query, variables: Vars) -> list[Task]:
        """The rows of `query`, without the columns whose names start with an underscore."""
        session, secrets = self._session, self._session.file.secrets
        session.run.check()
        try:
            sql = query.sql(variables)
        except ValueError as error:
            raise session.failure(self._section, f"query {query.name!r}: {error}") from None
        if _logger.isEnabledFor(logging.DEBUG):
            _logger.debug("%s: %s: %s", self._section, query.name, secrets.hide(sql.strip()))
        if not sql.strip():
            return []
        started = time.perf_counter()
        try:
            result = self._connection.execute(sql, ROW_FORMAT)
            rows = [] if query.ignore_output else self._parsed(result.data)
        except Exception as error:
            reason = icepq.own_message(str(error))
            message = f"query {query.name!r} ({query.template.file}) failed: {reason}"
            failure = session.failure(self._section, message)
            if error_code(error) in query.ignored_codes:
                _logger.debug("ignored: %s", failure)
            elif query.ignore_failure:
                _logger.warning("ignored: %s", failure)
            else:
                raise failure from None
            return []
        finally:
            self.seconds += time.perf_counter() - started
        self.rows_written += result.rows_written
        for row in rows:
            secrets.note(row)
        return [{name: row[name] for name in row if not name.startswith("_")} for row in rows]

    def _parsed(self, data: bytes) -> list[Task]:
        if b"DateTime" not in data:
            return parse_rows(data)
        # Asked each time, since a query may SET it.
        [row] = parse_rows(self._connection.execute("SELECT timezone() AS zone", ROW_FORMAT).data)
        return parse_rows(data, row["zone"])

    def outputs(self, queries: Iterable[Query | None], variables: Vars) -> Task:
        """The last rows of `queries`, merged. Each query sees those of the queries before it."""
        found: Task = {}
        for query in filter(None, queries):
            for row in self.rows(query, {**variables, **found})[-1:]:
                found |= row
        return found
