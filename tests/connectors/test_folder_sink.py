import os
import random
import tempfile
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import fsspec
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    ArrowWriter,
    Batch,
    Cast,
    Checkpoint,
    CsvWriter,
    Derive,
    FileSink,
    FileSource,
    FolderSink,
    JsonlWriter,
    ParquetWriter,
    Tee,
    col,
    run_per_file,
    source,
)
from etlrelay.connectors.folders import layout, partitions
from etlrelay.ext import conform
from etlrelay.formats.contract import ItemWriter
from etlrelay.tables.values.widening import gather
from tests.helpers import Boom, Tracked, rows_of, run_python
from tests.values import flat_types, plain_names, searching, tables

ROWS = [{"k": "a", "n": 1}, {"k": "b", "n": 2}, {"k": "a", "n": 3}]
ODD_KEYS = [None, "", "a/b", "..", "../../x", "/", "a\\b", "a=b", "50%", "%2F", " ", "é\n", "NA"]


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


def read(path, **options):
    return by_n(rows_of(FileSource(path, **options)))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def read_by_others(folder):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    query = "SELECT * FROM read_parquet(?, hive_partitioning = true)"
    result = connection.execute(query, [f"{folder}/**/*.parquet"])
    names = [column[0] for column in result.description]
    yield by_n(dict(zip(names, row, strict=True)) for row in result.fetchall())
    yield by_n(pl.read_parquet(folder, hive_partitioning=True).to_dicts())
    yield by_n(
        pq.read_table(folder, partitioning=pa.dataset.partitioning(flavor="hive")).to_pylist()
    )


@pytest.fixture(params=["local", "s3", "memory"])
def where(request, tmp_path):
    """A path, and the options that go with it."""
    if request.param == "local":
        return str(tmp_path / "new [1]" / "out"), {}
    if request.param == "memory":
        return f"/{uuid.uuid4().hex}/out", {"filesystem": fsspec.filesystem("memory")}
    s3 = request.getfixturevalue("s3")
    s3.create_dir(bucket := uuid.uuid4().hex)
    return f"{bucket}/out", {"filesystem": s3}


def test_the_three_modes(where):
    path, options = where

    def write(rows, mode):
        FolderSink(path, partition_by="k", mode=mode, **options).write(rows)
        return [(row["k"], row["n"]) for row in read(path, **options)]

    assert write(ROWS, "replace") == [("a", 1), ("b", 2), ("a", 3)]
    assert write([{"k": "b", "n": 4}], "append") == [("a", 1), ("b", 2), ("a", 3), ("b", 4)]
    assert write([{"k": "b", "n": 5}], "replace_partitions") == [("a", 1), ("a", 3), ("b", 5)]
    assert write([], "replace_partitions") == write([], "append") == [("a", 1), ("a", 3), ("b", 5)]
    with pytest.raises(Boom):
        write(Tracked([Batch.from_rows(ROWS)], Boom()).read(), "replace")
    assert read(path, **options)[-1] == {"k": "b", "n": 5}
    assert write([{"k": "c", "n": 6}], "replace") == [("c", 6)]
    assert write([], "replace") == []


def test_odd_keys_stay_inside_and_every_reader_gets_them_back(tmp_path):
    rows = [{"my kéy": key, "n": n} for n, key in enumerate(ODD_KEYS)]
    FolderSink(tmp_path / "out", partition_by=["my kéy"]).write(rows)
    assert os.listdir(tmp_path) == ["out"]
    assert {(name.count("/"), name[-8:]) for name in files_in(tmp_path)} == {(2, ".parquet")}
    assert read(tmp_path / "out") == rows
    assert list(read_by_others(tmp_path / "out")) == [rows] * 3


KEYS = [
    pa.array(["007", "1", None]),
    pa.array(["1", "2", "3"], pa.large_string()),
    pa.array(["NULL", "1.10", "a."]),
    pa.array(["1", "2", None]).dictionary_encode(),
    pa.array([1, -2, None], pa.int8()),
    pa.array([2**64 - 1, 0, 1], pa.uint64()),
    pa.array([0.1, float("inf"), 1e300]),
    pa.array([0.1, float("nan"), 2], pa.float32()),
    pa.array([True, False, None]),
    pa.array([Decimal("1.50"), Decimal("-0.01"), None], pa.decimal128(9, 2)),
    pa.array([date(2024, 1, 2), date(1, 1, 1), None]),
    pa.array([date(2024, 1, 2), date(1970, 1, 1), None], pa.date64()),
    pa.array([datetime(2024, 1, 2, 3, tzinfo=UTC)] * 3, pa.timestamp("s", "Europe/Paris")),
    pa.array([1, 10**18 + 1, None], pa.timestamp("ns")),
    pa.array([time(1, 2, 3), time(), None], pa.time32("s")),
    pa.array([timedelta(seconds=-3), timedelta(0), None]),
    pa.array([b"\xff/", b"", None]),
    pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
    pa.nulls(3),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: str(key.type))
