"""What one piece of text means. This defines it; the kernel only gets there faster."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from functools import cache, cached_property
from typing import Any

from etlrelay.formats.text.floats import is_float

# Null among numbers, dates and booleans. In a text column they are text.
NULL_MARKERS = ("", "NA", "N/A", "n/a", "null", "NULL")

# No leading zero or plus sign, and no bare 12E3: those are more often codes than numbers.
NUMBER = (
    r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[0-9]+|[eE][+-][0-9]+)?"
    r"|(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][+-]?[0-9]+)?)"
)
INTEGER = r"0|-?[1-9][0-9]*"
DATE = r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
UTC_MARK = r"(?:Z|\+00(?::?00)?)"  # any other offset would be lost in a UTC column

_is_number = re.compile(NUMBER).fullmatch
_is_any_number = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?").fullmatch
_is_integer = re.compile(INTEGER).fullmatch
_is_special = re.compile(r"-?(?:inf|Inf|Infinity)|nan|NaN").fullmatch
_is_moment = re.compile(f"{DATE}(?P<clock>{CLOCK}{UTC_MARK}?)?").fullmatch
_may_be_grouped = re.compile(r"[-+(\u2212]?[1-9][0-9]{0,2}\.[0-9]{3}[-)]?").fullmatch
_odd_sign = re.compile(r"^[+\u2212](?=[0-9.,])").sub
_accountants_minus = re.compile(r"\((.+)\)|(.+)-").fullmatch

BOOLEANS = {
    spelling(word): word == "true"
    for word in ("true", "false")
    for spelling in (str.lower, str.upper, str.title)
}
_DECLARED_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
_MOST_DIGITS = 38
_SPACES = " \u00a0\u202f"


@dataclass(frozen=True)
class Notation:
    """How a file writes its values. Each method gives None for text that it cannot read."""

    decimal: str = "."
    thousands: str | None = None
    currency: str | None = None
    date_formats: tuple[str, ...] = ()
    null_values: tuple[str, ...] = ()
    trim: bool = False
    signs: bool = False  # so that a plus or a typographic minus may stand before a number
    dot_may_group: bool = False  # so that 1.234 could be a thousand and more

    @property
    def plain_numbers(self) -> bool:
        return self.decimal == "." and self.thousands is None and self.currency is None

    @cached_property
    def _amount(self) -> re.Pattern[str]:
        sign, gap = re.escape(self.currency or ""), f"[{_SPACES}]*"
        return re.compile(f"([-+(\u2212]?){sign}{gap}(.+)|(.+?){gap}{sign}([-)]?)")

    def _without_currency(self, text: str) -> str:
        if self.currency is None or (amount := self._amount.fullmatch(text)) is None:
            return text
        return "".join(amount.groups(""))

    def _with_plain_marks(self, text: str) -> str:
        if self.plain_numbers:
            return text
        whole, point, fraction = text.partition(self.decimal)
        thousands = self.thousands
        if thousands is None and self.currency and point:  # $1,234.50 has only one reading
            thousands = "," if point == "." else "."
        if thousands is not None and (groups := _groups(thousands))[0].fullmatch(whole):
            whole = groups[1].sub("", whole)
        return "" if "." in whole else whole + (point and ".") + fraction

    def number(self, text: str) -> int | float | Decimal | None:
        """The number that `text` is, beyond doubt and exactly.

        >>> [Notation().number(text) for text in ("7", "2.5", "007", "0.12345678901234567890")]
        [7, 2.5, None, Decimal('0.12345678901234567890')]
        """
        if _is_special(text):
            return float(text)
        text = self._without_currency(text)
        if self.signs:
            text = _odd_sign(lambda sign: "" if sign[0] == "+" else "-", text)
        text = self._with_plain_marks(text)
        if _is_integer(text):
            return int(text) if len(text.lstrip("-")) <= _MOST_DIGITS else None
        if not _is_number(text):
            return None
        return float(text) if is_float(text) else _decimal(text)

    def number_among_decimals(self, text: str) -> int | float | Decimal | None:
        """`number`, but with every digit of a float that is not written in its shortest form."""
        number = self.number(text)
        if not isinstance(number, float) or _is_special(text):
            return number
        exact = self.declared_number(text)
        return number if Decimal(repr(number)) == exact else exact

    def declared_number(self, text: str) -> Decimal | None:
        """The number that `text` is, in a column that the user says holds numbers.

        >>> [str(Notation().declared_number(text)) for text in ("007", "(1.5)", "2-", "0x1F")]
        ['7', '-1.5', '-2', 'None']
        """
        if _is_special(text):
            return Decimal(text)
        text = self._without_currency(text).replace("\N{MINUS SIGN}", "-")
        if negative := _accountants_minus(text):
            text = "-" + (negative[1] or negative[2])
        text = self._with_plain_marks(text)
        return _decimal(text) if _is_any_number(text) else None

    def is_ambiguous(self, text: str) -> bool:
        return self.dot_may_group and _may_be_grouped(self._without_currency(text)) is not None

    def boolean(self, text: str) -> bool | None:
        return BOOLEANS.get(text)

    def declared_boolean(self, text: str) -> bool | None:
        return _DECLARED_BOOLEANS.get(text.lower())

    def moment(self, text: str) -> date | None:
        """A date or a datetime, by `date_format` or by ISO 8601."""
        if (formatted := self.formatted_moment(text)) is not None:
            return formatted
        if match := _is_moment(text):
            kind: Any = datetime if match["clock"] else date
            try:
                return kind.fromisoformat(text)  # type: ignore[no-any-return]
            except ValueError:
                return None
        return None

    def formatted_moment(self, text: str) -> date | None:
        for date_format in self.date_formats:
            with suppress(ValueError):  # not Arrow's strptime, which reads 31 February as March
                moment = datetime.strptime(text, date_format)
                return moment if has_clock(date_format) else moment.date()
        return None


def marks_like(thousands: str) -> str:
    return _SPACES if thousands == " " else thousands


@cache
def _groups(thousands: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    mark = f"[{re.escape(marks_like(thousands))}]"
    grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
    return re.compile(grouped), re.compile(mark)


def has_clock(date_format: str) -> bool:
    """Whether it has more than the directives of a day. Newer Pythons read more, such as %T."""
    directives = re.findall("%[-_0^#]*[0-9]*[OE]?(.)", date_format)
    return not set(directives) <= set("aAbBCdDeFGhjmntuUVwWxyYZ%")


def _decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:  # an exponent of some twenty digits
        return None
