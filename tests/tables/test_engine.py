"""What the whole-table steps promise besides their rows: errors, stopping, memory, and `Query`."""

import asyncio
import os
import pickle
import signal
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from etlrelay import (
    Batch,
    Dedupe,
    FileSink,
    FileSource,
    GroupBy,
    Join,
    Prefetch,
    Query,
    Select,
    Sort,
    SqlSource,
    TakeRows,
    Where,
    col,
    row_count,
    source,
)
from etlrelay.ext import Condition, RunSource, Wanted, needs_of
from etlrelay.tables.engine import threads, workspace
from tests.helpers import PATIENCE, Boom, Tracked, python_command, rows_of, run_python

SALES = Batch.from_rows([{"k": "b", "n": 1}, {"k": "a", "n": 2}, {"k": "b", "n": 4}])
NAMES = Batch.from_rows([{"k": "b", "name": "bolt"}])
STEPS = [
    Sort("k"),
    GroupBy("k", total=col("n").sum()),
    Join(NAMES, on="k"),
    Dedupe("k", latest="n"),
    Query("SELECT k FROM input"),
]
each_step = pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
ENDLESS = "SELECT sum(hash(range)) FROM range(100_000_000_000)"


@pytest.fixture
def spill(tmp_path, monkeypatch):
    """The folder of temporary folders, with every row sent to the disk."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(workspace, "_LARGEST_ROOM", 1)
    return tmp_path


@each_step
def test_an_upstream_error_is_the_same_object_and_the_folder_goes(step, spill):
    error, spilled = Boom(), []

    def batches():
        yield from [SALES] * 2
        spilled.extend(spill.glob("*/*"))
        raise error

    with pytest.raises(Boom) as caught:
        list(source(batches) | step)
    assert caught.value is error
    assert spilled
    assert not list(spill.iterdir())


@each_step
def test_a_step_pickles_and_stops_early(step, spill):
    first = rows_of(source([SALES]) | pickle.loads(pickle.dumps(step)) | TakeRows(1))
    assert not list(spill.iterdir())
    assert first == rows_of(source([SALES]) | step)[:1]


@each_step
def test_no_rows_still_give_the_columns(step):
    [empty], [full] = (list(source([table]) | step) for table in (SALES.table[:0], SALES))
    assert (len(empty), empty.schema) == (0, full.schema)
    assert rows_of(source([]) | step) == []


def test_totals_of_nothing_are_one_row():
    nothing = source([])
    assert rows_of(nothing | GroupBy(n=row_count(), sum=col("a").sum())) == [{"n": 0, "sum": None}]
    assert rows_of(nothing | Query("SELECT count(*) AS n FROM input")) == [{"n": 0}]
    assert rows_of(nothing | Join(NAMES, on="k", how="full")) == NAMES.rows()
    assert rows_of(source([SALES]) | Join(nothing, on="k", how="left")) == SALES.rows()


def test_sources_are_read_on_the_callers_thread(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE t (k); INSERT INTO t VALUES (2), (1)")
    table, seen = SqlSource(f"sqlite:///{tmp_path}/shop.db", "SELECT k FROM t"), set()

    def note_thread(batch):
        seen.add(threading.current_thread())
        return batch

    table |= note_thread
    query = Query("SELECT k FROM input JOIN other USING (k) ORDER BY k", other=table)
    assert rows_of(table | Join(table, on="k") | query) == [{"k": 1}, {"k": 2}]
    assert seen == {threading.current_thread()}


def test_aggregates_combine_in_expressions():
    step = GroupBy("k", each=(col("n") * 3).sum() / row_count(), label=col("k") + "!")
    assert rows_of(source([SALES]) | step) == [
        {"k": "b", "each": 7.5, "label": "b!"},
        {"k": "a", "each": 6.0, "label": "a!"},
    ]
    assert rows_of(source([SALES] * 2) | GroupBy(n=row_count())) == [{"n": 6}]


def test_a_sum_too_large_for_int64_is_a_decimal():
    large = source([pa.table({"n": [2**63 - 1] * 2})])
    assert rows_of(large | GroupBy(sum=col("n").sum())) == [{"sum": Decimal(2**64 - 2)}]
    [small] = source([SALES]) | GroupBy(sum=col("n").sum())
    assert small.schema.types == [pa.int64()]


def test_a_suffix_keeps_both_columns():
    theirs = pa.table({"k": ["a", "z"], "n": [7, 8], "m": [0, 1]})
    assert rows_of(source([SALES]) | Join(theirs, on="k", how="full", suffix="_2"))[1::2] == [
        {"k": "a", "n": 2, "n_2": 7, "m": 0},
        {"k": "z", "n": None, "n_2": 8, "m": 1},
    ]
    with pytest.raises(ValueError, match="'n_2'.*another suffix="):
        list(source([SALES]) | Join(theirs.rename_columns({"m": "n_2"}), on="k", suffix="_2"))


def test_a_clash_of_names_is_found_at_the_first_batch():
    stream = Tracked([SALES] * 3)
    with pytest.raises(ValueError, match="both sides.*'n'.*suffix="):
        list(source(stream.read) | Join(SALES, on="k"))
    assert stream.pulled == 1


def test_only_columns_are_pushed_through():
    later = Wanted(frozenset("x"), (Condition("x", "<", 1),), rows=1)
    assert [needs_of(step, later) for step in [*STEPS, Join(NAMES, "k", "semi")]] == [
        Wanted(columns and frozenset(columns)) for columns in ("kx", "kn", None, "knx", None, "kx")
    ]


def test_group_by_converts_only_its_columns(tmp_path):
    (source([SALES]) | FileSink(tmp_path / "a.parquet")).run()
    sales = FileSource(tmp_path / "a.parquet")
    assert rows_of(sales | GroupBy("k") | Where(col("k") == "a")) == [{"k": "a"}]
    assert rows_of(sales | Sort("n", descending="n") | Select("k") | TakeRows(1)) == [{"k": "b"}]
    with pytest.raises(KeyError, match="no column 'nn'.*k, n"):
        list(sales | GroupBy("k", total=col("nn").sum()))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sort(), "at least one column"),
        (lambda: Sort(["k"]), "column names"),
        (lambda: Sort("k", descending=["n"]), "some of the keys"),
        (lambda: Sort("k", "n", descending=[True, False]), "some of the keys"),
        (lambda: Sort("kk"), "no column 'kk'. Did you mean 'k'"),
        (lambda: GroupBy(), "needs a key"),
        (lambda: GroupBy("k", k=row_count()), "'k' twice"),
        (lambda: GroupBy("k", total="n"), "takes an aggregate"),
        (lambda: GroupBy("k", total=col("n") + row_count()), "'n', which has many values"),
        (lambda: GroupBy(total=col("k").sum()), "needs numbers or durations, not str"),
        (lambda: Join(NAMES, on="k", how="right"), "how must be"),
        (lambda: Join(NAMES, on=[]), "at least one column"),
        (lambda: Join(NAMES, on={"k": "key"}), "no column 'key'"),
        (lambda: Join(NAMES, on={"n": "k"}), "'n' is int in the stream, but str"),
        (lambda: Join(SALES, on="k"), "both sides.*'n'"),
        (lambda: Dedupe("k", latest="when"), "no column 'when'"),
        (lambda: Query("SELECT 1", "a"), "parameters must be"),
        (lambda: Query("SELECT 1", Input=NAMES), "cannot be named 'Input'"),
        (lambda: Query("CREATE TABLE t AS FROM input"), "one SELECT"),
        (lambda: Query("SELECT 1; SELECT 2"), "one SELECT"),
        (lambda: Query("FROM t", t=pa.table({"d": [Decimal("9" * 50)]})), "'d' of t.*Cast"),
    ],
)
def test_mistakes_are_explained(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(source([SALES]) | build())


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_query_reads_a_widening_stream_twice(on_disk, request):
    if on_disk:
        request.getfixturevalue("spill")
    stream = Tracked([SALES, Batch.from_rows([{"k": "b", "n": 1.5, "late": True}])])
    sql = """
        SELECT name, n - (SELECT min(n) FROM input) AS above, late
        FROM input JOIN names USING (k) WHERE n > $least AND name != $text ORDER BY n
    """
    query = Query(sql, {"least": 1, "text": "' OR ''='"}, names=NAMES)
    assert rows_of(source(stream.read) | query) == [
        {"name": "bolt", "above": 0.5, "late": True},
        {"name": "bolt", "above": 3.0, "late": None},
    ]
    assert stream.opened == 1


def test_a_later_run_removes_the_folder_of_a_killed_one(spill):
    killed = run_python(
        """
        import os, signal
        from etlrelay import Batch, Sort, source

        def batches():
            yield from [Batch.from_rows({"n": n} for n in range(70_000))] * 2
            os.kill(os.getpid(), signal.SIGKILL)

        list(source(batches) | Sort("n"))
        """,
        env={**os.environ, "TMPDIR": str(spill), "ETLRELAY_MEMORY": "1MB"},
    )
    assert killed.returncode == -signal.SIGKILL
    assert any(path.is_file() for path in spill.rglob("*"))
    list(source([SALES]) | Sort("n"))
    assert not list(spill.iterdir())


def test_a_query_may_pivot():
    assert rows_of(source([SALES]) | Query("PIVOT input ON k USING max(n)")) == [{"a": 2, "b": 4}]


def test_a_query_sees_no_python_variable():
    with pytest.raises(duckdb.CatalogException, match="parameters"):
        list(source([SALES]) | Query("FROM parameters"))


def test_duckdbs_settings(monkeypatch):
    def settings(*names):
        sql = "SELECT " + ", ".join(f"current_setting('{name}') AS {name}" for name in names)
        return list(rows_of(source([SALES]) | Query(sql))[0].values())

    monkeypatch.delenv("ETLRELAY_MEMORY", raising=False)
    assert settings(
        "autoinstall_known_extensions", "autoload_known_extensions", "TimeZone", "memory_limit"
    ) == [False, False, "UTC", "953.6 MiB"]
    monkeypatch.setenv("ETLRELAY_MEMORY", "0.25 gib")
    assert settings("memory_limit") == ["256.0 MiB"]


def test_a_query_keeps_an_instant():
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    times = pa.table({"t": pa.array([moment], pa.timestamp("us", "Asia/Tokyo"))})
    assert rows_of(source([times]) | Query("FROM input")) == [{"t": moment}]


@pytest.mark.parametrize("size", ["lots", "256", "0MB", "-1GB", "80%", "1GB'"])
def test_a_bad_memory_limit_fails_before_anything_is_read(size, monkeypatch):
    monkeypatch.setenv("ETLRELAY_MEMORY", size)
    stream = Tracked([SALES])
    with pytest.raises(ValueError, match="ETLRELAY_MEMORY must be a size such as 256MB"):
        list(source(stream.read) | Sort("k"))
    assert stream.pulled == 0


def test_too_little_memory_names_the_setting(monkeypatch):
    monkeypatch.setenv("ETLRELAY_MEMORY", "2MB")
    with pytest.raises(MemoryError, match="ETLRELAY_MEMORY"):
        list(source([SALES]) | Query("SELECT list(range) FROM range(10000000)"))


def test_a_missing_duckdb_names_its_extra():
    result = run_python("""
        import os, sys
        sys.modules["duckdb"] = None
        from etlrelay import Batch, Dedupe, GroupBy, Query, Sort, source
        keys = source([Batch.from_rows({"k": n} for n in range(70_000))])
        list(keys | Dedupe("k") | GroupBy("k") | Sort("k"))
        os.environ["ETLRELAY_MEMORY"] = "1MB"
        for step in Sort("k"), GroupBy("k"), Dedupe("k", latest="n"), Query("SELECT 1"):
            try:
                list(keys | step)
            except ModuleNotFoundError as error:
                print(error)
    """)
    assert result.stdout.count("'duckdb' extra") == 4, result.stderr


def test_a_runs_stop_interrupts_duckdb(monkeypatch):
    started, spawn = threading.Event(), threads.spawn
    monkeypatch.setattr(threads, "spawn", lambda *args: (spawn(*args), started.set())[0])

    def after_the_start(batch):
        assert started.wait(PATIENCE)
        return batch

    class ThenEndless(RunSource):
        def read_in(self, run, wanted):
            yield SALES
            yield from run.stream(Query(ENDLESS), [SALES])

    assert rows_of(ThenEndless() | Prefetch(2) | after_the_start | TakeRows(3)) == SALES.rows()
    # The fixture that waits for the run's threads fails if the query goes on.


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_ctrl_c_interrupts_duckdb(tmp_path):
    command = python_command(f"""
        import signal, threading, time
        from etlrelay import Batch, Query, source

        def announce():
            while not any("duckdb" in thread.name for thread in threading.enumerate()):
                time.sleep(0.01)
            print("running", flush=True)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=announce).start()
        try:
            list(source([Batch.from_rows([{{"a": 1}}])]) | Query("{ENDLESS}"))
        except KeyboardInterrupt:
            print("interrupted")
    """)
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout.readline() == "running\n"
            assert list(tmp_path.iterdir())
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=PATIENCE)[0] == "interrupted\n"
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


def test_rows_of_very_uneven_size_are_ordered_in_bounded_piles(monkeypatch):
    monkeypatch.setattr(workspace, "_LARGEST_ROOM", 20_000)
    numbers = [n * 7 % 1000 for n in range(1000)]
    table = pa.table({"n": numbers, "text": ["x" * (2000 if n < 50 else 1) for n in numbers]})
    piles, take = [], workspace.Workspace.take

    def measured(work, pile, order):
        piles.append(pile.nbytes)
        return take(work, pile, order)

    monkeypatch.setattr(workspace.Workspace, "take", measured)
    batches = list(source([table]) | Sort("n"))
    assert pa.concat_tables(batch.table for batch in batches) == table.sort_by("n")
    assert max(piles) <= 10_000


def test_memory_holds_no_more_than_its_share_of_wide_rows(monkeypatch):
    monkeypatch.setattr(workspace, "_LARGEST_ROOM", 1_000_000)
    before, used, sortable = pa.total_allocated_bytes(), [], workspace.sortable

    def measured(*args):
        used.append(pa.total_allocated_bytes() - before)
        return sortable(*args)

    def wide():
        for start in range(0, 20_000, 100):
            yield pa.table({"n": range(-start, 100 - start), "text": ["x" * 1000] * 100})

    monkeypatch.setattr(workspace, "sortable", measured)
    for _ in source(wide) | Sort("n"):
        used.append(pa.total_allocated_bytes() - before)
    assert max(used) < 3_000_000


def test_keys_that_wait_in_memory_are_held_once(monkeypatch):
    table = pa.table({name: pa.arange(0, 100_000) for name in "abcd"})
    before, used, query = pa.total_allocated_bytes(), [], workspace.Workspace.query

    def measured(*args, **options):
        used.append(pa.total_allocated_bytes() - before)
        return query(*args, **options)

    monkeypatch.setattr(workspace.Workspace, "query", measured)
    list(Dedupe(*"abc", latest="d").stream([table]))
    assert used[0] < 1.5 * table.nbytes


@each_step
def test_a_step_declares_the_laws_that_it_breaks(step):
    assert {"lazy", "keeps_order"} == set(step.traits().exempt_from)


def test_astream_runs_the_steps_that_need_not_wait():
    async def sales():
        for _ in range(3):
            yield SALES

    async def sizes(step):
        return [len(batch) async for batch in step.astream(sales())]

    assert asyncio.run(sizes(Dedupe("k"))) == [2, 0, 0]
    assert asyncio.run(sizes(TakeRows(4))) == [3, 1]
    with pytest.raises(TypeError, match="needs the whole stream"):
        asyncio.run(sizes(Dedupe("k", latest="n")))
