"""When two values of a table are the same."""

from collections.abc import Mapping
from datetime import date, datetime, time
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.values.cast import as_entries, whole
from etlrelay.tables.values.convert import EPOCH, to_python
from etlrelay.tables.values.types import is_list, is_text, plain

_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_NAN = (b"\0NaN",)


def comparable(value: Any) -> Any:
    """`value` in a form that can be hashed, and in which NaN equals NaN."""
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return frozenset((k, comparable(v)) for k, v in value.items() if v is not None)
    if type(value) is date:  # as it will be if its column widens
        return datetime.combine(value, time())
    if isinstance(value, datetime) and value.tzinfo is not None:
        # Within one zone Python compares clocks, so an hour that repeats would equal itself.
        return datetime, value - EPOCH
    return value if value == value else _NAN


def comparable_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    kind = plain(column.type)
    values = to_python(column)
    simple = is_text(kind) or is_.is_integer(kind)
    return values if simple else list(map(comparable, values))


def key_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Plain data that tells the values of one column apart, and stays the same if it widens."""
    array = whole(column)
    if is_.is_dictionary(kind := array.type):
        return key_values(array.dictionary_decode())
    if is_.is_map(kind):
        return key_values(as_entries(array))
    if is_list(kind):
        elements, lengths = iter(key_values(array.flatten())), pc.list_value_length(array)
        return [n if n is None else tuple(islice(elements, n)) for n in lengths.to_pylist()]
    if is_.is_struct(kind):
        rows = row_keys(dict(zip(kind.names, array.flatten(), strict=True)), len(array))
        return [k if ok else None for k, ok in zip(rows, array.is_valid().to_pylist(), strict=True)]
    if is_.is_temporal(kind) and not is_.is_interval(kind):
        factor = _NANOSECONDS["day" if is_.is_date32(kind) else getattr(kind, "unit", "ms")]
        counts = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return [count and count * factor for count in counts.to_pylist()]
    return comparable_values(array)


def row_keys(columns: Mapping[str, Any], size: int) -> list[tuple[Any, ...]]:
    """A key for each row. A column that comes later was null before, so nulls are left out."""
    names = sorted(columns)
    rows = (
        zip(*(key_values(columns[name]) for name in names), strict=True) if names else [()] * size
    )
    return [
        tuple([pair for pair in zip(names, row, strict=True) if pair[1] is not None])
        for row in rows
    ]
