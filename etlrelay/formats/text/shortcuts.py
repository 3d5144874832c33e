"""Whole columns of ordinary text, converted by Arrow's kernels.

Arrow's casts take `007`, `0x1F` and more digits than a float holds, so each shortcut proves that
its column has nothing of the kind. Otherwise it gives None, and `notation` decides value by value.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.formats.text.floats import to_floats
from etlrelay.formats.text.notation import (
    BOOLEANS,
    CLOCK,
    DATE,
    INTEGER,
    NULL_MARKERS,
    NUMBER,
    UTC_MARK,
    Notation,
)
from etlrelay.tables.values.constants import integer, strings

_MARKERS = strings(NULL_MARKERS)
_POWERS_OF_TEN = [(10**n, integer(10**n), integer(-(10**n))) for n in range(1, 19)]
_ZERO = integer(0)
_ZERO_LENGTH = _ZERO.cast(pa.int32())


def spelling(kind: pa.DataType, notation: Notation) -> str | None:
    """A pattern of texts that Arrow reads as `kind` just as `notation` does, if there is one."""
    if kind == pa.int64():
        return INTEGER
    if kind == pa.bool_():
        return "|".join(BOOLEANS)
    if kind == pa.float64():
        return NUMBER if notation.decimal == "." and not notation.dot_may_group else None
    if notation.date_formats:
        return None
    if is_.is_timestamp(kind) and kind.unit != "ns":  # in which far-off years would overflow
        return f"{DATE}(?:{CLOCK})?" if kind.tz is None else DATE + CLOCK + UTC_MARK
    return DATE if is_.is_date32(kind) else None


def shortcut(text: pa.Array, kind: pa.DataType, notation: Notation) -> pa.Array | None:
    if kind == pa.float64() and notation.decimal == "," and b"." not in characters(text):
        text, notation = pc.replace_substring(text, ",", "."), Notation()
    if (pattern := spelling(kind, notation)) is None:
        return None
    try:
        if kind == pa.int64():
            return _integers(without_markers(text))
        if kind == pa.float64():
            text = without_markers(text)
            return to_floats(text) if _all_match(text, pattern) else None
        encoded = text.dictionary_encode()
        if _all_match(distinct := without_markers(encoded.dictionary), pattern):
            return distinct.cast(kind).take(encoded.indices)
    except pa.ArrowInvalid:
        pass
    return None


def characters(text: pa.Array) -> bytes:
    """All the bytes of a string array, and perhaps some of the array that it was cut from."""
    return bytes(text.buffers()[2].to_pybytes())


def without_markers(text: pa.Array) -> pa.Array:
    present = characters(text)
    if b"N" in present or b"n" in present:
        return keep(text, pc.invert(pc.is_in(text, _MARKERS)))
    return without_empty(text)


def without_empty(text: pa.Array) -> pa.Array:
    return keep(text, pc.greater(pc.binary_length(text), _ZERO_LENGTH))


def keep(text: pa.Array, mask: pa.Array) -> pa.Array:
    """`text`, with nulls where `mask` is false."""
    if not mask.false_count:
        return text
    if text.offset or mask.offset:
        return pc.if_else(mask, text, pa.nulls(len(text), text.type))
    valid = pc.and_(mask, text.is_valid()) if text.null_count else mask
    return pa.Array.from_buffers(text.type, len(text), [valid.buffers()[1], *text.buffers()[1:]])


def _integers(text: pa.Array) -> pa.Array | None:
    if b"x" in (present := characters(text)) or b"X" in present:
        return None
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
