"""Laws about `Wanted`: taking a hint must not change what is wanted."""

import operator
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from random import Random
from typing import Any

from more_itertools import unique_everseen

from etlrelay.core.contracts import Condition, Wanted
from etlrelay.core.kinds import is_frame
from etlrelay.core.kinds import rows_in as count_rows
from etlrelay.core.operator import BaseSource
from etlrelay.core.run import Run
from etlrelay.runtime.copies import clone
from etlrelay.tables.values.batch import Batch, as_batch
from etlrelay.testing.compare import Items, rows_in, same, unbatched
from etlrelay.testing.deadline import progress
from etlrelay.testing.verdict import Broken

_COMPARISONS: dict[Any, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MOST_COLUMNS = 4
_AT_LEAST = 4
_SECONDS = 3


def _holds(condition: Condition, row: Any) -> bool:
    if not isinstance(row, Mapping) or condition.column not in row:
        return True
    value, test = row[condition.column], condition.operator
    if test in ("is null", "is not null"):
        return (value is None) == (test == "is null")
    if test == "in":
        return value in condition.value
    with suppress(TypeError):
        return value is not None and _COMPARISONS[test](value, condition.value)
    return True


def narrowed(items: Items, wanted: Wanted) -> Items:
    """`items`, without anything that `wanted` lets a source leave out."""
    kept, room = [], wanted.rows

    def is_wanted(row: Any) -> bool:
        return all(_holds(condition, row) for condition in wanted.conditions)

    def names(among: Any) -> list[str]:
        return [name for name in among if wanted.columns is None or name in wanted.columns]

    for item in items:
        if room is not None and room <= 0:
            break
        if is_frame(item):
            table = (batch := as_batch(item)).table
            if wanted.conditions and len(table):
                table = table.filter(list(map(is_wanted, batch.rows())))
            item = Batch(table.slice(0, room).select(names(table.column_names)))
            if not len(item) and not wanted.counted:
                continue
        elif not is_wanted(item) and not wanted.counted:
            continue
        elif type(item) is dict:
            item = {name: item[name] for name in names(item)}
        kept.append(item)
        room = None if room is None else room - count_rows(item)
    return kept


def hints_about(items: Items, *, every_operator: bool) -> Iterator[Wanted]:
    """What later steps might want of `items`."""
    rows = unbatched(items)
    yield from (Wanted(rows=count) for count in sorted({1, len(rows) // 2 + 1}))
    records = [row for row in rows if type(row) is dict]
    names = list(unique_everseen(name for row in records for name in row if type(name) is str))
    for name in unique_everseen(names[:_MOST_COLUMNS] + names[-_MOST_COLUMNS:]):
        yield Wanted(frozenset([name]))
        conditions = [Condition(name, "is null"), Condition(name, "is not null")]
        values = [row[name] for row in records if type(row.get(name)) in (int, float, str)]
        if values := [value for value in values if value == value]:
            middle = values[len(values) // 2]
            tests: Any = _COMPARISONS if every_operator else ("==", ">")
            conditions += [Condition(name, test, middle) for test in tests]
            conditions += [Condition(name, "in", (values[0], values[-1]))] * every_operator
        yield from (Wanted(conditions=(condition,)) for condition in conditions)
        yield Wanted(frozenset([name, names[0]]), (conditions[-1],))


def wanted_rows(items: Items, wanted: Wanted) -> Items:
    return unbatched(narrowed(items, replace(wanted, counted=False)))


def honours_wanted(source: BaseSource[Any], whole: Items, in_order: bool) -> None:
    cause = "it leaves out more than the hint allows, as by taking < for <=, or a null for a value."
    head = source.__plan__()[0]
    hints = list(hints_about(whole, every_operator=True)) if head.uses_hook else []
    Random(0).shuffle(hints)  # so that a slow source gets a few of every kind
    until = time.monotonic() + _SECONDS
    for tried, wanted in enumerate(hints):
        if tried >= _AT_LEAST and time.monotonic() > until:
            return
        progress()
        try:
            with Run() as run, closing(run.read(source, wanted)) as items:
                hinted = list(map(clone, items))
        except Exception as error:
            raise Broken(f"given {wanted}, it raised {error!r}", cause) from error
        found, expected = wanted_rows(hinted, wanted), wanted_rows(whole, wanted)
        if wanted.rows is not None and not in_order and len(found) == len(expected):
            continue
        if not same(
            rows_in(found, as_table=True), rows_in(expected, as_table=True), in_order=in_order
        ):
            differing = {"With the hint": found, "Without it": expected}
            what = f"given {wanted}, it changed what was wanted"
            raise Broken(what, cause, differing=differing, in_order=in_order)
