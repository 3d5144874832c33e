"""Dates and numbers in any usual spelling: read where one reading fits, and text where two do."""

import logging
import sys
import warnings
from datetime import UTC, date, datetime

import pytest

from etlrelay import Checkpoint, Collect, CsvReader, DataWarning, FileSource, FolderSink, Rejects
from etlrelay.formats.text.notation import has_clock
from tests.formats.test_csv_reader import column, read, sizes
from tests.helpers import rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DAY, MOMENT = date(2023, 11, 28), datetime(2023, 11, 28, 21, 5)
DAYS = ["28.11.2023", "28/11/2023", "11/28/2023", "2023/11/28", "28 Nov 2023", "November 28, 2023"]


@pytest.mark.parametrize("day", DAYS)
def test_dates(day):
    assert column(day, "", "NA") == [DAY, None, None]
    assert column(f"{day} 21:05") == column(f"{day} 9:05:00 PM") == [MOMENT]


def test_one_value_settles_the_order_for_all():
    assert column("03/04/2023", "28/11/2023") == [date(2023, 4, 3), DAY]
    assert column("03/04/2023", "11/28/2023") == [date(2023, 3, 4), DAY]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        *(([text], [9876.5]) for text in ("9876,5", "9.876,5", "9 876,5", "9,876.5", "9'876.5")),
        (["+2.5", "-0.75"], [2.5, -0.75]),
        (["\u221212", "3"], [-12, 3]),
        (["9,876", "0,5"], [9.876, 0.5]),
        (["9,876", "1,000,000"], [9876, 1_000_000]),
    ],
)
def test_numbers(texts, values):
    assert column(*texts) == values


@pytest.mark.parametrize(
    ("text", "both"),
    [
        ("03/04/2023", "%d/%m/%Y.*%m/%d/%Y"),
        ("04/04/2023", "%d/%m/%Y.*%m/%d/%Y"),
        ("9,876", "thousands=','.*decimal=','"),
    ],
)
def test_two_readings_stay_text(text, both):
    with pytest.warns(DataWarning, match=both):
        assert column(text) == [text]


@pytest.mark.parametrize(
    "texts",
    [
        ["+31", "+44"],
        ["+1.5550100"],
        ["612 345 678", "698 765 432"],
        ["172.168.100.200"],
        ["114 55"],
        ["01,5"],
        ["2.14.10", "3.1.12"],
        ["2023.1.15"],
        ["10-25-4711"],
        ["Jun 21 - Jul 22"],
    ],
)
def test_codes_phone_numbers_and_versions_stay_text(texts):
    warnings.simplefilter("ignore")
    assert column(*texts) == texts


@pytest.mark.parametrize(
    ("usual", "late"),
    [("28/11/2023", "11/28/2023"), ("2,5", "2.5"), ("2,5", "9,876.5"), ("9,876.5", "2,5")],
)
def test_a_later_value_never_gets_the_other_reading(usual, late):
    with sizes(100, sample=50), pytest.raises(ValueError, match=f"line 62: .*hold '{late}'"):
        column(*[usual] * 60, late)


def test_an_option_wins():
    warnings.simplefilter("ignore")
    assert column("2,5", types=str) == column("2,5", decimal=".") == ["2,5"]
    assert column("28/11/2023", date_format="%m/%d/%Y") == ["28/11/2023"]
    assert column("9,876", "1,000,000", decimal=",") == ["9,876", "1,000,000"]


@pytest.mark.parametrize("form", ["{}", "{},5", "{}.250,75", "28.11.2{:03}"])
@pytest.mark.parametrize("word", ["k.A.", "offen"])
def test_one_word_among_many_values_is_named(form, word):
    texts = [*(form.format(n % 99 + 1) for n in range(1000)), word]
    with pytest.warns(DataWarning, match=f"such as '{word}'"):
        assert column(*texts) == texts


def test_a_choice_is_logged_with_the_option_that_makes_it(caplog):
    with caplog.at_level(logging.INFO, "etlrelay"):
        read("a;b\n28.11.2023;7\n")
    assert ["date_format={'a': '%d.%m.%Y'}" in message for message in caplog.messages] == [True]


def test_a_spelling_holds_for_later_files_and_later_runs(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    load = FileSource(inbox) | FolderSink(tmp_path / "out", mode="append")
    (inbox / "a.csv").write_text("day;sum\n11/28/2023;2,5\n")
    load.run(checkpoint=Checkpoint(tmp_path / "state"))
    (inbox / "b.csv").write_text("Second file\n\nday;sum\n03/04/2023;9,876\n")
    load.run(checkpoint=Checkpoint(tmp_path / "state"))
    rows = [{"day": DAY, "sum": 2.5}, {"day": date(2023, 3, 4), "sum": 9.876}]
    assert rows_of(FileSource(inbox)) == rows_of(FileSource(tmp_path / "out")) == rows
    (inbox / "c.csv").write_text("day;sum\n28/11/2023;1\n")
    with pytest.raises(ValueError, match=r"c\.csv, line 2: .*'28/11/2023'"):
        load.run(checkpoint=Checkpoint(tmp_path / "state"))


def test_a_column_that_was_text_stays_text(tmp_path):
    (tmp_path / "a.csv").write_text("v;n\nsoon;1\n")
    (tmp_path / "b.csv").write_text("v;n\n28.11.2023;2\n")
    assert [row["v"] for row in rows_of(FileSource(tmp_path))] == ["soon", "28.11.2023"]


@pytest.mark.parametrize("word", ["x", "tax"])
@pytest.mark.parametrize("count", [20, 12_000])
def test_a_word_that_is_null_or_rejected_leaves_integers_whole(word, count, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["v", *map(str, range(count)), word]))
    readers = [CsvReader(null_values=[word])]
    readers += [CsvReader(rejects=Rejects(Collect()))] * (count > 10_000)
    for reader in readers:
        assert {str(b.schema.types[0]) for b in FileSource(tmp_path / "a.csv", reader)} == {"int64"}


@pytest.mark.parametrize("clock", ["%H:%M", "%X", "%T", "%R", "%r", "%k:%M", "%R%:z"])
def test_no_directive_of_any_python_loses_the_time(clock):
    assert has_clock(f"%d/%m/%Y {clock}")
    assert not has_clock("%a %e %b %Y, 100%%H")
    moment = MOMENT.replace(tzinfo=UTC if "z" in clock else None)
    text = moment.strftime(date_format := f"%d/%m/%Y {clock}")
    if clock in ("%H:%M", "%X") or sys.version_info >= (3, 15):
        assert column(text, date_format=date_format) == [moment]
