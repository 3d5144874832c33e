"""Methods of dates and times on Arrow columns that give Python's answers."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from fractions import Fraction
from functools import partial
from operator import methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr import layouts, parsing
from etlrelay.tables.expr.mending import WrongType, either, mend, per_value
from etlrelay.tables.expr.parsing import CLOCK
from etlrelay.tables.expr.text import as_text
from etlrelay.tables.expr.zones import PER_SECOND, clock_of, in_zone, whole_units
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import is_number, is_text, spell

_WITHIN_A_DAY = ("hour", "minute", "second")
UNITS = ("year", "quarter", "month", "week", "day", *_WITHIN_A_DAY)
_DAY, _MICROSECOND = timedelta(days=1), timedelta(microseconds=1)
_SECONDS_OF_PYTHON = range(-62_135_596_800, 253_402_300_800)  # the years 1 to 9999
_OF_THE_DAY = frozenset(f"%{letter}" for letter in "aAbBdjmuUwWyYGV%")


def _moments(column: Any) -> pa.Array:
    """`column` as timestamps. A date is its midnight, as it will be if its column widens."""
    array = whole(column)
    if is_.is_timestamp(array.type):
        return array
    if is_.is_date(array.type) or array.type == pa.null():
        return array.cast(CLOCK)
    if is_.is_duration(array.type):
        raise WrongType(
            "it works on dates and times, not on durations. To count the whole days of one, "
            "write // timedelta(days=1)."
        )
    fix = ".to_date(format) or .to_datetime(format)"
    fix = fix if is_text(array.type) else f".cast(str) and {fix}"
    raise WrongType(
        f"it works on dates and times, not on {spell(array.type)}. Put {fix} before it."
    )


def _days(clock: pa.Array) -> pa.Array:
    days = whole_units(clock.view(pa.int64()), 86_400 * PER_SECOND[clock.type.unit])
    return days.cast(pa.int32()).view(pa.date32())


def _to_date(column: Any, *formats: str) -> pa.Array:
    array = whole(column)
    if is_.is_timestamp(array.type) or is_.is_date(array.type):
        return _days(clock_of(_moments(array)))
    return _days(parsing.clocks(as_text(array), formats, has_offsets=True))


def _to_datetime(column: Any, formats: Sequence[str], zone: str | None) -> pa.Array:
    array = whole(column)
    if is_.is_timestamp(array.type) or is_.is_date(array.type):
        moments = _moments(array)
        if zone is None:
            return moments
        return in_zone(moments, zone) if moments.type.tz is None else _to_zone(moments, zone)
    if zone is None and all({"%z", "%:z"}.isdisjoint(layouts.tokens_of(each)) for each in formats):
        return parsing.clocks(as_text(array), formats, has_offsets=False)
    return parsing.instants(as_text(array), formats, zone)


def _to_zone(column: Any, zone: str) -> pa.Array:
    moments = _moments(column)
    if moments.type.tz is None and column.type != pa.null():
        raise WrongType(
            "these times have no zone to convert from. Say which they are in first, "
            "as with .to_datetime(zone='UTC')."
        )
    return moments.view(pa.timestamp(moments.type.unit, zone))


def _field(kernel: Callable[[Any], Any], column: Any) -> pa.Array:
    is_time_of_day = is_.is_time(column.type) and kernel in (pc.hour, pc.minute)
    return kernel(column if is_time_of_day else clock_of(_moments(column)))


def _from_epoch(column: Any, unit: str) -> pa.Array:
    counts = whole(column)
    if not is_number(counts.type) and counts.type != pa.null():
        raise WrongType(
            f"it works on numbers, not on {spell(counts.type)}. Put .cast(int) before it."
        )
    kind = pa.timestamp("ns" if unit == "ns" else "us", "UTC")
    if counts.null_count == len(counts):
        return pa.nulls(len(counts), kind)
    factor = PER_SECOND[kind.unit] // PER_SECOND[unit]

    def ticks(count: Any) -> int:
        whole_ticks = round(Fraction(str(count)) * factor)
        if whole_ticks // PER_SECOND[kind.unit] not in _SECONDS_OF_PYTHON or whole_ticks >= 2**63:
            raise ValueError(f"{count} is outside the years 1 to 9999. Is the unit {unit!r} right?")
        return whole_ticks

    if not is_.is_integer(counts.type):
        return per_value(ticks, pa.int64())(counts).view(kind)
    for extreme in pc.min_max(counts).as_py().values():
        ticks(extreme)
    return pc.multiply(counts.cast(pa.int64()), integer(factor)).view(kind)


def _floor(clock: pa.Array, unit: str | timedelta) -> pa.Array:
    if isinstance(unit, str):
        return pc.floor_temporal(clock, unit=unit)
    counts, size = (
        clock.view(pa.int64()),
        unit // _MICROSECOND * PER_SECOND[clock.type.unit] // 10**6,
    )
    return pc.subtract(counts, pc.modulo(counts, integer(size))).view(clock.type)


def _truncate(column: Any, unit: str | timedelta) -> pa.Array:
    if column.type == pa.null():
        return column
    moments, keeps_dates, is_short = _moments(column), True, unit in _WITHIN_A_DAY
    if isinstance(unit, timedelta):
        keeps_dates, is_short = not (unit % _DAY and _DAY % unit), bool(unit % _DAY)
        if unit.microseconds and moments.type.unit != "ns":
            moments = moments.cast(pa.timestamp("us", moments.type.tz))
    clock, zone = clock_of(moments), moments.type.tz
    start = _floor(clock, unit)
    if pc.greater(start, clock).true_count:  # Arrow lets the earliest nanoseconds wrap around
        raise OverflowError("overflow")
    if zone is None:
        return _days(start) if is_.is_date(column.type) and keeps_dates else start
    if not is_short:
        return in_zone(start, zone)
    # Going back by the difference keeps apart the two hours that read the same in autumn.
    earlier = pc.subtract(moments, pc.subtract(clock, start))
    return mend(earlier, pc.not_equal(clock_of(earlier), start), partial(in_zone, zone=zone), start)


def _strftime(column: Any, format: str) -> pa.Array:
    sure = per_value(methodcaller("strftime", format), pa.string())
    if is_.is_time(column.type):
        return sure(whole(column).cast(pa.time64("us"), safe=False))
    moments = _moments(column)
    if moments.type.unit == "ns":
        micros = whole_units(moments.view(pa.int64()), 1000)
        moments = micros.view(pa.timestamp("us", moments.type.tz))
    moments = moments.cast(pa.timestamp("us", moments.type.tz))
    clock = clock_of(moments)
    if all(token in _OF_THE_DAY or token[0] != "%" for token in layouts.tokens_of(format)):
        return sure(_days(clock))
    if not layouts.can_write(format):
        return sure(moments)

    def fast(usual: pa.Array) -> pa.Array:
        return layouts.from_iso(usual.cast(pa.string()), format).cast(pa.string())

    year = pc.year(clock)
    unusual = pc.or_(pc.less(year, integer(1000)), pc.greater(year, integer(9999)))
    return either(unusual, fast, sure, clock)


KERNELS: dict[str, Callable[..., Any]] = {
    "to_date": _to_date,
    "to_datetime": _to_datetime,
    "from_epoch": _from_epoch,
    "to_zone": _to_zone,
    "year": partial(_field, pc.year),
    "month": partial(_field, pc.month),
    "day": partial(_field, pc.day),
    "hour": partial(_field, pc.hour),
    "minute": partial(_field, pc.minute),
    "weekday": partial(_field, pc.day_of_week),
    "truncate": _truncate,
    "strftime": _strftime,
}
