"""Messages that keep their options as data, so that Python and the command can each spell them."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables.values.types import spell


class Way:
    """Options to pass together, and `when` they are the right ones."""

    def __init__(self, when: str = "", /, **options: Any) -> None:
        self.when, self.options = when, options


class Advice(str):
    """A reason, and then ways to go on. As text, it spells their options for Python.

    >>> print(Advice("it is unclear.", Way(quote=None), Way("For text", types={"a": pa.string()})))
    it is unclear. Pass quote=None. For text, pass types={'a': str}.
    """

    parts: tuple[str | Way, ...]

    def __new__(cls, *sentences: str | Way) -> Self:
        parts = tuple(
            part
            for each in sentences
            for part in (each.parts if isinstance(each, Advice) else [each])
        )
        self = super().__new__(cls, _joined(parts, _as_arguments, str))
        self.parts = parts
        return self

    @property
    def ways(self) -> list[Way]:
        return [part for part in self.parts if isinstance(part, Way)]

    def spelt(
        self, options: Callable[[Mapping[str, Any]], str], prose: Callable[[str], str]
    ) -> str:
        return _joined(self.parts, options, prose)


def message_of(cause: object) -> str:
    """The text of an error or a warning, which is an `Advice` if it was made from one."""
    if isinstance(cause, Exception) and cause.args and isinstance(cause.args[0], Advice):
        return cause.args[0]
    return cause if isinstance(cause, str) else str(cause)


def _joined(
    parts: tuple[str | Way, ...],
    options: Callable[[Mapping[str, Any]], str],
    prose: Callable[[str], str],
) -> str:
    def sentence(part: str | Way) -> str:
        if isinstance(part, str):
            return prose(part)
        return f"{f'{part.when}, pass' if part.when else 'Pass'} {options(part.options)}."

    return " ".join(map(sentence, parts))


def _as_arguments(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{option}={_code(value, option)}" for option, value in options.items())


def _code(value: Any, option: str) -> str:
    """`value` as it is written in a call."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_code(v, option)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple | list) and option in ("date_format", "null_values"):
        return repr(value[0] if option == "date_format" and len(value) == 1 else list(value))
    return type_as_code(value) if option == "types" else repr(value)


def type_as_code(value: type | pa.DataType) -> str:
    if isinstance(value, type):
        return value.__name__
    if (name := spell(value)) in ("int", "float", "str", "bool", "date", "datetime"):
        return name
    if is_.is_timestamp(value):
        return f"pa.timestamp({', '.join(map(repr, filter(None, (value.unit, value.tz))))})"
    if value == pa.json_():
        return "pa.json_()"
    if is_.is_decimal(value):
        return f"pa.{name}"
    return f"pa.{name}()" if name.isidentifier() else f"pa.type_for_alias({name!r})"
