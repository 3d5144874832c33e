"""Finding the files of a path, a folder or a glob, with their readers and their partition keys."""

import errno
import logging
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import pyarrow as pa
from more_itertools import ilen, longest_common_prefix
from toolz import groupby

from etlrelay.connectors.files.outputs import Outputs, Use
from etlrelay.connectors.files.paths import by_suffix
from etlrelay.connectors.files.table_formats import table_among, table_at
from etlrelay.connectors.hive import Keys, inferred_type, is_partition, keys_in
from etlrelay.core.errors import warn
from etlrelay.formats.registry import format_for, known_suffixes
from etlrelay.storage.archives import Archive
from etlrelay.storage.commits import folders_above, unsettled
from etlrelay.storage.folders import Folder, as_folder, is_hidden, split_glob
from etlrelay.storage.places import Place, has_wildcard
from etlrelay.storage.streams import split_name

# Excel keeps such a file beside a workbook while that is open.
_is_excel_lock = re.compile(r"(^|/)~\$[^/]*\.xls[xm]?$", re.IGNORECASE).search
# What people and programs keep beside their data. Any other file may hold rows.
_is_beside_data = re.compile(
    r"(^|/)((readme|licen[cs]e|notice|changelog)(\.txt)?|desktop\.ini)$|\.(md|rst|pdf|docx?|html?"
    r"|png|jpe?g|gif|svg|py|ipynb|r|sh|sql|ya?ml|toml|crc|md5|sha\d+|db|duckdb|sqlite3?)"
    r"(-journal|-wal|-shm)?$",
    re.IGNORECASE,
).search
# What rotation puts after a log's name, or before its suffix: a count or a date.
_without_rotation = re.compile(
    r"[._-]\d[\d._T-]*$|(?:\.\d{1,3}|[._-]\d{4}-?\d\d-?\d\d[\d._T-]*)(?=\.[^\W\d]\w*$)"
).sub
_split_path = re.compile(r"[/\\]" if os.sep == "\\" else "/").split


@dataclass(frozen=True)
class File:
    place: Place
    reader: Any
    keys: Keys


@dataclass(frozen=True)
class Listing:
    """Sorted files, and the type that each key's text suggests."""

    files: list[File]
    key_types: dict[str, pa.DataType]

    def places(self) -> list[Place]:
        return [file.place for file in self.files]

    def after(self, addresses: Iterable[str]) -> "Listing":
        """With the keys typed over the files that earlier runs read, too."""
        earlier = [keys_of(address) for address in addresses] if self.key_types else []
        every = [*(file.keys for file in self.files), *earlier]
        return replace(self, key_types=_types_of(self.key_types, every))


@dataclass(frozen=True)
class _Found:
    """The `paths` in `folder` that `given`, a folder or a glob, stands for."""

    given: Place
    folder: Folder
    paths: list[str]
    is_glob: bool

    @cached_property
    def start(self) -> list[str]:
        return _split_path(self.folder.place("").address.rstrip("/"))


