"""Following a cursor: a column that grows with each new row, so that a source can resume by it.

A source reads again from `since`, and so meets rows that it has read. The *window* remembers those,
each by its *mark*: a digest of its cursor value, and then one of each cell. With a digest for each
cell, a row is still known after the columns or the key have changed.
"""

import base64
import re
import zlib
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from hashlib import blake2b
from itertools import compress, count
from typing import Any, NamedTuple, Self, TypeAlias
from uuid import UUID

import pyarrow as pa
from more_itertools import sliced

from etlrelay.core.describe import describe
from etlrelay.core.errors import require_amount
from etlrelay.core.extension import NO_ITEM, RecoverableSink, Splits
from etlrelay.core.inspect import sinks_of
from etlrelay.core.run import Run
from etlrelay.runtime.rejects import Rejects
from etlrelay.tables.values.absent import feeds_an_upsert
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.cast import conform, whole
from etlrelay.tables.values.convert import as_printed, to_python
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import require_columns, require_names
from etlrelay.tables.values.widening import widening

Lag: TypeAlias = int | float | Decimal | timedelta | None
Cells: TypeAlias = pa.Array | Sequence[Any]  # one column of some rows

_VERSION = 2
_BLOCK = "seen "  # starts the name of each split that holds marks
_CELL_BYTES = 8
_NULL = bytes(_CELL_BYTES)
_SAFE_WIDTH = 8  # so many digits, as in 20240131, are not about to become more
_is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?").fullmatch
_numbered = re.compile(r"(\D*[^\d.])?(\d+)").fullmatch
_is_zoned = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.,]+ ?(Z|[+-]\d\d(:?\d\d)?)").fullmatch
_has_year_last = re.compile(r"(\w+,? )?\w{1,9}[-/. ]+\w{1,9}[-/., ]+(19|20)\d\d( .*)?").fullmatch
_BATCH_ROWS = 10_000
_UNCLEAR = (
    " or has given way to another, and nothing tells which. Pass key=, the column or columns that "
    "identify a row, such as key='id'."
)
_WOULD_DOUBLE = (
    ". The upsert needs it again, and a sink that appends would then have it twice. If that sink "
    "is to keep each version, pass reload_changed=True. Otherwise give each sink a pipeline of its "
    "own, with a copy of the checkpoint's folder."
)
_EXACT = Context(prec=MAX_PREC)
_MICROSECOND = timedelta(microseconds=1)
# For each type of cursor value, how it is written in a position and read back.
_FORMS: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    **{kind: (str, kind) for kind in (int, float, str, Decimal, UUID)},
    **{kind: (kind.isoformat, kind.fromisoformat) for kind in (datetime, date, time)},
    bytes: (bytes.hex, bytes.fromhex),
    timedelta: (lambda span: str(span // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
}
_READERS = {kind.__name__: read for kind, (_, read) in _FORMS.items()}


def value_to_json(value: Any) -> Any:
    return None if value is None else [type(value).__name__, _FORMS[type(value)][0](value)]


def value_from_json(saved: Any) -> Any:
    return None if saved is None else _READERS[saved[0]](saved[1])


class Cursor:
    """A source's `cursor=`, `key=`, `lag=` and `reload_changed=`, as `SqlSource` has them."""

    def __init__(
        self,
        name: str,
        key: str | Sequence[str] | None = None,
        lag: Lag = None,
        *,
        reload_changed: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"cursor= is the name of one column, not {describe(name)}")
        self.name, self.lag, self.reload_changed = name, lag, reload_changed
        self.key = tuple(require_names("key=", [key] if isinstance(key, str) else key or ()))
        if lag is not None:
            amount = lag.total_seconds() if isinstance(lag, timedelta) else lag
            amount = float(amount) if isinstance(amount, Decimal) else amount
            require_amount("lag", amount, allow_zero=True)

    def follow(
        self, run: Run, position: Any, fetch: Callable[[Any], Iterable[TableLike]]
    ) -> Iterator[tuple[Any, Any]]:
        """The pairs for a source's `resume_in`: the rows that are new since `position`.

        `fetch(since)` gives, in any order, at least the rows whose cursor is `since` or more: all
        of them, for None. They are sorted in memory, so the cursor moves only after the last.
        """
        start = Window.of(position)
        tables = list(filter(len, widening(fetch(start.since))))
        if not tables:
            return
        names = tables[-1].column_names
        require_columns([self.name], names, "It is named in cursor=. ")
        table = pa.concat_tables(conform(each, tables[-1].schema) for each in tables)
        del tables
        unsorted = [_in_order(self, value) for value in values_of(whole(table[self.name]))]
        require_values(self, unsorted)
        if len({isinstance(value, str) for value in (*unsorted, start.last or unsorted[0])}) > 1:
            raise ValueError(
                f"the cursor {self.name!r} holds values of two kinds, such as times with a zone "
                "and without, which have no order. Choose another field, and use a new checkpoint."
            )
        fix = f"Declare it with types={{{self.name!r}: int}}"
        require_order(self, [*unsorted, start.last], fix)
        order = sorted(range(len(table)), key=unsorted.__getitem__)
        values = [unsorted[index] for index in order]
        rows = Rows(list(map(whole, table.take(order).columns)), values, values, len(values))
        first = 0 if start.since is None else bisect_left(values, start.since)
        last = first if start.last is None else bisect_right(values, start.last)

        def mark(rows: Rows) -> Marks:
            cells = (list(map(_untyped, to_python(array))) for array in rows.cells)
            return Marks.of(rows.values, dict(zip(names, cells, strict=True)))

        def parts(start: int, stop: int) -> Iterator[Rows]:
            starts = range(start, stop, _BATCH_ROWS)
            return (rows.part(at, min(at + _BATCH_ROWS, stop)) for at in starts)

        decode = partial(pa.table, names=names)
        follower = Follower(run, self, start, names, mark=mark, decode=decode)
        with Spool() as spool:
            follower.compare(parts(first, last), spool)
            yield from follower.follow(parts(last, len(values)), rows.part(0, 0).cells, {})


def _in_order(cursor: Cursor, value: Any) -> Any:
    """JSON has times as text, and as text `10:00:00.5Z` comes before `10:00:00Z`."""
    if not isinstance(value, str):
        return value
    if _is_zoned(value):
        return datetime.fromisoformat(value).astimezone(UTC)
    if _has_year_last(value) and not value[:4].isdigit():
        raise ValueError(
            f"the cursor {cursor.name!r} holds dates such as {value!r}, which do not sort as text, "
            "so new rows would be missed. Choose a field of numbers or of ISO 8601 times."
        )
    return value


def require_order(cursor: Cursor, values: Iterable[Any], fix: str) -> None:
    """Refuse text that counts, since 10 sorts before 9."""
    texts = [value for value in values if isinstance(value, str)]
    widths = defaultdict(set)
    for match in filter(None, map(_numbered, texts)):
        widths[match[1]].add(len(match[2]))
    are_short_numbers = all(map(_is_number, texts)) and not all(
        text.isdigit() and len(text) >= _SAFE_WIDTH for text in texts
    )
    if are_short_numbers or any(len(each) > 1 for each in widths.values()):
        raise ValueError(
            f"the cursor {cursor.name!r} holds numbers as text, such as {texts[-1]!r}, in which "
            f"10 comes before 9, so new rows would be missed. {fix}, and use a new checkpoint."
        )


def require_values(cursor: Cursor, values: Sequence[Any]) -> None:
    if None in values:
        raise ValueError(
            f"the cursor {cursor.name!r} is null in a row, which no later run could place. "
            "Leave such rows out in the query, or COALESCE the column."
        )
    if kinds := set(map(type, values)) - _FORMS.keys():
        raise ValueError(
            f"the cursor {cursor.name!r} holds a {kinds.pop().__name__}. "
            "Choose a column of numbers, times or text."
        )
    if values and cursor.lag:
        _less_lag(cursor, values[0])


def _less_lag(cursor: Cursor, value: Any) -> Any:
    try:
        return _earlier(value, cursor.lag)
    except (TypeError, ValueError):
        raise ValueError(
            f"lag={cursor.lag!r} cannot be taken from {describe(value)}, a value of the cursor "
            f"{cursor.name!r}. Give a timedelta for times, and a number for numbers."
        ) from None


def values_of(cursor: pa.Array) -> Sequence[Any]:
    is_zoned = getattr(cursor.type, "tz", None)  # in UTC, no hour comes twice
    return to_python(cursor.cast(pa.timestamp("us", "UTC")) if is_zoned else cursor)


def _untyped(cell: Any) -> Any:
    """The same for a value, however far other rows have widened its column's type."""
    if isinstance(cell, dict):
        return {key: _untyped(cell[key]) for key in sorted(cell) if cell[key] is not None}
    if isinstance(cell, list):
        return list(map(_untyped, cell))
    if type(cell) in (int, float, Decimal):
        return f"{Decimal(as_printed(cell)).normalize(_EXACT):f}"
    return cell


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


@dataclass(frozen=True)
class Marks:
    """The marks of some rows that have these columns."""

    columns: tuple[str, ...] = ()
    rows: Sequence[bytes] = ()

    @classmethod
    def of(cls, values: Sequence[Any], cells: Mapping[str, Sequence[Any]]) -> Self:
        """From the cursor's values, and cells in a form that no other row and no option changes."""
        digests = [map(_digest, column) for column in (map(_untyped, values), *cells.values())]
        return cls(tuple(cells), list(map(b"".join, zip(*digests, strict=True))))

    def only(self, columns: Sequence[str]) -> Sequence[bytes]:
        """The marks that the rows would have with just `columns`. One that they lack is null."""
        if tuple(columns) == self.columns:
            return self.rows
        starts = dict(zip(self.columns, count(_CELL_BYTES, _CELL_BYTES)))
        wanted = [0, *map(starts.get, columns)]
        return [
            b"".join(_NULL if at is None else mark[at : at + _CELL_BYTES] for at in wanted)
            for mark in self.rows
        ]

    def shared_with(self, other: "Marks") -> list[str]:
        theirs = set(other.columns)
        return [name for name in self.columns if name in theirs]

    def varies_in(self, column: str) -> bool:
        return len({mark[_CELL_BYTES:] for mark in self.only([column])}) > 1

    def packed(self) -> str:
        return base64.b64encode(zlib.compress(b"".join(self.rows), 1)).decode()

    @classmethod
    def unpacked(cls, columns: Sequence[str], blocks: Iterable[str]) -> Self:
        data = b"".join(zlib.decompress(base64.b64decode(block)) for block in blocks)
        return cls(tuple(columns), list(sliced(data, _CELL_BYTES * (len(columns) + 1))))


def _digest(cell: Any) -> bytes:
    if cell is None:
        return _NULL
    data = cell if isinstance(cell, bytes | memoryview) else str(cell).encode()
    return blake2b(data, digest_size=_CELL_BYTES).digest()


@dataclass(frozen=True)
class Window:
    """Where a run starts: the rows that were read from `since` to `last`, the greatest value."""

    last: Any = None
    since: Any = None  # None stands for the very start
    seen: Marks = Marks()
    blocks: tuple[str, ...] = ()  # the splits that hold `seen`, unless it is not saved yet

    @classmethod
    def of(cls, position: Any) -> Self:
        try:
            if position is None:
                return cls()
            saved = position["window"]
            blocks = tuple(name for name in position if name.startswith(_BLOCK))
            if saved["version"] == _VERSION:
                seen = Marks.unpacked(position["columns"], map(position.get, blocks))
                last, since = map(value_from_json, (saved["last"], saved["since"]))
                return cls(last, since, seen, blocks)
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, zlib.error):
            pass
        raise ValueError(f"{describe(position)} is not a cursor's position, or has a newer format")


