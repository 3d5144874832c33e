"""Comparing and showing streams."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from itertools import zip_longest
from typing import Any

from etlrelay.core._describe import describe
from etlrelay.core._kinds import has_method, is_frame
from etlrelay.tables._values.batch import Batch, TableLike, as_batch
from etlrelay.tables._values.equality import comparable
from etlrelay.tables._values.widening import gather

_MOST_SHOWN = 8


def _value_of(item: Any) -> Any:
    """`item` as plain data, so that a copy of it compares equal."""
    if is_frame(item):
        return as_batch(item).rows()
    if has_method(item, "tolist"):
        return item.tolist()
    if isinstance(item, Mapping):
        # In a list, since `comparable` takes a null for an absent key, as tables do.
        return {key: [_value_of(value)] for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_value_of, item))
    kind: Any = type(item)
    by_identity = kind.__eq__ is object.__eq__ and not callable(item)
    if (by_identity or is_dataclass(item)) and not isinstance(item, Enum | None):
        return [kind, _value_of(object.__getstate__(item))]
    return item


def rows_in(items: Iterable[Any]) -> list[Any]:
    """The rows of the batches among `items`, and the other items, ready to compare."""
    return [
        row
        for item in items
        for row in (
            comparable(_value_of(item)) if is_frame(item) else [comparable(_value_of(item))]
        )
    ]


def show(title: str, items: Sequence[Any]) -> str:
    shown = [
        repr(as_batch(item)) if is_frame(item) else describe(item) for item in items[:_MOST_SHOWN]
    ]
    shown += ["..."] * (len(items) > _MOST_SHOWN)
    return f"{title}:\n" + textwrap.indent("\n".join(shown) or "(nothing)", "    ")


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

    def require(same: bool, what: str, left: object, right: object) -> None:
        __tracebackhide__ = True
        if not same:
            raise AssertionError(f"{what}\n    actual:   {left}\n    expected: {right}")

    names = ours.schema.names, theirs.schema.names
    require(names[0] == names[1] or [] in names, "the columns differ", *names)
    if ours == theirs:
        return
    for index, pair in enumerate(zip_longest(ours.rows(), theirs.rows(), fillvalue="(no row)")):
        require(comparable(pair[0]) == comparable(pair[1]), f"row {index} (from 0) differs", *pair)
    for left, right in zip(ours.schema, theirs.schema, strict=False):
        same = left.type == right.type or not check_types
        require(same, f"the type of column {left.name!r} differs", left.type, right.type)
