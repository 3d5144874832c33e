"""When an op may be called, for how long, and when it is called again."""

import os
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from etlrelay.core import clock
from etlrelay.core.describe import Described, describe, masked
from etlrelay.core.errors import info_log, require_amount, require_count, require_exceptions
from etlrelay.core.lift import require_function
from etlrelay.core.run import Run

T = TypeVar("T")

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 10.0
# Calls do not all take as long to arrive, so an exact spacing would overrun a server's window.
_RATE_MARGIN = 1.03

_jitter = random.SystemRandom()  # leaves the user's seeded generator alone

RetryOn = type[Exception] | tuple[type[Exception], ...] | Callable[[Any], object]
Backoff = Callable[[int, Any], float]


class RateLimit(Described):
    """At most `per_second` calls a second, among all the steps and runs of a process that have it.

    >>> from etlrelay import Pipe, source
    >>> limit = RateLimit(1000)
    >>> list(source([-1]) | Pipe(abs, rate=limit) | Pipe(str, rate=limit))
    ['1']
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = require_amount("per_second", per_second)
        # For each clock, so that a turn in virtual time never holds up a real one.
        self._next_turns: dict[object, float] = {}
        self._lock = threading.Lock()
        self._key = os.urandom(16)
        _made_here[self._key] = self

    def delay(self) -> float:
        """Take a turn and return 0, or return the seconds to wait before asking again.

        A turn is taken when it comes, and never booked, so that late calls do not bunch.
        """
        with self._lock:
            now, which = clock.monotonic(), clock.virtual()
            if now < (turn := self._next_turns.get(which, now)):
                return turn - now
            self._next_turns[which] = now + _RATE_MARGIN / self._per_second
            return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _limit_for, (self._key, self._per_second)


_made_here: WeakValueDictionary[bytes, RateLimit] = WeakValueDictionary()
_from_elsewhere: dict[bytes, RateLimit] = {}  # kept, since a worker's next job needs it too


def _limit_for(key: bytes, per_second: float) -> RateLimit:
    """However often a limit is copied or unpickled, a process has one of it."""
    return _made_here.get(key) or _from_elsewhere.setdefault(key, RateLimit(per_second))


class Fatal(BaseException):
    """Carries an error that is no fault of the item, which is neither retried nor rejected."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def doubling(attempt: int, _error: Exception) -> float:
    longest = min(_FIRST_BACKOFF_SECONDS * 2 ** min(attempt - 1, 16), _LONGEST_BACKOFF_SECONDS)
    return _jitter.uniform(longest / 2, longest)


def _require_retry_on(value: RetryOn) -> RetryOn:
    if isinstance(value, type) or not callable(value):
        return require_exceptions("retry_on", value)
    return require_function(value, "retry_on", "the exception", error=ValueError)


class Retry(Described):
    """When a call that failed is made again, with the options that `Pipe` has for that.

    >>> Retry(2, OSError, lambda attempt, error: attempt / 10).pause_after(2, OSError())
    0.2
    """

    def __init__(
        self, retries: int, retry_on: RetryOn = Exception, backoff: Backoff | None = None
    ) -> None:
        if backoff is not None:
            require_function(backoff, "backoff", "the attempt", "the exception", error=ValueError)
        self.retries = require_count("retries", retries, 0)
        self._on, self._backoff = _require_retry_on(retry_on), backoff or doubling

    def pause_after(self, attempt: int, error: Exception) -> float | None:
        """Seconds to wait after the failed `attempt` (from 1), or None to give up."""
        on = self._on
        if attempt > self.retries:
            return None
        if not (isinstance(error, on) if isinstance(on, tuple) else on(error)):
            return None
        what = f"the seconds from backoff={describe(self._backoff)}"
        return require_amount(what, self._backoff(attempt, error), allow_zero=True)

    def call(self, run: Run, function: Callable[[], T]) -> T:
        """The result of `function`, or its last error. The waits end if `run` stops."""
        attempt = 1
        while True:
            try:
                return function()
            except Exception as error:
                if (pause := self.pause_after(attempt, error)) is None:
                    raise
                _note_retry(run, describe(function), attempt, error, pause)
            run.sleep(pause)
            attempt += 1


def _note_retry(run: Run, call: str, attempt: int, error: Exception, pause: float) -> None:
    if run.summary is not None:
        run.summary._count_retry()
    elif run.journal is not None:
        run.journal.count_retry()
    if log := info_log():
        cause = masked(f"{type(error).__name__}: {error}")
        log(f"attempt {attempt} of {call} failed, and is repeated in {pause:.2f} s: {cause}")


@dataclass(frozen=True)
class Policy:
    """The rules for the calls of the op `name`, on threads and on a loop alike."""

    name: str
    retry: Retry
    timeout: float | None
    rate: RateLimit | None = None

    @property
    def has_rules(self) -> bool:
        return bool(self.retry.retries or self.timeout or self.rate)

    def pause_after(self, run: Run, position: int, attempt: int, error: Exception) -> float | None:
        try:
            pause = self.retry.pause_after(attempt, error)
        except Exception as fault:
            raise Fatal(fault) from None
        if pause is not None:
            _note_retry(run, f"{self.name} on item {position}", attempt, error, pause)
        return pause

    def too_slow(self) -> TimeoutError:
        return TimeoutError(f"{self.name} took more than its timeout of {self.timeout:g} s")
