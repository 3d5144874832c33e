"""A batch has null for an absent key, and an upsert must not write that over a stored value."""

import sqlite3
from contextlib import closing

import pytest

from etlrelay import (
    Batch,
    Collect,
    Dedupe,
    Join,
    Pipe,
    Query,
    Rejects,
    Sort,
    SqlSink,
    ToBatches,
    ToRows,
    rows,
    source,
)

CHANGES = [{"id": 1, "name": "A"}, {"id": 2, "mail": "B"}]
NUMBERS = source([Batch.from_rows([{"n": 0}, {"n": 1}])])
STORED = [(1, "a", "a@"), (2, "b", "b@")]


def change(row):
    return CHANGES[row["n"]]


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, mail TEXT)")
        connection.executemany("INSERT INTO t VALUES (?, ?, ?)", STORED)
        connection.commit()
        yield connection


@pytest.fixture
def upsert(tmp_path, database):
    return SqlSink(f"sqlite:///{tmp_path}/a.db", "t", mode="upsert", key="id")


@pytest.mark.parametrize(
    "changes",
    [
        source(CHANGES) | ToBatches(1),
        source(CHANGES) | ToBatches(2),
        source(CHANGES) | Sort("id"),
        source(CHANGES) | Dedupe("id", latest="name"),
        source(CHANGES) | Query("FROM input"),
        source([{"id": 1}]) | Join(source(CHANGES), on="id"),
        NUMBERS | rows(change),
        NUMBERS | Pipe(rows(change), concurrency=2),
        NUMBERS | rows(change, rejects=Rejects(Collect())),
    ],
    ids=repr,
)
def test_a_step_does_not_make_nulls_for_an_upsert(changes, database, upsert):
    with pytest.raises(ValueError, match="would write null"):
        (changes | upsert).run()
    assert database.execute("SELECT * FROM t").fetchall() == STORED


def test_the_dicts_themselves_leave_stored_values_alone(database, upsert):
    (NUMBERS | ToRows() | Pipe(change) | upsert).run()
    assert database.execute("SELECT * FROM t").fetchall() == [(1, "A", "a@"), (2, "b", "B")]


def test_null_can_be_meant(database, upsert):
    (NUMBERS | rows(lambda row: {"name": None, "mail": None} | change(row)) | upsert).run()
    assert database.execute("SELECT * FROM t").fetchall() == [(1, "A", None), (2, None, "B")]
