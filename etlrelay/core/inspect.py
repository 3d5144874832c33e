"""Questions about a plan and about the parts inside its parts, answered before it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from etlrelay.core.contracts import Wanted
from etlrelay.core.lift import lift, lift_step
from etlrelay.core.plan import Node, Plan, Role, optimise


class Side(ABC):
    """A sink that is fed from the side of a chain."""

    _plan: Plan

    @abstractmethod
    def _open(self, run: Any) -> object:
        """Start it, so that even a run that sends it nothing replaces the last run's output."""


def inner_plans(node: Node) -> list[Plan]:
    """The sources, steps and sinks that `node` runs, apart from its side sinks."""
    inner = node.inner
    return [lift(p, as_written=True) for p in inner if p is not None and not isinstance(p, Side)]


def main_nodes(plan: Plan) -> Iterator[Node]:
    """The nodes of `plan` and those inside them, without going into side sinks."""
    for node in plan:
        yield node
        for inner in inner_plans(node):
            yield from main_nodes(inner)


def sides_of(plan: Plan) -> list[Side]:
    return [p for node in main_nodes(plan) for p in node.inner if isinstance(p, Side)]


def all_nodes(plan: Plan) -> Iterator[Node]:
    """Every node that a run of `plan` runs, those of side sinks too."""
    yield from main_nodes(plan)
    for side in {id(side): side for side in sides_of(plan)}.values():
        yield from all_nodes(side._plan)


def sinks_of(plan: Plan, leaving_out: type[Side] | tuple[()] = ()) -> Iterator[Node]:
    """Every sink that a run of `plan` writes to, at any depth, but for one kind of side."""
    for side in sides_of(plan):
        if not isinstance(side, leaving_out):
            yield from sinks_of(side._plan, leaving_out)
    yield from (node for node in main_nodes(plan) if node.role is Role.SINK)


def is_threaded(plan: Plan) -> bool:
    for node in plan:
        if (traits := node.traits).threaded or (
            traits.inner and any(map(is_threaded, inner_plans(node)))
        ):
            return True
    return False


def needs_of(step: object, later: Wanted) -> Wanted:
    """What `step` needs of its input, for a step of yours that runs it to pass on."""
    return optimise(lift_step(step, as_written=True), later)
