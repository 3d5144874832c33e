"""What a `FolderSink` leaves, whenever it dies or fails."""

import os
import shutil
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import fsspec
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from etlrelay import (
    Checkpoint,
    FileSource,
    FolderSink,
    IcebergSink,
    IcebergSource,
    Tee,
    source,
    stage,
)
from etlrelay.checkpoints.store import Store
from etlrelay.core.commit import watcher
from etlrelay.ext import Transaction, TransactionalSink
from etlrelay.storage import folders
from tests.helpers import ROOT, Boom, rows_of

OLD = [{"k": "a", "n": 1}, {"k": "b", "n": 2}]
NEW = [{"k": "b", "n": 3}, {"k": "c", "n": 4}]
AFTER = {"replace": [3, 4], "append": [1, 2, 3, 4], "replace_partitions": [1, 3, 4]}


def numbers(path, **options):
    return sorted(row["n"] for row in rows_of(FileSource(path, **options)))


def others_in(folder):
    found = (path for path in folder.rglob("*") if not path.name.startswith("k="))
    return [path.name for path in found if path.suffix != ".parquet"]


def at_change(number, action, patch):
    """Call `action` just before the process's `number`th change to the disk."""
    changes = count()

    def counting(function):
        def counted(*args, **options):
            if next(changes) == number:
                action()
            return function(*args, **options)

        return counted

    for name in ("replace", "unlink", "rmdir", "mkdir", "fsync"):
        patch(os, name, counting(getattr(os, name)))


