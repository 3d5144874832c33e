"""Whether the rows that a resumed run passes over are the ones that earlier runs have loaded.

They are not in another database, or in a table whose ids have started again. Rows may be updated
or purged at any time, though, so the evidence is weighed: the database's own names, the query's
first few rows (its *head*), and the rows in the cursor's window.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple, NoReturn

from etlrelay.connectors.sql.cursor import TRUE, CursorQuery
from etlrelay.connectors.sql.readers.general import Place
from etlrelay.connectors.sql.results import as_list
from etlrelay.core.describe import describe
from etlrelay.tables.cursors import Marks, Window, take_from, value_from_json, value_to_json

_HEAD_ROWS = 16


class _Head(NamedTuple):
    values: list[Any]  # of the cursor
    marks: Marks  # of each row whose ties are all here too
    passed: list[bool]  # for each row, whether the run passes over it


class Sameness:
    def __init__(
        self, query: CursorQuery, saved: Mapping[str, Any], start: Window, greatest: Any
    ) -> None:
        self._query, self._start = query, start
        place = query.reader.place()
        before = Place(*saved.get("place", place))
        if start.last is not None and set(place.names).isdisjoint(before.names):
            self._refuse(
                f"it read the database {before.names[0]!r}, and this is {place.names[0]!r}"
            )
        self._has_moved = before.server != place.server
        head = self._head(None)
        self.sample = [*head.values, greatest, start.last]  # of the cursor's values
        self.facts: dict[str, Any] = {"place": list(place)}
        if head.values:
            marks = head.marks
            self.facts["head"] = [
                value_to_json(head.values[0]),
                list(marks.columns),
                marks.packed(),
            ]
        self._passes_rows = any(head.passed)
        self._is_alike = self._compare(head, *saved["head"]) if "head" in saved else None
        # The next id would be passed over. One below the window is where its rows were deleted.
        since = start.since
        self._went_back = type(greatest) is type(since) is int and greatest < since - 1
        self._greatest = greatest

    def _head(self, lowest: Any) -> _Head:
        query, since = self._query, self._start.since
        is_read = TRUE == TRUE if since is None else query.at_least(since)
        statement = query.select(query.flag(is_read, "read")).where(query.at_least(lowest))
        values: list[Any] = []
        marks: list[bytes] = []
        passed: list[bool] = []
        for rows, [flags] in query.sample(statement.order_by(query.sortable).limit(_HEAD_ROWS + 1)):
            values += rows.values
            marks += query.mark(rows).rows
            passed += (not int(flag) for flag in as_list(flags))
        whole = values.index(values[-1]) if len(values) > _HEAD_ROWS else len(values)
        return _Head(values, Marks(tuple(query.names), marks[:whole]), passed)

    def _compare(self, head: _Head, lowest: Any, columns: list[str], packed: str) -> bool | None:
        """True or False if the head is like or unlike the saved one, and None if nothing tells."""
        lowest, old = value_from_json(lowest), Marks.unpacked(columns, [packed])
        if not self._passes_rows:
            return None
        # Python does not know how the database sorts text.
        is_text = isinstance(lowest, str) or isinstance(head.values[0], str)
        starts_lower = not is_text and _is_less(head.values[0], lowest)
        if starts_lower:
            head = self._head(lowest)
        at_old_values = set(old.only(()))
        comparable = [value in at_old_values for value in head.marks.only(())]
        passed = list(map(min, comparable, head.passed))
        rows = list(compress(head.marks.rows, passed if any(passed) else comparable))
        if not rows:
            return False if starts_lower and old.rows else None
        return _are_alike(old, Marks(head.marks.columns, rows), self._query)

    def require(self, *, knows_a_row: bool) -> None:
        """Refuse, unless the evidence is for going on. `knows_a_row` is that of the window."""
        name = self._query.cursor.name
        if self._went_back:
            self._refuse(
                f"{name!r} now goes up to just {self._greatest}, so the next rows would be passed "
                "over, as when a table was emptied or an older copy was restored"
            )
        if not self._passes_rows:
            return
        if self._is_alike is False and (self._has_moved or not knows_a_row):
            self._refuse(
                "the first rows are not the ones that it read, as in another database, or in a "
                "table that was emptied and filled again"
            )
        if self._has_moved and not (self._is_alike or knows_a_row):
            self._refuse("it read from another server, and none of the rows that it knows is here")

    def _refuse(self, reason: str) -> NoReturn:
        name, last = self._query.cursor.name, describe(self._start.last)
        raise ValueError(
            f"the checkpoint has got to {name} = {last}, but {reason}. To load all of these rows, "
            "use a new checkpoint. If they are the rows that were loaded, use a new checkpoint "
            f"and keep only those after {last} in the query."
        )


def _is_less(value: Any, other: Any) -> bool:
    try:
        return bool(value < other)
    except TypeError:  # the column has another type now
        return False


def _are_alike(old: Marks, new: Marks, query: CursorQuery) -> bool:
    """Of rows at cursor values that `old` has: half are unchanged, or all are in a telling way."""
    cursor, shared = query.cursor, new.shared_with(old)
    present = set(new.only(()))
    there = [value in present for value in old.only(())]
    most = min(sum(there), len(new.rows))

    def unchanged(columns: Any) -> int:
        return take_from(Counter(old.only(columns)), new.only(columns)).count(False)

    if 2 * unchanged(shared) >= most:
        return True
    if set(cursor.key) - {cursor.name} and 2 * unchanged(cursor.key) >= most:
        return True
    # Such as the customer of orders whose status has changed.
    others = [name for name in shared if name.lower() != cursor.name.lower()]
    return any(old.varies_in(name) and unchanged([name]) == most for name in others)
