"""workbooks/ has one made-up workbook, as XlsxWriter wrote it and as LibreOffice saved it again."""

import ast
import io
import re
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

from etlrelay import (
    Batch,
    Cast,
    Collect,
    ExcelReader,
    ExcelWriter,
    FileSink,
    FileSource,
    Rejects,
    Select,
)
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


def by_xlsxwriter(*sheets):
    """A cell may be a pair of a number and its format."""
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, code = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(row, column, value, book.add_format({"num_format": code}))
    return file.getvalue()


def repacked(data, name=lambda name: name, content=lambda content: content):
    old = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for each in old.namelist():
            new.writestr(name(each), content(old.read(each)))
    return file.getvalue()


def advised(message, option):
    return {option: ast.literal_eval(re.search(rf"{option}=(\d+|\[.*?\]|{{.*?}})", message)[1])}


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_types_error_cells_and_other_sheets(suffix):
    path, bad = WORKBOOKS / f"orders.{suffix}", Collect()
    with (
        pytest.warns(UserWarning, match="notes or hidden cells in 'Notes'"),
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


@pytest.mark.parametrize(
    "titles",
    [
        [["Report"]],
        [[], ["Sales"], [], ["As of 2024-01-31"], []],
        [["Made:", date(2024, 1, 2)], []],
    ],
)
@pytest.mark.parametrize("margin", [0, 1, 3])
def test_titles_are_skipped_unless_an_option_says_where_the_header_is(titles, margin):
    rows = [*titles, *([None] * margin + row for row in TABLE)]
    assert read(rows) == ROWS
    with pytest.raises(ValueError, match="may not head the table") as caught:
        read(rows, skip_rows=0)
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
    with pytest.raises(ValueError, match="looks like a value") as caught:
        read(TABLE[1:])
    assert len(read(TABLE[1:], **advised(str(caught.value), "names"))) == 2
    assert read(TABLE[1:], header=True) == [{"1": 2, "Ann": "Bo"}]
    assert read([["land", 2020], ["x", 5]]) == [{"land": "x", "2020": 5}]
    assert read(TABLE, skip_rows=1, names=["id", "name"]) == ROWS
    with pytest.raises(ValueError, match="1 names, and the sheet 2 columns"):
        read(TABLE, names=["id"])


def test_a_mixed_column_is_text_with_one_warning():
    rows = [["a", "b"], [1, 2.5], ["k.A.", "soon"]]
    with pytest.warns(UserWarning, match="columns 'a', 'b' are read as text.*'k.A.'") as caught:
        assert read(rows) == [{"a": "1", "b": "2.5"}, {"a": "k.A.", "b": "soon"}]
    [warning] = caught
    nulls = advised(str(warning.message), "null_values")
    assert read(rows, types={"b": str}, **nulls) == [{"a": 1, "b": "2.5"}, {"a": None, "b": "soon"}]
    with pytest.raises(ValueError, match="cell B3 holds 'soon', and column 'b' is declared float"):
        read(rows, types={"a": str, "b": float})


def test_a_formula_with_no_result_is_not_taken_for_a_blank():
    with pytest.raises(ValueError, match="cell B2 holds a formula that has never been calculated"):
        read([["a", "b"], [1, "=A2+1"]])


@pytest.mark.parametrize("formula", ["=A2*3", '=A2&"x"', "{=SUM(A2:A3)}"])
def test_the_zero_that_stands_for_no_result_is_not_taken_for_one(formula):
    data = by_xlsxwriter([["a", "b"], [2, formula]])
    with pytest.raises(ValueError, match="cell B2 holds a formula that has never been calculated"):
        read_bytes(data, ExcelReader())
    saved = repacked(data, content=lambda xml: xml.replace(b' fullCalcOnLoad="1"', b""))
    assert read_bytes(saved, ExcelReader()) == [{"a": 2, "b": 0}]


def test_one_message_serves_for_all_the_error_cells():
    rows = [["a", "b", "c"], [1, "#N/A", "-"], ["#DIV/0!", 2, 5], ["#REF!", "#N/A", 6]]
    with pytest.raises(ValueError, match="cell B2 holds the error #N/A.*all 4") as caught:
        read(rows, null_values={"c": "-"})
    found = read(rows, **advised(str(caught.value), "null_values"))
    assert [list(row.values()) for row in found] == [[1, None, None], [None, 2, 5], [None, None, 6]]


def test_a_rejected_row_has_no_say_in_the_types():
    rows = [["id", "n"], [1, 2], ["id", "n"], [3, 4]]
    found = read(rows, types={"id": int}, rejects=Rejects(Collect()))
    assert found == [{"id": 1, "n": 2}, {"id": 3, "n": 4}]


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (742, "00000", "00742"),
        (1234567, "00000", "1234567"),
        (7421234, r"00000\-0000", "00742-1234"),
        (7, '[$-409]"ID"000;@', "ID007"),
        (7, "0", 7),
        (7, "00.00", 7),
        (7, "#,#00", 7),
        (7.5, "000", 7.5),
    ],
)
def test_a_number_that_is_shown_with_leading_zeros_is_a_code(number, code, shown):
    data = by_xlsxwriter([["v"], [(number, code)]])
    assert read_bytes(data, ExcelReader()) == [{"v": shown}]
    assert read_bytes(data, ExcelReader(types=str)) == [{"v": str(shown)}]
    assert read_bytes(data, ExcelReader(types={"v": float})) == [{"v": number}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["31.12.2024", "01.02.2024"], [date(2024, 12, 31), date(2024, 2, 1)]),
        ([date(2024, 1, 2), "31 Dec 2024"], [date(2024, 1, 2), date(2024, 12, 31)]),
        (["1.234,5", "7"], [1234.5, 7]),
        ([0.25, "1,5", "n/a", "3"], [0.25, 1.5, None, 3]),
        ([1, "n/a"], [1, None]),
        ([1.5, "-inf"], [1.5, float("-inf")]),
        (["007", "12"], ["007", "12"]),
        (["NA", "DE"], ["NA", "DE"]),
    ],
)
def test_values_typed_as_text_are_read_as_in_csv(cells, values):
    found = read([["k", "v"], *(["x", cell] for cell in cells)])
    assert [row["v"] for row in found] == values


