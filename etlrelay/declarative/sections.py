"""The sections of a pipeline file, as a source and steps over tasks."""

import json
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Generic, TypeVar

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.extension import RunProcessor, RunSource, RunStage
from etlrelay.core.run import Run
from etlrelay.declarative import schema
from etlrelay.declarative.file import PipelineFile
from etlrelay.declarative.session import Session, Task, Worker
from etlrelay.stages.timing import windows

_logger = logging.getLogger("etlrelay")

S = TypeVar("S", bound=schema.Querying)

# After an empty poll, where the file gives no PollInterval.
_IDLE_SECONDS = 1.0


class Part(Generic[S]):
    def __init__(self, file: PipelineFile, name: str, section: S) -> None:
        self._file, self._name, self._section = file, name, section

    def __repr__(self) -> str:
        return self._name


class TaskSource(Part[schema.Source], RunSource[Task]):
    """Runs `Init`, then polls."""

    def __init__(self, file: PipelineFile) -> None:
        super().__init__(file, "Source", file.config.source)
        self._draining = False
        self._sleepers: list[threading.Event] = []

    def __repr__(self) -> str:
        return f"Source({self._section.query.name!r})"

    def drain(self) -> None:
        """Give no more tasks, so that the run finishes those that it has."""
        self._draining = True
        for sleeper in self._sleepers:
            sleeper.set()

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Task]:
        session, source, init = Session.of(self._file, run), self._section, self._file.config.init
        self._sleepers.append(wake := threading.Event())
        run.cleanup(partial(self._sleepers.remove, wake))
        run.on_stop(wake.set)
        if init.queries:
            with session.worker("Init", init) as worker:
                session.variables |= worker.outputs(init.queries, session.variables)
        repeats = source.poll_interval or source.stop_after or source.stop_on_empty
        last: Task = {}
        fruitful = 0
        while not self._draining:
            with session.worker(self._name, source) as worker:
                rows = worker.rows(source.query, session.variables | last)
            for last in rows:
                if self._draining:
                    return
                yield session.variables | last
            fruitful += bool(rows)
            if not repeats or fruitful == (source.stop_after or -1):
                return
            if source.stop_on_empty and not rows:
                return
            wake.wait(source.poll_interval or (0 if rows else _IDLE_SECONDS))


class TaskProcessor(Part[S], RunProcessor[Task, Task]):
    @abstractmethod
    def _handle(self, session: Session, task: Task) -> Task: ...

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def bind(self, run: Run, /) -> Callable[[Task], Task]:
        return partial(self._handle, Session.of(self._file, run))


class Execute(TaskProcessor[schema.Execute]):
    def _handle(self, session: Session, task: Task) -> Task:
        with session.worker(self._name, self._section) as worker:
            return task | worker.outputs(self._section.queries, task)


class Debug(TaskProcessor[schema.Debug]):
    def _handle(self, session: Session, task: Task) -> Task:
        indent = 2 if self._section.pretty else None
        text = json.dumps(self._file.secrets.hidden(task), indent=indent, ensure_ascii=False)
        _logger.info("%s: %s", self._section.id, text)
        return task


class Measure(TaskProcessor[schema.Metrics]):
    """The `Metrics` stage. `values` shows the latest run."""

    def __init__(self, file: PipelineFile, name: str, section: schema.Metrics) -> None:
        super().__init__(file, name, section)
        self.values = dict.fromkeys(section.metrics, 0.0)

    def bind(self, run: Run, /) -> Callable[[Task], Task]:
        self.values = dict.fromkeys(self.values, 0.0)
        return super().bind(run)

    def _handle(self, session: Session, task: Task) -> Task:
        with session.worker(self._name, self._section) as worker:
            rows = worker.rows(self._section.query, task)
        for row in rows:
            by_key = "key" in row and "value" in row
            found = {row["key"]: row["value"]} if by_key else row
            for metric in self.values:
                if by_key and metric.name not in found:
                    continue
                try:
                    value = float(str(found[metric.name]))
                except (KeyError, ValueError):
                    problem = f"its query must return a number in a column named {metric.name}"
                    raise session.failure(self._name, problem) from None
                self.values[metric] = value + self.values[metric] * (metric.type == "COUNTER")
        return task


class Buffer(Part[schema.Buffer], RunStage[Task, Task]):
    def traits(self) -> Traits:
        return Traits(threaded=bool(self._section.max_duration))

    def stream_in(self, run: Run, items: Iterable[Task], /) -> Iterator[Task]:
        session = Session.of(self._file, run)
        for tasks in windows(items, run, self._section.max_duration or None):
            with session.worker(self._name, self._section) as worker:
                merged = self._fill(session, worker, tasks)
                merged |= worker.outputs([self._section.leave], merged)
            yield merged

    def _fill(self, session: Session, worker: Worker, tasks: Iterator[Task]) -> Task:
        buffer = self._section
        so_far: Task = {}
        for count, task in enumerate(tasks):
            if not count:
                worker.outputs([buffer.enter], task)
                worker.rows_written = 0
            sides = {"LEFT": so_far, "RIGHT": task}
            so_far = so_far | worker.outputs(buffer.queries, session.variables | sides)
            if 0 < buffer.max_rows <= worker.rows_written or self._is_full(session, worker, so_far):
                break
        return session.variables | so_far

    def _is_full(self, session: Session, worker: Worker, so_far: Task) -> bool:
        answer = worker.outputs([self._section.condition], session.variables | so_far)
        if answer and not isinstance(answer.get("value", ""), int | None):
            raise session.failure(self._name, "Condition must return a boolean column named value")
        return bool(answer.get("value"))
