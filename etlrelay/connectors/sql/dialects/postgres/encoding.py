"""Arrow values in a form that a PostgreSQL column will store whole: text, or else typed."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.connectors.sql.dialects.postgres import binary
from etlrelay.connectors.sql.dialects.postgres.decoding import numeric_digits
from etlrelay.connectors.sql.values import (
    MICROSECONDS_A_DAY,
    keeping,
    moments_as_text,
    refuse,
    refuse_as_numbers,
    refuse_type,
    to_clock,
    to_decimal,
    to_json,
    to_stored,
    to_text,
)
from etlrelay.formats.text.render import TEXT, as_text, characters, concat
from etlrelay.tables.values.cast import in_range, relist
from etlrelay.tables.values.types import is_bytes, is_list, is_number, is_text

_SIMPLE = {
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "oid": pa.uint32(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bool": pa.bool_(),
    "date": pa.date32(),
}
_CLOCKS = {
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
# What PostgreSQL prints for values that Arrow cannot parse.
_ITS_OWN = r"^(-?[iI]nfinity|NaN|t|f|24:00:00|\d{5,}-\d\d-.*|.* BC|.*:\d\d[+-]\d\d:\d\d:\d\d)$"
_TEXTS = ("text", "varchar", "bpchar", "citext")
_CHECKED_HERE = (*_SIMPLE, *_CLOCKS, "numeric")
_STORED_AS_SENT = ("text", "varchar", "bpchar", "json")
_LONGEST_STRINGS = 2**31 - 1
# These round or cut their input even with no modifier.
_LOSSY = ("money", "name", "char")


@dataclass(frozen=True)
class Type:
    """A column's type, with any domain resolved."""

    name: str
    modifier: int
    sql: str  # with its modifier
    bare_sql: str
    is_composite: bool
    element: "Type | None" = None

    @property
    def is_text(self) -> bool:
        return self.name in _TEXTS


class Encoder:
    """`ask` runs a query, for what only the server can tell."""

    def __init__(self, ask: Callable[..., Sequence[Any]]) -> None:
        self._ask = ask

    def typed(self, array: pa.Array, name: str, target: Type) -> pa.Array:
        """`encode`, but where binary COPY is sure to do the same, without the step `as_input`."""
        if array.null_count == len(array):
            has_binary = target.name in (*_CHECKED_HERE, *_STORED_AS_SENT, "bytea", "uuid")
            return pa.nulls(len(array), pa.null() if has_binary else TEXT)
        if target.name in _CHECKED_HERE and not is_text(array.type):
            values = _checked(array, name, target)
            is_its_type = target.name != "numeric" or is_.is_decimal(values.type)
            return values if is_its_type and binary.is_sure_of(values) else as_input(values)
        if target.name == "bytea" and is_bytes(array.type):
            return array.cast(pa.large_binary())
        if target.name == "uuid" and array.type == pa.uuid():
            return array
        text = self.encode(array, name, target)
        is_kept = target.name in _STORED_AS_SENT and text.nbytes < _LONGEST_STRINGS
        return text.cast(pa.string()) if is_kept else text

    def encode(self, array: pa.Array, name: str, target: Type) -> pa.Array:
        if array.null_count == len(array):
            return pa.nulls(len(array), TEXT)
        if is_text(array.type):
            array = array.cast(TEXT)
            if b"\0" in characters(array).to_pybytes():
                reason = "has a NUL character, which PostgreSQL cannot store"
                refuse(array, pc.match_substring(array, "\0"), name, reason)
        if target.is_text:
            return to_text(array, name, target.modifier - 4 if target.modifier > 0 else None)
        if target.name in ("json", "jsonb"):
            return to_json(array, name)
        if target.name in _CHECKED_HERE:
            return keeping(array, _ITS_OWN, lambda values: as_input(_checked(values, name, target)))
        if target.name == "bytea":
            return _bytes(array, name)
        if target.element is not None and is_list(array.type):
            return self._arrays(array, name, target.element)
        if target.name == "money":
            return self._money(array, name, target)
        return self._verified(_other(array, name, target), name, target)

    def _arrays(self, lists: pa.Array, name: str, element: Type) -> pa.Array:
        def items(values: pa.Array) -> pa.Array:
            if is_list(values.type) and element.name not in ("json", "jsonb"):
                is_empty = pc.equal(pc.list_value_length(values).fill_null(0), 0)
                refuse(values, is_empty, name, "cannot stand inside a PostgreSQL array")
                return self._arrays(values, name, element)
            text = self.encode(values, name, element)
            escaped = pc.replace_substring_regex(text, r'(["\\])', r"\\\1")
            return concat('"', escaped, '"').fill_null("NULL")

        elements = relist(lists, items).cast(pa.large_list(TEXT))
        return concat("{", pc.binary_join(elements, pa.scalar(",", TEXT)), "}")

    def _money(self, array: pa.Array, name: str, target: Type) -> pa.Array:
        """Its places and its decimal mark depend on the server's locale."""
        [(places, sample)] = self._ask("SELECT scale(0::money::numeric), 1.25::money::text")
        point = re.search(r"1(\D)", sample) if places else None

        def amounts(values: pa.Array) -> pa.Array:
            digits = _fixed_point(to_decimal(values, name, 19, places))
            return pc.replace_substring(digits, ".", point[1] if point else ".")

        if not is_text(array.type):
            return amounts(array)
        is_plain = pc.match_substring_regex(array, r"^-?[0-9]+(\.[0-9]+)?$")
        formatted = self._verified(pc.if_else(is_plain, None, array), name, target)
        return pc.if_else(is_plain, amounts(pc.if_else(is_plain, array, None)), formatted)

    def _verified(self, text: pa.Array, name: str, target: Type) -> pa.Array:
        """`text`, once the server has said that the column's type would not round or cut it."""
        inner = target.element or target
        stored = f"CAST(v AS {_escaped(target.sql)})"
        if inner.name in _LOSSY or inner.is_composite:
            changed = f"CAST({stored} AS text) <> v"
        elif inner.name == "float4":
            changed = f"CAST(CAST({stored} AS text) AS float8[]) <> CAST(v AS float8[])"
        elif inner.modifier >= 0:
            bare = f"CAST(v AS {_escaped(inner.bare_sql)}{'[]' if target.element else ''})"
            # As text, which every type has, unless the modifier pads the value.
            common = f"{inner.name}[]" if inner.name in ("numeric", "bpchar") else "text"
            changed = f"CAST({stored} AS {common}) <> CAST({bare} AS {common})"
        else:
            return text
        query = f"SELECT v FROM unnest(CAST(:texts AS text[])) v WHERE {changed} LIMIT 1"
        if found := self._ask(query, texts=text.drop_null().unique().to_pylist()):
            reason = f"would not be stored as it is written, in a column of type {target.sql}"
            refuse(text, pc.equal(text, found[0][0]), name, reason)
        return text


