"""Epoch times, spans of time, digests, mappings and half-up rounding, against plain Python."""

from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from random import Random
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from etlrelay import col
from tests.tables.computing import assert_agrees, computed

a = col("a")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("unit", "name"), [("s", "seconds"), ("ms", "milliseconds"), ("us", "microseconds")]
)
def test_from_epoch(unit, name):
    def expected(count):
        return EPOCH + timedelta(**{name: count})

    counts = [0, -1, None, 1_700_000_000, 1_700_000_000_123, 2**62]
    assert_agrees(a.from_epoch(unit), expected, counts, pa.int64())
    assert_agrees(
        a.from_epoch(unit), expected, [1_700_000_000.25, -2.0, float("nan")], pa.float64()
    )


@pytest.mark.parametrize(
    "span", [timedelta(minutes=15), timedelta(hours=7), timedelta(days=10), timedelta(seconds=0.3)]
)
def test_truncate_to_a_span(span):
    start = datetime(1970, 1, 1)
    times = [datetime(2024, 3, 5, 10, 44, 59), datetime(1969, 12, 31, 23, 59, 59), start, None]
    assert_agrees(a.truncate(span), lambda t: t - (t - start) % span, times, pa.timestamp("s"))


def test_a_span_keeps_dates_and_the_two_hours_of_autumn():
    assert computed(a.truncate(timedelta(days=2)), a=[date(1970, 1, 4)]) == [date(1970, 1, 3)]
    times = [
        datetime(2024, 10, 27, h, 40, tzinfo=UTC).astimezone(ZoneInfo("Europe/Paris"))
        for h in (0, 1)
    ]
    assert computed(a.truncate(timedelta(minutes=30)).to_zone("UTC"), a=times) == [
        datetime(2024, 10, 27, hour, 30, tzinfo=UTC) for hour in (0, 1)
    ]


def test_sha256():
    assert computed(a.sha256().len(), a=["", None]) == [64, None]
    assert computed(a.sha256()[:16], a=["abc", "é"]) == ["ba7816bf8f01cfea", "4a99557e4033c353"]


def test_map():
    names = {"N": "North", "S": None}
    values = ["N", "S", None, "W"]
    assert computed(a.map(names, default="?"), a=values) == ["North", None, None, "?"]
    assert computed(a.map(names, default=a), a=values) == ["North", None, None, "W"]
    assert computed(a.map({None: 0, "N": 1}, default=None), a=values) == [1, None, 0, None]
    assert computed(a.map({0.1: "x", 2: "y"}), a=[Decimal("0.10"), Decimal(2)]) == ["x", "y"]
    assert_agrees(a.map(names), names.get, values[:3], pa.string())
    with pytest.raises(ValueError, match="no key 'W'"):
        computed(a.map(names), a=values)
    with pytest.raises((ValueError, TypeError), match="keys are not of the column's type"):
        computed(a.map({"1": "x"}, default="?"), a=[1])


@pytest.mark.parametrize("digits", [-1, 0, 2])
def test_half_up(digits):
    def expected(number):
        return type(number)(
            Decimal(str(number)).quantize(Decimal(1).scaleb(-digits), ROUND_HALF_UP)
        )

    random = Random(digits)
    exact = [Decimal(random.randrange(-(10**6), 10**6) * 5).scaleb(-3) for _ in range(2000)]
    exact += map(Decimal, ["2.675", "1.005", "-0.5", "2.5", "25", "999.995"])
    for numbers in (exact, list(map(float, exact)), list(map(int, exact))):
        assert computed(a.round(digits, half_up=True), a=numbers) == list(map(expected, numbers))


@pytest.mark.parametrize(
    "mistake", [lambda: a.from_epoch("days"), lambda: a.truncate(timedelta()), lambda: a.map([1])]
)
def test_bad_arguments_are_refused_at_once(mistake):
    with pytest.raises((ValueError, TypeError), match=r"from_epoch|truncate|map"):
        mistake()
