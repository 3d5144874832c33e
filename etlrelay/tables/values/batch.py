"""`Batch`: some rows of a table."""

import html
from collections.abc import Container, Iterable, Mapping
from typing import Any, NoReturn, Protocol, Self

import pyarrow as pa

from etlrelay.core.describe import describe
from etlrelay.core.errors import pinpoint
from etlrelay.tables.values.convert import to_python, to_table
from etlrelay.tables.values.detach import detached
from etlrelay.tables.values.dicts import to_dicts
from etlrelay.tables.values.equality import key_values
from etlrelay.tables.values.frames import arrow_table
from etlrelay.tables.values.gaps import with_gaps
from etlrelay.tables.values.types import SchemaLike, optional_schema, require_columns

_SHOWN_ROWS = 10
_SHOWN_CHARACTERS = 40
_NOT_A_ROW = (
    "a Batch holds many rows, and this treats it as one. Wrap your function in rows(...) to get "
    "each row as a dict, or use batch.column(name) or batch.rows(). Before a step for items, such "
    "as Scan or Filter, put ToRows()."
)


class TableLike(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Batch:
    """An immutable wrapper over an Arrow table, or over anything that exports one.

    From pandas, an unnamed integer index is left out, and any other index becomes a column. Periods
    and intervals become text, such as `2024-01`.

    >>> Batch.from_rows([{"a": 1}, {"a": 2, "z": "x"}])
    Batch: 2 rows
    a      z
    int64  string
    1      None
    2      'x'
    """

    __slots__ = ("_table",)
    _table: pa.Table

    def __init__(self, table: TableLike) -> None:
        held = table.table if isinstance(table, Batch) else arrow_table(table)
        object.__setattr__(self, "_table", held)

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]], schema: SchemaLike | None = None) -> Self:
        """A batch with a column for every key of any row, or with the columns of `schema`.

        A key that some rows lack is null. Before an upsert, that is an error unless there is a
        `schema`.
        """
        given = list(map(detached, rows))
        table = to_table(given, optional_schema(schema))
        sparse = [row for row in given if len(row) < table.num_columns] if schema is None else []
        gaps = (name for name in table.column_names if any(name not in row for row in sparse))
        return cls(with_gaps(table, gaps))

    @property
    def table(self) -> pa.Table:
        return self._table

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def column(self, name: str) -> pa.ChunkedArray:
        require_columns([name], self._table.column_names)
        return self._table.column(name)

    def rows(self) -> list[dict[str, Any]]:
        """The rows, as new dicts.

        Timestamps and durations with nanoseconds need pandas. Such times of day are refused.
        """
        return to_dicts(self._table.column_names, list(map(to_python, self._table.columns)))

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Batch):
            return NotImplemented
        ours, theirs = self.schema, other.schema
        return (ours.names, ours.types) == (theirs.names, theirs.types) and all(
            a.equals(b) or key_values(a) == key_values(b)
            for a, b in zip(self._table.columns, other._table.columns, strict=True)
        )

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow pickles a slice with all of its parent; its stream format holds only the slice.
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, self.schema) as writer:
            writer.write_table(self._table)
        return _unpickle, (type(self), buffer.getvalue())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Batch cannot be changed; make a new one with Batch(table)")

    def _not_a_row(self, *_: object) -> NoReturn:
        raise TypeError(_NOT_A_ROW)

    __getitem__ = __setitem__ = __delitem__ = __contains__ = __iter__ = __or__ = _not_a_row
    get = items = keys = values = pop = update = setdefault = copy = _not_a_row

    def _grid(self) -> list[list[str]]:
        shown = self._table.slice(0, _SHOWN_ROWS)
        body = zip(*(map(_cell, column) for column in shown.columns), strict=True)
        more = [["..."] * shown.num_columns] if len(self) > _SHOWN_ROWS else []
        return [shown.column_names, list(map(str, shown.schema.types)), *map(list, body), *more]

    def _title(self) -> str:
        return f"Batch: {len(self):,} row{'' if len(self) == 1 else 's'}"

    def __repr__(self) -> str:
        grid = self._grid()
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
        return "\n".join([self._title(), *filter(None, lines)])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        grid = self._grid()
        head = "".join(line(row, "th") for row in grid[:2])
        body = "".join(line(row, "td") for row in grid[2:])
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{self._title()}</caption>'
            f"<thead>{head}</thead><tbody>{body}</tbody></table>"
        )


class UnknownRows(Batch):
    """No rows, from a row function that gave none, so that its columns are only a guess."""

    __slots__ = ()


def as_batch(item: Any) -> Batch:
    return item if isinstance(item, Batch) else Batch(item)


def name_the_row(error: Exception, table: pa.Table, index: int, used: Container[str]) -> None:
    """Say in the note on `error` which row failed, showing only the columns that were `used`."""
    names = [name for name in table.column_names if name in used]
    rows = Batch(table.select(names).slice(index, 1)).rows()
    pinpoint(error, f"on the row {describe(rows[0])}" if rows else f"on its row {index} (from 0)")


def _unpickle(kind: type[Batch], buffer: pa.Buffer) -> Batch:
    return kind(pa.ipc.open_stream(buffer).read_all())


def _cell(scalar: pa.Scalar) -> str:
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # finer or later than Python's own times
        value = scalar.value
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
