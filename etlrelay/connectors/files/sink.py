"""`FileSink`."""

import os
import re
from collections.abc import Iterable, Sized
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, BinaryIO, TypeGuard, TypeVar, overload

from more_itertools import side_effect, spy

from etlrelay.connectors.blank import refuse_to_empty
from etlrelay.connectors.files.paths import (
    PathLike,
    by_suffix,
    claim_within,
    listings_in,
    place_for,
    stem_in,
    target_of,
)
from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.describe import Described, describe, without_secrets
from etlrelay.core.errors import warn
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemWriter, SheetWriter, TableWriter, Writer
from etlrelay.formats.registry import require_format
from etlrelay.storage.places import Draft, OpenFile, Place
from etlrelay.storage.streams import compressing, decompressed, require_known_compression
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.widening import TableItem, as_batches

if TYPE_CHECKING:
    import typing_extensions

    In = typing_extensions.TypeVar("In", contravariant=True, default=TableItem)
else:
    In = TypeVar("In", contravariant=True)
T = TypeVar("T")

_find_placeholder = re.compile(r"\{(?!stem\})([^\W\d]\w*)\}").search


class FileSink(Described, TransactionalSink[In]):
    """Writes one file, which replaces the old one only when the whole run has succeeded.

    The format and compression go by the suffix, unless `writer` is given.

    It makes parent folders, keeps the old file's mode, and writes through a symlink. On S3 and
    Google Cloud Storage it needs no right to delete or copy; in another store, the upload has a
    hidden name and is then moved.

    If the schema widens midway, Parquet, Arrow and JSON are written once more at the end, by way of
    the temporary folder. For a pipe or a compressed file, all rows wait there first. A writer's
    `schema` avoids both.

    >>> from io import BytesIO
    >>> from etlrelay import CsvWriter
    >>> FileSink(out := BytesIO(), CsvWriter()).write([{"a": 1}, {"a": 2}])
    >>> out.getvalue()
    b'a\\n1\\n2\\n'
    """

    @overload
    def __init__(
        self: "FileSink[T]",
        path: PathLike | BinaryIO,
        writer: ItemWriter[T],
        *,
        filesystem: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "FileSink[TableItem]",
        path: PathLike | BinaryIO,
        writer: Writer | None = None,
        *,
        filesystem: Any = None,
    ) -> None: ...

    def __init__(self, path: Any, writer: Any = None, *, filesystem: Any = None) -> None:
        writer = writer and require_format(writer, "write")
        self._filesystem = filesystem
        self._file = None if isinstance(path, str | os.PathLike) else OpenFile(path)
        self._path: Any = os.fsdecode(path) if isinstance(path, str | os.PathLike) else path
        if self._file is not None and not hasattr(path, "write"):
            raise TypeError(f"FileSink takes one path or binary file, not {describe(path)}")
        name = self._file.name if self._file else without_secrets(str(self._path))
        if isinstance(writer, Described) and self._file is None:  # the user's own may compress
            require_known_compression(name)
        chosen: Any = writer or by_suffix(name, "write")
        self._writer: Writer = chosen.for_file(name) if isinstance(chosen, TableWriter) else chosen
        if self._file is None and (found := _find_placeholder(name)):
            warn(
                f"FileSink writes one file, and leaves {found[0]} in {name} as it stands. For a "
                f"folder for each value, use FolderSink(folder, partition_by=[{found[1]!r}])."
            )

    def _place(self, stem: str | None) -> Place:
        return self._file or place_for(self._path, self._filesystem, stem)

    def traits(self) -> Traits:
        target = None if self._file else (FileSink, target_of(self._path, self._filesystem))
        part = self._writer.sheet.casefold() if _writes_a_sheet(self._writer) else None
        return Traits(replaces=target, part=part, commits_last=True, any_thread=True)

    def begin(self, run: Run, /) -> Transaction[In]:
        if run.segment is not None:
            raise ValueError(
                f"{self!r} writes one whole file, and a checkpoint would start it again in each "
                'segment. Use FolderSink(path, mode="append").'
            )
        place = self._file or self._place(stem_in(run, self, self._path))
        target = (FileSink, place.identity)
        run.claim(target, place.name, alone=not _writes_a_sheet(self._writer))
        claim_within(run, place)
        if not _writes_a_sheet(writer := self._writer):
            return _FileTransaction(run, place, writer)
        name = f"the sheet {writer.sheet!r} of {place.name}"
        run.claim((*target, writer.sheet.casefold()), name)
        return _SheetTransaction(run, run.resource(target, lambda: _Workbook(run, place)), writer)


