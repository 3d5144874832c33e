"""The clock of our own timers, which a test can swap for one that skips every wait."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from etlrelay.core.errors import require_amount

# How often a wait for an item looks whether another thread has moved virtual time.
_GLANCE_SECONDS = 0.005


class VirtualClock:
    """Stands still, except that each wait moves it on at once. `elapsed` is how far it has got."""

    def __init__(self) -> None:
        self.elapsed = 0.0
        # Whole numbers, so that sums of halves and quarters are exact.
        self._monotonic, self._wall = int(time.monotonic()), int(time.time())
        self._lock = threading.Lock()

    def monotonic(self) -> float:
        return self._monotonic + self.elapsed

    def advance(self, seconds: float) -> None:
        """Let `seconds` pass."""
        require_amount("seconds", seconds, allow_zero=True)
        with self._lock:
            self.elapsed += seconds


# A run's threads and tasks inherit it, and no others do.
_virtual: ContextVar[VirtualClock | None] = ContextVar("clock", default=None)
virtual = _virtual.get


@contextmanager
def virtual_time() -> Iterator[VirtualClock]:
    """Runs in this block do not really wait for their timers.

    Waits on several threads add up. A step of your own reads the clock with `ext.monotonic()`.

    >>> from etlrelay import Sleep
    >>> with virtual_time() as clock:
    ...     list(Sleep(3600).stream("ab")), clock.elapsed
    (['a', 'b'], 7200.0)
    """
    token = _virtual.set(clock := VirtualClock())
    try:
        yield clock
    finally:
        _virtual.reset(token)


def monotonic() -> float:
    """`time.monotonic()`, or what stands for it in virtual time."""
    return time.monotonic() if (clock := virtual()) is None else clock.monotonic()


def wall() -> float:
    """`time.time()`, or what stands for it in virtual time."""
    return time.time() if (clock := virtual()) is None else clock._wall + clock.elapsed


def really(seconds: float) -> float:
    """How long to really wait, for `seconds` to have passed."""
    if (clock := virtual()) is None:
        return seconds
    clock.advance(max(seconds, 0))
    return 0


def waits_until(deadline: float) -> Iterator[float]:
    """The real timeouts, one after another, of a wait for an item that ends at `deadline`.

    Virtual time cannot skip such a wait, since the item may be on its way. If none comes, and
    nothing moves the clock, the wait lasts as long as it really would.
    """
    clock, started = virtual(), time.monotonic()
    while (left := deadline - monotonic()) > 0:
        if clock is None:
            yield left
        elif time.monotonic() - started < left:
            yield _GLANCE_SECONDS
        else:
            clock.advance(left)
