"""What a segment's commit promises: order, threads, privacy and durability."""

import asyncio
import os
import pickle
import queue
import signal
import sqlite3
import stat
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from etlrelay import Checkpoint, Collect, Pipe, Tee, source
from etlrelay.checkpoints.store import Store
from etlrelay.core.commit import watcher
from etlrelay.ext import (
    NO_ITEM,
    Feeder,
    ItemStage,
    RecoverableSink,
    ResumableSource,
    RunProcessor,
    RunSource,
    Splits,
    Traits,
    Transaction,
    TransactionalSink,
)
from tests.checkpoints.parts import Kept
from tests.helpers import PATIENCE, Boom, python_command


class Shelf(RecoverableSink):
    """Prepares its items as a file in the segment's folder, and commits them to a dict."""

    def __init__(self, name, shelves, fails=False):
        self.name, self.shelves, self.fails, self.aborts = name, shelves, fails, []

    def begin(self, run):
        owner = self

        class Each(Transaction):
            def write(self, items):
                self.items = list(items)

            def prepare(self):
                (path := run.segment_folder() / owner.name).write_text(" ".join(self.items))
                self.handle = [run.segment, str(path)]
                return self.handle

            def commit(self):
                if owner.fails:
                    raise Boom
                owner.recover(self.handle)

            def abort(self):
                owner.aborts.append(run.segment)

        return Each()

    def recover(self, handle):
        segment, path = handle
        self.shelves.setdefault(self.name, {}).setdefault(segment, Path(path).read_text())


def contents(shelves):
    return {name: " ".join(shelf.values()).split() for name, shelf in shelves.items()}


@pytest.fixture
def watch():
    tokens = []
    yield lambda function: tokens.append(watcher.set(function))
    watcher.reset(tokens[0])


def test_the_steps_come_in_the_documented_order(tmp_path, watch):
    steps = []
    watch(lambda step, segment, label: steps.append((step, label)))
    (source(["a"]) | Tee(Kept()) | Shelf("x", {})).run(checkpoint=Checkpoint(tmp_path))
    assert [(step, label) for step, label in steps if step in ("begin", "prepare")] == [
        ("begin", "Kept()"),
        ("begin", "Shelf()"),
        ("prepare", "Kept()"),
        ("prepare", "Shelf()"),
    ]
    assert [step for step, _ in steps[-4:]] == ["commit early", "decide", "commit", "settle"]


def test_prepared_rows_are_private_and_synced_before_the_decision(tmp_path, watch, monkeypatch):
    synced, seen, fsync = set(), {}, os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))

    def look(step, segment, label):
        if step == "decide":
            for path in [tmp_path / "prepared", *(tmp_path / "prepared").rglob("*")]:
                found = path.stat()
                seen[path.name] = (found.st_ino in synced, stat.S_IMODE(found.st_mode) & 0o077)

    watch(look)
    (source(["a"]) | Shelf("x", {})).run(checkpoint=Checkpoint(tmp_path))
    assert seen == dict.fromkeys(["prepared", "1", "x"], (True, 0))
    assert (tmp_path / "checkpoint.db").stat().st_mode & 0o077 == 0


def test_a_decision_that_was_saved_is_never_aborted_even_if_saving_raised(tmp_path, monkeypatch):
    shelves, save = {}, Store.save

    def save_and_fail(store, **changes):
        save(store, **changes)
        if changes.get("pending"):
            raise OSError("the disk answered late")

    job = source(["a"]) | (shelf := Shelf("x", shelves))
    with monkeypatch.context() as patch:
        patch.setattr(Store, "save", save_and_fail)
        with pytest.raises(OSError, match="late"):
            job.run(checkpoint=Checkpoint(tmp_path))
    job.run(checkpoint=Checkpoint(tmp_path))
    assert (shelf.aborts, contents(shelves)) == ([], {"x": ["a"]})


