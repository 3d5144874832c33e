"""When two values of a table are the same."""

from datetime import date, datetime, time
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables.values.convert import EPOCH, to_python
from etlrelay.tables.values.types import is_text, plain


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
    return value if value == value else float


def comparable_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    kind = plain(column.type)
    values = to_python(column)
    simple = is_text(kind) or is_.is_integer(kind)
    return values if simple else list(map(comparable, values))
