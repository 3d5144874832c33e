import os
from datetime import date
from itertools import islice

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from etlrelay import (
    Buffer,
    Collect,
    CsvReader,
    FileSink,
    FileSource,
    Filter,
    FolderSink,
    JsonlReader,
    Pipe,
    Rejects,
    Select,
    Take,
    Tee,
    Where,
    col,
    source,
    stage,
)
from etlrelay.ext import TableReader
from etlrelay.tables.values.widening import gather
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


def put(files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name), exist_ok=True)
        with open(name, "w") as file:
            file.write(text)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["01234", "12345"], ["01234", "12345"]),
        (["1", "2", "__HIVE_DEFAULT_PARTITION__"], [1, 2, None]),
        (["1", "2.5"], [1.0, 2.5]),
        (["", "1"], ["", "1"]),
        (["1", "NA"], ["1", "NA"]),
        (["3.2", "3.20"], ["3.2", "3.20"]),
        (["3.12", "3.20", "3.9"], ["3.12", "3.20", "3.9"]),
        (["2.0", "2"], ["2.0", "2"]),
        (["1.50", "2.25"], [1.5, 2.25]),
        (["True", "true"], ["True", "true"]),
        (["1", "x"], ["1", "x"]),
        (["2024-01", "2024-02"], ["2024-01", "2024-02"]),
        (["2024-01-02"], [date(2024, 1, 2)]),
        (["false", "true"], [False, True]),
        (["50%", "a%2Fb", "a=b c"], ["50%", "a/b", "a=b c"]),
        (["__HIVE_DEFAULT_PARTITION__"], [None]),
    ],
)
def test_keys_are_typed_over_all_the_folders(texts, values):
    put({f"t/k={text}/a.csv": "n\n1\n" for text in texts})
    for read in (FileSource("t"), FileSource("t/*/*", partitions=True)):
        assert repr([row["k"] for row in rows_of(read)]) == repr(values)


def test_hidden_names_are_passed_over_and_keys_start_below_the_folder():
    hidden = ["_SUCCESS", ".a.csv.crc", "_temporary/x.csv", "k=1/.x/x.csv"]
    put({f"y=1/{name}": "junk" for name in hidden} | {"y=1/k=1/more/a.csv": "n\n1\n"})
    os.symlink("..", "y=1/k=1/loop")
    assert rows_of(FileSource("y=1")) == [{"n": 1, "k": 1}]
    assert rows_of(FileSource("y=1", partitions=False)) == [{"n": 1}]
    assert rows_of(FileSource("y=1", partitions=True)) == [{"n": 1, "y": 1, "k": 1}]
    os.remove("y=1/k=1/loop")
    assert rows_of(FileSource("y=1/**/*", partitions=True)) == [{"n": 1, "y": 1, "k": 1}]


def test_a_file_outside_the_partitions_has_null_keys():
    put({"t/a.csv": "n\n1\n", "t/k=5/a.csv": "n\n2\n", "t/z.csv": "n\n3\n"})
    assert [row["k"] for row in rows_of(FileSource("t"))] == [None, 5, None]


@pytest.mark.parametrize(
    ("name", "text", "reader"),
    [("a.csv", "n\n1\n", CsvReader), ("a.jsonl", '{"n":1}', JsonlReader)],
)
def test_types_on_the_reader_and_the_path_column(name, text, reader):
    put({f"t/k={k}/{name}": text for k in (1, 2)})
    found = rows_of(FileSource("t", reader(types={"k": str}), path_column="file"))
    assert found == [{"n": 1, "k": k, "file": f"t/k={k}/{name}"} for k in "12"]
    assert rows_of(FileSource("t") | Select("k")) == [{"k": 1}, {"k": 2}]
    with pytest.raises(ValueError, match="k='1' is not date"):
        rows_of(FileSource("t", reader(types={"k": date})))
    for taken in "nk":
        with pytest.raises(ValueError, match="Choose another"):
            rows_of(FileSource("t", path_column=taken))


