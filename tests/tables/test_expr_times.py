import operator
from datetime import UTC, date, datetime, time, timedelta
from operator import attrgetter, methodcaller
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etlrelay import col
from tests.tables.computing import assert_agrees, column_of, computed

a = col("a")
ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]
CHANGES = ["2024-03-10 07", "2024-11-03 06", "2040-11-04 06", "2024-10-05 15", "2024-04-06 15"]
near_a_change = st.builds(
    lambda change, minutes: datetime.fromisoformat(change) + timedelta(minutes=minutes),
    st.sampled_from(CHANGES),
    st.integers(-400, 700),
)
clocks = near_a_change | st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1))
columns = st.lists(st.none() | clocks, max_size=3)
kinds = st.sampled_from([pa.timestamp("us", zone) for zone in [None, *ZONES]])


def instant(moment):
    """Python finds a time in an hour that repeats unequal to any time of another zone."""
    return moment.astimezone(UTC) if getattr(moment, "tzinfo", None) else moment


@pytest.mark.parametrize("name", ["year", "month", "day", "hour", "minute", "weekday", "to_date"])
@settings(max_examples=25)
@given(columns, kinds)
def test_fields_are_those_of_the_columns_zone(name, values, kind):
    field = {"weekday": datetime.weekday, "to_date": datetime.date}.get(name, attrgetter(name))
    assert_agrees(getattr(a, name)(), field, values, kind)


def start_of(unit, moment):
    fields = ["microsecond", "second", "minute", "hour"]
    if unit in fields:
        return moment.replace(**dict.fromkeys(fields[: fields.index(unit)], 0))
    day = moment.replace(**dict.fromkeys(fields, 0), fold=0)
    if unit in ("day", "week"):
        return day - timedelta(day.weekday() if unit == "week" else 0)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    return day.replace(day=1, month=day.month - (day.month - 1) % months)


UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]


@given(columns, kinds, st.sampled_from(UNITS))
@example([datetime(2024, 11, 3, h, 30) for h in (5, 6)], pa.timestamp("us", ZONES[1]), "hour")
@example([datetime(2024, 10, 5, 15, 45)], pa.timestamp("us", ZONES[2]), "hour")
def test_truncate_agrees_with_replace(values, kind, unit):
    assert_agrees(a.truncate(unit), lambda v: start_of(unit, v), values, kind, same=instant)
    assert column_of(a.truncate(unit), a=pa.array(values, kind)).type == kind


FORMATS = [
    "%Y-%m",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%Y%m%d%H%M%S",
    "%d %B %Y",
    "%a %j",
    "%H:%M",
    "100%% %Y",
]
FORMATS += ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %I:%M %p", "%Y年%m月%d日 %H", "%Y-%m-%d %H:%M%z"]


@given(columns, kinds, st.sampled_from([*FORMATS, "%Z", "%f|%S", "x", ""]))
def test_strftime_agrees_with_python(values, kind, format):
    assert_agrees(a.strftime(format), methodcaller("strftime", format), values, kind)


@st.composite
def written(draw, formats):
    moment = draw(clocks).replace(tzinfo=ZoneInfo("Etc/GMT-3"))
    iso = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ"]
    text = moment.strftime(draw(st.sampled_from(formats or [*iso, "%Y-%m-%d %H:%M-03:30"])))
    at = draw(st.integers(0, 2 * len(text)))
    return (
        text if at > len(text) else text[:at] + draw(st.text("039 ", max_size=1)) + text[at + 1 :]
    )


def parse(formats, text):
    for format in formats[:-1]:
        try:
            return datetime.strptime(text, format)
        except ValueError:
            continue
    return datetime.strptime(text, formats[-1]) if formats else datetime.fromisoformat(text)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(FORMATS), max_size=2), st.sampled_from([None, *ZONES]), st.data())
def test_text_is_read_as_strptime_reads_it(formats, zone, data):
    def read(text):
        moment = parse(formats, text)
        if zone is None and bool(moment.tzinfo) != any("%z" in format for format in formats):
            raise ValueError
        return instant(
            moment if moment.tzinfo or not zone else moment.replace(tzinfo=ZoneInfo(zone))
        )

    values = data.draw(st.lists(st.none() | written(formats), max_size=3))
    assert_agrees(a.to_date(*formats), lambda v: parse(formats, v).date(), values, pa.string())
    assert_agrees(a.to_datetime(*formats, zone=zone), read, values, pa.string(), same=instant)


@pytest.mark.parametrize("text", ["01/02/23", "30/02/2023", "01/02/0000", "01/02/2023\n", ""])
def test_text_that_is_no_date_is_named(text):
    with pytest.raises(ValueError, match="is not a date or time in the format '%d/%m/%Y'"):
        computed(a.to_date("%d/%m/%Y"), a=["01/02/2023", text])


