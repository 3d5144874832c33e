"""One step of a graph, whether it is a function or a part of a linear pipeline."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CoroutineType, GeneratorType
from typing import Any, Literal

from etlrelay.core.contracts import Declaring, InRun, Traits, Wanted
from etlrelay.core.describe import describe
from etlrelay.core.functions import as_sink, source, step
from etlrelay.core.kinds import has_method
from etlrelay.core.operator import (
    BaseSource,
    BaseStage,
    BaseStep,
    chain_of,
)
from etlrelay.core.pipeline import Pipeline
from etlrelay.core.plan import Node, Operand, Plan, Role
from etlrelay.core.run import Run
from etlrelay.graph.errors import DataValidationError, PipelineValidationError, StepExecutionError

StepKind = Literal["read", "transform", "write"]

# Only bare iterators: a file or a cursor has other methods, which a wrapper would lose.
_LAZY = (GeneratorType, map, filter, zip)


def _is_mask(value: Any) -> bool:
    """True for a column of booleans from Arrow, NumPy, pandas or Polars."""
    kind = getattr(value, "dtype", getattr(value, "type", None))
    return has_method(value, "__len__") and str(kind).lower().startswith("bool")


def _as_stream(dataset: Any, key: str) -> BaseSource[Any]:
    if isinstance(dataset, Mapping):
        raise TypeError(
            f"{key!r} is a mapping, of which only the keys would go on. "
            "Produce its .items(), or a list that holds it."
        )
    return source(dataset)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Validator:
    key: str
    phase: Literal["read", "write"]
    check: Callable[[Any], object]

    def __call__(self, value: Any) -> Any:
        try:
            verdict: Any = self.check(value)
            verdict = verdict.as_py() if has_method(verdict, "as_py") else verdict  # Arrow's
            if type(verdict).__name__ in ("bool", "bool_") and not verdict:  # NumPy's too
                raise ValueError("the validator returned False")
            if _is_mask(verdict) and not _is_mask(value):
                raise TypeError(
                    "the validator returned a boolean for each row. "
                    "Return one, as with mask.all() or pyarrow.compute.all(mask)."
                )
        except Exception as error:
            raise DataValidationError(self.key, self.phase, error) from error
        return value


@dataclass(frozen=True)
class Step:
    """An entry of `GraphPipeline.steps`."""

    name: str
    kind: StepKind
    inputs: tuple[str, ...]
    output: str | None
    _action: Any = field(repr=False)
    _validator: Validator | None = field(repr=False)
    _index: int = field(default=0, repr=False)
    _graph: str = field(default="", repr=False)

    def _failure(self, error: BaseException) -> BaseException:
        """`error` under this step's name, unless an earlier, lazy step has claimed it."""
        if isinstance(error, StepExecutionError) and error._graph == self._graph:
            return error
        failure = StepExecutionError(self.name, self._index, error)
        failure.__cause__, failure._graph = error, self._graph
        return failure

    def _call(self, ctx: object, inputs: Sequence[Any]) -> Any:
        action = self._action
        if not isinstance(action, Operand):
            result = action(ctx, *inputs)
            if isinstance(result, CoroutineType):
                result.close()
                raise TypeError("it returned a coroutine that nothing awaits: add asyncio.run(...)")
            if self.kind == "write" and not any(result is each for each in inputs):
                _refuse_unrun(result)
        elif self.kind == "write":
            return (_as_stream(inputs[0], self.inputs[0]) | as_sink(action)).run()
        elif isinstance(action, BaseStep):
            claimed = (node for each in action.__plan__() for node in self._claiming(each))
            stream = _as_stream(inputs[0], self.inputs[0]) | chain_of(tuple(claimed))
            return self._checked(stream, self._validator)
        else:
            result = action
        if isinstance(result, BaseSource):
            result |= _Claim(self)
        return self._checked(result, self._validator)

    def _claiming(self, node: Node) -> Plan:
        # A processor is wrapped, not followed by a stage, so that a long chain stays one loop.
        if node.role is Role.PROCESSOR:
            return (Node(Role.PROCESSOR, _ClaimingProcessor(self, node)),)
        return node, Node(Role.STAGE, _Claim(self))

    def _checked(self, value: Any, validator: Validator | None) -> Any:
        """`value`, checked now; or if it is a stream, with each item checked as it passes."""
        if validator is None:
            return value
        if isinstance(value, BaseSource):
            return value | chain_of(self._claiming(*step(validator).__plan__()))
        if isinstance(value, Iterator):
            raise PipelineValidationError(
                f"{validator.key!r} is a one-shot iterator, which its validator would use up. "
                "Make it a list, or source(function) to check each item."
            )
        return validator(value)

    def _claimed(self, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Exception as error:
            failure = self._failure(error)
        else:
            return
        raise failure

    def _stored(self, value: Any) -> Any:
        return self._claimed(value) if isinstance(value, _LAZY) else value


def _refuse_unrun(result: object) -> None:
    if isinstance(result, Pipeline):
        raise TypeError("it built a pipeline and did not run it: add .run()")
    if isinstance(result, (Operand, *_LAZY)):
        raise TypeError(
            f"it returned {describe(result)}, which nothing would run. "
            "Do the writing inside the function, as in (data | FileSink(path)).run()."
        )


class _Claim(Declaring, BaseStage[Any, Any]):
    """Names the graph step to blame for whatever has failed upstream and is not yet claimed."""

    def __init__(self, owner: Step) -> None:
        self._owner = owner

    def __repr__(self) -> str:
        return f"<step {self._owner.name!r}>"

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return later

    def stream(self, items: Iterable[Any], /) -> Iterator[Any]:
        return self._owner._claimed(items)


class _ClaimingProcessor(InRun):
    def __init__(self, owner: Step, node: Node) -> None:
        self._owner, self._node = owner, node

    def __repr__(self) -> str:
        return self._node.label

    def traits(self) -> Traits:
        return Traits(inner=[chain_of((self._node,))], stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return self._node.needs(later)

    def bind(self, run: Run, /) -> Callable[[Any], Any]:
        return partial(self._claiming, self._claiming(run.bind, chain_of((self._node,))))

    def _claiming(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:
            raise self._owner._failure(error) from error