def test_parquet_reads_back_with_the_same_types_and_order(tmp_path, key):
    table = pa.table({"k": key, "n": [0, 1, 2], "j": ["1", "1", "1"], "same": key})
    FolderSink(tmp_path, partition_by=["j", "k"]).write([table])
    back = gather(FileSource(tmp_path))
    assert Batch(back.sort_by("n")) == Batch(table)
    assert not back.schema.metadata


@pytest.mark.parametrize(
    ("writer", "suffix"),
    [
        (CsvWriter(), ".csv"),
        (CsvWriter(delimiter="\t", schema={"k": str, "n": int}), ".tsv"),
        (JsonlWriter(), ".jsonl"),
        (ArrowWriter(), ".arrow"),
        (ParquetWriter(schema={"n": int}, compression="zstd"), ".parquet"),
    ],
)
def test_other_writers(tmp_path, writer, suffix):
    for _ in range(2):
        FolderSink(tmp_path, writer, partition_by="k").write(ROWS)
    assert [os.path.splitext(name)[1] for name in files_in(tmp_path)] == [suffix] * 2
    assert read(tmp_path) == ROWS


@pytest.mark.parametrize("held_bytes", [1, 3000, 10**9])
def test_each_partition_gets_one_file_with_the_last_schema(tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(partitions, "_HELD_BYTES", held_bytes)
    pick = random.Random(1).choice
    rows = [{"a": pick([1, 2, None]), "b": pick("xy"), "n": n} for n in range(600)]
    rows.append({"a": 2.5, "b": "x", "n": 600, "late": "z"})
    batches = [Batch.from_rows(rows[at : at + 2]) for at in range(0, len(rows), 2)]
    FolderSink(tmp_path, partition_by=["a", "b"]).write(batches)
    assert len(files_in(tmp_path)) == 7
    assert read(tmp_path) == [{"late": None, **row} for row in rows]
    assert len({pq.read_schema(path).to_string() for path in tmp_path.rglob("*.parquet")}) == 1
    in_one = rows_of(FileSource(tmp_path / "a=1.0/b=x"))
    assert in_one == by_n(in_one)


@pytest.mark.parametrize("batches", [[[0], [1], [2], [3], [4]], [[0, 1, 2, 3, 4]]])
def test_a_large_partition_is_split_in_order(tmp_path, monkeypatch, batches):
    monkeypatch.setattr(partitions, "_HELD_BYTES", 1)
    monkeypatch.setattr(partitions, "_BATCH_BYTES", 8)
    monkeypatch.setattr(layout, "_FILE_BYTES", 16)
    FolderSink(tmp_path).write(pa.table({"n": numbers}) for numbers in batches)
    assert len(files_in(tmp_path)) == 3
    assert rows_of(FileSource(tmp_path)) == [{"n": n} for n in range(5)]


def test_many_keys_need_few_descriptors_and_little_memory(tmp_path):
    code = """
        import resource, pyarrow as pa
        from etlrelay import FolderSink
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        keys = pa.array([n * 7 % 100 for n in range(30_000)])
        batches = (pa.table({"k": keys, "v": pa.repeat("x" * 200, 30_000)}) for _ in range(50))
        FolderSink("out", partition_by="k").write(batches)
        assert pa.default_memory_pool().max_memory() < 160 << 20  # of 300 MiB
    """
    assert run_python(code, cwd=tmp_path).stderr == ""
    assert len(files_in(tmp_path / "out")) == 100
    assert sum(map(len, FileSource(tmp_path / "out"))) == 1_500_000


@pytest.mark.parametrize("mode", ["replace", "replace_partitions"])
@pytest.mark.parametrize("name", ["k=a/notes.txt", "k=a/x.csv", "k=a/deep/x"])
def test_a_folder_with_other_files_is_not_replaced(tmp_path, mode, name):
    FolderSink(tmp_path, partition_by="k").write(ROWS)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        FolderSink(tmp_path, partition_by="k", mode=mode).write(ROWS)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("mode", ["replace", "replace_partitions"])
def test_nothing_is_deleted_through_a_link(tmp_path, mode):
    FileSink(tmp_path / "elsewhere/a.parquet").write([{"n": 0}])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/k=a").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileExistsError, match="k=a"):
        FolderSink(tmp_path / "out", partition_by="k", mode=mode).write(ROWS)
    assert files_in(tmp_path / "elsewhere") == ["a.parquet"]


def test_hidden_files_stay_and_emptied_folders_go(tmp_path):
    for name in ("_SUCCESS", ".keep/x.parquet", "k=old/x.snappy.parquet"):
        FileSink(tmp_path / name, ParquetWriter()).write([{"n": 0}])
    FolderSink(tmp_path, partition_by="k", mode="replace").write(ROWS)
    assert sorted(os.listdir(tmp_path)) == [".keep", "_SUCCESS", "k=a", "k=b"]


@pytest.mark.parametrize(
    ("text", "key"),
    [("a b", "a b"), ("1", 1.0), ("2024-01-02 03%3A00%3A00", datetime(2024, 1, 2, 3))],
)
def test_a_partition_is_replaced_however_it_was_spelled(tmp_path, text, key):
    FileSink(tmp_path / f"k={text}/x.parquet").write([{"n": 0}])
    FolderSink(tmp_path, partition_by="k", mode="replace_partitions").write([{"k": key, "n": 1}])
    assert read(tmp_path) == [{"k": key, "n": 1}]


def test_a_key_that_was_only_null_takes_the_type_of_later_ones(tmp_path):
    rows = [{"k": None, "n": 1}, {"k": "true", "n": 2}]
    for row in rows:
        FolderSink(tmp_path, partition_by="k", mode="append").write([row])
    assert read(tmp_path) == rows


def test_items_that_are_not_tables_go_to_text_files(tmp_path):
    class Words(ItemWriter):
        def write(self, items, stream):
            stream.write(" ".join(items).encode())

    for words in (["a", "b"], [], ["c"]):
        FolderSink(tmp_path, Words(), mode="append").write(words)
    assert [path.read_text() for path in sorted(tmp_path.glob("*.txt"))] == ["a b", "c"]


@pytest.mark.parametrize("mode", ["append", "replace_partitions"])
def test_new_files_must_fit_those_that_stay(tmp_path, mode):
    def write(row, writer=None, partition_by="k"):
        FolderSink(tmp_path, writer, partition_by=partition_by, mode=mode).write([row])

    write({"k": "a", "n": 1, "s": "x"})
    with pytest.raises(ValueError, match="column 's' was str, and is now int.*Cast"):
        write({"k": "b", "n": 2, "s": 5})
    with pytest.raises(ValueError, match=r"Pass partition_by=\['k'\]"):
        write({"k": "b", "n": 2}, partition_by=())
    with pytest.raises(ValueError, match="could not be read"):
        write({"k": "b", "n": 2}, CsvWriter())
    write({"k": "0", "n": 2, "s": None})
    rows = [{"k": "a", "n": 1, "s": "x"}, {"k": "0", "n": 2, "s": None}]
    assert list(read_by_others(tmp_path)) == [rows] * 3


def test_no_rows_keep_their_columns_and_a_failure_makes_no_folder(tmp_path):
    empty = pa.table({"n": pa.array([], pa.int8())})
    FolderSink(tmp_path / "a").write([empty])
    assert list(FileSource(tmp_path / "a")) == [Batch(empty)]
    with pytest.raises(ValueError, match="over 255 bytes"):
        FolderSink(tmp_path / "b", partition_by="k").write([{"k": "x" * 254, "n": 1}])
    with pytest.raises(OSError, match="No space"):
        (source(ROWS) | Tee(FolderSink(tmp_path / "c")) | FileSink("/dev/full", CsvWriter())).run()
    assert os.listdir(tmp_path) == ["a"]


def test_a_folder_may_be_its_own_input(tmp_path):
    folder = FolderSink(tmp_path, partition_by="k")
    folder.write(ROWS)
    (FileSource(tmp_path) | Derive(n=col("n") * 2) | folder).run()
    assert [row["n"] for row in read(tmp_path)] == [2, 4, 6]


def test_two_sinks_of_a_run_may_append_but_not_replace(tmp_path):
    append = FolderSink(tmp_path, mode="append")
    (source(ROWS) | Tee(FolderSink(tmp_path, mode="append")) | append).run()
    with pytest.raises(ValueError, match="two sinks"):
        (source(ROWS) | Tee(FolderSink(tmp_path)) | append).run()
    assert read(tmp_path) == by_n(ROWS * 2)


@pytest.mark.parametrize("pool", ["processes", "dask_executor"])
def test_workers_append_side_by_side(tmp_path, pool, request):
    rows = [{"zip": code, "k": n % 3, "n": n} for n, code in enumerate(["01", *"2345"] * 3)]
    FolderSink(tmp_path / "in", CsvWriter(), partition_by="zip").write(rows)
    job = FileSource(tmp_path / "in") | FolderSink(
        tmp_path / "out", partition_by="k", mode="append"
    )
    run_per_file(job, executor=request.getfixturevalue(pool))
    assert read(tmp_path / "out") == rows
    assert sorted(os.listdir(tmp_path / "out")) == ["k=0", "k=1", "k=2"]


def test_each_input_may_replace_only_a_folder_of_its_own(tmp_path, processes):
    for name in "ab":
        FileSink(tmp_path / f"{name}.csv").write(ROWS)
    inputs = FileSource(tmp_path / "*.csv")
    with pytest.raises(ValueError, match="only the last file's rows"):
        run_per_file(inputs | FolderSink(tmp_path / "out"), executor=processes)
    run_per_file(inputs | FolderSink(tmp_path / "out/{stem}"), executor=processes)
    assert read(tmp_path / "out/a") == read(tmp_path / "out/b") == ROWS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "overwrite"}, "replace, append, replace_partitions"),
        ({"partition_by": ["_k"]}, "Rename the column"),
        ({"partition_by": ".k"}, "Rename the column"),
        ({"partition_by": ["k", "k"]}, "twice"),
        ({"partition_by": col("k")}, "names of columns"),
        ({"partition_by": "kk"}, "no column 'kk'. Did you mean 'k'"),
        ({"partition_by": ["k", "tags"]}, "every column"),
        ({"partition_by": "tags"}, "cannot name a folder"),
        ({"writer": type("Own", (), {"write": print})()}, "register_format"),
    ],
)
def test_misuses_name_their_fix(tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FolderSink(tmp_path / "out", **options).write([{"k": "a", "tags": [1]}])
    assert os.listdir(tmp_path) == []


def test_a_file_is_no_folder_and_a_template_is_no_partitioning(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(NotADirectoryError, match="FileSink"):
        FolderSink(tmp_path / "a").write(ROWS)
    with pytest.warns(UserWarning, match=r"FolderSink\(folder, partition_by=\['month'\]\)"):
        FileSink("out/month={month}/x.csv")


@pytest.mark.parametrize("inner", [FileSink, FolderSink])
@pytest.mark.parametrize("in_store", [False, True])
def test_an_output_inside_the_folder_that_is_replaced_is_refused(tmp_path, inner, in_store):
    store = {"filesystem": fsspec.filesystem("memory")} if in_store else {}
    outer, inside = (
        FolderSink(f"{tmp_path}/t/", **store),
        inner(tmp_path / "t/k/a.parquet", **store),
    )
    for side, main in [(outer, inside), (inside, outer)]:
        with pytest.raises(ValueError, match="one of them replaces"):
            (source(ROWS) | Tee(side) | main).run()
    (source(ROWS) | Tee(inner(tmp_path / "t/_k/a.parquet", **store)) | outer).run()
    assert read(tmp_path / "t", **store) == read(tmp_path / "t/_k/a.parquet", **store) == ROWS


def test_the_lock_file_of_an_open_workbook_is_passed_over(tmp_path):
    FileSink(tmp_path / "a.xlsx").write(ROWS)
    (tmp_path / "~$a.xlsx").write_bytes(b"\x03Ann")
    assert read(tmp_path) == read(tmp_path / "*.xlsx") == ROWS


def test_someone_elses_files_are_replaced_only_if_the_mode_says_so(tmp_path):
    FileSink(tmp_path / "theirs.parquet").write(ROWS)
    with pytest.raises(FileExistsError, match="no FolderSink wrote. Pass mode='replace'"):
        FolderSink(tmp_path).write([{"n": 8}])
    assert read(tmp_path) == ROWS
    FolderSink(tmp_path, mode="replace").write([{"n": 8}])
    FolderSink(tmp_path).write([{"n": 9}])
    assert read(tmp_path) == [{"n": 9}]


@pytest.mark.parametrize("log", ["_delta_log/00.json", "metadata/v1.metadata.json"])
@pytest.mark.parametrize(
    ("inner", "mode"),
    [("t", "replace"), ("t", "append"), ("t/data/k=a", "replace"), ("", "replace")],
)
def test_a_table_with_a_log_is_left_alone(tmp_path, log, inner, mode):
    FileSink(tmp_path / "t/data/k=a/x.parquet").write([{"n": 0}])
    FileSink(tmp_path / "t" / log).write([{}, {"a": 1}])
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match="/t is an? (Delta|Iceberg) table"):
        FolderSink(tmp_path / inner, mode=mode).write([{"n": 1}])
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(("kind", "name"), [(FolderSink, "out"), (FileSink, "out.parquet")])
def test_a_blank_csv_empties_nothing_and_a_header_alone_does(tmp_path, kind, name):
    (tmp_path / "in.csv").touch()
    job = FileSource(tmp_path / "in.csv") | kind(tmp_path / name)
    job.run()
    kind(tmp_path / name).write(ROWS)
    with pytest.raises(ValueError, match="in.csv is blank"):
        job.run()
    assert read(tmp_path / name) == ROWS
    (tmp_path / "in.csv").write_text("k,n\n")
    job.run()
    assert read(tmp_path / name) == []


@pytest.mark.parametrize("mode", ["replace", "append", "replace_partitions"])
def test_new_files_are_as_private_as_the_old(tmp_path, mode):
    FolderSink(tmp_path, partition_by="k").write(ROWS)
    next(tmp_path.glob("k=a/*")).chmod(0o600)
    old = set(tmp_path.glob("*/*"))
    FolderSink(tmp_path, partition_by="k", mode=mode).write([*ROWS, {"k": "c", "n": 4}])
    assert [path.stat().st_mode & 0o777 for path in set(tmp_path.glob("*/*")) - old] == [0o600] * 3


@pytest.mark.parametrize("writer", [None, CsvWriter()])
def test_keys_that_differ_only_as_text_stay_apart(tmp_path, writer):
    sink = FolderSink(tmp_path, writer, partition_by="ver", mode="replace_partitions")
    sink.write([{"ver": "2.1", "n": 1}, {"ver": "2.10", "n": 2}])
    with pytest.raises(ValueError, match="unclear whether '2.10'"):
        sink.write([{"ver": 2.1, "n": 3}])
    sink.write([{"ver": "2.1", "n": 3}])
    assert read(tmp_path) == [{"ver": "2.10", "n": 2}, {"ver": "2.1", "n": 3}]


@pytest.mark.parametrize("writer", [None, ArrowWriter()])
def test_an_append_must_fit_every_file(tmp_path, writer):
    sink = FolderSink(tmp_path, writer, mode="append")
    for row in [{"n": 0}, {"n": 1, "size": 5}, *({"n": n} for n in range(2, 6))]:
        sink.write([row])
    with pytest.raises(ValueError, match="column 'size' was int, and is now str"):
        sink.write([{"size": "big"}])
    with pytest.raises(ValueError, match="is spelled 'size'"):
        sink.write([{"Size": 1}])
    assert [row.get("size") for row in read(tmp_path)] == [None, 5, None, None, None, None]


def test_an_append_opens_one_file_for_each_schema(tmp_path, monkeypatch):
    sink = FolderSink(tmp_path, mode="append")
    for row in [{"n": 0}] * 5 + [{"n": 0, "b": 1}] * 5:
        sink.write([row])
    opened, parquet = set(), pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda file: opened.add(file.name) or parquet(file))
    sink.write([{"n": 0}])
    assert len(opened) == 2


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([1], [0.4]),
        ([[1]], [[0.4]]),
        ([{"a": 1}], [{"a": 0.4}]),
        (pa.array([1], pa.int8()), [300]),
        ([Decimal("1.5")], [Decimal("1.25")]),
        ([date(2024, 1, 2)], [datetime(2024, 1, 2)]),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
    ],
    ids=str,
)
def test_a_column_never_has_two_types_in_a_folder(tmp_path, first, later):
    first, later = pa.table({"v": first}), pa.table({"v": later})
    FolderSink(tmp_path).write([first])
    for writer in (None, ParquetWriter(schema=later.schema)):
        with pytest.raises(ValueError, match="would misread files of both types"):
            FolderSink(tmp_path, writer, mode="append").write([later])
    assert rows_of(FileSource(tmp_path)) == first.to_pylist()


