"""The one transaction that all of a run's sinks on a database share, and its recovery."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa

from etlrelay.connectors.sql.database import Database
from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.load import Load, Rows
from etlrelay.connectors.sql.tables import Destination
from etlrelay.connectors.sql.tokens import VERSION, Token
from etlrelay.core.errors import blaming
from etlrelay.core.run import Run


class SharedTransaction:
    """The first sink to prepare does so for all, and likewise the first to commit."""

    def __init__(self, database: Database, run: Run) -> None:
        self._database, self._engine = database, database.engine_for(run)
        self._segment, self._folder = run.segment, run.segment_folder()
        self._name = _digest(database)
        self._loads: list[Load] = []
        self._paths: dict[Load, Path] = {}
        self._dialect: Dialect | None = None
        self._handle: Any = None
        self._is_committed = False
        self._stack = ExitStack()
        run.cleanup(self.close)

    def enlist(self, table: Destination, label: str) -> Rows:
        """Where one sink's rows wait, until the source has closed and their schema is final."""
        path = self._folder and self._folder / f"sql-{uuid4().hex}.arrows"
        file = tempfile.TemporaryFile() if path is None else path.open("w+b")  # noqa: SIM115
        self._loads.append(load := Load(table, Rows(self._stack.enter_context(file)), label))
        if path is not None:
            self._paths[load] = path
        return load.rows

    def prepare(self) -> Any:
        if self._dialect is None:
            self._dialect = self._stack.enter_context(closing(self._database.connect(self._engine)))
            token = self._token()
            is_new = token is None or not token.is_committed(self._dialect.connection)
            if not is_new or not _load_all(self._dialect, self._loads, token):
                raise ValueError(
                    f"the database has segment {self._segment} already, so this checkpoint is an "
                    "old copy. Use the current one, or delete its folder to start over."
                )
            self._handle = token and self._describe(token)
        return self._handle

    def commit(self) -> None:
        if self._dialect is not None and not self._is_committed:
            self._dialect.commit()
            self._is_committed = True
            self.close()

    def close(self) -> None:
        """Undo whatever was not committed."""
        self._stack.close()

    def _token(self) -> Token | None:
        has_rows = any(load.rows.count for load in self._loads)
        if self._segment is None or self._folder is None or not has_rows:
            return None
        schema, segment = self._loads[0].table.schema, self._segment
        return Token(schema, segment.checkpoint, self._name, segment.number)

    def _describe(self, token: Token) -> dict[str, Any]:
        loads = [
            {
                "table": {**asdict(load.table), "keys": list(load.table.keys)},
                "file": str(path.absolute()),
                "bytes": path.stat().st_size,
            }
            for load in self._loads
            for path in [self._paths[load]]
        ]
        return {"version": VERSION, "token": asdict(token), "loads": loads}


def _digest(database: Database) -> str:
    """A short name for a database, made from no secret."""
    url = database.url
    options = {key: value for key, value in url.query.items() if "passw" not in key.lower()}
    facts = url.get_backend_name(), url.username, url.host, url.port, url.database, options
    return sha256(repr(database.identity() if database.is_sqlite else facts).encode()).hexdigest()[
        :16
    ]


def _load_all(dialect: Dialect, loads: list[Load], token: Token | None) -> bool:
    """Do all but commit. False if `token` turns out to be committed already."""
    dialect.begin([load.table for load in loads])
    for load in loads:
        with blaming(load.label, "while loading the rows"):
            load.shape(dialect)
    if token is not None and not token.claim(dialect.connection):
        return False
    for index, load in enumerate(loads):
        with blaming(load.label, "while loading the rows"):
            load.fill(dialect, loads[index + 1 :])
    dialect.check_deferred()
    return True


def recover(database: Database, handle: Any, label: str) -> None:
    """Commit all the sinks' rows that `handle` lists, as the dead run would have."""
    if handle is None:  # a segment with no rows
        return
    if handle["version"] > VERSION:
        raise ValueError(f"the checkpoint has SQL format {handle['version']}. Upgrade etlrelay.")
    token = Token(**handle["token"])
    with ExitStack() as stack:
        dialect = stack.enter_context(closing(database.connect()))
        if token.is_committed(dialect.connection):
            return
        loads = [_saved_load(saved, label, stack) for saved in handle["loads"]]
        try:
            if _load_all(dialect, loads, token):
                dialect.commit()
        except sa.exc.DBAPIError:
            # At a strict isolation level, the dead run's late commit shows as a conflict.
            dialect.connection.rollback()
            if not token.is_committed(dialect.connection):
                raise


def _saved_load(saved: dict[str, Any], label: str, stack: ExitStack) -> Load:
    table = Destination(**{**saved["table"], "keys": tuple(saved["table"]["keys"])})
    path = Path(saved["file"])
    problem = f"the rows that the checkpoint prepared for the table {table}, in {path}, are"
    fix = "Restore that file, or delete the checkpoint's folder to start over."
    if not path.exists():
        raise FileNotFoundError(f"{problem} missing. {fix}")
    try:
        if path.stat().st_size == saved["bytes"]:
            return Load(table, Rows.saved_in(stack.enter_context(path.open("rb"))), label)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{problem} damaged. {fix}") from error
    raise ValueError(f"{problem} damaged. {fix}")
