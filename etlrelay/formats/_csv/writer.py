"""`CsvWriter`."""

import re
import warnings
from collections.abc import Iterable
from contextlib import closing, suppress
from copy import copy
from functools import reduce
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from more_itertools import peekable

from etlrelay.formats._contract import TableWriter
from etlrelay.formats._csv.syntax import NEEDS_QUOTES, delimiter_by_name, require_mark
from etlrelay.formats._text.render import as_text, characters, concat, rendered
from etlrelay.storage._streams import Borrowed
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.constants import integer, strings
from etlrelay.tables._values.constants import large_text as text
from etlrelay.tables._values.types import SchemaLike, is_bytes, is_text, optional_schema, plain
from etlrelay.tables._values.widening import widening

_FORMULA = r"^(\s*[=+@\-\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_SPECIAL_BYTES = b',;\t|"\r\n =\xef'


class CsvWriter(TableWriter):
    """Writes delimited text, with null as nothing and empty text as `""`.

    `for_spreadsheet=True` puts `'` before text that a spreadsheet would run as a formula.

    >>> from io import BytesIO
    >>> CsvWriter().write([Batch.from_rows([{"a": None, "b": "", "c": "x,y"}])], out := BytesIO())
    >>> out.getvalue()
    b'a,b,c\\n,"","x,y"\\n'
    """

    def __init__(
        self,
        *,
        delimiter: str | None = None,
        schema: SchemaLike | None = None,
        for_spreadsheet: bool = False,
    ) -> None:
        self._chosen = delimiter is not None
        self._delimiter = delimiter = require_mark(
            "delimiter", "," if delimiter is None else delimiter
        )
        if delimiter == '"' or delimiter.isalnum() or delimiter in ".+-":
            raise ValueError(f"delimiter cannot be {delimiter!r}, which is part of values")
        self.schema = optional_schema(schema)
        self._for_spreadsheet = for_spreadsheet

    def for_file(self, name: str) -> Self:
        if self._chosen or (delimiter := delimiter_by_name(name)) is None:
            return self
        writer = copy(self)
        writer._delimiter = delimiter
        return writer

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write a header and all of `batches` to `stream`."""
        out, tables = Borrowed(stream), peekable(widening(batches, self.schema))
        if tables and (names := tables.peek().column_names):
            header = self._cells(strings(names)).to_pylist()
            out.write((self._delimiter.join(header) + "\n").encode())
            with closing(rendered(self._lines, (_within(names, t) for t in tables))) as lines:
                out.writelines(lines)

    def _lines(self, table: pa.Table) -> pa.Buffer:
        cells = [c if pa.types.is_integer(c.type) else self._cells(c) for c in table.columns]
        may_have_null_rows = all(column.null_count for column in cells)
        if not may_have_null_rows:
            with suppress(pa.ArrowInvalid):  # Arrow's writer is quicker, but refuses our quotes
                options = pa.csv.WriteOptions(
                    include_header=False, delimiter=self._delimiter, quoting_style="none"
                )
                pa.csv.write_csv(
                    pa.table(cells, table.column_names), out := pa.BufferOutputStream(), options
                )
                return out.getvalue()
        cells = list(map(as_text, cells))
        if may_have_null_rows:
            _mark_null_rows(cells, table.schema)
        nulls_as_nothing = pc.JoinOptions("replace", "")
        join = pc.binary_join_element_wise
        cells[-1] = join(cells[-1], text("\n"), text(""), options=nulls_as_nothing)
        return characters(join(*cells, text(self._delimiter), options=nulls_as_nothing))

    def _cells(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        cells, kind = as_text(column), plain(column.type)
        if pa.types.is_primitive(kind) and self._delimiter != ":":
            return cells
        if self._for_spreadsheet and not pa.types.is_decimal(kind):
            cells = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
        present = characters(cells).to_pybytes()
        if any(byte in present for byte in _SPECIAL_BYTES + self._delimiter.encode()):
            pattern = f"{NEEDS_QUOTES}|{re.escape(self._delimiter)}"
            needs_quotes = pc.match_substring_regex(cells, pattern)
        else:
            needs_quotes = pc.equal(pc.binary_length(cells), integer(0))
        if not needs_quotes.true_count:
            return cells
        quoted = concat('"', pc.replace_substring(cells, '"', '""'), '"')
        return pc.if_else(needs_quotes, quoted, cells)


def _within(header: list[str], table: pa.Table) -> pa.Table:
    if table.num_columns > len(header):
        raise ValueError(
            f"column {table.column_names[len(header)]!r} came after the CSV header was written. "
            "Name all the columns with CsvWriter(schema={...}), or write Parquet or JSON Lines."
        )
    return table


def _mark_null_rows(cells: list[pa.Array], schema: pa.Schema) -> None:
    """Put `""` in each row of only nulls, which would otherwise read as a blank line."""
    empty = reduce(pc.and_, (column.is_null() for column in cells))
    if not empty.true_count:
        return
    # Outside a text column, "" reads back as null.
    others = [
        index
        for index, kind in enumerate(map(plain, schema.types))
        if not (is_text(kind) or is_bytes(kind) or kind in (pa.json_(), pa.null()))
    ]
    if not others:
        warnings.warn(
            f'a row of only nulls is written with "" under {schema.names[0]!r}, where it will read '
            "back as empty text. Parquet and JSON Lines keep the difference.",
            stacklevel=1,
        )
    index = others[0] if others else 0
    cells[index] = pc.if_else(empty, text('""'), cells[index])
