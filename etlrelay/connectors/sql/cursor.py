"""`cursor=`: reading only the rows that an earlier run has not read."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import sliced

from etlrelay.connectors.sql.position import DIGEST_BYTES, FORMS, Position, digests_of
from etlrelay.connectors.sql.readers.general import Reader
from etlrelay.connectors.sql.results import Chunk, Raw, Result, decoded
from etlrelay.core.describe import describe
from etlrelay.core.errors import warn
from etlrelay.tables.values.convert import as_printed, to_python

Lag: TypeAlias = int | float | Decimal | timedelta | None
After: TypeAlias = Callable[[int], Any]

_is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?").fullmatch
_EXACT = Context(prec=MAX_PREC)


def ordered(reader: Reader, query: Any, name: str, start: Position) -> sa.Executable:
    """`query` from `start` on, in the cursor's order, with the cursor and a rank as last columns.

    Rows that the database holds equal share a rank, which is 0 up to `start.last`.
    """
    rows = (query.columns() if isinstance(query, sa.TextClause) else query).subquery("etlrelay")
    # Qualified, or SQLite would take a mistyped name for a string.
    cursor: Any = sa.column(sa.quoted_name(name, True), _selectable=rows)
    order = cursor.nulls_first() if reader.sorts_nulls_last else cursor
    rank: Any = sa.literal_column("dense_rank()", sa.types.NullType())
    rank = sa.over(rank, order_by=order)
    conditions = []
    if start.last is not None:
        last, since = (
            sa.bindparam(f"etlrelay_{mark}", reader.bound(value), type_=sa.types.NullType())
            for mark, value in (("last", start.last), ("since", start.since))
        )
        rank = sa.case((cursor <= last, sa.literal_column("0")), else_=rank)
        conditions.append(sa.or_(cursor >= since, cursor.is_(None)))
    columns: list[Any] = list(rows.c) or [sa.text("etlrelay.*")]
    extras = cursor.label("etlrelay_cursor"), rank.label("etlrelay_rank")
    return sa.select(*columns, *extras).select_from(rows).where(*conditions).order_by(order)


@dataclass(frozen=True)
class _Read:
    """Rows that the next run may read again. A key is a row's cursor value, or else its rank."""

    keys: Sequence[Any]
    digests: bytes

    def since(self, key: Any) -> "_Read":
        first = bisect_left(self.keys, key)
        return _Read(self.keys[first:], self.digests[first * DIGEST_BYTES :]) if first else self


