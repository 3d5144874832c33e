"""Telling what kind of thing a user has handed over, without calling it."""

import inspect
from enum import Enum
from functools import partial
from types import CoroutineType
from typing import Any, TypeVar

T = TypeVar("T")


class Kind(Enum):
    FUNCTION = "a function"
    GENERATOR = "a generator function"
    ASYNC = "an async function"
    ASYNC_GENERATOR = "an async generator function"


def kind_of(function: Any) -> Kind:
    """The kind of a callable, seen through `partial` and `__call__`."""
    while isinstance(function, partial):
        function = function.func
    for candidate in (function, type(function).__call__):
        if inspect.isasyncgenfunction(candidate):
            return Kind.ASYNC_GENERATOR
        if inspect.iscoroutinefunction(candidate):
            return Kind.ASYNC
        if inspect.isgeneratorfunction(candidate):
            return Kind.GENERATOR
    return Kind.FUNCTION


def has_method(value: object, name: str) -> bool:
    # On the type, or a data frame with a column of that name would pass.
    return callable(getattr(type(value), name, None))


def is_frame(value: object) -> bool:
    """True for a whole table, whose iteration would give its columns or their names."""
    return has_method(value, "__arrow_c_stream__") and any(
        hasattr(type(value), name) for name in ("columns", "column")
    )


def refuse_coroutine(result: T, maker: object) -> T:
    """`result`, unless it is work that nothing would ever await."""
    if isinstance(result, CoroutineType):
        result.close()
        raise TypeError(
            f"{maker} returned a coroutine, which nothing would await. For async work, give Pipe "
            "an `async def` function or a partial of one, not a lambda."
        )
    return result


def cannot_take(function: Any, count: int) -> str | None:
    """Why `function` cannot be called with `count` positional arguments, if it cannot."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return None  # a built-in that publishes no signature
    try:
        signature.bind(*[None] * count)
    except TypeError as error:
        return str(error)
    return None
