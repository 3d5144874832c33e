import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import Checkpoint, Route, SqlSink, SqlSource, Tee, source
from etlrelay.checkpoints.store import Store
from etlrelay.connectors.sql.transaction import SharedTransaction
from etlrelay.testing import check_pipeline
from tests.databases import engine_of, execute, stored, table, tables, wait_until_blocked
from tests.helpers import Boom
from tests.long import long_only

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


def test_each_table_recovers_its_own_rows(url, state):
    routed = source(ROWS) | Route(
        lambda row: row["id"] % 2, {n: SqlSink(url, f"t{n}") for n in (0, 1)}
    )
    crash_after_decision(routed, state)
    routed.run(checkpoint=Checkpoint(state))
    assert (table(url, "t0"), table(url, "t1")) == (ROWS[::2], ROWS[1::2])


@long_only
def test_routed_rows_reach_their_own_tables_wherever_the_run_is_killed():
    names = ["a", "b", "c"]

    def build(folder):
        url = f"sqlite:///{folder}/a.db"
        sinks = {name: SqlSink(url, name, "upsert", key="id", add_columns=True) for name in names}
        rows = [{"id": n % 6, "to": names[n % 3], "xy"[n // 3 % 2 ^ n // 6]: n} for n in range(12)]
        return source(rows) | Route(lambda row: row["to"], sinks)

    def read_back(folder):
        return {name: table(f"sqlite:///{folder}/a.db", name) for name in names}

    check_pipeline(build, read_back, rows=5)


def test_recovery_knows_which_keys_each_row_had(url, state):
    sink = SqlSink(url, "t", "upsert", key="id")
    sink.write([{"id": n, "a": "old", "b": "old"} for n in (1, 2)])
    job = source([{"id": 1, "a": "new"}, {"id": 2, "b": "new"}]) | sink
    crash_after_decision(job, state)
    job.run(checkpoint=Checkpoint(state))
    assert stored(url, "a, b") == [("new", "old"), ("old", "new")]


def test_pending_rows_go_to_no_other_database(url, other_url, state):
    crash_after_decision(source(ROWS) | SqlSink(url, "t"), state)
    with pytest.raises(ValueError, match="somewhere else"):
        (source(ROWS) | SqlSink(other_url, "t")).run(checkpoint=Checkpoint(state))
    assert tables(other_url) == []
    respelled = sa.make_url(url).update_query_dict(
        {"timeout" if isinstance(url, str) else "connect_timeout": "9"}
    )
    (source(ROWS) | SqlSink(respelled, "t")).run(checkpoint=Checkpoint(state))
    assert table(url) == ROWS
    assert len(table(url, "_etlrelay_commits")) == 1


def test_pending_rows_go_to_no_older_copy_of_the_database(sqlite, state, tmp_path):
    (source(ROWS[:1]) | SqlSink(sqlite, "t")).run(checkpoint=Checkpoint(state))
    shutil.copy(tmp_path / "a.db", tmp_path / "copy.db")
    (source(ROWS[:2]) | SqlSink(sqlite, "t")).run(checkpoint=Checkpoint(state))
    crash_after_decision(source(ROWS) | SqlSink(sqlite, "t"), state)
    with pytest.raises(ValueError, match="somewhere else"):
        (source(ROWS) | SqlSink(f"sqlite:///{tmp_path}/copy.db", "t")).run(
            checkpoint=Checkpoint(state)
        )
