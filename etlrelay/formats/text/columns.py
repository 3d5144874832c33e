"""Columns of text as typed columns: choosing a type from a sample, and holding blocks to it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.formats.text.declared import (
    FAILURES,
    ExactDecoder,
    exactly,
    from_json,
    to_float,
)
from etlrelay.formats.text.kernel import read_cells
from etlrelay.formats.text.notation import NULL_MARKERS, Notation
from etlrelay.formats.text.spellings import Spelling
from etlrelay.tables.values.cast import cast
from etlrelay.tables.values.constants import integer, strings
from etlrelay.tables.values.convert import as_printed, to_array, to_decimals
from etlrelay.tables.values.dicts import Unstorable
from etlrelay.tables.values.types import is_bytes, is_number, is_text, plain, widen

_MISFIT: Any = object()
_EXACT_IN_FLOAT = 2**53
_TRUE = integer(1).cast(pa.bool_())
_decode_json = ExactDecoder().decode


@dataclass(frozen=True)
class Column:
    name: str
    kind: pa.DataType
    notation: Notation
    declared: bool = False
    spelling: Spelling = field(default_factory=dict)  # the part of `notation` that was chosen

    def cleaned(self, text: pa.Array) -> pa.Array:
        if self.notation.trim:
            trimmed = pc.utf8_trim_whitespace(text)
            was_empty = pc.equal(pc.binary_length(text), integer(0))
            text = _keep(trimmed, pc.or_(was_empty, pc.binary_length(trimmed).cast(pa.bool_())))
        if not self.notation.null_values:
            return text
        nulls = strings([value.strip(" ") for value in self.notation.null_values])
        return _keep(text, pc.invert(pc.is_in(pc.ascii_trim(text, " "), nulls)))

    def distinct(self, text: pa.Array) -> list[str]:
        """The values that need reading, each once."""
        texts = (each.strip(" ") for each in self.cleaned(text).drop_null().unique().to_pylist())
        return [each for each in texts if each not in NULL_MARKERS]

    def inferred(self, sample: pa.Array) -> "Column":
        """This column with what `sample` shows: what a dot means, and the type if it has none."""
        sample, notation = self.cleaned(sample).drop_null(), self.notation
        if notation.dot_may_group:
            has_three_places = getattr(self.kind, "scale", None) == 3
            texts = (text.strip(" ") for text in dotted(sample))
            read = notation.declared_number if self.declared else notation.number
            clear = (not notation.is_ambiguous(t) and read(t) is not None for t in texts)
            notation = replace(notation, dot_may_group=not (has_three_places or any(clear)))
        is_open = is_.is_null(self.kind) and not self.declared
        kind = _infer(sample, notation) if is_open else self.kind
        return replace(self, kind=kind, notation=notation)

    def convert(self, text: pa.Array) -> tuple[pa.Array, list[int]]:
        """The values, in this column's type or a wider one, and the rows that fit neither."""
        text, kind = self.cleaned(text), self.kind
        if text.null_count == len(text):
            return pa.nulls(len(text), kind), []
        if is_.is_null(kind) and not self.declared:
            # By the first value alone, so that where the block ends plays no part.
            kind = _infer(text.drop_null()[:1], self.notation)
        if is_text(getattr(kind, "storage_type", plain(kind))):
            return cast(text, kind), []
        if (quick := read_cells(text, kind, self.notation, declared=self.declared)) is not None:
            return quick, []
        encoded = text.dictionary_encode()
        read = _read_declared if self.declared else _read_inferred
        values, misfits = read(encoded.dictionary.to_pylist(), kind, self.notation)
        bad = pc.is_in(encoded.indices, pa.array(misfits, pa.int32()))
        return values.take(encoded.indices), pc.indices_nonzero(bad).to_pylist()


def typed(texts: Sequence[str]) -> pa.Array:
    """`texts` as the type that holds them all exactly, which may be text.

    >>> typed(["7", "12"]).to_pylist(), typed(["7", "007"]).to_pylist()
    ([7, 12], ['7', '007'])
    """
    text = strings(texts)
    values, misfits = Column("", pa.null(), Notation()).inferred(text).convert(text)
    return text if misfits else values


def dotted(text: pa.Array) -> list[str]:
    """The distinct values that have a dot."""
    return text.filter(pc.match_substring(text, ".")).unique().to_pylist()  # type: ignore[no-any-return]


def _keep(text: pa.Array, mask: pa.Array) -> pa.Array:
    """`text`, with nulls where `mask` is false."""
    return pc.if_else(mask, text, pa.nulls(len(text), text.type)) if mask.false_count else text


def _each(read: Callable[[str], Any], texts: Iterable[str]) -> list[Any]:
    stripped = (text.strip(" ") for text in texts)
    return [
        None if text in NULL_MARKERS else _MISFIT if (value := read(text)) is None else value
        for text in stripped
    ]


def _infer(sample: pa.Array, notation: Notation) -> pa.DataType:
    if not len(sample):
        return pa.null()
    readers = notation.number, notation.boolean, notation.moment
    first = sample[0].as_py().strip(" ")
    if first not in NULL_MARKERS and all(read(first) is None for read in readers):
        return pa.string()
    # The kernel's refusal proves nothing, so only the type that some value needs is tried.
    kind = _needed_type(sample, notation)
    if kind is not None and read_cells(sample, kind, notation) is not None:
        return kind
    distinct = sample.unique().to_pylist()
    texts = [t for text in distinct if (t := text.strip(" ")) not in NULL_MARKERS]
    for read in readers:
        values: list[Any] = list(takewhile(lambda value: value is not None, map(read, texts)))
        if not texts or len(values) < len(texts):
            continue
        if read == notation.number and not _surely_numbers(texts, values, notation):
            break
        if any(isinstance(value, Decimal) for value in values):
            values = list(map(notation.number_among_decimals, texts))
        return _type_holding(values)
    return pa.string()


