"""The options that say how a file writes its values, for all of its columns or for each."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import Reading
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import Declared
from etlrelay.formats.text.names import looks_like_value
from etlrelay.formats.text.notation import DATE, NULL_MARKERS, Notation, has_clock
from etlrelay.formats.text.spellings import (
    Spelling,
    date_spelling,
    number_spelling,
    spelt,
    without_strays,
)
from etlrelay.tables.values.types import UnknownColumn, is_number, is_text, require_columns

Mark: TypeAlias = str | Mapping[str, str] | None
Texts: TypeAlias = str | Iterable[str] | Mapping[str, str | Iterable[str]] | None
# Options for one column, such as {"decimal": ","}. That of "types" is an Arrow type.
Fix: TypeAlias = dict[str, Any]

_NUMBER_OPTIONS = "decimal", "thousands", "currency"
_ODD_NUMBER = "^ *[+\u2212]|[0-9][,'\u2019 \u00a0\u202f][0-9]|\\..*\\."


@dataclass(frozen=True)
class ValueOptions:
    """`given` has each option that was passed: one value, or a dict of them by column."""

    given: Mapping[str, Any]
    declared: Declared
    trim: bool = False
    decimal_commas: bool = False  # the file shows a locale that writes a thousand as 1.000
    known: Mapping[str, pa.DataType] = field(default_factory=dict)  # from earlier files
    chosen: Mapping[str, Spelling] = field(default_factory=dict)  # likewise
    literal: bool = False  # so that no spelling is chosen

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

    def for_file(
        self, reading: Reading, names: Sequence[str], *, semicolons: bool = False
    ) -> "ValueOptions":
        """These options for a file with the columns `names`, and with what earlier files showed."""
        known = dict(zip(reading.known.names, reading.known.types, strict=True))
        # A later file of a glob may lack a column that an earlier one had.
        present = {*names, *known}
        for name, option in self.named_columns().items():
            try:
                if name not in present:
                    require_columns([name], names)
            except UnknownColumn as error:
                raise reading.error(f"in {option}=, {error}") from None
        return replace(
            self,
            decimal_commas=semicolons,
            known={name: kind for name, kind in known.items() if kind != pa.null()},
            chosen=dict(reading.notations),
            literal=reading.literal,
        )

    def settled(
        self, sample: Mapping[str, pa.Array], reading: Reading, wanted: Container[str] | None = None
    ) -> tuple["ValueOptions", tuple[Column, ...]]:
        """The columns of `sample` that are `wanted`, and the options that they were made by.

        Each spelling that is chosen here is logged, and recorded in `reading`.
        """
        columns = [self.column(name, text) for name, text in sample.items()]
        if not self.decimal_commas and any(c.spelling.get("decimal") == "," for c in columns):
            return replace(self, decimal_commas=True).settled(sample, reading, wanted)
        columns = [column for column in columns if wanted is None or column.name in wanted]
        for column in columns:
            record_spelling(column, reading)
        return self, tuple(columns)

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
            dot_may_group=self.decimal_commas and decimal is None and thousands is None,
        )

    def column(self, name: str, sample: pa.Array, fix: Fix | None = None) -> Column:
        """The column `name`, typed by these options and `fix`, or else by `sample`."""
        fix = fix or {}
        told = {option for option in _CHECKS if fix.get(option) or self.get(option, name)}
        blank = self._unsampled(name, fix, told)
        if is_text(blank.kind):
            return blank
        numbers, dates = told.isdisjoint(_NUMBER_OPTIONS), "date_format" not in told
        spelling = self.chosen.get(name, {})
        if not spelling or not (dates if "date_formats" in spelling else numbers):
            plain = blank.inferred(sample)
            is_read = is_.is_null(blank.kind) and not is_text(plain.kind)
            if is_read or self.literal:
                return plain
            if not (spelling := _one_spelling(blank, sample, numbers=numbers, dates=dates)):
                return plain
        notation = spelt(blank.notation, spelling)
        column = replace(blank, notation=notation, spelling=spelling).inferred(sample)
        return blank.inferred(sample) if is_text(column.kind) else column

    def _unsampled(self, name: str, fix: Fix, told: set[str]) -> Column:
        notation, kind = self.notation(name, fix), fix.get("types", self.declared.get(name))
        formats = notation.date_formats
        if kind is None and formats and isinstance(self.given.get("date_format"), dict):
            zone = "UTC" if "%z" in formats[0] else None
            kind = pa.timestamp("us", zone) if any(map(has_clock, formats)) else pa.date32()
        if kind is None:
            return Column(name, self.known.get(name, pa.null()), notation)
        if is_.is_integer(kind) and told.isdisjoint(("decimal", "thousands")):
            notation = replace(notation, dot_may_group=True)  # in any file, 1.000 is an odd 1
        return Column(name, kind, notation, declared=True)

    def with_option(self, option: str, value: Any) -> "ValueOptions":
        return replace(self, given={**self.given, option: value})


def _one_spelling(column: Column, sample: pa.Array, *, numbers: bool, dates: bool) -> Spelling:
    """The only spelling that reads `sample`, if the plain one does not; or else none."""
    kind, text = column.kind, column.cleaned(sample).drop_null()
    if is_.is_null(kind):
        firsts = (each.as_py().strip(" ") for each in text)
        if not looks_like_value(next((t for t in firsts if t not in NULL_MARKERS), "")):
            return {}
        texts = column.distinct(sample)
    else:
        numbers &= is_number(kind) and _some_match(text, _ODD_NUMBER)
        dates &= is_.is_date(kind) or is_.is_timestamp(kind)
        dates = dates and pc.match_substring_regex(text, f"^ *{DATE}").false_count > 0
        # The type is settled, so a value that nothing reads is only a bad value.
        texts = without_strays(column.distinct(sample), dates=dates) if numbers or dates else []
    if texts and numbers:
        spelling = number_spelling(texts, column.notation, declared=column.declared)
        if spelling and _may_follow(column, spelling, texts):
            return spelling
    return date_spelling(texts) if texts and dates else {}


def _some_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def _may_follow(column: Column, spelling: Spelling, texts: list[str]) -> bool:
    """False if `spelling` goes against the type that was declared, or against earlier files."""
    if column.declared and is_.is_integer(column.kind):
        numbers = map(spelt(column.notation, spelling).declared_number, texts)
        return all(
            number is not None and number == number.to_integral_value() for number in numbers
        )
    had_points = not column.declared and is_.is_floating(column.kind)
    return not (had_points and spelling["decimal"] == ",")


def record_spelling(column: Column, reading: Reading) -> None:
    """Log the spelling that was chosen for `column`, if it is new, and keep it for later files."""
    name, spelling = column.name, column.spelling
    if not spelling or reading.notations.get(name) == spelling:
        return
    reading.notations[name] = spelling
    options = {
        "date_format" if option == "date_formats" else option: {name: value}
        for option, value in spelling.items()
        if option != "signs"
    }
    if "signs" in spelling:
        options["types"] = {name: column.kind}
    sort = "dates" if "date_formats" in spelling else "numbers"
    reason = f"column {name!r} is read as {sort}, in the one spelling that fits."
    reading.note(Advice(reason, Way("To insist on it", **options)))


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
    formats = tuple(re.sub("(%%)|(%):(z)", r"\1\2\3", each) for each in formats)  # %z reads %:z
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
