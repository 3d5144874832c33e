"""A `Timeline`'s work on whole columns."""

import math
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr.mending import per_value
from etlrelay.tables.expr.zones import PER_SECOND, clock_of, in_zone, whole_units, zone_named
from etlrelay.tables.values.constants import floats, integer
from etlrelay.tables.values.convert import to_array, to_python
from etlrelay.tables.values.types import is_number, spell
from etlrelay.tables.windows.timeline import (
    Timeline,
    Unfit,
    mismatch,
    missing,
    too_early,
    too_fine,
    too_late,
)

_MICROSECONDS = pa.timestamp("us")


def ticks_of(line: Timeline, times: pa.Array) -> pa.Array:
    """Null for a time that no window takes. Those of datetimes are not yet `on_clock`."""
    times = times.dictionary_decode() if is_.is_dictionary(times.type) else times
    kind = times.type
    if times.null_count == len(times):
        return pa.nulls(len(times), pa.int64())
    if not line.spans.is_timed and is_number(kind):
        return _of_numbers(line, times)
    if not line.spans.is_timed or not (is_.is_timestamp(kind) or is_.is_date(kind)):
        raise mismatch(line.spans, spell(kind))
    if is_.is_date(kind):
        line.admit(date(1970, 1, 1))
        ticks = times.cast(_MICROSECONDS).view(pa.int64())
    else:
        line.admit(datetime(1970, 1, 1, tzinfo=kind.tz and zone_named(kind.tz)))
        ticks = times.view(pa.int64())
        if kind.unit != "ns":
            ticks = pc.multiply_checked(ticks, integer(PER_SECOND["us"] // PER_SECOND[kind.unit]))
        elif line.spans.is_session and pc.max(pc.modulo(ticks, integer(1000))).as_py():
            raise too_fine()
        else:
            ticks = whole_units(ticks, 1000)
    if (latest := line.latest()) < pc.max(ticks).as_py():
        ticks = only(pc.less_equal(ticks, integer(int(latest))), ticks)
    return ticks


def _of_numbers(line: Timeline, numbers: pa.Array) -> pa.Array:
    if is_.is_floating(numbers.type):
        numbers = only(pc.is_finite(numbers := numbers.cast(pa.float64())), numbers)
    if line.spans.is_session:
        return numbers
    if is_.is_integer(numbers.type):
        return pc.multiply_checked(numbers.cast(pa.int64()), integer(line.spans.scale))
    if is_.is_decimal(numbers.type):
        return per_value(line.tick_of_number, pa.int64())(numbers)
    scale, one = floats([line.spans.scale, 1])
    ticks = pc.floor(pc.multiply(numbers, scale))
    is_under = pc.less_equal(pc.divide(pc.add(ticks, one), scale), numbers)
    is_over = pc.greater(pc.divide(ticks, scale), numbers)
    error = pc.subtract(is_under.cast(pa.int64()), is_over.cast(pa.int64()))
    return pc.add(ticks.cast(pa.int64()), error)


def only(mask: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(mask, values, pa.nulls(1, values.type)[0])


def on_clock(line: Timeline, ticks: pa.Array) -> pa.Array:
    if not line.follows_zone:
        return ticks
    return clock_of(ticks.view(pa.timestamp("us", _zone_name(line)))).view(pa.int64())


def times_at(line: Timeline, ticks: pa.Array) -> pa.Array:
    if not line.spans.is_timed:
        if not len(ticks) or (line.spans.scale == 1 and not line.spans.are_decimal):
            return ticks
        return to_array([line.spans.number_at(tick) for tick in to_python(ticks)])
    clock = ticks.cast(pa.int64()).view(_MICROSECONDS)
    if type(line.origin) is date:
        return clock.cast(pa.date32())
    if line.follows_zone:
        return in_zone(clock, _zone_name(line))
    return clock if line.zone is None else clock.view(pa.timestamp("us", _zone_name(line)))


def _zone_name(line: Timeline) -> str:
    return "UTC" if line.zone == UTC else str(line.zone).removeprefix("UTC")


def why_unfit(line: Timeline, time: Any, *, has_tick: bool) -> Unfit:
    if has_tick:
        return too_late(time)
    is_missing = time is None or (isinstance(time, float) and not math.isfinite(time))
    return missing(time) if is_missing else too_early(time, line.spans)
