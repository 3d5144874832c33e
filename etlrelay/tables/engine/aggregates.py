"""Each aggregate as SQL, and how its values are made from DuckDB's answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_
from toolz import identity

from etlrelay.tables.expr import col
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import Node, brief
from etlrelay.tables.values.cast import try_cast
from etlrelay.tables.values.constants import floats
from etlrelay.tables.values.types import is_number, plain, spell

_DUCKDB_DIGITS = 38
_MOST_DIGITS = 76
# The compensated sum is the more exact, but it turns an infinity into NaN.
_FLOAT_SUM = "CASE WHEN isfinite(fsum({v})) THEN fsum({v}) ELSE sum({v}) END"


@dataclass(frozen=True)
class Aggregate:
    """In `selects`, `{v}` is the operand, `{rank}` its place in its group, and `{n}` their count.

    `finish` gets a column for each select. With `picks`, the selects are row numbers, and it gets
    the operand's values on those rows.
    """

    selects: Sequence[str]
    finish: Callable[..., Any] = identity
    picks: bool = False
    # The type in which DuckDB gets the operand, if not in its own.
    operand_type: pa.DataType | None = None
    adds_floats: bool = False


def plan(node: Node, kind: pa.DataType, rows: int) -> Aggregate:
    """How to compute `node`, whose operand has `rows` values of the type `kind`."""
    name, kind = node.operator, plain(kind)
    if name in ("row_count", "count", "count_distinct"):
        counted = {"row_count": "*", "count": "{v}", "count_distinct": "DISTINCT {v}"}[name]
        return Aggregate([f"count({counted})"])
    if name in ("first", "last") or is_.is_null(kind):
        end = "max" if name == "last" else "min"
        return Aggregate([end + "(CASE WHEN {v} IS NOT NULL THEN row END)"], picks=True)
    if name in ("min", "max"):
        if is_.is_primitive(kind) or is_.is_decimal128(kind):
            return Aggregate([f"arg_{name}(row, {{v}})"], picks=True)
        # DuckDB would hold each group's value in memory that cannot spill.
        return Aggregate([_row_ranked("1" if name == "min" else "{n}")], picks=True)
    if not (is_number(kind) or is_.is_boolean(kind) or is_.is_duration(kind)):
        raise TypeError(
            f"{brief(node)} needs numbers or durations, not {spell(kind)}. Cast the column first."
        )
    if name == "median":
        middles = [_row_ranked("({n} + 1) // 2"), _row_ranked("{n} // 2 + 1")]
        return Aggregate(middles, _halfway, picks=True)
    if is_.is_floating(kind):
        return Aggregate(
            [_FLOAT_SUM + ("" if name == "sum" else " / count({v})")], adds_floats=True
        )
    if is_.is_integer(kind) or is_.is_boolean(kind):
        whole_numbers = pa.int8() if is_.is_boolean(kind) else kind
        if name == "mean":
            return Aggregate(["avg({v})"], operand_type=whole_numbers)
        return Aggregate(["sum({v})"], _integers, operand_type=whole_numbers)
    total = _duration_sum(node, kind) if is_.is_duration(kind) else _decimal_sum(node, kind, rows)
    if name == "sum":
        return total
    return Aggregate(
        ["nullif(count({v}), 0)", *total.selects],
        lambda count, *parts: _computed(col("a") / col("b"), total.finish(*parts), count),
        operand_type=total.operand_type,
    )


def _row_ranked(rank: str) -> str:
    return f"min(CASE WHEN {{v}} IS NOT NULL AND {{rank}} = {rank} THEN row END)"


def _computed(expression: Node, a: pa.Array, b: pa.Array) -> Any:
    return evaluate(expression, pa.Table.from_arrays([a, b], ["a", "b"]))


def _halfway(low: pa.Array, high: pa.Array) -> Any:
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


def _integers(totals: pa.Array) -> pa.Array:
    """As int64, or as they are, which is decimal, if one is too large for that."""
    narrow = try_cast(totals, pa.int64())
    return totals if narrow is None else narrow


def _duration_sum(node: Node, kind: pa.DataType) -> Aggregate:
    def finish(totals: pa.Array) -> pa.Array:
        if (narrow := try_cast(totals, pa.int64())) is None:
            raise ValueError(f"{brief(node)} overflows {kind}. Cast the column to a coarser unit.")
        return narrow.view(kind)

    return Aggregate(["sum({v})"], finish)


def _decimal_sum(node: Node, kind: pa.DataType, rows: int) -> Aggregate:
    narrow = pa.decimal128(_DUCKDB_DIGITS, kind.scale)
    if kind.precision + len(str(rows)) <= _DUCKDB_DIGITS and not is_.is_decimal256(kind):
        operand_type = pa.decimal128(kind.precision, kind.scale)
        return Aggregate(["sum({v})"], lambda sums: sums.view(narrow), operand_type=operand_type)
    # DuckDB's sum might overflow, so it adds each 64 bits on their own.
    return Aggregate(
        [f"sum({{v}}.f{limb})::VARCHAR" for limb in range(4)],
        partial(_from_limbs, node, kind),
        operand_type=pa.decimal256(kind.precision, kind.scale),
    )


def _from_limbs(node: Node, kind: pa.DataType, *limbs: pa.Array) -> pa.Array:
    totals = [
        None if a is None else (int(a) << 192) + (int(b) << 128) + (int(c) << 64) + int(d)
        for a, b, c, d in zip(*(limb.to_pylist() for limb in limbs), strict=True)
    ]
    digits = len(str(max((abs(total or 0) for total in totals), default=0)))
    if digits > _MOST_DIGITS:
        raise ValueError(f"{brief(node)} needs more than the {_MOST_DIGITS} digits of a decimal")
    is_wide = digits > _DUCKDB_DIGITS or is_.is_decimal256(kind)
    decimal, precision = (
        (pa.decimal256, _MOST_DIGITS) if is_wide else (pa.decimal128, _DUCKDB_DIGITS)
    )
    unscaled = pa.array([None if n is None else Decimal(n) for n in totals], decimal(precision))
    return unscaled.view(decimal(precision, kind.scale))
