"""`Lookup`: joining a small table."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described
from etlrelay.core._extension import RunProcessor
from etlrelay.core._functions import as_source
from etlrelay.core._functions import source as lift_source
from etlrelay.core._kinds import is_frame
from etlrelay.core._protocols import Source
from etlrelay.core._run import Run
from etlrelay.tables._steps.columns import require_names, with_columns
from etlrelay.tables._values.batch import Batch, TableLike, UnknownRows
from etlrelay.tables._values.cast import cast_column, whole
from etlrelay.tables._values.constants import integer
from etlrelay.tables._values.types import plain, require_columns, spell, widen
from etlrelay.tables._values.widening import gather


class Lookup(Described, RunProcessor[TableLike, Batch]):
    """Add the columns of a small table, matched on the key `on`, keeping row order.

    `how="left"` keeps rows with no match, and `"inner"` drops them. A null key matches nothing.

    >>> names = Batch.from_rows([{"id": 1, "name": "one"}])
    >>> Lookup(names, on="id").process(Batch.from_rows([{"id": 2}, {"id": 1}])).rows()
    [{'id': 2, 'name': None}, {'id': 1, 'name': 'one'}]
    """

    def __init__(
        self,
        source: Source[Any] | TableLike,
        on: str | Sequence[str],
        how: Literal["left", "inner"] = "left",
    ) -> None:
        if how not in ("left", "inner"):
            raise ValueError(f"how must be 'left' or 'inner', not {how!r}")
        if isinstance(on, Mapping):
            raise TypeError("on= takes names that both sides have: use Rename(...) on one side")
        self._source = lift_source([Batch(source)]) if is_frame(source) else as_source(source)  # type: ignore[arg-type]
        self._keys = require_names("Lookup", [on] if isinstance(on, str) else on)
        if not self._keys:
            raise ValueError("Lookup needs at least one column in on=")
        self._inner = how == "inner"

    def traits(self) -> Traits:
        return Traits(inner=[self._source])

    def bind(self, run: Run, /) -> Callable[[TableLike], Batch]:
        def load() -> tuple[_Index, pa.Table]:
            with closing(run.read(self._source)) as items:
                small = gather(items)
            require_columns(self._keys, small.column_names)
            return _Index(small, self._keys), small.drop_columns(list(self._keys))

        index, added = run.resource((Lookup, id(self)), load)

        def join(item: TableLike) -> Batch:
            batch = with_columns(item, self._keys)
            table = batch.table
            if isinstance(batch, UnknownRows):
                table = table.drop_columns(list(set(table.column_names) & set(added.column_names)))
            for name in set(table.column_names).intersection(added.column_names):
                raise ValueError(
                    f"both sides of the lookup have a column {name!r}. "
                    "Use Rename(...) or Drop(...) on one side."
                )
            positions = index.find(table)
            if self._inner:
                table, positions = table.filter(positions.is_valid()), positions.drop_null()
            for name, column in zip(added.column_names, added.columns, strict=True):
                table = table.append_column(name, column.take(positions))
            return type(batch)(table)

        return join


class _Index:
    """Finds rows by key, numbering the distinct keys one column at a time."""

    def __init__(self, table: pa.Table, keys: Sequence[str]) -> None:
        self._distinct = {key: _decoded(table[key]).unique().drop_null() for key in keys}
        self._prefixes: dict[str, pa.Array] = {}
        self._codes = self._encode(table)
        counts = self._codes.drop_null().value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), integer(1)))
        if len(repeated):
            row = pc.index(self._codes, repeated[0]).as_py()
            raise ValueError(
                f"the lookup table has the key {table.select(keys).slice(row, 1).to_pylist()[0]} "
                "more than once. Put Dedupe(...) after its source to keep the first."
            )

    def _encode(self, table: pa.Table) -> pa.Array:
        codes = None
        for key, distinct in self._distinct.items():
            found = _positions(_decoded(table[key]), distinct, key)
            if codes is not None:
                pairs = pc.add(pc.multiply(codes.cast(pa.int64()), len(distinct)), found)
                if key not in self._prefixes:
                    self._prefixes[key] = pairs.unique().drop_null()
                found = pc.index_in(pairs, self._prefixes[key])
            codes = found
        return codes

    def find(self, table: pa.Table) -> pa.Array:
        codes = self._encode(table)
        if self._codes.null_count == 0:
            return codes  # with no null and no duplicate key, a key's number is its row
        return pc.index_in(codes, self._codes, skip_nulls=True)


def _decoded(column: pa.ChunkedArray) -> pa.Array:
    column = whole(column.cast(getattr(column.type, "storage_type", plain(column.type))))
    # Arrow hashes bits, and would tell -0.0 from 0.0.
    return pc.add(column, pa.scalar(0, column.type)) if column.type == pa.float64() else column


def _positions(values: pa.Array, distinct: pa.Array, key: str) -> pa.Array:
    if (common := widen(values.type, distinct.type)) is None:
        raise TypeError(
            f"the key {key!r} is {spell(values.type)} in the stream, but {spell(distinct.type)} in "
            "the lookup table. Give both one type, with Cast(...) or types= on the reader."
        )
    if pa.types.is_null(common):
        return pa.nulls(len(values), pa.int32())
    return pc.index_in(cast_column(values, common, key), cast_column(distinct, common, key))
