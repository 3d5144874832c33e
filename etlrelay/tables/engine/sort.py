"""`Sort`, and the other step that orders rows: keeping the latest for each key."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import RunStage
from etlrelay.core.run import Run
from etlrelay.tables.engine.fetch import as_output, fetch
from etlrelay.tables.engine.keys import ordinals
from etlrelay.tables.engine.pile import Pile
from etlrelay.tables.engine.workspace import UNDER_A_CHECKPOINT, WHOLE_TABLE, Workspace
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.types import require_names

_RANGE_ROWS, _MOST_RANGES, _SAMPLED_IN_RANGE = 65_536, 16, 64


class Sort(Described, RunStage[TableLike, Batch]):
    """Order all the rows by `keys`. Equal rows keep their order, and nulls come last.

    `descending` is True for every key, or names some of them.

    It needs DuckDB if the rows do not fit in memory, or if a key is a list or a struct. Like the
    other whole-table steps, it gives all its rows in the input's last schema. Even a key may first
    appear late, so a misspelt name is reported only when the input has ended.

    >>> batch = Batch.from_rows([{"n": 1}, {"n": None}, {"n": 2}])
    >>> [part.rows() for part in Sort("n", descending=True).stream([batch])]
    [[{'n': 2}, {'n': 1}, {'n': None}]]
    """

    _under_a_checkpoint = UNDER_A_CHECKPOINT

    def __init__(self, *keys: str, descending: bool | str | Iterable[str] = False) -> None:
        self._keys = require_names("Sort", keys)
        if not keys:
            raise ValueError("Sort needs at least one column")
        if isinstance(descending, bool):
            descending = keys if descending else ()
        is_one = isinstance(descending, str) or not isinstance(descending, Iterable)
        self._descending = [descending] if is_one else list(descending)
        for name in self._descending:
            if not isinstance(name, str) or name not in keys:
                raise ValueError(
                    f"descending takes True, False or some of the keys {list(keys)}, "
                    f"not {describe(name)}"
                )

    def traits(self) -> Traits:
        return Traits(exempt_from=WHOLE_TABLE)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._keys)

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        with Workspace(run, may_need_no_database=True) as work:
            rows = work.drain(items)
            if not rows.schema:
                return
            rows.require(self._keys)
            is_flat = not any(is_.is_nested(rows.schema.field(key).type) for key in self._keys)
            fits = is_flat and rows.fits_memory()
            numbers = self._by_arrow(rows) if fits else self._by_duckdb(work, rows)
            yield from as_output(fetch(work, rows, numbers, rows.schema), rows.schema)

    def _by_arrow(self, rows: Pile) -> Iterator[pa.Table]:
        table = rows.whole()
        keys = pa.Table.from_arrays([ordinals(whole(table[k])) for k in self._keys], self._keys)
        order = [
            (pc.field(number), "descending" if key in self._descending else "ascending")
            for number, key in enumerate(self._keys)
        ]
        for numbers in _ranges(whole(keys[0]), order[0][1]):
            yield pa.table({"row": numbers.take(pc.sort_indices(keys.take(numbers), order))})

    def _by_duckdb(self, work: Workspace, rows: Pile) -> Iterable[pa.Table]:
        columns = work.register_keys("input", rows, [*map(rows.schema.field, self._keys)])
        order = ", ".join(
            f"{column} {'DESC' if key in self._descending else 'ASC'} NULLS LAST"
            for key, column in zip(self._keys, columns, strict=True)
        )
        return work.query(f"SELECT row FROM input ORDER BY {order}, row")


def _ranges(key: pa.Array, direction: str) -> Iterator[pa.Array]:
    """The numbers of the rows in each of a few ranges of `key`, with the ranges in order.

    Later steps can work on the first range while the others are still to be sorted. Arrow cannot
    search every type, but the `ordinals` of floats and times are integers.
    """
    count = min(len(key) // _RANGE_ROWS, _MOST_RANGES)
    if count < 2 or not (is_.is_integer(key.type) or is_.is_string(key.type)):
        yield pa.arange(0, len(key))
        return
    sample = key.take(pa.arange(0, len(key), len(key) // (count * _SAMPLED_IN_RANGE)))
    sample = sample.drop_null().sort()
    homes = pc.search_sorted(sample.take(pa.arange(0, len(sample), _SAMPLED_IN_RANGE)), key)
    dealt, start = pc.array_sort_indices(homes, order=direction), 0
    for size in homes.take(dealt).value_counts().field("counts").to_pylist():
        yield dealt.slice(start, size)
        start += size


def latest_rows(
    run: Run, items: Iterable[TableLike], keys: Sequence[str], latest: str
) -> Iterator[Batch]:
    """For each key, the row with the greatest `latest`, or the last of several; in input order."""
    with Workspace(run) as work:
        rows = work.drain(items)
        if not rows.schema:
            return
        rows.require([*keys, latest])
        keys = keys or [name for name in rows.schema.names if name != latest]
        version, *columns = work.register_keys(
            "input", rows, [*map(rows.schema.field, [latest, *keys])]
        )
        window = (
            f"PARTITION BY {', '.join(columns) or 'NULL'} "
            f"ORDER BY {version} DESC NULLS LAST, row DESC"
        )
        numbers = work.query(
            f"SELECT row FROM input QUALIFY row_number() OVER ({window}) = 1", order_by="row"
        )
        yield from as_output(fetch(work, rows, numbers, rows.schema, ascending=True), rows.schema)
