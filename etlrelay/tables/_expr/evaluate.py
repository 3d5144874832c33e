"""An expression's values on a table."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables._expr import (
    applied,
    branches,
    durations,
    kernels,
    parts,
    rounding,
    text,
    times,
)
from etlrelay.tables._expr.mending import WrongType
from etlrelay.tables._expr.node import Node, brief, walk
from etlrelay.tables._values.cast import cast_column
from etlrelay.tables._values.types import UnknownColumn

# Each takes the values of a node's operands, and then its arguments.
_KERNELS: dict[str, Callable[..., Any]] = {
    **kernels.KERNELS,
    **parts.KERNELS,
    **text.KERNELS,
    **times.KERNELS,
    "apply": applied.apply,
    "cast": cast_column,
    "round": rounding.round_to,
}


@dataclass
class _Rows:
    """The rows that a branch is computed for, and the shared nodes' values on them so far."""

    table: pa.Table
    indices: pa.Array | None = None
    known: dict[int, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table if self.indices is None else self.indices)

    def of(self, column: Any) -> Any:
        return column if self.indices is None else column.take(self.indices)

    def where(self, mask: pa.Array) -> "_Rows":
        if mask.true_count == len(self):
            return self
        picked = pc.indices_nonzero(mask)
        return _Rows(self.table, picked if self.indices is None else self.indices.take(picked))


# Yields each operand that it needs, is sent its values, and returns its own.
_Computation = Generator[tuple[Node, _Rows], Any, Any]


def evaluate(root: Node, table: pa.Table, given: Iterable[tuple[Node, Any]] = ()) -> Any:
    """A column as long as `table`. `given` pairs nodes, such as aggregates, with their columns.

    A `ValueError` is the fault of some row, and a `TypeError` that of a whole column.
    """
    columns = {id(node): column for node, column in given}
    uses = Counter(id(operand) for node in walk(root) for operand in node.operands)
    everything = _Rows(table)
    path = [(root, everything, _compute(root, everything, columns))]
    value = None
    while path:
        node, rows, computation = path[-1]
        try:
            operand, its_rows = computation.send(value)
        except StopIteration as done:
            path.pop()
            value = done.value
            if uses[id(node)] > 1:
                rows.known[id(node)] = value
        else:
            if (value := its_rows.known.get(id(operand))) is None:
                path.append((operand, its_rows, _compute(operand, its_rows, columns)))
    return branches.spread(value, len(table))


def _compute(node: Node, rows: _Rows, given: dict[int, Any]) -> _Computation:
    if id(node) in given:
        return rows.of(given[id(node)])
    if node.operator == "literal":
        return node._scalar
    if node.operator == "col":
        return rows.of(rows.table.column(node.arguments[0]))
    if node.operator == "when":
        condition, value, otherwise = node.operands
        mask = _call(node, rows, branches.truth, [(yield condition, rows)], [len(rows)])
        first = yield value, rows.where(mask)
        second = yield otherwise, rows.where(pc.invert(mask))
        return _call(node, rows, branches.merge, [first, second], [mask])
    if node.operator == "fill_null":
        column = yield node.operands[0], rows
        filling = yield node.operands[1], rows.where(branches.missing(column))
        return _call(node, rows, branches.fill_null, [column, filling], [])
    values = []
    for operand in node.operands:
        value = yield operand, rows
        # `apply` may want the encoding. Every other operation is about the values.
        is_encoded = pa.types.is_dictionary(value.type) and node.operator != "apply"
        values.append(value.cast(value.type.value_type) if is_encoded else value)
    kernel = durations.kernel_for(node.operator, values) or _KERNELS[node.operator]
    return _call(node, rows, kernel, values, node.arguments)


def _call(
    node: Node, rows: _Rows, kernel: Callable[..., Any], values: list[Any], arguments: Iterable[Any]
) -> Any:
    try:
        return kernel(*values, *arguments)
    except pa.ArrowNotImplementedError as error:
        if any(pa.types.is_null(value.type) for value in values):
            return pa.nulls(len(rows))  # a column that has had no value yet has no type
        kinds = " and ".join(str(value.type) for value in values)
        raise TypeError(
            f"{brief(node)} cannot be computed on {kinds}. "
            "Write a constant in its column's type, such as date(2024, 1, 31), or give the "
            "column another type with Cast(...) or with types= on its reader."
        ) from error
    except WrongType as error:
        raise TypeError(f"{brief(node)}: {error}") from None
    except UnknownColumn as error:
        raise UnknownColumn(f"{brief(node)}: {error}") from None
    except (ValueError, ArithmeticError) as error:
        if node.operator == "apply" and not isinstance(error, pa.ArrowInvalid | ArithmeticError):
            raise  # the user's own
        reason = "divide by zero" if isinstance(error, ZeroDivisionError) else error
        fix = ". Cast its columns to a wider type." if "overflow" in str(reason) else ""
        raise ValueError(f"{brief(node)} failed: {reason}{fix}") from error
