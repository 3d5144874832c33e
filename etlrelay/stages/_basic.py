"""Stages that choose, multiply or count off items."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described, describe
from etlrelay.core._errors import require_count
from etlrelay.core._extension import PassthroughStage, RunStage
from etlrelay.core._inspect import sides_of
from etlrelay.core._kinds import Kind, as_items, kind_of, refuse_coroutine
from etlrelay.core._lift import is_function
from etlrelay.core._operator import BaseSource, T, U
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted


def _require_plain(function: T, step: str, *kinds: Kind) -> T:
    if not is_function(function):
        raise TypeError(
            f"{step} takes a function of one item, not {describe(function)}. "
            "For the rows of a table, use Where(...) or rows(fn)."
        )
    if (kind := kind_of(function)) not in kinds:
        raise TypeError(f"{step} cannot use {kind.value}: write Pipe({describe(function)}).")
    return function


class Filter(Described, PassthroughStage):
    """Keep the items for which `predicate` is true.

    >>> list(Filter(str.isupper).stream(["a", "B"]))
    ['B']
    """

    def __init__(self, predicate: Callable[[Any], object]) -> None:
        self._predicate = _require_plain(predicate, "Filter", Kind.FUNCTION)

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        # Not `filter`, which would take the predicate's StopIteration for the end.
        return (item for item in items if refuse_coroutine(self._predicate(item), self))


class FlatMap(Described, RunStage[T, U]):
    """Pass on each element of the iterable that `fn` returns for an item.

    >>> list(FlatMap(str.split).stream(["a b", "c"]))
    ['a', 'b', 'c']
    """

    def __init__(self, fn: Callable[[T], Iterable[U]]) -> None:
        self._fn = _require_plain(fn, "FlatMap", Kind.FUNCTION, Kind.GENERATOR)

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[U]:
        name = repr(self)
        for item in items:
            result: Any = self._fn(item)
            # Any other source is a run of its own, which leaves nothing behind for each item.
            if isinstance(result, BaseSource) and sides_of(result.__plan__()):
                result = run.read(result)
            yield from as_items(iter(result) if isinstance(result, str) else result, name)


class Take(Described, PassthroughStage):
    """The first `n` items. Item `n + 1` is never pulled.

    >>> from itertools import count
    >>> list(Take(2).stream(count()))
    [0, 1]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n, 0)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        return islice(items, self._n)