def listing_of(
    given: Iterable[Place],
    reader: Any,
    partitions: bool | None,
    outputs: Outputs,
    *,
    missing_ok: bool = False,
    are_logs: bool = False,
    unfinished: Callable[[list[Place]], Container[Place]] = lambda _: (),
) -> Listing:
    """`unfinished` picks the files that are still being written, which are left out."""
    plain_name = unrotated if are_logs else str
    named: list[Place] = []
    found: list[_Found] = []
    for place in given:
        if place.is_folder():
            found.append(_in_folder(place))
        elif place.exists():
            named.append(place)
        elif (matching := _matching(place, data_only=bool(partitions))) is not None:
            found.append(matching)
        elif not missing_ok:
            reason = "No file matches" if has_wildcard(place.name) else os.strerror(errno.ENOENT)
            raise FileNotFoundError(errno.ENOENT, reason, place.name)
    # For each file: the folders down to where the search for it began, and those from there on.
    located: list[tuple[Place, list[str], list[str]]]
    located = [(place, _split_path(place.address)[:-1], []) for place in named]
    starts = [*(start for _, start, _ in located), *(each.start for each in found)]
    for each in _without_outputs(found, outputs, has_other_input=bool(named)):
        _refuse_tables(each)
        paths = each.paths
        paths = paths if each.is_glob else _of_one_format(each.folder, paths, reader, plain_name)
        located += [(each.folder.place(path), each.start, path.split("/")[:-1]) for path in paths]
    waiting = unfinished([place for place, _, _ in located])
    located = [
        (inner, start, below + folders)
        for place, start, below in located
        if place not in waiting
        for inner, folders in _files_in(place, reader, plain_name)
    ]
    shared = ilen(longest_common_prefix(starts))
    files = []
    for place, start, below in sorted(located, key=lambda each: each[0].name):
        keyed = _split_path(place.name)[:-1] if partitions else start[shared:] + below
        keys = {} if partitions is False else keys_in(keyed)
        files.append(File(place, reader or by_suffix(plain_name(place.name), "read"), keys))
    every = [file.keys for file in files]
    return Listing(files, _types_of(dict.fromkeys(name for keys in every for name in keys), every))


def unrotated(path: str) -> str:
    """The path that a log had before it was rotated and compressed.

    >>> {unrotated(path) for path in ("a/x.log.2.gz", "a/x.log-20240131", "a/x-2024-01-31.log")}
    {'a/x.log'}
    >>> unrotated("a.1/worker-2.log")
    'a.1/worker-2.log'
    """
    return _without_rotation(
        "", path if split_name(path)[2] is None else path.rpartition(".")[0], 1
    )


def is_archive(name: str) -> bool:
    return split_name(name)[1:] == (".zip", None) and ".zip" not in known_suffixes("read")


def _files_in(
    place: Place, reader: Any, plain_name: Callable[[str], str]
) -> list[tuple[Place, list[str]]]:
    """`place`; or the data files in it if it is a zip, each with the folders that it is in."""
    if not (is_archive(place.name) and place.can_reopen()):
        return [(place, [])]
    archive = Archive(place)
    if (table := table_among(archive.every_path())) is not None:
        raise ValueError(f"{place.name} holds {table.name}. Unpack it. {table.how_to_read}")
    paths = [path for path in archive.files() if not _is_excel_lock(path)]
    paths = _of_one_format(archive, paths, reader, plain_name)
    return [(archive.place(path), path.split("/")[:-1]) for path in paths]


def keys_of(address: str) -> Keys:
    """The keys anywhere in a file's path. Of two for one column, the inner."""
    folders = _split_path(address)[:-1]
    return {name: text for folder in folders for name, text in keys_in([folder]).items()}


def _types_of(columns: Iterable[str], every: list[Keys]) -> dict[str, pa.DataType]:
    def texts(column: str) -> list[str]:
        return list({text: None for keys in every if (text := keys.get(column)) is not None})

    return {column: inferred_type(column, texts(column)) for column in columns}


def _matching(place: Place, *, data_only: bool) -> _Found | None:
    if not has_wildcard(place.name):
        return None
    folder, pattern = split_glob(place)
    with folder.locked(shared=True):
        paths = _settled(folder, folder.glob(pattern))
    paths = [p for p in paths if not (_is_excel_lock(p) or (data_only and is_hidden(p)))]
    return _Found(place, folder, paths, is_glob=True) if paths else None


def _in_folder(place: Place) -> _Found:
    folder = as_folder(place)
    with folder.locked(shared=True):
        paths = sorted(_settled(folder, folder.files()))
    return _Found(place, folder, [p for p in paths if not _is_excel_lock(p)], is_glob=False)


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


