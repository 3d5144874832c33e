"""A look at a workbook's own records, for what calamine would hide or choke on.

calamine shows an error cell as blank, knows nothing of how a number is shown, and takes memory
for every cell of a sheet's rectangle.
"""

import io
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers.expat import ParserCreate
from zipfile import ZipFile

from etlrelay.core.errors import needs_extra

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
LAST_ROW = 1_048_576
FIRST_ROW_RANGE = "A1:XFD1"
UNCALCULATED = "a formula that has never been calculated"
# How Excel shows a negative number as a date or a time. calamine gives it as a time of day.
NEGATIVE = "#####"

_CHUNK_BYTES = 1 << 16
_NOT_IN_XML = bytes(set(range(32)) - set(b"\t\n\r"))
_FORMAT_PARTS = re.compile(r'"([^"]*)"|\\(.)|([-0 ()+])|\[[^]<>=]*\]|(.)')
_whole_columns = re.compile(rf"([A-Z]+)[0-9]+:([A-Z]+){LAST_ROW}").findall
_has_leading_zero = re.compile(r"\D*0[0-9][0-9 -]*").fullmatch

Place = tuple[int, int]  # a row and a column, from 0
Merge = tuple[Place, Place]  # the first and the last of some merged cells


class Refused(Exception):
    """A sound workbook that is not read."""


def _too_large(what: str) -> Refused:
    return Refused(f"{what}. Split the workbook, or save the sheet as CSV.")


def require_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise _too_large(f"unpacked, it is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


@dataclass
class Survey:
    """What is known of one sheet."""

    # What each error cell shows, and `NEGATIVE` for what may be such a number.
    errors: dict[Place, str] = field(default_factory=dict)
    codes: dict[Place, str] = field(default_factory=dict)  # numbers shown with leading zeros
    empty_texts: list[Place] = field(default_factory=list)
    text_columns: set[int] = field(default_factory=set)  # whose text is marked as meant
    starts_with_header: bool = False  # as such a mark on the whole first row shows
    merges: list[Merge] = field(default_factory=list)  # only where calamine does not tell
    height: int = 0
    width: int = 0
    characters: int = 0

    def reach(self, rows: int, columns: int, characters: int) -> None:
        self.height, self.width = max(self.height, rows), max(self.width, columns)
        self.characters += characters  # one text may stand for many cells
        require_size(self.characters)
        if self.height * self.width > MAX_CELLS:
            raise _too_large(
                f"a sheet's values reach row {self.height:,} and column {self.width:,}, past the "
                f"limit of {MAX_CELLS:,} cells. Look for a stray value far from the table"
            )

    def add_number(self, place: Place, number: float, padding: list[str] | None) -> None:
        if padding and number >= 0 and number.is_integer():
            digits = f"{number:0{len(padding) - 1}.0f}"
            spare = len(digits) - len(padding) + 2  # the first zero takes any digits to spare
            parts = zip(padding, [digits[:spare], *digits[spare:], ""], strict=True)
            self.codes[place] = "".join(chain.from_iterable(parts))


def padding_of(number_format: str) -> list[str] | None:
    """The text around the zeros of a format that pads whole numbers, and does nothing else.

    >>> padding_of(r"000\\-0"), padding_of("0"), padding_of("00.0")
    (['', '', '', '-', ''], None, None)
    """
    between = [""]
    for quoted, escaped, plain, other in _FORMAT_PARTS.findall(number_format):
        if other == ";":
            break
        if other:
            return None
        if plain == "0":
            between.append("")
        else:
            between[-1] += quoted + escaped + plain
    return between if len(between) > 2 else None


def _local(name: str) -> str:
    return name.rpartition(":")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {_local(name): value for name, value in element.items()}


def _elements(archive: ZipFile, member: str, *names: str) -> Iterator[Element]:
    """Each element with one of `names`, once it is whole. It is then emptied, to save memory.

    Like calamine, this minds no undeclared prefix, control character or space at the start.
    """
    builder, parser, ended = TreeBuilder(), ParserCreate(), list[Element]()

    def end(tag: str) -> None:
        element = builder.end(tag)
        if ":" in tag:
            element.tag = _local(tag)
        if element.tag in names:
            ended.append(element)

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, end
    parser.CharacterDataHandler = builder.data
    with archive.open(member) as file:
        read = partial(file.read, _CHUNK_BYTES)
        for chunk in chain([read().lstrip()], iter(read, b"")):
            parser.Parse(chunk.translate(None, _NOT_IN_XML))
            for element in ended:
                yield element
                element.clear()
            ended.clear()
        parser.Parse(b"", True)


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1].upper()))


def _path(name: str) -> str:
    return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/")).lower()


