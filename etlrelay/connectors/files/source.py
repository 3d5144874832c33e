"""`FileSource`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

from etlrelay.connectors.blank import blank_inputs
from etlrelay.connectors.files.headers import Needs
from etlrelay.connectors.files.identity import Copies
from etlrelay.connectors.files.listing import Listing, listing_of
from etlrelay.connectors.files.outputs import Outputs
from etlrelay.connectors.files.paths import Listed, PathLike, listings_in
from etlrelay.connectors.files.resuming import Resuming, cannot_resume
from etlrelay.connectors.files.scan import Scan, SoFar, batch_of
from etlrelay.connectors.files.schemas import batch_count, is_of_format
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import ResumableSource
from etlrelay.core.plan import Plan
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

    The format and compression go by the suffix, unless `reader` is given. Folders such as
    `month=2024-01` become columns, and `path_column` names a column for each row's path.
    `mixed_columns=True` says that the files are meant to have different columns. Under a
    checkpoint, `copies` says what to do with a file that may be a new one, or one that has moved.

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
        copies: Copies = None,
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
        mixed_columns: bool = False,
        copies: Copies = None,
    ) -> None: ...

    def __init__(
        self,
        path: Any,
        reader: Any = None,
        *,
        filesystem: Any = None,
        partitions: bool | None = None,
        path_column: str | None = None,
        mixed_columns: bool = False,
        copies: Copies = None,
    ) -> None:
        self._reader: Reader | ItemReader[Out] | None = reader and require_format(reader, "read")
        if not isinstance(partitions, bool | None):
            raise TypeError(f"partitions must be True or False, not {describe(partitions)}")
        if not isinstance(path_column, str | None) or path_column == "":
            raise TypeError(f"path_column must be a column's name, not {describe(path_column)}")
        if not isinstance(mixed_columns, bool):
            raise TypeError(f"mixed_columns must be True or False, not {describe(mixed_columns)}")
        if copies not in (None, "load", "skip"):
            raise ValueError(f"copies must be 'load' or 'skip', not {describe(copies)}")
        if isinstance(reader, ItemReader):
            if partitions or path_column:
                raise ValueError(
                    f"partitions= and path_column= add columns, and {reader!r} gives no tables"
                )
            partitions = False
        self._filesystem, self._partitions, self._path_column = filesystem, partitions, path_column
        self._mixed_columns, self._copies = mixed_columns, copies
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

    def _listing(
        self, plan: Plan = (), checkpoint: str | None = None, *, missing_ok: bool = False
    ) -> Listing:
        """The files, without those that `plan` writes."""
        if self._listed is not None:
            return self._listed
        given, outputs = self._given_places(), Outputs(plan, self, checkpoint)
        return listing_of(given, self._reader, self._partitions, outputs, missing_ok=missing_ok)

    def __listing_in(
        self, run: Run, checkpoint: str | None = None, *, missing_ok: bool = False
    ) -> Listing:
        """The files, of which the run's sinks are told."""
        find = partial(self._listing, run.plan, checkpoint)
        listing = find(missing_ok=missing_ok)
        listings_in(run).append(Listed(listing.places(), lambda: find(missing_ok=True).places()))
        return listing

    def __needs(self, run: Run, wanted: Wanted) -> Needs | None:
        return None if self._mixed_columns else Needs.of(run.plan, wanted)

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        return self.__scan_files(run, wanted, self.__listing_in(run))

    def __scan_files(self, run: Run, wanted: Wanted, listing: Listing) -> Iterator[Any]:
        so_far = SoFar()
        scan = Scan(listing, self._path_column, wanted, self.__needs(run, wanted), so_far)
        for file in listing.files:
            before = so_far.schema
            if (empty := scan.skipped(file)) is not None:
                # A step that counts batches must get the empty ones that a `Where` would leave.
                is_wider = not so_far.schema.equals(before)
                if (count := batch_count(file) if wanted.counted else int(is_wider)) is not None:
                    yield from repeat(Batch(empty), count)
                    continue
                so_far.schema = before
            reading = scan.reading(file, sender_of_rejects(run, file.reader, file.place.name))
            with closing(scan.items(file, reading)) as items:
                is_table = not isinstance(file.reader, ItemReader)
                yield from map(partial(batch_of, file), items) if is_table else items
        with_headers = (f for f in listing.files if is_of_format(f.reader, ".csv", ".xlsx"))
        if not so_far.schema and (blank := next(with_headers, None)) is not None:
            blank_inputs(run).append(blank.place.name)

    def origin(self) -> Any:
        """The absolute paths or URIs."""
        places = self._given_places()
        for place in places:
            if not place.can_reopen():
                raise cannot_resume(place)
        addresses = sorted(place.address for place in places)
        return addresses[0] if len(addresses) == 1 else addresses

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Out, Any]]:
        resuming = Resuming(position)
        listing = self.__listing_in(
            run, run.segment and run.segment.checkpoint, missing_ok=position is not None
        )
        listing, so_far = listing.after(resuming.read), resuming.so_far(self._reader)
        # Rows are counted, so a reader must leave out none.
        needs = self.__needs(run, wanted)
        scan = Scan(listing, self._path_column, wanted, needs, so_far, every_row=True)
        yield from resuming.pairs(run, scan, listing.files, self._copies)
