"""`Pipeline`, and the rules of the `|` operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from etlrelay.core._base import BaseSink, BaseSource
from etlrelay.core._chains import (
    SinkChain,
    SourceChain,
    StepChain,
    expression,
    split_sink,
    split_source,
    split_step,
)
from etlrelay.core._diagram import Drawable, chain_diagram
from etlrelay.core._execute import drain
from etlrelay.core._protocols import Processor, Sink, Source, Stage
from etlrelay.core._run import Run
from etlrelay.core._wrappers import as_sink, as_source, as_step, lift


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
        self._source, before = split_source(as_source(source))
        after, self._sink = split_sink(as_sink(sink))
        between = (part for step in processors for part in split_step(as_step(step)))
        self._steps = (*before, *between, *after)

    def run(self) -> None:
        """Move every item from the source to the sink, on the calling thread."""
        with Run() as run:
            drain(self._source, self._steps, self._sink, run)

    async def arun(self) -> None:
        """Run without blocking the caller's event loop. Async steps run on that loop."""
        from etlrelay.core._aio import RunThread

        await RunThread(partial(drain, self._source, self._steps, self._sink)).result()

    def to_mermaid(self, direction: str = "TD") -> str:
        """A Mermaid flowchart of the pipeline and its side sinks."""
        return chain_diagram(self._parts(), direction)

    def _parts(self) -> tuple[Any, ...]:
        return (self._source, *self._steps, self._sink)

    def __repr__(self) -> str:
        return expression(*self._parts())

    def __eq__(self, other: object) -> bool:
        return self._parts() == other._parts() if isinstance(other, Pipeline) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._parts())


def compose(left_operand: object, right_operand: object) -> object:
    left, right = lift(left_operand), lift(right_operand)
    if isinstance(left, BaseSink):
        raise TypeError(
            f"nothing can follow the sink {left!r}. To write and carry on, use Tee(sink)."
        )
    if isinstance(right, BaseSource):
        raise TypeError(f"the source {right!r} can only stand first in a chain.")
    if isinstance(left, BaseSource):
        if isinstance(right, BaseSink):
            return Pipeline(left, (), right)
        source, steps = split_source(left)
        return SourceChain(source, steps + split_step(right))
    if isinstance(right, BaseSink):
        steps, sink = split_sink(right)
        return SinkChain(split_step(left) + steps, sink)
    return StepChain(split_step(left) + split_step(right))
