"""`CsvReader`."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from etlrelay.core.errors import require_count
from etlrelay.formats.contract import DeclaredTypes, Part, Reading, TableReader
from etlrelay.formats.csv.footer import take_above_footer
from etlrelay.formats.csv.header import Dialect, Header, HeaderReader
from etlrelay.formats.csv.parse import BlockParser, Cells, Parsed
from etlrelay.formats.csv.syntax import require_mark
from etlrelay.formats.text.adviser import Adviser
from etlrelay.formats.text.blocks import (
    Cutter,
    Malformed,
    blocks_in,
    cut_into_parts,
    found_in,
    in_parallel,
    require_encoding,
)
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.formats.text.headers import on_missing_header, on_second_header
from etlrelay.formats.text.names import filled
from etlrelay.formats.text.options import Mark, Texts, ValueOptions
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.values.types import require_names

BLOCK_BYTES = 3 << 19  # larger blocks are no faster, and several are in memory at once
SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 2 << 20

Columns = tuple[Column, ...]


class CsvReader(TableReader):
    """Reads delimited text. A column is a number, boolean or date only if nothing is lost.

    `null_values`, `decimal`, `thousands`, `currency` and `date_format` each take one setting for
    the whole file, or a mapping from column name to setting.

    Layout. Titles are looked for in the first 100 lines of each file, unless `skip_rows` is given.
    Excel's `sep=` line is obeyed. Repeated names become `k` and `k_2`, and an unnamed column is
    called by its place, as `column_1`. `skip_footer` does not count blank rows. With `trim`, a
    value of only spaces is null. `escape` before an ordinary character is kept.

    A pair of stray quotes goes unseen, and is read as one value, in a file of one column, or if it
    joins just two lines of comma-separated text, or up to five where many values span lines.

    Types. A fraction is a float if the nearest float, printed to as many digits (17 at most), gives
    the same digits. `1.234` in a file with semicolons or decimal commas is not taken for a number
    until other values or an option show what the dot is. A column that is empty in the sample takes
    the type of its first value, or is text if that is not in the plain spelling. A declared `int`
    takes `7.0`, a declared number takes `12.5-`, and a declared `float` refuses to round a whole
    number. A column in a `date_format` mapping must hold dates.

    `currency`, `escape` and a `date_format` with a zone make reading slower. Each choice that the
    reader makes is logged at INFO, to `etlrelay.reading`.

    >>> from io import BytesIO
    >>> [batch] = CsvReader().read(BytesIO(b"zip;price\\n00742;1,5\\n"))
    >>> batch.rows()
    [{'zip': '00742', 'price': 1.5}]
    """

    def __init__(
        self,
        *,
        types: TypesOption = None,
        delimiter: str | None = None,
        quote: str | None = '"',
        escape: str | None = None,
        multiline: bool = False,
        trim: bool = False,
        encoding: str = "utf-8",
        skip_rows: int | None = None,
        skip_footer: int = 0,
        header: bool = False,
        names: Sequence[str] | None = None,
        null_values: Texts = (),
        decimal: Mark = None,
        thousands: Mark = None,
        currency: Mark = None,
        date_format: Texts = None,
        rejects: Rejects | None = None,
    ) -> None:
        self._declared = Declared(types)
        self._options = ValueOptions.checked(
            self._declared,
            trim,
            null_values=null_values,
            decimal=decimal,
            thousands=thousands,
            currency=currency,
            date_format=date_format,
        )
        _require_marks(delimiter=delimiter, quote=quote, escape=escape)
        self._dialect = Dialect(
            delimiter,
            quote,
            escape,
            trim,
            None if skip_rows is None else require_count("skip_rows", skip_rows, 0),
            _require_switch("header", header),
            None if names is None else _require_names(names),
            self._options.commas_in_numbers,
            require_count("skip_footer", skip_footer, 0),
        )
        if header and names is not None:
            raise ValueError("to replace a header, pass names= with skip_rows=1, not header=True")
        self._multiline = _require_switch("multiline", multiline)
        self._encoding = require_encoding(encoding)
        self.rejects = require_rejects(rejects)

    def declared_types(self) -> DeclaredTypes:
        return str if self._declared.all_text else self._declared.types

    def _known_names(self, reading: Reading) -> set[str]:
        return {*reading.known.names, *self._options.named_columns()} - reading.supplied

    def _parts(self, stream: BinaryIO, reading: Reading, parts: int) -> Iterator[Part]:
        def rows_of(cutter: Cutter) -> tuple[Callable[[], bytes], int]:
            top = HeaderReader(cutter, self._dialect, reading, self._known_names(reading))
            if (header := top.read()) is None:
                return bytes, top.line
            footer = self._dialect.skip_footer
            return partial(take_above_footer, cutter, header.syntax, footer, BLOCK_BYTES), top.line

        return cut_into_parts(stream, self._encoding, parts, rows_of)

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        top, line, part = None, 1, reading._part
        try:
            cutter = Cutter(stream, self._encoding)
            known = self._known_names(reading)
            top = HeaderReader(cutter, self._dialect, reading, known)
            if (header := top.read()) is None:
                return
            wanted = reading.choose([name for name in header.names if name])
            parser = BlockParser(header, wanted, multiline=self._multiline or reading.literal)
            take = partial(take_above_footer, cutter, header.syntax, self._dialect.skip_footer)
            cutter.put_back(start := take(SAMPLE_BYTES))
            sample = parser.sample(start, SAMPLE_ROWS)
            semicolons = header.syntax.delimiter == ";"
            options = self._options.for_file(reading, header.names, semicolons=semicolons)
            evidence = sample if semicolons else _with_decimal_commas(header, start, sample)
            options, columns = options.settled(evidence, reading, sample)
            adviser = Adviser(options, sample, columns)
            is_judged = not self._dialect.header and known.isdisjoint(header.names)
            for message in _warnings(header, options, adviser, columns, sample, is_judged):
                reading.warn(message)
            blocks = blocks_in(part, cutter, partial(take, BLOCK_BYTES)) if start else [b""]
            parse = partial(parser.parse, on_misfits=adviser.on_misfits)
            line, top = max(top.line, part.line), None
            if part.types is not None:
                columns = tuple(replace(c, kind=part.types.field(c.name).type) for c in columns)
            with closing(_parse_all(parse, blocks, columns)) as results:
                for parsed in results:
                    for at, message, record, after in parsed.faults:
                        reading.reject(message, line + at, record.decode(), after=after)
                    line += parsed.lines
                    yield parsed.table
        except Malformed as fault:
            raise reading.error(fault, (top.line if top else line) + fault.line) from None


def _require_marks(**marks: str | None) -> None:
    uses: dict[str, str] = {}
    for option, mark in marks.items():
        if mark is not None and uses.setdefault(require_mark(option, mark), option) != option:
            hint = "; a doubled quote is read with no option" * (uses[mark] == "quote")
            raise ValueError(f"{uses[mark]} and {option} must differ{hint}")


def _require_switch(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{option} must be True or False, not {value!r}")
    return value


def _require_names(names: Sequence[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | set | frozenset)
    if not is_list or not (listed := list(names)) or not all(listed):
        raise ValueError(f"names must be a list with a name for each column, not {names!r}")
    return require_names("names=", listed)


def _with_decimal_commas(header: Header, start: bytes, sample: Cells) -> Cells:
    """`sample`, or all columns if one that is not wanted may show what a dot means in those."""
    names = [name for name in header.names if name]
    end = header.syntax.q if header.syntax.delimiter == "," else ""
    if len(sample) == len(names) or (end and not header.syntax.has_quotes(start)):
        return sample
    if not found_in(start, f"[0-9],[0-9]+{end}"):
        return sample
    return BlockParser(header, names, multiline=True).sample(start, SAMPLE_ROWS)


def _warnings(
    header: Header,
    options: ValueOptions,
    adviser: Adviser,
    columns: Columns,
    sample: Cells,
    is_judged: bool,
) -> Iterator[str]:
    """`is_judged` is False where options or earlier files show that the header is one."""
    second = None
    if is_judged and header.cells and len(columns) == filled(header.names):
        if refusal := on_missing_header(header.cells, columns, sample):
            raise Malformed(refusal, -1)
        second = on_second_header(options, columns, sample, header.lines)
    if header.renaming:
        yield header.renaming
    if second:
        yield second[0]
    yield from adviser.warnings(second[1] if second else ())


def _parse_all(
    parse: Callable[[bytes, Columns], Parsed], blocks: Iterable[bytes | Malformed], columns: Columns
) -> Generator[Parsed, None, None]:
    """Blocks are parsed ahead with the types known at the time, and again if those have widened."""

    def attempt(block: bytes | Malformed) -> tuple[bytes, Columns, Parsed]:
        if isinstance(block, Malformed):
            raise block
        assumed = columns
        return block, assumed, parse(block, assumed)

    with closing(in_parallel(attempt, blocks)) as attempts:
        for block, assumed, parsed in attempts:
            if assumed is not columns:
                parsed = parse(block, columns)
            kinds = parsed.table.schema.types
            if kinds != [column.kind for column in columns]:
                columns = tuple(replace(c, kind=k) for c, k in zip(columns, kinds, strict=True))
            yield parsed
