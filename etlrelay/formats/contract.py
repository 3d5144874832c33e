"""The protocols of a file format, and the base classes by which a format opts in to more."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Generic, Protocol, Self, runtime_checkable

import pyarrow as pa

from etlrelay.core.contracts import (
    EVERYTHING,
    Hosted,
    Wanted,
    call_hosted,
    host_of,
    overrides,
    still_holds,
    supplied,
)
from etlrelay.core.describe import Described
from etlrelay.core.errors import warn
from etlrelay.core.protocols import In, Out
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.formats.advice import Advice, message_of
from etlrelay.runtime.rejects import Rejects
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.widening import as_batches


@runtime_checkable
class Reader(Protocol):
    """Turns the bytes of one file into batches, or into row dicts."""

    def read(self, stream: BinaryIO, /) -> Iterable[TableLike | dict[str, Any]]: ...


@runtime_checkable
class Writer(Protocol):
    """Turns batches into the bytes of one file."""

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None: ...


# Takes a bad record, its error, its line and `after`.
SetAside = Callable[[Any, Exception, int, int], None]
DeclaredTypes = Mapping[str, pa.DataType] | type[str]

READ_APART = (
    "A reader's options apply to all of its files. If only some are laid out like this one, give "
    "those a FileSource of their own, and join the sources with Concat."
)
# Advice is tried on one file. Any option but these two may misread the files before it.
_SUIT_ANY_FILE = {"types", "rejects"}


LEAST_PART_BYTES, MOST_PART_BYTES = 1 << 20, 32 << 20


@dataclass(frozen=True)
class Part:
    """So many of a file's blocks, or row groups, which give just what they give in the whole."""

    start: int = 0  # the first one's byte, or its number
    count: int | None = None  # None stands for all that follow
    line: int = 1
    types: pa.Schema | None = None  # of the last table before it


WHOLE = Part()


