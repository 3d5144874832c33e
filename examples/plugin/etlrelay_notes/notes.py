"""A source and a transactional sink over a SQLite file of notes."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

from etlrelay.ext import ResumableSource, Run, Transaction, TransactionalSink

CREATE = "CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY AUTOINCREMENT, text NOT NULL)"


class NoteSource(ResumableSource[str]):
    """The notes, oldest first. A note's id is its position, so a checkpoint reads only new ones."""

    def __init__(self, path: str) -> None:
        self.path = path

    def origin(self) -> str:
        return f"notes in {self.path}"

    def read_from(self, position: int | None) -> Iterator[tuple[str, int]]:
        with closing(sqlite3.connect(self.path)) as database:
            query = "SELECT text, id FROM notes WHERE id > ? ORDER BY id"
            yield from database.execute(query, [position or 0])


class NoteSink(TransactionalSink[str]):
    """Adds notes, if the whole run succeeds."""

    def __init__(self, path: str) -> None:
        self.path = path

    def begin(self, run: Run) -> Transaction[str]:
        return Adding(sqlite3.connect(self.path))


class Adding(Transaction[str]):
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def write(self, items: Iterable[str]) -> None:
        self.database.execute(CREATE)
        for text in items:
            self.database.execute("INSERT INTO notes (text) VALUES (?)", [text])

    def commit(self) -> None:
        self.database.commit()
        self.database.close()

    def abort(self) -> None:
        self.database.close()
