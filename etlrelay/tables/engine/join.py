"""`Join`: matching the rows of two tables of any size."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.contracts import EVERYTHING, Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunStage
from etlrelay.core.protocols import Source
from etlrelay.core.run import Run
from etlrelay.tables.engine.fetch import as_output, fetch
from etlrelay.tables.engine.keys import On, common_type, paired_keys, refuse_clash
from etlrelay.tables.engine.pile import Pile, restored, side_by_side, stored
from etlrelay.tables.engine.sources import table_source
from etlrelay.tables.engine.workspace import UNDER_A_CHECKPOINT, WHOLE_TABLE, Workspace
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.cast import conform

_HOWS = ("inner", "left", "full", "semi", "anti")


class Join(Described, RunStage[TableLike, Batch]):
    """Pair each row with the rows of `source` that have its key, in the stream's order.

    `how="left"` also keeps our rows with no match, and `"full"` adds theirs at the end. `"semi"`
    and `"anti"` add no columns: they keep our rows that have a match, or that have none. `suffix`
    is added to the name of each of their columns that we have too.

    A row's matches come in the source's order. A key appears once, under the stream's name. In a
    full join, it has the type that both sides widen to.

    >>> tags = Batch.from_rows([{"of": 1, "tag": "a"}, {"of": 1, "tag": "b"}])
    >>> ids = Batch.from_rows([{"id": 1}, {"id": 2}])
    >>> [part.rows() for part in Join(tags, on={"id": "of"}).stream([ids])]
    [[{'id': 1, 'tag': 'a'}, {'id': 1, 'tag': 'b'}]]
    """

    _under_a_checkpoint = UNDER_A_CHECKPOINT

    def __init__(
        self,
        source: Source[Any] | TableLike,
        on: On,
        how: Literal["inner", "left", "full", "semi", "anti"] = "inner",
        *,
        suffix: str | None = None,
    ) -> None:
        if how not in _HOWS:
            raise ValueError(f"how must be one of {', '.join(map(repr, _HOWS))}, not {how!r}")
        if suffix is not None and (not isinstance(suffix, str) or not suffix):
            raise ValueError(f"suffix must be some text, such as '_right', not {suffix!r}")
        self._suffix = suffix or ""
        self._source = table_source(source)
        self._keys = paired_keys("Join", on)
        self._how = how
        self._only_filters = how in ("semi", "anti")

    def traits(self) -> Traits:
        return Traits(inner=[self._source], exempt_from=WHOLE_TABLE)

    def needs(self, later: Wanted, /) -> Wanted:
        # A column that was left unread could hide a clash of names.
        return later.every_row(also=self._keys) if self._only_filters else EVERYTHING

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        their_keys = list(self._keys.values())
        wanted = Wanted(frozenset(their_keys)) if self._only_filters else EVERYTHING
        with Workspace(run) as work:
            with closing(run.read(self._source, wanted)) as their_items:
                theirs = work.drain(their_items)
            theirs.require(their_keys)

            def check_names(table: pa.Table) -> pa.Table:
                if not self._only_filters:
                    self._added_names(table.column_names, theirs.schema.names)
                return table

            ours = work.drain(items, check_names)
            if not ours.schema and not (self._how == "full" and theirs.rows):
                return
            ours.require(list(self._keys))
            keys = self._register(work, ours, theirs)
            if self._only_filters:
                numbers = _filtered(work, "ours", self._how, "theirs", keys)
                schema = ours.schema
                tables = fetch(work, ours, numbers, schema, ascending=True)
            else:
                schema = self._joined_schema(ours.schema, theirs.schema)
                tables = self._pairs(work, ours, theirs, keys, schema)
            if self._how == "full":
                tables = chain(tables, self._unmatched(work, ours, theirs, keys, schema))
            yield from as_output(tables, schema)

    def _common_types(self, ours: pa.Schema, theirs: pa.Schema) -> dict[str, pa.DataType]:
        return {
            key: common_type(key, ours.field(key).type, theirs.field(other).type, "joined table")
            for key, other in self._keys.items()
        }

    def _register(self, work: Workspace, ours: Pile, theirs: Pile) -> str:
        """Give DuckDB both sides' keys. Returns their names in SQL."""
        work.database.execute("SET disabled_optimizers = 'join_order, build_side_probe_side'")
        kinds = self._common_types(stored(ours.schema), stored(theirs.schema)).values()
        work.register_keys("ours", ours, list(map(pa.field, self._keys, kinds)))
        fields = list(map(pa.field, self._keys.values(), kinds))
        return ", ".join(work.register_keys("theirs", theirs, fields))

    def _added_names(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        """The name in the result of each of their columns but the keys."""
        taken, keys = set(ours), set(self._keys.values())
        names = {n: n + self._suffix * (n in taken) for n in theirs if n not in keys}
        fix = f", or pass {'another ' * bool(self._suffix)}suffix=, such as '_theirs'"
        refuse_clash("join", [*ours, *duplicates_everseen(names.values())], names.values(), fix)
        return names

    def _joined_schema(self, ours: pa.Schema, theirs: pa.Schema) -> pa.Schema:
        names = self._added_names(ours.names, theirs.names)
        added = [field.with_name(names[field.name]) for field in theirs if field.name in names]
        kept = list(ours)
        if self._how == "full":  # our key columns then hold their keys too
            common = self._common_types(ours, theirs)
            kept = [_holding(field, common.get(field.name, field.type)) for field in ours]
        if self._how != "inner":
            added = [field.with_nullable(True) for field in added]
        return pa.schema([*kept, *added], ours.metadata)

    def _pairs(
        self, work: Workspace, ours: Pile, theirs: Pile, keys: str, schema: pa.Schema
    ) -> Iterator[pa.Table]:
        # DuckDB hashes the second table, and cannot tell which is the smaller.
        if theirs.rows <= ours.rows:
            tables = f"ours {'INNER' if self._how == 'inner' else 'LEFT'} JOIN theirs"
        else:
            tables = f"theirs {'INNER' if self._how == 'inner' else 'RIGHT'} JOIN ours"
        numbers = work.query(
            f"SELECT ours.row AS our_row, theirs.row AS their_row FROM {tables} USING ({keys})",
            order_by="our_row, their_row",
        )
        fields, width = list(schema), len(ours.schema)
        their_names = self._added_names(ours.schema.names, theirs.schema.names)
        kept = pa.schema(fields[:width])
        added = pa.schema(map(pa.Field.with_name, fields[width:], their_names))
        sides = [fetch(work, ours, numbers.blocks(["our_row"]), kept, ascending=True)]
        if added:
            sides.append(fetch(work, theirs, numbers.blocks(["their_row"]), added))
        for halves in side_by_side(sides):
            columns = [column for half in halves for column in half.columns]
            yield pa.Table.from_arrays(columns, schema=schema)

    def _unmatched(
        self, work: Workspace, ours: Pile, theirs: Pile, keys: str, schema: pa.Schema
    ) -> Iterator[pa.Table]:
        numbers = _filtered(work, "theirs", "anti", "ours", keys)
        our_name = {other: key for key, other in self._keys.items()}
        our_name |= self._added_names(ours.schema.names, theirs.schema.names)
        names = [our_name[name] for name in theirs.schema.names]
        for table in fetch(work, theirs, numbers, theirs.schema, ascending=True):
            yield from restored(conform(table.rename_columns(names), stored(schema)), schema)


def _filtered(work: Workspace, side: str, how: str, other: str, keys: str) -> Pile:
    """The numbers of the rows of `side` that pass a semi or anti join with `other`."""
    # DuckDB cannot spill a hash table in which one key has most of the rows.
    work.register("known", work.query(f"SELECT DISTINCT {keys} FROM {other}"))
    return work.query(f"SELECT row FROM {side} {how} JOIN known USING ({keys})", order_by="row")


def _holding(field: pa.Field, kind: pa.DataType) -> pa.Field:
    """`field`, able to hold nulls and values of `kind`, and still in its own zone."""
    if is_.is_timestamp(field.type) and is_.is_timestamp(kind):
        kind = pa.timestamp(kind.unit, field.type.tz)
    return field.with_type(kind).with_nullable(True)
