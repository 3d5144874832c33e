"""Operators on Arrow columns that give Python's answers."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import partial
from itertools import repeat
from math import nan
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.values.cast import cast, whole
from etlrelay.tables.values.constants import booleans, integer
from etlrelay.tables.values.convert import as_printed, to_column, to_decimals, to_python, to_scalar
from etlrelay.tables.values.equality import comparable, comparable_values
from etlrelay.tables.values.types import is_number, is_text, plain, spell, widen

_DAY = timedelta(days=1)
_QUOTIENT_DIGITS = 28  # as in Python
_EXACT_DIGITS = 160  # enough for the product of any two decimals


def _as_float(value: Any) -> Any:
    return value.cast(pa.float64(), safe=False) if is_.is_integer(value.type) else value


def _numbers(*values: Any) -> list[Any]:
    """Operands as Python would see them: a bool counts, and an int mixes with a float."""
    values = tuple(v.cast(pa.int64()) if is_.is_boolean(v.type) else v for v in values)
    mixed = any(is_.is_floating(value.type) for value in values)
    return [_as_float(value) if mixed else value for value in values]


def in_python(operation: Callable[..., Any], *operands: Any, digits: int = _EXACT_DIGITS) -> Any:
    sides = (repeat(v.as_py()) if isinstance(v, pa.Scalar) else to_python(v) for v in operands)
    with localcontext(Context(prec=digits)):
        pairs = zip(*sides, strict=False)
        values = [None if a is None or b is None else operation(a, b) for a, b in pairs]
    return to_column(values, "the result")


def _exact(kernel: Any, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`kernel`, or `operation` row by row where no Arrow type holds both sides."""
    try:
        return kernel(left, right)
    except pa.ArrowInvalid as error:
        if "precision" not in str(error).lower() and "not in range" not in str(error):
            raise
    return in_python(operation, left, right)


def _compare(kernel: Any, operation: Callable[[Any, Any], bool], left: Any, right: Any) -> Any:
    if is_.is_decimal(left.type) and isinstance(right, pa.DoubleScalar):
        with suppress(ValueError, ArithmeticError):  # no decimal holds NaN or 1e300
            right = to_decimals([right.as_py()])[0]
    kinds = left.type, right.type
    if not (any(map(is_.is_decimal, kinds)) and any(map(is_.is_floating, kinds))):
        return _exact(kernel, operation, left, right)

    # Arrow would round the decimal, and so find unequal amounts equal.
    def exactly(a: Any, b: Any) -> bool:
        return operation(nan, nan) if a != a or b != b else operation(as_printed(a), as_printed(b))

    return in_python(exactly, left, right).cast(pa.bool_())


def _keeping_dates(result: Any, *operands: Any) -> Any:
    """A date moved by a constant number of whole days is a date, where Arrow makes a timestamp."""
    days = (
        isinstance(value, pa.DurationScalar) and value.is_valid and not value.as_py() % _DAY
        for value in operands
    )
    dates = (is_.is_date(value.type) for value in operands)
    return result.cast(pa.date32()) if any(dates) and any(days) else result


def add(left: Any, right: Any) -> Any:
    if not (is_text(plain(left.type)) and is_text(plain(right.type))):
        total = _exact(pc.add_checked, operator.add, *_numbers(left, right))
        return _keeping_dates(total, left, right)
    kind = plain(left.type)
    return pc.binary_join_element_wise(left.cast(kind), right.cast(kind), to_scalar("").cast(kind))


def subtract(left: Any, right: Any) -> Any:
    difference = _exact(pc.subtract_checked, operator.sub, *_numbers(left, right))
    return _keeping_dates(difference, left, right)


def multiply(left: Any, right: Any) -> Any:
    return _exact(pc.multiply_checked, operator.mul, *_numbers(left, right))


def _are_exact(*values: Any) -> bool:
    return all(is_.is_integer(value.type) or is_.is_decimal(value.type) for value in values)


def divide(left: Any, right: Any) -> Any:
    left, right = _numbers(left, right)
    if is_.is_integer(left.type) and is_.is_integer(right.type):
        return _exact(_divide_as_floats, operator.truediv, left, right).cast(pa.float64())
    if _are_exact(left, right):
        # Arrow cuts a quotient off, at a scale that depends on the batch's other rows.
        return in_python(operator.truediv, left, right, digits=_QUOTIENT_DIGITS)
    return pc.divide_checked(left, right)


def _divide_as_floats(left: Any, right: Any) -> Any:
    return pc.divide_checked(left.cast(pa.float64()), right.cast(pa.float64()))


