"""`watch=`: a source that goes on looking."""

import io
import os
from pathlib import Path

import pytest

from etlrelay import (
    Checkpoint,
    Concat,
    CsvReader,
    FileSink,
    FileSource,
    FolderSink,
    LinesReader,
    Take,
    ToRows,
    run_per_file,
)
from etlrelay.checkpoints import checkpoint as checkpoints
from etlrelay.core.run import Run
from tests.connectors.loading import numbers, save
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def meanwhile(monkeypatch):
    """Each pause of a source does the next of some things, in place of waiting."""

    def plan(*actions):
        left = iter(actions)
        monkeypatch.setattr(Run, "really_sleep", lambda run, seconds: next(left, pytest.fail)())

    return plan


def nothing():
    pass


def test_it_waits_for_the_first_file_and_reads_each_once(meanwhile):
    meanwhile(
        lambda: (save("in/b.csv", "n\n1\n"), save("in/empty.csv", "n\n")),
        nothing,
        lambda: (os.renames("in/b.csv", "in/done/b.csv"), save("in/a.csv", "N\n2\n")),
        nothing,
    )
    batches = FileSource("in", watch=60) | Take(3)
    assert [batch.rows() for batch in batches] == [[{"n": 1}], [], [{"n": 2}]]


def test_a_file_that_is_still_being_written_waits(meanwhile):
    save("in/a.csv", "n\n1")
    Path("in/b.zip").write_bytes(b"PK")
    meanwhile(lambda: (save("in/a.csv", "n\n12\n"), os.remove("in/b.zip")), nothing, nothing)
    assert list(FileSource("in", watch=60) | ToRows() | Take(1)) == [{"n": 12}]


@pytest.mark.parametrize(("changed", "expected"), [("append", "ab"), ("reload", "aab")])
def test_a_file_that_changes_between_looks(meanwhile, changed, expected):
    save("app.log", "a\n")
    meanwhile(nothing, nothing, lambda: save("app.log", "a\nb\n"), nothing, nothing)
    files = FileSource("app.log", LinesReader(), changed=changed, watch=60)
    assert "".join(files | Take(len(expected))) == expected


def test_under_a_checkpoint_it_commits_as_it_goes_and_stops_at_once():
    save("in/0.csv", "n\n0\n")
    checkpoint = Checkpoint("state", rows=1)

    def answer(row):
        if row["n"] == 2:
            checkpoint.stop()
        FileSink(f"in/{row['n'] + 1}.csv").write([{"n": row["n"] + 1}])
        return row

    job = FileSource("in", watch=0.01) | ToRows() | answer | FolderSink("in/out", mode="append")
    job.run(checkpoint=checkpoint)
    assert [row["n"] for row in rows_of(FileSource("in/out"))] == [0, 1, 2]
    os.rename("in/out", "out")
    assert numbers(FileSource("in")) == [3]


def test_what_cannot_be_watched():
    with pytest.raises(ValueError, match="watch"):
        FileSource("in", watch=0)
    with pytest.raises(TypeError, match="need its path"):
        FileSource(io.BytesIO(), CsvReader(), watch=1)
    with pytest.raises(ValueError, match="cannot watch"):
        run_per_file(FileSource("in", watch=1) | FileSink("{stem}.csv"))


@pytest.mark.parametrize("wrap", [lambda files: files, Concat])
def test_a_checkpoint_with_no_limits_commits_as_it_goes(wrap, monkeypatch):
    monkeypatch.setattr(checkpoints, "_ENDLESS", checkpoints._ENDLESS._replace(seconds=0.01))
    save("in/0.csv", "n\n0\n")
    checkpoint, committed = Checkpoint("state"), []

    def stop_once_committed(run, seconds):
        if found := list(Path("out").glob("*.parquet")):
            committed.extend(found)
            checkpoint.stop()
        sleep(run, seconds)

    sleep = Run.really_sleep
    monkeypatch.setattr(Run, "really_sleep", stop_once_committed)
    job = wrap(FileSource("in", watch=0.01)) | FolderSink("out", mode="append")
    job.run(checkpoint=checkpoint)
    assert committed
    assert rows_of(FileSource("out")) == [{"n": 0}]


def test_concat_refuses_sources_that_it_would_never_reach():
    save("a/0.csv", "n\n0\n")
    save("b/0.csv", "n\n1\n")
    watched, other = FileSource("a", watch=0.01), FileSource("b")
    for first in (watched, watched | repr, Concat(other, watched)):
        with pytest.raises(ValueError, match="never ends"):
            Concat(first, other)
    both = FileSource(["a", "b"], watch=0.01)
    for files in (Concat(watched | Take(1), other), Concat(other, watched), both):
        assert sorted(row["n"] for row in rows_of(files | Take(2))) == [0, 1]
