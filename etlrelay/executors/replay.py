"""The driver's side of an outcome: its items and events, as if they had come about here."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from etlrelay.core.commit import Tally
from etlrelay.core.errors import blame, renumber, warn
from etlrelay.core.plan import Plan
from etlrelay.core.run import Run
from etlrelay.core.splits import Split
from etlrelay.executors.tasks import name_suspects
from etlrelay.executors.work import (
    Counted,
    Event,
    Job,
    Outcome,
    Rejected,
    Warned,
    entries,
    through_steps,
)


class Replay:
    """Serves one commit. It goes only as far as it is pulled, so that an early stop is exact."""

    def __init__(self, run: Run, plan: Plan, job: Callable[[], Job]) -> None:
        self._run, self._plan, self._job = run, plan, job
        self.before = Counter[int]()  # by stream, the items of earlier splits
        self._tallies: dict[str, Tally] = {}

    def items(self, split: Split, outcome: Outcome) -> Iterator[Any]:
        summary, counted = self._run.summary, 0
        log = self._worked_here(split, outcome) if outcome.is_too_large else entries(outcome.log)
        try:
            with closing(log):
                for read, entry in log:
                    if summary is not None and read != counted:
                        summary._count_read(read - counted)
                        counted = read
                    if isinstance(entry, Event):
                        self._apply_with_blame(entry)
                    else:
                        yield entry
            if summary is not None:
                summary._count_read(outcome.read - counted)
                summary._count_retry(outcome.retries)
            if outcome.raised is not None:
                if outcome.raised_at is not None:
                    renumber(outcome.raised.error, self.before[outcome.raised_at])
                raise outcome.raised.error
        except Exception as error:
            name_suspects(blame(error, self._plan[0].label, self.before[0]), [split.name])
            raise
        self.before.update(dict(enumerate(outcome.items)))
        for name, tally in outcome.tallies.items():
            self._tally(name).count += tally.count

    def _worked_here(self, split: Split, outcome: Outcome) -> Any:
        with closing(through_steps(self._job(), split, outcome, self._apply)) as items:
            for item in items:
                yield outcome.read, item

    def _tally(self, name: str) -> Tally:
        ledger = self._run.ledger
        return self._tallies.setdefault(name, Tally()) if ledger is None else ledger.tally(name)

    def _apply_with_blame(self, event: Event) -> None:
        try:
            self._apply(event)
        except Exception as error:
            if isinstance(event, Rejected):
                stream, at = event.at
                blame(error, self._plan[event.place[0]].label, (at or 0) + self.before[stream])
            raise

    def _apply(self, event: Event) -> None:
        if isinstance(event, Warned):
            return warn(event.message)
        assert isinstance(event, Counted | Rejected)
        rejects, run = self._job().rejects[event.rejects], self._run.seen_with(place=event.place)
        if isinstance(event, Counted):
            return rejects.count(run, event.rows)
        position = event.position + (self._tally(event.tally).count if event.tally else 0)
        error: Any = event.raised.error
        return rejects.send(
            run, event.item, error, step=event.step, position=position, rules=event.rules
        )
