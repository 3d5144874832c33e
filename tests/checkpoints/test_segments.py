"""Where segments end, what resumes, and what is refused."""

import asyncio
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from itertools import count
from queue import SimpleQueue

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Buffer,
    Checkpoint,
    Collect,
    FileSink,
    Lookup,
    Metrics,
    PerSegment,
    Pipe,
    Rejects,
    SqlSink,
    Summary,
    Take,
    Tee,
    ToBatches,
    ToRows,
    sink,
    source,
    stage,
    step,
)
from etlrelay.ext import (
    ResumableSource,
    RunSource,
    Traits,
    Transaction,
    TransactionalSink,
)
from tests.checkpoints.parts import Pages, Staged
from tests.helpers import Boom, Committing, Tracked, double, our_threads, raising


class Segments(TransactionalSink):
    """Keeps each committed segment that has items."""

    def __init__(self, on_commit=lambda: None):
        self.kept, self.names, self.on_commit = [], [], on_commit

    def begin(self, run):
        owner = self

        class Each(Transaction):
            def write(self, items):
                self.items = list(items)

            def commit(self):
                if self.items:
                    owner.kept.append(self.items)
                    owner.names.append(run.segment)
                    owner.on_commit()

        return Each()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def test_a_run_goes_on_from_a_failure_and_from_a_finish(state):
    out, pages, checkpoint = Segments(), Pages(8), Checkpoint(state, rows=3)
    with pytest.raises(Boom):
        (pages | raising(Boom(), at=4) | out).run(checkpoint=checkpoint)
    for pages.total in (8, 8, 9):
        (pages | out).run(checkpoint=checkpoint)
    assert out.kept == [[0, 1, 2], [3, 4, 5], [6, 7], [8]]
    assert pages.starts == [None, {"next": 3}, {"next": 8}, {"next": 8}]
    assert len(set(out.names)) == 4
    assert len({name.partition("-")[0] for name in out.names}) == 1
    shutil.rmtree(state)
    (pages | out).run(checkpoint=Checkpoint(state))
    assert (out.kept[-1], our_threads()) == (list(range(9)), [])


@given(
    st.lists(st.integers(0, 6), max_size=5), st.integers(1, 5), st.integers(0, 20), st.booleans()
)
def test_batches_are_cut_and_every_row_comes_once(tmp_path_factory, sizes, rows, bad, concurrent):
    numbers, state = count(), tmp_path_factory.mktemp("state")
    batches = [Batch.from_rows([{"n": next(numbers)} for _ in range(n)], {"n": int}) for n in sizes]
    out, checkpoint = Segments(), Checkpoint(state, rows=rows)
    for fault in (raising(Boom(), at={"n": bad}), dict):
        work = Pipe(fault, concurrency=2, output_order="input") if concurrent else fault
        try:
            (source(batches) | ToRows() | work | out).run(checkpoint=checkpoint)
        except Boom:
            assert len(out.kept) == bad // rows
    expected = [{"n": n} for n in range(sum(sizes))]
    assert out.kept == [expected[at : at + rows] for at in range(0, len(expected), rows)]


def test_buffers_flush_the_source_stays_open_and_a_lookup_reads_once():
    names, out = Tracked([Batch.from_rows([{"n": 0, "name": "zero"}])]), Segments()
    src, metrics = Tracked([{"n": n} for n in range(5)]), Metrics()
    chain = src | ToBatches(9) | Lookup(names, on="n") | ToRows() | metrics | Buffer(2) | len
    (chain | out).run(checkpoint=Checkpoint(None, rows=3), summary=(summary := Summary()))
    assert out.kept == [[2, 1], [2]]
    assert (src.opened, src.closed, names.opened) == (1, 1, 1)
    assert (summary.read, summary.written, metrics.stats.items) == (5, 3, 5)


@pytest.mark.parametrize("steps", [step(double), Pipe(double)])
def test_time_ends_a_segment_while_the_source_waits_and_stop_ends_the_run(steps):
    queue, checkpoint = SimpleQueue(), Checkpoint(None, seconds=0.01)
    next_moves = iter([lambda: queue.put(2), checkpoint.stop])
    out = Segments(on_commit=lambda: next(next_moves)())
    queue.put(1)
    (source(iter(queue.get, None)) | steps | out).run(checkpoint=checkpoint)
    queue.put(None)
    assert out.kept == [[2], [4]]


