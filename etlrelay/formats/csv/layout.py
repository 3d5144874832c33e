"""How the first rows of a file stand to its first line: titles, row names and spare separators."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.csv.delimiters import LINES_EXAMINED, as_one_column, is_padded, outline
from etlrelay.formats.csv.syntax import DELIMITERS, OpenQuote, Syntax
from etlrelay.formats.text.blocks import Malformed
from etlrelay.formats.text.headers import find_header, heads_values
from etlrelay.formats.text.names import (
    could_be_header,
    filled,
    looks_like_value,
    numbered,
    unique_names,
)

MEND_OR_REJECT = "Mend the row, or set such rows aside with rejects=."
MARKS_IN_TEXT = ":^~ "  # which may be delimiters, but are at home in a value too
_RARE_DELIMITERS = "\x01\x1f" + MARKS_IN_TEXT


@dataclass
class Top:
    """The first well-quoted records of a file, which start at `line`."""

    head: bytes
    syntax: Syntax
    line: int

    def __post_init__(self) -> None:
        syntax = self.syntax.plain
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        self.starts_quoted: list[bool] = []
        self.is_sound = False
        with suppress(OpenQuote):
            records = syntax.records(self.syntax.standard(self.head))
            faults = 0
            for line, record, _ in islice(records, LINES_EXAMINED):
                if syntax.width(record) is None:
                    faults += 1
                    continue
                fields = syntax.fields(record)
                self.rows.append([text.strip() for text, _ in fields])
                self.lines.append(self.line + line)
                self.starts_quoted.append(fields[0][1])
            self.is_sound = not faults

    def split_by(self, delimiter: str) -> "Top":
        lines = outline(self.head, self.syntax.quote, self.syntax.escape)
        syntax = replace(self.syntax, delimiter=delimiter, padded=is_padded(lines, delimiter))
        return Top(self.head, syntax, self.line)


def later_header(
    head: bytes, syntax: Syntax, delimiters: str, known: Collection[str]
) -> tuple[int, bool] | None:
    """How many lines of `head` stand above a better header than its first, and if surely so."""
    present = [each for each in delimiters if each.encode() in head] or delimiters[:1]
    splits = {each: _rows_by_line(head, replace(syntax, delimiter=each)) for each in present}
    found = []
    for delimiter, (rows, lines) in splits.items():
        if (header := find_header(rows, known)) is None:
            continue
        line, width = lines[header[0]], len(rows[header[0]])
        # This mark is mere text if another splits that line further, or as it does the first.
        widths = [
            (len(other[at.index(line)]), len(other[0]))
            for mark, (other, at) in splits.items()
            if mark != delimiter and line in at
        ]
        if not any(there > width or there == first > 1 for there, first in widths):
            found.append((line, header[1] and not _may_be_one_column(rows[header[0] :], delimiter)))
    return min(found, default=None)


def _may_be_one_column(rows: list[list[str]], delimiter: str) -> bool:
    """True for pairs of words, such as `Oslo|Rome`, which a file of one column need not quote."""
    return delimiter in ";|" and len(rows[0]) == 2 and not heads_values(rows[0], rows[1:])


def _rows_by_line(head: bytes, syntax: Syntax) -> tuple[list[list[str]], list[int]]:
    """The first records, with an empty one for each run of blank lines, and their lines."""
    rows: list[list[str]] = []
    lines: list[int] = []
    with suppress(OpenQuote):
        end = 0
        for line, record, _ in islice(syntax.plain.records(syntax.standard(head)), LINES_EXAMINED):
            if line > end:
                rows.append([])
                lines.append(end)
            # A space inside quotes is part of a value, and no sign of a sentence.
            rows.append([t.strip() if quoted else t for t, quoted in syntax.plain.fields(record)])
            lines.append(line)
            end = line + len(record.splitlines())
    return rows, lines


def row_width(rows: Sequence[Sequence[str]], named: int) -> int | None:
    """The width of most `rows`, if that is `named` cells and then only empty ones."""
    for width, times in Counter(map(len, rows)).most_common(1):
        are_spare = all(filled(row) <= named for row in rows if len(row) == width)
        if 2 * times > len(rows) and width >= named and are_spare:
            return width
    return None


def has_row_names(top: Top) -> bool:
    """True if each row starts with a quoted label that the header leaves out, as R writes."""
    header, *rows = top.rows
    if not rows or not all(header) or any(len(row) != len(header) + 1 for row in rows):
        return False
    return all(top.starts_quoted) and len({row[0] for row in rows}) == len(rows)


def misfitting(top: Top) -> Malformed:
    """The error for a first line that is not as wide as the rows, none of which is a header."""
    first, usual = top.rows[0], Counter(map(len, top.rows[1:])).most_common(1)[0][0]
    ways: list[Way | str] = [as_one_column(top.head)] * (len(first) == 1)
    if len(first) > 1 and not could_be_header(first):  # a row, which no advice may drop
        ways += [Way("If the file has no header", names=numbered(usual)), MEND_OR_REJECT]
    else:
        if 1 < len(first) == usual - 1:
            names = unique_names(["", *first])
            ways.append(Way("If each row starts with its name", skip_rows=top.line, names=names))
        ways.append(Way("To name the columns yourself", skip_rows=top.line, names=numbered(usual)))
    cause = f"this line has {len(first)} field(s), but most of those below have {usual}."
    return Malformed(Advice(cause, *ways))


def other_delimiter(top: Top) -> str | None:
    """A mark that splits every line of a one-column file alike, and seems meant to."""
    first_line = re.split(rb"[\r\n]", top.head, maxsplit=1)[0]
    for delimiter in DELIMITERS + _RARE_DELIMITERS:
        if delimiter.encode() not in first_line or delimiter == top.syntax.quote:
            continue
        split = top.split_by(delimiter)
        if not split.rows:
            continue
        header, *rows = split.rows
        if (width := filled(header)) < 2 or not all(header[1:width]):
            continue
        if top.line not in top.lines and split.syntax.quotes_every_field(first_line):
            return delimiter  # nothing else makes sense of the quotes
        is_even = (
            split.is_sound and bool(rows) and all(filled(row) <= width <= len(row) for row in rows)
        )
        are_times = delimiter in " :" and len(top.rows) > 1 and all(map(_is_time, top.rows[1:]))
        is_meant = delimiter != " " or width > 2 or heads_values(header, rows)
        if is_even and is_meant and not are_times:
            return delimiter
    return None


def _is_time(row: Sequence[str]) -> bool:
    return looks_like_value(row[0]) and re.search("[:A-Za-z]", row[0]) is not None
