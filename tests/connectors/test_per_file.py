import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from etlrelay import (
    Collect,
    CsvReader,
    FileSink,
    FileSource,
    Lookup,
    Rejects,
    SqlSink,
    Tee,
    rows,
    run_per_file,
)
from tests.helpers import Boom, add_pid, rows_of


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(["a.csv", "b.v2.csv.gz", "c.csv"]):
        FileSink(tmp_path / "in" / name).write([{"n": number}])
    return tmp_path


def job(folder, step=None, out="{stem}.parquet"):
    return FileSource(folder / "in/*") | (step or rows(add_pid)) | FileSink(folder / "out" / out)


@pytest.mark.parametrize("pool", [None, "processes", "dask_executor"])
def test_each_file_is_handled_in_a_worker_and_a_failure_names_its_file(folder, pool, request):
    executor = pool and request.getfixturevalue(pool)
    run_per_file(job(folder), executor=executor)
    assert sorted(os.listdir(folder / "out")) == ["a.parquet", "b.v2.parquet", "c.parquet"]
    found = rows_of(FileSource(folder / "out/*"))
    assert [row["n"] for row in found] == [0, 1, 2]
    assert os.getpid() not in {row["pid"] for row in found}

    FileSink(folder / "in/d.csv").write([{"n": -1}])
    with pytest.raises(Boom, match="negative") as caught:
        run_per_file(job(folder), executor=executor, skip_existing=True)
    assert caught.value.__notes__[-1].endswith("d.csv")


def test_skip_existing_resumes(folder):
    FileSink(folder / "out/a.parquet").write([{"n": 99}])
    with ThreadPoolExecutor() as pool:
        run_per_file(job(folder), executor=pool, skip_existing=True)
    assert [row["n"] for row in rows_of(FileSource(folder / "out/*"))] == [99, 1, 2]


def test_side_outputs_are_per_file_too(folder, processes):
    FileSink(folder / "in/d.csv").write([{"n": -1}])
    step = rows(add_pid, rejects=Rejects(FileSink(folder / "bad/{stem}.jsonl")))
    run_per_file(job(folder, step), executor=processes)
    assert [row["item"] for row in rows_of(FileSource(folder / "bad/d.jsonl"))] == [{"n": -1}]


def test_clashes_are_refused_before_any_work(folder):
    for pipeline in (job(folder, out="all.csv"), job(folder, Tee(FileSink(folder / "side.csv")))):
        with pytest.raises(ValueError, match="would both use"):
            run_per_file(pipeline)
    FileSink(folder / "in/a.jsonl").write([{"n": 1}])
    with pytest.raises(ValueError, match=r"a\.csv and .*a\.jsonl would both use"):
        run_per_file(job(folder))
    with pytest.raises(TypeError, match="Collect"):
        run_per_file(job(folder, Tee(Collect())))
    assert not (folder / "out").exists()


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("n\n1\n")
    return FileSource("?.csv")


def test_a_table_that_each_file_would_replace_is_refused(two_files):
    replacing = SqlSink("sqlite:///x.db", "t", mode="replace")
    for job in (two_files | replacing, two_files | Tee(replacing) | FileSink("{stem}.json")):
        with pytest.raises(ValueError, match="only the last file's rows"):
            run_per_file(job)
    assert sorted(os.listdir()) == ["a.csv", "b.csv"]


def test_an_input_is_not_taken_for_its_own_finished_output(two_files):
    with pytest.raises(ValueError, match="a.csv is its own output"):
        run_per_file(two_files | FileSink("{stem}.csv"), skip_existing=True)


def test_stem_is_filled_in_a_lookups_rejects(two_files, tmp_path):
    (tmp_path / "names.csv").write_text("n,name\n1,one\n2\n")
    names = FileSource("names.csv", CsvReader(rejects=Rejects(FileSink("bad/{stem}.jsonl"))))
    with ThreadPoolExecutor(1) as executor:
        run_per_file(two_files | Lookup(names, on="n") | FileSink("{stem}.json"), executor=executor)
    assert sorted(os.listdir("bad")) == ["a.jsonl", "b.jsonl"]


def test_misuses_name_their_fix(two_files):
    with pytest.raises(ValueError, match="only run_per_file"):
        (two_files | FileSink("{stem}.json")).run()
    with pytest.raises(TypeError, match="top of a module"):
        run_per_file(two_files | (lambda batch: batch) | FileSink("{stem}.json"))


@pytest.mark.parametrize("relative", ["{stem}.jsonl", "names.csv"])
def test_a_path_that_means_another_file_to_a_worker_is_refused(relative, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    for name in "a.csv", "names.csv", "elsewhere/names.csv":
        Path(name).write_text("n\n1\n")

    def job(at):
        chain = FileSource("a.csv") | Lookup(FileSource(at("names.csv")), on="n")
        return chain | FileSink(at("{stem}.jsonl"))

    with ProcessPoolExecutor(1, get_context("spawn"), os.chdir, ["elsewhere"]) as pool:
        with pytest.raises(ValueError, match="absolute paths"):
            run_per_file(job(lambda n: n if n == relative else tmp_path / n), executor=pool)
        run_per_file(job(tmp_path.joinpath), executor=pool)
    assert (os.listdir("elsewhere"), Path("a.jsonl").exists()) == (["names.csv"], True)
