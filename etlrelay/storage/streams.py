"""Binary streams: lending them to libraries that close them, and compression."""

import io
import lzma
import shutil
import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import pyarrow as pa

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_OTHER_COMPRESSIONS = (".lzma", ".lz4", ".br", ".zip", ".7z", ".gzip", ".zstd", ".snappy")


class Borrowed(io.BufferedIOBase):
    """A stream that stays open when this view of it closes."""

    name = "stream"

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._written = 0
        self._muted = False
        self.has_given = False

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> Any:
        data = self._stream.read(size)
        self.has_given |= bool(data)
        return data

    read1 = read

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while rest and not self._muted:  # an unbuffered stream may take only a part
            taken = self._stream.write(rest)
            rest = rest[size if taken is None else taken :]
        self._written += size
        return size

    def tell(self) -> int:
        return self._written

    def mute(self) -> None:
        """Drop what follows, so that closing after a failure cannot complete a partial file."""
        self._muted = True


def split_name(name: str) -> tuple[str, str, str | None]:
    """The stem, the format's suffix and the compression of a file name.

    >>> split_name("in/Trips.2024.CSV.gz")
    ('Trips.2024', '.csv', 'gzip')
    """
    path = PurePosixPath(name.replace("\\", "/"))
    if (codec := _CODECS.get(path.suffix.lower())) is not None:
        path = PurePosixPath(path.stem)
    return path.stem, path.suffix.lower(), codec


def require_known_compression(name: str) -> None:
    if (suffix := split_name(name)[1]) in _OTHER_COMPRESSIONS:
        raise ValueError(
            f"{name}: {suffix} compression is not built in. Use one of {', '.join(_CODECS)}, "
            "or pass a file object that does it, such as lzma.open(path), with a reader or writer."
        )


class _Xz:
    """`lzma.open` takes padding, or a damaged start of the next stream, for the end of the file."""

    def __init__(self, source: Borrowed) -> None:
        self._source, self._part = source, lzma.LZMADecompressor(lzma.FORMAT_XZ)

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self._part.eof:
                packed = self._part.unused_data
                while not (packed := packed.lstrip(b"\0")):
                    if not (packed := self._source.read(1 << 16)):
                        return 0
                self._part = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._part.needs_input and not (packed := self._source.read(1 << 16)):
                raise OSError("it ends too soon")
            data = self._part.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Decompressed(io.RawIOBase):
    def __init__(self, stream: BinaryIO, codec: str, name: str) -> None:
        self._source, self._codec, self.name = Borrowed(stream), codec, name
        self._stream = (
            _Xz(self._source)
            if codec == "xz"
            else pa.CompressedInputStream(pa.PythonFile(self._source, "r"), codec)
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        try:
            size = self._stream.readinto(buffer)
            if not size and not self._source.has_given:
                raise OSError("it is empty")
        except (OSError, lzma.LZMAError) as error:
            raise OSError(
                f"{self.name}: the {self._codec} data is cut short or damaged ({error}). "
                "Fetch the file again, or mend its suffix."
            ) from error
        return size


def decompressed(stream: BinaryIO, codec: str | None, name: str) -> BinaryIO:
    return stream if codec is None else io.BufferedReader(_Decompressed(stream, codec, name))


def seekable(stream: BinaryIO) -> AbstractContextManager[Any]:
    """`stream`, or a temporary copy of it, for the formats that are read from the end."""
    if stream.seekable() and stream.tell() == 0:
        return nullcontext(stream)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


class Lent:
    """A library's writer over a borrowed stream, which gets its ending only on success."""

    def __init__(self, stream: Any, open_writer: Any) -> None:
        self._view = Borrowed(stream)
        self._writer = open_writer(pa.PythonFile(self._view, "w"))

    def __enter__(self) -> Any:
        return self._writer

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self._writer.close()
            return
        self._view.mute()
        with suppress(Exception):  # must not hide the error
            self._writer.close()


def compressing(stream: BinaryIO, codec: str) -> Lent:
    if codec == "xz":
        return Lent(stream, lambda view: pa.PythonFile(lzma.LZMAFile(view, "w"), "w"))
    return Lent(stream, partial(pa.CompressedOutputStream, compression=codec))


def in_full(stream: BinaryIO, name: str) -> BinaryIO:
    """`stream`, or if it is a response, one that fails where that would just end early."""
    response = getattr(stream, "raw", stream)
    return io.BufferedReader(_Body(stream, name)) if hasattr(response, "headers") else stream


class CutShort(ConnectionError):
    """A response has ended early."""


class _Body(io.RawIOBase):
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self.name = stream, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        from http.client import IncompleteRead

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
        return CutShort(
            f"{self.name}: the server closed the connection before the end of the file. Run again."
        )
