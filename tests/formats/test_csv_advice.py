"""Following the advice of every message leads to the rows of the clean file."""

import ast
import csv
import io
import random
import re
import warnings
from datetime import date, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest

from etlrelay import CsvReader
from tests.helpers import read_bytes

NAMES = ["id", "name", "day", "amount", "qty", "paid"]
SCOPE = {"pa": pa, "date": date, "datetime": datetime}


def advised(message):
    """The arguments after each "pass" of a message, as a user would paste them."""
    ways = []
    for found in re.finditer(r"[Pp]ass (?=\w+=)", message):
        rest = message[found.end() :]
        for end in re.finditer(r"\.(?: |$)| to the reader|, which", rest):
            try:
                ast.parse(call := f"dict({rest[: end.start()]})")
            except SyntaxError:
                continue
            ways.append(eval(call, dict(SCOPE)))
            break
    if encoding := re.search(r"such as encoding='([\w-]+)'", message):
        ways.append({"encoding": encoding[1]})
    return ways


def attempt(data, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return read_bytes(data, CsvReader(**options)), [str(w.message) for w in caught]
        except ValueError as error:
            return None, [str(error)]


def follow(data, **options):
    """The rows once no message is left, taking the first advice of each."""
    for _ in range(5):
        rows, messages = attempt(data, options)
        if not messages:
            return rows
        for message in messages:
            assert advised(message), message
            options = options | advised(message)[0]
    raise AssertionError(f"the advice does not end: {messages}")


def clean_rows(seed):
    rng = random.Random(seed)
    people = ["Ann", "Lee, Bo", "Zoé", 'a "big" one', "-", "None", "5; 6"]
    rows = [
        [
            number,
            rng.choice(people),
            date(2001, 1, 1) + timedelta(rng.randrange(9000)),
            rng.randrange(-(10**8), 10**8) / 100,
            rng.randrange(30_000),
            rng.random() < 0.5,
        ]
        for number in range(2, rng.randrange(5, 30))
    ]
    return [[1, 'Zoé "Z", Jr', date(2024, 1, 31), -1234.5, 1200, True], *rows]


def saved(rows, names=NAMES, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows([names, *rows] if names else rows)
    return out.getvalue()


def with_cells(change, *places):
    return lambda rows: [[change(c) if n in places else c for n, c in enumerate(r)] for r in rows]


def numbers(form, marks=",."):
    swap = str.maketrans(",.", marks)
    return with_cells(lambda number: form(number).translate(swap), 3, 4)


def dates(*forms):
    return with_cells(lambda day: day.strftime(forms[day.day % len(forms)]), 2)


NOTATIONS = {
    "as it is": lambda rows: rows,
    "decimal comma": numbers(str, ".,"),
    "thousands commas": numbers("{:,}".format),
    "thousands points": numbers("{:,}".format, ".,"),
    "thousands spaces": numbers("{:,}".format, "\u00a0,"),
    "thousands apostrophes": numbers("{:,}".format, "'."),
    "dollars": with_cells("${:,.2f}".format, 3),
    "euros": with_cells(lambda n: f"{n:,.2f} €".translate(str.maketrans(",.", ".,")), 3),
    "brackets": with_cells(lambda n: f"(${-n:,})" if n < 0 else f"${n:,}", 3),
    "trailing minus": with_cells(lambda n: f"{-n}-" if n < 0 else n, 3),
    "minus sign": with_cells(lambda n: str(n).replace("-", "\u2212"), 3),
    "no-break padding": with_cells("{}\u00a0".format, 4),
    **{
        form: dates(*form.split("|"))
        for form in [
            *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y"),
            *("%B %d, %Y", "%A, %d %B %Y", "%m/%d/%Y|%m/%d/%Y|%b %d %Y|%Y-%m-%d"),
        ]
    },
}
LAYOUTS = {
    "commas": saved,
    "semicolons": lambda rows: saved(rows, delimiter=";"),
    "all quoted": lambda rows: saved(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "control marks": lambda rows: saved(with_cells(str, 0)(rows), delimiter="\x01"),
    "title": lambda rows: "Sales, 2024\n\n" + saved(rows, delimiter=";"),
    "padded title": lambda rows: "Report,,,,,\n,,,,,\n" + saved(rows),
    "metadata": lambda rows: "Exported:,today\nBy:,me\n# Source: shop\n" + saved(rows),
    "group names": lambda rows: "Who,,,What,,\n" + saved(rows),
    "units": lambda rows: saved([["no.", "", "", "", "", "y/n"], *rows]),
    "trailing separator": lambda rows: saved([[*row, ""] for row in rows]),
    "backslashes": lambda rows: saved(rows, doublequote=False, escapechar="\\"),
    "utf-16": lambda rows: saved(rows).encode("utf-16"),
    "cp1252": lambda rows: saved(rows).replace("\u2212", "-").encode("cp1252"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("notation", NOTATIONS)
def test_advice_leads_to_the_clean_rows(layout, notation):
    rows = clean_rows(f"{layout} {notation}")
    found = follow(LAYOUTS[layout](NOTATIONS[notation](rows)))
    assert found == [dict(zip(NAMES, row, strict=True)) for row in rows]


@pytest.mark.parametrize("notation", NOTATIONS)
def test_advice_for_declared_columns_leads_to_the_clean_rows(notation):
    rows = clean_rows(notation)
    types = {"day": date, "amount": float, "qty": int}
    found = follow(saved(NOTATIONS[notation](rows), delimiter=";"), types=types)
    assert found == [dict(zip(NAMES, row, strict=True)) for row in rows]


@pytest.mark.parametrize("marker", ["-", "None", "#N/A", "?"])
@pytest.mark.parametrize("sample", [1, 100])
def test_a_marker_is_erased_only_in_the_columns_that_it_spoils(marker, sample):
    with patch("etlrelay.formats.csv.reader.SAMPLE_ROWS", sample):
        assert follow(f"n,t\n1,{marker}\n{marker},x\n") == [
            {"n": 1, "t": marker},
            {"n": None, "t": "x"},
        ]


@pytest.mark.parametrize(
    ("usual", "late", "values"),
    [
        ("7", '"1,234,567"', [7, 1234567]),
        ("7", "007", ["7", "007"]),
        ("7", "(8)", [7, -8]),
        ("1.5", "999999999999999.99", [Decimal("1.5"), Decimal("999999999999999.99")]),
        ("2024-01-01", "2024-01-02 10:00", [datetime(2024, 1, 1), datetime(2024, 1, 2, 10)]),
        ("2024-01-01", "31.01.2024", [date(2024, 1, 1), date(2024, 1, 31)]),
    ],
)
def test_advice_for_a_late_misfit_changes_no_value(usual, late, values):
    with patch("etlrelay.formats.csv.reader.SAMPLE_ROWS", 1):
        assert follow(f"v,t\n{usual},x\n{late},y\n") == [
            {"v": value, "t": text} for value, text in zip(values, "xy", strict=True)
        ]


@pytest.mark.parametrize(
    ("data", "options", "values"),
    [
        ("n;t\n1.000;a\n25.000;b\n", {"types": {"n": int}}, [1000, 1]),
        ("n;t\n1.000;a\n25.500;b\n", {"types": {"n": float}}, [1000, 1]),
        ("n;t\n1.125;a\n", {"types": {"n": float}}, [1125, 1.125]),
        ("n\tt\n1.000\ta\n", {"types": {"n": int}}, [1, 1000]),
        ('n,t\n"1,234",a\n', {}, [1234, 1.234]),
        ("n\n01/02/2024\n", {}, [date(2024, 2, 1), date(2024, 1, 2)]),
        ("n,m\n01/02/2024,01/31/2024\n", {}, [date(2024, 1, 2), date(2024, 2, 1)]),
    ],
)
def test_each_reading_of_an_ambiguous_value_is_offered(data, options, values):
    [message] = attempt(data, options)[1]
    assert [attempt(data, options | way)[0][0]["n"] for way in advised(message)] == values


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        *((f"id{m}name\n1{m}a\n", [{"id": 1, "name": "a"}]) for m in " :\x01^"),
        ('"id" "name"\n1 a \n', [{"id": 1, "name": "a"}]),
        ("7,7,2.5\n", [[7, 7, 2.5]]),
        ("Ann,1990\nBob,1985\n", [["Ann", 1990], ["Bob", 1985]]),
        ("1,1,\n2,3,x\n", [[1, 1, None], [2, 3, "x"]]),
        ('a\tb\n1\t"x\n2\ty\n3\tz"\n', [[1, '"x'], [2, "y"], [3, 'z"']]),
        ('a,b\n1,"x\n2,y\n3,z"\n', [[1, '"x'], [2, "y"], [3, 'z"']]),
        ('a,b\n1,"5 nail\n2,y\n', [[1, '"5 nail'], [2, "y"]]),
        ('a,b\n1,"5\\""\n2,"x"\n', [[1, '5"'], [2, "x"]]),
        ('a,b\n1, "x, y" \n2,z\n', [[1, "x, y"], [2, "z"]]),
        ("a,b\n1,'x,y'\n2,'z'\n", [[1, "x,y"], [2, "z"]]),
        ("v\n1,5\n2,5\n3\n", [[1.5], [2.5], [3]]),
        ("a,b,\n1,2,\n1,2,3\n", [[1, 2, None], [1, 2, 3]]),
        ("a,b,c\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        (
            "Sales, 2024\nwho,city,kind\nAnn,Oslo,a\nBo,Rome,b\n",
            [["Ann", "Oslo", "a"], ["Bo", "Rome", "b"]],
        ),
        ("a\tb\n1,5\t2.250\n2,5\t3\n", [[1.5, 2250], [2.5, 3]]),
        ("a;b\n1,5;2.25\n", [[1.5, 2.25]]),
        (b"a\n\xe9\x81\n", [["\xe9\x81"]]),
    ],
)
def test_advice_on_the_layout_loses_no_row(data, rows):
    found = follow(data)
    assert (found if isinstance(rows[0], dict) else [list(row.values()) for row in found]) == rows


def test_quotes_that_are_in_use_are_not_called_plain_text():
    [message] = attempt('a,b\n1,"x"\n2,"5" nail\n', {})[1]
    assert "line 3" in message
    assert not advised(message)


def test_advice_keeps_what_was_already_passed():
    rows = follow(
        "a;b;c\n1,5;2.25;-\n(2);?;3\n", decimal=",", null_values={"c": "-"}, types={"c": int}
    )
    assert rows == [{"a": 1.5, "b": 2.25, "c": None}, {"a": -2, "b": None, "c": 3}]


def test_each_warnings_advice_works_without_the_others():
    data = "a;b\n1,5;(3)\n(3);4\n"
    ways = [advised(message)[0] for message in attempt(data, {})[1]]
    assert [attempt(data, way)[0][0] for way in ways] == [{"a": 1.5, "b": -3}] * 2


def test_one_warning_for_each_cause_lists_its_columns():
    messages = attempt("a;b;c;d\n1,500;2,500;01/02/2024;1/31/24\n", {})[1]
    assert [re.search("columns (.*) are", message)[1] for message in messages] == [
        "'a', 'b'",
        "'c', 'd'",
    ]


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "1", "Crew"],
        ["113803", "373450", "A/5 21171", "330877", "PC 17599", "17463", "349909"],
        ["1.2.10", "1.3.11"],
        ["007", "12", "13"],
        ["Ann Lee", "Bo Kim"],
        ["555-1234", "555-9876"],
        ["13/01/2024", "01/13/2024"],
    ],
)
def test_a_column_that_is_simply_text_gets_no_warning(values):
    assert attempt("\n".join(["the code", *values]), {}) == ([{"the code": v} for v in values], [])


@pytest.mark.parametrize(
    "values", [["1"] * 30 + ["about 5"], ["1", "2", "Total"], ["1.5", "2", "3", "ca. 4"]]
)
def test_a_rare_word_among_numbers_is_named_but_not_called_null(values):
    [message] = attempt("\n".join(["v", *values]), {})[1]
    assert repr(values[-1]) in message
    assert "null_values" not in message