def part_bytes(total: int, parts: int) -> int:
    """How large to make the parts of a file, if about so many are wanted."""
    return min(max(total // parts, LEAST_PART_BYTES), MOST_PART_BYTES)


@dataclass
class Reading:
    """One file being read: its `name`, what is `wanted` of it, and the columns of earlier files."""

    name: str
    wanted: Wanted = EVERYTHING
    known: pa.Schema = field(default_factory=lambda: pa.schema([]))
    _set_aside: SetAside | None = None  # None if the reader has no `rejects`
    # The columns that the source adds from the file's path, and so may be wanted but missing.
    supplied: frozenset[str] = frozenset()
    # By column, the spelling of dates or numbers that a reader chose, as a JSON value. The reader
    # adds to it before its first table, and obeys what earlier files and runs have put there.
    notations: dict[str, Any] = field(default_factory=dict)
    literal: bool = False  # True if the reader must choose no spelling and skip no title
    # The columns whose nulls an upsert would write over stored values. None stands for all.
    updated: frozenset[str] | None = frozenset()
    _part: Part = WHOLE  # or one that the reader's own `_parts` gave

    @property
    def columns(self) -> frozenset[str] | None:
        return self.wanted.columns

    def error(self, message: object, line: int | None = None) -> ValueError:
        """An error that names the file, and the line if it is given."""
        where = self.name if line is None else f"{self.name}, line {line}"
        advice = Advice(f"{where}:", message_of(message))
        is_of_layout = any(way.options.keys() - _SUIT_ANY_FILE for way in advice.ways)
        if is_of_layout and not self.supplied.issuperset(self.known.names):
            advice = Advice(advice, READ_APART)
        return ValueError(advice)

    def warn(self, message: str) -> None:
        """Say that the result, though right, may not be what was meant."""
        warn(Advice(f"{self.name}:", message))

    def note(self, message: str) -> None:
        """Log a choice that the reader has made, which `etlrelay schema` then shows."""
        logging.getLogger("etlrelay.reading").info(Advice(f"{self.name}:", message))

    def respell(self, names: Sequence[str]) -> list[str]:
        """A header's names, as the source's earlier files spelled them."""
        return list(names)

    def reject(self, message: str, line: int, record: Any, *, after: int = 0) -> None:
        """Set a bad record aside if the user asked for that, and otherwise fail.

        `after` is how many rows of the reader's next table stand before the record in the file.
        """
        if self._set_aside is None:
            raise self.error(message, line)
        self._set_aside(record, self.error(message, line), line, after)

    def choose(self, names: Sequence[str]) -> list[str]:
        """The columns to convert. If one is unknown, all, so that the error can list them."""
        if not self.columns or not self.columns - self.supplied <= set(names):
            return list(names)
        return [name for name in names if name in self.columns] or list(names[:1])


class TableReader(Described, ABC):
    """A reader that learns the file's name and what is wanted of it, and can reject records."""

    rejects: Rejects | None = None

    @abstractmethod
    def read_tables(self, stream: BinaryIO, reading: Reading, /) -> Iterator[pa.Table]:
        """The rows in `stream`, as Arrow tables whose schema may only widen."""

    def declared_types(self) -> DeclaredTypes:
        """The types that columns have in any file, by name; or `str`, if they are all text.

        Partition keys take them. A file may be skipped if they cover what `Reading.choose` gives.
        """
        return {}

    @supplied
    def read(self, stream: BinaryIO, /) -> Iterator[Batch]:
        """The batches in `stream`."""
        reading: Reading | None = host_of(self)
        return _alone(self, stream) if reading is None else _batches(self, stream, reading)


def _batches(
    reader: TableReader, stream: BinaryIO, reading: Reading
) -> Generator[Batch, None, None]:
    tables = reader.read_tables(stream, reading)
    try:
        yield from map(Batch, tables)
    finally:
        close_iterator(tables, None)


def _alone(reader: TableReader, stream: BinaryIO) -> Iterator[Batch]:
    with Run() as run:
        if reader.rejects is not None:
            reader.rejects._open(run)
        name = str(getattr(stream, "name", "the stream"))
        reading = Reading(name, _set_aside=sender_of_rejects(run, reader, name))
        with closing(_batches(reader, stream, reading)) as batches:
            yield from counting_rows(run, reader, batches)


def counting_rows(run: Run, reader: object, tables: Iterator[Out]) -> Iterator[Out]:
    """`tables`, of whose rows the reader's `rejects` are told. A checkpoint counts its own."""
    rejects = rejects_of(reader) if run.held is None else None
    for table in tables:
        if rejects is not None:
            rejects.count(run, len(table))  # type: ignore[arg-type]
        yield table


def parts_of(reader: Any, stream: BinaryIO, reading: Reading, parts: int) -> list[Part]:
    """The file in about so many parts, if its reader has a `_parts` method, and otherwise whole."""
    work = ("read", "read_tables", "read_items")
    if not isinstance(reader, TableReader | ItemReader) or not still_holds(reader, "_parts", work):
        return [WHOLE]
    return list(reader._parts(stream, reading, parts))  # type: ignore[union-attr]


def rejects_of(reader: object) -> Rejects | None:
    return reader.rejects if isinstance(reader, TableReader) else None


def sender_of_rejects(run: Run, reader: object, name: str) -> SetAside | None:
    """What sends the bad records of the file `name` to the reader's `rejects`, if it has any."""
    if (rejects := rejects_of(reader)) is None:
        return None

    def set_aside(record: Any, error: Exception, line: int, after: int) -> None:
        rejects.count(run, 1)
        rejects.send(run, record, error, step=name, position=line)

    return set_aside


def tables_of(
    reader: Reader, stream: BinaryIO, reading: Reading
) -> Generator[pa.Table, None, None]:
    """The rows of one file, by a reader of any kind."""
    if isinstance(reader, TableReader) and not overrides(reader, "read"):
        items: Iterator[Any] = _batches(reader, stream, reading)
    else:
        host = replace(reading, wanted=EVERYTHING)
        items = Hosted(reader, host, iter(call_hosted(reader, host, reader.read, stream)))
    try:
        yield from (batch.table for batch in as_batches(items))
    finally:
        close_iterator(items, None)


class TableWriter(Described, ABC):
    """A writer that learns the file's name, and can have row dicts converted to its `schema`."""

    schema: pa.Schema | None = None

    @abstractmethod
    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write all of `batches` to `stream`."""

    def for_file(self, name: str) -> Self:
        """The writer to use for the file `name`."""
        return self


class SheetWriter(TableWriter):
    """A writer of one named `sheet`, so that several sinks of a run can make one file."""

    sheet: str

    @abstractmethod
    def _tables(self, batches: Iterable[Batch], /) -> Iterator[pa.Table]:
        """`batches`, checked, as ever wider tables."""

    @abstractmethod
    def _write_sheets(self, sheets: Sequence[tuple[Self, Spool]], stream: BinaryIO, /) -> None:
        """Write each writer's `_tables` to `stream`, in this order."""

    @abstractmethod
    def _sheets_in(self, stream: BinaryIO, name: str, /) -> list[str]:
        """The names of the sheets of a file that is there already."""

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write a header and all of `batches` to `stream`."""
        with Spool() as spool:
            spool.extend(self._tables(batches))
            self._write_sheets([(self, spool)], stream)


class ItemReader(Described, ABC, Generic[Out]):
    """A reader whose items are not tables. `FileSource` passes them on as they are."""

    @abstractmethod
    def read_items(self, stream: BinaryIO, reading: Reading, /) -> Iterator[Out]:
        """The items in `stream`."""

    def read(self, stream: BinaryIO, /) -> Iterator[Out]:
        """The items in `stream`."""
        name = str(getattr(stream, "name", "the stream"))
        return self.read_items(stream, host_of(self) or Reading(name))


def items_of(
    reader: ItemReader[Out], stream: BinaryIO, reading: Reading
) -> Generator[Out, None, None]:
    """The items of one file, by way of `read`, which a subclass may have overridden."""
    items = iter(call_hosted(reader, reading, reader.read, stream))
    if type(reader).read is not ItemReader.read:
        items = Hosted(reader, reading, items)
    try:
        yield from items
    finally:
        close_iterator(items, None)


class ItemWriter(Described, ABC, Generic[In]):
    """A writer whose items are not tables. `FileSink` passes them on as they are."""

    @abstractmethod
    def write(self, items: Iterable[In], stream: BinaryIO, /) -> None:
        """Write all of `items` to `stream`."""
