"""The commit: named steps, in which all that can be undone comes before all that cannot."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol, Self

from etlrelay.core.contracts import Transaction
from etlrelay.core.errors import blaming
from etlrelay.core.plan import Node

Action = Callable[[], object]


class Step(StrEnum):
    CATCH_UP = "catch up"  # before the main sink's input ends, side sinks take what they were sent

    FLUSH = "flush"  # the input of side sinks ends
    FLUSH_REJECTS = "flush rejects"  # later, as the steps of other side sinks may still reject
    PREPARE = "prepare"
    CHECK = "check"  # that the decision can be saved
    RELEASE = "release"  # plain side sinks see the end of their input
    COMMIT_EARLY = "commit early"  # the sinks that could not recover after the decision
    DECIDE = "decide"  # positions, state and handles are saved together
    COMMIT = "commit"
    PUBLISH = "publish"  # the sinks whose commit hardly ever fails
    SETTLE = "settle"  # the handles are forgotten
    ACKNOWLEDGE = "acknowledge"  # what was given to `after_commit`

    HALT = "halt"  # side sinks stop writing
    ABORT = "abort"


_TO_SUCCEED = [step for step in Step if step not in (Step.CATCH_UP, Step.HALT, Step.ABORT)]


class SegmentId(str):
    """A checkpoint's random id and a segment's number. As text, it reads `9f0c...-3`."""

    checkpoint: str
    number: int

    def __new__(cls, checkpoint: str, number: int) -> Self:
        self = super().__new__(cls, f"{checkpoint}-{number}")
        self.checkpoint, self.number = checkpoint, number
        return self

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.checkpoint, self.number


# Set by a simulator. It is told a step's name, the segment and the sink's label, before each step.
watcher: ContextVar[Callable[[str, SegmentId | None, str], object] | None] = ContextVar(
    "watcher", default=None
)


def reach(step: str, segment: SegmentId | None, part: object = "") -> None:
    if (watch := watcher.get()) is not None:
        watch(str(step), segment, str(part))


@dataclass(slots=True)
class Tally:
    """How many items or rows a step has had, by which its rejects are numbered."""

    count: int = 0


class Member(Protocol):
    """What takes part in a commit."""

    @property
    def label(self) -> str: ...

    def steps(self) -> Mapping[Step, Action]: ...


class Ledger(Member, Protocol):
    """What the core knows of a checkpoint. It joins the commit of each segment."""

    is_final: bool  # no later segment, of this run or of another, goes on from this one
    is_satisfied: bool  # a step wants no more of the source
    rows: int  # that the source has given

    @property
    def segment(self) -> SegmentId: ...

    def folder(self) -> Path | None: ...

    def state(self, node: Node, place: tuple[int, ...], part: str) -> MutableMapping[Any, Any]: ...

    def tally(self, name: str) -> Tally: ...

    def declares(self, part: object) -> bool:
        """True if `part` is in the plan, and so is the same in every segment."""

    def enlist(self, enlisted: "Enlisted") -> Step | None:
        """Take its handle into the decision; or give the step at which it must commit instead."""


@dataclass
class Enlisted:
    """A sink's transaction. `call` runs a method on the thread that the transaction belongs to."""

    node: Node
    transaction: Transaction[Any]
    call: Callable[[Action], Any]
    commits_at: Step
    handle: Any = None
    may_abort: bool = True

    @property
    def label(self) -> str:
        return self.node.label

    def steps(self) -> Mapping[Step, Action]:
        return {Step.PREPARE: self._prepare, self.commits_at: self._commit, Step.ABORT: self._abort}

    def _prepare(self) -> None:
        with blaming(self.label, "while preparing to commit"):
            self.handle = self.call(self.transaction.prepare)

    def _commit(self) -> None:
        with blaming(self.label, "while committing"):
            self.call(self.transaction.commit)
        self.may_abort = False

    def _abort(self) -> None:
        if self.may_abort:
            self.call(self.transaction.abort)


@dataclass
class Once:
    """A member with one thing to do."""

    step: Step
    action: Action
    label: str = ""

    def steps(self) -> Mapping[Step, Action]:
        return {self.step: self.action}


class Commit:
    """What succeeds or fails together. Within a step, members go in the order that they joined."""

    def __init__(self, segment: SegmentId | None = None) -> None:
        self._segment = segment
        self._actions: defaultdict[Step, list[tuple[Member, Action]]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._actions)

    def join(self, member: Member) -> None:
        for step, action in member.steps().items():
            self._actions[step].append((member, action))

    def catch_up(self) -> None:
        for _, wait in self._actions.get(Step.CATCH_UP, ()) if self._actions else ():
            wait()

    def to_succeed(self) -> Iterator[Action]:
        """The actions of a successful ending, in order. During one, another member may join."""
        is_watched = watcher.get() is not None
        for step in _TO_SUCCEED:
            for member, action in self._actions.get(step, ()):
                if is_watched:
                    reach(step, self._segment, member.label)
                yield action

    def to_wind_up(self) -> Iterator[Action]:
        """The actions of every ending, which undo what was not committed."""
        yield from (action for _, action in self._actions[Step.HALT])
        yield from (action for _, action in reversed(self._actions[Step.ABORT]))
