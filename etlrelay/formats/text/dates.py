"""The `strptime` formats that some written dates may be in, for a message to offer."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from etlrelay.formats.text.notation import Notation

_MOST_FORMATS = 4
_LONGEST_DATE = 60
_clock = re.compile(
    r"(?<![0-9])[0-9]{1,2}:[0-9]{2}(?P<seconds>:[0-9]{2}(?:(?P<point>[.,])[0-9]{1,6})?)?"
    r"(?:(?P<half> ?)[AaPp][Mm])?(?:(?P<zone> ?)(?:Z|[+-][0-9]{2}:?[0-9]{2}))?"
)
_is_version = re.compile(r"\d\.\d+\.\d\d|\d+\.\d\.\d\d").fullmatch
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "mon tue wed thu fri sat sun"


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
    if set(literals) <= {"T", "at"} and sum(len(each) > 1 for each in choices) <= 2:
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
