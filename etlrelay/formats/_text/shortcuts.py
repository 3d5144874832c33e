"""Whole columns of ordinary text, converted by Arrow's kernels.

Arrow's casts take `007`, `0x1F` and more digits than a float holds, so each shortcut proves that
its column has nothing of the kind. Otherwise it gives None, and `notation` decides value by value.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.formats._text.notation import (
    CLOCK,
    DATE,
    NULL_MARKERS,
    NUMBER,
    UTC_MARK,
    Notation,
)
from etlrelay.tables._values.cast import FLOAT_DIGITS, fits_float
from etlrelay.tables._values.constants import integer, strings

_MARKERS = strings(NULL_MARKERS)
_POWERS_OF_TEN = [(10**n, integer(10**n), integer(-(10**n))) for n in range(1, 19)]
_ZERO = integer(0)


def shortcut(text: pa.Array, kind: pa.DataType, notation: Notation) -> pa.Array | None:
    try:
        if kind == pa.int64():
            return _integers(text)
        if kind == pa.float64() and notation.plain_numbers:
            return _floats(without(text, _MARKERS))
        if notation.date_format is None and (is_.is_date32(kind) or is_.is_timestamp(kind)):
            return _moments(text, kind)
    except (pa.ArrowInvalid, ArithmeticError):
        pass
    return None


def without(text: pa.Array, markers: pa.Array) -> pa.Array:
    """`text` with nulls in place of `markers`."""
    return keep(text, pc.invert(pc.is_in(text, markers)))


def keep(text: pa.Array, mask: pa.Array) -> pa.Array:
    if not mask.false_count:
        return text
    if text.offset:
        return pc.if_else(mask, text, None)
    valid = pc.and_(mask, text.is_valid()) if text.null_count else mask
    return pa.Array.from_buffers(text.type, len(text), [valid.buffers()[1], *text.buffers()[1:]])


def _integers(text: pa.Array) -> pa.Array | None:
    characters = text.buffers()[2].to_pybytes()
    if b"x" in characters or b"X" in characters:
        return None
    if b"N" in characters or b"n" in characters:
        text = without(text, _MARKERS)
    numbers = text.cast(pa.int64())
    # Any other spelling that Arrow takes is longer than the usual one.
    written = pc.sum(pc.binary_length(text), min_count=0).as_py()
    return numbers if written == printed_length(numbers, *bounds(numbers)) else None


def bounds(numbers: pa.Array) -> tuple[int, int]:
    ends = pc.min_max(numbers)
    return ends[0].as_py() or 0, ends[1].as_py() or 0


def printed_length(numbers: pa.Array, least: int, most: int) -> int:
    count: int = len(numbers) - numbers.null_count
    length = count + (pc.less(numbers, _ZERO).true_count if least < 0 else 0)
    for power, above, below in _POWERS_OF_TEN:
        if most >= power:
            length += count if least >= power else pc.greater_equal(numbers, above).true_count
        if least <= -power:
            length += pc.less_equal(numbers, below).true_count
    return length


def _all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, f"^(?:{pattern})$").false_count


def _floats(text: pa.Array) -> pa.Array | None:
    if not _all_match(text, NUMBER):
        return None
    numbers = text.cast(pa.float64())
    doubtful = pc.greater(pc.binary_length(text), integer(FLOAT_DIGITS))
    characters = text.buffers()[2].to_pybytes()
    if b"e" in characters or b"E" in characters:
        doubtful = pc.or_(doubtful, pc.match_substring(pc.ascii_lower(text), "e"))
    if doubtful.true_count:
        long, values = text.filter(doubtful), numbers.filter(doubtful)
        if pc.any(pc.ascii_is_decimal(pc.ascii_ltrim(long, "-"))).as_py():
            return None  # a long integer
        unusual = long.filter(pc.not_equal(values.cast(pa.string()), long)).unique()
        if not all(map(fits_float, unusual.to_pylist())):
            return None
    return numbers


def _moments(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if is_.is_date32(kind):
        pattern = DATE
    else:
        pattern = f"{DATE}(?:{CLOCK})?" if kind.tz is None else DATE + CLOCK + UTC_MARK
    encoded = text.dictionary_encode()
    distinct = without(encoded.dictionary, _MARKERS)
    return distinct.cast(kind).take(encoded.indices) if _all_match(distinct, pattern) else None
