"""Which of a table's first rows is its header, and whether it has one. Rows are lists of texts."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.text.blocks import Malformed
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.names import (
    Row,
    could_be_header,
    filled,
    is_marker,
    is_value,
    is_year,
    listed,
    looks_like_value,
    numbered,
)
from etlrelay.formats.text.notation import NULL_MARKERS
from etlrelay.formats.text.options import ValueOptions
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.types import is_text

Sample = Mapping[str, pa.Array]

_MOST_TITLES = 100
_MOST_BARE_TITLES = 2  # over a table of only text, of which they could be short rows
_MOST_DETAILS = 20  # lines with one name and one value
_ROWS_EXAMINED = 20
_is_comment = re.compile(r"#[#\s]|#$").match
_is_label = re.compile(r".*:$|.*: ").match
_is_date_like = re.compile(r"\w+[-/.]\w+[-/.]\d{2}(?:\d\d)?\b(?![.,]\d)|.*[A-Za-z]{3}").match


class _Above(Enum):
    """What a row is, if a later one is the header."""

    TITLE = auto()
    BARE = auto()  # too short for the table, with nothing else to mark it as a title
    RIVAL = auto()  # which could be the header too
    DATA = auto()


class _Table:
    """The table that `rows[index]` would head."""

    def __init__(self, rows: Sequence[Row], index: int, known: Collection[str]) -> None:
        self._rows, self._index = rows, index
        self.header = _stripped(rows[index])
        self.width = filled(self.header)
        self.below = list(islice(filter(any, map(_stripped, rows[index + 1 :])), _ROWS_EXAMINED))
        self._fitting = [row for row in self.below if filled(row) <= self.width <= len(row)]
        self._values = _columns_of_values(self.header, self._fitting)
        self._is_known = _is_known(self.header, known)
        # Names over values, or the names that earlier files or the options give.
        self.is_evident = bool(self._values) or self._is_known

    def is_sound(self) -> bool:
        cells = self.header[: self.width]
        if not could_be_header(cells) or any(cell and is_marker(cell) for cell in cells):
            return False
        if self.is_evident:
            return 2 * len(self._fitting) >= len(self.below)
        repeats = any(
            c == other for row in self.below for c, other in zip(cells, row, strict=False)
        )
        return self.width > 1 and not repeats and self._fitting == self.below

    def could_start_at(self, index: int) -> bool:
        """True if that earlier row fits as the header too, whatever marks of a title it has."""
        row = self._rows[index]
        if self._is_known or filled(row) != self.width or not could_be_header(_stripped(row)):
            return False
        between = [_stripped(each) for each in self._rows[index + 1 : self._index]]
        if any(0 < len(each) < len(row) for each in between):
            return False  # which could not be a row under it
        is_set_apart = not all(map(any, between))
        are_comments = bool(between) and all(each[0][:1] == "#" for each in [row, *between] if each)
        return not (self.is_evident and (is_set_apart or are_comments or _is_prose(row)))

    def above(self) -> Iterator[_Above]:
        """What each row above the header is, but for the blank ones."""
        is_first = True
        for index, row in enumerate(self._rows[: self._index]):
            if any(cells := _stripped(row)):
                yield self._sort_of(row, cells, _stripped(self._rows[index + 1]), is_first)
                is_first = False

    def _sort_of(self, row: Row, cells: Row, following: Row, is_first: bool) -> _Above:
        count, width, is_set_apart = sum(map(bool, cells)), filled(cells), not any(following)
        is_prose = _is_prose(row) and not _is_prose(self._rows[self._index])
        is_marked = bool(_is_comment(cells[0]) and (len(cells[0]) > 1 or count == 1))
        is_marked |= bool(_is_label(cells[0])) and (
            count == 1 or not cells[width - 1].endswith(":")
        )
        if not is_marked and self._fits(cells):
            return _Above.DATA
        if self.width == 1:
            return _Above.TITLE if cells[0].startswith("#") or is_set_apart else _Above.DATA
        is_short = width < self.width or count == 1 < self.width - 1
        has_value = not could_be_header([cell for cell in cells if cell])
        if is_short and (is_marked or is_prose or has_value or is_set_apart or cells[0][:1] == "#"):
            return _Above.TITLE if self._outgrows(count) or is_marked else _Above.DATA
        if is_short and (count == 1 or all(cells[:width])):
            return _Above.BARE if self._outgrows(count) else _Above.DATA
        # Names for groups of columns, or a survey's questions.
        if count < self.width - (not cells[0]):
            is_odd = self.is_evident or 2 * count < self.width
            return _Above.TITLE if is_marked else _Above.RIVAL if is_odd else _Above.DATA
        # It is as wide as the table, so its looks must tell.
        is_dated = any(map(is_year, re.findall("[0-9]+", " ".join(cells))))
        if is_prose and (is_marked or is_dated or width > self.width):
            return _Above.TITLE
        if not self.is_evident:
            return _Above.RIVAL if width > len(self.header) else _Above.DATA
        is_more_than_odd = is_set_apart + is_prose + (len(self._values) > 1) > 1
        if is_first and is_marked and not (has_value or is_set_apart or self._is_known):
            # A header may start with "# of items" or "Name:", but then the next row does not.
            marks = (mark(cells[0]) and mark(following[0]) for mark in (_is_comment, _is_label))
            return _Above.TITLE if any(marks) else _Above.RIVAL
        if self._is_known or is_marked or is_more_than_odd or (has_value and self.width == 2):
            return _Above.TITLE
        return _Above.RIVAL if is_prose or width > self.width else _Above.DATA

    def _fits(self, cells: Row) -> bool:
        """True if `cells` has values where the table has, and nothing else there."""
        if not filled(cells) <= self.width <= len(cells):
            return False
        pairs = [(cells[place], value) for place, value in self._values.items() if cells[place]]
        return bool(pairs) and all(_are_alike(*pair) for pair in pairs)

    def _outgrows(self, count: int) -> bool:
        """True if most rows of the table have more than `count` cells."""
        return 2 * sum(filled(row) > count for row in self.below) >= len(self.below)


def count_titles(
    rows: Sequence[Row], known: Collection[str] = (), *, skipped: int = 0, may_skip: bool = True
) -> int:
    """How many of `rows`, blank ones included, stand above the header because of titles.

    `known` are names that the header is likely to have. `skipped` rows came before `rows`.

    >>> count_titles([["Sales", " 2024"], [], ["id", "total"], ["1", "2.5"]])
    2
    """
    if (found := find_header(rows, known)) is None:
        return 0
    index, is_sure = found
    if not (is_sure and may_skip):
        raise Malformed(on_later_header(skipped + index))
    return index


def find_header(rows: Sequence[Row], known: Collection[str] = ()) -> tuple[int, bool] | None:
    """The index of a later row that makes a better header than the first, and if surely so."""
    indices = [index for index, row in enumerate(rows[:_MOST_TITLES]) if any(_stripped(row))]
    if not indices or set(known).issuperset(filter(None, _stripped(rows[indices[0]]))):
        return None
    found = None
    for count, index in enumerate(indices[1:], 1):
        above = [_stripped(rows[each]) for each in indices[:count]]
        if _is_table(above):
            break
        if not could_be_header(_stripped(rows[index])):
            continue
        table = _Table(rows, index, known)
        if not table.is_sound():
            continue
        sorts = list(table.above())
        if _Above.DATA in sorts or _Above.RIVAL in sorts[:-1]:
            if found or table.width <= max(map(filled, above)) > 1 < count:
                break
            continue
        is_sure = _Above.RIVAL not in sorts
        if (bare := sorts.count(_Above.BARE)) and not table.is_evident:
            if bare > _MOST_BARE_TITLES and any(_stripped(rows[index - 1])):
                break
            # A header may lack a name.
            is_lone = all(sum(map(bool, row)) == 1 for row in above)
            is_sure &= (is_lone and bool(table.below)) or _Above.TITLE in sorts[-1:]
        is_sure &= table.is_evident or not _is_prose(rows[index])  # as in a list of "Lee, Bo"
        is_sure &= not table.could_start_at(indices[0])
        found = index, is_sure  # the next row may show that this one is a title too
    return found


def on_titles(count: int) -> Advice:
    reason = f"{count} line(s) above the header are skipped as titles."
    return Advice(reason, Way("To insist on it", skip_rows=count))


def on_later_header(count: int, *others: Way | str) -> Advice:
    """`count` lines stand above the one that could be the header."""
    return Advice(
        f"this line may not head the table, and line {count + 1} could.",
        Way("If the lines above that are titles", skip_rows=count),
        *(others or [Way("If this line is the header", header=True)]),
    )


def heads_values(row: Row, below: Sequence[Row]) -> bool:
    """True if some cell of `row` is a name, and those under it are numbers, booleans or dates."""
    return bool(_columns_of_values(row, below))


def _columns_of_values(row: Row, below: Sequence[Row]) -> dict[int, str]:
    """The places where `row` has a name over values, each with one of its values."""
    found = {}
    for place, name in enumerate(row):
        cells = [each[place] for each in below[:_ROWS_EXAMINED] if place < len(each)]
        cells = [cell for cell in cells if cell not in NULL_MARKERS and not is_marker(cell)]
        values = list(filter(looks_like_value, cells))
        is_name = not looks_like_value(name) or (is_year(name) and not any(map(is_year, cells)))
        if name and is_name and 3 * len(values) > 2 * len(cells):
            found[place] = values[0]
    return found


def _is_table(rows: Sequence[Row]) -> bool:
    """True if `rows` are too many or too regular for titles, or the first heads like values."""
    plain = (r for r in rows if not (r[0].startswith("#") or _is_label(r[0])))
    counts = Counter(sum(map(bool, row)) for row in plain)
    if any(n > (_MOST_DETAILS if count < 3 else 2) for count, n in counts.items()):
        return True
    first, *others = rows
    others = [row for row in others if len(row) == len(first)]
    if len(others) < 2 or not could_be_header([cell for cell in first if cell]):
        return False
    if _is_comment(first[0]) or _is_label(first[0]):
        return False
    return any(
        all(_are_alike(row[place], value) for row in others if row[place])
        and sum(bool(row[place]) for row in others) > 1
        for place, value in _columns_of_values(first, others).items()
    )


def _are_alike(cell: str, value: str) -> bool:
    return looks_like_value(cell) and bool(_is_date_like(cell)) == bool(_is_date_like(value))


def _is_known(cells: Row, known: Collection[str]) -> bool:
    names = [cell for cell in cells if cell]
    return 2 * sum(name in known for name in names) > len(names)


def _is_prose(row: Row) -> bool:
    """True if `row` was split at marks that a space follows, as in a sentence."""
    later = [cell for cell in row[1:] if cell.strip()]
    return bool(later) and all(cell.startswith(" ") for cell in later)


def _stripped(row: Row) -> Row:
    return [cell.strip() for cell in row]


def on_missing_header(cells: Row, columns: Sequence[Column], sample: Sample) -> Advice | None:
    """A refusal, if `cells` could be a row like those below."""
    if any(column.declared for column in columns):
        return None
    named = cells[1:] if len(cells) > 1 and not cells[0] else cells
    if all(cell == str(place) for place, cell in enumerate(named[: filled(named)])):
        return None  # as pandas names its columns, with or without an index
    pairs = [pair for pair in zip(cells, columns, strict=False) if pair[0] not in NULL_MARKERS]
    typed = [(cell, each) for cell, each in pairs if each.kind not in (pa.string(), pa.null())]
    if not any(map(len, sample.values())):
        are_years = all(is_year(cell) for cell, _ in pairs)
        values = [c for c, _ in pairs if looks_like_value(c) and (are_years or not is_year(c))]
    elif typed:
        values = [cell for cell, _ in typed] * _could_be_values(typed, sample)
    else:
        values = [cell for cell, each in pairs if _has_shape_of(cell, sample[each.name])]
    if not values:
        return None
    return Advice(
        f"the first line may not be a header, since {describe(values[0])} looks like a value.",
        Way("If the file has no header", names=numbered(len(columns))),
        Way("If that line is its header", header=True),
    )


def _could_be_values(typed: Sequence[tuple[str, Column]], sample: Sample) -> bool:
    """True if each cell could be a value of the column that it stands over."""
    are_years = all(is_year(cell) for cell, _ in typed)
    if are_years and not all(_has_years(column, sample) for _, column in typed):
        return False  # as a pivot table has them
    return all(
        looks_like_value(cell)
        if column.spelling
        else is_value(cell, column.notation) and not column.convert(strings([cell]))[1]
        for cell, column in typed
    )


def _has_shape_of(cell: str, column: pa.Array) -> bool:
    """True if `cell` is a code, an amount or a date, and all below differ only in their digits."""
    below = column[:_ROWS_EXAMINED].drop_null().to_pylist()
    shapes = {re.sub("[0-9]+", "0", text) for text in [cell, *below]}
    return bool(below) and len(shapes) == 1 and looks_like_value(cell) and not is_year(cell)


def _has_years(column: Column, sample: Sample) -> bool:
    texts = column.distinct(sample[column.name])
    return 2 * sum(map(bool, map(is_year, texts))) > len(texts)


def _is_data(first: str, column: pa.Array) -> bool:
    """True if the first cell of `column` looks like a value or a code, or comes again."""
    if not first or is_marker(first):
        return False
    comes_again = pc.is_in(column[1:], strings([first])).true_count
    return bool(looks_like_value(first) or re.search("[0-9]{3}", first) or comes_again)


def on_second_header(
    options: ValueOptions, columns: Sequence[Column], sample: Sample, skipped: int
) -> tuple[Advice, list[str]] | None:
    """A warning and its columns, if only the first row keeps them text, and it holds no value.

    `skipped` lines stand above that row.
    """
    row = {name: (text[0].as_py() or "").strip() for name, text in sample.items() if len(text) > 2}
    spoilt = [
        column.name
        for column in columns
        if row and is_text(column.kind) and not column.declared and row[column.name]
        if looks_like_value(sample[column.name][1].as_py() or "0")
    ]
    if not spoilt or any(_is_data(cell, sample[name]) for name, cell in row.items()):
        return None
    untyped = pa.string(), pa.null()
    spoilt = [name for name in spoilt if options.column(name, sample[name][1:]).kind not in untyped]
    if all(is_marker(row[name]) for name in spoilt):
        return None
    has_values = any(column.kind not in untyped for column in columns)
    if len(spoilt) == 1 < sum(map(bool, row.values())) and not has_values:
        return None  # a row like any other, with one word among numbers
    ways = [Way("If that row holds units", skip_rows=skipped + 1, names=list(sample))]
    if all(cells := list(row.values())) and could_be_header(cells):
        ways.append(Way("If it is the header", skip_rows=skipped))
    example = describe(row[spoilt[0]])
    reason = f"{listed(spoilt)} kept as text because of {example} in the first row."
    return Advice(reason, *ways), spoilt
