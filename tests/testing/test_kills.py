"""Pipelines of a fixed shape, for what the generated ones leave to chance or cannot show."""

import os
import signal
import threading
from random import Random

import pytest

from etlrelay import (
    CsvReader,
    FileSource,
    FolderSink,
    Pipe,
    Rejects,
    Route,
    SqlSink,
    Tee,
    ToRows,
    source,
)
from etlrelay.testing.crashes import Simulation
from etlrelay.testing.processes import Program
from tests.testing.generated import ROWS, rows_of_folder, rows_of_table, with_answer

pytestmark = pytest.mark.timeout(400)

IS_LONG = bool(os.environ.get("ETLRELAY_TEST_LONG"))


def test_rows_that_are_routed_to_four_tables_of_one_database(launchers):
    def build(folder):
        sinks = {n: SqlSink(f"sqlite:///{folder}/a.db", f"t{n}") for n in range(4)}
        return source(ROWS) | Route(lambda row: row["id"] % 4, sinks)

    def read_back(folder):
        return {n: rows_of_table(f"sqlite:///{folder}/a.db", f"t{n}") for n in range(4)}

    def past_a_decision(tries):
        chosen = [kills for kills in tries if kills[-1].step in ("commit", "recover")]
        return tries if IS_LONG else chosen[:4]

    Simulation(launchers, build, read_back, rows=4).check(past_a_decision)


def test_kills_at_any_time_in_one_long_job(launchers, postgres):
    """The simulator kills between two changes. These kills may land in the middle of one."""
    folder, moments, count = launchers.new_folder(), Random(17), 20_000
    lines = (f"{n},{n % 2}" if n % 7 else f"{n},ragged,row" for n in range(count))
    (folder / "in.csv").write_text("\n".join(["id,part", *lines]))

    def job(work):
        rejects = Rejects(FolderSink(folder / "bad", mode="append"))
        return (
            FileSource(folder / "in.csv", CsvReader(rejects=rejects))
            | ToRows()
            | Pipe(work, concurrency=4)
            | Tee(SqlSink(postgres, "appended"), SqlSink(postgres, "upserted", "upsert", key="id"))
            | FolderSink(folder / "lake", partition_by=["part"], mode="append")
        )

    def dying_after(seconds):
        is_armed = threading.Lock()

        def work(row):
            if is_armed.acquire(blocking=False):
                threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
            if row["id"] == count - 2:
                threading.Event().wait()  # however fast the machine, the job does not finish
            return with_answer(row)

        return Program(launchers, lambda _: job(work), rows=20)

    # A run that finishes shows the launchers which libraries to load in advance.
    warm_up = Program(launchers, lambda _: source(ROWS) | SqlSink(postgres, "warm"), rows=20)
    assert warm_up.run(launchers.new_folder(), 0).error is None
    for seed in range(50 if IS_LONG else 8):
        life = dying_after(moments.uniform(0, 0.25)).run(folder, seed)
        assert "ended by itself, with the code -9" in life.error
    assert Program(launchers, lambda _: job(with_answer), 10_000).run(folder, 0).error is None

    def in_order(rows):
        return sorted((row["id"], row["part"], row["answer"]) for row in rows)

    lake = in_order(rows_of_folder(folder / "lake", ".parquet"))
    assert [row[0] for row in lake] == [n for n in range(count) if n % 7]
    for table in ("appended", "upserted"):
        assert in_order(rows_of_table(postgres, table)) == lake
    rejected = sorted(row["position"] for row in rows_of_folder(folder / "bad", ".parquet"))
    assert rejected == [n + 2 for n in range(0, count, 7)]
    assert not list(folder.with_suffix(".checkpoint").glob("prepared/*/*"))
