import os
import zipfile
from pathlib import Path

import pytest

from etlrelay import CsvReader, FileSink, FileSource, run_per_file
from tests.connectors.loading import load, numbers, save
from tests.executors.pools import Cluster
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


def pack(name, files, method=zipfile.ZIP_DEFLATED):
    Path(name).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(name, "w", method) as archive:
        for path, data in files.items():
            archive.writestr(path, data)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx"])
def test_a_zip_reads_as_its_folder_does(suffix):
    names = [f"k=1/a.{suffix}", f"k=2/b.{suffix}"]
    for n, name in enumerate(names):
        FileSink(f"t/{name}").write([{"n": n}])
    first, second = (Path("t", name).read_bytes() for name in names)
    junk = {f"__MACOSX/k=1/._a.{suffix}": "\0", f"__MACOSX/c.{suffix}": "\0", ".DS_Store": "\0"}
    pack("T.ZIP", {names[1].replace("/", "\\"): second, f"./{names[0]}": first, "k=1/": "", **junk})
    expected = [{"n": 0, "k": 1}, {"n": 1, "k": 2}]
    assert rows_of(FileSource("T.ZIP")) == rows_of(FileSource("t")) == expected
    assert rows_of(FileSource("T.ZIP", path_column="p"))[0]["p"] == f"T.ZIP/{names[0]}"


@pytest.mark.parametrize("reader", [None, CsvReader()])
@pytest.mark.parametrize("path", ["in", "in/*", ["in/a.zip", "in/b.csv", "in/c.zip"]], ids=str)
def test_zips_among_other_files(path, reader):
    pack("in/a.zip", {"x.csv": "n\n1\n", "y.csv": "n\n2\n"})
    save("in/b.csv", "n\n3\n")
    pack("in/c.zip", {})
    assert rows_of(FileSource(path, reader)) == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_a_zip_resumes_and_may_be_moved_or_added_to():
    pack("in/mon.zip", {"a.csv": "n\n1\n2\n3\n", "same.csv": "n\n0\n"})
    assert numbers(FileSource("in"), segments=1) == [1, 2]
    os.rename("in/mon.zip", "in/old.zip")
    assert numbers(FileSource("in")) == [3, 0]
    with zipfile.ZipFile("in/old.zip", "a") as archive:
        archive.writestr("b.csv", "n\n4\n")
    assert numbers(FileSource("in")) == [4]
    os.remove("in/old.zip")
    pack("in/tue.zip", {"same.csv": "n\n0\n"})
    assert numbers(FileSource("in")) == [0]
    pack("in/tue.zip", {"same.csv": "n\n9\n"})
    with pytest.raises(ValueError, match=r"tue\.zip/same\.csv has changed"):
        load(FileSource("in"))
    assert numbers(FileSource("in", changed="reload")) == [9]


def test_each_file_of_a_zip_may_have_its_own_run():
    pack("a.zip", {"x.csv": "n\n1\n", "y.csv": "n\n2\n"})
    run_per_file(FileSource("a.zip") | FileSink("out/{stem}.jsonl"), executor=Cluster())
    assert rows_of(FileSource("out/y.jsonl")) == [{"n": 2}]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.csv": "n\n1\n", "b.jsonl": "{}"}, "more than one format.*Unpack it first"),
        ({"a.csv": "n\n1\n", "b.zip": "x"}, r"holds b\.zip, which may be data"),
        ({"a.csv": "n\n1\n", "./a.csv": "n\n2\n"}, r"two files named a\.csv"),
        ({"t/a.parquet": "", "t/_delta_log/0.json": "{}"}, "holds a Delta table"),
    ],
)
def test_a_zip_whose_rows_are_in_doubt_is_refused(files, words):
    pack("a.zip", files)
    with pytest.raises(ValueError, match=words):
        rows_of(FileSource("a.zip"))


def in_the_directory(at, new):
    """Overwrites a field of the first entry of the zip's directory."""

    def edit(data):
        start = data.index(b"PK\x01\x02") + at
        return data[:start] + new + data[start + len(new) :]

    return edit


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (lambda data: data[:-30], OSError, "cut short or damaged"),
        (lambda data: data.replace(b"123", b"124"), OSError, "cut short or damaged"),
        (in_the_directory(8, b"\1"), ValueError, "has a password"),
        (in_the_directory(10, b"\x09"), ValueError, "cannot be unpacked here"),
        (in_the_directory(24, (2**30 + 1).to_bytes(4, "little")), ValueError, "over 1 GiB"),
        (in_the_directory(24, (4).to_bytes(4, "little")), OSError, "cut short or damaged"),
    ],
)
def test_a_zip_that_is_damaged_locked_or_too_large(edit, kind, words):
    pack("a.zip", {"a.csv": "n\n123\n"}, zipfile.ZIP_STORED)
    Path("a.zip").write_bytes(edit(Path("a.zip").read_bytes()))
    with pytest.raises(kind, match=rf"a\.zip.*{words}"):
        rows_of(FileSource("a.zip"))
