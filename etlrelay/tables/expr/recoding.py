"""`map`: one value for another, by a Python mapping."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.tables.expr.branches import fill_null
from etlrelay.tables.expr.kernels import is_in
from etlrelay.tables.expr.mending import WrongType, per_value
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.equality import comparable
from etlrelay.tables.values.types import spell


def _as_key(value: Any) -> Any:
    """As `==` has it, a float equals the decimal that it prints as."""
    return comparable(Decimal(repr(value)) if type(value) is float and value % 1 else value)


def recode(column: Any, keys: Sequence[Any], values: pa.Array) -> pa.Array:
    """`values` has one for each key, and then the default, if there is one."""
    array = whole(column)
    places = {_as_key(key): place for place, key in enumerate(keys)}
    try:
        is_in(array[:0], keys)
    except TypeError:
        raise WrongType(f"its keys are not of the column's type, {spell(array.type)}") from None

    def place_of(value: Any) -> int:
        if (place := places.get(_as_key(value), len(keys))) == len(values):
            raise ValueError(f"the mapping has no key {describe(value)}. Add it, or pass default=.")
        return place

    if array.type == pa.null():
        found = pa.nulls(len(array), pa.int64())
    else:
        found = per_value(place_of, pa.int64())(array)
    return values.take(fill_null(found, integer(places[None])) if None in places else found)
