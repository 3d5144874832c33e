import json
import random
import shutil
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import Cast, Checkpoint, Rejects, SqlSink, SqlSource, Tee
from etlrelay.checkpoints.store import Store
from tests.connectors.following import following, new_rows, no_lag, position_in
from tests.databases import backend, engine_of, execute, in_zone, table, tables
from tests.helpers import PATIENCE

ROWS = [{"id": n} for n in range(5)]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def test_a_sqlite_file_is_read_and_written_in_segments(sqlite, state):
    SqlSink(sqlite, "t").write([pa.table({"id": range(25_000)})])
    job = SqlSource(sqlite, "SELECT * FROM t") | SqlSink(sqlite, "u")
    job.run(checkpoint=Checkpoint(None, rows=9000))
    assert (len(table(sqlite, "u")), tables(sqlite)) == (25_000, ["t", "u"])
    with pytest.raises(ValueError, match="cursor="):
        job.run(checkpoint=Checkpoint(state))


@pytest.mark.parametrize("lag", [None, 3])
def test_every_row_is_loaded_once_however_runs_are_cut(url, state, lag, monkeypatch):
    for module in ("results", "readers.postgres"):
        monkeypatch.setattr(f"etlrelay.connectors.sql.{module}.BATCH_ROWS", 3)
    lag = lag or no_lag(url)
    execute(url, "CREATE TABLE t (at INT, v VARCHAR(1))")
    rows = SqlSource(url, "SELECT * FROM t ORDER BY v DESC; -- any order", cursor="at", lag=lag)
    chance, written, loaded, now = random.Random(1), [], [], 0
    for _ in range(12):
        added = [
            {"at": now + chance.randint(-(lag or 0), 1), "v": chance.choice(["a", "b", None])}
            for _ in range(chance.randrange(8))
        ]
        SqlSink(url, "t").write(added)
        written += added
        now = max((row["at"] for row in written), default=0)
        loaded += new_rows(rows, state, chance.choice([None, 1, 2, 5]))
    loaded += new_rows(rows, state)
    assert Counter(map(str, loaded)) == Counter(map(str, written))
    assert new_rows(rows, state) == []


MOMENT = datetime(2024, 10, 27, 0, 30, 0, 1, UTC)


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (2**62, 1),
        (0.7, 0.25),
        (Decimal("123456789012345678.0000000001"), Decimal("1e-10")),
        (MOMENT, timedelta(microseconds=1)),
        (MOMENT.replace(tzinfo=None), timedelta(hours=1)),
        (date(2024, 1, 1), timedelta(1)),
    ],
)
@pytest.mark.parametrize("lags", [False, True])
def test_positions_are_exact(url, state, first, step, lags):
    if backend(url) == "sqlite" and isinstance(first, Decimal):
        pytest.skip("SQLite stores it as text, which is refused")
    rows = SqlSource(url, "SELECT * FROM t", cursor="At %", lag=step if lags else 0)

    def loaded_of(**values):
        SqlSink(url, "t").write([{"At %": at, "v": v} for v, at in values.items()])
        return sorted(row["v"] for row in new_rows(rows, state))

    assert loaded_of(a=first, b=first + step) == ["a", "b"]
    assert loaded_of(late=first, tie=first + step) == (["late", "tie"] if lags else ["tie"])
    assert loaded_of(c=first + step + step) == ["c"]


def test_text_follows_the_databases_collation(url, state):
    if backend(url) == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        execute(url, f"CREATE COLLATION nocase ({options})")
    collation = "utf8mb4_general_ci" if backend(url) == "mysql" else "nocase"
    execute(url, f"CREATE TABLE t (k VARCHAR(9) COLLATE {collation})")
    rows = following(url, "k")
    for keys in ("Bab", "Bb", "cC", "D"):
        SqlSink(url, "t").write([{"k": key} for key in keys])
        loaded = new_rows(rows, state, 1) + new_rows(rows, state)
        assert sorted(row["k"] for row in loaded) == sorted(keys)