@given(columns, st.sampled_from(ZONES))
def test_zones_are_given_and_changed_as_in_python(values, zone):
    def given_zone(moment):
        return moment.replace(tzinfo=ZoneInfo(zone))

    def shown(moment):
        return moment.astimezone(ZoneInfo(zone)).isoformat()

    assert_agrees(a.to_datetime(zone=zone), given_zone, values, pa.timestamp("us"), same=instant)
    found = computed(a.to_zone(zone), a=pa.array(values, pa.timestamp("us", "+02:00")))
    assert [v and v.isoformat() for v in found] == [
        v and shown(v.replace(tzinfo=UTC)) for v in values
    ]


@pytest.mark.parametrize("day", [datetime(2024, 3, 10), datetime(2040, 11, 4)])
def test_every_half_hour_of_a_day_on_which_clocks_change(day):
    values, zone = [day + timedelta(minutes=30 * n) for n in range(48)], ZoneInfo(ZONES[1])
    hours = computed(a.to_datetime(zone="UTC").to_zone(zone.key).hour(), a=values)
    assert hours == [value.replace(tzinfo=UTC).astimezone(zone).hour for value in values]
    instants = computed(a.to_datetime(zone=zone.key).to_zone("UTC"), a=values)
    assert instants == [instant(value.replace(tzinfo=zone)) for value in values]


def test_dates_times_of_day_and_other_units():
    days = [date(2024, 2, 29), None]
    assert computed(a.truncate("month"), a=days) == [date(2024, 2, 1), None]
    assert computed(a.to_date("%Y-%m-%d"), a=days) == days
    assert computed(a.strftime("%d %b %H"), a=days) == ["29 Feb 00", None]
    assert computed(a.hour() * 60 + a.minute(), a=[time(1, 2)]) == [62]
    assert computed(a.strftime("%H.%M"), a=[time(1, 2)]) == ["01.02"]
    for unit, text in {"s": "59.000000", "ms": "59.999000", "ns": "59.999999"}.items():
        before = pa.array([-1], pa.timestamp(unit, "-01:00"))
        assert computed(a.strftime("%H:%M:%S.%f"), a=before) == [f"22:59:{text}"]
        assert computed(a.to_date(), a=before) == [date(1969, 12, 31)]


spans = st.integers(-9, 9) | st.integers(-(10**9), 10**9)
factors = st.integers(-4, 4) | st.floats(-9, 9).map(lambda x: round(x, 3))


@given(st.lists(st.none() | spans, max_size=3), st.sampled_from(["s", "ms", "us"]), factors)
@example([3], "s", 2)
@example([1, 3, -1, -3], "us", -2)
def test_durations_are_divided_and_scaled_as_in_python(values, unit, number):
    span = timedelta(milliseconds=number)
    uses = [lambda d: d / number, lambda d: d * number, lambda d: number * d]
    uses += [lambda d: d / span, lambda d: d // span, lambda d: d % span]
    for use in uses + [lambda d: d // number] * isinstance(number, int):
        assert_agrees(use(a), use, values, pa.duration(unit))


def test_a_column_with_no_value_yet_is_not_taken_for_durations():
    for moved in (a + timedelta(1), a - timedelta(1), date(2024, 1, 1) - a):
        assert column_of(moved, a=[None]).type == pa.null()


def test_half_the_time_between_two_dates():
    between = operator.sub(a, date(2024, 1, 1))
    assert computed(between / 2, a=[date(2024, 1, 2)]) == [timedelta(hours=12)]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: a.to_date("YYYY-MM-DD"), "%d/%m/%Y"),
        (lambda: a.to_date("%Y-%m-%m"), "%m twice"),
        (lambda: a.to_date("%Q"), "bad directive"),
        (lambda: a.to_date(["%Y", "%y"]), "argument of its own"),
        (lambda: a.to_zone("Europe/Pariss"), "Did you mean 'Europe/Paris'"),
        (lambda: a.truncate("months"), "Did you mean 'month'"),
        (lambda: computed(a.year(), a=["2024"]), r"to_date\(format\)"),
        (lambda: computed(a.to_date("%Y%m%d"), a=[20240131]), r"cast\(str\)"),
        (lambda: computed(a.to_zone("UTC"), a=[datetime(2024, 1, 1)]), r"to_datetime\(zone="),
        (lambda: computed(a.to_datetime(), a=["2024-01-01T00:00Z"]), "Pass zone="),
    ],
)
def test_mistakes_say_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
