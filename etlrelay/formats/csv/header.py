"""The top of a delimited file: its delimiter, its padding and its column names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import Reading
from etlrelay.formats.csv import layout
from etlrelay.formats.csv.delimiters import (
    absent_from,
    as_one_column,
    counts,
    is_padded,
    outline,
    sniff,
    splits_those_below,
)
from etlrelay.formats.csv.layout import Top
from etlrelay.formats.csv.quoting import QUOTE_PROPERLY, TEXT_AFTER_QUOTE, mending_option
from etlrelay.formats.csv.syntax import (
    DELIMITERS,
    LINE_BREAK,
    NEEDS_QUOTES,
    OpenQuote,
    Syntax,
    delimiter_by_name,
)
from etlrelay.formats.text.blocks import (
    Cutter,
    Malformed,
    count_lines,
    require_utf8,
    wrong_encoding,
)
from etlrelay.formats.text.headers import on_later_header, on_titles
from etlrelay.formats.text.names import filled, on_renaming, unique_names

MAX_COLUMNS = 100_000

_HEAD_BYTES = 1 << 16
# What a title may have and a usual header has not: a comment's or a label's mark, a space after a
# delimiter, an empty cell, a number, or a blank line below it.
_may_be_title = re.compile(
    rb"[^\r\n]*?(?:[#:]|[,;\t|][ ,;\t|\r\n]|\b[0-9]|(?>%s)[ ,;\t|]*[\r\n])" % LINE_BREAK
).match
_match_sep_line = re.compile(rb'"?sep=([^\r\n])"?[,;\t|]*(?:%s|\Z)' % LINE_BREAK, re.I).match


@dataclass(frozen=True)
class Dialect:
    """What the user has said of a file's layout."""

    delimiter: str | None
    quote: str | None
    escape: str | None
    trim: bool
    skip_rows: int | None
    header: bool
    names: tuple[str, ...] | None
    commas_in_numbers: bool
    skip_footer: int


@dataclass(frozen=True)
class Header:
    syntax: Syntax
    names: tuple[str, ...]  # for each field of a row; "" for those at the end that must stay empty
    cells: tuple[str, ...] = ()  # as the file has them; none if the user gave the names
    lines: int = 0  # from the start of the file to the first row
    renaming: str | None = None  # a warning, unless the header is then refused


