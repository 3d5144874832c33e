"""`changed="append"`: files that grow and are rotated."""

import gzip
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import fsspec
import pytest

from etlrelay import (
    CsvReader,
    DataWarning,
    FileSink,
    FileSource,
    FolderSink,
    JsonlReader,
    LinesReader,
    Rejects,
    Select,
)
from etlrelay.connectors.files import logs, rotation
from etlrelay.testing import check_pipeline
from tests.connectors.loading import load, numbers, save
from tests.helpers import rows_of
from tests.long import long_only

pytestmark = pytest.mark.usefixtures("in_a_folder")
EVERY_WAY = pytest.mark.parametrize("path", ["in/app.log", "in/app*", "in"])


def add(text, name="in/app.log"):
    Path(name).parent.mkdir(exist_ok=True)
    with open(name, "a", newline="") as file:
        file.write(text)


def lines(path="in", segments=None, **options):
    return load(FileSource(path, LinesReader(), changed="append", **options), segments=segments)


def by_rename(old, new):
    os.rename(old, new)
    Path(old).touch()


def by_truncating(old, new):
    shutil.copyfile(old, new)
    os.truncate(old, 0)


def compress(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    shutil.copystat(name, f"{name}.gz")
    os.remove(name)


class Writer:
    """A program that logs, with logrotate beside it. `ended` are the records that it has ended."""

    def __init__(self, random, suffix):
        self.random, self.suffix, self.name = random, suffix, f"in/app.{suffix}"
        self.move, self.is_alike = random.choice([by_rename, by_truncating]), random.random() < 0.3
        self.ended, self.rest, self.count, self.generations = [], "", 0, 0
        self.begin()

    def begin(self):
        add("n,note\n" * (self.suffix == "csv"), self.name)
        # Only a rename tells a file that is like the last one from a backup of it.
        self.count = 0 if self.is_alike and self.move is by_rename else self.count

    def write(self, *, whole=True):
        if not self.rest:
            self.count += 1
            form = {"csv": '%d,"a\nb"\r\n', "jsonl": '{"n": %d}\n', "log": "%d\n"}[self.suffix]
            self.rest = form % self.count
        cut = len(self.rest) if whole else self.random.randrange(len(self.rest))
        add(self.rest[:cut], self.name)
        self.rest = self.rest[cut:]
        self.ended += [self.count] * whole

    def rotate(self):
        if self.rest:
            self.write()
        for number in range(self.generations, 0, -1):
            for ending in ("", ".gz"):
                with suppress(FileNotFoundError):
                    os.rename(f"{self.name}.{number}{ending}", f"{self.name}.{number + 1}{ending}")
        self.move(self.name, f"{self.name}.1")
        self.generations += 1
        if not self.is_alike and self.random.random() < 0.5:
            compress(f"{self.name}.1")
        self.begin()

    def tidy(self):
        """Delete all but the latest old file, which are known to be loaded."""
        for path in Path("in").glob("app.*.*"):
            if path.name.split(".")[2] != "1":
                path.unlink()


@pytest.mark.filterwarnings("ignore:.*is not read until it ends")
@pytest.mark.parametrize("seed", range(200 if os.environ.get("ETLRELAY_TEST_LONG") else 27))
def test_each_whole_record_comes_once_however_the_log_grows_and_rotates(seed, monkeypatch):
    random, suffix = Random(seed), ["csv", "jsonl", "log"][seed % 3]
    monkeypatch.setattr(logs, "SPAN_BYTES", random.choice([30, 1000]))
    monkeypatch.setattr(logs, "LEAD_BYTES", random.choice([10, 1000]))
    writer = Writer(random, suffix)
    path = [writer.name, "in/app*", "in"][seed // 3 % 3]
    files = FileSource(path, LinesReader() if suffix == "log" else None, changed="append")
    loaded = load(files)
    for turn in reversed(range(6)):
        time.sleep(0.01)  # the clock of a file system ticks slowly
        for _ in range(random.randrange(9)):
            act = random.random()
            writer.rotate() if act < 0.2 else writer.write(whole=act < 0.85)
        segments = random.choice([None, None, 1, 2]) if turn else None
        loaded += load(files, segments=segments)
        if segments is None:
            found = [int(row) if suffix == "log" else row["n"] for row in loaded]
            assert sorted(found) == sorted(writer.ended)
            writer.tidy()


@EVERY_WAY
@pytest.mark.parametrize("move", [by_rename, by_truncating])
@pytest.mark.parametrize("name", ["app.log.1", "app.log-20250131", "app-2025-01-31.log"])
def test_the_rest_of_a_rotated_log_comes_before_the_new_one(path, move, name):
    add("a\nb")
    assert lines(path) == ["a"]
    add("c\n")
    move("in/app.log", f"in/{name}")
    add("d\ne\nf\ng\n")
    assert lines(path) == ["bc", "d", "e", "f", "g"]
    add("late\n", f"in/{name}")
    compress(f"in/{name}")
    assert lines(path) + lines(path) == ["late"]


def test_a_named_log_brings_neither_its_past_nor_its_neighbours():
    add("old\n", "in/app.log.1")
    add("a\n")
    assert lines("in/app.log") == ["a"]
    add("other\n", "in/app-2.log")
    os.rename("in/app.log.1", "in/app.log.2")
    add("b\n")
    by_rename("in/app.log", "in/any name")
    assert lines("in/app.log") == ["b"]


def test_files_that_start_alike_are_two_and_a_link_is_no_third():
    add("a\n", "in/mon.log")
    os.symlink("mon.log", "in/current.log")
    assert lines() == ["a"]
    add("a\nb\n", "in/tue.log")
    assert lines() == ["a", "b"]
    os.remove("in/tue.log")
    add("a\nb\nc\n", "in/wed.log")
    assert lines() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"copies": "skip"}, ["b"]), ({"copies": "load", "allow_gaps": True}, ["a", "b"])],
)
def test_a_log_that_is_replaced_by_one_that_starts_alike_may_be_either(options, expected):
    add("a\n")
    lines()
    add("a\nb\n", "in/.new")
    os.replace("in/.new", "in/app.log")
    with pytest.raises(ValueError, match="copies='skip'"):
        lines()
    assert lines(**options) == expected


