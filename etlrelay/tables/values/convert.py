"""Between Python values and Arrow arrays, with nothing dropped or rounded on the way."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import accumulate, chain
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.core.describe import describe, is_secret
from etlrelay.tables.values.cast import arrays_in, conform, try_cast, whole
from etlrelay.tables.values.constants import booleans, floats, integers, strings
from etlrelay.tables.values.dicts import MAX_DEPTH, Unstorable, to_columns
from etlrelay.tables.values.types import decimal_type, is_bytes, is_list, is_text, plain

_NULL = pa.null()
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# In order, since a bool is an int and a datetime is a date.
_FAMILIES: dict[type, Any] = {
    bool: is_.is_boolean,
    int: is_.is_integer,
    float: is_.is_floating,
    str: is_text,
    bytes: is_bytes,
    Decimal: is_.is_decimal,
    datetime: is_.is_timestamp,
    date: is_.is_date,
    time: is_.is_time,
    timedelta: is_.is_duration,
    UUID: pa.uuid().equals,
    list: is_list,
    Mapping: is_.is_struct,
}
_ALIASES: dict[type, type] = {tuple: list, bytearray: bytes, memoryview: bytes}
_SIMPLE = {bool: pa.bool_(), str: pa.string(), float: pa.float64(), date: pa.date32()}
_WITHOUT_PANDAS: dict[type, Any] = {str: strings, int: integers, float: floats, bool: booleans}
_MICROSECOND = timedelta(microseconds=1)


@cache
def _family(kind: type) -> type:
    families = {**{family: family for family in _FAMILIES}, **_ALIASES}
    return next((family for base, family in families.items() if issubclass(kind, base)), kind)


def to_python(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if "time64[ns]" in str(column.type):
        _refuse_nanoseconds_of_day(whole(column))
    if not is_.is_timestamp(column.type):
        return column.to_pylist()  # type: ignore[no-any-return]
    # Arrow takes microseconds for each zoned value, and timestamps often repeat.
    encoded = whole(column).dictionary_encode(null_encoding="encode")
    coarse = try_cast(encoded.dictionary, pa.timestamp("us", column.type.tz))
    if coarse is not None and column.type.tz == "UTC":
        counts = coarse.view(pa.int64()).to_pylist()
        distinct = [None if n is None else EPOCH + timedelta(0, 0, n) for n in counts]
    else:
        distinct = (encoded.dictionary if coarse is None else coarse).to_pylist()
    return list(map(distinct.__getitem__, encoded.indices.to_pylist()))


def _refuse_nanoseconds_of_day(column: pa.Array) -> None:
    """Arrow would cut them off, since not even pandas has a type for them."""
    for array in arrays_in(column):
        if array.type == pa.time64("ns") and try_cast(array, pa.time64("us")) is None:
            raise ValueError(
                "a time of day has nanoseconds, which Python's times cannot hold. "
                "Cast its column to str first, or Drop it."
            )


def to_table(rows: Sequence[Mapping[str, Any]], schema: pa.Schema | None = None) -> pa.Table:
    return table_of(to_columns(rows), len(rows), schema)


def table_of(columns: dict[str, list[Any]], size: int, schema: pa.Schema | None) -> pa.Table:
    if size and not columns and not schema:
        raise ValueError("rows with no keys cannot make a table; pass schema= to give it columns")
    if schema is None:
        return pa.table({name: to_column(values, name) for name, values in columns.items()})
    declared = dict(zip(schema.names, schema.types, strict=True))
    absent: dict[str, list[Any]] = {name: [None] * size for name in declared}
    arrays = {
        name: to_column(values, name, declared.get(name, _NULL))
        for name, values in (absent | columns).items()
    }
    return conform(pa.table(arrays), schema)


def to_column(values: Sequence[Any], name: str, like: pa.DataType = _NULL) -> Any:
    """`values` as an array: of type `like` if they are of its kind and fit, else as they need."""
    try:
        return to_array(values, like)
    except Unstorable as error:
        reason = "no one type holds its values, which may be secrets" if is_secret(name) else error
        raise ValueError(f"column {name!r}: {reason}. Convert the values to one type.") from None


def to_scalar(value: Any) -> pa.Scalar:
    """A constant. The usual kinds are built without `pa.array`, which imports pandas."""
    if type(value) is date:
        return integers([(value - EPOCH.date()).days]).cast(pa.int32()).view(pa.date32())[0]
    if type(value) is timedelta and abs(value // _MICROSECOND) < 2**63:
        return integers([value // _MICROSECOND]).view(pa.duration("us"))[0]
    if type(value) is datetime:
        zone = value.tzinfo and pa.lib.tzinfo_to_string(value.tzinfo)
        since = (value if zone else value.replace(tzinfo=UTC)) - EPOCH
        return integers([since // _MICROSECOND]).view(pa.timestamp("us", zone))[0]
    return value if isinstance(value, pa.Scalar) else to_column([value], "a constant")[0]


def to_array(values: Sequence[Any], like: pa.DataType = _NULL, depth: int = 0) -> Any:
    kinds = set(map(type, values))
    families = set(map(_family, kinds)) - {NoneType}
    if not families:
        return pa.nulls(len(values), like)
    if depth > MAX_DEPTH:
        raise Unstorable(f"it is nested more than {MAX_DEPTH} levels deep")
    if any(family.__module__ == "numpy" for family in families):
        return to_array(list(map(_from_numpy, values)), like, depth + 1)
    if any(family.__name__ == "NAType" for family in families):  # pandas' NA
        known = [None if type(value).__name__ == "NAType" else value for value in values]
        return to_array(known, like, depth)
    if is_.is_map(like) and families <= {list, Mapping}:
        with suppress(Unstorable):
            return _maps(values, like, depth)
    if families == {list}:
        return _lists(values, like, depth)
    if families == {Mapping}:
        return _structs(values, like, depth)
    try:
        array = _without_nulls(values, kinds)
        array = _flat(values, families, like) if array is None else array
    except (OverflowError, UnicodeError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise Unstorable(str(error)) from None
    stored = like.storage_type if isinstance(like, pa.JsonType) else plain(like)
    if any(test(array.type) and test(stored) for test in _FAMILIES.values()):
        return _as(array, like)
    return array


def _as(array: Any, like: pa.DataType) -> Any:
    fitted = try_cast(array, like)
    return array if fitted is None else fitted


def _from_numpy(value: Any) -> Any:
    if type(value).__module__ != "numpy":
        return value
    if value.dtype.kind in "mM":  # `tolist` would turn nanoseconds into a bare integer
        return pa.array(value).to_pylist() if value.ndim else pa.array([value])[0].as_py()
    return value.tolist()


def _without_nulls(values: Sequence[Any], kinds: set[type]) -> pa.Array | None:
    build = _WITHOUT_PANDAS.get(next(iter(kinds))) if len(kinds) == 1 else None
    with suppress(OverflowError):
        return None if build is None else build(values)
    return None


def _flat(values: Sequence[Any], families: set[type], like: pa.DataType) -> Any:
    if len(families) == 1 and (kind := _SIMPLE.get(next(iter(families)))) is not None:
        return pa.array(values, kind)
    if families <= {int, float, Decimal}:
        if Decimal not in families:
            with suppress(OverflowError, pa.ArrowInvalid):
                return pa.array(values, pa.float64() if float in families else pa.int64())
        decimals = to_decimals(values)
        return _as(decimals, like) if is_.is_integer(like) and families == {int} else decimals
    if families == {date, datetime}:
        values = [
            v if isinstance(v, datetime | None) else datetime.combine(v, time()) for v in values
        ]
        families = {datetime}
    present = [value for value in values if value is not None]
    first = present[0]
    if len(families) > 1:
        kin = {int, float, Decimal} if type(first) in (int, float, Decimal) else {type(first)}
        other = next(value for value in present if type(value) not in kin)
        raise Unstorable(f"it holds both {describe(first)} and {describe(other)}")
    if not families <= _FAMILIES.keys():
        raise Unstorable(f"a table cannot hold the {type(first).__name__} {describe(first)}")
    if families == {time} and any(value.tzinfo for value in present):
        raise Unstorable("a time of day cannot keep its time zone")
    if families == {datetime}:
        return _timestamps(values, present)
    if families == {timedelta} and any(getattr(value, "nanoseconds", 0) for value in present):
        return pa.array(values, pa.duration("ns"))
    if families == {UUID}:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    return pa.array(values)


def as_printed(value: Any) -> Any:
    """A float as the decimal that it prints as, so that 0.1 is 0.1. Other values are unchanged."""
    return Decimal(repr(float(value))) if isinstance(value, float) else value


def to_decimals(values: Sequence[Any]) -> pa.Array:
    exact = [value if value is None else Decimal(as_printed(value)) for value in values]
    whole_digits = scale = 0
    kind = None
    for number in exact:
        if number is None:
            continue
        if not number.is_finite():
            raise Unstorable(f"a decimal column cannot hold {number}")
        needs = number.adjusted() + 1, -int(number.as_tuple().exponent)
        if kind is None or needs[0] > whole_digits or needs[1] > scale:
            whole_digits, scale = max(whole_digits, needs[0]), max(scale, needs[1])
            if (kind := decimal_type(whole_digits, scale)) is None:
                raise Unstorable(f"with {number} it needs more than 76 digits")
    if kind is not None and len(exact) == 1:  # a constant, which need not import pandas
        return strings([f"{exact[0]:f}"]).cast(kind)
    return pa.array(exact, kind)


def _timestamps(values: Sequence[Any], present: Sequence[datetime]) -> pa.Array:
    if any(value != value for value in present):  # pandas' NaT
        return to_array([value if value == value else None for value in values])
    zones = {value.tzinfo for value in present}
    if None in zones and len(zones) > 1:
        raise Unstorable("it holds times both with and without a time zone")
    zone = None
    if None not in zones:
        zone = pa.lib.tzinfo_to_string(zones.pop()) if len(zones) == 1 else "UTC"
        # Arrow ignores offsets once PYARROW_IGNORE_TIMEZONE is set, as importing pandera does.
        values = [value and value.astimezone(UTC) for value in values]
    unit = "ns" if any(getattr(value, "nanosecond", 0) for value in present) else "us"
    return pa.array(values, pa.timestamp(unit, zone))


def _nulls_in(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _lists(values: Sequence[Any], like: pa.DataType, depth: int) -> pa.Array:
    offsets = pa.array(accumulate((len(v or ()) for v in values), initial=0), pa.int32())
    elements = list(chain.from_iterable(filter(None, values)))
    inner = to_array(elements, like.value_type if is_list(like) else _NULL, depth + 1)
    array = pa.ListArray.from_arrays(offsets, whole(inner), mask=_nulls_in(values))
    return _as(array, like) if is_list(like) and inner.type == like.value_type else array


def _structs(values: Sequence[Any], like: pa.DataType, depth: int) -> pa.Array:
    known = {field.name: field.type for field in like} if is_.is_struct(like) else {}
    children = {
        key: whole(to_array(column, known.get(key, _NULL), depth + 1))
        for key, column in to_columns([value or {} for value in values]).items()
    }
    if not children:
        return pa.array(values, pa.struct([]))
    array = pa.StructArray.from_arrays(children.values(), children, mask=_nulls_in(values))
    same = {key: child.type for key, child in children.items()} == known
    return _as(array, like) if same else array


def _maps(values: Sequence[Any], like: pa.DataType, depth: int) -> pa.Array:
    pairs = [list(v.items()) if isinstance(v, Mapping) else v for v in values]
    if not all(isinstance(p, tuple | list) and len(p) == 2 for v in pairs for p in v or ()):
        raise Unstorable("a map holds pairs")
    keys = _lists([v and [p[0] for p in v] for v in pairs], pa.list_(like.key_type), depth)
    items = _lists([v and [p[1] for p in v] for v in pairs], pa.list_(like.item_type), depth)
    return pa.MapArray.from_arrays(keys.offsets, keys.values, items.values, mask=_nulls_in(values))
