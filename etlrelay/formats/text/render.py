"""Whole columns as text, for the writers of CSV and JSON."""

import base64
import json
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.nesting import leaves
from etlrelay.formats.text.blocks import MAX_RECORD_BYTES, TOO_LONG, in_parallel
from etlrelay.tables.values.cast import as_entries, cast, in_range, relist, whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.constants import large_text as text
from etlrelay.tables.values.json import quote
from etlrelay.tables.values.types import is_bytes, is_list, is_number, is_text

# Text that is the same in every row, or an array of text.
Piece: TypeAlias = "str | pa.Array"

TEXT = pa.large_string()
_NO_TEXT = pa.nulls(1, TEXT)[0]
_SPACE_TO_T = bytes.maketrans(b" ", b"T")
_PAST_THE_END = 1 << 62
_ROWS_AT_ONCE = 8192
_WORTH_A_THREAD = 4096
_JSON_ESCAPES = {
    character: quote(character)[1:-1] for character in '\\"' + bytes(range(32)).decode()
}
_UNESCAPED = bytes(byte for byte in range(256) if chr(byte) not in _JSON_ESCAPES)


def concat(*parts: Any) -> pa.Array:
    """Arrays and strings joined row by row; null where any part is null."""
    merged: list[Any] = []
    for is_constant, run in groupby(parts, lambda part: isinstance(part, str)):
        neighbours = list(run)
        merged += [text("".join(neighbours))] if is_constant else neighbours
    return pc.binary_join_element_wise(*merged, text(""))


def wrapped(array: pa.Array, before: str, after: str) -> pa.Array:
    """`concat(before, array, after)`, in a third of the time."""
    if before:
        array = pc.binary_replace_slice(array, 0, 0, before)
    return pc.binary_replace_slice(array, _PAST_THE_END, _PAST_THE_END, after)


def _ends(array: pa.Array) -> pa.Array:
    offsets = array.buffers()[1]
    return pa.Array.from_buffers(pa.int64(), len(array) + 1, [None, offsets], offset=array.offset)


def characters(array: pa.Array) -> pa.Buffer:
    """The bytes of all the values of a text array, end to end."""
    ends = _ends(array)
    return array.buffers()[2][ends[0].as_py() : ends[-1].as_py()]


def first_bytes(array: pa.Array) -> bytes:
    """The first byte of each value of a text array. An empty one gives a neighbour's."""
    if not len(array) or not (data := array.buffers()[2]):
        return b""
    starts = pc.min_element_wise(_ends(array)[:-1], integer(len(data) - 1))
    firsts = pa.Array.from_buffers(pa.uint8(), len(data), [None, data]).take(starts)
    return bytes(firsts.buffers()[1])


def translated(array: pa.Array, table: bytes) -> pa.Array:
    """A text array with its bytes mapped by `table`, in one pass rather than value by value."""
    validity, offsets, data = pa.concat_arrays([array]).buffers()  # a copy that is no slice
    buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().translate(table))]
    return pa.concat_arrays([pa.Array.from_buffers(TEXT, len(array), buffers)])


