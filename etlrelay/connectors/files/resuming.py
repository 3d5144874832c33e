"""Going on from where a checkpoint left a `FileSource`.

A position is a JSON object:

    "files"    the version of each file that was read to its end, by its address
    "current"  a half-read file's "file", "version", and the "rows" and "rejects" taken; or null
    "schema"   the schema before the half-read file, as an Arrow message in base64

A half-read file is read again from its start, and what was taken is passed over.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from more_itertools import unique_everseen

from etlrelay.connectors.files.listing import File
from etlrelay.connectors.files.scan import Scan
from etlrelay.connectors.files.schemas import declared_type
from etlrelay.connectors.hive import schema_from_text, schema_to_text
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemReader, SetAside, sender_of_rejects
from etlrelay.storage.places import Place
from etlrelay.tables.values.batch import Batch

Position = dict[str, Any]


def cannot_resume(place: Place) -> ValueError:
    return ValueError(
        f"{place.name} cannot be opened again, so reading it cannot resume. Save it to a file and "
        "give the path, or pass Checkpoint(None, ...) to commit as it goes without resuming."
    )


def schema_at(position: Position | None, reader: object) -> pa.Schema:
    """The saved schema, in which the reader's `types=` has the last word."""
    saved = pa.schema([]) if position is None else schema_from_text(position["schema"])
    kinds = (declared_type(reader, name) for name in saved.names)
    fields = (f if k is None else f.with_type(k) for f, k in zip(saved, kinds, strict=True))
    return pa.schema(fields, saved.metadata)


@dataclass
class _Piece:
    """An item, and the rejects that stand just before it in the file."""

    item: Any
    size: int
    rejects: list[Callable[[], None]] = field(default_factory=list)


class Resuming:
    def __init__(self, run: Run, scan: Scan, position: Position | None) -> None:
        self._run, self._scan = run, scan
        # It only grows, so a count of its entries stands for what it held at any time.
        self._read: list[tuple[str, str]] = list(position["files"].items()) if position else []
        self._current: dict[str, Any] | None = position["current"] if position else None

    def pairs(self, files: list[File]) -> Iterator[tuple[Any, Callable[[int], Position]]]:
        current = self._current
        for file in self._unread(files):
            before = self._scan.so_far.schema
            # A file that is skipped does not count as read, as a later run may want it.
            if current is not None or (empty := self._scan.skipped(file)) is None:
                yield from self._pairs_of(file, current)
                current = None
            elif not self._scan.so_far.schema.equals(before):
                yield Batch(empty), self._position(None, self._scan.so_far.schema)

    def _unread(self, files: list[File]) -> list[File]:
        versions, current = dict(self._read), self._current
        if current is not None:
            versions[current["file"]] = current["version"]
        first, new = [], []
        for file in unique_everseen(files, key=lambda file: file.place.address):
            if (version := versions.get(file.place.address)) is None:
                new.append(file)
                continue
            _require_unchanged(file.place, version)
            if current is not None and file.place.address == current["file"]:
                first.append(file)
        if current is not None and not first:
            raise FileNotFoundError(
                f"{current['file']} is gone, and only its first {current['rows']:,} rows were "
                "read. Put it back, or delete the checkpoint to start over."
            )
        return first + new

    def _pairs_of(
        self, file: File, current: dict[str, Any] | None
    ) -> Iterator[tuple[Any, Callable[[int], Position]]]:
        place, before = file.place, self._scan.so_far.schema
        if not place.can_reopen():
            raise cannot_resume(place)
        address, version = place.address, current["version"] if current else place.version()
        rows, rejects = (current["rows"], current["rejects"]) if current else (0, 0)
        with closing(self._pieces(file, rows, rejects)) as pieces:
            for piece, is_last in _marking_last(pieces):
                rejects += len(piece.rejects)
                at = {"file": address, "version": version, "rows": rows, "rejects": rejects}
                rows += piece.size
                # A file with nothing in it may yet be filled.
                position = self._position(at if rows or rejects else None, before)
                if is_last and (rows or rejects):
                    _require_unchanged(place, version)
                    self._read.append((address, version))
                    done = self._position(None, self._scan.so_far.schema)
                    position = partial(_either, position, done, piece.size)
                for send in piece.rejects:
                    send()
                yield piece.item, position

    def _position(
        self, current: dict[str, Any] | None, schema: pa.Schema
    ) -> Callable[[int], Position]:
        count = len(self._read)

        def after(taken: int) -> Position:
            return {
                "files": dict(self._read[:count]),
                "current": current and {**current, "rows": current["rows"] + taken},
                "schema": schema_to_text(schema),
            }

        return after

    def _pieces(self, file: File, rows: int, rejects: int) -> Generator[_Piece, None, None]:
        """What is in `file` after so many `rows` and `rejects`."""
        if isinstance(file.reader, ItemReader):
            with closing(self._scan.items(file, self._scan.reading(file))) as items:
                yield from (_Piece(item, 1) for item in islice(items, rows, None))
            return
        waiting: list[tuple[int, Callable[[], None]]] = []
        send = sender_of_rejects(self._run, file.reader, file.place.name)

        def hold(send: SetAside, record: Any, error: Exception, line: int, after: int) -> None:
            nonlocal rejects
            if (rejects := rejects - 1) < 0:
                waiting.append((after, partial(send, record, error, line, after)))

        with closing(
            self._scan.items(file, self._scan.reading(file, send and partial(hold, send)))
        ) as tables:
            for table in tables:
                taken = min(rows, len(table))
                rows -= taken
                if waiting or not len(table) or taken < len(table):
                    yield from _cut(table, taken, waiting)
                    waiting.clear()
        if waiting:
            yield from _cut(self._scan.so_far.schema.empty_table(), 0, waiting)


def _cut(
    table: pa.Table, start: int, rejects: list[tuple[int, Callable[[], None]]]
) -> Iterator[_Piece]:
    """The rows from `start` on, cut wherever a reject stood."""
    sends: list[Callable[[], None]] = []
    for after, send in rejects:
        if (end := min(after, len(table))) > start:
            yield _Piece(Batch(table.slice(start, end - start)), end - start, sends)
            start, sends = end, []
        sends.append(send)
    yield _Piece(Batch(table.slice(start)), len(table) - start, sends)


def _marking_last(pieces: Iterator[_Piece]) -> Iterator[tuple[_Piece, bool]]:
    """Each piece, and whether it is the last. One that stands before an error still comes."""
    held = next(pieces, None)
    while held is not None:
        try:
            following = next(pieces, None)
        except Exception:
            yield held, False
            raise
        yield held, following is None
        held = following


def _either(
    within: Callable[[int], Position], done: Callable[[int], Position], size: int, taken: int
) -> Position:
    return within(taken) if taken < size else done(taken)


def _require_unchanged(place: Place, version: str) -> None:
    try:
        is_same = place.still_is(version)
    except FileNotFoundError:
        return
    if not is_same:
        raise ValueError(
            f"{place.name} has changed since it was read, so its rows may not be those that were "
            "loaded. Put new rows in a file with a new name, and restore this one; or delete the "
            "checkpoint to start over."
        )
