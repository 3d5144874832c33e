"""Finishing partials that do not fit in memory. DuckDB brings each key's rows together."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.engine.aggregates import LISTS, halfway
from etlrelay.tables.engine.fetch import fetch
from etlrelay.tables.engine.partials import Aggregation, inputs_of, typed
from etlrelay.tables.engine.pile import Pile, side_by_side
from etlrelay.tables.engine.workspace import Workspace
from etlrelay.tables.values.cast import whole


def spilled_groups(
    work: Workspace, aggregation: Aggregation, partials: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """What merging and finishing `partials` gives."""
    widest: list[pa.Table] = []

    def noted(partial: pa.Table) -> pa.Table:
        widest[:] = [typed(pa.table({}), inputs_of([*widest, partial]))]
        return partial

    pile = work.pile(on_disk=True).fill(map(noted, partials))
    # Even one group's list of values may be too long for memory, so DuckDB goes through those.
    lists = {
        number: (node.operator, aggregation.names[operand][node.operator])
        for number, (node, operand) in enumerate(aggregation.aggregates)
        if node.operator in LISTS
    }
    answers = [_of_lists(work, pile, aggregation, *each) for each in lists.values()]
    listed = {name for _, name in lists.values()}
    rest = pa.schema(field for field in pile.schema if field.name not in listed)
    inputs = inputs_of(widest)
    groups = _merged(work, pile, aggregation, rest, inputs) if rest else answers[0]
    for partial, *others in side_by_side([groups, *answers]):
        known = {number: whole(table[0]) for number, table in zip(lists, others, strict=True)}
        yield from aggregation.finish(typed(partial, inputs), known)
    pile.close()


def _merged(
    work: Workspace, pile: Pile, aggregation: Aggregation, schema: pa.Schema, inputs: pa.Schema
) -> Iterator[pa.Table]:
    blocks: Iterable[pa.Table] = pile.blocks(schema.names)
    if aggregation.keys:
        keys = work.register_keys("input", pile, list(map(schema.field, aggregation.keys)))
        heads = work.query(
            f"SELECT row, min(row) OVER (PARTITION BY {', '.join(keys)}) AS head FROM input"
        )
        work.register("heads", heads)
        numbers = work.query("SELECT row FROM heads ORDER BY head, row")
        heads.close()
        blocks = fetch(work, pile, numbers, schema)
    last: list[pa.Table] = []  # the group that may go on in the next block
    for block in blocks:
        groups = aggregation.merge([*last, typed(block, inputs)])
        last = [groups.slice(len(groups) - 1)]
        if len(groups) > 1:
            yield groups.slice(0, len(groups) - 1)
    yield from last


def _of_lists(
    work: Workspace, pile: Pile, aggregation: Aggregation, operator: str, name: str
) -> Pile:
    """Each group's `median` or `count_distinct` of the values in the lists of the column `name`."""
    rows = work.pile(on_disk=True).fill(_unnested(work, pile, list(aggregation.keys), name))
    *keys, value = work.register_keys("input", rows, list(rows.schema))
    grouping = ", ".join(keys)

    def ask(selects: str) -> Pile:
        sql = f"SELECT min(row) AS head, {selects} FROM input GROUP BY {grouping or '()'}"
        return work.query(sql, order_by="head")

    if operator == "count_distinct":
        result = work.pile().fill(ask(f"count(DISTINCT {value}) AS n").blocks(["n"]))
    else:
        ranked = work.query(f"""
            SELECT *, row_number() OVER sorted AS rank, count({value}) OVER sorted AS n
            FROM input WINDOW sorted AS (
                {f"PARTITION BY {grouping}" if keys else ""} ORDER BY {value} NULLS LAST, row
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            )
        """)
        work.register("input", ranked)
        middle = "min(CASE WHEN n > 0 AND rank = {} THEN row END)".format
        answer = ask(f"{middle('(n + 1) // 2')} AS low, {middle('n // 2 + 1')} AS high")
        ranked.close()
        values = pa.schema([rows.schema.field(name)])
        sides = [
            work.pile().fill(fetch(work, rows, answer.blocks([side]), values))
            for side in ("low", "high")
        ]
        result = work.pile().fill(
            low
            if is_.is_null(low[0].type)
            else pa.table({name: halfway(whole(low[0]), whole(high[0]))})
            for low, high in side_by_side(sides)
        )
    rows.close()
    return result


def _unnested(work: Workspace, pile: Pile, keys: list[str], name: str) -> Iterator[pa.Table]:
    """A row for each value. Each list first gives a null, so that every group comes, in order."""
    for block in pile.blocks([*keys, name]):
        lists = whole(block[name])
        values, parents = lists.flatten(), pc.list_parent_indices(lists)
        rows = work.room.block_rows(block.select(keys))
        yield pa.table({k: block[k] for k in keys} | {name: pa.nulls(len(block), values.type)})
        for at in range(0, len(values), rows):
            repeated = {key: block[key].take(parents[at : at + rows]) for key in keys}
            yield pa.table(repeated | {name: values[at : at + rows]})
