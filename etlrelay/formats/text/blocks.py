"""Cutting bytes into blocks of whole records, and working on the blocks in parallel."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable

from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import WHOLE, Part, part_bytes
from etlrelay.tables.values.constants import integers

T = TypeVar("T")
U = TypeVar("U")

MAX_RECORD_BYTES = 64 << 20
TOO_LONG = f"a record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
_MOST_THREADS = 8
_TAIL_BYTES = 1 << 12
_WIDE_STARTS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Malformed(Exception):
    """A fault that no record can be set aside for, `line` lines into a block."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def require_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)  # which refuses codecs that are not for text
        return codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise ValueError(f"encoding={encoding!r} is unknown; try 'cp1252' or 'utf-16'") from None


def wrong_encoding(data: bytes, encoding: str = "UTF-8") -> str:
    """The message for `data`, which is not in `encoding`. It names one that can decode it."""
    wide = [name for start, name in _WIDE_STARTS.items() if data.startswith(start)]
    if b"\0" in data[:2]:
        wide.append("utf-16-le" if data[0] else "utf-16-be")
    others = (name for name in (*wide, "utf-8", "cp1252") if name != encoding.lower())
    usable = next((name for name in others if _decodes(data, name)), "latin-1")
    return Advice(
        f"the bytes are not {encoding} text. Name the file's encoding.",
        Way("If this is the one", encoding=usable),
    )


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return False
    return True


def line_end(data: bytes) -> int:
    """Where the last whole line of `data` ends."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1, -1)) + 1  # a final CR may be half of CRLF


class Cutter:
    """Reads a stream as UTF-8 bytes, in blocks that end where a record does.

    Where the blocks end depends on the bytes alone, and not on the kind of stream.
    """

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream, self._encoding = stream, encoding
        self._pending = b""
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
        self._pending = self.take_bytes(3).removeprefix(codecs.BOM_UTF8) + self._pending

    def _read(self, size: int) -> bytes:
        if self._decoder is None:
            return self._stream.read(size)
        while True:
            raw, state = self._stream.read(max(size, _TAIL_BYTES)), self._decoder.getstate()
            try:
                if (text := self._decoder.decode(raw, not raw)) or not raw:
                    return text.encode()
            except UnicodeError as error:
                sound = ""
                if isinstance(error, UnicodeDecodeError):
                    self._decoder.setstate(state)
                    with suppress(UnicodeError):
                        sound = self._decoder.decode(raw[: error.start - len(error.object)])
                line = count_lines(self._pending + sound.encode())
                raise Malformed(wrong_encoding(state[0] + raw, self._encoding), line) from None

    def take_bytes(self, size: int) -> bytes:
        """Exactly `size` bytes, or all that are left."""
        while len(self._pending) < size and (more := self._read(size - len(self._pending))):
            self._pending += more
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def put_back(self, data: bytes) -> None:
        self._pending = data + self._pending

    def tell(self) -> int:
        """The place in a UTF-8 file of the next byte."""
        return self._stream.tell() - len(self._pending)

    def seek(self, place: int) -> None:
        self._stream.seek(place)
        self._pending = b""

    def _whole_lines(self, size: int) -> int:
        """A look ahead in a local file, so that one read gives a block that needs no cutting."""
        stream, ahead = self._stream, size - len(self._pending) - _TAIL_BYTES
        is_local = isinstance(getattr(stream, "raw", None), io.FileIO) and stream.seekable()
        if not is_local or self._decoder is not None or ahead < 0:
            return size
        start = stream.tell()
        stream.seek(start + ahead)
        tail = stream.read(_TAIL_BYTES)
        stream.seek(start)
        end = line_end(tail)
        is_usable = len(tail) == _TAIL_BYTES and tail[:end].endswith(b"\n")
        return size - len(tail) + end if is_usable else size

    def take(self, size: int, record_end: Callable[[bytes], int] = line_end) -> bytes:
        """The whole records in the next `size` bytes. At the end, all that is left."""
        while True:
            data = self.take_bytes(wanted := self._whole_lines(size))
            if len(data) < wanted:
                return data
            end = record_end(data)
            if not end and size > MAX_RECORD_BYTES:
                raise Malformed(f"{TOO_LONG}. Look for a quote that never closes.")
            self.put_back(data[end:])
            if end:
                return data[:end]
            size = min(2 * size, MAX_RECORD_BYTES + 2)


def one_value(data: bytes | pa.Buffer) -> pa.Array:
    """`data` as an array of one value, for Arrow's kernels, which release the GIL."""
    ends = integers([0, len(data)]).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(data)])


def found_in(data: bytes, pattern: str) -> bool:
    """A search by Arrow's regex engine, which takes linear time and releases the GIL."""
    return bool(pc.match_substring_regex(one_value(data), pattern)[0].as_py())


def count_lines(data: bytes) -> int:
    feeds = len(data) - len(data.replace(b"\n", b""))  # which leaps to each, unlike `count`
    if b"\r" not in data or not found_in(data, r"\r(?:[^\n]|$)"):
        return feeds
    return feeds + data.count(b"\r") - data.count(b"\r\n")


def require_utf8(data: bytes) -> None:
    with suppress(pa.ArrowInvalid):
        one_value(data).cast(pa.large_string())
        return
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise Malformed(wrong_encoding(data), count_lines(data[: error.start])) from None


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


def blocks_in(part: Part, cutter: Cutter, take: Callable[[], bytes]) -> Iterator[bytes | Malformed]:
    if part.start:
        cutter.seek(part.start)
    return islice(blocks_or_fault(take), part.count)


def cut_into_parts(
    stream: BinaryIO,
    encoding: str,
    parts: int,
    rows_of: Callable[[Cutter], tuple[Callable[[], bytes], int]],
) -> Iterator[Part]:
    """Takes every block as a reader would, so that no cut is a guess, and parses none.

    `rows_of` passes over the top of the file, and gives what takes a block, and the first line.
    """
    total, part = stream.seek(0, io.SEEK_END), WHOLE
    stream.seek(0)
    if encoding == "utf-8" and total > (size := part_bytes(total, parts)):
        with suppress(Malformed):  # the last part meets it again, in its turn
            take, line = rows_of(cutter := Cutter(stream, encoding))
            count, place = 0, cutter.tell()
            for block in iter(take, b""):
                if count and place - part.start + len(block) // 2 > size:
                    yield replace(part, count=count)
                    part, count = Part(place, None, line), 0
                count, place, line = count + 1, cutter.tell(), line + count_lines(block)
    yield part
