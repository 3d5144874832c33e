"""What one piece of text means. This defines it; `shortcuts` only gets there faster."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from etlrelay.tables._values.cast import FLOAT_DIGITS, fits_float

# Null among numbers, dates and booleans. In a text column they are text.
NULL_MARKERS = ("", "NA", "N/A", "n/a", "null", "NULL")

# No leading zero or plus sign, and no bare 12E3: those are more often codes than numbers.
NUMBER = r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[0-9]+|[eE][+-][0-9]+)?|(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][+-]?[0-9]+)?)"  # noqa: E501
DATE = r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
UTC_MARK = r"(?:Z|\+00(?::?00)?)"  # any other offset would be lost in a UTC column

_is_number = re.compile(NUMBER).fullmatch
_is_any_number = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?").fullmatch
_is_integer = re.compile(r"0|-?[1-9][0-9]*").fullmatch
_is_special = re.compile(r"-?(?:inf|Inf|Infinity)|nan|NaN").fullmatch
_is_moment = re.compile(f"{DATE}(?P<clock>{CLOCK}{UTC_MARK}?)?").fullmatch
_may_be_grouped = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch
_accountants_minus = re.compile(r"\((.+)\)|(.+)-").fullmatch

_BOOLEANS = {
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
    date_format: str | None = None
    null_values: tuple[str, ...] = ()
    dot_may_group: bool = False  # so that 1.234 could be a thousand and more

    @property
    def plain_numbers(self) -> bool:
        return self.decimal == "." and self.thousands is None

    @cached_property
    def _groups(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        mark = f"[{_SPACES if self.thousands == ' ' else re.escape(self.thousands or '')}]"
        grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
        return re.compile(grouped), re.compile(mark)

    def _with_plain_marks(self, text: str) -> str:
        if self.plain_numbers:
            return text
        whole, point, fraction = text.partition(self.decimal)
        if self.thousands is not None and self._groups[0].fullmatch(whole):
            whole = self._groups[1].sub("", whole)
        return "" if "." in whole else whole + (point and ".") + fraction

    def number(self, text: str) -> int | float | Decimal | None:
        """The number that `text` is, beyond doubt and exactly.

        >>> [Notation().number(text) for text in ("7", "2.5", "007", "0.12345678901234567890")]
        [7, 2.5, None, Decimal('0.12345678901234567890')]
        """
        if _is_special(text):
            return float(text)
        text = self._with_plain_marks(text)
        if _is_integer(text):
            return int(text) if len(text.lstrip("-")) <= _MOST_DIGITS else None
        if not _is_number(text):
            return None
        if len(text) <= FLOAT_DIGITS and "e" not in text and "E" not in text:
            return float(text)
        exact = _decimal(text)
        return float(text) if exact is not None and fits_float(text) else exact

    def declared_number(self, text: str) -> Decimal | None:
        """The number that `text` is, in a column that the user says holds numbers.

        >>> [str(Notation().declared_number(text)) for text in ("007", "(1.5)", "2-", "0x1F")]
        ['7', '-1.5', '-2', 'None']
        """
        if _is_special(text):
            return Decimal(text)
        text = text.replace("\N{MINUS SIGN}", "-")
        if negative := _accountants_minus(text):
            text = "-" + (negative[1] or negative[2])
        text = self._with_plain_marks(text)
        return _decimal(text) if _is_any_number(text) else None

    def is_ambiguous(self, text: str) -> bool:
        return self.dot_may_group and _may_be_grouped(text) is not None

    def boolean(self, text: str) -> bool | None:
        return _BOOLEANS.get(text)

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
        if self.date_format is None:
            return None
        try:  # not Arrow's strptime, which reads 31 February as a day in March
            moment = datetime.strptime(text, self.date_format)
        except ValueError:
            return None
        return moment if has_clock(self.date_format) else moment.date()


def has_clock(date_format: str) -> bool:
    return re.search("%[HIMSfzXc]", date_format) is not None


def _decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:  # an exponent of some twenty digits
        return None
