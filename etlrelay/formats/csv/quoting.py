"""What to tell a user whose quotes do not follow the rules. Each option is first tried."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv

from etlrelay.formats.csv.syntax import OpenQuote, Syntax

TEXT_AFTER_QUOTE = "text follows a closing quote"
QUOTE_PROPERLY = "Put quotes around the whole field, and double each quote inside it."


def mending_option(
    syntax: Syntax, block: bytes, width: int, line: int, earlier: bytes = b""
) -> str | None:
    """A sentence with an option that mends the record at `line`, and spoils no other."""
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


def _alternatives(syntax: Syntax, text: bytes) -> Iterator[tuple[str, Syntax]]:
    quote, delimiter = (syntax.quote or "").encode(), syntax.delimiter.encode()
    if syntax.escape is None and any(b"\\" + mark in text for mark in (quote, delimiter) if mark):
        yield (
            r"If a backslash escapes the next mark, pass escape='\\'.",
            replace(syntax, escape="\\"),
        )
    if quote and not syntax.trim and (b" " + quote in text or quote + b" " in text):
        yield "If spaces stand around the quotes, pass trim=True.", replace(syntax, trim=True)
    if quote == b'"' and (text.startswith(b"'") or delimiter + b"'" in text):
        yield """If fields stand in single quotes, pass quote="'".""", replace(syntax, quote="'")
    if quote and quote in text:
        yield "If quotes are plain text in this file, pass quote=None.", replace(syntax, quote=None)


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


def swallowed_rows(syntax: Syntax, block: bytes, width: int, rows: int) -> int | None:
    """The line of a quote that joins lines, if every line of `block` is a whole row without it."""
    if width < 2 or not syntax.has_quotes(block):
        return None
    # Commas are common in text, so there it takes one lone pair of quotes around a whole line.
    is_comma = syntax.delimiter == ","
    if is_comma and block.count(ord(syntax.quote or '"')) != 2:
        return None
    first = pa.csv.ConvertOptions(column_types={"0": pa.binary()}, include_columns=["0"])
    with suppress(pa.ArrowInvalid):
        if len(replace(syntax, quote=None).split(block, width, first)) > rows + is_comma:
            joined = (n for n, record, _ in syntax.records(block) if len(record.splitlines()) > 1)
            return next(joined, None)
    return None
