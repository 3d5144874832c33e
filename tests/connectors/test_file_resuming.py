import io
import json
import os
import shutil
import time
import zlib
from datetime import date
from itertools import permutations
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet
import pytest

from etlrelay import (
    Checkpoint,
    CsvReader,
    CsvWriter,
    DataWarning,
    FileSink,
    FileSource,
    FolderSink,
    JsonlReader,
    LinesReader,
    Rejects,
    Select,
    Where,
    col,
)
from etlrelay.checkpoints.store import Store
from etlrelay.core.contracts import EVERYTHING
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemReader
from tests.connectors.loading import load, numbers, save
from tests.executors.pools import Cluster
from tests.helpers import Boom, rows_of


@pytest.fixture(autouse=True)
def input_folder(in_a_folder):
    os.mkdir("in")


def put(name, *numbers, **options):
    FileSink(name, **options).write([{"n": n} for n in numbers])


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
    assert "hunter2" not in str(Store.look_at(Path("state")))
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


def test_a_position_names_only_the_file_that_moved():
    for n in range(30):
        put(f"in/{n}.csv", n)
    with Run() as run:
        moves = [after(1) for _, after in FileSource("in").resume_in(run, None, EVERYTHING)]
    assert [len(move) for move in moves] == [2] + [1] * 29


def by_copy(old, new):
    """As between two disks."""
    time.sleep(0.02)  # the clock of a file system ticks slowly
    shutil.copy2(old, new)
    os.remove(old)


@pytest.mark.parametrize("segments", [1, None])
@pytest.mark.parametrize(
    ("move", "to"),
    [(os.rename, "in/done/a.csv"), (os.rename, "in/0.csv"), (by_copy, "in/done/a.csv")],
)
def test_a_file_that_is_moved_is_the_same_file(move, to, segments):
    os.mkdir("in/done")
    put("in/a.csv", 1, 2, 3)
    first = numbers(FileSource("in"), segments=segments)
    move("in/a.csv", to)
    put("in/a.csv", 4)
    assert first + numbers(FileSource("in")) == [1, 2, 3, 4]
    os.rename(to, "in/z.csv")
    os.utime("in/z.csv")
    os.rename("in/a.csv", to)
    assert numbers(FileSource("in")) == []
    put("in/a.csv", 4)
    assert numbers(FileSource("in")) == [4]


def test_files_may_swap_names_and_an_archive_may_be_overwritten():
    put("in/a.csv", 1)
    put("in/b.csv", 2)
    assert numbers(FileSource("in")) == [1, 2]
    for old, new in ["at", "ba", "tb"]:
        os.rename(f"in/{old}.csv", f"in/{new}.csv")
    assert numbers(FileSource("in")) == []
    os.replace("in/a.csv", "in/b.csv")
    put("in/a.csv", 1)
    assert numbers(FileSource("in")) == [1]


@pytest.mark.parametrize("name", ["in/mon/b.csv", "in/tue/a.csv"])
@pytest.mark.parametrize("stays", [True, False])
def test_another_file_with_the_same_bytes_is_new(name, stays):
    put("in/mon/a.csv", 1)
    assert numbers(FileSource("in")) == [1]
    if not stays:
        os.remove("in/mon/a.csv")  # which frees its inode for the next
    time.sleep(0.02)
    put(name, 1)
    assert numbers(FileSource("in")) == [1]


def test_a_restored_folder_is_not_read_again_and_its_files_may_then_move():
    put("in/a.csv", 1)
    put("in/b.csv", 1)
    assert numbers(FileSource("in")) == [1, 1]
    os.rename("in", "old")
    shutil.copytree("old", "in", copy_function=shutil.copyfile)
    assert numbers(FileSource("in")) == []
    os.rename("in/b.csv", "in/c.csv")
    assert numbers(FileSource("in")) == []


