import gzip
import io
import lzma
import os
import random
import stat
import subprocess
from datetime import date, datetime

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from etlrelay import (
    Batch,
    CsvReader,
    CsvWriter,
    Derive,
    FileSink,
    FileSource,
    ParquetReader,
    ParquetWriter,
    Select,
    col,
    source,
)
from tests.helpers import Boom, Tracked, python_command, rows_of, run_python

ROWS = [{"n": 1, "s": "é"}, {"n": 2, "s": None}]
SUFFIXES = ["csv", "tsv", "jsonl", "ndjson", "json", "parquet", "arrow"]


@pytest.mark.parametrize("codec", ["", ".gz", ".bz2", ".zst", ".xz"])
@pytest.mark.parametrize("suffix", [*SUFFIXES, "CSV"])
def test_every_format_and_compression_both_ways(tmp_path, suffix, codec):
    path = tmp_path / "new földer [1]" / f"a.{suffix}{codec}"
    FileSink(path).write(ROWS)
    assert rows_of(FileSource(path)) == ROWS
    FileSink(path).write([])
    assert rows_of(FileSource(path)) == []


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.zst", "parquet", "arrow", "json"])
@pytest.mark.parametrize("kept", [0.5, 0.9999])
def test_a_truncated_file_is_an_error_that_names_it(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    FileSink(path).write([pa.table({"n": range(20_000)})])
    os.truncate(path, int(path.stat().st_size * kept) - 1)
    with pytest.raises((OSError, ValueError), match=f"a.{suffix}"):
        list(FileSource(path))


def test_gzip_from_other_programs(tmp_path):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"n\n1\n") + gzip.compress(b"2\n"))
    with gzip.open(path) as unpacked, path.open("rb") as packed:
        for given in (path, unpacked, packed):
            assert rows_of(FileSource(given)) == [{"n": 1}, {"n": 2}]
    path.write_bytes(b"")
    with pytest.raises(OSError, match="cut short"):
        list(FileSource(path))


def test_globs_and_lists_come_sorted_with_one_schema(tmp_path):
    folder = tmp_path / "in[1]"
    folder.mkdir()
    for name, text in [
        ("b.csv", "zip,n\n7,2.5\n"),
        ("a.csv", "n,zip\n1,007\n"),
        ("c.csv", "z,n\n1,\n"),
    ]:
        (folder / name).write_text(text)
    expected = [{"n": 1, "zip": "007"}, {"n": 2.5, "zip": "7"}, {"n": None, "zip": None, "z": 1}]
    assert rows_of(FileSource(folder / "*.csv")) == expected
    assert rows_of(FileSource(tmp_path / "**" / "?.csv")) == expected
    assert rows_of(FileSource([folder / "b.csv", folder / "a.csv"])) == expected[:2]
    with pytest.raises(FileNotFoundError, match="No file matches"):
        list(FileSource(folder / "*.tsv"))


def test_files_that_disagree_on_a_type(tmp_path):
    FileSink(tmp_path / "a.parquet").write([{"n": 1}])
    FileSink(tmp_path / "b.parquet").write([{"n": "x"}])
    with pytest.raises(ValueError, match=r"b\.parquet: column 'n' was int, and is now str"):
        list(FileSource(tmp_path / "*.parquet"))


def test_file_objects_stay_open_and_can_be_read_twice():
    file = io.BytesIO()
    FileSink(file, ParquetWriter()).write(ROWS)
    file.seek(0)
    src = FileSource(file, ParquetReader())
    assert rows_of(src) == rows_of(src) == ROWS
    with pytest.raises(TypeError, match="'rb'"):
        FileSource(io.StringIO())


def test_pipes_work_once(tmp_path):
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as out:
        FileSink(out, ParquetWriter()).write([Batch.from_rows([row]) for row in ROWS[::-1]])
    with open(read_end, "rb") as file:
        src = FileSource(file, ParquetReader())
        assert rows_of(src) == ROWS[::-1]
        with pytest.raises(RuntimeError, match="read already"):
            list(src)


