"""A run that replaces the very folder that it reads, while other jobs may write there."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

from toolz import merge

from etlrelay.connectors.files.paths import listings_in
from etlrelay.ext import Run
from etlrelay.storage.commits import unsettled
from etlrelay.storage.folders import Folder
from etlrelay.storage.places import Place
from etlrelay.storage.stores import StorePath


@dataclass(frozen=True)
class Rewrite:
    read: dict[str, Place]  # the folder's files that the run's sources listed
    old: set[str]  # all that it had by then, which alone may be removed


def rewrite_in(run: Run, folder: Folder) -> Rewrite | None:
    """None if no source of `run` reads `folder`. Ask once the sources have ended."""
    sources = []
    for listed in listings_in(run):
        files = list(listed.files)
        if (read := _inside(folder, files)) or not files:  # it may have been empty so far
            sources.append((read, listed.again))
    if not sources:
        return None
    with folder.locked(shared=True):
        old = set(folder.files(through_links=False)).difference(unsettled(folder))
    for read, list_again in sources:
        old -= _inside(folder, list_again()).keys() - read.keys()
    return Rewrite(merge(read for read, _ in sources), old)


def _inside(folder: Folder, files: Iterable[Place]) -> dict[str, Place]:
    top = _paths_of(folder.place(""))[-1]
    return {
        path.relative_to(top).as_posix(): file
        for file in files
        for path in _paths_of(file)
        if path.is_relative_to(top)
    }


def _paths_of(place: Place) -> list[PurePath]:
    """Stores are not told apart, since one has many spellings, and to mix them up loses nothing."""
    if isinstance(place, StorePath):
        return [PurePath("/", place.path)]
    return [PurePath(place.address), PurePath(str(place.identity))]
