"""`PipelineBuilder`: declaring steps, and checking and ordering them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError
from typing import Any, Concatenate, Generic, Literal, Self
from uuid import uuid4

from etlrelay.core.describe import describe
from etlrelay.core.errors import did_you_mean
from etlrelay.core.kinds import Kind, cannot_take, has_method, kind_of
from etlrelay.core.lift import lift
from etlrelay.core.operator import BaseSink, BaseSource, BaseStep, chain_of
from etlrelay.core.plan import Operand
from etlrelay.core.protocols import Processor, Sink, Source, Stage
from etlrelay.graph.data import Ctx
from etlrelay.graph.errors import PipelineCycleError, PipelineValidationError
from etlrelay.graph.order import Schedule
from etlrelay.graph.pipeline import GraphPipeline
from etlrelay.graph.step import Step, StepKind, Validator

_ROLES: dict[StepKind, tuple[type, str]] = {
    "read": (BaseSource, "a source"),
    "transform": (BaseStep, "a step"),
    "write": (BaseSink, "a sink"),
}
_ASYNC = (Kind.ASYNC, Kind.ASYNC_GENERATOR)


class PipelineBuilder(Generic[Ctx]):
    """Collects steps in any order. `validate` is a callable that raises, or has `.validate`.

    >>> from etlrelay.graph import PipelineContext
    >>> graph = (
    ...     PipelineBuilder[PipelineContext]()
    ...     .with_transform_step(lambda ctx, numbers: sum(numbers), inputs=["n"], output="total")
    ...     .with_read_step(lambda ctx: [1, 2], output="n")
    ...     .build()
    ... )
    >>> graph.run(PipelineContext())["total"]
    3
    """

    def __init__(self) -> None:
        self._steps: list[tuple[Step, object]] = []
        self._seeds: list[tuple[str, object]] = []

    def with_read_step(
        self,
        fn: Callable[[Ctx], Any] | Source[Any],
        *,
        output: str,
        name: str | None = None,
        validate: object = None,
    ) -> Self:
        """Store `fn(ctx)`, or a source as a lazy stream, under `output`."""
        return self._add("read", fn, (), output, name, validate)

    def with_transform_step(
        self,
        fn: Callable[Concatenate[Ctx, ...], Any] | Processor[Any, Any] | Stage[Any, Any],
        *,
        inputs: Sequence[str],
        output: str,
        name: str | None = None,
        validate: object = None,
    ) -> Self:
        """Store `fn(ctx, *inputs)`, or a step applied lazily to one input, under `output`."""
        return self._add("transform", fn, inputs, output, name, validate)

    def with_write_step(
        self,
        fn: Callable[Concatenate[Ctx, ...], object] | Sink[Any],
        *,
        inputs: Sequence[str],
        name: str | None = None,
    ) -> Self:
        """Call `fn(ctx, *inputs)`, or run one input into a sink."""
        return self._add("write", fn, inputs, None, name, None)

    def with_seed(self, key: str, *, validate: object = None) -> Self:
        """Declare that the caller will put `key` in the catalog."""
        self._seeds.append((key, validate))
        return self

    def _add(
        self,
        kind: StepKind,
        action: Any,
        inputs: Sequence[str],
        output: str | None,
        name: str | None,
        validate: object,
    ) -> Self:
        if isinstance(inputs, str):
            raise PipelineValidationError(f"inputs is a list of keys: write inputs=[{inputs!r}]")
        if not callable(action) and any(
            has_method(action, method) for method in ("read", "process", "stream", "write")
        ):
            action = chain_of(lift(action))
        name = name or (_name_of(action))
        self._steps.append((Step(name, kind, tuple(inputs), output, action, None), validate))
        return self

    def build(self) -> GraphPipeline[Ctx]:
        """Check the graph and put its steps in order. Nothing runs."""
        steps = [
            replace(step, _validator=_validator(step.output or "", "write", validate))
            for step, validate in self._steps
        ]
        seeds = {key: _validator(key, "read", validate) for key, validate in self._seeds}
        for step in steps:
            _check_action(step)
        _check_keys(steps, [key for key, _ in self._seeds])
        try:
            order = list(Schedule(steps))
        except CycleError as error:
            raise PipelineCycleError([steps[index].name for index in error.args[1]]) from None
        graph = uuid4().hex
        ordered = (replace(steps[old], _index=new, _graph=graph) for new, old in enumerate(order))
        return GraphPipeline(tuple(ordered), seeds)


def _name_of(action: object) -> str:
    if isinstance(action, Operand) and len(plan := action.__plan__()) == 1:
        return plan[0].label
    return describe(action)


def _validator(key: str, phase: Literal["read", "write"], given: Any) -> Validator | None:
    if given is None:
        return None
    check = getattr(given, "validate", given)
    # A step is callable, but one such as `Where` would pass every dataset, and change none.
    is_function = callable(check) and not isinstance(check, Operand)
    if not is_function or kind_of(check) is not Kind.FUNCTION or cannot_take(check, 1):
        raise PipelineValidationError(
            f"the validator of {key!r}, {describe(given)}, cannot be used. Give a plain function "
            "of the dataset that raises, or an object with such a .validate method."
        )
    return Validator(key, phase, check)


def _check_action(step: Step) -> None:
    action, count, problem = step._action, len(step.inputs), None
    role, role_name = _ROLES[step.kind]
    if step.kind == "write" and not count:
        problem = "has no inputs. Name the keys that it writes in inputs=."
    elif step.kind != "write" and not isinstance(step.output, str):
        problem = f"needs a key as its output, not {step.output!r}."
    elif not isinstance(action, role) and (isinstance(action, Operand) or not callable(action)):
        problem = f"must be a function or {role_name}."
    elif isinstance(action, role):
        if step.kind != "read" and count != 1:
            problem = f"is {role_name}, which takes one input, not {count}. Use a function."
    elif kind_of(action) in _ASYNC or (step.kind == "write" and kind_of(action) is Kind.GENERATOR):
        problem = f"is {kind_of(action).value}, whose body would never run. Use a plain function."
    elif reason := cannot_take(action, 1 + count):
        problem = f"cannot be called as fn({', '.join(['ctx', *step.inputs])}): {reason}."
    if problem is not None:
        raise PipelineValidationError(f"the {step.kind} step {step.name!r} {problem}")


def _check_keys(steps: list[Step], seeds: list[str]) -> None:
    producers: dict[str, str] = {}
    outputs = [(step.output, f"step {step.name!r}") for step in steps if step.output is not None]
    for key, producer in [*((key, "a seed") for key in seeds), *outputs]:
        if key in producers:
            raise PipelineValidationError(
                f"duplicate output {key!r}, from both {producers[key]} and {producer}. "
                "Give one of them another key."
            )
        producers[key] = producer
    for step in steps:
        for key in step.inputs:
            if key not in producers:
                raise PipelineValidationError(
                    f"step {step.name!r} needs {key!r}, which no step produces."
                    f"{did_you_mean(key, producers)} "
                    f"If the caller supplies it, declare it with with_seed({key!r})."
                )
