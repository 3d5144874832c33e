"""Walking through a JSON document without holding all of it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from etlrelay.formats.json.records import Crowded, Record, explain, is_crowded, require_object
from etlrelay.formats.text.blocks import (
    MAX_RECORD_BYTES,
    TOO_LONG,
    Cutter,
    Malformed,
    require_utf8,
)
from etlrelay.formats.text.declared import ExactDecoder

_skip_space = re.compile(r"[ \t\r\n]*").match
_up_to_an_object = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)").match
_LONGEST_CUT_TOKEN = 12  # such as `-Infinit`, or an escaped character


class Scanner:
    """Stands at one place in a document. `line` is the line of that place."""

    def __init__(self, cutter: Cutter, decoder: ExactDecoder, block_bytes: int) -> None:
        self._cutter, self._decoder, self._block_bytes = cutter, decoder, block_bytes
        self._text, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._advance(_skip_space(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def elements(self) -> Iterator[None]:
        """Steps through an array. The caller takes each element."""
        return self._parts("[", "]")

    def members(self) -> Iterator[str]:
        """Steps through an object. The caller takes the value of each key."""
        for _ in self._parts("{", "}"):
            self._expect('"', "a key in double quotes", take=False)
            key, _text = self.value()
            self._expect(":", "':'")
            yield key

    def record(self) -> Record:
        self.peek()
        line, (value, text) = self.line, self.value()
        try:
            return Record(line, text, require_object(value))
        except ValueError as error:
            raise Malformed(str(error), line - self.line) from None

    def records(self) -> Iterator[Record]:
        """The elements of an array. Those that are whole in memory, and sound, take a short cut."""
        decode = self._decoder.raw_decode
        for _ in self.elements():
            yield self.record()
            text = self._text
            while comma := _up_to_an_object(text, self._at):
                try:
                    value, end = decode(text, start := comma.end())
                except ValueError:
                    break
                if is_crowded(spelling := text[start:end]):
                    break
                line = self.line + text.count("\n", self._at, start)
                self.line, self._at = line + spelling.count("\n"), end
                yield Record(line, spelling, value)

    def value(self) -> tuple[Any, str]:
        """Takes the next value, and gives it with its text."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                self._read_on_after(error)
            except ValueError as error:
                raise Malformed(str(error)) from None
            else:
                if is_crowded(text := self._text[self._at : end]):
                    raise Malformed(f"{Crowded()}. Split it.")
                may_be_cut = text[-1].isdigit() and len(self._text) - end < _LONGEST_CUT_TOKEN
                if not (may_be_cut and self._fill()):
                    self._advance(self._at + len(text))
                    return value, text

    def limit_passed(self) -> str | None:
        """Why the next value, if it is all the rest of the document, is too much for a record."""
        with suppress(ValueError):
            self._decoder.raw_decode(self._text, self._at)
            return None
        while not is_crowded(self._text[self._at :]):
            if len(self._text) - self._at > MAX_RECORD_BYTES:
                return TOO_LONG
            if not self._fill():
                return None
        return str(Crowded())

    def _read_on_after(self, error: json.JSONDecodeError) -> None:
        """Raises, unless the fault may be only that the rest is unread."""
        fault = Malformed(explain(error), self._text.count("\n", self._at, error.pos))
        is_near_the_end = len(self._text) - error.pos < _LONGEST_CUT_TOKEN
        if not is_near_the_end and not error.msg.startswith("Unterminated string"):
            raise fault from None
        if len(self._text) - self._at > MAX_RECORD_BYTES:
            raise Malformed(f"{TOO_LONG}, or it is {fault}", fault.line) from None
        if is_crowded(self._text[self._at :]):
            raise Malformed(f"{Crowded()}. Split it.") from None
        if not self._fill():
            raise fault from None

    def _parts(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening, repr(opening))
        more = self.peek() != closing
        while more:
            yield
            if more := self.peek() != closing:
                self._expect(",", f"',' or {closing!r}")
        self._advance(self._at + 1)

    def _expect(self, mark: str, meaning: str, *, take: bool = True) -> None:
        if (found := self.peek()) != mark:
            raise Malformed(f"found {repr(found) if found else 'the end'}, and expected {meaning}.")
        self._advance(self._at + take)

    def _fill(self) -> bool:
        """Read on. False at the end of the stream."""
        rest = self._text[self._at :]
        try:
            block = self._cutter.take(max(self._block_bytes, len(rest)), _character_end)
            require_utf8(block)
        except Malformed as fault:
            fault.line += rest.count("\n")
            raise
        self._text, self._at = rest + block.decode(), 0
        return bool(block)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end


def _character_end(data: bytes) -> int:
    """The last place in `data` where a character starts."""
    starts = (at for at in range(len(data) - 1, max(len(data) - 5, -1), -1) if data[at] >> 6 != 2)
    return next(starts, len(data))
