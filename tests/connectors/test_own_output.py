"""A source that lists what its own run writes."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest

from etlrelay import (
    Checkpoint,
    Concat,
    CsvReader,
    CsvWriter,
    Derive,
    FileSink,
    FileSource,
    FolderSink,
    Join,
    Prefetch,
    Rejects,
    Tee,
    Where,
    col,
    run_per_file,
)
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


def put(name, *numbers, **options):
    FileSink(name, **options).write([{"n": n} for n in numbers])


def numbers(path, **options):
    return sorted(row["n"] for row in rows_of(FileSource(path, **options)))


@pytest.mark.parametrize("path", ["in", "in/**/*", ["in/*.*", "in/x"]], ids=str)
@pytest.mark.parametrize(
    "output",
    [FileSink("in/all.csv"), FileSink("./in/x/../all.parquet"), FolderSink("in/all")],
    ids=str,
)
@pytest.mark.parametrize("is_side", [False, True])
def test_the_output_is_left_out(path, output, is_side):
    put("in/a.csv", 1)
    put("in/x/b.csv", 2)
    files = FileSource(path)
    job = files | Tee(output) | FileSink("out.csv") if is_side else files | Prefetch(2) | output
    job.run()
    job.run()
    assert numbers(output._path) == [1, 2]


def test_it_is_left_out_of_a_source_within_another_and_of_a_link():
    put("in/a.csv", 1)
    os.symlink("in", "link")
    job = Concat(FileSource("in/*.csv"), FileSource("link")) | FileSink("in/all.csv")
    job.run()
    job.run()
    assert numbers("in/all.csv") == [1, 1]


@pytest.mark.parametrize("bad", [FileSink("in/bad.csv"), FolderSink("in/bad", mode="append")])
def test_rejects_are_not_read_even_if_nothing_else_is_there(bad):
    put("in/a.csv", "1", "x")
    files = FileSource("in", CsvReader(types={"n": int}, rejects=Rejects(bad)))
    assert rows_of(files) == rows_of(files) == [{"n": 1}]
    os.remove("in/a.csv")
    assert rows_of(files) == []


@pytest.mark.parametrize("path", ["in", "in/**/*.csv"])
@pytest.mark.parametrize("output", ["in/out", "in"])
def test_a_checkpoint_does_not_read_what_it_has_appended(path, output):
    job = (
        FileSource(path) | Derive(n=col("n") * 10) | FolderSink(output, CsvWriter(), mode="append")
    )
    for n in (1, 2):
        FolderSink("in", CsvWriter(), mode="append").write([{"n": n}])
        job.run(checkpoint=Checkpoint("state", rows=1))
    assert numbers("in") == [1, 2, 10, 20]


def test_appending_to_the_folder_that_is_read():
    put("in/a.parquet", 1)
    job = FileSource("in") | Derive(n=col("n") * 10) | FolderSink("in", mode="append")
    job.run()
    job.run()
    assert numbers("in") == [1, 10, 10]
    os.remove("in/a.parquet")
    with pytest.raises(ValueError, match="add its own rows again.*a list of the files"):
        job.run()
    (FileSource(Path("in").glob("*.parquet")) | FolderSink("in", mode="append")).run()
    assert numbers("in") == [10] * 4


def test_a_join_sees_all_of_the_folder_that_the_run_appends_to():
    FolderSink("lake").write([{"n": 1}])
    put("new.csv", 1, 2)
    new = FileSource("new.csv") | Join(FileSource("lake"), on="n", how="anti")
    (new | FolderSink("lake", mode="append")).run()
    assert numbers("lake") == [1, 2]


@pytest.mark.parametrize("path", ["in/a.csv", "in/*.csv", "in"])
def test_a_file_is_rewritten_in_place(path):
    put("in/a.csv", 1, 2)
    (FileSource(path) | Where(col("n") > 1) | FileSink("in/a.csv")).run()
    assert numbers("in") == [2]


@pytest.mark.parametrize(
    ("path", "output", "expected"),
    [
        ("t", FolderSink("t", partition_by="k"), [12, 13]),
        ("t/*/*.parquet", FolderSink("t", partition_by="k"), [12, 13]),
        ("t", FolderSink("t/k=1", mode="replace"), [3, 12]),
    ],
)
def test_a_folder_or_one_of_its_partitions_is_rewritten_in_place(path, output, expected):
    FolderSink("t", partition_by="k").write([{"k": 1, "n": 2}, {"k": 2, "n": 3}])
    files = FileSource(path) if output._keys else FileSource(path) | Where(col("k") == 1)
    (files | Derive(n=col("n") + 10) | output).run()
    assert numbers("t") == expected


def test_in_a_store_but_not_for_the_same_path_in_another():
    store, folder = fsspec.filesystem("memory"), os.getcwd()
    put(f"{folder}/a.csv", 1, filesystem=store)
    files = FileSource(folder, filesystem=store)
    for _ in range(2):
        (files | FileSink(f"{folder}/all.csv", filesystem=store)).run()
    (files | FileSink(f"{folder}/all.csv")).run()
    assert numbers("all.csv") == [1, 1]


def test_under_run_per_file():
    put("in/a.csv", 1)
    with ThreadPoolExecutor(1) as executor:
        for _ in range(2):
            job = FileSource("in") | FolderSink("in/out", CsvWriter(), mode="append")
            run_per_file(job, executor=executor)
    assert numbers("in/out") == [1, 1]
