"""Commits that 0.2.0 left pending, in the second segment of `job`, with a row for each table.

In `crossed`, each table is listed with the next one's file.
"""

import re
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from etlrelay import Checkpoint, Route, SqlSink, source
from tests.databases import execute, stored

TABLES = ["north", "south", "refunds"]
ROWS = [
    {"id": n, "to": TABLES[n % 3], **({"amount": 5 + n // 3 * 2} if n % 3 == 2 else {})}
    for n in range(9)
]
WHOLE = {"north": [0, 3, 6], "south": [1, 4, 7], "refunds": [2, 5, 8]}


class Saved:
    def __init__(self, folder, name, tables):
        shutil.copytree(Path(__file__).with_name("sql_format_1") / name, folder, dirs_exist_ok=True)
        with closing(sqlite3.connect(folder / "a.db")) as database:
            database.executescript((folder / "database.sql").read_text())
        self.url, self.state, self.tables = f"sqlite:///{folder}/a.db", folder / "state", tables

    def run(self, url=None):
        sinks = {name: SqlSink(url or self.url, name) for name in self.tables}
        job = source([row for row in ROWS if row["to"] in sinks]) | Route(lambda r: r["to"], sinks)
        job.run(checkpoint=Checkpoint(self.state))

    def ids(self):
        return {name: [n for (n,) in stored(self.url, "id", name)] for name in self.tables}

    def question(self):
        with pytest.raises(ValueError, match="mixed up") as caught:
            self.run()
        return str(caught.value)

    def move(self, question, row, table):
        """Do as `question` says, for the file that has `row`."""
        home = Path(re.search(r"safe in (.*):", question)[1])
        file = home / re.search(rf"(\S+) starts with {{'id': {row},", question)[1]
        file.rename(home / re.search(rf"(\S+) for the table '{table}'", question)[1] / file.name)


@pytest.mark.parametrize(
    ("name", "tables"), [("single", ["north"]), ("uncrossed", ["north", "refunds"])]
)
def test_rows_that_can_only_be_for_one_table_are_loaded(tmp_path, name, tables):
    saved = Saved(tmp_path, name, tables)
    with pytest.raises(ValueError, match="somewhere else"):
        saved.run(f"sqlite:///{tmp_path}/other.db")
    assert not (tmp_path / "other.db").exists()
    saved.run()
    assert saved.ids() == {table: WHOLE[table] for table in tables}


def test_the_others_wait_until_they_are_told_where_to_go(tmp_path):
    saved = Saved(tmp_path, "crossed", TABLES)
    question = saved.question()
    assert saved.question() == question
    assert "refunds" not in question
    assert saved.ids() == {"north": [0], "south": [1], "refunds": [2, 5]}
    saved.move(question, 3, "north")
    saved.move(question, 4, "north")
    question = saved.question()
    assert "too many files" in question
    saved.move(question, 4, "south")
    saved.run()
    assert saved.ids() == WHOLE


def test_a_commit_that_landed_is_not_asked_about(tmp_path):
    saved = Saved(tmp_path, "crossed", TABLES)
    rows = [f"INSERT INTO {table} (id) VALUES ({WHOLE[table][1]})" for table in TABLES]
    execute(saved.url, "UPDATE _etlrelay_commits SET segment = 2", *rows)
    saved.run()
    assert saved.ids() == WHOLE


def test_a_token_under_its_old_name_still_shows_a_checkpoint_to_be_an_old_copy(tmp_path):
    saved = Saved(tmp_path, "single", ["north"])
    [(checkpoint,)] = stored(saved.url, "checkpoint", "(SELECT *, 1 AS id FROM _etlrelay_commits)")
    name = sha256(repr(str((tmp_path / "a.db").resolve())).encode()).hexdigest()[:16]
    execute(saved.url, f"INSERT INTO _etlrelay_commits VALUES ('{checkpoint}', '{name}', 9, 1)")
    with pytest.raises(ValueError, match="old copy"):
        saved.run()
