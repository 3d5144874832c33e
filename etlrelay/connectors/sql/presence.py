"""Which columns each row came with, since in a table an absent value looks like a null."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, Self

from etlrelay.core.kinds import is_frame
from etlrelay.tables.values.batch import as_batch
from etlrelay.tables.values.widening import as_row

Names = frozenset[str]


class Presence:
    """The rows of a load, as stretches that each have one set of columns.

    >>> presence = Presence()
    >>> _ = list(presence.watching([{"a": 1}, {"a": 2}, {"a": 3, "b": 4}]))
    >>> [(sorted(names), count) for names, count in presence]
    [(['a'], 2), (['a', 'b'], 1)]
    """

    def __init__(self) -> None:
        self._numbers: dict[Names, int] = {}
        self._sets, self._counts = array("q"), array("q")

    def watching(self, items: Iterable[Any]) -> Iterator[Any]:
        last: Set[str] | None = None
        names: Set[str]
        for item in items:
            if type(item) is not dict and not isinstance(item, Mapping):
                item = item if is_frame(item) else as_row(item)
            if type(item) is dict or isinstance(item, Mapping):
                names, count = item.keys(), 1
            else:
                item = as_batch(item)
                names, count = set(item.table.column_names), len(item)
            if names == last:
                self._counts[-1] += count
            elif count:
                self._add(last := frozenset(names), count)
            yield item

    def _add(self, names: Names, count: int) -> None:
        self._sets.append(self._numbers.setdefault(names, len(self._numbers)))
        self._counts.append(count)

    def __iter__(self) -> Iterator[tuple[Names, int]]:
        return zip(map(list(self._numbers).__getitem__, self._sets), self._counts, strict=True)

    @property
    def varies(self) -> bool:
        return len(self._numbers) > 1

    def to_json(self) -> Any:
        if not self.varies:
            return None
        return {
            "names": list(map(sorted, self._numbers)),
            "sets": list(self._sets),
            "counts": list(self._counts),
        }

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        presence = cls()
        if saved is not None:
            sets = [frozenset(names) for names in saved["names"]]
            for number, count in zip(saved["sets"], saved["counts"], strict=True):
                presence._add(sets[number], count)
        return presence
