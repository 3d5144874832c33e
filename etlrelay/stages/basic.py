"""Stages that choose, multiply or count off items."""

from collections.abc import Callable, Hashable, Iterable
from itertools import count
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeGuard, overload

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import EVERYTHING, Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_count
from etlrelay.core.inspect import sides_of
from etlrelay.core.kinds import Kind, as_items, kind_of, refuse_coroutine
from etlrelay.core.lift import is_function, require_function
from etlrelay.core.operator import AnyItem, BaseSource, Same, Shape, T, Typed, U, Whatever
from etlrelay.core.protocols import In, Item, Out
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.stages.keys import key_function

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
        return Traits(stateless=True)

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
        return Traits(stateless=True)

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

    >>> list(Take(2).stream(count()))
    [0, 1]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n, 0)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, counted=True)

    def feeder(self, run: Run, /) -> Feeder:
        numbers, last = count(1), self._n

        def feed(item: T) -> Iterable[T]:
            feeder.is_done = next(numbers) == last
            return (item,)

        feeder = Feeder(feed, is_done=last == 0)
        return feeder


class Skip(Described, ItemStage[Any, Any], AnyItem):
    """All the items after the first `n`.

    >>> list(Skip(2).stream([1, 2, 3]))
    [3]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n, 0)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, counted=True)

    def feeder(self, run: Run, /) -> Feeder:
        positions, first = count(), self._n
        return Feeder(lambda item: (item,) if next(positions) >= first else ())


class TakeWhile(Described, ItemStage[In, Out], Typed[In, Out, Same]):
    """The items before the first for which `predicate` is false. None is pulled after that one.

    >>> list(TakeWhile(str.isupper).stream(["A", "b", "C"]))
    ['A']
    """

    def __init__(self: "TakeWhile[Item, Item]", predicate: Callable[[Item], object]) -> None:
        self._predicate: Callable[[Any], object] = _require_plain(
            predicate, "TakeWhile", Kind.FUNCTION
        )

    def feeder(self, run: Run, /) -> Feeder:
        def feed(item: T) -> Iterable[T]:
            feeder.is_done = not refuse_coroutine(self._predicate(item), self)
            return () if feeder.is_done else (item,)

        feeder = Feeder(feed)
        return feeder


class Distinct(Described, ItemStage[In, Out], Typed[In, Out, Same]):
    """The first item with each `key(item)`, or with no key, the first of equal items.

    It remembers every key. Dicts, lists, sets and dataclasses can be keys too.

    >>> list(Distinct(str.lower).stream(["a", "A", "b"]))
    ['a', 'b']
    """

    @overload
    def __init__(self: "Distinct[object, Whatever]", key: None = None) -> None: ...
    @overload
    def __init__(self: "Distinct[Item, Item]", key: Callable[[Item], object]) -> None: ...
    def __init__(self, key: Callable[[Any], object] | None = None) -> None:
        self._key = None if key is None else require_function(key, "key", "the item")

    def feeder(self, run: Run, /) -> Feeder:
        seen: set[Hashable] = set()
        key_of = key_function(self._key, self)

        def feed(item: T) -> Iterable[T]:
            if (key := key_of(item)) in seen:
                return ()
            seen.add(key)
            return (item,)

        return Feeder(feed)
