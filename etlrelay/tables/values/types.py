"""Column types: how users spell them, and how one may widen into another."""

from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date, datetime
from typing import Any, TypeAlias

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.describe import describe, describe_call
from etlrelay.core.errors import did_you_mean

TypeLike: TypeAlias = pa.DataType | type
SchemaLike: TypeAlias = pa.Schema | Mapping[str, TypeLike]

_PYTHON_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}
_UNITS = ["s", "ms", "us", "ns"]
_INT_DIGITS = 20


class UnknownColumn(KeyError, ValueError):
    __str__ = ValueError.__str__  # KeyError would wrap the message in quotes


def require_columns(wanted: Iterable[str], names: Sequence[str], hint: str = "") -> None:
    present = set(names)
    for name in wanted:
        if name not in present:
            raise no_column(name, names, hint)


def no_column(name: str, names: Sequence[str], hint: str = "") -> UnknownColumn:
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UnknownColumn(
        f"there is no column {name!r}.{did_you_mean(name, names)} "
        f"{hint}The columns are: {listed or '(none)'}"
    )


def require_names(step: str, names: Iterable[object]) -> tuple[str, ...]:
    checked = []
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"{step} takes column names, each as text, not {describe(name)}. "
                + _names_in_place_of(step, name)
            )
        checked.append(name)
    for name in duplicates_everseen(checked):
        raise ValueError(f"{step} names {name!r} twice")
    return tuple(checked)


def _names_in_place_of(step: str, mistake: object) -> str:
    if isinstance(mistake, list | tuple | Set) and step[0].isupper() and step.isidentifier():
        return f"Write {describe_call(step, tuple(mistake)[:5], {})}, or {step}(*names) for a list."
    if hasattr(mistake, "operands") or callable(mistake):
        return "Write the bare name, and compute any new column first, with Derive(name=...)."
    return "Write each in quotes."


def to_type(spec: object) -> pa.DataType:
    if isinstance(spec, pa.DataType):
        return spec
    if isinstance(spec, type) and spec in _PYTHON_TYPES:
        return _PYTHON_TYPES[spec]
    is_quoted = isinstance(spec, str) and spec in (kind.__name__ for kind in _PYTHON_TYPES)
    unquoted = f"Write {spec} without quotes. " if is_quoted else ""
    raise TypeError(
        f"{describe(spec)} is not a column type. {unquoted}"
        "Use int, float, str, bool, date, datetime or an Arrow type such as pa.decimal128(12, 2)."
    )


def to_schema(spec: SchemaLike) -> pa.Schema:
    if isinstance(spec, pa.Schema):
        return spec
    if not isinstance(spec, Mapping):
        raise TypeError(f"expected {{column: type}} or an Arrow schema, not {describe(spec)}")
    return pa.schema({name: to_type(spec[name]) for name in require_names("a schema", spec)})


def optional_schema(spec: SchemaLike | None) -> pa.Schema | None:
    return None if spec is None else to_schema(spec)


def spell(kind: pa.DataType) -> str:
    """`kind` as a user would write it."""
    if kind == pa.float32():  # which Arrow calls float
        return "float32"
    return next((py.__name__ for py, arrow in _PYTHON_TYPES.items() if arrow == kind), str(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(is_.is_string(kind) or is_.is_large_string(kind) or is_.is_string_view(kind))


def is_bytes(kind: pa.DataType) -> bool:
    tests = (is_.is_binary, is_.is_large_binary, is_.is_binary_view, is_.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_list(kind: pa.DataType) -> bool:
    return bool(is_.is_list(kind) or is_.is_large_list(kind) or is_.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(is_.is_integer(kind) or is_.is_floating(kind) or is_.is_decimal(kind))


def plain(kind: pa.DataType) -> pa.DataType:
    """The type of the values, without dictionary encoding."""
    return kind.value_type if is_.is_dictionary(kind) else kind


def decimal_type(whole_digits: int, scale: int) -> pa.DataType | None:
    precision = max(whole_digits + scale, 1)
    if precision > 76:
        return None
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def widen(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both, or None if there is none.

    >>> widen(pa.int64(), pa.float64()), widen(pa.int64(), pa.string())
    (DataType(double), None)
    """
    if old == new or is_.is_null(new):
        return old
    if is_.is_null(old):
        return new
    old, new = pair = plain(old), plain(new)
    if old == new:
        return old
    if all(map(is_number, pair)):
        return _widen_number(old, new)
    if all(map(is_text, pair)):
        return pa.large_string()
    if all(map(is_bytes, pair)):
        return pa.large_binary()
    if all(map(is_list, pair)):
        inner = widen(old.value_type, new.value_type)
        large = any(map(is_.is_large_list, pair))
        return None if inner is None else (pa.large_list if large else pa.list_)(inner)
    if all(map(is_.is_struct, pair)):
        fields = {field.name: field.type for field in old}
        fields.update((f.name, widen(fields.get(f.name, pa.null()), f.type)) for f in new)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    return _widen_time(old, new)


def _widen_number(*pair: pa.DataType) -> pa.DataType | None:
    if any(map(is_.is_floating, pair)):
        return None if any(map(is_.is_decimal, pair)) else pa.float64()
    if all(map(is_.is_integer, pair)) and pa.uint64() not in pair:
        return pa.int64()
    digits = [
        (kind.precision - kind.scale, kind.scale) if is_.is_decimal(kind) else (_INT_DIGITS, 0)
        for kind in pair
    ]
    return decimal_type(*map(max, *digits))


def _widen_time(*pair: pa.DataType) -> pa.DataType | None:
    if all(is_.is_timestamp(kind) or is_.is_date(kind) for kind in pair):
        zones = {getattr(kind, "tz", None) for kind in pair}
        if len(zones) > 1 and None in zones:
            return None
        return pa.timestamp(_finest_unit(pair), zones.pop() if len(zones) == 1 else "UTC")
    return pa.duration(_finest_unit(pair)) if all(map(is_.is_duration, pair)) else None


def _finest_unit(kinds: Iterable[Any]) -> str:
    return max((getattr(kind, "unit", "s") for kind in kinds), key=_UNITS.index)


class Widest:
    """The schema that holds all those added, at a cost that follows only each one's own columns.

    `fix` ends the error for a column that cannot widen, with `{name}` for its name.
    """

    def __init__(self, first: pa.Schema, fix: str) -> None:
        self._first, self._last, self._fix = first, first, fix
        self._fields = {field.name: field for field in first}
        self._required = {field.name for field in first if not field.nullable}

    def add(self, new: pa.Schema) -> None:
        if new.equals(self._last):
            return
        self._last = new
        self._required &= {field.name for field in new if not field.nullable}
        for field in new:
            known = self._fields.get(field.name, field)
            if (kind := widen(known.type, field.type)) is None:
                raise ValueError(
                    f"column {field.name!r} was {spell(known.type)}, and is now "
                    f"{spell(field.type)}. {self._fix.replace('{name}', repr(field.name))}"
                )
            self._fields[field.name] = pa.field(field.name, kind)

    def schema(self) -> pa.Schema:
        fields = (f.with_nullable(name not in self._required) for name, f in self._fields.items())
        return pa.schema(fields, self._first.metadata)


def widen_schema(old: pa.Schema, new: pa.Schema, fix: str) -> pa.Schema:
    """`old`, widened to hold `new` too. `fix` is as for `Widest`."""
    if old.equals(new):
        return old
    widest = Widest(old, fix)
    widest.add(new)
    return widest.schema()