@EVERY_WAY
@pytest.mark.parametrize("move", [by_rename, by_truncating])
@pytest.mark.parametrize("is_found", [True, False])
def test_a_log_that_is_rotated_out_of_sight_is_an_error_with_two_ways_on(path, move, is_found):
    add("a\n")
    lines(path)
    add("b\n")
    move("in/app.log", "elsewhere")
    add("c\nd\n")
    for _ in range(2):
        with pytest.raises(ValueError, match=r"may be lost.* as app\.log\.1.*allow_gaps=True"):
            lines(path)
    if is_found:
        shutil.copyfile("elsewhere", "in/app.log.1")
    assert lines(path, allow_gaps=not is_found) + lines(path) == ["b"] * is_found + ["c", "d"]


def test_a_log_that_is_gone_before_its_end_is_an_error():
    add("a\nb\nc\n")
    assert lines(segments=1) == ["a", "b"]
    os.remove("in/app.log")
    with pytest.raises(ValueError, match="is gone, and was not read to its end"):
        lines()


def test_a_line_that_rotation_cut_in_two():
    add("a\n")
    lines()
    add("ha")
    by_truncating("in/app.log", "in/app.log.1")
    add("lf\nb\n")
    with pytest.raises(ValueError, match=r"emptied within a line.*end of in/app\.log\.1"):
        lines()
    add("lf\n", "in/app.log.1")
    save("in/app.log", "b\nno end")
    assert lines() == ["half", "b"]
    by_rename("in/app.log", "in/app.log.2")
    with pytest.warns(DataWarning, match=r"app\.log\.2: the record at line 2 is not read"):
        assert lines() == []


def test_a_look_in_the_middle_of_a_rotation_reads_no_copy():
    add("a\nb\n")
    lines()
    add("c\n")
    for part in ("a\n", "b\nc\n"):
        add(part, "in/app.log.1")
        assert lines() == ["c"] * (part == "a\n")
    os.truncate("in/app.log", 0)
    packed = gzip.compress(b"a\nb\nc\n")
    for size in (12, len(packed)):
        Path("in/app.log.1.gz").write_bytes(packed[:size])
        assert lines() == []
    os.remove("in/app.log.1")
    add("d\n")
    assert lines() == ["d"]


@pytest.mark.parametrize("move", [by_rename, by_truncating])
@pytest.mark.parametrize("opening", range(3))
def test_a_rotation_in_the_middle_of_a_look(move, opening, monkeypatch):
    add("a\n")
    lines()
    add("b\n")
    real, count = rotation.Look.open, iter(range(1000))

    def rotating(look):
        if next(count) == opening:
            move("in/app.log", "in/app.log.1")
            add("c\nd\ne\n")
        return real(look)

    monkeypatch.setattr(rotation.Look, "open", rotating)
    assert lines() + lines() == ["b", "c", "d", "e"]


