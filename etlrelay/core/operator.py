"""The `|` operator: the base classes that carry it, and the chains that it builds."""

# The first overload that fits is the one that is meant.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from abc import abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
)
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Literal, SupportsIndex, TypeVar, overload

from toolz import compose_left, dissoc

from etlrelay.core.astream import astream
from etlrelay.core.contracts import Declaring, InRun, overrides, supplied
from etlrelay.core.describe import Shown, describe
from etlrelay.core.kinds import require_stream
from etlrelay.core.lift import decorated_name, expression, for_pickle, lift, lift_input, node_of
from etlrelay.core.pipeline import Pipeline
from etlrelay.core.plan import Operand, Plan, Role
from etlrelay.core.protocols import In, Out, Processor, Sink, Source, Stage
from etlrelay.core.run import Opened, Run


class Chain(Shown):
    """A plan that lacks a source, a sink or both."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __plan__(self) -> Plan:
        return self._plan

    def __repr__(self) -> str:
        return expression(self._plan)

    def __eq__(self, other: object) -> bool:
        return self._plan == other._plan if isinstance(other, Chain) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._plan)

    def __getstate__(self) -> dict[str, Any]:
        kept = dissoc(vars(self), "_composed")
        return {
            name: for_pickle(each) if name == "__wrapped__" else each for name, each in kept.items()
        }

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        taken = decorated_name(getattr(self, "__wrapped__", None))
        if taken is None or taken[1] is not self:
            return super().__reduce_ex__(protocol)
        import pkgutil

        return pkgutil.resolve_name, (taken[0],)


if TYPE_CHECKING:
    from etlrelay.tables.values.batch import Batch

T = TypeVar("T")
U = TypeVar("U")

# How the output of a `Shaped` stage follows from the type of its input, whatever that is.
Same = Literal["same"]
Lists = Literal["lists"]
if TYPE_CHECKING:
    import typing_extensions

    Shape = typing_extensions.TypeVar("Shape", covariant=True, default=Any)
else:
    Shape = TypeVar("Shape", covariant=True)


def compose(left: object, right: object) -> Any:
    before, after = left._plan if isinstance(left, Chain) else lift(left), lift(right)
    if before[-1].role is Role.SINK:
        raise TypeError(
            f"nothing can follow the sink {expression(before)}. "
            "To write and carry on, use Tee(sink)."
        )
    if after[0].role is Role.SOURCE:
        raise TypeError(f"the source {expression(after)} can only stand first in a chain.")
    return chain_of(before + after)


def chain_of(plan: Plan) -> Any:
    """The source, step, sink or pipeline that `plan` is."""
    if plan[0].role is Role.SOURCE:
        return Pipeline._of(plan) if plan[-1].role is Role.SINK else SourceChain(plan)
    if plan[-1].role is Role.SINK:
        return SinkChain(plan)
    return (StageChain if Role.STAGE in map(attrgetter("role"), plan) else ProcessorChain)(plan)


def _table_methods() -> Any:
    """The one place where the core calls into a later layer."""
    return import_module("etlrelay.tables.looking")


class BaseSource(Operand, Generic[Out]):
    """A source with `|`, iteration and `open()`. Subclasses define `read`.

    >>> class Digits(BaseSource[int]):
    ...     def read(self):
    ...         return range(3)
    >>> list(Digits() | str)
    ['0', '1', '2']
    """

    @abstractmethod
    def read(self) -> Iterable[Out]:
        """Produce the items."""

    def __plan__(self) -> Plan:
        return (node_of(Role.SOURCE, self),)

    def open(self) -> Opened[Out]:
        """Iterate inside `with` or `async with`, which cleans up when the block ends."""
        return Opened(self.__plan__())

    def __iter__(self) -> Iterator[Out]:
        with BaseSource.open(self) as items:
            for item in items:  # noqa: UP028 - the run must stop before its iterators close
                yield item

    async def __aiter__(self) -> AsyncIterator[Out]:
        async with BaseSource.open(self) as items:
            async for item in items:
                yield item

    def head(self, n: int = 10) -> Batch:
        """The first `n` rows of a table source, as one batch. No side sink commits."""
        return _table_methods().head(self, n)  # type: ignore[no-any-return]

    def to_batch(self) -> Batch:
        """All the rows of a table source, as one batch."""
        return _table_methods().to_batch(self)  # type: ignore[no-any-return]

    def to_reader(self) -> Any:
        """The rows of a table source, as a streaming `pyarrow.RecordBatchReader`.

        It has the schema of the first rows. A column that widens later is an error, so `Cast` it.
        """
        return _table_methods().to_reader(self)

    @overload
    def __or__(self, other: Sink[Out], /) -> Pipeline: ...
    @overload
    def __or__(self, other: Shaped[Out, object, Same], /) -> BaseSource[Out]: ...
    @overload
    def __or__(self, other: Shaped[Out, object, Lists], /) -> BaseSource[list[Out]]: ...
    @overload
    def __or__(self, other: Stage[Out, U], /) -> BaseSource[U]: ...
    @overload
    def __or__(self, other: Processor[Out, U], /) -> BaseSource[U]: ...
    @overload  # A stage is callable too, and must give the same type here as it does above.
    def __or__(self, other: Callable[[Out], U] | Stage[Out, U], /) -> BaseSource[U]: ...
    def __or__(self, other: object, /) -> Any:
        """Add a step or a sink. `.then(other)` is the same, and lets Pyright type a lambda."""
        return compose(self, other)

    then = __or__

    if not TYPE_CHECKING:  # only ever an error, which type checkers should report themselves

        def __ror__(self, other):
            return compose(other, self)


class BaseStep(Operand, Generic[In, Out]):
    """What processors and stages share."""

    @abstractmethod
    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        """Apply this step to `items`, lazily."""

    def astream(self, items: AsyncIterable[In], /) -> AsyncGenerator[Out, None]:
        """Apply this step to `items` on the caller's loop. It must take one item at a time."""
        return astream(self.__plan__(), items)

    @overload
    def __or__(self, other: Sink[Out], /) -> BaseSink[In]: ...
    @overload
    def __or__(self, other: Shaped[Out, object, Same], /) -> BaseStage[In, Out]: ...
    @overload
    def __or__(self, other: Shaped[Out, object, Lists], /) -> BaseStage[In, list[Out]]: ...
    @overload
    def __or__(self, other: Stage[Out, U], /) -> BaseStage[In, U]: ...
    @overload
    def __or__(self, other: Processor[Out, U], /) -> BaseStage[In, U]: ...
    @overload
    def __or__(self, other: Callable[[Out], U], /) -> BaseStage[In, U]: ...
    def __or__(self, other: object, /) -> Any:
        """Add a step or a sink. `.then(other)` is the same, and lets Pyright type a lambda."""
        return compose(self, other)

    then = __or__

    @overload
    def __ror__(self, other: Source[In], /) -> BaseSource[Out]: ...
    @overload
    def __ror__(self, other: Stage[T, In], /) -> BaseStage[T, Out]: ...
    @overload
    def __ror__(self, other: Processor[T, In], /) -> BaseStage[T, Out]: ...
    @overload
    def __ror__(self, other: Callable[[T], In], /) -> BaseStage[T, Out]: ...
    def __ror__(self, other: object, /) -> Any:
        return compose(other, self)