def is_killed(number, job):
    """Whether `job`, in a child process, lasted until `kill -9` came at that change."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            at_change(number, lambda: os.kill(os.getpid(), signal.SIGKILL), setattr)
            job()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.parametrize("mode", AFTER)
def test_kill_9_at_any_step_shows_the_old_or_the_new_and_the_next_run_mends_it(tmp_path, mode):
    seen = []
    for number in count():
        folder = tmp_path / str(number)
        FolderSink(folder, partition_by="k").write(OLD)
        sink = FolderSink(folder, partition_by="k", mode=mode)
        if not is_killed(number, lambda: sink.write(NEW)):  # noqa: B023
            break
        seen.append(found := numbers(folder))
        assert found in ([1, 2], AFTER[mode])
        assert numbers(folder / "**/*.parquet", partitions=True) == found
        assert numbers(folder / "k=b") == [n for n in found if n in (2, 3)]
        FolderSink(folder, partition_by="k", mode="append").write([])
        assert numbers(folder) in (found, AFTER[mode])
        assert others_in(folder) == []
        assert len(list(folder.rglob("*.parquet"))) == len(numbers(folder))
    assert (seen[0], seen[-1]) == ([1, 2], AFTER[mode])


@pytest.mark.parametrize("step", range(3))
def test_a_move_that_fails_leaves_the_old_folder(tmp_path, monkeypatch, step):
    FolderSink(tmp_path, partition_by="k").write(OLD)
    before, moves, replace = sorted(tmp_path.rglob("*")), count(), os.replace

    def failing(old, new):
        if next(moves) == step:
            raise PermissionError("denied")
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(PermissionError):
        FolderSink(tmp_path, partition_by="k").write(NEW)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_commit_to_a_store_that_was_cut_short_is_hidden_and_then_finished(s3, monkeypatch):
    s3.create_dir("cut-short")
    options = {"partition_by": "k", "filesystem": s3}
    FolderSink("cut-short/t", **options).write(OLD)
    delete = folders.StoreFolder.delete

    def failing(self, path):
        if path.startswith("k=b"):
            raise Boom
        delete(self, path)

    monkeypatch.setattr(folders.StoreFolder, "delete", failing)
    with pytest.raises(Boom):
        FolderSink("cut-short/t", **options).write(NEW)
    monkeypatch.undo()
    assert numbers("cut-short/t", filesystem=s3) == [3, 4]
    FolderSink("cut-short/t", mode="append", **options).write([])
    left = folders.as_folder(FolderSink("cut-short/t", **options)._place(None))
    assert (len(left.files()), list(left.entries(".etlrelay"))) == (2, [])


def test_a_live_runs_drafts_are_left_alone(tmp_path):
    class Meanwhile(TransactionalSink, Transaction):
        def begin(self, run):
            return Interloper()

    class Interloper(Transaction):
        def write(self, items):
            list(items)

        def commit(self):
            FolderSink(tmp_path, partition_by="k").write(OLD)

    (source(NEW) | Tee(Meanwhile()) | FolderSink(tmp_path, partition_by="k", mode="append")).run()
    assert numbers(tmp_path) == [1, 2, 3, 4]


def segments(folder):
    job = source(NEW) | FolderSink(folder / "out", partition_by="k", mode="append")
    return lambda: job.run(checkpoint=Checkpoint(folder / "state", rows=2))


def test_a_segment_is_there_once_whenever_it_is_killed(tmp_path):
    for number in count():
        folder = tmp_path / str(number)
        if not is_killed(number, segments(folder)):
            break
        if (folder / "out").exists():
            assert numbers(folder / "out") in ([], [3, 4])
            FolderSink(folder / "out", partition_by="k", mode="append").write([])
        segments(folder)()
        assert (numbers(folder / "out"), others_in(folder / "out")) == ([3, 4], [])
    assert number > 15


@pytest.fixture
def decided(tmp_path):
    """The name and the handle of a segment that was decided, and never committed."""

    def failing(_transaction):
        raise Boom

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("etlrelay.connectors.folders.transaction.FolderTransaction.commit", failing)
        with pytest.raises(Boom):
            segments(tmp_path)()
    _, header, _ = Store.look_at(tmp_path / "state")
    return f"{header.id}-1", header.pending[0]["handle"]


def test_only_its_checkpoint_touches_a_prepared_segment(tmp_path, decided):
    segment, handle = decided
    FolderSink(tmp_path / "out", partition_by="k").write(OLD)
    assert numbers(tmp_path / "out") == [1, 2]
    for _ in range(2):
        FolderSink(tmp_path / "out", partition_by="k", mode="append").recover(handle)
        assert (numbers(tmp_path / "out"), others_in(tmp_path / "out")) == ([1, 2, 3, 4], [])
    assert len(list(tmp_path.glob(f"out/*/*{segment}*"))) == 2


def test_a_replace_spares_the_part_of_a_segment_that_was_moved_in(tmp_path, decided):
    first = tmp_path / "out" / decided[1]["added"][0]
    first.parent.mkdir()
    next(tmp_path.glob("out/.etlrelay/*.0.tmp")).rename(first)
    FolderSink(tmp_path / "out", partition_by="k").write(OLD)
    segments(tmp_path)()
    assert numbers(tmp_path / "out") == [1, 2, 3, 4]


def test_of_overlapping_replaces_one_is_left_whole(tmp_path):
    def replace(n):
        FolderSink(tmp_path, partition_by="k").write({"k": k + n, "n": n} for k in range(3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replace, range(12)))
    assert numbers(tmp_path) in [[n] * 3 for n in range(12)]
    assert others_in(tmp_path) == []


def test_a_missing_prepared_file_is_an_error_and_publishes_nothing(tmp_path, decided):
    next(tmp_path.glob("out/.etlrelay/*.1.tmp")).unlink()
    with pytest.raises(FileNotFoundError, match="prepared file .* is missing"):
        segments(tmp_path)()
    assert numbers(tmp_path / "out") == []
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(FileNotFoundError, match="is missing"):
        segments(tmp_path)()


@pytest.mark.parametrize("record", ["{", '{"token": "t", "removed": ["../mine.parquet"]}'])
def test_a_damaged_record_is_an_error(tmp_path, record):
    FolderSink(tmp_path / "out").write(OLD)
    (tmp_path / "mine.parquet").touch()
    (tmp_path / "out/.etlrelay").mkdir()
    (tmp_path / "out/.etlrelay/t.commit").write_text(record)
    for job in (lambda: numbers(tmp_path / "out"), lambda: FolderSink(tmp_path / "out").write(NEW)):
        with pytest.raises(ValueError, match="commit was cut short"):
            job()
    assert (tmp_path / "mine.parquet").exists()


def test_later_segments_do_not_list_the_data(tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for copies in (1, 5):
        job = source(NEW * copies) | FolderSink(tmp_path / f"out{copies}", mode="append")
        job.run(checkpoint=Checkpoint(tmp_path / f"state{copies}", rows=1))
    assert listed.count(f"{tmp_path}/out5/") == listed.count(f"{tmp_path}/out1/") > 0
    assert rows_of(FileSource(tmp_path / "out5")) == NEW * 5


def test_files_and_the_plan_are_synced_before_anything_is_moved_or_removed(tmp_path, monkeypatch):
    FolderSink(tmp_path, partition_by="k").write(OLD)
    synced, moved = [], []
    fsync, replace, unlink = os.fsync, os.replace, os.unlink

    def moving(old, new):
        assert os.stat(old).st_ino in synced
        replace(old, new)
        moved.append((len(synced), os.stat(os.path.dirname(new)).st_ino))

    def removing(path):
        assert all(folder in synced[since:] for since, folder in moved)
        unlink(path)

    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(os, "replace", moving)
    monkeypatch.setattr(os, "unlink", removing)
    FolderSink(tmp_path, partition_by="k").write(NEW)
    assert len(moved) == 3


def test_a_pending_segment_goes_only_to_its_own_folder(tmp_path, decided):
    def run(folder):
        job = source(NEW) | FolderSink(tmp_path / folder, partition_by="k", mode="append")
        job.run(checkpoint=Checkpoint(tmp_path / "state"))

    with pytest.raises(ValueError, match="now writes somewhere else"):
        run("other")
    assert not (tmp_path / "other").exists()
    (tmp_path / "out").rename(tmp_path / "moved")
    run("moved")
    assert numbers(tmp_path / "moved") == [3, 4]


def test_a_segment_that_was_compacted_before_its_checkpoint_knew_is_there_once(tmp_path):
    def die_before_settling():
        watcher.set(lambda step, *_: step == "settle" and os.kill(os.getpid(), signal.SIGKILL))
        segments(tmp_path)()

    assert is_killed(-1, die_before_settling)
    (FileSource(tmp_path / "out") | FolderSink(tmp_path / "out", partition_by="k")).run()
    assert numbers(tmp_path / "out") == [3, 4]
    segments(tmp_path)()
    assert (numbers(tmp_path / "out"), others_in(tmp_path / "out")) == ([3, 4], [])


def rewrite(folder, meanwhile, pattern="", **options):
    """Rewrites `folder` in place, and calls `meanwhile` after the last file was read."""

    def pausing(batches):
        yield from batches
        meanwhile()

    reading = {"filesystem": options.get("filesystem"), "partitions": True}
    job = FileSource(f"{folder}{pattern}", **reading) | stage(pausing)
    (job | FolderSink(folder, **{"partition_by": "k", **options})).run()


@pytest.mark.parametrize("mode", [None, "replace_partitions"])
@pytest.mark.parametrize("pattern", ["", "/**/*.parquet"])
@pytest.mark.parametrize("store", [None, fsspec.filesystem("memory")], ids=["local", "store"])
def test_a_rewrite_keeps_what_was_appended_meanwhile(tmp_path, mode, pattern, store):
    append = FolderSink(tmp_path, partition_by="k", mode="append", filesystem=store)
    append.write(OLD)
    rewrite(tmp_path, lambda: append.write(NEW), pattern, mode=mode, filesystem=store)
    assert numbers(tmp_path, filesystem=store) == [1, 2, 3, 4]


def test_a_rewrite_keeps_what_is_appended_just_before_its_commit(tmp_path):
    def append_late(step, *_):
        if step == "publish":
            watcher.set(None)
            FolderSink(tmp_path, partition_by="k", mode="append").write(NEW)

    for old in ([], OLD):
        FolderSink(tmp_path, partition_by="k").write(old)
        watcher.set(append_late)
        rewrite(tmp_path, tuple)
        assert numbers(tmp_path) == [row["n"] for row in old + NEW]


def test_of_two_rewrites_at_once_the_later_is_refused(tmp_path):
    FolderSink(tmp_path, partition_by="k").write(OLD)
    with pytest.raises(FileNotFoundError, match="another job has removed"):
        rewrite(tmp_path, lambda: rewrite(tmp_path, tuple))
    assert (numbers(tmp_path), others_in(tmp_path)) == ([1, 2], [])


def test_a_rewrite_in_another_layout_is_refused_if_rows_have_come_in_the_old(tmp_path):
    append = FolderSink(tmp_path, partition_by="k", mode="append")
    append.write(OLD)
    with pytest.raises(ValueError, match="is partitioned by"):
        rewrite(tmp_path, lambda: append.write(NEW), partition_by=())
    assert numbers(tmp_path) == [1, 2, 3, 4]


def test_of_two_appends_at_once_that_disagree_the_later_is_refused(tmp_path):
    def append_first(step, *_):
        if step == "publish":
            watcher.set(None)
            FolderSink(tmp_path, mode="append").write([{"n": 1}])

    watcher.set(append_first)
    with pytest.raises(ValueError, match="column 'n' is int in"):
        FolderSink(tmp_path, mode="append").write([{"n": 0.5}])
    assert (numbers(tmp_path), others_in(tmp_path)) == ([1], [])


@pytest.fixture
def left_by_0_2_0(tmp_path, monkeypatch):
    """What two runs of that release left, when they were killed while committing."""
    shutil.copytree(ROOT / "tests/connectors/fixtures/folders-0.2.0", tmp_path / "jobs")
    monkeypatch.chdir(tmp_path / "jobs")


def test_the_plans_footers_and_keys_of_0_2_0(left_by_0_2_0):
    def cities():
        return sorted((row["city"], row["n"]) for row in rows_of(FileSource("cut")))

    assert cities() == [("007", 2), ("Zürich", 1)]
    sink = FolderSink("cut", partition_by="city", mode="replace_partitions")
    with pytest.raises(ValueError, match="column 'n' was int"):
        sink.write([{"city": "Bern", "n": "x"}])
    sink.write([{"city": "Zürich", "n": 5}])
    assert cities() == [("007", 3), ("Oslo", 4), ("Zürich", 5)]
    assert sorted(os.listdir("cut")) == ["city=007", "city=Oslo", "city=Zürich"]
    FolderSink("cut").write([{"n": 6}])
    assert numbers("cut") == [6]


def test_a_pending_commit_of_0_2_0_reaches_each_folder_and_table(left_by_0_2_0):
    def negated(row):
        return {"n": -row["n"]}

    with SqlCatalog("c", uri="sqlite:///c.db", warehouse=os.getcwd()) as catalog:
        minus, plus = (
            Tee(IcebergSink(catalog, f"db.{name}")) | Tee(FolderSink(name, mode="append"))
            for name in ("minus", "plus")
        )
        job = (
            source([{"n": 1}, {"n": 2}, {"n": 3}])
            | negated
            | minus
            | negated
            | plus
            | FolderSink("more", mode="append")
        )
        job.run(checkpoint=Checkpoint("state"))
        for name, expected in {"plus": [1, 2, 3], "minus": [-3, -2, -1]}.items():
            in_table = sorted(row["n"] for row in rows_of(IcebergSource(catalog, f"db.{name}")))
            assert numbers(name) == in_table == expected


def test_in_a_store_a_replace_leaves_the_drafts_of_a_live_checkpoint(tmp_path):
    options = {"partition_by": "k", "filesystem": fsspec.filesystem("memory")}

    def replace_first(step, *_):
        if step == "prepare":
            watcher.set(None)
            FolderSink(tmp_path / "out", **options).write(OLD)

    watcher.set(replace_first)
    job = source(NEW) | FolderSink(tmp_path / "out", mode="append", **options)
    job.run(checkpoint=Checkpoint(tmp_path / "state"))
    assert numbers(tmp_path / "out", filesystem=options["filesystem"]) == [1, 2, 3, 4]
