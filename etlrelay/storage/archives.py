"""A zip file, as a folder that can only be read."""

import io
import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from etlrelay.storage.folders import is_hidden
from etlrelay.storage.places import Draft, Place
from etlrelay.storage.streams import seekable

# A zip may unpack to so many bytes, or to so many times its own size.
_MOST_BYTES, _MOST_GROWTH = 1 << 30, 100
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)
_ENCRYPTED = 0x1
_UNPACK = "Unpack it, and give the folder."


class Archive:
    def __init__(self, file: Place) -> None:
        self.file, self.name = file, file.name
        with file.open() as raw, seekable(raw) as stream, _explained(self.name):
            size = stream.seek(0, io.SEEK_END)
            with zipfile.ZipFile(stream) as archive:
                found = archive.infolist()
        self._infos: dict[str, zipfile.ZipInfo] = {}
        for info in found:
            name = info.filename.replace("\\", "/")
            path = posixpath.normpath(f"/{name}").lstrip("/")
            if not name.endswith("/") and self._infos.setdefault(path, info) is not info:
                raise ValueError(f"{self.name} holds two files named {path}. {_UNPACK}")
        unpacked = sum(self._infos[path].file_size for path in self.files())
        if unpacked > max(_MOST_BYTES, _MOST_GROWTH * size):
            raise ValueError(
                f"{self.name} unpacks to {unpacked:,} bytes, which is over 1 GiB and over "
                f"{_MOST_GROWTH} times its size. If you trust it: {_UNPACK}"
            )

    def files(self) -> list[str]:
        """Those that are not hidden, as all in `__MACOSX` are."""
        return sorted(path for path in self._infos if not is_hidden(path))

    def every_path(self) -> list[str]:
        return list(self._infos)

    def place(self, path: str) -> "Member":
        return Member(self.file, path, self._infos[path])


class Member(Place):
    """The file at `path` in the zip file `archive`."""

    def __init__(self, archive: Place, path: str, info: zipfile.ZipInfo) -> None:
        self.archive, self.path, self._info = archive, path, info
        self.name = f"{archive.name}/{path}"
        self.size, self.checksum = info.file_size, f"{info.CRC:08x}"

    @property
    def identity(self) -> object:
        return self.archive.identity, self.path

    @property
    def address(self) -> str:
        return f"{self.archive.address}/{self.path}"

    def version(self) -> str:
        return f"{self.size}:{self.checksum}"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self._info.flag_bits & _ENCRYPTED:
            raise ValueError(f"{self.archive.name} has a password. {_UNPACK}")
        with ExitStack() as stack:
            stream = stack.enter_context(seekable(stack.enter_context(self.archive.open())))
            # An empty one is lent the stream, or the whole directory would be read for each member.
            archive = stack.enter_context(zipfile.ZipFile(io.BytesIO(_EMPTY_ZIP)))
            archive.fp = stream
            with _explained(self.name):
                member = stack.enter_context(archive.open(self._info))
            yield io.BufferedReader(_Unpacked(member, self.name))

    def draft(self) -> Draft:
        raise OSError(f"{self.name} cannot be written")


class _Unpacked(io.RawIOBase):
    """It cannot seek, which would unpack it again and again, or pass by its checksum."""

    def __init__(self, member: Any, name: str) -> None:
        self._member, self.name = member, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _explained(self.name):
            return int(self._member.readinto(buffer))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise OSError(
            f"{name}: the zip data is cut short or damaged ({error}). Fetch the file again, or "
            "mend its suffix."
        ) from error
    except NotImplementedError as error:
        raise ValueError(f"{name} cannot be unpacked here ({error}). {_UNPACK}") from error
