"""`JsonlReader` and `JsonReader`."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
from more_itertools import constrained_batches

from etlrelay.concurrency._rejects import Rejects, require_rejects
from etlrelay.core._describe import describe
from etlrelay.formats._contract import Reading, TableReader
from etlrelay.formats._json.records import Record, TableBuilder
from etlrelay.formats._text.blocks import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LONG,
    Cutter,
    Malformed,
    require_encoding,
    require_utf8,
)
from etlrelay.formats._text.declared import Declared, ExactDecoder, TypesOption

BLOCK_BYTES = 1 << 20
_skip_space = re.compile(r"[ \t\r\n]*").match


class _JsonReader(TableReader):
    def __init__(self, *, types: TypesOption = None, encoding: str = "utf-8") -> None:
        self._declared = Declared(types)
        self._encoding = require_encoding(encoding)
        self._keep_spelling = types is not None

    def _open(self, stream: BinaryIO) -> tuple[Cutter, ExactDecoder]:
        cutter = Cutter(stream, self._encoding)
        cutter.put_back(start := cutter.take_bytes(2))
        if b"\0" in start:  # UTF-16 with no byte-order mark is valid UTF-8, but not text
            raise Malformed(NOT_UTF8)
        return cutter, ExactDecoder(keep_spelling=self._keep_spelling)


def _require_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"each record must be a JSON object, not {describe(value)}.")
    return value


def _explain(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg}, at {describe(error.doc[error.pos :][:20])})."
    return str(error)


class JsonlReader(_JsonReader):
    """Reads one JSON object a line. Strings stay strings, and numbers stay exact.

    >>> from io import BytesIO
    >>> [batch] = JsonlReader().read(BytesIO(b'{"a": 1}\\n{"a": 2, "z": "2024-01-01"}\\n'))
    >>> batch.rows()
    [{'a': 1, 'z': None}, {'a': 2, 'z': '2024-01-01'}]
    """

    def __init__(
        self, *, types: TypesOption = None, encoding: str = "utf-8", rejects: Rejects | None = None
    ) -> None:
        super().__init__(types=types, encoding=encoding)
        self.rejects = require_rejects(rejects)

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        builder, line = TableBuilder(self._declared, reading), 1
        try:
            cutter, decoder = self._open(stream)
            while block := cutter.take(BLOCK_BYTES):
                require_utf8(block)
                lines = block.splitlines()
                yield from builder.build(list(_records(lines, line, decoder, reading)))
                line += len(lines)
        except Malformed as fault:
            raise reading.error(fault, line + fault.line) from None


def _records(
    lines: list[bytes], first: int, decoder: ExactDecoder, reading: Reading
) -> Iterator[Record]:
    for line, text in enumerate(map(bytes.decode, lines), first):
        if text.strip(" \t"):
            try:
                value = _require_object(decoder.decode(text))
            except ValueError as error:
                fix = "Mend the line, or set it aside with rejects=."
                if line == 1 and text.lstrip().startswith("["):
                    fix = "For a file that is one array, use JsonReader()."
                message = f"{_explain(error).removesuffix('.')}. {fix}"
                reading.reject(message, line, text)
            else:
                yield Record(line, text, value)


class JsonReader(_JsonReader):
    """Reads one JSON array of objects, a part at a time.

    >>> from io import BytesIO
    >>> [batch.rows() for batch in JsonReader().read(BytesIO(b'[{"a": 1}, {"a": 2}]'))]
    [[{'a': 1}, {'a': 2}]]
    """

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        builder, scanner = TableBuilder(self._declared, reading), None
        try:
            scanner = _ArrayScanner(*self._open(stream))
            for records in constrained_batches(
                scanner.records(), BLOCK_BYTES, get_len=lambda r: len(r.text), strict=False
            ):
                yield from builder.build(records)
        except Malformed as fault:
            raise reading.error(fault, (scanner.line if scanner else 1) + fault.line) from None


class _ArrayScanner:
    def __init__(self, cutter: Cutter, decoder: ExactDecoder) -> None:
        self._cutter, self._decoder = cutter, decoder
        self._text, self._at = "", 0
        self.line = 1

    def records(self) -> Iterator[Record]:
        if not self._peek():
            return
        self._expect("[", "the start of an array. For one object a line, use JsonlReader()")
        more = self._peek() != "]"
        while more:
            yield self._record()
            if more := self._peek() != "]":
                self._expect(",", "',' or ']'")
        self._advance(self._at + 1)
        if self._peek():
            raise Malformed("there is more text after the array has ended")

    def _fill(self) -> bool:
        """Read on. False at the end of the stream."""
        rest = self._text[self._at :]
        try:
            block = self._cutter.take(max(BLOCK_BYTES, len(rest)), _character_end)
            require_utf8(block)
        except Malformed as fault:
            fault.line += rest.count("\n")
            raise
        self._text, self._at = rest + block.decode(), 0
        return bool(block)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _peek(self) -> str:
        while True:
            self._advance(_skip_space(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def _expect(self, mark: str, meaning: str) -> None:
        if (found := self._peek()) != mark:
            raise Malformed(f"found {repr(found) if found else 'the end'}, and expected {meaning}.")
        self._advance(self._at + 1)

    def _record(self) -> Record:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
                record = Record(self.line, self._text[self._at : end], _require_object(value))
            except json.JSONDecodeError as error:  # perhaps only because the rest is unread
                fault = Malformed(_explain(error), self._text.count("\n", self._at, error.pos))
                if len(self._text) - self._at > MAX_RECORD_BYTES:
                    raise Malformed(f"{TOO_LONG}, or it is {fault}", fault.line) from None
                if not self._fill():
                    raise fault from None
            except ValueError as error:
                raise Malformed(str(error)) from None
            else:
                self._advance(end)
                return record


def _character_end(data: bytes) -> int:
    """The last place in `data` where a character starts."""
    starts = (at for at in range(len(data) - 1, max(len(data) - 5, -1), -1) if data[at] >> 6 != 2)
    return next(starts, len(data))
