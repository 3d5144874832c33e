"""Folders, Iceberg tables and Delta tables that workers write."""

import os
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from decimal import Decimal
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyiceberg.catalog.sql import SqlCatalog

from etlrelay import (
    Batch,
    Checkpoint,
    CsvWriter,
    DeltaSink,
    DeltaSource,
    FileSource,
    FolderSink,
    IcebergSink,
    IcebergSource,
    source,
)
from etlrelay.core.commit import watcher
from etlrelay.executors import staging
from tests.executors.pools import Cluster, left_in, observed
from tests.helpers import Boom, rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")

KEYS = ["a b", "ü/%20=", None]
# `n` widens, and `at` comes, only in the last split.
ROWS = [{"k": KEYS[n % 3], "n": n} for n in range(15)]
ROWS += [{"k": "a b", "n": 15.5, "at": datetime(2024, 1, 2, 3)}]
STORED = [{"at": None} | row for row in ROWS]


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    monkeypatch.setattr(staging, "LEAST_SHARE_BYTES", 1)


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"{tmp_path}/out") as catalog:
        yield catalog


@pytest.fixture(params=["folder", "iceberg", "delta"])
def target(request, monkeypatch):
    """A sink that appends under `out`, and its source. The driver may read none of the rows."""
    monkeypatch.delattr(staging.Staged, "tables")
    if request.param == "folder":
        return FolderSink("out", mode="append", partition_by="k"), FileSource("out")
    if request.param == "delta":
        return DeltaSink("out", partition_by="k"), DeltaSource("out")
    catalog = request.getfixturevalue("catalog")
    return IcebergSink(catalog, "db.t"), IcebergSource(catalog, "db.t")


def in_order(table):
    return sorted(rows_of(table), key=lambda row: row["n"])


def rows_in_files():
    """Also in those that no table names."""
    return sum(len(rows_of(FileSource(path))) for path in Path("out").rglob("*.parquet"))


def test_a_task_that_ran_twice_counts_once_and_leaves_nothing(target):
    sink, table = target
    for times in (1, 2):
        (source(ROWS) | sink).run(executor=Cluster(twice=True))
        assert in_order(table) == [row for row in STORED for _ in range(times)]
        assert (rows_in_files(), left_in("out")) == (times * len(ROWS), [])


def failing_at_the_end(row):
    if row["n"] == 15.5:
        raise Boom
    return row


def break_transactions(patch, sink, method, *, after):
    really_begin = type(sink).begin

    def begin(self, run):
        real = getattr(transaction := really_begin(self, run), method)

        def broken():
            if after:
                real()
            raise Boom

        setattr(transaction, method, broken)
        return transaction

    patch.setattr(type(sink), "begin", begin)


def test_a_failure_leaves_no_file(target, monkeypatch):
    sink, _ = target
    with pytest.raises(Boom):
        (source(ROWS) | failing_at_the_end | sink).run(executor=Cluster())

    break_transactions(monkeypatch, sink, "prepare", after=True)
    with pytest.raises(Boom):
        (source(ROWS) | sink).run(executor=Cluster())
    assert not [path for path in Path("out").rglob("*") if path.is_file()]


def test_a_commit_that_was_decided_is_finished_by_the_next_run(target, monkeypatch):
    sink, table = target
    job = source(ROWS) | sink
    with monkeypatch.context() as patch:
        break_transactions(patch, sink, "commit", after=False)
        with pytest.raises(Boom):
            job.run(executor=Cluster(), checkpoint=Checkpoint("state"))
    os.rename("state", "moved")
    for _ in range(2):
        job.run(checkpoint=Checkpoint("moved"))
        assert (in_order(table), rows_in_files()) == (STORED, len(ROWS))


def test_the_next_run_removes_what_a_dead_driver_left(target, monkeypatch):
    def die(area, has_failed):
        area.folder.release(area._path("lock"))

    with monkeypatch.context() as patch:
        patch.setattr(staging.StagingArea, "close", die)
        patch.setattr(staging.StagingArea, "delete", lambda area, paths: None)
        with pytest.raises(Boom):
            (source(ROWS) | failing_at_the_end | target[0]).run(executor=Cluster())
    assert len(left_in("out")) > 2
    (source(ROWS) | target[0]).run(executor=Cluster())
    assert (in_order(target[1]), left_in("out")) == (STORED, [])


def test_an_iceberg_table_keeps_the_order_of_the_rows(catalog):
    (source(ROWS) | IcebergSink(catalog, "db.t")).run(executor=Cluster(4))
    assert rows_of(IcebergSource(catalog, "db.t")) == STORED