class Rows(NamedTuple):
    """Rows in the cursor's order, as the source sent them."""

    cells: Sequence[Cells]
    values: Sequence[Any]  # the cursor's
    ranks: Sequence[Any]  # they rise with `values`, and tie where the source holds those equal
    settled: int  # how many of them come before any row that may still appear

    def part(self, start: int, stop: int) -> "Rows":
        cells, settled = [each[start:stop] for each in self.cells], min(self.settled, stop) - start
        return Rows(cells, self.values[start:stop], self.ranks[start:stop], max(settled, 0))


class Follower:
    """Tells new rows from those that were read, and gives each new row's position.

    Call `compare` with the rows from `start.since` to `start.last`, then `follow` with the rest.
    """

    def __init__(
        self,
        run: Run,
        cursor: Cursor,
        start: Window,
        columns: Sequence[str],
        *,
        mark: Callable[[Rows], Marks],
        decode: Callable[[Any], pa.Table],
    ) -> None:
        require_columns(cursor.key, columns, "It is named in key=. ")
        self._cursor, self._start, self._columns = cursor, start, tuple(columns)
        self._mark, self._decode = mark, decode
        self._updates = cursor.reload_changed or feeds_an_upsert(run)
        self._would_double = self._updates and not takes_changes(run, cursor)
        # A sink that we know nothing of may be waiting for the change, so it gets it.
        self._skips_changes = not self._updates and (cursor.name in cursor.key or _appends(run))
        self._positions = _Positions(cursor, start, self._columns)
        self._opening = Splits()  # what `compare` moved, to be saved before any row
        self._has_changed = False  # a row has, or may have, and the sinks cannot be given it
        self._late: Iterable[tuple[pa.Table, list[bytes]]] = ()
        self._settled: Any = None
        self.knows_a_row = False  # `compare` met a row that an earlier run had read

    def compare(self, old: Iterable[Rows], spool: Spool) -> None:
        """No row goes on before all are compared, since it takes all to tell which are gone."""
        start, kept, others = self._start, list[bytes](), list[bytes]()
        missing = Counter(start.seen.only(self._columns))
        for rows in old:
            if self._cursor.lag and start.since is not None:  # the source may have rounded it
                rows = rows.part(bisect_left(rows.values, start.since), len(rows.values))
            marks = self._mark(rows).rows
            unknown = take_from(missing, marks)
            kept += (
                mark for mark, is_unknown in zip(marks, unknown, strict=True) if not is_unknown
            )
            if indices := list(compress(count(), unknown)):
                others += compress(marks, unknown)
                spool.append(self._decode([_take(cells, indices) for cells in rows.cells]))
            self._settled = rows.values[rows.settled - 1] if rows.settled else self._settled
        self.knows_a_row = bool(kept)
        gone = Marks(self._columns, list(missing.elements()))
        is_new = self._which_are_new(Marks(self._columns, others), gone)
        kept += (mark for mark, new in zip(others, is_new, strict=True) if not new)
        if gone.rows or start.seen.columns != self._columns or not start.blocks:
            self._opening = self._positions.rewritten(kept)
        self._late = _new_rows(spool, others, is_new)

    def _which_are_new(self, rows: Marks, gone: Marks) -> list[bool]:
        """Of rows with unknown marks. The others are rows of `gone`, which have changed."""
        shared, key = rows.shared_with(self._start.seen), self._cursor.key
        is_new = [True] * len(rows.rows)
        if not gone.rows or not rows.rows:
            return is_new
        has_key = bool(key) and set(key) <= set(shared)
        in_shared, missing = rows.only(shared), Counter(gone.only(shared))
        differs = take_from(missing, in_shared)
        unchanged = {mark for mark, new in zip(in_shared, differs, strict=True) if not new}
        self.knows_a_row |= bool(unchanged)
        if has_key:
            has_new_key = take_from(Counter(gone.only(key)), rows.only(key))
            self.knows_a_row |= key != (self._cursor.name,) and not all(has_new_key)
            if self._skips_changes:
                return has_new_key
            self._has_changed = self._would_double and not all(has_new_key)
        if self._would_double:
            self._has_changed |= bool(unchanged)
        elif self._updates:
            return is_new
        if not has_key:
            vacated = {mark[:_CELL_BYTES] for mark in missing.elements()}
            # Or rows differ only in a new column, and just some of them were there before.
            twins = Counter(dict(zip(rows.rows, in_shared, strict=True)).values())
            self._has_changed |= any(
                mark[:_CELL_BYTES] in vacated or (mark in unchanged and twins[mark] > 1)
                for mark in compress(in_shared, differs)
            )
        return differs

    def follow(
        self, beyond: Iterable[Rows], no_cells: Sequence[Cells], facts: Mapping[str, Any]
    ) -> Iterator[tuple[Any, Any]]:
        """The pairs of a `ResumableSource`. There is at least one batch, which may be empty.

        `facts` are splits of the source's own, which are saved before any row.
        """
        if self._has_changed:
            raise ValueError(
                f"a row that an earlier run read, with {self._cursor.name!r} at or near "
                f"{describe(self._start.last)}, has changed"
                + (_WOULD_DOUBLE if self._would_double else _UNCLEAR)
            )
        yield NO_ITEM, Splits({**facts, **self._opening})
        positions, has_rows = self._positions, False
        for table, marks in self._late:
            has_rows = True
            yield Batch(table), positions.among_late(marks)
        if not self._cursor.lag and self._settled not in (None, self._start.since):
            yield NO_ITEM, Splits(window=_window(self._start.last, self._settled))
        for rows in beyond:
            has_rows = True
            yield Batch(self._decode(rows.cells)), positions.among(rows, self._mark, self._settled)
        if not has_rows:
            yield Batch(self._decode(no_cells)), Splits()


