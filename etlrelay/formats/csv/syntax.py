"""The grammar of delimited text: where fields and records end."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.formats.text.blocks import Malformed, found_in, line_end, one_value
from etlrelay.storage.streams import split_name

DELIMITERS = ",;\t|"
LINE_BREAK = rb"\r\n|\n|\r"
# What the writer quotes: all that the reader could take for syntax, padding or a missing value.
NEEDS_QUOTES = '[,;\t|"\r\n]|^[ \ufeff]| $|^$|^sep='
_TAIL_BYTES = 1 << 10


class OpenQuote(Malformed):
    """A quote that never closes."""


def delimiter_by_name(file_name: str) -> str | None:
    return "\t" if split_name(file_name)[1] == ".tsv" else None


def require_mark(name: str, mark: object) -> str:
    if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in "\r\n\0":
        raise ValueError(f"{name} must be one ASCII character, such as ';' or '\\t', not {mark!r}")
    return mark


def _literal(mark: str) -> str:
    return rf"\x{ord(mark):02x}"


def _lines_in(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str | None
    escape: str | None = None
    padded: bool = False  # a space follows each delimiter
    trim: bool = False  # spaces may stand on both sides of a quoted field
    all_quoted: bool = False  # so that "" is the only way to write a missing value

    @cached_property
    def plain(self) -> "Syntax":
        """The syntax of what `standard` gives."""
        quote = self.quote or (self.escape and "\x1e")  # for the fields that had escapes
        return replace(self, quote=quote, escape=None, padded=False, trim=False)

    @cached_property
    def d(self) -> str:
        """The delimiter, as a pattern."""
        return _literal(self.delimiter)

    @cached_property
    def q(self) -> str:
        """The quote, as a pattern."""
        return _literal(self.quote or "\0")

    @property
    def _pad(self) -> str:
        return " " if (self.padded or self.trim) and self.delimiter != " " else ""

    def _except(self, marks: str, repeat: str = "") -> str:
        """Characters other than `marks`, or an escaped one."""
        if self.escape is None:
            return f"[^{marks}]{repeat}"
        e = _literal(self.escape)
        return rf"(?:[^{marks}{e}]|{e}(?:\r\n|[\s\S]|$)){repeat}"

    def _quoted(self, keep: str = "+") -> str:
        q = self.q
        return f"{q}(?:{self._except(q, '+' + keep)}|{q}{q})*{keep}{q}"

    def _bare(self, keep: str = "+", pad: str = "") -> str:
        ends = rf"{self.d}\r\n"
        first = self._except(ends + pad + (self.q if self.quote else ""))
        return first + self._except(ends, "*" + keep)

    def _field(self, *, strict: bool, keep: str = "+") -> str:
        """`keep` makes repeats possessive, for Python's engine, which would otherwise backtrack."""
        if self.quote is None:
            return f"(?:{self._bare(keep)}|)"
        after = "" if strict else f"(?:{self._bare(keep)})?"
        pad = self._pad
        return f"{pad and f' *{keep}'}(?:{self._quoted(keep)}{after}|{self._bare(keep, pad)}|)"

    def _record(self, *, strict: bool, keep: str = "+") -> str:
        field = self._field(strict=strict, keep=keep)
        return f"{field}(?:{self.d}{field})*{keep}"

    def split(self, block: bytes, width: int, options: pa.csv.ConvertOptions) -> pa.Table:
        """Arrow's reading of `block`, in columns named by their numbers."""
        if not block or block.startswith(codecs.BOM_UTF8):
            block = b"\n" + block  # Arrow refuses no bytes, and would drop the mark from a value
        if block.endswith(self.delimiter.encode()):
            block += b"\n"  # or Arrow takes the last field for quoted, if the one before it is
        # A copy that Arrow owns: its threads may free it late, when Python is shutting down.
        buffer = pa.allocate_buffer(len(block))
        pa.FixedSizeBufferWriter(buffer).write(block)
        names = list(map(str, range(width)))
        reading = pa.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=len(block) + 1
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.delimiter, quote_char=self.quote or False, newlines_in_values=True
        )
        return pa.csv.read_csv(buffer, reading, parsing, options)

    def has_quotes(self, data: bytes) -> bool:
        return self.quote is not None and ord(self.quote) in data

    def record_end(self, data: bytes) -> int:
        """Where the last whole record of `data` ends."""
        if self.escape is not None:
            return self._last_end(data)
        if self.quote is None or (last_quote := data.rfind(ord(self.quote))) < 0:
            return line_end(data)
        # A line starts either outside quotes or inside them. If both lead to the same end, as they
        # do after a few quoted fields, the bytes before that line need no scanning.
        start = data.rfind(b"\n", 0, max(last_quote - _TAIL_BYTES, 0)) + 1
        tail = data[start : data.find(b"\n", last_quote) + 1 or len(data)]
        end = self._tail_end(tail)
        if start and end + 1 != self._tail_end(self.quote.encode() + tail):
            return self._last_end(data)
        return line_end(data) if end == len(tail) else start + end

    @cached_property
    def _whole_records(self) -> re.Pattern[bytes]:
        return re.compile(rf"(?:{self._record(strict=False)}[\r\n])*+".encode())

    def _tail_end(self, tail: bytes) -> int:
        """`_last_end` for a few lines, which Python scans before Arrow would have compiled."""
        match = self._whole_records.match(tail.removesuffix(b"\r"))
        return match.end() if match else 0

    def _last_end(self, data: bytes) -> int:
        data = data.removesuffix(b"\r")  # it may be half of a CRLF
        records = rf"^(?:{self._record(strict=False, keep='')}[\r\n])*"
        rest = pc.replace_substring_regex(one_value(data), records, "")
        return len(data) - int(pc.binary_length(rest)[0].as_py())

    def quotes_are_sound(self, data: bytes) -> bool:
        """True if every quoted field closes, and ends where it closes."""
        record = self._record(strict=True, keep="")
        return not self.has_quotes(data) or found_in(data, rf"^(?:{record}[\r\n])*{record}$")

    def quotes_every_field(self, data: bytes) -> bool:
        quoted = self._quoted(keep="")
        record = f"{quoted}(?:{self.d}{quoted})*|[ {self.d}]*"
        return found_in(data, rf"^(?:(?:{record})(?:[\r\n]|$))*$")

    def may_have_blank_records(self, data: bytes) -> bool:
        return found_in(data, rf"(?:^|[\r\n])[ \t{self.d}]+(?:[\r\n]|$)")

    def is_blank(self, record: bytes) -> bool:
        return not record.strip(b" \t" + self.delimiter.encode())

    def standard(self, data: bytes) -> bytes:
        """`data` with no padding, and with quotes in place of escapes."""
        d, q = self.d, self.q
        if self.escape is not None and ord(self.escape) in data:
            data = re.sub(self._field(strict=False).encode(), self._unescaped, data)
        around_quotes = rf"(?:^|[{d}\r\n]) +{q}|{q} +(?:[{d}\r\n]|$)"
        if not self.padded and not (self._pad and self.quote and found_in(data, around_quotes)):
            return data
        if self.quote is None:
            return re.sub(f"(?<={d}) +".encode(), b"", data)
        after = rf"(?: +(?![^{d}\r\n]))?" if self.trim else ""
        before = rf"(?<={d}) +|(?<![^{d}\r\n]) *(?={q})"
        return re.sub(f"(?:{before})(?:({self.plain._quoted()}){after})?".encode(), rb"\1", data)

    def _unescaped(self, field: re.Match[bytes]) -> bytes:
        """An escape before any other character is kept, so that C:\\temp loses nothing."""
        e, q = (self.escape or "").encode(), (self.plain.quote or "").encode()
        if e not in (text := field[0]):
            return text
        escaped = rf"{_literal(e.decode())}([{self.d}{self.q}{_literal(e.decode())}\r\n])".encode()
        text, after = text.lstrip(self._pad.encode()), b""
        if self.quote and (quoted := re.match(self._quoted().encode(), text)):
            text, after = quoted[0][1:-1], text[quoted.end() :]
            escaped += f"|{self.q}({self.q})".encode()
        text = re.sub(escaped, lambda match: match[match.lastindex or 0], text)
        return q + text.replace(q, q + q) + q + after

    def records(self, data: bytes) -> Iterator[tuple[int, bytes, int]]:
        """Each record that is not blank: its line (from 0), its text and where the next starts."""
        record = self._record(strict=False).encode()
        match_record = re.compile(b"(%s)(?:%s|\\Z)" % (record, LINE_BREAK)).match
        line = position = 0
        while position < len(data):
            if (match := match_record(data, position)) is None:
                sound = re.compile(record).match(data, position)
                line += _lines_in(sound[0] if sound else b"")
                raise OpenQuote("a quote opens here and never closes.", line)
            position = match.end()
            if not self.is_blank(match[1]):
                yield line, match[1], position
            line += _lines_in(match[0])

    @cached_property
    def _strict_record(self) -> re.Pattern[bytes]:
        return re.compile(self._record(strict=True).encode())

    def width(self, record: bytes) -> int | None:
        """How many fields `record` has, or None if text follows a closing quote."""
        if self.has_quotes(record):
            if not self._strict_record.fullmatch(record):
                return None
            record = re.sub(f"(?<![^{self.d}]){self._quoted()}".encode(), b"", record)
        return record.count(self.delimiter.encode()) + 1

    def fields(self, record: bytes) -> list[tuple[str, bool]]:
        """The fields of a record, each with whether it was quoted."""
        field = self._field(strict=False)
        found = re.findall(f"{self.d}({field})", self.delimiter + record.decode())
        q = self.quote
        return [
            (text[1:-1].replace(q + q, q), True) if q and text.startswith(q) else (text, False)
            for text in found
        ]
