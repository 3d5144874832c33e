"""What the workers of one `Pipe` share in one run."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.rejects import Rejects
from etlrelay.runtime.retry import Fatal, Policy
from etlrelay.stages.pipe.reports import Failed, Rejected, Reports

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
    # Items from this position on are no longer wanted.
    cutoff: int = sys.maxsize

    def original(self, item: Any) -> Any:
        """What a retry starts from, and a reject records: the item before the op changed it."""
        return snapshot(item) if self.rejects or self.policy.retry.retries else None

    def pause_after(self, position: int, attempt: int, error: Exception) -> float | None:
        return self.policy.pause_after(attempt, error) if position < self.cutoff else None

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
    def submit(self, entry: tuple[int, Any]) -> None:
        """Queue one item with its position. Called on the reader's thread."""

    @abstractmethod
    def close(self) -> None:
        """Drop queued work and end the workers."""
