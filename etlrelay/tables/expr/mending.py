"""Sharing a column's rows between an Arrow kernel, which is fast, and Python, which is right."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.values.cast import cast
from etlrelay.tables.values.constants import FALSE
from etlrelay.tables.values.convert import to_array, to_python

Kernel = Callable[[pa.Array], pa.Array]


class WrongType(TypeError):
    """An operation does not apply to a column of this type, whatever its values."""


def per_value(function: Callable[[Any], Any], kind: pa.DataType) -> Kernel:
    """A kernel that calls `function` on each distinct value, and gives null for null."""

    def kernel(column: pa.Array) -> pa.Array:
        if pa.types.is_floating(column.type):  # where 0.0 might be taken for -0.0
            return to_array([v if v is None else function(v) for v in column.to_pylist()], kind)
        encoded = column.dictionary_encode()
        results = to_array([function(value) for value in to_python(encoded.dictionary)], kind)
        return cast(results, kind).take(encoded.indices)

    return kernel


def either(doubtful: pa.Array, fast: Kernel, sure: Kernel, column: pa.Array) -> pa.Array:
    """`sure` of the rows that are `doubtful`, and `fast` of the others."""
    if not doubtful.true_count:
        return fast(column)
    doubtful = pc.coalesce(doubtful, FALSE)
    others = column.filter(pc.invert(doubtful))
    return interleave(doubtful, sure(column.filter(doubtful)), fast(others))


def mend(result: pa.Array, doubtful: pa.Array, sure: Kernel, column: pa.Array) -> pa.Array:
    """`result`, with `sure` of `column` in its `doubtful` rows."""
    if not doubtful.true_count:
        return result
    doubtful = pc.coalesce(doubtful, FALSE)
    return interleave(doubtful, sure(column.filter(doubtful)), result.filter(pc.invert(doubtful)))


def interleave(mask: pa.Array, first: pa.Array, second: pa.Array) -> pa.Array:
    """The values of `first` in turn where `mask` is true, and those of `second` elsewhere."""
    if not len(first) or not len(second):
        return first if len(first) else second
    order = pa.concat_arrays([pc.indices_nonzero(mask), pc.indices_nonzero(pc.invert(mask))])
    return pa.concat_arrays([first, second]).take(pc.inverse_permutation(order.view(pa.int64())))
