"""Keeping the workers busy, and taking their outcomes in the source's order.

A split is read by what earlier ones have shown, such as their types, and those have not finished
when it starts. So it starts on a guess. Its outcome counts only if the guess proves right, and
otherwise it is read again. That makes the result the same as that of one process.
"""

import os
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from etlrelay.core.splits import Split, Splitting, Trail
from etlrelay.executors.tasks import Task, Tasks
from etlrelay.executors.work import Job, Outcome, Parcel, quietly, work
from etlrelay.runtime.remote import Raised

AHEAD_BYTES = 512 << 20  # of the outcomes that wait for their turn
_AHEAD_PER_WORKER = 4
_SMALL_PARCEL_BYTES = 64 << 10
_NOTHING: Any = object()


@dataclass(eq=False)
class _Entry:
    split: Split
    whole: "_Entry | None" = None  # that it was cut from
    basis: Any = _NOTHING  # what was known, or guessed, when it was started
    task: Task | None = None
    outcome: Outcome | Raised | None = None


class InOrder:
    def __init__(self, tasks: Tasks, job: Job, splitting: Splitting) -> None:
        self._tasks, self._splits = tasks, iter(splitting.splits)
        self._job = Parcel(os.urandom(16), tasks.pickled(job)) if tasks.is_remote else job
        self.known, self._guess = splitting.known, _NOTHING
        self._queue: list[_Entry] = []
        self._started = 0
        self._largest = AHEAD_BYTES // (2 * tasks.workers)  # of the latest outcomes

    @property
    def _room(self) -> int:
        most = _AHEAD_PER_WORKER * self._tasks.workers
        return max(2, min(most, AHEAD_BYTES // max(self._largest, 1)))

    def is_over(self) -> bool:
        self._list_more()
        return not self._queue

    def names(self) -> list[str | None]:
        """Of the splits that have started, and not succeeded."""
        return [e.split.name for e in self._queue if e.task or isinstance(e.outcome, Raised)]

    def poll(self) -> tuple[Split, Outcome | Raised] | None:
        """The next split and its outcome, if that is there. Then call `accept`."""
        while not self.is_over():
            self._look_at(0)
            head = self._queue[0]
            if not (isinstance(head.outcome, Outcome) and head.outcome.parts):
                break
            if head.outcome.trail.known != head.split.assumes(self.known):
                self.known = self._guess = head.outcome.trail.known
            del self._queue[0]
        at = 1
        while at < min(self._room, len(self._queue)):
            self._look_at(at)
            at += 1
        if not self._queue or (head := self._queue[0]).outcome is None:
            return None
        return head.split, head.outcome

    def accept(self, trail: Trail) -> None:
        """The split that `poll` gave has ended, and left `trail`."""
        outcome = self._queue.pop(0).outcome
        assert isinstance(outcome, Outcome)
        self._largest = max(outcome.size, self._largest * 3 // 4)
        if trail.known != self.known:
            self.known = self._guess = trail.known

    def _list_more(self) -> None:
        self._queue += map(_Entry, islice(self._splits, max(self._room - len(self._queue), 0)))
        if self._guess is _NOTHING and self._queue:
            first = self._queue[0].split
            self._guess = quietly(lambda run: first.foresee(run, self.known), self.known)

    def _look_at(self, at: int) -> None:
        """Start the entry, or start it again, or take its outcome."""
        entry, basis = self._queue[at], self._guess if at else self.known
        if entry.basis is not basis:
            old, assumes = entry.basis, entry.split.assumes
            if old is _NOTHING or assumes(old) != assumes(basis):
                self._forget(entry)
                self._start(entry, basis)
            entry.basis = basis
        if entry.task is not None and entry.task.future.done():
            entry.outcome, entry.task = entry.task.result(), None
            if entry.outcome is None:
                self._start(entry, basis, in_full=True)
            elif isinstance(entry.outcome, Outcome) and entry.outcome.parts:
                self._queue[at + 1 : at + 1] = (_Entry(p, entry) for p in entry.outcome.parts)
                for later in self._queue[2 * _AHEAD_PER_WORKER * self._tasks.workers :]:
                    if not (isinstance(later.outcome, Outcome) and later.outcome.parts):
                        self._forget(later)

    def _start(self, entry: _Entry, basis: Any, *, in_full: bool = False) -> None:
        job, known = self._job, entry.split.assumes(basis)
        if entry.split.stays:
            entry.outcome = Outcome(Trail(known), is_too_large=True)
            return
        self._started += 1
        if isinstance(job, Parcel) and len(job.data or b"") > _SMALL_PARCEL_BYTES:
            is_needed = in_full or self._started <= self._tasks.workers
            job = job if is_needed else replace(job, data=None)
        entry.task = self._tasks.submit(work, job, entry.split, known)

    def _forget(self, entry: _Entry) -> None:
        if entry.task is not None:
            self._tasks.give_up(entry.task)
        if isinstance(entry.outcome, Outcome) and entry.outcome.parts:
            for part in (each for each in self._queue if each.whole is entry):
                self._forget(part)
            self._queue[:] = (each for each in self._queue if each.whole is not entry)
        entry.basis, entry.task, entry.outcome = _NOTHING, None, None
