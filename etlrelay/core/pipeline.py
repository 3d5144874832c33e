"""`Pipeline`: a chain that is complete."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Self

from more_itertools import flatten

from etlrelay.core.describe import describe
from etlrelay.core.diagram import Drawable, chain_diagram
from etlrelay.core.execute import Execution
from etlrelay.core.lift import expression, lift_sink, lift_source, lift_step
from etlrelay.core.plan import Plan
from etlrelay.core.protocols import Processor, Sink, Source, Stage
from etlrelay.core.summary import Summary


class Segmenter(ABC):
    """What the core knows of a `Checkpoint`."""

    @abstractmethod
    def _drain(self, run: Execution, plan: Plan) -> None:
        """Move every item, in segments that each commit."""


class Pipeline(Drawable):
    """A source, steps and a sink, ready to run any number of times.

    >>> from etlrelay import sink, source
    >>> show = sink(lambda items: print(list(items)))
    >>> Pipeline(source([-1, 2]), [abs], show) == source([-1, 2]) | abs | show
    True
    >>> Pipeline(source([-1, 2]), [abs], show).run()
    [1, 2]
    """

    def __init__(
        self,
        source: Source[Any],
        processors: Sequence[Processor[Any, Any] | Stage[Any, Any] | Callable[[Any], Any]],
        sink: Sink[Any],
    ) -> None:
        self._plan = (*lift_source(source), *flatten(map(lift_step, processors)), *lift_sink(sink))

    @classmethod
    def _of(cls, plan: Plan) -> Self:
        pipeline = cls.__new__(cls)
        pipeline._plan = plan
        return pipeline

    def run(self, *, checkpoint: Segmenter | None = None, summary: Summary | None = None) -> None:
        """Move every item from the source to the sink, on the calling thread.

        A `checkpoint` commits as it goes, and resumes. A `summary` is filled with the counts.
        """
        with _summing(run := Execution(), summary), run:
            self._drain(run, checkpoint)

    async def arun(
        self, *, checkpoint: Segmenter | None = None, summary: Summary | None = None
    ) -> None:
        """Run without blocking the caller's event loop. Async steps run on that loop."""
        from etlrelay.core.aio import RunThread

        with _summing(run := Execution(), summary):
            await RunThread(run._scope, partial(self._drain, run, checkpoint)).result()

    def _drain(self, run: Execution, checkpoint: Segmenter | None) -> None:
        if checkpoint is None:
            run._drain(self._plan)
        elif isinstance(checkpoint, Segmenter):
            checkpoint._drain(run, self._plan)
        else:
            raise TypeError(f"checkpoint must be Checkpoint(path), not {describe(checkpoint)}")

    def to_mermaid(self, direction: str = "TD") -> str:
        """A Mermaid flowchart of the pipeline and its side sinks."""
        return chain_diagram(self._plan, direction)

    def __repr__(self) -> str:
        return expression(self._plan)

    def __eq__(self, other: object) -> bool:
        return self._plan == other._plan if isinstance(other, Pipeline) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._plan)


def _summing(run: Execution, summary: Summary | None) -> AbstractContextManager[None]:
    if not isinstance(summary, Summary | None):
        raise TypeError(f"summary must be Summary(), not {describe(summary)}")
    run._scope.summary = summary
    return nullcontext() if summary is None else summary._filling()
