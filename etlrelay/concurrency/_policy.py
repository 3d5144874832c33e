"""When an op may be called, and called again."""

import random
import threading
import time
from dataclasses import dataclass

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 10.0
# Calls do not all take as long to arrive, so an exact spacing would overrun a server's window.
_RATE_MARGIN = 1.03

_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


class RateLimit:
    """Spaces calls evenly. A turn is taken when it comes, not booked, so late ones never bunch."""

    def __init__(self, per_second: float) -> None:
        self._interval = _RATE_MARGIN / per_second
        self._next_turn = 0.0
        self._lock = threading.Lock()

    def delay(self) -> float:
        """Take a turn and return 0, or return the seconds to wait before asking again."""
        with self._lock:
            now = time.monotonic()
            if now < self._next_turn:
                return self._next_turn - now
            self._next_turn = now + self._interval
            return 0


@dataclass(frozen=True)
class Retry:
    times: int
    on: tuple[type[Exception], ...]

    def backoff(self, error: BaseException, attempt: int) -> float | None:
        """Seconds to wait after failed attempt number `attempt` (from 0), or None to give up."""
        if attempt >= self.times or not isinstance(error, self.on):
            return None
        longest = min(_FIRST_BACKOFF_SECONDS * 2 ** min(attempt, 16), _LONGEST_BACKOFF_SECONDS)
        return _jitter.uniform(longest / 2, longest)
