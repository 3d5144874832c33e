"""One block of records as a table, with a list of the records that could not be read."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.csv.delimiters import as_one_column
from etlrelay.formats.csv.header import Header
from etlrelay.formats.csv.layout import MEND_OR_REJECT
from etlrelay.formats.csv.quoting import (
    QUOTE_PROPERLY,
    TEXT_AFTER_QUOTE,
    mending_option,
    plain_text_option,
    swallowed_rows,
)
from etlrelay.formats.csv.syntax import OpenQuote
from etlrelay.formats.text.blocks import Malformed, count_lines, require_utf8
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.kernel import Options, cell_options, described, read_block
from etlrelay.formats.text.names import could_be_header, filled, numbered, unique_names
from etlrelay.formats.text.notation import Notation
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integers
from etlrelay.tables.values.types import spell

Cells = dict[str, pa.Array]
OnMisfits = Callable[[Column, pa.Array], Advice]
_MISFITS_EXAMINED = 1000
_UNTYPED = pa.string(), pa.null()


class Fault(NamedTuple):
    line: int  # within the block, from 0
    message: str
    record: bytes
    after: int = 0  # how many rows of the block's table stand before it


@dataclass
class Parsed:
    table: pa.Table
    faults: list[Fault]
    lines: int


class BlockParser:
    """The kernel reads a usual block. Any other is split into text, which the columns convert."""

    def __init__(self, header: Header, wanted: Sequence[str], *, multiline: bool) -> None:
        self._header, self._syntax, self._width = header, header.syntax.plain, len(header.names)
        self._named = filled(header.names)
        keep = set(wanted)
        self._keys = {name: str(index) for index, name in enumerate(header.names) if name in keep}
        self._unnamed = list(map(str, range(self._named, self._width)))
        included = [*self._keys.values(), *self._unnamed]
        self._as_text = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=self._syntax.all_quoted,
            check_utf8=False,
        )
        self._planned: tuple[Sequence[Column], pa.Field] | None = None
        self._start, self._multiline = b"", multiline
        self._own_quotes = header.syntax.escape is None  # or else some stand for escapes

    def sample(self, block: bytes, rows: int) -> Cells:
        """The text of the first well-formed `rows` rows, by column."""
        block = self._prepared(block)
        self._start = block[: 1 << 16]
        texts = [Column(name, pa.string(), Notation()) for name in self._keys]
        cells = (self._read_natively(block, texts) or self._split(block, explain=False))[0]
        return {name: text[:rows] for name, text in cells.items()}

    def parse(self, block: bytes, columns: Sequence[Column], on_misfits: OnMisfits) -> Parsed:
        block = self._prepared(block)
        faults: list[Fault] = []
        if native := self._read_natively(block, columns):
            cells, lines = native
        else:
            (cells, faults), lines = self._split(block), count_lines(block)
        rows = len(cells[columns[0].name])
        if lines + (not block.endswith((b"\n", b"\r"))) > rows + len(faults):
            self._refuse_joined_rows(block, columns, rows + len(faults))
        values, problems = dict(cells), dict[int, str]()
        for column in columns:
            if (text := cells[column.name]).type == pa.string():
                values[column.name], misfits = column.convert(text)
                if misfits:
                    found = _misfits(column, values[column.name].type, text, misfits, on_misfits)
                    problems = found | problems  # a row's first bad value is the one reported
        if faults or problems:
            kept = [row for row in range(rows) if row not in problems]
            faults = self._placed(block, faults, problems, kept)
        if problems:
            values = {name: array.take(integers(kept)) for name, array in values.items()}
            for column in columns:
                if values[column.name].type != column.kind:  # perhaps for a row that is set aside
                    narrower, misfits = column.convert(cells[column.name].take(integers(kept)))
                    values[column.name] = values[column.name] if misfits else narrower
        return Parsed(pa.table(values), faults, lines)

    def _refuse_joined_rows(self, block: bytes, columns: Sequence[Column], records: int) -> None:
        if self._multiline or not self._own_quotes:
            return
        typed = {int(self._keys[c.name]): c for c in columns if c.kind not in _UNTYPED}
        if (line := swallowed_rows(self._syntax, block, self._width, records, typed)) is not None:
            reason = (
                "a quote joins several lines into one value, though each has the fields of a row."
            )
            meant = Way("If the value is meant to span them", multiline=True)
            mend = plain_text_option(self._syntax, block, line, self._start)
            raise Malformed(Advice(reason, mend, meant), line)

    def _prepared(self, block: bytes) -> bytes:
        require_utf8(block)
        return self._header.syntax.standard(block)

    def _read_natively(self, block: bytes, columns: Sequence[Column]) -> tuple[Cells, int] | None:
        """`columns`, typed or else as text, and how many lines end in `block`."""
        if (planned := self._planned) is None or planned[0] is not columns:
            planned = self._planned = columns, self._plan(columns)
        if (answer := read_block("read_csv", planned[1], block)) is None:
            return None
        names = (column.name for column in columns)
        return dict(zip(names, answer.values.flatten(), strict=True)), answer.note

    def _plan(self, columns: Sequence[Column]) -> pa.Field:
        def field(column: Column) -> pa.Field:
            options = cell_options(column.kind, column.notation, declared=column.declared)
            kind = pa.string() if options is None else column.kind
            return described("", kind, {**(options or {}), "place": self._keys[column.name]})

        syntax = self._syntax
        layout: Options = {
            "delimiter": syntax.delimiter,
            "quote": syntax.quote or False,
            "all_quoted": syntax.all_quoted,
            "width": self._width,
            "named": self._named,
        }
        return described("", pa.struct(map(field, columns)), layout)

    def _split(self, block: bytes, *, explain: bool = True) -> tuple[Cells, list[Fault]]:
        split = partial(self._syntax.split, width=self._width, options=self._as_text)
        table, faults = None, []
        if self._syntax.quotes_are_sound(block) and not self._syntax.may_have_blank_records(block):
            with suppress(pa.ArrowInvalid):
                table = split(block)
        if table is None:
            records, bad = self._sift(block)
            table = split(b"\n".join(record for _, record in records))
            faults = self._explained(block, bad) if explain and bad else []
        self._refuse_unnamed_values(table, block)
        return {name: whole(table[key]) for name, key in self._keys.items()}, faults

    def _sift(self, block: bytes) -> tuple[list[tuple[int, bytes]], list[tuple[int, bytes]]]:
        """Record by record, slowly: the well-formed ones and the others, each with its line."""
        records, bad = [], []
        try:
            for line, record, _ in self._syntax.records(block):
                if (regular := self._regular(record)) is None:
                    bad.append((line, record))
                else:
                    records.append((line, regular))
        except OpenQuote as fault:
            first = bad[0][0] if bad else fault.line
            advice = self._mending_option(block, first) or QUOTE_PROPERLY
            raise Malformed(Advice(str(fault), advice), fault.line) from None
        return records, bad

    def _regular(self, record: bytes) -> bytes | None:
        """`record` with the usual number of separators at its end, or None if it is faulty."""
        width, mark = self._syntax.width(record), self._syntax.delimiter.encode()
        if width is None or width == self._width:
            return None if width is None else record
        if self._named <= width < self._width and not record.endswith(mark):
            return record + mark * (self._width - width)
        spare = mark * (width - self._width)
        if self._width < width <= len(self._header.cells) and record.endswith(spare):
            return record.removesuffix(spare)
        return None

    def _mending_option(self, block: bytes, line: int) -> Way | None:
        if not self._own_quotes:
            return None
        return mending_option(self._syntax, block, self._width, line, self._start)

    def _explained(self, block: bytes, bad: list[tuple[int, bytes]]) -> list[Fault]:
        faults = []
        option = self._mending_option(block, bad[0][0])
        if option is None and self._width == 1 and not self._syntax.has_quotes(self._start + block):
            option = as_one_column(self._start + block)
        for line, record in bad:
            if (width := self._syntax.width(record)) is None:
                cause = f"{TEXT_AFTER_QUOTE}."
            else:
                cause = f"the row has {width} field(s), but the header has {self._named}."
            faults.append(Fault(line, Advice(cause, option or MEND_OR_REJECT), record))
            option = None  # it was tried for the first alone
        return faults

    def _placed(
        self, block: bytes, faults: list[Fault], problems: dict[int, str], kept: list[int]
    ) -> list[Fault]:
        """`faults` and the rows with `problems`, in order, each with its place among the `kept`."""
        records = self._sift(block)[0]
        faults = faults + [Fault(records[n][0], why, records[n][1]) for n, why in problems.items()]
        lines = [records[row][0] for row in kept]
        return [fault._replace(after=bisect_left(lines, fault.line)) for fault in sorted(faults)]

    def _refuse_unnamed_values(self, text: pa.Table, block: bytes) -> None:
        for key in self._unnamed:
            lengths = pc.binary_length(pc.ascii_trim(whole(text[key]), " "))
            if len(rows := pc.indices_nonzero(lengths)):
                row, header = rows[0].as_py(), self._header
                names = unique_names(header.names)
                skipping = {"skip_rows": header.lines} if header.cells else {}
                ways = [Way("To name it", **skipping, names=names)]
                if header.cells and not could_be_header(header.cells):
                    ways = [Way("If the file has no header", names=numbered(self._width)), *ways]
                value = describe(text[key][row].as_py())
                raise Malformed(
                    Advice(f"column {int(key) + 1} has no name, but holds {value}.", *ways),
                    self._sift(block)[0][row][0],
                )


def _misfits(
    column: Column, kind: pa.DataType, text: pa.Array, rows: list[int], on_misfits: OnMisfits
) -> dict[int, str]:
    """A message for each of `rows`."""
    values = text.take(integers(rows))
    state = f"is declared {spell(kind)}" if column.declared else f"has been {spell(kind)} so far"
    advice = on_misfits(replace(column, kind=kind), values.unique()[:_MISFITS_EXAMINED])
    return {
        row: Advice(f"column {column.name!r} {state}, which cannot hold {describe(value)}.", advice)
        for row, value in zip(rows, values.to_pylist(), strict=True)
    }
