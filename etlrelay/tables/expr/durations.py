"""Dividing and scaling durations as `timedelta` does. Arrow would keep whole seconds whole."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr import kernels
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import is_number


def kernel_for(operator: str, values: Sequence[Any]) -> Callable[[Any, Any], Any] | None:
    """The kernel for `operator` on `values`, if that takes one of its own."""
    if operator not in ("+", "-", "*", "/", "//", "%"):
        return None
    left, right = (value.type for value in values)
    if pa.null() in (left, right) and (is_.is_temporal(left) or is_.is_temporal(right)):
        return _untyped
    if is_.is_duration(left) and is_.is_duration(right):
        return {"/": _ratio, "//": _whole_ratio, "%": _rest}.get(operator)
    if is_.is_duration(left) and is_.is_integer(right):
        return {"/": _share, "//": _floor_share}.get(operator)
    if is_.is_duration(left) and is_number(right):
        return {"*": _scaled, "/": _fraction_of}.get(operator)
    if is_.is_duration(right) and is_number(left) and not is_.is_integer(left) and operator == "*":
        return lambda factor, duration: _scaled(duration, factor)
    return None


def _untyped(left: Any, right: Any) -> Any:
    """A column with no value yet may turn out to hold dates, where Arrow would guess durations."""
    return pa.nulls(len(right if isinstance(left, pa.Scalar) else left))


def _counted(*durations: Any) -> tuple[Any, ...]:
    """A type at least as fine as Python's, and each of `durations` as a count of its unit."""
    kind = pa.duration("ns" if any(each.type.unit == "ns" for each in durations) else "us")
    return kind, *(each.cast(kind).cast(pa.int64()) for each in durations)


def _ratio(left: Any, right: Any) -> Any:
    return kernels.divide(*_counted(left, right)[1:])


def _whole_ratio(left: Any, right: Any) -> Any:
    return kernels.floor_divide(*_counted(left, right)[1:])


def _rest(left: Any, right: Any) -> Any:
    kind, *counts = _counted(left, right)
    return kernels.modulo(*counts).cast(kind)


def _floor_share(duration: Any, parts: Any) -> Any:
    kind, count = _counted(duration)
    return kernels.floor_divide(count, parts.cast(pa.int64())).cast(kind)


def _share(duration: Any, parts: Any) -> Any:
    """To the nearest unit, and to the even one on a tie."""
    (kind, count), parts = _counted(duration), parts.cast(pa.int64())
    floor = kernels.floor_divide(count, parts)
    past = pc.abs(pc.modulo(count, parts))
    short = pc.subtract(pc.abs(parts), past)
    up = pc.greater(pc.add(past, pc.modulo(floor, integer(2))), short)
    return pc.add(floor, up.cast(pa.int64())).cast(kind)


def _scaled(duration: Any, factor: Any) -> Any:
    return _exactly(lambda count, number: round(count * Fraction(number)), duration, factor)


def _fraction_of(duration: Any, divisor: Any) -> Any:
    return _exactly(lambda count, number: round(count / Fraction(number)), duration, divisor)


def _exactly(operation: Callable[[int, Any], int], duration: Any, number: Any) -> Any:
    kind, count = _counted(duration)
    counts = kernels.in_python(operation, count, number)
    if is_.is_decimal(counts.type):
        raise OverflowError("the duration is too long")
    return counts.cast(pa.int64()).cast(kind)
