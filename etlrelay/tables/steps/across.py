"""Table steps that remember something from one batch to the next."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.errors import require_count
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.tables.engine.sort import latest_rows
from etlrelay.tables.engine.workspace import WHOLE_TABLE
from etlrelay.tables.steps.base import with_columns
from etlrelay.tables.values.batch import Batch, TableLike, as_batch
from etlrelay.tables.values.constants import booleans
from etlrelay.tables.values.equality import comparable_values
from etlrelay.tables.values.types import require_names


class Dedupe(Described, ItemStage[TableLike, Batch]):
    """Keep the first row for each key; with no `keys`, for each whole row.

    Every distinct key stays in memory for the run. With `latest`, the row that is kept is the one
    with the greatest value in that column, and DuckDB finds it once the stream has ended.

    >>> batch = Batch.from_rows([{"id": 1}, {"id": 1}])
    >>> [part.rows() for part in Dedupe("id").stream([batch, batch])]
    [[{'id': 1}], []]
    """

    def __init__(self, *keys: str, latest: str | None = None) -> None:
        self._keys = keys
        self._latest = latest
        self._uses = require_names("Dedupe", keys if latest is None else [*keys, latest])

    def traits(self) -> Traits:
        return Traits(exempt_from=() if self._latest is None else WHOLE_TABLE)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._uses) if self._keys else Wanted()

    def _keys_of(self, table: pa.Table) -> Iterable[Any]:
        names = self._keys or table.column_names
        rows = zip(*(comparable_values(table[name]) for name in names), strict=True)
        if self._keys:
            return rows
        # A column that comes later was null before, so nulls stay out of a whole row's key.
        return (
            frozenset(pair for pair in zip(names, row, strict=True) if pair[1] is not None)
            for row in rows
        )

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        if self._latest is None:
            return super().stream_in(run, items)
        return latest_rows(run, items, self._keys, self._latest)

    def feeder(self, run: Run, /) -> Feeder:
        if self._latest is not None:
            raise TypeError(
                f"{self!r} needs the whole stream, so astream cannot run it. "
                "Write `async for item in source(async_iterable) | step`."
            )
        seen: set[Any] = set()

        def feed(item: TableLike) -> list[Batch]:
            batch = with_columns(item, self._keys)
            first = []
            for key in self._keys_of(batch.table):
                first.append(key not in seen)
                seen.add(key)
            return [batch if all(first) else Batch(batch.table.filter(booleans(first)))]

        return Feeder(feed)


class TakeRows(Described, ItemStage[TableLike, Batch]):
    """The first `n` rows. No batch is pulled after the one that completes them.

    >>> batch = Batch.from_rows([{"a": 1}, {"a": 2}])
    >>> [len(part) for part in TakeRows(3).stream([batch] * 5)]
    [2, 1]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n, 0)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, rows=max(self._n, 1))

    def feeder(self, run: Run, /) -> Feeder:
        left = self._n

        def feed(item: TableLike) -> list[Batch]:
            nonlocal left
            batch = as_batch(item)
            taken = batch if len(batch) <= left else Batch(batch.table.slice(0, left))
            left -= len(batch)
            feeder.is_done = left <= 0
            return [taken]

        feeder = Feeder(feed)
        return feeder


class SkipRows(Described, ItemStage[TableLike, Batch]):
    """All but the first `n` rows.

    >>> batch = Batch.from_rows([{"a": 1}, {"a": 2}])
    >>> [len(part) for part in SkipRows(3).stream([batch] * 3)]
    [0, 1, 2]
    """

    def __init__(self, n: int) -> None:
        self._n = require_count("n", n, 0)

    def needs(self, later: Wanted, /) -> Wanted:
        is_bounded = later.rows is not None and not later.conditions
        return Wanted(later.columns, rows=self._n + (later.rows or 0) if is_bounded else None)

    def feeder(self, run: Run, /) -> Feeder:
        left = self._n

        def feed(item: TableLike) -> list[Batch]:
            nonlocal left
            batch = as_batch(item)
            skipped = min(left, len(batch))
            left -= skipped
            return [Batch(batch.table.slice(skipped)) if skipped else batch]

        return Feeder(feed)
