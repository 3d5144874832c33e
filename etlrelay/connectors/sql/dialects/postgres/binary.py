"""Rows in the binary format of COPY, which the server need not parse.

It has no types: the server takes any eight bytes for a `bigint`. So a column comes here only in the
Arrow type that stands for its own, and `is_for` says which that is.
"""

from array import array
from collections.abc import Iterator
from datetime import date
from sys import byteorder
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.connectors.sql.values import MICROSECONDS_A_DAY
from etlrelay.formats.text.render import TEXT, characters
from etlrelay.tables.values.cast import try_cast

_START, _END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_BYTES = pa.large_binary()
_OIDS = {
    pa.bool_(): {16},
    pa.int16(): {21},
    pa.int32(): {23},
    pa.int64(): {20},
    pa.uint32(): {26},
    pa.float32(): {700},
    pa.float64(): {701},
    pa.date32(): {1082},
    pa.time64("us"): {1083},
    pa.timestamp("us"): {1114},
    pa.timestamp("us", "UTC"): {1184},
    pa.uuid(): {2950},
    pa.string(): {25, 114, 1042, 1043},  # text that is stored as it is
    _BYTES: {17},
}
_NUMERIC = 1700
_UNIX_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY, _ITS_EPOCH = (
    (day - _UNIX_EPOCH).days for day in (date.min, date.max, date(2000, 1, 1))
)
_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_BASE, _BASE_DIGITS, _NEGATIVE = 10_000, 4, 0x4000  # of a numeric


def is_for(kind: pa.DataType, oid: object) -> bool:
    """True if the bytes of such values mean the same to the server's type `oid`."""
    return is_.is_null(kind) or oid in ({_NUMERIC} if is_.is_decimal(kind) else _OIDS[kind])


def is_sure_of(values: pa.Array) -> bool:
    """False if the server might treat one of these otherwise than it treats its text."""
    kind = values.type
    if is_.is_floating(kind):
        return not pc.is_nan(values).true_count  # whose sign and payload text leaves out
    if is_.is_decimal(kind):
        units = _units(values) if is_.is_decimal128(kind) and 0 <= kind.scale <= 38 else None
        return units is not None and _is_within(units, 1 - 2**63, 2**63)
    if is_.is_date(kind):
        return _is_within(values.view(pa.int32()), _FIRST_DAY, _LAST_DAY + 1)
    if is_.is_temporal(kind):
        days = (0, 1) if is_.is_time(kind) else (_FIRST_DAY, _LAST_DAY + 1)
        return _is_within(values.view(pa.int64()), *(day * MICROSECONDS_A_DAY for day in days))
    return kind in _OIDS


def _is_within(numbers: pa.Array, start: int, stop: int) -> bool:
    ends = pc.min_max(numbers).as_py().values()
    return all(end is None or start <= end < stop for end in ends)


def _units(decimals: pa.Array) -> pa.Array | None:
    """How many of its last place each has."""
    return try_cast(decimals.view(pa.decimal128(decimals.type.precision)), pa.int64())


def can_write(rows: pa.Table) -> bool:
    """False if a column is text for the server to parse."""
    return TEXT not in rows.schema.types


def blocks(rows: pa.Table, size: int) -> Iterator[Any]:
    """All that one COPY sends, `size` rows at a time."""
    yield _START
    yield from map(_tuples, rows.to_batches(size))
    yield _END


def _tuples(rows: pa.RecordBatch) -> pa.Buffer:
    """Each row is its number of values, then each value's length, -1 for null, and its bytes."""
    pieces = [_constant(rows.num_columns, 2)]
    for column in rows.columns:
        pieces += _field(column)
    nothing = pa.scalar(b"", _BYTES)
    joined = pc.binary_join_element_wise(*pieces, nothing, null_handling="replace")
    return characters(joined.view(TEXT))


def _field(column: pa.Array) -> list[Any]:
    if column.null_count == len(column):
        return [pa.repeat(_constant(-1, 4), len(column))]
    if column.type in (pa.string(), _BYTES):
        lengths = pc.binary_length(column).cast(pa.int32()).fill_null(-1)
        return [_big_endian(lengths), column.cast(_BYTES)]
    if column.type == pa.uuid():
        size, parts = 16, [column.storage.cast(_BYTES)]
    else:
        numbers = list(_numeric(column)) if is_.is_decimal(column.type) else [_number(column)]
        size, parts = sum(each.type.byte_width for each in numbers), [*map(_big_endian, numbers)]
    if not column.null_count:
        return [_constant(size, 4), *parts]
    return [_big_endian(pc.if_else(column.is_valid(), size, -1).cast(pa.int32())), *parts]


def _number(column: pa.Array) -> pa.Array:
    if is_.is_date(column.type):
        return pc.subtract(column.view(pa.int32()), pa.scalar(_ITS_EPOCH, pa.int32()))
    if is_.is_timestamp(column.type):
        return pc.subtract(column.view(pa.int64()), _ITS_EPOCH * MICROSECONDS_A_DAY)
    return column.cast(pa.int8()) if is_.is_boolean(column.type) else column


def _numeric(decimals: pa.Array) -> Iterator[pa.Array]:
    """How many digits, the first one's power, the sign, the scale, and the digits, to base 10,000.

    Every value gets as many digits as the largest. The server drops the zeros at both ends.
    """
    scale, units = decimals.type.scale, _units(decimals)
    padding = -scale % _BASE_DIGITS  # the point falls between two digits
    rest, base = pc.abs(units), _BASE // 10**padding
    digits: list[pa.Array] = []
    while not digits or pc.max(rest).as_py():
        higher = pc.divide(rest, base)
        digits.append(pc.multiply(pc.subtract(rest, pc.multiply(higher, base)), _BASE // base))
        rest, base = higher, _BASE
    power = len(digits) - 1 - (scale + padding) // _BASE_DIGITS
    sign = pc.if_else(pc.less(units, 0), _NEGATIVE, 0)
    head = pc.add(pc.multiply(sign, 1 << 16), (len(digits) << 48) + (power % 2**16 << 32) + scale)
    yield head
    yield from (digit.cast(pa.int16()) for digit in reversed(digits))


def _constant(number: int, size: int) -> pa.Scalar:
    return pa.scalar(number.to_bytes(size, "big", signed=True), _BYTES)


def _big_endian(numbers: pa.Array) -> pa.Array:
    """The bytes of each number, or null."""
    size, count = numbers.type.byte_width, len(numbers)
    swapped = array(_CODES[size])
    swapped.frombytes(numbers.buffers()[1].slice(numbers.offset * size, count * size))
    if byteorder == "little":
        swapped.byteswap()
    # Negating makes a bitmap that starts at the first row, even of a slice.
    is_valid = pc.invert(numbers.is_null()).buffers()[1] if numbers.null_count else None
    offsets = pa.arange(0, (count + 1) * size, size).buffers()[1]
    return pa.Array.from_buffers(_BYTES, count, [is_valid, offsets, pa.py_buffer(swapped)])
