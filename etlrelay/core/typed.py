"""What type checkers are told about the stages that keep the type of their items."""

# The first overload that fits is the one that is meant.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

from etlrelay.core.operator import (
    BaseSink,
    BaseSource,
    BaseStage,
    Lists,
    Same,
    Shape,
    Shaped,
    T,
    U,
)
from etlrelay.core.protocols import In, Out, Processor, Sink, Source, Stage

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