def test_sinks_that_were_reordered_get_their_own_handles(tmp_path):
    shelves, letters = {}, source(["a", "b"])
    with pytest.raises(Boom):
        (letters | Tee(str.upper | Shelf("upper", shelves, True)) | Shelf("lower", shelves)).run(
            checkpoint=Checkpoint(tmp_path)
        )
    assert not shelves
    (letters | Tee(Shelf("lower", shelves)) | str.upper | Shelf("upper", shelves)).run(
        checkpoint=Checkpoint(tmp_path)
    )
    assert contents(shelves) == {"upper": ["A", "B"], "lower": ["a", "b"]}


def test_a_sink_that_now_writes_elsewhere_does_not_get_the_pending_rows(tmp_path):
    shelves = {}
    with pytest.raises(Boom):
        (source(["a"]) | Shelf("old", shelves, True)).run(checkpoint=Checkpoint(tmp_path))
    with pytest.raises(ValueError, match="now writes somewhere else"):
        (source(["a"]) | Shelf("new", shelves)).run(checkpoint=Checkpoint(tmp_path))
    (source(["a"]) | Shelf("old", shelves)).run(checkpoint=Checkpoint(tmp_path))
    assert contents(shelves) == {"old": ["a"]}


def test_a_segments_id_is_a_value_that_reads_as_documented():
    ids = []

    class Naming(Kept):
        def begin(self, run):
            ids.append(run.segment)
            return super().begin(run)

    (source([1, 2]) | Naming()).run(checkpoint=Checkpoint(None, rows=1))
    second = pickle.loads(pickle.dumps(ids[1]))
    assert (second.checkpoint, second.number) == (ids[0].checkpoint, 2)
    assert str(second) == f"{second.checkpoint}-2"


@pytest.mark.parametrize("is_async", [False, True])
def test_every_coroutine_that_the_run_is_handed_is_awaited(is_async):
    done = []

    async def note(name):
        await asyncio.sleep(0)
        done.append(name)

    class Each(Transaction):
        def write(self, items):
            list(items)

        async def prepare(self):
            await note("prepare")

        async def commit(self):
            await note("commit")

    class Awaiting(TransactionalSink):
        def begin(self, run):
            run.cleanup(lambda: note("cleanup"))
            run.after_commit(lambda: note("acknowledge"))
            return Each()

    job = source([1]) | Awaiting()
    asyncio.run(job.arun()) if is_async else job.run()
    assert done == ["prepare", "commit", "acknowledge", "cleanup"]


@pytest.mark.parametrize("checkpoint", [None, Checkpoint(None, rows=1)])
def test_a_clean_up_runs_on_the_thread_that_registered_it(checkpoint):
    closed = []

    class Doubling(RunProcessor):
        def bind(self, run):
            database = sqlite3.connect(":memory:")
            run.cleanup(lambda: closed.append(database.close()))
            return lambda n: database.execute("SELECT 2 * ?", (n,)).fetchone()[0]

    (source([1, 2, 3]) | Doubling() | Pipe(str) | (kept := Kept())).run(checkpoint=checkpoint)
    assert (kept.items, closed) == (["2", "4", "6"], [None])


def test_a_message_that_a_waiting_source_takes_after_the_stop_is_committed():
    messages, waiting, acknowledged = queue.Queue(), threading.Event(), queue.Queue()

    class Broker(RunSource):
        def read_in(self, run, wanted):
            while True:
                waiting.set()
                message = messages.get()
                run.after_commit(lambda message=message: acknowledged.put(message))
                yield message

    checkpoint, kept = Checkpoint(None, rows=5), Kept()
    threading.Thread(target=lambda: waiting.wait(PATIENCE) and checkpoint.stop()).start()
    (Broker() | kept).run(checkpoint=checkpoint)
    for message in ("late", "later"):
        messages.put(message)
    assert acknowledged.get(timeout=PATIENCE) == "late"
    assert (kept.items, messages.get_nowait()) == (["late"], "later")


@dataclass
class Order:
    id: int


