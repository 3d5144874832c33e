"""A transaction's handle, and how another process commits what it stands for."""

import json
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from toolz import groupby

from etlrelay.connectors.sql.database import Database
from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.load import Load, load_all, parents_first
from etlrelay.connectors.sql.pairing import Pairing, folders_for
from etlrelay.connectors.sql.presence import Presence
from etlrelay.connectors.sql.tables import Destination, Session
from etlrelay.connectors.sql.tokens import Token
from etlrelay.ext import Spool

# In version 1, a load's file may hold the rows of another load.
VERSION = 2


def handle_of(
    token: Token, previous: int | None, session: Session, is_mixed: bool, loads: list[Load]
) -> dict[str, Any]:
    """`previous` is the segment that the token's row has until this one commits."""
    return {
        "version": VERSION,
        "token": asdict(token),
        "previous": previous,
        "path": list(session.path),
        "settings": session.digest_of_settings() if is_mixed else None,
        "loads": [
            {
                "table": json.loads(json.dumps(asdict(load.table))),
                "file": str(load.path),
                "bytes": load.rows.flush(),
                "presence": load.presence.to_json(),
            }
            for load in loads
        ],
    }


def _token_of(handle: Any) -> Token:
    if handle["version"] > VERSION:
        raise ValueError(f"the checkpoint has SQL format {handle['version']}. Upgrade etlrelay.")
    return Token(**handle["token"])


def can_recover(database: Database, handle: Any) -> bool:
    """The database is known by the token's row, which was committed before any row was loaded."""
    token = _token_of(handle)
    if database.is_missing:
        return False
    with closing(database.connect()) as dialect:
        last, session = token.last(dialect.connection), dialect.session()
    return (
        last is not None
        and last >= handle.get("previous", last)  # or it is an older copy of that database
        and handle.get("path") in (None, list(session.path))
        and handle.get("settings") in (None, session.digest_of_settings())
    )


def recover(database: Database, handle: Any, label: str) -> None:
    """Commit all the sinks' rows that `handle` lists, as the dead run would have."""
    if handle is None:  # a segment with no rows
        return
    token = _token_of(handle)
    with ExitStack() as stack:
        with closing(database.connect()) as dialect:
            if token.is_committed(dialect.connection):
                return
        tables = [Destination.from_json(saved["table"]) for saved in handle["loads"]]
        may_be_crossed = handle["version"] == 1 and len(set(tables)) > 1
        folders = folders_for(tables) if may_be_crossed else {}
        loads = [
            _reopened(saved, table, label, list(folders.values()), stack)
            for saved, table in zip(handle["loads"], tables, strict=True)
        ]
        if len({load.path for load in loads}) < len(loads):
            raise ValueError(
                f"etlrelay 0.2 saved the rows of two sinks over each other, in {loads[0].path}'s "
                "folder. Delete the checkpoint's folder and the rows that it loaded, to start over."
            )
        if may_be_crossed:
            _commit_uncrossed(database, loads, token, folders)
        else:
            _commit(database, loads, token)


def _commit(database: Database, loads: list[Load], token: Token) -> None:
    with closing(database.connect()) as dialect:
        try:
            is_new = token.register(dialect.connection) is not None
            if is_new and load_all(dialect, loads, token):
                dialect.commit()
        except sa.exc.DBAPIError:
            # At a strict isolation level, the dead run's late commit shows as a conflict.
            dialect.connection.rollback()
            if not token.is_committed(dialect.connection):
                raise


def _commit_uncrossed(
    database: Database, loads: list[Load], token: Token, folders: dict[Destination, str]
) -> None:
    """Tables that are sure of their rows may go ahead, each with a token of its own."""
    tokens = {
        table: replace(token, connection=f"{token.connection}-{number}")
        for number, table in enumerate(folders)
    }
    with closing(database.connect()) as dialect:
        if _has_landed(dialect, token):
            return
        pairing = Pairing(dialect, loads, folders)
        sure = parents_first(dialect, pairing.sure)
        done = {table for table, own in tokens.items() if own.is_committed(dialect.connection)}
    sure = [load for load in sure if load.table not in done]
    if not pairing.unsure:
        _commit(database, sure, token)
        return
    if not pairing.is_guided:  # or a file that is moved a second time would be loaded twice
        for table, own in groupby(lambda load: load.table, sure).items():
            with suppress(sa.exc.IntegrityError):  # it needs the rows of a table that must wait
                _commit(database, own, tokens[table])
    raise ValueError(pairing.question())


def _has_landed(dialect: Dialect, token: Token) -> bool:
    """Waits for a commit that the dead run left in flight."""
    is_free = token.claim(dialect.connection)
    dialect.connection.rollback()
    return not is_free


def _reopened(
    saved: dict[str, Any], table: Destination, label: str, folders: list[str], stack: ExitStack
) -> Load:
    """The file may have been moved into one of `folders`, to say which table it is for."""
    path = Path(saved["file"])
    places = [path, *(path.parent / folder / path.name for folder in folders)]
    problem = f"the rows that the checkpoint prepared for the table {table}, in {path}, are"
    fix = "Restore that file, or delete the checkpoint's folder to start over."
    if (found := next(filter(Path.exists, places), None)) is None:
        raise FileNotFoundError(f"{problem} missing. {fix}")
    if found.stat().st_size != saved["bytes"]:
        raise ValueError(f"{problem} damaged. {fix}")
    try:
        rows = stack.enter_context(Spool.reopen(found))
    except ValueError as error:
        raise ValueError(f"{problem} damaged. {fix}") from error
    return Load(table, rows, label, found, Presence.from_json(saved.get("presence")))