def _without_outputs(
    found: list[_Found], outputs: Outputs, *, has_other_input: bool
) -> Iterator[_Found]:
    uses = [
        list(outputs.uses(each.folder.place(""), list(map(each.folder.place, each.paths))))
        for each in found
    ]
    met = {use for some in uses for use in some}
    has_input = has_other_input or Use.INPUT in met
    read = Use.INPUT if has_input else Use.REPLACED
    for each, some in zip(found, uses, strict=True):
        if Use.APPENDED in some and not has_input:
            raise ValueError(
                f"{each.given.name} holds only files that a FolderSink wrote, and this run appends "
                "to it, so each run would add its own rows again. Write to another folder; or, if "
                "that is meant, give FileSource a list of the files."
            )
        paths = [path for path, use in zip(each.paths, some, strict=True) if use is read]
        if count := len(some) - len(paths):
            logging.getLogger("etlrelay").info(
                "%s: left out %d files that are this run's output", each.given.name, count
            )
        yield replace(each, paths=paths)


def _refuse_tables(found: _Found) -> None:
    for folder, inner in _possible_tables(found.folder, found.paths):
        with suppress(PermissionError):  # one may be allowed to read a table's part alone
            if (table := table_at(folder, inner)) is not None:
                raise ValueError(
                    f"{folder.place(inner).name.rstrip('/')} is {table.name}. Its files hold "
                    f"deleted and uncommitted rows too, and only its log tells which. "
                    f"{table.how_to_read}"
                )


def _possible_tables(folder: Folder, paths: list[str]) -> Iterator[tuple[Folder, str]]:
    for inner in folders_above(paths):
        if folder.is_local or not is_partition(inner.rpartition("/")[2]):
            yield folder, inner
    # Iceberg keeps its partitions in a folder named data.
    while paths and (is_partition((split := folder.split())[1]) or split[1] == "data"):
        folder = split[0]
        yield folder, ""


def _of_one_format(
    folder: Folder | Archive, paths: list[str], reader: Any, plain_name: Callable[[str], str]
) -> list[str]:
    @cache
    def class_for(suffix: str) -> type | None:
        if is_archive(f"a{suffix}") and isinstance(folder, Folder):
            return Archive
        found = format_for(suffix, "read")
        return None if found is None else type(found)

    by_class: dict[Any, list[str]]
    by_class = groupby(lambda path: class_for(split_name(plain_name(path))[1]), paths)
    others, archives = by_class.pop(None, []), by_class.pop(Archive, [])
    if reader is not None and not isinstance(reader, tuple(by_class)):
        return paths  # suffixes say nothing of the user's own format
    unpack = "Unpack it first. " if isinstance(folder, Archive) else ""
    name = folder.name[:-4] if unpack else folder.name
    if len(by_class) > 1:
        first, second, *_ = (each[0] for each in by_class.values())
        raise ValueError(
            f"{folder.name} holds files of more than one format, such as {first} and {second}. "
            f"{unpack}Move some away, or give a glob such as {_glob_for(name, first)}."
        )
    data = next(iter(by_class.values()), []) + archives
    for path in others:
        if _is_beside_data(path) or _is_empty(folder.place(path)):
            continue
        if not data:
            by_suffix(folder.place(path).name, "read")  # which says that the format is unknown
        raise ValueError(
            f"{folder.name} holds {path}, which may be data, and has no suffix that says so. "
            f"{unpack}To read it too, give the glob {name}/**/* with a reader and partitions=True. "
            f"To leave it out, start its name with _, or give the glob {_glob_for(name, data[0])}."
        )
    if others:
        warn(
            f"{folder.name}: {len(others)} of its files, such as {others[0]}, hold no table and "
            "are not read. To silence this, start their names with _."
        )
    return data


def _glob_for(folder: str, path: str) -> str:
    ending = path.rpartition("/")[2].removeprefix(split_name(path)[0])
    return f"{folder}/**/*{ending} with partitions=True"


def _is_empty(place: Place) -> bool:
    with place.open() as stream:
        return not stream.read(1)
