"""What newcomers type first is refused, and what the message advises works."""

import re
import sys
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute
import pytest

import etlrelay
from etlrelay import Batch, Cast, Check, Derive, FileSink, Rejects, Rename, Where, col, source
from tests.helpers import rows_of

PEOPLE = Batch.from_rows([{"age": 17, "first name": "Al"}, {"age": 19, "first name": "Bo"}])
NAMES = {**vars(etlrelay), "col": col, "date": date, "pyarrow": pyarrow}


def message_of(action):
    with pytest.raises((TypeError, ValueError, LookupError)) as caught:
        action()
    return str(caught.value)


@pytest.mark.parametrize("step", [Where, lambda f: Derive(ok=f), lambda f: Check(ok=f)])
@pytest.mark.parametrize("function", [lambda r: r["age"] > 18, lambda person: person.age > 18])
def test_a_function_of_the_row_is_told_to_name_its_columns(step, function):
    message = message_of(lambda: step(function)(PEOPLE))
    assert "Write `lambda age: ...`" in message
    assert "types=" not in message
    assert [row["age"] for row in Where(lambda age: age > 18)(PEOPLE).rows()] == [19]


def test_a_column_that_no_parameter_can_name_needs_an_expression():
    assert "col('first name')" in message_of(lambda: Where(lambda r: r["first name"])(PEOPLE))


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (abs, -2, 2),
        (int, "7", 7),
        (str, 1.0, "1.0"),
        (len, "abc", 3),
        (round, 2.5, 2),
        (str.upper, "a", "A"),
        (date, "2024-01-02", date(2024, 1, 2)),
        (pyarrow.compute.negate, 1, -1),
    ],
)
def test_each_spelling_that_is_advised_for_a_built_in_works(function, given, expected):
    advice = re.search(r"Write (.*), with the column", message_of(lambda: Derive(y=function)))[1]
    for spelling in advice.split(", or "):
        [row] = Derive(y=eval(spelling, NAMES))(pa.table({"name": [given], "x": [0]})).rows()
        assert row["y"] == expected


def test_a_path_is_no_place_for_rejects(tmp_path):
    message = message_of(lambda: Derive(y=1, rejects="bad.csv"))
    assert "Rejects(FileSink('bad.csv'))" in message
    invert = Derive(y=1 / (col("age") - 17), rejects=Rejects(FileSink(tmp_path / "bad.csv")))
    assert len(rows_of(source([PEOPLE]) | invert)) == 1
    assert "17" in (tmp_path / "bad.csv").read_text()
    assert "Derive(new=...) | Rename({'new': 'rejects'})" in message
    assert (Derive(new="x") | Rename({"new": "rejects"}))(PEOPLE).rows()[0]["rejects"] == "x"


def test_nanoseconds_of_a_day_reach_python_only_as_text():
    times = source([pa.table({"at": pa.array([1001], pa.time64("ns"))})])
    assert "Cast its column to str" in message_of(lambda: rows_of(times))
    assert rows_of(times | Cast({"at": str})) == [{"at": "00:00:00.000001001"}]


def test_a_parameter_that_is_no_column_is_explained():
    assert "parameters name the columns" in message_of(lambda: Where(lambda x: x > 1)(PEOPLE))


@pytest.mark.parametrize("seconds", [pa.array([17], pa.int32()), pa.array([1700000000.5])])
def test_any_number_of_seconds_becomes_a_time_as_advised(seconds):
    table = pa.table({"v": seconds})
    advice = re.search(r"use (.*)\)\. Choose", message_of(lambda: Cast({"v": datetime})(table)))[1]
    moment = eval(advice, {"name": "v", "col": col, **vars(sys.modules["datetime"])})
    assert Derive(v=moment)(table).rows() == [
        {"v": datetime.fromtimestamp(seconds[0].as_py(), UTC)}
    ]


def test_a_duration_is_told_to_divide():
    table, wait = pa.table({"v": [timedelta(days=2, seconds=0.75)]}), col("v")
    assert "/ timedelta(seconds=1)" in message_of(lambda: Derive(v=wait.round())(table))
    assert "// timedelta(days=1)" in message_of(lambda: Derive(v=wait.day())(table))
    counted = Derive(s=(wait / timedelta(seconds=1)).round(), v=wait // timedelta(days=1))
    assert counted(table).rows() == [{"v": 2, "s": 172_801}]


def test_a_far_date_becomes_a_number_as_advised():
    table = pa.table({"v": pa.array([2**31 - 1], pa.date32())})
    assert "a date to pa.int32()" in message_of(lambda: Cast({"v": str})(table))
    assert Cast({"v": pa.int32()})(table).rows() == [{"v": 2**31 - 1}]


def test_a_rename_that_makes_twins_names_both():
    assert "'a' and 'A'" in message_of(lambda: Rename(str.lower)(pa.table({"a": [1], "A": [2]})))
