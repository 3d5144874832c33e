"""The base classes: the `|` operator, and the private hooks that the layers above use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from etlrelay.core._kinds import refuse_coroutine
from etlrelay.core._protocols import In, Out, Processor, Sink, Source, Stage
from etlrelay.core._run import Run
from etlrelay.core._stream import Stream

if TYPE_CHECKING:
    from etlrelay.core._execute import Opened
    from etlrelay.core._pipeline import Pipeline

T = TypeVar("T")
U = TypeVar("U")

# The columns that later steps use; None stands for all of them.
Columns = frozenset[str] | None


def _compose(left: object, right: object) -> Any:
    from etlrelay.core._pipeline import compose

    return compose(left, right)


class Operand:
    """Anything that carries the operator."""

    # Without these, `frame | step` is computed element by element and returns a frame.
    __array_ufunc__ = None
    __pandas_priority__ = 10_000

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _label(self) -> str:
        """How this reads inside a chain, a note or a diagram."""
        return repr(self)

    def _branches(self) -> tuple[BaseSink[Any], ...]:
        """The side sinks that this feeds."""
        return ()


class BaseSource(Operand, ABC, Generic[Out]):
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

    def _read(self, run: Run, columns: Columns) -> Iterable[Out]:
        return self.read()

    def open(self) -> Opened[Out]:
        """Iterate inside `with` or `async with`, which cleans up when the block ends."""
        from etlrelay.core._execute import Opened

        return Opened(self)

    def __iter__(self) -> Iterator[Out]:
        with self.open() as items:
            for item in items:  # noqa: UP028 - the run must stop before its iterators close
                yield item

    async def __aiter__(self) -> AsyncIterator[Out]:
        async with self.open() as items:
            async for item in items:
                yield item

    @overload
    def __or__(self, other: Sink[Out], /) -> Pipeline: ...
    @overload
    def __or__(self, other: Passthrough, /) -> BaseSource[Out]: ...
    @overload
    def __or__(self, other: Stage[Out, U], /) -> BaseSource[U]: ...
    @overload
    def __or__(self, other: Processor[Out, U], /) -> BaseSource[U]: ...
    @overload
    def __or__(self, other: Callable[[Out], U], /) -> BaseSource[U]: ...
    def __or__(self, other: object, /) -> Any:
        """Add a step or a sink. `.then(other)` is the same, and lets Pyright type a lambda."""
        return _compose(self, other)

    then = __or__

    if not TYPE_CHECKING:  # only ever an error, which type checkers should report themselves

        def __ror__(self, other):
            return _compose(other, self)


class BaseStep(Operand, ABC, Generic[In, Out]):
    """What processors, stages and composed steps share."""

    @abstractmethod
    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        """Apply this step to `items`, lazily."""

    def _plan(self, run: Run) -> Iterable[BaseStep[Any, Any]]:
        """The steps that stand for this one in `run`. Called before any item moves."""
        return (self,)

    def _needs(self, later: Columns) -> Columns:
        """The columns that this step needs, given those that later steps need."""
        return None

    @overload
    def __or__(self, other: Sink[Out], /) -> BaseSink[In]: ...
    @overload
    def __or__(self, other: Passthrough, /) -> BaseStage[In, Out]: ...
    @overload
    def __or__(self, other: Stage[Out, U], /) -> BaseStage[In, U]: ...
    @overload
    def __or__(self, other: Processor[Out, U], /) -> BaseStage[In, U]: ...
    @overload
    def __or__(self, other: Callable[[Out], U], /) -> BaseStage[In, U]: ...
    def __or__(self, other: object, /) -> Any:
        """Add a step or a sink. `.then(other)` is the same, and lets Pyright type a lambda."""
        return _compose(self, other)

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
        return _compose(other, self)


def _stream_alone(step: BaseStep[T, U], items: Iterable[T]) -> Iterator[U]:
    from etlrelay.core._wrappers import Given

    return iter(Given(items) | step)


class BaseProcessor(BaseStep[In, Out]):
    """A one-in, one-out step with `|` and `stream`. Subclasses define `process`.

    >>> class Double(BaseProcessor[int, int]):
    ...     def process(self, item):
    ...         return 2 * item
    >>> list((Double() | Double()).stream([1, 2]))
    [4, 8]
    """

    @abstractmethod
    def process(self, item: In, /) -> Out:
        """Turn one item into one item."""

    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        return _stream_alone(self, items)

    def _bind(self, run: Run) -> Callable[[In], Out]:
        """The function to call on each item of `run`."""
        return self.process


class BaseStage(BaseStep[In, Out]):
    """A step from any number of items to any number, with `|`. Subclasses define `stream`.

    >>> class Twice(BaseStage[int, int]):
    ...     def stream(self, items):
    ...         for item in items:
    ...             yield from (item, item)
    >>> list((Twice() | str).stream([1]))
    ['1', '1']
    """

    def _stream(self, items: Stream, run: Run) -> Iterable[Out]:
        return self.stream(items)


class RunStage(BaseStage[In, Out]):
    """A stage that defines `_stream` or `_plan`, and gets a run of its own when used alone."""

    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        return _stream_alone(self, items)


class Passthrough(RunStage[Any, Any]):
    """A stage whose output is of the type of its input, which type checkers then keep."""

    def _needs(self, later: Columns) -> Columns:
        return later


class BaseSink(Operand, ABC, Generic[In]):
    """A sink that can stand after `|`. Subclasses define `write`.

    >>> class Show(BaseSink[str]):
    ...     def write(self, items):
    ...         print(*items)
    >>> (str.upper | Show()).write(["a", "b"])
    A B
    """

    # True if `_write` makes nothing visible, and leaves that to the run's commit.
    _commits_with_run = False

    @abstractmethod
    def write(self, items: Iterable[In], /) -> None:
        """Consume the items."""

    def _write(self, items: Iterable[In], run: Run) -> None:
        write: Callable[[Iterable[In]], object] = self.write
        refuse_coroutine(write(items), self)

    def _replaces(self) -> Hashable:
        """What another run of this sink would overwrite, or None if it would only add."""
        return None

    @overload
    def __ror__(self, other: Source[In], /) -> Pipeline: ...
    @overload
    def __ror__(self, other: Stage[T, In], /) -> BaseSink[T]: ...
    @overload
    def __ror__(self, other: Processor[T, In], /) -> BaseSink[T]: ...
    @overload
    def __ror__(self, other: Callable[[T], In], /) -> BaseSink[T]: ...
    def __ror__(self, other: object, /) -> Any:
        return _compose(other, self)

    if not TYPE_CHECKING:  # only ever an error, which type checkers should report themselves

        def __or__(self, other):
            return _compose(self, other)


class RunSource(BaseSource[Out]):
    """A source that defines `_read`, and gets a run of its own when used alone."""

    def read(self) -> Iterator[Out]:
        return iter(self)


class RunSink(BaseSink[In]):
    """A sink that defines `_write`, and gets a run of its own when used alone."""

    _commits_with_run = True

    def write(self, items: Iterable[In], /) -> None:
        from etlrelay.core._wrappers import Given

        (Given(items) | self).run()
