"""Arrow's parser, for the blocks of JSON Lines in which it provably loses nothing.

Given a schema, it refuses unknown and repeated keys, changes of type and integers that overflow.
It does not mind how records lie on lines, and it rounds long numbers, so those are checked here.
"""

import io
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types as is_

from etlrelay.formats.json.keys import MOST_RARE_KEYS
from etlrelay.formats.json.records import MAX_CONTAINERS, decode_record, require_object
from etlrelay.formats.nesting import leaves
from etlrelay.formats.text.declared import FAILURES, Declared, ExactDecoder
from etlrelay.formats.text.floats import to_floats
from etlrelay.tables.values.cast import FLOAT_DIGITS, cast
from etlrelay.tables.values.constants import integer, integers, strings
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.types import is_text, widen

Types = Mapping[str, pa.DataType]

_SAMPLE_LINES = 100
_PART_BYTES = 1 << 18  # with more at once, the parser spends a third of its time getting memory
_SCALARS = {
    type(None): pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
}
_EXACT_INTEGERS = 2**53
# These may also match inside a string, which only costs time.
_SHARED_LINE = r'\}[ \t]*\{[ \t]*["}\r\n]'
_BYTE_ORDER_MARK = r"\xef\xbb\xbf\s*(?:\{|$)"  # which Arrow would pass over
_NUMBER = r"[:,\[]\s*"
_END = r"[\s,\]}]"
_LONG = rf"{_NUMBER}-?[0-9.]{{{FLOAT_DIGITS + 1}}}"
_EXTREME = rf"{_NUMBER}(?:-?[0-9.]+[eE][-+]?[0-9]{{3}}|-0{_END})"
_FRACTION = r"^-?[0-9]+(\.[0-9]+|(\.[0-9]+)?[eE][-+]?[0-9]+)$"
_TOKEN_ENDS = bytes.maketrans(b":,\n\r", b"    ")
_NOT_IN_TOKENS = bytes(set(range(256)) - set(b':,\n\r"0123456789.eE+-'))


def guess_types(block: bytes, declared: Declared) -> Types:
    """The columns of the first lines of `block`. Nothing if they are not plain ones."""
    found = pa.struct([])
    lines = filter(bytes.strip, islice(io.BytesIO(block), _SAMPLE_LINES))
    try:
        for record in map(partial(decode_record, ExactDecoder()), map(bytes.decode, lines)):
            items = require_object(record).items()
            undeclared = {k: v if declared.get(k) is None else None for k, v in items}
            found = _widened(found, _type_of(undeclared, 0))
            if str(found).count(":") > MOST_RARE_KEYS:
                return {}
    except FAILURES:
        return {}
    if not declared.types.keys() <= set(found.names):  # where these stand is not yet known
        return {}
    return {f.name: f.type if (kind := declared.get(f.name)) is None else kind for f in found}


def _type_of(value: Any, depth: int) -> pa.DataType:
    if depth > MAX_DEPTH:
        raise ValueError("too deep")
    if isinstance(value, dict):
        return pa.struct({key: _type_of(each, depth + 1) for key, each in value.items()})
    if isinstance(value, list):
        kind = pa.null()
        for each in value:
            kind = _widened(kind, _type_of(each, depth + 1))
        return pa.list_(kind)
    if (kind := _SCALARS.get(float if isinstance(value, float) else type(value))) is None:
        raise ValueError("a decimal")
    return kind


