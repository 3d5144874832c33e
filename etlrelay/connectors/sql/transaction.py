"""The transactions that a commit's SQL sinks share: one for all whose sessions are alike."""

from collections.abc import Hashable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any
from uuid import uuid4

from toolz import groupby

from etlrelay.connectors.blank import refuse_to_empty
from etlrelay.connectors.sql.database import Database
from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.load import Load, load_all
from etlrelay.connectors.sql.open_results import OpenResults
from etlrelay.connectors.sql.recovery import handle_of
from etlrelay.connectors.sql.tables import Destination, Session
from etlrelay.connectors.sql.tokens import Token
from etlrelay.core.errors import blaming
from etlrelay.ext import Run, Spool

_SAME_WAY = "Give both the same URL or engine."


@dataclass(eq=False)
class Member:
    """One sink, in one commit."""

    database: Database
    place: tuple[int, ...]
    load: Load


class Transactions:
    """All the SQL sinks of one commit. The first to prepare does so for all."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock, self._stack = run, Lock(), ExitStack()
        self._members: list[Member] = []
        self._shared: dict[Member, SharedTransaction] = {}
        run.cleanup(self.close)

    def enlist(self, run: Run, database: Database, table: Destination, label: str) -> Member:
        """A sink's rows wait in its load, until their types are final."""
        database.engine_for(run)
        folder = run.segment_folder()
        path = folder and (folder / f"sql-{uuid4().hex}.arrows").absolute()
        with self._lock:
            load = Load(table, self._stack.enter_context(Spool(path)), label, path)
            self._members.append(member := Member(database, run.place, load))
        return member

    def prepared(self, member: Member) -> "SharedTransaction":
        if not self._shared:
            for shared in self._group():
                self._stack.callback(shared.close)
                shared.prepare(list(dict.fromkeys(self._shared.values())))
                self._shared |= dict.fromkeys(shared.members, shared)
        return self._shared[member]

    def close(self) -> None:
        """Undo whatever was not committed."""
        self._stack.close()

    def _group(self) -> list["SharedTransaction"]:
        run, members = self._run, sorted(self._members, key=lambda member: member.place)
        if run.segment_folder() is None and len({each.database.key for each in members}) == 1:
            return [SharedTransaction(run, members[0].database, members)]
        sessions = {member: member.database.session_in(run) for member in members}
        found = []
        for same in groupby(lambda member: sessions[member].database, members).values():
            is_mixed = len({sessions[member] for member in same}) > 1
            for alike in groupby(lambda m: _sharing(m.database, sessions[m]), same).values():
                leader = _leader({member: sessions[member] for member in alike})
                found.append(
                    SharedTransaction(run, leader.database, alike, sessions[leader], is_mixed)
                )
        return found


def _sharing(database: Database, session: Session) -> Hashable:
    """Equal for those sinks of one database that share a transaction."""
    if database.is_sqlite:  # it has one writer at a time
        return None
    return session if database.dialect.knows_session else database.key


def _leader(sessions: dict[Member, Session]) -> Member:
    """The member whose connection has every setting that the others have."""
    leader = max(sessions, key=lambda member: len(sessions[member].settings))
    for member, session in sessions.items():
        if not session.settings <= sessions[leader].settings:
            raise ValueError(
                f"{leader.load.label} and {member.load.label} write one SQLite file, and so need "
                f"one connection, but theirs are set up differently. {_SAME_WAY}"
            )
    return leader


class SharedTransaction:
    """The sinks that go through one connection. The first to commit does so for all.

    `is_mixed` says that the commit has other kinds of session on the same database.
    """

    def __init__(
        self,
        run: Run,
        database: Database,
        members: list[Member],
        session: Session | None = None,
        is_mixed: bool = False,
    ) -> None:
        self._run, self._database, self.members = run, database, members
        self._session, self._is_mixed = session, is_mixed
        self._loads = [member.load for member in members]
        self._stack = ExitStack()
        self._uncommitted: Dialect | None = None
        self._tables: set[Destination] = set()
        self._token: Token | None = None
        self.handle: Any = None

    def prepare(self, earlier: list["SharedTransaction"]) -> None:
        run, database = self._run, self._database
        with blaming(self._loads[0].label, "while preparing to commit"):
            dialect = self._stack.enter_context(closing(database.connect(database.engine_for(run))))
            self._keep_apart(dialect, earlier)
            for load in self._loads:
                if load.table.mode == "replace" and not load.rows.rows:
                    refuse_to_empty(
                        run, f"the table {load.table}", partial(dialect.has_rows, load.table)
                    )
            token, previous = self._token, None
            if token is not None:
                previous = token.register(dialect.connection, also=database.digest_of_url())
            is_old = token is not None and previous is None
            reads = None if run.segment is None else OpenResults.of(run)
            if is_old or not load_all(dialect, self._loads, token, reads):
                raise ValueError(
                    f"the database has segment {run.segment} already, so this checkpoint is an "
                    "old copy. Use the current one, or delete its folder to start over."
                )
        if token is not None and self._session is not None:
            self.handle = handle_of(token, previous, self._session, self._is_mixed, self._loads)
        self._uncommitted = dialect

    def _keep_apart(self, dialect: Dialect, earlier: list["SharedTransaction"]) -> None:
        """Refuse what would undo another sink's work, or wait for this very run."""
        session, self._token = self._session, self._new_token()
        neighbours = [
            other
            for other in earlier
            if session and other._session and other._session.database == session.database
        ]
        if self._token and any(self._token == other._token for other in earlier):
            raise ValueError(
                f"a checkpoint cannot tell apart two engines for {self._database!r}. Give both "
                "sinks the same engine, or give the engines URLs that differ."
            )
        if len(self._loads) == 1 and session is None:
            return
        for load in self._loads:
            self._tables.add(table := dialect.resolved(load.table))
            target = (session and session.database, table)
            self._run.claim(target, f"the table {table}", alone=load.table.deletes)
            if self._is_mixed and any(table in other._tables for other in neighbours):
                raise ValueError(
                    f"two sinks write the table {table} through connections that are set up "
                    f"differently, and one would wait for the other. {_SAME_WAY}"
                )
        dialect.is_wary = bool(neighbours)

    def _new_token(self) -> Token | None:
        segment, session = self._run.segment, self._session
        has_rows = any(load.rows.rows for load in self._loads)
        if segment is None or session is None or not has_rows or not self._loads[0].path:
            return None
        name = session.digest(with_settings=self._is_mixed)
        return Token(self._loads[0].table.schema, segment.checkpoint, name, segment.number)

    def commit(self) -> None:
        if self._uncommitted is not None:
            self._uncommitted.commit()
            self.close()

    def close(self) -> None:
        self._uncommitted = None
        self._stack.close()
