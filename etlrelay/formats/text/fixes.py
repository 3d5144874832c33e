"""The search for options that read a column. Each is tried on the column's values."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from more_itertools import first_true
from pyarrow import types as is_

from etlrelay.formats.text.columns import Column, typed
from etlrelay.formats.text.dates import date_formats
from etlrelay.formats.text.names import looks_like_value
from etlrelay.formats.text.notation import CLOCK, DATE, NULL_MARKERS, Notation
from etlrelay.formats.text.options import Fix, ValueOptions
from etlrelay.tables.values.types import is_number, is_text

is_marker = re.compile(
    r"#(?:N/?A|DIV/0|VALUE|REF|NAME|NUM|NULL|SPILL|CALC|ERROR)[!?]?|[-\u2013\u2014?.]{1,3}|\\N"
    r"|[(<]?(?:none|null|nil|missing|n[./]?a\.?|nat)[)>]?",
    re.IGNORECASE,
).fullmatch
_CURRENCY = (
    r"[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20bf\u0e3f]|kr\.?|z\u0142|K\u010d|Ft|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
)
_find_currency = re.compile(rf"^[-+(\u2212]?({_CURRENCY})|({_CURRENCY})[-)]?$").search
_has_odd_sign = re.compile(r"^\(.*\)$|.-$|\u2212").search
_is_code = re.compile(r"\D*(?<![.,])0[0-9]|\+|[0-9]+E[0-9]+$").match
_is_moment = re.compile(f"{DATE}(?:{CLOCK}[0-9]*(?P<zone>Z|[+-][0-9:]+)?)?").fullmatch
_SPACES = "[ \u00a0\u202f]"


def distinct(column: Column, text: pa.Array) -> list[str]:
    """The values that need reading, each once."""
    texts = (each.strip(" ") for each in column.cleaned(text).drop_null().unique().to_pylist())
    return [each for each in texts if each not in NULL_MARKERS]


def may_be_value(text: str) -> bool:
    text = text.strip()
    return looks_like_value(text) or (_find_currency(text) is not None and not text.isalpha())


def fixes(options: ValueOptions, column: Column, text: pa.Array) -> list[Fix]:
    """The ways to read all of `text` as typed values, likeliest first. No two agree."""
    texts = distinct(column, text)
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
            if (reading := values.cast(pa.string())) not in readings:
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
        for marks in _marks(options, column, "\n".join(texts))
        if _are_numbers(options.notation(column.name, base | marks), texts)
    ]
    yield from readable
    # A declared type reads (5) and long fractions, but would also drop the zeros of a code.
    is_typed = is_number(column.kind)
    if (is_typed or any(map(_has_odd_sign, texts))) and not any(map(_is_code, texts)):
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


def _marks(options: ValueOptions, column: Column, joined: str) -> Iterator[Fix]:
    """The decimal and thousands marks that stand between digits in `joined`."""
    between = set(re.findall(r"(?<=[0-9])[.,'\u2019 ](?=[0-9])", re.sub(_SPACES, " ", joined)))
    if between <= {"."} and not column.notation.dot_may_group:
        yield {}
    for decimal in ",." if options.semicolons else ".,":
        if between and len(groups := between - {decimal}) <= 1:
            marks = {"decimal": decimal, "thousands": min(groups, default=None)}
            if marks["thousands"] and decimal == "." and not options.get("decimal", column.name):
                marks["decimal"] = None  # which goes without saying
            yield {k: v for k, v in marks.items() if v != options.get(k, column.name)}
    if not between:
        yield {}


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


def convention(fix: Fix) -> Any:
    """What the columns of one file tend to share: the decimal mark, or the order in a date."""
    if "date_format" in fix:
        return first_true(map(_order, fix["date_format"]))
    return fix.get("decimal") or (fix.get("thousands") and ".")
