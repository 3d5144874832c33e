"""Casts that change no value. Arrow's "safe" casts still round floats, and drop times and keys."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe, is_secret, masked
from etlrelay.tables.values.constants import FALSE, integer, integers, large_text, strings
from etlrelay.tables.values.search import failures
from etlrelay.tables.values.types import is_list, is_number, is_text, spell

# Any text of this many digits survives a trip through a float.
FLOAT_DIGITS = 15

_FAILURES = (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def fits_float(text: str) -> bool:
    """True if the float nearest to `text` prints as the same number.

    >>> fits_float("0.1"), fits_float("9007199254740993")
    (True, False)
    """
    exact = Decimal(text)
    return not exact.is_finite() or Decimal(repr(float(text))) == exact


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_entries(array: pa.Array) -> pa.Array:
    """A map array as lists of key and value structs."""
    return array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))


def relist(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """A list array with `change` applied to all its elements."""
    ends = pc.cumulative_sum(pc.coalesce(pc.list_value_length(array), integer(0)))
    offsets = pa.concat_arrays([integers([0]), ends]).cast(pa.int32())
    return pa.ListArray.from_arrays(offsets, change(array.flatten()), mask=array.is_null())


def cast_column(column: Any, target: pa.DataType, name: str | None = None) -> Any:
    """`column` as `target`, or a `ValueError` that names the first value that would change."""
    try:
        return cast(column, target)
    except _FAILURES as error:
        reason: object = error
    found = failures(lambda start, stop: cast(column[start:stop], target), len(column), _FAILURES)
    row, reason = next(found, (None, reason))
    value = "a value"
    if is_secret(name):
        reason = "it is not shown, as it may be a secret"
    elif row is not None:  # or else only the rows together fail
        with suppress(OverflowError, ValueError):  # beyond Python's own times
            value = f"the value {describe(column[row].as_py())}"
    where = "" if name is None else f"column {name!r}: "
    raise ValueError(
        f"{where}{value} cannot go from {spell(column.type)} to {spell(target)} "
        f"unchanged ({masked(str(reason))}). "
        "Choose a type that holds it, or change the value first."
    )


def try_cast(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        return cast(array, target)
    except _FAILURES:
        return None


def cast(array: Any, target: pa.DataType) -> Any:
    kind = array.type
    if kind == target:
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([cast(chunk, target) for chunk in array.chunks], target)
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if is_.is_dictionary(kind):
        return cast(array.dictionary_decode(), target)
    if is_.is_dictionary(target):
        return cast(array, target.value_type).dictionary_encode().cast(target)
    if kind == pa.uuid() and is_text(target):
        return pa.array([value and str(value) for value in array.to_pylist()], target)
    if is_text(kind) and target == pa.uuid():
        return pa.array([t if t is None else UUID(t).bytes for t in array.to_pylist()], target)
    if is_.is_interval(kind) and is_.is_duration(target):
        return _elapsed(array, target)
    if isinstance(kind, pa.BaseExtensionType):
        return cast(array.storage, target)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, cast(array, target.storage_type))
    if is_list(kind) and is_list(target):
        return _cast_list(array, target)
    if is_.is_map(kind) and is_.is_map(target):
        entries = relist(as_entries(array), lambda values: values)
        keys, items = map(cast, entries.values.flatten(), (target.key_type, target.item_type))
        return pa.MapArray.from_arrays(entries.offsets, keys, items, target, mask=array.is_null())
    if kind == pa.struct([]) and is_.is_map(target):
        return pa.array([[] if valid else None for valid in array.is_valid().to_pylist()], target)
    if is_.is_struct(kind) and is_.is_struct(target):
        return _cast_struct(array, target)
    return _cast_flat(array, target)


def arrays_in(array: pa.Array) -> Iterator[pa.Array]:
    """`array`, and the arrays inside it at any depth."""
    yield array
    if is_.is_map(array.type):
        yield from arrays_in(as_entries(array))
    elif is_list(array.type):
        yield from arrays_in(array.flatten())
    elif is_.is_struct(array.type):
        for child in array.flatten():
            yield from arrays_in(child)


def interval_parts(intervals: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """The months, the days and the nanoseconds of each."""
    raw = intervals.view(pa.binary(16))

    def part(start: int, stop: int, kind: pa.DataType) -> pa.Array:
        return pc.binary_slice(raw, start, stop).cast(pa.binary(stop - start)).view(kind)

    return part(0, 4, pa.int32()), part(4, 8, pa.int32()), part(8, 16, pa.int64())


def _elapsed(intervals: pa.Array, target: pa.DataType) -> pa.Array:
    months, days, nanoseconds = interval_parts(intervals)
    if months.cast(pa.bool_()).true_count:
        raise ValueError("a month has no fixed length")
    seconds = pc.multiply(days, integer(86_400)).view(pa.duration("s"))
    return pc.add_checked(seconds.cast(target), nanoseconds.view(pa.duration("ns")).cast(target))


def _cast_list(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow's own cast between kinds of list gives an invalid array for lists of nulls inside."""
    lists, mask = relist(array, lambda values: cast(values, target.value_type)), array.is_null()
    if is_.is_fixed_size_list(target) and target.list_size:
        places = relist(lists, lambda values: pa.arange(0, len(values)))
        padded = lists.values.take(places.cast(pa.list_(pa.int64(), target.list_size)).values)
        return pa.FixedSizeListArray.from_arrays(padded, type=target, mask=mask)
    if is_.is_list(target) or is_.is_large_list(target):
        kind = pa.ListArray if is_.is_list(target) else pa.LargeListArray
        return kind.from_arrays(lists.offsets, lists.values, type=target, mask=mask)
    return lists.cast(target)


