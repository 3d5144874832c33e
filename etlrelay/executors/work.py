"""A worker's side: one split through the steps, with a log of all that the driver must do."""

import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from etlrelay.core.commit import Tally
from etlrelay.core.contracts import EVERYTHING, Declaring, InRun, Traits, Wanted
from etlrelay.core.describe import Shown, describe
from etlrelay.core.errors import diverting_warnings
from etlrelay.core.kinds import is_batch, rows_in
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.run import Run
from etlrelay.core.splits import Split, Trail
from etlrelay.core.stream import Stream
from etlrelay.executors.tasks import is_given_up, unpickled
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.rejects import Rejects
from etlrelay.runtime.remote import Raised

# A split that gives more is run by the driver itself, which need not hold its items.
MOST_LOG_BYTES = 256 << 20
_BYTES_PER_ENTRY = 64
_JOBS_KEPT = 2

_jobs: dict[bytes, "Job"] = {}
_loading = threading.Lock()


@dataclass
class Job:
    """What is the same for all the splits of a run."""

    source: str  # its label
    steps: Plan
    updates: bool  # the run has an upsert
    rejects: Sequence[Rejects]


@dataclass
class Parcel:
    """A pickled job. A worker keeps the latest, so a large one need not go with each task."""

    key: bytes
    data: bytes | None


class Event:
    """What a step asked of the run."""


@dataclass
class Warned(Event):
    message: str


@dataclass
class Counted(Event):
    rejects: int
    place: tuple[int, ...]
    rows: int


@dataclass
class Rejected(Event):
    rejects: int
    place: tuple[int, ...]
    item: Any
    raised: Raised
    step: str
    position: int
    rules: Sequence[str]
    tally: str | None  # by which `position` was counted
    at: tuple[int, int | None]  # the stream that feeds its sender, and the item that it was at


@dataclass
class Outcome:
    """What came of a split. Its counts start at 0, and the driver adds those of earlier splits."""

    trail: Trail
    parts: Sequence[Split] = ()  # if it was only cut
    is_too_large: bool = False
    # Each item or event, with how many rows had been read by then.
    log: list[Any] = field(default_factory=list)
    size: int = 0
    read: int = 0
    retries: int = 0
    items: list[int] = field(default_factory=list)  # of the source and of each stage
    tallies: dict[str, Tally] = field(default_factory=dict)
    raised: Raised | None = None
    raised_at: int | None = None  # the stream by whose items its note counts, if one of these


class FarRejects(Rejects):
    """Stands for the driver's, whose sink need not pickle."""

    def __init__(self, number: int, label: str, on: Any, share: float | None) -> None:
        self.number, self._label, self._on, self._share, self._plan = number, label, on, share, ()

    def __repr__(self) -> str:
        return self._label


class _Journal:
    """Takes the place of the run's side sinks, counts and summary."""

    def __init__(self, job: Job, outcome: Outcome, emit: Callable[[Event], object]) -> None:
        self._job, self._outcome, self._emit = job, outcome, emit
        self.streams: list[Stream] = []

    def tally(self, name: str) -> Tally:
        return self._outcome.tallies.setdefault(name, Tally())

    def count_retry(self) -> None:
        self._outcome.retries += 1

    def count(self, rejects: object, run: Run, rows: int) -> None:
        self._emit(Counted(self._number(rejects, run), run.place, rows))

    def reject(self, rejects: object, run: Run, item: Any, error: Exception, *rest: Any) -> None:
        step, position, rules = rest
        name, index = run.tally_name(), run.place[0]
        tally = name if name in self._outcome.tallies else None
        stream = sum(node.role is Role.STAGE for node in self._job.steps[: max(index - 1, 0)])
        at = self.streams[stream].position
        at = at if index else 0 if at is None else at + 1
        number = self._number(rejects, run)
        raised = Raised(error)
        self._emit(
            Rejected(number, run.place, item, raised, step, position, rules, tally, (stream, at))
        )

    def _number(self, rejects: object, run: Run) -> int:
        if isinstance(rejects, FarRejects):
            return rejects.number
        for number, each in enumerate(self._job.rejects):
            if each is rejects:
                return number
        raise self.refusal()

    def refusal(self) -> Exception:
        return TypeError(
            "a step asked for a sink, a side sink or after_commit in a worker, where nothing "
            "commits. Put Prefetch(1) before that step, so that the driver runs it."
        )


class _Reading(InRun, Shown):
    def __init__(self, label: str, split: Split, trail: Trail) -> None:
        self._label, self._split, self._trail = label, split, trail

    def __repr__(self) -> str:
        return self._label

    def read_in(self, run: Run, wanted: Wanted) -> Iterable[Any]:
        return self._split.read(run, self._trail)


