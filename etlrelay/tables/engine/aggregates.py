"""Each aggregate as columns that can be merged, and how its value is made from those.

A *part* is what a group remembers of an operand, such as its count or its least value.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.engine.grouping import End, Groups, Reduction
from etlrelay.tables.engine.keys import ordinals
from etlrelay.tables.engine.sums import (
    MOST_DIGITS,
    NARROW_DIGITS,
    SECOND_DIGITS,
    as_floats,
    as_terms,
    exact_sums,
    float_sums,
    whole_digits,
)
from etlrelay.tables.expr import col
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import Node, brief
from etlrelay.tables.values.cast import try_cast, whole
from etlrelay.tables.values.constants import floats, integer
from etlrelay.tables.values.types import is_number, plain, spell

# An operand's parts, by name.
Parts = Mapping[str, pa.Array]

# These aggregates give one of their operand's values, and those remember a list of them.
PICKS = ("first", "last", "min", "max")
LISTS = ("median", "count_distinct")
PARTS = ("count", "exact", "float", "rest", *PICKS, "first_at", "last_at", *LISTS)
_MINUS_ZERO = integer(-(2**63))  # the bits of that float


def parts_of(node: Node, values: pa.Array, positions: pa.Array | None) -> Parts:
    """What `node` remembers of each row. Without `positions`, merging must keep the rows' order."""
    name, kind = node.operator, plain(values.type)
    if name == "row_count":
        return {"count": pa.repeat(integer(1), len(values))}
    if name in ("first", "last") and positions is not None:
        nowhere = pa.nulls(1, pa.int64())[0]
        return {name: values, f"{name}_at": pc.if_else(values.is_valid(), positions, nowhere)}
    if name in PICKS:
        return {name: values}
    is_addable = is_number(kind) or is_.is_boolean(kind) or is_.is_duration(kind)
    if name in ("sum", "mean", "median") and not is_addable and not is_.is_null(kind):
        raise TypeError(
            f"{brief(node)} needs numbers or durations, not {spell(kind)}. Cast the column first."
        )
    values = values if kind == values.type else values.dictionary_decode()
    if name in LISTS:
        return {name: pa.LargeListArray.from_arrays(pa.arange(0, len(values) + 1), values)}
    parts = {} if name == "sum" else {"count": values.is_valid().cast(pa.int64())}
    if name == "count":
        return parts
    if is_.is_floating(kind):
        return parts | {"float": values.cast(pa.float64())}
    return parts | {"exact": as_terms(values)}


def merged(parts: Parts, groups: Groups, label: str) -> dict[str, pa.Array | Reduction]:
    """The parts of each group, from those of its rows.

    Where a `Reduction` would give one, that stands for it, so that many can share a pass.
    """
    result: dict[str, pa.Array | Reduction] = {}
    for name, values in parts.items():
        if name == "count":
            result[name] = Reduction("sum", values, lambda counts: pc.coalesce(counts, integer(0)))
        elif name == "exact":
            result[name] = exact_sums(groups, values, label)
        elif name == "float":
            result["float"], result["rest"] = float_sums(groups, values, parts.get("rest"))
        elif name in ("min", "max"):
            result[name] = _extremes(groups, "min" if name == "min" else "max", values)
        elif name in PICKS and (at := parts.get(f"{name}_at")) is not None:
            rows = groups.rows_with("min" if name == "first" else "max", at)
            result[name], result[f"{name}_at"] = values.take(rows), at.take(rows)
        elif name in PICKS:
            find = groups.first_rows if name == "first" else groups.last_rows
            result[name] = values.take(find(values.is_valid()))
        elif name in LISTS:
            result[name] = _joined(groups, values, distinct=name == "count_distinct")
    return result


def _extremes(groups: Groups, end: End, values: pa.Array) -> pa.Array | Reduction:
    """Where equal values are the same, it does not matter which row has the least or greatest."""
    kind = values.type
    if is_.is_integer(kind) or is_.is_temporal(kind) or is_.is_decimal(kind):
        return Reduction(end, ordinals(values), lambda best: best.view(kind))
    if is_.is_float64(kind):
        minus_zeros = pc.equal(values.view(pa.int64()), _MINUS_ZERO).true_count
        if not minus_zeros and not pc.is_nan(values).true_count:
            return Reduction(end, values)
    return values.take(groups.rows_with(end, values))


