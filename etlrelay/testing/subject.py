"""The step that is being checked, and what it gives for each input."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from toolz import curry

from etlrelay.core.functions import as_step
from etlrelay.core.inspect import is_threaded, main_nodes
from etlrelay.core.lift import Adapter
from etlrelay.runtime.copies import clone
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.widening import gather
from etlrelay.testing.compare import Items, Rows, rows_in, same, unchunked
from etlrelay.testing.examples import Examples, Long, pattern
from etlrelay.testing.probes import Feed, fresh_copy
from etlrelay.testing.strategies import is_filled
from etlrelay.testing.verdict import Broken, Inconclusive

T = TypeVar("T")

_SAMPLE = 24


class Output(list[Any]):
    """Copies of what a step yielded, each made at that moment."""

    @cached_property
    def rows(self) -> Rows:
        return rows_in(self)

    @cached_property
    def unchunked_rows(self) -> Rows:
        return rows_in(unchunked(self))


class Subject:
    """Runs fresh copies of `step`, once for each input, however many laws ask."""

    def __init__(
        self,
        step: object,
        inputs: Any,
        max_examples: int,
        allowed: tuple[type[Exception], ...],
        waived: Collection[str],
    ) -> None:
        self.step, self.allowed = step, allowed
        self.order_matters = "keeps_order" not in waived
        self.is_deterministic = "deterministic" not in waived
        self._is_threaded = is_threaded(as_step(step).__plan__())
        self.may_drain = "lazy" in waived
        self.has_given = False
        self.has_used_threads = self._is_threaded
        self._known: dict[Hashable, tuple[object, Any]] = {}
        self.examples = Examples(
            inputs, max_examples, lambda items: isinstance(self.outcome(items), Output)
        )

    def once(self, key: Hashable, work: Callable[[], T], items: Iterable[Any] = ()) -> T:
        """The result of `work`, which is done once for `key` and these very `items`."""
        held = tuple(items)  # or another object could get the id of one of them
        key = key, *map(id, held)
        if key not in self._known:
            self._known[key] = held, work()
        result: T = self._known[key][1]
        return result

    def fresh(self) -> Any:
        return fresh_copy(self.step)

    def run(self, items: Iterable[Any], step: object = None) -> Output:
        """A new run, of `step` or else of a fresh copy, on `items` as they are."""
        output, threads = Output(), threading.active_count()
        for result in as_step(self.fresh() if step is None else step).stream(items):
            if not output and threading.active_count() > threads:
                self.has_used_threads = True
            output.append(clone(result))
        self.has_given = self.has_given or any(map(is_filled, output))
        return output

    def sample(self) -> Items:
        """One input of middling length, with repeats, for a law that takes too long for many."""
        values = self.examples.values
        places = range(min(len(values), _SAMPLE))
        repeats = () if self.examples.are_unique else pattern(_SAMPLE // 2)
        return self.once("sample", lambda: values.at([*repeats, *places, *repeats]))

    def arguments(self) -> list[Any]:
        """What its parts were made with."""
        return list(_arguments(node.part for node in main_nodes(as_step(self.step).__plan__())))

    def is_given_at_least(self, count: int) -> bool:
        return any(type(value) is int and value >= count for value in self.arguments())

    def attempt(self, items: Items, step: object = None) -> Output | Exception:
        try:
            return self.run(Feed(items), step)
        except Exception as error:
            return error

    def outcome(self, items: Items) -> Output | Exception:
        """What the first run on `items` gave, or raised."""
        return self.once("outcome", lambda: self.attempt(items), items)

    def output(self, items: Items) -> Output:
        if isinstance(outcome := self.outcome(items), Exception):
            raise Inconclusive from outcome
        return outcome

    def splittings(self, items: Items) -> list[Items]:
        """Batches as one batch, as they are, and row by row. Other items only as they are."""
        return self.once("splittings", lambda: _splittings(items), items)

    def require_same(
        self,
        items: Items,
        what: str,
        cause: str,
        outputs: Mapping[str, Output],
        *,
        shown: Mapping[str, Items] | None = None,
        in_any_order: bool = False,
    ) -> None:
        """Break if two `outputs` for the rows of `items` differ."""
        left, right = outputs.values()
        in_order = self.order_matters and not in_any_order
        if same(left.rows, right.rows, in_order=in_order):
            return
        if isinstance(items, Long) and self._is_threaded:
            return  # in a long run a timer fires, or a thread overtakes another
        # Where chunks end may depend on the clock, or on which items came first.
        may_be_rechunked = isinstance(items, Long) or not in_order
        are_chunks = may_be_rechunked and all(isinstance(item, list) for item in [*left, *right])
        if not (are_chunks and same(left.unchunked_rows, right.unchunked_rows, in_order=in_order)):
            raise Broken(what, cause, shown, differing=outputs, in_order=in_order)


def _splittings(items: Items) -> list[Items]:
    if not all(isinstance(item, Batch) for item in items):
        return [items]
    joined = items
    if len(items) > 1:
        with suppress(ValueError):
            joined = [Batch(gather(items).combine_chunks())]
    singles = [Batch(item.table.slice(row, 1)) for item in items for row in range(len(item))]
    return [joined, items, singles]


def with_empty_batch(items: Items) -> Items:
    first = items[0]
    return [Batch(first.table.slice(0, 0)), *items] if isinstance(first, Batch) else items


def _arguments(parts: Iterable[Any]) -> Iterator[Any]:
    for part in parts:
        if isinstance(part, Adapter):
            yield from (*part.args, *part.kwargs.values(), *_arguments([part.target]))
        elif isinstance(part, partial | curry):
            yield from (*part.args, *(part.keywords or {}).values())
        else:
            yield from getattr(part, "__dict__", {}).values()