def test_files_are_not_committed_to_a_delta_table_that_has_changed_meanwhile():
    def create(step, segment, label):
        if (step, label) == ("commit", "DeltaSink('out')"):
            DeltaSink("other").write([{"k": "z", "n": Decimal("1.5"), "at": STORED[-1]["at"]}])
            shutil.copytree("other", "out", dirs_exist_ok=True)

    token = watcher.set(create)
    with pytest.raises(ValueError, match="changed since the workers wrote"):
        (source(ROWS) | DeltaSink("out")).run(executor=Cluster())
    watcher.reset(token)


def test_a_partitioned_iceberg_table_gets_one_snapshot_and_a_new_column(catalog):
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pa.schema({"k": pa.string(), "n": pa.float64()}))
    table.update_spec().add_identity("k").commit()
    (source(ROWS) | IcebergSink(catalog, "db.t")).run(executor=Cluster())
    assert len(table.refresh().snapshots()) == 1
    found = table.scan("k == 'ü/%20=' and n > 5").to_arrow()["n"].to_pylist()
    assert sorted(found) == [7, 10, 13]
    assert in_order(IcebergSource(catalog, "db.t")) == STORED


@pytest.mark.parametrize("mode", ["append", "replace", "upsert"])
@pytest.mark.parametrize("old", [{"n": 0.0, "at": datetime(2024, 1, 1)}, STORED[0] | STORED[-1]])
def test_a_delta_table_ends_as_one_process_leaves_it(mode, old):
    for path, executor in (("one", None), ("many", Cluster())):
        DeltaSink(path).write([old | {"id": 1}])
        sink = DeltaSink(path, mode, "id" if mode == "upsert" else None)
        (source([row | {"id": n} for n, row in enumerate(STORED)]) | sink).run(executor=executor)
    assert sorted(map(str, rows_of(DeltaSource("many")))) == sorted(
        map(str, rows_of(DeltaSource("one")))
    )
    assert (DeltaTable("many").version(), left_in("many")) == (1, [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_pool_can_write_a_delta_table():
    DeltaSink("out").write(STORED)
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        (source(ROWS) | DeltaSink("out")).run(executor=pool)
    assert rows_in_files() == 2 * len(ROWS)


def test_a_delta_tables_constraint_holds():
    DeltaSink("out").write([STORED[-1]])
    DeltaTable("out").alter.add_constraint({"large": "n > 3"})
    with pytest.raises(Exception, match="failed validation"):
        (source(ROWS) | DeltaSink("out")).run(executor=Cluster())
    assert rows_in_files() == 1


@pytest.mark.parametrize(
    ("writer", "mode"), [(None, "append"), (None, "replace_partitions"), (CsvWriter(), "append")]
)
@pytest.mark.parametrize("old", [{"k": "a b", "n": 0.5}, {"k": "z", "n": 1}, {"k": "z", "n": "x"}])
def test_a_folder_ends_as_one_process_leaves_it(writer, mode, old, tmp_path, monkeypatch):
    def outcome(name, executor):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        FolderSink("out", writer, partition_by="k").write([old])
        job = source(ROWS) | FolderSink("out", writer, partition_by="k", mode=mode)
        error = observed(job, executor=executor)["error"]
        return re.sub(r"part-\S+", "", str(error)), FileSource("out").to_batch(), left_in("out")

    assert outcome("many", Cluster()) == outcome("one", None)


def test_a_missing_key_fails_as_soon_as_one_process_would():
    job = source([Batch.from_rows([{"n": 1}])] * 80) | FolderSink("out", partition_by="k")
    assert observed(job, executor=Cluster())["error"] == observed(job)["error"]
    assert not os.path.exists("out")


def test_workers_write_to_a_store(s3, processes):
    s3.create_dir("staged")
    for n in range(3):
        with s3.open_output_stream(f"staged/in/{n}.csv") as file:
            file.write(b"zip,n\n%b,%d\n" % (b"742" if n else b"007", n))
    job = FileSource("staged/in", filesystem=s3) | FolderSink("staged/out", filesystem=s3)
    job.run(executor=processes)
    found = rows_of(FileSource("staged/out", filesystem=s3))
    assert [row["zip"] for row in found] == ["007", "742", "742"]
    everything = s3.get_file_info(pa.fs.FileSelector("staged/out", recursive=True))
    assert [each.path for each in everything if each.is_file and ".etlrelay" in each.path] == []
