"""Checkpoints that version 0.2.0 saved, each after one run over the table that `fill` makes."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from etlrelay import SqlSource
from tests.connectors.following import following, new_rows, no_lag
from tests.databases import backend, execute, in_zone

SAVED = Path(__file__).with_name("sql_old_positions.json")
CURSORS = {"day": None, "at": timedelta(hours=1)}
TYPES = {"sqlite": "TEXT", "postgresql": "timestamptz", "mysql": "TIMESTAMP NULL"}


def add(url, number, day, clock):
    values = f"{number}, {day}, '2024-10-27 {clock}:00', 1234567, 'é', 1.5"
    writing = in_zone(url, "+00:00") if backend(url) == "mysql" else url
    execute(writing, f"INSERT INTO t (id, day, at, f, name, n) VALUES ({values})")


def fill(url):
    if backend(url) == "postgresql":
        url = url.update_query_dict({"options": url.query["options"] + " -cTimeZone=UTC"})
    columns = f"id INT, day INT, at {TYPES[backend(url)]}, f FLOAT, name TEXT, n NUMERIC(4,2)"
    execute(url, f"CREATE TABLE t ({columns}, blank INT)")
    for row in [(1, 1, "00:00"), (2, 2, "02:30"), (3, 2, "03:00"), (3, 2, "03:00")]:
        add(url, *row)
    return url


def saved(folder, name):
    (state := folder / "state").mkdir()
    (state / "checkpoint.json").write_text(json.loads(SAVED.read_text())[name])
    return state


@pytest.mark.parametrize("change", ["SELECT 1", "ALTER TABLE t ADD rate INT DEFAULT 19"])
@pytest.mark.parametrize("cursor", CURSORS)
@pytest.mark.parametrize("server", ["sqlite", "postgres", "in_berlin"])
def test_it_resumes_with_just_the_new_rows(request, tmp_path, server, cursor, change):
    url, state = fill(request.getfixturevalue(server)), saved(tmp_path, f"{server} {cursor}")
    rows = SqlSource(url, "SELECT * FROM t", cursor=cursor, lag=CURSORS[cursor] or no_lag(url))
    execute(url, change)
    for row in [(4, 2, "02:15"), (3, 2, "03:00"), (5, 3, "03:10")]:
        add(url, *row)
    loaded = new_rows(rows, state, 1) + new_rows(rows, state)
    assert sorted(row["id"] for row in loaded) == [3, 4, 5]
    assert new_rows(rows, state) == []


def test_a_row_that_has_changed_since_is_not_loaded_again(sqlite, tmp_path):
    state = saved(tmp_path, "sqlite day")
    execute(fill(sqlite), "DELETE FROM t WHERE id = 3", "UPDATE t SET name = 'new'")
    add(sqlite, 5, 3, "03:10")
    with pytest.raises(ValueError, match="has changed.*key='day'"):
        new_rows(following(sqlite, "day"), state)
    assert [row["id"] for row in new_rows(following(sqlite, "day", key="day"), state)] == [5]


def test_a_row_that_has_changed_within_the_lag_is_not_loaded_again(sqlite, tmp_path):
    state, options = saved(tmp_path, "sqlite at"), {"lag": CURSORS["at"]}
    execute(fill(sqlite), "UPDATE t SET name = 'new' WHERE id = 2")
    add(sqlite, 4, 2, "02:15")
    for key in (None, "id", "at"):  # none of which could tell the late row from the changed one
        with pytest.raises(ValueError, match="has changed.*reload_changed=True"):
            new_rows(following(sqlite, "at", key=key, **options), state)
    loaded = new_rows(following(sqlite, "at", reload_changed=True, **options), state)
    assert [row["id"] for row in loaded] == [4, 2]
