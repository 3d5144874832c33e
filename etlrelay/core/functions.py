"""`source`, `step`, `stage` and `sink`, which lift plain objects, and `Collect`."""

from __future__ import annotations

import os
import threading
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from functools import partial, update_wrapper
from inspect import unwrap
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, overload

from etlrelay.core.contracts import Declaring, InRun, Traits, Wanted
from etlrelay.core.describe import describe
from etlrelay.core.kinds import (
    Kind,
    cannot_take,
    has_method,
    is_frame,
    is_stream,
    kind_of,
    require_stream,
)
from etlrelay.core.lift import (
    Adapter,
    FunctionSink,
    FunctionStage,
    LiftedMethod,
    lift,
    lift_sink,
    lift_source,
    lift_step,
    node_of,
)
from etlrelay.core.operator import (
    BaseProcessor,
    BaseSink,
    BaseSource,
    BaseStage,
    BaseStep,
    SourceChain,
    StageChain,
    T,
    U,
    chain_of,
)
from etlrelay.core.plan import Node, Operand, Role
from etlrelay.core.protocols import Item, Processor, Sink, Source, Stage
from etlrelay.core.run import Run

P = ParamSpec("P")

if TYPE_CHECKING:
    from etlrelay.core.protocols import In, Out

    class Method(Protocol[Out]):
        """A decorated method, which is a source, a step or a sink of each instance."""

        def __get__(self, instance: object, owner: type | None = None, /) -> Out: ...

    class WithArguments(BaseStage[In, Out], Generic[P, In, Out]):
        """A stage whose function takes the arguments `P` after its items."""

        def stream(self, items: Iterable[In], /) -> Iterator[Out]: ...
        @overload  # type: ignore[override]
        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> BaseStage[In, Out]: ...
        @overload
        def __call__(
            self, items: Iterable[In], /, *args: P.args, **kwargs: P.kwargs
        ) -> Iterator[Out]: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...


class RejectsHook(Protocol):
    """What the core knows of `Rejects`."""

    def _around(self, processor: BaseProcessor[T, U]) -> BaseStage[T, U]: ...


def as_source(value: object) -> BaseSource[Any]:
    return value if isinstance(value, BaseSource) else chain_of(lift_source(value))


def as_step(value: object) -> BaseStep[Any, Any]:
    return value if isinstance(value, BaseStep) else chain_of(lift_step(value))


def as_sink(value: object) -> BaseSink[Any]:
    return value if isinstance(value, BaseSink) else chain_of(lift_sink(value))


def _named(function: Any, chain: T) -> T:
    """`chain`, with the name and the docstring of the `function` that it calls."""
    assigned = ("__module__", "__name__", "__qualname__", "__doc__")
    update_wrapper(chain, function, assigned, updated=())  # type: ignore[arg-type]
    return chain


def named_like(function: Any, role: Role, part: object) -> Any:
    """A chain of `part`, which calls `function`."""
    return _named(function, chain_of((Node(role, part),)))


def _is_method(function: object, takes: int) -> bool:
    """True for a function that needs a `self` before the arguments that it would be given."""
    if type(function) is not FunctionType:
        return False
    code = getattr(unwrap(function), "__code__", function.__code__)
    return code.co_argcount > takes and code.co_varnames[0] == "self"