@pytest.mark.parametrize("text", ["", "n\n1\n2\n"])
@pytest.mark.parametrize("name", ["in/a.csv", "in/b.csv"])
def test_a_file_that_was_emptied_or_has_grown_is_an_error_under_any_name(name, text):
    put("in/a.csv", 1)
    load(FileSource("in"))
    save("in/a.csv", text)
    os.rename("in/a.csv", name)
    with pytest.raises(ValueError, match=rf"{name}.* has changed.*new rows to a file with a new"):
        load(FileSource("in"))
    put("in/c.csv", 2)
    os.remove(name)
    assert numbers(FileSource("in")) == [2]


def test_a_large_file_may_be_touched():
    class Size(ItemReader):
        def read_items(self, stream, reading):
            yield stream.seek(0, os.SEEK_END)

    with open("in/a.bin", "wb") as file:
        file.truncate(65 << 20)
    sizes = FileSource("in", Size())
    [(_, position)] = sizes.read_from(None)
    os.utime("in/a.bin", (1, 1))
    assert list(sizes.read_from(position)) == []


@pytest.mark.parametrize(("copies", "expected"), [("load", [1]), ("skip", [])])
def test_in_a_store_a_file_is_known_in_a_subfolder_and_otherwise_refused(copies, expected):
    store, root = fsspec.filesystem("memory"), os.getcwd()

    def files(**options):
        return FileSource(root, filesystem=store, **options)

    store.pipe({f"{root}/k=1/a.csv": b"n\n1\n"})
    assert numbers(files()) == [1]
    store.mv(f"{root}/k=1/a.csv", f"{root}/done/k=1/a.csv")
    assert numbers(files()) == []
    store.mv(f"{root}/done/k=1/a.csv", f"{root}/k=2/a.csv")
    assert numbers(files()) == [1]
    store.mv(f"{root}/k=2/a.csv", f"{root}/k=2/b.csv")
    with pytest.raises(ValueError, match=r"b\.csv seems to have the same bytes as .*a\.csv"):
        load(files())
    assert numbers(files(copies=copies)) == expected


def test_a_plain_copy_in_a_subfolder_may_be_either():
    put("in/a.csv", 1)
    load(FileSource("in"))
    time.sleep(0.02)
    put("in/done/a.csv", 1)
    os.remove("in/a.csv")
    with pytest.raises(ValueError, match="copies='skip'"):
        load(FileSource("in"))
    assert numbers(FileSource("in", copies="skip")) == numbers(FileSource("in")) == []


OPTIONS = {
    "rejecting": {"types": {"n": int}, "rejects": Rejects(FolderSink("bad", mode="append"))},
    "text": {"types": {"n": str}},
    "nulls": {"types": {"n": int}, "null_values": ["x"]},
}


@pytest.mark.parametrize("segments", [1, 2, 3])
@pytest.mark.parametrize(("first", "second"), list(permutations(OPTIONS, 2)))
def test_each_record_comes_once_when_options_move_it_to_or_from_the_rejects(
    first, second, segments
):
    save("in/a.csv", "line,n\n" + "".join(f"{at},{n}\n" for at, n in enumerate("x12xx34x567x", 2)))
    rows = load(FileSource("in", CsvReader(**OPTIONS[first])), segments=segments)
    rows += load(FileSource("in", CsvReader(**OPTIONS[second])))
    rejects = rows_of(FileSource("bad")) if os.path.exists("bad") else []
    lines = [row["line"] for row in rows] + [each["position"] for each in rejects]
    assert sorted(lines) == list(range(2, 14))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_record_that_was_set_aside_does_not_fail_a_reader_without_rejects(suffix):
    reader, line = (CsvReader, "%s\n") if suffix == "csv" else (JsonlReader, '{"n": %s}\n')
    save(f"in/a.{suffix}", "n\n" * (suffix == "csv") + "".join(line % n for n in "1x234"))
    assert numbers(FileSource("in", reader(**OPTIONS["rejecting"])), segments=1) == [1, 2]
    assert numbers(FileSource("in", reader(types={"n": int}))) == [3, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"skip_rows": 1, "names": ["n", "note"]},
        {"delimiter": ",", "types": {"n": str}},
        {"encoding": "cp1252"},
        {"trim": True},
    ],
    ids=str,
)
def test_options_that_leave_the_taken_records_in_their_places_may_change(options):
    save("in/a.csv", "n,note\n" + "".join(f"{n},a\n" for n in range(20)))
    first = numbers(FileSource("in"), rows=11, segments=1)
    rest = numbers(FileSource("in", CsvReader(**options)), rows=11)
    assert first + list(map(int, rest)) == list(range(20))


