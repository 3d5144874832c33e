"""A checkpoint goes on only over the rows that it has loaded."""

import os

import pytest

from etlrelay import SqlSink, SqlSource
from tests.connectors.following import following, new_rows, no_lag
from tests.databases import backend, execute


def orders(numbers, customer="ann"):
    return [{"id": n, "customer": f"{customer}{n}", "status": "open"} for n in numbers]


@pytest.fixture
def state(tmp_path, url):
    """A checkpoint that has loaded the orders 1 to 30."""
    SqlSink(url, "t").write(orders(range(1, 31)))
    assert len(new_rows(following(url), tmp_path / "state")) == 30
    return tmp_path / "state"


@pytest.fixture
def other(url):
    """Another database of the same kind."""
    if backend(url) == "sqlite":
        yield url.replace("a.db", "b.db")
    elif backend(url) == "mysql":
        execute(url, f"CREATE DATABASE {url.database}_b")
        yield url.set(database=f"{url.database}_b")
        execute(url, f"DROP DATABASE {url.database}_b")
    else:
        schema = url.query["options"].partition("=")[2] + "_b"
        execute(url, f"CREATE SCHEMA {schema}")
        yield url.update_query_dict({"options": f"-csearch_path={schema}"})
        execute(url, f"DROP SCHEMA {schema} CASCADE")


def test_another_database_is_refused(url, other, state):
    SqlSink(other, "t").write(orders(range(1, 33)))
    with pytest.raises(ValueError, match="it read the database.*new checkpoint"):
        new_rows(following(other), state)
    assert new_rows(following(url), state) == []
    advised = SqlSource(other, "SELECT * FROM t WHERE id > 30", cursor="id", lag=no_lag(url))
    assert new_rows(advised, state.with_name("new")) == orders([31, 32])


@pytest.mark.parametrize(("count", "is_seen_empty"), [(3, False), (29, True), (40, False)])
def test_ids_that_start_again_are_refused(url, state, count, is_seen_empty):
    execute(url, "DELETE FROM t")
    if is_seen_empty:
        assert new_rows(following(url), state) == []
    SqlSink(url, "t").write(orders(range(1, count + 1), "bob"))
    for key in (None, "id"):
        with pytest.raises(ValueError, match="got to id = 30.*emptied"):
            new_rows(following(url, key=key), state)


def test_rows_may_be_updated_and_purged(url, state):
    changes = ["UPDATE t SET status = 'paid'", "DELETE FROM t WHERE id < 20", "DELETE FROM t"]
    for number, change in enumerate(changes, 31):
        execute(url, change)
        SqlSink(url, "t").write(orders([number]))
        assert new_rows(following(url, key="id"), state) == orders([number])


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_renamed_file_is_the_same_database(url, other, state, tmp_path):
    os.rename(tmp_path / "a.db", tmp_path / "b.db")
    SqlSink(other, "t").write(orders([31]))
    assert new_rows(following(other), state) == orders([31])


@pytest.mark.parametrize("url", ["mysql"], indirect=True)
def test_another_server_needs_the_same_rows(url, state, berlin_server):
    execute(berlin_server, f"CREATE DATABASE {url.database}")
    moved = berlin_server.set(database=url.database)
    SqlSink(moved, "t").write(orders(range(20, 32), "bob"))
    with pytest.raises(ValueError, match="another server"):
        new_rows(following(moved), state)
    SqlSink(moved, "t", "replace").write(orders(range(20, 32)))
    assert new_rows(following(moved), state) == orders([31])
