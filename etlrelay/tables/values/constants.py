"""Arrow values for plain numbers and text, built from their bytes.

`pa.array` and `pa.scalar` import pandas if it is installed, which takes longer than many jobs do.
"""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from struct import pack

import pyarrow as pa

_LONGEST_STRING_ARRAY = 2**31 - 1


def integers(values: Sequence[int]) -> pa.Array:
    """Raises `OverflowError` for a value outside int64."""
    buffers = [None, pa.py_buffer(array("q", values))]
    return _owned(pa.Array.from_buffers(pa.int64(), len(values), buffers))


def floats(values: Sequence[float]) -> pa.Array:
    buffers = [None, pa.py_buffer(array("d", values))]
    return _owned(pa.Array.from_buffers(pa.float64(), len(values), buffers))


def booleans(values: Iterable[int]) -> pa.Array:
    flags = bytes(values)
    return pa.Array.from_buffers(pa.uint8(), len(flags), [None, pa.py_buffer(flags)]).cast("bool")


def strings(values: Sequence[str]) -> pa.Array:
    joined = "".join(values)
    lengths = map(len, values if joined.isascii() else map(str.encode, values))
    offsets, data = pack(f"{len(values) + 1}q", *accumulate(lengths, initial=0)), joined.encode()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    large = pa.Array.from_buffers(pa.large_string(), len(values), buffers)
    return _owned(large if len(data) > _LONGEST_STRING_ARRAY else large.cast(pa.string()))


def _owned(borrowed: pa.Array) -> pa.Array:
    # A copy, since Arrow's threads may free an array late, when Python is shutting down.
    return pa.concat_arrays([borrowed])


@lru_cache(1024)
def integer(value: int) -> pa.Scalar:
    return integers([value])[0]


@lru_cache(1024)
def large_text(value: str) -> pa.Scalar:
    return strings([value]).cast(pa.large_string())[0]


FALSE, TRUE = booleans([False, True])
