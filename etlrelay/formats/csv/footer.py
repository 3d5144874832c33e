"""Leaving out the last records of a delimited file, such as its totals."""

from itertools import islice

from more_itertools import ilen

from etlrelay.formats.csv.syntax import OpenQuote, Syntax
from etlrelay.formats.text.blocks import Cutter, Malformed, count_lines

_AHEAD_BYTES = 1 << 12


def take_above_footer(cutter: Cutter, syntax: Syntax, footer: int, size: int) -> bytes:
    """The whole records in the next `size` bytes, but never the last `footer` of the file."""
    block, below = cutter.take(size, syntax.record_end), b""
    try:
        while ilen(islice(syntax.records(below), footer)) < footer:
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


def _parted(rest: bytes, syntax: Syntax, footer: int) -> tuple[bytes, bytes]:
    ends = [0, *(end for _, _, end in syntax.records(rest))]
    if len(ends) <= footer:
        raise Malformed(
            f"skip_footer={footer} is more than the {len(ends) - 1} row(s) of the table. Count "
            "only the rows below it that are not blank."
        )
    return rest[: ends[-footer - 1]], rest[ends[-footer - 1] :]
