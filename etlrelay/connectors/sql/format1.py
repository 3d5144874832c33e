"""The positions that version 0.2.0 saved, which have one digest for each whole row."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from more_itertools import sliced

from etlrelay.connectors.sql.cursor import CursorQuery, stable
from etlrelay.connectors.sql.readers.general import AS_SENT
from etlrelay.connectors.sql.results import Field, Raw
from etlrelay.core.describe import describe
from etlrelay.core.run import Run
from etlrelay.ext import feeds_an_upsert
from etlrelay.formats.text.declared import Declared
from etlrelay.tables.cursors import (
    Marks,
    Window,
    take_from,
    takes_changes,
    value_from_json,
)

_DIGEST_BYTES = 9
_MOST_ADDED_COLUMNS = 4


def holds(position: Any) -> bool:
    return isinstance(position, dict) and "version" in position


def window(position: Any, query: CursorQuery, run: Run) -> Window:
    """The window of `position`, with the marks of those of its rows that are still there."""
    try:
        last, since = map(value_from_json, (position["last"], position["since"]))
        seen = base64.b64decode(position["seen"], validate=True)
        if position["version"] != 1 or len(seen) % _DIGEST_BYTES:
            raise ValueError
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise ValueError(f"{describe(position)} is not a position of SqlSource") from None
    digests, width = list(sliced(seen, _DIGEST_BYTES)), len(query.fields)
    cursor, updates = query.cursor, takes_changes(run, query.cursor)
    # If no row is known, columns with a default may have been added. An upsert should get those.
    for added in range(
        1 if updates or feeds_an_upsert(run) else min(_MOST_ADDED_COLUMNS + 1, width)
    ):
        rows = list(_window_rows(query, since, last, Counter(digests), width - added))
        if found := [(value, mark) for value, mark, is_unknown in rows if not is_unknown]:
            break
    if not updates and len(found) < min(len(rows), len(digests)):
        # Only with no more rows than there were can they all be old ones.
        may_skip = len(rows) <= len(digests) and not feeds_an_upsert(run)
        if cursor.key != (cursor.name,) or not may_skip:
            raise ValueError(_unclear(cursor.name, describe(last), may_skip))
        found = [(value, mark) for value, mark, _ in rows]
    if query.field.recast:  # it saved times as the session showed them
        span, instant = last - since, query.reader.instant
        last = max([instant(last), *(value for value, _ in found)])
        since = max(instant(since), last - span)
    return Window(last, since, Marks(tuple(query.names), [mark for _, mark in found]))


def _unclear(name: str, last: str, may_skip: bool) -> str:
    skip = f"If no two rows share a value, and none came late, pass key={name!r}. "
    return (
        f"a row with {name} at or near {last} has changed or has given way to another, and a "
        f"checkpoint of version 0.2.0 cannot tell which. {skip if may_skip else ''}"
        "To load it either way, pass reload_changed=True for one run. "
        "Otherwise use a new checkpoint, and keep only the rows not yet loaded in the query."
    )


def _window_rows(
    query: CursorQuery, since: Any, last: Any, digests: Counter[bytes], width: int
) -> Iterator[tuple[Any, bytes, bool]]:
    """Each row's cursor value, its mark, and whether `digests` lacks its first `width` columns."""
    recast = [index for index, field in enumerate(query.fields) if field.recast]
    as_sent = (query.column_named(query.names[i]).label(f"{AS_SENT}{i}") for i in recast)
    within = query.column.between(query.reader.literal(since), query.reader.literal(last))
    with query.read(query.select(*as_sent).where(within), Declared(str)) as (fields, chunks):
        for rows, extras in chunks:
            cells = dict(enumerate(rows.cells)) | dict(zip(recast, extras, strict=True))
            lacking = take_from(digests, _digests(fields[:width], list(cells.values())[:width]))
            yield from zip(rows.values, query.mark(rows).rows, lacking, strict=True)


def _digests(fields: Sequence[Field], cells: Sequence[Raw]) -> Iterator[bytes]:
    named = sorted(zip(fields, cells, strict=True), key=lambda pair: pair[0].name)
    for row in zip(*(_labelled(field, raw) for field, raw in named), strict=True):
        yield blake2b("".join(row).encode(), digest_size=_DIGEST_BYTES).digest()


def _labelled(field: Field, raw: Raw) -> list[str]:
    label = ascii(field.name)
    return [
        "" if v is None else f"{label}:{bytes(v) if type(v) is memoryview else v!a},"
        for v in stable(field, raw)
    ]
