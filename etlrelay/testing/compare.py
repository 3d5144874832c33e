"""Comparing and showing streams."""

import textwrap
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from itertools import zip_longest
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.core.kinds import has_method, is_frame
from etlrelay.tables.values.batch import Batch, TableLike, as_batch
from etlrelay.tables.values.equality import comparable
from etlrelay.tables.values.widening import gather

Items = list[Any]
# Rows and other items in a form that compares by value. Only `rows_in` makes them.
Rows = list[Any]

_SHOWN_AT_EACH_END = 4
_SCALARS = (int, str, bytes, bool, type(None))


def _value_of(item: Any) -> Any:
    """`item` as plain data, so that a copy of it compares equal."""
    kind: Any = type(item)
    if kind in _SCALARS:
        return item
    if is_frame(item):
        return as_batch(item).rows()
    if has_method(item, "tolist"):
        return item.tolist()
    if isinstance(item, Mapping):
        # In a list, since `comparable` takes a null for an absent key, as tables do.
        return {key: [_value_of(value)] for key, value in item.items()}
    if isinstance(item, list | tuple | deque):
        return list(map(_value_of, item))
    by_identity = kind.__eq__ is object.__eq__ and not callable(item)
    if (by_identity or is_dataclass(item)) and not isinstance(item, Enum):
        return [kind, _value_of(object.__getstate__(item))]
    return item


@dataclass(frozen=True)
class _Unhashed:
    value: Any = field(hash=False)


def _hashable(value: Any) -> Any:
    """`value`, with nothing in its dicts and lists that cannot be hashed."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {key: _hashable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_hashable, value))
    if (plain := _value_of(value)) is not value:
        return _hashable(plain)
    try:
        hash(value)
    except TypeError:
        return frozenset(value) if isinstance(value, set) else _Unhashed(value)
    return value


def rows_in(items: Iterable[Any], *, as_table: bool = False) -> Rows:
    """The rows of the batches among `items`, and the other items, ready to compare.

    With `as_table`, a dict equals the row of a batch that has the same values.
    """
    rows: Rows = []
    for item in items:
        if type(item) in _SCALARS:
            rows.append(item)
        elif is_frame(item):
            rows += map(comparable, as_batch(item).rows())
        elif as_table and isinstance(item, Mapping):
            rows.append(comparable(_hashable(item)))
        else:
            rows.append(comparable(_hashable(_value_of(item))))
    return rows


def unbatched(items: Iterable[Any]) -> Items:
    """`items`, with each batch replaced by its rows as dicts."""
    return [row for item in items for row in (as_batch(item).rows() if is_frame(item) else [item])]


def unchunked(items: Iterable[Any]) -> Items:
    """`items`, with each list or tuple replaced by what it holds."""
    chunks = (item if isinstance(item, list | tuple | deque) else [item] for item in items)
    return [each for chunk in chunks for each in chunk]


def surplus(rows: Rows, others: Rows) -> Rows:
    """What is left of `rows` when each of `others` has taken one equal row away."""
    return list((Counter(rows) - Counter(others)).elements())


def same(left: Rows, right: Rows, *, in_order: bool = True) -> bool:
    return left == right or (not in_order and len(left) == len(right) and not surplus(left, right))


def shared_start(left: Sequence[Any], right: Sequence[Any]) -> int:
    """How many rows the two have in common before they first differ."""
    differing = (i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differing, min(len(left), len(right)))


def show(title: str, items: Sequence[Any]) -> str:
    def lines(part: Sequence[Any]) -> list[str]:
        return [repr(as_batch(item)) if is_frame(item) else describe(item) for item in part]

    end = _SHOWN_AT_EACH_END
    if len(items) > 2 * end:
        shown = [*lines(items[:end]), f"... {len(items) - 2 * end:,} more", *lines(items[-end:])]
    else:
        shown = lines(items)
    return f"{title}:\n" + textwrap.indent("\n".join(shown) or "(nothing)", "    ")


def show_difference(streams: Mapping[str, Items], *, in_order: bool = True) -> str:
    """Where two streams, given by title, first differ."""
    as_table = any(is_frame(item) for items in streams.values() for item in items)
    rows = [rows_in(items, as_table=as_table) for items in streams.values()]
    unit, width = "row" if as_table else "item", max(map(len, streams)) + 2
    places = [shared_start(*rows)] * 2
    heading = f"They first differ at {unit} {places[0]:,} (from 0):"
    if not in_order:
        heading = f"In any order, they first differ in the {unit}s that the other lacks:"
        extras = surplus(*rows), surplus(*reversed(rows))
        places = [r.index(x[0]) if x else len(r) for r, x in zip(rows, extras, strict=True)]
    lines = [heading]
    for (title, items), place in zip(streams.items(), places, strict=True):
        found = [describe(row) for row in unbatched(items)[place : place + 1]] or [f"(no {unit})"]
        lines.append(f"    {title + ':':{width}}{found[0]}")
    return "\n".join(lines)


def assert_batches_equal(
    actual: TableLike | Iterable[Any],
    expected: TableLike | Iterable[Any],
    *,
    check_types: bool = True,
) -> None:
    """Assert that two streams have the same columns and rows, wherever their batches end.

    Each is a table, or an iterable of tables or of row dicts.

    >>> assert_batches_equal([{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 3}])
    Traceback (most recent call last):
    AssertionError: row 1 (from 0) differs
        actual:   {'a': 2}
        expected: {'a': 3}
    """
    __tracebackhide__ = True
    ours, theirs = (Batch(gather([x] if is_frame(x) else x)) for x in (actual, expected))  # type: ignore[arg-type]

    def require(holds: bool, what: str, left: object, right: object) -> None:
        __tracebackhide__ = True
        if not holds:
            raise AssertionError(f"{what}\n    actual:   {left}\n    expected: {right}")

    names = ours.schema.names, theirs.schema.names
    require(names[0] == names[1] or [] in names, "the columns differ", *names)
    if ours == theirs:
        return
    for index, pair in enumerate(zip_longest(ours.rows(), theirs.rows(), fillvalue="(no row)")):
        require(comparable(pair[0]) == comparable(pair[1]), f"row {index} (from 0) differs", *pair)
    for left, right in zip(ours.schema, theirs.schema, strict=False):
        alike = left.type == right.type or not check_types
        require(alike, f"the type of column {left.name!r} differs", left.type, right.type)