def test_values_that_the_folders_type_holds_are_stored_in_it(tmp_path):
    FolderSink(tmp_path).write([pa.table({"n": pa.array([1], pa.int8()), "x": [0.5]})])
    FolderSink(tmp_path, mode="append").write([{"n": 2, "x": 3}])
    assert list(read_by_others(tmp_path)) == [[{"n": 1, "x": 0.5}, {"n": 2, "x": 3}]] * 3


def test_a_fraction_in_a_late_segment_is_refused_with_advice_that_works(tmp_path):
    rows, out = [{"n": 1}, {"n": 2}, {"n": 2.4}], tmp_path / "out"
    job = source(rows) | FolderSink(out, mode="append")
    with pytest.raises(ValueError, match=r"Cast\({'n': float}\).*types={'n': float}"):
        job.run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    (FileSource(out) | Cast({"n": float}) | FolderSink(out)).run()
    job.run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    assert list(read_by_others(out)) == [rows] * 3


def test_two_sinks_of_a_run_must_agree_on_the_layout_and_the_types(tmp_path):
    append = FolderSink(tmp_path / "out", mode="append")
    for other in (
        FolderSink(tmp_path / "out", partition_by="k", mode="append"),
        Cast({"n": str}) | FolderSink(tmp_path / "out", mode="append"),
    ):
        with pytest.raises(ValueError, match="two sinks|column 'n'"):
            (source([Batch.from_rows(ROWS)]) | Tee(other) | append).run()
    assert os.listdir(tmp_path) == []


