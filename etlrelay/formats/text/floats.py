"""Which written numbers are floats, and which have digits that only a decimal can keep."""

from decimal import Decimal, InvalidOperation

from etlrelay.tables.values.cast import FLOAT_DIGITS

_MOST_DIGITS = 17


def is_float(text: str) -> bool:
    """True if `text`, a number with a point or an exponent, is how some float is printed.

    That is so if the nearest float, printed to as many digits (17 at most), gives the same digits,
    or if its shortest form is the same number.

    >>> is_float("-72.886806000000007"), is_float("999999999999999.99"), is_float("1e999")
    (True, False, False)
    """
    if len(text) <= FLOAT_DIGITS and "e" not in text and "E" not in text:
        return True
    try:
        exact, nearest = Decimal(text), float(text)
    except InvalidOperation:  # an exponent of some twenty digits
        return False
    if Decimal(repr(nearest)) == exact:
        return True
    digits = len(exact.as_tuple().digits)
    return digits <= _MOST_DIGITS and Decimal(f"{nearest:.{digits - 1}e}") == exact
