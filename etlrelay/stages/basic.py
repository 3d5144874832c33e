"""Stages that choose, multiply or count off items."""

from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeGuard, overload

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import EVERYTHING, PARALLEL, Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_count
from etlrelay.core.inspect import sides_of
from etlrelay.core.kinds import Kind, as_items, is_frame, kind_of, refuse_coroutine
from etlrelay.core.lift import is_function
from etlrelay.core.operator import AnyItem, BaseSource, Same, Shape, T, Typed, U
from etlrelay.core.protocols import In, Item, Out
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage

if TYPE_CHECKING:
    from typing_extensions import TypeIs


def _require_plain(function: T, step: str, *kinds: Kind) -> T:
    if not is_function(function):
        raise TypeError(
            f"{step} takes a function of one item, not {describe(function)}. "
            "For the rows of a table, use Where(...) or rows(fn)."
        )
    if (kind := kind_of(function)) not in kinds:
        raise TypeError(f"{step} cannot use {kind.value}: write Pipe({describe(function)}).")
    return function


class Filter(Described, ItemStage[In, Out], Typed[In, Out, Shape]):
    """Keep the items for which `predicate` is true.

    >>> list(Filter(str.isupper).stream(["a", "B"]))
    ['B']
    """

    @overload
    def __init__(self: "Filter[T, U, None]", predicate: Callable[[T], TypeGuard[U]]) -> None: ...
    @overload
    def __init__(self: "Filter[T, U, None]", predicate: "Callable[[T], TypeIs[U]]") -> None: ...
    @overload
    def __init__(self: "Filter[Item, Item, Same]", predicate: Callable[[Item], object]) -> None: ...
    def __init__(self, predicate: Callable[[Any], object]) -> None:
        self._predicate = _require_plain(predicate, "Filter", Kind.FUNCTION)

    def traits(self) -> Traits:
        return PARALLEL

    def needs(self, later: Wanted, /) -> Wanted:
        return EVERYTHING  # and, unlike most stages, it counts no batches

    def feeder(self, run: Run, /) -> Feeder:
        predicate = self._predicate

        def feed(item: T) -> Iterable[T]:
            if type(verdict := predicate(item)) is CoroutineType:
                refuse_coroutine(verdict, self)
            return (item,) if verdict else ()

        return Feeder(feed)


class FlatMap(Described, ItemStage[T, U]):
    """Pass on each element of the iterable that `fn` returns for an item.

    >>> list(FlatMap(str.split).stream(["a b", "c"]))
    ['a', 'b', 'c']
    """

    def __init__(self, fn: Callable[[T], Iterable[U]]) -> None:
        self._fn = _require_plain(fn, "FlatMap", Kind.FUNCTION, Kind.GENERATOR)

    def traits(self) -> Traits:
        return PARALLEL

    def feeder(self, run: Run, /) -> Feeder:
        name, fn = repr(self), self._fn

        def feed(item: T) -> Iterable[Any]:
            result: Any = fn(item)
            if type(result) in (list, tuple, str):
                return result  # type: ignore[no-any-return]
            # Any other source is a run of its own, which leaves nothing behind for each item.
            if isinstance(result, BaseSource) and sides_of(result.__plan__()):
                result = run.read(result)
            return as_items(iter(result) if isinstance(result, str) else result, name)

        return Feeder(feed)


class Take(Described, ItemStage[Any, Any], AnyItem):
    """The first `n` items. Item `n + 1` is never pulled.

    >>> list(Take(2).stream(range(9)))
    [0, 1]
    """

    def __init__(self, n: int, *, name: str | None = None) -> None:
        self._n, self._name = require_count("n", n, 0), name

    def traits(self) -> Traits:
        return Traits(stateful=True, name=self._name, settings=self._n)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, counted=True)

    def feeder(self, run: Run, /) -> Feeder:
        state, last = run.state(), self._n

        def feed(item: T) -> Iterable[T]:
            taken = state["taken"] = state.get("taken", 0) + 1
            feeder.is_done = taken == last
            return (item,)

        feeder = Feeder(feed, is_done=state.get("taken", 0) == last)
        return feeder


class Skip(Described, ItemStage[Any, Any], AnyItem):
    """All the items after the first `n`.

    >>> list(Skip(2).stream([1, 2, 3]))
    [3]
    """

    def __init__(self, n: int, *, name: str | None = None) -> None:
        self._n, self._name = require_count("n", n, 0), name

    def traits(self) -> Traits:
        return Traits(stateful=True, name=self._name, settings=self._n)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, counted=True)

    def feeder(self, run: Run, /) -> Feeder:
        state = run.state()

        def feed(item: T) -> Iterable[T]:
            if (skipped := state.get("skipped", 0)) == self._n:
                return (item,)
            if is_frame(item):
                raise TypeError(
                    f"{self!r} counts items, and these are batches of many rows each. To leave out "
                    f"rows, write SkipRows({self._n}); if whole batches are meant, "
                    f"stage(itertools.islice, {self._n}, None)."
                )
            state["skipped"] = skipped + 1
            return ()

        return Feeder(feed)


class TakeWhile(Described, ItemStage[In, Out], Typed[In, Out, Same]):
    """The items before the first for which `predicate` is false. None is pulled after that one.

    >>> list(TakeWhile(str.isupper).stream(["A", "b", "C"]))
    ['A']
    """

    def __init__(
        self: "TakeWhile[Item, Item]",
        predicate: Callable[[Item], object],
        *,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._predicate: Callable[[Any], object] = _require_plain(
            predicate, "TakeWhile", Kind.FUNCTION
        )

    def traits(self) -> Traits:
        return Traits(stateful=True, name=self._name, settings=self._predicate)

    def feeder(self, run: Run, /) -> Feeder:
        state = run.state()

        def feed(item: T) -> Iterable[T]:
            if refuse_coroutine(self._predicate(item), self):
                return (item,)
            feeder.is_done = state["is_done"] = True
            return ()

        feeder = Feeder(feed, is_done="is_done" in state)
        return feeder