def test_a_key_that_is_in_the_files_too_must_agree_and_gives_the_type():
    rows = [{"k": "1", "n": 1}, {"k": "2", "n": 2}]
    pl.DataFrame(rows).write_parquet("t", partition_by="k")
    assert rows_of(FileSource("t")) == rows
    assert rows_of(FileSource("t") | Where(col("k") == "2") | Select("k")) == [{"k": "2"}]
    os.rename("t/k=2", "t/k=3")
    with pytest.raises(ValueError, match="other than its folder's, '3'.*partitions=False"):
        rows_of(FileSource("t"))
    assert rows_of(FileSource("t", partitions=False)) == rows


def test_mixed_formats_are_an_error_and_other_files_get_a_warning():
    put({"t/a.csv": "n\n1\n", "t/b.tsv": "n\n2\n", "t/README.md": "about"})
    for reader in (None, CsvReader()):
        with pytest.warns(UserWarning, match="README.md"):
            assert rows_of(FileSource("t", reader)) == [{"n": 1}, {"n": 2}]
    put({"t/x/c.jsonl": "{}", "u/000000_0": "n\n1\n"})
    with pytest.raises(ValueError, match=r"more than one format, such as a\.csv and x/c\.jsonl"):
        rows_of(FileSource("t"))
    with pytest.raises(ValueError, match="format of u/000000_0 is unknown"):
        rows_of(FileSource("u"))
    assert rows_of(FileSource("u", CsvReader())) == [{"n": 1}]


def test_a_skipped_parquet_file_gives_only_its_footer():
    FileSink("t/k=1/a.parquet").write([{"n": 0.5, "extra": "x"}])
    FileSink("t/k=2/a.parquet").write([{"n": 2}])
    with open("t/k=1/a.parquet", "r+b") as file:
        file.write(b"PAR1" + b"\xff" * 30)
    with pytest.raises(ValueError, match="k=1"):
        rows_of(FileSource("t"))
    for test in (col("k") > 1, col("k").isin([2]), col("file") == "t/k=2/a.parquet"):
        [row] = rows_of(FileSource("t", path_column="file") | Where(test))
        assert repr(row) == repr({"n": 2.0, "extra": None, "k": 2, "file": "t/k=2/a.parquet"})
    assert len(rows_of(FileSource("t") | Where(col("k") > 1) | stage(islice, 1, None))) == 1


def test_text_is_skipped_only_where_types_declares_its_columns():
    put({"t/k=1/a.csv": "n,m\nbad,0.5\n", "t/k=2/a.csv": "n,m\n2,2\n"})

    def second(types, *steps, **options):
        read = FileSource("t", CsvReader(types=types, **options)) | Where(col("k") == 2)
        return rows_of(read | Select(*steps) if steps else read)

    assert second({"n": int, "m": float}) == [{"n": 2, "m": 2, "k": 2}]
    assert second({"n": int}, "n") == [{"n": 2}]
    with pytest.raises(ValueError, match="bad"):
        second({"n": int})
    second({"n": int, "m": float}, rejects=Rejects(bad := Collect()))
    assert len(bad.items) == 1


def test_json_is_skipped_where_all_that_is_wanted_is_declared():
    put({"t/k=1/a.jsonl": "bad", "t/k=2/a.jsonl": '{"n": 2}'})
    read = FileSource("t", JsonlReader(types={"n": int})) | Where(col("k") == 2)
    for later in (Filter(bool), Pipe(Select("n", "k")), Tee(Collect())):
        assert rows_of(read | Select("n", "k") | later) == [{"n": 2, "k": 2}]


class Numbers(TableReader):
    def declared_types(self):
        return {"n": pa.int64(), "k": pa.string()}

    def read_tables(self, stream, reading):
        [name] = reading.choose(["n"])
        yield pa.table({name: list(map(int, stream))})


def test_a_reader_of_ones_own_types_the_keys_and_is_skipped():
    put({"t/k=1/a.nums": "bad", "t/k=2/a.nums": "7"})
    assert rows_of(FileSource("t", Numbers()) | Where(col("k") == "2")) == [{"n": 7, "k": "2"}]


