"""Calls to the native kernel, whose source is in `native/`.

It turns text into Arrow arrays and back in one pass, with the GIL released. It gives None for all
that it is not sure of, and the plain path, which defines the meaning, then does that work.
"""

import ctypes
import locale
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.core.errors import warn
from etlrelay.formats.text.notation import Notation, marks_like
from etlrelay.tables.values.cast import whole

# A key may come several times. False leaves it out.
Options: TypeAlias = dict[str, str | int | Iterable[str]]

LIBRARY = Path(__file__).with_name("native") / "kernel.library"
_DONE, _DECLINED, _OUT_OF_MEMORY = range(3)
_DECIMAL_DIGITS = 38
_RECORDS = pa.large_string()
_RENDERED = pa.KeyValueMetadata({"rendered": ""})
_INFERRED = (
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
)
# A format's directives, in order of the alphabet: one year, month and day, and no other part twice.
_is_whole_date = re.compile("(?=.*[Yy])(?=.*[Bbm])A?B?H?I?M?S?Y?a?b?df?m?p?y?").fullmatch
_has_rivals = re.compile("Y.*y|B.*[bm]|b.*m|HI").search


class _Exchange(ctypes.Structure):
    """Room for an `ArrowSchema` or an `ArrowArray`, of Arrow's C data interface."""

    _fields_ = [("words", ctypes.c_int64 * 10)]


class Answer(NamedTuple):
    values: pa.Array
    note: int  # which `native/kernel.cpp` explains for each function


@cache
def _library() -> ctypes.CDLL | None:
    if LIBRARY.exists():
        return ctypes.CDLL(str(LIBRARY))
    warn("etlrelay's text kernel is not built, so text is slow. Install etlrelay with pip.")
    return None


def call(function: str, field: pa.Field, given: pa.Array, result: pa.DataType) -> Answer | None:
    """What `function` makes of the array `given`. `field` has the types and the options."""
    if (library := _library()) is None:
        return None
    schema, array, out, note = _Exchange(), _Exchange(), _Exchange(), ctypes.c_int64()
    field._export_to_c(ctypes.addressof(schema))
    given._export_to_c(ctypes.addressof(array))
    status = getattr(library, function)(*map(ctypes.byref, (schema, array, out, note)))
    if status == _OUT_OF_MEMORY:
        raise MemoryError
    if status == _DECLINED:
        return None
    return Answer(pa.Array._import_from_c(ctypes.addressof(out), result), note.value)


def described(name: str, kind: pa.DataType, options: Options) -> pa.Field:
    pairs = (
        (key, str(each))
        for key, value in options.items()
        if value is not False
        for each in ([value] if isinstance(value, str | int) else value)
    )
    return pa.field(name, kind, metadata=pa.KeyValueMetadata(list(pairs)))


def read_block(function: str, table: pa.Field, block: bytes) -> Answer | None:
    """The records of `block`, which is UTF-8, as structs; and how many lines end in it."""
    data = pa.Array.from_buffers(pa.uint8(), len(block), [None, pa.py_buffer(block)])
    return call(function, table, data, table.type)


def cell_options(kind: pa.DataType, notation: Notation, *, declared: bool) -> Options | None:
    """How the kernel is to read a column of `kind`. None if that is beyond it."""
    is_plain = is_.is_integer(kind) or is_.is_timestamp(kind)
    if not (kind in _INFERRED or is_.is_decimal128(kind) or (declared and is_plain)):
        return None
    formats = notation.date_formats if is_.is_temporal(kind) else ()
    if formats and not (kind in _INFERRED and all(map(_is_known_format, formats))):
        return None
    nulls = (value.strip(" ") for value in notation.null_values)
    return {
        "declared": declared,
        "null_value": [value for value in nulls if not notation.trim or value == value.strip()],
        "date_format": formats,
        "decimal": notation.decimal,
        "thousands": list(marks_like(notation.thousands or "")),
        "signs": (declared or notation.signs) and not notation.currency,
        "dot_may_group": notation.dot_may_group,
    }


def _is_known_format(date_format: str) -> bool:
    directives = "".join(sorted(re.findall("%(.?)", date_format)))
    if not (date_format.isascii() and date_format.isprintable() and _is_whole_date(directives)):
        return False
    is_english = locale.setlocale(locale.LC_TIME).partition(".")[0] in ("C", "POSIX", "en_US")
    return not _has_rivals(directives) and (is_english or set(directives).isdisjoint("ABabp"))


def read_cells(
    text: pa.Array, kind: pa.DataType, notation: Notation, *, declared: bool = False
) -> pa.Array | None:
    """A column of `text` as `kind`, if that holds each of its values."""
    built = kind
    if declared and is_.is_decimal(kind):  # the kernel builds decimals of one width
        built = pa.decimal128(min(kind.precision, _DECIMAL_DIGITS), kind.scale)
    options = cell_options(built, notation, declared=declared)
    if options is None or text.type != pa.string():
        return None
    answer = call("read_cells", described("", built, options), text, built)
    return answer and (answer.values if built == kind else answer.values.cast(kind))


def is_printable(kind: pa.DataType) -> bool:
    """True for the flat types that the kernel writes."""
    if is_.is_decimal128(kind):
        return bool(0 <= kind.scale <= kind.precision)
    others = pa.float64(), pa.bool_(), pa.date32(), pa.string(), pa.large_string(), pa.null()
    return is_.is_integer(kind) or is_.is_timestamp(kind) or kind in others


def write_records(
    function: str,
    table: pa.Table,
    options: Options,
    takes: Callable[[pa.DataType], bool],
    render: Callable[[str, pa.Array], pa.Array],
) -> Answer | None:
    """A text for each row. Columns that the kernel `takes` no part in are left to `render`."""
    fields, arrays = [], []
    for name, array in zip(table.column_names, map(whole, table.columns), strict=True):
        if is_.is_dictionary(array.type):
            array = array.dictionary_decode()
        is_taken = takes(array.type)
        arrays.append(array if is_taken else render(name, array))
        fields.append(pa.field(name, arrays[-1].type, metadata=None if is_taken else _RENDERED))
    rows = pa.StructArray.from_arrays(arrays, fields=fields)
    return call(function, described("", rows.type, options), rows, _RECORDS)


def can_pass(names: Sequence[str]) -> bool:
    """False if a name would be cut short, as C strings end at a zero byte."""
    return "\0" not in "".join(names)
