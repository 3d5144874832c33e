"""What `|` returns before a chain is complete: flat tuples of steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from etlrelay.core._base import (
    BaseSink,
    BaseSource,
    BaseStep,
    Operand,
    RunSink,
    RunSource,
    RunStage,
)
from etlrelay.core._run import Run

Steps = tuple[BaseStep[Any, Any], ...]


def expression(first: Operand, *rest: Operand) -> str:
    return " | ".join([repr(first), *(part._label() for part in rest)])


def plan(steps: Iterable[BaseStep[Any, Any]], run: Run) -> Steps:
    return tuple(part for step in steps for part in step._plan(run))


def branches_of(parts: Iterable[Operand]) -> tuple[BaseSink[Any], ...]:
    return tuple(branch for part in parts for branch in part._branches())


def sinks_of(parts: Iterable[Operand]) -> Iterator[BaseSink[Any]]:
    """The sinks among `parts`, and their side sinks at any depth."""
    for part in parts:
        for steps, sink in map(split_sink, part._branches()):
            yield from sinks_of((*steps, sink))
        if isinstance(part, BaseSink):
            yield part


@dataclass(frozen=True, repr=False)
class SourceChain(RunSource[Any]):
    source: BaseSource[Any]
    steps: Steps

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        return branches_of((self.source, *self.steps))

    def __repr__(self) -> str:
        return expression(self.source, *self.steps)


@dataclass(frozen=True, repr=False)
class StepChain(RunStage[Any, Any]):
    steps: Steps

    def _plan(self, run: Run) -> Steps:
        return plan(self.steps, run)

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        return branches_of(self.steps)

    def __repr__(self) -> str:
        return expression(*self.steps)


@dataclass(frozen=True, repr=False)
class SinkChain(RunSink[Any]):
    steps: Steps
    sink: BaseSink[Any]

    def __repr__(self) -> str:
        return expression(*self.steps, self.sink)


def split_source(source: BaseSource[Any]) -> tuple[BaseSource[Any], Steps]:
    return (source.source, source.steps) if isinstance(source, SourceChain) else (source, ())


def split_step(step: BaseStep[Any, Any]) -> Steps:
    return step.steps if isinstance(step, StepChain) else (step,)


def split_sink(sink: BaseSink[Any]) -> tuple[Steps, BaseSink[Any]]:
    return (sink.steps, sink.sink) if isinstance(sink, SinkChain) else ((), sink)
