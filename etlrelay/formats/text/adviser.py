"""What to tell a user whose values may not be read as they were meant.

Every option in a message has been tried on the sample.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import first_true, map_reduce, take, unique_justseen
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.text.columns import Column, typed
from etlrelay.formats.text.names import is_marker, is_value, listed, looks_like_value
from etlrelay.formats.text.notation import CLOCK, DATE, Notation
from etlrelay.formats.text.options import Fix, ValueOptions
from etlrelay.formats.text.spellings import candidates, date_formats, has_signs, number_marks
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.types import is_number, is_text

Plan = Mapping[str, Fix]  # by column

# A column's cause is that of the first option here that it needs.
_CAUSES = {
    "date_format": "dates",
    "currency": "amounts",
    "decimal": "numbers",
    "thousands": "numbers",
    "types": "values",
    "null_values": "markers",
    "trim": "padded values",
}
_GLANCE = 10  # distinct values, by which a column is taken for plain text without a search
_is_total = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE).fullmatch
_MOST_STRAYS = 3
_is_whole = re.compile("-?[0-9]+|[A-Za-z]+").fullmatch
_CURRENCY = (
    r"[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20bf\u0e3f]|kr\.?|z\u0142|K\u010d|Ft|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
)
_find_currency = re.compile(rf"^[-+(\u2212]?({_CURRENCY})|({_CURRENCY})[-)]?$").search
_has_odd_sign = re.compile(r"^\(.*\)$|.-$|\u2212").search
_is_code = re.compile(r"\D*(?<![.,])0[0-9]|\+|[0-9]+E[0-9]+$").match
_is_moment = re.compile(f"{DATE}(?:{CLOCK}[0-9]*(?P<zone>Z|[+-][0-9:]+)?)?").fullmatch
_QUIETLY = "To keep a column as text quietly, declare it as str."


class Adviser:
    """`sample` has the first rows as text, and `columns` what was made of them."""

    def __init__(
        self, options: ValueOptions, sample: Mapping[str, pa.Array], columns: Sequence[Column]
    ) -> None:
        self._options, self._sample = options, sample
        self._columns = {column.name: column for column in columns}

    def _texts(self) -> list[Column]:
        """The columns that this sample has made text, though they may be meant as values."""
        return [
            column
            for name, column in self._columns.items()
            if is_text(column.kind) and not column.declared and name not in self._options.known
            if any(
                map(_may_be_value, self._sample[name].unique()[:_GLANCE].drop_null().to_pylist())
            )
        ]

    def warnings(self, explained: Container[str] = ()) -> Iterator[Advice]:
        """One for each kind of cause, for the columns that are not `explained` already."""
        texts = [column for column in self._texts() if column.name not in explained]
        found = {c.name: _fixes(self._options, c, self._sample[c.name]) for c in texts}
        yield from self._on_notations({name: each for name, each in found.items() if each})
        yield from self._on_strays([column for column in texts if not found[column.name]])
        yield from self._on_integers()

    def on_misfits(self, column: Column, values: pa.Array) -> Advice:
        """How to read `values`, which do not fit `column`, along with its sample."""
        name = column.name
        found = _fixes(self._options, column, pa.concat_arrays([self._sample[name], values]))
        ways = _readings([self._as_options({name: fix}) for fix in found[:2]])
        if not ways or not column.declared:
            ways.append(
                Way("To keep it as text", **self._as_options({name: {"types": pa.string()}}))
            )
        return Advice(*ways)

    def _on_notations(self, found: dict[str, list[Fix]]) -> Iterator[Advice]:
        # The columns of one file tend to share a convention, so that one is offered first.
        shared = {_convention(each[0]) for each in found.values() if len(each) == 1}
        for notation in (c.notation for c in self._columns.values() if c.spelling):
            formats = notation.date_formats
            shared.add(first_true(map(_order, formats)) if formats else notation.decimal)
        for each in found.values():
            each.sort(key=lambda fix: _convention(fix) not in shared)
        likely = {name: each[0] for name, each in found.items()}
        other = {name: each[:2][-1] for name, each in found.items()}
        first = self._as_options(likely)
        plans = [(likely, first), (other, first if other == likely else self._as_options(other))]
        for cause, names in map_reduce(found, lambda name: _cause(likely[name])).items():
            is_ambiguous = any(other[name] != likely[name] for name in names)
            options = [_needed(*each, names) for each in plans[: 1 + is_ambiguous]]
            example = describe(self._example(names[0]))
            is_zoned = any(getattr(likely[name].get("types"), "tz", None) for name in names)
            yield Advice(
                f"{listed(names)} kept as text because of {cause} such as {example}.",
                *_readings(options),
                *["That keeps the instant but not the offset."] * is_zoned,
                _QUIETLY,
            )

    def _example(self, name: str) -> str:
        column = self._columns[name]
        texts = column.distinct(self._sample[name])
        unread = (text for text in texts if not is_value(text, column.notation))
        return first_true(texts, pred=is_marker) or next(unread, texts[0])

    def _on_strays(self, columns: Sequence[Column]) -> Iterator[Advice]:
        strays = {c.name: stray for c in columns if (stray := self._stray(c)) is not None}
        if strays:
            yield Advice(
                f"{listed(list(strays))} kept as text because of a few values such as "
                f"{describe(next(iter(strays.values())))}. Mend those, or declare the column's "
                "type and set their rows aside with rejects=.",
                _QUIETLY,
            )

    def _stray(self, column: Column) -> str | None:
        """A word that spoils a column of values, if such words are rare or label a total."""
        text = column.cleaned(self._sample[column.name]).drop_null()
        texts = column.distinct(text)
        others = [each for dates in (False, True) for each in candidates(texts, dates=dates)]
        unread = (
            take(_MOST_STRAYS + 1, (each for each in texts if not is_value(each, notation)))
            for notation in [replace(column.notation, dot_may_group=False), *others]
        )
        strays = min(unread, key=len)
        is_code = any(column.notation.declared_number(each) is not None for each in strays)
        if is_code or not 0 < len(strays) <= _MOST_STRAYS:
            return None
        count = pc.is_in(pc.ascii_trim(text, " "), strings(strays)).true_count
        if count == 1 < len(text):
            # Whole numbers are often labels, among which a word is at home; other values are not.
            firsts = [each for each in texts[:_GLANCE] if each not in strays]
            if (len(text) > 3 and not all(map(_is_whole, firsts))) or _is_total(strays[0]):
                return strays[0]
        return strays[0] if 20 * count <= len(text) else None

    def _on_integers(self) -> Iterator[Advice]:
        """Integers that also fit the `date_format` for all columns, as with %Y%m%d."""
        plan = {
            name: {"date_format": column.notation.date_formats}
            for name, column in self._columns.items()
            if column.kind == pa.int64() and not column.declared and name not in self._options.known
            if column.notation.date_formats and _fit_as_dates(column, self._sample[name])
        }
        if plan:
            yield Advice(
                f"{listed(list(plan))} read as integers, though they fit the date format.",
                Way("For dates", **self._as_options(plan)),
                "Or else declare them as int.",
            )

    def _as_options(self, plan: Plan) -> dict[str, Any]:
        """Each option that `plan` needs, with a value that takes the place of any given one."""
        options, needed = self._options, {}
        for option in _CAUSES:
            values = {name: fix[option] for name, fix in plan.items() if option in fix}
            if not values:
                continue
            shared = next(iter(values.values()))
            if option == "trim":
                value: Any = True
            elif option == "types":
                value = options.declared.types | values
            elif self._suits_all(options, plan, option, shared):
                value, options = shared, options.with_option(option, shared)
            else:
                value = {n: v for n, v in (self._kept(option) | values).items() if v}
            needed[option] = value
        return needed

    def _kept(self, option: str) -> dict[str, Any]:
        """The given `option`, by column."""
        if isinstance(given := self._options.given.get(option), dict):
            return given
        columns = self._columns.values()
        return {
            c.name: given for c in columns if option != "date_format" or is_.is_temporal(c.kind)
        }

    def _suits_all(self, options: ValueOptions, plan: Plan, option: str, value: Any) -> bool:
        """True if giving `value` for the whole file reads the sample just as `plan` does."""
        if options.given.get(option) or any(f.get(option, value) != value for f in plan.values()):
            return False
        if option == "null_values":
            # A word may be data in rows still to come. A spreadsheet's error never is.
            return all(marker.startswith("#") for marker in value) and not any(
                pc.is_in(pc.ascii_trim(text, " "), strings(value)).true_count
                for name, text in self._sample.items()
                if option not in plan.get(name, ())
            )
        wide = options.with_option(option, value)
        with suppress(ValueError):  # such as one mark for both decimal= and thousands=
            return all(
                self._reading(wide, name, fix) == self._reading(options, name, fix)
                for name in self._sample
                if option not in (fix := plan.get(name, {}))
            )
        return False

    def _reading(self, options: ValueOptions, name: str, fix: Fix) -> tuple[Any, ...]:
        text = self._sample[name]
        values, misfits = options.column(name, text, fix).convert(text)
        # As text, since NaN is not equal to itself.
        return values.type, misfits, values.cast(pa.string()) if is_number(values.type) else values


def _readings(options: Sequence[Mapping[str, Any]]) -> list[Way]:
    whens = "", "For the other reading"
    return [Way(when, **each) for when, each in zip(whens, unique_justseen(options), strict=False)]


def _needed(plan: Plan, options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The options for the columns `names`, and for any others that those options declare."""
    needed = [plan[name] for name in names]
    if any("types" in fix for fix in needed):
        needed += [fix for fix in plan.values() if "types" in fix]
    return {name: value for name, value in options.items() if any(name in fix for fix in needed)}


