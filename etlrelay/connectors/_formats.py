"""The protocols of a file format, and what the built-in readers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, runtime_checkable

import pyarrow as pa

from etlrelay.concurrency._rejects import RejectLog, Rejects
from etlrelay.core._base import Columns
from etlrelay.core._describe import Described
from etlrelay.core._run import Run
from etlrelay.tables._batch import Batch, TableLike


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

    def error(self, message: object, line: int | None = None) -> ValueError:
        return ValueError(f"{self.where(line)}: {message}")

    def where(self, line: int | None = None) -> str:
        return self._name if line is None else f"{self._name}, line {line}"

    def reject(self, message: str, line: int, record: Any) -> None:
        """Set a bad record aside if the user asked for that, and otherwise fail."""
        if self.log is None:
            raise self.error(message, line)
        self.log.add(self, line, record, self.error(message, line))

    def wanted(self, names: Sequence[str]) -> list[str]:
        """The columns to convert. If one is unknown, all, so that the error can list them."""
        if not self.columns or self.log is not None or not self.columns <= set(names):
            return list(names)
        return [name for name in names if name in self.columns]


class BuiltinReader(Described, ABC):
    _rejects: Rejects | None = None

    @abstractmethod
    def _tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]: ...

    def read(self, stream: BinaryIO, /) -> Iterator[Batch]:
        """The batches in `stream`."""
        with Run() as run:
            name = str(getattr(stream, "name", "the stream"))
            log = None if self._rejects is None else self._rejects._open(run)
            yield from map(Batch, self._tables(stream, Reading(name, log=log)))
