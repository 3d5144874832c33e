"""The top of a delimited file: its delimiter, its padding and its column names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from etlrelay.formats.csv import layout
from etlrelay.formats.csv.delimiters import (
    absent_from,
    counts,
    is_padded,
    outline,
    sniff,
    splits_those_below,
)
from etlrelay.formats.csv.layout import Top
from etlrelay.formats.csv.quoting import QUOTE_PROPERLY, TEXT_AFTER_QUOTE, mending_option
from etlrelay.formats.csv.syntax import DELIMITERS, LINE_BREAK, NEEDS_QUOTES, OpenQuote, Syntax
from etlrelay.formats.text.blocks import (
    Cutter,
    Malformed,
    count_lines,
    require_utf8,
    wrong_encoding,
)
from etlrelay.formats.text.names import filled, on_renaming, unique_names

MAX_COLUMNS = 100_000

_HEAD_BYTES = 1 << 16
_match_sep_line = re.compile(rb'"?sep=([^\r\n])"?[,;\t|]*(?:%s|\Z)' % LINE_BREAK, re.I).match


@dataclass(frozen=True)
class Dialect:
    """What the user has said of a file's layout."""

    delimiter: str | None
    quote: str | None
    escape: str | None
    trim: bool
    skip_rows: int
    names: tuple[str, ...] | None
    commas_in_numbers: bool


@dataclass(frozen=True)
class Header:
    syntax: Syntax
    names: tuple[str, ...]  # for each field of a row; "" for those at the end that must stay empty
    cells: tuple[str, ...] = ()  # as the file has them; none if the user gave the names
    lines: int = 0  # from the start of the file to the first row