def _cause(fix: Fix) -> str:
    return next(cause for option, cause in _CAUSES.items() if option in fix)


def _fit_as_dates(column: Column, sample: pa.Array) -> bool:
    notation, texts = column.notation, column.distinct(sample)
    return bool(texts) and all(
        (moment := notation.formatted_moment(text))
        and text in map(moment.strftime, notation.date_formats)
        for text in texts
    )


def _may_be_value(text: str) -> bool:
    text = text.strip()
    return looks_like_value(text) or (_find_currency(text) is not None and not text.isalpha())


def _fixes(options: ValueOptions, column: Column, text: pa.Array) -> list[Fix]:
    """The ways to read all of `text` as typed values, likeliest first. No two agree."""
    texts = column.distinct(text)
    base: Fix = {}
    if any(each != each.strip() for each in texts):
        texts, base["trim"] = [each.strip() for each in texts if each.strip()], True
    if markers := dict.fromkeys(filter(is_marker, texts)):
        texts = [each for each in texts if each not in markers]
        base["null_values"] = (*column.notation.null_values, *markers)
    found: list[Fix] = []
    readings = []
    for change in _changes(options, column, texts) if texts else ():
        if found and "types" in change and "types" not in found[0]:
            break  # the column needs no declaring
        if (fix := change | base) and (values := _read(options, column, text, fix)) is not None:
            if not change:
                return [fix]
            # Both orders read 01/01/2024 alike, and yet they differ on the rows to come.
            order = _convention(fix) if "date_format" in fix else None
            if (reading := (values.cast(pa.string()), order)) not in readings:
                found.append(fix)
                readings.append(reading)
    return found