class _TakingArguments(StageChain):
    """`stage(function)`. Called with only the function's other arguments, it gives a new stage."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        part = self._plan[0].part
        given = partial(stage, part.target, *part.args, **part.kwargs)
        if args and is_stream(args[0]) and not self._misfit(args[1:], kwargs):
            return given(*args[1:], **kwargs).stream(args[0])
        if (problem := self._misfit(args, kwargs)) is None:
            return given(*args, **kwargs)
        if len(args) == 1 and not kwargs:
            require_stream(args[0], repr(self))
        raise TypeError(f"{self!r} cannot take these arguments: {problem}")

    def _misfit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        part = self._plan[0].part
        return cannot_take(part.target, 1 + len(part.args) + len(args), *(part.kwargs | kwargs))


class SequenceSource(Adapter):
    lifter = "source"

    def read(self) -> Any:
        return self.target


class IterableSource(Adapter, InRun):
    lifter = "source"
    _claiming = threading.Lock()
    _last: object = None

    def read_in(self, run: Run, wanted: Wanted) -> Iterable[Any]:
        items = self.target
        if callable(items) and not isinstance(items, Iterable | AsyncIterable):
            items = items()
        if is_frame(items):
            return (items,)
        if isinstance(items, Operand):
            return run.read(items, wanted)  # type: ignore[arg-type]
        if isinstance(items, Iterable):
            return self._claim(iter(items))
        if isinstance(items, AsyncIterable):
            from etlrelay.core.aio import iterate

            return iterate(self._claim(aiter(items)), run._stop)
        raise TypeError(f"{self!r} needs an iterable, but the function returned {describe(items)}")

    def _claim(self, iterator: T) -> T:
        with self._claiming:
            finished = getattr(iterator, "gi_frame", getattr(iterator, "ag_frame", True)) is None
            if finished or iterator is self._last:
                raise RuntimeError(
                    f"{self!r} is over a one-shot iterator that has been read already. "
                    "Give source() a list, or a function that returns a new iterator."
                )
            self._last = iterator
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        spent = self._last is self.target
        return {**super().__getstate__(), "_last": self.target if spent else None}


@overload
def source(items: Source[T] | Iterable[T] | AsyncIterable[T], /) -> BaseSource[T]: ...
@overload
def source(items: Callable[[], Iterable[T] | AsyncIterable[T]], /) -> BaseSource[T]: ...
@overload
def source(items: Callable[[Any], Iterable[T] | AsyncIterable[T]], /) -> Method[BaseSource[T]]: ...
def source(items: Any, /) -> Any:
    """A source over an iterable, sync or async, or over a function that returns one.

    A data frame or an Arrow table is one item.

    >>> list(source(range(3)) | str)
    ['0', '1', '2']
    """
    if type(items) is list or (
        isinstance(items, Sequence) and is_stream(items) and not isinstance(items, Operand)
    ):
        return SourceChain((Node(Role.SOURCE, SequenceSource(items)),))
    if _is_method(items, 0):
        return LiftedMethod(items, source)
    if isinstance(items, str | bytes | os.PathLike):
        raise TypeError(
            f"source({describe(items)}): write FileSource(path) for a file, "
            "or source([x]) for one item."
        )
    gives_items = isinstance(items, Iterable | AsyncIterable) or is_frame(items) or callable(items)
    if gives_items and not isinstance(items, Operand):
        return as_source(chain_of((Node(Role.SOURCE, IterableSource(items)),)))
    return as_source(items)


if TYPE_CHECKING:
    _OneToOne = Processor[T, U] | Callable[[T], U]


@overload
def step(function: _OneToOne[T, U], /, *, rejects: None = None) -> BaseProcessor[T, U]: ...
@overload
def step(function: _OneToOne[T, U], /, *, rejects: RejectsHook) -> BaseStage[T, U]: ...
@overload
def step(function: Callable[[Any, T], U], /) -> Method[BaseProcessor[T, U]]: ...
def step(function: Any, /, *, rejects: RejectsHook | None = None) -> Any:
    """A function or a processor, with `|`. With `rejects=`, items that raise are set aside.

    >>> list((step(str.strip) | int).stream([" 1", "2 "]))
    [1, 2]
    """
    if _is_method(function, 1):
        return LiftedMethod(function, partial(step, rejects=rejects))
    lifted = function
    if not isinstance(function, Operand):
        is_processor = has_method(function, "process") and not isinstance(function, type)
        plan = (
            (node_of(Role.PROCESSOR, function),)
            if is_processor
            else lift(function, as_written=True)
        )
        is_own = plan[0].part is function
        lifted = chain_of(plan) if is_own else _named(function, chain_of(plan))
    if not isinstance(lifted, BaseProcessor):
        raise TypeError(
            f"step() takes a function of one item, or a processor, not {describe(function)}."
        )
    if rejects is None:
        return lifted
    if not has_method(rejects, "_around"):
        raise ValueError(f"rejects must be Rejects(sink), not {describe(rejects)}")
    guarded = rejects._around(lifted)
    wrapped = getattr(lifted, "__wrapped__", None)
    return guarded if wrapped is None else as_step(named_like(wrapped, Role.STAGE, guarded))


@overload
def stage(function: Stage[T, U], /) -> BaseStage[T, U]: ...
@overload
def stage(
    function: Callable[Concatenate[Iterable[T], P], Iterable[U]], /
) -> WithArguments[P, T, U]: ...
@overload
def stage(
    function: Callable[Concatenate[Any, Iterable[T], P], Iterable[U]], /
) -> Method[WithArguments[P, T, U]]: ...
@overload
def stage(
    function: Callable[Concatenate[Iterable[T], P], Iterable[U]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> BaseStage[T, U]: ...
def stage(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A step that calls `function(items, *args, **kwargs)` with the whole stream.

    Arguments that are left out can be given later, by calling the step.

    A curried toolz function of a stream, such as `take(1)`, is refused beside `|`. Wrap it in
    `stage` for the stream, or in `step` for each item.

    >>> from more_itertools import chunked
    >>> list(source([1, 2, 3]) | stage(chunked, 2)), list(stage(chunked)(n=2)([1]))
    ([[1, 2], [3]], [[1]])
    """
    if has_method(function, "stream") and not args and not kwargs:
        is_lifted = isinstance(function, Operand)
        return as_step(function if is_lifted else chain_of((node_of(Role.STAGE, function),)))
    _require_blocking(function, "stage")
    if _is_method(function, 1 + len(args)):
        return LiftedMethod(function, stage)
    part = FunctionStage(function, *args, **kwargs)
    return _named(function, _TakingArguments((Node(Role.STAGE, part),)))