@pytest.mark.parametrize("chooses", [True, False])
def test_a_reader_that_may_add_columns_is_not_skipped(chooses):
    class Marked(Numbers):
        def read_tables(self, stream, reading):
            if chooses:
                reading.choose(["n"])
            yield pa.table({"n": [1], stream.read().decode(): [True]})

    if not chooses:
        Marked.declared_types = Numbers.declared_types
    put({"t/k=1/a.nums": "x", "t/k=2/a.nums": "y"})
    [row] = rows_of(FileSource("t", Marked()) | Where(col("k") == "2"))
    assert row == {"n": 1, "x": None, "k": "2", "y": True}


@pytest.mark.parametrize("suffix", ["parquet", "parquet.gz", "arrow", "csv"])
@pytest.mark.parametrize(
    "later", [Take(3), Take(5), stage(islice, 3, None), Buffer(2), stage(enumerate)], ids=str
)
def test_steps_that_count_batches_get_those_of_skipped_files(suffix, later):
    for k, size in enumerate([140_000, 0, 1, 1, 2]):
        FileSink(f"t/k={k}/a.{suffix}").write([pa.table({"n": pa.arange(0, size)})])
    read = FileSource("t", CsvReader(types={"n": int}) if suffix == "csv" else None)
    steps = Where(col("k") > 2) | (lambda batch: batch.rows()) | later
    assert list(read | steps) == list(read | stage(iter) | steps)


def test_a_side_branch_may_count_batches_too():
    FolderSink("t", partition_by="k").write({"k": k, "n": k} for k in range(3))
    list(FileSource("t") | Where(col("k") == 2) | Tee(stage(islice, 2, None) | (side := Collect())))
    assert rows_of(source(side.items)) == [{"k": 2, "n": 2}]


def test_skipping_never_changes_the_result():
    FolderSink("t", partition_by=["s", "i"]).write(
        {"s": s, "i": i, "n": 1} for s in ("", "1", "b", None) for i in (1, 2, None)
    )
    FileSink("t/s=a/i=3/a.parquet").write([{"n": 0.5, "extra": "x"}])
    FileSink("t/z.parquet").write([{"n": 4, "i": 2}])
    every = list(FileSource("t"))
    tests = [col("s") == "1", col("s") < "b", col("s").is_null(), ~col("i").is_null()]
    tests += [col("i") != 1, col("i") >= 1.5, col("i").isin([2, None]), col("n") > 1]

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(st.sampled_from(tests), st.sampled_from(tests), st.sets(st.sampled_from("sin")))
    def check(first, second, names):
        steps = Where(first & second) | Select(*names) if names else Where(first) | Where(second)
        assert gather(FileSource("t") | steps).equals(gather(source(every) | steps))

    check()
    with pytest.raises((TypeError, ValueError), match="'s'"):
        rows_of(FileSource("t") | Where(col("s") > 5))


@pytest.mark.parametrize(
    "path",
    [
        "job=7/t/*/*/*.csv",
        "job=7/t/year=202[34]/**/*.csv",
        ["job=7/t/year=2023", "job=7/t/year=2024"],
        ["job=7/t/year=2023/m=1/*.csv", "job=7/t/year=2024/m=1/a.csv"],
    ],
    ids=str,
)
def test_a_glob_or_a_list_over_partitions_keeps_the_keys_below_where_it_starts(path):
    put({f"job=7/t/year={2022 + v}/m=1/a.csv": f"v\n{v}\n" for v in (1, 2)})
    expected = [{"v": 1, "year": 2023, "m": 1}, {"v": 2, "year": 2024, "m": 1}]
    assert rows_of(FileSource(path)) == expected
    assert rows_of(FileSource(path, partitions=False)) == [{"v": 1}, {"v": 2}]
    assert rows_of(FileSource(path, partitions=True))[0] == {"job": 7, **expected[0]}


