"""Reading the new lines of files that grow, a span of bytes at a time.

A span is parsed as a file of its own. Where the format has a header, the span follows a lead: the
file's first few records, which are then passed over.
"""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, BinaryIO

from more_itertools import unique_everseen
from toolz import dissoc, valfilter

from etlrelay.connectors.files.identity import Fingerprint, changed, checksum_of
from etlrelay.connectors.files.listing import File, keys_of, unrotated
from etlrelay.connectors.files.paths import by_suffix
from etlrelay.connectors.files.records import Records
from etlrelay.connectors.files.resuming import IF_GAPS_ARE_MEANT, Pair, Resuming
from etlrelay.connectors.files.rotation import Log, Look, Rotation, beside, is_rotated
from etlrelay.connectors.files.scan import Scan
from etlrelay.connectors.files.schemas import is_of_format
from etlrelay.connectors.files.watching import Unsteady
from etlrelay.core.errors import warn
from etlrelay.core.run import Run
from etlrelay.formats.contract import Reading
from etlrelay.formats.csv.header import HeaderReader
from etlrelay.formats.csv.reader import CsvReader
from etlrelay.formats.lines import LinesReader
from etlrelay.formats.text.blocks import Cutter, Malformed, count_lines, line_end
from etlrelay.storage.places import LocalPath, OpenFile

SPAN_BYTES, LEAD_BYTES = 16 << 20, 64 << 10
_OF_THE_FILE = Fingerprint.__dataclass_fields__.keys()


