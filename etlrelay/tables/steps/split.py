"""Sharing out the rows of tables by the value of an expression."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import refuse_aggregates
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.steps.base import with_columns
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integers
from etlrelay.tables.values.convert import to_python
from etlrelay.tables.values.widening import as_batches

T = TypeVar("T")


def require_key(key: object) -> Expr:
    if not isinstance(key, Expr):
        example = f"col({key!r})" if isinstance(key, str) else "col('kind')"
        raise TypeError(
            f"Route's key must be a function of the item, or an expression such as {example}, "
            f"not {describe(key)}"
        )
    refuse_aggregates(key, "Route")
    return key


def split_rows(
    items: Iterable[Any], key: Expr, target_for: Callable[[Any], T], targets: Sequence[T]
) -> Iterator[tuple[T, Batch]]:
    """Each target with its rows, in order. One that gets no rows gets the columns at the end."""
    numbers = {target: number for number, target in enumerate(targets)}
    unserved, batch = dict(numbers), None
    for batch in as_batches(items):
        table = with_columns(batch, key.columns).table
        if len(table) == 0:
            continue
        values, places = _distinct(whole(evaluate(key, table)))
        chosen = integers([numbers[target_for(value)] for value in values]).take(places)
        order, start = pc.sort_indices(chosen), 0  # which is stable
        counts = chosen.value_counts()
        for number, count in sorted(zip(*map(to_python, counts.flatten()), strict=True)):
            unserved.pop(targets[number], None)
            yield targets[number], Batch(table.take(order.slice(start, count)))
            start += count
    if batch is not None:
        for target in unserved:
            yield target, type(batch)(batch.table.slice(0, 0))


def _distinct(column: pa.Array) -> tuple[list[Any], pa.Array]:
    """Values that cover `column`, and the place of each row's among them."""
    if pa.types.is_dictionary(column.type):  # whose own dictionary may have unused values
        column = column.dictionary_decode()
    try:
        encoded = column.dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError:
        return to_python(column), integers(range(len(column)))
    return to_python(encoded.dictionary), encoded.indices
