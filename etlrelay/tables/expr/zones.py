"""Between instants and the clocks of a time zone, by `zoneinfo`.

Arrow's own rules end with the last change that is listed for a zone, at best in 2037.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from zoneinfo import ZoneInfo, available_timezones

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe
from etlrelay.core.errors import did_you_mean
from etlrelay.tables.expr.mending import mend, per_value
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.convert import EPOCH

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_SECOND = timedelta(seconds=1)
_EARLIEST, _LATEST = (
    (moment.replace(tzinfo=UTC) - EPOCH) // _SECOND
    for moment in (datetime(1, 1, 2), datetime(9999, 12, 30))
)
_CHANGES = _DAY  # which no offset can be


@lru_cache(64)
def zone_named(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if re.fullmatch(r"[+-]([01]\d|2[0-3]):[0-5]\d", name):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(
            f"there is no time zone {describe(name)}.{did_you_mean(name, available_timezones())} "
            "Write one as 'Europe/Paris', 'UTC' or '+05:30'."
        ) from None


def _moment(seconds: int) -> datetime:
    return EPOCH + max(_EARLIEST, min(seconds, _LATEST)) * _SECOND


def _offset_at_instant(zone: str, seconds: int) -> int:
    return (_moment(seconds).astimezone(zone_named(zone)).utcoffset() or timedelta()) // _SECOND


def _offset_at_clock(zone: str, seconds: int) -> int:
    return (_moment(seconds).replace(tzinfo=zone_named(zone)).utcoffset() or timedelta()) // _SECOND


@lru_cache(2**15)
def _offset_all_day(offset_at: Callable[[str, int], int], zone: str, day: int) -> int:
    first = offset_at(zone, day * _DAY)
    return first if first == offset_at(zone, (day + 1) * _DAY) else _CHANGES


def whole_units(counts: pa.Array, size: int) -> pa.Array:
    """`counts // size`."""
    return pc.divide(pc.subtract(counts, pc.modulo(counts, integer(size))), integer(size))


def _offsets(offset_at: Callable[[str, int], int], zone: str, moments: pa.Array) -> pa.Array:
    """Python is asked about each day, and about each second only if clocks change that day."""
    per_second = PER_SECOND[moments.type.unit]
    seconds = whole_units(moments.view(pa.int64()), per_second)
    daily = per_value(partial(_offset_all_day, offset_at, zone), pa.int64())
    offsets = daily(whole_units(seconds, _DAY))
    exact = per_value(partial(offset_at, zone), pa.int64())
    offsets = mend(offsets, pc.equal(offsets, integer(_CHANGES)), exact, seconds)
    return pc.multiply(offsets, integer(per_second))


def clock_of(moments: pa.Array) -> pa.Array:
    """What the clocks of the column's zone show, as timestamps with no zone."""
    zone, counts = moments.type.tz, moments.view(pa.int64())
    if zone not in (None, "UTC"):
        counts = pc.add_checked(counts, _offsets(_offset_at_instant, zone, moments))
    return counts.view(pa.timestamp(moments.type.unit))


def in_zone(clock: pa.Array, zone: str) -> pa.Array:
    """The instants at which the clocks of `zone` show these times, as `replace(tzinfo=)` has it."""
    counts = clock.view(pa.int64())
    if zone != "UTC":
        counts = pc.subtract_checked(counts, _offsets(_offset_at_clock, zone, clock))
    return counts.view(pa.timestamp(clock.type.unit, zone))