def test_text_with_two_readings_stays_text_until_an_option_picks_one():
    rows = [["on", "sum"], ["01/02/2024", "1,234"], ["03/04/2024", 2.5]]
    with pytest.warns(UserWarning, match="as text") as caught:
        assert read(rows)[0] == {"on": "01/02/2024", "sum": "1,234"}
    assert re.search("%d/%m/%Y.*%m/%d/%Y", " ".join(str(each.message) for each in caught))
    assert read(rows, date_format={"on": "%m/%d/%Y"}, decimal=",") == [
        {"on": date(2024, 1, 2), "sum": 1.234},
        {"on": date(2024, 3, 4), "sum": 2.5},
    ]
    options = {"types": {"on": str, "sum": float}, "thousands": ".", "decimal": ","}
    assert [row["sum"] for row in read(rows, **options)] == [1.234, 2.5]


def test_a_reading_carries_over_to_later_workbooks(tmp_path):
    for name, day in [("1", "31/01/2024"), ("2", "01/02/2024")]:
        (tmp_path / f"{name}.xlsx").write_bytes(workbook([["on"], [day]]))
    source = FileSource(tmp_path / "*.xlsx")
    assert rows_of(source) == [{"on": date(2024, 1, 31)}, {"on": date(2024, 2, 1)}]
    (tmp_path / "3.xlsx").write_bytes(workbook([["on"], ["02/13/2024"]]))
    with pytest.raises(
        ValueError, match="cell A2 holds '02/13/2024', and column 'on' has been date"
    ):
        rows_of(source)


