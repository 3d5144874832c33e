"""Two-phase commit: all that can be undone comes before all that cannot."""

import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

from etlrelay.core.contracts import Transaction
from etlrelay.core.errors import blaming
from etlrelay.core.plan import Node

Action = Callable[[], object]

# Set by a simulator. It is told a step's name, the segment and the sink's label, before each step.
watcher: ContextVar[Callable[[str, "SegmentId | None", str], object] | None] = ContextVar(
    "watcher", default=None
)


def reach(step: str, segment: "SegmentId | None", label: str = "") -> None:
    if (watch := watcher.get()) is not None:
        watch(step, segment, label)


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


@dataclass
class Enlisted:
    """A sink's transaction. `call` runs a function on the thread that it belongs to."""

    node: Node
    transaction: Transaction[Any]
    call: Callable[[Action], Any] = operator.call
    handle: Any = None
    may_abort: bool = True

    def prepare(self) -> None:
        with blaming(self.node.label, "while preparing to commit"):
            self.handle = self.call(self.transaction.prepare)

    def commit(self) -> None:
        with blaming(self.node.label, "while committing"):
            self.call(self.transaction.commit)
        self.may_abort = False

    def abort(self) -> None:
        self.call(self.transaction.abort)


class Segment(Protocol):
    """A checkpoint's part in a commit."""

    @property
    def name(self) -> SegmentId: ...

    def folder(self) -> Path | None: ...

    def can_recover(self, sink: Node) -> bool: ...

    def decide(self, prepared: list[Enlisted]) -> None:
        """Record for good that `prepared` are to be committed, and clear their `may_abort`."""


class Commit:
    """The sinks that commit together, and what must happen around that."""

    def __init__(self, segment: Segment | None = None) -> None:
        self.segment = segment
        self.catch_ups: list[Action] = []  # each waits for a side sink to take what it was sent
        self.flushes: list[Action] = []  # each ends the input of a side sink's steps
        self.late_flushes: list[Action] = []  # for rejects, to which those steps may still send
        self.enlisted: list[Enlisted] = []
        self.releases: list[Action] = []  # each lets a plain side sink see the end of its input
        self.afterwards: list[Action] = []
        self.settlings: list[Action] = []  # each waits for a side sink to stop writing

    def catch_up(self) -> None:
        for wait in self.catch_ups:
            wait()

    def to_succeed(self) -> Iterator[Action]:
        """The actions of a successful ending, in order. One may add to those that follow it."""

        def each_of(step: str, enlisted: list[Enlisted], method: str) -> Iterator[Action]:
            for each in enlisted:
                reach(step, name, each.node.label)
                yield getattr(each, method)

        name = self.segment and self.segment.name
        reach("flush", name)
        yield from chain(self.flushes, self.late_flushes)
        yield from each_of("prepare", self.enlisted, "prepare")
        reach("release", name)
        yield from self.releases
        ordered = sorted(self.enlisted, key=lambda each: each.node.traits.commits_last)
        segment = self.segment
        if segment is not None:
            early = [each for each in ordered if not segment.can_recover(each.node)]
            yield from each_of("commit early", early, "commit")
            ordered = [each for each in ordered if segment.can_recover(each.node)]
            reach("decide", name)
            yield partial(segment.decide, ordered)
        yield from each_of("commit", ordered, "commit")
        reach("settle", name)
        yield from self.afterwards

    def to_wind_up(self) -> Iterator[Action]:
        """The actions of every ending, which undo what was not committed."""
        yield from self.settlings
        yield from (each.abort for each in reversed(self.enlisted) if each.may_abort)
