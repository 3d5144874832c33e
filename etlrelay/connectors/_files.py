"""`FileSource` and `FileSink`."""

import os
import warnings
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import Any, BinaryIO

import pyarrow as pa

from etlrelay.core._base import BaseSink, Columns, RunSink, RunSource
from etlrelay.core._describe import Described, describe, describe_call
from etlrelay.core._kinds import has_method
from etlrelay.core._run import Run
from etlrelay.core._stream import close_iterator
from etlrelay.formats._contract import Reader, Reading, TableReader, Writer
from etlrelay.formats._registry import Method, format_for, known_suffixes, require_format
from etlrelay.storage._places import OpenFile, Place, partition_keys, without_secrets
from etlrelay.storage._stores import locate
from etlrelay.storage._streams import Lent, decompressed, require_known_compression, split_name
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.cast import conform
from etlrelay.tables._values.types import widen_schema
from etlrelay.tables._values.widening import TableItem, as_batches

PathLike = str | os.PathLike[str]

# The run's resource that `run_per_file` sets, to fill in {stem}.
INPUT_STEM = "input stem"


def _by_suffix(name: str, method: Method) -> Any:
    require_known_compression(name)
    if (found := format_for(split_name(name)[1], method)) is None:
        role = "Reader" if method == "read" else "Writer"
        glob = " For a folder, give a glob such as folder/**/*.parquet."
        raise ValueError(
            f"the format of {name} is unknown. Use one of {', '.join(known_suffixes(method))}, "
            f"or pass a {role.lower()}, such as Csv{role}().{glob if os.path.isdir(name) else ''}"
        )
    return found


def _describe(name: str, path: Any, format_: object) -> str:
    if isinstance(path, str):
        path = without_secrets(path)
    elif isinstance(path, list):
        path = [without_secrets(each) for each in path]
    return describe_call(name, (path,) if format_ is None else (path, format_), {})


