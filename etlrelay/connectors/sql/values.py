"""Checks that a column will store its values whole. Databases round and truncate quietly."""

from collections.abc import Callable
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.text.render import TEXT, as_json, as_text, concat, json_fault
from etlrelay.tables.values.cast import cast_column, in_range
from etlrelay.tables.values.types import decimal_type, is_number, is_text, spell

MICROSECONDS_A_DAY = 86_400_000_000


def refuse(values: pa.Array, wrong: pa.Array, name: str, reason: str) -> None:
    """Raise for the first of `values` that is `wrong`."""
    if wrong.true_count:
        value = describe(values.filter(wrong)[0].as_py())
        raise ValueError(
            f"column {name!r}: the value {value} {reason}. "
            "Change the value first, or the column's type in the table."
        )


def refuse_type(array: pa.Array, name: str, column_type: str) -> NoReturn:
    value = describe(as_text(array.drop_null()[:1])[0].as_py())
    raise ValueError(
        f"column {name!r}: the {spell(array.type)} value {value} cannot go into a column of type "
        f"{column_type} unchanged. Cast it first, or change the column's type in the table."
    )


def _require_json(array: pa.Array, name: str) -> None:
    if (value := json_fault(array)) is not None:
        raise ValueError(
            f"column {name!r} holds {value}, which is not valid JSON. Replace it, or store the "
            f"values in a text column, with Derive({name}=lambda {name}: json.dumps({name}))."
        )


def to_text(array: pa.Array, name: str, limit: int | None = None) -> pa.Array:
    if is_.is_nested(array.type):
        _require_json(array, name)
    text = array if is_text(array.type) else as_text(array)
    if limit is not None:  # SQL cuts off trailing spaces without a word
        too_long = pc.greater(pc.utf8_length(text.cast(TEXT)), limit)
        refuse(text, too_long, name, f"is text longer than the table's {limit} characters")
    return text.cast(TEXT)


def to_json(array: pa.Array, name: str) -> pa.Array:
    """Text is taken to be JSON already."""
    if is_text(array.type):
        return array.cast(TEXT)
    _require_json(array, name)
    return pc.if_else(array.is_valid(), as_json(array), None)


def to_stored(array: pa.Array, name: str, stored: pa.DataType) -> pa.Array:
    """`array` in the Arrow type that holds just what the column does."""
    if array.type == pa.float16():  # on which Arrow computes nothing
        array = array.cast(pa.float32())
    if stored == pa.float32() and is_number(array.type) and array.type != stored:
        return cast_column(array.cast(TEXT), stored, name)  # by its digits, so that 0.1 may go in
    result = cast_column(array, stored, name)
    if is_text(array.type) and is_number(stored):
        refuse_as_numbers(
            array, pc.match_substring_regex(array.cast(TEXT), r"^(\+|-?0[0-9])"), name
        )
    return result


def refuse_as_numbers(texts: pa.Array, wrong: pa.Array, name: str) -> None:
    if wrong.true_count:
        raise ValueError(
            f"column {name!r} would turn the text {texts.filter(wrong)[0].as_py()!r} into a "
            "number. Make it a text column in the table, or Cast the values first."
        )


def to_decimal(array: pa.Array, name: str, precision: int, scale: int) -> pa.Array:
    places = min(max(scale, 0), 76)
    if is_.is_decimal(array.type) and array.type.scale <= places and precision > 38:
        places = array.type.scale  # the database refuses what is too large
    digits = min(max(precision - scale, 0), 76 - places)
    result = to_stored(array, name, decimal_type(digits, places))
    if scale < 0:
        rounded = pc.round(result, scale, round_mode="towards_zero")
        refuse(array, pc.not_equal(rounded, result), name, "would be rounded")
    return result


def to_clock(array: pa.Array, name: str, stored: pa.DataType, digits: int | None) -> pa.Array:
    """`array` as `stored`, which counts microseconds, for a column that keeps `digits` places."""
    result = to_stored(array, name, stored)
    if digits is not None and digits < 6:
        counts, step = result.view(pa.int64()), 10 ** (6 - digits)
        rounded = pc.multiply(pc.divide(counts, step), step)
        reason = f"has more than the column's {digits} places of a second"
        refuse(result, pc.not_equal(rounded, counts), name, reason)
    return result


def moments_as_text(array: pa.Array, utc_mark: str = "") -> pa.Array:
    """Timestamps as SQL writes them. Those with a zone are in UTC, and end in `utc_mark`."""
    text = in_range(array.cast(pa.timestamp(array.type.unit)).cast(TEXT))
    return concat(text, utc_mark) if array.type.tz and utc_mark else text


def keeping(array: pa.Array, own: str, fit: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`fit(array)` as text, but for text that matches `own`, which only the database can read."""
    if not is_text(array.type):
        return fit(array)
    text = array.cast(TEXT)
    is_own = pc.match_substring_regex(text, own)
    return pc.if_else(is_own, text, fit(pc.if_else(is_own, None, text)).cast(TEXT))