class BaseProcessor(BaseStep[In, Out]):
    """A one-in, one-out step with `|`, and a function of one item. Subclasses define `process`.

    >>> class Double(BaseProcessor[int, int]):
    ...     def process(self, item):
    ...         return 2 * item
    >>> (Double() | Double())(1), list(Double().stream([1, 2]))
    (4, [2, 4])
    """

    @abstractmethod
    def process(self, item: In, /) -> Out:
        """Turn one item into one item."""

    def __plan__(self) -> Plan:
        # A built-in's `stream` can be overridden. A plain processor's is only called by hand.
        is_stage = isinstance(self, Declaring) and overrides(self, "stream")
        return (node_of(Role.STAGE if is_stage else Role.PROCESSOR, self),)

    def __call__(self, item: In, /) -> Out:
        return self.process(item)

    @supplied
    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        return iter(SourceChain((*lift_input(items), node_of(Role.PROCESSOR, self))))


class BaseStage(BaseStep[In, Out]):
    """A step from any number of items to any number, with `|`, which is a function of an iterable.

    Subclasses define `stream`.

    Stages nest, so Python's recursion limit bounds a chain of them: by default, to 333 on one
    thread. A `Prefetch(1)` starts a new thread. Processors are unlimited.

    >>> class Twice(BaseStage[int, int]):
    ...     def stream(self, items):
    ...         for item in items:
    ...             yield from (item, item)
    >>> list((Twice() | str)([1]))
    ['1', '1']
    """

    def __plan__(self) -> Plan:
        return (node_of(Role.STAGE, self),)

    # A chain of only processors is declared as a stage too, and takes one item, even a string.
    @overload
    def __call__(self, items: Iterator[In] | list[In] | tuple[In, ...], /) -> Iterator[Out]: ...
    @overload
    def __call__(self, item: In, /) -> Out: ...
    @overload
    def __call__(self, items: Iterable[In], /) -> Iterator[Out]: ...
    def __call__(self, items: Any, /) -> Any:
        return self.stream(require_stream(items, describe(self)))

    if TYPE_CHECKING:

        def process(self, item: In, /) -> Out: ...


class Shaped(BaseStage[In, Out], Generic[In, Out, Shape]):
    """A stage through which type checkers follow the item type, as its `Shape` tells them."""


