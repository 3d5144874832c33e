"""Locks that the system lets go of when a process dies, which tell a live run from a dead one.

Where there are none, as on Windows, every run counts as alive.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

if sys.platform != "win32":
    with suppress(ImportError):
        import fcntl

_HAS_LOCKS = "fcntl" in globals()
_READERS_PATIENCE = 1.0


def _flock(descriptor: int, *, shared: bool = False, wait: bool = False) -> bool | None:
    """True if the lock was taken, False if another holds it, and None if there are no locks."""
    if not _HAS_LOCKS:
        return None
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


@dataclass
class _LockedFile:
    descriptor: int | None
    names: dict[str, None] = field(default_factory=dict)


class _LockFiles:
    """This process's empty, locked files. Those on one disk are links that share a descriptor."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._mutex = threading.RLock()
        self._by_name: dict[str, _LockedFile] = {}
        self._by_device: dict[int, _LockedFile] = {}

    def take(self, path: str) -> bool:
        """Make a file at `path` that shows this process to be alive. False if one is there."""
        device = os.stat(os.path.dirname(path)).st_dev
        with self._mutex:
            try:
                file = self._link(device, path) or self._create(path)
            except FileExistsError:
                return False
            file.names[path] = None
            self._by_name[path] = self._by_device[device] = file
            return True

    def _link(self, device: int, path: str) -> _LockedFile | None:
        file = self._by_device.get(device)
        if file is None or file.descriptor is None or not file.names:
            return None
        with suppress(OSError):  # not every disk has links, and none has them without end
            os.link(next(reversed(file.names)), path)
            if _is_at(file.descriptor, path):
                return file
            os.unlink(path)
        return None

    def _create(self, path: str) -> _LockedFile:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        is_locked = _flock(descriptor, wait=True)
        if is_locked and _is_at(descriptor, path):
            return _LockedFile(descriptor)
        os.close(descriptor)
        # Until it was locked it looked dead, so another run may have removed it.
        return self._create(path) if is_locked else _LockedFile(None)

    def release(self, path: str) -> None:
        with self._mutex:
            if (file := self._by_name.pop(path, None)) is None:
                return
            del file.names[path]
            with suppress(OSError):
                os.unlink(path)
            if not file.names and file.descriptor is not None:
                os.close(file.descriptor)


lock_files = _LockFiles()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock_files.forget)


@contextmanager
def if_dead(path: str) -> Iterator[bool]:
    """Whether the process that made the lock file `path` has died. If so, the file goes after."""
    try:
        descriptor = os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    except OSError:
        yield False
        return
    try:
        is_dead = bool(_flock(descriptor)) and _is_at(descriptor, path)
        yield is_dead
        if is_dead:
            os.unlink(path)
    finally:
        os.close(descriptor)


@contextmanager
def folder_lock(path: str, *, shared: bool) -> Iterator[None]:
    """Keep commits to a folder apart. A reader shares the lock, and waits only briefly for it."""
    with ExitStack() as stack:
        with suppress(OSError):  # it is missing, or this system cannot open a folder
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _READERS_PATIENCE
            while (taken := _flock(descriptor, shared=shared, wait=not shared)) is False:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.005)
            if taken:  # closing would not do, if a child has been forked meanwhile
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield
