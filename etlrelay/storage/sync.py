"""Making what was written outlive a power cut."""

import os
from contextlib import suppress
from pathlib import Path

Pathlike = str | os.PathLike[str]


def sync(*paths: Pathlike) -> None:
    """Put files' bytes on the disk, and the names that folders have gained or lost."""
    for path in paths:
        if not os.path.isdir(path):
            _flush(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
            continue
        with suppress(OSError):  # not every system can sync a folder
            _flush(path, os.O_RDONLY)


def _flush(path: Pathlike, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(top: Pathlike) -> None:
    """`sync` a folder and all that is in it."""
    for folder, _, names in os.walk(top, topdown=False):
        sync(*(Path(folder, name) for name in names), folder)
