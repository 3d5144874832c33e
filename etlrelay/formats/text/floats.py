"""Which written numbers are floats, and which have digits that only a decimal can keep."""

from array import array
from collections.abc import Iterable
from decimal import Context, Decimal, InvalidOperation
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.values.cast import FLOAT_DIGITS
from etlrelay.tables.values.constants import integer

_MOST_DIGITS = 17
_MOST_PLACES = 280  # within which no step of `_proven` overflows


def is_float(text: str) -> bool:
    """True if `text`, a number with a point or an exponent, is how some float is printed.

    That is so if the nearest float, printed to as many digits (17 at most), gives the same digits,
    or if its shortest form is the same number.

    >>> is_float("-72.886806000000007"), is_float("999999999999999.99"), is_float("1e999")
    (True, False, False)
    """
    if len(text) <= FLOAT_DIGITS and "e" not in text and "E" not in text:
        return True
    try:
        exact, nearest = Decimal(text), float(text)
    except InvalidOperation:  # an exponent of some twenty digits
        return False
    if Decimal(repr(nearest)) == exact:
        return True
    digits = len(exact.as_tuple().digits)
    return digits <= _MOST_DIGITS and Decimal(f"{nearest:.{digits - 1}e}") == exact


def to_floats(text: pa.Array) -> pa.Array | None:
    """A string array of JSON-style numbers as float64, or None unless `is_float` holds for each.

    Nulls stay null. An integer among them passes only if it has at most 15 characters.
    """
    numbers = text.cast(pa.float64())
    characters = text.buffers()[2].to_pybytes()
    doubtful = pc.greater(pc.binary_length(text), integer(FLOAT_DIGITS))
    if has_exponents := b"e" in characters or b"E" in characters:
        text = pc.ascii_lower(text)
        doubtful = pc.or_(doubtful, pc.match_substring(text, "e"))
    if not doubtful.true_count:
        return numbers
    long = text.filter(doubtful)
    try:
        proven = _proven(*_digits_and_places(long, has_exponents), numbers.filter(doubtful))
        long = long.filter(pc.invert(proven))
    except (pa.ArrowInvalid, pa.ArrowIndexError):
        pass  # some number is far out of the ordinary
    rest = long.unique().to_pylist()
    return numbers if all(not t.lstrip("-").isdigit() and is_float(t) for t in rest) else None


def _digits_and_places(text: pa.Array, has_exponents: bool) -> tuple[pa.Array, pa.Array]:
    """Each number as an integer, and the power of ten to divide it by: 1.25 is 125 and 2."""
    exponents = integer(0)
    if has_exponents:
        text = pc.replace_substring_regex(text, r"^[^e]*\.[0-9]*$", r"\0e0")
        parts = pc.split_pattern(pc.replace_substring(text, "+", ""), "e")
        text, exponents = (pc.list_element(parts, integer(index)) for index in (0, 1))
        exponents = exponents.cast(pa.int64())
    point = pc.find_substring(text, ".")
    if not has_exponents and pc.min(point).as_py() < 0:
        raise pa.ArrowInvalid("a long integer")
    digits = pc.replace_substring(text, ".", "")
    places = pc.subtract(pc.binary_length(digits), point)
    places = pc.if_else(pc.less(point, integer(0)), integer(0), places)
    return digits.cast(pa.int64()), pc.subtract_checked(places, exponents)


def _proven(digits: pa.Array, places: pa.Array, numbers: pa.Array) -> pa.Array:
    """Where `numbers * 10**places` surely rounds to `digits`, by Dekker's exact product."""
    index = pc.add(places, integer(_MOST_PLACES))
    power, power_rest = (table.take(index) for table in _powers_of_ten())
    product = pc.multiply(numbers, power)
    (a, b), (c, d) = _halves(numbers), _halves(power)
    lost = pc.subtract(pc.multiply(a, c), product)
    for left, right in ((a, d), (b, c), (b, d), (numbers, power_rest)):
        lost = pc.add(lost, pc.multiply(left, right))
    whole = product.cast(pa.int64(), safe=False)
    lost = pc.add(lost, pc.subtract(product, whole.cast(pa.float64(), safe=False)))
    distance = pc.add(pc.subtract(whole, digits).cast(pa.float64(), safe=False), lost)
    bound = 10**_MOST_DIGITS
    is_short = pc.and_(pc.less(digits, integer(bound)), pc.greater(digits, integer(-bound)))
    return pc.and_(pc.less(pc.abs(distance), _ALMOST_HALF), is_short)


def _halves(numbers: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Two floats of 26 bits that add up to each number, so that their products are exact."""
    scaled = pc.multiply(numbers, _SPLITTER)
    high = pc.subtract(scaled, pc.subtract(scaled, numbers))
    return high, pc.subtract(numbers, high)


def _floats(values: Iterable[float]) -> pa.Array:
    data = array("d", values)
    borrowed = pa.Array.from_buffers(pa.float64(), len(data), [None, pa.py_buffer(data)])
    return pa.concat_arrays([borrowed])


@cache
def _powers_of_ten() -> tuple[pa.Array, pa.Array]:
    """The nearest float to each power, and what that leaves over."""
    powers = [Decimal(f"1e{n}") for n in range(-_MOST_PLACES, _MOST_PLACES + 1)]
    rests = (Context(prec=30).subtract(power, Decimal.from_float(float(power))) for power in powers)
    return _floats(map(float, powers)), _floats(map(float, rests))


_SPLITTER, _ALMOST_HALF = _floats([2.0**27 + 1, 0.499])
