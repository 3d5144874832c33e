"""`FileSource` and `FileSink`."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

import pyarrow as pa

from etlrelay.core._contracts import Traits, Transaction
from etlrelay.core._describe import Described, describe, without_secrets
from etlrelay.core._extension import RunSource, TransactionalSink
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted
from etlrelay.formats._contract import (
    ItemReader,
    ItemWriter,
    Reader,
    Reading,
    TableWriter,
    Writer,
    items_of,
    reading_in,
    rejects_of,
    tables_of,
)
from etlrelay.formats._registry import Method, format_for, known_suffixes, require_format
from etlrelay.storage._places import Draft, OpenFile, Place, partition_keys
from etlrelay.storage._stores import locate
from etlrelay.storage._streams import Lent, decompressed, require_known_compression, split_name
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.cast import conform
from etlrelay.tables._values.types import widen_schema
from etlrelay.tables._values.widening import TableItem, as_batches

if TYPE_CHECKING:
    import typing_extensions

    Out = typing_extensions.TypeVar("Out", covariant=True, default=Batch)
    In = typing_extensions.TypeVar("In", contravariant=True, default=TableItem)
else:
    Out = TypeVar("Out", covariant=True)
    In = TypeVar("In", contravariant=True)
T = TypeVar("T")

PathLike = str | os.PathLike[str]

# The run's resource that `run_per_file` sets, to fill in {stem}.
INPUT_STEM = "input stem"


def _by_suffix(name: str, method: Method) -> Any:
    require_known_compression(name)
    if (found := format_for(split_name(name)[1], method)) is None:
        role = "Reader" if method == "read" else "Writer"
        lines = f" For its lines as strings, pass Lines{role}()." * (
            split_name(name)[1] in (".txt", ".log")
        )
        glob = " For a folder, give a glob such as folder/**/*.parquet."
        raise ValueError(
            f"the format of {name} is unknown. Use one of {', '.join(known_suffixes(method))}, "
            f"or pass a {role.lower()}, such as Csv{role}().{lines}"
            f"{glob if os.path.isdir(name) else ''}"
        )
    return found


class FileSource(Described, RunSource[Out]):
    """The batches of a file, of a glob or a list of files in sorted order, or of a file object.

    The format and compression go by the suffix, unless `reader` is given.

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
    ) -> None: ...

    def __init__(self, path: Any, reader: Any = None, *, filesystem: Any = None) -> None:
        self._reader: Reader | ItemReader[Out] | None = reader and require_format(reader, "read")
        self._filesystem = filesystem
        self._file: Place | None = OpenFile(path) if hasattr(path, "read") else None
        self._path: Any = path
        if isinstance(path, str | os.PathLike):
            self._path = os.fsdecode(path)
        elif self._file is None:
            self._path = list(map(os.fsdecode, path))
            if not self._path:
                raise ValueError("FileSource was given an empty list of paths")

    def traits(self) -> Traits:
        return Traits(inner=[rejects_of(self._reader)])

    def _places(self) -> list[Place]:
        if self._file is not None:
            return [self._file]
        paths = [self._path] if isinstance(self._path, str) else self._path
        found = (place for path in paths for place in locate(path, self._filesystem).expand())
        return sorted(found, key=attrgetter("name"))

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Out]:
        places = self._places()
        readers = [self._reader or _by_suffix(place.name, "read") for place in places]
        return self._batches(run, wanted, places, readers)

    def _batches(
        self, run: Run, wanted: Wanted, places: list[Place], readers: list[Any]
    ) -> Iterator[Any]:
        if len(places) > 1 and isinstance(self._path, str):
            for place in (p for p in places if run.is_claimed((FileSink, p.identity))):
                warnings.warn(
                    f"{self!r} also matches {place.name}, which this run writes, so an earlier "
                    "run's rows are read again. Write elsewhere, or give a list of the paths.",
                    stacklevel=1,
                )
        known = pa.schema([])
        fix = "Give it one type, with types={{name}: ...} on the reader."
        for place, reader in zip(places, readers, strict=True):
            reading = reading_in(run, reader, Reading(place.name, wanted, known))
            with place.open() as file:
                stream = decompressed(file, place.codec, place.name)
                if isinstance(reader, ItemReader):
                    yield from items_of(reader, stream, reading)
                    continue
                with closing(tables_of(reader, stream, reading)) as tables:
                    for table in tables:
                        try:
                            known = (
                                widen_schema(known, table.schema, fix) if known else table.schema
                            )
                            table = conform(table, known)
                        except ValueError as error:
                            raise reading.error(error) from None
                        yield Batch(table)
        if wanted.columns is None and not isinstance(self._reader, ItemReader):
            _warn_of_unread_folders(places, known.names)


def _warn_of_unread_folders(places: list[Place], names: list[str]) -> None:
    for key in sorted(partition_keys(places).difference(names)):
        warnings.warn(
            f"the files are in folders named {key}=..., which are not read as a column. To keep "
            f"it, read each folder with Derive({key}=...), or use source(dataset.to_batches) on a "
            "pyarrow dataset.",
            stacklevel=1,
        )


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
        chosen: Any = writer or _by_suffix(name, "write")
        self._writer: Writer = chosen.for_file(name) if isinstance(chosen, TableWriter) else chosen

    def _place(self, stem: str | None) -> Place:
        if self._file is not None:
            return self._file
        path = self._path if stem is None else self._path.replace("{stem}", stem)
        return locate(path, self._filesystem)

    def traits(self) -> Traits:
        target = None if self._file else (FileSink, self._target())
        return Traits(replaces=target, commits_last=True, any_thread=True)

    def _target(self) -> object:
        if "://" in self._path:  # without asking the store where it is
            return without_secrets(self._path)
        return self._place(None).identity

    def begin(self, run: Run, /) -> Transaction[In]:
        stem = run.resource(INPUT_STEM, lambda: None)
        if stem is None and self._file is None and "{stem}" in self._path:
            raise ValueError(f"{self!r} has {{stem}}, which only run_per_file(pipeline) fills in")
        place = self._place(stem)
        run.claim((FileSink, place.identity), place.name)
        return _FileTransaction(place.draft(), self._writer, place.codec)


class _FileTransaction:
    def __init__(self, draft: Draft, writer: Any, codec: str | None) -> None:
        self._stream, self._writer, self._codec = draft.stream, writer, codec
        self.prepare, self.commit, self.abort = draft.prepare, draft.commit, draft.abort

    def write(self, items: Iterable[Any], /) -> None:
        writer = self._writer
        if not isinstance(writer, ItemWriter):
            items = as_batches(items, writer.schema if isinstance(writer, TableWriter) else None)
        if self._codec is None:
            writer.write(items, self._stream)
            return
        compress = partial(pa.CompressedOutputStream, compression=self._codec)
        with Lent(self._stream, compress) as packed:
            writer.write(items, packed)
