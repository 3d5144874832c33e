"""`Lookup`: joining a small table."""

from collections.abc import Callable, Mapping
from contextlib import closing
from copy import copy
from functools import cached_property
from math import nan
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import RunProcessor
from etlrelay.core.protocols import Source
from etlrelay.core.run import Run
from etlrelay.core.splits import Loading
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.engine.keys import On, common_type, paired_keys, refuse_clash, sortable
from etlrelay.tables.engine.sources import table_source
from etlrelay.tables.steps.base import put, row_at, setting_aside, with_columns, without_columns
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows
from etlrelay.tables.values.cast import cast_column, whole
from etlrelay.tables.values.constants import floats, integer
from etlrelay.tables.values.types import is_text, plain, require_columns
from etlrelay.tables.values.widening import gather

# Arrow hashes a set anew in each call, which pays only if it is not much larger than the batch.
_MOST_HASHED_PER_ROW = 4
_ZERO, _NAN = floats([0, nan])


class Lookup(Described, RunProcessor[TableLike, Batch], Loading):
    """Add the columns of a small table, matched on the key `on`, keeping row order.

    `how="left"` keeps rows with no match, and `"inner"` drops them. A null key matches nothing.
    `on` is a name, several names, or a mapping from the stream's names to the table's.
    With `rejects`, the rows with no match are set aside.

    A key that the table has twice is an error, and so is a list or a struct. `Join` takes both.

    >>> names = Batch.from_rows([{"id": 1, "name": "one"}])
    >>> Lookup(names, on="id").process(Batch.from_rows([{"id": 2}, {"id": 1}])).rows()
    [{'id': 2, 'name': None}, {'id': 1, 'name': 'one'}]
    """

    _table: tuple["_Index", pa.Table] | None = None  # only in the copy that workers get

    def __init__(
        self,
        source: Source[Any] | TableLike,
        on: On,
        how: Literal["left", "inner"] = "left",
        *,
        rejects: Rejects | None = None,
    ) -> None:
        if how not in ("left", "inner"):
            raise ValueError(f"how must be 'left' or 'inner', not {how!r}")
        self._source = table_source(source)
        self._keys = paired_keys("Lookup", on)
        self._rejects = require_rejects(rejects)
        self._inner = how == "inner" or rejects is not None

    def traits(self) -> Traits:
        inner = [self._source, self._rejects]
        return Traits(inner=inner, stateless=True, parallel=True, rejects_rows=True)

    def _table_in(self, run: Run) -> tuple["_Index", pa.Table]:
        def load() -> tuple[_Index, pa.Table]:
            with closing(run.read(self._source)) as items:
                small = gather(items)
            their_keys = list(self._keys.values())
            require_columns(their_keys, small.column_names)
            # In one piece, which Arrow would otherwise make for each batch.
            return _Index(small, self._keys), small.drop_columns(their_keys).combine_chunks()

        return self._table or run.resource((Lookup, id(self)), load)

    def _loaded(self, run: Run, /) -> object:
        loaded = copy(self)
        loaded._table = self._table_in(run)
        return loaded

    def bind(self, run: Run, /) -> Callable[[TableLike], Batch]:
        index, added = self._table_in(run)
        set_aside_from = setting_aside(run, self, self._rejects)

        def join(item: TableLike) -> Batch:
            batch = with_columns(item, self._keys)
            table = batch.table
            if isinstance(batch, UnknownRows):
                table = without_columns(table, added.column_names)
            refuse_clash("lookup", table.column_names, added.column_names)
            positions = index.find(table)
            if set_aside := set_aside_from(table):
                keys = table.select(list(self._keys))
                for row in pc.indices_nonzero(positions.is_null()).to_pylist():
                    key = describe(row_at(keys, row))
                    set_aside(row, ValueError(f"the lookup table has no match for {key}"), ())
            if self._inner:
                table, positions = table.filter(positions.is_valid()), positions.drop_null()
            found = added.take(positions).columns
            return type(batch)(put(table, dict(zip(added.column_names, found, strict=True))))

        return join


