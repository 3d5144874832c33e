"""`Aggregation`: grouping in three moves, `partial`, `merge` and `finish`.

A *partial* is a table of keys and of each aggregate's parts. It stands for some of the input's
rows, and may have a key many times until it is merged. Its metadata has the types of those rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.tables.engine.aggregates import PARTS, PICKS, Parts, merged, parts_of, value_of
from etlrelay.tables.engine.grouping import Groups, Reduction
from etlrelay.tables.engine.pile import restored, stored
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import AGGREGATES, Node, aggregates_in, brief
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.values.cast import conform, stack, whole
from etlrelay.tables.values.types import Widest

EXAMPLE = "such as col('amount').sum() or row_count()"
_INPUTS = b"inputs"
_FIX = "Give it one type, with Cast({{name}: ...})."


class Aggregation:
    """The keys and aggregates of a `GroupBy` or of a window. It holds no rows, and pickles."""

    def __init__(self, keys: Sequence[str], columns: Mapping[str, Expr]) -> None:
        for name, value in columns.items():
            if not isinstance(value, Expr):
                raise TypeError(f"{name}= takes an aggregate {EXAMPLE}, not {describe(value)}")
            if loose := _outside_aggregates(value) - set(keys):
                raise TypeError(
                    f"{name}= uses {min(loose)!r}, which has many values in a group. Make it a "
                    f"key, or aggregate it, as in col({min(loose)!r}).first()."
                )
        self.keys, self.columns = tuple(keys), columns
        self.uses = tuple(sorted(set(keys).union(*(each.columns for each in columns.values()))))
        self._computed: dict[str, Node] = {}
        nodes = {id(node): node for each in columns.values() for node in aggregates_in(each)}
        # Each with the column that it reads. A computed one has a name that suits a message.
        self.aggregates = [
            (node, self._name_of(node.operands[0]) if node.operands else None)
            for node in nodes.values()
        ]
        self._read = list(dict.fromkeys([*keys, *(n for _, n in self.aggregates if n is not None)]))
        # Those of an operand's parts, by the parts' names.
        self.names = {
            operand: {part: self.spare(f"{part} of {operand!r}") for part in PARTS}
            for _, operand in self.aggregates
        }

    def _name_of(self, operand: Node) -> str:
        if operand.operator == "col":
            return str(operand.arguments[0])
        name = brief(operand)
        while name in self.uses or self._computed.setdefault(name, operand) is not operand:
            name += " "
        return name

    def spare(self, name: str) -> str:
        """A name for a column of a partial, which no key has."""
        return self.spare(name + " ") if name in self.keys else name

    def partial(self, table: pa.Table, positions: pa.Array | None = None) -> pa.Table:
        """A row for each of `table`, in which an absent column is null. It is not merged yet.

        Given the `positions` of the rows in the input, `first` and `last` go by those.
        """
        nothing, present = pa.nulls(len(table)), set(table.column_names)
        used = {name: table[name] if name in present else nothing for name in self.uses}
        table = pa.table(used or {"": nothing})  # rows need a column
        used |= {name: evaluate(operand, table) for name, operand in self._computed.items()}
        inputs = pa.table({name: used[name] for name in self._read})
        values = conform(inputs, stored(inputs.schema))
        columns = {key: values[key] for key in self.keys}
        for node, operand in self.aggregates:
            parts = parts_of(
                node, nothing if operand is None else whole(values[operand]), positions
            )
            columns |= {self.names[operand][part]: column for part, column in parts.items()}
        return typed(pa.table(columns or {"": nothing}), inputs.schema)

    def merge(
        self,
        partials: Sequence[pa.Table],
        *,
        by: Sequence[str] = (),
        adding: Sequence[str] = (),
    ) -> pa.Table:
        """One row for each key, in order of first appearance, from partials in the input's order.

        Of the columns that the caller has added, those in `by` are keys too, those in `adding` are
        summed, and the others keep their first value.
        """
        table = joined(partials)
        groups = Groups.by((whole(table[key]) for key in (*by, *self.keys)), len(table))
        plans: dict[str, pa.Array | Reduction] = {}
        for operand, names in self.names.items():
            parts = merged(self._parts(table, operand), groups, f"the sum of {operand!r}")
            plans |= {names[part]: plan for part, plan in parts.items()}
        plans |= {name: Reduction("sum", whole(table[name])) for name in adding}
        reductions = {name: plan for name, plan in plans.items() if isinstance(plan, Reduction)}
        first_rows = Reduction("min", pa.arange(0, len(table)))
        heads, *reduced = groups.reduce(first_rows, *reductions.values())
        others = (name for name in table.column_names if name not in plans)
        columns = {name: whole(table[name]).take(heads) for name in others} | plans
        columns |= zip(reductions, reduced, strict=True)
        return pa.table(columns, metadata=table.schema.metadata)

    def finish(
        self, partial: pa.Table, known: Mapping[int, pa.Array] | None = None
    ) -> Iterator[pa.Table]:
        """The keys and `columns`, from a merged partial. `known` has aggregates by their number."""
        inputs = inputs_of([partial])
        fields, values = list(map(inputs.field, self.keys)), [partial[key] for key in self.keys]
        for number, (node, operand) in enumerate(self.aggregates):
            kind = pa.null() if operand is None else inputs.field(operand).type
            if (value := (known or {}).get(number)) is None:
                value = value_of(node, self._parts(partial, operand), kind)
            kind = kind if node.operator in PICKS else value.type
            fields.append(pa.field(self.spare(f"aggregate {number}"), kind))
            values.append(value)
        schema = pa.schema(fields or [("", pa.null())])
        everything = pa.Table.from_arrays(values or [pa.nulls(len(partial))], schema.names)
        for table in restored(everything, schema):
            results = map(whole, table.columns[len(self.keys) :])
            given = [(node, next(results)) for node, _ in self.aggregates]
            columns = {name: evaluate(each, table, given) for name, each in self.columns.items()}
            yield pa.table({key: table[key] for key in self.keys} | columns)

    def _parts(self, partial: pa.Table, operand: str | None) -> Parts:
        place = partial.schema.get_field_index
        names = self.names[operand].items()
        return {part: whole(partial[name]) for part, name in names if place(name) >= 0}


def typed(table: pa.Table, inputs: pa.Schema) -> pa.Table:
    """`table` as a partial of rows that had the schema `inputs`."""
    return table.replace_schema_metadata({_INPUTS: inputs.serialize().to_pybytes()})


def inputs_of(partials: Iterable[pa.Table]) -> pa.Schema:
    """The schema that holds all the rows for which these stand."""
    return _widest(map(_schema_in, dict.fromkeys(p.schema.metadata[_INPUTS] for p in partials)))


def joined(partials: Sequence[pa.Table]) -> pa.Table:
    """The partials as one, with nothing merged."""
    if len(partials) == 1:
        return partials[0]
    inputs = inputs_of(partials)  # first, as its error has the user's name for a column
    return typed(stack(partials, _widest(each.schema for each in partials)), inputs)


@lru_cache(64)
def _schema_in(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def _widest(schemas: Iterable[pa.Schema]) -> pa.Schema:
    first, *others = schemas
    widest = Widest(first, _FIX)
    for schema in others:
        widest.add(schema)
    return widest.schema()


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
