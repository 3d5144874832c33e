import csv
import io
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import Collect, CsvReader, FileSink, FileSource, Rejects, Select, Take
from etlrelay.tables.values.equality import comparable
from tests.formats.fuzzing import plain_path
from tests.helpers import our_threads, read_bytes, rows_of, run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = "id,name,price\n1,Ann Lee,1.5\n2,,20.25\n"
ROWS = [{"id": 1, "name": "Ann Lee", "price": 1.5}, {"id": 2, "name": None, "price": 20.25}]


def read(data, **options):
    return read_bytes(data, CsvReader(**options))


def column(*values, **options):
    text = "".join(f'"{value}",x\n' for value in values)
    return [row["v"] for row in read("v,other\n" + text, **options)]


def sizes(block, sample=10_000):
    return patch.multiple("etlrelay.formats.csv.reader", BLOCK_BYTES=block, SAMPLE_ROWS=sample)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", "; ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n \t\n", "\n,,\n", ",\n")),
        CLEAN.replace("\n", "\n , ,\n,\n"),
        CLEAN.replace("\n", "\r\n", 1).replace("1.5\n", "1.5\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeffsep=:\r\n" + CLEAN.replace(",", ":"),
        "\ufeff" + CLEAN,
        "\n,,\n" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("id,name,price", " id , name,price "),
        '"id","name","price"\n"1","Ann Lee","1.5"\n"2","","20.25"\n',
        'id, name, price\n1,"Ann Lee", 1.5\n2, , 20.25\n',
        'id, "name", price\n1, "Ann Lee", 1.5\n2, , 20.25\n',
    ],
)
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_forms_that_read_as_the_clean_file(text, block):
    with sizes(block):
        assert read(text) == ROWS


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "title", ["Report", "Report,,", "Sales, 2024", "Exported:,today,\nBy:,me,", "A\nB\nC\nD\n"]
)
def test_title_rows_are_skipped(title, delimiter):
    text = f"{title}\n{CLEAN}".replace(",", delimiter)
    assert read(text) == ROWS
    with pytest.raises(ValueError, match="skip_rows="):
        read(text, skip_rows=0, rejects=Rejects(Collect()))
    assert read(text, skip_rows=title.count("\n") + 1) == ROWS


@pytest.mark.parametrize("value", ["00742", "+4420", "0x1F", "12E3", "NA", "nan", "1_0", "٣"])
def test_codes_stay_text(value):
    assert column(value) == [value]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["7", "00742"], ["7", "00742"]),
        (["18446744073709551615", "-1"], [2**64 - 1, -1]),
        (["9007199254740993", "0.5"], [2**53 + 1, Decimal("0.5")]),
        (["0.12345678901234567890"], [Decimal("0.12345678901234567890")]),
        (["10.357019999999999", "1e-05", "inf"], [10.357019999999999, 1e-5, float("inf")]),
        (["1e999"], ["1e999"]),
        (["1", "NA", "n/a", "null", ""], [1, None, None, None, None]),
        (["TRUE", "false"], [True, False]),
        (["2024-02-29"], [date(2024, 2, 29)]),
        (["2023-02-29"], ["2023-02-29"]),
        (["2024-01-01", "2024-01-01 12:30"], [datetime(2024, 1, 1), datetime(2024, 1, 1, 12, 30)]),
        (["2024-01-01T12:00:00Z"], [datetime(2024, 1, 1, 12, tzinfo=UTC)]),
    ],
)
def test_inference_loses_nothing(texts, values):
    assert column(*texts) == values


def test_declared_types():
    assert column("NA", "007", "7.0", types={"v": int}) == [None, 7, 7]
    assert column("1.0", "NA", types=str) == ["1.0", "NA"]
    assert column("yes", "0", types={"v": bool}) == [True, False]
    for value, kind in [
        ("2.7", int),
        ("0x1F", int),
        ("1e999", float),
        ("1.005", pa.decimal128(4, 2)),
    ]:
        with pytest.raises(ValueError, match=f"line 3: column 'v' is declared .* '{value}'"):
            column("1", value, types={"v": kind})
    with pytest.raises(ValueError, match="Did you mean 'other'"):
        column("1", types={"othr": int})


