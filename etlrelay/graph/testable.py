"""Running a graph with its edges replaced."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic

from more_itertools import consume
from toolz import valmap

from etlrelay.core.errors import did_you_mean
from etlrelay.core.functions import sink, source, stage
from etlrelay.core.inspect import sides_of
from etlrelay.core.operator import BaseSink, BaseSource, chain_of
from etlrelay.graph.data import Ctx, DataCatalog
from etlrelay.graph.errors import PipelineValidationError
from etlrelay.graph.execute import Execution
from etlrelay.graph.side_sinks import SideCapture
from etlrelay.graph.step import Step, Validator
from etlrelay.runtime.copies import snapshot


@dataclass(frozen=True)
class TestRunResult(Generic[Ctx]):
    """The catalog of a test run, and by key, what its write steps were given.

    With `mock_side_sinks`, `side_written` has the items of each side sink, by its description.
    """

    __test__ = False  # not a test class, whatever pytest makes of the name

    catalog: DataCatalog
    written: dict[str, Any]
    side_written: dict[str, list[Any]] = field(default_factory=dict)


def require_edges(
    steps: Sequence[Step], seeds: Mapping[str, object], reads: Mapping[str, Any] | None
) -> Mapping[str, Any]:
    edges = [*seeds, *(step.output or "" for step in steps if step.kind == "read")]
    if unknown := [key for key in reads or () if key not in edges]:
        raise PipelineValidationError(
            f"reads= names {unknown[0]!r}, which is neither a read step's output nor a seed."
            + did_you_mean(unknown[0], edges)
        )
    return reads or {}


class TestableGraph(Generic[Ctx]):
    __test__ = False

    def __init__(
        self,
        steps: Sequence[Step],
        seeds: Mapping[str, Validator | None],
        reads: Mapping[str, Any],
        mock_writes: bool,
        mock_side_sinks: bool,
    ) -> None:
        self._steps, self._seeds, self._mock_writes = steps, seeds, mock_writes
        self._mock_side_sinks = mock_side_sinks
        # As lists, or a second run would find them empty.
        self._reads = {k: list(v) if isinstance(v, Iterator) else v for k, v in reads.items()}

    def run(self, ctx: Ctx, *, parallel: bool | int = False) -> TestRunResult[Ctx]:
        """Run the graph. A read step that `reads` does not name runs for real."""
        written: dict[str, Any] = {}
        steps = [self._mocked(step, written) for step in self._steps]
        catalog = DataCatalog({k: value for k, value in self._reads.items() if k in self._seeds})
        execution = Execution(steps, self._seeds, ctx, catalog)
        if not self._mock_side_sinks:
            execution.run(parallel)
            return TestRunResult(catalog, written)
        sides = SideCapture()
        sides.context.run(execution.run, parallel)
        catalog.update(valmap(sides.guarded, catalog.snapshot()))
        return TestRunResult(catalog, written, sides.written)

    def _mocked(self, step: Step, written: dict[str, Any]) -> Step:
        if step.kind == "write" and self._mock_writes:
            before_sink = step._action.__plan__()[:-1] if isinstance(step._action, BaseSink) else ()
            if self._mock_side_sinks and sides_of(before_sink):
                capture = stage(_capture_and_pass_on, written, step.inputs[0])
                return replace(step, _action=capture | chain_of(before_sink) | sink(consume))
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


def _capture_and_pass_on(items: Iterable[Any], written: dict[str, Any], key: str) -> Iterator[Any]:
    written[key] = list(items)
    yield from map(snapshot, written[key])