@pytest.mark.parametrize("spelled", ["Łódź", "%C5%81%C3%B3d%C5%BA"])
def test_a_key_beyond_ascii_is_read_in_both_spellings(spelled):
    put({f"t/city={spelled}/a.csv": "n\n1\n"})
    assert rows_of(FileSource("t") | Where(col("city") == "Łódź")) == [{"n": 1, "city": "Łódź"}]


@pytest.mark.parametrize("stray", ["000001_0", "k=1/b.csv.bak", "b.txt", "b.csv.lz4", "b.orc"])
def test_a_file_that_may_be_data_is_not_left_out(stray):
    put({"t/a.csv": "n\n1\n", f"t/{stray}": "n\n2\n", "t/a.done": "", "t/_SUCCESS": "ok"})
    for reader in (None, CsvReader()):
        with pytest.raises(ValueError, match=rf"holds {stray}.* t/\*\*/\* .* t/\*\*/\*\.csv with"):
            rows_of(FileSource("t", reader))
    every = FileSource("t/**/*", CsvReader(), partitions=True)
    assert sorted(row["n"] for row in rows_of(every)) == [1, 2]
    assert rows_of(FileSource("t/**/*.csv", partitions=True)) == [{"n": 1}]


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("_delta_log/00000000000000000000.json", "Delta table.*DeltaSource"),
        ("metadata/00001-7f.metadata.json", r"Iceberg table.*IcebergSource\(catalog, .*\)\.$"),
        (".hoodie/hoodie.properties", "Hudi table"),
    ],
)
@pytest.mark.parametrize("filesystem", [None, "store"])
def test_a_table_with_a_log_is_refused_however_its_files_are_reached(log, advice, filesystem):
    store = filesystem and SubTreeFileSystem(os.getcwd(), LocalFileSystem())
    put({f"w/sales/{log}": '{"n": 0}'})
    FileSink(one := "w/sales/data/k=1/a.parquet").write([{"n": 1}])
    for path in ["w", "w/sales", "w/sales/data/k=1", "w/**/*.parquet", "w/sales/data/k=1/*"]:
        with pytest.raises(ValueError, match=f"(?m)w/sales is an? {advice}"):
            rows_of(FileSource(path, filesystem=store))
    assert rows_of(FileSource([one], filesystem=store)) == [{"n": 1}]
    log_files = FileSource(f"w/sales/{os.path.dirname(log)}/*", JsonlReader(), filesystem=store)
    assert rows_of(log_files) == [{"n": 0}]


@pytest.mark.parametrize("path", ["t", "t/*/*.csv", "t/**/*"])
def test_a_partition_may_start_with_an_underscore(path):
    put({"t/_day=1/a.csv": "n\n5\n", "t/_day=1/_SUCCESS": "", "t/_day=2/a.csv": "n\n6\n"})
    files = FileSource(path, partitions=path.endswith("*") or None)
    assert rows_of(files) == [{"n": 5, "_day": 1}, {"n": 6, "_day": 2}]


@pytest.mark.parametrize("path", ["t", "t/*/*.csv", "t/**/*.csv"])
def test_a_subfolder_that_cannot_be_read_is_an_error(path, monkeypatch):
    put({"t/open/a.csv": "n\n1\n", "t/shut/a.csv": "n\n2\n"})

    def scandir(folder, scandir=os.scandir):  # no mode shuts out root, who may run the tests
        if "shut" in str(folder).split(os.sep):
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(PermissionError, match="shut"):
        rows_of(FileSource(path))


def test_a_folder_named_metadata_is_no_table():
    put({"t/metadata/a.json": '{"n": 1}'})
    assert rows_of(FileSource("t")) == [{"n": 1}]


def test_a_text_file_names_the_readers_of_lines():
    put({"t/a.log": "x"})
    with pytest.raises(ValueError, match=r"LinesReader\(\)"):
        rows_of(FileSource("t/a.log"))
    with pytest.raises(ValueError, match=r"LinesWriter\(\)"):
        FileSink("a.txt.gz")
