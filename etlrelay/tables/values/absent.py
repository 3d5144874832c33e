"""Keys that some dicts lack, where those dicts become a table on their way to an upsert."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from etlrelay.core.inspect import sinks_of
from etlrelay.core.run import Run
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.gaps import gaps_in

T = TypeVar("T")


def feeds_an_upsert(run: Run) -> bool:
    """True if a sink of `run` would write a null over a stored value."""
    return any(node.traits.updates for node in sinks_of(run.plan))


def refuse_absent_keys(rows: Sequence[Collection[str]], names: Collection[str], fix: str) -> None:
    """In a batch, an absent key is a null, and an upsert would write that over a stored value."""
    for row in rows:
        if len(row) < len(names):
            raise _would_write_null(min(set(names).difference(row)), fix)


def without_gaps(item: T) -> T:
    """`item`, unless it is a batch that was made from dicts with absent keys."""
    if isinstance(item, Batch) and (gaps := gaps_in(item.table)):
        raise _would_write_null(gaps[0], "leave out Batch.from_rows")
    return item


def _would_write_null(name: str, fix: str) -> ValueError:
    return ValueError(
        f"some rows lack the key {name!r}, so the upsert would write null over its stored values. "
        f"To leave those alone, give the sink the dicts themselves: {fix}. If null is meant, give "
        "every row that key, with None."
    )


def with_every_key(items: Iterable[Any], fix: str) -> Iterator[Any]:
    """`items`, of which the dicts must all have the same keys."""
    first: set[str] | None = None
    for item in items:
        if isinstance(item, Mapping):
            first = set(item) if first is None else first
            if item.keys() != first:
                refuse_absent_keys([first, item], first.union(item), fix)
        yield without_gaps(item)