def _cast_struct(array: pa.Array, target: pa.DataType) -> pa.Array:
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    if lost := children.keys() - set(target.names):
        raise ValueError(f"the key {min(lost)!r} would be lost")
    parts = [cast(children.get(f.name, pa.nulls(len(array))), f.type) for f in target]
    return pa.StructArray.from_arrays(parts, fields=list(target), mask=array.is_null())


def _cast_flat(array: pa.Array, target: pa.DataType) -> pa.Array:
    kind = array.type
    if is_text(target):
        if is_.is_floating(kind):
            return _as_python_prints(array).cast(target)
        text = array.cast(target)
        return in_range(text) if is_.is_temporal(kind) else text
    if is_number(kind) and is_.is_temporal(target) and not is_.is_duration(target):
        raise ValueError(
            "a number does not say what it counts; for seconds since 1970, use "
            "col(name) * timedelta(seconds=1) + datetime(1970, 1, 1, tzinfo=UTC)"
        )
    if is_.is_decimal(target) and not is_.is_boolean(kind):
        return _to_decimal(array, target)
    if is_text(kind):
        return _parse(array.cast(pa.large_string()), target)
    if is_.is_decimal(kind) and is_.is_floating(target):
        return cast(_parse(array.cast(pa.string()), pa.float64()), target)
    if is_.is_timestamp(kind) and is_.is_timestamp(target) and bool(kind.tz) != bool(target.tz):
        raise ValueError("one has a time zone, as in pa.timestamp('us', 'UTC'), and one has none")
    result = array.cast(target, safe=not is_.is_floating(target))
    if is_.is_decimal(kind):
        return result  # Arrow's own checks are exact here
    same = pc.equal(result.cast(kind), array)
    if is_.is_floating(kind) and is_.is_floating(target):
        same = pc.or_(same, pc.is_nan(array))
    if same.false_count:
        raise ValueError("part of it would be lost")
    return result


