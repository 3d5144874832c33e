"""Which table a sink writes, and how."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa

UNTYPED = "etlrelay: no type yet"


@dataclass(frozen=True)
class Destination:
    """A sink's options. They are plain values, since a checkpoint saves them."""

    schema: str | None
    name: str
    mode: str = "append"
    keys: tuple[str, ...] = ()
    newer: str | None = None
    add_columns: bool = False
    # For an upsert that also deletes: the columns that make a group. With none, all rows are one.
    within: tuple[str, ...] | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Destination":
        tuples: dict[str, Any] = {
            name: tuple(each) for name, each in saved.items() if type(each) is list
        }
        return cls(**saved | tuples)

    @property
    def deletes(self) -> bool:
        return self.mode == "replace" or self.within is not None

    def __str__(self) -> str:
        return repr(self.name if self.schema is None else (self.schema, self.name))


class Column(NamedTuple):
    """A column of a table. Only its dialect knows what `type` means."""

    name: str
    type: Any
    is_text: bool
    has_default: bool = False  # a new row that lacks it may get something other than null
    is_untyped: bool = False  # it was made for nulls alone, and has `UNTYPED` as its comment


class Session(NamedTuple):
    """Where a connection really leads, as its database tells it, whatever the URL says."""

    database: str
    path: tuple[str, ...]  # the schemas in which a plain name is looked up
    settings: frozenset[str]  # all else that may change what a statement does

    def digest(self, *, with_settings: bool) -> str:
        return digest((self.database, self.path, with_settings and self.digest_of_settings()))

    def digest_of_settings(self) -> str:
        return digest(sorted(self.settings))


def digest(facts: object) -> str:
    return sha256(repr(facts).encode()).hexdigest()[:16]


class Group(NamedTuple):
    """Rows that are ready to send, and the number of the first among all those of its sink."""

    start: int
    rows: pa.Table

    def slices(self, size: int) -> Iterator["Group"]:
        for at in range(0, len(self.rows), size):
            yield Group(self.start + at, self.rows.slice(at, size))


class Child(NamedTuple):
    """A foreign key that changes its own rows when those that they refer to are deleted."""

    table: Destination
    column: str
