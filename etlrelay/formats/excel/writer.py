"""`ExcelWriter`."""

import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, reduce
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.core.errors import needs_extra
from etlrelay.formats.contract import Reading, SheetWriter
from etlrelay.formats.excel.cells import holds_text, text_of
from etlrelay.formats.excel.survey import FIRST_ROW_RANGE, LAST_ROW
from etlrelay.formats.excel.workbook import sheet_names
from etlrelay.formats.text.render import as_text
from etlrelay.formats.writing import require_flag, tables_to_write
from etlrelay.storage.streams import Borrowed, split_name
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import FLOAT_DIGITS, cast, whole
from etlrelay.tables.values.convert import to_python
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import (
    SchemaLike,
    is_number,
    optional_schema,
    plain,
    require_columns,
    spell,
)

with needs_extra("excel"):
    import xlsxwriter
    from xlsxwriter.utility import xl_col_to_name

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = LAST_ROW - 1, 16_384, 32_767
# Excel takes 1900 for a leap year, so programs disagree on the days before this.
_FIRST_DAY = date(1900, 3, 1)
_ROWS_AT_ONCE = 4096
_NARROWEST, _WIDEST = 8, 60

# A workbook spells a control character as _x0001_, so text must not seem to have such an escape.
_around_the_x = re.compile(r"(?<=_)(x)(?=[0-9a-fA-F]{4})").split
_has_control = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]").search
_is_misread = re.compile(
    r"_x[0-9a-fA-F]{4}(_x[0-9a-fA-F]{4}|[\0-\x08\x0b-\x1f\ufffe\uffff])"
).search


class _Exact(float):
    """XlsxWriter would print a float to 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


class ExcelWriter(SheetWriter):
    """Writes a sheet of an `.xlsx` workbook, with a bold header that stays in view.

    `formats` has Excel's number formats by column, such as `{"total": "#,##0.00"}`.
    The `FileSink`s of one run that have the same path make one workbook.

    The sheets are in the pipeline's order. A run that also reads the file must write every sheet
    that it has. Rows wait in the temporary folder, so a column may first appear late.

    Nested values are written as JSON, and bytes as Base64. It refuses NaN, infinity, days before
    March 1900, durations that are negative or finer than a millisecond, text of more than 32,767
    characters, and more than 16,384 columns. A row of only nulls would read back as no row, so it
    needs `allow_blank_rows=True`.
    """

    def __init__(
        self,
        sheet: str = "Sheet1",
        *,
        formats: Mapping[str, str] | None = None,
        schema: SchemaLike | None = None,
        allow_blank_rows: bool = False,
    ) -> None:
        if not isinstance(sheet, str) or not re.fullmatch(
            r"(?!')[^][:*?/\\\0-\x1f]{1,31}(?<!')", sheet
        ):
            raise ValueError(
                f"a sheet's name has 1 to 31 characters, none of []:*?/\\, and no ' at either "
                f"end, so it cannot be {describe(sheet)}"
            )
        self.sheet, self.schema = sheet, optional_schema(schema)
        self._formats = {} if formats is None else _require_formats(formats)
        self._allow_blank_rows = require_flag("allow_blank_rows", allow_blank_rows)

    def for_file(self, name: str) -> Self:
        if (suffix := split_name(name)[1]) in (".xls", ".xlsm", ".ods"):
            raise ValueError(f"{name}: {suffix} files can only be read. Name it .xlsx instead.")
        return self

    def _tables(self, batches: Iterable[Batch], /) -> Iterator[pa.Table]:
        # The rows wait on disk, so that the header is whole, and too many are refused early.
        tables = _within_limits(tables_to_write(batches, self.schema))
        return tables if self._allow_blank_rows else map(_without_blank_rows, tables)

    def _write_sheets(self, sheets: Sequence[tuple[Self, Spool]], stream: BinaryIO, /) -> None:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            book = xlsxwriter.Workbook(Borrowed(stream), options)
            for writer, spool in sheets:
                sheet = _Sheet(book, writer.sheet, spool.schema, writer._formats)
                stack.callback(sheet.release)
                try:
                    sheet.fill(spool)
                except ValueError as error:
                    if len(sheets) == 1:
                        raise
                    raise ValueError(f"the sheet {writer.sheet!r}: {error}") from None
            book.close()

    def _sheets_in(self, stream: BinaryIO, name: str, /) -> list[str]:
        return sheet_names(stream.read(), Reading(name))


def _require_formats(formats: object) -> dict[str, str]:
    if not isinstance(formats, Mapping) or not all(
        isinstance(text, str) and text for pair in formats.items() for text in pair
    ):
        raise TypeError(
            "formats takes Excel's number formats by column, such as {'total': '#,##0.00'}, not "
            f"{describe(formats)}"
        )
    return dict(formats)


def _is_native(kind: pa.DataType) -> bool:
    """True for numbers, booleans and times with no zone, which are not written as text."""
    is_time = is_.is_temporal(kind) and not is_.is_interval(kind)
    return (is_number(kind) or is_.is_boolean(kind) or is_time) and not getattr(kind, "tz", None)


def _width(value: Any, code: str | None) -> int:
    """Roughly, and rather too much, since Excel shows ### for a number that does not fit."""
    if code is None or isinstance(value, str):
        return len(text_of(value))
    code = max(code.split(";"), key=len)
    if isinstance(value, date | time | timedelta):
        return len(code) + 5 * (code.count("mmmm") + code.count("dddd"))
    around = re.sub("[#0,]+", "", code, count=1)
    return max(len(code), len(f"{value * (100 if '%' in code else 1):,.0f}{around}"))


