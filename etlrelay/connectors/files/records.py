"""A file as numbered records, each of them a row or a reject, and how far it was taken.

Options such as `types=` move a record between the rows and the rejects, and never change its
number. Others, such as `skip_rows=`, may: then some taken rows must be found in their places.
"""

import math
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from etlrelay.connectors.files.headers import FileReading
from etlrelay.connectors.files.listing import File
from etlrelay.connectors.files.scan import Scan, batch_of
from etlrelay.core.describe import describe_call
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemReader, sender_of_rejects
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.convert import to_python

_VALUE_OPTIONS = {
    "types",
    "rejects",
    "null_values",
    "decimal",
    "thousands",
    "currency",
    "date_format",
}
# A landmark is a checksum of the first cells of a row. So many are kept from each end.
_LANDMARKS, _LANDMARK_CELLS = 4, 16

Send = Callable[[], None]


@dataclass
class Piece:
    """An item whose `size` rows are the records from `start` on, and the rejects just before it."""

    item: Any
    start: int
    size: int
    rejects: list[Send] = field(default_factory=list)


class Records:
    """The records of `file` after those that an earlier run has `taken`, as `after` gave it."""

    def __init__(self, run: Run, scan: Scan, file: File, taken: dict[str, Any] | None) -> None:
        self._scan, self._file, self._taken = scan, file, taken or {"records": 0}
        self._send = sender_of_rejects(run, file.reader, file.place.name)
        self._reading = scan.reading(file, self._hold if self._send or taken else None)
        self._reading.literal = self._taken.get("literal", False)
        self.count = 0  # of the records before the reader's next table
        self._waiting: list[tuple[int, Send]] = []
        self._layout: str | None = None
        self._first_marks: dict[str, str] = {}

    @classmethod
    def all_taken(
        cls, run: Run, scan: Scan, file: File, *, is_later: bool = True
    ) -> dict[str, Any]:
        """What is taken with all of `file`, whose rejects were sent before."""
        records, last = cls(run, scan, file, {"records": math.inf}), None
        records.stands_within(0, is_later=is_later)
        for piece in records._all_pieces():
            last = piece if piece.size else last
        records._layout = _layout(file.reader, records._reading)
        taken = {} if last is None else records.after(last, last.size)
        return taken | {"records": records.count}

    def stands_within(self, lines_left_out: int, *, is_later: bool) -> None:
        """The file is a part of a longer one, whose first records it may not have."""
        self._reading.lines_left_out, self._reading.is_later = lines_left_out, is_later

    def after(self, piece: Piece, rows: int) -> dict[str, Any]:
        """What is taken with the first `rows` of `piece`, as JSON."""
        count = piece.start + rows
        landmarks = {at: mark for at, mark in self._first_marks.items() if int(at) < count}
        landmarks |= self._marks(piece, max(rows - _LANDMARKS, 0), rows)
        literal = {"literal": True} if self._reading.literal else {}
        return {"records": count, "layout": self._layout, "landmarks": landmarks, **literal}

    def pieces(self) -> Generator[Piece, None, None]:
        taken: int = self._taken["records"]
        unfound: dict[str, str] | None = None
        with closing(self._all_pieces()) as pieces:
            for piece in pieces:
                if unfound is None:
                    self._layout = _layout(self._file.reader, self._reading)
                    unfound = self._to_find()
                if not self._first_marks:
                    self._first_marks = self._marks(piece, 0, min(piece.size, _LANDMARKS))
                passed = min(max(taken - piece.start, 0), piece.size)
                if unfound and passed:
                    rows = [int(at) - piece.start for at in unfound]
                    for row in (row for row in rows if 0 <= row < passed):
                        unfound = dict(unfound.items() - self._marks(piece, row, row + 1).items())
                if piece.start + piece.size < taken:
                    continue
                if unfound:
                    raise self._unmatched()
                if piece.rejects or passed < piece.size or not (taken or piece.size):
                    item = Batch(piece.item.table.slice(passed)) if passed else piece.item
                    yield Piece(item, piece.start + passed, piece.size - passed, piece.rejects)
        if self.count < taken:
            raise self._unmatched()

    def _to_find(self) -> dict[str, str]:
        """The landmarks which must be in their places before the file can go on."""
        if self._taken.get("layout", self._layout) == self._layout:
            return {}
        landmarks: dict[str, str] = self._taken["landmarks"]
        if str(self._taken["records"] - 1) not in landmarks:  # the last was a reject
            raise self._unmatched()
        return landmarks

    def _unmatched(self) -> ValueError:
        return ValueError(
            f"{self._file.place.name}: its first {self._taken['records']:,} records were taken "
            f"with other reader options, and {self._file.reader!r} finds others in their place, "
            "so rows would be lost or doubled. Finish this file with the earlier options; or "
            "remove what was loaded, and delete the checkpoint to start over."
        )

    def _marks(self, piece: Piece, start: int, end: int) -> dict[str, str]:
        """The landmarks of the rows of `piece` from `start` to `end`, by their records' numbers."""
        if start == end:
            return {}
        if isinstance(self._file.reader, ItemReader):
            return {str(piece.start): _checksum(piece.item)}
        table = piece.item.table.slice(start, end - start)
        own = set(self._reading.header or table.column_names) - self._reading.supplied
        names = islice(filter(own.__contains__, table.column_names), _LANDMARK_CELLS)
        rows = zip(*(_values(table[name]) for name in names), strict=True)
        return {
            str(at): _checksum([_plain(cell) for cell in row if cell is not None])
            for at, row in enumerate(rows, piece.start + start)
        }

    def _hold(self, record: Any, error: Exception, line: int, after: int) -> None:
        if self.count + after + len(self._waiting) < self._taken["records"]:
            self._waiting.append((after, _sent_already))
        elif self._send is None:
            raise error
        else:
            line += self._reading.lines_left_out
            self._waiting.append((after, partial(self._send, record, error, line, after)))

    def _all_pieces(self) -> Generator[Piece, None, None]:
        with closing(self._scan.items(self._file, self._reading)) as items:
            for item in items:
                if isinstance(self._file.reader, ItemReader):
                    self.count += 1
                    yield Piece(item, self.count - 1, 1)
                else:
                    yield from self._cut(item)
        if self._waiting:
            yield from self._cut(self._scan.so_far.schema.empty_table())

    def _cut(self, table: pa.Table) -> Iterator[Piece]:
        """The rows of `table`, cut wherever a reject stood."""
        start, sends = 0, list[Send]()
        waiting, self._waiting = self._waiting, []
        for after, send in waiting:
            if (end := min(after, len(table))) > start:
                yield Piece(Batch(table.slice(start, end - start)), self.count, end - start, sends)
                self.count += end - start
                start, sends = end, []
            self.count += 1
            if send is not _sent_already:
                sends.append(send)
        self.count += (size := len(table) - start)
        yield Piece(batch_of(self._file, table.slice(start)), self.count - size, size, sends)


def _sent_already() -> None:
    """Stands for a reject among the records that were taken."""


def _layout(reader: object, reading: FileReading) -> str:
    """A checksum of all that decides where the file's records begin and end."""
    args, options = getattr(reader, "_Described__call", ((), {}))
    if not getattr(type(reader).__init__, "__module__", "").startswith("etlrelay."):
        options = getattr(reader, "__dict__", {})
    kept = {name: options[name] for name in sorted(options.keys() - _VALUE_OPTIONS)}
    return _checksum((describe_call(type(reader).__name__, args, kept), reading.header))


def _values(column: pa.ChunkedArray) -> list[Any]:
    try:
        return list(to_python(column))
    except (ValueError, OverflowError):  # not every time has a Python value
        return [None] * len(column)


def _plain(cell: object) -> object:
    """The same for a number, whichever type it is read as."""
    try:
        return float(str(cell))
    except ValueError:
        return str(cell)


def _checksum(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"