def _as_python_prints(numbers: pa.Array) -> pa.Array:
    """Arrow has the same digits, but writes 1.0 as 1, and uses exponents in other ranges."""
    text = pc.replace_substring_regex(numbers.cast(pa.string()), r"^(-?\d+)$", r"\1.0")
    odd = pc.coalesce(pc.match_substring_regex(text, r"e|^-?(0\.0000|\d{17})"), FALSE)
    if not odd.true_count:
        return text
    respelled = strings([repr(float(each)) for each in text.filter(odd).to_pylist()])
    return pc.replace_with_mask(text, odd, respelled.cast(text.type))


def in_range(moments: pa.Array) -> pa.Array:
    """Dates or times as text, unless Arrow has written "<value out of range: ...>" for one."""
    if pc.starts_with(moments, "<").true_count:
        raise ValueError(
            "a date or time is too far off to be written as text; "
            "Cast a time to int, or a date to pa.int32()"
        )
    return moments


def _to_decimal(array: pa.Array, target: pa.DataType) -> pa.Array:
    result = (array if is_.is_decimal(array.type) else array.cast(pa.string())).cast(target)
    # Arrow lets a number that is far too large wrap around.
    before, after = (each.cast(pa.float64(), safe=False) for each in (array, result))
    if pc.greater(
        pc.abs(pc.subtract(before, after)), pc.divide(pc.abs(before), integer(100))
    ).true_count:
        raise ValueError("it is too large")
    return result


def _parse(text: pa.Array, target: pa.DataType) -> pa.Array:
    if is_.is_time(target):
        day = large_text("1970-01-01"), text, large_text("T")
        return pc.binary_join_element_wise(*day).cast(pa.timestamp("ns")).cast(target)
    if is_.is_integer(target) and pc.match_substring(text, "x", ignore_case=True).true_count:
        raise ValueError("it is not a decimal number")
    result = text.cast(target)
    if is_.is_floating(target):
        doubtful = text.filter(pc.not_equal(result.cast(text.type), text)).unique()
        printed = doubtful.cast(target).cast(pa.string())
        for before, after in zip(doubtful.to_pylist(), printed.to_pylist(), strict=True):
            if after != "nan" and Decimal(before) != Decimal(after):
                raise ValueError("it would be rounded")
    return result


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with the columns of `schema`, matched by name. Absent columns become null."""
    if table.schema.equals(schema):
        return table
    allowed = set(schema.names)
    if extra := [name for name in table.column_names if name not in allowed]:
        raise ValueError(
            f"column {extra[0]!r} is not in the schema, and would be lost. "
            f"Add it to schema=, or remove it with Drop({extra[0]!r})."
        )
    present = dict(zip(table.column_names, table.columns, strict=True))
    nothing = pa.nulls(len(table))
    columns = [cast_column(present.get(f.name, nothing), f.type, f.name) for f in schema]
    for field, column in zip(schema, columns, strict=True):
        if column.null_count and not field.nullable:
            raise ValueError(f"column {field.name!r} has a null, which its schema does not allow")
    return pa.table(columns, schema=schema)


def stack(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """Tables as one, each conformed to `schema`, without a step for each column that one lacks."""
    if len(tables) == 1 or all(table.schema.equals(schema) for table in tables):
        return pa.concat_tables(conform(table, schema) for table in tables)
    pieces: dict[str, list[pa.Array]] = defaultdict(list)
    kinds = dict(zip(schema.names, schema.types, strict=True))
    filled, start = Counter[str](), 0
    for table in tables:
        for name, column in zip(table.column_names, table.columns, strict=True):
            gap = [pa.nulls(start - filled[name], kinds[name])] if start > filled[name] else []
            pieces[name] += gap + cast_column(column, kinds[name], name).chunks
            filled[name] = start + len(table)
        start += len(table)
    columns = [
        pa.chunked_array([*pieces[name], pa.nulls(start - filled[name], kind)])
        for name, kind in kinds.items()
    ]
    return pa.table(columns, schema=schema).combine_chunks()
