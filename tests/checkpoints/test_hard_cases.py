"""Checkpoints with overrides, with steps that stop early, and with folders that are moved."""

import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue

import pytest

from etlrelay import (
    Batch,
    Checkpoint,
    CsvReader,
    Drop,
    FileSource,
    PerSegment,
    Rejects,
    SqlSink,
    SqlSource,
    TakeRows,
    Tee,
    ToRows,
    Where,
    col,
    source,
    stage,
)
from etlrelay.ext import RecoverableSink, RunSource, Transaction
from tests.checkpoints.parts import Pages, Staged
from tests.checkpoints.test_segments import Segments
from tests.helpers import Boom, our_threads, rows_of


def test_an_override_of_read_from_is_honoured_and_shares_the_segments_commit(tmp_path):
    class Redacted(FileSource):
        def read_from(self, position):
            for batch, after in super().read_from(position):
                yield Drop("secret")(batch), after

    (path := tmp_path / "a.csv").write_text("a,secret\n1,x\nragged\n2,y\n")
    out, bad = Segments(), Segments()
    job = Redacted(path, CsvReader(rejects=Rejects(bad))) | ToRows() | out
    for _ in range(2):
        job.run(checkpoint=Checkpoint(tmp_path / "state"))
    assert out.kept == [[{"a": 1}, {"a": 2}]]
    assert (bad.names, our_threads()) == (out.names, [])


def test_a_source_with_both_read_and_read_from_resumes(tmp_path):
    class Both(Pages):
        def read(self):
            return ["plain"]

        def read_from(self, position):
            return super().read_from(position)

    (Both(2) | (out := Segments())).run(checkpoint=Checkpoint(tmp_path))
    assert (list(Both(2)), out.kept) == (["plain"], [[0, 1]])


def test_a_sinks_override_is_refused_until_it_is_meant(tmp_path):
    class Redacting(SqlSink):
        def write(self, items):
            super().write(map(Drop("secret"), items))

    url, rows = f"sqlite:///{tmp_path}/a.db", source([Batch.from_rows([{"a": 1, "secret": "x"}])])
    checkpoint = Checkpoint(tmp_path / "state")
    with pytest.raises(ValueError, match=r"PerSegment.*still written exactly once"):
        (rows | Redacting(url, "t")).run(checkpoint=checkpoint)
    (rows | PerSegment(Redacting(url, "t"))).run(checkpoint=checkpoint)
    assert rows_of(SqlSource(url, "SELECT * FROM t")) == [{"a": 1}]


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (PerSegment(TakeRows(1)), [0, 3, 6]),
        (Where(col("n") > 1) | PerSegment(TakeRows(1)), [2, 3, 6]),
    ],
)
def test_what_one_segment_wants_does_not_limit_the_source(steps, kept):
    class Obliging(RunSource):
        def read_in(self, run, wanted):
            numbers = range(2 if wanted.conditions else 0, 9)[: wanted.rows]
            yield Batch.from_rows({"n": n} for n in numbers)

    (Obliging() | steps | ToRows() | (out := Segments())).run(checkpoint=Checkpoint(None, rows=3))
    assert out.kept == [[{"n": n}] for n in kept]


def test_a_sink_that_stops_early_loses_no_row_unless_that_is_meant(tmp_path):
    class FirstOnly(Segments):
        def begin(self, run):
            transaction = super().begin(run)
            write = transaction.write
            transaction.write = lambda items: write(islice(items, 1))
            return transaction

    out, checkpoint = FirstOnly(), Checkpoint(tmp_path, rows=2)
    with pytest.raises(RuntimeError, match=r"FirstOnly\(\).* stopped taking items"):
        (Pages(4) | out).run(checkpoint=checkpoint)
    (Pages(4) | PerSegment(out)).run(checkpoint=checkpoint)
    assert out.kept == [[0], [2]]


def test_a_thread_that_is_still_reading_ahead_does_not_disturb_the_next_segment():
    asked, answers, threads = SimpleQueue(), SimpleQueue(), []

    def numbers():
        for number in range(40):
            asked.put(None)
            yield answers.get(timeout=9) or number

    def read_one_ahead(items):
        def pull():
            with suppress(GeneratorExit):
                next(items)

        answers.put(None)
        yield next(items)
        threads.append(threading.Thread(target=pull))
        threads[-1].start()
        asked.get(timeout=9), asked.get(timeout=9)
        answers.put(None)

    job = source(numbers) | PerSegment(stage(read_one_ahead)) | (out := Segments())
    answers.put(None)
    job.run(checkpoint=Checkpoint(None, rows=2))
    for thread in threads:
        thread.join()
    assert out.kept == [[number] for number in range(0, 40, 2)]


class CommitsLast(SqlSink):
    def traits(self):
        return replace(super().traits(), commits_last=True)


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_checkpoint_that_moves_while_a_commit_is_pending_finishes_it(tmp_path, is_copy):
    url, old, new = f"sqlite:///{tmp_path}/a.db", tmp_path / "old", tmp_path / "new"
    rows = source([{"n": n} for n in range(3)])
    with pytest.raises(Boom):
        (rows | Tee(CommitsLast(url, "t")) | Staged({}, fails=True)).run(checkpoint=Checkpoint(old))
    assert not rows_of(SqlSource(url, "SELECT name FROM sqlite_master WHERE name = 't'"))
    shutil.copytree(old, new)
    shutil.rmtree(old / "prepared" / "1" if is_copy else old)
    for folder in (new, old) if is_copy else (new,):
        (rows | Tee(SqlSink(url, "t")) | Staged({})).run(checkpoint=Checkpoint(folder))
    assert rows_of(SqlSource(url, "SELECT * FROM t")) == list(rows)


def test_a_handle_that_cannot_be_saved_aborts_the_segment(tmp_path):
    class Unsaveable(RecoverableSink):
        def begin(self, run):
            return Each()

        def recover(self, handle):
            raise Boom

    class Each(Transaction):
        def write(self, items):
            self.items = set(items)

        def prepare(self):
            return self.items

    with pytest.raises(TypeError, match=r"for Unsaveable\(\) must be a JSON value"):
        (Pages(1) | Tee(Staged(log := {})) | Unsaveable()).run(checkpoint=Checkpoint(tmp_path))
    assert log == {"aborted": True}
