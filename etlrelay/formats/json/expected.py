"""The columns that a block of JSON Lines is expected to have, and the kernel's reading of it."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.formats.json.keys import MOST_RARE_KEYS
from etlrelay.formats.json.records import MAX_CONTAINERS, decode_record, require_object
from etlrelay.formats.text.blocks import Malformed, require_utf8
from etlrelay.formats.text.declared import FAILURES, Declared, ExactDecoder
from etlrelay.formats.text.kernel import can_pass, read_block
from etlrelay.tables.values.cast import cast
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.types import is_text, widen

Types = Mapping[str, pa.DataType]

_SAMPLE_LINES = 100
_SCALARS = {
    type(None): pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
}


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


class Expected:
    """The `types` of a block's columns, unless it widens them."""

    def __init__(self, types: Types, declared: Declared) -> None:
        self.types, self._table = types, None
        with suppress(TypeError):
            kinds = {n: _parsed_as(k, declared.get(n) is not None) for n, k in types.items()}
            self._table = pa.field("", _struct(kinds)) if types else None

    def is_for(self, types: Types) -> bool:
        return list(self.types.items()) == list(types.items())

    def read(self, block: bytes) -> tuple[pa.Table, int] | None:
        """The records of `block` if all of them fit, and how many lines end in it."""
        if self._table is None:
            return None
        if len(block) > 2 * MAX_CONTAINERS and sum(map(block.count, b"{[")) > MAX_CONTAINERS:
            return None
        with suppress(Malformed, *FAILURES):
            require_utf8(block)
            if (answer := read_block("read_jsonl", self._table, block)) and len(answer.values):
                columns = map(cast, answer.values.flatten(), self.types.values())
                return pa.table(list(columns), list(self.types)), answer.note
        return None


def _parsed_as(kind: pa.DataType, is_declared: bool, depth: int = 0) -> pa.DataType:
    """The type of JSON's own from which `kind` is a plain cast."""
    inner = partial(_parsed_as, is_declared=is_declared, depth=depth + 1)
    if is_.is_struct(kind) and depth < MAX_DEPTH:
        return _struct({field.name: inner(field.type) for field in kind})
    if (is_.is_list(kind) or is_.is_large_list(kind)) and depth < MAX_DEPTH:
        return pa.list_(inner(kind.value_type))
    if kind in _SCALARS.values() or is_.is_decimal128(kind):
        return kind
    if is_declared and is_.is_integer(kind):
        return kind
    if is_declared and (is_text(kind) or is_.is_timestamp(kind) or is_.is_date(kind)):
        return pa.string()
    raise TypeError(f"{kind} is read in Python")


def _struct(kinds: Types) -> pa.DataType:
    if not can_pass(list(kinds)):
        raise TypeError("these keys are read in Python")
    return pa.struct(kinds)
