"""The grammar of delimited text: where fields and records end."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.formats._text.blocks import Malformed, line_end
from etlrelay.storage._streams import split_name
from etlrelay.tables._values.constants import integers

DELIMITERS = ",;\t|"
LINE_BREAK = rb"\r\n|\n|\r"
# What the writer quotes: all that the reader could take for syntax, padding or a missing value.
NEEDS_QUOTES = '[,;\t|"\r\n]|^[ \ufeff]| $|^$|^sep='


def delimiter_by_name(file_name: str) -> str | None:
    return "\t" if split_name(file_name)[1] == ".tsv" else None


def require_mark(name: str, mark: object) -> str:
    if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in "\r\n\0":
        raise ValueError(f"{name} must be one ASCII character, such as ';' or '\\t', not {mark!r}")
    return mark


def _one_value(data: bytes) -> pa.Array:
    ends = integers([0, len(data)]).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(data)])


def found_in(data: bytes, pattern: str) -> bool:
    """A search by Arrow's regex engine, which takes linear time and releases the GIL."""
    return bool(pc.match_substring_regex(_one_value(data), pattern)[0].as_py())


def _lines_in(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str | None
    padded: bool = False  # a space follows each delimiter
    all_quoted: bool = False  # so that "" is the only way to write a missing value

    @cached_property
    def _d(self) -> str:
        return rf"\x{ord(self.delimiter):02x}"

    @cached_property
    def _q(self) -> str:
        return rf"\x{ord(self.quote or chr(0)):02x}"

    def _quoted(self, keep: str = "+") -> str:
        q = self._q
        return f"{q}(?:[^{q}]+{keep}|{q}{q})*{keep}{q}"

    def _field(self, *, strict: bool, keep: str = "+") -> str:
        """`keep` makes repeats possessive, for Python's engine, which would otherwise backtrack."""
        rest = rf"[^{self._d}\r\n]*{keep}"
        if self.quote is None:
            return rest
        pad = " " if self.padded else ""
        bare = rf"[^{self._q}{self._d}\r\n{pad}]{rest}"
        after = "" if strict else rf"(?:[^{self._q}{self._d}\r\n]{rest})?"
        return f"{pad and f' *{keep}'}(?:{self._quoted(keep)}{after}|{bare}|)"

    def _record(self, *, strict: bool, keep: str = "+") -> str:
        field = self._field(strict=strict, keep=keep)
        return f"{field}(?:{self._d}{field})*{keep}"

    def split(self, block: bytes, width: int, options: pa.csv.ConvertOptions) -> pa.Table:
        """Arrow's reading of `block`, in columns named by their numbers."""
        if not block or block.startswith(codecs.BOM_UTF8):
            block = b"\n" + block  # Arrow refuses no bytes, and would drop the mark from a value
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
        if not self.has_quotes(data):
            return line_end(data)
        data = data.removesuffix(b"\r")  # it may be half of a CRLF
        records = rf"^(?:{self._record(strict=False, keep='')}[\r\n])*"
        rest = pc.replace_substring_regex(_one_value(data), records, "")
        return len(data) - int(pc.binary_length(rest)[0].as_py())

    def quotes_are_sound(self, data: bytes) -> bool:
        """True if every quoted field closes, and ends where it closes."""
        record = self._record(strict=True, keep="")
        return not self.has_quotes(data) or found_in(data, rf"^(?:{record}[\r\n])*{record}$")

    def quotes_every_field(self, data: bytes) -> bool:
        quoted = self._quoted(keep="")
        record = f"{quoted}(?:{self._d}{quoted})*|[ {self._d}]*"
        return found_in(data, rf"^(?:(?:{record})(?:[\r\n]|$))*$")

    def may_have_blank_records(self, data: bytes) -> bool:
        return found_in(data, rf"(?:^|[\r\n])[ \t{self._d}]+(?:[\r\n]|$)")

    def is_blank(self, record: bytes) -> bool:
        return not record.strip(b" \t" + self.delimiter.encode())

    def unpadded(self, data: bytes) -> bytes:
        if not self.padded:
            return data
        d, q = self._d, self._q
        pattern = rf"(?:(?<={d}) +|(?<![^{d}\r\n]) *(?={q}))({self._quoted()})?"
        return re.sub((pattern if self.quote else f"(?<={d}) +()").encode(), rb"\1", data)

    def records(self, data: bytes) -> Iterator[tuple[int, bytes, int]]:
        """Each record that is not blank: its line (from 0), its text and where the next starts."""
        record = self._record(strict=False).encode()
        match_record = re.compile(b"(%s)(?:%s|\\Z)" % (record, LINE_BREAK)).match
        line = position = 0
        while position < len(data):
            if (match := match_record(data, position)) is None:
                sound = re.compile(record).match(data, position)
                raise Malformed(
                    "a quote opens here and never closes. Close it, or pass quote=None if "
                    "quotes are plain text in this file.",
                    line + _lines_in(sound[0] if sound else b""),
                )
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
            record = re.sub(f"(?<![^{self._d}]){self._quoted()}".encode(), b"", record)
        return record.count(self.delimiter.encode()) + 1

    def fields(self, record: bytes) -> list[tuple[str, bool]]:
        """The fields of a record, each with whether it was quoted."""
        field = self._field(strict=False)
        found = re.findall(f"{self._d}({field})", self.delimiter + record.decode())
        q = self.quote
        return [
            (text.rstrip(" ")[1:-1].replace(q + q, q), True)
            if q and text.startswith(q)
            else (text, False)
            for text in found
        ]
