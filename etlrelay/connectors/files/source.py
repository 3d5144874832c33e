"""`FileSource`."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeVar, get_args, overload

from etlrelay.connectors.blank import blank_inputs
from etlrelay.connectors.files.headers import Needs
from etlrelay.connectors.files.identity import Copies
from etlrelay.connectors.files.listing import File, Listing, is_archive, listing_of
from etlrelay.connectors.files.outputs import Outputs
from etlrelay.connectors.files.paths import Listed, PathLike, listings_in
from etlrelay.connectors.files.resuming import Reloading, Resuming, WholeFiles, cannot_resume
from etlrelay.connectors.files.scan import Scan, SoFar
from etlrelay.connectors.files.schemas import is_of_format
from etlrelay.connectors.files.splits import FileSplit, Known
from etlrelay.connectors.files.watching import being_written, looking
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_amount
from etlrelay.core.extension import ResumableSource
from etlrelay.core.plan import Plan
from etlrelay.core.run import Run
from etlrelay.core.splits import Divisible, Splitting
from etlrelay.formats.contract import (
    ItemReader,
    Reader,
    rejects_of,
)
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
Changed = Literal["error", "reload", "append"]

# Under watch=, a new file must stay as it is for so long, if the looks are no closer.
_QUIET_SECONDS = 1


class FileSource(Described, ResumableSource[Out], Divisible):
    """The batches of a file, a folder, a zip, a glob, a URL, a list of those, or a file object.

    The format and compression go by the suffix, unless `reader` is given. Folders such as
    `month=2024-01` become columns, and `path_column` names a column for each row's path.
    `mixed_columns=True` says that the files are meant to have different columns.

    With `watch`, it never ends, and looks for more every so many seconds. Then, or under a
    checkpoint, `changed` says what to do with a file that has changed, and `copies` with one that
    may be new or may have moved. `allow_gaps=True` goes on where unread rows are gone.

    Paths. One that exists is never taken for a glob, and a glob with no match is an error. A file
    object is read from where it stands, stays open, and cannot resume. If the run's own output is
    all that a folder or a glob finds, that is rewritten in place. A file in a store that is
    replaced while it is read is an error. A zip with a password or an inner zip is refused.

    URLs. The format goes by the suffix of the URL's path. A login follows a redirect only within
    its host. 60 seconds of silence, a status other than 200, and a web page are errors. If the
    server gives neither a length nor chunks, only a compressed file shows that it was cut. Under a
    checkpoint each run downloads the file again, and tokens in its query may change.

    Folders. A file with no known suffix is an error, but empty files and those such as `README.md`
    are left out with a warning. For a list, partitions start below the folder that its paths share.
    A key that is also a column of the file takes its type, and must agree with it. Keys that a type
    would merge, such as `1.1` and `1.10`, stay text. A reader with `rejects` skips no file. If a
    later step counts batches, only Parquet files are skipped.

    Resuming. A local file is known by its inode and a checksum, and one in a store by its ETag and
    a checksum of 128 KiB from each end. A deleted file's name is remembered, so other bytes under
    it are an error. A half-read file is read again from its start, passing over the records that
    were taken. The reader's options may change meanwhile, if those records keep their places.

    Logs. Rotated files are found beside the log, also as `app.1.log` or `app-2025-01-31.log`; in a
    store, the source must list them. One that holds just what the log still starts with is taken
    for a copy. Lines that were written and emptied away between runs, with no copy, go unseen if
    the log was empty or had only its header. A record may have 16 MiB, and UTF-16 is refused. A
    checkpoint may change to `changed="append"`, but not back.

    Watching. The path need not exist yet. A local file other than a log is read once it has stayed
    the same for a second, or for `watch` if that is less.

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
        changed: Changed = "error",
        watch: float | None = None,
        copies: Copies = None,
        allow_gaps: bool = False,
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
        changed: Changed = "error",
        watch: float | None = None,
        copies: Copies = None,
        allow_gaps: bool = False,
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
        changed: Changed = "error",
        watch: float | None = None,
        copies: Copies = None,
        allow_gaps: bool = False,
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
        if changed not in get_args(Changed):
            raise ValueError(
                f"changed must be 'error', 'reload' or 'append', not {describe(changed)}"
            )
        if not isinstance(allow_gaps, bool):
            raise TypeError(f"allow_gaps must be True or False, not {describe(allow_gaps)}")
        if hasattr(path, "read") and (watch is not None or changed != "error"):
            raise TypeError("watch= and changed= open a file again, so they need its path")
        self._changed, self._allow_gaps = changed, allow_gaps
        self._watch = None if watch is None else require_amount("watch", watch)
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
        return Traits(inner=[rejects_of(self._reader)], endless=self._watch is not None)

    def _given_places(self) -> list[Place]:
        if self._file is not None:
            return [self._file]
        paths = [self._path] if isinstance(self._path, str) else self._path
        return [_place_at(path, self._filesystem) for path in paths]

    def _listing(self, plan: Plan = ()) -> Listing:
        """The files, without those that `plan` writes."""
        return self.__finder(self._given_places(), Outputs(plan, self))()

    def __finder(self, given: list[Place], outputs: Outputs) -> Callable[..., Listing]:
        if (listed := self._listed) is not None:
            return lambda **_: listed
        are_logs = self._changed == "append"
        return partial(
            listing_of, given, self._reader, self._partitions, outputs, are_logs=are_logs
        )

    def __needs(self, run: Run, wanted: Wanted) -> Needs | None:
        return None if self._mixed_columns else Needs.of(run.plan, wanted)

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        if self._watch is not None or self._changed == "append":
            return iter(super().read_in(run, wanted))
        return self.__scan_files(run, *self.__scan(run, wanted))

    def __scan(self, run: Run, wanted: Wanted) -> tuple[Scan, list[File]]:
        given = self._given_places()
        if zips := [place for place in given if _is_remote(place) and is_archive(place.name)]:
            _download(zips, run.temporary_folder())
        find = self.__finder(given, Outputs(run.plan, self))
        _tell_the_sinks(run, listing := find(), find)
        needs = self.__needs(run, wanted)
        return Scan(listing, self._path_column, wanted, needs, SoFar()), listing.files

    def __scan_files(self, run: Run, scan: Scan, files: list[File]) -> Iterator[Any]:
        for file in files:
            yield from scan.batches(run, file)
        _note_if_blank(run, files, scan.so_far)

    def __require_splits(self) -> None:
        if self._watch is not None or self._changed == "append":
            raise ValueError(
                "workers share files that are listed once and do not grow, so watch= and "
                "changed='append' cannot go with executor=. Leave out one or the other."
            )
        for place in self._given_places():
            if not place.can_reopen():
                raise ValueError(
                    f"{place.name} can be read only once, so workers cannot share it. Save it to "
                    "a file and give the path, or leave out executor=."
                )

    def _splitting(self, run: Run, wanted: Wanted, count: int, /) -> Splitting:
        self.__require_splits()
        scan, files = self.__scan(run, wanted)
        return Splitting(
            (FileSplit(scan, file, count // len(files) or 1) for file in files),
            Known(SoFar()),
            end=lambda known: _note_if_blank(run, files, known.so_far),
        )

    def _splitting_from(self, run: Run, position: Any, wanted: Wanted, count: int, /) -> Splitting:
        self.__require_splits()
        kind = Reloading if self._changed == "reload" else WholeFiles
        resuming = kind(position, self._reader, self._copies, allow_gaps=self._allow_gaps)
        if remote := list(filter(_is_remote, given := self._given_places())):
            _download(remote, run.temporary_folder())
        find = self.__finder(given, Outputs(run.plan, self, run.segment and run.segment.checkpoint))
        _tell_the_sinks(run, listing := find(missing_ok=position is not None), find)
        needs, keyed = self.__needs(run, wanted), listing.after(resuming.read)
        scan = Scan(keyed, self._path_column, wanted, needs, SoFar(), every_row=True)
        return resuming.splitting(scan, _each_once(listing.files), count)

    def origin(self) -> Any:
        """The absolute paths or URIs."""
        places = self._given_places()
        for place in places:
            if not place.can_reopen():
                raise cannot_resume(place)
        addresses = sorted(place.address for place in places)
        return addresses[0] if len(addresses) == 1 else addresses

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Out, Any]]:
        kind = _resuming_for(self._changed)
        resuming = kind(position, self._reader, self._copies, allow_gaps=self._allow_gaps)
        outputs = Outputs(run.plan, self, run.segment and run.segment.checkpoint)
        needs, scratch = self.__needs(run, wanted), cache(run.temporary_folder)
        missing_ok, is_first = position is not None or self._watch is not None, True
        # A log is written all the time.
        quiet = 0 if self._changed == "append" else min(self._watch or 0, _QUIET_SECONDS)

        def look() -> Generator[tuple[Out, Any], None, None]:
            nonlocal is_first
            given = self._given_places()
            with ExitStack() as stack:
                if remote := list(filter(_is_remote, given)):
                    _download(remote, Path(stack.enter_context(TemporaryDirectory(dir=scratch()))))
                find = self.__finder(given, outputs)
                listing = find(missing_ok=missing_ok, unfinished=partial(being_written, run, quiet))
                if is_first:
                    _tell_the_sinks(run, listing, find)
                is_first, files = False, _each_once(listing.files)
                # Rows are counted, so a reader must leave out none.
                listing, so_far = listing.after(resuming.read), resuming.so_far
                scan = Scan(listing, self._path_column, wanted, needs, so_far, every_row=True)
                yield from resuming.pairs(run, scan, files)

        yield from looking(run, look, self._watch)