class Logs(Resuming):
    def pairs(self, run: Run, scan: Scan, files: list[File]) -> Iterator[Pair]:
        for file in files:
            _require_lines(file)
        logs = {address: _log_in(split) for address, split in self.read.items()}
        looks = self._looks(scan, files, logs)
        rotation = Rotation(logs, looks, self._copies)
        gaps = dict(rotation.gaps())
        now = {
            at: _continued(rotation.looks[at], logs[old]) for at, old in rotation.continued.items()
        }
        now |= {look.address: _continued(look, None) for look in rotation.new()}
        _require_steady(looks, self._looks(scan, files, logs))
        if gaps and not self._allow_gaps:
            address, what = min(gaps.items())
            raise ValueError(f"lines may be lost, as {address} {what}. {IF_GAPS_ARE_MEANT}")
        self._move(dict.fromkeys([*gaps, *rotation.continued.values()]) | _splits(now))
        yield from self._moves()

        def oldest_first(at: str) -> Any:
            is_new, written = at not in rotation.continued, rotation.looks[at].written
            return not now[at].taken, unrotated(at), not is_rotated(at), is_new, written, at

        for address in sorted((at for at, log in now.items() if not log.is_done), key=oldest_first):
            yield from self._pairs_of_log(run, scan, rotation.looks[address], now[address])

    def _looks(self, scan: Scan, files: list[File], logs: dict[str, Log]) -> list[Look]:
        looks = list(map(Look, files))
        kin = {unrotated(file.place.address): file for file in files}
        for path in beside(logs, (file.place.address for file in files)):
            if (live := kin.get(unrotated(path))) is not None:
                name = os.path.join(os.path.dirname(live.place.name), os.path.basename(path))
                file = replace(live, place=LocalPath(path, name))
            else:
                keys = {name: key for name, key in keys_of(path).items() if scan.has_key(name)}
                reader = self._reader or next((each.reader for each in files), None)
                file = File(LocalPath(path), reader or by_suffix(unrotated(path), "read"), keys)
            looks.append(Look(file, listed=False))
        # A link such as current.log is no second log.
        return list(unique_everseen(looks, key=lambda look: look.lasting_inode or look.address))

    def _pairs_of_log(self, run: Run, scan: Scan, look: Look, log: Log) -> Iterator[Pair]:
        assert log.length is not None
        length, file = log.length, look.file
        with look.open() as stream:
            if _read(stream, 0, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                raise ValueError(f"{look.name}: changed='append' cannot read UTF-16. Write UTF-8.")
            while not log.is_done:
                lead, passed = _lead(run, scan, file, stream, log.offset)
                size = max(SPAN_BYTES, (log.taken or {}).get("within", 0))
                span = _read(stream, log.offset, min(size, length - log.offset))
                stream.seek(0)
                if checksum_of(stream, length, only_ends=True) != log.seen.checksum:
                    raise Unsteady(look.name)
                is_last, end = log.offset + len(span) == length, _records_end(file, lead, span)
                if not (end or is_last):
                    raise ValueError(
                        f"{look.name}, line {log.lines + 1}: a record is longer than "
                        f"{SPAN_BYTES >> 20} MiB. A quote may have been left open: close it."
                    )
                lines = log.lines + count_lines(span[:end])
                after = replace(
                    log, offset=log.offset + end, lines=lines, is_done=is_last, taken=None
                )
                if end:
                    records = Records(
                        run, scan, _as_file(file, lead + span[:end]), log.taken or passed
                    )
                    records.stands_within(log.lines - count_lines(lead), is_later=log.has_records)
                    yield from self._pairs_of_span(scan, look.address, records, log, after)
                else:
                    self._move(_splits({look.address: after}))
                    yield from self._moves()
                if (
                    is_last
                    and (is_rotated(look.address) or line_end(span) > end)
                    and span[end:].strip()
                ):
                    warn(f"{look.name}: the record at line {lines + 1} is not read until it ends.")
                log = _log_in(self.read[look.address])

    def _pairs_of_span(
        self, scan: Scan, address: str, records: Records, log: Log, after: Log
    ) -> Iterator[Pair]:
        def finished() -> dict[str, Any]:
            return _split(replace(after, has_records=log.has_records or records.count > 0))

        def half_read(taken: dict[str, Any]) -> dict[str, Any]:
            return _split(replace(log, taken=taken | {"within": after.offset - log.offset}))

        return self._pairs_of(scan, address, records, half_read, finished)


def _require_lines(file: File) -> None:
    if is_of_format(file.reader, ".json", ".parquet", ".arrow", ".xlsx"):
        raise ValueError(
            f"changed='append' reads new lines, and {file.place.name} is not made of lines. To "
            "read all of it whenever it changes, pass changed='reload'."
        )
    if isinstance(file.reader, CsvReader) and file.reader._dialect.skip_footer:
        raise ValueError(
            "changed='append' reads new lines, and a file that grows has no footer. Leave out "
            "skip_footer=, or pass changed='reload'."
        )


def _require_steady(looks: list[Look], later: list[Look]) -> None:
    """What was seen in the middle of a rotation may not add up."""
    sizes = {(look.address, look.lasting_inode): look.outside.size for look in looks}
    for look in later:
        if not 0 <= sizes.pop((look.address, look.lasting_inode), -1) <= look.outside.size:
            raise Unsteady(look.name)
    for address, _ in sizes:
        raise Unsteady(address)


def _continued(look: Look, log: Log | None) -> Log:
    """`log`, or a new one, in the file of `look`."""
    if log is not None and log.length is None:
        log = _as_log(look, log)
    elif log is not None and look.is_untouched_since(log.seen):
        return replace(log, was_live=log.was_live or not is_rotated(look.address))
    seen = replace(look.outside, checksum=look.checksum(look.length), inode=look.lasting_inode)
    log = log or Log(seen, 0)
    was_live = log.was_live or not is_rotated(look.address)
    is_done = log.offset == look.length
    return replace(log, seen=seen, length=look.length, is_done=is_done, was_live=was_live)


def _as_log(look: Look, whole: Log) -> Log:
    """A file that was read before `changed='append'` was given."""
    offset = look.length if look.is_still(whole.seen) else whole.seen.size
    if whole.taken:
        return replace(whole, taken=whole.taken | {"within": offset})
    with look.open() as stream:
        if _read(stream, offset - 1, 1) not in b"\r\n":
            # Its last line was taken without an ending, so only that ending may follow.
            if (rest := stream.readline(2)).strip(b"\r\n"):
                raise changed(look.file.place, look.address)
            offset += len(rest)
        starts = range(0, offset, SPAN_BYTES)
        lines = sum(_read(stream, at, min(SPAN_BYTES, offset - at)).count(b"\n") for at in starts)
    return replace(whole, offset=offset, lines=lines)


def _read(stream: BinaryIO, start: int, size: int) -> bytes:
    stream.seek(start)
    return stream.read(size)


def _as_file(file: File, data: bytes) -> File:
    place = OpenFile(io.BytesIO(data))
    place.name = file.place.name
    return replace(file, place=place)


def _lead(
    run: Run, scan: Scan, file: File, stream: BinaryIO, offset: int
) -> tuple[bytes, dict[str, Any] | None]:
    """The start of the file, with at least a record if one stands before `offset`, as taken."""
    if not offset or type(file.reader) is LinesReader or is_of_format(file.reader, ".jsonl"):
        return b"", None
    size = LEAD_BYTES
    while True:
        lead = _read(stream, 0, min(size, offset))
        lead = lead[: _records_end(file, b"", lead)] if size < offset else lead
        lead += b"" if lead.endswith((b"\r", b"\n")) else b"\n"
        taken = Records.all_taken(run, scan, _as_file(file, lead))
        if taken["records"] or size >= offset:
            return lead, taken if taken["records"] else None
        size *= 4


def _records_end(file: File, lead: bytes, span: bytes) -> int:
    """Where the last whole record of `span` ends. In CSV, a line may end within quotes."""
    if isinstance(file.reader, CsvReader):
        start = lead + span[: line_end(span[:LEAD_BYTES]) or line_end(span)]
        with suppress(Malformed, ValueError):  # which the reader will explain
            cutter, reading = (
                Cutter(io.BytesIO(start), file.reader._encoding),
                Reading(file.place.name),
            )
            if header := HeaderReader(cutter, file.reader._dialect, reading, ()).read():
                return header.syntax.record_end(span)
    return line_end(span)


def _log_in(split: dict[str, Any]) -> Log:
    seen = Fingerprint(**{name: split[name] for name in split.keys() & _OF_THE_FILE})
    if "length" in split:
        return Log(seen, **dissoc(split, *_OF_THE_FILE))
    is_done = "taken" not in split
    return Log(seen, None, taken=split.get("taken"), has_records=is_done, is_done=is_done)


def _split(log: Log) -> dict[str, Any]:
    facts = asdict(log)
    split: dict[str, Any] = valfilter(lambda fact: fact is not None, facts.pop("seen") | facts)
    return split


def _splits(logs: dict[str, Log]) -> dict[str, dict[str, Any] | None]:
    return {address: _split(log) for address, log in logs.items()}
