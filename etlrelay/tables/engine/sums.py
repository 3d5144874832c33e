"""Sums for each group that lose nothing, however their terms are split up and added."""

from collections.abc import Iterable
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.engine.grouping import Groups, Reduction
from etlrelay.tables.values.constants import floats
from etlrelay.tables.values.types import decimal_type

NARROW_DIGITS, MOST_DIGITS = 38, 76
SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_INT_DIGITS = 20
_EXACT = Context(prec=200)
_ZERO, _FOUR = floats([0, 4])


def as_terms(values: pa.Array) -> pa.Array:
    """As int64 or decimals, which widen into each other. A duration is its seconds."""
    kind = values.type
    if is_.is_duration(kind):
        counts = values.view(pa.int64()).cast(pa.decimal128(_INT_DIGITS))
        return counts.view(pa.decimal128(_INT_DIGITS, SECOND_DIGITS[kind.unit]))
    if is_.is_decimal(kind):
        return values if kind.bit_width > 64 else values.cast(pa.decimal128(18, kind.scale))
    return values.cast(pa.decimal128(_INT_DIGITS) if kind == pa.uint64() else pa.int64())


def whole_digits(terms: pa.Array) -> int:
    """How many digits the largest of them has before its point."""
    return _whole_digits(end.as_py() for end in pc.min_max(terms).values())


def _whole_digits(numbers: Iterable[int | Decimal | None]) -> int:
    return max((Decimal(number).adjusted() + 1 for number in numbers if number), default=0)


def exact_sums(groups: Groups, terms: pa.Array, label: str) -> pa.Array | Reduction:
    """Arrow's sums wrap around, so they are made in a type that the terms cannot fill."""
    scale = getattr(terms.type, "scale", 0)
    digits = max(whole_digits(terms), 0) + len(str(len(terms)))
    if is_.is_integer(terms.type) and 10**digits < 2**63:
        return Reduction("sum", terms)
    if (kind := decimal_type(digits, scale)) is not None:
        is_wide = is_.is_decimal256(kind)
        roomy = (
            pa.decimal256(MOST_DIGITS, scale) if is_wide else pa.decimal128(NARROW_DIGITS, scale)
        )
        return Reduction("sum", terms.cast(roomy), lambda totals: totals.view(kind))
    totals: list[Decimal | None] = [None] * groups.count
    for group, term in zip(groups.ids.to_pylist(), terms.to_pylist(), strict=True):
        if term is not None:
            totals[group] = _EXACT.add(totals[group] or 0, term)
    if _whole_digits(totals) + scale > MOST_DIGITS:
        raise ValueError(f"{label} needs more than the {MOST_DIGITS} digits of a decimal")
    return pa.array(totals, pa.decimal256(MOST_DIGITS, scale))


def float_sums(groups: Groups, terms: pa.Array, rests: pa.Array | None) -> list[pa.Array]:
    """Each sum of `terms` and `rests`, as a float and the rest that this float leaves out.

    Adding and subtracting a number well above its group's sum rounds each term to a grid on which
    adding is exact. What that rounding took off is tiny, and is added up on its own.
    """
    [sizes] = groups.reduce(Reduction("sum", pc.abs(terms)))
    above = pc.multiply(sizes, _FOUR)
    above = pc.if_else(pc.is_finite(pc.multiply(above, _FOUR)), above, _ZERO).take(groups.ids)
    coarse = pc.subtract(pc.add(terms, above), above)
    fine = pc.subtract(terms, coarse)
    if pc.is_nan(fine).true_count:  # of an infinity, or a NaN
        fine = pc.if_else(pc.is_nan(fine), _ZERO, fine)
    if rests is not None:
        fine = pc.add(fine, pc.coalesce(rests, _ZERO))
    return groups.reduce(Reduction("sum", coarse), Reduction("sum", fine))


def as_floats(totals: pa.Array) -> pa.Array:
    """The nearest floats, which Arrow's own cast of a decimal can miss."""
    exact = totals.cast(pa.string()) if is_.is_decimal(totals.type) else totals
    return exact.cast(pa.float64(), safe=False)