class _AsyncFunctionSink(FunctionSink):
    def write(self, items: Any) -> None:
        from etlrelay.core.aio import write_on_loop

        write_on_loop(self.target, items)


@overload
def sink(function: Sink[T] | Callable[[Iterable[T]], object], /) -> BaseSink[T]: ...
@overload
def sink(function: Callable[[AsyncIterator[T]], Awaitable[object]], /) -> BaseSink[T]: ...
@overload
def sink(
    function: Callable[[Any, Iterable[T]], object]
    | Callable[[Any, AsyncIterator[T]], Awaitable[object]],
    /,
) -> Method[BaseSink[T]]: ...
def sink(function: Any, /) -> Any:
    """A sink that calls `function(items)` once, with the whole stream.

    An async function gets an async iterator.

    >>> (source([1, 2]) | sink(lambda items: print(sum(items)))).run()
    3
    """
    if _is_method(function, 1):
        return LiftedMethod(function, sink)
    if has_method(function, "write"):
        return as_sink(function)
    if callable(function) and kind_of(function) is Kind.ASYNC:
        return as_sink(named_like(function, Role.SINK, _AsyncFunctionSink(function)))
    _require_blocking(function, "sink")
    if kind_of(function) is Kind.GENERATOR:
        raise TypeError(f"{describe(function)} yields, so it is a step: write stage(fn).")
    return as_sink(named_like(function, Role.SINK, FunctionSink(function)))


def _require_blocking(function: object, lifter: str) -> None:
    if not callable(function) or isinstance(function, Operand):
        raise TypeError(f"{lifter}() takes a function of an iterable, not {describe(function)}.")
    if kind_of(function) in (Kind.ASYNC, Kind.ASYNC_GENERATOR):
        raise TypeError(
            f"{lifter}() cannot await {describe(function)}. "
            "Use Pipe(fn) for async work on each item, or `async for` over the source."
        )


class Collect(Declaring, BaseSink[Item]):
    """A sink that keeps the items of the latest run in `.items`.

    >>> kept = Collect()
    >>> (source([1, 2]) | kept).run()
    >>> kept.items
    [1, 2]
    """

    def __init__(self) -> None:
        self.items: list[Item] = []

    def write(self, items: Iterable[Item], /) -> None:
        kept: list[Item] = []
        self.items = kept
        kept.extend(items)

    def traits(self) -> Traits:
        return Traits(replaces=(Collect, id(self)))
