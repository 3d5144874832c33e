"""Descriptions that read like the code that built a thing."""

import os
import reprlib
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = 20


def describe(value: object) -> str:
    """A short expression for `value`. Functions and classes go by their names.

    >>> describe(partial(round, ndigits=2)), describe({"n": int})
    ('partial(round, ndigits=2)', "{'n': int}")
    """
    if isinstance(value, partial):
        return describe_call("partial", (value.func, *value.args), value.keywords)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if type(value) is dict and len(value) <= _short.maxdict:
        return "{" + ", ".join(f"{describe(k)}: {describe(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Described):
        return repr(value)
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        return name
    if type(value).__repr__ is object.__repr__:
        return f"{type(value).__name__}()"
    return _short.repr(value)


def describe_call(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    named = (f"{key}={describe(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(describe, args), *named])})"


class Described:
    """Takes its `repr` from the call that made it."""

    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_call", (args, kwargs))
        return self

    def __init__(self) -> None:
        """Takes no arguments, which `object` would let pass once `__new__` is defined."""

    def __repr__(self) -> str:
        return describe_call(type(self).__name__, *self._call)
