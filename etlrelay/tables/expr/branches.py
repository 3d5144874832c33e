"""Columns that are put together from two sources, by `when` and `fill_null`."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr.mending import WrongType, interleave
from etlrelay.tables.values.cast import cast, try_cast, whole
from etlrelay.tables.values.constants import FALSE
from etlrelay.tables.values.convert import to_decimals
from etlrelay.tables.values.types import is_list, is_number, is_text, plain, spell, widen

_KINDS = (is_text, is_list, is_.is_floating, is_.is_decimal, is_.is_timestamp, is_.is_duration)


def spread(value: Any, size: int) -> Any:
    """A column as it is, and a constant as a column."""
    if not isinstance(value, pa.Scalar):
        return value
    return pa.repeat(value, size) if value.is_valid and size else pa.nulls(size, value.type)


def missing(column: Any) -> pa.Array:
    return whole(pc.is_null(column))


def truth(condition: Any, size: int) -> pa.Array:
    """True where `condition` is, and false where it is false or null."""
    if plain(condition.type) not in (pa.bool_(), pa.null()):
        raise WrongType(
            f"a condition is true or false, not {spell(condition.type)}. Compare it with something."
        )
    return whole(pc.coalesce(cast(spread(condition, size), pa.bool_()), FALSE))


def merge(first: Any, second: Any, mask: pa.Array) -> Any:
    """The values of `first` in turn where `mask` is true, and those of `second` elsewhere."""
    first, second = _typed_alike(first, second)
    if isinstance(first, pa.Scalar) and isinstance(second, pa.Scalar) and is_text(first.type):
        return pc.if_else(mask, first, second)
    count = mask.true_count
    return interleave(mask, whole(spread(first, count)), whole(spread(second, len(mask) - count)))


def fill_null(column: Any, filling: Any) -> Any:
    column, filling = _typed_alike(column, filling)
    if isinstance(filling, pa.Scalar) and (is_number(column.type) or is_text(column.type)):
        return pc.coalesce(column, filling)
    present = pc.invert(missing(column))
    return merge(column.filter(present), filling, present)


def _typed_alike(first: Any, second: Any) -> tuple[Any, Any]:
    second = _suited(second, plain(first.type))
    first = _suited(first, plain(second.type))
    kinds = plain(first.type), plain(second.type)
    kind = widen(*kinds) or (pa.float64() if all(map(is_number, kinds)) else None)
    if kind is None:
        raise WrongType(
            f"one column cannot hold both {spell(kinds[0])} and {spell(kinds[1])}. "
            "Give them one type, with .cast(...) or by writing the constant in its column's type."
        )
    return _cast(first, kind), _cast(second, kind)


def _cast(value: Any, kind: pa.DataType) -> Any:
    return cast(spread(value, 1), kind)[0] if isinstance(value, pa.Scalar) else cast(value, kind)


def _suited(value: Any, kind: pa.DataType) -> Any:
    """A constant in the type of the other source, if it is of that kind and fits."""
    if not isinstance(value, pa.Scalar) or not value.is_valid or value.type == kind:
        return value
    alone = spread(value, 1)
    if is_.is_decimal(kind) and is_number(value.type):
        with suppress(ValueError):  # no decimal holds NaN
            alone = to_decimals([value.as_py()])
    is_whole = is_.is_integer(value.type) and is_number(kind)
    if is_whole or any(test(alone.type) and test(kind) for test in _KINDS):
        alone = try_cast(alone, kind) or alone
    return alone[0]
