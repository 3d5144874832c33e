"""Times as *ticks*, numbers in which windows are reckoned exactly, and back."""

import math
import time
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

Span = timedelta | float | Decimal

MICROSECOND, DAY = timedelta(microseconds=1), timedelta(days=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Unfit(ValueError):
    """No open window takes this row."""


class Spans:
    """A window's lengths, in ticks.

    A tick is a microsecond, or the largest part of 1 that measures each length. Sessions of numbers
    need no measure, and their ticks are the numbers.
    """

    def __init__(
        self,
        size: Span | None,
        every: Span | None,
        gap: Span | None,
        wait: Span,
        future: timedelta | None,
    ) -> None:
        length = gap if size is None else size
        if length is None or (gap is not None and (size is not None or every is not None)):
            raise ValueError(
                "Window needs size=, with every= if windows overlap; or else gap=, for sessions"
            )
        if not (future is None or (isinstance(future, timedelta) and future >= timedelta())):
            raise ValueError(f"future must be a timedelta of 0 or more, or None, not {future!r}")
        self.is_timed, self.is_session = isinstance(length, timedelta), gap is not None
        self.future = future
        spans = {
            "gap" if self.is_session else "size": length,
            "every": length if every is None else every,
            "wait": wait if wait != 0 else length * 0,
        }
        exact = [self._exact(name, span) for name, span in spans.items()]
        if exact[1] > exact[0]:
            raise ValueError("every= is more than size=, so some rows would be in no window")
        self.scale = math.lcm(*(each.denominator for each in exact))
        ticks: list[Any] = [int(each * self.scale) for each in exact]
        if self.is_session and not self.is_timed:
            self.scale, ticks = 1, list(spans.values())
        self.size, self.every, self.wait = ticks
        self.pane = 0 if self.is_session else math.gcd(self.size, self.every)
        self._lengths = exact[:2]
        self._are_whole = all(each.denominator == 1 for each in self._lengths)
        self.are_days = self.is_timed and not any(n * MICROSECOND % DAY for n in ticks[:2])
        self.are_decimal = isinstance(length, Decimal)

    def _exact(self, name: str, span: Any) -> Fraction:
        if self.is_timed and isinstance(span, timedelta):
            exact = Fraction(span // MICROSECOND)
        elif not self.is_timed and _is_number(span) and math.isfinite(span):
            exact = Fraction(str(span))
        else:
            raise TypeError(
                f"Window's lengths are all timedeltas or all finite numbers, not {name}={span!r}. "
                "For datetimes, write one as timedelta(minutes=1)."
            )
        if exact < 0 or (exact == 0 and name != "wait"):
            raise ValueError(f"{name} must be {'0 or more' if name == 'wait' else 'above 0'}")
        return exact

    def settings(self) -> tuple[object, ...]:
        """What saved state depends on. `wait` may change, and with it the size of a tick."""
        return self.is_timed, self.is_session, *map(str, self._lengths)

    def first_window(self, tick: int) -> int:
        """The number of the first window that ends after `tick`. Window n starts at n * every."""
        return int((tick - self.size) // self.every + 1)

    def number_at(self, tick: Any) -> Any:
        if self.is_session:
            return tick
        if self.are_decimal:
            return Decimal(tick) / self.scale
        return tick // self.scale if self._are_whole else tick / self.scale


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


class Timeline:
    """The times of one stream, whose first says what kind they are, and in which zone.

    It keeps that in `marks["origin"]`, as the start of 1970.
    """

    def __init__(self, spans: Spans, marks: dict[str, Any]) -> None:
        self.spans, self._marks = spans, marks
        self._latest = -math.inf
        self._start_at(marks.get("origin"))

    def _start_at(self, origin: Any) -> None:
        self.origin, spans = origin, self.spans
        self.zone: tzinfo | None = getattr(origin, "tzinfo", None)
        # Then a tick is what the zone's clocks show.
        self.follows_zone = spans.are_days and not spans.is_session and self.zone is not None

    def latest(self) -> float:
        """The last microsecond that is not too far in the future."""
        future = self.spans.future
        return math.inf if future is None else time.time_ns() // 1000 + future // MICROSECOND

    def ticks(self, value: Any) -> tuple[Any, Any]:
        """The tick of `value`, and the tick up to which it closes windows."""
        spans = self.spans
        if value is None or value != value:
            raise missing(value)
        if not spans.is_timed:
            tick = self.tick_of_number(value)
            return tick, tick - spans.wait
        origin = self.origin
        if type(value) is not type(origin) or getattr(value, "tzinfo", None) is not self.zone:
            self.admit(value)
            origin = self.origin
            if spans.is_session and getattr(value, "nanosecond", None):
                raise too_fine()
        tick = (value - (origin if self.zone is None else _EPOCH)) // MICROSECOND
        if tick > self._latest:
            self._latest = self.latest()
            if tick > self._latest:
                raise too_early(value, spans)
        if self.follows_zone:
            return self._on_clock(tick), self._on_clock(tick - spans.wait)
        return tick, tick - spans.wait

    def tick_of_number(self, value: Any) -> Any:
        scale = self.spans.scale
        if type(value) is int:
            return value * scale
        if not _is_number(value):
            raise mismatch(self.spans, type(value).__name__)
        if isinstance(value, Integral):
            return int(value) * scale
        if not math.isfinite(value):
            raise missing(value)
        if self.spans.is_session:
            return float(value) if isinstance(value, float) else value
        if isinstance(value, Decimal | Fraction):
            return math.floor(Fraction(value) * scale)
        # The product is rounded, and 0.29 * 100 is under 29.
        tick = math.floor((value := float(value)) * scale)
        return tick + ((tick + 1) / scale <= value) - (tick / scale > value)

    def admit(self, value: Any) -> None:
        """Raise unless the stream's times may be of the kind that `value` is."""
        if not isinstance(value, date):
            raise mismatch(self.spans, type(value).__name__)
        origin: Any = date(1970, 1, 1)
        if isinstance(value, datetime):
            zone = value.tzinfo
            offset = zone.utcoffset(None) if zone else None
            origin = datetime(1970, 1, 1, tzinfo=zone if offset is None else timezone(offset))
        elif not self.spans.are_days:
            raise TypeError("Window's lengths must be whole days, since its times are dates")
        self._start_at(known := self._marks.setdefault("origin", origin))
        is_other_zone = self.follows_zone and str(self.zone) != str(getattr(origin, "tzinfo", ""))
        if _kind(known) != _kind(origin) or is_other_zone:
            kinds = (_kind(each, named=True) for each in (known, origin))
            raise TypeError(
                "Window's times were {}, and now are {}. Convert them to one kind and zone, "
                "before the window.".format(*kinds)
            )

    def _on_clock(self, tick: int) -> int:
        moment = (_EPOCH + tick * MICROSECOND).astimezone(self.zone)
        return tick + (moment.utcoffset() or timedelta()) // MICROSECOND

    def time_at(self, tick: Any) -> Any:
        if not self.spans.is_timed:
            return self.spans.number_at(tick)
        if self.zone is None:
            return self.origin + tick * MICROSECOND
        moment = (self.origin if self.follows_zone else _EPOCH) + tick * MICROSECOND
        return moment.astimezone(UTC).astimezone(self.zone)  # a midnight may not exist


def _kind(origin: date, *, named: bool = False) -> str:
    if not isinstance(origin, datetime):
        return "dates"
    if origin.tzinfo is None:
        return "datetimes with no zone"
    return f"datetimes in {origin.tzinfo if named else 'a zone'}"


def mismatch(spans: Spans, kind: str) -> TypeError:
    lengths, times = ("timedeltas", "datetimes") if spans.is_timed else ("numbers", "numbers")
    fix = (
        "Convert text before the window, as with Derive(at=col('at').to_datetime(zone='UTC')). "
        "For times that are numbers, give lengths that are numbers."
        if spans.is_timed
        else "For datetimes, give lengths such as size=timedelta(minutes=1)."
    )
    return TypeError(
        f"Window's lengths are {lengths}, so its times must be {times}, not {kind}. {fix}"
    )


def too_fine() -> ValueError:
    return ValueError(
        "sessions are reckoned in microseconds, and a time has nanoseconds. Cut them off first, "
        "as with col(...).truncate(timedelta(microseconds=1))."
    )


def missing(value: object) -> Unfit:
    return Unfit(
        f"a row's time is {'null' if value is None else value}, so it is in no window. "
        "Pass rejects= to set such rows aside."
    )


def too_early(value: object, spans: Spans) -> Unfit:
    return Unfit(
        f"the time {value} is more than {spans.future} in the future, and would make every later "
        "row late. Pass rejects= to set such rows aside, or future=None if they are meant."
    )


def too_late(value: object) -> Unfit:
    return Unfit(
        f"the time {value} is late: its window has closed. Pass a longer wait=, or rejects= to "
        "set such rows aside."
    )
