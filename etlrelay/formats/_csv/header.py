"""The top of a delimited file: its delimiter, its padding and its column names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from more_itertools import duplicates_everseen

from etlrelay.formats._csv.syntax import DELIMITERS, LINE_BREAK, NEEDS_QUOTES, Syntax
from etlrelay.formats._text.blocks import (
    NOT_UTF8,
    Cutter,
    Malformed,
    count_lines,
    require_utf8,
)

MAX_COLUMNS = 100_000
SKIP_ROWS = "If there are title lines above the header, pass skip_rows= with their number."

_HEAD_BYTES = 1 << 16
_LINES_EXAMINED = 200
_match_sep_line = re.compile(rb'"?sep=([^\r\n])"?[,;\t|]*(?:%s|\Z)' % LINE_BREAK, re.I).match


@dataclass(frozen=True)
class Header:
    syntax: Syntax
    names: tuple[str, ...]  # "" for the unnamed columns at the end, which must stay empty


class HeaderReader:
    """Consumes all that stands above the first row. `line` is the line that it has reached."""

    def __init__(self, cutter: Cutter, delimiter: str | None, quote: str | None) -> None:
        self._cutter, self._delimiter, self._quote = cutter, delimiter, quote
        self.line = 1

    def read(self, skip_rows: int, names: Sequence[str] | None) -> Header | None:
        head = self._cutter.take(_HEAD_BYTES)
        self._cutter.put_back(head)
        if b"\0" in head[:2]:  # UTF-16 with no byte-order mark is valid UTF-8, but not text
            raise Malformed(NOT_UTF8)
        if (hint := _match_sep_line(head)) and hint[1].isascii():
            self._delimiter = self._delimiter or hint[1].decode()
            skip_rows = max(skip_rows, 1)
        head = self._skip(skip_rows)
        if not head and names is None:
            return None
        require_utf8(head)
        lines = _outline(head, self._quote)
        syntax = Syntax(self._delimiter or _sniff(lines), self._quote)
        syntax = replace(syntax, padded=_is_padded(lines, syntax.delimiter))
        if names is not None:
            return Header(syntax, tuple(names))
        _refuse_titles(lines, syntax.delimiter)
        return self._read_names(syntax)

    def _skip(self, count: int) -> bytes:
        """Pass `count` lines and any blank ones. Gives what comes next, without consuming it."""
        blank = f" {DELIMITERS}\r\n{self._delimiter or ''}".encode()
        while block := self._cutter.take(_HEAD_BYTES):
            offset = 0
            for text in block.splitlines(keepends=True):
                if self.line > count and text.strip(blank):
                    self._cutter.put_back(block[offset:])
                    self._cutter.put_back(head := self._cutter.take(_HEAD_BYTES))
                    return head
                offset += len(text)
                self.line += 1
        return b""

    def _read_names(self, syntax: Syntax) -> Header:
        block = self._cutter.take(_HEAD_BYTES, syntax.record_end)
        require_utf8(block)
        _, record, end = next(syntax.records(block))
        self._cutter.put_back(block[end:])
        record = syntax.unpadded(record)
        if (width := syntax.width(record)) is None:
            raise Malformed(f"text follows a closing quote in the header. {SKIP_ROWS}")
        if width > MAX_COLUMNS:
            raise Malformed(f"the header has more than the limit of {MAX_COLUMNS:,} columns")
        fields = syntax.fields(record)
        needlessly = any(quoted and not re.search(NEEDS_QUOTES, name) for name, quoted in fields)
        if needlessly and syntax.quotes_every_field(syntax.unpadded(block)):
            syntax = replace(syntax, all_quoted=True)
        names = _checked([name if quoted else name.strip() for name, quoted in fields])
        self.line += count_lines(block[:end])
        return Header(syntax, names)


def _outline(head: bytes, quote: str | None) -> list[bytes]:
    """The first records that are not blank, with each quoted field reduced to one quote."""
    if quote is not None:
        q = re.escape(quote).encode()
        head = re.sub(rb"(?<![^,;\t|\r\n ])%s(?:[^%s]++|%s%s)*+(?:%s|\Z)" % ((q,) * 5), b'"', head)
    lines = head.splitlines()[: 5 * _LINES_EXAMINED]
    return [line for line in lines if line.strip(b" " + DELIMITERS.encode())][:_LINES_EXAMINED]


def _counts(lines: list[bytes], delimiter: str) -> list[int]:
    return [line.count(delimiter.encode()) for line in lines]


def _sniff(lines: list[bytes]) -> str:
    counts = {delimiter: _counts(lines, delimiter) for delimiter in DELIMITERS}
    scores = {d: (each.count(each[0]), each[0]) for d, each in counts.items() if each and each[0]}
    if scores:
        best = [d for d, score in scores.items() if score == max(scores.values())]
        if len(best) > 1:
            raise Malformed(f"the delimiter could be {best[0]!r} or {best[1]!r}. Pass delimiter=.")
        return best[0]
    for delimiter in DELIMITERS[1:]:
        rest = counts[delimiter][1:]
        if 2 * sum(map(bool, rest)) > len(rest) or (len(rest) > 2 and rest[-1] == rest[-2] > 0):
            raise Malformed(
                f"this line has one field, but those below are split by {delimiter!r}. "
                f"{SKIP_ROWS} If the file has one column, pass delimiter=','."
            )
    return ","


def _is_padded(lines: list[bytes], delimiter: str) -> bool:
    mark = re.escape(delimiter).encode()
    unpadded = re.compile(b'%s(?![ "]|$|%s)' % (mark, mark)).search
    has_padding = bool(lines) and delimiter.encode() + b" " in lines[0]
    return delimiter != " " and has_padding and not any(map(unpadded, lines))


def _refuse_titles(lines: list[bytes], delimiter: str) -> None:
    """Even with `rejects=`, which would otherwise set aside every row under a title."""
    first, *rest = _counts(lines, delimiter) or [0]
    for usual, times in Counter(rest).most_common(1):
        if times > 1 and first not in rest:
            raise Malformed(
                f"this line has {first + 1} field(s), but most of those below have {usual + 1}. "
                + SKIP_ROWS
            )


def _checked(names: list[str]) -> tuple[str, ...]:
    named = len(names)
    while named and not names[named - 1]:
        named -= 1
    if not names[0] and named == len(names):
        names[0] = "column_1"  # the row labels that pandas and R write
    if not named or not all(names[:named]):
        raise Malformed(
            f"column {names.index('') + 1} has no name. {SKIP_ROWS} "
            "To name the columns yourself, pass names= and skip the header."
        )
    for name in duplicates_everseen(names[:named]):
        raise Malformed(
            f"two columns are named {name!r}. Rename one, or pass names= and skip the header "
            "with skip_rows=."
        )
    return tuple(names)
