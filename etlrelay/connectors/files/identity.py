"""Telling which of the files that are there now are those that a checkpoint has read.

A file is known by what it is, and not by its path: it may have been moved, touched or restored,
and another may have its old name, or the same bytes.
"""

import ctypes
import os
import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import PurePath
from typing import Any, BinaryIO, Literal

from etlrelay.connectors.files.listing import File, keys_of
from etlrelay.connectors.files.watching import unless_moved
from etlrelay.storage.archives import Member
from etlrelay.storage.places import LocalPath, Place

Copies = Literal["load", "skip"] | None

# Of a log, or of a file in a store, only so much of each end is read for its checksum.
_END_BYTES = 128 << 10
# From Linux's statx(2).
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80


@dataclass(frozen=True)
class Fingerprint:
    size: int
    version: str  # the time of the last write; in a store, its ETag if there is one
    checksum: str | None = None
    # On a local disk only: what stays through a rename, and what no change can leave as it was.
    inode: str | None = None
    ctime: int | None = None


class Seen:
    """A listed `file`, as it is now. Its bytes are read only if they have to be."""

    def __init__(self, file: File) -> None:
        self.file, self.address = file, file.place.address
        self._member = member = file.place if isinstance(file.place, Member) else None
        place = file.place if member is None else member.archive
        self.is_local, self.may_be_a_copy = isinstance(place, LocalPath), True
        self.lasting_inode: str | None = None  # which stays through a write, too
        if not self.is_local:
            size, _, version = (member or place).version().partition(":")
            self.outside = Fingerprint(int(size), version)
            return
        with unless_moved():
            found = os.stat(place.address)
        within = "" if member is None else f"/{member.path}"
        born, inode = _birth(place.address, found), None
        if found.st_ino:  # the number of a deleted file's inode is soon used again
            inode = f"{found.st_ino}:{born or found.st_mtime_ns}{within}"
            self.lasting_inode = f"{found.st_ino}:{born or ''}{within}"
        length = found.st_size if member is None else member.size
        self.outside = Fingerprint(length, str(found.st_mtime_ns), None, inode, found.st_ctime_ns)
        self.may_be_a_copy = born is None or born > found.st_mtime_ns

    @cached_property
    def fingerprint(self) -> Fingerprint:
        if self._member is not None:
            return replace(self.outside, checksum=self._member.checksum)
        with unless_moved(), self.file.place.open() as stream:
            checksum = checksum_of(stream, self.outside.size, only_ends=not self.is_local)
        return replace(self.outside, checksum=checksum)

    def is_untouched_since(self, old: Fingerprint) -> bool:
        now = self.outside
        is_one_file = old.inode in (now.inode, self.lasting_inode)
        return is_one_file and (old.size, old.version, old.ctime) == (
            now.size,
            now.version,
            now.ctime,
        )

    def has_bytes_of(self, old: Fingerprint) -> bool:
        if old.size != self.outside.size:
            return False
        if old.checksum is not None and old.checksum != self.fingerprint.checksum:
            return False
        is_whole = self.is_local or old.size <= 2 * _END_BYTES
        return old.version == self.outside.version or (old.checksum is not None and is_whole)

    def is_still(self, old: Fingerprint) -> bool:
        return self.is_untouched_since(old) or self.has_bytes_of(old)


def checksum_of(stream: BinaryIO, size: int, *, only_ends: bool) -> str:
    """Of the first `size` bytes of `stream`, which stands at its start."""
    checksum, left = 0, size
    while block := stream.read(min(left, _END_BYTES)):
        checksum, left = zlib.crc32(block, checksum), left - len(block)
        if only_ends and left > _END_BYTES and stream.seekable():
            stream.seek(size - (left := _END_BYTES))
    return f"{checksum:08x}"


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def _birth(path: str, found: os.stat_result) -> int | None:
    """When the file was made, in nanoseconds. On Linux, `os.stat` does not say."""
    if _statx() is None:
        return int(getattr(found, "st_birthtime", 0) * 10**9) or None
    facts = ctypes.create_string_buffer(_STATX_SIZE)
    failed = _statx()(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, facts)
    if failed or not struct.unpack_from("I", facts)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", facts, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) or None


def changed(place: Place, old_address: str, *, reloads: bool = False) -> ValueError:
    if reloads:
        return ValueError(f"{place.name} has changed while it was being read. Run again.")
    was = "" if old_address == place.address else f", which was {old_address},"
    return ValueError(
        f"{place.name}{was} has changed since it was read, so its rows may not be those that were "
        "loaded. Copy its new rows to a file with a new name, and restore this one, or remove it "
        "if it was read to its end; or delete the checkpoint to start over. For a file that is "
        "overwritten, pass changed='reload', and for a log, changed='append'."
    )


