"""Values as ClickHouse literals, and query results as values."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Self
from uuid import UUID
from zoneinfo import ZoneInfo

ROW_FORMAT = "JSONCompactEachRowWithNamesAndTypes"
# Without these, NaN would arrive as null, and a named tuple without its order.
ROW_SETTINGS = {
    "output_format_json_quote_denormals": 1,
    "output_format_json_named_tuples_as_objects": 0,
}

_needs_escape = re.compile(r"[\\'\"`\x00-\x1f\x7f\udc80-\udcff]")
_match_type = re.compile(r"(\w+)(?:\((.*)\))?", re.S).fullmatch
_type_tokens = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|.", re.S).findall
_field_name = re.compile(r"^(?:\w+|`(?:[^`\\]|\\.)*`) (?=\w)")


@dataclass(frozen=True)
class Typed:
    """A returned value that has no Python twin, such as a date or a decimal, as its own text."""

    text: str
    type: str
    zone: str = field(default="UTC", compare=False)  # of a time whose type names none

    def exact(self) -> str:
        """Its text, if that stands for this value alone."""
        if time := re.fullmatch(r"DateTime(?:64)?(?:\([^']*(?:'(.+)')?\))?", self.type):
            if (zone := time[1] or self.zone) == "UTC":
                return self.text
            clock = datetime.fromisoformat(self.text).replace(tzinfo=ZoneInfo(zone))
            if clock.utcoffset() != clock.replace(fold=1).utcoffset():
                raise ValueError(f"{self} comes twice in {zone}: return that time in UTC")
        return self.text

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return bool(float(self.text)) if self.type.startswith(("Decimal", "Float")) else True


class Returned(str):
    """Text from a query's result, which unlike a user's own is never meant as SQL."""


def escape(text: str, quote: str = "'") -> str:
    """`text` for the inside of a string or a name that `quote` delimits."""

    def escaped(match: re.Match[str]) -> str:
        if match[0] in "'\"`\\":
            return "\\" + match[0] if match[0] in (quote, "\\") else match[0]
        return f"\\x{ord(match[0]) & 0xFF:02X}"

    return _needs_escape.sub(escaped, text)


def literal(value: Any) -> str:
    """`value` as SQL.

    >>> print(literal([None, 0, 1.5, "O'Brien"]))
    [null,0,1.5,'O\\'Brien']
    """
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int):
        wide = "Int256" if value < 0 else "UInt256"  # a bare one would be read as a float
        return str(value) if -(2**63) <= value < 2**64 else literal(Typed(str(value), wide))
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        return f"'{escape(value)}'"
    if isinstance(value, Mapping):
        return f"map({','.join(literal(each) for pair in value.items() for each in pair)})"
    if isinstance(value, list | tuple):
        inside = ",".join(map(literal, value))
        return f"[{inside}]" if isinstance(value, list) else f"tuple({inside})"
    typed = _typed(value)
    return f"CAST({literal(typed.exact())},{literal(typed.type)})"


def _typed(value: Any) -> Typed:
    if isinstance(value, Typed):
        return value
    if isinstance(value, datetime):
        utc = ", 'UTC'" if value.tzinfo else ""
        clock = value.astimezone(UTC).replace(tzinfo=None) if utc else value
        return Typed(clock.isoformat(" "), f"DateTime64(6{utc})")
    if isinstance(value, date):
        return Typed(value.isoformat(), "Date32")
    if isinstance(value, Decimal) and value.is_finite():
        return Typed(f"{value:f}", f"Decimal(76, {max(0, -int(value.as_tuple().exponent))})")
    if isinstance(value, UUID):
        return Typed(str(value), "UUID")
    raise ValueError(f"a {type(value).__name__} cannot be written as a ClickHouse value")


def split_type(name: str) -> tuple[str, list[str]]:
    """The outer type and its arguments.

    >>> split_type("Map(String, Tuple(a UInt8, b Date))")
    ('Map', ['String', 'Tuple(a UInt8, b Date)'])
    """
    match = _match_type(_field_name.sub("", name.strip()))
    if match is None or match[2] is None:
        return (match[1] if match else name), []
    arguments, depth = [""], 0
    for token in _type_tokens(match[2]):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return match[1], [argument.strip() for argument in arguments]


class _Number(str):
    """A JSON number, unread until its column's type is known."""


_decode = json.JSONDecoder(parse_float=_Number, parse_int=_Number).decode


def parse_rows(data: bytes, zone: str = "UTC") -> list[dict[str, Any]]:
    if not data:
        return []
    try:
        lines = data.decode(errors="surrogateescape").rstrip("\n").split("\n")
        names, types, *rows = map(_decode, lines)
        value = partial(_value, zone=zone)
        return [dict(zip(names, map(value, row, types), strict=True)) for row in rows]
    except (ValueError, TypeError):
        raise ValueError(
            "the result cannot be read as rows. Give the query one SELECT, with no FORMAT clause."
        ) from None


def _value(raw: Any, kind: str, zone: str) -> Any:
    outer, inner = split_type(kind)
    if raw is None or outer == "Bool":
        return raw
    if outer in ("Nullable", "LowCardinality", "SimpleAggregateFunction"):
        return _value(raw, inner[-1], zone)
    if outer == "Array":
        return [_value(each, inner[0], zone) for each in raw]
    if outer == "Tuple":
        values = tuple(map(partial(_value, zone=zone), raw, inner))
        names = [match[0].strip("` ") for each in inner if (match := _field_name.match(each))]
        return FieldTuple(values, names) if names else values
    if outer == "Map":
        return {_value(k, inner[0], zone): _value(v, inner[1], zone) for k, v in raw.items()}
    if re.fullmatch(r"U?Int\d+", outer):
        return int(raw)
    if outer == "Float64":
        return float(raw)
    if outer in ("String", "FixedString", "Enum8", "Enum16"):
        return Returned(raw)
    if outer in ("JSON", "Dynamic", "Variant") or not isinstance(raw, str):
        return _untyped(raw)
    return Typed(str(raw), _field_name.sub("", kind), zone)


def _untyped(raw: Any) -> Any:
    if isinstance(raw, dict):
        return {key: _untyped(each) for key, each in raw.items()}
    if isinstance(raw, list):
        return list(map(_untyped, raw))
    if isinstance(raw, _Number):
        return json.loads(raw)
    return Returned(raw) if isinstance(raw, str) else raw


class FieldTuple(tuple[Any, ...]):
    """A tuple whose `fields` a template can reach by name."""

    fields: dict[str, Any]

    def __new__(cls, values: tuple[Any, ...], names: Sequence[str] = ()) -> Self:
        self = super().__new__(cls, values)
        self.fields = dict(zip(names, values, strict=False))
        return self
