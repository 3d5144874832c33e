"""Finding the files of a path, a folder or a glob, with their readers and their partition keys."""

import errno
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
from more_itertools import duplicates_everseen
from toolz import groupby

from etlrelay.connectors.files.paths import by_suffix
from etlrelay.connectors.hive import Keys, inferred_type, is_partition, keys_in
from etlrelay.core.errors import warn
from etlrelay.formats.registry import format_for
from etlrelay.storage.commits import folders_above, unsettled
from etlrelay.storage.folders import Folder, as_folder, is_hidden, split_glob
from etlrelay.storage.places import Place, has_wildcard
from etlrelay.storage.streams import split_name

# Excel keeps such a file beside a workbook while that is open.
_is_excel_lock = re.compile(r"(^|/)~\$[^/]*\.xls[xm]?$", re.IGNORECASE).search
_split_path = re.compile(r"[/\\]" if os.sep == "\\" else "/").split


@dataclass(frozen=True)
class File:
    place: Place
    reader: Any
    keys: Keys


@dataclass(frozen=True)
class Listing:
    """Sorted files, the type that each key's text suggests, and the keys that were not read."""

    files: list[File]
    key_types: dict[str, pa.DataType]
    unread_keys: set[str]


def listing_of(
    given: Iterable[Place], reader: Any, partitions: bool | None, *, missing_ok: bool = False
) -> Listing:
    files: list[File] = []
    unread: set[str] = set()
    for place in given:
        if is_folder := place.is_folder():
            found = _in_folder(as_folder(place), reader)
        elif place.exists():
            found = [("", place)]
        else:
            found = _matching(place, data_only=bool(partitions))
        found = [(inner, each) for inner, each in found if not _is_excel_lock(inner)]
        if not (found or is_folder or missing_ok):
            reason = "No file matches" if has_wildcard(place.name) else os.strerror(errno.ENOENT)
            raise FileNotFoundError(errno.ENOENT, reason, place.name)
        for inner, each in found:
            keyed = each.name if partitions else inner if is_folder and partitions is None else ""
            keys = keys_in(_split_path(keyed)[:-1])
            files.append(File(each, reader or by_suffix(each.name, "read"), keys))
            if partitions is None and not is_folder:
                unread.update(filter(is_partition, _split_path(each.name)[:-1]))
    files.sort(key=lambda file: file.place.name)
    texts = groupby(0, dict.fromkeys(pair for file in files for pair in file.keys.items()))
    types = {
        column: inferred_type(column, [text for _, text in pairs if text is not None])
        for column, pairs in texts.items()
    }
    differing = duplicates_everseen(name.partition("=")[0] for name in unread)
    return Listing(files, types, set(differing))


def _matching(place: Place, *, data_only: bool) -> list[tuple[str, Place]]:
    if not has_wildcard(place.name):
        return []
    folder, pattern = split_glob(place)
    with folder.locked(shared=True):
        paths = _settled(folder, folder.glob(pattern))
    return [(path, folder.place(path)) for path in paths if not (data_only and is_hidden(path))]


def _in_folder(folder: Folder, reader: Any) -> list[tuple[str, Place]]:
    with folder.locked(shared=True):
        paths = sorted(_settled(folder, folder.files()))
    return [(path, folder.place(path)) for path in _of_one_format(folder, paths, reader)]


def _settled(folder: Folder, paths: list[str]) -> list[str]:
    """`paths`, without the half of an unfinished commit that is not whole."""
    # Each look at a store is a request, and a partition is seldom a FolderSink's folder itself.
    inners = [
        inner
        for inner in folders_above(paths)
        if folder.is_local or not is_partition(inner.rpartition("/")[2])
    ]
    passed_over = {path for inner in inners for path in unsettled(folder, inner)}
    below = ""
    while paths and is_partition((split := folder.split())[1]):
        folder, below = split[0], f"{split[1]}/{below}"
        passed_over.update(p.removeprefix(below) for p in unsettled(folder) if p.startswith(below))
    return [path for path in paths if path not in passed_over]


def _of_one_format(folder: Folder, paths: list[str], reader: Any) -> list[str]:
    @cache
    def class_for(suffix: str) -> type | None:
        found = format_for(suffix, "read")
        return None if found is None else type(found)

    by_class: dict[Any, list[str]] = groupby(lambda path: class_for(split_name(path)[1]), paths)
    others = by_class.pop(None, [])
    if reader is not None and not isinstance(reader, tuple(by_class)):
        return paths  # suffixes say nothing of the user's own format
    if len(by_class) > 1:
        first, second, *_ = (each[0] for each in by_class.values())
        raise ValueError(
            f"{folder.name} holds files of more than one format, such as {first} and {second}. "
            f"Move some away, or give a glob such as {folder.name}/**/*{split_name(first)[1]}, "
            "with partitions=True."
        )
    if not by_class:
        return others
    [data] = by_class.values()
    if others:
        warn(
            f"{folder.name}: {len(others)} of its files, such as {others[0]}, are not "
            f"{split_name(data[0])[1]} files and are not read. To read them, give a glob and a "
            "reader; to silence this, start their names with _."
        )
    return data