@pytest.mark.parametrize(
    ("text", "option", "options", "value"),
    [
        ("1,234", "thousands=", {"thousands": ","}, 1234),
        ("(12.5)", "types=", {"types": {"v": float}}, -12.5),
        ("12.5-", "types=", {"types": {"v": float}}, -12.5),
        ("01/02/2024", "date_format=", {"date_format": "%d/%m/%Y"}, date(2024, 2, 1)),
        (
            "2024-01-01T12:00+02:00",
            "types=",
            {"types": {"v": pa.timestamp("s", "UTC")}},
            datetime(2024, 1, 1, 10, tzinfo=UTC),
        ),
    ],
)
def test_other_notations_warn_once_and_parse_when_told(text, option, options, value):
    with pytest.warns(UserWarning, match=f"column 'v'.*{option}") as caught:
        assert column(text, text) == [text, text]
    assert len(caught) == 1
    assert column(text, **options) == [value]


@pytest.mark.parametrize("stray", ["#DIV/0!", "#N/A"])
def test_a_stray_value_among_numbers(stray):
    with pytest.warns(UserWarning, match=f"null_values=\\['{stray}'\\]"):
        assert column(stray, "1", "2") == [stray, "1", "2"]
    assert column(stray, "1", null_values=[stray]) == [None, 1]


def test_told_notations_are_still_checked():
    warnings.simplefilter("ignore")
    assert column("1,5", thousands=",") == ["1,5"]
    assert column("1.5", decimal=",") == ["1.5"]
    assert column("31/02/2024", date_format="%d/%m/%Y") == ["31/02/2024"]
    assert read("a;b\n1.234;x\n") == [{"a": "1.234", "b": "x"}]
    assert read("a;b\n1.234;x\n", decimal=".") == [{"a": 1.234, "b": "x"}]


def test_late_values_widen_all_the_way_into_parquet(tmp_path):
    (tmp_path / "a.csv").write_text("qty,note,big\n" + "7,,1\n" * 600_000 + f"2.5,hi,{2**64}\n")
    (FileSource(tmp_path / "a.csv") | FileSink(tmp_path / "a.parquet")).run()
    table = pq.read_table(tmp_path / "a.parquet")
    assert len(table) == 600_001
    assert table.take([0, 600_000]).to_pylist() == [
        {"qty": 7, "note": None, "big": 1},
        {"qty": 2.5, "note": "hi", "big": 2**64},
    ]


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        *(("7", late) for late in ("x9", "007", "0x1F", "0xF4240", "+7", "-07")),
        *(("1.5", late) for late in ("01.5", "9007199254740993", "0.12345678901234567890")),
        ("2024-01-01", "2024-01-01 10:00"),
        ("2024-01-01T10:00Z", "2024-01-01T10:00+02:00"),
    ],
)
def test_a_late_misfit_names_file_line_column_value_and_fix(tmp_path, usual, late):
    (tmp_path / "a.csv").write_text("n\n" + f"{usual}\n" * 30_000 + f"{late}\n")
    with (
        sizes(50_000),
        pytest.raises(ValueError, match=r"a\.csv, line 30002: column 'n'") as caught,
    ):
        list(FileSource(tmp_path / "a.csv"))
    assert repr(late) in str(caught.value)
    assert "types={'n': str}" in str(caught.value)
    assert not our_threads()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('a,b\n1,"x\r\ny"\n\n2\n', "line 5: the row has 1 field"),
        ("a,b\n1,2\n1,2,3\n", "line 3: the row has 3 field"),
        ('a,b\n1,2\n"x\ny","z\n4,5\n', "line 4: a quote opens here"),
        ('a,b\n1,"5" nail\n', "line 2: text follows a closing quote"),
        ("a,b,\n1,2,\n1,2,3\n", "line 3: column 3 has no name"),
        ("a,b;c\n1,2;3\n", "delimiter="),
        (b"a\nx\n\xe9\n", "line 3: .*encoding="),
        ("a\nx\n".encode("utf-16"), "encoding="),
        ("a\nx\n".encode("utf-16-le"), "encoding="),
        (",".join(map(str, range(100_001))), "limit of 100,000 columns"),
    ],
    ids=range(10),
)
def test_malformed_files(data, message):
    for block in (5, 1 << 20):
        with sizes(block), pytest.raises(ValueError, match=message):
            read(data)


