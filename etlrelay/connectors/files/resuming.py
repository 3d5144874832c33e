"""Going on from where a checkpoint left a `FileSource`. Each file is a split of the position:

    "file:ADDRESS"  the file's `Fingerprint`; while it is half read, also what was "taken" of it.
                    With changed="append", the fields of its `Log`
    "columns"       what the finished files have shown: see `SoFar`

A half-read file is read again from its start, and what was taken is passed over.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any

from toolz import dissoc, valfilter

from etlrelay.connectors.files.identity import Copies, Fingerprint, Seen, changed, recognised
from etlrelay.connectors.files.listing import File
from etlrelay.connectors.files.records import Piece, Records
from etlrelay.connectors.files.scan import Scan, SoFar
from etlrelay.connectors.files.splits import FileSplit, Known
from etlrelay.connectors.files.watching import Unsteady
from etlrelay.connectors.hive import schema_from_text
from etlrelay.core.errors import warn
from etlrelay.core.extension import NO_ITEM, Splits
from etlrelay.core.run import Run
from etlrelay.core.splits import Splitting, Trail
from etlrelay.storage.places import Place
from etlrelay.tables.values.batch import Batch

_FILE, _COLUMNS = "file:", "columns"
_FORMAT_1 = ("files", "current", "schema")
_match_small_local_version = re.compile(r"(\d+):(-?\d+):(\d+):([0-9a-f]{8})").fullmatch

IF_GAPS_ARE_MEANT = "To go on without what is lost, run once with allow_gaps=True."

Split = dict[str, Any]
Pair = tuple[Any, Splits | Callable[[int], Splits]]


def cannot_resume(place: Place) -> ValueError:
    return ValueError(
        f"{place.name} cannot be opened again, so reading it cannot resume. Save it to a file and "
        "give the path, or pass Checkpoint(None, ...) to commit as it goes without resuming."
    )


class Resuming(ABC):
    """A position, which moves as the files are read. It may be given their listing many times."""

    def __init__(
        self, position: dict[str, Any] | None, reader: object, copies: Copies, *, allow_gaps: bool
    ) -> None:
        self._reader, self._copies, self._allow_gaps = reader, copies, allow_gaps
        self._moved = _from_format_1(position) if position and "files" in position else Splits()
        splits = {**(position or {}), **self._moved}
        self._columns: dict[str, Any] = splits.get(_COLUMNS) or SoFar().saved()
        self.so_far = SoFar.restored(self._columns, reader)
        # The split of each file that was read, wholly or in part, by its address.
        self.read: dict[str, Split] = {
            name.removeprefix(_FILE): split
            for name, split in splits.items()
            if name.startswith(_FILE)
        }

    @abstractmethod
    def pairs(self, run: Run, scan: Scan, files: list[File]) -> Iterator[Pair]:
        """What is new in `files`."""

    def _move(self, splits: Mapping[str, Split | None]) -> None:
        for address, split in splits.items():
            if split != self.read.pop(address, None):
                self._moved[_FILE + address] = split
            if split is not None:
                self.read[address] = split

    def _moves(self) -> Iterator[Pair]:
        moved, self._moved = self._moved, Splits()
        if moved:
            yield NO_ITEM, moved

    def _pairs_of(
        self,
        scan: Scan,
        address: str,
        records: Records,
        half_read: Callable[[dict[str, Any]], Split],
        finished: Callable[[], Split | None],
    ) -> Iterator[Pair]:
        name, before = _FILE + address, self._new_columns(scan.so_far)

        def after(piece: Piece, done: Splits | None, rows: int) -> Splits:
            if done is not None and rows == piece.size:
                return done
            if not piece.start + rows:
                return before
            return Splits(before, **{name: lambda: half_read(records.after(piece, rows))})

        def finish() -> Splits:
            if (split := finished()) is None:
                return before
            self.read[address] = split
            return Splits({**before, name: split, **self._new_columns(scan.so_far)})

        piece = None
        with closing(records.pieces()) as pieces:
            for piece, is_last in _marking_last(pieces):
                done = finish() if is_last else None
                for send in piece.rejects:
                    send()
                yield piece.item, partial(after, piece, done)
        if piece is None and (done := finish()):  # nothing was left after what was taken
            yield NO_ITEM, done

    def _new_columns(self, so_far: SoFar) -> Splits:
        old, self._columns = self._columns, so_far.saved()
        return Splits({} if self._columns == old else {_COLUMNS: self._columns})


class WholeFiles(Resuming):
    """Reads each file once. One that changes is an error."""

    reloads = False

    @cached_property
    def _passed(self) -> dict[str, Fingerprint]:
        """The files that were skipped or empty. A later run may want them, or find them filled."""
        return {}

    def pairs(self, run: Run, scan: Scan, files: list[File]) -> Iterator[Pair]:
        half_read, new = self._unread(files)
        yield from self._moves()
        for seen in half_read:
            yield from self._pairs_of_file(run, scan, seen.file, self.read[seen.address])
        for seen in (seen for seen in new if self._passed.get(seen.address) != seen.outside):
            before = scan.so_far.schema
            if (empty := scan.skipped(seen.file)) is None:
                split = _as_json(Seen(seen.file).fingerprint)
                yield from self._pairs_of_file(run, scan, seen.file, split)
            elif not scan.so_far.schema.equals(before):
                yield Batch(empty), self._new_columns(scan.so_far)
            if seen.address not in self.read:
                self._passed[seen.address] = seen.outside

    def splitting(self, scan: Scan, files: list[File], count: int) -> Splitting:
        """`pairs`, for an executor. The positions are the same, so either can follow the other."""
        half_read, new = self._unread(files)
        parts, passed = count // max(len(half_read) + len(new), 1) or 1, 0

        def splits() -> Iterator[FileSplit]:
            split = partial(FileSplit, scan, parts=parts, resumes=True, reloads=self.reloads)
            for seen in half_read:
                old = self.read[seen.address]
                yield split(seen.file, taken=old["taken"], fingerprint=_fingerprint_in(old))
            yield from (split(seen.file) for seen in new)

        def position_after(split: FileSplit, trail: Trail) -> Splits:
            nonlocal passed
            mark, name = trail.mark, _FILE + split.file.place.address
            before = passed if split.passed is None else split.passed
            passed = before + (mark.records if mark else 0)
            if split.part.count is None:
                read = {name: _as_json(mark.fingerprint)} if passed else {}
                return Splits(read | self._new_columns(trail.known.so_far))
            if not passed or mark.taken is None:
                return Splits()
            marks = {str(int(at) + before): each for at, each in mark.taken["landmarks"].items()}
            taken = mark.taken | {"records": passed, "landmarks": marks}
            return Splits({name: _as_json(mark.fingerprint) | {"taken": taken}})

        moved = Splits(self._moved | self._new_columns(self.so_far))
        return Splitting(splits(), Known(self.so_far), moved or None, position_after)

    def _unread(self, files: list[File]) -> tuple[list[Seen], list[Seen]]:
        """The half-read files, and the new ones. Notes those that have moved."""
        if any("length" in split for split in self.read.values()):
            raise ValueError(
                "this checkpoint has read its files as logs. Pass changed='append', or delete the "
                "checkpoint to start over."
            )
        listed = {file.place.address: Seen(file) for file in files}
        read = {address: _fingerprint_in(split) for address, split in self.read.items()}
        old_addresses = recognised(listed.values(), read, self._copies, may_change=self.reloads)
        moves: dict[str, Split | None] = dict.fromkeys(old_addresses.values())
        for address in self.read.keys() - moves.keys():
            taken = self.read[address].get("taken")
            if taken and self.reloads and address in listed:
                warn(
                    f"{listed[address].file.place.name} was overwritten when only its first "
                    f"{taken['records']:,} rows had been read. The new version is read in full."
                )
            elif taken and not self._allow_gaps:
                raise FileNotFoundError(
                    f"{address} is gone, and only its first {taken['records']:,} rows were read. "
                    f"Put it back. {IF_GAPS_ARE_MEANT}"
                )
            if taken or address in listed:
                moves[address] = None
        for address, old in old_addresses.items():
            is_same = listed[address].is_untouched_since(read[old])
            moves[address] = self.read[old] | (
                {} if is_same else _as_json(listed[address].fingerprint)
            )
        self._move(moves)
        half_read = [listed[at] for at in old_addresses if "taken" in self.read[at]]
        return half_read, [seen for at, seen in listed.items() if at not in old_addresses]

    def _pairs_of_file(self, run: Run, scan: Scan, file: File, split: Split) -> Iterator[Pair]:
        records = Records(run, scan, file, split.get("taken"))

        def finished() -> Split | None:
            if not records.count:
                return None
            with suppress(FileNotFoundError, Unsteady):
                if not Seen(file).is_still(_fingerprint_in(split)):
                    raise changed(file.place, file.place.address, reloads=self.reloads)
            whole: Split = dissoc(split, "taken")
            return whole

        address = file.place.address
        return self._pairs_of(scan, address, records, lambda t: split | {"taken": t}, finished)


class Reloading(WholeFiles):
    """Reads a file again whenever its bytes have changed."""

    reloads = True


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
