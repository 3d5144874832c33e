"""An expression's values on a table."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.expr import (
    applied,
    branches,
    durations,
    kernels,
    parts,
    recoding,
    rounding,
    text,
    times,
)
from etlrelay.tables.expr.faults import Faults, tolerantly
from etlrelay.tables.expr.mending import WrongType
from etlrelay.tables.expr.node import Node, brief, walk
from etlrelay.tables.values.cast import cast_column, whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import UnknownColumn, is_number

# Each takes the values of a node's operands, and then its arguments.
_KERNELS: dict[str, Callable[..., Any]] = {
    **kernels.KERNELS,
    **parts.KERNELS,
    **text.KERNELS,
    **times.KERNELS,
    "apply": applied.apply,
    "cast": cast_column,
    "map": recoding.recode,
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


def evaluate(
    root: Node,
    table: pa.Table,
    given: Iterable[tuple[Node, Any]] = (),
    faults: Faults | None = None,
) -> Any:
    """A column as long as `table`. `given` pairs nodes, such as aggregates, with their columns.

    With `faults`, the error of each row that fails is put there, and its value means nothing.
    """
    columns = {id(node): column for node, column in given}
    uses = Counter(id(operand) for node in walk(root) for operand in node.operands)
    everything = _Rows(table)
    path = [(root, everything, _compute(root, everything, columns, faults))]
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
                path.append((operand, its_rows, _compute(operand, its_rows, columns, faults)))
    return branches.spread(value, len(table))


def _compute(node: Node, rows: _Rows, given: dict[int, Any], faults: Faults | None) -> _Computation:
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
    compute = partial(_call, node, rows, kernel, arguments=node.arguments)
    if faults is None:
        return compute(values)
    divides = node.operator in ("/", "//", "%") and is_number(values[1].type)
    result, found = tolerantly(compute, values, partial(_by_zero, *values) if divides else None)
    for index, error in found.items():
        faults.setdefault(index if rows.indices is None else rows.indices[index].as_py(), error)
    return result


def _by_zero(dividend: Any, divisor: Any) -> pa.Array:
    return whole(pc.and_(pc.is_valid(dividend), _KERNELS["=="](divisor, integer(0))))


def _call(
    node: Node,
    rows: _Rows,
    kernel: Callable[..., Any],
    values: Sequence[Any],
    arguments: Iterable[Any],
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
        if node._reads_secret:
            raise ValueError(f"{brief(node)} failed on a value, which may be a secret") from None
        reason = "divide by zero" if isinstance(error, ZeroDivisionError) else error
        fix = ". Cast its columns to a wider type." if "overflow" in str(reason) else ""
        raise ValueError(f"{brief(node)} failed: {reason}{fix}") from error
