"""The errors of a graph. This is the one layer that wraps users' exceptions."""

from typing import Literal


class PipelineError(Exception):
    """The base of every error that a graph raises."""


class PipelineValidationError(PipelineError):
    """The graph, or the request to run it, is malformed. No step has run."""


class PipelineCycleError(PipelineValidationError):
    """Steps depend on one another. `.cycle` has their names, and ends as it begins."""

    def __init__(self, cycle: list[str]) -> None:
        super().__init__(cycle)
        self.cycle = cycle

    def __str__(self) -> str:
        return f"the steps form a cycle: {' -> '.join(self.cycle)}. Give an output another key."


class StepExecutionError(PipelineError):
    """A step raised `.original`. `.step_index` is its place in the graph's `steps`."""

    _graph: str | None = None  # whose step it was, since a step may run a graph of its own

    def __init__(self, step_name: str, step_index: int, original: BaseException) -> None:
        super().__init__(step_name, step_index, original)
        self.step_name, self.step_index, self.original = step_name, step_index, original

    def __str__(self) -> str:
        cause = f"{type(self.original).__name__}: {self.original}"
        return f"step {self.step_name!r} (index {self.step_index}) failed: {cause}"


class DataValidationError(PipelineError):
    """The dataset `.key` failed its validator, which raised `.original`.

    `.phase` is "write" for what a step produced, and "read" for a seed or for test data.
    """

    def __init__(self, key: str, phase: Literal["read", "write"], original: BaseException) -> None:
        super().__init__(key, phase, original)
        self.key, self.phase, self.original = key, phase, original

    def __str__(self) -> str:
        cause = f"{type(self.original).__name__}: {self.original}"
        return f"the dataset {self.key!r} is not valid on {self.phase}: {cause}"