def modulo(left: Any, right: Any) -> Any:
    return _exact(pc.modulo_checked, lambda a, b: a - b * _floor(a, b), *_numbers(left, right))


def floor_divide(left: Any, right: Any) -> Any:
    return _exact(_floor_divide, _floor, *_numbers(left, right))


def _floor(dividend: Decimal | int, divisor: Decimal | int) -> Decimal:
    return Decimal(Fraction(dividend) // Fraction(divisor))


def _floor_divide(left: Any, right: Any) -> Any:
    rest = pc.remainder_checked(left, right)
    truncated = pc.divide_checked(pc.subtract_checked(left, rest), right)
    if is_.is_floating(truncated.type):
        truncated = pc.round(truncated)
    below = pc.not_equal(rest, pc.modulo_checked(left, right))
    return pc.subtract_checked(truncated, below.cast(pa.uint8()))


def power(base: Any, exponent: Any) -> Any:
    base, exponent = _numbers(base, exponent)
    if _are_exact(base, exponent) and any(map(is_.is_decimal, (base.type, exponent.type))):
        # Arrow would use floats.
        return in_python(operator.pow, base, exponent, digits=_QUOTIENT_DIGITS)
    if _are_exact(base, exponent) and pc.any(pc.less(pc.sign(exponent), integer(0))).as_py():
        if isinstance(exponent, pa.Scalar):
            return power(_as_float(base), _as_float(exponent))
        # Whole powers stay exact beside the fractions, and overflow as they would without them.
        pc.power_checked(base, pc.max_element_wise(exponent, to_scalar(0).cast(exponent.type)))
        return in_python(operator.pow, base, exponent)
    result = pc.power_checked(base, exponent)
    if is_.is_floating(result.type) and pc.invert(pc.is_finite(whole(result))).true_count:
        in_python(_real_power, _as_double(base), _as_double(exponent))
    return result


def _as_double(value: Any) -> Any:
    return value.cast(pa.float64(), safe=False)


def _real_power(base: float, exponent: float) -> float:
    """Raises where Python does, or leaves the real numbers. Arrow gives inf and NaN there."""
    try:
        result = base**exponent
    except OverflowError:
        raise ValueError(f"{base} ** {exponent} is too large for a float") from None
    if isinstance(result, complex):
        raise ValueError(f"{base} ** {exponent} is not a real number")
    return float(result)


def logical(function: Any, *values: Any) -> Any:
    for value in values:
        if not (is_.is_boolean(value.type) or is_.is_null(value.type)):
            raise TypeError(
                f"&, | and ~ take true or false, not {spell(value.type)}. "
                "Put each comparison in parentheses: (col('a') > 1) & (col('b') > 2)."
            )
    return function(*(value.cast(pa.bool_()) for value in values))


def is_in(column: Any, values: Sequence[Any]) -> Any:
    kind = plain(column.type)
    wanted = to_column(values, "isin(...)", kind)
    if wanted.type == kind and not is_.is_floating(kind) and not is_.is_nested(kind):
        return pc.is_in(cast(column, kind), wanted)
    if widen(kind, wanted.type) is None and not (is_number(kind) and is_number(wanted.type)):
        raise TypeError(f"isin() was given {spell(wanted.type)} values for a {spell(kind)} column")
    if is_.is_decimal(kind):
        values = list(map(as_printed, values))
    elif is_.is_floating(kind):
        values = [_as_printed_float(v) if isinstance(v, Decimal) else v for v in values]
    members = set(map(comparable, values))
    return booleans(value in members for value in comparable_values(column))


def _as_printed_float(number: Decimal) -> Any:
    """The float that prints as `number`, or else a value that no float equals."""
    return float(number) if as_printed(float(number)) == number else str(number)


def between(value: Any, low: Any, high: Any) -> Any:
    return logical(pc.and_, KERNELS[">="](value, low), KERNELS["<="](value, high))


KERNELS: dict[str, Callable[..., Any]] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "//": floor_divide,
    "%": modulo,
    "**": power,
    "neg": pc.negate_checked,
    "abs": pc.abs_checked,
    "&": partial(logical, pc.and_kleene),
    "|": partial(logical, pc.or_kleene),
    "~": partial(logical, pc.invert),
    "==": partial(_compare, pc.equal, operator.eq),
    "!=": partial(_compare, pc.not_equal, operator.ne),
    "<": partial(_compare, pc.less, operator.lt),
    "<=": partial(_compare, pc.less_equal, operator.le),
    ">": partial(_compare, pc.greater, operator.gt),
    ">=": partial(_compare, pc.greater_equal, operator.ge),
    "between": between,
    "is_null": pc.is_null,
    "isin": is_in,
}