class HeaderReader:
    """Consumes all that stands above the first row. `line` is the line that it has reached."""

    def __init__(self, cutter: Cutter, dialect: Dialect, usual_delimiter: str | None) -> None:
        self._cutter, self._dialect = cutter, dialect
        self._told = dialect.delimiter
        self._delimiter = dialect.delimiter or usual_delimiter
        self.line = 1
        self.warnings: list[str] = []
        self.renaming: str | None = None

    def read(self) -> Header | None:
        dialect, head = self._dialect, self._head()
        if b"\0" in head[:2]:  # UTF-16 with no byte-order mark is valid UTF-8, but not text
            raise Malformed(wrong_encoding(head))
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            require_utf8(head)
        skip_rows = dialect.skip_rows
        if (hint := _match_sep_line(head)) and hint[1].isascii():
            self._told = self._delimiter = self._told or hint[1].decode()
            skip_rows = max(skip_rows, 1)
        head = self._skip(skip_rows)
        if not head and dialect.names is None:
            return None
        require_utf8(head)
        lines = outline(head, dialect.quote, dialect.escape)
        syntax = self._syntax(head, lines)
        if dialect.names is None:
            return self._read_names(syntax, head, lines)
        width = None
        if any(line.rstrip().endswith(syntax.delimiter.encode()) for line in lines):
            width = layout.row_width(Top(head, syntax, self.line).rows, len(dialect.names))
        return Header(syntax, _padded(dialect.names, width), lines=self.line - 1)

    def _head(self) -> bytes:
        """What comes next, without consuming it."""
        self._cutter.put_back(head := self._cutter.take(_HEAD_BYTES))
        if len(head) > _HEAD_BYTES // 4 and count_lines(head) < 5:
            self._cutter.put_back(head := self._cutter.take(5 * len(head)))
        return head

    def _skip(self, count: int) -> bytes:
        """Pass `count` lines and any blank ones. Gives what comes next, without consuming it."""
        blank = f" {DELIMITERS}\r\n{self._delimiter or ''}".encode()
        while block := self._cutter.take(_HEAD_BYTES):
            offset = 0
            for text in block.splitlines(keepends=True):
                if self.line > count and text.strip(blank):
                    self._cutter.put_back(block[offset:])
                    return self._head()
                offset += len(text)
                self.line += 1
        lines, asked = self.line - 1, self._dialect.skip_rows
        if lines and asked and (asked > lines or self._dialect.names is None):
            message = f"the file has {lines} line(s), so none is left after skipping {asked}."
            raise Malformed(f"{message} Skip only the lines above the header.", -1)
        return b""

    def _syntax(self, head: bytes, lines: list[bytes]) -> Syntax:
        dialect, delimiter = self._dialect, self._delimiter
        if delimiter is None:
            is_bare = dialect.commas_in_numbers  # in a single column, a comma needs no quotes
            delimiter, *others = sniff(lines, is_bare) or [absent_from(head) if is_bare else ","]
            if others and len(lines) > 1:
                self.warnings.append(
                    f"the fields are split at {delimiter!r}, but {others[0]!r} fits as well. "
                    f"If it is meant, pass delimiter={others[0]!r}. If not, name the delimiter."
                )
        padded = is_padded(lines, delimiter)
        return Syntax(delimiter, dialect.quote, dialect.escape, padded, dialect.trim)

    def _read_names(self, syntax: Syntax, head: bytes, lines: list[bytes]) -> Header:
        block = self._cutter.take(_HEAD_BYTES, syntax.record_end)
        require_utf8(block)
        try:
            fields, end = self._first_record(syntax, block)
        except Malformed as fault:
            raise self._explained(fault, Top(head, syntax, self.line)) from None
        self._cutter.put_back(block[end:])
        needlessly = any(quoted and not re.search(NEEDS_QUOTES, name) for name, quoted in fields)
        if needlessly and syntax.plain.quotes_every_field(syntax.standard(block)):
            syntax = replace(syntax, all_quoted=True)
        cells = [name if quoted and not syntax.trim else name.strip() for name, quoted in fields]
        width = len(cells)
        if width == 1 or not all(cells[1:]) or len(set(counts(lines, syntax.delimiter))) > 1:
            cells, width = self._laid_out(Top(head, syntax, self.line), lines, cells)
        named = cells[: filled(cells) or len(cells)]
        names = unique_names(named)
        self.renaming = on_renaming(named, names)
        self.line += count_lines(block[:end]) + (not block[:end].endswith((b"\n", b"\r")))
        return Header(syntax, _padded(names, width), tuple(cells), self.line - 1)

    def _first_record(self, syntax: Syntax, block: bytes) -> tuple[list[tuple[str, bool]], int]:
        _, record, end = next(syntax.records(block))
        record = syntax.standard(record)
        if (width := syntax.plain.width(record)) is None:
            raise OpenQuote(f"{TEXT_AFTER_QUOTE} in the header.")
        if width > MAX_COLUMNS:
            raise Malformed(f"the header has more than the limit of {MAX_COLUMNS:,} columns")
        return syntax.plain.fields(record), end

    def _explained(self, fault: Malformed, top: Top) -> Malformed:
        """`fault`, with a way around it if that is one of quotes."""
        if not isinstance(fault, OpenQuote):
            return fault
        if self._told is None and (delimiter := layout.other_delimiter(top)):
            return Malformed(f"{fault} Pass delimiter={delimiter!r}.", fault.line)
        literal = Top(top.head, replace(top.syntax, quote=None), top.line)
        layout.refuse_titles(literal, self._delimiter or DELIMITERS, surely=True)
        width = len(literal.rows[-1])
        advice = mending_option(top.syntax, top.head, width, 0) or QUOTE_PROPERLY
        return Malformed(f"{fault} {advice}", fault.line)

    def _laid_out(self, top: Top, lines: list[bytes], cells: list[str]) -> tuple[list[str], int]:
        """The header's cells and the width of a row, if the first lines are no plain table."""
        if not top.rows or len(top.rows[0]) != len(cells):
            return cells, len(cells)
        if len(cells) == 1 and self._told is None and (other := layout.other_delimiter(top)):
            advice = f"but {other!r} splits every line alike. Pass delimiter={other!r}."
            if any(len(row) > 1 for row in top.rows):
                raise Malformed(f"this line has one field, {advice}")
            quietly = "To keep one column quietly, name any other delimiter."
            self.warnings.append(f"the file is read as one column, {advice} {quietly}")
            return cells, 1
        delimiters = self._delimiter or DELIMITERS
        if self._dialect.commas_in_numbers and top.syntax.delimiter != ",":
            delimiters = delimiters.replace(",", "")
        layout.refuse_titles(top, delimiters, surely=True)
        if (width := layout.row_width(top.rows[1:], filled(cells) or 1)) and width > 1:
            return cells, width
        if layout.has_row_names(top):
            return self._with_row_names(cells)
        unsplit = delimiters.replace(",", "") if len(cells) == 1 and not self._delimiter else ""
        if below := next((d for d in unsplit if splits_those_below(lines, d)), None):
            top = top.split_by(below)
        widths = Counter(map(len, top.rows[1:]))
        if widths and (below or (len(cells) not in widths and max(widths.values()) > 1)):
            layout.refuse_titles(top, delimiters, surely=False)
            raise layout.misfitting(top)
        return cells, len(cells)

    def _with_row_names(self, cells: list[str]) -> tuple[list[str], int]:
        names = unique_names(["", *cells])
        self.warnings.append(
            "each row has one more field than the header, so the first is taken as a row name, "
            f"in column {names[0]!r}."
        )
        return ["", *cells], len(names)


def _padded(names: Sequence[str], width: int | None) -> tuple[str, ...]:
    return (*names, *[""] * ((width or 0) - len(names)))
