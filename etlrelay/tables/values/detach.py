"""Copies of the rows and values that wait for a batch to fill."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from types import NoneType
from typing import Any
from uuid import UUID

from etlrelay.runtime.copies import snapshot
from etlrelay.tables.values.dicts import MAX_DEPTH, Unstorable

_ATOMS = (NoneType, bool, int, float, str, bytes, Decimal, date, datetime, time, timedelta, UUID)
IMMUTABLE = frozenset(_ATOMS)


def cannot_change(values: Iterable[Any]) -> bool:
    """Of the values that a table can hold, only the immutable have a hash: the quickest test."""
    try:
        hash((*values,))
    except Exception:
        return False
    return True


def detached(value: Any, depth: int = 0) -> Any:
    """A value that is about to wait for others, safe from a producer that goes on changing it."""
    if type(value) is dict and cannot_change(value.values()):
        return value.copy()
    if isinstance(value, _ATOMS):
        return value
    if depth > MAX_DEPTH + 1:
        raise Unstorable(f"a value holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {key: detached(each, depth + 1) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(
            value if cannot_change(value) else map(detached, value, repeat(depth + 1))
        )
    return snapshot(value)
