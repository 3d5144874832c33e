"""Resuming a `SqlSource`. Beside the cursor's window, its position holds these splits.

| Split | Holds |
|---|---|
| `place`, `head` | the database, and the marks of the query's first rows: see `sameness` |
| `pending` | cursor values, each with the transactions that may yet commit a lesser one |
| `verbatim` | the columns that were read as the database's own text, and so stay text |
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import before_and_after

from etlrelay.connectors.sql import format1
from etlrelay.connectors.sql.cursor import FALSE, TRUE, CursorQuery
from etlrelay.connectors.sql.readers.general import PREPARED
from etlrelay.connectors.sql.results import Decoding, Raw
from etlrelay.connectors.sql.sameness import Sameness
from etlrelay.core.run import Run
from etlrelay.formats.text.declared import Declared
from etlrelay.tables.cursors import (
    Follower,
    Rows,
    Window,
    value_from_json,
    value_to_json,
)
from etlrelay.tables.values.spool import Spool

# Rows past an open transaction must all be remembered. For many, it pays to wait a little.
_WORTH_WAITING, _MOST_UNSETTLED = 100_000, 2_000_000
_WAIT_SECONDS, _POLL_SECONDS = 5, 0.05
_PASS_LAG = (
    "Pass lag=, how far back to look for such rows: a number or a timedelta, as the cursor is. "
    "lag=0 says that rows commit in the cursor's order."
)


def resumed(
    run: Run, query: CursorQuery, declared: Declared, position: Any
) -> Iterator[tuple[Any, Any]]:
    """The pairs of `SqlSource.resume_in`."""
    is_old = format1.holds(position)
    start = format1.window(position, query, run) if is_old else Window.of(position)
    saved, greatest = position or {}, query.greatest()
    sameness = Sameness(query, saved, start, greatest)
    facts = {**dict.fromkeys(saved if is_old else ()), **sameness.facts}
    is_settled: Any = TRUE == TRUE
    if query.cursor.lag is None and not query.reader.commits_in_order:
        settled, facts["pending"] = _settled(run, query, saved.get("pending", []), start, greatest)
        is_settled = query.up_to(settled)

    statement = _from(query, start, is_settled)
    with (
        query.read(statement, declared, saved.get("verbatim", ())) as (fields, chunks),
        Spool() as spool,
    ):
        query.reader.release()
        decode = Decoding(fields, declared).table
        follower = Follower(run, query.cursor, start, query.names, mark=query.mark, decode=decode)
        first = next(chunks)
        query.require_order([*sameness.sample, *first[0].values])
        old, beyond = before_and_after(
            lambda rows: not rows.ranks[0], _ranked(chain([first], chunks))
        )
        follower.compare(old, spool)
        sameness.require(knows_a_row=follower.knows_a_row)
        pairs = zip(query.fields, fields, strict=True)
        facts["verbatim"] = [new.name for was, new in pairs if was.keeps and not new.keeps] or None
        moved = {name: fact for name, fact in facts.items() if fact != saved.get(name)}
        yield from follower.follow(beyond, first[0].part(0, 0).cells, moved)


def _from(query: CursorQuery, start: Window, is_settled: Any) -> sa.Select[Any]:
    """The rows from `start` on. Those that tie share a rank, which is 0 up to `start.last`."""
    rank: Any = sa.literal_column("dense_rank()", sa.types.NullType())
    rank = sa.case((query.up_to(start.last), FALSE), else_=sa.over(rank, order_by=query.order))
    statement = query.select(rank.label("etlrelay_rank"), query.flag(is_settled, "settled"))
    if start.since is not None:
        statement = statement.where(sa.or_(query.at_least(start.since), query.column.is_(None)))
    return statement.order_by(query.order)


def _ranked(chunks: Iterator[tuple[Rows, list[Raw]]]) -> Iterator[Rows]:
    """The chunks of `_from`, cut where the rank leaves 0. None is empty."""
    for rows, extras in chunks:
        ranks, is_settled = (
            raw.cast(pa.int64()).to_pylist() if isinstance(raw, pa.Array) else raw for raw in extras
        )
        rows, old = rows._replace(ranks=ranks, settled=sum(is_settled)), bisect_right(ranks, 0)
        yield from (rows.part(*ends) for ends in ((0, old), (old, len(ranks))) if ends[0] < ends[1])


def _settled(
    run: Run, query: CursorQuery, pending: list[Any], start: Window, greatest: Any
) -> tuple[Any, list[Any]]:
    """The cursor value below which no row can still appear, and what is `pending` after this run.

    A row below `greatest` that was not there belongs to a transaction which was open then. Once
    those have ended, `greatest` is settled.
    """
    find_open = query.reader.open_transactions(greatest)
    if find_open is None:
        raise ValueError(
            f"a row may commit after one with a greater {query.cursor.name!r} was read, and would "
            f"never be loaded. Here the database cannot show which rows may still come. {_PASS_LAG}"
        )
    blocking = find_open()
    if greatest is not None:
        pending = [*pending, [value_to_json(greatest), sorted(blocking)]]
    settled, left = _after(pending, blocking)
    since = start.since if settled is None else settled
    if blocking and query.has_more_than(_WORTH_WAITING, since):
        blocking = _waited(run, find_open, blocking)
        settled, left = _after(pending, blocking)
        if blocking and query.has_more_than(_MOST_UNSETTLED, since if settled is None else settled):
            raise ValueError(
                f"an open transaction ({min(blocking)}) may still add a row before any of over "
                f"{_MOST_UNSETTLED:,} others, which are too many to remember. Run again once it "
                f"has ended, or else: {_PASS_LAG}"
            )
    return settled, left


def _after(pending: list[Any], still_open: set[str]) -> tuple[Any, list[Any]]:
    """The last of `pending` that nothing holds up, and the entries that are worth keeping."""
    is_free = [
        not names or not (PREPARED in still_open or still_open.intersection(names))
        for _, names in pending
    ]
    last = max((index for index, free in enumerate(is_free) if free), default=None)
    if last is None:
        return None, pending[:1]
    value = pending[last][0]
    return value_from_json(value), [[value, []], *pending[last + 1 : last + 2]]


def _waited(run: Run, find_open: Callable[[], set[str]], blocking: set[str]) -> set[str]:
    deadline = time.monotonic() + _WAIT_SECONDS
    while blocking and time.monotonic() < deadline:
        run.really_sleep(_POLL_SECONDS)
        blocking = find_open() & {*blocking, PREPARED}
    return blocking
