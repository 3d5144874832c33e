"""Telling what kind of thing a user has handed over, without calling it."""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from types import CoroutineType, FunctionType, MethodType
from typing import Any, TypeVar

T = TypeVar("T")


class Kind(Enum):
    FUNCTION = "a function"
    GENERATOR = "a generator function"
    ASYNC = "an async function"
    ASYNC_GENERATOR = "an async generator function"


_KIND_BY_FLAGS = {
    0: Kind.FUNCTION,
    inspect.CO_GENERATOR: Kind.GENERATOR,
    inspect.CO_COROUTINE: Kind.ASYNC,
    inspect.CO_ASYNC_GENERATOR: Kind.ASYNC_GENERATOR,
}
_KIND_FLAGS = sum(_KIND_BY_FLAGS)


def kind_of(function: Any) -> Kind:
    """The kind of a callable, seen through `partial` and `__call__`."""
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType and not plain.__dict__:
        return _KIND_BY_FLAGS[plain.__code__.co_flags & _KIND_FLAGS]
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


def is_batch(value: object) -> bool:
    """Asked without loading pyarrow: until `Batch` is imported, nothing is one."""
    module = sys.modules.get("etlrelay.tables.values.batch")
    return isinstance(value, getattr(module, "Batch", ()))


def rows_in(item: Any) -> int:
    return len(item) if is_frame(item) else 1


def as_items(result: Any, step: object) -> Iterator[Any]:
    if isinstance(result, Mapping):
        raise TypeError(
            f"{step} returned a mapping, of which only the keys would go on. "
            "Return its .items(), or a list that holds it."
        )
    if isinstance(result, str | bytes) or is_frame(result) or not isinstance(result, Iterable):
        raise TypeError(
            f"{step} must return an iterable of items, not {type(result).__name__}. "
            "To pass on one value, return a list that holds it."
        )
    return iter(result)


def is_stream(items: object) -> bool:
    """False for what can be iterated, but is far more often meant as one item."""
    is_one = isinstance(items, str | bytes | bytearray | Mapping) or is_frame(items)
    return not is_one and (isinstance(items, Iterable) or has_method(items, "__getitem__"))


def require_stream(items: T, step: str) -> T:
    if not is_stream(items):
        raise TypeError(
            f"{step} is a stage, which takes an iterable of items, not a {type(items).__name__}. "
            "For one item, pass a list that holds it."
        )
    return items


def refuse_coroutine(result: T, maker: object) -> T:
    """`result`, unless it is work that nothing would ever await."""
    if isinstance(result, CoroutineType):
        result.close()
        raise TypeError(
            f"{maker} returned a coroutine, which nothing would await. For async work, give an "
            "`async def` function to Pipe, or to sink."
        )
    return result


def signature_of(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Leaves annotations unread, since they may use a name that is only imported for typing."""
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.STRING
    return inspect.signature(function, **options)


def cannot_take(function: Any, count: int, *keywords: str) -> str | None:
    """Why `function` cannot take `count` positional arguments and `keywords`, if it cannot."""
    if type(function) is FunctionType and not keywords:  # the usual case, thirty times as quickly
        code = function.__code__
        if code.co_argcount == count and not code.co_kwonlyargcount:
            return None
    try:
        signature = signature_of(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return None  # a built-in that publishes no signature
    try:
        signature.bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    return None
