"""Capturing what `Tee` and `Rejects` would write, in a test run."""

import threading
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextvars import Context, copy_context
from itertools import count
from typing import Any

from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.functions import source
from etlrelay.core.operator import BaseSource
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.run import Run
from etlrelay.runtime.side import SideSink, stand_in
from etlrelay.tables.route import Branch


class SideCapture:
    """In `context`, a side sink's items go to `written`, under the sink's description."""

    def __init__(self) -> None:
        self.written: dict[str, list[Any]] = {}
        self._names: dict[Hashable, tuple[str, Node]] = {}  # the node keeps its id from reuse
        self._lock = threading.Lock()
        self.context = copy_context()
        self.context.run(stand_in.set, self._plan_for)

    def _plan_for(self, side: SideSink) -> Plan:
        if isinstance(side, Branch):  # a Route's sinks are the main ones
            return side._plan
        *steps, sink = side._plan
        target = sink.traits.replaces
        with self._lock:
            if (
                key := id(sink.part) if target is None else (target, sink.traits.part)
            ) not in self._names:
                numbered = (sink.label + f" #{n}" * (n > 1) for n in count(1))
                name = next(name for name in numbered if name not in self.written)
                self._names[key], self.written[name] = (name, sink), []
        kept = self.written[self._names[key][0]]
        return *steps, Node(Role.SINK, _StandIn(sink, kept))

    def guarded(self, dataset: Any) -> Any:
        """`dataset`, such that reading it after the run writes nothing either."""
        if isinstance(dataset, BaseSource):
            return source(lambda: _read_in(self.context.copy(), dataset))
        return _read_in(self.context.copy(), dataset) if isinstance(dataset, Generator) else dataset


def _read_in(context: Context, dataset: Iterable[Any]) -> Iterator[Any]:
    items: Any = iter(dataset)
    end = object()
    try:
        while (item := context.run(next, items, end)) is not end:
            yield item
    finally:
        context.run(items.close)


class _StandIn(TransactionalSink[Any]):
    def __init__(self, sink: Node, kept: list[Any]) -> None:
        self._sink, self._kept = sink, kept

    def __repr__(self) -> str:
        return self._sink.label

    def traits(self) -> Traits:
        return Traits(any_thread=True)

    def begin(self, run: Run, /) -> Transaction[Any]:
        if (target := self._sink.traits.replaces) is not None:
            run.claim(
                (target, self._sink.traits.part), self._sink.label
            )  # as the sink itself would
        return _Keeping(self._kept, replaces=target is not None)


class _Keeping(Transaction[Any]):
    def __init__(self, kept: list[Any], *, replaces: bool) -> None:
        self._kept, self._replaces = kept, replaces

    def write(self, items: Iterable[Any], /) -> None:
        self._items = list(items)

    def commit(self) -> None:
        if self._replaces:
            self._kept[:] = self._items
        else:
            self._kept += self._items
