"""Keys that some dicts lack, where those dicts become a table on their way to an upsert."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from etlrelay.core.inspect import sinks_of
from etlrelay.core.run import Run


def feeds_an_upsert(run: Run) -> bool:
    return any(node.traits.updates for node in sinks_of(run.plan))


def refuse_absent_keys(rows: Sequence[Collection[str]], names: Collection[str], fix: str) -> None:
    """In a batch, an absent key is a null, and an upsert would write that over a stored value."""
    for row in rows:
        if len(row) < len(names):
            raise ValueError(
                f"some rows lack the key {min(set(names).difference(row))!r}, so the upsert would "
                "write null over its stored values. To leave those alone, give the sink the dicts "
                f"themselves: {fix}. If null is meant, give every row that key, with None."
            )


def with_every_key(items: Iterable[Any], fix: str) -> Iterator[Any]:
    """`items`, of which the dicts must all have the same keys."""
    first: set[str] | None = None
    for item in items:
        if isinstance(item, Mapping):
            first = set(item) if first is None else first
            if item.keys() != first:
                refuse_absent_keys([first, item], first.union(item), fix)
        yield item