def _within_limits(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rows = 0
    for table in tables:
        if (rows := rows + len(table)) > MAX_ROWS:
            raise ValueError(
                f"a sheet holds {MAX_ROWS:,} rows under its header, and there are more. Keep fewer "
                "with Where or TakeRows, or write CSV or Parquet."
            )
        if table.num_columns > MAX_COLUMNS:
            raise ValueError(f"a sheet holds {MAX_COLUMNS:,} columns. Keep fewer with Select.")
        yield table


def _without_blank_rows(table: pa.Table) -> pa.Table:
    may_have_any = table.num_columns and all(column.null_count for column in table.columns)
    if may_have_any and reduce(pc.and_, (whole(c).is_null() for c in table.columns)).true_count:
        raise ValueError(
            "a row has only nulls, so it would be a blank row, which does not read back. "
            "Pass ExcelWriter(allow_blank_rows=True) if that will do."
        )
    return table


class _Sheet:
    def __init__(self, book: Any, name: str, schema: pa.Schema, formats: Mapping[str, str]) -> None:
        self._formats, self._codes = formats, list(map(formats.get, schema.names))
        self._sheet, self._names = book.add_worksheet(name), schema.names
        self._style: Callable[[str], Any] = cache(
            lambda code: book.add_format({"num_format": code})
        )
        self._widths = [len(name) for name in schema.names]
        # A name stands over its values, and Excel puts numbers and times on the right.
        self._row, bold = 0, cache(lambda side: book.add_format({"bold": True, "align": side}))
        self._heads = [bold("right" if _is_native(plain(k)) else "left") for k in schema.types]
        # Excel then puts no warning on text that looks like a number, and we read it back as text.
        letters = [xl_col_to_name(n) for n, kind in enumerate(schema.types) if holds_text(kind)]
        ranges = [FIRST_ROW_RANGE, *(f"{letter}2:{letter}{LAST_ROW}" for letter in letters)]
        self._sheet.ignore_errors({"number_stored_as_text": " ".join(ranges)})

    def fill(self, spool: Spool) -> None:
        self._check_formats(spool)
        self._start()
        for table in spool:
            self._add(table)
        for column, width in enumerate(self._widths):
            self._sheet.set_column(column, column, min(max(width, _NARROWEST), _WIDEST) + 2)

    def _check_formats(self, spool: Spool) -> None:
        for name in self._formats if spool.rows else ():
            require_columns([name], self._names, "formats= names it. ")
            if (kind := plain(spool.schema.field(name).type)) != pa.null() and not _is_native(kind):
                raise ValueError(
                    f"formats= names the column {name!r}, which is {spell(kind)}, and is written "
                    "as text. Make it a number, a date or a time with no zone, or leave it out."
                )

    def _start(self) -> None:
        self._sheet.freeze_panes(1, 0)
        for column, name in enumerate(self._names):
            if not name or name != name.strip():
                raise ValueError(
                    f"the column name {name!r} is empty or has spaces around it, and would not "
                    f"read back. Change it, with Rename({{{name!r}: {name.strip() or 'name'!r}}})."
                )
            self._put_text(column, name, self._heads[column])

    def _add(self, table: pa.Table) -> None:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = table.slice(start, _ROWS_AT_ONCE)
            columns = list(map(self._values_of, self._names, part.columns))
            for column, (values, code) in enumerate(zip(columns, self._codes, strict=True)):
                if code or not self._row:
                    shown = (_width(value, code) for value in values if value is not None)
                    self._widths[column] = max(self._widths[column], *shown, 0)
            for row in zip(*columns, strict=True):
                self._row += 1
                for column, value in enumerate(row):
                    if value is not None:
                        self._put(column, value)

    def _values_of(self, name: str, column: pa.ChunkedArray) -> list[Any]:
        """Numbers, booleans and times with no zone as they are, and all else as text."""
        kind = plain(column.type)
        array = whole(cast(column, kind))
        if not _is_native(kind):
            return list(as_text(array).to_pylist())
        if is_.is_floating(kind) and kind != pa.float64():  # so that 0.1 is not 0.10000000149
            array = as_text(array).cast(pa.float64())
        if kind == pa.time64("ns"):  # Python's time would drop the nanoseconds
            texts = as_text(array).to_pylist()
            return [time.fromisoformat(t) if t and t.endswith("000") else t for t in texts]
        try:
            return to_python(array)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"column {name!r}: {error}. Use Cast({{{name!r}: str}}).") from None

    def _put(self, column: int, value: Any) -> None:
        sheet, row = self._sheet, self._row
        if isinstance(value, str):
            self._put_text(column, value)
        elif isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, float):
            if not math.isfinite(value):
                raise self._unfit(column, f"the number {value}")
            code = self._codes[column]
            sheet.write_number(row, column, _Exact(value), code and self._style(code))
        elif isinstance(value, int | Decimal):
            self._put_exact(column, Decimal(value))
        else:
            self._put_time(column, value)

    def _put_text(self, column: int, text: str, style: Any = None) -> None:
        if self._sheet.write_string(self._row, column, text, style):
            name = describe(self._names[column])
            raise ValueError(
                f"column {name} has text of more than the {MAX_CHARACTERS:,} characters that a "
                f"cell holds, in row {self._row + 1}. Shorten it, Drop the column, or write CSV."
            )
        if "_x" not in text or len(runs := _around_the_x(text)) == 1:
            return
        if not _has_control(text):  # which XlsxWriter would escape twice in a run
            self._sheet.write_rich_string(self._row, column, *runs, *filter(None, [style]))
        elif _is_misread(text):
            raise ValueError(
                f"column {self._names[column]!r}, row {self._row + 1}: {describe(text)} has both a "
                "control character and what looks like its escape. Remove either, or write CSV."
            )

    def _put_exact(self, column: int, number: Decimal) -> None:
        text = f"{number:f}"
        whole_digits, _, fraction = text.lstrip("-").partition(".")
        if len((whole_digits + fraction.rstrip("0")).lstrip("0")) > FLOAT_DIGITS:
            self._put_text(column, text)
            return
        code = f"0.{'0' * min(len(fraction), 30)}" if fraction else "0"
        self._sheet.write_number(
            self._row, column, _Exact(number), self._style(self._codes[column] or code)
        )

    def _put_time(self, column: int, value: date | time | timedelta) -> None:
        fraction = getattr(value, "microsecond", getattr(value, "microseconds", 0))
        is_fine = fraction % 1000 or getattr(value, "nanosecond", getattr(value, "nanoseconds", 0))
        if isinstance(value, timedelta):
            if is_fine or not 0 <= value.days < 1_000_000:
                raise self._unfit(column, f"the duration {value}")
            code = "[h]:mm:ss"
        elif is_fine:
            self._put_text(column, value.isoformat())
            return
        elif isinstance(value, time):
            code = "hh:mm:ss"
        elif value.toordinal() < _FIRST_DAY.toordinal():
            raise self._unfit(column, f"the day {value}, which is before March 1900")
        else:
            code = "yyyy-mm-dd hh:mm:ss" if isinstance(value, datetime) else "yyyy-mm-dd"
        style = self._style(self._codes[column] or code + ".000" * bool(fraction))
        self._sheet.write_datetime(self._row, column, value, style)

    def _unfit(self, column: int, what: str) -> ValueError:
        name = self._names[column]
        return ValueError(
            f"column {name!r}, row {self._row + 1}: Excel cannot hold {what}. Replace it, or write "
            f"the column as text with Cast({{{name!r}: str}})."
        )

    def release(self) -> None:
        """XlsxWriter closes its file of rows only when it succeeds."""
        self._sheet.row_data_fh.close()
