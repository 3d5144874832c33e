"""Going on from where a checkpoint left a `FileSource`. Each file is a split of the position:

    "file:ADDRESS"  the file's `Fingerprint`; while it is half read, also what was "taken" of it
    "columns"       what the finished files have shown: see `SoFar`

A half-read file is read again from its start, and what was taken is passed over.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from more_itertools import unique_everseen
from toolz import dissoc, valfilter

from etlrelay.connectors.files.identity import Copies, Fingerprint, Seen, changed, recognised
from etlrelay.connectors.files.listing import File
from etlrelay.connectors.files.records import Piece, Records
from etlrelay.connectors.files.scan import Scan, SoFar
from etlrelay.connectors.hive import schema_from_text
from etlrelay.core.extension import NO_ITEM, Splits
from etlrelay.core.run import Run
from etlrelay.storage.places import Place
from etlrelay.tables.values.batch import Batch

_FILE, _COLUMNS = "file:", "columns"
_FORMAT_1 = ("files", "current", "schema")
_match_small_local_version = re.compile(r"(\d+):(-?\d+):(\d+):([0-9a-f]{8})").fullmatch

Pair = tuple[Any, Splits | Callable[[int], Splits]]


def cannot_resume(place: Place) -> ValueError:
    return ValueError(
        f"{place.name} cannot be opened again, so reading it cannot resume. Save it to a file and "
        "give the path, or pass Checkpoint(None, ...) to commit as it goes without resuming."
    )


class Resuming:
    def __init__(self, position: dict[str, Any] | None) -> None:
        self._moved = _from_format_1(position) if position and "files" in position else Splits()
        splits = {**(position or {}), **self._moved}
        self._columns: dict[str, Any] = splits.get(_COLUMNS) or SoFar().saved()
        # The split of each file that was read, wholly or in part, by its address.
        self.read: dict[str, dict[str, Any]] = {
            name.removeprefix(_FILE): split
            for name, split in splits.items()
            if name.startswith(_FILE)
        }

    def so_far(self, reader: object) -> SoFar:
        return SoFar.restored(self._columns, reader)

    def pairs(self, run: Run, scan: Scan, files: list[File], copies: Copies) -> Iterator[Pair]:
        half_read, new = self._unread(files, copies)
        if self._moved:
            yield NO_ITEM, self._moved
        for file, split in half_read:
            yield from self._pairs_of(run, scan, file, _fingerprint_in(split), split["taken"])
        for file in new:
            before = scan.so_far.schema
            # A file that is skipped does not count as read, as a later run may want it.
            if (empty := scan.skipped(file)) is None:
                yield from self._pairs_of(run, scan, file, Seen(file).fingerprint, None)
            elif not scan.so_far.schema.equals(before):
                yield Batch(empty), self._new_columns(scan)

    def _unread(
        self, files: list[File], copies: Copies
    ) -> tuple[list[tuple[File, dict[str, Any]]], list[File]]:
        """The half-read files with their splits, and the new ones. Notes those that have moved."""
        files = list(unique_everseen(files, key=lambda file: file.place.address))
        for file in files:
            if not file.place.can_reopen():
                raise cannot_resume(file.place)
        listed = list(map(Seen, files)) if self.read else []
        read = {address: _fingerprint_in(split) for address, split in self.read.items()}
        old_addresses = recognised(listed, read, copies)
        for address in self.read.keys() - old_addresses.values():
            if taken := self.read[address].get("taken"):
                raise FileNotFoundError(
                    f"{address} is gone, and only its first {taken['records']:,} rows were read. "
                    "Put it back, or delete the checkpoint to start over."
                )
        # First, since one file may have moved to where another has moved from.
        self._moved.update((_FILE + old, None) for now, old in old_addresses.items() if old != now)
        half_read = []
        for seen in (seen for seen in listed if seen.address in old_addresses):
            split = self.read[old := old_addresses[seen.address]]
            if old != seen.address or not seen.is_untouched_since(read[old]):
                split = self._moved[_FILE + seen.address] = split | _as_json(seen.fingerprint)
            if "taken" in split:
                half_read.append((seen.file, split))
        return half_read, [file for file in files if file.place.address not in old_addresses]

    def _pairs_of(
        self,
        run: Run,
        scan: Scan,
        file: File,
        fingerprint: Fingerprint,
        taken: dict[str, Any] | None,
    ) -> Iterator[Pair]:
        name, split = _FILE + file.place.address, _as_json(fingerprint)
        before = self._new_columns(scan)
        records = Records(run, scan, file, taken)

        def after(piece: Piece, done: Splits | None, rows: int) -> Splits:
            if done is not None and rows == piece.size:
                return Splits(before | done)
            if not piece.start + rows:
                return before
            return Splits(before | {name: split | {"taken": records.after(piece, rows)}})

        def finished() -> Splits:
            with suppress(FileNotFoundError):
                if not Seen(file).is_still(fingerprint):
                    raise changed(file.place, file.place.address)
            return Splits({name: split, **self._new_columns(scan)})

        piece = None
        with closing(records.pieces()) as pieces:
            for piece, is_last in _marking_last(pieces):
                # A file with nothing in it may yet be filled.
                done = finished() if is_last and piece.start + piece.size else None
                for send in piece.rejects:
                    send()
                yield piece.item, partial(after, piece, done)
        # New options may leave nothing after what was taken.
        if piece is None and (taken or before):
            yield NO_ITEM, Splits(before | finished()) if taken else before

    def _new_columns(self, scan: Scan) -> Splits:
        old, self._columns = self._columns, scan.so_far.saved()
        return Splits({} if self._columns == old else {_COLUMNS: self._columns})


def _as_json(fingerprint: Fingerprint) -> dict[str, Any]:
    facts: dict[str, Any] = valfilter(lambda fact: fact is not None, vars(fingerprint))
    return facts


def _fingerprint_in(split: dict[str, Any]) -> Fingerprint:
    return Fingerprint(**dissoc(split, "taken"))


def _marking_last(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, bool]]:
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


def _from_format_1(position: dict[str, Any]) -> Splits:
    """Format 1 had a version text for all "files", the "current" one, and the "schema"."""

    def split(version: str) -> dict[str, Any]:
        if (facts := _match_small_local_version(version)) is None:
            size, _, rest = version.partition(":")
            return _as_json(Fingerprint(int(size), rest))
        return _as_json(Fingerprint(int(facts[1]), facts[2], facts[4], ctime=int(facts[3])))

    splits = Splits(dict.fromkeys(_FORMAT_1))
    splits.update((_FILE + address, split(each)) for address, each in position["files"].items())
    if (current := position["current"]) is not None:
        # It is read on as it was begun, with no title skipped and no notation inferred.
        taken = {"records": current["rows"] + current["rejects"], "literal": True}
        splits[_FILE + current["file"]] = split(current["version"]) | {"taken": taken}
    schema = schema_from_text(position["schema"])
    splits[_COLUMNS] = SoFar(schema, dict.fromkeys(schema.names)).saved()
    return splits
