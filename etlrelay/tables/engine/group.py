"""`GroupBy`: one row for each key, with aggregates of that key's rows."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
from more_itertools import constrained_batches

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.extension import RunStage
from etlrelay.core.run import Run
from etlrelay.core.splits import Halved
from etlrelay.tables.engine.fetch import as_output
from etlrelay.tables.engine.partials import EXAMPLE, Aggregation
from etlrelay.tables.engine.pile import copied
from etlrelay.tables.engine.spilled import spilled_groups
from etlrelay.tables.engine.workspace import WHOLE_TABLE, Workspace
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows
from etlrelay.tables.values.types import require_columns, require_names
from etlrelay.tables.values.widening import as_batches

_COLUMNS = b"columns"  # in a partial's metadata: all those that its batch had
_LEAST_WAITING = 16 << 20  # bytes
_BYTES_PER_TABLE = 8192


class GroupBy(Described, RunStage[TableLike, Batch], Halved):
    """One row for each distinct key, in order of first appearance. With no keys, one row in all.

    Null keys form a group. A sum of integers is an int64, or a decimal if any total is too large. A
    mean or a median is a decimal for decimals, a duration for durations, and otherwise a float. It
    keeps each key's totals, and for `median` and `count_distinct`, the values. DuckDB takes over
    once those pass a sixteenth of the memory limit.

    >>> from etlrelay import col, row_count
    >>> sales = Batch.from_rows([{"k": "b", "n": 1}, {"k": "a", "n": 2}, {"k": "b", "n": 4}])
    >>> totals = GroupBy("k", total=col("n").sum(), rows=row_count())
    >>> [part.rows() for part in totals.stream([sales])]
    [[{'k': 'b', 'total': 5, 'rows': 2}, {'k': 'a', 'total': 2, 'rows': 1}]]
    """

    _under_a_checkpoint = (
        "For totals by time, use Window(...).group_by(...), which a checkpoint saves. For totals "
        "of all the rows, run it in a second pipeline, with no checkpoint."
    )

    def __init__(self, /, *keys: str, **columns: Expr) -> None:
        require_names("GroupBy", [*keys, *columns])
        if not keys and not columns:
            raise ValueError(f"GroupBy needs a key, or an aggregate {EXAMPLE}")
        self._aggregation = Aggregation(keys, columns)

    def traits(self) -> Traits:
        return Traits(exempt_from=WHOLE_TABLE)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(frozenset(self._aggregation.uses))

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        return self._from_partials(run, self._partials(items))

    def _partials(self, items: Iterable[TableLike]) -> Iterator[pa.Table]:
        """A partial for each batch. This half needs no run, so any process can do it."""
        for batch in as_batches(items):
            partial = copied(self._aggregation.partial(batch.table))
            names = [] if isinstance(batch, UnknownRows) else batch.table.column_names
            metadata = partial.schema.metadata | {_COLUMNS: json.dumps(names)}
            yield partial.replace_schema_metadata(metadata)

    def _in_worker(self, items: Iterable[TableLike], /) -> Iterator[pa.Table]:
        """Few and small partials, for the way back to the driver."""
        for group in constrained_batches(
            self._partials(items),
            _LEAST_WAITING,
            get_len=lambda partial: partial.nbytes + _BYTES_PER_TABLE,
            strict=False,
        ):
            names = (name for each in group for name in json.loads(each.schema.metadata[_COLUMNS]))
            with_rows = list(filter(len, group))
            merged = self._aggregation.merge(with_rows) if with_rows else group[-1]
            metadata = merged.schema.metadata | {_COLUMNS: json.dumps(list(dict.fromkeys(names)))}
            yield merged.replace_schema_metadata(metadata)

    def _from_partials(self, run: Run, partials: Iterable[pa.Table], /) -> Iterator[Batch]:
        """The result, from the partials of the whole input, in its order."""
        with Workspace(run, may_need_no_database=True) as work:
            # Piled, as one large sum widens its whole column.
            result = work.pile().fill(self._groups(work, self._checked(partials)))
            yield from as_output(result, result.schema)

    def _checked(self, partials: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Those with rows, or else one without. A column may be absent, but not from them all."""
        seen: dict[str, None] = {}
        empty, has_rows = None, False
        for partial in partials:
            seen |= dict.fromkeys(json.loads(partial.schema.metadata[_COLUMNS]))
            if len(partial):
                has_rows = True
                yield partial
            else:
                empty = partial
        if seen:
            require_columns(self._aggregation.uses, list(seen))
        if not has_rows:
            yield self._aggregation.partial(pa.table({})) if empty is None else empty

    def _groups(self, work: Workspace, partials: Iterator[pa.Table]) -> Iterator[pa.Table]:
        aggregation, most = self._aggregation, work.room.size // 4  # merging takes several copies
        held: list[pa.Table] = []
        merged = waiting = 0
        for partial in partials:
            work.room.check()
            held.append(partial)
            waiting += partial.nbytes + _BYTES_PER_TABLE
            # Once as much waits as has been merged, so that a row is merged few times.
            if waiting > min(max(2 * merged, _LEAST_WAITING), most):
                held = [aggregation.merge(held)]
                merged, waiting = held[0].nbytes, 0
                if merged > most and len(partial):
                    return spilled_groups(work, aggregation, chain(held, partials))
        return aggregation.finish(aggregation.merge(held))
