"""workbooks/ has one made-up workbook, as XlsxWriter wrote it and as LibreOffice saved it again."""

import ast
import io
import re
import warnings
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Batch, Cast, Collect, ExcelReader, ExcelWriter, FileSink, FileSource, Rejects
from etlrelay.testing import batches
from tests.helpers import read_bytes, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORKBOOKS = Path(__file__).with_name("workbooks")
TABLE = [["id", "name"], [1, "Ann"], [2, "Bo"]]
ROWS = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def read(rows, **options):
    return read_bytes(workbook(rows), ExcelReader(**options))


def advised(message, option):
    return {option: ast.literal_eval(re.search(rf"{option}=(\d+|\[.*?\]|{{.*?}})", message)[1])}


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_types_error_cells_and_other_sheets(suffix):
    path, bad = WORKBOOKS / f"orders.{suffix}", Collect()
    with (
        pytest.warns(UserWarning, match="data in 'Notes' too"),
        pytest.raises(ValueError, match="cell D3 holds the error #DIV/0!") as caught,
    ):
        list(FileSource(path))
    found = FileSource(path, ExcelReader("Orders", rejects=Rejects(bad))).to_batch()
    assert found == Batch.from_rows(
        {"id": n, "code": f"00{n + 6}", "day": date(2024, 1, n), "share": share}
        for n, share in [(1, 0.5), (3, 0.25)]
    )
    assert [(record["position"], record["item"]["code"]) for record in bad.items] == [(3, "008")]
    reader = ExcelReader(0, **advised(str(caught.value), "null_values"))
    assert [row["share"] for row in rows_of(FileSource(path, reader))] == [0.5, None, 0.25]
    with pytest.raises(ValueError, match="no sheet 'orders'. Did you mean 'Orders'"):
        list(FileSource(path, ExcelReader("orders")))


@pytest.mark.parametrize(
    "rows",
    [
        [[], [], *TABLE],
        [[None, None, *row] for row in TABLE],
        [TABLE[0], [], TABLE[1], [" ", None], TABLE[2]],
        [[" id ", "name ", " "], *TABLE[1:]],
    ],
)
def test_layouts_that_read_as_the_clean_one(rows):
    assert read(rows) == ROWS


@pytest.mark.parametrize("titles", [[["Report"]], [["Sales"], [], ["As of 2024-01-31"], []]])
@pytest.mark.parametrize("margin", [0, 1])
def test_titles_are_an_error_whose_advice_works(titles, margin):
    rows = [*titles, *([None] * margin + row for row in TABLE)]
    with pytest.raises(ValueError, match="looks like a title") as caught:
        read(rows)
    assert read(rows, **advised(str(caught.value), "skip_rows")) == ROWS
    with pytest.raises(ValueError, match="nothing below row 99"):
        read(rows, skip_rows=99)


def test_odd_and_missing_headers():
    with pytest.warns(UserWarning, match="named by number"):
        assert list(read([["k", None, "k", 2024], [1, 2, 3, 4]])[0]) == [
            "k",
            "column_2",
            "k_2",
            "2024",
        ]
    with pytest.warns(UserWarning, match="looks like a value") as caught:
        read(TABLE[1:])
    assert len(read(TABLE[1:], **advised(str(caught[0].message), "names"))) == 2
    assert read([["land", 2020], ["x", 5]]) == [{"land": "x", "2020": 5}]
    assert read(TABLE, skip_rows=1, names=["id", "name"]) == ROWS
    with pytest.raises(ValueError, match="1 names, and the sheet 2 columns"):
        read(TABLE, names=["id"])


def test_a_mixed_column_is_text_with_one_warning():
    rows = [["a", "b"], [1, 2.5], ["n/a", "soon"]]
    with pytest.warns(UserWarning, match="columns 'a', 'b' are read as text") as caught:
        assert read(rows) == [{"a": "1", "b": "2.5"}, {"a": "n/a", "b": "soon"}]
    [warning] = caught
    nulls = advised(str(warning.message), "null_values")
    assert read(rows, types={"b": str}, **nulls) == [{"a": 1, "b": "2.5"}, {"a": None, "b": "soon"}]
    with pytest.raises(ValueError, match="cell B3 holds 'soon', and column 'b' is declared float"):
        read(rows, types={"a": str, "b": float})


def test_a_formula_with_no_result_is_not_taken_for_a_blank():
    with pytest.raises(ValueError, match="cell B2 holds a formula that has never been calculated"):
        read([["a", "b"], [1, "=A2+1"]])


