"""Descriptions that read like the code that built a thing, and give away no secret."""

import os
import re
import reprlib
from collections.abc import Mapping
from functools import partial
from itertools import chain, islice
from operator import methodcaller
from types import GeneratorType
from typing import Any, Self

from etlrelay.core.kinds import has_method, is_frame

_MOST_ARGUMENTS = 30
_LONGEST_SEARCHED = 10_000
_SECRET = (
    r"token(?!s|i[sz])|secret|passw|passphrase|credential|cookie|auth(?!or(?!i[sz]))"
    r"|(?:api|access|private|account|subscription|signing)[-_ ]?key"
    r"|(?<![a-z])(?:pwd|pass|jwt|salt)(?![a-z])"
)
_URL = re.compile(r"""://[^\s'"<>]+|(?<=\s)/[^\s'"<>?]*\?[^\s'"<>]+""")
# A value that follows its name, as in a connection string, a header, SQL or a repr.
_NAMED_VALUE = re.compile(
    r"""(?<![\w/-])([\w-]++)((?:['"]\s?:|\s?=|:(?=\s?(?:['"]|(?:Bearer|Basic) )))\s?)"""
    r"""(?:b?'[^']*'|b?"[^"]*"|(?:Bearer |Basic )?[^\s'",;&()\[\]{}]+)"""
)
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]+")
# Dataclasses, attrs classes, pydantic models and named tuples print every field.
_FIELD_LISTS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "_fields")
_STEP_METHODS = ("read", "process", "stream", "write", "__call__")


class _Hidden:
    """Stands for a value that is not shown."""

    def __repr__(self) -> str:
        return "..."


HIDDEN = _Hidden()


def is_secret(name: object) -> bool:
    """True if an argument, a key or a column of this name is likely to hold a secret.

    >>> is_secret("X-Api-Key"), is_secret("author")
    (True, False)
    """
    return isinstance(name, str) and re.search(_SECRET, name, re.I) is not None


def masked(text: str) -> str:
    """Any text, such as an error's message, without the secrets that can be recognised in it.

    >>> masked("401 for https://me:pw@host/v1?key=abc&n=1 with password=hunter2")
    '401 for https://host/v1?key=...&n=... with password=...'
    """
    text = _BEARER.sub("...", _URL.sub(lambda url: _masked_url(url[0]), text))
    return _NAMED_VALUE.sub(_masked_value, text)


def _masked_url(url: str) -> str:
    """Servers give their keys any name, so no value of a query is shown."""
    url = re.sub(r"^://(?:[^/:]*:.*@|[^/]*@)", "://", url)
    place, *options = re.split(r"(?=[?#&])", url)
    return place + "".join(re.sub(r"(?<==).+|(?<=^.)[^=]+$", "...", each) for each in options)


def _masked_value(found: re.Match[str]) -> str:
    name, sign = found.groups()
    if is_secret(name):
        return f"{name}{sign}..."
    value = found[0][len(name + sign) :]
    return name + sign + (_NAMED_VALUE.sub(_masked_value, value) if value[-1] in "'\"" else value)


def without_secrets(path: str) -> str:
    """`path` without the credentials and options that a URI may carry.

    >>> without_secrets("s3://key:secret@bucket/a.csv?region=eu-west-1")
    's3://bucket/a.csv'
    """
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path):
        return path
    return re.sub(r"(?<=://)[^/:]*:.*@|(?<=://)[^/]*@|\?[^?]*=.*", "", path, count=2)


def _unless_secret(name: object, value: object) -> object:
    is_data = isinstance(value, str | bytes | int | float | list | tuple | Mapping)
    return HIDDEN if is_data and not isinstance(value, bool) and is_secret(name) else value


