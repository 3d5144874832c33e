"""Between rows as dicts and columns as lists."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter, setitem
from typing import Any

from more_itertools import consume

from etlrelay.core.describe import describe

MAX_KEYS = 10_000
MAX_DEPTH = 50


class Unstorable(ValueError):
    """Values that no one column can hold."""


class TooManyKeys(ValueError):
    def __str__(self) -> str:
        return (
            f"the records have more than {MAX_KEYS:,} distinct keys, each of which would be a "
            "column. Keep such an object as text, with types= on its reader, or as a map."
        )


def to_dicts(names: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    # Filling copies of one dict takes half the time of growing each from nothing.
    blank, size = dict.fromkeys(names), len(columns[0]) if columns else 0
    rows = list(map(dict.copy, repeat(blank, size)))
    for name, column in zip(names, columns, strict=True):
        consume(map(setitem, rows, repeat(name), column))
    return rows


def to_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The values of `rows` by key, for every key of any row."""
    if set(map(type, rows)) - {dict}:
        for row in rows:
            if not isinstance(row, Mapping):
                raise TypeError(f"a row must be a dict, not {type(row).__name__}: {describe(row)}")
        rows = list(map(dict, rows))
    columns = _same_keys(rows)
    names = list(columns or dict.fromkeys(chain.from_iterable(rows)))
    for name in names:
        if not isinstance(name, str):
            raise Unstorable(f"a key must be text, not {describe(name)}")
    if not columns and len(names) > MAX_KEYS:
        raise TooManyKeys
    return columns or {name: [row.get(name) for row in rows] for name in names}


def _same_keys(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]] | None:
    if len(set(map(len, rows))) == 1 and len(names := list(rows[0])) > 1:
        with suppress(KeyError):
            cells = list(chain.from_iterable(map(itemgetter(*names), rows)))
            return {name: cells[index :: len(names)] for index, name in enumerate(names)}
    return None