class HeaderReader:
    """Consumes all that stands above the first row. `line` is the line that it has reached."""

    def __init__(
        self, cutter: Cutter, dialect: Dialect, reading: Reading, known: Collection[str]
    ) -> None:
        """`known` are names that the header is likely to have."""
        self._cutter, self._dialect, self._reading, self._known = cutter, dialect, reading, known
        self._told = dialect.delimiter
        self._delimiter = dialect.delimiter or delimiter_by_name(reading.name)
        self.line = 1

    def read(self) -> Header | None:
        dialect, head = self._dialect, self._head()
        if b"\0" in head[:2]:  # UTF-16 with no byte-order mark is valid UTF-8, but not text
            raise Malformed(wrong_encoding(head))
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            require_utf8(head)
        skip_rows = dialect.skip_rows or 0
        if (hint := _match_sep_line(head)) and hint[1].isascii():
            self._told = self._delimiter = self._told or hint[1].decode()
            skip_rows = max(skip_rows, 1)
        head = self._skip(skip_rows)
        if not head and dialect.names is None:
            return None
        require_utf8(head)
        lines = outline(head, dialect.quote, dialect.escape)
        if titles := self._titles(head, lines):
            head = self._skip(self.line - 1 + titles)
            require_utf8(head)
            lines = outline(head, dialect.quote, dialect.escape)
            self._reading.note(on_titles(self.line - 1))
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
        return self._above_footer(head)

    def _above_footer(self, ahead: bytes) -> bytes:
        """`ahead`, which has been put back, without lines that would be no sign of the layout."""
        if not (footer := self._dialect.skip_footer):
            return ahead
        self._cutter.put_back(longer := self._cutter.take_bytes(len(ahead) + 1))
        lines = ahead.splitlines(keepends=True)
        used = [number for number, text in enumerate(lines) if text.strip(self._blank)]
        if longer != ahead or len(used) <= footer:
            return ahead
        return b"".join(lines[: used[-footer - 1] + 1])

    @property
    def _blank(self) -> bytes:
        return f" {DELIMITERS}\r\n{self._delimiter or ''}".encode()

    def _skip(self, count: int) -> bytes:
        """Pass `count` lines and any blank ones. Gives what comes next, without consuming it."""
        blank = self._blank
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

    def _titles(self, head: bytes, lines: list[bytes]) -> int:
        """How many lines of `head` are titles. A doubt is an error, even with `rejects=`."""
        dialect, delimiters = self._dialect, self._delimiter or DELIMITERS
        if dialect.names is not None or dialect.header or self._reading.literal:
            return 0
        splits = [set(counts(lines, each)) for each in delimiters]
        if any(count >= MAX_COLUMNS for each in splits for count in each):
            return 0  # which is refused, and need not be split first
        if any(len(each) == 1 and 0 not in each for each in splits) and not _may_be_title(head):
            return 0
        syntax = Syntax(delimiters[0], dialect.quote, dialect.escape, trim=dialect.trim)
        if (found := layout.later_header(head, syntax, delimiters, self._known)) is None:
            return 0
        other = None if self._told else layout.other_delimiter(Top(head, syntax, self.line))
        if other and other not in delimiters:
            return 0  # the first line heads a table, though not by any of these marks
        count, is_sure = found
        if is_sure and dialect.skip_rows is None:
            return count
        may_be_unsplit = not any(each.encode() in lines[0] for each in delimiters)
        others = [as_one_column(head)] * may_be_unsplit
        raise Malformed(on_later_header(self.line - 1 + count, *others))

    def _syntax(self, head: bytes, lines: list[bytes]) -> Syntax:
        dialect, delimiter = self._dialect, self._delimiter
        if delimiter is None:
            is_bare = dialect.commas_in_numbers  # in a single column, a comma needs no quotes
            delimiter = sniff(lines, is_bare) or (absent_from(head) if is_bare else ",")
        padded = is_padded(lines, delimiter)
        return Syntax(delimiter, dialect.quote, dialect.escape, padded, dialect.trim)

    def _read_names(self, syntax: Syntax, head: bytes, lines: list[bytes]) -> Header:
        block = self._cutter.take(_HEAD_BYTES, syntax.record_end)
        require_utf8(block)
        try:
            fields, end = self._first_record(syntax, block)
        except OpenQuote as fault:
            raise self._explained(fault, Top(head, syntax, self.line)) from None
        self._cutter.put_back(block[end:])
        needlessly = any(quoted and not re.search(NEEDS_QUOTES, name) for name, quoted in fields)
        top = block[:end] + self._above_footer(block[end:])
        if needlessly and syntax.plain.quotes_every_field(syntax.standard(top)):
            syntax = replace(syntax, all_quoted=True)
        cells = [name if quoted and not syntax.trim else name.strip() for name, quoted in fields]
        width = len(cells)
        if width == 1 or not all(cells[1:]) or len(set(counts(lines, syntax.delimiter))) > 1:
            cells, width = self._laid_out(Top(head, syntax, self.line), lines, cells)
        named = cells[: filled(cells) or len(cells)]
        names = unique_names(named)
        renaming = on_renaming(named, names)
        names = self._reading.respell(names)
        self.line += count_lines(block[:end]) + (not block[:end].endswith((b"\n", b"\r")))
        return Header(syntax, _padded(names, width), tuple(cells), self.line - 1, renaming)

    def _first_record(self, syntax: Syntax, block: bytes) -> tuple[list[tuple[str, bool]], int]:
        _, record, end = next(syntax.records(block))
        record = syntax.standard(record)
        if (width := syntax.plain.width(record)) is None:
            raise OpenQuote(f"{TEXT_AFTER_QUOTE} in the header.")
        if width > MAX_COLUMNS:
            raise Malformed(f"the header has more than the limit of {MAX_COLUMNS:,} columns")
        return syntax.plain.fields(record), end

    def _explained(self, fault: OpenQuote, top: Top) -> Malformed:
        """`fault`, with a way around it."""
        if self._told is None and (delimiter := layout.other_delimiter(top)):
            return Malformed(Advice(str(fault), Way(delimiter=delimiter)), fault.line)
        literal = Top(top.head, replace(top.syntax, quote=None), top.line)
        delimiters = self._delimiter or DELIMITERS
        if found := layout.later_header(top.head, literal.syntax, delimiters, self._known):
            return Malformed(on_later_header(self.line - 1 + found[0], QUOTE_PROPERLY))
        width = len(literal.rows[-1])
        advice = mending_option(top.syntax, top.head, width, 0) or QUOTE_PROPERLY
        return Malformed(Advice(str(fault), advice), fault.line)

    def _laid_out(self, top: Top, lines: list[bytes], cells: list[str]) -> tuple[list[str], int]:
        """The header's cells and the width of a row, if the first lines are no plain table."""
        if not top.rows or len(top.rows[0]) != len(cells):
            return cells, len(cells)
        if len(cells) == 1 and self._told is None and (other := layout.other_delimiter(top)):
            advice = Advice(f"but {other!r} splits every line alike.", Way(delimiter=other))
            if any(len(row) > 1 for row in top.rows):
                raise Malformed(Advice("this line has one field,", advice))
            if other not in layout.MARKS_IN_TEXT:
                raise Malformed(Advice("this line has one field,", advice, as_one_column(top.head)))
            quietly = "To keep one column quietly, name any other delimiter."
            self._reading.warn(Advice("the file is read as one column,", advice, quietly))
            return cells, 1
        if (width := layout.row_width(top.rows[1:], filled(cells) or 1)) and width > 1:
            return cells, width
        if layout.has_row_names(top):
            return self._with_row_names(cells)
        unsplit = DELIMITERS.replace(",", "") if len(cells) == 1 and not self._delimiter else ""
        if below := next((d for d in unsplit if splits_those_below(lines, d)), None):
            top = top.split_by(below)
        widths = Counter(map(len, top.rows[1:]))
        if widths and (below or (len(cells) not in widths and max(widths.values()) > 1)):
            raise layout.misfitting(top)
        return cells, len(cells)

    def _with_row_names(self, cells: list[str]) -> tuple[list[str], int]:
        names = unique_names(["", *cells])
        self._reading.warn(
            "each row has one more field than the header, so the first is taken as a row name, "
            f"in column {names[0]!r}."
        )
        return ["", *cells], len(names)


def _padded(names: Sequence[str], width: int | None) -> tuple[str, ...]:
    return (*names, *[""] * ((width or 0) - len(names)))
