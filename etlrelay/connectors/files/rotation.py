"""Telling which of the files that are there now continue the logs that were read before.

A log only grows, so its file is one that still starts with the bytes that were seen of it. Since
two files may start alike, it must also have the log's inode, or be a copy that rotation made.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, BinaryIO

from toolz import groupby

from etlrelay.connectors.files.identity import (
    Copies,
    Fingerprint,
    Seen,
    checksum_of,
    if_meant,
    is_within,
)
from etlrelay.connectors.files.listing import File, unrotated
from etlrelay.connectors.files.watching import Unsteady, unless_moved
from etlrelay.storage.streams import decompressed, seekable


@dataclass(frozen=True)
class Log:
    """A file as it was last seen, and how far it has been taken."""

    seen: Fingerprint  # with a checksum of the ends of its first `length` bytes, unpacked
    length: int | None  # None if it was not read as a log, and `seen` is of the whole file
    offset: int = 0  # the records before this byte are taken
    lines: int = 0  # before `offset`
    taken: dict[str, Any] | None = None  # of the records from there on
    has_records: bool = False  # before `offset`
    is_done: bool = False  # no whole record is left within `length`
    was_live: bool = False  # it has had a name that rotation did not give it


class Look(Seen):
    """A file that may be a log's, as it is now. One that is not `listed` lies beside a log."""

    def __init__(self, file: File, *, listed: bool = True) -> None:
        super().__init__(file)
        self.is_listed, self.name = listed, file.place.name
        self.written = int(self.outside.version) if self.is_local else 0
        self._checksums: dict[int, str] = {}

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        place = self.file.place
        with ExitStack() as stack:
            with unless_moved():
                raw = stack.enter_context(place.open())
            if self.is_local and Seen(self.file).lasting_inode != self.lasting_inode:
                raise Unsteady(self.name)
            with seekable(decompressed(raw, place.codec, place.name)) as stream:
                yield stream

    @cached_property
    def length(self) -> int:
        if self.file.place.codec is None:
            return self.outside.size
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)

    def checksum(self, length: int) -> str:
        if length not in self._checksums:
            with self.open() as stream:
                if stream.seek(0, os.SEEK_END) < length:
                    raise Unsteady(self.name)
                stream.seek(0)
                self._checksums[length] = checksum_of(stream, length, only_ends=True)
        return self._checksums[length]

    def starts_with(self, log: Log) -> bool:
        if self.is_untouched_since(log.seen):
            return True
        if log.length is not None:
            return log.length <= self.length and self.checksum(log.length) == log.seen.checksum
        if self.has_bytes_of(log.seen):
            return True
        with self.open() as stream:
            start = checksum_of(stream, log.seen.size, only_ends=not self.is_local)
        return start == log.seen.checksum

    def is_start_of(self, other: "Look") -> bool:
        length = self.length
        return length <= other.length and self.checksum(length) == other.checksum(length)

    def ends_a_line(self) -> bool:
        with self.open() as stream:
            stream.seek(max(self.length - 1, 0))
            return stream.read(1) in b"\r\n"


def is_rotated(address: str) -> bool:
    return unrotated(address) != address


def beside(logs: Mapping[str, Log], listed: Iterable[str]) -> Iterator[str]:
    """The local files that are not `listed`, and that rotation may have made of `logs`."""
    local = [(address, log) for address, log in logs.items() if log.seen.inode]
    known = set(listed)
    for folder, own in groupby(lambda each: os.path.dirname(each[0]), local).items():
        inodes = {log.seen.inode.partition(":")[0] for _, log in own}
        oldest = min(int(log.seen.version) for _, log in own)
        families = {_family(address) for address, _ in own}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in (each for each in entries if each.path not in known and each.is_file()):
                with unless_moved():
                    is_kin = _family(entry.path) in families and entry.stat().st_mtime_ns >= oldest
                if is_kin or str(entry.inode()) in inodes:
                    yield entry.path


def _family(address: str) -> str:
    return os.path.basename(unrotated(address))