@pytest.mark.parametrize("item", [lambda n: {"id": n}, lambda n: (n, [1.5]), Order, str])
@pytest.mark.parametrize("changed", [[0, 1, 2], [2, 1, 3], [9, 2, 3], [1]])
def test_a_list_whose_start_has_changed_is_refused(tmp_path, item, changed):
    def run(numbers):
        (source([*map(item, numbers)]) | kept).run(checkpoint=Checkpoint(tmp_path))

    kept = Kept()
    run([1, 2])
    with pytest.raises(ValueError, match="does not start with"):
        run(changed)
    run([1, 2, 3])
    assert kept.items == [*map(item, [1, 2, 3])]


class Partitions(ResumableSource):
    def __init__(self, *moves):
        self.moves, self.start = moves, None

    def read_from(self, position):
        self.start = position
        return iter(self.moves)


def test_a_source_moves_one_split_at_a_time_and_without_an_item(tmp_path):
    moves = [("x", Splits(a=1)), ("y", Splits(b=5)), ("z", Splits(c=1)), (NO_ITEM, Splits(a=2))]
    first, kept = Partitions(*moves, (NO_ITEM, Splits(c=None))), Kept()
    (first | kept).run(checkpoint=Checkpoint(tmp_path, rows=1))
    ((second := Partitions()) | kept).run(checkpoint=Checkpoint(tmp_path))
    assert (kept.items, list(first), second.start) == ([*"xyz"], [*"xyz"], {"a": 2, "b": 5})


def test_a_segment_writes_only_the_splits_that_moved(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        (database := connect(*args, **options)).set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    whole = [(n, {str(each): True for each in range(n + 1)}) for n in range(30)]
    (Partitions(*whole) | Kept()).run(checkpoint=Checkpoint(tmp_path, rows=1))
    assert sum(" splits " in each and "SELECT" not in each for each in statements) == 1 + 30


class Events(ItemStage):
    """Tells what happens to it."""

    def __init__(self, ticks=0):
        self.ticks = ticks

    def traits(self):
        return Traits(stateful=True, threaded=bool(self.ticks))

    def feeder(self, run):
        times = [time.monotonic() + 0.01 * n for n in range(self.ticks)]
        return Feeder(
            lambda item: [item],
            lambda: ["end"],
            pause=lambda: [] if self.ticks else ["pause"],
            due=(lambda: times[0] if times else None) if self.ticks else None,
            tick=lambda: times.pop(0) and ["tick"],
        )


def test_a_stage_tells_a_segments_end_from_the_inputs(tmp_path):
    def events(checkpoint):
        (source([1, 2, 3]) | Events() | (kept := Kept())).run(checkpoint=checkpoint)
        return kept.items

    assert events(None) == [1, 2, 3, "end"]
    assert events(Checkpoint(None, rows=2)) == [1, 2, "pause", 3, "end"]
    assert events(Checkpoint(tmp_path, rows=2)) == [1, 2, "pause", 3, "pause"]
    assert events(Checkpoint(tmp_path, final=True)) == ["end"]


def test_what_a_tick_gives_is_committed_while_the_source_is_idle():
    kept = Kept()

    def idle():
        deadline = time.monotonic() + PATIENCE
        while kept.items.count("tick") < 3 and time.monotonic() < deadline:
            time.sleep(0.005)
        yield kept.items.copy()

    (source(idle) | Events(ticks=3) | kept).run(checkpoint=Checkpoint(None, seconds=0.01))
    assert kept.items == [*["tick"] * 3, ["tick"] * 3, "end"]


def test_a_later_run_removes_the_temporary_folder_of_a_killed_one(tmp_path, monkeypatch):
    code = """
        from etlrelay.ext import Run
        with Run() as run:
            print(run.temporary_folder(), flush=True)
            input()
    """

    class Scratching(RunProcessor):
        def bind(self, run):
            return lambda item: run.temporary_folder()

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(python_command(code), env=environment, **pipes) as other:
        folder = Path(other.stdout.readline().strip())
        (source([1]) | Scratching() | Collect()).run()
        assert folder.exists()
        other.send_signal(signal.SIGKILL)
    (source([1]) | Scratching() | Collect()).run()
    assert not list(tmp_path.iterdir())
