"""`GroupBy`: one row for each key, with aggregates of that key's rows."""

from collections.abc import Iterable, Iterator
from itertools import islice

import pyarrow as pa

from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import RunStage
from etlrelay.core.run import Run
from etlrelay.tables.engine.aggregates import Aggregate, plan
from etlrelay.tables.engine.fetch import as_output, fetch
from etlrelay.tables.engine.pile import Pile, no_rows, side_by_side
from etlrelay.tables.engine.workspace import WHOLE_TABLE, Workspace
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import AGGREGATES, Node, aggregates_in, brief
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.types import require_columns, require_names
from etlrelay.tables.values.widening import as_batches

_EXAMPLE = "such as col('amount').sum() or row_count()"
_NOTHING = pa.field("", pa.null())  # the operand of row_count()


class GroupBy(Described, RunStage[TableLike, Batch]):
    """One row for each distinct key, in order of first appearance. With no keys, one row in all.

    >>> from etlrelay import col, row_count
    >>> sales = Batch.from_rows([{"k": "b", "n": 1}, {"k": "a", "n": 2}, {"k": "b", "n": 4}])
    >>> totals = GroupBy("k", total=col("n").sum(), rows=row_count())
    >>> [part.rows() for part in totals.stream([sales])]
    [[{'k': 'b', 'total': 5, 'rows': 2}, {'k': 'a', 'total': 2, 'rows': 1}]]
    """

    def __init__(self, /, *keys: str, **columns: Expr) -> None:
        require_names("GroupBy", [*keys, *columns])
        if not keys and not columns:
            raise ValueError(f"GroupBy needs a key, or an aggregate {_EXAMPLE}")
        for name, value in columns.items():
            if not isinstance(value, Expr):
                raise TypeError(f"{name}= takes an aggregate {_EXAMPLE}, not {describe(value)}")
            if loose := _outside_aggregates(value) - set(keys):
                raise TypeError(
                    f"{name}= uses {min(loose)!r}, which has many values in a group. Make it a "
                    f"key, or aggregate it, as in col({min(loose)!r}).first()."
                )
        self._keys, self._columns = keys, columns
        self._uses = tuple(sorted(set(keys).union(*(each.columns for each in columns.values()))))
        nodes = {id(node): node for each in columns.values() for node in aggregates_in(each)}
        self._aggregates = list(nodes.values())
        # The column that each aggregate reads. A computed one has a name that suits a message.
        self._operands: list[str | None] = []
        self._computed: dict[str, Node] = {}
        for node in self._aggregates:
            self._operands.append(self._name_of(node.operands[0]) if node.operands else None)

    def _name_of(self, operand: Node) -> str:
        if operand.operator == "col":
            return str(operand.arguments[0])
        name = brief(operand)
        while name in self._uses or self._computed.setdefault(name, operand) is not operand:
            name += " "
        return name

    def traits(self) -> Traits:
        return Traits(exempt_from=WHOLE_TABLE)

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(frozenset(self._uses))

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        with Workspace(run) as work:
            rows = work.pile().fill(self._inputs(items))
            # Piled, as one large sum widens its whole column.
            result = work.pile().fill(self._groups(work, rows))
            rows.close()
            yield from as_output(result, result.schema)

    def _inputs(self, items: Iterable[TableLike]) -> Iterator[pa.Table]:
        """The keys and operands. A column that a batch lacks is null, if any batch has it."""
        seen: dict[str, None] = {}
        empty, has_rows = Batch(pa.table({})), False
        for batch in as_batches(items):
            if not isinstance(batch, UnknownRows):
                seen.update(dict.fromkeys(batch.table.column_names))
            if len(batch):
                has_rows = True
                yield self._with_operands(batch.table)
            else:
                empty = batch
        if seen:
            require_columns(self._uses, list(seen))
        if not has_rows:
            yield self._with_operands(empty.table)

    def _with_operands(self, table: pa.Table) -> pa.Table:
        nothing, present = pa.nulls(len(table)), set(table.column_names)
        used = {name: table[name] if name in present else nothing for name in self._uses}
        table = pa.table(used or {"": nothing})  # rows need a column
        computed = {name: evaluate(operand, table) for name, operand in self._computed.items()}
        read = {name: used[name] for name in (*self._keys, *self._operands) if name in used}
        return pa.table(read | computed or {"": nothing})

    def _groups(self, work: Workspace, rows: Pile) -> Iterator[pa.Table]:
        keys = pa.schema(map(rows.schema.field, self._keys))
        operands = [_NOTHING if n is None else rows.schema.field(n) for n in self._operands]
        plans = [
            plan(node, operand.type, rows.rows)
            for node, operand in zip(self._aggregates, operands, strict=True)
        ]
        answer = _ask(work, rows, keys, plans, operands)

        def read(name: str, picked: pa.Schema | None) -> Iterable[pa.Table]:
            """A column of the answer, or the `picked` columns of the rows that it numbers."""
            if not answer.rows:
                return [no_rows(picked or pa.schema([answer.schema.field(name)]))]
            column = answer.blocks([name])
            if not picked:
                return column
            return work.pile().fill(fetch(work, rows, column, picked, ascending=name == "head"))

        names = iter(answer.schema.names)
        parts = [read(next(names), keys)]
        for each, operand in zip(plans, operands, strict=True):
            picked = pa.schema([operand.with_nullable(True)]) if each.picks else None
            parts += (read(name, picked) for name in islice(names, len(each.selects)))
        for groups, *tables in side_by_side(parts):
            selected = (whole(table[0]) for table in tables)
            values = [each.finish(*islice(selected, len(each.selects))) for each in plans]
            given = list(zip(self._aggregates, values, strict=True))
            columns = {name: evaluate(each, groups, given) for name, each in self._columns.items()}
            yield pa.table({key: groups[key] for key in self._keys} | columns)