def by_duckdb(folder, table):
    """How many rows DuckDB finds in only one of `folder` and `table`, with keys cast from text."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        FileSink(plain := f"{folder}.parquet").write([table])
        [(_, kind, *_)] = connection.execute(f"DESCRIBE SELECT k FROM '{plain}'").fetchall()
        key = "from_base64(k)" if kind == "BLOB" else f"CAST(k AS {kind})"
        names = ", ".join(key if name == "k" else name for name in table.column_names)
        files = f"read_parquet('{folder}/**/*.parquet', hive_types_autocast = false)"
        ours, theirs = f"SELECT {names} FROM {files}", f"SELECT * FROM '{plain}'"
        query = f"({ours} EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL {ours})"
        return connection.execute(f"SELECT count(*) FROM ({query})").fetchone()[0]


@searching(40)
@given(tables(names=plain_names, min_rows=1), st.data())
def test_any_table_and_key_read_back_the_same_or_are_refused(tmp_path, table, data):
    size = len(table)
    key = data.draw(tables(flat_types, st.just("k"), size, size))["k"]
    table = table.append_column("k", key).append_column("n", [range(size)])
    folder = f"{tempfile.mkdtemp(dir=tmp_path)}/out"
    try:
        FolderSink(folder, partition_by="k").write([table])
    except ValueError:
        assert not os.path.exists(folder)
        return
    back = gather(FileSource(folder)).sort_by("n")
    assert (back.column_names, back["k"].type) == (table.column_names, key.type)
    assert Batch(conform(back, table.schema)) == Batch(table)
    assert by_duckdb(folder, table) == 0


@pytest.mark.parametrize("writer", [CsvWriter, JsonlWriter])
def test_an_append_keeps_a_folder_of_text_files_readable(tmp_path, writer):
    def append(value, **options):
        sink = FolderSink(tmp_path, writer(**options), partition_by="k", mode="append")
        sink.write([{"k": 1, "day": date(2024, 1, 2), "b": value}])

    for value in (None, 5, 0.5):
        append(value)
    with pytest.raises(ValueError, match="'b' reads as (int|float) .* is str .*schema="):
        append("x")
    assert [row["b"] for row in rows_of(FileSource(tmp_path))] == [None, 5, 0.5]
    append("x", schema={"day": date, "b": str})


def test_text_that_looks_like_numbers_in_one_segment_is_appended(tmp_path):
    codes = source([{"zip": "10115"}, {"zip": "00742"}])
    for _ in range(2):
        (codes | FolderSink(tmp_path, CsvWriter(), mode="append")).run(
            checkpoint=Checkpoint(None, rows=1)
        )
    assert len(list(tmp_path.glob("*.csv"))) == 4