class Xlsx:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {_path(name): name for name in archive.namelist()}
        book = self._links("/").get("officeDocument", "/xl/workbook.xml")
        if book.endswith(".bin"):
            raise Refused("this is a binary workbook (.xlsb). Save it as .xlsx.")
        links, beside = self._links(book), partial(posixpath.join, posixpath.dirname(book))
        self._sheets: dict[str, str] = {}
        # A program that cannot calculate stores 0, and asks for all to be calculated on opening.
        self._distrusts_zero = False
        for element in self._in(book, "sheet", "calcPr"):
            found = _attributes(element)
            if element.tag == "calcPr":
                self._distrusts_zero = found.get("fullCalcOnLoad") in ("1", "true")
            elif found.get("id") in links:
                self._sheets[found["name"]] = links[found["id"]]
        texts = self._in(links.get("sharedStrings", beside("sharedstrings.xml")), "si")
        self._text_lengths = [len("".join(text.itertext())) for text in texts]
        self._paddings = self._paddings_in(links.get("styles", beside("styles.xml")))

    def _in(self, path: str, *names: str) -> Iterator[Element]:
        if (member := self._members.get(path)) is not None:
            yield from _elements(self._archive, member, *names)

    def _links(self, path: str) -> dict[str, str]:
        """The parts that the part at `path` refers to, by id and by sort."""
        folder, name = posixpath.split(path)
        links = {}
        for link in self._in(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship"):
            target = _path(posixpath.join(folder, link.get("Target", "").replace("\\", "/")))
            links[link.get("Id", "")] = links[posixpath.basename(link.get("Type", ""))] = target
        return links

    def _paddings_in(self, path: str) -> dict[str, list[str] | None]:
        formats: dict[str | None, list[str] | None] = {}
        for group in self._in(path, "numFmts", "cellXfs"):
            if group.tag == "cellXfs":
                return {str(n): formats.get(style.get("numFmtId")) for n, style in enumerate(group)}
            formats = {
                each.get("numFmtId"): padding_of(each.get("formatCode", "")) for each in group
            }
        return {}

    def values_by_row(self, sheet: str) -> Iterator[int]:
        """How many values each row has."""
        return (sum(len(cell) > 0 for cell in row) for row in self._in(self._sheets[sheet], "row"))

    def survey(self, sheet: str) -> Survey:
        survey, number = Survey(), 0
        for element in self._in(self._sheets[sheet], "row", "ignoredError"):
            if element.tag == "row":
                number = int(element.get("r", number + 1))
                self._add_row(survey, element, number)
            elif element.get("numberStoredAsText") in ("1", "true"):
                ranges = element.get("sqref", "")
                survey.starts_with_header |= FIRST_ROW_RANGE in ranges.split()
                for first, last in _whole_columns(ranges):
                    end = min(_column_number(last), survey.width)
                    survey.text_columns.update(range(_column_number(first) - 1, end))
        return survey

    def _add_row(self, survey: Survey, row: Element, number: int) -> None:
        column = last = characters = 0
        for cell in row:
            name, kind = cell.get("r"), cell.get("t")
            column = _column_number(name.rstrip("0123456789")) if name else column + 1
            if not len(cell):
                continue
            last, place, value = column, (number - 1, column - 1), cell.findtext("v")
            if kind == "s":
                is_known = value and (index := int(value)) < len(self._text_lengths)
                characters += self._text_lengths[index] if is_known else 0
            elif kind == "inlineStr":
                if not any(cell.itertext()):
                    survey.empty_texts.append(place)
            elif kind == "e":
                survey.errors[place] = value or UNCALCULATED
            elif cell[0].tag == "f" and kind != "str" and not self._is_result(value, kind):
                survey.errors[place] = UNCALCULATED
            elif value and kind in (None, "n") and (style := cell.get("s")):
                if value[0] == "-":
                    survey.errors[place] = NEGATIVE
                elif padding := self._paddings.get(style):
                    survey.add_number(place, float(value), padding)
        if last:
            survey.reach(number, last, characters)

    def _is_result(self, value: str | None, kind: str | None) -> bool:
        return bool(value) and not (self._distrusts_zero and value == "0" and kind != "b")


def survey_ods(archive: ZipFile) -> dict[str, Survey]:
    """For every sheet, since calamine loads them all."""
    found, survey, number = {}, Survey(), 0
    for element in _elements(archive, "content.xml", "table", "table-row"):
        if element.tag == "table":
            found[_attributes(element)["name"]], survey, number = survey, Survey(), 0
            continue
        first_row, column = number, 0
        number += int(_attributes(element).get("number-rows-repeated", 1))
        for cell in element:
            first_column, stored = column, _attributes(cell)
            column += int(stored.get("number-columns-repeated", 1))
            kinds = [value for name, value in cell.items() if name.endswith(":value-type")]
            if not kinds:
                continue
            rows, columns = range(first_row, number), range(first_column, column)
            if (span := int(stored.get("number-rows-spanned", 1))) > 1:
                last = first_row + span - 1
                survey.merges.append(((first_row, first_column), (last, first_column)))
            text = "".join(cell.itertext())
            survey.reach(number, column, len(text) * len(rows) * len(columns))
            shown = (((row, each), text) for row in rows for each in columns)
            if "error" in kinds:
                survey.errors.update(shown)
            elif "float" in kinds and _is_padded(text, stored.get("value", "")):
                survey.codes.update(shown)
    return found


def _is_padded(shown: str, number: str) -> bool:
    digits = re.sub(r"\D", "", shown)
    return bool(_has_leading_zero(shown)) and digits.lstrip("0") == number.lstrip("0")


def survey_xls(data: bytes, sheet: str) -> Survey:
    with needs_extra("excel"):
        import xlrd
    book = xlrd.open_workbook(
        logfile=io.StringIO(),
        file_contents=data,
        formatting_info=True,
        on_demand=True,
        ignore_workbook_corruption=True,  # which is only that two parts of the file overlap
    )
    formats = {key: padding_of(each.format_str or "") for key, each in book.format_map.items()}
    paddings = {style.xf_index: formats.get(style.format_key) for style in book.xf_list}
    cells, survey = book.sheet_by_name(sheet), Survey()
    for row in range(cells.nrows):
        for column, cell in enumerate(cells.row(row)):
            if cell.ctype == xlrd.XL_CELL_ERROR:
                survey.errors[row, column] = xlrd.error_text_from_code.get(cell.value, "#VALUE!")
            elif cell.ctype == xlrd.XL_CELL_DATE and cell.value < 0:
                survey.errors[row, column] = NEGATIVE
            elif cell.ctype == xlrd.XL_CELL_NUMBER:
                survey.add_number((row, column), cell.value, paddings.get(cell.xf_index))
    return survey
