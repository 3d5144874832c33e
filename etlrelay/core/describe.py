"""Descriptions that read like the code that built a thing, and give away no secret."""

import os
import re
import reprlib
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from etlrelay.core.kinds import has_method

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = 20

_suggests_a_secret = re.compile(
    r"token|secret|passw|credential|auth|(api|access)_?key", re.I
).search
# Dataclasses, attrs classes, pydantic models and named tuples print every field.
_FIELD_LISTS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "_fields")
_STEP_METHODS = ("read", "process", "stream", "write", "__call__")


def describe(value: object) -> str:
    """A short expression for `value`. Functions and classes go by their names.

    >>> describe(partial(round, ndigits=2)), describe({"n": int})
    ('partial(round, ndigits=2)', "{'n': int}")
    """
    kind = type(value)
    if isinstance(value, partial):
        return describe_call("partial", (value.func, *value.args), value.keywords)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if type(value) is dict and len(value) <= _short.maxdict:
        return "{" + ", ".join(f"{describe(k)}: {describe(v)}" for k, v in value.items()) + "}"
    if callable(value) and not isinstance(value, Described):  # noqa: SIM102
        if isinstance(name := getattr(value, "__name__", None), str):
            return name
    if kind.__repr__ is object.__repr__ or _is_step_with_fields(value):
        return f"{kind.__name__}()"
    return repr(value) if isinstance(value, Described) else _short.repr(value)


def _is_step_with_fields(value: object) -> bool:
    return any(hasattr(type(value), name) for name in _FIELD_LISTS) and any(
        has_method(value, name) for name in _STEP_METHODS
    )


def describe_call(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """
    >>> describe_call("get", ("https://me:hunter2@host/",), {"token": "abc"})
    "get('https://host/', token=...)"
    """
    named = (
        f"{key}={'...' if _suggests_a_secret(key) and _is_text(value) else _argument(value)}"
        for key, value in kwargs.items()
    )
    return f"{name}({', '.join([*map(_argument, args), *named])})"


def _is_text(value: object) -> bool:
    return isinstance(value, str | bytes)


def _argument(value: object) -> str:
    if type(value) is list:
        shown = value[: _short.maxlist + 1]
        value = [without_secrets(each) if isinstance(each, str) else each for each in shown]
    return describe(without_secrets(value) if isinstance(value, str) else value)


def without_secrets(path: str) -> str:
    """`path` without the credentials and options that a URI may carry.

    >>> without_secrets("s3://key:secret@bucket/a.csv?region=eu-west-1")
    's3://bucket/a.csv'
    """
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path):
        return path
    return re.sub(r"(?<=://)[^/:]*:.*@|(?<=://)[^/]*@|\?[^?]*=.*", "", path, count=2)


class Described:
    """Takes its `repr` from the call that made it."""

    __call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        # What a user's own constructor takes may be secret.
        is_ours = getattr(cls.__init__, "__module__", "").startswith("etlrelay.")
        vars(self)["_Described__call"] = (args, kwargs) if is_ours else ((), {})
        return self

    def __init__(self) -> None:
        """Takes no arguments, which `object` would let pass once `__new__` is defined."""

    def __repr__(self) -> str:
        return describe_call(type(self).__name__, *self.__call)
