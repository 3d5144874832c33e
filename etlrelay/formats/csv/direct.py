"""The usual block, whose values Arrow can convert as it splits the fields.

Arrow also takes `007`, `0x7` and text after a closing quote, so a block must be proved free of
those. The general proof is one pattern, made from the columns' types. A block of mostly integers
has one at half the cost: each odd spelling is longer than the plain one, so there is none if the
values, printed plainly, account for every byte.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.formats.csv.syntax import Syntax
from etlrelay.formats.text.blocks import found_in
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.floats import to_floats
from etlrelay.formats.text.notation import BOOLEANS, NULL_MARKERS
from etlrelay.formats.text.shortcuts import (
    bounds,
    printed_length,
    spelling,
    without_empty,
    without_markers,
)
from etlrelay.tables.values.cast import whole

_MOST_MISSES = 4  # a file that keeps missing is not worth scanning twice
_LONGEST_PATTERN = 10_000  # past which compiling it for each block costs more than it saves
_HEX_PAYS = 10**6  # from here on, hexadecimal can be as short as decimal: 0xF4240
_MARKERS = "|".join(map(re.escape, NULL_MARKERS))


class DirectSplitter:
    def __init__(self, syntax: Syntax, names: Sequence[str]) -> None:
        self._syntax, self._names = syntax, names
        self._misses = 0
        self._markers = ["", "NA"]  # tried in turn, so that a null's length is known

    def split(self, block: bytes, columns: Sequence[Column]) -> dict[str, pa.Array] | None:
        """`columns`, typed or else as text, with a row for each record, even if blank; or None."""
        if self._misses >= _MOST_MISSES:
            return None
        has_quotes = self._syntax.has_quotes(block)
        spellings = {c.name: pattern for c in columns if (pattern := _spelling(c))}
        integers = {c.name for c in columns if c.name in spellings and c.kind == pa.int64()}
        if not has_quotes and 2 * len(integers) > len(columns) == len(self._names):  # noqa: SIM102
            if (arrays := self._by_count(block, columns, integers)) is not None:
                return arrays
        # Without quotes to check, the scan pays only where many fields are converted.
        pays = has_quotes or 4 * len(spellings) > len(self._names)
        record = self._record({c.name for c in columns}, spellings, has_quotes)
        if not pays or len(record) > _LONGEST_PATTERN:
            return None
        if found_in(block if block.endswith(b"\n") else block + b"\n", rf"^(?:{record}\r?\n)*$"):
            with suppress(pa.ArrowInvalid):
                arrays = self._read(block, columns, set(spellings), NULL_MARKERS)
                self._misses = 0
                return arrays
        self._misses += 1
        return None

    def _by_count(
        self, block: bytes, columns: Sequence[Column], integers: set[str]
    ) -> dict[str, pa.Array] | None:
        for marker in (markers := self._markers):
            with suppress(pa.ArrowInvalid):
                arrays = self._read(block, columns, integers, [marker])
                if _accounts_for(block, list(arrays.values()), marker):
                    self._markers = sorted(markers, key=marker.__ne__)
                    return arrays
        self._markers = []
        return None

    def _record(self, wanted: set[str], spellings: dict[str, str], has_quotes: bool) -> str:
        d, q = self._syntax.d, self._syntax.q

        def field(name: str) -> str:
            if not name:
                return ""
            if name in spellings:
                value = f"(?:{spellings[name]}|{_MARKERS})"
                return f"(?:{value}|{q}{value}{q})" if has_quotes else value
            if not has_quotes:
                return rf"[^{d}\r\n]*"
            # Arrow would not tell "" from a missing value, while it takes NA for one.
            repeat = "+" if name in wanted and not self._syntax.all_quoted else "*"
            return rf"(?:{q}(?:[^{q}]|{q}{q}){repeat}{q}|[^{q}{d}\r\n][^{d}\r\n]*|)"

        return d.join(map(field, self._names))

    def _read(
        self, block: bytes, columns: Sequence[Column], spelt: set[str], markers: Sequence[str]
    ) -> dict[str, pa.Array]:
        keys = {name: str(index) for index, name in enumerate(self._names)}
        floats = {c.name for c in columns if c.name in spelt and c.kind == pa.float64()}
        typed = spelt - floats  # a float's digits are checked against its text
        types = {keys[c.name]: c.kind if c.name in typed else pa.string() for c in columns}
        options = pa.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=markers,
            true_values=[text for text, value in BOOLEANS.items() if value],
            false_values=[text for text, value in BOOLEANS.items() if not value],
            check_utf8=False,
        )
        table = self._syntax.split(block, len(self._names), options)
        arrays = {}
        for column, array in zip(columns, map(whole, table.columns), strict=True):
            if column.name in floats and (numbers := to_floats(without_markers(array))) is not None:
                array = numbers
            arrays[column.name] = without_empty(array) if array.type == pa.string() else array
        return arrays


def _accounts_for(block: bytes, arrays: list[pa.Array], marker: str) -> bool:
    size = len(arrays[0]) * len(arrays) + (block.count(b"\r\n") if b"\r" in block else 0)
    size -= not block.endswith((b"\n", b"\r"))
    largest = 0
    for array in arrays:
        if array.type == pa.string():
            size += pc.sum(pc.binary_length(array), min_count=0).as_py()
        else:
            least, most = bounds(array)
            size += printed_length(array, least, most) + array.null_count * len(marker)
            largest = max(largest, -least, most)
    may_hide_hex = largest >= _HEX_PAYS and any(
        letter in block and b"0" + letter in block  # the search for two bytes is the slow one
        for letter in (b"x", b"X")
    )
    return size == len(block) and not may_hide_hex


def _spelling(column: Column) -> str | None:
    notation = column.notation
    if set(notation.null_values) <= set(NULL_MARKERS):
        return spelling(column.kind, notation)
    return None
