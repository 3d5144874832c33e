"""Text as times, with the results of `strptime`, or of `fromisoformat` if there is no format."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe
from etlrelay.tables.expr import layouts
from etlrelay.tables.expr.mending import Kernel, either, per_value
from etlrelay.tables.expr.zones import in_zone, zone_named
from etlrelay.tables.values.convert import EPOCH

CLOCK = pa.timestamp("us")
_MICROSECOND = timedelta(microseconds=1)
_ISO_DAY = r"^[1-9]\d{3}-\d\d-\d\d"
_ISO_TIME = r"[T ](?:[01]\d|2[0-3]):\d\d(?::[0-5]\d(?:\.\d{1,6})?)?"
_ISO_CLOCK = f"{_ISO_DAY}(?:{_ISO_TIME})?$"
_ISO_INSTANT = rf"{_ISO_DAY}{_ISO_TIME}(?:Z|[+-]\d\d:\d\d)$"


def _parse(value: str, formats: Sequence[str]) -> datetime:
    for format in formats:
        with suppress(ValueError):
            return datetime.strptime(value, format)
    if not formats:
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    wanted = " or ".join(map(repr, formats)) or "ISO 8601, such as '2024-01-31'"
    raise ValueError(
        f"{describe(value)} is not a date or time in the format {wanted}. Add its format, as "
        "for strptime, or set such rows aside with rejects=Rejects(...) on the step."
    )


def _written_clock(formats: Sequence[str], has_offsets: bool, value: str) -> int:
    moment = _parse(value, formats)
    if moment.tzinfo is not None and not has_offsets:
        raise ValueError(f"{describe(value)} has an offset from UTC. Pass zone=, such as 'UTC'.")
    return (moment.replace(tzinfo=UTC) - EPOCH) // _MICROSECOND


def _instant(formats: Sequence[str], zone: str | None, value: str) -> int:
    moment = _parse(value, formats)
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError(f"{describe(value)} has no offset from UTC. Name its zone with zone=.")
        moment = moment.replace(tzinfo=zone_named(zone))
    return (moment - EPOCH) // _MICROSECOND


def _quickly(pattern: str | None, fast: Kernel, sure: Kernel, text: pa.Array) -> pa.Array:
    """`fast` of the values that match `pattern`, unless one is a day such as 30 February."""

    def attempt(usual: pa.Array) -> pa.Array:
        try:
            return fast(usual).view(pa.int64())
        except pa.ArrowInvalid:
            return sure(usual)

    if pattern is None:
        return sure(text)
    return either(pc.invert(pc.match_substring_regex(text, pattern)), attempt, sure, text)


def _usual_pattern(formats: Sequence[str]) -> str | None:
    # Only the first format will do, since it might also take a value that fits a later one.
    return layouts.pattern_of(formats[0]) if formats else _ISO_CLOCK


def _usual_clocks(formats: Sequence[str], text: pa.Array) -> pa.Array:
    return (layouts.to_iso(text, formats[0]) if formats else text).cast(CLOCK)


def clocks(text: pa.Array, formats: Sequence[str], *, has_offsets: bool) -> pa.Array:
    """The dates and times as they are written. An offset is passed over if `has_offsets`."""
    sure = per_value(partial(_written_clock, formats, has_offsets), pa.int64())
    fast = partial(_usual_clocks, formats)
    return _quickly(_usual_pattern(formats), fast, sure, text).view(CLOCK)


def instants(text: pa.Array, formats: Sequence[str], zone: str | None) -> pa.Array:
    """Times shown in `zone`, or else UTC. Those with no offset of their own are taken as in it."""
    kind = pa.timestamp("us", zone or "UTC")
    sure = per_value(partial(_instant, formats, zone), pa.int64())
    if not formats:
        sure = partial(_quickly, _ISO_INSTANT, lambda usual: usual.cast(kind), sure)
    if zone is None:
        return sure(text).view(kind)

    def fast(usual: pa.Array) -> pa.Array:
        return in_zone(_usual_clocks(formats, usual), zone)

    return _quickly(_usual_pattern(formats), fast, sure, text).view(kind)
