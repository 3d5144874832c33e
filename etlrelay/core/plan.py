"""A chain as plain data, and the pass that optimises it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from typing import Any

from etlrelay.core.contracts import (
    EVERYTHING,
    NO_TRAITS,
    Declaring,
    InRun,
    Traits,
    Wanted,
    overrides,
    still_holds,
)
from etlrelay.core.describe import describe


class Role(Enum):
    """Each with its protocol's method, the form of that which takes the run, and its lifter."""

    SINK = "write", "begin", "sink"
    STAGE = "stream", "stream_in", "stage"
    PROCESSOR = "process", "bind", "step"
    SOURCE = "read", "read_in", "source"

    def __init__(self, method: str, hook: str, lifter: str) -> None:
        self.method, self.hook, self.lifter = method, hook, lifter


_COUNTED = Wanted(counted=True)


@dataclass(slots=True)  # never changed, but a frozen one takes four times as long to make
class Node:
    """One `part` of a chain: an object with the method of its `role`."""

    role: Role
    part: Any
    inherited: bool = False  # an override's `super()` call, which must not reach the override
    per_segment: bool = False

    def __hash__(self) -> int:
        return hash(self.role.method)

    @property
    def label(self) -> str:
        """How it reads in a chain, a note or a diagram."""
        return f"PerSegment({describe(self.part)})" if self.per_segment else describe(self.part)

    def __str__(self) -> str:
        return self.label

    @property
    def uses_hook(self) -> bool:
        """True if a run calls the method that takes the run, and not the protocol's."""
        return isinstance(self.part, InRun) and (
            self.inherited or not overrides(self.part, self.role.method)
        )

    @property
    def traits(self) -> Traits:
        if not isinstance(self.part, Declaring):
            return NO_TRAITS
        traits = self.part.traits()
        # An override cancels what the parent promised, and keeps what it warned of.
        if not (traits.stateless or traits.stateful or traits.parallel) or self._holds("traits"):
            return traits
        return replace(traits, stateless=False, stateful=False, parallel=False)

    @property
    def inner(self) -> Sequence[object]:
        return self.part.traits().inner if isinstance(self.part, Declaring) else ()

    def needs(self, later: Wanted) -> Wanted:
        if isinstance(self.part, Declaring) and self._holds("needs"):
            wanted = self.part.needs(later)
        else:  # nothing is known of it, and a stage may count its items
            wanted = _COUNTED if self.role is Role.STAGE else EVERYTHING
        return replace(wanted, counted=True) if later.counted and not wanted.counted else wanted

    def _holds(self, promise: str) -> bool:
        return still_holds(self.part, promise, (self.role.method, self.role.hook))


Plan = tuple[Node, ...]


class Operand(ABC):
    """Anything that carries the `|` operator."""

    # Without these, `frame | step` is computed element by element and returns a frame.
    __array_ufunc__ = None
    __pandas_priority__ = 10_000

    @abstractmethod
    def __plan__(self) -> Plan:
        """The nodes that it stands for."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def optimise(plan: Plan, later: Wanted = EVERYTHING) -> Wanted:
    """What `plan`'s steps and sink need of its source, or of its input."""
    after_source = (node for node in reversed(plan) if node.role is not Role.SOURCE)
    return reduce(lambda wanted, node: node.needs(wanted), after_source, later)
