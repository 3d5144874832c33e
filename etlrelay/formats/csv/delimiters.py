"""Which mark splits the fields of a file, by its first lines."""

import re

from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.csv.syntax import DELIMITERS
from etlrelay.formats.text.blocks import Malformed

LINES_EXAMINED = 200
_comma_in_value = re.compile(rb", |(?<![^;\t|])[^;\t|,]*[0-9],[0-9][^;\t|,]*(?![^;\t|])")


def outline(head: bytes, quote: str | None, escape: str | None) -> list[bytes]:
    """The first records that are not blank, with each quoted field reduced to one quote."""
    if escape is not None:
        head = re.sub(re.escape(escape).encode() + rb"[\s\S]", b"_", head)
    if quote is not None:
        q = re.escape(quote).encode()
        head = re.sub(rb"(?<![^,;\t|\r\n ])%s(?:[^%s]++|%s%s)*+(?:%s|\Z)" % ((q,) * 5), b'"', head)
    lines = head.splitlines()[: 5 * LINES_EXAMINED]
    return [line for line in lines if line.strip(b" " + DELIMITERS.encode())][:LINES_EXAMINED]


def counts(lines: list[bytes], delimiter: str) -> list[int]:
    return [line.count(delimiter.encode()) for line in lines]


def sniff(lines: list[bytes], commas_in_numbers: bool) -> str | None:
    """The delimiter of the first line that fits the others best. Two that fit are refused."""
    fits = {d: _fit(lines, d) for d in DELIMITERS if lines and d.encode() in lines[0]}
    best = [d for d, fit in fits.items() if fit == max(fits.values())]
    times = {d: lines[0].count(d.encode()) for d in best}
    best.sort(key=lambda d: -times[d])
    if len(best) > 1 and "," in best:
        in_values = lines[1:] and not any(b"," in _comma_in_value.sub(b"", s) for s in lines[1:])
        if commas_in_numbers or (in_values and len(set(times.values())) > 1):
            best.remove(",")
    if len(best) > 1 and (len(lines) > 1 or times[best[0]] == times[best[1]]):
        raise Malformed(
            Advice(
                f"the delimiter could be {best[0]!r} or {best[1]!r}.",
                Way(delimiter=best[0]),
                Way("For the other reading", delimiter=best[1]),
            )
        )
    return best[0] if best else None


def _fit(lines: list[bytes], delimiter: str) -> int:
    """How many lines have as many fields as the first, but for empty ones at the end."""
    trimmed = [line.rstrip(delimiter.encode()) for line in lines]
    each, filled = counts(lines, delimiter), counts(trimmed, delimiter)
    return sum(n == each[0] or m == filled[0] > 0 for n, m in zip(each, filled, strict=True))


def splits_those_below(lines: list[bytes], delimiter: str) -> bool:
    """True if the lines under the first, which lacks `delimiter`, seem to be split by it."""
    rest = counts(lines, delimiter)[1:]
    return 2 * sum(map(bool, rest)) > len(rest) or (len(rest) > 2 and rest[-1] == rest[-2] > 0)


def absent_from(head: bytes) -> str:
    """A delimiter that leaves each line whole."""
    return next((each for each in DELIMITERS if each.encode() not in head), "\x1f")


def as_one_column(head: bytes) -> Way:
    return Way("If the file has one column", delimiter=absent_from(head))


def is_padded(lines: list[bytes], delimiter: str) -> bool:
    mark = re.escape(delimiter).encode()
    unpadded = re.compile(b'%s(?![ "]|$|%s)' % (mark, mark)).search
    has_padding = bool(lines) and delimiter.encode() + b" " in lines[0]
    return delimiter != " " and has_padding and not any(map(unpadded, lines))
