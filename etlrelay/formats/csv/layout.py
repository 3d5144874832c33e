"""How the first rows of a file stand to its first line: titles, row names and spare separators."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from etlrelay.formats.csv.delimiters import LINES_EXAMINED, as_one_column, is_padded, outline
from etlrelay.formats.csv.syntax import DELIMITERS, OpenQuote, Syntax
from etlrelay.formats.text.blocks import Malformed
from etlrelay.formats.text.names import (
    could_be_header,
    filled,
    header_below_titles,
    heads_values,
    looks_like_value,
    numbered,
)

_RARE_DELIMITERS = "\x01\x1f:^~ "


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


def refuse_titles(top: Top, delimiters: str, *, surely: bool) -> None:
    """Even with `rejects=`, which would otherwise set aside every row under a title."""
    for delimiter in delimiters:
        if delimiter.encode() not in top.head or not (split := top.split_by(delimiter)).rows:
            continue
        if (index := header_below_titles(split.rows, surely=surely)) is not None:
            line = split.lines[index]
            width = len(top.rows[top.lines.index(line)]) if line in top.lines else 0
            if delimiter != top.syntax.delimiter and width == len(top.rows[0]) > 1:
                continue  # the first line's own delimiter fits that line, so this one is text
            advice = f"If the lines above that are titles, pass skip_rows={line - 1}."
            if not surely and index == len(split.rows[0]) == 1:
                advice += " " + as_one_column(top.head)
            raise Malformed(f"this line does not head the table, but line {line} could. {advice}")


def row_width(rows: Sequence[Sequence[str]], named: int) -> int | None:
    """The width of most `rows`, if that is `named` cells and then only empty ones."""
    for width, times in Counter(map(len, rows)).most_common(1):
        are_spare = all(filled(row) <= named for row in rows if len(row) == width)
        if 2 * times > len(rows) and width >= named and are_spare:
            return width
    return None


def has_row_names(top: Top) -> bool:
    """True if each row starts with a label of its own that the header leaves out, as R writes."""
    header, *rows = top.rows
    if not rows or not all(header) or any(len(row) != len(header) + 1 for row in rows):
        return False
    are_quoted = all(top.starts_quoted)
    if len({row[0] for row in rows}) < len(rows) or (len(rows) < 2 and not are_quoted):
        return False
    first_line, *others = top.head.splitlines()
    spaced = top.syntax.delimiter.encode() + b" "
    is_prose = (spaced in first_line and spaced not in others[0]) or any(
        map(looks_like_value, header)
    )
    if are_quoted or (len(header) > 1 and not is_prose):
        return True
    return not could_be_header(rows[0]) and not all(looks_like_value(row[0]) for row in rows)


def misfitting(top: Top) -> Malformed:
    """The error for a first line that is not as wide as the rows, none of which is a header."""
    width, usual = len(top.rows[0]), Counter(map(len, top.rows[1:])).most_common(1)[0][0]
    ways = [as_one_column(top.head)] * (width == 1)
    ways.append(
        f"To name the columns yourself, pass skip_rows={top.lines[1] - 1}, "
        f"names={numbered(usual)!r}."
    )
    cause = f"this line has {width} field(s), but most of those below have {usual}."
    return Malformed(" ".join([cause, *ways]))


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
