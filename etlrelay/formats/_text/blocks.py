"""Cutting bytes into blocks of whole records, and working on the blocks in parallel."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable

from etlrelay.storage._streams import Borrowed
from etlrelay.tables._values.constants import integer

T = TypeVar("T")
U = TypeVar("U")

MAX_RECORD_BYTES = 64 << 20
TOO_LONG = f"a record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
NOT_UTF8 = (
    "the bytes are not UTF-8 text. Name the file's encoding on its reader, "
    "as in encoding='cp1252' or encoding='utf-16'."
)
_MOST_THREADS = 8
_NEWLINE = integer(ord("\n")).cast(pa.uint8())


class Malformed(Exception):
    """A fault that no record can be set aside for, `line` lines into a block."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def require_encoding(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown; try 'cp1252' or 'utf-16'") from None


def line_end(data: bytes) -> int:
    """Where the last whole line of `data` ends."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1, -1)) + 1  # a final CR may be half of CRLF


class Cutter:
    """Reads a stream as UTF-8 bytes, in blocks that end where a record does."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream, self._encoding = stream, encoding
        self._pending = b""
        self._text = None
        if encoding != "utf-8":
            self._text = io.TextIOWrapper(Borrowed(stream), encoding, newline="")
        self._pending = self.take_bytes(3).removeprefix(codecs.BOM_UTF8) + self._pending

    def _read(self, size: int) -> bytes:
        if self._text is None:
            return self._stream.read(size)
        try:
            return self._text.read(size).encode()
        except UnicodeError as error:
            raise Malformed(
                f"the bytes from here on are not {self._encoding} ({error}). Try another encoding=."
            ) from None

    def take_bytes(self, size: int) -> bytes:
        """Exactly `size` bytes, or all that are left."""
        data = self._pending
        while len(data) < size and (more := self._read(size - len(data))):
            data += more
        self._pending = data[size:]
        return data[:size]

    def put_back(self, data: bytes) -> None:
        self._pending = data + self._pending

    def _rest_of_line(self, size: int) -> int:
        """A look ahead in a local file, so that one read gives a block that needs no cutting."""
        stream, ahead = self._stream, size - len(self._pending)
        is_local = isinstance(getattr(stream, "raw", None), io.FileIO) and stream.seekable()
        if not is_local or self._text is not None or ahead < 0:
            return 0
        start = stream.tell()
        stream.seek(start + ahead)
        rest = stream.readline(size >> 10)
        stream.seek(start)
        return len(rest)

    def take(self, size: int, record_end: Callable[[bytes], int] = line_end) -> bytes:
        """Whole records, of about `size` bytes. At the end of the stream, whatever is left."""
        while True:
            data = self.take_bytes(size + self._rest_of_line(size))
            if len(data) < size:
                return data
            end = record_end(data)
            if not end and size > MAX_RECORD_BYTES:
                raise Malformed(f"{TOO_LONG}. Look for a quote that never closes.")
            self.put_back(data[end:])
            if end:
                return data[:end]
            size = min(2 * size, MAX_RECORD_BYTES + 2)


def count_lines(data: bytes) -> int:
    octets = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    lines: int = pc.equal(octets, _NEWLINE).true_count  # without the GIL
    return lines + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else lines


def require_utf8(data: bytes) -> None:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        raise Malformed(NOT_UTF8, count_lines(data[: error.start])) from None


def in_parallel(work: Callable[[T], U], jobs: Iterable[T]) -> Generator[U, None, None]:
    """`map`, on a few threads and a few jobs ahead. The results keep their order."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    jobs = peekable(jobs)  # not `spy`, whose `tee` keeps dozens of spent blocks
    if len(jobs[:2]) < 2 or threads < 2:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(threads, "etlrelay-format")
    running: deque[Future[U]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def blocks_or_fault(take: Callable[[], bytes]) -> Iterator[bytes | Malformed]:
    """The blocks, then any fault as a value, so that it is reported in turn and with its line."""
    try:
        yield from iter(take, b"")
    except Malformed as fault:
        yield fault
