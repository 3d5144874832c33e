"""`Spool`: tables that wait on disk."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from etlrelay.tables.values.cast import conform

_MOST_ROWS = 65_536  # in one table that is read back


class Spool:
    """Ever wider tables in a private file, which come back in order with the last one's schema.

    The file has no name, unless a new `path` is given: then it stays, for `Spool.reopen`.
    It holds Arrow IPC streams, one after another. Use a spool from one thread at a time.

    >>> with Spool() as spool:
    ...     spool.extend([pa.table({"a": [1]}), pa.table({"a": [0.5], "b": ["x"]})])
    ...     [table.to_pylist() for table in spool]
    [[{'a': 1.0, 'b': None}], [{'a': 0.5, 'b': 'x'}]]
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            self._hold(tempfile.TemporaryFile())  # noqa: SIM115
        else:
            self._hold(open(path, "x+b", opener=_private))  # noqa: SIM115

    def _hold(self, file: IO[bytes]) -> None:
        self.schema, self.rows = pa.schema([]), 0
        self._file = file
        self._stream: Any = None

    @classmethod
    def reopen(cls, path: str | os.PathLike[str], *, rows: int | None = None) -> Self:
        """A saved spool, to read. It is a `ValueError` if damaged, or if it has not `rows` rows."""
        spool = cls.__new__(cls)
        spool._hold(Path(path).open("rb"))  # noqa: SIM115
        try:
            for table in spool.as_written():
                table.validate(full=True)
                spool.schema, spool.rows = table.schema, spool.rows + len(table)
            if rows not in (None, spool.rows):
                raise ValueError(f"it has {spool.rows:,} rows, and had {rows:,}")
        except (ValueError, OSError, pa.ArrowException) as error:
            spool.close()
            raise ValueError(f"the rows saved in {path} are damaged ({error})") from error
        return spool

    def append(self, table: pa.Table) -> None:
        if self._stream is None or not table.schema.equals(self.schema):
            self.flush()
            self._stream = pa.ipc.new_stream(self._file, table.schema)
        self._stream.write_table(table, _MOST_ROWS)
        self.schema, self.rows = table.schema, self.rows + len(table)

    def extend(self, tables: Iterable[pa.Table]) -> None:
        """Append each of `tables`, and `flush`."""
        for table in tables:
            self.append(table)
        self.flush()

    def flush(self) -> int:
        """Make the file whole, without syncing it. Gives its size, a place for `as_written`."""
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
            self._file.flush()
        return self._file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[pa.Table]:
        return (conform(table, self.schema) for table in self.as_written() if len(table))

    def as_written(self, start: int = 0, stop: int | None = None) -> Iterator[pa.Table]:
        """The tables between two places that `flush` gave, each in its own schema."""
        end = self.flush()
        while start < (end if stop is None else stop):
            self._file.seek(start)
            stream = pa.ipc.open_stream(self._file)
            start = first = self._file.tell()
            for batch in stream:
                start = self._file.tell()
                yield pa.Table.from_batches([batch])
                self.flush()  # others may have read or written meanwhile
                self._file.seek(start)
            if self._file.tell() == start:  # Arrow takes the end of the file for a stream's end
                raise ValueError("it was cut short")
            is_empty, start = start == first, self._file.tell()
            if is_empty:
                yield pa.Table.from_batches([], stream.schema)

    def close(self) -> None:
        """Close the file. What was appended since the last `flush` cannot be reopened."""
        self._stream = None
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
