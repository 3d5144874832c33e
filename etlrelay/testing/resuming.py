"""The law `resumes`: from each position, a `ResumableSource` gives just the rows that follow."""

import time
from dataclasses import dataclass
from random import Random
from typing import Any

from more_itertools import unique_everseen

from etlrelay.checkpoints.store import as_json
from etlrelay.core.contracts import EVERYTHING
from etlrelay.core.describe import describe
from etlrelay.core.extension import NO_ITEM, ResumableSource, moved_to, resumed
from etlrelay.core.kinds import rows_in as count_rows
from etlrelay.core.operator import BaseSource
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Items, Rows, rows_in, same, unbatched
from etlrelay.testing.deadline import progress
from etlrelay.testing.verdict import Broken

# Up to so many positions are all tried. Of more, the likeliest go first, until the time is up.
_ALWAYS_ALL = 200
_AT_LEAST = 32
_SECONDS = 3
# After the first positions, only the start of the rest is read.
_READ_TO_THE_END = 6
_START_OF_THE_REST = 16

_CAUSE = (
    'a position must mean "after this item", count from the very start even in a resumed read, '
    "and be enough to find the place again. Only None is the start: 0 is not."
)


@dataclass(frozen=True)
class _Read:
    items: Items  # with batches as their rows
    positions: dict[int, Any]  # by the number of those that come before


def resumable_part(source: BaseSource[Any]) -> ResumableSource[Any] | None:
    """The source at the head of `source`, if it is set up to resume."""
    part = source.__plan__()[0].part
    if not isinstance(part, ResumableSource):
        return None
    try:
        part.origin()
    except ValueError:  # as a checkpoint would be refused
        return None
    return part


def _read(source: ResumableSource[Any], position: Any, most: int | None = None) -> _Read:
    progress()
    read = _Read([], {})
    try:
        with Run() as run:
            pairs = resumed(source, run, clone(position), EVERYTHING)
            try:
                for pair in pairs:
                    position = _note(read, pair, position)
                    if most is not None and len(read.items) >= most:
                        break
            finally:
                close_iterator(pairs, None)
    except Broken:
        raise
    except Exception as error:
        cause = f"{_CAUSE} JSON turns a tuple into a list, and a key into text."
        raise Broken(f"from {describe(position)}, it raised {error!r}", cause) from error
    return read


def _note(read: _Read, pair: Any, whole: Any) -> Any:
    """Gives the whole position after `pair`, as `whole` is the one before it."""
    if not isinstance(pair, tuple) or len(pair) != 2 or pair[1] is None:
        raise Broken(f"it yielded {describe(pair)}, not an item and a position", _CAUSE)
    item, position = pair
    size = 0 if item is NO_ITEM else count_rows(item)
    # A function gives the position after any row of a batch.
    cuts = sorted({min(1, size), (size + 1) // 2, size}) if callable(position) else [size]
    for cut in cuts:
        whole = moved_to(whole, position(cut) if callable(position) else position)
        whole = read.positions[len(read.items) + cut] = as_json(whole, "a position")
    if item is not NO_ITEM:
        read.items.extend(unbatched([clone(item)]))
    return whole


def _likeliest_first(counts: list[int]) -> list[int]:
    """The two ends, then where pages tend to end, then the others in no order."""
    pages = [size + off for size in (10, 100, 1000, 50, 500, 64, 256, 1024) for off in (0, -1, 1)]
    known = set(counts)
    shuffled = Random(0).sample(counts, len(counts))
    likeliest = [*counts[:2], *counts[-2:], *(n for n in pages if n in known)]
    return list(unique_everseen(likeliest + shuffled))


def resumes(source: ResumableSource[Any] | None, unread: Any) -> None:
    """`unread` is a copy of `source` from before any read, as another process would have."""
    if source is None:
        return
    whole = _read(source, None)
    rows = rows_in(whole.items, as_table=True)
    counts, deadline = _likeliest_first(list(whole.positions)), time.monotonic() + _SECONDS
    for tried, count in enumerate(counts):
        if len(counts) > _ALWAYS_ALL and tried >= _AT_LEAST and time.monotonic() > deadline:
            break
        most = None if tried < _READ_TO_THE_END else _START_OF_THE_REST
        rest = _require_rest(
            unread, whole.positions[count], whole.items[count:], rows[count:], most
        )
        # A resumed read may be cut short in its turn.
        for taken, position in list(rest.positions.items())[:1]:
            after = count + taken
            if position != whole.positions.get(after):
                is_in_order = rows_in(rest.items[:taken], as_table=True) == rows[count:after]
                if is_in_order:
                    _require_rest(unread, position, whole.items[after:], rows[after:], most)


def _require_rest(
    source: ResumableSource[Any], position: Any, items: Items, rows: Rows, most: int | None
) -> _Read:
    if most is not None:
        start = _read(source, position, most)
        if rows_in(start.items, as_table=True) == rows[: max(most, len(start.items))]:
            return start
    rest = _read(source, position)
    # In any order, since a query may break ties differently, and each row still comes once.
    if not same(rows_in(rest.items, as_table=True), rows, in_order=False):
        raise Broken(
            f"from the position {describe(position)}, it does not give the items that follow",
            _CAUSE,
            differing={"Resumed": rest.items, "Expected": items},
        )
    return rest
