"""Workbooks of several sheets, read and written. openpyxl is the other program."""

import io
from datetime import date
from decimal import Decimal
from operator import itemgetter

import openpyxl
import pytest

from etlrelay import (
    Checkpoint,
    Collect,
    CsvWriter,
    ExcelReader,
    ExcelWriter,
    FileSink,
    FileSource,
    PerSegment,
    Rejects,
    Route,
    Select,
    Take,
    Tee,
    ToRows,
    sink,
    source,
)
from tests.helpers import Boom, raising, read_bytes, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]


def workbook(**sheets):
    (book := openpyxl.Workbook()).remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def values_in(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


MONTHS = workbook(
    Jan=[["Sales in January"], [], ["id", "n"], [1, 5], [2, 6], [], ["Total", 11], [" "]],
    Blank=[],
    Feb=[[None, "n", "id"], [None, 0.5, 3], [None, 0.5, "Total"]],
)


@pytest.mark.parametrize(
    ("sheet", "ids"),
    [
        (all, [1, 2, 3]),
        (["Feb", 0], [3, 1, 2]),
        (range(2), [1, 2]),
        (lambda name: name.startswith("F"), [3]),
        ("Jan", [1, 2]),
    ],
)
def test_sheets_are_read_as_one_table(sheet, ids):
    rows = {1: (5, "Jan"), 2: (6, "Jan"), 3: (0.5, "Feb")}
    assert read_bytes(MONTHS, ExcelReader(sheet, sheet_column="month", skip_footer=1)) == [
        {"id": each, "n": rows[each][0], "month": rows[each][1]} for each in ids
    ]


def test_the_column_of_sheets_is_text_unless_declared_and_can_be_read_alone():
    data = workbook(**{year: [["a", "b"], [1, 2]] for year in ("2023", "2024")})
    for types, years in [(None, ["2023", "2024"]), ({"year": int}, [2023, 2024])]:
        reader = ExcelReader(all, sheet_column="year", types=types)
        only = FileSource(io.BytesIO(data), reader) | Select("year")
        assert rows_of(only) == [{"year": year} for year in years]


def test_a_type_comes_from_every_sheet():
    data = workbook(a=[["code", "n"], ["12", 1]], b=[["code", "n"], ["007", 2]])
    assert [row["code"] for row in read_bytes(data, ExcelReader(all))] == ["12", "007"]


def test_a_bad_cell_is_named_with_its_sheet():
    bad = Collect()
    reader = ExcelReader(all, sheet_column="month", types={"id": int}, rejects=Rejects(bad))
    assert [row["id"] for row in read_bytes(MONTHS, reader)] == [1, 2, 3]
    assert [record["item"]["month"] for record in bad.items] == ["Jan", "Feb"]
    assert "cell A7 of the sheet 'Jan'" in bad.items[0]["error"]
    assert "cell C3 of the sheet 'Feb'" in bad.items[1]["error"]


def test_a_sheet_of_totals_does_not_pass_for_rows():
    table = [["id", "region", "n"], [1, "N", 5]]
    data = workbook(a=table, totals=[["region", "n"], ["N", 10]], b=table)
    with pytest.raises(ValueError, match=r"'totals' .* lacks 'id'.*sheet=\['a', 'b'\]"):
        read_bytes(data, ExcelReader(all))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": ["Jan", 0]}, "'Jan' twice"),
        ({"sheet": ["Jan", "Fbe"]}, "no sheet 'Fbe'"),
        ({"sheet": []}, "empty list"),
        ({"sheet": {"Jan"}}, "sheet"),
        ({"sheet": str.isdigit}, "chose none of the sheets 'Jan', 'Blank', 'Feb'"),
        ({"sheet": int}, "^invalid literal"),
        ({"sheet": all, "sheet_column": "id"}, "sheet 'Jan': it has a column 'id' already"),
        ({"sheet": "Feb", "skip_footer": 3}, "leaves nothing of the sheet 'Feb'"),
        ({}, r"read them as one.*sheet=\['Jan', 'Feb'\]"),
    ],
)
def test_mistakes_in_reading(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_bytes(MONTHS, ExcelReader(**options))


def test_a_checkpoint_goes_on_in_the_middle_of_the_sheets(tmp_path):
    (path := tmp_path / "in.xlsx").write_bytes(MONTHS)
    months, ids = FileSource(path, ExcelReader(all, skip_footer=1)) | ToRows(), []

    def keep(rows):
        ids.extend([row["id"] for row in rows])

    failing = months | itemgetter("id") | raising(Boom(), at=2) | PerSegment(sink(list))
    with pytest.raises(Boom):
        failing.run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    (months | PerSegment(sink(keep))).run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    assert ids == [2, 3]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.xlsx"


def sheet_of(path, name, **options):
    return FileSink(path, ExcelWriter(name, **options))


def test_sinks_make_one_workbook_in_the_order_of_the_pipeline(path):
    z, y, x, w = (sheet_of(path, name) for name in "zyxw")
    pipeline = source(ROWS) | Tee(Tee(z) | y) | Route(itemgetter("id"), {1: x, 2: Take(0) | w})
    for _ in range(2):
        pipeline.run()
    both = [("id", "name"), (1, "Ann"), (2, "Bo")]
    assert list(values_in(path).items()) == [("z", both), ("y", both), ("x", both[:2]), ("w", [])]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fails_in", ["first", "second"])
def test_a_fault_in_either_sheet_keeps_the_old_workbook(path, fails_in):
    path.write_bytes(MONTHS)
    sinks = {name: sheet_of(path, name) for name in ("first", "second")}
    sinks[fails_in] = (lambda row: {"n": float("nan")}) | sinks[fails_in]
    with pytest.raises(ValueError, match=f"the sheet '{fails_in}': column 'n', row 2"):
        (source(ROWS) | Tee(sinks["first"]) | sinks["second"]).run()
    assert (path.read_bytes(), list(path.parent.iterdir())) == (MONTHS, [path])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [ExcelWriter("SALES"), CsvWriter()])
