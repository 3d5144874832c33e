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

from etlrelay.core._run import Phase, Run
from etlrelay.storage._streams import split_name

has_wildcard = re.compile(r"[*?\[]").search
_find_partitions = re.compile(r"(?<![^/\\])(\w+)=([^/\\]*)(?=[/\\])").findall


def without_secrets(path: str) -> str:
    """`path` without the credentials and options that a URI may carry.

    >>> without_secrets("s3://key:secret@bucket/a.csv?region=eu-west-1")
    's3://bucket/a.csv'
    """
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path):
        return path
    return re.sub(r"(?<=://)[^/:]*:.*@|(?<=://)[^/]*@|\?[^?]*=.*", "", path, count=2)


def hidden_beside(name: str) -> str:
    return f".{name[:40]}.{os.urandom(6).hex()}.tmp"


def no_match(pattern: str) -> FileNotFoundError:
    reason = "No file matches" if has_wildcard(pattern) else os.strerror(errno.ENOENT)
    return FileNotFoundError(errno.ENOENT, reason, pattern)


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
    def stage(self, run: Run) -> BinaryIO:
        """A stream whose bytes take this place when `run` commits."""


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

    def stage(self, run: Run) -> BinaryIO:
        old = os.stat(self.name) if self.exists() else None
        if old is not None and not stat.S_ISREG(old.st_mode):  # a pipe or a device
            device = open(self.name, "wb")  # noqa: SIM115
            run.cleanup(device.close)
            return device
        target = Path(self.identity)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(hidden_beside(target.name))
        mode = 0o666 if old is None else stat.S_IMODE(old.st_mode)
        file = open(draft, "x+b", opener=partial(os.open, mode=mode))  # noqa: SIM115

        def discard() -> None:
            draft.unlink(missing_ok=True)
            with suppress(OSError):  # a full disk has been reported already
                file.close()

        def sync() -> None:
            file.flush()
            os.fsync(file.fileno())
            file.close()

        run.cleanup(discard)
        if old is not None:
            draft.chmod(mode)
        run.defer(Phase.LOAD, sync)
        run.defer(Phase.PUBLISH, partial(_rename, draft, target))
        return file


def _rename(draft: Path, target: Path) -> None:
    os.replace(draft, target)
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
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

    def stage(self, run: Run) -> BinaryIO:
        run.defer(Phase.LOAD, self._file.flush)
        return self._file  # type: ignore[no-any-return]
