"""One block of records as a table, with a list of the records that could not be read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.core._describe import describe
from etlrelay.formats._csv.direct import DirectSplitter
from etlrelay.formats._csv.header import SKIP_ROWS, Header
from etlrelay.formats._text.blocks import Malformed, count_lines, require_utf8
from etlrelay.formats._text.columns import Column
from etlrelay.tables._values.cast import whole
from etlrelay.tables._values.types import spell


class Fault(NamedTuple):
    line: int  # within the block, from 0
    message: str
    record: bytes


@dataclass
class Parsed:
    table: pa.Table
    faults: list[Fault]
    lines: int


class BlockParser:
    """Arrow splits the fields as text, so that each conversion can be checked."""

    def __init__(self, header: Header, wanted: Sequence[str]) -> None:
        self._syntax, self._width = header.syntax, len(header.names)
        keep = {*wanted, ""}
        self._keys = {name: str(index) for index, name in enumerate(header.names) if name}
        self._unnamed = [str(index) for index, name in enumerate(header.names) if not name]
        included = [str(index) for index, name in enumerate(header.names) if name in keep]
        self._as_text = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=self._syntax.all_quoted,
            check_utf8=False,
        )
        self._direct = DirectSplitter(self._syntax) if len(wanted) == self._width else None

    def sample(self, block: bytes, rows: int) -> dict[str, pa.Array]:
        """The text of the first well-formed `rows` rows, by column."""
        table = self._split(block := self._prepared(block))[0].slice(0, rows)
        self._refuse_unnamed_values(table, block)
        included = set(table.column_names)
        return {name: whole(table[key]) for name, key in self._keys.items() if key in included}

    def parse(self, block: bytes, columns: Sequence[Column]) -> Parsed:
        block = self._prepared(block)
        faults: list[Fault] = []
        if self._direct is not None and (split := self._direct.split(block, columns)) is not None:
            lines = len(split)
        else:
            (split, faults), lines = self._split(block), count_lines(block)
            self._refuse_unnamed_values(split, block)
        values, problems = {}, {}
        for column in reversed(columns):  # so that a row's first bad value is the one reported
            values[column.name] = cells = whole(split[self._keys[column.name]])
            if cells.type == pa.string():
                values[column.name], misfits = column.convert(cells)
                for row in misfits:
                    problems[row] = _misfit(column, values[column.name].type, cells[row].as_py())
        table = pa.table({column.name: values[column.name] for column in columns})
        if problems:
            records = self._sift(block)[0]
            faults += [
                Fault(records[row][0], why, records[row][1]) for row, why in problems.items()
            ]
            table = table.filter(pa.array([row not in problems for row in range(len(table))]))
        return Parsed(table, sorted(faults), lines)

    def _prepared(self, block: bytes) -> bytes:
        require_utf8(block)
        return self._syntax.unpadded(block)

    def _split(self, block: bytes) -> tuple[pa.Table, list[Fault]]:
        split = partial(self._syntax.split, width=self._width, options=self._as_text)
        if self._syntax.quotes_are_sound(block):
            with suppress(pa.ArrowInvalid):
                table = split(block)
                if _has_full_column(table) or not self._syntax.may_have_blank_records(block):
                    return table, []
        records, faults = self._sift(block)
        return split(b"\n".join(record for _, record in records)), faults

    def _sift(self, block: bytes) -> tuple[list[tuple[int, bytes]], list[Fault]]:
        """Record by record, slowly: the well-formed ones with their lines, and the others."""
        records, faults = [], []
        for line, record, _ in self._syntax.records(block):
            if (width := self._syntax.width(record)) == self._width:
                records.append((line, record))
            elif width is None:
                message = (
                    "text follows a closing quote. Double each quote inside a quoted field, "
                    "or pass quote=None if quotes are plain text in this file."
                )
                faults.append(Fault(line, message, record))
            else:
                message = (
                    f"the row has {width} field(s), but the header has {self._width}. "
                    f"Mend the row, or set such rows aside with rejects=. {SKIP_ROWS}"
                )
                faults.append(Fault(line, message, record))
        return records, faults

    def _refuse_unnamed_values(self, text: pa.Table, block: bytes) -> None:
        for key in self._unnamed:
            row = pc.index(pc.not_equal(pc.ascii_trim(text[key], " "), ""), True).as_py()
            if row >= 0:
                raise Malformed(
                    f"column {int(key) + 1} has no name, but holds "
                    f"{describe(text[key][row].as_py())}. {SKIP_ROWS}",
                    self._sift(block)[0][row][0],
                )


def _has_full_column(table: pa.Table) -> bool:
    """True if some column is neither missing nor blank anywhere, so that no row is blank."""
    for column in table.columns:
        if not column.null_count:
            characters = whole(column).buffers()[2].to_pybytes()
            if b" " not in characters and b"\t" not in characters:
                return True
    return False


def _misfit(column: Column, kind: pa.DataType, value: str) -> str:
    name, shown = repr(column.name), describe(value)
    if column.declared:
        return (
            f"column {name} is declared {spell(kind)}, which cannot hold {shown}. Change types=, "
            "or describe the notation with decimal=, thousands=, date_format= or null_values=."
        )
    other = {"int": "float", "float": "float", "date": "datetime"}.get(spell(kind))
    return (
        f"column {name} has been {spell(kind)} so far, which cannot hold {shown}. "
        f"Pass types={{{name}: str}} to the reader to keep it as text"
        + (f", or declare another type, such as {other}." if other else ".")
    )