class BaseSink(Operand, Generic[In]):
    """A sink that can stand after `|`. Subclasses define `write`.

    >>> class Show(BaseSink[str]):
    ...     def write(self, items):
    ...         print(*items)
    >>> (str.upper | Show()).write(["a", "b"])
    A B
    """

    @abstractmethod
    def write(self, items: Iterable[In], /) -> None:
        """Consume the items."""

    def __plan__(self) -> Plan:
        return (node_of(Role.SINK, self),)

    @overload
    def __ror__(self, other: Source[In], /) -> Pipeline: ...
    @overload
    def __ror__(self, other: Stage[T, In], /) -> BaseSink[T]: ...
    @overload
    def __ror__(self, other: Processor[T, In], /) -> BaseSink[T]: ...
    @overload
    def __ror__(self, other: Callable[[T], In], /) -> BaseSink[T]: ...
    def __ror__(self, other: object, /) -> Any:
        return compose(other, self)

    if not TYPE_CHECKING:  # only ever an error, which type checkers should report themselves

        def __or__(self, other):
            return compose(self, other)


class SourceChain(Chain, BaseSource[Any]):
    def read(self) -> Iterator[Any]:
        return iter(self)


class StageChain(Chain, BaseStage[Any, Any]):
    def stream(self, items: Iterable[Any], /) -> Iterator[Any]:
        return iter(SourceChain(lift_input(items) + self._plan))


class ProcessorChain(StageChain, BaseProcessor[Any, Any]):
    def process(self, item: Any, /) -> Any:
        if self._composed is not None:
            return self._composed(item)
        with Run() as run:
            return run.bind(self)(item)

    __call__ = process

    @cached_property
    def _composed(self) -> Any:
        """The processors as one function, unless one of them needs a run."""
        if any(isinstance(node.part, InRun) for node in self._plan):
            return None
        return compose_left(*(node.part.process for node in self._plan))


class SinkChain(Chain, BaseSink[Any]):
    def write(self, items: Iterable[Any], /) -> None:
        Pipeline._of(lift_input(items) + self._plan).run()


if TYPE_CHECKING:

    class Whatever(Any):  # type: ignore[misc]
        """Like `Any`, which in an operand would make mypy give up on the overloads of `|`."""
else:
    Whatever = Any


class Typed(Shaped[In, Out, Shape]):
    """A `Shaped` stage that can also stand first in a chain, or after a plain function."""

    if TYPE_CHECKING:
        # One that takes any item leaves it to the next step to say what the chain takes.
        @overload
        def __or__(self: Open, other: Sink[T], /) -> BaseSink[T]: ...
        @overload
        def __or__(self: Open, other: AnyItem, /) -> AnyItem: ...
        @overload
        def __or__(self: Open, other: Shaped[T, U, Same], /) -> Typed[T, U, Same]: ...
        @overload
        def __or__(self: Open, other: Shaped[T, U, Lists], /) -> Typed[T, U, Lists]: ...
        @overload
        def __or__(self: Open, other: Stage[T, U], /) -> BaseStage[T, U]: ...
        @overload
        def __or__(self: Open, other: Processor[T, U], /) -> BaseStage[T, U]: ...
        @overload
        def __or__(self: Open, other: Callable[[T], U], /) -> BaseStage[T, U]: ...
        @overload
        def __or__(self: OpenLists, other: Callable[[list[T]], U], /) -> BaseStage[T, U]: ...
        @overload
        def __or__(self, other: Sink[Out], /) -> BaseSink[In]: ...
        @overload
        def __or__(self, other: Shaped[Out, object, Same], /) -> Typed[In, Out, Shape]: ...
        @overload
        def __or__(self, other: Shaped[Out, object, Lists], /) -> BaseStage[In, list[Out]]: ...
        @overload
        def __or__(self, other: Stage[Out, U], /) -> BaseStage[In, U]: ...
        @overload
        def __or__(self, other: Processor[Out, U], /) -> BaseStage[In, U]: ...
        @overload
        def __or__(self, other: Callable[[Out], U], /) -> BaseStage[In, U]: ...
        def __or__(self, other: object, /) -> Any: ...

        @overload
        def __ror__(self: Open, other: Source[T], /) -> BaseSource[T]: ...
        @overload
        def __ror__(self: Open, other: Callable[[T], U], /) -> BaseStage[T, U]: ...
        @overload
        def __ror__(self: OpenLists, other: Source[T], /) -> BaseSource[list[T]]: ...
        @overload
        def __ror__(self: OpenLists, other: Callable[[T], U], /) -> BaseStage[T, list[U]]: ...
        @overload
        def __ror__(self, other: Source[In], /) -> BaseSource[Out]: ...
        @overload
        def __ror__(self, other: Stage[T, In], /) -> BaseStage[T, Out]: ...
        @overload
        def __ror__(self, other: Processor[T, In], /) -> BaseStage[T, Out]: ...
        @overload
        def __ror__(self, other: Callable[[T], In], /) -> BaseStage[T, Out]: ...
        def __ror__(self, other: object, /) -> Any: ...


Open = Shaped[object, object, Same]
OpenLists = Shaped[object, object, Lists]


class AnyItem(Typed[object, object, Same]):
    """A stage that takes items of any type, and passes on items of that type."""

    if TYPE_CHECKING:

        def __call__(self, items: Iterable[T], /) -> Iterator[T]: ...  # type: ignore[override]
