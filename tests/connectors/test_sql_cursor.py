import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import Checkpoint, PerSegment, SqlSink, SqlSource, sink
from tests.databases import backend, execute, table, tables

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


def new_rows(rows, state, stop_after=None):
    """What a run loads. With `stop_after`, it stops after a segment of that many rows."""
    found, checkpoint = [], Checkpoint(state, rows=stop_after)

    def take(batches):
        found.extend(row for batch in batches for row in batch.rows())
        if stop_after:
            checkpoint.stop()

    (rows | PerSegment(sink(take))).run(checkpoint=checkpoint)
    return found


@pytest.mark.parametrize("lag", [None, 3])
def test_every_row_is_loaded_once_however_runs_are_cut(url, state, lag, monkeypatch):
    for module in ("general", "postgres", "mysql"):
        monkeypatch.setattr(f"etlrelay.connectors.sql.readers.{module}.BATCH_ROWS", 3)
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
@pytest.mark.filterwarnings("ignore:the cursor .* is text")
@pytest.mark.parametrize("lags", [False, True])
def test_positions_are_exact(url, state, first, step, lags):
    lags = lags and not (backend(url) == "sqlite" and isinstance(first, Decimal))  # it is text
    rows = SqlSource(url, "SELECT * FROM t", cursor="At %", lag=step if lags else None)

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
    rows = SqlSource(url, "SELECT * FROM t", cursor="k")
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
    assert (state / "checkpoint.json").stat().st_size < 1000
    assert new_rows(SqlSource(sqlite, "SELECT * FROM t", cursor="id", lag=99), state) == []


def test_a_statement_that_sqlalchemy_built(url, state):
    SqlSink(url, "t").write([{"at": datetime(2024, 1, n)} for n in (2, 1, 3)])
    t = sa.table("t", sa.column("at", sa.DateTime))
    rows = SqlSource(url, sa.select(t).where(t.c.at < datetime(2024, 1, 3)), cursor="at")
    assert [row["at"].day for row in new_rows(rows, state, 1) + new_rows(rows, state)] == [1, 2]
    with pytest.raises(ValueError, match="another source"):
        new_rows(SqlSource(url, sa.select(t).where(t.c.at < datetime.max), cursor="at"), state)


def test_sqlites_own_traps_for_a_cursor(sqlite):
    SqlSink(sqlite, "t").write([{"id": Decimal(9)}])
    with pytest.warns(UserWarning, match="10 comes before 9"):
        list(SqlSource(sqlite, "SELECT * FROM t", cursor="id"))
    with pytest.raises(ValueError, match="two columns named 'a'"):
        list(SqlSource(sqlite, "SELECT 1 AS a, 2 AS a", cursor="a"))


def test_a_cursor_that_cannot_work(url, state):
    SqlSink(url, "t").write(ROWS)
    rows = SqlSource(url, "SELECT * FROM t", cursor="id")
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
