"""PostgreSQL's text as Arrow values."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.connectors.sql.results import Decode, Field, from_text
from etlrelay.connectors.sql.values import MICROSECONDS_A_DAY
from etlrelay.formats.text.declared import FAILURES, ExactDecoder
from etlrelay.formats.text.render import TEXT, as_json, characters
from etlrelay.tables.values.cast import cast, relist, whole
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.types import decimal_type, is_list, widen

_TEXT_TYPES = ("text", "varchar", "bpchar", "name", '"char"')
_JSON_TYPES = ("json", "jsonb")
# To PostgreSQL, a day is not 24 hours. A duration is written as days, and then less than a day.
_NOT_A_DURATION = r'(^|[ {,"+-])(2[4-9]|[3-9]\d|\d{3,}):|-\d+ days? \+|(^|[ {,"+])\d+ days? -'
_array_tokens = re.compile(r'"((?:[^"\\]|\\.)*)"|([^{},]+)|([{}])', re.S).finditer
_unescape = partial(re.compile(r"\\(.)", re.S).sub, r"\1")
_interval = re.compile(
    r"(?:(?P<days>[+-]?\d+) days? ?)?(?:(?P<sign>[+-]?)(\d+):(\d\d):(\d\d)(?:\.(\d+))?)?"
).fullmatch


def field(
    name: str,
    type_name: str,
    modifier: int,
    is_array: bool,
    zone: str,
    *,
    is_stored: bool,
    goes_back: bool,
) -> Field:
    """A result's column, whose type, or whose elements' type, is `type_name`.

    `is_stored` tells a table's column from one that the query computes. `goes_back` says that the
    run writes to PostgreSQL.
    """
    decode = _decoder(type_name, modifier, zone)
    if decode is None:
        return Field(name, from_text(pa.string()))
    keeps: Callable[[pa.Array], bool] | None = None
    if type_name == "interval" and (is_stored or goes_back):
        keeps = _are_durations if is_stored else partial(_require_durations, name)
    if is_array:
        return Field(name, partial(_arrays, decode), keeps=keeps)
    if type_name in _JSON_TYPES:
        documents = _Json()
        return Field(name, documents, keeps=documents.keeps, verbatim=pa.json_())
    return Field(name, decode, zoned=type_name == "timestamptz", keeps=keeps)


def _decoder(type_name: str, modifier: int, zone: str) -> Decode | None:
    decoders: dict[str, Decode] = {
        **dict.fromkeys(("int2", "int4", "int8", "oid"), from_text(pa.int64())),
        **dict.fromkeys(("float4", "float8"), from_text(pa.float64())),
        **dict.fromkeys(_TEXT_TYPES, from_text(pa.string())),
        **dict.fromkeys(_JSON_TYPES, lambda text: cast(text, pa.json_())),
        "bool": lambda text: pc.equal(text, "t"),
        "numeric": partial(_decimals, modifier),
        "date": from_text(pa.date32()),
        "time": lambda text: cast(text, pa.time64("us")),
        "timestamp": from_text(pa.timestamp("us")),
        "timestamptz": partial(_instants, pa.timestamp("us", zone)),
        "interval": _durations,
        "uuid": _uuids,
        "bytea": _bytes,
    }
    return decoders.get(type_name)


def numeric_digits(modifier: int) -> tuple[int, int]:
    """The precision and the scale that a `numeric` type's modifier stands for."""
    packed = modifier - 4
    return packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024


def _decimals(modifier: int, text: pa.Array) -> pa.Array:
    kind = None
    if modifier >= 0:
        precision, scale = numeric_digits(modifier)
        kind = decimal_type(max(precision - scale, 0), max(scale, 0))
    if kind is None:  # no digits are declared, so the values decide
        digits = pc.ascii_ltrim(text, "-0")
        size, point = pc.binary_length(digits), pc.find_substring(digits, ".")
        before = pc.if_else(pc.less(point, 0), size, point)
        after = pc.max(pc.subtract(size, before)).as_py() or 1
        kind = decimal_type(pc.max(before).as_py() or 0, after - 1)
    if kind is None:
        raise ValueError("a decimal column holds 76 digits at most")
    return text.cast(kind)


def _instants(kind: pa.DataType, text: pa.Array) -> pa.Array:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:  # before standard time, offsets had seconds
        moments = [t and datetime.fromisoformat(t).astimezone(UTC) for t in text.to_pylist()]
        return pa.array(moments, kind)


def _are_durations(text: pa.Array) -> bool:
    return not pc.match_substring_regex(text, _NOT_A_DURATION).true_count