def test_a_row_stays_known_in_another_zone_and_with_a_new_column(postgres, state):
    execute(postgres, "CREATE TABLE t AS SELECT 0.7::real AS r, now() AS at, 1.5 AS n")
    assert len(new_rows(SqlSource(postgres, "SELECT * FROM t", cursor="r"), state)) == 1
    execute(postgres, "ALTER TABLE t ADD a int; INSERT INTO t (r, n) VALUES (0.7, 1.125)")
    url = postgres.update_query_dict({"options": postgres.query["options"] + " -cTimeZone=Japan"})
    rows = SqlSource(url, "SELECT * FROM t", cursor="r")
    assert [row["n"] for row in new_rows(rows, state)] == [Decimal("1.125")]


def test_a_position_holds_only_its_window_and_a_longer_lag_repeats_nothing(sqlite, state):
    SqlSink(sqlite, "t").write([pa.table({"id": range(30_000)})])
    assert len(new_rows(SqlSource(sqlite, "SELECT * FROM t", cursor="id", lag=2), state)) == 30_000
    assert len(json.dumps(position_in(state))) < 1500
    longer = following(sqlite, lag=99)
    for added in ([], [{"id": 30_000}], [{"id": 30_001}], []):
        SqlSink(sqlite, "t").write(added)
        assert new_rows(longer, state) == added


def test_a_statement_that_sqlalchemy_built(url, state):
    SqlSink(url, "t").write([{"at": datetime(2024, 1, n)} for n in (2, 1, 3)])
    t = sa.table("t", sa.column("at", sa.DateTime))
    rows = SqlSource(url, sa.select(t).where(t.c.at < datetime(2024, 1, 3)), cursor="at", lag=0)
    assert [row["at"].day for row in new_rows(rows, state, 1) + new_rows(rows, state)] == [1, 2]
    with pytest.raises(ValueError, match="another source"):
        new_rows(SqlSource(url, sa.select(t).where(t.c.at < datetime.max), cursor="at"), state)


def test_sqlite_hides_no_repeated_name(sqlite):
    execute(sqlite, "CREATE TABLE t (a)")
    with pytest.raises(ValueError, match="two columns named 'a'"):
        list(SqlSource(sqlite, "SELECT 1 AS a, 2 AS a", cursor="a"))


def test_a_cursor_that_cannot_work(url, state):
    SqlSink(url, "t").write(ROWS)
    rows = following(url)
    assert new_rows(rows, state) == ROWS
    with pytest.raises(ValueError, match="timedelta for times"):
        list(SqlSource(url, "SELECT * FROM t", cursor="id", lag=timedelta(1)))
    with pytest.raises(sa.exc.DBAPIError, match="idd"):
        list(SqlSource(url, "SELECT * FROM t", cursor="idd"))
    SqlSink(url, "t").write([{"id": None}, {"id": 9}])
    with pytest.raises(ValueError, match="cursor 'id' is null"):
        new_rows(rows, state, 1)
    for options in ({"lag": 1}, {"cursor": "id", "lag": -1}, {"cursor": "id", "lag": "1h"}):
        with pytest.raises(ValueError, match="lag"):
            SqlSource(url, "SELECT * FROM t", **options)


def ids(rows):
    return [row["id"] for row in rows]


def test_a_longer_lag_does_not_reach_back_past_what_is_remembered(sqlite, state):
    SqlSink(sqlite, "t").write([{"id": n} for n in range(0, 20, 2)])
    new_rows(following(sqlite, lag=1), state)
    for added in ([20], [22], [], [19], [40], [31]):
        SqlSink(sqlite, "t").write([{"id": n} for n in added])
        assert ids(new_rows(following(sqlite, lag=10), state)) == added


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_a_row_that_commits_after_a_later_one_is_loaded(postgres, state, cursor):
    execute(postgres, "CREATE TABLE t (id serial, at timestamptz DEFAULT now())")
    rows, add = following(postgres, cursor), "INSERT INTO t DEFAULT VALUES"
    with engine_of(postgres).begin() as slow:
        slow.exec_driver_sql(add)
        for added in (2, 3):
            execute(postgres, add)
            assert ids(new_rows(rows, state)) == [added]
    execute(postgres, add)
    assert ids(new_rows(rows, state, 1) + new_rows(rows, state)) == [1, 4]
    assert new_rows(rows, state) == []


