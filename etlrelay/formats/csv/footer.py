"""Leaving out the last records of a delimited file, such as its totals."""

import re
from collections.abc import Iterator
from itertools import islice

from more_itertools import ilen

from etlrelay.formats.csv.syntax import OpenQuote, Syntax
from etlrelay.formats.text.blocks import Cutter, Malformed, count_lines

_AHEAD_BYTES = 1 << 12


def take_above_footer(cutter: Cutter, syntax: Syntax, footer: int, size: int) -> bytes:
    """The whole records in the next `size` bytes, but never the last `footer` of the file."""
    block, below = cutter.take(size, syntax.record_end), b""
    try:
        while ilen(islice(_starts_of_rows(below, syntax), footer)) < footer:
            if not (more := _next_after(block, below, cutter, syntax)):
                block, below = _parted(block + below, syntax, footer)
                break
            below += more
    except OpenQuote:
        pass  # the parser explains it, when it gets there
    cutter.put_back(below)
    return block


def _next_after(block: bytes, below: bytes, cutter: Cutter, syntax: Syntax) -> bytes:
    try:
        return cutter.take(max(_AHEAD_BYTES, len(below)), syntax.record_end)
    except Malformed as fault:
        fault.line += count_lines(block + below)
        raise


def _starts_of_rows(data: bytes, syntax: Syntax) -> Iterator[int]:
    """Of the records that show something: not those of empty quotes, or DOS's end of file."""
    unseen = re.escape(f" \t\r\n\x1a{syntax.delimiter}{syntax.quote or ''}".encode())
    is_seen, start = re.compile(b"[^%b]" % unseen).search, 0
    for _, _, end in syntax.records(data):
        if is_seen(data, start, end):
            yield start
        start = end


def _parted(rest: bytes, syntax: Syntax, footer: int) -> tuple[bytes, bytes]:
    if len(starts := list(_starts_of_rows(rest, syntax))) < footer:
        raise Malformed(
            f"skip_footer={footer} is more than the {len(starts)} row(s) of the table. Count "
            "only the rows below it that are not blank."
        )
    return rest[: starts[-footer]], rest[starts[-footer] :]