def test_a_users_own_format(tmp_path):
    class Lines:
        def read(self, stream):
            return ({"line": line.decode().strip()} for line in stream)

        def write(self, batches, stream):
            for batch in batches:
                stream.write("".join(f"{row['line']}\n" for row in batch.rows()).encode())

    FileSink(tmp_path / "a.txt.gz", Lines()).write([{"line": "x"}])
    assert rows_of(FileSource(tmp_path / "a.txt.gz", Lines())) == [{"line": "x"}]
    with pytest.raises(ValueError, match="pass a writer"):
        FileSink("a.txt")
    with pytest.raises(TypeError, match=r"CsvReader\(\), not CsvReader"):
        FileSource("a.txt", CsvReader)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "csv.gz"])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.write_text("old")
    with pytest.raises(Boom):
        (Tracked([Batch.from_rows(ROWS)] * 3, Boom()) | FileSink(path)).run()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_kill_9_and_a_full_disk_leave_the_old_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    code = """
        import resource, sys, pyarrow as pa
        from etlrelay import FileSink
        def batches():
            yield from [pa.table({"n": range(100_000)})] * 5
            print("midway", flush=True)
            sys.stdin.read()
        %s
        FileSink("a.csv").write(batches())
    """
    full = run_python(
        code % "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))", cwd=tmp_path
    )
    assert "File too large" in full.stderr
    assert list(tmp_path.iterdir()) == [path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python_command(code % ""), cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"midway\n"
        process.kill()
    assert path.read_text() == "old"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_input_and_output_may_be_one_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    FileSink(path).write([pa.table({"n": range(700_000)})])
    (FileSource(path) | Derive(n=col("n") + 1) | FileSink(path)).run()
    assert [n for b in FileSource(path) for n in b.column("n").to_pylist()] == [*range(1, 700_001)]


def test_a_header_only_input_replaces_the_output(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n")
    (tmp_path / "out.csv").write_text("stale\n1\n")
    (
        FileSource(tmp_path / "in.csv") | Derive(c=col("a") + 1) | FileSink(tmp_path / "out.csv")
    ).run()
    assert (tmp_path / "out.csv").read_text() == "a,b,c\n"


def test_the_mode_and_a_symlink_are_kept(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(0o660)
    link.symlink_to(real)
    FileSink(link).write([{"a": 1}])
    assert (link.is_symlink(), real.read_text()) == (True, "a\n1\n")
    assert stat.S_IMODE(real.stat().st_mode) == 0o660


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_later_batches_match_by_name_and_may_widen(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    chunks = [{"a": 1, "b": None}, {"b": "x", "a": 2.5}, {"a": 3}]
    FileSink(path).write(Batch.from_rows([row]) for row in chunks)
    assert rows_of(FileSource(path)) == [{"b": None, **row} for row in chunks]
    with pytest.raises(ValueError, match="column 'a' was int, and is now str.*Cast"):
        FileSink(path).write(Batch.from_rows([{"a": value}]) for value in (1, "x"))


def test_a_time_survives_a_date_in_an_earlier_batch(tmp_path):
    values = [date(2024, 1, 1), datetime(2024, 1, 1, 12)]
    FileSink(tmp_path / "a.parquet").write(Batch.from_rows([{"a": value}]) for value in values)
    assert rows_of(FileSource(tmp_path / "a.parquet"))[1] == {"a": values[1]}


def test_widening_never_rounds_an_earlier_value(tmp_path):
    with pytest.raises(ValueError, match="9007199254740993"):
        FileSink(tmp_path / "a.parquet").write(
            Batch.from_rows([{"a": n}]) for n in (2**53 + 1, 0.5)
        )


def test_csv_refuses_a_late_column_until_it_is_in_the_schema(tmp_path):
    late = source([Batch.from_rows([{"a": 1}]), Batch.from_rows([{"a": 2, "z": 9}])])
    with pytest.raises(ValueError, match="'z'.*schema="):
        (late | FileSink(tmp_path / "a.csv")).run()
    (late | FileSink(tmp_path / "a.csv", CsvWriter(schema={"a": int, "z": int}))).run()
    assert (tmp_path / "a.csv").read_text() == "a,z\n1,\n2,9\n"


def test_parquet_row_groups_are_large_however_small_the_batches(tmp_path):
    FileSink(tmp_path / "a.parquet").write([pa.table({"n": range(100)})] * 3000)
    file = pq.ParquetFile(tmp_path / "a.parquet")
    assert (file.metadata.num_rows, file.num_row_groups) == (300_000, 3)


def test_parquet_reads_one_row_group_of_the_selected_columns_at_a_time():
    class Counting(io.BytesIO):
        served = 0

        def read(self, size=-1):
            self.served += len(data := super().read(size))
            return data

    noise = pa.Array.from_buffers(
        pa.int64(), 10**6, [None, pa.py_buffer(random.Random(1).randbytes(8 * 10**6))]
    )
    file = Counting()
    pq.write_table(pa.table({"a": noise, "b": noise}), file, row_group_size=50_000)
    group_bytes = file.tell() / 20
    file.seek(0)
    with (FileSource(file, ParquetReader()) | Select("a")).open() as batches:
        next(batches)
    assert file.served < 0.7 * group_bytes


def test_s3_by_uri_and_by_filesystem(s3, s3_endpoint):
    s3.create_dir("files")
    options = (
        f"?region=us-east-1&scheme=http&endpoint_override={s3_endpoint.removeprefix('http://')}"
    )
    sink = FileSink(f"s3://dummy:hunter2@files/in/a b.csv.gz{options}")
    sink.write(ROWS[:1])
    FileSink("files/in/b.parquet", filesystem=s3).write(ROWS[1:])
    with pytest.raises(Boom):
        (Tracked([Batch.from_rows(ROWS)], Boom()) | sink).run()
    assert rows_of(FileSource(f"s3://files/in/*{options}")) == ROWS
    assert rows_of(FileSource("s3://files/**/*.parquet", filesystem=s3)) == ROWS[1:]
    assert len(s3.get_file_info(pa.fs.FileSelector("files/in"))) == 2
    assert repr(sink) == "FileSink('s3://files/in/a b.csv.gz')"
    with pytest.raises(FileNotFoundError):
        list(FileSource("files/in/*.tsv", filesystem=s3))


def test_an_fsspec_filesystem():
    memory = fsspec.filesystem("memory")
    FileSink("/folder/a.jsonl", filesystem=memory).write(ROWS)
    assert rows_of(FileSource("/folder/*.jsonl", filesystem=memory)) == ROWS


def test_a_tsv_suffix_holds_for_a_given_reader_and_writer(tmp_path):
    FileSink(tmp_path / "a.tsv", CsvWriter(for_spreadsheet=True)).write([{"a": 1, "b": 2}])
    assert (tmp_path / "a.tsv").read_text() == "a\tb\n1\t2\n"
    (tmp_path / "a.tsv").write_text("a,b,c\td\n1,2,3\t4\n")
    assert rows_of(FileSource(tmp_path / "a.tsv", CsvReader(types=str))) == [
        {"a,b,c": "1,2,3", "d": "4"}
    ]


def test_empty_objects_reach_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    FileSink(path).write([{"meta": {}}, {"meta": None}])
    assert rows_of(FileSource(path)) == [{"meta": {}}, {"meta": None}]
    FileSink(path).write(Batch.from_rows([{"meta": value}]) for value in ({}, {"x": 1}))
    assert rows_of(FileSource(path)) == [{"meta": {"x": None}}, {"meta": {"x": 1}}]


def test_a_named_pandas_range_index_is_a_column(tmp_path):
    frame = pd.DataFrame({"v": [4, 5]}, pd.RangeIndex(7, 9, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    expected = [{"v": 4, "id": 7}, {"v": 5, "id": 8}]
    assert Batch(frame).rows() == rows_of(FileSource(tmp_path / "a.parquet")) == expected


def test_an_unknown_compression_is_not_written_as_plain_text(tmp_path):
    path = tmp_path / "a.csv.lzma"
    with pytest.raises(ValueError, match="lzma compression is not built in"):
        FileSink(path, CsvWriter())
    with lzma.open(path, "wb") as file:
        FileSink(file, CsvWriter()).write(ROWS)
    with lzma.open(path) as file:
        assert rows_of(FileSource(file, CsvReader())) == ROWS


def test_xz_to_and_from_other_programs_and_in_several_streams(tmp_path):
    FileSink(path := tmp_path / "a.csv.xz").write([{"n": 1}])
    first, second = path.read_bytes(), lzma.compress(b"2\n")
    assert lzma.decompress(first) == b"n\n1\n"
    path.write_bytes(first + bytes(8) + second + bytes(4))
    assert rows_of(FileSource(path)) == [{"n": 1}, {"n": 2}]
    for damaged in (b"", first[:-1], first + b"x" + second[1:], first + second[:20], b"n\n1\n"):
        path.write_bytes(damaged)
        with pytest.raises(OSError, match=r"a\.csv\.xz: the xz data is cut short or damaged"):
            rows_of(FileSource(path))
