"""Which row groups of a Parquet file could meet some conditions, going by their statistics.

Wherever there is doubt, including doubt that the comparison is allowed, a group is kept.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types as is_

from etlrelay.core.contracts import Condition
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import is_text, plain

_EPOCH = datetime(1970, 1, 1)
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_TICKS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in nanoseconds
# None is strict, since a time is rounded down to the unit of its column.
_LOOSELY = {
    "<": pc.less_equal,
    "<=": pc.less_equal,
    "==": pc.equal,
    ">=": pc.greater_equal,
    ">": pc.greater_equal,
}
_INT64 = 2**63
_EXACT_IN_A_FLOAT = 2**53
_DECIMAL_DIGITS = 38


def each_group_may_match(
    metadata: pq.FileMetaData, schema: pa.Schema, conditions: Sequence[Condition]
) -> Iterator[bool]:
    """For each row group, False if none of its rows can meet all of `conditions`."""
    columns = enumerate(metadata.schema if conditions else ())
    names = set(schema.names)
    flat = {c.name: index for index, c in columns if c.path == c.name and c.name in names}
    tests = [
        (flat[each.column], plain(schema.field(each.column).type), each)
        for each in conditions
        if each.column in flat
    ]
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield all(_may_match(group.column(index), *test) for index, *test in tests)


def rows_needed(
    rows: int,
    read: Callable[[str], pa.ChunkedArray],
    schema: pa.Schema,
    conditions: Sequence[Condition],
) -> int:
    """How many of a group's first `rows` hold all its matches, going by integers and times."""
    names = set(schema.names)
    for each in conditions:
        if each.column not in names or each.operator not in _LOOSELY:
            continue
        kind = schema.field(each.column).type
        is_whole = is_.is_signed_integer(kind) or is_.is_date32(kind) or is_.is_timestamp(kind)
        if rows and is_whole and (value := _comparable(each.value, kind)) is not None:
            limit = integer(value // _TICKS[kind.unit] if is_.is_timestamp(kind) else value)
            numbers = read(each.column)[:rows].cast(f"int{kind.bit_width}")
            matches = pc.indices_nonzero(_LOOSELY[each.operator](numbers, limit))
            rows = matches[-1].as_py() + 1 if len(matches) else 0
    return rows


def _may_match(chunk: pq.ColumnChunkMetaData, kind: pa.DataType, condition: Condition) -> bool:
    statistics, operator = chunk.statistics, condition.operator
    if statistics is None or is_.is_nested(kind):
        return True
    nulls = statistics.null_count if statistics.has_null_count else None
    if operator == "is null":
        return nulls != 0
    if operator == "is not null":
        return bool(nulls != chunk.num_values)
    constants = condition.value if operator == "in" else (condition.value,)
    values = [_comparable(constant, kind) for constant in constants]
    if None in values or (operator == "!=" and (nulls != 0 or is_.is_floating(kind))):
        return True  # statistics leave out NaN, which is unequal to everything
    if nulls == chunk.num_values:
        return False
    if (bounds := _bounds(statistics, kind)) is None:
        return True
    return any(_may_hold(*bounds, operator, value) for value in values)


def _may_hold(least: Any, greatest: Any, operator: str, value: Any) -> bool:
    outcomes = {
        "<": least < value,
        "<=": least <= value,
        ">": greatest > value,
        ">=": greatest >= value,
        "!=": not least == value == greatest,
    }
    return bool(outcomes.get(operator, least <= value <= greatest))


def _comparable(value: Any, kind: pa.DataType) -> Any:
    """`value` in the terms of `_bounds`, or None unless it surely compares with the column."""
    sort = type(value)
    if is_.is_integer(kind) and sort is int:
        return value if (0 if kind == pa.uint64() else -_INT64) <= value < _INT64 else None
    if kind == pa.float64() and sort in (int, float):
        is_exact = value == value if sort is float else abs(value) <= _EXACT_IN_A_FLOAT
        return value if is_exact else None
    if is_.is_decimal(kind) and sort in (int, Decimal) and (exact := Decimal(value)).is_finite():
        scale = max(kind.scale, -int(exact.as_tuple().exponent))
        whole_digits = max(kind.precision - kind.scale, exact.adjusted() + 1)
        return exact if whole_digits + scale <= _DECIMAL_DIGITS else None
    if is_text(kind) and sort is str:
        encoded = value.encode(errors="replace")
        return encoded if encoded.decode() == value else None
    if is_.is_boolean(kind) and sort is bool:
        return value
    if is_.is_date32(kind) and sort is date:
        return (value - _EPOCH.date()).days
    if is_.is_timestamp(kind) and sort is datetime and bool(kind.tz) == bool(value.tzinfo):
        since = value - (_EPOCH.replace(tzinfo=UTC) if kind.tz else _EPOCH)
        nanoseconds = since // timedelta(microseconds=1) * 1000
        return nanoseconds if abs(nanoseconds) < _INT64 else None
    return None


def _bounds(statistics: pq.Statistics, kind: pa.DataType) -> tuple[Any, Any] | None:
    """Values that none in the group lie outside. Text is bytes, since it may be cut short."""
    if not statistics.has_min_max or statistics.physical_type == "INT96":
        return None
    least, greatest = statistics.min_raw, statistics.max_raw
    if is_.is_decimal(kind):
        least, greatest = (_decimal(raw, kind.scale) for raw in (least, greatest))
    elif is_.is_timestamp(kind):
        if (unit := json.loads(statistics.logical_type.to_json()).get("timeUnit")) is None:
            return None
        least, greatest = least * _NANOSECONDS[unit], greatest * _NANOSECONDS[unit]
    elif is_.is_unsigned_integer(kind) and min(least, greatest) < 0:  # the top bit is set
        return None
    return (least, greatest) if least <= greatest else None  # which is not so of NaN


def _decimal(raw: int | bytes, scale: int) -> Decimal:
    digits = raw if isinstance(raw, int) else int.from_bytes(raw, signed=True)
    return Decimal(f"{digits}e{-scale}")