def recognised(
    files: Iterable[Seen], read: Mapping[str, Fingerprint], copies: Copies, *, may_change: bool
) -> dict[str, str]:
    """For the address of each of `files` that was `read` before, the address that it had then."""
    matching = _Matching(files, read)
    matching.pair(
        lambda address, old: (address, old.inode),
        lambda seen: [(seen.address, seen.outside.inode)],
        lambda seen, _, old: seen.is_still(old),
    )
    # Before the paths alone, as an equal file may have come in the place of one that has moved.
    matching.pair(
        lambda _, old: old.inode,
        lambda seen: filter(None, [seen.outside.inode]),
        lambda seen, _, old: seen.has_bytes_of(old),
    )
    matching.pair(
        lambda address, _: address,
        lambda seen: [seen.address],
        lambda seen, _, old: seen.has_bytes_of(old),
    )
    matching.pair_copies(lambda seen, address, old: _is_moved(seen, address, old) is True)
    if copies != "load":
        matching.pair_copies(
            lambda seen, address, old: (
                _is_moved(seen, address, old) is None and if_meant(seen, address, copies)
            )
        )
    inodes = {old.inode: address for address, old in matching.gone.items() if old.inode}
    for seen in () if may_change else matching.new.values():
        if seen.address in matching.gone:
            raise changed(seen.file.place, seen.address)
        if seen.outside.inode in inodes:
            raise changed(seen.file.place, inodes[seen.outside.inode])
    return matching.pairs


_Test = Callable[[Seen, str, Fingerprint], bool]


class _Matching:
    """Pairs off the files that seem `new` with those that seem `gone`, one to one."""

    def __init__(self, files: Iterable[Seen], read: Mapping[str, Fingerprint]) -> None:
        self.new, self.gone = {seen.address: seen for seen in files}, dict(read)
        self.pairs: dict[str, str] = {}

    def pair(
        self,
        key: Callable[[str, Fingerprint], Hashable],
        keys: Callable[[Seen], Iterable[Hashable]],
        test: _Test,
    ) -> None:
        """Pair those that share a key and pass `test`."""
        index: defaultdict[Hashable, dict[str, Fingerprint]] = defaultdict(dict)
        for address, old in self.gone.items() if self.new else ():
            index[key(address, old)][address] = old
        for seen in list(self.new.values()):
            for alike in (index[each] for each in keys(seen) if each in index):
                was = next((at for at, old in alike.items() if test(seen, at, old)), None)
                if was is not None:
                    self.pairs[seen.address] = was
                    del self.new[seen.address], self.gone[was], alike[was]
                    break

    def pair_copies(self, test: _Test) -> None:
        """Pair those that seem to have the same bytes, and pass `test`."""
        sizes = {old.size for old in self.gone.values()}

        def contents(seen: Seen) -> Iterator[Hashable]:
            if seen.outside.size in sizes:
                yield seen.outside.size, seen.fingerprint.checksum
                yield seen.outside.size, seen.outside.version

        self.pair(lambda _, old: (old.size, old.checksum or old.version), contents, test)


def _is_moved(seen: Seen, address: str, old: Fingerprint) -> bool | None:
    """Whether `seen` is the file that was at `address`, moved by a copy. None if nothing tells."""
    was, now = PurePath(address), PurePath(seen.address)
    is_filed = was.name == now.name and is_within(*sorted((was.parts, now.parts), key=len))
    has_its_version = old.version == seen.outside.version
    if seen.is_local and has_its_version and old.inode is None:  # which format 1 did not save
        return True
    if seen.is_local and not (is_filed or (has_its_version and seen.may_be_a_copy)):
        return False
    keys = keys_of(seen.address)
    if any(keys.get(name, text) != text for name, text in keys_of(address).items()):
        return False
    is_sure = has_its_version and seen.may_be_a_copy if seen.is_local else seen.has_bytes_of(old)
    return (is_filed and is_sure) or None


def is_within(shorter: tuple[str, ...], longer: tuple[str, ...]) -> bool:
    """True if `longer` only has folders put in.

    >>> is_within(("in", "k=1", "a.csv"), ("in", "done", "k=1", "a.csv"))
    True
    """
    rest = iter(longer)
    return all(part in rest for part in shorter)


def if_meant(seen: Seen, address: str, copies: Copies) -> bool:
    if copies is None:
        raise ValueError(
            f"{seen.file.place.name} seems to have the same bytes as {address} had when it was "
            "read, and nothing tells whether it is that file or a new one. Pass copies='skip' if "
            "files are moved or replaced by copying them, or copies='load' if equal ones may come."
        )
    return True
