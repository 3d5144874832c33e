"""`FileSource`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import repeat
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

import pyarrow as pa

from etlrelay.connectors.files.listing import Listing, listing_of
from etlrelay.connectors.files.paths import PathLike
from etlrelay.connectors.files.resuming import Resuming, cannot_resume, schema_at
from etlrelay.connectors.files.scan import Scan
from etlrelay.connectors.files.schemas import batch_count
from etlrelay.connectors.files.sink import FileSink
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import warn
from etlrelay.core.extension import ResumableSource
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemReader, Reader, rejects_of, sender_of_rejects
from etlrelay.formats.registry import require_format
from etlrelay.storage.places import OpenFile, Place
from etlrelay.storage.stores import locate
from etlrelay.tables.values.batch import Batch

if TYPE_CHECKING:
    import typing_extensions

    Out = typing_extensions.TypeVar("Out", covariant=True, default=Batch)
else:
    Out = TypeVar("Out", covariant=True)
T = TypeVar("T")


class FileSource(Described, ResumableSource[Out]):
    """The batches of a file, a folder, a glob or a list of those in sorted order, or a file object.

    The format and compression go by the suffix, unless `reader` is given. Within a folder, or with
    `partitions=True`, folders such as `month=2024-01` become columns. `path_column` names a column
    for each row's path.

    >>> from io import BytesIO
    >>> from etlrelay import CsvReader
    >>> [batch.rows() for batch in FileSource(BytesIO(b"a\\n1\\n"), CsvReader())]
    [[{'a': 1}]]
    """

    @overload
    def __init__(
        self: "FileSource[T]",
        path: PathLike | Iterable[PathLike] | BinaryIO,
        reader: ItemReader[T],
        *,
        filesystem: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "FileSource[Batch]",
        path: PathLike | Iterable[PathLike] | BinaryIO,
        reader: Reader | None = None,
        *,
        filesystem: Any = None,
        partitions: bool | None = None,
        path_column: str | None = None,
    ) -> None: ...

    def __init__(
        self,
        path: Any,
        reader: Any = None,
        *,
        filesystem: Any = None,
        partitions: bool | None = None,
        path_column: str | None = None,
    ) -> None:
        self._reader: Reader | ItemReader[Out] | None = reader and require_format(reader, "read")
        if not isinstance(partitions, bool | None):
            raise TypeError(f"partitions must be True or False, not {describe(partitions)}")
        if not isinstance(path_column, str | None) or path_column == "":
            raise TypeError(f"path_column must be a column's name, not {describe(path_column)}")
        if isinstance(reader, ItemReader):
            if partitions or path_column:
                raise ValueError(
                    f"partitions= and path_column= add columns, and {reader!r} gives no tables"
                )
            partitions = False
        self._filesystem, self._partitions, self._path_column = filesystem, partitions, path_column
        self._file: Place | None = OpenFile(path) if hasattr(path, "read") else None
        self._listed: Listing | None = None  # `run_per_file` gives each copy one file
        self._path: Any = path
        if isinstance(path, str | os.PathLike):
            self._path = os.fsdecode(path)
        elif self._file is None:
            self._path = list(map(os.fsdecode, path))
            if not self._path:
                raise ValueError("FileSource was given an empty list of paths")

    def traits(self) -> Traits:
        return Traits(inner=[rejects_of(self._reader)])

    def _given_places(self) -> list[Place]:
        if self._file is not None:
            return [self._file]
        paths = [self._path] if isinstance(self._path, str) else self._path
        return [locate(path, self._filesystem) for path in paths]

    def _listing(self, *, missing_ok: bool = False) -> Listing:
        if self._listed is not None:
            return self._listed
        return listing_of(
            self._given_places(), self._reader, self._partitions, missing_ok=missing_ok
        )

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        return self._scan_files(run, wanted, self._listing())

    def _scan_files(self, run: Run, wanted: Wanted, listing: Listing) -> Iterator[Any]:
        self._warn_of_own_output(run, listing)
        scan = Scan(listing, self._path_column, wanted, pa.schema([]))
        for file in listing.files:
            before = scan.known
            if (empty := scan.skipped(file)) is not None:
                # A step that counts batches must get the empty ones that a `Where` would leave.
                count = batch_count(file) if wanted.counted else int(not scan.known.equals(before))
                if count is not None:
                    yield from repeat(Batch(empty), count)
                    continue
                scan.known = before
            set_aside = sender_of_rejects(run, file.reader, file.place.name)
            with closing(scan.items(file, set_aside)) as items:
                yield from items if isinstance(file.reader, ItemReader) else map(Batch, items)
        _warn_of_unread_keys(listing, scan, wanted)

    def origin(self) -> Any:
        """The absolute paths or URIs."""
        places = self._given_places()
        for place in places:
            if not place.can_reopen():
                raise cannot_resume(place)
        addresses = sorted(place.address for place in places)
        return addresses[0] if len(addresses) == 1 else addresses

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Out, Any]]:
        listing = self._listing(missing_ok=position is not None)
        # Rows are counted, so a reader must leave out none.
        scan = Scan(
            listing, self._path_column, wanted, schema_at(position, self._reader), every_row=True
        )
        yield from Resuming(run, scan, position).pairs(listing.files)
        _warn_of_unread_keys(listing, scan, wanted)

    def _warn_of_own_output(self, run: Run, listing: Listing) -> None:
        if len(listing.files) == 1 or not isinstance(self._path, str):
            return
        for place in (file.place for file in listing.files):
            if run.is_claimed((FileSink, place.identity)):
                warn(
                    f"{self!r} also matches {place.name}, which this run writes, so an earlier "
                    "run's rows are read again. Write elsewhere, or give a list of the paths."
                )


def _warn_of_unread_keys(listing: Listing, scan: Scan, wanted: Wanted) -> None:
    if wanted.columns is None:
        for key in sorted(listing.unread_keys.difference(scan.known.names)):
            warn(
                f"the files are in folders named {key}=..., which are not read as a column. To "
                "keep it, pass partitions=True; to silence this, partitions=False."
            )
