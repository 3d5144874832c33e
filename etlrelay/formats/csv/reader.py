"""`CsvReader`."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from etlrelay.core.errors import require_count, warn
from etlrelay.formats.contract import DeclaredTypes, Reading, TableReader
from etlrelay.formats.csv.advice import on_missing_header, on_second_header
from etlrelay.formats.csv.header import Dialect, Header, HeaderReader
from etlrelay.formats.csv.parse import BlockParser, Cells, Parsed
from etlrelay.formats.csv.syntax import delimiter_by_name, require_mark
from etlrelay.formats.text.advice import Adviser
from etlrelay.formats.text.blocks import (
    Cutter,
    Malformed,
    blocks_or_fault,
    in_parallel,
    require_encoding,
)
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.declared import Declared, TypesOption
from etlrelay.formats.text.names import filled
from etlrelay.formats.text.options import Mark, Texts, ValueOptions
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.values.types import UnknownColumn, require_columns, require_names

BLOCK_BYTES = 3 << 19  # larger blocks are no faster, and several are in memory at once
SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 2 << 20

Columns = tuple[Column, ...]


class CsvReader(TableReader):
    """Reads delimited text. A column is a number, boolean or date only if nothing is lost.

    `null_values`, `decimal`, `thousands`, `currency` and `date_format` each take one setting for
    the whole file, or a mapping from column name to setting.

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
        escape: str | None = None,
        trim: bool = False,
        encoding: str = "utf-8",
        skip_rows: int = 0,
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
            require_count("skip_rows", skip_rows, 0),
            None if names is None else _require_names(names),
            self._options.commas_in_numbers,
        )
        self._encoding = require_encoding(encoding)
        self.rejects = require_rejects(rejects)

    def declared_types(self) -> DeclaredTypes:
        return str if self._declared.all_text else self._declared.types

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        top, line, has_warned = None, 1, False
        try:
            cutter = Cutter(stream, self._encoding)
            top = HeaderReader(cutter, self._dialect, delimiter_by_name(reading.name))
            if (header := top.read()) is None:
                return
            _warn(reading, top.warnings)
            parser = BlockParser(header, reading.choose([name for name in header.names if name]))
            take = partial(cutter.take, record_end=header.syntax.record_end)
            cutter.put_back(start := take(SAMPLE_BYTES))
            sample = parser.sample(start, SAMPLE_ROWS)
            options = _options_for(self._options, header, reading)
            columns = tuple(options.column(name, text) for name, text in sample.items())
            adviser = Adviser(options, sample, columns)
            _warn(reading, _warnings(header, options, adviser, columns, sample, top.renaming))
            blocks = blocks_or_fault(partial(take, BLOCK_BYTES)) if start else [b""]
            parse = partial(parser.parse, on_misfits=adviser.on_misfits)
            line, top = top.line, None
            with closing(_parse_all(parse, blocks, columns)) as results:
                for parsed in results:
                    if parsed.stray_quote is not None and not has_warned:
                        _warn(reading, [_on_stray_quote(line + parsed.stray_quote)])
                        has_warned = True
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


def _require_names(names: Sequence[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | set | frozenset)
    if not is_list or not (listed := list(names)) or not all(listed):
        raise ValueError(f"names must be a list with a name for each column, not {names!r}")
    return require_names("names=", listed)


def _options_for(options: ValueOptions, header: Header, reading: Reading) -> ValueOptions:
    known = dict(zip(reading.known.names, reading.known.types, strict=True))
    # A later file of a glob may lack a column that an earlier one had.
    present = {*header.names, *known}
    for name, option in options.named_columns().items():
        try:
            if name not in present:
                require_columns([name], header.names)
        except UnknownColumn as error:
            raise reading.error(f"in {option}=, {error}") from None
    known = {name: kind for name, kind in known.items() if kind != pa.null()}
    return replace(options, semicolons=header.syntax.delimiter == ";", known=known)


def _warnings(
    header: Header,
    options: ValueOptions,
    adviser: Adviser,
    columns: Columns,
    sample: Cells,
    renaming: str | None,
) -> Iterator[str | None]:
    texts = adviser.texts()
    is_judged = header.cells and len(columns) == filled(header.names) and not options.known
    yield (on_missing_header(header, columns, sample) if is_judged else None) or renaming
    if is_judged and texts and (second := on_second_header(header, options, columns, sample)):
        yield second[0]
        texts = [column for column in texts if column.name not in second[1]]
    yield from adviser.warnings(texts)


def _on_stray_quote(line: int) -> str:
    return (
        f"a quote on line {line} joins several lines into one value, though each of them has the "
        "fields of a row. If quotes are plain text in this file, pass quote=None."
    )


def _warn(reading: Reading, messages: Iterable[str | None]) -> None:
    for message in filter(None, messages):
        warn(f"{reading.name}: {message}")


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
