"""Column names, and what tells a name from a value. Rows are lists of texts."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from etlrelay.formats.text.notation import CLOCK, DATE, NULL_MARKERS, Notation
from etlrelay.formats.text.spellings import date_formats

Row = Sequence[str]

_PLAIN = Notation()
_MOST_TITLES = 100
_MOST_LISTED = 30
_ROWS_EXAMINED = 20
_is_numeric = re.compile(r"\W{0,3}[0-9][0-9.,' \u00a0\u2019\u202f]*+\W{0,3}").fullmatch
_starts_as_moment = re.compile(DATE + CLOCK).match
is_marker = re.compile(
    r"#(?:N/?A|DIV/0|VALUE|REF|NAME|NUM|NULL|SPILL|CALC|ERROR)[!?]?|[-\u2013\u2014?.]{1,3}|\\N"
    r"|[(<]?(?:none|null|nil|missing|n[./]?a\.?|nat|k\. ?a\.|n[./][dv]\.?)[)>]?",
    re.IGNORECASE,
).fullmatch
is_year = re.compile(r"(?:1[89]|20)[0-9]{2}").fullmatch


def numbered(width: int) -> list[str]:
    return [f"column_{place}" for place in range(1, width + 1)]


def unique_names(cells: Row) -> list[str]:
    """A name for each cell of a header, with a number for those that are empty or repeated.

    >>> unique_names(["k", "", "k", "k_2"])
    ['k', 'column_2', 'k_3', 'k_2']
    """
    taken = set(cells)
    names: dict[str, None] = {}
    suffixes = {cell: count(2) for cell in cells}
    for place, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{place}"
        if not cell or cell in names:
            while name in taken:
                name = f"{stem}_{next(suffixes[cell])}"
        taken.add(name)
        names[name] = None
    return list(names)


def on_renaming(cells: Row, names: Row) -> str | None:
    """A warning, if `unique_names` changed any but the first, which pandas and R leave empty."""
    changed = [name for cell, name in zip(cells[1:], names[1:], strict=True) if cell != name]
    if not changed:
        return None
    return f"the header has empty or repeated names, so {listed(changed)} named by number."


def listed(names: Sequence[str]) -> str:
    """The subject and verb of a sentence about the columns `names`."""
    if len(names) == 1:
        return f"column {names[0]!r} is"
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return f"columns {', '.join(map(repr, names[:_MOST_LISTED]))}{more} are"


def is_value(text: str, notation: Notation = _PLAIN) -> bool:
    """True if `text` is read as a number, a boolean or a date."""
    readers = notation.number, notation.boolean, notation.moment
    return not notation.is_ambiguous(text) and any(read(text) is not None for read in readers)


def looks_like_value(text: str) -> bool:
    """True if `text` is a number, a boolean or a date in some notation."""
    if not any(map(str.isdigit, text)):
        return _PLAIN.boolean(text) is not None
    return bool(
        _is_numeric(text)
        or _starts_as_moment(text)
        or is_value(text)
        or any(date_formats([text], day_first=order) for order in (True, False))
    )


def filled(row: Row) -> int:
    """The width of `row` without the empty cells at its end."""
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def could_be_header(row: Row) -> bool:
    """True if `row` has a word or a year in every cell, though the first may be empty."""
    cells = row[: filled(row)]
    return all(cells[1:]) and not any(looks_like_value(c) and not is_year(c) for c in cells)


def heads_values(row: Row, below: Sequence[Row]) -> bool:
    """True if some cell of `row` is a name, and those under it are numbers, booleans or dates."""
    for place, name in enumerate(row):
        cells = [each[place] for each in below[:_ROWS_EXAMINED] if place < len(each)]
        cells = [cell for cell in cells if cell not in NULL_MARKERS]
        if name and cells and 3 * sum(map(looks_like_value, cells)) > 2 * len(cells):  # noqa: SIM102
            if not looks_like_value(name) or (is_year(name) and not any(map(is_year, cells))):
                return True
    return False


def header_below_titles(rows: Sequence[Row], *, surely: bool) -> int | None:
    """The index of a later row that makes a better header than the first.

    With `surely`, it must stand over values, or else under a first row that is mostly empty.
    """
    first = rows[0]
    is_sparse = 2 * sum(map(bool, first)) < len(first) or not any(first[1:])
    for index, row in enumerate(rows[1:_MOST_TITLES], 1):
        below, width = rows[index + 1 :], filled(row)
        is_fuller = len(row) != len(first) or width > sum(map(bool, first[1:])) + 1
        if width < 2 or not is_fuller or not could_be_header(row):
            continue
        fitting = [each for each in below if filled(each) <= width <= len(each)]
        if 2 * len(fitting) < len(below) or _is_table(rows[:index]):
            continue
        if not surely or heads_values(row, fitting) or (is_sparse and len(row) == len(first)):
            return index
    return None


def _is_table(rows: Sequence[Row]) -> bool:
    widths = Counter(map(len, rows))
    first = rows[0]
    is_regular = filled(first) > 1 and widths[len(first)] > 2
    return is_regular and could_be_header([c for c in first if c]) and heads_values(first, rows[1:])
