"""The sheets of a workbook, as rows of cells."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import time
from functools import partial
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile, is_zipfile

from more_itertools import duplicates_everseen, ilen
from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from etlrelay.core.errors import did_you_mean
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.contract import Reading
from etlrelay.formats.excel import survey
from etlrelay.formats.excel.survey import Merge, Refused, Survey

_ZIP, _OLE = b"PK", b"\xd0\xcf\x11\xe0"
_ENCRYPTED_XLSX = "EncryptedPackage".encode("utf-16-le")  # the name of its one large stream
_PASSWORD = "the workbook has a password. Save a copy without one."
_ROWS_EXAMINED = 200

# A name or a number, several of those, or a test of the name.
Sheets = str | int | Sequence[str | int] | Callable[[str], object]


@dataclass(frozen=True)
class ErrorCell:
    shown: str


@dataclass(frozen=True)
class TextCell:
    """A cell that is meant as the text that it shows, though it holds `number`, or is blank."""

    shown: str
    number: float | None = None


@dataclass
class Sheet:
    name: str
    rows: list[list[Any]]  # from A1, all of one width, with "" for an empty cell
    text_columns: set[int]
    starts_with_header: bool
    merges: list[Merge]
    others: list[str]  # the sheets that also hold values, if this one was not asked for


def read_sheets(stream: BinaryIO, wanted: Sheets | None, reading: Reading) -> list[Sheet]:
    data = stream.read(survey.MAX_UNPACKED_BYTES + 1)
    if not data.startswith((_ZIP, _OLE)) and not is_zipfile(io.BytesIO(data)):
        raise reading.error(
            "this is no workbook, whatever its name says. If it is delimited text, pass "
            "CsvReader(); if it is HTML or XML, open it and save it as .xlsx."
        )
    if callable(is_wanted := wanted):  # called out here, so that its error is not taken for damage
        names = sheet_names(data, reading)
        if not (wanted := [name for name in names if is_wanted(name)]):
            raise reading.error(f"sheet= chose none of the sheets {', '.join(map(repr, names))}.")
    with _explained(data, reading):
        return _sheets_in(data, wanted)  # type: ignore[arg-type]


def sheet_names(data: bytes, reading: Reading) -> list[str]:
    with _explained(data, reading):
        _archive_of(data)
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            return [each.name for each in _worksheets(book)]


def _worksheets(book: CalamineWorkbook) -> list[Any]:
    return [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]


@contextmanager
def _explained(data: bytes, reading: Reading) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise reading.error(error.args[0]) from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # four libraries, each with many ways to say so
        if isinstance(error, PasswordError) or _is_encrypted(data):
            raise reading.error(_PASSWORD) from None
        raise reading.error(
            f"the workbook is damaged or cut short ({error}). Fetch it, or save it, again."
        ) from error


def _is_encrypted(data: bytes) -> bool:
    """Asked of each format's own reader, since the one for any format says only that it failed."""
    if not data.startswith(_OLE):
        return False
    if _ENCRYPTED_XLSX in data:
        return True
    try:
        survey.survey_xls(data, "")
    except Exception as error:
        return "encrypted" in str(error)
    return False


def _sheets_in(data: bytes, wanted: str | int | Sequence[str | int] | None) -> list[Sheet]:
    survey_of: Callable[[str], Survey] = partial(survey.survey_xls, data)
    xlsx, is_ods = None, False
    if (archive := _archive_of(data)) is not None:
        if is_ods := "content.xml" in archive.namelist():
            survey_of = survey.survey_ods(archive).__getitem__
        else:
            survey_of = (xlsx := survey.Xlsx(archive)).survey
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        sheets = _worksheets(book)
        names = [each.name for each in sheets]
        if wanted is None:
            values_by_row = xlsx.values_by_row if xlsx else partial(_values_by_row, book)
            widths = {
                n: list(islice(filter(None, values_by_row(n)), _ROWS_EXAMINED)) for n in names
            }
            shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            chosen = [_sheet_with_the_table({n: widths[n] for n in shown or names})]
            others = [other for other in names if other not in chosen and widths[other]]
        else:
            several = [wanted] if isinstance(wanted, str | int) else wanted
            chosen, others = [_sheet_called(each, names) for each in several], []
        for name in duplicates_everseen(chosen):
            raise Refused(f"sheet= has the sheet {name!r} twice.")
        return [_sheet(book, name, survey_of(name), others, is_ods) for name in chosen]


