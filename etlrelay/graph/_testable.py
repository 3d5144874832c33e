"""Running a graph with its edges replaced."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from etlrelay.core._base import BaseSource
from etlrelay.core._errors import did_you_mean
from etlrelay.core._lift import source
from etlrelay.graph._data import Ctx, DataCatalog
from etlrelay.graph._errors import PipelineValidationError
from etlrelay.graph._pipeline import GraphPipeline
from etlrelay.graph._step import Step


@dataclass(frozen=True)
class TestRunResult(Generic[Ctx]):
    """The catalog of a test run, and by key, what its write steps were given."""

    __test__ = False  # not a test class, whatever pytest makes of the name

    catalog: DataCatalog
    written: dict[str, Any]


class TestableGraph(Generic[Ctx]):
    __test__ = False

    def __init__(
        self,
        graph: GraphPipeline[Ctx],
        reads: dict[str, Any],
        mock_writes: bool,
        target: str | None,
    ) -> None:
        edges = [*graph._seeds, *(s.output or "" for s in graph.steps if s.kind == "read")]
        for key in reads.keys() - edges:
            raise PipelineValidationError(
                f"reads= names {key!r}, which is neither a read step's output nor a seed."
                + did_you_mean(key, edges)
            )
        graph._needed_for(target)
        self._graph = graph
        # As lists, or a second run would find them empty.
        self._reads = {k: list(v) if isinstance(v, Iterator) else v for k, v in reads.items()}
        self._mock_writes, self._target = mock_writes, target

    def run(self, ctx: Ctx) -> TestRunResult[Ctx]:
        """Run the graph. A read step that `reads` does not name runs for real."""
        written: dict[str, Any] = {}
        seeds = self._graph._seeds
        graph = GraphPipeline[Ctx](
            tuple(self._mocked(s, written) for s in self._graph.steps), seeds
        )
        given = {key: value for key, value in self._reads.items() if key in seeds}
        return TestRunResult(graph.run(ctx, given, self._target), written)

    def _mocked(self, step: Step, written: dict[str, Any]) -> Step:
        if step.kind == "write" and self._mock_writes:
            return replace(step, _action=partial(_capture, written, step.inputs))
        if step.output is None or step.output not in self._reads:
            return step
        value = self._reads[step.output]
        if isinstance(step._action, BaseSource):
            value = source(value)
        validator = step._validator and replace(step._validator, phase="read")
        return replace(step, _action=lambda ctx: value, _validator=validator)


def _capture(written: dict[str, Any], keys: tuple[str, ...], ctx: object, *values: Any) -> None:
    for key, value in zip(keys, values, strict=True):
        # A lazy stream is read, so that its steps are tested too.
        written[key] = list(value) if isinstance(value, BaseSource | Iterator) else value


def make_pipeline_fixture(
    graph: GraphPipeline[Ctx],
    ctx: Ctx | Callable[[], Ctx],
    reads: Mapping[str, Any] | None = None,
    mock_writes: bool = True,
    target: str | None = None,
) -> Any:
    """A pytest fixture whose value is the `TestRunResult` of `graph.to_testable(...)`."""
    import pytest

    testable = graph.to_testable(reads, mock_writes, target)

    @pytest.fixture
    def pipeline_result() -> TestRunResult[Ctx]:
        return testable.run(ctx() if callable(ctx) else ctx)

    return pipeline_result
