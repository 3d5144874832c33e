"""Learning the columns of a file without reading its rows."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from etlrelay.formats._contract import Reading, rejects_of
from etlrelay.formats._registry import format_for

Contents = Callable[[Reading], Generator[pa.Table, None, None]]


def declared_type(reader: object, name: str, *, by_name: bool = False) -> pa.DataType | None:
    """What the reader's `types=` says of a column. `by_name` passes over `types=str`."""
    declared: Any = getattr(reader, "_declared", None)
    if not type(declared).__module__.startswith("etlrelay."):
        return None
    return declared.types.get(name) if by_name else declared.get(name)


def outline(reader: object, reading: Reading, contents: Contents) -> pa.Table | None:
    """A table of no rows with the file's columns, or None if only its rows can show them."""
    # A subclass may add columns, and a file's rejects are wanted even if its rows are not.
    if not type(reader).__module__.startswith("etlrelay.") or rejects_of(reader) is not None:
        return None
    if _reads(reader, ".parquet", ".arrow"):
        with closing(contents(replace(reading, wanted=replace(reading.wanted, rows=0)))) as tables:
            return next(tables).slice(0, 0)
    if _reads(reader, ".csv"):
        names = _header(reader, reading, contents)
    elif _reads(reader, ".jsonl", ".json") and reading.columns is not None:
        names = sorted(reading.columns - reading.supplied)  # any record may bring another key
        if any(declared_type(reader, name, by_name=True) is None for name in names):
            return None
    else:
        return None
    types = {name: declared_type(reader, name) for name in names or ()}
    if names is None or any(kind is None for kind in types.values()):
        return None
    return pa.schema(types).empty_table()


def _reads(reader: object, *suffixes: str) -> bool:
    return any(type(reader) is type(format_for(suffix, "read")) for suffix in suffixes)


class _HeaderFound(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names


class _HeaderOnly(Reading):
    def choose(self, names: Sequence[str]) -> list[str]:
        raise _HeaderFound(super().choose(names))


def _header(reader: Any, reading: Reading, contents: Contents) -> list[str] | None:
    if not (reader._declared.types or reader._declared.all_text):
        return None
    try:
        with closing(contents(_HeaderOnly(**vars(reading)))) as tables:
            next(tables, None)
    except _HeaderFound as found:
        return found.names
    except (ValueError, OSError):  # it has no columns to add, and matters only if it is read
        return []
    return []