class Rotation:
    """What has become of `logs`: `continued` has the old address for each new one."""

    def __init__(self, logs: Mapping[str, Log], looks: list[Look], copies: Copies) -> None:
        self._logs, self._copies = logs, copies
        self.looks = {look.address: look for look in looks}
        self._new, self._gone = dict(self.looks), dict(logs)
        self.continued: dict[str, str] = {}
        inodes = {look.lasting_inode: look for look in looks}
        for address, log in logs.items():
            look = inodes.get(log.seen.inode) if log.seen.inode else self.looks.get(address)
            if look is not None and look.address in self._new and look.starts_with(log):
                self._pair(look, address)
        self._kept = set(self.continued)
        for look in list(filter(self._is_being_made, self._new.values())):
            del self._new[look.address]
        self._find_copies()

    def new(self) -> list[Look]:
        """Those that continue no log. Of the unlisted, those that were a log since it was seen."""
        latest: dict[str, int] = {}
        for address, log in self._logs.items():
            if log.was_live and log.seen.inode:
                live = unrotated(address)
                latest[live] = max(latest.get(live, 0), int(log.seen.version))
        return [
            look
            for look in self._new.values()
            if look.is_listed or look.written > latest.get(unrotated(look.address), look.written)
        ]

    def gaps(self) -> Iterator[tuple[str, str]]:
        """The address of each log whose lines may be lost, with what has happened and a fix."""
        for address, log in self._gone.items():
            name, is_there = os.path.basename(address), address in self.looks
            if self._is_emptied(address):
                what = "no longer starts with the lines that were read, and no copy of it does"
            elif is_there and not is_rotated(address) and address not in self._kept:
                what = "is another file than it was, and the old one is not beside it"
            elif not log.is_done:
                what = "is gone, and was not read to its end"
            else:
                continue
            yield address, f"{what}. Put the old file in its folder, as {name}.1"
        for now, address in self.continued.items():
            look = self.looks[now]
            if now not in self._kept and self._is_emptied(address) and not look.ends_a_line():
                what = f"was emptied within a line. Move the rest of that to the end of {look.name}"
                yield address, what

    def _pair(self, look: Look, address: str) -> None:
        self.continued[look.address] = address
        del self._new[look.address], self._gone[address]

    def _is_emptied(self, address: str) -> bool:
        """For a log that its own file does not continue: True if that file is still there."""
        if (look := self.looks.get(address)) is None:
            return False
        inode = self._logs[address].seen.inode
        return look.lasting_inode == inode if inode else address in self._new

    def _is_being_made(self, look: Look) -> bool:
        """True for a copy whose original has yet to be emptied or removed."""
        if look.file.place.codec and (plain := self.looks.get(os.path.splitext(look.address)[0])):
            try:
                return look.is_start_of(plain)
            except Unsteady:
                raise
            except OSError:
                return True
        live = unrotated(look.address)
        return live in self._kept and look.is_start_of(self.looks[live])

    def _find_copies(self) -> None:
        kin = groupby(lambda look: _family(look.address), self._new.values())
        # The more that is known of a log, the fewer files can pass for it.
        for address, log in sorted(self._gone.items(), key=lambda each: _vagueness(each[1])):
            if log.is_done and not log.has_records and is_rotated(address):
                continue
            looks = sorted(kin.get(_family(address), ()), key=lambda look: look.written)
            for is_sure in (True,) if self._copies == "load" else (True, None):
                copies = (
                    look
                    for look in looks
                    if look.address in self._new and self._is_copy(look, address, log) is is_sure
                )
                copy = next((look for look in copies if look.starts_with(log)), None)
                if copy is not None and (is_sure or if_meant(copy, address, self._copies)):
                    self._pair(copy, address)
                    break

    def _is_copy(self, look: Look, address: str, log: Log) -> bool | None:
        """Whether `look` is the log, if it starts with the log's bytes. None if nothing tells."""
        was, now = PurePath(address), PurePath(look.address)
        if not is_within(*sorted((was.parent.parts, now.parent.parts), key=len)):
            return False
        if (look.outside.size, look.outside.version) == (log.seen.size, log.seen.version):
            return True
        if was.name == now.name:
            return None if log.seen.inode or was != now else True
        if not is_rotated(look.address):
            return False
        is_packed = look.file.place.codec is not None
        return (
            is_packed or not is_rotated(address) or not log.seen.inode or self._is_emptied(address)
        )


def _vagueness(log: Log) -> tuple[bool, int]:
    return log.is_done and not log.has_records, -(log.length or log.seen.size)