def test_stop_commits_what_was_read_and_the_next_run_has_the_rest(state):
    checkpoint, out = Checkpoint(state, rows=100), Segments()
    job = source(range(9)) | (lambda n: (n == 3 and checkpoint.stop(), n)[1]) | out
    job.run(checkpoint=checkpoint)
    job.run(checkpoint=checkpoint)
    assert out.kept == [[0, 1, 2, 3], [4, 5, 6, 7, 8]]


def test_stop_loses_no_part_of_a_batch_that_cannot_be_read_again():
    checkpoint, batch = Checkpoint(None, rows=2), Batch.from_rows([{"n": 1}] * 7)
    out = Segments(on_commit=checkpoint.stop)
    (source(iter([batch, batch])) | len | out).run(checkpoint=checkpoint)
    assert out.kept == [[2], [5]]


def test_arun_and_an_async_source():
    async def numbers():
        for number in range(3):
            yield number

    out = Segments()
    asyncio.run((source(numbers) | out).arun(checkpoint=Checkpoint(None, rows=2)))
    assert (out.kept, our_threads()) == ([[0, 1], [2]], [])


def test_what_a_source_asks_goes_with_its_item():
    bad, out, log = Segments(), Segments(), []

    class Queue(RunSource):
        rejects = Rejects(bad)

        def traits(self):
            return Traits(inner=[self.rejects])

        def read_in(self, run, wanted):
            for number in range(4):
                self.rejects.send(run, number, ValueError(), step="queue", position=number)
                run.after_commit(lambda number=number: log.append((number, len(out.kept))))
                yield number
            self.rejects.send(run, "last", ValueError(), step="queue", position=4)

    (Queue() | out).run(checkpoint=Checkpoint(None, rows=2))
    assert [[record["item"] for record in each] for each in bad.kept] == [[0, 1], [2, 3], ["last"]]
    assert log == [(0, 1), (1, 1), (2, 2), (3, 2)]


def test_per_segment_starts_afresh(state):
    seen = []
    job = source(range(8)) | PerSegment(Take(2)) | PerSegment(sink(lambda xs: seen.append([*xs])))
    job.run(checkpoint=Checkpoint(state, rows=3))
    assert seen == [[0, 1], [3, 4], [6, 7]]


@pytest.mark.parametrize(
    ("rest", "fix"),
    [
        (Metrics(stage(reversed)) | Segments(), r"PerSegment\(stage"),
        (stage(iter) | Segments(), r"PerSegment\(stage"),
        (Tee(Committing()) | Segments(), r"PerSegment\(Committing"),
        (step(int, rejects=Rejects(FileSink("a.csv"))) | Segments(), "FolderSink"),
        (PerSegment(FileSink("a.csv")), "FolderSink"),
        (PerSegment(Tee(Collect())) | Segments(), "FolderSink"),
        (SqlSink("sqlite://", "t", "replace"), "upsert"),
    ],
)
@pytest.mark.parametrize("saved", [True, False])
def test_what_would_be_wrong_is_refused_before_anything_runs(rest, fix, saved, state):
    pages = Pages(1)
    with pytest.raises(ValueError, match=fix):
        (pages | rest).run(checkpoint=Checkpoint(state if saved else None, rows=1))
    assert (pages.starts, state.exists()) == ([], False)


def test_a_source_that_cannot_resume_is_refused(state):
    class Filtered(Pages):
        def read(self):
            return filter(None, super().read())

    for src, fix in [(source(iter([1])), r"Checkpoint\(None"), (Filtered(2), "its own read")]:
        with pytest.raises(ValueError, match=fix):
            (src | Segments()).run(checkpoint=Checkpoint(state))
    assert not state.exists()


def test_a_position_must_be_json(state):
    class Odd(ResumableSource):
        def read_from(self, position):
            yield 1, {1}

    with pytest.raises(TypeError, match="must be a JSON value"):
        (Odd() | Segments()).run(checkpoint=Checkpoint(state))