def test_a_run_parses_only_the_start_and_what_is_new_and_counts_the_files_lines():
    sizes = []

    class Measuring(CsvReader):
        def read_tables(self, stream, reading):
            sizes.append(len(stream.getvalue()))
            return super().read_tables(stream, reading)

    bad = Rejects(FolderSink("bad", mode="append"))
    add("Readings\n\nn;day\nx;\n" + "1;31.12.2024\n" * 30_000)
    files = FileSource("in", Measuring(types={"n": int}, rejects=bad), changed="append")
    assert len(load(files, rows=None)) == 30_000
    sizes.clear()
    add("y;\n2;01.02.2025\n")
    assert [(row["n"], str(row["day"])) for row in load(files)] == [(2, "2025-02-01")]
    assert max(sizes) < 70_000
    assert [each["position"] for each in rows_of(FileSource("bad"))] == [4, 30_005]
    add("z;\n")
    with pytest.raises(ValueError, match=r"app\.log, line 30007"):
        load(FileSource("in", CsvReader(types={"n": int}), changed="append"))


def test_later_lines_of_json_may_have_other_keys():
    job = FileSource("in", JsonlReader(), changed="append") | Select("n")
    add('{"n": 1}\n')
    load(job)
    add('{"other": 1}\n')
    assert load(job) == [{"n": None}]


@pytest.mark.parametrize("segments", [1, None])
@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_file_that_turns_out_to_be_a_log_goes_on_from_where_it_was(segments, ending):
    add(f"n\n1\n2\n3{ending}", "in/a.csv")
    FileSink("in/0.csv.gz").write([{"n": 0}])
    first = numbers(FileSource("in"), segments=segments)
    add("\n4\n".removeprefix(ending), "in/a.csv")
    with pytest.raises(ValueError, match="changed='append'"):
        load(FileSource("in"))
    assert first + numbers(FileSource("in", changed="append")) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="has read its files as logs"):
        load(FileSource("in", changed="reload"))


def test_a_last_line_that_was_taken_whole_may_not_grow():
    add("n\n1", "in/a.csv")
    load(FileSource("in"))
    add("2\n", "in/a.csv")
    with pytest.raises(ValueError, match="has changed"):
        load(FileSource("in", changed="append"))


def test_in_a_store():
    store, root = fsspec.filesystem("memory"), os.getcwd()
    for files, new in [
        ({"app.log": b"a\nb"}, ["a"]),
        ({"app.log": b"a\nb\n"}, ["b"]),
        ({"app.log.1": b"a\nb\nc\n", "app.log": b"d\n"}, ["c", "d"]),
    ]:
        store.pipe({f"{root}/{name}": data for name, data in files.items()})
        assert lines(root, filesystem=store) == new
    store.pipe(f"{root}/app.log", b"e\nf\n")
    with pytest.raises(ValueError, match="may be lost"):
        lines(root, filesystem=store)


def test_what_is_no_log_is_refused(monkeypatch):
    FileSink("a.parquet").write([{"n": 1}])
    Path("b.csv").write_text("n\n1\n", "utf-16")
    save("c.csv", 'n\n1\n"' + "2\n" * 50)
    monkeypatch.setattr(logs, "SPAN_BYTES", 50)
    for name, words in [
        ("a.parquet", "not made of lines"),
        ("b.csv", "UTF-16"),
        ("c.csv", "line 3"),
    ]:
        with pytest.raises(ValueError, match=words):
            rows_of(FileSource(name, changed="append"))
    with pytest.raises(ValueError, match="changed must be"):
        FileSource("a.csv", changed="grow")


@long_only
def test_killed_at_each_step_in_a_rotated_log_with_a_title_and_rejects():
    save("in/app.csv.1", "Sales\n\nn,day\n1,31/12/2024\nx,\n2,01/02/2025\n3,\n")
    compress("in/app.csv.1")
    save("in/app.csv", "N,Day\ny,\n4,01/03/2025\n5,\n6,0")
    inputs = os.path.abspath("in")

    def build(folder):
        bad = Rejects(FolderSink(folder / "bad", mode="append"))
        files = FileSource(inputs, CsvReader(types={"n": int}, rejects=bad), changed="append")
        return files | FolderSink(folder / "out", mode="append")

    def read_back(folder):
        rows, bad = rows_of(FileSource(folder / "out")), FileSource(folder / "bad")
        assert sorted(row["n"] for row in rows) == [1, 2, 3, 4, 5]
        return {"rows": rows, "bad": rows_of(bad | Select("position"))}

    check_pipeline(build, read_back, rows=2)
