"""Which saved rows are for which table, in a commit that etlrelay 0.2 left pending.

It listed tables and files from several threads, so a table may stand beside another's file.
"""

from collections import Counter
from dataclasses import replace
from hashlib import file_digest
from pathlib import Path
from urllib.parse import quote

from more_itertools import first

from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.load import Load
from etlrelay.connectors.sql.tables import Destination
from etlrelay.core.describe import describe
from etlrelay.tables.values.batch import Batch

_SHOWN_ROWS = 3


def folders_for(tables: list[Destination]) -> dict[Destination, str]:
    """For each table, the folder into which a user moves its files."""
    names = {table: quote(table.name, safe="") for table in tables}
    uses = Counter(map(str.lower, names.values()))
    return {
        table: f"to-{name}" + (f"-{number}" if uses[name.lower()] > 1 else "")
        for number, (table, name) in enumerate(names.items(), 1)
    }


class Pairing:
    """Each load had one file, which it loaded with no error. That rules out most pairs.

    `sure` has the loads of each table whose rows are the same in every pairing that is left.
    """

    def __init__(
        self, dialect: Dialect, loads: list[Load], folders: dict[Destination, str]
    ) -> None:
        self._folders, self._slots = folders, [load.table for load in loads]
        self.is_guided = any(map(self._moved_to, loads))
        self._takes = {table: self._taken(dialect, table, loads) for table in folders}
        self._holders = self._matching()
        self.sure: list[Load] = []
        self.unsure: dict[Destination, list[Load]] = {}
        possible = {
            table: [file for file in files if self._could_have(table, file)]
            for table, files in self._takes.items()
        }
        claims = Counter(file for files in possible.values() for file in files)
        for table, files in possible.items():
            if files and len({_digest(file) for file in files if claims[file] > 1}) <= 1:
                self.sure += [replace(f, table=table) for f in files if self._holders[f] == table]
            else:
                self.unsure[table] = files or loads

    def _moved_to(self, file: Load) -> str | None:
        name = _path(file).parent.name
        return name if name in self._folders.values() else None

    def _taken(self, dialect: Dialect, table: Destination, files: list[Load]) -> list[Load]:
        columns = dialect.columns(table)
        is_open = columns is None or table.add_columns or table.mode == "replace"
        known = {dialect.folded(column.name) for column in columns or ()}
        needed = {*table.keys, table.newer} - {None}
        return [
            file
            for file in files
            if self._moved_to(file) in (None, self._folders[table])
            and (is_open or known.issuperset(map(dialect.folded, file.rows.schema.names)))
            and (not file.rows.rows or needed.issubset(file.rows.schema.names))
        ]

    def _matching(self) -> dict[Load, Destination]:
        """One way to give each load a file that it could take, or nothing if there is none."""
        holders: dict[Load, Destination] = {}

        def give(table: Destination, tried: set[Load]) -> bool:
            for file in self._takes[table]:
                if file not in tried:
                    tried.add(file)
                    if file not in holders or give(holders[file], tried):
                        holders[file] = table
                        return True
            return False

        return holders if all(give(table, set()) for table in self._slots) else {}

    def _could_have(self, table: Destination, file: Load) -> bool:
        """True if the file's holder could make up for it, by swaps that end at one of `table`'s."""
        reached = [self._holders[file]] if self._holders else []
        for holder in reached:
            reached += {self._holders[other] for other in self._takes[holder]}.difference(reached)
        return table in reached

    def question(self) -> str:
        """What to ask of the user. The folders that it names are made."""
        files = dict.fromkeys(file for possible in self.unsure.values() for file in possible)
        home = _path(first(files)).parent
        home = home.parent if self._moved_to(first(files)) else home
        lines = [
            "etlrelay 0.2 left this commit pending, and may have mixed up which rows are for which "
            f"table. They are safe in {home}:"
        ]
        for file in files:
            if file.rows.rows:
                rows = Batch(first(file.rows).slice(0, _SHOWN_ROWS)).rows()
                shown = ", ".join(map(describe, rows))
                name = _path(file).relative_to(home)
                lines.append(f"  {name} starts with {shown} ({file.rows.rows:,} in all)")
        lines.append("Move each of those files into the folder there for its table, and run again:")
        for table in self.unsure:
            (home / self._folders[table]).mkdir(0o700, exist_ok=True)
            lines.append(f"  {self._folders[table]} for the table {table}, mode={table.mode!r}")
        if not self._holders:
            lines.append("As they lie now, a table has too many files, or lacks a file's columns.")
        return "\n".join(lines)


def _path(file: Load) -> Path:
    assert file.path is not None
    return file.path


def _digest(file: Load) -> bytes | None:
    """Equal for files with the same rows, as a `Tee` gives."""
    with _path(file).open("rb") as saved:
        return file_digest(saved, "sha256").digest() if file.rows.rows else None
