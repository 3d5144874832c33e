"""Keeping one write step from overwriting another's work, as each is a run of its own."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from etlrelay.core.inspect import sinks_of
from etlrelay.core.operator import BaseSink, BaseSource
from etlrelay.core.plan import Node
from etlrelay.graph.errors import PipelineValidationError
from etlrelay.graph.step import Step


class Outputs:
    """The files, tables and `Collect`s that the write steps of one run replace."""

    def __init__(self) -> None:
        self._claims: dict[Hashable, tuple[str, list[Hashable]]] = {}

    def claim(self, step: Step, inputs: Sequence[Any]) -> None:
        """Refuse `step` if an earlier one has filled one of its sinks from elsewhere."""
        sinks: dict[Hashable, Node] = {}
        origins: dict[Hashable, list[Hashable]] = {}
        for sink, origin in _fed_by(step, inputs):
            if (target := sink.traits.replaces) is not None:
                sinks[target] = sink
                origins.setdefault(target, []).append(origin)
        for target, ours in origins.items():
            name, theirs = self._claims.setdefault(target, (step.name, ours))
            if theirs != ours:  # a stream that is only read again writes the same again
                raise PipelineValidationError(
                    f"{sinks[target].label} would lose what the step {name!r} puts there. "
                    "Give each write step its own output, and each branch its own Rejects."
                )


def _fed_by(step: Step, inputs: Sequence[Any]) -> Iterator[tuple[Node, Hashable]]:
    """Each sink that `step` fills, with the identity of all that is upstream of it."""
    for value in inputs:
        plan = value.__plan__() if isinstance(value, BaseSource) else ()
        root = () if plan else (id(value),)
        if isinstance(step._action, BaseSink):
            plan += step._action.__plan__()
        for end, node in enumerate(plan, 1):
            for sink in sinks_of((node,)):
                yield sink, (*root, *(id(each.part) for each in plan[:end]))