@pytest.mark.parametrize(
    "reader",
    [
        CsvReader(skip_rows=2, names=["n", "note"]),
        CsvReader(names=["n", "note"], types=str),
        CsvReader(skip_rows=30, names=["n", "note"]),
        CsvReader(quote=None, delimiter=",", types=str),
        CsvReader(delimiter=";"),
        LinesReader(),
    ],
    ids=str,
)
def test_options_that_move_the_taken_records_are_refused(reader):
    notes = {5: '"a\n9,b"'}
    save("in/a.csv", "n,note\n" + "".join(f"{n},{notes.get(n, 'a')}\n" for n in range(20)))
    files = FileSource("in", CsvReader(multiline=True))
    first = numbers(files, rows=11, segments=1)
    with pytest.raises(ValueError, match=r"a\.csv"):
        load(FileSource("in", reader))
    assert first + numbers(files) == list(range(20))


def test_tonights_file_is_compared_with_those_of_earlier_runs():
    job = FileSource("in") | Select("id", "fee")
    for day, text in enumerate(["id,fee,note\n1,5,a\n", "ID,Fee \n2,6\n", "id,note\n3,b\n"]):
        save(f"in/{day}.csv", text)
        assert load(job) == [{"id": day + 1, "fee": [5, 6, None][day]}]
        os.remove(f"in/{day}.csv")
    save("in/3.csv", "id,charge\n4,7\n")
    with pytest.raises(ValueError, match="lacks the column 'fee'.*its old name"):
        load(job)
    save("in/3.csv", "id,fee\n4,7\n")
    assert load(job) == [{"id": 4, "fee": 7}]


def test_keys_stay_apart_from_those_of_earlier_runs():
    put("in/ver=2.1/a.csv", 1)
    load(FileSource("in"))
    shutil.rmtree("in/ver=2.1")
    put("in/ver=2.10/a.csv", 2)
    with pytest.raises(ValueError, match="'ver' was float, and is now str.*types="):
        load(FileSource("in"))
    assert load(FileSource("in", CsvReader(types={"ver": str}))) == [{"n": 2, "ver": "2.10"}]


@pytest.fixture
def released_checkpoint():
    """By 0.2.0: a.csv and b.csv are read, and of c.csv the rows 4 and 5 and the reject x."""
    fixture = Path(__file__).parent / "fixtures" / "files-0.2.0"
    for at, name in enumerate(["in/a.csv", "in/b.csv", "in/c.csv"]):
        shutil.copyfile(fixture / name, name)
        os.utime(name, ns=(1735689600123456789 + at,) * 2)
    saved = json.loads((fixture / "checkpoint.json").read_text().replace("/srv", os.getcwd()))
    del saved["checksum"]
    saved["checksum"] = zlib.crc32(json.dumps(saved, sort_keys=True).encode())
    save("state/checkpoint.json", json.dumps(saved))