def test_two_sinks_cannot_share_a_sheet(path, other, order):
    side, main = [sheet_of(path, "Sales"), FileSink(path, other)][::order]
    with pytest.raises(ValueError, match="two sinks of this run write"):
        (source(ROWS) | Tee(side) | main).run()
    assert list(path.parent.iterdir()) == []


def test_a_workbook_that_is_read_keeps_its_sheets(path):
    path.write_bytes(old := workbook(In=[["a", "b"], [1, 2]], Out=[["old"]]))
    rows = FileSource(path, ExcelReader("In"))
    with pytest.raises(ValueError, match=r"would drop its sheet\(s\) 'In'"):
        (rows | sheet_of(path, "Out")).run()
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])
    (rows | Tee(sheet_of(path, "In")) | Select("b") | sheet_of(path, "Out")).run()
    assert values_in(path) == {"In": [("a", "b"), (1, 2)], "Out": [("b",), (2,)]}


def test_formats_change_the_look_and_not_the_value(path):
    row = {"n": 1234567890, "x": 0.125, "d": Decimal("1.5"), "day": date(2024, 9, 1), "plain": 7}
    formats = {"n": "#,##0.00", "x": "0.0%", "d": "0.00", "day": "mmmm yyyy"}
    sheet_of(path, "a", formats=formats).write([row])
    sheet = openpyxl.load_workbook(path).active
    assert [cell.number_format for cell in sheet[2]] == [*formats.values(), "0"]
    assert sheet.column_dimensions["A"].width > len("1,234,567,890.00")
    assert sheet.column_dimensions["D"].width > len("September 2024")
    assert rows_of(FileSource(path)) == [row]


@pytest.mark.parametrize(
    ("formats", "message"),
    [({"di": "0"}, "no column 'di'"), ({"name": "0"}, "written as text"), ("0", "by column")],
)
def test_a_format_that_could_do_nothing_is_refused(path, formats, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        sheet_of(path, "a", formats=formats).write(ROWS)