def _writes_a_sheet(writer: object) -> TypeGuard[SheetWriter]:
    return isinstance(writer, SheetWriter) and type(writer).write is SheetWriter.write


def _stream_of(draft: Draft, place: Place) -> AbstractContextManager[BinaryIO]:
    codec = place.codec
    return nullcontext(draft.stream) if codec is None else compressing(draft.stream, codec)


def _has_bytes(place: Place) -> bool:
    if not (place.can_reopen() and place.exists()):
        return False
    with place.open() as old:
        return bool(old.read(1))


class _FileTransaction:
    def __init__(self, run: Run, place: Place, writer: Any) -> None:
        self._run, self._place, self._writer = run, place, writer
        self._draft, self._has_rows = place.draft(), False
        self.commit, self.abort = self._draft.commit, self._draft.abort

    def _note(self, batch: Sized) -> None:
        self._has_rows |= len(batch) > 0

    def prepare(self) -> None:
        if not self._has_rows:
            refuse_to_empty(self._run, self._place.name, partial(_has_bytes, self._place))
        self._draft.prepare()

    def write(self, items: Iterable[Any], /) -> None:
        writer = self._writer
        if isinstance(writer, ItemWriter):
            first, items = spy(items)
            self._note(first)
        else:
            schema = writer.schema if isinstance(writer, TableWriter) else None
            items = side_effect(self._note, as_batches(items, schema))
        with _stream_of(self._draft, self._place) as stream:
            writer.write(items, stream)
        self._draft.finish()


class _Workbook:
    """The one file of several sinks. The first of them to prepare, commit or abort does it all."""

    def __init__(self, run: Run, place: Place) -> None:
        self._run, self._place, self._draft = run, place, place.draft()
        self._is_prepared = self._has_ended = False
        self.sheets: list[tuple[tuple[int, ...], SheetWriter, Spool]] = []  # each after its place

    def prepare(self) -> None:
        if self._is_prepared:
            return
        sheets = [(writer, spool) for _, writer, spool in sorted(self.sheets, key=itemgetter(0))]
        if not all(spool.rows for _, spool in sheets):
            refuse_to_empty(self._run, self._place.name, partial(_has_bytes, self._place))
        self._refuse_to_drop_sheets([writer for writer, _ in sheets])
        with _stream_of(self._draft, self._place) as stream:
            sheets[0][0]._write_sheets(sheets, stream)
        self._draft.finish()
        self._draft.prepare()
        self._is_prepared = True

    def _refuse_to_drop_sheets(self, writers: list[SheetWriter]) -> None:
        """Who reads a workbook and writes a sheet to it means to add that sheet."""
        place = self._place
        inputs = (file.identity for listed in listings_in(self._run) for file in listed.files)
        if not place.can_reopen() or place.identity not in inputs:
            return
        with place.open() as raw:
            old = writers[0]._sheets_in(decompressed(raw, place.codec, place.name), place.name)
        new = {writer.sheet.casefold() for writer in writers}
        if lost := [name for name in old if name.casefold() not in new]:
            raise ValueError(
                f"the run reads {place.name}, and replacing it would drop its sheet(s) "
                f"{', '.join(map(repr, lost))}. Write to another path, or write those sheets too, "
                f"as with ExcelWriter({lost[0]!r})."
            )

    def commit(self) -> None:
        if not self._has_ended:
            self._draft.commit()
            self._has_ended = True

    def abort(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._draft.abort()


class _SheetTransaction:
    def __init__(self, run: Run, book: _Workbook, writer: SheetWriter) -> None:
        self._writer, self._spool = writer, Spool()
        self.prepare, self.commit, self.abort = book.prepare, book.commit, book.abort
        run.cleanup(self._spool.close, last=True)
        book.sheets.append((run.place, writer, self._spool))

    def write(self, items: Iterable[Any], /) -> None:
        self._spool.extend(self._writer._tables(as_batches(items, self._writer.schema)))
