"""`source(a list or a range)`, which resumes by index."""

import marshal
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

from etlrelay.core.contracts import Wanted
from etlrelay.core.extension import ResumableSource
from etlrelay.core.kinds import is_batch, is_frame
from etlrelay.core.run import Run

# The last version whose bytes depend on the values alone, and not on how they are shared.
_MARSHAL_VERSION = 2
_DEEPEST = 8


class Listed(ResumableSource[Any]):
    """A position counts the whole items that were taken, and the rows of a batch after them.

    It has two checksums of all those items: as they were taken, and as the steps have left them,
    since a step may change an item in place. The next run's list must start with either.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items
        self._left_count = self._left_sum = 0

    def origin(self) -> Any:
        return "a list or a range"

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Any, Any]]:
        items, index, skipped, taken_sum = self._items, 0, 0, 0
        if position:
            index, skipped = position["items"], position["rows"]
            taken_sum = self._require_same_start(position, index + bool(skipped))
        while index < len(items):
            item = items[index]
            if not skipped:
                taken_sum = _checksum(item, taken_sum)
            if type(item) not in (int, str, dict) and is_batch(item):
                rest = type(item)(item.table.slice(skipped)) if skipped else item
                yield rest, partial(self._within, index, skipped, taken_sum)
            else:
                yield item, (index + 1, 0, taken_sum)
            index, skipped = index + 1, 0

    def _within(self, index: int, skipped: int, taken_sum: int, rows: int) -> tuple[int, int, int]:
        is_cut = skipped + rows < len(self._items[index])
        return (index, skipped + rows, taken_sum) if is_cut else (index + 1, 0, taken_sum)

    def to_save(self, position: tuple[int, int, int]) -> dict[str, Any]:
        count, rows, taken_sum = position
        return {"items": count, "rows": rows, "sums": [taken_sum, self._sum(count + bool(rows))]}

    def _sum(self, count: int) -> int:
        for index in range(self._left_count, count):
            self._left_sum = _checksum(self._items[index], self._left_sum)
        self._left_count = count
        return self._left_sum

    def _require_same_start(self, position: dict[str, Any], count: int) -> int:
        if count <= len(self._items):
            if "sums" in position and self._sum(count) in position["sums"]:
                return int(position["sums"][0])
            if "last" in position and position["last"] == self._format_1_mark(position["items"]):
                return self._sum(count)
        raise ValueError(
            f"the checkpoint has taken {count:,} items of a list that this one does not start "
            "with. Only add to the end of the list, or delete the checkpoint to start over."
        )

    def _format_1_mark(self, taken: int) -> int | None:
        item = self._items[taken - 1] if taken else None
        return zlib.crc32(ascii(item).encode()) if type(item) in (str, bytes, int) else None


def _checksum(item: Any, so_far: int) -> int:
    try:
        return zlib.crc32(marshal.dumps(item, _MARSHAL_VERSION), so_far)
    except ValueError:
        return zlib.crc32(ascii(_content(item, _DEEPEST)).encode(), so_far)


def _content(value: Any, depth: int) -> Any:
    """What `value` holds, in a form that is the same in another process."""
    inner = partial(_content, depth=depth - 1)
    if isinstance(value, str | bytes | int | float) or not depth:
        return repr(value) if depth else None
    if is_frame(value):
        import pyarrow as pa

        return [inner(batch.to_pylist()) for batch in pa.table(value).combine_chunks().to_batches()]
    if isinstance(value, Mapping):
        return [(inner(key), inner(each)) for key, each in value.items()]
    if isinstance(value, Set):
        return sorted(map(ascii, map(inner, value)))
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ or hasattr(value, "__dataclass_fields__"):
        names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
        shown = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
        return type(value).__name__, inner(shown)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
