"""Copies of items, which later changes cannot reach."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


def clone(item: T, opens: Callable[[object], bool] | None = None, depth: int = 12) -> T:
    """A copy that later changes to `item` cannot reach. What cannot be copied is shared.

    The copy is made around such a part in dicts, lists, tuples and whatever `opens` accepts.
    """
    with suppress(Exception):
        return deepcopy(item)
    value: Any = item
    inner = partial(clone, opens=opens, depth=depth - 1)
    if depth and type(value) is dict:
        value = {key: inner(each) for key, each in value.items()}
    elif depth and type(value) in (list, tuple):
        value = type(value)(map(inner, value))
    elif depth and opens is not None and opens(value):
        value = object.__new__(type(value))
        vars(value).update(inner(vars(item)))
    return value  # type: ignore[no-any-return]


snapshot = clone
