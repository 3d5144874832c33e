"""Keys by which items are told apart."""

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import fields, is_dataclass
from typing import Any

from etlrelay.core.kinds import is_frame, refuse_coroutine

_MARK = object()  # keeps a stand-in from equalling a tuple of the user's


def key_function(key: Callable[[Any], object] | None, step: object) -> Callable[[Any], Hashable]:
    return frozen if key is None else lambda item: frozen(refuse_coroutine(key(item), step))


def frozen(value: Any) -> Hashable:
    """A stand-in for `value` that has a hash, and is equal wherever the values are.

    >>> frozen({"a": [1], "b": 2}) == frozen({"b": 2, "a": [1]}) != frozen({"a": (1,), "b": 2})
    True
    """
    try:
        hash(value)
    except TypeError:
        return _by_content(value)
    return value  # type: ignore[no-any-return]


def _by_content(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return _MARK, Mapping, frozenset((key, frozen(each)) for key, each in value.items())
    if isinstance(value, list):
        return _MARK, list, tuple(map(frozen, value))
    if isinstance(value, tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Set):
        return frozenset(value)
    if isinstance(value, bytearray):
        return bytes(value)
    if is_dataclass(value):
        compared = (getattr(value, field.name) for field in fields(value) if field.compare)
        return _MARK, type(value), tuple(map(frozen, compared))
    for_rows = " For the rows of tables, use Dedupe(...), or ToRows() first." * is_frame(value)
    raise TypeError(
        f"a {type(value).__name__} has no hash, so it cannot be a key. "
        f"Pass as key= a function that gives text, a number or a tuple.{for_rows}"
    )