def _require_durations(name: str, text: pa.Array) -> bool:
    """A computed column is not turned into text unasked, since steps may well count with it."""
    if not _are_durations(text):
        value = text.filter(pc.match_substring_regex(text, _NOT_A_DURATION))[0].as_py()
        span = "pa.list_(pa.duration('us'))" if value.startswith("{") else "pa.duration('us')"
        raise ValueError(
            f"column {name!r} holds the interval {value!r}. As a duration, it would go back to "
            "PostgreSQL with 24 hours as '1 day', which differs when the clocks change. To keep "
            f"it, pass types={{{name!r}: str}}. If its length is all that counts, pass "
            f"types={{{name!r}: {span}}}."
        )
    return True


def _durations(text: pa.Array) -> pa.Array:
    return pa.array([t and _microseconds(t) for t in text.to_pylist()], pa.duration("us"))


def _microseconds(text: str) -> int:
    if (match := _interval(text)) is None:
        raise ValueError("it has no fixed length")
    days, sign, hours, minutes, seconds, fraction = match.groups("0")
    clock = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 10**6
    clock += int(fraction.ljust(6, "0"))
    return int(days) * MICROSECONDS_A_DAY + (-clock if sign == "-" else clock)


def _uuids(text: pa.Array) -> pa.Array:
    digits = characters(text.cast(TEXT).fill_null("0" * 32)).to_pybytes() if len(text) else b""
    data = pa.py_buffer(bytes.fromhex(digits.replace(b"-", b"").decode()))
    storage = pa.Array.from_buffers(pa.binary(16), len(text), [None, data])
    return pa.ExtensionArray.from_storage(pa.uuid(), pc.if_else(text.is_valid(), storage, None))


def _bytes(text: pa.Array) -> pa.Array:
    return pa.array([t and bytes.fromhex(t[2:]) for t in text.to_pylist()], pa.binary())


def _arrays(decode: Decode, text: pa.Array) -> pa.Array:
    def elements(values: pa.Array) -> pa.Array:
        if is_list(values.type):
            return relist(values, elements)
        return whole(decode(values.cast(TEXT)))

    lists = [t and _parse_array(t) for t in text.to_pylist()]
    return relist(whole(to_array(lists, pa.list_(TEXT))), elements)


def _parse_array(text: str) -> Any:
    r"""
    >>> _parse_array('{{a,NULL},{"NULL","b\\"c"}}')
    [['a', None], ['NULL', 'b"c']]
    """
    if text.startswith("["):
        raise ValueError("a list cannot keep an array's bounds")
    open_lists: list[list[Any]] = [[]]
    for token in _array_tokens(text):
        quoted, word, brace = token.groups()
        if brace == "{":
            open_lists.append([])
        elif brace:
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif quoted is not None:
            open_lists[-1].append(_unescape(quoted))
        else:
            open_lists[-1].append(None if word == "NULL" else word)
    return open_lists[0][0]


class _Json:
    """Decodes documents into one type, and tells whether that type keeps them all."""

    is_json = True

    def __init__(self) -> None:
        self._known = pa.null()

    def __call__(self, text: pa.Array) -> pa.Array:
        if not len(text):
            return pa.nulls(0, pa.json_())
        decode = ExactDecoder().decode
        return whole(to_array([t and decode(t) for t in text.to_pylist()]))

    def keeps(self, text: pa.Array) -> bool:
        try:
            array = self(text)
            # A sink would take plain text for a document, and null for no document.
            if is_.is_string(array.type) or array.null_count > text.null_count:
                return False
            if _spelled(text) != _spelled(as_json(array)):
                return False
        except (*FAILURES, RecursionError):
            return False
        known, self._known = self._known, widen(self._known, array.type)
        return self._known is not None and _are_alike(known, array.type)


def _spelled(documents: pa.Array) -> Any:
    """Equal for documents that differ only in spaces and escapes."""
    text = ",".join(documents.fill_null("null").to_pylist())
    digits = str.encode
    return json.loads(f"[{text}]", parse_int=digits, parse_float=digits, object_pairs_hook=tuple)


def _are_alike(old: pa.DataType, new: pa.DataType) -> bool:
    """True if a type that holds both changes no value of either."""
    if is_list(old) and is_list(new):
        return _are_alike(old.value_type, new.value_type)
    if is_.is_struct(old) and is_.is_struct(new):
        pairs = zip(old, new, strict=False)
        return old.names == new.names and all(_are_alike(a.type, b.type) for a, b in pairs)
    if is_.is_decimal(old) and is_.is_decimal(new):
        return bool(old.scale == new.scale)
    return pa.null() in (old, new) or old == new
