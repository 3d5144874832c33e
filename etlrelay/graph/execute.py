"""Running the steps of a graph, one by one or in parallel."""

from collections import Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Executor
from queue import SimpleQueue
from typing import Any

from etlrelay.core.errors import did_you_mean, require_count
from etlrelay.core.functions import source
from etlrelay.core.operator import BaseSource
from etlrelay.graph.errors import PipelineValidationError
from etlrelay.graph.order import Schedule
from etlrelay.graph.outputs import Outputs
from etlrelay.graph.step import Step, Validator
from etlrelay.runtime.remote import Raised, capacity, guarded
from etlrelay.stages.pipe.step import Pipe

Job = tuple[int, Step, object, list[Any]]

_DEFAULT_WIDTH = 32


def _work(job: Job) -> tuple[int, Any]:
    index, step, ctx, inputs = job
    return index, guarded(step._call, ctx, inputs)


class Execution:
    """One run. Only the calling thread touches the catalog."""

    def __init__(
        self,
        steps: Sequence[Step],
        seeds: Mapping[str, Validator | None],
        ctx: object,
        catalog: MutableMapping[str, Any],
    ) -> None:
        self._steps, self._ctx, self._catalog = steps, ctx, catalog
        self._consumers = Counter(key for step in steps for key in step.inputs)
        self._unchecked = {key: check for key, check in seeds.items() if check is not None}
        self._checked: dict[str, Any] = {}
        self._outputs = Outputs()
        for key in seeds:
            if key not in catalog:
                raise PipelineValidationError(
                    f"the seed {key!r} is not in the catalog.{did_you_mean(key, catalog)} "
                    f"Pass catalog=DataCatalog({{{key!r}: ...}})."
                )
            self._require_shareable(key, catalog[key])
        for key in self._unchecked.keys() - self._consumers.keys():
            if not isinstance(catalog[key], BaseSource | Iterator):  # nothing will read a stream
                self._unchecked[key](catalog[key])

    def run(self, parallel: bool | int, executor: Executor | None = None) -> None:
        if not isinstance(parallel, bool):
            require_count("parallel", parallel)
        if executor is None and not parallel:
            self._sequentially()
        else:
            # No wider than the executor, where a queued step could start after a failure.
            width = capacity(executor, _DEFAULT_WIDTH) if isinstance(parallel, bool) else parallel
            self._in_parallel(width, executor)

    def _sequentially(self) -> None:
        for index in range(len(self._steps)):
            self._finish(*_work(self._job(index)))

    def _in_parallel(self, width: int, executor: Executor | None) -> None:
        schedule, running = Schedule(self._steps), 0
        jobs: SimpleQueue[Job | None] = SimpleQueue()
        pipe = Pipe(_work, concurrency=width, executor=executor, name="graph")
        with (source(iter(jobs.get, None)) | pipe).open() as results:
            try:
                for _ in self._steps:
                    # Nothing is queued ahead, so after a failure nothing more starts.
                    while running < width and (index := schedule.take()) is not None:
                        jobs.put(self._job(index))
                        running += 1
                    index, outcome = next(results)
                    self._finish(index, outcome)
                    schedule.done(index)
                    running -= 1
            finally:
                jobs.put(None)

    def _job(self, index: int) -> Job:
        step = self._steps[index]
        for key in step.inputs:
            if (validator := self._unchecked.pop(key, None)) is not None:
                outcome = guarded(step._checked, self._catalog[key], validator)
                self._checked[key] = _unwrapped(step, outcome)
        inputs = [
            (self._checked if key in self._checked else self._catalog)[key] for key in step.inputs
        ]
        if step.kind == "write":
            _unwrapped(step, guarded(self._outputs.claim, step, inputs))
        return index, step, self._ctx, inputs

    def _finish(self, index: int, outcome: Any) -> None:
        step = self._steps[index]
        value = _unwrapped(step, outcome)
        if step.output is not None:
            _unwrapped(step, guarded(self._require_shareable, step.output, value))
            self._catalog[step.output] = step._stored(value)

    def _require_shareable(self, key: str, value: Any) -> None:
        if isinstance(value, Iterator) and self._consumers[key] > 1:
            raise PipelineValidationError(
                f"{key!r} is a one-shot iterator with {self._consumers[key]} consumers, and only "
                "the first would get its items. Make it a list, or source(function) to read again."
            )


def _unwrapped(step: Step, outcome: Any) -> Any:
    if isinstance(outcome, Raised):
        raise step._failure(outcome.error)
    return outcome
