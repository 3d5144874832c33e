"""Folders, local or in a store. Paths within one are relative to it, and are joined by `/`."""

import os
import posixpath
import re
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from pathlib import Path
from typing import BinaryIO

from etlrelay.storage.locks import folder_lock, if_dead, lock_files
from etlrelay.storage.places import LocalPath, Place, has_wildcard, opener_with
from etlrelay.storage.stores import StorePath
from etlrelay.storage.sync import sync

# A part that starts with `.`, or with `_` unless it is a partition.
_find_hidden = re.compile(r"(^|/)(\.|_[^/=]*(/|$))").search


def is_hidden(path: str) -> bool:
    """True for what is not data.

    >>> [is_hidden(path) for path in ("_SUCCESS", "a/.k=1/b", "_day=1/a", "_day=1/_b")]
    [True, True, False, True]
    """
    return bool(_find_hidden(path))


class Folder(ABC):
    """A folder that need not exist. Without locks, no run is ever known to be dead."""

    name: str
    is_local = False

    @abstractmethod
    def place(self, path: str) -> Place: ...

    @abstractmethod
    def split(self) -> tuple["Folder", str]:
        """The folder that holds this one, and this one's name in it."""

    @abstractmethod
    def entries(self, path: str = "") -> Iterator[tuple[str, bool]]:
        """The name of each thing in the folder `path`, and whether it is a folder."""

    @abstractmethod
    def files(self, *, through_links: bool = True) -> list[str]:
        """The files at any depth that are not hidden. A link that is not followed counts as one."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]: ...

    @abstractmethod
    def create(self, path: str, mode: int | None = None) -> AbstractContextManager[BinaryIO]:
        """A stream for a new file, which is whole once the block has ended."""

    def mode_of(self, paths: Iterable[str]) -> int | None:
        """The permissions of the most private of the files `paths`, where files have any."""
        return None

    @abstractmethod
    def make(self, path: str = "") -> None:
        """Make the folder `path`, and those above it."""

    @abstractmethod
    def move(self, old: str, new: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def prune(self, path: str) -> None:
        """Remove a folder, if it is empty."""

    def sync(self, files: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        """Make the bytes of `files` durable, and the names in `folders`. One call costs least."""
        return

    def scratch(self, path: str) -> BinaryIO:
        """A file with no name, on the disk of the folder `path` if it has one."""
        return tempfile.TemporaryFile()

    def locked(self, *, shared: bool = False) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def hold(self, lock: str) -> None:
        """Show, until `release`, that this run is alive. Fails if the folder cannot be changed."""

    def release(self, lock: str) -> None:
        return

    def if_dead(self, lock: str) -> AbstractContextManager[bool]:
        return nullcontext(False)


class LocalFolder(Folder):
    is_local = True

    def __init__(self, name: str) -> None:
        self.name, self._root = name, os.path.realpath(name)
        self._absolute = Path(name).absolute()

    def _at(self, path: str) -> str:
        return os.path.join(self._root, path)

    def place(self, path: str) -> Place:
        return LocalPath(str(self._absolute / path), name=str(Path(self.name, path)))

    def split(self) -> tuple[Folder, str]:
        parent, name = os.path.split(self._root)
        return LocalFolder(parent), name

    def entries(self, path: str = "") -> Iterator[tuple[str, bool]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._at(path)) as found:
            yield from ((entry.name, entry.is_dir()) for entry in found)

    def files(self, *, through_links: bool = True) -> list[str]:
        found, waiting = [], [("", {self._root})]
        while waiting:
            folder, above = waiting.pop()
            for name, is_folder in self.entries(folder):
                if is_hidden(name):
                    continue
                path = folder + name
                if not is_folder or (not through_links and os.path.islink(self._at(path))):
                    found.append(path)
                elif (real := os.path.realpath(self._at(path))) not in above:  # or it is a loop
                    waiting.append((path + "/", above | {real}))
        return found

    def glob(self, pattern: str) -> list[str]:
        return list(dict.fromkeys(self._glob("", Path(pattern).parts, {self._root})))

    def _glob(self, folder: str, pattern: Sequence[str], above: set[str]) -> Iterator[str]:
        """As `glob.glob`, which would pass over a folder that cannot be read."""
        first, *rest = pattern
        if first == "**":
            yield from self._glob(folder, rest or ["*"], above)
        found = self.entries(folder) if has_wildcard(first) else self._entry(folder, first)
        for name, is_folder in found:
            path = folder + name
            if not _matches([name], [first]):
                continue
            if not is_folder:
                yield from [path] if not rest else []
            elif first != "**":
                yield from self._glob(path + "/", rest, above) if rest else []
            elif (real := os.path.realpath(self._at(path))) not in above:  # or it is a loop
                yield from self._glob(path + "/", pattern, above | {real})

    def _entry(self, folder: str, name: str) -> Iterator[tuple[str, bool]]:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.lstat(path := self._at(folder + name))
            yield name, os.path.isdir(path)

    def create(self, path: str, mode: int | None = None) -> BinaryIO:
        return open(self._at(path), "w+b", opener=opener_with(mode))

    def mode_of(self, paths: Iterable[str]) -> int | None:
        modes = []
        for path in paths:
            with suppress(FileNotFoundError):
                modes.append(os.stat(self._at(path)).st_mode & 0o777)
        return min(modes, key=lambda mode: (mode & 0o007, mode & 0o070), default=None)

    def make(self, path: str = "") -> None:
        root = Path(self._root)
        missing = list(takewhile(lambda each: not each.is_dir(), chain([root], root.parents)))
        os.makedirs(self._at(path), exist_ok=True)
        sync(*(folder.parent for folder in missing))  # the method reaches only what is inside

    def move(self, old: str, new: str) -> None:
        os.replace(self._at(old), self._at(new))

    def delete(self, path: str) -> None:
        Path(self._at(path)).unlink(missing_ok=True)

    def prune(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(self._at(path))

    def sync(self, files: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        sync(*map(self._at, files), *filter(os.path.isdir, map(self._at, folders)))

    def scratch(self, path: str) -> BinaryIO:
        return tempfile.TemporaryFile(dir=self._at(path))

    def locked(self, *, shared: bool = False) -> AbstractContextManager[None]:
        return folder_lock(self._root, shared=shared)

    def hold(self, lock: str) -> None:
        work = posixpath.dirname(lock)
        for tries_left in reversed(range(100)):
            try:
                self.make(work)
                with suppress(PermissionError):  # whoever may add files may draft them
                    os.chmod(self._at(work), stat.S_IMODE(os.stat(self._root).st_mode))
                lock_files.take(self._at(lock))
                return
            except (FileNotFoundError, FileExistsError):  # another run has just pruned it
                if not tries_left:
                    raise

    def release(self, lock: str) -> None:
        lock_files.release(self._at(lock))

    def if_dead(self, lock: str) -> AbstractContextManager[bool]:
        return if_dead(self._at(lock)) if os.path.exists(self._at(lock)) else nullcontext(True)


class StoreFolder(Folder):
    def __init__(self, root: StorePath) -> None:
        self._root = root.at(root.path.rstrip("/") or root.path)
        self._store, self.name = root.filesystem, self._root.name

    def _at(self, path: str) -> str:
        return posixpath.join(self._root.path, path) if path else self._root.path

    def place(self, path: str) -> StorePath:
        return self._root.at(self._at(path))

    def split(self) -> tuple[Folder, str]:
        parent, name = posixpath.split(self._root.path)
        return StoreFolder(self._root.at(parent)), name

    def _listing(self, path: str, *, deep: bool) -> Iterator[tuple[str, bool]]:
        depth = len(list(filter(None, self._at(path).split("/"))))
        for info in self.place(path).listing(deep=deep):
            if inner := "/".join(info.path.strip("/").split("/")[depth:]):
                yield inner, not info.is_file

    def entries(self, path: str = "") -> Iterator[tuple[str, bool]]:
        return self._listing(path, deep=False)

    def files(self, *, through_links: bool = True) -> list[str]:
        found = self._listing("", deep=True)
        return [path for path, is_folder in found if not is_folder and not is_hidden(path)]

    def glob(self, pattern: str) -> list[str]:
        parts = pattern.split("/")
        found = self._listing("", deep=len(parts) > 1 or parts == ["**"])
        return [p for p, is_folder in found if not is_folder and _matches(p.split("/"), parts)]

    def create(self, path: str, mode: int | None = None) -> AbstractContextManager[BinaryIO]:
        return self.place(path).replacing()

    def make(self, path: str = "") -> None:
        if not path or not self._root.is_object:  # an object needs no folder above it
            self._store.create_dir(self._at(path))

    def move(self, old: str, new: str) -> None:
        self._store.move(self._at(old), self._at(new))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(self._at(path))

    def prune(self, path: str) -> None:
        # A store removes a folder with all that is in it, so not one that other runs write to.
        if path and not is_hidden(path) and not any(self.entries(path)):
            with suppress(OSError):
                self._store.delete_dir(self._at(path))

    def hold(self, lock: str) -> None:
        self.make(posixpath.dirname(lock))
        self._store.open_output_stream(self._at(lock), compression=None).close()
        try:
            self.delete(lock)
        except OSError as error:
            raise PermissionError(
                f"{self.name}: a commit to a folder must delete its drafts, and cannot ({error}). "
                f"Allow deleting under {posixpath.dirname(lock)}/, or use FileSink."
            ) from error


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not parts or not pattern:
        return not parts and pattern in ([], ["**"])
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (visible and _matches(parts[1:], pattern))
    return visible and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def as_folder(place: Place) -> Folder:
    return StoreFolder(place) if isinstance(place, StorePath) else LocalFolder(place.name)


def split_glob(place: Place) -> tuple[Folder, str]:
    """The folder where a glob starts, and the pattern below it."""
    if isinstance(place, StorePath):
        parts = place.path.split("/")
        fixed = list(takewhile(lambda part: not has_wildcard(part), parts[:-1]))
        return StoreFolder(place.at("/".join(fixed))), "/".join(parts[len(fixed) :])
    # The folders that exist are meant as they stand, brackets and all.
    base = next(folder for folder in Path(place.name).parents if folder.is_dir())
    return LocalFolder(str(base)), str(Path(place.name).relative_to(base))
