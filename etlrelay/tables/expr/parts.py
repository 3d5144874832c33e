"""The length and the parts of text, lists and objects."""

from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.core.errors import did_you_mean
from etlrelay.tables.expr.kernels import is_in
from etlrelay.tables.expr.mending import WrongType, per_value
from etlrelay.tables.expr.text import as_text
from etlrelay.tables.values.cast import as_entries, cast, whole
from etlrelay.tables.values.constants import integer, integers
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.types import UnknownColumn, is_bytes, is_list, is_text, spell

_LONGEST = 2**31 - 1


def length(column: Any) -> pa.Array:
    array = whole(column)
    array = as_entries(array) if is_.is_map(array.type) else array
    if is_list(array.type):
        return pc.list_value_length(array).cast(pa.int64())
    counted = pc.binary_length(array) if is_bytes(array.type) else pc.utf8_length(as_text(array))
    return counted.cast(pa.int64())


def contains(column: Any, part: Any) -> pa.Array:
    array = whole(column)
    if array.type == pa.null():
        return pa.nulls(len(array), pa.bool_())
    if is_list(array.type):
        hits = is_in(array.flatten(), [part]).cast(pa.int64())
        so_far = pa.concat_arrays([integers([0]), pc.cumulative_sum(hits)])
        starts, ends = _bounds(array)
        return pc.greater(so_far.take(ends), so_far.take(starts))
    text = as_text(array)
    if not isinstance(part, str):
        raise WrongType(f"text can only contain text. Write {str(part)!r}.")
    return pc.match_substring(text, part)


def _bounds(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Where each list starts and ends among the elements of all."""
    sizes = length(lists)
    ends = pc.cumulative_sum(sizes, skip_nulls=True)
    return pc.subtract(ends, sizes), ends


def item(column: Any, key: int | str | slice) -> pa.Array:
    array = whole(column)
    kind = array.type
    if kind == pa.null() or (kind == pa.struct([]) and isinstance(key, str)):
        return pa.nulls(len(array))
    if is_.is_map(kind) and not isinstance(key, slice):
        wanted = to_array([key], kind.key_type)
        if wanted.type == kind.key_type:
            return pc.map_lookup(array, wanted[0], "last")
    elif isinstance(key, str):
        if is_.is_struct(kind):
            return _field(array, key)
    elif is_list(kind):
        return _sublists(array, key) if isinstance(key, slice) else _element(array, key)
    elif is_text(kind):
        return _subtext(array, key) if isinstance(key, slice) else _character(array, key)
    raise WrongType(
        f"a {spell(kind)} column has no part {describe(key)}. An object takes a key, and text or "
        "a list takes an index or a slice. For the digits of a number, put .cast(str) before it."
    )


def _field(objects: pa.Array, key: str) -> pa.Array:
    names = objects.type.names
    if key not in names:
        raise UnknownColumn(
            f"there is no key {key!r}.{did_you_mean(key, names)} If only later rows have it, name "
            f"it in the reader's types=. The keys are: {', '.join(names[:30])}"
        )
    return pc.struct_field(objects, [names.index(key)])


def _where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, values, pa.nulls(1, values.type)[0])


def _element(lists: pa.Array, index: int) -> pa.Array:
    starts, ends = _bounds(lists)
    places = pc.add(starts if index >= 0 else ends, integer(_clamp(index)))
    inside = pc.and_(pc.greater_equal(places, starts), pc.less(places, ends))
    return lists.flatten().take(_where(inside, places))


def _character(text: pa.Array, index: int) -> pa.Array:
    found = _subtext(text, slice(index, index + 1 or None))
    return _where(pc.binary_length(found).cast(pa.bool_()), found)


def _clamp(index: int) -> int:
    return max(-_LONGEST, min(index, _LONGEST))


def _subtext(text: pa.Array, part: slice) -> pa.Array:
    if part.step not in (None, 1):  # Arrow miscounts some of these
        return per_value(itemgetter(part), text.type)(text)
    stop = None if part.stop is None else _clamp(part.stop)
    return pc.utf8_slice_codeunits(text, _clamp(part.start or 0), stop)


def _sublists(lists: pa.Array, part: slice) -> pa.Array:
    bounds = (pc.coalesce(each, integer(0)).to_pylist() for each in _bounds(lists))
    places = [range(start, end)[part] for start, end in zip(*bounds, strict=True)]
    offsets = integers(list(accumulate(map(len, places), initial=0)))
    elements = lists.flatten().take(integers(list(chain.from_iterable(places))))
    sliced = pa.LargeListArray.from_arrays(offsets, elements, mask=lists.is_null())
    return sliced if is_.is_large_list(lists.type) else cast(sliced, pa.list_(elements.type))


KERNELS: dict[str, Any] = {"len": length, "contains": contains, "[]": item}
