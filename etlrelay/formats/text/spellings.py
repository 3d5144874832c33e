"""Which spellings of dates and numbers fit some texts, and the one to use if only one does.

A spelling is a JSON object with some of `decimal`, `thousands`, `signs` and `date_formats`: the
fields of a `Notation` that differ from the plain one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import MAXYEAR
from itertools import product
from typing import Any, TypeAlias

from more_itertools import all_unique

from etlrelay.formats.text.notation import Notation

Spelling: TypeAlias = Mapping[str, Any]

_MOST_FORMATS = 4
_LONGEST_DATE = 60
_USUAL_YEARS = range(1500, 2200)
_YEARS_EXAMINED = 100
_PHONE_DIGITS = 7
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "mon tue wed thu fri sat sun"
_clock = re.compile(
    r"(?<![0-9])[0-9]{1,2}:[0-9]{2}(?P<seconds>:[0-9]{2}(?:(?P<point>[.,])[0-9]{1,6})?)?"
    r"(?:(?P<half> ?)[AaPp][Mm])?(?:(?P<zone> ?)(?:Z|[+-][0-9]{2}:?[0-9]{2}))?"
)
_is_version = re.compile(r"\d\.\d+\.\d\d|\d+\.\d\.\d\d").fullmatch
_is_unpadded = re.compile(r"(?:\d+\.\d+\.\d|\d+\.\d\.\d+|\d\.\d+\.\d+)").fullmatch
_day_and_month = re.compile(r"^(?!%Y)(.*?)(%[dm])(\W+)(%[dm])")
_between_digits = re.compile(r"(?<=[0-9])[.,'\u2019 \u00a0\u202f](?=[0-9])").findall


def spelt(notation: Notation, spelling: Spelling) -> Notation:
    """`notation`, with `spelling` in place of its own."""
    changes = dict(spelling)
    if "date_formats" in changes:
        changes["date_formats"] = tuple(changes["date_formats"])
    if "decimal" in changes:
        changes["dot_may_group"] = False
    return replace(notation, **changes)


def number_marks(texts: Sequence[str]) -> list[tuple[str, str | None]]:
    """The decimal and thousands marks that what stands between the digits of `texts` allows.

    >>> number_marks(["1.234,5"]), number_marks(["1,5"])
    ([('.', ','), (',', '.')], [('.', ','), (',', None)])
    """
    found = {" " if mark.isspace() else mark for mark in set(_between_digits("\n".join(texts)))}
    return [
        (decimal, min(found - {decimal}, default=None))
        for decimal in ".,"
        if len(found - {decimal}) <= 1 and (found or decimal == ".")
    ]


def number_spelling(texts: Sequence[str], notation: Notation, *, declared: bool) -> Spelling:
    """The only spelling in which all of `texts` are numbers, or none.

    >>> [number_spelling([t], Notation(), declared=False) for t in ("1 234,5", "1,234", "+44")]
    [{'decimal': ',', 'thousands': ' '}, {}, {}]
    """
    signs = {"signs": True} if not declared and has_signs(texts) else {}
    fitting: list[dict[str, Any]] = []
    for decimal, thousands in number_marks(texts):
        spelling = {"decimal": decimal, "thousands": thousands, **signs}
        other = spelt(notation, spelling)
        read = other.declared_number if declared else other.number
        if all(read(text) is not None for text in texts):
            fitting.append({key: value for key, value in spelling.items() if value})
    if len(fitting) == 2 and fitting[0].get("thousands") == fitting[1].get("thousands"):
        del fitting[0 if notation.dot_may_group else 1]  # whole numbers, which both read alike
    elif len(fitting) == 2 and "thousands" not in fitting[0] and not notation.dot_may_group:
        del fitting[1]  # as without a sign, a dot is a decimal point unless there is cause to doubt
    if len(fitting) != 1 or (not declared and _may_be_codes(texts, fitting[0])):
        return {}
    return {} if fitting[0] == {"decimal": "."} else fitting[0]


def has_signs(texts: Sequence[str]) -> bool:
    """True if some of `texts` start with a plus or a typographic minus, and are not phone numbers.

    >>> has_signs(["+5", "-3"]), has_signs(["+0,5"]), has_signs(["+44"]), has_signs(["+1.5551234"])
    (True, True, False, False)
    """
    starts = {text[:1] for text in texts}
    if "\N{MINUS SIGN}" in starts or starts >= {"+", "-"}:
        return True
    signed = [text for text in texts if text.startswith("+")]
    has_fractions = any("." in text or "," in text for text in signed)
    return has_fractions and min(map(_digits, signed)) < _PHONE_DIGITS


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _may_be_codes(texts: Sequence[str], spelling: Spelling) -> bool:
    """True for groups of digits as phone numbers, postcodes and network addresses have them."""
    if (mark := spelling.get("thousands")) is None:
        return False
    if mark != "," and any(re.search(r"\d\D\d\d\D\d{3}", text) for text in texts):
        return True  # only India has groups of two, and writes them with commas
    if any(spelling["decimal"] in text or text[0] in "-\N{MINUS SIGN}" for text in texts):
        return False
    lengths = set(map(_digits, texts))
    are_long = mark in ". " and min(lengths) > _PHONE_DIGITS and any(mark in t for t in texts)
    return are_long or lengths in ({6}, {9}, {12})


def date_spelling(texts: Sequence[str]) -> Spelling:
    """The only spelling in which all of `texts` are dates, with nothing guessed or lost; or none.

    >>> date_spelling(["12/31/2024"]), date_spelling(["01/02/2024"]), date_spelling(["12/31/45"])
    ({'date_formats': ['%m/%d/%Y']}, {}, {})
    """
    formats = date_formats(texts, day_first=True) or date_formats(texts, day_first=False)
    if not formats or any("%y" in each or "%z" in each for each in formats):
        return {}  # the century would be a guess, and the offset would be lost
    for separator in {found[3] for each in formats if (found := _day_and_month.match(each))}:
        swapped = [_swapped(each, separator) for each in formats]
        if all(map(Notation(date_formats=tuple(swapped)).moment, texts)):
            return {}
    if not any(each.startswith("%d.") for each in formats) and any(map(_is_unpadded, texts)):
        return {}  # versions, such as 2024.1.15
    moments = filter(None, map(Notation(date_formats=formats).moment, texts[:_YEARS_EXAMINED]))
    usual = [moment.year in _USUAL_YEARS or moment.year == MAXYEAR for moment in moments]
    if 2 * sum(usual) <= len(usual):
        return {}  # codes, such as 10-25-4711
    # "May" is a whole name as well as a short one.
    twins = [each.translate(str.maketrans("bB", "Bb")) for each in formats]
    return {"date_formats": list(dict.fromkeys([*formats, *twins]))}


def _swapped(date_format: str, separator: str) -> str:
    """With the month in the place of the day, if `separator` stands between them."""
    found = _day_and_month.match(date_format)
    is_meant = found is not None and found[3] == separator
    return _day_and_month.sub(r"\1\4\3\2", date_format) if is_meant else date_format


def candidates(texts: Sequence[str], *, dates: bool) -> list[Notation]:
    """The notations that one of `texts` suggests."""
    firsts = [text for text in texts if any(map(str.isdigit, text))][:_MOST_FORMATS]
    if not dates:
        marks = [each for text in texts for each in number_marks([text])]
        return [Notation(*each, signs=True) for each in dict.fromkeys(marks)]
    found = (
        tuple(dict.fromkeys(each for text in firsts for each in _formats(text, day_first)))
        for day_first in (True, False)
    )
    return [Notation(date_formats=formats) for formats in dict.fromkeys(found)]


def without_strays(texts: Sequence[str], *, dates: bool) -> list[str]:
    """Those of `texts` that are dates, or else numbers, in some spelling."""
    notations = candidates(texts, dates=dates)
    readers = [each.moment if dates else each.declared_number for each in notations]
    return [
        text
        for text in texts
        if any(read(text) is not None for read in readers)
        or (dates and any(any(_formats(text, order)) for order in (True, False)))
    ]


def date_formats(texts: Sequence[str], *, day_first: bool) -> tuple[str, ...] | None:
    """Formats that read all of `texts` that are not ISO 8601, with one order of day and month.

    >>> date_formats(["1/21/77", "June 29, 2022"], day_first=False)
    ('%m/%d/%y', '%B %d, %Y')
    """
    chosen: list[str] = []
    unread = [text for text in texts if Notation().moment(text) is None]
    while unread:
        if len(chosen) == _MOST_FORMATS or not (options := list(_formats(unread[0], day_first))):
            return None
        left = {each: [text for text in unread if not _reads(each, text)] for each in options}
        chosen.append(best := min(options, key=lambda each: len(left[each])))
        unread = left[best]
    return tuple(chosen) if len({"%z" in each for each in chosen}) == 1 else None


def _reads(date_format: str, text: str) -> bool:
    return Notation(date_formats=(date_format,)).formatted_moment(text) is not None


def _formats(text: str, day_first: bool) -> Iterator[str]:
    if len(text) > _LONGEST_DATE or "%" in text or _is_version(text):
        return
    parts = re.findall(r"%.|[0-9]+|[A-Za-z]+|.", _clock.sub(_clock_format, text, count=1))
    numbers = [part for part in parts if part.isdigit()]
    has_month = any(_word(part)[0] == "%b" for part in parts)
    if len(numbers) != (2 if has_month else 3):
        return
    year = "%Y" if len(numbers[-1]) == 4 else "%y"
    if len(numbers[0]) == 4:
        order = ["%Y", "%d"] if has_month else ["%Y", "%m", "%d"]
    else:
        order = (
            ["%d", year] if has_month else [*(["%d", "%m"] if day_first else ["%m", "%d"]), year]
        )
    choices = [[order.pop(0)] if part.isdigit() else _word(part) for part in parts]
    literals = [each[0] for each in choices if each[0].isalpha()]
    # A range, such as "Mar 21 - Apr 20", has one part twice.
    if set(literals) <= {"T", "at"} and all_unique(c[0] for c in choices if c[0][0] == "%"):
        yield from (each for each in map("".join, product(*choices)) if _reads(each, text))


def _word(part: str) -> list[str]:
    """The directives that `part` may stand for, or else itself."""
    start = part[:3].lower()
    if start in _MONTHS.split():
        return ["%b", "%B"]
    return ["%a", "%A"] if start in _WEEKDAYS.split() else [part]


def _clock_format(clock: re.Match[str]) -> str:
    half, zone = clock["half"], clock["zone"]
    return (
        ("%H:%M" if half is None else "%I:%M")
        + (":%S" if clock["seconds"] else "")
        + (f"{clock['point']}%f" if clock["point"] else "")
        + ("" if half is None else f"{half}%p")
        + ("" if zone is None else f"{zone}%z")
    )