def test_a_second_run_is_refused_and_the_first_goes_on(state):
    def try_another(item):
        with pytest.raises(RuntimeError, match="in use by another run"):
            (source([1]) | Segments()).run(checkpoint=Checkpoint(state))
        return item

    (source([1]) | Pipe(try_another) | (out := Segments())).run(checkpoint=Checkpoint(state))
    assert out.kept == [[1]]


def test_another_source_is_an_error(state, tmp_path):
    (Pages(2) | Segments()).run(checkpoint=Checkpoint(state))
    with pytest.raises(ValueError, match="another source: 'pages', not 'other'"):
        (Pages(2, "other") | Segments()).run(checkpoint=Checkpoint(state))
    (source(["a", "b"]) | Segments()).run(checkpoint=(listed := Checkpoint(tmp_path / "listed")))
    for other in (["a"], ["x", "a", "b"]):
        with pytest.raises(ValueError, match="does not start with"):
            (source(other) | Segments()).run(checkpoint=listed)


def tamper(state, statement):
    with closing(sqlite3.connect(state / "checkpoint.db")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda file: file.unlink(), "damaged"),
        (lambda file: file.write_text(""), "damaged"),
        (lambda file: file.write_text("[]"), "damaged"),
        (lambda file: file.write_bytes(b"\xff\xfe\x00"), "damaged"),
        (lambda file: file.write_text('{"format": 3}'), "Upgrade"),
        (lambda file: file.with_suffix(".db").unlink(), "damaged"),
        (lambda file: file.with_suffix(".db").write_bytes(b""), "damaged"),
        (lambda file: file.with_suffix(".db").write_bytes(b"x" * 9000), "damaged"),
        (lambda file: os.truncate(file.with_suffix(".db"), 3000), "damaged"),
        (lambda file: tamper(file.parent, "UPDATE splits SET position = '1'"), "damaged"),
        (lambda file: tamper(file.parent, "DELETE FROM splits"), "damaged"),
        (lambda file: tamper(file.parent, "UPDATE header SET fields = fields || ' '"), "damaged"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_never_a_fresh_start(state, harm, message):
    job = (pages := Pages(2)) | Segments()
    job.run(checkpoint=Checkpoint(state))
    harm(state / "checkpoint.json")
    with pytest.raises(ValueError, match=message):
        job.run(checkpoint=Checkpoint(state))
    assert pages.starts == [None]


def test_a_decided_segment_is_rolled_forward_and_never_aborted(state):
    first, second, plain, checkpoint = {}, {}, Segments(), Checkpoint(state, rows=2)
    with pytest.raises(Boom):
        (Pages(3) | Tee(Staged(first), plain) | Staged(second, True)).run(checkpoint=checkpoint)
    assert (second, plain.kept) == ({}, [[0, 1]])
    with pytest.raises(ValueError, match="rows to commit to a Staged that this pipeline lacks"):
        (Pages(3) | plain).run(checkpoint=checkpoint)
    (Pages(3) | Tee(Staged(first), plain) | Staged(second)).run(checkpoint=checkpoint)
    assert list(first.values()) == list(second.values()) == plain.kept == [[0, 1], [2]]


def test_a_plain_transaction_commits_before_the_decision(state):
    checkpoint, log = Checkpoint(state, rows=2), {}
    failing = Segments(on_commit=lambda: raising(Boom())(0))
    with pytest.raises(Boom):
        (Pages(2) | Tee(failing) | Staged(log)).run(checkpoint=checkpoint)
    (Pages(2) | (again := Segments())).run(checkpoint=checkpoint)
    assert (failing.kept, again.kept, log) == ([[0, 1]], [[0, 1]], {"aborted": True})


def test_neither_the_folder_nor_the_threads_grow_with_the_segments(state):
    threads = []

    def measure():
        threads.append(threading.active_count())

    def size_after(total):
        job = Pages(total) | Pipe(double) | Tee(Staged({})) | Segments(on_commit=measure)
        job.run(checkpoint=Checkpoint(state, rows=1))
        return sum(path.stat().st_size for path in state.rglob("*"))

    assert size_after(2) == size_after(60)
    assert max(threads) - min(threads) < 12
