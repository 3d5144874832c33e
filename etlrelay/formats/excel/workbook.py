"""One sheet of a workbook, as rows of cells."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import time
from functools import partial
from typing import Any, BinaryIO
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from etlrelay.core.errors import did_you_mean
from etlrelay.formats.contract import Reading
from etlrelay.formats.excel import survey

_ZIP, _OLE = b"PK", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class ErrorCell:
    shown: str


@dataclass
class Sheet:
    name: str
    rows: list[list[Any]]  # from A1, all of one width, with "" for an empty cell
    others: list[str]  # the sheets that also hold data, if this one was not asked for


class _NoSuchSheet(Exception):
    pass


def read_sheet(stream: BinaryIO, wanted: str | int | None, reading: Reading) -> Sheet:
    data = stream.read(survey.MAX_UNPACKED_BYTES + 1)
    if not data.startswith((_ZIP, _OLE)):
        raise reading.error(
            "this is no workbook, whatever its name says. If it is delimited text, pass "
            "CsvReader(); if it is HTML or XML, open it and save it as .xlsx."
        )
    try:
        return _sheet_in(data, wanted)
    except (survey.TooLarge, _NoSuchSheet) as error:
        raise reading.error(error) from None
    except PasswordError:
        raise reading.error("the workbook has a password. Save a copy without one.") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # four libraries, each with many ways to say so
        raise reading.error(
            f"the workbook is damaged or cut short ({error}). Fetch it, or save it, again."
        ) from error


def _sheet_in(data: bytes, wanted: str | int | None) -> Sheet:
    survey.require_size(len(data))
    errors_in: Callable[[str], survey.Errors] = partial(survey.xls_errors, data)
    xlsx = None
    if data.startswith(_ZIP):
        archive = ZipFile(io.BytesIO(data))
        survey.require_size(sum(member.file_size for member in archive.infolist()))
        if (member := archive.testzip()) is not None:  # which also finds a size that is a lie
            raise ValueError(f"its part {member} fails its checksum")
        if "content.xml" in archive.namelist():
            errors_in = survey.ods_errors(archive).__getitem__
        else:
            errors_in = (xlsx := survey.Xlsx(archive)).errors
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        names = [each.name for each in sheets]
        shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        name = _choose(wanted, shown or names if wanted is None else names)
        errors = errors_in(name)
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        others = [
            other
            for other in (names if wanted is None else ())
            if other != name
            and (xlsx.has_data(other) if xlsx else book.get_sheet_by_name(other).height)
        ]
    return Sheet(name, _with_errors(rows, errors), others)


def _choose(wanted: str | int | None, names: list[str]) -> str:
    if isinstance(wanted, str) and wanted in names:
        return wanted
    if not isinstance(wanted, str) and (wanted or 0) < len(names):
        return names[wanted or 0]
    raise _NoSuchSheet(
        f"there is no sheet {wanted!r}.{did_you_mean(wanted, names)} "
        f"The sheets are: {', '.join(map(repr, names))}"
    )


def _with_errors(rows: list[list[Any]], errors: survey.Errors) -> list[list[Any]]:
    if not errors:
        return rows
    height, width = (max(places) + 1 for places in zip(*errors, strict=True))
    width = max(width, len(rows[0]) if rows else 0)
    rows += ([] for _ in range(height - len(rows)))
    for row in rows:
        row += [""] * (width - len(row))
    for (row_number, column), shown in errors.items():
        if shown != survey.NEGATIVE or isinstance(rows[row_number][column], time):
            rows[row_number][column] = ErrorCell(shown)
    return rows
