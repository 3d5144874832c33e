"""A value leaves a `Query` as it entered, or is refused."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from etlrelay import Cast, Query, Rename, SqlSink, source
from tests.helpers import rows_of

EVERYTHING = Query("FROM input")


def result(sql):
    return (source([pa.table({"v": [1, 2]})]) | Query(sql)).to_batch()


@pytest.mark.parametrize(
    "column",
    [
        pa.array([timedelta(days=400, microseconds=1), timedelta(seconds=-1), None]),
        pa.array([timedelta(days=200_000, hours=5), timedelta(days=-200_000, hours=5)]),
        pa.array([3000, -1000], pa.duration("ns")),
        pa.array([[timedelta(hours=25)], None]),
        pa.array([{"wait": timedelta(minutes=1)}]),
        pa.array([UUID(int=7).bytes, None], pa.uuid()),
        pa.array(['{"a": 1.0}'], pa.json_()),
        pa.array([1, -1], pa.timestamp("ns")),
        pa.array([1, -1], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([datetime(2024, 10, 27, 1, 30, tzinfo=UTC)], pa.timestamp("s", "Europe/Berlin")),
        pa.array([1], pa.time64("ns")),
        pa.array([time(1, 2, 3, 4)]),
        pa.array([date.min, date.max]),
        pa.array([2**64 - 1], pa.uint64()),
        pa.array([Decimal("9" * 38)]),
        pa.array(["a\0b", ""]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_passes_through(column):
    found = (source([pa.table({"v": column})]) | EVERYTHING).to_batch().column("v")
    assert found.type.id == column.type.id
    assert found.cast(column.type).combine_chunks().equals(column)


def test_nanoseconds_are_refused_and_pass_as_numbers():
    waits = source([pa.table({"v": pa.array([1000, 1001], pa.duration("ns"))})])
    with pytest.raises(ValueError, match=r"nanoseconds.*Cast\({'v': int}\)"):
        list(waits | EVERYTHING)
    assert rows_of(waits | Cast({"v": int}) | EVERYTHING) == [{"v": 1000}, {"v": 1001}]
    nested = pa.table({"v": pa.array([[{"k": 1}]], pa.list_(pa.struct({"k": pa.duration("ns")})))})
    with pytest.raises(ValueError, match="nanoseconds"):
        list(source([nested]) | EVERYTHING)


def test_names_that_differ_only_by_case_are_refused():
    twins, query = source([pa.table({"n": [1], "N": [2]})]), Query('SELECT "N" FROM input')
    with pytest.raises(ValueError, match=r"ignores case.*Rename"):
        list(twins | query)
    assert list(rows_of(twins | Rename({"n": "other"}) | query)[0].values()) == [2]


def test_a_sum_of_integers_is_stored_as_an_integer(tmp_path):
    total = source([pa.table({"v": [2**62, 5]})]) | Query("SELECT sum(v) AS total FROM input")
    (total | SqlSink(f"sqlite:///{tmp_path}/a.db", "t")).run()
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("SELECT total FROM t").fetchall() == [(2**62 + 5,)]


def test_one_large_total_makes_the_whole_column_a_decimal():
    sql = "SELECT (CASE range WHEN 70000 THEN 2 ** 70 ELSE 1 END)::HUGEINT AS n FROM range(70001)"
    batches = list(source([pa.table({"v": [1]})]) | Query(sql))
    assert {batch.schema.field("n").type for batch in batches} == {pa.decimal128(38, 0)}
    assert batches[-1].rows()[-1] == {"n": 2**70}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("'01:00:00+02'::TIMETZ", "01:00:00+02"),
        ("'101'::BIT", "101"),
        (f"'{2**127 - 1}'::HUGEINT", str(2**127 - 1)),
        (f"'{2**128 - 1}'::UHUGEINT", str(2**128 - 1)),
    ],
)
def test_a_result_that_no_table_holds_is_refused_and_passes_as_text(value, text):
    with pytest.raises((TypeError, ValueError), match="::VARCHAR"):
        result(f"SELECT {value} AS v")
    assert result(f"SELECT {value}::VARCHAR AS v").rows() == [{"v": text}]


def test_months_stay_an_interval():
    assert result("SELECT INTERVAL 1 MONTH AS v").rows() == [{"v": (1, 0, 0)}]


def test_a_parameter_that_would_be_rounded_is_refused():
    with pytest.raises(ValueError, match="would round"):
        Query("SELECT ?", [Decimal("0." + "1" * 40)])


def test_an_empty_stream_with_no_columns_still_gives_totals_and_other_tables():
    assert rows_of(source([]) | Query("SELECT count(v) AS n FROM input")) == [{"n": 0}]
    query = Query("SELECT k FROM input UNION ALL SELECT k FROM more", more=pa.table({"k": [4]}))
    assert rows_of(source([]) | query) == [{"k": 4}]