class _Short(reprlib.Repr):
    """Masks before it shortens, which could cut a secret off from what gives it away."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 200
        self.maxdict = 20

    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(masked(text[:_LONGEST_SEARCHED]), level)

    def repr_dict(self, entries: dict[Any, Any], level: int) -> str:
        first = islice(entries.items(), _LONGEST_SEARCHED)
        return super().repr_dict({key: _unless_secret(key, value) for key, value in first}, level)

    def repr_instance(self, value: object, level: int) -> str:
        if is_frame(value):
            return f"{type(value).__name__}(...)"
        if isinstance(value, Mapping):
            return self.repr_dict(dict(islice(value.items(), self.maxdict + 1)), level)
        # Our steps mask their own, and a checkpoint knows a sink again by its exact label.
        is_ours = getattr(type(value).__repr__, "__module__", "").startswith("etlrelay.")
        if is_ours or has_method(value, "recover"):
            return super().repr_instance(value, level)
        return super().repr_instance(_Masking(value), level)


class _Masking:
    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return masked(repr(self._value)[:_LONGEST_SEARCHED])


_short = _Short()


def describe(value: object, depth: int = 0) -> str:
    """A short expression for `value`. Functions and classes go by their names.

    >>> describe(partial(round, ndigits=2)), describe({"n": int, "password": "hunter2"})
    ('partial(round, ndigits=2)', "{'n': int, 'password': ...}")
    """
    kind = type(value)
    if isinstance(value, partial):
        return describe_bound("partial", value.func, value.args, value.keywords)
    if isinstance(value, os.PathLike):
        path = os.fspath(value)
        return repr(without_secrets(path) if isinstance(path, str) else path)
    if type(value) is dict and len(value) <= _short.maxdict and depth < _short.maxlevel:
        pairs = ((key, _unless_secret(key, each)) for key, each in value.items())
        return "{" + ", ".join(f"{describe(k)}: {describe(v, depth + 1)}" for k, v in pairs) + "}"
    if callable(value) and not isinstance(value, Shown):  # noqa: SIM102
        if isinstance(name := getattr(value, "__name__", None), str):
            return name
    if kind.__repr__ is object.__repr__ or _is_step_with_fields(value):
        return f"{kind.__name__}()"
    if kind is methodcaller:
        return "methodcaller(...)"
    return repr(value) if isinstance(value, Shown) else _short.repr(value)


def _is_step_with_fields(value: object) -> bool:
    return any(hasattr(type(value), name) for name in _FIELD_LISTS) and any(
        has_method(value, name) for name in _STEP_METHODS
    )


def describe_call(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """A call of ours, whose arguments are options.

    >>> describe_call("get", ("https://me:hunter2@host/",), {"token": "abc"})
    "get('https://host/', token=...)"
    """
    named = (f"{key}={_argument(_unless_secret(key, value))}" for key, value in kwargs.items())
    shown = list(islice(chain(map(_argument, args), named), _MOST_ARGUMENTS))
    more = ["..."] * (len(args) + len(kwargs) > _MOST_ARGUMENTS)
    return f"{name}({', '.join(shown + more)})"


def describe_bound(
    name: str, target: object, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> str:
    """A call that holds a user's own function or data, any of whose values may be secret.

    >>> describe_bound("stage", sorted, ("abc",), {"key": len, "reverse": True})
    'stage(sorted, ..., key=len, reverse=True)'
    """
    shown = {key: code_only(value) for key, value in kwargs.items()}
    return describe_call(name, tuple(map(code_only, (target, *args))), shown)


def code_only(value: object) -> object:
    """Code as it is, and `HIDDEN` in the place of any data that is long enough to be a secret."""
    is_code = callable(value) or isinstance(value, Shown | range | GeneratorType)
    is_code = is_code or _is_step_with_fields(value)
    shown = value[: _short.maxlist] if type(value) is list else [value]
    is_plain = type(value).__repr__ is object.__repr__ or all(map(_is_tiny, shown))
    return value if is_code or is_plain else HIDDEN


def _is_tiny(value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value) < 1000
    return value is None or (isinstance(value, str) and len(value) < 3)


def _argument(value: object) -> str:
    if type(value) is list:
        shown = value[: _short.maxlist + 1]
        value = [without_secrets(each) if isinstance(each, str) else each for each in shown]
    return describe(without_secrets(value) if isinstance(value, str) else value)


class Shown:
    """Has a `repr` of ours, which gives no secret away."""


class Described(Shown):
    """Takes its `repr` from the call that made it."""

    __call: tuple[tuple[Any, ...], dict[str, Any]]
    _takes_data = False  # its positional arguments and `initial=` may be a user's own values

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        # What a user's own constructor takes may be secret.
        is_ours = getattr(cls.__init__, "__module__", "").startswith("etlrelay.")
        vars(self)["_Described__call"] = (args, kwargs) if is_ours else ((), {})
        return self

    def __init__(self) -> None:
        """Takes no arguments, which `object` would let pass once `__new__` is defined."""

    def __repr__(self) -> str:
        args, kwargs = self.__call
        if self._takes_data:
            args = tuple(map(code_only, args))
            kwargs = {k: code_only(v) if k == "initial" else v for k, v in kwargs.items()}
        return describe_call(type(self).__name__, args, kwargs)