def _place_at(path: str, filesystem: Any) -> Place:
    if filesystem is not None or not path.lower().startswith(("http://", "https://")):
        return locate(path, filesystem)
    from etlrelay.storage.web import WebFile

    return WebFile(path)


def _note_if_blank(run: Run, files: list[File], so_far: SoFar) -> None:
    with_headers = (file for file in files if is_of_format(file.reader, ".csv", ".xlsx"))
    if not so_far.schema and (blank := next(with_headers, None)) is not None:
        blank_inputs(run).append(blank.place.name)


def _is_remote(place: Place) -> bool:
    return hasattr(place, "keep_in")


def _download(places: list[Any], folder: Path) -> None:
    for place in places:
        place.keep_in(folder)


def _resuming_for(changed: Changed) -> type[Resuming]:
    if changed != "append":
        return Reloading if changed == "reload" else WholeFiles
    from etlrelay.connectors.files.logs import Logs

    return Logs


def _tell_the_sinks(run: Run, listing: Listing, find: Callable[..., Listing]) -> None:
    listings_in(run).append(Listed(listing.places(), lambda: find(missing_ok=True).places()))


def _each_once(files: list[File]) -> list[File]:
    first: dict[str, File] = {}
    for file in files:
        if not file.place.can_reopen():
            raise cannot_resume(file.place)
        if (twin := first.setdefault(file.place.address, file)) is not file:  # noqa: SIM102
            if twin.place.identity != file.place.identity:
                raise ValueError(
                    f"two URLs of {file.place.name} differ only in their credentials, which a "
                    "checkpoint does not keep. Give each a FileSource and a checkpoint of its own."
                )
    return list(first.values())
