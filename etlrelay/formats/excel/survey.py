"""A look at a workbook's own XML, for what calamine would hide or choke on.

calamine shows an error cell as blank, and takes memory for every cell of a sheet's rectangle.
"""

import io
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from etlrelay.core.errors import needs_extra

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
UNCALCULATED = "a formula that has never been calculated"
# How Excel shows a negative number as a date or a time. calamine gives it as a time of day.
NEGATIVE = "#####"

# By row and column, from 0, what an error cell shows, and `NEGATIVE` for what may be such a number.
Errors = dict[tuple[int, int], str]


class TooLarge(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. Split the workbook, or save the sheet as CSV.")


def require_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise TooLarge(f"unpacked, it is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


@dataclass
class Survey:
    """What is known of one sheet."""

    errors: Errors = field(default_factory=dict)
    height: int = 0
    width: int = 0
    characters: int = 0

    def reach(self, rows: int, columns: int, characters: int) -> None:
        self.height, self.width = max(self.height, rows), max(self.width, columns)
        self.characters += characters  # one text may stand for many cells
        require_size(self.characters)
        if self.height * self.width > MAX_CELLS:
            raise TooLarge(
                f"a sheet's values reach row {self.height:,} and column {self.width:,}, past the "
                f"limit of {MAX_CELLS:,} cells. Look for a stray value far from the table"
            )


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _elements(archive: ZipFile, member: str, *names: str) -> Iterator[Element]:
    """Each element with one of `names`, once it is whole. It is then emptied, to save memory."""
    with archive.open(member) as file:
        for _, element in iterparse(file):
            if _name(element) in names:
                yield element
                element.clear()


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1].upper()))


class Xlsx:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {name.lower(): name for name in archive.namelist()}
        links = [e.attrib.copy() for e in self._in("xl/_rels/workbook.xml.rels", "Relationship")]
        paths = {link["Id"]: posixpath.join("/xl", link["Target"])[1:] for link in links}
        sheets = map(_attributes, self._in("xl/workbook.xml", "sheet"))
        self._paths = {sheet["name"]: paths[sheet["id"]] for sheet in sheets}

    def _in(self, member: str, name: str) -> Iterator[Element]:
        found = self._members.get(posixpath.normpath(member).lower())
        return iter(()) if found is None else _elements(self._archive, found, name)

    def has_data(self, sheet: str) -> bool:
        return any(len(cell) for cell in self._in(self._paths[sheet], "c"))

    def errors(self, sheet: str) -> Errors:
        shared = [len("".join(text.itertext())) for text in self._in("xl/sharedStrings.xml", "si")]
        survey, number = Survey(), 0
        for row in self._in(self._paths[sheet], "row"):
            number, column, last, characters = int(row.get("r", number + 1)), 0, 0, 0
            for cell in row:
                place, kind = cell.get("r"), cell.get("t")
                column = _column_number(place.rstrip("0123456789")) if place else column + 1
                if not len(cell):
                    continue
                last = column
                if kind == "s":
                    characters += shared[int(cell[-1].text or 0)] if shared else 0
                elif kind == "e" or (cell[0].tag[-1] == "f" and kind not in ("str", "inlineStr")):
                    value = cell.findtext("{*}v")
                    if kind == "e" or not value:
                        survey.errors[number - 1, column - 1] = value or UNCALCULATED
                if kind in (None, "n") and (cell[-1].text or "")[:1] == "-" and cell.get("s"):
                    survey.errors.setdefault((number - 1, column - 1), NEGATIVE)
            if last:
                survey.reach(number, last, characters)
        return survey.errors


def ods_errors(archive: ZipFile) -> dict[str, Errors]:
    """For every sheet, since calamine loads them all."""
    found, survey, number = {}, Survey(), 0
    for element in _elements(archive, "content.xml", "table", "table-row"):
        if _name(element) == "table":
            found[_attributes(element)["name"]], survey, number = survey.errors, Survey(), 0
            continue
        first_row, column = number, 0
        number += int(_attributes(element).get("number-rows-repeated", 1))
        for cell in element:
            first_column = column
            column += int(_attributes(cell).get("number-columns-repeated", 1))
            kinds = [value for name, value in cell.items() if name.endswith("}value-type")]
            if not kinds:
                continue
            rows, columns = range(first_row, number), range(first_column, column)
            text = "".join(cell.itertext())
            survey.reach(number, column, len(text) * len(rows) * len(columns))
            if "error" in kinds:
                survey.errors.update(((row, each), text) for row in rows for each in columns)
    return found


def xls_errors(data: bytes, sheet: str) -> Errors:
    with needs_extra("excel"):
        import xlrd
    book = xlrd.open_workbook(None, io.StringIO(), file_contents=data, on_demand=True)
    cells = book.sheet_by_name(sheet)
    found = {}
    for row in range(cells.nrows):
        for column, cell in enumerate(cells.row(row)):
            if cell.ctype == xlrd.XL_CELL_ERROR:
                found[row, column] = xlrd.error_text_from_code.get(cell.value, "#VALUE!")
            elif cell.ctype == xlrd.XL_CELL_DATE and cell.value < 0:
                found[row, column] = NEGATIVE
    return found
