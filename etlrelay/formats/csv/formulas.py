"""Text that a spreadsheet would run when it opens a CSV file."""

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.formats.text.render import first_bytes

_EQUALS = r"=\x{ff1d}"  # some spreadsheets take the full-width forms too
_SIGNS = r"+\-\x{ff0b}\x{ff0d}"
_MARKS = rf"{_EQUALS}{_SIGNS}@\x{{ff20}}"
_OTHER_STARTS = bytes(set(range(256)) - set("=+-@ \t\n\f\r\uff1d".encode()))

_NAME = r"[\pL_][\pL\d_.]*"
_CELL = r"\$?[A-Za-z]{1,3}\$?\d+"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?%?"
_OPERATORS = r"[-+*/^&=<>:]"
_OPERAND = rf'[\s(]*(?:{_NUMBER}|{_CELL}|"[^"]*")[\s)]*'
_SUM = rf"(?:{_OPERAND}{_OPERATORS}+)*{_OPERAND}"
_FORMULAS = (
    rf"[{_EQUALS}].*[\pL\d\"]",
    rf"[{_MARKS}](?:.*[{_MARKS}*/^&<>(,;])?\s*{_NAME}\(",  # a call
    rf'[{_MARKS}].*{_NAME}\s*\([^)]*(?:["&(]|\b{_CELL})',  # a call with more than words in it
    rf"[{_MARKS}].*\|\s*(?:'.*'|\S*)\s*!\s*['\pL\d]",  # a command for another program
    rf"[{_MARKS}].*(?:\S!{_CELL}|'[!#]\S)",  # a cell of another sheet or file
    # Arithmetic. Digits with only dashes or slashes between them are a phone number or a date.
    rf"[{_SIGNS}]+{_SUM}[+*^&=<>]+{_SUM}$",
    rf"[{_SIGNS}]+(?:{_SUM}{_OPERATORS}+)?[\s(]*{_CELL}[\s)]*(?:{_OPERATORS}+{_SUM})?$",
)
_FORMULA = rf"(?s)^\s*(?:{'|'.join(_FORMULAS)})"


def first_formula(cells: pa.Array) -> str | None:
    """The first of `cells` that is a formula, and does not merely start as one does.

    >>> first_formula(pa.array(["+44 20", "@ann", "-5 kg", "-2+3"], pa.large_string()))
    '-2+3'
    """
    if not first_bytes(cells).translate(None, _OTHER_STARTS):
        return None
    found = cells.filter(pc.match_substring_regex(cells, _FORMULA))
    return found[0].as_py() if len(found) else None


def defused(cells: pa.Array) -> pa.Array:
    """`cells`, with `'` before each that starts as a formula does."""
    return pc.replace_substring_regex(cells, rf"^(\s*[{_MARKS}]|[\t\r])", r"'\1")
