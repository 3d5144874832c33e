import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from etlrelay import Batch, Where, col


def column_of(values, kind=None):
    batch = Batch.from_rows([{"a": value} for value in values], kind and {"a": kind})
    return [row["a"] for row in batch.rows()]


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame])
def test_it_takes_and_exports_any_arrow_stream(make):
    batch = Where(col("s") == "y").process(make({"n": [1, 2], "s": ["x", "y"]}))
    assert batch.rows() == pl.DataFrame(batch).to_dicts() == [{"n": 2, "s": "y"}]


def test_nested_polars_text_and_a_filtered_pandas_frame():
    frame = pl.DataFrame({"n": [1], "l": [["x"]], "s": [{"k": "v"}]})
    assert Where(col("n") > 0).process(frame).rows() == frame.to_dicts()
    assert Batch(pd.DataFrame({"n": [1, 2, 3, 4]}).iloc[[0, 1, 3]]).schema.names == ["n"]


@pytest.mark.parametrize(
    "idiom", [lambda b: b["a"], lambda b: b.get("a"), lambda b: "a" in b, list, dict]
)
def test_row_idioms_point_to_rows(idiom):
    with pytest.raises(TypeError, match=r"rows\(\.\.\.\)"):
        idiom(Batch.from_rows([{"a": 1}]))


def test_equality_immutability_and_display():
    def make(value):
        return Batch.from_rows([{"<b>": value, "l": [float("nan")]}])

    assert make(float("nan")) == make(float("nan")) != make(1.0) != make(1)
    assert "&lt;b&gt;" in make("<script>")._repr_html_()
    assert "<script>" not in make("<script>")._repr_html_()
    with pytest.raises(AttributeError):
        make(1).table = None
    with pytest.raises(KeyError, match="Did you mean 'l'"):
        make(1).column("L")


def test_a_slice_pickles_alone():
    batch = Batch(pa.table({"a": range(1_000_000)}).slice(5, 10))
    assert len(pickle.dumps(batch)) < 2000
    assert pickle.loads(pickle.dumps(batch)) == batch


def test_late_keys_survive_at_any_depth():
    batch = Batch.from_rows([{"a": {"x": 1}}, {"a": {"y": 2}, "z": 9}])
    assert batch.rows() == [
        {"a": {"x": 1, "y": None}, "z": None},
        {"a": {"x": None, "y": 2}, "z": 9},
    ]


NOON = datetime(2024, 1, 2, 12)


@pytest.mark.parametrize(
    "values",
    [
        [2**64 - 1, -1, None],
        [2**60 + 1, 0.5],
        [1, 2.5],
        [Decimal("1.10"), 10**30],
        [NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=timezone(timedelta(hours=2)))],
        [[1, None], [], None, [2**70]],
        [b"\xff", b""],
        [UUID(int=0), None],
        [time(1, 2, 3, 4)],
        [timedelta(days=1, microseconds=1)],
        [np.int64(3), np.float32(0.5)],
        [pd.Timestamp("2024-01-01 00:00:00.000000001")],
    ],
)
def test_values_come_back_equal(values, monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")  # as importing pandera does
    assert column_of(values) == values


def test_a_time_after_a_date_survives_at_any_depth():
    assert column_of([date(2024, 1, 1), NOON]) == [datetime(2024, 1, 1), NOON]
    assert column_of([[date(2024, 1, 1)], [NOON]]) == [[datetime(2024, 1, 1)], [NOON]]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([2.7], int),
        ([[2.7]], pa.list_(pa.int64())),
        ([{"x": 1, "y": 2}], pa.struct({"x": pa.int64()})),
        ([300], pa.int8()),
        ([2], bool),
        ([NOON], date),
        ([NOON.replace(tzinfo=UTC)], datetime),
        ([NOON.replace(microsecond=1)], pa.timestamp("s")),
        ([2**53 + 1], float),
        ([1.5, True], None),
        (["a", b"a"], None),
        ([1, "a"], None),
        ([NOON, NOON.replace(tzinfo=UTC)], None),
        ([time(1, tzinfo=UTC)], None),
        ([object()], None),
    ],
)
def test_a_value_that_would_change_is_an_error(values, kind):
    with pytest.raises(ValueError, match="column 'a'"):
        column_of(values, kind)


def test_a_key_outside_the_schema_and_a_repeated_name_are_errors():
    with pytest.raises(ValueError, match="'z' is not in the schema"):
        Batch.from_rows([{"a": 1, "z": 2}], {"a": int})
    with pytest.raises(ValueError, match="two columns are named 'k'"):
        Batch(pa.table([[1], [2]], names=["k", "k"]))


def test_pandas_objects_are_held_to_the_rules_for_rows():
    moments = pd.Index([date(2024, 1, 1), datetime(2024, 1, 1, 5)], dtype=object, name="at")
    frame = pd.DataFrame({"a": list(moments), "b": [True, np.nan]}, moments, dtype=object)
    untouched = frame.copy()
    assert Batch(frame).rows() == [
        {"a": datetime(2024, 1, 1), "b": True, "at": datetime(2024, 1, 1)},
        {"a": datetime(2024, 1, 1, 5), "b": None, "at": datetime(2024, 1, 1, 5)},
    ]
    assert repr(frame) == repr(untouched)
    assert column_of([1, pd.NA]) == [1, None]


@pytest.mark.parametrize(
    "values",
    [
        [1.5, True],
        ["x", b"y"],
        [time(5, tzinfo=UTC)],
        [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)],
    ],
)
def test_pandas_objects_that_no_column_holds_are_refused(values):
    with pytest.raises(ValueError, match="column 'a'"):
        Batch(pd.DataFrame({"a": values}, dtype=object))


def test_polars_objects_are_not_read_as_their_addresses():
    with pytest.raises(TypeError, match="column 'a' holds Python objects"):
        Batch(pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}))


def test_periods_and_intervals_are_their_labels():
    months = pd.PeriodIndex(["2024-01", None], freq="M")
    frame = pd.DataFrame({"month": months, "bin": pd.cut([70, 1], [0, 5])})
    expected = [{"month": "2024-01", "bin": None}, {"month": None, "bin": "(0, 5]"}]
    assert Batch(frame).rows() == Batch(pa.table(frame)).rows() == expected
