"""Time formats whose fields have fixed widths, which can be cut and joined without Python."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.values.constants import large_text

_ISO = "%Y-%m-%d %H:%M:%S.%f"
# Each with its width, the values that it may have, and what `strptime` takes in its absence.
_FIELDS = {
    "%Y": (4, r"[1-9]\d{3}", "1900"),
    "%m": (2, r"(?:0[1-9]|1[0-2])", "01"),
    "%d": (2, r"(?:0[1-9]|[12]\d|3[01])", "01"),
    "%H": (2, r"(?:[01]\d|2[0-3])", "00"),
    "%M": (2, r"[0-5]\d", "00"),
    "%S": (2, r"[0-5]\d", "00"),
    "%f": (6, r"\d{1,6}", "0"),
}


def tokens_of(format: str) -> list[str]:
    """The directives of `format`, and each of its other characters."""
    return re.findall("%:z|%.|.", format, re.DOTALL)


def _are_fixed(tokens: Iterable[str]) -> bool:
    return all(t in _FIELDS or (" " <= t <= "~" and not t.startswith("%")) for t in tokens)


def can_write(format: str) -> bool:
    tokens = tokens_of(format)
    return _are_fixed(tokens) and any(token in _FIELDS for token in tokens)


@lru_cache(256)
def pattern_of(format: str) -> str | None:
    """A regular expression for the values that `to_iso` can take, if `format` has any."""
    tokens = tokens_of(format)
    if not can_write(format) or "%f" in tokens[:-1]:
        return None
    return f"^{''.join(_FIELDS[t][1] if t in _FIELDS else re.escape(t) for t in tokens)}$"


def to_iso(text: pa.Array, format: str) -> pa.Array:
    return _rearranged(text, format, _ISO)


def from_iso(text: pa.Array, format: str) -> pa.Array:
    return _rearranged(text, _ISO, format)


def _rearranged(text: pa.Array, before: str, after: str) -> pa.Array:
    data = text.cast(pa.large_binary())
    fields, start = {}, 0
    for token in tokens_of(before):
        end = start + (_FIELDS[token][0] if token in _FIELDS else 1)
        if token in _FIELDS and token in after:
            fields[token] = pc.binary_slice(data, start, end).view(pa.large_string())
        start = end
    parts = [
        fields[token] if token in fields else large_text(_FIELDS.get(token, [token])[-1])
        for token in tokens_of(after)
    ]
    return pc.binary_join_element_wise(*parts, large_text(""))
