"""What a folder holds already: the files that a run replaces, and those that it must fit."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import starmap

import pyarrow as pa

from etlrelay.connectors.files.table_formats import table_at
from etlrelay.connectors.folders.schemas import joined
from etlrelay.connectors.hive import (
    inferred_type,
    is_partition,
    keys_in,
    parsed,
    schema_in_footer,
    spelled,
)
from etlrelay.ext import SegmentId
from etlrelay.formats.registry import known_suffixes
from etlrelay.storage.commits import folders_above, segment_of, token_and_label
from etlrelay.storage.folders import Folder
from etlrelay.storage.places import Place
from etlrelay.storage.streams import split_name
from etlrelay.tables.values.types import is_text, plain, spell

_MOST_SAMPLED = 100
_MOST_READ = 10  # of files with no footer, whose rows must be parsed


def require_new(folder: Folder, segment: SegmentId) -> None:
    """Refuse a checkpoint's `segment` if the folder has the files of that one, or of a later."""
    for path in folder.files():
        found = segment_of(token_and_label(path)[0] or "")
        if found and found.checkpoint == segment.checkpoint and found.number >= segment.number:
            raise ValueError(
                f"{folder.name} has {path} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )


def require_no_table_around(folder: Folder) -> None:
    _require_no_table(folder, "")
    # Iceberg keeps its partitions in a folder named data.
    while is_partition((above := folder.split())[1]) or above[1] == "data":
        _require_no_table(folder := above[0], "")


def _require_no_table(folder: Folder, inner: str) -> None:
    with suppress(PermissionError):  # one may have the right to a part of a store alone
        if (table := table_at(folder, inner)) is not None:
            raise ValueError(
                f"{folder.place(inner).name.rstrip('/')} is {table.name}, whose log must name "
                "each file that is added or removed. Write to another folder, or with a writer "
                "of such tables, such as IcebergSink for Iceberg."
            )


def _sample_of(paths: Iterable[str], most: int = _MOST_SAMPLED) -> list[str]:
    """One file for each schema that a name tells of, and an even spread of the others."""
    labelled, others = {}, {}
    for path in paths:
        token, label = token_and_label(path)
        if label:
            labelled[label] = path
        else:
            others[token or path] = path  # the files of one commit have one schema
    return sorted(
        {*labelled.values(), *spread(list(others.values()), most)}, key=posixpath.basename
    )


def spread(paths: list[str], most: int = _MOST_SAMPLED) -> list[str]:
    return paths[:: len(paths) // most + 1] + paths[-1:]


@dataclass(frozen=True)
class Contents:
    """A `folder`, as a sink sees it that writes `suffix` files and partitions by `keys`."""

    folder: Folder
    suffix: str
    keys: Sequence[str]

    def is_data(self, path: str) -> bool:
        return split_name(path)[1] == self.suffix and not self._is_link_to_folder(path)

    def _is_link_to_folder(self, path: str) -> bool:
        return self.folder.is_local and self.folder.place(path).is_folder()

    @property
    def has_footers(self) -> bool:
        return self.suffix in (".parquet", ".arrow")

    def files(self) -> list[str]:
        return sorted(self.folder.files(through_links=False))

    def within(self, partitions: Collection[str], schema: pa.Schema, paths: list[str]) -> list[str]:
        """Those of `paths` that are in the folders `partitions`, however they are spelled."""

        @cache
        def as_we_spell(column: str, text: str | None) -> tuple[str, str | None]:
            with suppress(KeyError, ValueError):
                respelled = spelled(parsed(column, text, schema.field(column).type))
                return column, text if respelled is None else respelled
            return column, text

        wanted = {frozenset(keys_in(path.split("/")).items()) for path in partitions}
        inside = []
        texts, respelled = defaultdict(set), {}
        for path in paths:
            parts, is_folder = path.split("/"), self._is_link_to_folder(path)
            found = keys_in(parts if is_folder else parts[:-1]).items()
            keys = frozenset(starmap(as_we_spell, found))
            for column, text in found:
                texts[column].add(text)
            # A link may stand for a folder above a partition.
            if any(keys <= each for each in wanted) if is_folder and keys else keys in wanted:
                inside.append(path)
                respelled.update(dict.fromkeys(found - keys, path))
        for (column, text), path in respelled.items():
            if self._has_text_keys(column, texts[column], path):
                raise ValueError(
                    f"the key {column!r} is text in {self.folder.name}, and "
                    f"{spell(schema.field(column).type)} here, so it is unclear whether {text!r} "
                    "is to be replaced. Give the new rows their keys as text, spelled as there."
                )
        return inside

    def _has_text_keys(self, column: str, texts: set[str | None], path: str) -> bool:
        footer = self._footer(path) if self.has_footers and self.is_data(path) else None
        if footer is not None and column in footer.names:
            return is_text(plain(footer.field(column).type))
        return is_text(inferred_type(column, [text for text in texts if text is not None]))

    def require_replaceable(self, paths: list[str], *, only_ours: bool) -> None:
        for inner in folders_above(paths):
            if inner and not is_partition(posixpath.basename(inner)):
                _require_no_table(self.folder, inner)
        for path in paths:
            if not self.is_data(path):
                raise FileExistsError(
                    f"{self.folder.name} cannot be replaced, because it holds {path}, which is "
                    f"not a {self.suffix} file. Move that away, start its name with _, or write "
                    "to another folder."
                )
            if only_ours and token_and_label(path)[0] is None:
                raise FileExistsError(
                    f"{self.folder.name} holds {path}, which no FolderSink wrote. Pass "
                    "mode='replace' to delete such files, or mode='append' to keep them."
                )

    def schema_of(self, staying: list[str]) -> pa.Schema:
        """Checks that new files can stand beside `staying`, and gives the columns of them all."""
        data = [p for p in staying if p.endswith(self.suffix) or split_name(p)[1] == self.suffix]
        formats = known_suffixes("write")
        for path in () if data else (p for p in staying if split_name(p)[1] in formats):
            raise ValueError(
                f"{self.folder.name} holds {path}, and with {self.suffix} files too it could not "
                "be read. Pass the writer of that format, or write to another folder."
            )
        sample = _sample_of(data)
        for path in sample:
            if (keys := list(keys_in(path.split("/")[:-1]))) != list(self.keys):
                raise ValueError(
                    f"{self.folder.name} is partitioned by {keys}, as {path} shows, and not by "
                    f"{list(self.keys)}. Pass partition_by={keys}, or use mode='replace'."
                )
        footers = filter(None, map(self._footer, sample)) if self.has_footers else ()
        return reduce(partial(joined, folder=self.folder.name), footers, pa.schema([]))

    def unlike(self, label: str, paths: list[str]) -> list[Place]:
        """Some files that stand for all of `paths` which were not written with this `label`."""
        others = (p for p in paths if token_and_label(p)[1] != label and p.endswith(self.suffix))
        return list(map(self.folder.place, _sample_of(others, _MOST_READ)))

    def _footer(self, path: str) -> pa.Schema | None:
        import pyarrow.parquet as pq

        # A file that has gone, or is damaged, is its reader's to report.
        with suppress(FileNotFoundError, pa.ArrowInvalid), self.folder.place(path).open() as file:
            if self.suffix == ".arrow":
                stored = pa.ipc.open_file(file).schema
            else:
                with closing(pq.ParquetFile(file)) as parquet:
                    stored = parquet.schema_arrow
            return schema_in_footer(stored) or stored
        return None