def test_options_that_mend_a_file():
    for encoding in ("cp1252", "utf-16"):
        assert read("é\n€\n".encode(encoding), encoding=encoding) == [{"é": "€"}]
    assert read("k,k\n1,2\n", names=["a", "b"], skip_rows=1) == [{"a": 1, "b": 2}]
    assert read('a,b\n"5" nail,"\n', quote=None) == [{"a": '"5" nail', "b": '"'}]
    assert read('a,b\n5" nail,"x,y"\n') == [{"a": '5" nail', "b": "x,y"}]
    assert read(",a\n0,x\n") == [{"column_1": 0, "a": "x"}]


def test_header_only_and_no_bytes():
    [batch] = CsvReader(types={"a": int}).read(io.BytesIO(b"a,b\n"))
    assert (len(batch), batch.schema) == (0, pa.schema({"a": pa.int64(), "b": pa.null()}))
    assert list(CsvReader().read(io.BytesIO())) == []


class Endless(io.RawIOBase):
    def __init__(self, start, filler):
        self.start, self.filler, self.served = start, filler, 0

    def read(self, size):
        data, self.start = self.start or self.filler * (size // len(self.filler) + 1), b""
        self.served += len(data)
        return data


@pytest.mark.parametrize(("start", "filler"), [(b'a,b\n1,2\n3,"', b"x,y\n"), (b"a,b\n1,2\n", b"x")])
def test_an_endless_record_is_refused_in_bounded_memory(start, filler):
    stream = Endless(start, filler)
    with pytest.raises(ValueError, match="line 3: a record is longer than the limit of 64 MiB"):
        list(FileSource(stream, CsvReader()))
    assert stream.served < 70 << 20


def test_read_ahead_is_bounded_and_ends_with_the_run():
    stream = Endless(b"a,b\n", b"1,2\n")
    list(FileSource(stream, CsvReader()) | Take(1))
    assert stream.served < 32 << 20
    assert not our_threads()


def test_quoted_line_breaks_wherever_a_block_ends():
    data = "a,t\n" + '1,"up\n2,down"\n' * 150_000
    for block in range(100_000, 100_014):
        with sizes(block):
            assert sum(map(len, CsvReader().read(io.BytesIO(data.encode())))) == 150_000


cells = st.text(st.sampled_from('ab,"\r\n é€𝄞\ufeff\0'), max_size=6)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(cells, cells, st.sampled_from(["\n", "\r\n", "\r"])), max_size=8),
    st.integers(1, 40),
)
def test_text_does_not_depend_on_where_blocks_end(records, block):
    out = io.StringIO()
    for number, (first, second, end) in enumerate(records):
        csv.writer(line := io.StringIO()).writerow([first, number, second])
        out.write(line.getvalue().removesuffix("\r\n") + end)
    has_lines = any({"\r", "\n"} & set(cell) and "," in cell for r in records for cell in r[:2])
    with sizes(block):  # a value whose lines look like rows needs the option
        found = read("a,n,b\n" + out.getvalue(), types={"a": str, "b": str}, multiline=has_lines)
    assert found == [
        {"a": first or None, "n": number, "b": second or None}
        for number, (first, second, _) in enumerate(records)
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_local_file_is_cut_between_records_wherever_its_next_line_ends(tmp_path, end):
    expected = [{"n": n, "t": f"é{end}{n}" if n % 3 else "é"} for n in range(1500)]
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["n", "t"], lineterminator=end)
        writer.writeheader()
        writer.writerows(expected)
    for block in range(8192, 8212):
        with sizes(block), patch("etlrelay.formats.csv.reader.SAMPLE_BYTES", 100):
            assert rows_of(FileSource(tmp_path / "a.csv")) == expected


