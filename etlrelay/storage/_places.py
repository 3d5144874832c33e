"""Where files are: local paths and open file objects."""

import errno
import glob
import io
import os
import re
import stat
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from more_itertools import duplicates_everseen

from etlrelay.storage._streams import split_name

has_wildcard = re.compile(r"[*?\[]").search
_find_partitions = re.compile(r"(?<![^/\\])(\w+)=([^/\\]*)(?=[/\\])").findall


def hidden_beside(name: str) -> str:
    return f".{name[:40]}.{os.urandom(6).hex()}.tmp"


def no_match(pattern: str) -> FileNotFoundError:
    reason = "No file matches" if has_wildcard(pattern) else os.strerror(errno.ENOENT)
    return FileNotFoundError(errno.ENOENT, reason, pattern)


class Draft:
    """A `stream` whose bytes are to take a place. This plain kind writes them there directly."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream

    def prepare(self) -> None:
        self.stream.flush()

    def commit(self) -> None:
        """Put the bytes in their place."""

    def abort(self) -> None:
        """Remove the bytes, where that can be done."""


class Place(ABC):
    name: str

    @property
    def codec(self) -> str | None:
        return split_name(self.name)[2]

    @property
    def identity(self) -> object:
        """Equal for two places that are one file."""
        return self.name

    def expand(self) -> list["Place"]:
        """The files that this names."""
        return [self]

    def exists(self) -> bool:
        return True

    @abstractmethod
    def open(self) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def draft(self) -> Draft:
        """Start on the bytes that will replace this file."""

    def replace(self, data: bytes) -> None:
        """Make `data` the file's bytes, all or nothing."""
        draft = self.draft()
        try:
            draft.stream.write(data)
            draft.prepare()
            draft.commit()
        except BaseException:
            draft.abort()
            raise


def partition_keys(places: list[Place]) -> set[str]:
    """The keys whose values differ among folders named as in Hive's `year=2024`."""
    pairs = {pair for place in places for pair in _find_partitions(place.name)}
    return set(duplicates_everseen(key for key, _ in pairs))


class LocalPath(Place):
    def __init__(self, path: str) -> None:
        self.name = os.path.expanduser(path)

    @property
    def identity(self) -> str:
        return os.path.realpath(self.name)

    def exists(self) -> bool:
        return os.path.exists(self.name)

    def expand(self) -> list[Place]:
        if self.exists():
            return [self]
        # The folders that exist are meant as they stand, brackets and all.
        base = next(folder for folder in Path(self.name).parents if folder.is_dir())
        pattern = str(Path(self.name).relative_to(base))
        found = [base / each for each in glob.glob(pattern, root_dir=base, recursive=True)]
        if not (files := [LocalPath(str(path)) for path in found if not path.is_dir()]):
            raise no_match(self.name)
        return list(files)

    def open(self) -> BinaryIO:
        return open(self.name, "rb")

    def draft(self) -> Draft:
        old = os.stat(self.name) if self.exists() else None
        if old is not None and not stat.S_ISREG(old.st_mode):
            return _DeviceDraft(open(self.name, "wb"))
        return _LocalDraft(Path(self.identity), old and stat.S_IMODE(old.st_mode))


class _DeviceDraft(Draft):
    """A pipe or a device."""

    def prepare(self) -> None:
        self.stream.close()

    def abort(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self.stream.close()


class _LocalDraft(_DeviceDraft):
    """A hidden file beside the target."""

    def __init__(self, target: Path, mode: int | None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._target, self._path = target, target.with_name(hidden_beside(target.name))
        opener = partial(os.open, mode=0o666 if mode is None else mode)
        super().__init__(open(self._path, "x+b", opener=opener))  # noqa: SIM115
        if mode is not None:
            self._path.chmod(mode)

    def prepare(self) -> None:
        self.stream.flush()
        os.fsync(self.stream.fileno())
        self.stream.close()

    def commit(self) -> None:
        _rename(self._path, self._target)

    def abort(self) -> None:
        self._path.unlink(missing_ok=True)
        super().abort()


def _rename(draft: Path, target: Path) -> None:
    os.replace(draft, target)
    sync_folder(target.parent)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Make the names that were added to a folder, or removed from it, outlive a power cut."""
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class OpenFile(Place):
    """The user's own file object, which is never closed here."""

    def __init__(self, file: Any) -> None:
        if isinstance(file, io.TextIOBase):
            raise TypeError("the file is open as text: open it with 'rb' or 'wb', or use .buffer")
        self._file = file
        self._start: int | None = None
        self._was_read = False
        name = getattr(file, "name", None)
        self.name = name if isinstance(name, str) and name else "the file object"

    @property
    def codec(self) -> str | None:
        # What `gzip.open` returns has the file's name, but is not compressed.
        on_disk = isinstance(getattr(self._file, "raw", self._file), io.FileIO)
        return super().codec if on_disk else None

    @property
    def identity(self) -> int:
        return id(self._file)

    def open(self) -> AbstractContextManager[BinaryIO]:
        if self._start is not None:
            self._file.seek(self._start)
        elif self._was_read:
            raise RuntimeError(f"{self.name} cannot rewind, and has been read already")
        elif self._file.seekable():
            self._start = self._file.tell()
        self._was_read = True
        return nullcontext(self._file)

    def draft(self) -> Draft:
        return Draft(self._file)
