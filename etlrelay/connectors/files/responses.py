"""The body of a response, which must be as long as its server said."""

import io
from http.client import IncompleteRead
from typing import Any, BinaryIO


def in_full(stream: BinaryIO, name: str) -> BinaryIO:
    """`stream`, or if it is a response, one that fails where that would just end early."""
    response = getattr(stream, "raw", stream)
    return io.BufferedReader(_Body(stream, name)) if hasattr(response, "headers") else stream


class _Body(io.RawIOBase):
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self.name = stream, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except IncompleteRead as error:
            raise self._cut_short() from error
        response = getattr(self._stream, "raw", self._stream)
        # What is still due, as http.client and urllib3 call it.
        if not data and any(getattr(response, due, 0) for due in ("length", "length_remaining")):
            raise self._cut_short()
        buffer[: len(data)] = data
        return len(data)

    def _cut_short(self) -> OSError:
        return ConnectionError(
            f"{self.name}: the server closed the connection before the end of the file. Run again."
        )
