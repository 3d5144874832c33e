"""Copies of items, which later changes cannot reach."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain
from types import NoneType, SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

T = TypeVar("T")

ATOMS = frozenset(
    (NoneType, bool, int, float, str, bytes, Decimal, date, datetime, time, timedelta, UUID)
)
_only_atoms = ATOMS.issuperset
_only_dicts, _values_of = frozenset([dict]).issuperset, chain.from_iterable
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__")
_ARRAY_PACKAGES = ("numpy", "pandas", "polars", "array")
_OTHER = 0  # the key under which a memo notes that it met more than built-in values


def snapshot(item: T) -> T:
    """A copy of the plain data in `item`. Any other object, such as a client, is shared.

    Plain data is containers, records such as dataclasses, arrays and data frames.

    >>> client = object()
    >>> copied = snapshot(item := {"tags": ["a"], "client": client})
    >>> copied["tags"] is item["tags"], copied["client"] is client
    (False, True)
    """
    return item if type(item) in ATOMS else _copied(item, {})


def if_built_in(item: Any) -> tuple[Any] | tuple[()]:
    """A copy of `item`, if that is made of nothing but built-in containers and values."""
    memo: dict[int, Any] = {}
    copied = _copied(item, memo)
    return () if _OTHER in memo else (copied,)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    kind = type(value)
    if kind is dict:
        if _only_atoms(map(type, value.values())):
            return value.copy()
    elif kind in ATOMS:
        return value
    elif kind is list or kind is tuple:
        if _only_atoms(map(type, value)):
            return value[:]
        if (
            kind is list
            and _only_dicts(map(type, value))
            and _only_atoms(map(type, _values_of(map(dict.values, value))))
        ):
            return list(map(dict.copy, value))  # rows or messages, with no call for each
    else:
        memo[_OTHER] = True
    if id(value) not in memo:
        memo[id(value)] = value  # until there is a copy, for a value that holds itself
        memo[id(value)] = _rebuilt(value, memo)
    return memo[id(value)]


def _rebuilt(value: Any, memo: dict[int, Any]) -> Any:
    kind = type(value)
    new: Any
    if isinstance(value, dict):
        new = memo[id(value)] = copy(value)
        for key, each in value.items():
            if type(each) not in ATOMS and (inner := _copied(each, memo)) is not each:
                new[key] = inner
        return new
    if isinstance(value, list | deque):
        new = memo[id(value)] = copy(value)
        new.clear()
        new.extend([_copied(each, memo) for each in value])
        return new
    if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", tuple)([_copied(each, memo) for each in value])
    if isinstance(value, set | bytearray):
        return copy(value)
    if kind is SimpleNamespace or any(hasattr(kind, mark) for mark in _RECORD_MARKS):
        new = memo[id(value)] = copy(value)
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        for name in (*getattr(value, "__dict__", ()), *slots):
            if not name.startswith("__") and hasattr(value, name):
                object.__setattr__(new, name, _copied(getattr(value, name), memo))
        return new
    is_array = kind.__module__.partition(".")[0] in _ARRAY_PACKAGES and hasattr(kind, "__len__")
    return deepcopy(value) if is_array else value


def clone(item: T, opens: Callable[[object], bool] | None = None, depth: int = 12) -> T:
    """A copy of all of `item`. Only what cannot be copied is shared.

    The copy is made around such a part in dicts, lists, tuples and whatever `opens` accepts.
    """
    value: Any = item
    if (kind := type(value)) in ATOMS:
        return item
    if kind is list and _only_atoms(map(type, value)):
        return value[:]  # type: ignore[no-any-return]
    with suppress(Exception):
        return deepcopy(item)
    inner = partial(clone, opens=opens, depth=depth - 1)
    if depth and type(value) is dict:
        value = {key: inner(each) for key, each in value.items()}
    elif depth and type(value) in (list, tuple):
        value = type(value)(map(inner, value))
    elif depth and opens is not None and opens(value):
        value = object.__new__(type(value))
        vars(value).update(inner(vars(item)))
    return value  # type: ignore[no-any-return]