def _read(options: ValueOptions, column: Column, text: pa.Array, fix: Fix) -> pa.Array | None:
    fixed = options.column(column.name, text, fix)
    if is_text(fixed.kind):
        return None
    values, misfits = fixed.convert(text)
    return None if misfits else values


def _changes(options: ValueOptions, column: Column, texts: list[str]) -> Iterator[Fix]:
    yield {}
    is_open = is_text(column.kind)
    if is_open or is_number(column.kind):
        yield from _number_changes(options, column, texts)
    if is_open or is_.is_temporal(column.kind):
        yield from _date_changes(column, texts)


def _number_changes(options: ValueOptions, column: Column, texts: list[str]) -> Iterator[Fix]:
    if not any(map(str.isdigit, texts[0])) and column.notation.number(texts[0]) is None:
        return
    base: Fix = {}
    if column.notation.currency is None and (sign := first_true(map(_find_currency, texts))):
        base["currency"] = sign[1] or sign[2]
    readable = [
        base | marks
        for marks in _marks(options, column, texts)
        if _are_numbers(options.notation(column.name, base | marks), texts)
    ]
    yield from readable
    # A declared type reads (5) and long fractions, but would also drop the zeros of a code.
    is_typed = is_number(column.kind)
    is_signed = has_signs(texts)
    has_codes = any(_is_code(text.removeprefix("+") if is_signed else text) for text in texts)
    if (is_typed or is_signed or any(map(_has_odd_sign, texts))) and not has_codes:
        for fix in readable:
            read = options.notation(column.name, fix).declared_number
            if kind := _type_for([str(read(text)) for text in texts]):
                yield fix | {"types": kind}


