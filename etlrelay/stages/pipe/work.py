"""What the workers of one `Pipe` share in one run."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.rejects import Rejects
from etlrelay.runtime.retry import Fatal, Policy
from etlrelay.stages.pipe.reports import Failed, Rejected, Reports

Entry = tuple[int, Any]  # an item, after its position

# Items in flight for each worker: enough that workers rarely wait for one another.
_WINDOW_PER_WORKER = 4
# How far one generator may run ahead of the consumer.
YIELD_BACKLOG = 16


class AfterYield(BaseException):
    """Carries a generator's error past the retries, which would repeat what it has passed on."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass
class Work:
    run: Run
    concurrency: int
    policy: Policy
    rejects: Rejects | None
    reports: Reports
    fallback: Callable[[Any, Exception], Any] | None = None
    # Items from this position on are no longer wanted.
    cutoff: int = sys.maxsize
    # If calls must not overlap: the one for each position that has timed out, and still runs.
    overdue: dict[int, Future[Any]] | None = None

    @property
    def window(self) -> int:
        return _WINDOW_PER_WORKER * self.concurrency

    def original(self, item: Any) -> Any:
        """What a retry starts from, and a reject records: the item before the op changed it."""
        is_needed = self.rejects or self.fallback or self.policy.retry.retries
        return snapshot(item) if is_needed else None

    def pause_after(self, position: int, attempt: int, error: Exception) -> float | None:
        if position >= self.cutoff:
            return None
        return self.policy.pause_after(self.run, position, attempt, error)

    def substitute(self, position: int, original: Any, error: Exception | AfterYield) -> Any:
        if self.fallback is None or position >= self.cutoff:
            raise error
        return self.fallback(
            snapshot(original), error.error if isinstance(error, AfterYield) else error
        )

    def give_up(self, position: int, original: Any, error: BaseException) -> None:
        if position >= self.cutoff:
            return
        if isinstance(error, AfterYield):
            error = error.error
        if self.rejects is not None and isinstance(error, self.rejects._on):
            self.reports.put(Rejected(position, original, error))
        else:
            self.cutoff = min(self.cutoff, position)
            self.reports.put(Failed(position, error.error if isinstance(error, Fatal) else error))


class Workers(ABC):
    @abstractmethod
    def submit(self, entry: Entry) -> None:
        """Queue one item. Called by one thread at a time."""

    @abstractmethod
    def close(self) -> None:
        """Drop queued work and end the workers."""
