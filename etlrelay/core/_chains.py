"""What `|` returns before a chain is complete: flat tuples of steps."""

from collections.abc import Iterable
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


@dataclass(frozen=True, repr=False)
class SourceChain(RunSource[Any]):
    source: BaseSource[Any]
    steps: Steps

    def __repr__(self) -> str:
        return expression(self.source, *self.steps)


@dataclass(frozen=True, repr=False)
class StepChain(RunStage[Any, Any]):
    steps: Steps

    def _plan(self, run: Run) -> Steps:
        return plan(self.steps, run)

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
