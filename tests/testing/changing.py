"""Models of sources that change between runs.

A model makes each change both to the real source and to `expected`, a plain list of the rows that a
load should have stored by now. `changes` may be made at any time, and `once_loaded` only right
after a run that has finished, since they may take rows away.
"""

import os
import shutil
from itertools import count

import sqlalchemy as sa

from etlrelay import CsvReader, FileSink, FileSource, JsonlReader, Rejects, SqlSource
from tests.databases import engine_of, execute


class ChangingTable:
    """Rows that are only ever added or deleted. `day` is the cursor, and rows may be alike."""

    def __init__(self, random, url, lag, key=None):
        self.random, self.url, self.lag, self.key = random, url, lag, key
        self.expected, self.today, self.ids = [], 5, count()
        self.changes = [self.add_later, self.add_tied, self.add_a_repeat, self.add_late]
        self.once_loaded = [self.delete_old]
        execute(url, "CREATE TABLE input (id int, day int, state varchar(9))")
        self.add_later()

    def source(self):
        url, options = self.url, {"cursor": "day", "lag": self.lag, "key": self.key}
        return lambda rejects: SqlSource(url, "SELECT * FROM input", **options)

    def insert(self, rows):
        with engine_of(self.url).begin() as db:
            db.execute(sa.text("INSERT INTO input VALUES (:id, :day, :state)"), rows)
        self.expected += rows

    def add(self, day):
        ids = [next(self.ids) for _ in range(self.random.randint(1, 4))]
        self.insert([{"id": -number, "day": day, "state": "open"} for number in ids])

    def add_later(self):
        for _ in range(2):
            self.today += self.random.randint(1, 3)
            self.add(self.today)

    def add_tied(self):
        self.add(self.today)

    def add_a_repeat(self):
        self.insert([self.random.choice([r for r in self.expected if r["day"] == self.today])])

    def add_late(self):
        self.add(self.today - (self.lag or 0))

    def delete_old(self):
        execute(self.url, f"DELETE FROM input WHERE day < {self.today - (self.lag or 0)}")


class UpdatedTable(ChangingTable):
    """Rows that are known by `id`, and get today's `day` when they change. It needs an upsert."""

    def __init__(self, random, url, lag):
        super().__init__(random, url, lag, key=random.choice([None, "id"]))
        self.changes = [self.add_later, self.update, *[self.add_tied, self.add_late] * 4]
        self.once_loaded = [self.update]

    def update(self):
        """Few states and few rows, so that a row often comes back to what it was within a day."""
        for row in self.expected[:2]:
            row.update(day=self.today, state="open" if row["state"] == "closed" else "closed")
            changed = "day = {day}, state = '{state}' WHERE id = {id}".format(**row)
            execute(self.url, f"UPDATE input SET {changed}")


class ChangingFolder:
    """Files under any name and in any subfolder. A text file may have a bad record."""

    def __init__(self, random, path, suffix):
        self.random, self.path, self.suffix = random, path, suffix
        self.expected, self.rejected, self.ids = [], [], count()
        self.changes = [self.add_file, self.add_file, self.touch, self.move]
        self.once_loaded = [self.delete, self.restore]
        self.add_file()

    def source(self):
        path, reader = self.path, {".csv": CsvReader, ".jsonl": JsonlReader}.get(self.suffix)
        return lambda rejects: FileSource(path, reader and reader(rejects=Rejects(rejects)))

    def new_path(self):
        folder = self.path / self.random.choice(["", "done", "done/old"])
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self.random.getrandbits(40):x}{self.suffix}"

    def files(self):
        return sorted(self.path.rglob(f"*{self.suffix}"))

    def add_file(self):
        ids = [next(self.ids) for _ in range(self.random.randint(1, 8))]
        rows = [{"id": number, "day": number % 3, "state": "open"} for number in ids]
        FileSink(path := self.new_path()).write(rows)
        self.expected += rows
        if self.suffix in (".csv", ".jsonl") and len(rows) > 3:
            lines = path.read_text().splitlines()
            lines.insert(self.random.randint(3, len(lines)), f"bad{ids[0]}")
            path.write_text("\n".join([*lines, ""]))
            self.rejected.append(f"bad{ids[0]}")

    def touch(self):
        os.utime(self.random.choice(self.files()))

    def move(self):
        self.random.choice(self.files()).rename(self.new_path())

    def restore(self):
        """The same bytes under the same name, as from a backup."""
        path = self.random.choice(self.files())
        shutil.copy(path, path.with_name(".copy")).replace(path)

    def delete(self):
        path = self.random.choice(self.files())
        self.add_file()  # since a folder with no file is an error
        path.unlink()
