import io
import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest

from etlrelay import (
    Checkpoint,
    CsvReader,
    CsvWriter,
    FileSink,
    FileSource,
    FolderSink,
    JsonlReader,
    PerSegment,
    Rejects,
    Where,
    col,
    sink,
)
from etlrelay.formats.contract import ItemReader
from tests.helpers import Boom, rows_of


@pytest.fixture(autouse=True)
def input_folder(in_a_folder):
    os.mkdir("in")


def put(name, *numbers, **options):
    FileSink(name, **options).write([{"n": n} for n in numbers])


def load(source, rows=2, segments=None):
    """The rows that a run commits, if it crashes after so many segments."""
    committed = []

    def write(batches):
        segment = [row for batch in batches for row in batch.rows()]
        if len(committed) == segments:
            raise Boom
        committed.append(segment)

    try:
        (source | PerSegment(sink(write))).run(checkpoint=Checkpoint("state", rows=rows))
    except Boom:
        assert segments is not None
    return [row for segment in committed for row in segment]


def numbers(*args, **options):
    return [row["n"] for row in load(*args, **options)]


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "json", "parquet", "arrow"])
@pytest.mark.parametrize("path", ["in", "in/*"])
def test_a_half_read_file_comes_first_and_then_new_ones_of_any_name(suffix, path):
    put(f"in/m.{suffix}", 1, 2, 3)
    put(f"in/n.{suffix}", 4, 5, 6)
    assert numbers(FileSource(path), segments=2) == [1, 2, 3, 4]
    put(f"in/a.{suffix}", 7)
    os.remove(f"in/m.{suffix}")
    assert numbers(FileSource(path)) == [5, 6, 7]
    assert numbers(FileSource(path)) == []
    shutil.rmtree("in")
    assert numbers(FileSource(path)) == []


@pytest.mark.parametrize("segments", [1, None])
def test_a_changed_file_is_an_error_but_a_touched_one_is_not(segments):
    put("in/a.csv", 1, 2, 3)
    first = numbers(FileSource("in"), segments=segments)
    times = os.stat("in/a.csv")
    for changed in [(1, 2, 3, 4), (1, 2, 9)]:
        put("in/a.csv", *changed)
        os.utime("in/a.csv", ns=(times.st_atime_ns, times.st_mtime_ns))
        with pytest.raises(ValueError, match=r"a\.csv has changed"):
            load(FileSource("in"))
    put("in/a.csv", 1, 2, 3)
    assert first + numbers(FileSource("in")) == [1, 2, 3]


def test_a_half_read_file_may_not_go_but_one_read_to_its_last_row_may():
    put("in/a.csv", 1, 2)
    put("in/b.csv", 3, 4, 5)
    assert numbers(FileSource("in"), segments=1) == [1, 2]
    os.remove("in/a.csv")
    assert numbers(FileSource("in"), segments=1) == [3, 4]
    os.remove("in/b.csv")
    with pytest.raises(FileNotFoundError, match=r"b\.csv is gone, and only its first 2 rows"):
        load(FileSource("in"))


def test_an_empty_file_may_be_filled_later():
    open("in/a.csv", "w").close()
    put("in/b.csv", 1)
    assert numbers(FileSource("in")) == [1]
    put("in/a.csv", 2)
    assert numbers(FileSource("in")) == [2]


def test_types_are_saved_and_types_on_the_reader_overrule_them():
    FileSink("in/k=01/a.csv").write([{"zip": "007", "n": 1}])
    load(FileSource("in"))
    shutil.rmtree("in/k=01")
    FileSink("in/k=2/b.csv").write([{"zip": "8", "n": 2}])
    assert load(FileSource("in")) == [{"zip": "8", "n": 2, "k": "2"}]
    FileSink("in/k=2/c.csv").write([{"zip": "9", "n": "x"}])
    with pytest.raises(ValueError, match="types="):
        load(FileSource("in"))
    assert numbers(FileSource("in", CsvReader(types={"n": str}))) == ["x"]


@pytest.mark.parametrize("segments", range(4))
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_rejects_commit_once_with_the_segment_that_holds_their_line(kind, segments):
    line, header = ("%s\n", "n\n") if kind == "csv" else ('{"n": %s}\n', "\n")
    with open(f"in/a.{kind}", "w") as file:
        file.write(header + "".join(line % value for value in "x12xx34x5x"))
    rejects = Rejects(FolderSink("bad", mode="append"))
    reader = (CsvReader if kind == "csv" else JsonlReader)(types={"n": int}, rejects=rejects)

    def lines():
        return [row["position"] for row in rows_of(FileSource("bad"))] if segments else []

    first = numbers(FileSource("in", reader), segments=segments)
    assert lines() == [[], [2], [2, 5, 6], [2, 5, 6, 9, 11]][segments]
    assert first + numbers(FileSource("in", reader)) == [1, 2, 3, 4, 5]
    assert [row["position"] for row in rows_of(FileSource("bad"))] == [2, 5, 6, 9, 11]


