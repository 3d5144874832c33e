"""Plain data as text that reads back the same: JSON, with a tag for each type that JSON lacks."""

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain, count
from types import NoneType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_NATIVE = frozenset((NoneType, bool, int, float, str))
# The types whose every value can be saved, and cannot change.
SURE = _NATIVE | {bytes, Decimal, date, timedelta, UUID}
_CHANGING = frozenset((list, dict, set))
_all_native, _all_sure = _NATIVE.issuperset, SURE.issuperset
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _each(values: Any) -> list[Any]:
    return list(values) if _all_native(map(type, values)) else list(map(_tagged, values))


def _moment(value: datetime | time) -> list[Any]:
    zone = value.tzinfo
    if not (zone is None or type(zone) is timezone or (type(zone) is ZoneInfo and zone.key)):
        raise TypeError(
            f"a time in the zone {zone!r} would not come back the same. "
            "Use zoneinfo.ZoneInfo, or UTC."
        )
    name = zone.key if isinstance(zone, ZoneInfo) else None
    return [(value.replace(tzinfo=None) if name else value).isoformat(), name, value.fold]


def _moment_from(kind: Any) -> Callable[[list[Any]], Any]:
    def read(parts: list[Any]) -> Any:
        value = kind.fromisoformat(parts[0]).replace(fold=parts[2])
        return value.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else value

    return read


def _table(table: Any) -> str:
    import pyarrow as pa

    with pa.ipc.new_stream(stream := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return b64encode(stream.getvalue()).decode()


def _table_from(text: str) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(b64decode(text)).read_all()


_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    dict: (
        lambda value: _each([*chain.from_iterable(value.items())]),
        lambda flat: dict(zip(flat[::2], flat[1::2], strict=True)),
    ),
    tuple: (_each, tuple),
    # Sorted, so that a set which has not changed has the same text.
    set: (lambda value: sorted(_each(value), key=_dumps), set),
    frozenset: (lambda value: sorted(_each(value), key=_dumps), frozenset),
    bytes: (lambda value: b64encode(value).decode(), b64decode),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_moment, _moment_from(datetime)),
    time: (_moment, _moment_from(time)),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
}


def _repeats(values: Any, seen: dict[int, int], numbers: Iterator[int]) -> Iterator[list[int]]:
    """Numbers each list, dict and set, and pairs each that it has met before with its first."""
    for value in values:
        if (kind := type(value)) in _CHANGING:
            if (first := seen.setdefault(id(value), number := next(numbers))) != number:
                yield [number, first]
                continue
        elif kind is not tuple:
            continue
        inner = value.values() if kind is dict else value
        if kind is not set and not _all_sure(map(type, inner)):
            yield from _repeats(inner, seen, numbers)


def _rejoined(value: Any, firsts: dict[int, int], met: list[Any]) -> Any:
    """`value`, in which each of its `_repeats` is one object again."""
    if (kind := type(value)) is tuple:
        return tuple([_rejoined(each, firsts, met) for each in value])
    if kind not in _CHANGING:
        return value
    met.append(value)
    if (first := firsts.get(len(met) - 1)) is not None:
        return met[first]
    for place in value if kind is dict else range(len(value) if kind is list else 0):
        value[place] = _rejoined(value[place], firsts, met)
    return value


_READERS = {kind.__name__: read for kind, (_, read) in _FORMS.items()} | {
    "Table": _table_from,
    "shared": lambda parts: _rejoined(parts[0], dict(parts[1]), []),
}


def _is_table(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("pyarrow"), "Table", None)


def _tagged(value: Any) -> Any:
    if (kind := type(value)) in _NATIVE:
        return value
    if kind is list:
        return _each(value)
    if kind in _FORMS:
        return {kind.__name__: _FORMS[kind][0](value)}
    if _is_table(value):
        return {"Table": _table(value)}
    raise TypeError(
        f"a {kind.__name__} would not come back the same from a checkpoint. Keep what JSON has, or "
        "tuples, sets, bytes, decimals, dates, times, UUIDs or Arrow tables, and no subclass of "
        "one."
    )


def _untagged(tagged: dict[str, Any]) -> Any:
    [(tag, payload)] = tagged.items()
    return _READERS[tag](payload)


def to_text(value: Any) -> str:
    """
    >>> to_text(value := {1: (Decimal("1.50"), None)}), from_text(to_text(value)) == value
    ('{"dict":[1,{"tuple":[{"Decimal":"1.50"},null]}]}', True)
    """
    if type(value) is int:
        return str(value)
    tagged = _checked(value)
    # A list that is in two places must come back as one, or a change to it would reach only one.
    repeats = list(_repeats([value], {}, count()))
    return _dumps({"shared": [tagged, repeats]} if repeats else tagged)


def _checked(value: Any) -> Any:
    try:
        return _tagged(value)
    except RecursionError:
        raise TypeError("a value that holds itself cannot be saved in a checkpoint") from None


from_text = json.JSONDecoder(object_hook=_untagged).decode


def require_plain(value: Any) -> None:
    """Raise what `to_text` would, more quickly."""
    kind = type(value)
    if kind in (list, tuple, set) and _all_sure(map(type, value)):
        return
    if kind is dict and _all_sure(map(type, value)) and _all_sure(map(type, value.values())):
        return
    if not _is_table(value):
        _checked(value)


def key_text(key: Any) -> str:
    """A text that is the same for all equal keys.

    >>> key_text((1, "a")) == key_text((1.0, "a")) == key_text((True, "a"))
    True
    """
    if type(key) is int:
        return str(key)
    return _dumps(key) if type(key) is str else to_text(_usual(key))


def _usual(key: Any) -> Any:
    kind = type(key)
    if kind in (tuple, frozenset):
        return kind(map(_usual, key))
    if kind in (bool, float, Decimal):
        if key != key:
            raise TypeError("NaN equals nothing, so it cannot be a key. Put None in its place.")
        if key in (float("inf"), float("-inf")):
            return float(key)
        exact = Fraction(key)
        return exact.numerator if exact.denominator == 1 else (b"\0/", *exact.as_integer_ratio())
    if kind is datetime:
        return key.replace(fold=0) if key.tzinfo is None else key.astimezone(UTC)
    return key
