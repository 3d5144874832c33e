"""Running a graph with its edges replaced."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from etlrelay.core._errors import did_you_mean
from etlrelay.core._functions import source
from etlrelay.core._operator import BaseSource
from etlrelay.graph._data import Ctx, DataCatalog
from etlrelay.graph._errors import PipelineValidationError
from etlrelay.graph._execute import Execution
from etlrelay.graph._step import Step, Validator


@dataclass(frozen=True)
class TestRunResult(Generic[Ctx]):
    """The catalog of a test run, and by key, what its write steps were given."""

    __test__ = False  # not a test class, whatever pytest makes of the name

    catalog: DataCatalog
    written: dict[str, Any]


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
    ) -> None:
        self._steps, self._seeds, self._mock_writes = steps, seeds, mock_writes
        # As lists, or a second run would find them empty.
        self._reads = {k: list(v) if isinstance(v, Iterator) else v for k, v in reads.items()}

    def run(self, ctx: Ctx) -> TestRunResult[Ctx]:
        """Run the graph. A read step that `reads` does not name runs for real."""
        written: dict[str, Any] = {}
        steps = [self._mocked(step, written) for step in self._steps]
        catalog = DataCatalog({k: value for k, value in self._reads.items() if k in self._seeds})
        Execution(steps, self._seeds, ctx, catalog).sequentially()
        return TestRunResult(catalog, written)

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