@pytest.mark.parametrize(("cursor", "start"), [("id", "nextval('t_id_seq')"), ("at", "now()")])
def test_a_transaction_may_take_its_value_long_before_it_writes(postgres, state, cursor, start):
    execute(postgres, "CREATE TABLE t (id serial, at timestamptz DEFAULT now())")
    with engine_of(postgres).begin() as slow:
        slow.exec_driver_sql(f"SELECT {start}")
        execute(postgres, "INSERT INTO t (id) VALUES (2)")
        assert ids(new_rows(following(postgres, cursor), state)) == [2]
        slow.exec_driver_sql("INSERT INTO t (id) VALUES (1)")
    assert ids(new_rows(following(postgres, cursor), state)) == [1]


def test_rows_behind_an_open_transaction_are_limited_and_then_forgotten(
    postgres, state, monkeypatch
):
    for name, value in {"_WORTH_WAITING": 0, "_WAIT_SECONDS": 0, "_MOST_UNSETTLED": 500}.items():
        monkeypatch.setattr(f"etlrelay.connectors.sql.position.{name}", value)
    execute(postgres, "CREATE TABLE t (id int)")
    rows, add = following(postgres), "INSERT INTO t SELECT generate_series({}, {})".format
    with engine_of(postgres).begin() as slow:
        slow.exec_driver_sql(add(0, 0))
        execute(postgres, add(1, 400))
        assert len(new_rows(rows, state)) == 400
        execute(postgres, add(401, 501))
        with pytest.raises(ValueError, match="an open transaction.*lag="):
            new_rows(rows, state)
    monkeypatch.undo()
    assert ids(new_rows(rows, state)) == [0, *range(401, 502)]
    deadline = time.monotonic() + PATIENCE  # any other user of a sequence counts as open too
    while len(json.dumps(position_in(state))) > 1500:
        assert new_rows(rows, state) == []
        assert time.monotonic() < deadline


def test_where_no_open_transaction_shows_a_lag_is_needed(mysql, postgres, state):
    execute(mysql, "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)")
    execute(postgres, "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (CACHE 9))")
    execute(postgres, "INSERT INTO t DEFAULT VALUES")
    for url in (mysql, postgres):
        with pytest.raises(ValueError, match="would never be loaded.*Pass lag="):
            new_rows(following(url, lag=None), state)
    with engine_of(mysql).begin() as slow:
        slow.exec_driver_sql("INSERT INTO t () VALUES ()")
        execute(mysql, "INSERT INTO t () VALUES ()")
        assert ids(new_rows(following(mysql, lag=5), state)) == [2]
    assert ids(new_rows(following(mysql, lag=5), state)) == [1]


@pytest.mark.parametrize("lag", [0, timedelta(minutes=50)])
def test_a_mysql_timestamp_is_followed_through_the_hour_that_comes_twice(in_berlin, state, lag):
    execute(in_berlin, "CREATE TABLE t (id INT, at TIMESTAMP NULL, INDEX (at))")
    for n, clock in enumerate(["00:10", "00:50", "01:10", "01:10", "01:50", "02:10"]):
        execute(in_zone(in_berlin, "+00:00"), f"INSERT INTO t VALUES ({n}, '2024-10-27 {clock}')")
        reading = in_zone(in_berlin, "+00:00") if n == 4 else in_berlin
        assert ids(new_rows(following(reading, "at", lag=lag), state)) == [n]


@pytest.mark.parametrize("texts", [["7", "8"], ["1.5"], ["A-9", "A-10"], ["99999999", "100000000"]])
def test_numbers_stored_as_text_are_refused(sqlite, state, texts):
    SqlSink(sqlite, "t").write([{"id": text} for text in texts])
    with pytest.raises(ValueError, match="numbers as text.*CAST"):
        new_rows(following(sqlite), state)


@pytest.mark.parametrize("texts", [["007", "010"], ["20240131", "20240201"], ["A-09", "A-10"]])
def test_digits_of_one_width_are_followed(sqlite, state, texts):
    for text in texts:
        SqlSink(sqlite, "t").write([{"id": text}])
        assert ids(new_rows(following(sqlite), state)) == [text]