def test_the_index_of_pandas_is_a_column_like_any_other():
    pd.DataFrame({"name": ["Ann", "Bo"]}).to_excel(file := io.BytesIO())
    assert read_bytes(file.getvalue(), ExcelReader()) == [
        {"column_1": 0, "name": "Ann"},
        {"column_1": 1, "name": "Bo"},
    ]


def test_a_cell_merged_over_rows_is_refused_until_an_option_says_whose_it_is():
    index = pd.MultiIndex.from_tuples([("N", 1), ("N", 2), ("S", 1)], names=["area", "week"])
    pd.DataFrame({"sold": [5, 6, 7]}, index).to_excel(file := io.BytesIO(), startrow=2)
    with pytest.raises(ValueError, match="A4 is merged over 2 rows.*fill_merged=True"):
        read_bytes(file.getvalue(), ExcelReader())
    for fill, areas in [(True, ["N", "N", "S"]), (False, ["N", None, "S"])]:
        found = read_bytes(file.getvalue(), ExcelReader(fill_merged=fill))
        assert [row["area"] for row in found] == areas
    unused = FileSource(io.BytesIO(file.getvalue()), ExcelReader()) | Select("sold")
    assert rows_of(unused) == [{"sold": 5}, {"sold": 6}, {"sold": 7}]


def test_merged_cells_are_seen_in_an_ods_file():
    def merge_b2(xml):
        cell = rb"<table:table-cell ([^>]*>\s*<text:p>007<)"
        return re.sub(cell, rb'<table:table-cell table:number-rows-spanned="2" \1', xml)

    data = repacked((WORKBOOKS / "orders.ods").read_bytes(), content=merge_b2)
    with pytest.raises(ValueError, match="B2 is merged over 2 rows"):
        read_bytes(data, ExcelReader("Orders"))


def test_a_respelled_name_keeps_its_options_and_its_reading(tmp_path):
    (tmp_path / "1.xlsx").write_bytes(workbook([["day", "n"], ["31/01/2024", 1]]))
    (tmp_path / "2.xlsx").write_bytes(workbook([["Day", "N"], ["01/02/2024", "-"]]))
    found = rows_of(FileSource(tmp_path / "*.xlsx", ExcelReader(null_values={"n": "-"})))
    assert found[1] == {"day": date(2024, 2, 1), "n": None}


def test_our_own_header_is_known_though_it_looks_like_values(tmp_path):
    FileSink(path := tmp_path / "a.xlsx").write(rows := [{"10": 1, "20": 2}, {"10": 3, "20": 4}])
    assert rows_of(FileSource(path)) == rows


def test_the_sheet_that_holds_a_table_is_read_and_two_are_refused():
    assert read_bytes(by_xlsxwriter([], TABLE, []), ExcelReader()) == ROWS
    with pytest.warns(UserWarning, match="only the sheet 'Sheet2'"):
        assert read_bytes(by_xlsxwriter([["Read me"]], TABLE), ExcelReader()) == ROWS
    ids = [["id"], [1]]
    for first, second in [(TABLE, TABLE), (TABLE[:1], TABLE), (ids, TABLE), (ids, ids)]:
        with pytest.raises(ValueError, match="'Sheet2' could each be the table.*sheet='Sheet1'"):
            read_bytes(by_xlsxwriter(first, second), ExcelReader())


@pytest.mark.parametrize(
    "change",
    [
        partial(repacked, name=lambda name: name.replace("/", "\\")),
        partial(repacked, content=lambda xml: xml.replace(b'"worksheets/', b'"worksheets\\')),
        partial(repacked, content=lambda xml: b"\r\n" + xml),
        partial(repacked, content=lambda xml: xml.replace(b"<sheetData>", b"<a:b/>\v<sheetData>")),
        lambda data: repacked(
            data, lambda name: name.removeprefix("xl/"), lambda xml: xml.replace(b"xl/", b"")
        ),
        b"\r\n".__add__,
    ],
    ids=range(6),
)
def test_a_workbook_that_is_packed_oddly_is_read_and_surveyed(change):
    data = change(by_xlsxwriter([["id", "zip"], [1, (742, "00000")]]))
    assert read_bytes(data, ExcelReader()) == [{"id": 1, "zip": "00742"}]