def _sheet(
    book: CalamineWorkbook, name: str, found: Survey, others: list[str], is_ods: bool
) -> Sheet:
    cells = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    rows = _as_surveyed(cells.to_python(skip_empty_area=False), found)
    merges = found.merges if is_ods else cells.merged_cell_ranges
    return Sheet(name, rows, found.text_columns, found.starts_with_header, merges, others)


def _archive_of(data: bytes) -> ZipFile | None:
    """Checked to be sound. An `.xls` file is no archive."""
    survey.require_size(len(data))
    if data.startswith(_OLE):
        return None
    archive = ZipFile(io.BytesIO(data))
    survey.require_size(sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise Refused(_PASSWORD)
    if (member := archive.testzip()) is not None:  # which also finds a size that is a lie
        raise ValueError(f"its part {member} fails its checksum")
    manifest = "META-INF/manifest.xml"
    if manifest in archive.namelist() and b":encryption-data" in archive.read(manifest):
        raise Refused(_PASSWORD)
    return archive


def _values_by_row(book: CalamineWorkbook, name: str) -> Iterable[int]:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=_ROWS_EXAMINED)
    return (len(row) - row.count("") for row in rows)


def _sheet_with_the_table(widths: dict[str, list[int]]) -> str:
    """`widths` has, for each sheet, how many values are in each of its first rows that have any."""
    tables = [name for name, rows in widths.items() if ilen(n for n in rows if n > 1) > 1]
    used = [name for name, rows in widths.items() if rows]
    if tables and sum(widths[used[0]]) > 1:  # on the first, one row or one column may be a table
        tables = list(dict.fromkeys([used[0], *tables]))
    choices = tables or [name for name in used if name == used[0] or len(widths[name]) > 1]
    if len(choices) > 1:
        raise Refused(
            Advice(
                f"the sheets {', '.join(map(repr, choices))} could each be the table.",
                Way("To read the first", sheet=choices[0]),
                Way("For the next", sheet=choices[1]),
                Way("If they have the same columns, to read them as one", sheet=choices),
            )
        )
    return (choices or list(widths))[0]


def _sheet_called(wanted: str | int, names: list[str]) -> str:
    if isinstance(wanted, str) and wanted in names:
        return wanted
    if isinstance(wanted, int) and wanted < len(names):
        return names[wanted]
    raise Refused(
        f"there is no sheet {wanted!r}.{did_you_mean(wanted, names)} "
        f"The sheets are: {', '.join(map(repr, names))}"
    )


def _as_surveyed(rows: list[list[Any]], found: Survey) -> list[list[Any]]:
    """`rows`, with the cells that calamine does not tell from blanks, numbers and times."""
    empty_texts = [place for place in found.empty_texts if place[1] in found.text_columns]
    if places := [*found.errors, *empty_texts]:
        height, width = (max(each) + 1 for each in zip(*places, strict=True))
        width = max(width, len(rows[0]) if rows else 0)
        rows += ([] for _ in range(height - len(rows)))
        for cells in rows:
            cells += [""] * (width - len(cells))
    for column in found.text_columns:
        for cells in rows:
            if column < len(cells) and type(cells[column]) is str and cells[column].isspace():
                cells[column] = TextCell(cells[column])
    for row, column in empty_texts:
        rows[row][column] = TextCell("")
    for (row, column), shown in found.codes.items():
        rows[row][column] = TextCell(shown, rows[row][column])
    for (row, column), shown in found.errors.items():
        if shown != survey.NEGATIVE or isinstance(rows[row][column], time):
            rows[row][column] = ErrorCell(shown)
    return rows