def _type_for(numbers: list[str]) -> pa.DataType | None:
    """Float, unless that would round one of `numbers`; then a decimal with room to spare."""
    kind = typed([*numbers, "0.5"]).type
    if is_.is_decimal128(kind):
        return pa.decimal128(38, kind.scale)
    return kind if is_number(kind) else None


def _marks(options: ValueOptions, column: Column, texts: list[str]) -> Iterator[Fix]:
    """The changes to the given decimal and thousands marks that `texts` allow."""
    found = number_marks(texts)
    if found == [(".", None)] or ((".", None) in found and not column.notation.dot_may_group):
        yield {}
    if found == [(".", None)]:
        return
    for decimal, thousands in reversed(found) if options.decimal_commas else found:
        marks = {"decimal": decimal, "thousands": thousands}
        if thousands and decimal == "." and not options.get("decimal", column.name):
            marks["decimal"] = None  # which goes without saying
        yield {k: v for k, v in marks.items() if v != options.get(k, column.name)}


def _are_numbers(notation: Notation, texts: list[str]) -> bool:
    return all(notation.declared_number(text) is not None for text in texts)


def _date_changes(column: Column, texts: list[str]) -> Iterator[Fix]:
    if all(map(_is_moment, texts)):
        zone = "UTC" if (first := _is_moment(texts[0])) and first["zone"] else None
        unit = "ns" if any(re.search(r"\.[0-9]{7}", text) for text in texts) else "us"
        yield {"types": pa.timestamp(unit, zone)}
        return
    notation = column.notation
    unread = [text for text in texts if notation.formatted_moment(text) is None]
    for day_first in (True, False):
        if more := date_formats(unread, day_first=day_first):
            formats = notation.date_formats + more
            if len(set(map(_order, formats)) - {None}) > 1 or len({"%z" in f for f in formats}) > 1:
                # A second order would leave 01/02 to chance: the given formats must go.
                formats = date_formats(texts, day_first=day_first) or ()
            if formats and all(map(replace(notation, date_formats=formats).moment, texts)):
                yield {"date_format": formats}


def _order(date_format: str) -> str | None:
    start = re.search("%[Ydm]", date_format)
    return start[0] if start and start[0] != "%Y" and "%m" in date_format else None


def _convention(fix: Fix) -> Any:
    """What the columns of one file tend to share: the decimal mark, or the order in a date."""
    if "date_format" in fix:
        return first_true(map(_order, fix["date_format"]))
    return fix.get("decimal") or (fix.get("thousands") and ".")
