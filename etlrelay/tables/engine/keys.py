"""Keys: how two sides name them, and forms of them in which engines compare as Python does."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.tables.values.cast import as_entries, relist
from etlrelay.tables.values.constants import floats, integer, integers
from etlrelay.tables.values.types import is_bytes, is_list, is_text, require_names, spell, widen

On = str | Sequence[str] | Mapping[str, str]


def paired_keys(step: str, on: On) -> dict[str, str]:
    """Each key's name in the stream, with its name in the other table."""
    if not isinstance(on, Iterable):
        raise TypeError(f"on= takes a column name, a list or {{ours: theirs}}, not {describe(on)}")
    ours = require_names(step, [on] if isinstance(on, str) else on)
    if not ours:
        raise ValueError(f"{step} needs at least one column in on=")
    theirs = require_names(step, on.values()) if isinstance(on, Mapping) else ours
    return dict(zip(ours, theirs, strict=True))


def common_type(key: str, ours: pa.DataType, theirs: pa.DataType, other: str) -> pa.DataType:
    """The type in which a key's two sides are compared."""
    common = widen(ours, theirs)
    if common is None and (common := widen(_storage(ours), _storage(theirs))) is None:
        raise TypeError(
            f"the key {key!r} is {spell(ours)} in the stream, but {spell(theirs)} in "
            f"the {other}. Give both one type, with Cast(...) or types= on the reader."
        )
    return common


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def refuse_clash(step: str, ours: Iterable[str], added: Iterable[str], fix: str = "") -> None:
    if clashes := set(ours).intersection(added):
        raise ValueError(
            f"both sides of the {step} have a column {min(clashes)!r}. "
            f"Use Rename(...) or Drop(...) on one side{fix}."
        )


def sortable(array: pa.Array) -> pa.Array:
    """Values that are equal, and ordered, as those of `array` are, in types that DuckDB keeps."""
    kind = array.type
    if is_.is_dictionary(kind):
        return sortable(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return sortable(array.storage)
    if is_.is_null(kind):
        return pa.nulls(len(array), pa.bool_())
    if is_.is_floating(kind):
        return array.cast(pa.float64())
    if is_.is_decimal256(kind):
        return _limbs(array)
    if is_.is_decimal128(kind):
        return array.view(pa.decimal128(kind.precision, 0))
    if is_.is_decimal(kind) or (is_.is_temporal(kind) and not is_.is_interval(kind)):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    if is_.is_struct(kind):
        return _struct(map(sortable, array.flatten()), array)
    if is_list(kind) or is_.is_map(kind):
        return relist(as_entries(array) if is_.is_map(kind) else array, sortable)
    if is_.is_integer(kind) or is_.is_boolean(kind) or is_text(kind) or is_bytes(kind):
        return array
    raise TypeError(f"values of the type {kind} cannot be compared. Cast the column first.")


def ordinals(array: pa.Array) -> pa.Array:
    """Flat values that Arrow's kernels find equal, and order, as we do those of `array`.

    Those of a nested type are ranks, so they compare only with each other.
    """
    if is_.is_decimal256(array.type):
        return array
    array = sortable(array)
    if is_.is_floating(array.type):
        bits = pc.add(array, floats([0])[0]).view(pa.int64())  # adding makes -0.0 into 0.0
        highest = integer(2**63 - 1)
        ordered = pc.if_else(pc.less(bits, integer(0)), pc.bit_wise_xor(bits, highest), bits)
        return pc.if_else(pc.is_nan(array), highest, ordered)
    if not is_.is_nested(array.type):
        return array
    keys = list(map(_sort_key, array.to_pylist()))
    rank = {key: number for number, key in enumerate(sorted(set(keys)))}
    return pc.if_else(array.is_valid(), integers([rank[key] for key in keys]), pa.nulls(len(array)))


def _sort_key(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict | list):
        return 0, tuple(map(_sort_key, value.values() if isinstance(value, dict) else value))
    return (2,) if value is None else (1,) if value != value else (0, value)


def _struct(parts: Iterable[pa.Array], like: pa.Array) -> pa.Array:
    children = list(parts) or [like.is_valid()]  # DuckDB has no struct without fields
    names = [f"f{number}" for number in range(len(children))]
    return pa.StructArray.from_arrays(children, names, mask=like.is_null())


def _limbs(array: pa.Array) -> pa.Array:
    """A decimal256 as four 64-bit integers, from the highest, which has the sign."""
    start, stop = 4 * array.offset, 4 * (array.offset + len(array))
    words = pa.Array.from_buffers(pa.uint64(), stop, [None, array.buffers()[1]])
    places = range(4) if sys.byteorder == "big" else reversed(range(4))
    firsts = pa.arange(start, stop, 4)
    highest, *others = (words.take(pc.add(firsts, integer(place))) for place in places)
    return _struct([highest.view(pa.int64()), *others], array)
