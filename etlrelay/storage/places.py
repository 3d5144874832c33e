"""Where files are: local paths and open file objects."""

import io
import os
import re
import stat
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from etlrelay.storage.locks import if_dead, lock_files
from etlrelay.storage.streams import split_name
from etlrelay.storage.sync import sync

has_wildcard = re.compile(r"[*?\[]").search

# A draft has the first free number, so that the next run finds it without listing the folder.
_NUMBERS_SWEPT = 8
_LARGEST_CHECKSUMMED = 64 << 20
_SENT_AT_ONCE = 8 << 20


class Draft:
    """A `stream` whose bytes are to take a place. This plain kind writes them there directly."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream

    def finish(self) -> None:
        """Take note that no more bytes will come."""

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

    @property
    def address(self) -> str:
        """What names it from any working folder, without secrets."""
        return self.name

    def exists(self) -> bool:
        return True

    def is_folder(self) -> bool:
        return False

    def can_reopen(self) -> bool:
        """False for what only this process can read, or only once."""
        return True

    def version(self) -> str:
        """Text that changes when the file does."""
        raise OSError(f"{self.name} has no versions")

    def still_is(self, version: str) -> bool:
        return self.version() == version

    @abstractmethod
    def open(self) -> AbstractContextManager[BinaryIO]: ...

    def watch(self, stream: BinaryIO) -> Callable[[], None] | None:
        """If `stream` can mix two versions of the file, a function that fails once it may have."""
        return None

    @abstractmethod
    def draft(self) -> Draft:
        """Start on the bytes that will replace this file."""

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """A stream whose bytes become the file's, all or nothing."""
        draft = self.draft()
        try:
            yield draft.stream
            draft.prepare()
            draft.commit()
        except BaseException:
            draft.abort()
            raise

    def replace(self, data: bytes) -> None:
        """Make `data` the file's bytes, all or nothing."""
        with self.replacing() as stream:
            stream.write(data)


class LocalPath(Place):
    def __init__(self, path: str, name: str | None = None) -> None:
        self._path = os.path.expanduser(path)
        self.name = name or self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalPath, (str(Path(self._path).absolute()), self.name)  # a worker has its own cwd

    @property
    def identity(self) -> str:
        return os.path.realpath(self._path)

    @property
    def address(self) -> str:
        return os.path.abspath(self._path)

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def is_folder(self) -> bool:
        return os.path.isdir(self._path)

    def can_reopen(self) -> bool:
        return os.path.isfile(self._path) or self.is_folder() or not self.exists()

    def version(self) -> str:
        """The size and the time, and a checksum by which a small file may be copied or touched."""
        found = os.stat(self._path)
        if found.st_size > _LARGEST_CHECKSUMMED:
            return f"{found.st_size}:{found.st_mtime_ns}"
        return f"{_stamp(found)}:{self._checksum()}"

    def still_is(self, version: str) -> bool:
        found = os.stat(self._path)
        if found.st_size > _LARGEST_CHECKSUMMED:
            return self.version() == version
        stamp, _, checksum = version.rpartition(":")
        same_size = stamp.startswith(f"{found.st_size}:")
        return stamp == _stamp(found) or (same_size and checksum == self._checksum())

    def _checksum(self) -> str:
        checksum = 0
        with self.open() as file:
            while block := file.read(1 << 18):
                checksum = zlib.crc32(block, checksum)
        return f"{checksum:08x}"

    def open(self) -> BinaryIO:
        return open(self._path, "rb")

    def draft(self) -> Draft:
        old = os.stat(self._path) if self.exists() else None
        if old is not None and not stat.S_ISREG(old.st_mode):
            return _DeviceDraft(open(self._path, "wb"))
        return _LocalDraft(Path(self.identity), old and stat.S_IMODE(old.st_mode))


def opener_with(mode: int | None) -> Callable[[str, int], int]:
    """For `open`: makes a file that has the permissions `mode` from the start, or the usual."""

    def opener(path: str, flags: int) -> int:
        descriptor = os.open(path, flags, 0o666 if mode is None else mode)
        if mode is not None:
            with suppress(OSError):  # not every disk has permissions
                os.chmod(path, mode)  # which the umask may have cut
        return descriptor

    return opener


def _stamp(found: os.stat_result) -> str:
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


class _DeviceDraft(Draft):
    """A pipe or a device."""

    def prepare(self) -> None:
        self.stream.close()

    def abort(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self.stream.close()


class _EagerFile(io.FileIO):
    """Sends its bytes on to the disk as they come, which leaves the final sync little to do."""

    _unsent = 0

    def write(self, data: Any, /) -> int:
        size = super().write(data)
        self._unsent += size
        if self._unsent >= _SENT_AT_ONCE:
            start, self._unsent = max(self.tell() - self._unsent, 0), 0
            # Linux starts to write these pages, without waiting, and drops only the clean ones.
            with suppress(AttributeError, OSError):  # not every system has this
                os.posix_fadvise(self.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
        return size


class _LocalDraft(_DeviceDraft):
    """A hidden file beside the target, and a lock file that shows its run to be alive."""

    def __init__(self, target: Path, mode: int | None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        stem = _reserve_beside(target)
        self._target, self._path, self._lock = target, Path(f"{stem}.tmp"), f"{stem}.lock"
        self._is_ours, self._is_synced = True, False
        try:
            self._path.unlink(missing_ok=True)
            file = _EagerFile(self._path, "x+", opener=opener_with(mode))
            super().__init__(io.BufferedRandom(file))
        except BaseException:
            self._let_go()
            raise

    def finish(self) -> None:
        if not self._is_synced:
            self.stream.close()
            sync(self._path)
            self._is_synced = True

    def prepare(self) -> None:
        self.finish()

    def commit(self) -> None:
        os.replace(self._path, self._target)
        self._let_go()
        sync(self._target.parent)

    def abort(self) -> None:
        super().abort()
        self._let_go()

    def _let_go(self) -> None:
        if self._is_ours:  # afterwards, another run may have a draft of this name
            self._is_ours = False
            try:
                self._path.unlink(missing_ok=True)
            finally:
                lock_files.release(self._lock)


def _reserve_beside(target: Path) -> str:
    """The name, less its suffix, for a new draft. Removes the drafts that dead runs left."""
    name = f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}"
    start, number, reserved, is_dead = str(target.with_name(name)), 0, None, False
    while reserved is None or number < _NUMBERS_SWEPT or is_dead:
        stem = f"{start}-{number}"
        with suppress(OSError), if_dead(f"{stem}.lock") as is_dead:
            if is_dead:
                Path(f"{stem}.tmp").unlink(missing_ok=True)
        if reserved is None and lock_files.take(f"{stem}.lock"):
            reserved = stem
        number += 1
    return reserved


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

    def can_reopen(self) -> bool:
        return False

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
