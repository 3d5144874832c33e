"""Text methods on Arrow columns that give Python's answers."""

from collections.abc import Callable
from functools import partial, reduce
from hashlib import sha256
from operator import methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.tables.expr import patterns
from etlrelay.tables.expr.mending import WrongType, either, mend, per_value
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import is_text, spell


def as_text(column: Any) -> pa.Array:
    text = whole(column)
    if text.type == pa.null():
        return pa.nulls(len(text), pa.string())
    if is_.is_nested(text.type):
        raise WrongType(f"it works on text, not on {text.type}. Pick a part with ['key'] or [0].")
    if not is_text(text.type):
        raise WrongType(
            f"it works on text, not on {spell(text.type)}. Put .cast(str) before it, "
            "or read the column as text with types= on its reader."
        )
    return text


def _in_python(text: pa.Array, method: str, *arguments: Any) -> pa.Array:
    kind = pa.list_(text.type) if method == "split" else text.type
    return per_value(methodcaller(method, *arguments), kind)(text)


def _strip(whitespace: Any, given: Any, text: pa.Array, chars: str | None = None) -> pa.Array:
    return whitespace(text) if chars is None else given(text, chars)


def _recase(method: str, ascii_kernel: Any, text: pa.Array) -> pa.Array:
    # Arrow maps one letter to one letter, so it misses "ß" to "SS", and a word's last sigma.
    beyond_ascii = pc.invert(pc.string_is_ascii(text))
    return either(beyond_ascii, ascii_kernel, lambda rest: _in_python(rest, method), text)


def _replace(text: pa.Array, old: str, new: str, count: int = -1) -> pa.Array:
    if not old:  # on which Arrow never returns
        return _in_python(text, "replace", old, new, count)
    return pc.replace_substring(text, old, new, max_replacements=max(count, -1))


def _has_affix(kernel: Any, text: pa.Array, affixes: str | tuple[str, ...]) -> pa.Array:
    if not affixes and isinstance(affixes, tuple):
        return pc.invert(kernel(text, ""))
    each = [affixes] if isinstance(affixes, str) else affixes
    return reduce(pc.or_, (kernel(text, affix) for affix in each))


def _removeprefix(text: pa.Array, prefix: str) -> pa.Array:
    shorter = pc.utf8_slice_codeunits(text, len(prefix))
    return pc.if_else(pc.starts_with(text, prefix), shorter, text)


def _removesuffix(text: pa.Array, suffix: str) -> pa.Array:
    shorter = pc.utf8_slice_codeunits(text, 0, -len(suffix) or None)
    return pc.if_else(pc.ends_with(text, suffix), shorter, text)


def _split(text: pa.Array, sep: str | None = None, maxsplit: int = -1) -> pa.Array:
    if sep is not None:
        return pc.split_pattern(text, sep, max_splits=max(maxsplit, -1))
    if maxsplit >= 0:
        return _in_python(text, "split", None, maxsplit)
    trimmed = pc.utf8_trim_whitespace(text)
    blank = pc.equal(pc.binary_length(trimmed), integer(0))  # which has no words, not one
    words = pc.utf8_split_whitespace(trimmed)
    return mend(words, blank, lambda rest: _in_python(rest, "split"), trimmed)


def _on_text(kernel: Callable[..., Any], column: Any, *arguments: Any) -> Any:
    return kernel(as_text(column), *arguments)


_METHODS: dict[str, Callable[..., Any]] = {
    "strip": partial(_strip, pc.utf8_trim_whitespace, pc.utf8_trim),
    "lstrip": partial(_strip, pc.utf8_ltrim_whitespace, pc.utf8_ltrim),
    "rstrip": partial(_strip, pc.utf8_rtrim_whitespace, pc.utf8_rtrim),
    "lower": partial(_recase, "lower", pc.ascii_lower),
    "upper": partial(_recase, "upper", pc.ascii_upper),
    "title": partial(_recase, "title", pc.ascii_title),
    "replace": _replace,
    "startswith": partial(_has_affix, pc.starts_with),
    "endswith": partial(_has_affix, pc.ends_with),
    "removeprefix": _removeprefix,
    "removesuffix": _removesuffix,
    "split": _split,
    "zfill": lambda text, width: pc.utf8_zero_fill(text, max(width, 0)),
    "sha256": per_value(lambda text: sha256(text.encode()).hexdigest(), pa.string()),
    "matches": patterns.matches,
    "extract": patterns.extract,
    "sub": patterns.sub,
}
KERNELS = {name: partial(_on_text, kernel) for name, kernel in _METHODS.items()}
