"""Table steps that remember something from one batch to the next."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any

import pyarrow as pa

from etlrelay.checkpoints.state import State
from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.errors import require_count
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.stages.keyed import Expire, first_sight, seconds_in
from etlrelay.tables.engine.sort import latest_rows
from etlrelay.tables.engine.workspace import UNDER_A_CHECKPOINT, WHOLE_TABLE
from etlrelay.tables.steps.base import with_columns
from etlrelay.tables.values.batch import Batch, TableLike, as_batch
from etlrelay.tables.values.constants import booleans
from etlrelay.tables.values.equality import key_values, row_keys
from etlrelay.tables.values.types import require_names


def _keys_of(table: pa.Table, names: Sequence[str]) -> Iterable[Any]:
    if not names:
        return row_keys(dict(zip(table.column_names, table.columns, strict=True)), len(table))
    columns = [key_values(table[name]) for name in names]
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)


def first_rows(
    run: Run, names: Sequence[str], expire: float | None = None
) -> Callable[[pa.Table], list[bool]]:
    """What tells, for each row of a table, whether the step's state has yet to see its key."""
    seen, is_new = run.state(), first_sight(run, expire)
    if isinstance(seen, State) and expire is None:
        return lambda table: seen.add_new(_keys_of(table, names))
    return lambda table: list(map(is_new, _keys_of(table, names)))


class Dedupe(Described, ItemStage[TableLike, Batch]):
    """Keep the first row for each key; with no `keys`, for each whole row.

    It remembers a key for ever, or for `expire` after it last saw it, and a checkpoint saves the
    keys. With `latest`, the row that is kept is the one with the greatest value in that column,
    and DuckDB finds it once the stream has ended.

    Of rows that tie on `latest` it keeps the last, and a null loses to any value. With no `keys`,
    it compares all the other columns. The rows that remain keep their order.

    >>> batch = Batch.from_rows([{"id": 1}, {"id": 1}])
    >>> [part.rows() for part in Dedupe("id").stream([batch, batch])]
    [[{'id': 1}], []]
    """

    _under_a_checkpoint = UNDER_A_CHECKPOINT

    def __init__(
        self, *keys: str, latest: str | None = None, expire: Expire = None, name: str | None = None
    ) -> None:
        self._uses = require_names("Dedupe", keys if latest is None else [*keys, latest])
        self._keys, self._latest = tuple(sorted(keys)), latest
        self._expire, self._name = seconds_in("expire", expire), name
        if latest is not None and expire is not None:
            raise ValueError(
                "Dedupe(latest=...) compares all the rows once the stream has ended, so no key "
                "can expire. Leave out one of the two."
            )

    def traits(self) -> Traits:
        if self._latest is not None:
            return Traits(exempt_from=WHOLE_TABLE)
        return Traits(stateful=True, name=self._name, settings=(self._keys, self._expire is None))

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._uses) if self._keys else Wanted()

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
        are_first = first_rows(run, self._keys, self._expire)

        def feed(item: TableLike) -> list[Batch]:
            batch = with_columns(item, self._keys)
            first = are_first(batch.table)
            return [batch if all(first) else Batch(batch.table.filter(booleans(first)))]

        return Feeder(feed)


class _CountingRows(Described, ItemStage[TableLike, Batch]):
    def __init__(self, n: int, *, name: str | None = None) -> None:
        self._n, self._name = require_count("n", n, 0), name

    def traits(self) -> Traits:
        return Traits(stateful=True, name=self._name, settings=(type(self).__name__, self._n))

    def _among_the_first(self, state: MutableMapping[str, int], batch: Batch) -> int:
        """How many rows of `batch` are among the first `n` of the stream."""
        before = state.get("rows", 0)
        after = state["rows"] = min(before + len(batch), self._n)
        return after - before


class TakeRows(_CountingRows):
    """The first `n` rows. No batch is pulled after the one that completes them.

    >>> batch = Batch.from_rows([{"a": 1}, {"a": 2}])
    >>> [len(part) for part in TakeRows(3).stream([batch] * 5)]
    [2, 1]
    """

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(later.columns, rows=max(self._n, 1))

    def feeder(self, run: Run, /) -> Feeder:
        state = run.state()

        def feed(item: TableLike) -> list[Batch]:
            batch = as_batch(item)
            taken = self._among_the_first(state, batch)
            feeder.is_done = state["rows"] == self._n
            return [batch if taken == len(batch) else Batch(batch.table.slice(0, taken))]

        # Even for no rows it takes one batch, which has the columns.
        feeder = Feeder(feed, is_done=state.get("rows") == self._n)
        return feeder


class SkipRows(_CountingRows):
    """All but the first `n` rows.

    >>> batch = Batch.from_rows([{"a": 1}, {"a": 2}])
    >>> [len(part) for part in SkipRows(3).stream([batch] * 3)]
    [0, 1, 2]
    """

    def needs(self, later: Wanted, /) -> Wanted:
        is_bounded = later.rows is not None and not later.conditions
        return Wanted(later.columns, rows=self._n + (later.rows or 0) if is_bounded else None)

    def feeder(self, run: Run, /) -> Feeder:
        state = run.state()

        def feed(item: TableLike) -> list[Batch]:
            batch = as_batch(item)
            skipped = self._among_the_first(state, batch)
            return [Batch(batch.table.slice(skipped)) if skipped else batch]

        return Feeder(feed)