def takes_changes(run: Run, cursor: Cursor) -> bool:
    """True if a row that has changed can be loaded again, and is doubled nowhere."""
    sinks = sinks_of(run.plan, leaving_out=Rejects)
    appends = any(isinstance(n.part, RecoverableSink) and not n.traits.updates for n in sinks)
    return cursor.reload_changed or (feeds_an_upsert(run) and not appends)


def _appends(run: Run) -> bool:
    """True if every sink promises to store each row just once."""
    sinks = [node.part for node in sinks_of(run.plan)]
    return bool(sinks) and all(isinstance(sink, RecoverableSink) for sink in sinks)


def take_from(stock: Counter[bytes], marks: Iterable[bytes]) -> list[bool]:
    """Take each of `marks` from `stock`, and say of each whether there was none left."""
    lacking = []
    for mark in marks:
        lacking.append(not (left := stock.get(mark)))
        if left:
            stock[mark] = left - 1
    return lacking


def _take(cells: Cells, indices: list[int]) -> Cells:
    return cells.take(indices) if isinstance(cells, pa.Array) else [cells[i] for i in indices]


def _new_rows(
    spool: Spool, marks: list[bytes], is_new: list[bool]
) -> Iterator[tuple[pa.Table, list[bytes]]]:
    stop = 0
    for table in spool.as_written():
        start, stop = stop, stop + len(table)
        if any(wanted := is_new[start:stop]):
            yield table.filter(wanted), list(compress(marks[start:stop], wanted))


