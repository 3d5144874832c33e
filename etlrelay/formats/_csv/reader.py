"""`CsvReader`."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from etlrelay.concurrency._rejects import Rejects, require_rejects
from etlrelay.core._errors import require_count
from etlrelay.formats._contract import Reading, TableReader
from etlrelay.formats._csv.header import Header, HeaderReader
from etlrelay.formats._csv.parse import BlockParser, Parsed
from etlrelay.formats._csv.syntax import delimiter_by_name, require_mark
from etlrelay.formats._text.advice import advise, advise_on_header, advise_on_integers
from etlrelay.formats._text.blocks import (
    Cutter,
    Malformed,
    blocks_or_fault,
    in_parallel,
    require_encoding,
)
from etlrelay.formats._text.columns import Column
from etlrelay.formats._text.declared import Declared, TypesOption
from etlrelay.formats._text.notation import Notation, has_clock
from etlrelay.tables._steps.columns import require_names
from etlrelay.tables._values.types import UnknownColumn, require_columns

BLOCK_BYTES = 4 << 20
SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 2 << 20

Columns = tuple[Column, ...]


class CsvReader(TableReader):
    """Reads delimited text. A column is a number, boolean or date only if nothing is lost.

    >>> from io import BytesIO
    >>> [batch] = CsvReader(decimal=",").read(BytesIO(b"zip;price\\n00742;1,5\\n"))
    >>> batch.rows()
    [{'zip': '00742', 'price': 1.5}]
    """

    def __init__(
        self,
        *,
        types: TypesOption = None,
        delimiter: str | None = None,
        quote: str | None = '"',
        encoding: str = "utf-8",
        skip_rows: int = 0,
        names: Sequence[str] | None = None,
        null_values: Iterable[str] = (),
        decimal: str | None = None,
        thousands: str | None = None,
        date_format: str | Mapping[str, str] | None = None,
        rejects: Rejects | None = None,
    ) -> None:
        self._declared = Declared(types)
        self._delimiter = None if delimiter is None else require_mark("delimiter", delimiter)
        self._quote = None if quote is None else require_mark("quote", quote)
        if quote is not None and delimiter == quote:
            raise ValueError("delimiter and quote must differ")
        self._encoding = require_encoding(encoding)
        self._skip_rows = require_count("skip_rows", skip_rows, 0)
        if names is not None and (isinstance(names, str) or not names or not all(names)):
            raise ValueError(f"names must be a list with a name for each column, not {names!r}")
        self._names = None if names is None else require_names("names=", names)
        self._date_format = date_format
        self._decimal_is_known = decimal is not None or thousands is not None
        self._notation = _notation(decimal, thousands, null_values)
        self.rejects = require_rejects(rejects)

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        top, line = None, 1
        try:
            cutter = Cutter(stream, self._encoding)
            top = HeaderReader(
                cutter, self._delimiter or delimiter_by_name(reading.name), self._quote
            )
            if (header := top.read(self._skip_rows, self._names)) is None:
                return
            wanted = reading.choose([name for name in header.names if name])
            parser = BlockParser(header, wanted)
            cutter.put_back(sample := cutter.take(SAMPLE_BYTES, header.syntax.record_end))
            columns = self._columns(header, parser.sample(sample, SAMPLE_ROWS), reading)
            blocks = blocks_or_fault(partial(cutter.take, BLOCK_BYTES, header.syntax.record_end))
            line, top = top.line, None
            with closing(_parse_all(parser, blocks if sample else [b""], columns)) as results:
                for parsed in results:
                    for fault in parsed.faults:
                        reading.reject(fault.message, line + fault.line, fault.record.decode())
                    line += parsed.lines
                    yield parsed.table
        except Malformed as fault:
            raise reading.error(fault, (top.line if top else line) + fault.line) from None

    def _columns(self, header: Header, sample: dict[str, pa.Array], reading: Reading) -> Columns:
        given = self._date_format
        formats = given if isinstance(given, Mapping) else dict.fromkeys(sample, given)
        try:
            # A later file of a glob may lack a column that an earlier one had.
            named = {*self._declared.types, *formats}.difference(reading.known.names)
            require_columns(sorted(named), header.names)
        except UnknownColumn as error:
            raise reading.error(f"in types= or date_format=, {error}") from None
        # Semicolons are the mark of the locales that write a thousand as 1.000.
        dot_may_group = header.syntax.delimiter == ";" and not self._decimal_is_known
        known = dict(zip(reading.known.names, reading.known.types, strict=True))
        columns, advice = [], []
        for name, text in sample.items():
            notation = replace(
                self._notation, date_format=formats.get(name), dot_may_group=dot_may_group
            )
            column = Column(name, known.get(name, pa.null()), notation)
            kind = self._declared.get(name)
            if kind is None and formats is given and (form := notation.date_format):
                zone = "UTC" if "%z" in form else None
                kind = pa.timestamp("us", zone) if has_clock(form) else pa.date32()
            if kind is not None:
                column = replace(column, kind=kind, declared=True)
            elif column.kind == pa.null():
                column = column.inferred(text)
                if column.kind == pa.string():
                    advice.append(advise(name, column.cleaned(text), notation))
                elif column.kind == pa.int64() and notation.date_format:
                    advice.append(advise_on_integers(name, column.cleaned(text), notation))
            columns.append(column)
        if self._names is None and reading.columns is None and not reading.known:
            advice.append(advise_on_header(columns))
        for each in filter(None, advice):
            warnings.warn(f"{reading.name}: {each}", stacklevel=1)
        return tuple(columns)


def _parse_all(
    parser: BlockParser, blocks: Iterable[bytes | Malformed], columns: Columns
) -> Generator[Parsed, None, None]:
    """Blocks are parsed ahead with the types known at the time, and again if those have widened."""

    def attempt(block: bytes | Malformed) -> tuple[bytes, Columns, Parsed]:
        if isinstance(block, Malformed):
            raise block
        assumed = columns
        return block, assumed, parser.parse(block, assumed)

    with closing(in_parallel(attempt, blocks)) as attempts:
        for block, assumed, parsed in attempts:
            if assumed is not columns:
                parsed = parser.parse(block, columns)
            kinds = parsed.table.schema.types
            if kinds != [column.kind for column in columns]:
                columns = tuple(replace(c, kind=k) for c, k in zip(columns, kinds, strict=True))
            yield parsed


def _notation(decimal: str | None, thousands: str | None, null_values: Iterable[str]) -> Notation:
    decimal = decimal or ("," if thousands == "." else ".")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if thousands is not None and (len(thousands) != 1 or thousands in decimal + "0123456789+-"):
        raise ValueError(f"thousands must be one mark other than {decimal!r}, not {thousands!r}")
    nulls = (null_values,) if isinstance(null_values, str) else tuple(null_values)
    if not all(isinstance(value, str) for value in nulls):
        raise ValueError(f"null_values must be text, as it stands in the file, not {nulls!r}")
    return Notation(decimal, thousands, null_values=nulls)
