"""Whole columns as text, for the writers of CSV and JSON."""

import base64
from collections.abc import Callable, Generator, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable
from pyarrow import types as is_

from etlrelay.formats._text.blocks import in_parallel
from etlrelay.tables._values.cast import as_entries, cast, in_range, relist, whole
from etlrelay.tables._values.constants import large_text as text
from etlrelay.tables._values.json import quote
from etlrelay.tables._values.types import is_bytes, is_list, is_number, is_text

TEXT = pa.large_string()
_ROWS_AT_ONCE = 16_384
_WORTH_A_THREAD = 4096
_JSON_ESCAPES = {
    character: quote(character)[1:-1] for character in '\\"' + bytes(range(32)).decode()
}


def concat(*parts: Any) -> pa.Array:
    """Arrays and strings joined row by row; null where any part is null."""
    return pc.binary_join_element_wise(
        *(text(p) if isinstance(p, str) else p for p in (*parts, ""))
    )


def characters(array: pa.Array) -> pa.Buffer:
    """The bytes of all the values of a text array, end to end."""
    _, offsets, data = array.buffers()
    ends = pa.Array.from_buffers(pa.int64(), len(array) + 1, [None, offsets], offset=array.offset)
    return data[ends[0].as_py() : ends[-1].as_py()]


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as text from which it can be read back exactly. Nulls stay null."""
    array = _decoded(column)
    kind = array.type
    if is_.is_nested(kind):
        return pc.if_else(array.is_valid(), as_json(array), None)
    if is_.is_floating(kind):
        digits = array.cast(TEXT)
        looks_whole = pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-"))
        return pc.if_else(looks_whole, concat(digits, ".0"), digits)
    if is_.is_timestamp(kind):
        encoded = array.cast(pa.timestamp(kind.unit)).dictionary_encode()
        iso = pc.replace_substring(encoded.dictionary.cast(TEXT), " ", "T")
        if kind.unit != "s":
            iso = pc.ascii_rtrim(pc.ascii_rtrim(iso, "0"), ".")
        return in_range(concat(iso, "Z") if kind.tz else iso).take(encoded.indices)
    if is_bytes(kind):
        encode = base64.b64encode
        return pa.array([value and encode(value) for value in array.to_pylist()], TEXT)
    return cast(array, TEXT)


def _decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    array = whole(column)
    if is_.is_dictionary(array.type):
        return array.dictionary_decode()
    if isinstance(array.type, pa.BaseExtensionType) and array.type not in (pa.uuid(), pa.json_()):
        return array.storage
    return array


def as_json(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as JSON text. Nulls become `null`."""
    return _json(_decoded(column)).fill_null(text("null"))


def json_objects(names: list[str], columns: list[Any], end: str = "") -> pa.Array:
    parts: list[Any] = []
    for name, column in zip(names, columns, strict=True):
        parts += [f"{',' if parts else '{'}{quote(name)}:", as_json(column)]
    return concat(*parts, "}" + end)


def _json(array: pa.Array) -> pa.Array:
    kind = array.type
    if is_.is_struct(kind):
        objects = json_objects(kind.names, array.flatten()) if kind.num_fields else text("{}")
        return pc.if_else(array.is_valid(), objects, None)
    if is_.is_map(kind):
        return _json_arrays(relist(as_entries(array), _json_pairs))
    if is_list(kind):
        return _json_arrays(relist(array, as_json))
    if is_.is_nested(kind):
        raise TypeError(f"{kind} cannot be written as text; Cast or Drop the column")
    values = as_text(array)
    if is_.is_floating(kind):  # as Python's json writes them, since JSON itself has no way
        return pc.replace_substring(pc.replace_substring(values, "nan", "NaN"), "inf", "Infinity")
    if is_number(kind) or is_.is_boolean(kind) or is_.is_duration(kind):
        return values
    if kind == pa.json_():  # outside its strings, where they cannot be, line breaks are spaces
        return pc.replace_substring_regex(values, "[\r\n]", " ")
    if is_text(kind) and len(values):
        present = characters(values).to_pybytes()
        for character, escape in _JSON_ESCAPES.items():
            if ord(character) in present:
                values = pc.replace_substring(values, character, escape)
    return concat('"', values, '"')


def _json_pairs(entries: pa.Array) -> pa.Array:
    keys, values = map(as_json, entries.flatten())
    return concat("[", keys, ",", values, "]")


def _json_arrays(lists: pa.Array) -> pa.Array:
    return concat("[", pc.binary_join(lists.cast(pa.large_list(TEXT)), text(",")), "]")


def rendered(
    render: Callable[[pa.Table], pa.Buffer], tables: Iterable[pa.Table]
) -> Generator[pa.Buffer, None, None]:
    """The bytes that `render` makes of `tables`, a part at a time."""
    size = _ROWS_AT_ONCE
    parts = peekable(t.slice(start, size) for t in tables for start in range(0, len(t), size))
    # Small batches may come slowly, and should not wait for the next in order to be written.
    apply: Any = in_parallel if parts and len(parts.peek()) >= _WORTH_A_THREAD else map
    yield from apply(render, parts)