class _Upsert(Declaring):
    def traits(self) -> Traits:
        return Traits(updates=True)


class _GivenUp(BaseException):
    """Unwinds a split whose log is too large, or no longer wanted."""


def through_steps(
    job: Job, split: Split, outcome: Outcome, emit: Callable[[Event], object]
) -> Generator[Any, None, None]:
    """The items that the steps make of `split`. The rest goes into `outcome`, an error too."""
    plan = (Node(Role.SOURCE, _Reading(job.source, split, outcome.trail)), *job.steps)
    journal, is_unwanted = _Journal(job, outcome, emit), is_given_up.get()

    def count(item: Any) -> Any:
        if is_unwanted():
            raise _GivenUp
        outcome.read += rows_in(item)
        return item

    whole = Run(plan + (Node(Role.SINK, _Upsert()),) * job.updates)
    try:
        with whole.seen_with(journal=journal) as run:
            last = run.link(plan, EVERYTHING)
            run.on_close(last.shut)
            journal.streams = last.chain()
            journal.streams[0].tap(count, at_start=True)
            yield from last
    except Exception as error:
        failed = next(filter(None, (each.counted_by for each in journal.streams)), None)
        outcome.raised = Raised(error)
        outcome.raised_at = None if failed is None else journal.streams.index(failed)
    outcome.items = [0 if s.position is None else s.position + 1 for s in journal.streams]


def work(job: Job | Parcel, split: Split, known: Any) -> Outcome | None:
    """One task. None asks for the whole parcel."""
    pack = _pickled if isinstance(job, Parcel) else _copied
    if (opened := _opened(job) if isinstance(job, Parcel) else job) is None:
        return None
    outcome, is_unwanted = Outcome(Trail(known)), is_given_up.get()

    def log(entry: Any) -> None:
        packed, size = pack(outcome.read, entry)
        outcome.log.append(packed)
        outcome.size += size + _BYTES_PER_ENTRY
        if outcome.size > MOST_LOG_BYTES or is_unwanted():
            raise _GivenUp

    trail = Trail(known)
    if parts := quietly(lambda run: split.cut(run, trail), ()):
        return Outcome(trail, parts)
    try:
        with (
            diverting_warnings(lambda message: log(Warned(message))),
            closing(through_steps(opened, split, outcome, log)) as items,
        ):
            for item in items:
                log(item)
    except _GivenUp:
        return Outcome(Trail(known), is_too_large=True)
    return outcome


def quietly(look: Callable[[Run], Any], otherwise: Any) -> Any:
    """A look at a split. What is wrong with it is told when it is read, in its turn."""
    with suppress(Exception), diverting_warnings(lambda message: None), Run() as run:
        return look(run)
    return otherwise


def entries(log: list[Any]) -> Generator[tuple[int, Any], None, None]:
    log.reverse()
    while log:
        yield pickle.loads(entry) if type(entry := log.pop()) is bytes else entry


def _copied(read: int, entry: Any) -> tuple[Any, int]:
    """A step may reuse an object once it has passed it on."""
    if is_batch(entry):
        return (read, entry), entry.table.nbytes
    size = getattr(entry, "nbytes", None)
    if not isinstance(size, int):
        values = entry.values() if type(entry) is dict else ()
        size = sys.getsizeof(entry) + sum(map(sys.getsizeof, values))
    return (read, copy(entry) if isinstance(entry, Event) else snapshot(entry)), size


def _pickled(read: int, entry: Any) -> tuple[bytes, int]:
    try:
        data = pickle.dumps((read, entry), pickle.HIGHEST_PROTOCOL)
    except Exception:
        try:  # a class from a notebook goes back as it came
            data = sys.modules.get("cloudpickle", pickle).dumps((read, entry))
        except Exception as error:
            item = entry.item if isinstance(entry, Rejected) else entry
            raise TypeError(
                f"{describe(type(item))} items cannot be sent back from a worker: {error}. Make "
                "them plain data first, or pass executor=ThreadPoolExecutor()."
            ) from error
    return data, len(data)


def _opened(parcel: Parcel) -> Job | None:
    with _loading:
        if parcel.key not in _jobs:
            if parcel.data is None:
                return None
            if len(_jobs) >= _JOBS_KEPT:
                del _jobs[next(iter(_jobs))]
            _jobs[parcel.key] = unpickled(parcel.data)
        job = _jobs[parcel.key] = _jobs.pop(parcel.key)  # the latest used stands last
        return job
