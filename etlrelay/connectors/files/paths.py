"""What the path that a user gives stands for: its format, its place, and its `{stem}`."""

import os
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

from etlrelay.core.describe import without_secrets
from etlrelay.core.run import Run
from etlrelay.formats.registry import Method, format_for, known_suffixes
from etlrelay.storage.folders import is_hidden
from etlrelay.storage.places import Place
from etlrelay.storage.stores import locate
from etlrelay.storage.streams import require_known_compression, split_name

PathLike = str | os.PathLike[str]

# The run's resource that `run_per_file` sets, to fill in {stem}.
INPUT_STEM = "input stem"


def by_suffix(name: str, method: Method) -> Any:
    require_known_compression(name)
    suffix = split_name(name)[1]
    if (found := format_for(suffix, method)) is not None:
        return found
    role = "Reader" if method == "read" else "Writer"
    more = ""
    if suffix in (".txt", ".log"):
        more = f" For its lines as strings, pass Lines{role}()."
    elif method == "write" and not suffix:
        more = " For a folder, use FolderSink."
    raise ValueError(
        f"the format of {name} is unknown. Use one of {', '.join(known_suffixes(method))}, "
        f"or pass a {role.lower()}, such as Csv{role}().{more}"
    )


def stem_in(run: Run, sink: object, path: str) -> str | None:
    stem: str | None = run.resource(INPUT_STEM, lambda: None)
    if stem is None and "{stem}" in path:
        raise ValueError(f"{sink!r} has {{stem}}, which only run_per_file(pipeline) fills in")
    return stem


def place_for(path: str, filesystem: Any, stem: str | None) -> Place:
    return locate(path if stem is None else path.replace("{stem}", stem), filesystem)


def claim_within(run: Run, place: Place, *, replaces_all: bool = False) -> None:
    """Refuse an output inside a folder that the same run replaces, and so would delete."""
    if not isinstance(place.identity, str):  # an open file
        return
    path = PurePath(place.identity)
    if replaces_all:
        run.claim((claim_within, path), f"in {path}, which one of them replaces")
    for inner in (path, *path.parents[:-1]):
        if is_hidden(inner.name):
            return
        name = f"in {inner.parent}, which one of them replaces"
        run.claim((claim_within, inner.parent), name, alone=False)


def target_of(path: str, filesystem: Any) -> object:
    """Equal for two paths that are one place. A store is not asked where it is."""
    return without_secrets(path) if "://" in path else locate(path, filesystem).identity


class Listed(NamedTuple):
    """The files that a source found, and how to see what it would find now."""

    files: Iterable[Place]
    again: Callable[[], Iterable[Place]]


def listings_in(run: Run) -> list[Listed]:
    """Each source adds its own, so that a sink which rewrites them removes no file unread."""
    return run.resource(Listed, list[Listed])