values = st.one_of(
    st.text("0123456789-.+ex", max_size=5),
    st.integers(-(10**20), 10**20).map(str),
    st.floats().map(repr),
    st.sampled_from(["", "NA", "7", "true", "2024-01-01", "2024-01-01T01:02", "2024-01-01 01:02Z"]),
)


@settings(max_examples=400)
@given(st.lists(values, min_size=1, max_size=6), st.integers(1, 30))
def test_values_depend_on_neither_the_blocks_nor_the_kernel(texts, block):
    def outcome(size):
        with sizes(size, sample=1), warnings.catch_warnings(action="ignore"):
            try:
                return comparable(column(*texts))
            except ValueError:
                return None

    small, large = outcome(block), outcome(1 << 20)
    with plain_path():
        assert outcome(1 << 20) == large
    assert small == large or None in (small, large)


integers = st.one_of(
    st.integers(-(2**63), 2**63 - 1).map(str),
    st.sampled_from(["", "NA", "7", "07", " 7", "-0", "0x7", "0xF4240", "0xFFFFFFFFFFFFFFF"]),
)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(integers, integers, st.sampled_from(["", "x", "NA", " "])), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_the_kernel_takes_only_plain_integers(records, end):
    def outcome():
        lines = ["a,b,c", "1,2,x", *map(",".join, records)]
        with sizes(1 << 20, sample=1):
            try:
                return read(end.join(lines))
            except ValueError as error:
                return str(error)

    found = outcome()
    with plain_path():
        assert outcome() == found


def test_select_converts_only_its_columns_but_checks_every_row():
    def selected(data):
        with sizes(8, sample=1):
            return rows_of(FileSource(io.BytesIO(data), CsvReader()) | Select("a"))

    assert selected(b"a,b\n1,2\n,x\n,\n") == [{"a": 1}, {"a": None}]
    with pytest.raises(ValueError, match="line 3"):
        selected(b"a,b\n1,2\n3,4,5\n")


def test_taking_one_batch_and_exiting_is_clean(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,x\n" * 3_000_000)
    code = """
        from etlrelay import FileSource
        batches = iter(FileSource(open("a.csv", "rb")))
        next(batches)
    """
    result = run_python(code, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_columns_own_date_format_and_padded_null_values():
    assert column("20240131", date_format={"v": "%Y%m%d"}) == [date(2024, 1, 31)]
    assert column(" -999", " 5", null_values=["-999"]) == [None, 5]


@pytest.mark.parametrize("first", ["1,Ann,9.5", "2024-01-31,Ann,x", "7,Ann,true"])
def test_a_header_that_looks_like_a_row_is_refused(first):
    text = f"{first}\n{first.replace('Ann', 'Bo')}\n"
    with pytest.raises(ValueError, match="looks like a value.*names=.*header=True"):
        read(text)
    assert len(read(text, header=True)) == 1
    assert len(read(text, names=["a", "b", "c"])) == 2
    assert len(read(text, types={"Ann": str})) == 1


@pytest.mark.parametrize("header", ["land,2019,2020", "0,1,2", "land,2024-01-01,2024-02-01"])
def test_numbers_and_dates_can_name_columns(header):
    assert [list(row) for row in read(f"{header}\nx,1,2\n")] == [header.split(",")]


def test_integers_that_fit_the_date_format_get_a_warning():
    with pytest.warns(UserWarning, match=r"date_format=\{'v': '%Y%m%d'\}"):
        assert column("20240131", date_format="%Y%m%d") == [20240131]
    assert column("20240131", date_format={"v": "%Y%m%d"}) == [date(2024, 1, 31)]
    assert column("202411", date_format="%Y%m%d") == [202411]


@pytest.mark.parametrize("text", ["0xF4240", "0XF4240", "0xfffff"])
@pytest.mark.parametrize("types", [None, {"n": int}])
def test_hexadecimal_is_no_number(text, types):
    data = "id,n\n" + "1,7\n" * 200 + f"2,{text}\n" + "3,7\n" * 200
    with sizes(100, sample=10), pytest.raises(ValueError, match=f"line 202: column 'n'.*{text}"):
        read_bytes(data, CsvReader(types=types))