def _joined(groups: Groups, lists: pa.Array, *, distinct: bool) -> pa.Array:
    values, ids = lists.flatten(), groups.ids.take(pc.list_parent_indices(lists))
    values, ids = values.filter(known := values.is_valid()), ids.filter(known)
    if distinct:
        rows = Groups.by([ids, values], len(ids)).first_rows()
        values, ids = values.take(rows), ids.take(rows)
    return Groups(ids, groups.count).lists(values)


def value_of(node: Node, parts: Parts, kind: pa.DataType) -> pa.Array:
    """From merged parts. `kind` is the widest type that the operand has had."""
    name, kind = node.operator, plain(kind)
    if name in ("row_count", "count"):
        return parts["count"]
    if name == "count_distinct":
        return pc.list_value_length(parts[name])
    if name in PICKS:
        return parts[name]
    if is_.is_null(kind):
        return pa.nulls(len(parts["median" if name == "median" else "exact"]))
    if name == "median":
        return _medians(parts[name])
    if is_.is_floating(kind):
        total = pc.add(parts["float"], parts["rest"])
        if "exact" in parts:  # from before the column widened
            exact = as_floats(parts["exact"])
            both = pc.add(pc.add(parts["float"], exact), parts["rest"])
            total = pc.coalesce(both, total, exact)
    elif name == "mean" and (is_.is_integer(kind) or is_.is_boolean(kind)):
        total = as_floats(parts["exact"])
    else:
        total = _exact_total(node, parts["exact"], kind)
    if name == "sum":
        return total
    counts = pc.max_element_wise(parts["count"], integer(1))  # for none, the total is null
    if is_.is_floating(total.type):
        return pc.divide(total, counts.cast(pa.float64()))
    return _computed(col("a") / col("b"), total, counts)


def _exact_total(node: Node, totals: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_.is_decimal(kind):
        is_wide = is_.is_decimal256(kind) or whole_digits(totals) + kind.scale > NARROW_DIGITS
        wide, narrow = (
            pa.decimal256(MOST_DIGITS, kind.scale),
            pa.decimal128(NARROW_DIGITS, kind.scale),
        )
        return totals.cast(wide if is_wide else narrow)
    if not is_.is_duration(kind):
        narrow = try_cast(totals, pa.int64())
        return totals.cast(pa.decimal128(NARROW_DIGITS)) if narrow is None else narrow
    seconds = totals.cast(pa.decimal128(NARROW_DIGITS, SECOND_DIGITS[kind.unit]))
    if (counts := try_cast(seconds.view(pa.decimal128(NARROW_DIGITS)), pa.int64())) is None:
        raise ValueError(f"{brief(node)} overflows {kind}. Cast the column to a coarser unit.")
    return counts.view(kind)


def _medians(lists: pa.Array) -> pa.Array:
    values, sizes = lists.flatten(), pc.list_value_length(lists)
    keys = pa.Table.from_arrays([pc.list_parent_indices(lists), ordinals(values)], ["id", "value"])
    order = pc.sort_indices(keys, [("id", "ascending"), ("value", "ascending")])
    ends = pc.if_else(sizes.cast(pa.bool_()), pc.cumulative_sum(sizes), pa.nulls(1, sizes.type)[0])
    half = pc.divide(sizes, integer(2))
    low = pc.subtract(pc.subtract(ends, half), integer(1))
    high = pc.add(pc.subtract(ends, sizes), half)
    return halfway(values.take(order.take(low)), values.take(order.take(high)))


def _computed(expression: Node, a: pa.Array, b: pa.Array) -> pa.Array:
    return whole(evaluate(expression, pa.Table.from_arrays([a, b], ["a", "b"])))


def halfway(low: pa.Array, high: pa.Array) -> pa.Array:
    kind = plain(low.type)
    if is_.is_decimal(kind) or is_.is_duration(kind):
        return _computed((col("a") + col("b")) / 2, low, high)
    two = floats([2])[0]
    if is_.is_floating(kind):
        low, high = low.cast(pa.float64()), high.cast(pa.float64())
        return pc.if_else(pc.equal(low, high), low, pc.divide(pc.add(low, high), two))
    if is_.is_boolean(kind):
        low, high = low.cast(pa.int8()), high.cast(pa.int8())
    exact = pc.add(low.cast(pa.decimal128(20)), high.cast(pa.decimal128(20)))
    return pc.divide(exact.cast(pa.string()).cast(pa.float64()), two)
