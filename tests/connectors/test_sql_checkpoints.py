import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import Checkpoint, SqlSink, SqlSource, Tee, source, step
from etlrelay.checkpoints.store import Store
from etlrelay.connectors.sql.transaction import SharedTransaction
from tests.databases import engine_of, execute, table, wait_until_blocked
from tests.helpers import Boom

ROWS = [{"id": n} for n in range(5)]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def pending_in(state):
    return Store.look_at(state)[1].pending


def crash_after_decision(job, state, commit=lambda shared: None):
    """Run `job` until its first segment is decided, and give the handles that are left."""

    def die(shared):
        commit(shared)
        raise Boom

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SharedTransaction, "commit", die)
        with pytest.raises(Boom):
            job.run(checkpoint=Checkpoint(state, rows=2))
    return [entry["handle"] for entry in pending_in(state)]


@pytest.mark.parametrize("commit", [lambda shared: None, SharedTransaction.commit])
def test_each_sink_gets_each_row_once(url, state, commit):
    side = Tee(SqlSink(url, "t")) | Tee(SqlSink(url, "u", "upsert", key="id"))
    job = source(ROWS) | side | SqlSink(url, "t")
    handles = crash_after_decision(job, state, commit)
    job.run(checkpoint=Checkpoint(state, rows=2))
    for handle in handles:  # long after its rows were removed
        SqlSink(url, "t").recover(handle)
    assert ([row["id"] for row in table(url)], table(url, "u")) == (sorted([*range(5)] * 2), ROWS)
    [token] = table(url, "_etlrelay_commits")
    assert (token["segment"], token["version"]) == (3, 1)


def test_recovery_loads_the_saved_rows_in_their_widest_types(sqlite, state):
    batches = [
        pa.table({"a": [1]}),
        pa.table({"a": [2.5], "b": pa.array(["x"]).dictionary_encode()}),
    ]
    [handle] = crash_after_decision(source(batches) | SqlSink(sqlite, "t"), state)
    SqlSink(sqlite, "t").recover(handle)
    assert table(sqlite) == [{"a": 1, "b": None}, {"a": 2.5, "b": "x"}]


def test_a_missing_or_damaged_copy_is_an_error(sqlite, state):
    job = source(ROWS) | SqlSink(sqlite, "t")
    crash_after_decision(job, state)
    [path] = state.rglob("*.arrows")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="damaged"):
        job.run(checkpoint=Checkpoint(state))
    path.unlink()
    with pytest.raises(FileNotFoundError, match="missing"):
        job.run(checkpoint=Checkpoint(state))


@pytest.mark.parametrize("level", [None, "SERIALIZABLE"])
def test_recovery_waits_for_a_commit_in_flight(url, state, level):
    main, commit = SqlSink(engine_of(url, isolation_level=level), "t"), SharedTransaction.commit
    main.write([{"id": -1}])

    def commit_late(shared):
        [entry] = pending_in(state)
        with ThreadPoolExecutor(1) as pool:
            recovery = pool.submit(main.recover, entry["handle"])
            wait_until_blocked(url, recovery)
            commit(shared)
            recovery.result()

    crash_after_decision(source(ROWS) | main, state, commit_late)
    assert [row["id"] for row in table(url)] == [-1, 0, 1]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_deferred_constraint_fails_before_the_decision(request, database, state):
    url = request.getfixturevalue(database)
    execute(
        url,
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
    )
    engine = engine_of(url)
    with pytest.raises(sa.exc.IntegrityError, match="parent"):
        (source(ROWS) | SqlSink(engine, "t")).run(checkpoint=Checkpoint(state))
    assert pending_in(state) == []
    job = source(ROWS) | Tee(SqlSink(engine, "t")) | SqlSink(engine, "parent")
    crash_after_decision(job, state)
    job.run(checkpoint=Checkpoint(state))
    assert table(url) == ROWS


def test_an_old_copy_or_a_newer_token_is_refused(sqlite, state, tmp_path):
    main = SqlSink(sqlite, "t")
    (source(ROWS[:2]) | main).run(checkpoint=Checkpoint(state))
    shutil.copytree(state, tmp_path / "copy")
    (source(ROWS) | main).run(checkpoint=Checkpoint(state))
    with pytest.raises(ValueError, match="old copy"):
        (source(ROWS) | main).run(checkpoint=Checkpoint(tmp_path / "copy"))
    execute(sqlite, "UPDATE _etlrelay_commits SET version = 2")
    with pytest.raises(ValueError, match="Upgrade"):
        (source(ROWS * 2) | main).run(checkpoint=Checkpoint(state))
    assert table(sqlite) == ROWS


def test_no_secret_is_saved(postgres, state):
    secret = postgres.password or "hunter" + "2"
    url = postgres.set(password=secret)
    rows = SqlSource(url, "SELECT 1 AS id WHERE :key <> ''", {"key": secret}, cursor="id")
    crash_after_decision(rows | SqlSink(url, "t"), state)
    assert not any(secret.encode() in p.read_bytes() for p in state.rglob("*") if p.is_file())


def test_a_handle_pairs_each_table_with_its_own_rows(sqlite, state):
    job = source(ROWS) | Tee(step(lambda row: {"other": row["id"]}) | SqlSink(sqlite, "u"))
    handles = crash_after_decision(job | SqlSink(sqlite, "t"), state)
    SqlSink(sqlite, "t").recover(handles[0])
    assert (table(sqlite), table(sqlite, "u")) == (ROWS[:2], [{"other": 0}, {"other": 1}])
