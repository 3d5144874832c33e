"""The protocols of a file format, and the base classes by which a format opts in to more."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, Self, runtime_checkable

import pyarrow as pa

from etlrelay.concurrency._rejects import RejectLog, Rejects
from etlrelay.core._base import Columns
from etlrelay.core._describe import Described
from etlrelay.core._run import Run
from etlrelay.tables._values.batch import Batch, TableLike


@runtime_checkable
class Reader(Protocol):
    """Turns the bytes of one file into batches, or into row dicts."""

    def read(self, stream: BinaryIO, /) -> Iterable[TableLike | dict[str, Any]]: ...


@runtime_checkable
class Writer(Protocol):
    """Turns batches into the bytes of one file."""

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None: ...


@dataclass
class Reading:
    """One file being read in one run."""

    _name: str
    columns: Columns = None
    known: pa.Schema = field(default_factory=lambda: pa.schema([]))  # from earlier files
    log: RejectLog | None = None

    @property
    def name(self) -> str:
        return self._name

    def error(self, message: object, line: int | None = None) -> ValueError:
        """An error that names the file, and the line if it is given."""
        where = self.name if line is None else f"{self.name}, line {line}"
        return ValueError(f"{where}: {message}")

    def reject(self, message: str, line: int, record: Any, *, after: int = 0) -> None:
        """Set a bad record aside if the user asked for that, and otherwise fail.

        `after` is how many rows of the reader's next table stand before the record in the file.
        """
        if self.log is None:
            raise self.error(message, line)
        self.log.add(self, line, record, self.error(message, line))

    def choose(self, names: Sequence[str]) -> list[str]:
        """The columns to convert. If one is unknown, all, so that the error can list them."""
        if not self.columns or self.log is not None or not self.columns <= set(names):
            return list(names)
        return [name for name in names if name in self.columns]


class TableReader(Described, ABC):
    """A reader that learns the file's name and what is wanted of it, and can reject records."""

    rejects: Rejects | None = None

    @abstractmethod
    def read_tables(self, stream: BinaryIO, reading: Reading, /) -> Iterator[pa.Table]:
        """The rows in `stream`, as Arrow tables whose schema may only widen."""

    def read(self, stream: BinaryIO, /) -> Iterator[Batch]:
        """The batches in `stream`."""
        with Run() as run:
            name = str(getattr(stream, "name", "the stream"))
            log = None if self.rejects is None else self.rejects._open(run)
            yield from map(Batch, self.read_tables(stream, Reading(name, log=log)))


class TableWriter(Described, ABC):
    """A writer that learns the file's name, and can have row dicts converted to its `schema`."""

    schema: pa.Schema | None = None

    @abstractmethod
    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write all of `batches` to `stream`."""

    def for_file(self, name: str) -> Self:
        """The writer to use for the file `name`."""
        return self