@pytest.mark.filterwarnings("ignore::etlrelay.core.errors.DataWarning")
@pytest.mark.parametrize("moved", ["", "a", "c"])
@pytest.mark.parametrize("executor", [None, Cluster()])
def test_a_position_of_the_release_resumes_exactly(released_checkpoint, moved, executor):
    if moved:
        os.rename(f"in/{moved}.csv", "in/moved.csv")
    save("in/d.csv", 'n,day,fee\n8,20.01.2025,"7,5"\n')
    files = FileSource("in", CsvReader(**OPTIONS["rejecting"]))
    assert load(files, rows=1, segments=1, executor=executor) + load(files) == [
        {"n": 6, "day": "17.01.2025", "fee": "4.000,5"},
        {"n": 7, "day": "19.01.2025", "fee": "6,5"},
        {"n": 8, "day": "20.01.2025", "fee": "7,5"},
    ]
    assert [each["position"] for each in rows_of(FileSource("bad"))] == [6]
    assert load(files) == []
    names = [f"file:{os.path.abspath(path)}" for path in Path("in").iterdir()]
    assert sorted(Store.look_at(Path("state"))[2]) == sorted(["columns", *names])


@pytest.mark.filterwarnings("ignore:.*'code' is kept as text")
@pytest.mark.parametrize("together", [True, False])
def test_a_spelling_carries_over_to_later_files_and_runs(together):
    save("in/a.csv", "day;fee;code\n31/12/2024;1.234,5;01/02/2024\n")
    first = [] if together else load(FileSource("in"))
    save("in/b.csv", "Sales\n\nday;fee;code\n01/02/2025;1.500;31/12/2024\n")
    assert first + load(FileSource("in")) == [
        {"day": date(2024, 12, 31), "fee": 1234.5, "code": "01/02/2024"},
        {"day": date(2025, 2, 1), "fee": 1500, "code": "31/12/2024"},
    ]
    save("in/c.csv", "day;fee;code\n12/31/2025;1;x\n")
    with pytest.raises(ValueError, match=r"c\.csv.*12/31/2025"):
        load(FileSource("in"))
    reader = CsvReader(date_format={"day": "%m/%d/%Y"})
    assert load(FileSource("in", reader)) == [{"day": date(2025, 12, 31), "fee": 1, "code": "x"}]


def test_a_spelling_that_a_half_read_file_showed_holds_for_its_rest_and_the_next():
    save("in/a.csv", "day\n31/12/2024\n01/02/2025\n")
    save("in/b.csv", "day\n01/03/2025\n")
    rows = [row for _ in range(3) for row in load(FileSource("in"), rows=1, segments=1)]
    assert [str(row["day"]) for row in rows] == ["2024-12-31", "2025-02-01", "2025-03-01"]


def test_an_export_is_read_again_whenever_its_bytes_change():
    export = FileSource("in/a.csv", changed="reload")
    for written, loaded in [([1, 2], [1, 2]), ([1, 2], []), ([1, 2, 3], [1, 2, 3]), ([4], [4])]:
        put("in/a.csv", *written)
        assert numbers(export) == loaded
    save("in/a.csv", "n\n5\n6\n7\n")
    assert numbers(export, segments=1) + numbers(export) + numbers(export) == [5, 6, 7]


def test_an_export_that_is_overwritten_while_half_read_or_is_archived_first():
    files = FileSource("in", changed="reload")
    put("in/a.csv", 1, 2, 3)
    assert numbers(files, segments=1) == [1, 2]
    put("in/a.csv", 4, 5, 6)
    with pytest.warns(DataWarning, match="only its first 2 rows"):
        assert numbers(files, segments=1) == [4, 5]
    os.rename("in/a.csv", "in/old.csv")
    put("in/a.csv", 7)
    assert numbers(files) == [6, 7]


def test_a_half_read_file_that_is_gone_may_be_given_up():
    put("in/a.csv", 1, 2, 3)
    put("in/b.csv", 4)
    assert numbers(FileSource("in"), segments=1) == [1, 2]
    os.remove("in/a.csv")
    with pytest.raises(FileNotFoundError, match="allow_gaps=True"):
        load(FileSource("in"))
    assert numbers(FileSource("in", allow_gaps=True)) + numbers(FileSource("in")) == [4]
