"""The options that say how a file writes its values, for all of its columns or for each."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeAlias

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import Declared
from etlrelay.formats.text.notation import Notation, has_clock

Mark: TypeAlias = str | Mapping[str, str] | None
Texts: TypeAlias = str | Iterable[str] | Mapping[str, str | Iterable[str]] | None
# Options for one column, such as {"decimal": ","}. That of "types" is an Arrow type.
Fix: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class ValueOptions:
    """`given` has each option that was passed: one value, or a dict of them by column."""

    given: Mapping[str, Any]
    declared: Declared
    trim: bool = False
    semicolons: bool = False  # the mark of the locales that write a thousand as 1.000
    known: Mapping[str, pa.DataType] = field(default_factory=dict)  # from earlier files

    @classmethod
    def checked(cls, declared: Declared, trim: bool, **options: Any) -> "ValueOptions":
        if not isinstance(trim, bool):
            raise TypeError(f"trim must be True or False, not {describe(trim)}")
        given = {
            option: _by_column(option, value, _CHECKS[option])
            for option, value in options.items()
            if value is not None
        }
        self = cls(given, declared, trim)
        for name in {"", *self.named_columns()}:
            self.notation(name)
        return self

    def named_columns(self) -> dict[str, str]:
        """Each column that an option names, with that option."""
        options = {"types": self.declared.types, **self.given}
        return {n: option for option, by in options.items() if isinstance(by, dict) for n in by}

    def get(self, option: str, name: str) -> Any:
        value = self.given.get(option)
        return value.get(name) if isinstance(value, dict) else value

    @property
    def commas_in_numbers(self) -> bool:
        notations = map(self.notation, {"", *self.named_columns()})
        return any("," in (each.decimal, each.thousands) for each in notations)

    def notation(self, name: str, fix: Fix | None = None) -> Notation:
        chosen = {option: self.get(option, name) for option in _CHECKS} | (fix or {})
        decimal, thousands = chosen["decimal"], chosen["thousands"]
        if thousands is not None and thousands == decimal:
            raise ValueError(f"thousands must be one mark other than {decimal!r}, not {decimal!r}")
        return Notation(
            decimal or ("," if thousands == "." else "."),
            thousands,
            chosen["currency"],
            chosen["date_format"] or (),
            chosen["null_values"] or (),
            chosen.get("trim", self.trim),
            dot_may_group=self.semicolons and decimal is None and thousands is None,
        )

    def column(self, name: str, sample: pa.Array, fix: Fix | None = None) -> Column:
        """The column `name`, typed by these options and `fix`, or else by `sample`."""
        notation = self.notation(name, fix)
        kind = (fix or {}).get("types", self.declared.get(name))
        formats = notation.date_formats
        if kind is None and formats and isinstance(self.given.get("date_format"), dict):
            zone = "UTC" if "%z" in formats[0] else None
            kind = pa.timestamp("us", zone) if any(map(has_clock, formats)) else pa.date32()
        if kind is None:
            return Column(name, self.known.get(name, pa.null()), notation).inferred(sample)
        return Column(name, kind, notation, declared=True).inferred(sample)

    def with_option(self, option: str, value: Any) -> "ValueOptions":
        return replace(self, given={**self.given, option: value})


def _by_column(option: str, value: Any, check: Callable[[str, Any], Any]) -> Any:
    if not isinstance(value, Mapping):
        return check(option, value)
    for name in value:
        if not isinstance(name, str):
            raise TypeError(f"{option}= takes column names as its keys, not {describe(name)}")
    return {name: check(option, each) for name, each in value.items() if each is not None}


def _decimal(option: str, mark: Any) -> Any:
    if mark not in (".", ","):
        raise ValueError(f"{option} must be '.' or ',', not {describe(mark)}")
    return mark


def _thousands(option: str, mark: Any) -> Any:
    if not isinstance(mark, str) or len(mark) != 1 or mark in "0123456789+-":
        raise ValueError(f"{option} must be one mark, such as ',' or ' ', not {describe(mark)}")
    return mark


def _currency(option: str, sign: Any) -> Any:
    if not isinstance(sign, str) or not re.fullmatch(r"[^\d\s.,()+-](?:[^\d]*[^\d\s])?", sign):
        raise ValueError(f"{option} must be one sign, such as '$' or 'EUR', not {describe(sign)}")
    return sign


def _texts(option: str, value: Any) -> tuple[str, ...]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    texts = tuple(value) if is_several else (value,)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{option} must be text, as it stands in the file, not {describe(value)}")
    return texts


def _date_formats(option: str, value: Any) -> tuple[str, ...]:
    is_ordered = isinstance(value, list | tuple)
    formats = tuple(value) if is_ordered and value else (value,)
    for each in formats:
        if not isinstance(each, str) or "%" not in each or not _is_date_format(each):
            raise ValueError(
                f"{option} must be a strptime format such as '%d/%m/%Y', or a list of them, "
                f"not {describe(each)}"
            )
    if len({"%z" in each for each in formats}) > 1:
        raise ValueError(f"{option} mixes formats with and without %z; a column takes one sort")
    return formats


def _is_date_format(date_format: str) -> bool:
    try:
        datetime.strptime("", date_format)
    except (ValueError, re.error) as error:
        return "does not match" in str(error)
    return True


_CHECKS = {
    "decimal": _decimal,
    "thousands": _thousands,
    "currency": _currency,
    "date_format": _date_formats,
    "null_values": _texts,
}
