"""`GraphPipeline`: a checked graph that can run, and draw itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, Generic

from more_itertools import unique_everseen

from etlrelay.core.errors import did_you_mean
from etlrelay.core.pipeline import Drawable, flowchart, quote
from etlrelay.graph.data import Ctx, DataCatalog
from etlrelay.graph.errors import PipelineValidationError
from etlrelay.graph.execute import Execution
from etlrelay.graph.step import Step, Validator
from etlrelay.graph.testable import TestableGraph, TestRunResult, require_edges


class GraphPipeline(Drawable, Generic[Ctx]):
    """What `PipelineBuilder.build` returns."""

    def __init__(self, steps: tuple[Step, ...], seeds: Mapping[str, Validator | None]) -> None:
        self._steps, self._seeds = steps, seeds

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps in running order, each with `name`, `kind`, `inputs` and `output`."""
        return self._steps

    def run(
        self,
        ctx: Ctx,
        catalog: Mapping[str, Any] | None = None,
        target: str | None = None,
        *,
        parallel: bool | int = False,
        executor: Executor | None = None,
    ) -> DataCatalog:
        """Run every step, or only those that `target` needs, and return the catalog.

        A `DataCatalog` is filled in place; any other mapping is copied into a new one.

        `parallel=True` uses up to 32 threads. An error does not wait for the steps that are
        running. A one-shot iterator with two consumers is an error.
        """
        catalog = catalog if isinstance(catalog, DataCatalog) else DataCatalog(catalog)
        steps, seeds = self._needed_for(target)
        Execution(steps, seeds, ctx, catalog).run(parallel, executor)
        return catalog

    def to_testable(
        self,
        reads: Mapping[str, Any] | None = None,
        mock_writes: bool = True,
        target: str | None = None,
        *,
        mock_side_sinks: bool = False,
    ) -> TestableGraph[Ctx]:
        """This graph with `reads` in place of those read steps and seeds, and writes captured.

        With `mock_side_sinks`, what `Tee` and `Rejects` would write is captured too.

        That holds in the pipelines that your functions run too, except on a thread or a process
        that you start yourself. Where the real read is a source, its test data is made one.
        """
        steps, seeds = self._needed_for(target)
        reads = require_edges(self._steps, self._seeds, reads)
        return TestableGraph(steps, seeds, reads, mock_writes, mock_side_sinks)

    def to_mermaid(self, direction: str = "TD", target: str | None = None) -> str:
        """A Mermaid flowchart of the steps, or of those that `target` needs."""
        return flowchart(direction, _diagram(self._needed_for(target)[0]))

    def __repr__(self) -> str:
        return f"<GraphPipeline of {len(self._steps)} steps>"

    def _needed_for(
        self, target: str | None
    ) -> tuple[tuple[Step, ...], Mapping[str, Validator | None]]:
        if target is None:
            return self._steps, self._seeds
        keys = [*self._seeds, *(step.output for step in self._steps if step.output is not None)]
        if target not in keys:
            raise PipelineValidationError(
                f"no step produces the target {target!r}.{did_you_mean(target, keys)}"
            )
        needed = {target}
        for step in reversed(self._steps):
            if step.output in needed:
                needed.update(step.inputs)
        seeds = {key: check for key, check in self._seeds.items() if key in needed}
        return tuple(step for step in self._steps if step.output in needed), seeds


def _diagram(steps: tuple[Step, ...]) -> Iterator[str]:
    producers = {step.output: f"n{index}" for index, step in enumerate(steps)}
    consumed = dict.fromkeys(key for step in steps for key in step.inputs)
    seeds = {key: f"seed{n}" for n, key in enumerate(k for k in consumed if k not in producers)}
    left = (key for key in producers if key is not None and key not in consumed)
    outs = {key: f"out{n}" for n, key in enumerate(left)}
    for index, step in enumerate(steps):
        yield f"n{index}[{quote(step.name)}]:::{step.kind}"
    for key, node in (seeds | outs).items():
        yield f"{node}([{quote(key)}]):::data"
    for index, step in enumerate(steps):
        for key in unique_everseen(step.inputs):
            start = f"{seeds[key]} -->" if key in seeds else f"{producers[key]} -->|{quote(key)}|"
            yield f"{start} n{index}"
    for key, node in outs.items():
        yield f"{producers[key]} --> {node}"


def make_pipeline_fixture(
    graph: GraphPipeline[Ctx],
    ctx: Ctx | Callable[[], Ctx],
    reads: Mapping[str, Any] | None = None,
    mock_writes: bool = True,
    target: str | None = None,
    *,
    mock_side_sinks: bool = False,
) -> Any:
    """A pytest fixture whose value is the `TestRunResult` of `graph.to_testable(...)`."""
    import pytest

    testable = graph.to_testable(reads, mock_writes, target, mock_side_sinks=mock_side_sinks)

    @pytest.fixture
    def pipeline_result() -> TestRunResult[Ctx]:
        return testable.run(ctx() if callable(ctx) else ctx)

    return pipeline_result
