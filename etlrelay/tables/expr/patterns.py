"""Regular expressions with the results of `re`.

Arrow's engine, RE2, gets only the patterns that it reads alike, and only printable ASCII text.
On other text the two differ about letters, digits, spaces and a last newline.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.tables.expr.mending import Kernel, either, mend, per_value
from etlrelay.tables.values.constants import integer

Pattern = str | re.Pattern[str]
Replacement = str | Callable[[re.Match[str]], str]

_SHARED_SYNTAX = re.compile(
    r"""
      \\[dDwWsSb] | \\[^A-Za-z0-9]                  # a class, a boundary or a sign
    | \[ \^?+ (?: [^][\\] | \\[dDwWsS] | \\[^A-Za-z0-9] )+ \]
    | \(\?: | \(\?P<\w+> | \((?!\?) | ^\(\?i\)
    | (?: [*+?] | \{ (?:0|[1-9]\d?) (?:,(?:[1-9]\d?)?)? \} ) \??+ (?![+{])
    | [^][\\(*+?{}]
    """,
    re.VERBOSE,
)
_SHARED_REPLACEMENT = re.compile(r"(?:[^\\]|\\[1-9](?!\d))*")


@lru_cache(256)
def _tokens(pattern: Pattern) -> tuple[str, ...] | None:
    """The parts of `pattern`, or None if RE2 might read it otherwise."""
    text = pattern if isinstance(pattern, str) else pattern.pattern
    tokens = tuple(_SHARED_SYNTAX.findall(text))
    has_flags = not isinstance(pattern, str) and pattern.flags != re.UNICODE
    if has_flags or "".join(tokens) != text or not (text.isascii() and text.isprintable()):
        return None
    # The engines differ on what a repeated group holds, and on when it stops repeating.
    repeats_a_group = any(a == ")" and b[0] in "*+{" for a, b in pairwise(tokens))
    return None if repeats_a_group else tokens


def _shared(fast: Kernel | None, sure: Kernel, text: pa.Array) -> pa.Array:
    if fast is None:
        return sure(text)
    return either(pc.invert(pc.ascii_is_printable(text)), fast, sure, text)


def matches(text: pa.Array, pattern: Pattern) -> pa.Array:
    search, tokens = re.compile(pattern).search, _tokens(pattern)
    fast = partial(pc.match_substring_regex, pattern="".join(tokens)) if tokens else None
    return _shared(fast, per_value(lambda value: search(value) is not None, pa.bool_()), text)


def extract(text: pa.Array, pattern: Pattern, group: int | str) -> pa.Array:
    compiled, tokens = re.compile(pattern), _tokens(pattern)
    sure = per_value(lambda value: (found := compiled.search(value)) and found[group], text.type)
    number = compiled.groupindex[group] if isinstance(group, str) else group

    def fast(plain: pa.Array) -> pa.Array:
        found = pc.struct_field(pc.extract_regex(plain, _capturing(tokens or (), number)), 0)
        # RE2 does not tell a group that took no part from an empty one.
        return mend(found, pc.equal(pc.binary_length(found), integer(0)), sure, plain)

    return _shared(fast if tokens else None, sure, text)


def _capturing(tokens: tuple[str, ...], number: int) -> str:
    """The pattern with only the group `number`, named, as Arrow needs it."""
    parts = ["(", *tokens, ")"]
    groups = [i for i, part in enumerate(parts) if part == "(" or part.startswith("(?P")]
    for index in groups:
        parts[index] = "(?P<wanted>" if index == groups[number] else "(?:"
    return "".join(parts)


def sub(text: pa.Array, pattern: Pattern, replacement: Replacement) -> pa.Array:
    tokens, fast = _tokens(pattern), None
    is_plain = isinstance(replacement, str) and _SHARED_REPLACEMENT.fullmatch(replacement)
    if tokens and is_plain and not _may_match_nothing(tokens):
        fast = partial(pc.replace_substring_regex, pattern="".join(tokens), replacement=replacement)
    return _shared(fast, per_value(partial(re.compile(pattern).sub, replacement), text.type), text)


def _may_match_nothing(tokens: tuple[str, ...]) -> bool:
    """RE2 passes over an empty match that follows another match."""
    return re.match("".join("(?:)" if t == r"\b" else t for t in tokens), "") is not None
