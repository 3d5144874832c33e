"""Files that workers leave in a target's folder for the driver of their run.

They are kept among the drafts of `commits`, under a token of their own:

    TOKEN.open      empty, and there for as long as the driver wants files
    TOKEN.ID.tmp    a file, named for one attempt of one task
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from posixpath import dirname
from typing import BinaryIO, TypeVar

from etlrelay.storage.commits import WORK, folders_above, mend
from etlrelay.storage.folders import Folder

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16


class StagingArea:
    """The driver makes one, and sends it to the workers."""

    def __init__(self, folder: Folder, checkpoint: str | None) -> None:
        self.folder, self._owner = folder, f"staged_{checkpoint or ''}_"
        self._token = self._owner + os.urandom(8).hex()
        self._is_new = not folder.place("").is_folder()
        mend(folder, None, alone=False)
        if checkpoint:  # which has one run at a time, so even in a store the others are dead
            self._sweep(self._owner)
        folder.hold(self._path("lock"))

    def _path(self, name: str) -> str:
        return f"{WORK}/{self._token}.{name}"

    def open(self) -> None:
        with self.folder.create(self._path("open")):
            pass

    @contextmanager
    def create(self, mode: int | None = None) -> Iterator[tuple[str, BinaryIO]]:
        """A new file, and its path in the folder."""
        path = self._path(f"{os.urandom(8).hex()}.tmp")
        try:
            with self.folder.create(path, mode) as stream:
                yield path, stream
            # The driver unmarks before it sweeps, so that one of the two removes a late file.
            self._require_open()
        except BaseException as error:
            with suppress(OSError):
                self.folder.delete(path)
                self.folder.prune(WORK)
            if isinstance(error, FileNotFoundError):
                self._require_open()
            raise

    def _require_open(self) -> None:
        if not self.folder.place(self._path("open")).exists():
            raise FileNotFoundError(
                f"a worker does not find the driver's files in {self.folder.name}. Give a path "
                "that all machines share, such as s3://..., and let no other run replace it "
                "meanwhile."
            )

    def move(self, paths: dict[str, str]) -> None:
        """Give each file its new path in the folder, durably."""
        for parent in {dirname(path) for path in paths.values()} - {""}:
            self.folder.make(parent)
        self._each(lambda old: self.folder.move(old, paths[old]), paths)
        self.folder.sync(paths.values(), folders_above(paths.values()))

    def delete(self, paths: Iterable[str]) -> None:
        self._each(self.folder.delete, paths)

    def _each(self, action: Callable[[T], None], values: Iterable[T]) -> None:
        if self.folder.is_local:
            for value in values:
                action(value)
            return
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "etlrelay-store") as pool:
            list(pool.map(action, values))

    def _sweep(self, start: str) -> None:
        def found() -> list[str]:
            names = (name for name, _ in self.folder.entries(WORK))
            return [f"{WORK}/{n}" for n in names if n.lstrip(".").startswith(start)]

        self.delete(path for path in found() if path.endswith(".open"))
        self.delete(path for path in found() if not path.endswith(".lock"))

    def close(self, *, has_failed: bool) -> None:
        try:
            self._sweep(self._token)
        finally:
            self.folder.release(self._path("lock"))
        self.folder.prune(WORK)
        if has_failed and self._is_new:
            self.folder.prune("")
