"""The usual block, whose integers Arrow can parse as it splits the fields.

Arrow also takes `007`, ` 7` and `0x7`, but each of those is longer than the number that it gives.
So if the values, printed plainly, account for every byte of the block, there was nothing of the
kind, and no blank line either.
"""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.formats._csv.syntax import Syntax
from etlrelay.formats._text.columns import Column
from etlrelay.formats._text.shortcuts import bounds, keep, printed_length
from etlrelay.tables._values.cast import whole
from etlrelay.tables._values.constants import integer

# From here on, hexadecimal can be as short as decimal: 0xF4240.
_HEX_PAYS = 10**6
_MOST_MISSES = 4


class DirectSplitter:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._marker: str | None = None  # one at a time, so that the bytes of the nulls are known
        self._misses = 0

    def split(self, block: bytes, columns: Sequence[Column]) -> pa.Table | None:
        """Integers as integers and the rest as text, with one row for each line; or else None."""
        if self._misses >= _MOST_MISSES or self._syntax.has_quotes(block):
            return None
        has_integers = any(column.kind == pa.int64() for column in columns)
        if not has_integers or any(column.notation.null_values for column in columns):
            return None
        if (marker := self._marker) is None:
            marker = self._marker = "NA" if f"{self._syntax.delimiter}NA".encode() in block else ""
        types = {
            str(index): pa.int64() if column.kind == pa.int64() else pa.string()
            for index, column in enumerate(columns)
        }
        options = pa.csv.ConvertOptions(column_types=types, null_values=[marker], check_utf8=False)
        with suppress(pa.ArrowInvalid):
            arrays = list(map(whole, self._syntax.split(block, len(types), options).columns))
            if _accounts_for(block, arrays, marker):
                self._misses = 0
                return pa.table(list(map(_empty_as_null, arrays)), list(types))
        self._misses += 1  # a file that keeps missing is not worth splitting twice
        self._marker = "" if marker else "NA"
        return None


def _accounts_for(block: bytes, arrays: list[pa.Array], marker: str) -> bool:
    rows, numbers = len(arrays[0]), [array for array in arrays if array.type == pa.int64()]
    if not rows or all(array.null_count for array in numbers):
        return False  # some row may be only separators
    size = rows * len(arrays) + (block.count(b"\r\n") if b"\r" in block else 0)
    size -= not block.endswith((b"\n", b"\r"))
    largest = 0
    for array in numbers:
        least, most = bounds(array)
        size += printed_length(array, least, most) + array.null_count * len(marker)
        largest = max(largest, -least, most)
    size += sum(pc.sum(pc.binary_length(a)).as_py() for a in arrays if a.type == pa.string())
    may_hide_hex = largest >= _HEX_PAYS and any(
        letter in block and b"0" + letter in block  # the search for two bytes is the slow one
        for letter in (b"x", b"X")
    )
    return size == len(block) and not may_hide_hex


def _empty_as_null(array: pa.Array) -> pa.Array:
    if array.type != pa.string():
        return array
    return keep(array, pc.greater(pc.binary_length(array), integer(0)))