class Cursor:
    """Follows the result of `ordered`, and knows the position after any of its rows."""

    def __init__(self, name: str, lag: Lag, start: Position, result: Result) -> None:
        self._name, self._lag, self._start, self._chunks = name, lag, start, result.chunks
        *self.fields, self._cursor, self._rank = result.fields
        self._unmatched = Counter(sliced(start.seen, DIGEST_BYTES))
        self._late: tuple[bytes, ...] = (start.seen,)  # all that is seen, until `last` is passed
        self._window: tuple[_Read, ...] = ()
        self._here: Callable[[], Any] = start.to_json
        names = [field.name for field in self.fields]
        if twice := [each for each in names if f"{each}:1" in names]:  # as SQLite renames it
            raise ValueError(f"the query has two columns named {twice[0]!r}; rename one with AS")
        if not self._cursor.comparable:
            raise ValueError(
                f"cursor={name!r} has a type that the database does not compare as it sorts and "
                "sends it. CAST it in the query, or choose another column."
            )

    def __iter__(self) -> Iterator[tuple[Chunk, After]]:
        """The new rows, each chunk with the position after so many of its rows. At least one."""
        has_rows = False
        for *chunk, raw_values, raw_ranks in self._chunks:
            values, ranks = self._values(raw_values), decoded(self._rank, raw_ranks).to_pylist()
            if not has_rows and _are_numbers_as_text(values):
                warn(
                    f"the cursor {self._name!r} is text, in which 10 comes before 9, so new rows "
                    "may be missed. CAST it to a number in the query."
                )
            keys = ranks if self._lag is None else values
            old = bisect_right(ranks, 0)
            if old and (late := self._among_old(_part(chunk, 0, old), values[:old])):
                has_rows = True
                yield late
            if old < len(ranks):
                has_rows = True
                yield self._beyond(_part(chunk, old, len(ranks)), values[old:], keys[old:])
        if not has_rows:
            yield _part(chunk, 0, 0), lambda _: self._start.to_json()

    def _values(self, raw: Raw) -> Sequence[Any]:
        values = raw
        if isinstance(raw, pa.Array):
            array = decoded(self._cursor, raw)
            is_zoned = getattr(array.type, "tz", None)  # in UTC, no hour comes twice
            values = to_python(array.cast(pa.timestamp("us", "UTC")) if is_zoned else array)
        if None in values:
            raise ValueError(
                f"the cursor {self._name!r} is null in a row, which no later run could place. "
                "Leave such rows out in the query, or COALESCE the column."
            )
        if kinds := set(map(type, values)) - FORMS.keys():
            raise ValueError(
                f"the cursor {self._name!r} holds a {kinds.pop().__name__}. "
                "Choose a column of numbers, times or text."
            )
        return values

    def _among_old(self, chunk: Chunk, values: Sequence[Any]) -> tuple[Chunk, After] | None:
        """Of rows up to the saved cursor value, those that were not seen."""
        start, late = self._start, self._late
        first = 0 if self._lag is None else bisect_left(values, start.since)
        fresh: dict[int, bytes] = {}
        read = list(digests_of(self.fields, _part(chunk, first, len(values))))
        for index, digest in enumerate(read, first):
            if self._unmatched[digest]:
                self._unmatched[digest] -= 1
            else:
                fresh[index] = digest
        keys = [0] * (len(values) - first) if self._lag is None else values[first:]
        self._window += (_Read(keys, b"".join(read)),)
        if not fresh:
            return None
        digests = b"".join(fresh.values())
        self._late += (digests,)

        def after(count: int) -> Any:
            seen = b"".join((*late, digests[: count * DIGEST_BYTES]))
            return Position(start.last, start.since, seen).to_json()

        self._here = partial(after, len(fresh))
        return [_take(raw, list(fresh)) for raw in chunk], after

    def _beyond(
        self, chunk: Chunk, values: Sequence[Any], keys: Sequence[Any]
    ) -> tuple[Chunk, After]:
        """Rows past the saved cursor value, which are all new."""
        earlier, before = self._window, self._here

        def window_after(count: int) -> tuple[Any, tuple[_Read, ...]]:
            since = self._since(values[count - 1])
            lowest = keys[count - 1] if self._lag is None else since
            first = bisect_left(keys, lowest, hi=count)
            own = _Read(
                keys[first:count], b"".join(digests_of(self.fields, _part(chunk, first, count)))
            )
            kept = (read.since(lowest) for read in earlier if read.keys and read.keys[-1] >= lowest)
            return since, (*kept, own)

        def position(last: Any, since: Any, window: tuple[_Read, ...]) -> Any:
            return Position(last, since, b"".join(read.digests for read in window)).to_json()

        since, self._window = window_after(len(values))
        self._here = at_end = partial(position, values[-1], since, self._window)

        def after(count: int) -> Any:
            if count in (0, len(values)):
                return at_end() if count else before()
            return position(values[count - 1], *window_after(count))

        return chunk, after

    def _since(self, value: Any) -> Any:
        if self._lag is None:
            return value
        try:
            since = _earlier(value, self._lag)
        except (TypeError, ValueError):
            raise ValueError(
                f"lag={self._lag!r} cannot be taken from {describe(value)}, a value of the cursor "
                f"{self._name!r}. Give a timedelta for times, and a number for numbers."
            ) from None
        # What lies before the saved window is not in `seen`, so a longer lag must grow into it.
        return since if self._start.since is None else max(since, self._start.since)


def _are_numbers_as_text(values: Sequence[Any]) -> bool:
    """Long or padded digits of one width, such as 20240131, sort rightly."""
    if not values or not all(isinstance(value, str) and _is_number(value) for value in values):
        return False
    widths = set(map(len, values))
    return len(widths) > 1 or min(widths) < 8 or not values[0].isdigit()


def _earlier(value: Any, lag: Any) -> Any:
    if isinstance(value, str):  # a time as SQLite keeps it, which compares as text
        earlier = _earlier(datetime.fromisoformat(value), lag).replace(tzinfo=None)
        return earlier.isoformat(value[10:11] or " ", "seconds")[: len(value)]
    if isinstance(value, date):
        try:
            return value - lag
        except OverflowError:
            return (
                datetime.min.replace(tzinfo=value.tzinfo) if type(value) is datetime else date.min
            )
    if isinstance(value, Decimal):
        return _EXACT.subtract(value, as_printed(lag))
    if isinstance(value, float):
        return float(_EXACT.subtract(as_printed(value), as_printed(lag)))
    return value - (int(lag) if isinstance(value, int) else lag)


def _part(chunk: Chunk, start: int, stop: int) -> Chunk:
    return [raw[start:stop] for raw in chunk]


def _take(raw: Raw, indices: list[int]) -> Raw:
    return raw.take(indices) if isinstance(raw, pa.Array) else [raw[index] for index in indices]