def test_a_password_is_named():
    xls, ods = ((WORKBOOKS / f"orders.{suffix}").read_bytes() for suffix in ("xls", "ods"))
    # The second record of an .xls file becomes FILEPASS.
    second = xls.index(b"\x09\x08\x10\x00") + 20
    locked = b"<manifest:encryption-data/></manifest:manifest>"
    for data in [
        xls.replace(
            "Workbook".encode("utf-16-le") + bytes(16), "EncryptedPackage".encode("utf-16-le")
        ),
        xls[:second] + b"\x2f\x00" + xls[second + 2 :],
        repacked(ods, content=lambda xml: xml.replace(b"</manifest:manifest>", locked)),
    ]:
        with pytest.raises(ValueError, match="has a password"):
            read_bytes(data, ExcelReader())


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
    "value", [2**53 + 1, Decimal("0.12345678901234567891"), datetime(2024, 1, 1, microsecond=5)]
)
def test_what_excel_would_round_goes_in_as_text(tmp_path, value):
    batch = Batch.from_rows([{"v": value}])
    FileSink(path := tmp_path / "a.xlsx").write([batch])
    assert openpyxl.load_workbook(path).active["A2"].data_type == "s"
    assert rows_of(FileSource(path)) == batch.rows()


def test_lists_of_nulls_are_written_as_json(tmp_path):
    FileSink(path := tmp_path / "a.xlsx").write([{"v": [[None], [None, None]]}])
    assert rows_of(FileSource(path)) == [{"v": "[[null],[null,null]]"}]


def test_a_declared_float_keeps_the_sign_of_zero():
    found = read_bytes(by_xlsxwriter([["v"], [-0.0], [1]]), ExcelReader(types={"v": float}))
    assert [repr(row["v"]) for row in found] == ["-0.0", "1.0"]


def test_a_zoned_time_keeps_its_instant(tmp_path):
    at = pa.array([datetime(2024, 1, 1, 12, tzinfo=UTC)], pa.timestamp("s", "Asia/Tokyo"))
    FileSink(path := tmp_path / "a.xlsx").write([pa.table({"at": at})])
    assert rows_of(FileSource(path)) == [{"at": datetime(2024, 1, 1, 12, tzinfo=UTC)}]


@pytest.mark.parametrize(
    "text",
    [
        "_x0041_x0042_",
        "a_x000D_",
        "<r><t>a</t></r>",
        "<r>&</r>",
        "12",
        "31.12.2024",
        "",
        " ",
        "n/a",
    ],
)
def test_text_comes_back_as_it_went_in(tmp_path, text):
    name = text.strip() or "v"
    FileSink(path := tmp_path / "a.xlsx").write([{name: text}])
    assert rows_of(FileSource(path)) == [{name: text}]
    assert list(openpyxl.load_workbook(path).active.values) == [(name,), (text,)]


def test_what_would_not_read_back_is_refused(tmp_path):
    path, rows = tmp_path / "a.xlsx", [{"a": 1}, {"a": None}, {"a": 3}]
    for refused, message in [
        (rows, "only nulls.*allow_blank_rows=True"),
        ([{" a": 1}], r"Rename\(\{' a': 'a'\}\)"),
        ([{"a": "_x0041\x01"}], "control character"),
    ]:
        with pytest.raises(ValueError, match=message):
            FileSink(path).write(refused)
    FileSink(path, ExcelWriter(allow_blank_rows=True)).write(rows)
    assert list(openpyxl.load_workbook(path).active.values) == [("a",), (1,), (None,), (3,)]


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


def test_versions_typed_as_text_stay_text_and_prices_do_not():
    rows = [["version", "price"], ["1.10", "1.10"], ["1.1", "2.25"]]
    assert read(rows) == [{"version": "1.10", "price": 1.1}, {"version": "1.1", "price": 2.25}]
    assert [row["version"] for row in read(rows, types={"version": float})] == [1.1, 1.1]
