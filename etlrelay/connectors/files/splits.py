"""Files, and parts of large ones, as the splits of a run with an executor."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from etlrelay.connectors.files.identity import Fingerprint, Seen, changed
from etlrelay.connectors.files.listing import File
from etlrelay.connectors.files.records import Records
from etlrelay.connectors.files.scan import Scan, SoFar, Within
from etlrelay.core.run import Run
from etlrelay.core.splits import Split, Trail
from etlrelay.formats.contract import WHOLE, Part, parts_of, rejects_of
from etlrelay.storage.places import LocalPath
from etlrelay.storage.stores import StorePath
from etlrelay.tables.values.batch import Batch


@dataclass(frozen=True, eq=False)
class Known:
    """What the files so far have shown, and the last one's parts."""

    so_far: SoFar
    within: Within | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Known):
            return NotImplemented
        ours, theirs = self.so_far, other.so_far
        return (
            ours.schema.equals(theirs.schema, check_metadata=True)
            and (list(ours.names), ours.notations) == (list(theirs.names), theirs.notations)
            and self.within == other.within
        )


@dataclass
class Mark:
    """What a checkpoint must learn of a split. Its records are numbered from its own first."""

    fingerprint: Fingerprint
    records: int
    taken: dict[str, Any] | None


@dataclass(frozen=True)
class FileSplit(Split):
    scan: Scan
    file: File
    parts: int  # about how many to cut it into
    resumes: bool = False
    taken: dict[str, Any] | None = None  # by an earlier run
    fingerprint: Fingerprint | None = None
    reloads: bool = False
    # For a part: what was known at the top of its file, and on resuming, the records before it.
    part: Part = WHOLE
    top: SoFar | None = None
    passed: int | None = 0

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.file.place.name

    @property
    def stays(self) -> bool:  # type: ignore[override]
        """A download is on the driver's own disk."""
        return bool(getattr(getattr(self.file.place, "archive", self.file.place), "_copy", None))

    def assumes(self, known: Known, /) -> Known:
        return known if self.part.start else Known(known.so_far)

    def _scan(self, known: Known) -> Scan:
        top, within = (self.top, known.within) if self.part.start else (None, None)
        return self.scan.of_part(deepcopy(known.so_far), self.part, deepcopy(top), within)

    def foresee(self, run: Run, known: Known, /) -> Known:
        scan = self._scan(known)
        with closing(scan.items(self.file, scan.reading(self.file, lambda *_: None))) as items:
            next(items, None)
        return Known(scan.so_far, scan.within)

    def cut(self, run: Run, trail: Trail, /) -> Sequence[Split]:
        file, known = self.file, trail.known
        if self.part != WHOLE or not isinstance(file.place, LocalPath | StorePath):
            return ()
        if file.place.codec or "literal" in (self.taken or {}):
            return ()
        scan, before = self._scan(known), Seen(file).outside
        with file.place.open() as stream:
            parts = parts_of(file.reader, stream, scan.reading(file), self.parts)
        if len(parts) < 2 or (self.taken is None and scan.skipped(file) is not None):
            return ()
        if not (now := Seen(file)).is_untouched_since(before):
            return ()
        fingerprint = self.fingerprint or (now.fingerprint if self.resumes else before)
        whole = replace(self, top=known.so_far, taken=None, fingerprint=fingerprint)
        splits = [replace(whole, part=part, passed=None if part.start else 0) for part in parts]
        return splits if self.taken is None else self._not_taken(run, trail, splits)

    def _not_taken(self, run: Run, trail: Trail, splits: list["FileSplit"]) -> Sequence[Split]:
        """What follows the records that an earlier run took, which are read again to count them."""
        assert self.taken is not None
        known, passed, taken = trail.known, 0, self.taken["records"]
        for number, split in enumerate(splits):
            scan = split._scan(known)
            counted = Records.all_taken(run, scan, self.file, is_later=False)
            if counted.get("layout") != self.taken.get("layout"):
                break  # only a reading of the whole can tell whether they are the same records
            if passed + counted["records"] > taken:
                trail.known, left = known, {"records": taken - passed}
                first = replace(split, taken=left if taken > passed else None, passed=passed)
                return [first, *splits[number + 1 :]]
            known, passed = Known(scan.so_far, scan.within), passed + counted["records"]
        return ()

    def read(self, run: Run, trail: Trail, /) -> Iterator[Any]:
        scan, file, fingerprint = self._scan(trail.known), self.file, self.fingerprint
        may_skip = self.part == WHOLE and self.taken is None
        try:
            if not self.resumes:
                yield from scan.batches(run, file, may_skip=may_skip)
            elif may_skip and (empty := scan.skipped(file)) is not None:
                if not scan.so_far.schema.equals(trail.known.so_far.schema):
                    yield Batch(empty)
            else:
                fingerprint = fingerprint or Seen(file).fingerprint
                trail.mark = Mark(fingerprint, *(yield from self._records(run, scan)))
        except Exception:
            self._require_still(fingerprint)  # the cause, if it fails too
            raise
        self._require_still(fingerprint)
        trail.known = Known(scan.so_far, scan.within)

    def _records(self, run: Run, scan: Scan) -> Any:
        records, rejects = Records(run, scan, self.file, self.taken), rejects_of(self.file.reader)
        piece = None
        with closing(records.pieces()) as pieces:
            for piece in pieces:
                for send in piece.rejects:
                    send()
                if rejects is not None:
                    rejects.count(run, piece.size)
                yield piece.item
        if piece is None or self.part.count is None:
            return records.count, None
        return records.count, records.after(piece, piece.size)

    def _require_still(self, fingerprint: Fingerprint | None) -> None:
        if fingerprint is None or not (place := self.file.place).exists():
            return
        if Seen(self.file).is_still(fingerprint):
            return
        if self.resumes:
            raise changed(place, place.address, reloads=self.reloads)
        raise OSError(
            f"{place.name} changed while it was being read. Run again, when nothing is writing it."
        )
