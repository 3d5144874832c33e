"""What a folder holds already: the files that a run replaces, and those that it must fit."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import starmap

import pyarrow as pa

from etlrelay.connectors.hive import keys_in, parsed, schema_in_footer, spelled
from etlrelay.formats.registry import known_suffixes
from etlrelay.storage.folders import Folder, is_hidden
from etlrelay.storage.streams import split_name


def require_new(folder: Folder, segment: str) -> None:
    """Refuse a checkpoint's `segment` if the folder has the files of that one, or of a later."""
    checkpoint, _, number = segment.rpartition("-")
    number_in = re.compile(rf"part-\w+-{re.escape(checkpoint)}-(\d+)-[^/]*$").search
    for found in filter(None, map(number_in, folder.files())):
        if int(found[1]) >= int(number):
            raise ValueError(
                f"{folder.name} has {found.string} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )


@dataclass(frozen=True)
class Contents:
    """A `folder`, as a sink sees it that writes `suffix` files and partitions by `keys`."""

    folder: Folder
    suffix: str
    keys: Sequence[str]

    def is_data(self, path: str) -> bool:
        place = self.folder.place(path)
        is_link_to_folder = self.folder.is_local and place.is_folder()
        return split_name(path)[1] == self.suffix and not is_link_to_folder

    def files(self) -> list[str]:
        return sorted(self.folder.files(through_links=False))

    def split(self, partitions: Collection[str], schema: pa.Schema) -> tuple[list[str], list[str]]:
        """The files in the folders `partitions`, however they are spelled, and the other files."""

        @cache
        def as_we_spell(column: str, text: str | None) -> tuple[str, str | None]:
            with suppress(KeyError, ValueError):
                respelled = spelled(parsed(column, text, schema.field(column).type))
                return column, text if respelled is None else respelled
            return column, text

        wanted = {frozenset(keys_in(path.split("/")).items()) for path in partitions}
        inside: list[str] = []
        outside: list[str] = []
        for path in self.files():
            parts = path.split("/")
            is_folder = self.folder.is_local and self.folder.place(path).is_folder()
            keys = frozenset(
                starmap(as_we_spell, keys_in(parts if is_folder else parts[:-1]).items())
            )
            # A link may stand for a folder above a partition.
            is_in = any(keys <= each for each in wanted) if is_folder and keys else keys in wanted
            (inside if is_in else outside).append(path)
        return inside, outside

    def require_only_data(self, paths: list[str]) -> None:
        for path in paths:
            if not self.is_data(path):
                raise FileExistsError(
                    f"{self.folder.name} cannot be replaced, because it holds {path}, which is "
                    f"not a {self.suffix} file. Move that away, start its name with _, or write "
                    "to another folder."
                )

    def lazily(self, inner: str = "") -> Iterator[str]:
        """The files, without listing more folders than the caller gets to."""
        for name, is_folder in self.folder.entries(inner):
            if not is_hidden(name):
                path = posixpath.join(inner, name)
                if not is_folder:
                    yield path
                elif path.count("/") <= len(self.keys) + 1:
                    yield from self.lazily(path)

    def schema_of(self, staying: Iterator[str]) -> pa.Schema | None:
        """Checks that new files can stand beside the first of `staying`, and gives its schema."""
        formats = {*known_suffixes("write"), self.suffix}
        path = next((path for path in staying if split_name(path)[1] in formats), None)
        if path is None:
            return None
        if not self.is_data(path):
            raise ValueError(
                f"{self.folder.name} holds {path}, and with {self.suffix} files too it could not "
                "be read. Pass the writer of that format, or write to another folder."
            )
        if (keys := list(keys_in(path.split("/")[:-1]))) != list(self.keys):
            raise ValueError(
                f"{self.folder.name} is partitioned by {keys}, as {path} shows, and not by "
                f"{list(self.keys)}. Pass partition_by={keys}, or use mode='replace'."
            )
        return self._footer(path) if self.suffix == ".parquet" else None

    def _footer(self, path: str) -> pa.Schema | None:
        import pyarrow.parquet as pq

        # A file that has gone, or is damaged, is its reader's to report.
        with suppress(FileNotFoundError, pa.ArrowInvalid), self.folder.place(path).open() as file:
            with closing(pq.ParquetFile(file)) as parquet:
                stored = parquet.schema_arrow
            return schema_in_footer(stored) or stored
        return None