def _needed_type(sample: pa.Array, notation: Notation) -> pa.DataType | None:
    """The type of the first value with a fraction or a clock, or else of the first value."""
    for pattern in ("[.,:]", "[0-9]|^ *[tTfF]"):
        row = pc.index(pc.match_substring_regex(sample, pattern), _TRUE).as_py()
        if row >= 0:
            text = sample[row].as_py().strip(" ")
            values = notation.number(text), notation.boolean(text), notation.moment(text)
            return next((_type_holding([value]) for value in values if value is not None), None)
    return None


def _type_holding(values: list[Any]) -> pa.DataType:
    if isinstance(values[0], date):
        zoned = {getattr(value, "tzinfo", None) is not None for value in values}
        if len(zoned) > 1:
            return pa.string()
        if not any(isinstance(value, datetime) for value in values):
            return pa.date32()
        return pa.timestamp("us", "UTC" if True in zoned else None)
    try:
        return to_array(values).type
    except Unstorable:
        return pa.string()


def _surely_numbers(texts: list[str], values: list[Any], notation: Notation) -> bool:
    if not any(isinstance(value, Decimal) or math.isfinite(value) for value in values):
        return False  # "Inf" or "nan" alone may be a word
    with_dots = [text for text in texts if "." in text]
    return not with_dots or not all(map(notation.is_ambiguous, with_dots))


def _read_inferred(
    texts: list[str], kind: pa.DataType, notation: Notation
) -> tuple[pa.Array, list[int]]:
    if is_.is_decimal(kind):
        return _decimals(_each(notation.number_among_decimals, texts), kind)
    if is_.is_boolean(kind):
        values = _each(notation.boolean, texts)
    elif is_number(kind):
        values = _numbers(texts, kind, notation)
    else:
        values = [_as_moment(value, kind) for value in _each(notation.moment, texts)]
    array = to_array([None if value is _MISFIT else value for value in values])
    misfits = [index for index, value in enumerate(values) if value is _MISFIT]
    return cast(array, widen(kind, array.type) if is_number(kind) else kind), misfits


def _numbers(texts: list[str], kind: pa.DataType, notation: Notation) -> list[Any]:
    values = _each(notation.number, texts)
    large = {v for v in values if isinstance(v, int) and abs(v) > _EXACT_IN_FLOAT}
    if is_.is_floating(kind):
        return [
            _MISFIT if isinstance(v, Decimal) or (isinstance(v, int) and v in large) else v
            for v in values
        ]
    floats = [text for text, value in zip(texts, values, strict=True) if isinstance(value, float)]
    stays_whole = large or all(notation.is_ambiguous(text.strip(" ")) for text in floats)
    refused = (Decimal, float) if stays_whole else Decimal
    return [_MISFIT if isinstance(value, refused) else value for value in values]


def _decimals(values: list[Any], kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    present = [value for value in values if value is not None and value is not _MISFIT]
    try:
        wider = widen(kind, to_decimals(present).type) if present else kind
    except Unstorable:
        wider = None
    return _fit(list(map(as_printed, values)), kind if wider is None else wider)


def _as_moment(value: Any, kind: pa.DataType) -> Any:
    if not isinstance(value, date):
        return value
    if is_.is_date(kind):
        return _MISFIT if isinstance(value, datetime) else value
    return value if bool(getattr(value, "tzinfo", None)) == bool(kind.tz) else _MISFIT


def _read_declared(
    texts: list[str], kind: pa.DataType, notation: Notation
) -> tuple[pa.Array, list[int]]:
    stored = plain(kind)

    def read(text: str) -> Any:
        try:
            return _declared_value(text, stored, notation)
        except FAILURES:
            return _MISFIT

    return _fit(list(map(read, texts)) if is_bytes(stored) else _each(read, texts), kind)


def _declared_value(text: str, kind: pa.DataType, notation: Notation) -> Any:
    if is_.is_nested(kind):
        return from_json(_decode_json(text), kind)
    if is_.is_boolean(kind):
        return notation.declared_boolean(text)
    if is_.is_duration(kind):
        return int(text)
    if is_number(kind):
        number = None if notation.is_ambiguous(text) else notation.declared_number(text)
        return to_float(number, kind) if number is not None and is_.is_floating(kind) else number
    if is_.is_date(kind) or is_.is_timestamp(kind):
        moment = notation.formatted_moment(text)
        if isinstance(moment, datetime) and is_.is_date(kind) and moment.time() == time():
            moment = moment.date()
        return text if moment is None else moment.isoformat()
    return from_json(text, kind)


def _fit(values: list[Any], kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """`values` as `kind`, with a null for each that does not fit, found by halving."""
    misfits = [index for index, value in enumerate(values) if value is _MISFIT]
    try:
        return exactly([None if value is _MISFIT else value for value in values], kind), misfits
    except FAILURES:
        if len(values) == 1:
            return pa.nulls(1, kind), [0]
    half = len(values) // 2
    (left, early), (right, late) = _fit(values[:half], kind), _fit(values[half:], kind)
    return pa.concat_arrays([left, right]), early + [half + index for index in late]