def _ask(
    work: Workspace, rows: Pile, keys: pa.Schema, plans: list[Aggregate], operands: list[pa.Field]
) -> Pile:
    """A row for each group: `head`, the number of its first row, and then each plan's selects."""
    typed = [
        operand if each.operand_type is None else operand.with_type(each.operand_type)
        for each, operand in zip(plans, operands, strict=True)
    ]
    fields = list(dict.fromkeys(field for field in [*keys, *typed] if field is not _NOTHING))
    column_of = dict(zip(fields, work.register_keys("input", rows, fields), strict=True))
    grouping = ", ".join(column_of[key] for key in keys)
    partition = f"PARTITION BY {grouping}" if keys else ""
    selects, ranked = ["min(row) AS head"], set()
    for each, operand in zip(plans, typed, strict=True):
        v = column_of.get(operand)
        for select in each.selects:
            select = select.format(v=v, rank=f"{v}_rank", n=f"{v}_n")
            selects.append(f"{select} AS a{len(selects)}")
        if "{rank}" in each.selects[0] and v not in ranked:
            ranked.add(v)
            with_ranks = work.query(f"""
                SELECT *, row_number() OVER sorted AS {v}_rank, count({v}) OVER sorted AS {v}_n
                FROM input WINDOW sorted AS (
                    {partition} ORDER BY {v} NULLS LAST, row
                    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
                )
            """)
            work.register("input", with_ranks)
    if any(each.adds_floats for each in plans):
        work.database.execute("SET threads = 1")  # a sum of floats depends on their order
    sql = f"SELECT {', '.join(selects)} FROM input GROUP BY {grouping or '()'}"
    return work.query(sql, order_by="head")


def _outside_aggregates(root: Node) -> set[str]:
    """The columns that `root` reads other than through an aggregate."""
    names, seen, waiting = set(), set(), [root]
    while waiting:
        node = waiting.pop()
        if node.operator == "col":
            names.add(node.arguments[0])
        elif node.operator not in AGGREGATES and id(node) not in seen:
            seen.add(id(node))
            waiting += node.operands
    return names