def _escaped(sql: str) -> str:
    return sql.replace(":", "\\:")


def as_input(values: pa.Array) -> pa.Array:
    """The text from which the server reads these values, which have been checked."""
    kind = values.type
    if is_.is_timestamp(kind):
        return moments_as_text(values, "+00")
    if is_bytes(kind):
        return pa.array([b if b is None else "\\x" + b.hex() for b in values.to_pylist()], TEXT)
    text = as_text(values) if kind == pa.uuid() else values.cast(TEXT)
    return in_range(text) if is_.is_date(kind) else text


def _checked(array: pa.Array, name: str, target: Type) -> pa.Array:
    modifier = target.modifier if target.modifier >= 0 else None
    if target.name in _CLOCKS:
        return to_clock(array, name, _CLOCKS[target.name], modifier)
    if target.name in _SIMPLE:
        return to_stored(array, name, _SIMPLE[target.name])
    if modifier is not None:
        return to_decimal(array, name, *numeric_digits(modifier))
    if is_text(array.type):
        refuse_as_numbers(array, pc.match_substring_regex(array, r"^(\+|-?0[0-9])"), name)
    elif not is_number(array.type):
        refuse_type(array, name, target.sql)
    return array


def _fixed_point(decimals: pa.Array) -> pa.Array:
    return pa.array([None if d is None else f"{d:f}" for d in decimals.to_pylist()], TEXT)


def _bytes(array: pa.Array, name: str) -> pa.Array:
    if is_bytes(array.type):
        return as_input(array)
    if not is_text(array.type):
        refuse_type(array, name, "bytea")
    is_clear = pc.match_substring_regex(array, r"^(\\x([0-9a-f]{2})*|[^\\]*)$")
    refuse(array, pc.invert(is_clear), name, "is text whose backslash bytea would take away")
    return array


def _other(array: pa.Array, name: str, target: Type) -> pa.Array:
    """The server would parse anything's text: the integer 5 as an interval of five seconds."""
    kind = array.type
    if is_text(kind):
        return array
    if target.name == "interval" and is_.is_duration(kind):
        return _intervals(to_stored(array, name, pa.duration("us")).view(pa.int64()))
    if target.name == "uuid" and kind == pa.uuid():
        return as_input(array)
    if target.name == "vector" and is_list(kind):
        return to_json(array, name)
    return refuse_type(array, name, target.sql)


def _intervals(microseconds: pa.Array) -> pa.Array:
    """With whole days apart, since `interval day` drops any number of hours."""
    days = pc.divide(microseconds, MICROSECONDS_A_DAY)
    rest = pc.abs(pc.subtract(microseconds, pc.multiply(days, MICROSECONDS_A_DAY)))
    sign = pc.if_else(pc.less(microseconds, 0), "-", "+").cast(TEXT)
    clock = rest.view(pa.time64("us")).cast(TEXT)
    return concat(sign, pc.abs(days).cast(TEXT), " days ", sign, clock)