def test_a_condition_shifts_no_count_and_a_skipped_folder_is_not_taken_for_read():
    for k in (1, 2):
        os.mkdir(f"in/k={k}")
        table = pa.table({"n": range(k * 10, k * 10 + 6)})
        pa.parquet.write_table(table, f"in/k={k}/a.parquet", row_group_size=2)
    late = FileSource("in") | Where((col("k") == 2) & (col("n") >= 22))

    def crash_at_24(batch):
        if 24 in batch.column("n").to_pylist():
            raise Boom
        return batch

    out, checkpoint = FolderSink("out", mode="append"), Checkpoint("state", rows=2)
    with pytest.raises(Boom):
        (late | crash_at_24 | out).run(checkpoint=checkpoint)
    (FileSource("in") | out).run(checkpoint=checkpoint)
    assert [row["n"] for row in rows_of(FileSource("out"))] == [22, 23, 24, 25, *range(10, 16)]


def test_items_that_are_not_tables_resume_from_every_position():
    class Words(ItemReader):
        def read_items(self, stream, reading):
            yield from stream.read().decode().split()

    for name, text in [("a", "a b"), ("b", ""), ("c", "c")]:
        with open(f"in/{name}.txt", "w") as file:
            file.write(text)
    words = FileSource("in", Words())
    pairs = json.loads(json.dumps(list(words.read_from(None))))
    assert [word for word, _ in pairs] == list(words) == ["a", "b", "c"]
    for at, (_, position) in enumerate(pairs, 1):
        assert [word for word, _ in words.read_from(position)] == ["a", "b", "c"][at:]


def test_a_store_resumes_and_no_secret_is_saved(s3, s3_endpoint):
    s3.create_dir("resumed")
    put("resumed/in/a.csv", 1, 2, 3, filesystem=s3)
    host = s3_endpoint.removeprefix("http://")
    uri = f"s3://dummy:hunter2@resumed/in?region=us-east-1&scheme=http&endpoint_override={host}"
    assert numbers(FileSource(uri), segments=1) + numbers(FileSource(uri)) == [1, 2, 3]
    assert FileSource(uri).origin() == "s3://resumed/in"
    with open("state/checkpoint.json") as file:
        assert "hunter2" not in file.read()
    put("resumed/in/a.csv", 1, 2, 4, filesystem=s3)
    with pytest.raises(ValueError, match=r"s3://resumed/in/a\.csv has changed"):
        load(FileSource(uri))


def test_the_origin_is_the_absolute_path():
    put("in/a.csv", 1)
    assert numbers(FileSource("in")) == [1]
    assert numbers(FileSource(os.path.abspath("in") + "/")) == []
    with pytest.raises(ValueError, match="another source"):
        load(FileSource("in/*.csv"))


def test_what_cannot_be_opened_again_or_added_to_is_refused():
    os.mkfifo("pipe.csv")
    for source in (FileSource("pipe.csv"), FileSource(io.BytesIO(b"n\n1\n"), CsvReader())):
        with pytest.raises(ValueError, match=r"cannot resume.*Checkpoint\(None"):
            load(source)
    with pytest.raises(ValueError, match="FolderSink"):
        (source | FileSink(io.BytesIO(), CsvWriter())).run(checkpoint=Checkpoint(None, rows=1))
    (source | FolderSink("out", mode="append")).run(checkpoint=Checkpoint(None, rows=1))
    assert rows_of(FileSource("out")) == [{"n": 1}]


def test_an_old_copy_of_a_checkpoint_appends_nothing_twice():
    job = FileSource("in") | FolderSink("out", mode="append")
    for n in (1, 2):
        put(f"in/{n}.csv", n)
        job.run(checkpoint=Checkpoint("state"))
        shutil.copytree("state", f"after {n}")
    put("in/3.csv", 3)
    with pytest.raises(ValueError, match="old copy"):
        job.run(checkpoint=Checkpoint("after 1"))
    job.run(checkpoint=Checkpoint("after 2"))
    assert rows_of(FileSource("out")) == [{"n": 1}, {"n": 2}, {"n": 3}]
