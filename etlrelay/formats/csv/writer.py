"""`CsvWriter`."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from copy import copy
from functools import reduce
from itertools import chain
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import ilen, longest_common_prefix, peekable

from etlrelay.core.describe import describe
from etlrelay.formats.contract import TableWriter
from etlrelay.formats.csv.formulas import defused, first_formula
from etlrelay.formats.csv.header import MAX_COLUMNS
from etlrelay.formats.csv.syntax import NEEDS_QUOTES, delimiter_by_name, require_mark
from etlrelay.formats.nesting import require_depth
from etlrelay.formats.text.blocks import require_encoding
from etlrelay.formats.text.kernel import Options, is_printable, write_records
from etlrelay.formats.text.render import (
    as_text,
    changed_where,
    readable_records,
    rendered,
    wrapped,
)
from etlrelay.formats.writing import require_flag, tables_to_write
from etlrelay.storage.streams import Borrowed
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.constants import large_text as text
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.types import SchemaLike, is_bytes, is_text, optional_schema, plain

_is_sep_line = re.compile(rb'"?sep=."?[,;\t|]*[\r\n]', re.I).match


class CsvWriter(TableWriter):
    """Writes delimited text, with null as nothing and empty text as `""`.

    Text that a spreadsheet would run as a formula is refused, unless `for_spreadsheet` is True,
    which puts `'` before it, or False, which writes it as it is. With `decimal=","`, the
    delimiter is by default `;`.

    Text is quoted only if it is empty, holds a quote, a line break or a usual delimiter, or has a
    space at either end. A row of only nulls gets `""` in its first column that is not text, where
    that reads back as null. If all are text it is refused, unless `allow_blank_rows` lets its first
    value become empty text. Text whose own lines each look like a row needs `multiline=True` to be
    read back.

    >>> from io import BytesIO
    >>> CsvWriter().write([Batch.from_rows([{"a": None, "b": "", "c": "x,y"}])], out := BytesIO())
    >>> out.getvalue()
    b'a,b,c\\n,"","x,y"\\n'
    """

    def __init__(
        self,
        *,
        delimiter: str | None = None,
        decimal: str = ".",
        encoding: str = "utf-8",
        schema: SchemaLike | None = None,
        for_spreadsheet: bool | None = None,
        allow_blank_rows: bool = False,
    ) -> None:
        if decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {describe(decimal)}")
        self._decimal, self._encoding = decimal, require_encoding(encoding)
        self._chosen, usual = delimiter is not None, ";" if decimal == "," else ","
        self._delimiter = delimiter = require_mark(
            "delimiter", usual if delimiter is None else delimiter
        )
        if delimiter == '"' or delimiter.isalnum() or delimiter in ".+-":
            raise ValueError(f"delimiter cannot be {delimiter!r}, which is part of values")
        if for_spreadsheet is not None:
            for_spreadsheet = require_flag("for_spreadsheet", for_spreadsheet)
        self.schema = optional_schema(schema)
        self._for_spreadsheet = for_spreadsheet
        self._allow_blank_rows = require_flag("allow_blank_rows", allow_blank_rows)

    def for_file(self, name: str) -> Self:
        if self._chosen or (delimiter := delimiter_by_name(name)) is None:
            return self
        writer = copy(self)
        writer._delimiter = delimiter
        return writer

    def write(self, batches: Iterable[Batch], stream: BinaryIO, /) -> None:
        """Write a header and all of `batches` to `stream`."""
        out, tables = Borrowed(stream), peekable(tables_to_write(batches, self.schema))
        schema = tables.peek(pa.table({})).schema
        if not (names := schema.names):
            return
        header = self._header(schema)
        with closing(rendered(self._lines, (_within(names, table) for table in tables))) as lines:
            parts = chain([header], lines)
            out.writelines(parts if self._encoding == "utf-8" else _encoded(parts, self._encoding))

    def _header(self, schema: pa.Schema) -> bytes:
        if len(names := schema.names) > MAX_COLUMNS:
            raise ValueError(
                f"CSV with more than {MAX_COLUMNS:,} columns could not be read back. "
                "Write Parquet instead."
            )
        require_depth(schema, MAX_DEPTH)
        if "" in names:
            raise ValueError(
                f"column {names.index('') + 1} has an empty name, which CSV cannot keep. "
                "Give it one, with Rename({'': 'name'})."
            )
        cells = self._cells(strings(names), "the header").to_pylist()
        cells = [f'"{cell}"' if cell != cell.strip() else cell for cell in cells]
        header = (self._delimiter.join(cells) + "\n").encode()
        if b"\0" in header[:2] or _is_sep_line(header):
            raise ValueError(
                f"a CSV file that starts with the name {names[0]!r} could not be read back. "
                f"Give the column another, with Rename({{{names[0]!r}: 'name'}})."
            )
        return header

    def _lines(self, table: pa.Table) -> pa.Buffer:
        with suppress(ValueError):  # so that the first column with a fault is named
            if (lines := self._native_lines(table)) is not None:
                return readable_records(lines)
        cells = list(map(self._column_cells, table.column_names, table.columns))
        if not _mark_null_rows(cells, table.schema) and not self._allow_blank_rows:
            raise ValueError(
                f'a row has only nulls, so it needs "" under {table.column_names[0]!r}, which '
                "would read back as empty text. Pass CsvWriter(allow_blank_rows=True) if that "
                "will do, or write Parquet or JSON Lines."
            )
        nulls_as_nothing = pc.JoinOptions("replace", "")
        cells[-1] = wrapped(pc.coalesce(cells[-1], text("")), "", "\n")
        lines = pc.binary_join_element_wise(*cells, text(self._delimiter), options=nulls_as_nothing)
        return readable_records(lines)

    def _native_lines(self, table: pa.Table) -> pa.Array | None:
        options: Options = {"delimiter": self._delimiter, "decimal": self._decimal}
        answer = write_records("write_csv", table, options, self._kernel_takes, self._column_cells)
        if answer and answer.note and self._for_spreadsheet is None:
            for column in table.columns:
                if is_text(plain(column.type)) and first_formula(as_text(column)):
                    return None
        return answer and answer.values

    def _kernel_takes(self, kind: pa.DataType) -> bool:
        if is_text(kind):
            return is_printable(kind) and not self._for_spreadsheet
        return is_printable(kind) and self._delimiter not in (":", self._decimal)

    def _column_cells(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        return self._cells(column, f"column {name!r}")

    def _cells(self, column: pa.Array | pa.ChunkedArray, place: str) -> pa.Array:
        cells, kind = as_text(column), plain(column.type)
        if self._decimal != "." and (pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
            cells = pc.replace_substring(cells, ".", self._decimal)
            if self._delimiter != self._decimal:
                return cells
            return _quoted_where_needed(cells, self._delimiter)
        is_primitive = pa.types.is_primitive(kind)
        if is_primitive and self._delimiter != ":":
            return cells
        if self._for_spreadsheet and not is_primitive and not pa.types.is_decimal(kind):
            cells = defused(cells)
        is_undecided = self._for_spreadsheet is None and is_text(
            getattr(kind, "storage_type", kind)
        )
        if is_undecided and (formula := first_formula(cells)):
            raise ValueError(
                f"{place} holds {describe(formula)}, which a spreadsheet would run as a formula. "
                "Pass CsvWriter(for_spreadsheet=True) to put ' before such text, or "
                "CsvWriter(for_spreadsheet=False) to write it as it is."
            )
        return _quoted_where_needed(cells, self._delimiter)


def _encoded(parts: Iterable[bytes | pa.Buffer], encoding: str) -> Iterator[bytes]:
    """Each is decoded again, as some encodings put a like character for one that they lack."""
    encoder = codecs.getincrementalencoder(encoding)("replace")
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for part in parts:
        data = encoder.encode(lines := bytes(part).decode())
        if (again := decoder.decode(data)) != lines:
            at = ilen(longest_common_prefix([lines, again]))
            around = lines[max(lines.rfind("\n", 0, at) + 1, at - 20) : at + 20].partition("\n")[0]
            raise ValueError(
                f"{encoding} has no character {lines[at : at + 1]!r}, which is in {around!r}. "
                "Replace it, or pass CsvWriter(encoding='utf-8-sig'), which Excel reads too."
            )
        yield data
    yield encoder.encode("", final=True)


def _quoted_where_needed(cells: pa.Array, delimiter: str) -> pa.Array:
    def quoted(some: pa.Array) -> pa.Array:
        return wrapped(pc.replace_substring(some, '"', '""'), '"', '"')

    needed = pc.match_substring_regex(cells, rf"{NEEDS_QUOTES}|\x{ord(delimiter):02x}")
    return changed_where(cells, needed, quoted)


def _within(header: list[str], table: pa.Table) -> pa.Table:
    if table.num_columns > len(header):
        raise ValueError(
            f"column {table.column_names[len(header)]!r} came after the CSV header was written. "
            "Name all the columns with CsvWriter(schema={...}), or write Parquet or JSON Lines."
        )
    return table


def _mark_null_rows(cells: list[pa.Array], schema: pa.Schema) -> bool:
    """Put `""` in each row of only nulls, which would otherwise read as a blank line.

    False if that has made empty text of a null.
    """
    empty = reduce(pc.and_, (column.is_null() for column in cells))
    if not empty.true_count:
        return True
    # Outside a text column, "" reads back as null.
    others = [
        index
        for index, kind in enumerate(map(plain, schema.types))
        if not (is_text(kind) or is_bytes(kind) or kind in (pa.json_(), pa.null()))
    ]
    index = others[0] if others else 0
    cells[index] = pc.if_else(empty, text('""'), cells[index])
    return bool(others)
