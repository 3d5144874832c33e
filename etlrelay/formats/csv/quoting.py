"""What to tell a user whose quotes do not follow the rules. Each option is first tried."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv

from etlrelay.formats.advice import Way
from etlrelay.formats.csv.syntax import OpenQuote, Syntax
from etlrelay.formats.text.blocks import count_lines, found_in, line_end
from etlrelay.formats.text.columns import Column
from etlrelay.tables.values.constants import strings

TEXT_AFTER_QUOTE = "text follows a closing quote"
QUOTE_PROPERLY = "Put quotes around the whole field, and double each quote inside it."
AS_PLAIN_TEXT = Way("If quotes are plain text in this file", quote=None)
_RARE = 10  # one line in so many
_MANY_LINES = 6
_BYTES_EXAMINED = 2 << 20


def mending_option(
    syntax: Syntax, block: bytes, width: int, line: int, earlier: bytes = b""
) -> Way | None:
    """An option that mends the record at `line`, and spoils no other near it."""
    block = block[: line_end(block[:_BYTES_EXAMINED])] if len(block) > _BYTES_EXAMINED else block
    lines = block.splitlines()
    before = None
    for advice, other in _alternatives(syntax, b"\n".join(lines[line : line + 20])):
        if before is None:
            before = _faulty_lines(syntax, block, width)
        if other.quote != syntax.quote and _quotes_are_in_use(syntax, [earlier, block], before):
            continue
        after = _faulty_lines(other, block, width)
        if line not in after and after <= before:
            return advice
    return None


def _alternatives(syntax: Syntax, text: bytes) -> Iterator[tuple[Way, Syntax]]:
    quote, delimiter = (syntax.quote or "").encode(), syntax.delimiter.encode()
    if syntax.escape is None and any(b"\\" + mark in text for mark in (quote, delimiter) if mark):
        yield (
            Way("If a backslash escapes the next mark", escape="\\"),
            replace(syntax, escape="\\"),
        )
    if quote and not syntax.trim and (b" " + quote in text or quote + b" " in text):
        yield Way("If spaces stand around the quotes", trim=True), replace(syntax, trim=True)
    if quote == b'"' and (text.startswith(b"'") or delimiter + b"'" in text):
        yield Way("If fields stand in single quotes", quote="'"), replace(syntax, quote="'")
    if quote and quote in text:
        yield AS_PLAIN_TEXT, replace(syntax, quote=None)


def _faulty_lines(syntax: Syntax, block: bytes, width: int) -> set[int]:
    """Each line that is in a record with a fault."""
    lines: set[int] = set()
    plain = syntax.plain
    try:
        for line, record, _ in plain.records(syntax.standard(block)):
            if plain.width(record) != width:
                lines.update(range(line, line + len(record.splitlines())))
    except OpenQuote as fault:
        lines.update(range(fault.line, len(block.splitlines())))
    return lines


def _quotes_are_in_use(syntax: Syntax, blocks: list[bytes], faulty: set[int]) -> bool:
    """True if some sound record has a quoted field, whose value would gain the quotes."""
    if syntax.quote is None or syntax.delimiter == "\t":
        return False
    starts = syntax.quote.encode(), (syntax.delimiter + syntax.quote).encode()
    quoted = [
        block is blocks[-1] and line in faulty
        for block in blocks
        for line, text in enumerate(block.splitlines())
        if text.startswith(starts[0]) or starts[1] in text
    ]
    return not all(quoted)


def plain_text_option(syntax: Syntax, block: bytes, line: int, earlier: bytes) -> Way | str:
    """How to undo the quote that joins lines at `line`, without spoiling other quoted fields."""
    records = (record for at, record, _ in syntax.records(block) if at == line)
    others = (earlier + b"\n" + block).replace(next(records), b"")
    return QUOTE_PROPERLY if _quotes_are_in_use(syntax, [others], set()) else AS_PLAIN_TEXT


def swallowed_rows(
    syntax: Syntax, block: bytes, width: int, records: int, typed: Mapping[int, Column]
) -> int | None:
    """The line of a record whose quotes join lines that would each be a row without them.

    `block` has so many `records`, and `typed` has the columns that are not text, by place.
    """
    if width < 2 or not syntax.has_quotes(block):
        return None
    d, q, unquoted = syntax.d, syntax.q, replace(syntax, quote=None)
    # Such a value has a row's delimiters. Most blocks have none like it.
    if not found_in(
        block, rf"(?:^|[{d}\r\n]){q}(?:(?:[^{q}{d}]|{q}{q})*{d}){{{min(width - 1, 30)}}}"
    ):
        return None
    joined = ((n, record) for n, record, _ in syntax.records(block) if _spans_lines(record))
    first = pa.csv.ConvertOptions(column_types={"0": pa.binary()}, include_columns=["0"])
    # Commas are common in text, so there it takes one lone pair of quotes around a whole line.
    is_comma, quotes = syntax.delimiter == ",", block.count(ord(syntax.quote or '"'))
    if not is_comma or quotes == 2:
        with suppress(pa.ArrowInvalid):
            if len(unquoted.split(block, width, first)) > records + is_comma:
                return next((line for line, _ in joined), None)
    # The more usual it is for values to span lines, the more lines it takes to tell.
    most_joined = min(count_lines(block) - records, quotes // 2)
    least = 3 if is_comma and not typed else 2
    if _RARE * most_joined > max(records, _RARE * _RARE):
        least, text = _MANY_LINES, rf"[^{q}{d}\r\n]*"
        row = rf"[\r\n]+(?:{text}{d}){{{min(width - 1, 30)}}}[^{q}\r\n]*"
        if not found_in(block, rf"(?:^|[{d}\r\n]){q}[^{q}\r\n]+(?:{row}){{{least - 2}}}[\r\n]"):
            return None
    long = ((n, record) for n, record in joined if count_lines(record) >= least - 1)
    return next((n for n, record in long if _are_rows(syntax, record, width, typed)), None)


def _spans_lines(record: bytes) -> bool:
    return b"\n" in record or b"\r" in record


def _are_rows(syntax: Syntax, record: bytes, width: int, typed: Mapping[int, Column]) -> bool:
    """True if each line of `record` has a row's fields, with values where the columns are typed."""
    texts = [text for text, _ in syntax.fields(record)]
    # The other fields may hold delimiters of their own.
    flat = [t if _spans_lines(t.encode()) else t.replace(syntax.delimiter, " ") for t in texts]
    lines = re.split(r"[\r\n]+", syntax.delimiter.join(flat))
    rows = [line.split(syntax.delimiter) for line in lines]
    if any(len(row) != width for row in rows):
        return False
    return not any(c.convert(strings([row[at] for row in rows]))[1] for at, c in typed.items())