def changed_where(
    array: pa.Array, mask: pa.Array, change: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """`array`, with `change` applied only to the values that `mask` marks."""
    if mask.true_count in (0, len(array)):
        return change(array) if mask.true_count else array
    return pc.replace_with_mask(array, mask, change(array.filter(mask)))


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as text from which it can be read back exactly. Nulls stay null."""
    array = _decoded(column)
    kind = array.type
    if is_.is_nested(kind):
        return _joined(array)
    if is_.is_floating(kind):
        numbers = array.cast(pa.float64())
        return changed_where(array.cast(TEXT), pc.equal(pc.floor(numbers), numbers), _with_point)
    if is_.is_timestamp(kind):
        iso = _iso(array.view(pa.timestamp(kind.unit)))
        return wrapped(iso, "", "Z") if kind.tz else iso
    if is_bytes(kind):
        encode = base64.b64encode
        return pa.array([value and encode(value) for value in array.to_pylist()], TEXT)
    if is_.is_date(kind) or is_.is_boolean(kind):  # few are distinct, so each is spelled once
        labels = array.dictionary_encode()
        return cast(labels.dictionary, TEXT).take(labels.indices)
    return cast(array, TEXT)


def _with_point(digits: pa.Array) -> pa.Array:
    looks_whole = pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-"))
    return changed_where(digits, looks_whole, lambda whole: wrapped(whole, "", ".0"))


def _iso(moments: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):  # unless some have a fraction of a second
        moments = moments.cast(pa.timestamp("s"))
    iso = translated(in_range(moments.cast(TEXT)), _SPACE_TO_T)
    return iso if moments.type.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(iso, "0"), ".")


def _decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    array = whole(column)
    if is_.is_dictionary(array.type):
        return _decoded(array.dictionary_decode())
    if isinstance(array.type, pa.BaseExtensionType) and array.type not in (pa.uuid(), pa.json_()):
        return array.storage
    return array


def as_json(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as JSON text. Nulls become `null`."""
    array = _decoded(column)
    values = _joined(array)
    return values.fill_null(text("null")) if values.null_count else values


def json_fault(column: pa.Array | pa.ChunkedArray, *, allow_nan: bool = False) -> str | None:
    """The first value in `column`, at any depth, of which `as_json` would make invalid JSON.

    >>> json_fault(pa.array([[0.5], [float("-inf")]]))
    '-Infinity'
    """
    for array in leaves(column):
        if is_.is_floating(array.type) and not allow_nan:
            numbers = array.cast(pa.float64())
            if (is_finite := pc.is_finite(numbers)).false_count:
                return json.dumps(numbers.filter(pc.invert(is_finite))[0].as_py())
        elif array.type == pa.json_():
            constants: list[str] = []
            decode = json.JSONDecoder(parse_int=len, parse_constant=constants.append).decode
            for value in array.storage.drop_null().unique().to_pylist():
                try:
                    decode(value)
                except (ValueError, RecursionError):
                    return describe(value)
            if constants and not allow_nan:
                return constants[0]
    return None


def json_objects(table: pa.Table, end: str) -> pa.Array:
    """Each row as a JSON object, followed by `end`."""
    return _rows(len(table), [*_object_pieces(table.column_names, table.columns), end])


def _rows(size: int, pieces: list[Piece]) -> pa.Array:
    rows = pieces[0] if len(pieces) == 1 and not isinstance(pieces[0], str) else concat(*pieces)
    return pa.repeat(rows, size) if isinstance(rows, pa.Scalar) else rows


def _joined(array: pa.Array) -> pa.Array:
    """Each value as JSON text. Nulls stay null."""
    values = _rows(len(array), _pieces(array))
    if values.null_count < array.null_count:
        return pc.if_else(array.is_valid(), values, _NO_TEXT)
    return values


def _object_pieces(names: list[str], columns: list[Any]) -> list[Piece]:
    pieces: list[Piece] = ["{"]
    for index, (name, array) in enumerate(zip(names, map(_decoded, columns), strict=True)):
        pieces.append(f"{',' if index else ''}{quote(name)}:")
        pieces += [as_json(array)] if array.null_count else _pieces(array)
    return [*pieces, "}"]


def _pieces(array: pa.Array) -> list[Piece]:
    """What the JSON text of each value is made of, left apart so that a row is joined only once."""
    kind = array.type
    if is_.is_struct(kind):
        return _object_pieces(kind.names, array.flatten())
    if is_.is_map(kind):
        return _array_pieces(relist(as_entries(array), _json_pairs))
    if is_list(kind):
        return _array_pieces(relist(array, as_json))
    if is_.is_nested(kind):
        raise TypeError(f"{kind} cannot be written as text; Cast or Drop the column")
    values = as_text(array)
    if is_.is_floating(kind):
        return [changed_where(values, pc.invert(pc.is_finite(array.cast(pa.float64()))), _named)]
    if is_number(kind) or is_.is_boolean(kind) or is_.is_duration(kind):
        return [values]
    if kind == pa.json_():  # outside its strings, where they cannot be, line breaks are spaces
        return [pc.replace_substring_regex(values, "[\r\n]", " ")]
    if is_text(kind) and len(values):
        present = characters(values).to_pybytes().translate(None, _UNESCAPED)
        for character, escape in _JSON_ESCAPES.items():
            if ord(character) in present:
                values = pc.replace_substring(values, character, escape)
    return ['"', values, '"']


def _named(floats: pa.Array) -> pa.Array:
    """As Python's json writes them, since JSON itself has no way."""
    return pc.replace_substring(pc.replace_substring(floats, "nan", "NaN"), "inf", "Infinity")


def _json_pairs(entries: pa.Array) -> pa.Array:
    keys, values = map(as_json, entries.flatten())
    return concat("[", keys, ",", values, "]")


def _array_pieces(lists: pa.Array) -> list[Piece]:
    return ["[", pc.binary_join(lists.cast(pa.large_list(TEXT)), text(",")), "]"]


def readable_records(records: pa.Array) -> pa.Buffer:
    """The bytes of `records`, unless one is too long to be read back."""
    data = characters(records)
    if len(data) > MAX_RECORD_BYTES < pc.max(pc.binary_length(records)).as_py():
        raise ValueError(f"{TOO_LONG}, and could not be read back. Write Parquet instead.")
    return data


def rendered(
    render: Callable[[pa.Table], pa.Buffer], tables: Iterable[pa.Table]
) -> Generator[pa.Buffer, None, None]:
    """The bytes that `render` makes of `tables`, a part at a time."""
    size = _ROWS_AT_ONCE
    parts = peekable(
        t.slice(at, min(size, len(t) - at)) for t in tables for at in range(0, len(t), size)
    )
    # Small batches may come slowly, and should not wait for the next in order to be written.
    apply: Any = in_parallel if parts and len(parts.peek()) >= _WORTH_A_THREAD else map
    yield from apply(render, parts)
