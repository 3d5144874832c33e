"""The methods of an expression for text and for times. Each checks its arguments at once."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from more_itertools import duplicates_everseen

from etlrelay.core.describe import describe, describe_call
from etlrelay.core.errors import did_you_mean
from etlrelay.tables.expr.layouts import tokens_of
from etlrelay.tables.expr.node import Node
from etlrelay.tables.expr.patterns import Pattern, Replacement
from etlrelay.tables.expr.times import UNITS
from etlrelay.tables.expr.zones import PER_SECOND, zone_named

T = TypeVar("T")
_SAMPLE = datetime(2024, 1, 31, tzinfo=UTC)


def require(method: str, value: T, kind: Any, what: str) -> T:
    if isinstance(value, Node):
        raise TypeError(
            f"{method} takes a constant, not another column. "
            "To combine columns in Python, write a function of them: lambda a, b: ..."
        )
    if not isinstance(value, kind):
        raise TypeError(f"{method} takes {what}, not {describe(value)}")
    return value


def _compiled(method: str, pattern: Pattern) -> re.Pattern[str]:
    require(method, getattr(pattern, "pattern", pattern), str, "a regular expression")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"{method}: {describe(pattern)} is not a regular expression: {error}. "
            f"For that very text, write re.escape({describe(pattern)})."
        ) from None


class TextMethods(Node):
    def _with_text(self, name: str, *texts: str) -> Self:
        return self._method(name, *(require(f"{name}()", text, str, "text") for text in texts))

    def _stripped(self, name: str, chars: str | None) -> Self:
        return self._method(name) if chars is None else self._with_text(name, chars)

    def _with_affix(self, name: str, affix: str | tuple[str, ...]) -> Self:
        for each in affix if isinstance(affix, tuple) else [affix]:
            require(f"{name}()", each, str, "text, or a tuple of texts")
        return self._method(name, affix)

    def strip(self, chars: str | None = None) -> Self:
        """Without whitespace, or any of `chars`, at either end."""
        return self._stripped("strip", chars)

    def lstrip(self, chars: str | None = None) -> Self:
        """Without whitespace, or any of `chars`, at the start."""
        return self._stripped("lstrip", chars)

    def rstrip(self, chars: str | None = None) -> Self:
        """Without whitespace, or any of `chars`, at the end."""
        return self._stripped("rstrip", chars)

    def lower(self) -> Self:
        """In lower case."""
        return self._method("lower")

    def upper(self) -> Self:
        """In upper case."""
        return self._method("upper")

    def title(self) -> Self:
        """With a capital at the start of each word, and only there."""
        return self._method("title")

    def replace(self, old: str, new: str, count: int = -1) -> Self:
        """With `new` in the place of each `old`, or of the first `count`."""
        texts = self._with_text("replace", old, new)
        if require("replace()", count, int, "a count") == -1:
            return texts
        return self._method("replace", old, new, count)

    def startswith(self, prefix: str | tuple[str, ...]) -> Self:
        """True where the text starts with `prefix`, or with one of several."""
        return self._with_affix("startswith", prefix)

    def endswith(self, suffix: str | tuple[str, ...]) -> Self:
        """True where the text ends with `suffix`, or with one of several."""
        return self._with_affix("endswith", suffix)

    def removeprefix(self, prefix: str) -> Self:
        """Without `prefix` at the start, if it is there."""
        return self._with_text("removeprefix", prefix)

    def removesuffix(self, suffix: str) -> Self:
        """Without `suffix` at the end, if it is there."""
        return self._with_text("removesuffix", suffix)

    def split(self, sep: str | None = None, maxsplit: int = -1) -> Self:
        """A list of the parts between each `sep`, or of the words."""
        if require("split()", sep, str | None, "text") == "":
            raise ValueError("split() cannot take an empty separator. For words, write split().")
        if require("split()", maxsplit, int, "a count") != -1:
            return self._method("split", sep, maxsplit)
        return self._stripped("split", sep)

    def zfill(self, width: int) -> Self:
        """With zeros on the left, after any sign, up to `width` characters."""
        return self._method("zfill", require("zfill()", width, int, "a width"))

    def sha256(self) -> Self:
        """The SHA-256 digest of the text in UTF-8, as 64 hexadecimal digits."""
        return self._method("sha256")

    def len(self) -> Self:
        """How many characters the text has, or how many elements the list has."""
        return self._method("len")

    def contains(self, text: Any) -> Self:
        """True where `text` is part of the text, or an element of the list."""
        if require("contains()", text, object, "text") is None or isinstance(text, re.Pattern):
            raise TypeError(f"contains() takes text, not {describe(text)}. See also matches().")
        return self._method("contains", text)

    def matches(self, pattern: Pattern) -> Self:
        """True where `re.search` finds `pattern`."""
        _compiled("matches()", pattern)
        return self._method("matches", pattern)

    def extract(self, pattern: Pattern, group: int | str = 1) -> Self:
        """A group of the first match of `pattern`, by number or name. Null if there is none."""
        compiled = _compiled("extract()", pattern)
        require("extract()", group, int | str, "a group's number or name")
        if group not in (*range(compiled.groups + 1), *compiled.groupindex):
            raise ValueError(
                f"extract(): {describe(pattern)} has no group {group!r}. Put parentheses around "
                "the part that you want, or pass group=0 for the whole match."
            )
        shown = ", ".join(map(describe, [pattern] if group == 1 else [pattern, group]))
        return self._method("extract", pattern, group, shown=shown)

    def sub(self, pattern: Pattern, replacement: Replacement) -> Self:
        """With `replacement` for each match of `pattern`, as by `re.sub`."""
        compiled = _compiled("sub()", pattern)
        if not callable(replacement):
            try:
                compiled.sub(require("sub()", replacement, str, "text"), "")
            except (re.error, IndexError) as error:
                raise ValueError(f"sub(): {describe(replacement)} has an error: {error}") from None
        return self._method("sub", pattern, replacement)


def _require_formats(method: str, formats: Sequence[str]) -> None:
    for format in formats:
        require(method, format, str, "formats, each as an argument of its own")
        directives = [token for token in tokens_of(format) if token[0] == "%" and token != "%%"]
        try:
            for directive in duplicates_everseen(directives):
                raise ValueError(f"it has {directive} twice")
            if not directives:
                raise ValueError("it has no directive")
            datetime.strptime(_SAMPLE.strftime(format), format)
        except (ValueError, re.error) as error:
            raise ValueError(
                f"{method}: {format!r} is not a format that strptime reads: {error}. "
                "Write one as '%d/%m/%Y %H:%M'."
            ) from None


class TimeMethods(Node):
    def to_date(self, *formats: str) -> Self:
        """Text as a date, by the first of `formats` that fits, or as ISO 8601. A time's date."""
        _require_formats("to_date()", formats)
        return self._method("to_date", *formats)

    def to_datetime(self, *formats: str, zone: str | None = None) -> Self:
        """Text as a time, read as by `to_date`. One with no offset is taken to be in `zone`."""
        _require_formats("to_datetime()", formats)
        options = {} if zone is None else {"zone": zone}
        if zone is not None:
            zone_named(require("zone=", zone, str, "a zone's name, such as 'Europe/Paris'"))
        shown = describe_call("", formats, options)[1:-1]
        return self._method("to_datetime", formats, zone, shown=shown)

    def from_epoch(self, unit: str) -> Self:
        """The time in UTC that is so many "s", "ms", "us" or "ns" after the start of 1970."""
        if require("from_epoch()", unit, str, "a unit, such as 's'") not in PER_SECOND:
            raise ValueError(
                f"from_epoch() has no unit {unit!r}. The units are: {', '.join(PER_SECOND)}"
            )
        return self._method("from_epoch", unit)

    def to_zone(self, name: str) -> Self:
        """The same instant, as the clocks of another zone show it."""
        zone_named(require("to_zone()", name, str, "a zone's name, such as 'Europe/Paris'"))
        return self._method("to_zone", name)

    def year(self) -> Self:
        """The year. This and the other fields are those of the column's own zone."""
        return self._method("year")

    def month(self) -> Self:
        """The month, from 1."""
        return self._method("month")

    def day(self) -> Self:
        """The day of the month, from 1."""
        return self._method("day")

    def hour(self) -> Self:
        """The hour, from 0 to 23."""
        return self._method("hour")

    def minute(self) -> Self:
        """The minute, from 0 to 59."""
        return self._method("minute")

    def weekday(self) -> Self:
        """The day of the week, from 0 for Monday."""
        return self._method("weekday")

    def strftime(self, format: str) -> Self:
        """The date or time as text."""
        return self._method("strftime", require("strftime()", format, str, "a format"))

    def truncate(self, unit: str | timedelta) -> Self:
        """The start of its year, quarter, month, week, day, hour, minute or second.

        Given a `timedelta`, the start of its span of that length, counted from 1970 on the clock.
        """
        if isinstance(unit, timedelta):
            if unit <= timedelta():
                raise ValueError(f"truncate() takes a length of time above zero, not {unit!r}")
        elif (
            require("truncate()", unit, str, "a unit such as 'month', or a timedelta") not in UNITS
        ):
            raise ValueError(
                f"truncate() has no unit {unit!r}.{did_you_mean(unit, UNITS)} "
                f"The units are: {', '.join(UNITS)}"
            )
        return self._method("truncate", unit)
