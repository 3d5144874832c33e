"""`round`, with the answers of Python's `round`, or of its `decimal.ROUND_HALF_UP`."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr.mending import WrongType, mend, per_value
from etlrelay.tables.values.cast import try_cast, whole
from etlrelay.tables.values.constants import floats
from etlrelay.tables.values.types import decimal_type, is_number, spell

_LARGEST_EXACT_POWER = 22  # of ten, in a float
_HALF, _NO_FRACTIONS, _DRIFT = floats([0.5, 2.0**52, 2.0**-50])
_INTEGER = pa.decimal128(20, 0)


def round_to(column: Any, digits: int, half_up: bool = False) -> pa.Array:
    mode = "half_towards_infinity" if half_up else "half_to_even"
    numbers = whole(column)
    kind = numbers.type
    if not is_number(kind) and kind != pa.null():
        fix = "/ timedelta(seconds=1)" if is_.is_duration(kind) else ".cast(float)"
        raise WrongType(f"it works on numbers, not on {spell(kind)}. Put {fix} before it.")
    if is_.is_floating(kind):
        printed = numbers.cast(pa.string()) if half_up and kind != pa.float64() else numbers
        return _round_floats(printed.cast(pa.float64()), digits, half_up).cast(kind)
    if is_.is_decimal(kind):
        return _with_places(numbers, digits, mode)
    if kind == pa.null() or digits >= 0:
        return numbers
    if (rounded := try_cast(_round_decimals(numbers.cast(_INTEGER), digits, mode), kind)) is None:
        raise OverflowError("overflow")
    return rounded


def _with_places(numbers: pa.Array, digits: int, mode: str) -> pa.Array:
    """Decimals with just that many places, whatever they had, if a decimal can have so many."""
    if digits < numbers.type.scale:
        numbers = _round_decimals(numbers, digits, mode)
    kind = decimal_type(max(numbers.type.precision - numbers.type.scale, 0), max(digits, 0))
    return numbers if kind is None else numbers.cast(kind)


def _round_decimals(numbers: pa.Array, digits: int, mode: str) -> pa.Array:
    """With one more digit, for 9.99 to become 10.00."""
    whole_digits, scale = numbers.type.precision - numbers.type.scale, numbers.type.scale
    roomy = decimal_type(whole_digits + 1, scale) or numbers.type
    if -digits > whole_digits:
        return per_value(lambda _: 0, roomy)(numbers)
    return pc.round(numbers.cast(roomy), digits, round_mode=mode)


def _half_up(number: float, ndigits: int) -> float:
    if not math.isfinite(number):
        return number
    scale = Fraction(10) ** ndigits
    units = math.floor(Fraction(repr(abs(number))) * scale + Fraction(1, 2))
    return math.copysign(units / scale, number)


def _round_floats(numbers: pa.Array, digits: int, half_up: bool) -> pa.Array:
    sure = per_value(partial(_half_up if half_up else round, ndigits=digits), pa.float64())
    if abs(digits) > _LARGEST_EXACT_POWER:
        return sure(numbers)
    if digits == 0 and not half_up:
        return pc.round(numbers, round_mode="half_to_even")
    there, back = (pc.multiply, pc.divide) if digits > 0 else (pc.divide, pc.multiply)
    [factor] = floats([10 ** abs(digits)])
    scaled = there(numbers, factor)
    nearest = pc.round(scaled, round_mode="half_to_even")
    # Scaling itself rounds, and so makes a tie of 2.675, which lies just below one.
    distance = pc.abs(pc.subtract(scaled, nearest))
    if half_up:  # and it moves 1.005, which prints as a tie, away from one
        distance = pc.add(distance, pc.multiply(pc.abs(scaled), _DRIFT))
    is_tie = pc.greater_equal(distance, _HALF)
    doubtful = pc.or_(is_tie, pc.greater_equal(pc.abs(scaled), _NO_FRACTIONS))
    return mend(back(nearest, factor), doubtful, sure, numbers)