def test_what_is_too_large_damaged_or_no_workbook(monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(stray := io.BytesIO())
    for data, message in [
        (stray.getvalue(), "past the limit of 50,000,000 cells"),
        (workbook(TABLE)[:900], "damaged or cut short"),
        ((WORKBOOKS / "orders.xls").read_bytes()[:900], "damaged or cut short"),
        (b"id,name\n", r"CsvReader\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_bytes(data, ExcelReader())
    monkeypatch.setattr("etlrelay.formats.excel.survey.MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(bomb := io.BytesIO(workbook(TABLE)), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", bytes(1 << 21))
    with pytest.raises(ValueError, match="unpacked, it is larger than the limit"):
        read_bytes(bomb.getvalue(), ExcelReader())


def test_what_a_spreadsheet_sees(tmp_path):
    row = {
        "=name": "=1+1",
        "link": "https://example.com/" + "x" * 200,
        "float": 0.1 + 0.2,
        "money": Decimal("19.90"),
        "at": datetime(2024, 1, 31, 5, 6, 7),
        "clock": time(5, 6),
        "took": timedelta(hours=30),
    }
    FileSink(path := tmp_path / "a.xlsx", ExcelWriter("Report")).write([row])
    sheet = openpyxl.load_workbook(path)["Report"]
    assert [cell.value for cell in sheet[2]] == [*{**row, "money": 19.9}.values()]
    assert (sheet["A1"].data_type, sheet["A2"].data_type, sheet["B2"].hyperlink) == ("s", "s", None)
    assert (sheet.freeze_panes, sheet["A1"].font.b, sheet["D2"].number_format) == (
        "A2",
        True,
        "0.00",
    )
    assert 19 < sheet.column_dimensions["E"].width < sheet.column_dimensions["B"].width < 70


def test_a_late_column_and_no_rows(tmp_path):
    sink = FileSink(path := tmp_path / "a.xlsx")
    sink.write([Batch.from_rows([{"a": 1}]), Batch.from_rows([{"a": 2, "z": "x"}])])
    assert rows_of(FileSource(path)) == [{"a": 1, "z": None}, {"a": 2, "z": "x"}]
    sink.write([Batch.from_rows([], {"a": int})])
    assert FileSource(path).to_batch().schema.names == ["a"]
    sink.write([])
    assert list(FileSource(path)) == []


@pytest.mark.parametrize(
    "value", [2**53 + 1, Decimal("0.1234567890123456"), datetime(2024, 1, 1, microsecond=5)]
)
def test_what_excel_would_round_goes_in_as_text(tmp_path, value):
    batch = Batch.from_rows([{"v": value}])
    with pytest.warns(UserWarning, match="column 'v' is written as text"):
        FileSink(path := tmp_path / "a.xlsx").write([batch])
    assert FileSource(path, ExcelReader(types=batch.schema)).to_batch() == batch


def test_a_zoned_time_is_written_in_utc(tmp_path):
    at = pa.array([datetime(2024, 1, 1, 12, tzinfo=UTC)], pa.timestamp("s", "Asia/Tokyo"))
    with pytest.warns(UserWarning, match="in UTC"):
        FileSink(path := tmp_path / "a.xlsx").write([pa.table({"at": at})])
    assert rows_of(FileSource(path)) == [{"at": datetime(2024, 1, 1, 12)}]


@pytest.mark.parametrize("value", [float("nan"), date(1899, 1, 1), timedelta(seconds=-1)])
def test_what_excel_cannot_hold_is_an_error_whose_advice_works(tmp_path, value):
    sink, table = FileSink(tmp_path / "a.xlsx"), [Batch.from_rows([{"v": value}])]
    with pytest.raises(ValueError, match=r"row 2: Excel cannot hold.*Cast\(\{'v': str\}\)"):
        sink.write(table)
    assert list(tmp_path.iterdir()) == []
    (Cast({"v": str}) | sink).write(table)


def test_limits_and_names(tmp_path):
    for table, message in [
        (pa.table({"n": range(1_048_576)}), "1,048,575 rows"),
        (pa.table({str(n): [1] for n in range(16_385)}), "16,384 columns"),
        (pa.table({"v": ["😀" * 16_384]}), "32,767 characters"),
    ]:
        with pytest.raises(ValueError, match=message):
            FileSink(tmp_path / "a.xlsx").write([table])
    with pytest.raises(ValueError, match="can only be read"):
        FileSink("a.xls")
    with pytest.raises(ValueError, match="a sheet's name"):
        ExcelWriter("a/b")


KINDS = [
    *(pa.int64(), pa.float64(), pa.float32(), pa.string(), pa.bool_(), pa.date32(), pa.binary()),
    *(pa.decimal128(20, 4), pa.timestamp("ms"), pa.timestamp("us"), pa.time32("ms"), pa.uuid()),
    *(pa.duration("s"), pa.list_(pa.string()), pa.struct({"a": pa.int8()})),
]


@given(
    st.dictionaries(st.text(max_size=4), st.sampled_from(KINDS), min_size=1, max_size=3), st.data()
)
def test_all_reads_back_the_same_unless_the_writer_says_otherwise(types, data):
    batch, file = data.draw(batches(types)), io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            ExcelWriter().write([batch], file)
        except ValueError as error:
            if "Excel cannot hold" not in str(error):
                raise
            return
    if all("where Excel would round" in str(each.message) for each in caught):
        file.seek(0)
        assert FileSource(file, ExcelReader(types=types)).to_batch() == batch


@pytest.mark.parametrize("value", [date(1850, 6, 1), datetime(1899, 12, 29, 18)])
def test_a_date_before_1900_does_not_become_a_time_of_day(value):
    rows = [["born", "early"], [value, timedelta(hours=-6)]]
    with pytest.raises(ValueError, match="cell A2 holds a date before 1900") as caught:
        read(rows)
    options = advised(str(caught.value), "null_values")
    assert read(rows, **options) == [{"born": None, "early": timedelta(hours=-6)}]


def test_spaces_are_null_except_among_text():
    options = {"default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as book:  # openpyxl loses the spaces
        sheet = book.add_worksheet()
        for row, cells in enumerate(
            [["n", "day", "text"], [1, "  ", " "], [" ", date(2024, 1, 2), "x"]]
        ):
            sheet.write_row(row, 0, cells)
    assert read_bytes(file.getvalue(), ExcelReader()) == [
        {"n": 1, "day": None, "text": " "},
        {"n": None, "day": date(2024, 1, 2), "text": "x"},
    ]