def _widened(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    if (kind := widen(old, new)) is None:
        raise ValueError("a change of type")
    return kind


def read_directly(block: bytes, lines: int, types: Types, declared: Declared) -> pa.Table | None:
    """The records of `block`, if each of its `lines` is blank or a record that fits `types`."""
    if not types:
        return None
    if len(block) > 2 * MAX_CONTAINERS and sum(map(block.count, b"{[")) > MAX_CONTAINERS:
        return None
    try:
        schema = pa.schema(
            {n: _parsed_as(k, declared.get(n) is not None) for n, k in types.items()}
        )
        # A copy that Arrow owns: its threads may free it late, when Python is shutting down.
        buffer = pa.allocate_buffer(len(block))
        pa.FixedSizeBufferWriter(buffer).write(block)
        part_bytes = max(_PART_BYTES, 16 * len(block) // lines)
        table = pa.json.read_json(
            buffer,
            pa.json.ReadOptions(use_threads=False, block_size=part_bytes),
            pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table = table.combine_chunks()
        ends = integers([0, len(block)]).buffers()[1]
        text = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, buffer])
        if not _has_a_record_a_line(block, text, lines, len(table)):
            return None
        if _found(text, _BYTE_ORDER_MARK) or not _has_exact_numbers(block, text, table):
            return None
        return pa.table(list(map(cast, table.columns, types.values())), list(types))
    except FAILURES:
        return None


def _parsed_as(kind: pa.DataType, is_declared: bool) -> pa.DataType:
    """The type of JSON's own from which `kind` is a plain cast."""
    if is_.is_struct(kind):
        return pa.struct({field.name: _parsed_as(field.type, is_declared) for field in kind})
    if is_.is_list(kind) or is_.is_large_list(kind):
        return pa.list_(_parsed_as(kind.value_type, is_declared))
    if kind in _SCALARS.values():
        return kind
    if is_declared and is_.is_integer(kind):
        return pa.int64()
    if is_declared and (is_text(kind) or is_.is_timestamp(kind) or is_.is_date(kind)):
        return pa.string()
    raise TypeError(f"{kind} is read in Python")


def _found(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def _has_a_record_a_line(block: bytes, text: pa.Array, lines: int, records: int) -> bool:
    """If no two records share a line, one that spans two leaves fewer records than lines."""
    if records != lines:
        lines = sum(map(bool, map(bytes.strip, block.splitlines())))
    return 0 < records == lines and not _found(text, _SHARED_LINE)


def _has_exact_numbers(block: bytes, text: pa.Array, table: pa.Table) -> bool:
    floats = [a for column in table.columns for a in leaves(column) if is_.is_floating(a.type)]
    if not floats:
        return True
    maxima = (pc.max(pc.abs(array)).as_py() for array in floats)
    largest = max((each for each in maxima if each and each == each), default=0)  # not NaN
    if _are_plainly_short(text, floats, largest) or not _found(text, f"{_LONG}|{_EXTREME}"):
        return True
    # Tokens from inside strings may be among these, but every number is, and whole.
    kept = strings([block.translate(_TOKEN_ENDS, _NOT_IN_TOKENS).decode()])
    tokens = pc.ascii_split_whitespace(kept).flatten()
    if not _found(text, _EXTREME):
        tokens = tokens.filter(pc.greater(pc.binary_length(tokens), integer(FLOAT_DIGITS)))
    elif pc.equal(tokens, strings(["-0"])[0]).true_count:  # an integer, which has no sign
        return False
    is_fraction = pc.match_substring_regex(tokens, _FRACTION)
    if is_fraction.true_count and to_floats(tokens.filter(is_fraction)) is None:
        return False
    has_integers = _found(tokens.filter(pc.invert(is_fraction)), r"^-?[0-9]{16,}$")
    return not has_integers or largest < _EXACT_INTEGERS


def _are_plainly_short(text: pa.Array, floats: list[pa.Array], largest: float) -> bool:
    """True only if no float is long or extreme.

    Each search here starts with a fixed byte, which makes it many times quicker than `_LONG`.
    Without a negative exponent, no number has more digits before its point than `largest` has.
    """
    if not largest < 10 ** (FLOAT_DIGITS - 1):
        return False
    places = FLOAT_DIGITS - len(str(int(largest)))
    exponent, signs = "-", [rf"\.[0-9]{{{places}}}"]
    if any(pc.min(pc.abs(array)).as_py() == 0 for array in floats):  # as from -0, or 0e999
        exponent, signs = "[-+]?", [*signs, f"-0{_END}"]
    signs += [f"{letter}{exponent}[0-9]+{_END}" for letter in "eE"]
    return not any(_found(text, sign) for sign in signs)
