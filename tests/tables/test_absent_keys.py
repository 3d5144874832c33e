"""A batch has null for an absent key, and an upsert must not write that over a stored value."""

import json
import sqlite3
from contextlib import closing

import pytest

from etlrelay import (
    Batch,
    Cast,
    Collect,
    Dedupe,
    Derive,
    Drop,
    FileSink,
    FileSource,
    Join,
    Pipe,
    Query,
    Rejects,
    Rename,
    Route,
    Sort,
    SqlSink,
    TakeRows,
    ToBatches,
    ToRows,
    Where,
    col,
    rows,
    source,
)

CHANGES = [{"id": 1, "name": "A"}, {"id": 2, "mail": "B"}]
NUMBERS = source([Batch.from_rows([{"n": 0}, {"n": 1}])])
MADE = source([Batch.from_rows(CHANGES)])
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
        MADE,
        MADE | Cast({"name": str, "mail": str}) | Where(col("id") > 0),
        MADE | Drop("mail") | Rename({"name": "mail"}),
        MADE | Dedupe("id") | TakeRows(2),
        MADE | Sort("id"),
        MADE | ToRows(),
        MADE | rows(dict),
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


def test_gaps_count_until_they_are_filled_dropped_or_stored(database, upsert, tmp_path):
    with pytest.raises(ValueError, match="would write null"):
        (MADE | Route(col("id") > 0, {True: upsert})).run()
    (MADE | Drop("mail") | Derive(name=col("name").fill_null("?")) | upsert).run()
    assert database.execute("SELECT * FROM t").fetchall() == [(1, "A", "a@"), (2, "?", "b@")]
    (MADE | FileSink(tmp_path / "a.parquet")).run()
    (FileSource(tmp_path / "a.parquet") | upsert).run()
    assert database.execute("SELECT * FROM t").fetchall() == [(1, "A", None), (2, None, "B")]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_json_file_does_not_make_nulls_for_an_upsert(database, upsert, tmp_path, name):
    def load(records, **options):
        lines = "\n".join(map(json.dumps, records))
        (tmp_path / name).write_text(lines if name.endswith("l") else json.dumps(records))
        (FileSource(tmp_path / name, **options) | upsert).run()
        return database.execute("SELECT * FROM t").fetchall()

    with pytest.raises(ValueError, match="lacks the key 'mail'.*mixed_columns=True"):
        load(CHANGES)
    explicit = [{"id": 1, "name": None}, {"id": 2, "name": "B"}]
    assert load(explicit) == [(1, None, "a@"), (2, "B", "b@")]
    assert load(CHANGES, mixed_columns=True) == [(1, "A", None), (2, None, "B")]