def stored(url, rows, state, *mode, **options):
    """What the table `u` holds after a run."""
    (rows | SqlSink(url, "u", *mode, add_columns=True, **options)).run(checkpoint=Checkpoint(state))
    return table(url, "u")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD rate INT DEFAULT 19",
        "ALTER TABLE t DROP COLUMN status",
        "ALTER TABLE t RENAME COLUMN status TO phase",
    ],
)
def test_a_row_stays_known_when_the_columns_change(url, state, change):
    SqlSink(url, "t").write([{"id": n, "day": 1, "status": "open"} for n in (1, 2)])
    assert ids(new_rows(following(url, "day"), state)) == [1, 2]
    execute(url, change, "INSERT INTO t (id, day) VALUES (3, 1)")
    assert ids(new_rows(following(url, "day"), state)) == [3]
    assert new_rows(following(url, "day"), state) == []


@pytest.mark.parametrize("cursor", ["day", "id"])
def test_a_changed_row_is_appended_once_and_needs_a_key(url, state, cursor):
    SqlSink(url, "t").write([{"id": n, "day": 1, "status": "open"} for n in (1, 2)])
    stored(url, following(url, cursor), state)
    execute(url, "UPDATE t SET status = 'paid' WHERE id = 2", "INSERT INTO t VALUES (3, 1, 'new')")
    with pytest.raises(ValueError, match="has changed.*Pass key="):
        stored(url, following(url, cursor), state)
    for _ in range(2):
        found = stored(url, following(url, cursor, key="id"), state)
        assert [row["status"] for row in found] == ["open", "open", "new"]
    with pytest.raises(ValueError, match="no column 'idd'.*key="):
        stored(url, following(url, cursor, key="idd"), state)


@pytest.mark.parametrize("key", [None, "id"])
def test_an_upsert_gets_each_change_within_a_day(url, state, key):
    SqlSink(url, "t").write([{"id": n, "day": 1, "status": "open"} for n in (1, 2)])
    for status in ("open", "closed", "open"):
        execute(url, f"UPDATE t SET status = '{status}' WHERE id = 1")
        assert stored(url, following(url, "day", key=key), state, "upsert", key="id") == table(url)


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("change", ["UPDATE t SET n = 2", "ALTER TABLE t ADD rate INT DEFAULT 19"])
def test_a_change_for_an_upsert_is_not_doubled_beside_it(sqlite, state, key, change):
    def load(**options):
        rows = following(sqlite, "day", key=key, **options) | Tee(log)
        return stored(sqlite, rows, state, "upsert", key="id")

    log = SqlSink(sqlite, "log", add_columns=True)
    for number in (1, 2):
        SqlSink(sqlite, "t").write([{"id": number, "day": 1, "n": 1}])
        load()
    execute(sqlite, change)
    with pytest.raises(ValueError, match="have it twice.*reload_changed=True"):
        load()
    shutil.copytree(state, apart := state.with_name("apart"))
    rejects = Cast({"n": int}, rejects=Rejects(SqlSink(sqlite, "bad")))  # which is no such sink
    (following(sqlite, "day", key="id") | log).run(checkpoint=Checkpoint(apart))
    assert len(table(sqlite, "log")) == 2
    assert stored(sqlite, following(sqlite, "day") | rejects, state, "upsert", key="id") == table(
        sqlite
    )
    execute(sqlite, "UPDATE t SET n = 3")
    assert load(reload_changed=True) == table(sqlite)
    assert sorted(row["n"] for row in table(sqlite, "log")) == [1, 1, 3, 3]


def test_a_segment_saves_only_its_own_rows(sqlite, state, monkeypatch):
    SqlSink(sqlite, "t").write([pa.table({"id": range(4000), "day": [1] * 4000})])
    sizes, move = [], Store.move
    monkeypatch.setattr(
        Store, "move", lambda self, to: (sizes.append(len(json.dumps(to))), move(self, to))
    )
    job = following(sqlite, "day") | SqlSink(sqlite, "u")
    job.run(checkpoint=Checkpoint(state, rows=200))
    assert len(sizes) >= 20
    assert sum(sizes) < 1.5 * len(json.dumps(position_in(state)))
    SqlSink(sqlite, "t").write([{"id": 4000, "day": 1}])
    sizes.clear()
    job.run(checkpoint=Checkpoint(state))
    assert (len(table(sqlite, "u")), 0 < sum(sizes) < 1000) == (4001, True)
