"""`Route`. It loads pyarrow only for a key that is a `col` expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.lift import require_function
from etlrelay.core.protocols import In, Sink
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.side import SideSink

if TYPE_CHECKING:
    from etlrelay.tables.expr.tree import Expr


class Branch(SideSink):
    """One of the sinks of a `Route`, which is a main output although it is fed from the side."""


class Route(Described, TransactionalSink[In]):
    """Send each item to `sinks[key(item)]`, or each row if `key` is a `col` expression.

    What has no route goes to `otherwise`, or is an error. All the sinks commit together.

    With an expression, a sink that gets no rows still gets the columns. Each sink has a thread and
    gets copies, so for many keys use a `FolderSink` with `partition_by`.

    >>> from etlrelay import Collect
    >>> short, rest = Collect(), Collect()
    >>> Route(len, {1: short}, otherwise=rest).write(["a", "bc", "d"])
    >>> short.items, rest.items
    (['a', 'd'], ['bc'])
    """

    def __init__(
        self,
        key: Callable[[In], object] | Expr,
        sinks: Mapping[Any, Sink[In]] | Sequence[Sink[In]],
        otherwise: Sink[In] | None = None,
    ) -> None:
        if isinstance(sinks, list | tuple):
            sinks = dict(enumerate(sinks))
        if not isinstance(sinks, Mapping) or not (sinks or otherwise is not None):
            raise TypeError(f"Route takes a dict from each key to its sink, not {describe(sinks)}")
        if callable(key):
            self._key: Any = require_function(key, "Route's key", "the item")
        else:
            from etlrelay.tables.steps.split import require_key

            self._key = require_key(key)
        # Several keys may name one sink, which still has a single input.
        given = [*sinks.values(), *([] if otherwise is None else [otherwise])]
        branches = {id(sink): Branch(sink) for sink in given}
        self._branches = tuple(branches.values())
        self._routes = {value: branches[id(sink)] for value, sink in sinks.items()}
        self._otherwise = branches.get(id(otherwise))

    def traits(self) -> Traits:
        return Traits(inner=self._branches, any_thread=True, exempt_from=["keeps_order"])

    def begin(self, run: Run, /) -> Transaction[In]:
        return _Sending(partial(self.__send, run))

    def __send(self, run: Run, items: Iterable[Any]) -> None:
        if callable(self._key):
            for item in items:
                self.__branch_for(self._key(item)).send(run, snapshot(item))
            return
        from etlrelay.tables.steps.split import split_rows

        for branch, batch in split_rows(items, self._key, self.__branch_for, self._branches):
            branch.send(run, batch)

    def __branch_for(self, value: object) -> Branch:
        try:
            branch = self._routes.get(value, self._otherwise)
        except TypeError:  # what has no hash is no key of a dict
            branch = self._otherwise
        if branch is None:
            raise ValueError(
                f"there is no route for the key {describe(value)}, only for "
                f"{describe(list(self._routes))}. Add one, or pass a sink as otherwise=."
            )
        return branch


class _Sending(Transaction[Any]):
    """Has nothing of its own to commit: each branch has a transaction in the same commit."""

    def __init__(self, send: Callable[[Iterable[Any]], None]) -> None:
        self._send = send

    def write(self, items: Iterable[Any], /) -> None:
        self._send(items)