class FileSource(RunSource[Batch]):
    """The batches of a file, of a glob or a list of files in sorted order, or of a file object.

    The format and compression go by the suffix, unless `reader` is given.

    >>> from io import BytesIO
    >>> from etlrelay import CsvReader
    >>> [batch.rows() for batch in FileSource(BytesIO(b"a\\n1\\n"), CsvReader())]
    [[{'a': 1}]]
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike] | BinaryIO,
        reader: Reader | None = None,
        *,
        filesystem: Any = None,
    ) -> None:
        self._reader: Reader | None = reader and require_format(reader, "read")
        self._filesystem = filesystem
        self._file: Place | None = OpenFile(path) if hasattr(path, "read") else None
        self._path: Any = path
        if isinstance(path, str | os.PathLike):
            self._path = os.fsdecode(path)
        elif self._file is None:
            self._path = list(map(os.fsdecode, path))
            if not self._path:
                raise ValueError("FileSource was given an empty list of paths")

    def __repr__(self) -> str:
        return _describe("FileSource", self._path, self._reader)

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        rejects = getattr(self._reader, "rejects", None)
        return () if rejects is None else (rejects._sink,)

    def _places(self) -> list[Place]:
        if self._file is not None:
            return [self._file]
        paths = [self._path] if isinstance(self._path, str) else self._path
        found = (place for path in paths for place in locate(path, self._filesystem).expand())
        return sorted(found, key=attrgetter("name"))

    def _read(self, run: Run, columns: Columns) -> Iterator[Batch]:
        places = self._places()
        if len(places) > 1 and isinstance(self._path, str):
            for place in (p for p in places if run.is_claimed((FileSink, p.identity))):
                warnings.warn(
                    f"{self!r} also matches {place.name}, which this run writes, so an earlier "
                    "run's rows are read again. Write elsewhere, or give a list of the paths.",
                    stacklevel=1,
                )
        return _read_places(places, self._reader, run, columns)


def _read_places(
    places: list[Place], reader: Reader | None, run: Run, columns: Columns
) -> Iterator[Batch]:
    readers = [reader or _by_suffix(place.name, "read") for place in places]
    rejects = getattr(reader, "rejects", None)
    log = None if rejects is None else rejects._open(run)
    known = pa.schema([])
    fix = "Give it one type, with types={{name}: ...} on the reader."
    for place, each in zip(places, readers, strict=True):
        reading = Reading(place.name, columns, known, log)
        with place.open() as file:
            stream = decompressed(file, place.codec, place.name)
            with closing(_tables(each, stream, reading)) as tables:
                for table in tables:
                    try:
                        known = widen_schema(known, table.schema, fix) if known else table.schema
                        table = conform(table, known)
                    except ValueError as error:
                        raise reading.error(error) from None
                    yield Batch(table)
    if log is not None:
        log.catch_up()
    if columns is None:
        _warn_of_unread_folders(places, known.names)


def _warn_of_unread_folders(places: list[Place], names: list[str]) -> None:
    for key in sorted(partition_keys(places).difference(names)):
        warnings.warn(
            f"the files are in folders named {key}=..., which are not read as a column. To keep "
            f"it, read each folder with Derive({key}=...), or use source(dataset.to_batches) on a "
            "pyarrow dataset.",
            stacklevel=1,
        )


def _tables(reader: Reader, stream: BinaryIO, reading: Reading) -> Generator[pa.Table, None, None]:
    if isinstance(reader, TableReader) and type(reader).read is TableReader.read:
        yield from reader.read_tables(stream, reading)
        return
    items = iter(reader.read(stream))
    try:
        yield from (batch.table for batch in as_batches(items))
    finally:
        close_iterator(items, None)


class FileSink(RunSink[TableItem]):
    """Writes one file, which replaces the old one only when the whole run has succeeded.

    The format and compression go by the suffix, unless `writer` is given.

    >>> from io import BytesIO
    >>> from etlrelay import CsvWriter
    >>> FileSink(out := BytesIO(), CsvWriter()).write([{"a": 1}, {"a": 2}])
    >>> out.getvalue()
    b'a\\n1\\n2\\n'
    """

    def __init__(
        self, path: PathLike | BinaryIO, writer: Writer | None = None, *, filesystem: Any = None
    ) -> None:
        self._given: Writer | None = writer and require_format(writer, "write")
        self._filesystem = filesystem
        self._file = None if isinstance(path, str | os.PathLike) else OpenFile(path)
        self._path: Any = os.fsdecode(path) if isinstance(path, str | os.PathLike) else path
        if self._file is not None and not hasattr(path, "write"):
            raise TypeError(f"FileSink takes one path or binary file, not {describe(path)}")
        name = self._file.name if self._file else without_secrets(str(self._path))
        if isinstance(writer, Described) and self._file is None:  # the user's own may compress
            require_known_compression(name)
        chosen: Any = writer or _by_suffix(name, "write")
        self._writer: Writer = chosen.for_file(name) if has_method(chosen, "for_file") else chosen

    def __repr__(self) -> str:
        return _describe("FileSink", self._path, self._given)

    def _place(self, stem: str | None) -> Place:
        if self._file is not None:
            return self._file
        path = self._path if stem is None else self._path.replace("{stem}", stem)
        return locate(path, self._filesystem)

    def _replaces(self) -> Hashable:
        return None if self._file else (FileSink, self._place(None).identity)

    def _write(self, items: Iterable[TableItem], run: Run) -> None:
        stem = run.resource(INPUT_STEM, lambda: None)
        if stem is None and self._file is None and "{stem}" in self._path:
            raise ValueError(f"{self!r} has {{stem}}, which only run_per_file(pipeline) fills in")
        place = self._place(stem)
        run.claim((FileSink, place.identity), place.name)
        stream = place.stage(run)
        batches = as_batches(items, getattr(self._writer, "schema", None))
        if place.codec is None:
            return self._writer.write(batches, stream)
        with Lent(stream, partial(pa.CompressedOutputStream, compression=place.codec)) as packed:
            return self._writer.write(batches, packed)
