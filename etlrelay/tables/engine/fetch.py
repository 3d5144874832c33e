"""Fetching a pile's rows by their numbers, reading the disk only from start to end."""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable

from etlrelay.tables.engine.pile import Pile, no_rows, restored, slices
from etlrelay.tables.engine.workspace import Workspace
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.constants import integer

_MOST_PILES = 64


def fetch(
    work: Workspace,
    pile: Pile,
    numbers: Iterable[pa.Table],
    schema: pa.Schema,
    *,
    ascending: bool = False,
) -> Iterator[pa.Table]:
    """The columns in `schema` of the rows that `numbers`, tables of one column, ask for.

    A null asks for a row of nulls. `ascending` promises that the numbers never fall.
    """
    blocks: Iterator[pa.Table]
    if pile.fits_memory() and not (ascending and pile.rows):
        blocks = work.take(pile.whole(schema.names), (table[0] for table in numbers))
    elif ascending:
        blocks = (block for block, _ in _along(work, pile.blocks(schema.names), numbers))
    else:
        blocks = _shuffled(work, pile.blocks(schema.names), numbers)
    for block in blocks:
        yield from restored(block, schema)


def as_output(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[Batch]:
    """Batches. If there are no rows, one that carries the columns."""
    remaining = iter(tables)
    return map(Batch, chain([next(remaining, no_rows(schema))], remaining))


def _along(
    work: Workspace, blocks: Iterable[pa.Table], requests: Iterable[pa.Table]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Rows, each with the request for it. A request's first column ascends, with nulls first."""
    waiting = peekable(filter(len, requests))
    start = 0
    for block in blocks:
        stop, rows = start + len(block), work.room.block_rows(block)
        while waiting:
            request = next(waiting)
            later = whole(pc.greater_equal(request[0], integer(stop))).true_count
            for part in slices(request.slice(0, len(request) - later), rows):
                yield block.take(pc.subtract(part[0], integer(start))), part
            if later:
                waiting.prepend(request.slice(len(request) - later))
                break
        start = stop


def _shuffled(
    work: Workspace, blocks: Iterable[pa.Table], numbers: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """Fetch the rows in the order of the disk, each with its place, and then put them in place."""

    def requests() -> Iterator[pa.Table]:
        start = 0
        for table in numbers:
            places = pa.arange(start, start + len(table))
            yield pa.Table.from_arrays([table[0], places], ["row", "place"])
            start += len(table)

    wanted = work.pile(on_disk=True).fill(requests())
    if not wanted.rows:
        return
    work.register("wanted", wanted)
    in_disk_order = work.query("SELECT * FROM wanted ORDER BY row NULLS FIRST")
    wanted.close()
    found = peekable(_along(work, blocks, in_disk_order.blocks()))
    sample = found.peek()[0]
    names = sample.column_names
    # Numbers as names, since the column of places may share a name with no other.
    placed = (
        pa.Table.from_arrays([request[1], *rows.columns], list(map(str, range(len(names) + 1))))
        for rows, request in found
    )
    guess = sample.nbytes * wanted.rows // len(sample)
    for block in _in_place(work, placed, range(wanted.rows), guess):
        yield block.remove_column(0).rename_columns(names)
    in_disk_order.close()


def _in_place(
    work: Workspace, tables: Iterable[pa.Table], places: range, nbytes: int
) -> Iterator[pa.Table]:
    """Deal rows onto piles by their first column, their place, until each pile fits in memory."""
    fitting = max(work.room.size // 2, 1)  # ordering a pile copies it
    count = min(2 * nbytes // fitting + 2, _MOST_PILES)
    span = -(-len(places) // count)
    ranges = [places[start : start + span] for start in range(0, len(places), span)]
    piles = [work.pile(on_disk=True) for _ in ranges]
    for block in work.room.blocks(tables):
        homes = pc.divide(pc.subtract(block[0], integer(places.start)), integer(span))
        order = pc.sort_indices(homes)
        dealt, start = block.take(order), 0
        for home in homes.take(order).value_counts().to_pylist():
            pile = piles[home["values"]]
            pile.schema = block.schema
            pile.append(dealt.slice(start, home["counts"]))
            start += home["counts"]
    for pile, its_places in zip(piles, ranges, strict=True):
        if pile.nbytes > fitting and pile.rows > 1:
            yield from _in_place(work, pile.blocks(), its_places, pile.nbytes)
        else:
            table = pile.whole()
            order = pc.inverse_permutation(pc.subtract(table[0], integer(its_places.start)))
            yield from work.take(table, [order])
        pile.close()
