"""`FileSink`."""

import os
import re
from collections.abc import Iterable, Sized
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

from more_itertools import side_effect, spy

from etlrelay.connectors.blank import refuse_to_empty
from etlrelay.connectors.files.paths import (
    PathLike,
    by_suffix,
    claim_within,
    place_for,
    stem_in,
    target_of,
)
from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.describe import Described, describe, without_secrets
from etlrelay.core.errors import warn
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemWriter, TableWriter, Writer
from etlrelay.formats.registry import require_format
from etlrelay.storage.places import OpenFile, Place
from etlrelay.storage.streams import compressing, require_known_compression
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
        return Traits(replaces=target, commits_last=True, any_thread=True)

    def begin(self, run: Run, /) -> Transaction[In]:
        if run.segment is not None:
            raise ValueError(
                f"{self!r} writes one whole file, and a checkpoint would start it again in each "
                'segment. Use FolderSink(path, mode="append").'
            )
        place = self._file or self._place(stem_in(run, self, self._path))
        run.claim((FileSink, place.identity), place.name)
        claim_within(run, place)
        return _FileTransaction(run, place, self._writer)


class _FileTransaction:
    def __init__(self, run: Run, place: Place, writer: Any) -> None:
        self._run, self._place, self._writer, self._codec = run, place, writer, place.codec
        self._draft, self._has_rows = place.draft(), False
        self.commit, self.abort = self._draft.commit, self._draft.abort

    def _note(self, batch: Sized) -> None:
        self._has_rows |= len(batch) > 0

    def _had_bytes(self) -> bool:
        if not (self._place.can_reopen() and self._place.exists()):
            return False
        with self._place.open() as old:
            return bool(old.read(1))

    def prepare(self) -> None:
        if not self._has_rows:
            refuse_to_empty(self._run, self._place.name, self._had_bytes)
        self._draft.prepare()

    def write(self, items: Iterable[Any], /) -> None:
        writer, stream = self._writer, self._draft.stream
        if isinstance(writer, ItemWriter):
            first, items = spy(items)
            self._note(first)
        else:
            schema = writer.schema if isinstance(writer, TableWriter) else None
            items = side_effect(self._note, as_batches(items, schema))
        if self._codec is None:
            writer.write(items, stream)
        else:
            with compressing(stream, self._codec) as out:
                writer.write(items, out)
        self._draft.finish()
