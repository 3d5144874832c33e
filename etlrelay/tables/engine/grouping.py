"""Which rows of a table belong together, and one value for each such group, in Arrow."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

# `pyarrow.acero` has the same classes, and also imports `pyarrow.dataset`, and with it pandas.
from pyarrow._acero import AggregateNodeOptions, Declaration, TableSourceNodeOptions
from toolz import identity

from etlrelay.tables.engine.keys import ordinals
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer, integers

End = Literal["min", "max"]


class Reduction(NamedTuple):
    """Arrow's aggregate `function` of a column, which skips nulls. `then` is given its results."""

    function: str
    column: pa.Array
    then: Callable[[pa.Array], pa.Array] = identity


class Groups:
    """`ids` has each row's group, a number below `count`."""

    def __init__(self, ids: pa.Array, count: int) -> None:
        self.ids, self.count = ids, count

    @classmethod
    def by(cls, keys: Iterable[pa.Array], rows: int) -> "Groups":
        """Numbered in order of first appearance. With no keys there is one, even for no rows."""
        groups = None
        for key in keys:
            encoded = ordinals(key).dictionary_encode("encode")
            if groups is not None:
                shifted = pc.multiply(groups.ids, integer(len(encoded.dictionary)))
                encoded = pc.add(shifted, encoded.indices).dictionary_encode()
            groups = cls(encoded.indices, len(encoded.dictionary))
        return groups or cls(pa.repeat(integer(0), rows), 1)

    def reduce(self, *reductions: Reduction) -> list[pa.Array]:
        """The result of each for every group. They share one pass over the rows."""
        names = list(map(str, range(len(reductions))))
        table = pa.table([self.ids, *(each.column for each in reductions)], ["id", *names])
        named = list(zip(names, reductions, strict=True))
        wanted = [(name, f"hash_{each.function}", None, name) for name, each in named]
        steps = [
            Declaration("table_source", TableSourceNodeOptions(table)),
            Declaration("aggregate", AggregateNodeOptions(wanted, keys=["id"])),
        ]
        result = Declaration.from_sequence(steps).to_table(use_threads=False)
        order = self._last_of(whole(result["id"]))
        return [each.then(whole(result[name]).take(order)) for name, each in named]

    def first_rows(self, among: pa.Array | None = None) -> pa.Array:
        """Each group's first row for which `among` is true, or null."""
        backwards = pa.arange(len(self.ids) - 1, -1, -1)
        return backwards.take(self._last_of(self._ids_if(among).take(backwards)))

    def last_rows(self, among: pa.Array) -> pa.Array:
        return self._last_of(self._ids_if(among))

    def rows_with(self, end: End, values: pa.Array) -> pa.Array:
        """Each group's first row with its least or greatest value, or null."""
        [best] = self.reduce(Reduction(end, values := ordinals(values)))
        return self.first_rows(pc.equal(values, best.take(self.ids)))

    def lists(self, values: pa.Array) -> pa.Array:
        """Each group's values, of which none may be null."""
        [sizes] = self.reduce(Reduction("count", self.ids))
        ends = pc.cumulative_sum(pc.coalesce(sizes, integer(0)))
        offsets = pa.concat_arrays([integers([0]), ends])
        return pa.LargeListArray.from_arrays(offsets, values.take(pc.sort_indices(self.ids)))

    def _ids_if(self, among: pa.Array | None) -> Any:
        if among is None or among.true_count == len(among):
            return self.ids
        return pc.if_else(among, self.ids, pa.nulls(1, self.ids.type)[0])

    def _last_of(self, ids: pa.Array) -> pa.Array:
        """Of several places that hold one number, Arrow keeps the last."""
        if not self.count:
            return integers([])
        return pc.inverse_permutation(ids, max_index=self.count - 1, output_type=pa.int64())
