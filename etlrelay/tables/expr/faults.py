"""Finding the rows on which a computation fails, and computing the others."""

from collections.abc import Callable, Collection, Iterator, Sequence
from string import digits
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.expr.mending import interleave
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import booleans, integers
from etlrelay.tables.values.search import failures
from etlrelay.tables.values.types import is_text, plain

Faults = dict[int, Exception]
# Takes columns of one length and constants, and raises `ValueError` for a row that it fails on.
Compute = Callable[[Sequence[Any]], Any]


def all_but(indices: Collection[int], size: int) -> pa.Array:
    kept = bytearray(b"\1" * size)
    for index in indices:
        kept[index] = 0
    return booleans(kept)


def tolerantly(
    compute: Compute, values: Sequence[Any], alike: Callable[[], pa.Array] | None = None
) -> tuple[Any, Faults]:
    """The result, with null in the rows that fail, and their errors.

    `alike` marks rows that are sure to fail, all for one reason.
    """
    try:
        return compute(values), {}
    except ValueError:
        values = _each(values, whole)
    compute(_sliced(values, 0, 0))  # what fails with no rows is no row's fault
    size, faults = _size(values), {}
    if alike is not None and (marked := pc.indices_nonzero(alike()).to_pylist()):
        for _, error in _search(compute, _sliced(values, marked[0], 1)):
            faults = dict.fromkeys(marked, error)
    faults = faults or _faults(compute, values)
    if not faults:
        return compute(values), {}  # only the rows together fail
    good = all_but(faults, size)
    result, further = tolerantly(compute, _each(values, lambda column: column.filter(good)))
    if further:
        origins = pc.indices_nonzero(good).to_pylist()
        faults |= {origins[index]: error for index, error in further.items()}
    return interleave(good, whole(result), pa.nulls(good.false_count, result.type)), faults


def _each(values: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    return [value if isinstance(value, pa.Scalar) else change(value) for value in values]


def _sliced(values: Sequence[Any], start: int, size: int) -> list[Any]:
    return _each(values, lambda column: column.slice(start, size))


def _columns(values: Sequence[Any]) -> list[pa.Array]:
    return [value for value in values if not isinstance(value, pa.Scalar)]


def _size(values: Sequence[Any]) -> int:
    return len(_columns(values)[0])


def _faults(compute: Compute, values: Sequence[Any]) -> Faults:
    """Of a single column, each distinct value is tried only once, since "n/a" tends to repeat."""
    column, *others = _columns(values)
    kind = plain(column.type)
    if others or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return dict(_search(compute, values))
    encoded = column.cast(kind).dictionary_encode("encode")
    distinct = encoded.dictionary
    order = integers(range(len(distinct)))
    if is_text(kind):  # bad values that are side by side take fewer tries
        shapes = pc.ascii_trim(distinct, digits).dictionary_encode("encode")
        order = pc.sort_indices(shapes.indices)
    found = _search(compute, _each(values, lambda _: distinct.take(order)))
    errors = {order[place].as_py(): error for place, error in found}
    is_bad = pc.is_in(encoded.indices.cast(pa.int64()), integers(list(errors)))
    rows, codes = pc.indices_nonzero(is_bad).to_pylist(), encoded.indices.filter(is_bad).to_pylist()
    return {row: errors[code] for row, code in zip(rows, codes, strict=True)}


def _search(compute: Compute, values: Sequence[Any]) -> Iterator[tuple[int, Exception]]:
    return failures(
        lambda start, stop: compute(_sliced(values, start, stop - start)), _size(values)
    )