class _Index:
    """Finds rows by key, numbering the distinct keys one column at a time."""

    def __init__(self, table: pa.Table, keys: Mapping[str, str]) -> None:
        own = pa.Table.from_arrays([table[name] for name in keys.values()], list(keys))
        self._columns = {key: _KeyColumn(key, own[key]) for key in keys}
        self._prefixes: dict[str, _Numbering] = {}
        codes = self._encode(own)
        counts = codes.drop_null().value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), integer(1)))
        if len(repeated):
            row = table.select(list(keys.values())).slice(pc.index(codes, repeated[0]).as_py(), 1)
            raise ValueError(
                f"the lookup table has the key {describe(row.to_pylist()[0])} more than once. "
                "Put Dedupe(...) after its source to keep the first, or use Join to keep all."
            )
        # With no null and no duplicate key, a key's number is its row.
        self._rows = pc.indices_nonzero(codes.is_valid()) if codes.null_count else None

    def _encode(self, table: pa.Table) -> pa.Array:
        codes = None
        for key, column in self._columns.items():
            found = column.find(table[key])
            if codes is not None:
                pairs = pc.add(pc.multiply(codes.cast(pa.int64()), integer(len(column))), found)
                if key not in self._prefixes:
                    self._prefixes[key] = _Numbering(pairs)
                found = self._prefixes[key].find(pairs)
            codes = found
        return codes

    def find(self, table: pa.Table) -> pa.Array:
        codes = self._encode(table)
        return codes if self._rows is None else self._rows.take(codes)


class _KeyColumn:
    """One key column of the table, numbered in each type that the stream's column comes in."""

    def __init__(self, key: str, values: pa.ChunkedArray) -> None:
        self._key, self._values = key, values
        self._numberings: dict[str, _Numbering] = {}

    def __len__(self) -> int:
        return len(self._values)

    def find(self, values: pa.ChunkedArray) -> pa.Array:
        kind = common_type(self._key, values.type, self._values.type, "lookup table")
        if (numbering := self._numberings.get(name := str(kind))) is None:
            numbering = self._numberings[name] = _Numbering(self._as_bits(self._values, kind))
        return numbering.find(self._as_bits(values, kind))

    def _as_bits(self, column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
        """Integers, text or bytes, which are the same just where the values are equal."""
        array = whole(cast_column(column, plain(kind), self._key))
        if is_text(array.type) or is_.is_integer(array.type):
            return array
        if is_.is_decimal(array.type):
            array = array.view(pa.binary(array.type.byte_width))
        if is_.is_nested((array := sortable(array)).type):
            raise TypeError(f"the key {self._key!r} is {kind}, and only Join matches nested keys")
        if is_.is_floating(array.type):
            # Adding zero turns -0.0 into 0.0, and NaN too has several spellings.
            return pc.if_else(pc.is_nan(array), _NAN, pc.add(array, _ZERO)).view(pa.int64())
        return array.cast(pa.large_binary()) if is_.is_fixed_size_binary(array.type) else array


class _Numbering:
    """Numbers the distinct values in order of first appearance. Null has no number."""

    def __init__(self, values: pa.Array) -> None:
        self._distinct = values.unique().drop_null()

    @cached_property
    def _sorted(self) -> tuple[pa.Array, pa.Array]:
        order = pc.sort_indices(self._distinct)
        return self._distinct.take(order), order.cast(pa.int32())

    def find(self, values: pa.Array) -> pa.Array:
        if len(self._distinct) <= _MOST_HASHED_PER_ROW * max(len(values), 64):
            return pc.index_in(values, self._distinct)
        known, numbers = self._sorted
        places = pc.search_sorted(known[:-1], values)  # so that no place is past the end
        is_found = pc.equal(known.take(places), values)
        return pc.if_else(is_found, numbers.take(places), pa.nulls(len(values), pa.int32()))