def _window(last: Any, since: Any) -> dict[str, Any]:
    return {"version": _VERSION, "last": value_to_json(last), "since": value_to_json(since)}


class _Positions:
    """Each position holds only what has changed since the one before it.

    They are asked for in order, on the checkpoint's thread, while the source may be further on.
    """

    def __init__(self, cursor: Cursor, start: Window, columns: tuple[str, ...]) -> None:
        self._cursor, self._start, self._columns, self._since = cursor, start, columns, start.since
        # Each block's name, and the level of its last row: None for the rows up to `start.last`.
        self._blocks: deque[tuple[str, Any]] = deque((name, None) for name in start.blocks)
        numbers = (int(name.removeprefix(_BLOCK)) for name in start.blocks)
        self._numbers = count(max(numbers, default=0) + 1)

    def _block(self, marks: Sequence[bytes], level: Any = None) -> dict[str, str]:
        if not marks:
            return {}
        self._blocks.append((name := f"{_BLOCK}{next(self._numbers)}", level))
        return {name: Marks(self._columns, marks).packed()}

    def rewritten(self, marks: Sequence[bytes]) -> Splits:
        start = self._start
        self._blocks.clear()
        window = {"window": _window(start.last, start.since), "columns": list(self._columns)}
        return Splits({**dict.fromkeys(start.blocks), **window, **self._block(marks)})

    def among_late(self, marks: Sequence[bytes]) -> Callable[[int], Splits]:
        return _stepwise(lambda start, stop: Splits(self._block(marks[start:stop])))

    def among(
        self, rows: Rows, mark: Callable[[Rows], Marks], settled: Any
    ) -> Callable[[int], Splits]:
        levels = rows.values if self._cursor.lag else rows.ranks

        def move(start: int, stop: int) -> Splits:
            moved = Splits()
            if (lowest := self._advance(rows, stop, settled)) is not None:
                start = max(start, bisect_left(levels, lowest, hi=stop))
                while self._blocks and self._is_below(self._blocks[0][1], lowest):
                    moved[self._blocks.popleft()[0]] = None
            moved.update(self._block(mark(rows.part(start, stop)).rows, levels[stop - 1]))
            moved["window"] = _window(rows.values[stop - 1], self._since)
            return moved

        return _stepwise(move)

    def _advance(self, rows: Rows, taken: int, settled_before: Any) -> Any:
        """Move `since` as far as `taken` rows allow. Gives its level, unless it has to stay."""
        if self._cursor.lag:
            since = _less_lag(self._cursor, rows.values[taken - 1])
            # What lies before the saved window has no marks, so a longer lag must grow into it.
            self._since = since if self._since is None else max(since, self._since)
            return self._since
        if settled := min(rows.settled, taken):
            self._since = rows.values[settled - 1]
            return rows.ranks[settled - 1]
        if self._since is self._start.since and settled_before is not None:
            self._since = settled_before
        return None

    def _is_below(self, level: Any, lowest: Any) -> bool:
        if level is None:
            return not self._cursor.lag or self._start.last < lowest
        return bool(level < lowest)


def _stepwise(move: Callable[[int, int], Splits]) -> Callable[[int], Splits]:
    """A batch's position, from what it takes to move between two counts of its rows."""
    taken = 0

    def after(rows: int) -> Splits:
        nonlocal taken
        start, taken = taken, rows
        return move(start, rows) if rows > start else Splits()

    return after
