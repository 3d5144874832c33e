"""Looking at files again and again, while other programs write and move them."""

import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from etlrelay.core.run import Run
from etlrelay.storage.places import LocalPath, Place

T = TypeVar("T")

_TRIES, _PAUSE_SECONDS = 20, 0.02


class Unsteady(OSError):
    """A file was moved or emptied during a look, before any more of its rows went on."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is moved or rewritten each time that it is opened. Run again.")


@contextmanager
def unless_moved() -> Iterator[None]:
    """For the use of a file that was just listed. A broken link is no such file."""
    try:
        yield
    except FileNotFoundError as error:
        if error.filename is None or os.path.lexists(error.filename):
            raise
        raise Unsteady(error.filename) from error


def looking(
    run: Run, look: Callable[[], Generator[T, None, None]], every: float | None
) -> Iterator[T]:
    """What `look` gives: once, or for ever with a pause of `every` seconds."""
    tries = 0
    while True:
        try:
            with closing(look()) as found:
                for each in found:
                    tries = 0
                    yield each
        except Unsteady:
            if (tries := tries + 1) == _TRIES:
                raise
            run.really_sleep(_PAUSE_SECONDS * tries)
            continue
        if every is None:
            return
        tries = 0
        run.really_sleep(every)


def being_written(run: Run, seconds: float, places: list[Place]) -> set[Place]:
    """The local files that change within `seconds`. It waits only if one has just changed."""
    local = (place for place in places if seconds and isinstance(place, LocalPath))
    since = time.time_ns() - seconds * 1e9
    fresh = {place: stamp for place in local if (stamp := _stamp(place))[0] > since}
    if fresh:
        run.really_sleep(seconds)
    return {place for place, stamp in fresh.items() if _stamp(place) != stamp}


def _stamp(place: Place) -> tuple[int, ...]:
    try:
        found = os.stat(place.address)
    except FileNotFoundError:
        return (0,)
    return max(found.st_ctime_ns, found.st_mtime_ns), found.st_size
