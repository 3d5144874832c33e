"""The four roles in a pipeline. Any object with the one method fits."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    In = TypeVar("In", contravariant=True, default=Any)
    Out = TypeVar("Out", covariant=True, default=Any)
    Item = TypeVar("Item", default=Any)
else:
    from typing import TypeVar

    In = TypeVar("In", contravariant=True)
    Out = TypeVar("Out", covariant=True)
    Item = TypeVar("Item")


@runtime_checkable
class Source(Protocol[Out]):
    """Produces items."""

    def read(self) -> Iterable[Out]: ...


@runtime_checkable
class Processor(Protocol[In, Out]):
    """Turns one item into one item."""

    def process(self, item: In, /) -> Out: ...


@runtime_checkable
class Stage(Protocol[In, Out]):
    """Turns any number of items into any number of items."""

    def stream(self, items: Iterable[In], /) -> Iterator[Out]: ...


@runtime_checkable
class Sink(Protocol[In]):
    """Consumes items."""

    def write(self, items: Iterable[In], /) -> None: ...
