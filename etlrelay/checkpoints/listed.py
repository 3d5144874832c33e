"""`source(a list or a range)`, which resumes by index."""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from etlrelay.core.contracts import Wanted
from etlrelay.core.extension import ResumableSource
from etlrelay.core.run import Run
from etlrelay.tables.values.batch import Batch


class Listed(ResumableSource[Any]):
    """A position counts the whole items that were taken, and the rows of a batch after them."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def origin(self) -> Any:
        return "a list or a range"

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Any, Any]]:
        start, skipped = (position["items"], position["rows"]) if position else (0, 0)
        if position and (start > len(self._items) or position["last"] != self._mark(start)):
            raise ValueError(
                f"the checkpoint has taken {start:,} items of a list that this one does not start "
                "with. Only add to the end of the list, or delete the checkpoint to start over."
            )
        for index in range(start, len(self._items)):
            item = self._items[index]
            yield (
                Batch(item.table.slice(skipped)) if skipped else item,
                partial(self._after, index, skipped),
            )
            skipped = 0

    def _after(self, index: int, skipped: int, rows: int) -> dict[str, Any]:
        item = self._items[index]
        is_cut = isinstance(item, Batch) and skipped + rows < len(item)
        taken = index if is_cut else index + 1
        return {"items": taken, "rows": skipped + rows if is_cut else 0, "last": self._mark(taken)}

    def _mark(self, taken: int) -> int | None:
        """A checksum of the last item that was taken, if no step can have changed it."""
        item = self._items[taken - 1] if taken else None
        return zlib.crc32(ascii(item).encode()) if type(item) in (str, bytes, int) else None
