"""`Batch`: some rows of a table."""

import html
from collections.abc import Iterable, Iterator, Mapping
from operator import length_hint
from typing import Any, NoReturn, Protocol, Self

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core._describe import describe
from etlrelay.core._errors import pinpoint
from etlrelay.core._kinds import has_method
from etlrelay.tables._detach import detached
from etlrelay.tables._dicts import to_dicts
from etlrelay.tables._equality import comparable_values
from etlrelay.tables._types import SchemaLike, is_list, optional_schema, require_columns
from etlrelay.tables._values import to_python, to_table

_SHOWN_ROWS = 10
_SHOWN_CHARACTERS = 40
_NOT_A_ROW = (
    "a Batch holds many rows, and this treats it as one. Wrap your function in rows(...) to get "
    "each row as a dict, or use batch.column(name) or batch.rows()."
)


class TableLike(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Batch:
    """An immutable wrapper over an Arrow table, or over anything that exports one.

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
        object.__setattr__(self, "_table", _arrow_table(table))

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]], schema: SchemaLike | None = None) -> Self:
        """A batch with a column for every key of any row, or with the columns of `schema`."""
        return cls(to_table(list(map(detached, rows)), optional_schema(schema)))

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
        """The rows, as new dicts."""
        return to_dicts(self._table.column_names, list(map(to_python, self._table.columns)))

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Batch):
            return NotImplemented
        ours, theirs = self.schema, other.schema
        return (ours.names, ours.types) == (theirs.names, theirs.types) and all(
            a.equals(b) or comparable_values(a) == comparable_values(b)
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


def name_the_row(error: Exception, table: pa.Table, unseen: Iterator[Any]) -> None:
    """Put in the note on `error` the row of `table` that was last taken from `unseen`."""
    [row] = Batch(table.slice(len(table) - length_hint(unseen) - 1, 1)).rows()
    pinpoint(error, f"on the row {describe(row)}")


def _unpickle(kind: type[Batch], buffer: pa.Buffer) -> Batch:
    return kind(pa.ipc.open_stream(buffer).read_all())


def _cell(scalar: pa.Scalar) -> str:
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # finer or later than Python's own times
        value = scalar.value
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


def _arrow_table(value: Any) -> pa.Table:
    if isinstance(value, Batch):
        return value.table
    if isinstance(value, pa.Table):
        table = value
    elif has_method(value, "__arrow_c_stream__"):
        table = _without_pandas_residue(pa.RecordBatchReader.from_stream(value).read_all())
    else:
        raise TypeError(
            f"expected a Batch, an Arrow table or a data frame, not {describe(value)}. "
            "Use ToBatches(size) on a stream of dicts, or Batch.from_rows(rows) on a list of them."
        )
    for name in duplicates_everseen(table.column_names):
        raise ValueError(f"two columns are named {name!r}; rename one")
    if "_view" in str(table.schema.types):
        fields = [field.with_type(_without_views(field.type)) for field in table.schema]
        table = table.cast(pa.schema(fields, table.schema.metadata))
    return table


def with_range_index(table: pa.Table, offset: int = 0) -> pa.Table:
    """With a column for a named pandas index of evenly spaced integers, which has only metadata."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])[offset:][: len(table)]
            if len(values) == len(table):
                table = table.append_column(str(index["name"]), pa.array(values, pa.int64()))
    return table


def _without_pandas_residue(table: pa.Table) -> pa.Table:
    """Without the row numbers of a filtered frame, and metadata that steps would outdate."""
    if table.schema.pandas_metadata is None:
        return table
    table = with_range_index(table)
    row_numbers = [
        field.name
        for field in table.schema
        if field.name == "__index_level_0__" and is_.is_integer(field.type)
    ]
    return table.drop_columns(row_numbers).replace_schema_metadata()


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Polars exports text as views, which many of Arrow's kernels cannot take."""
    if is_.is_string_view(kind):
        return pa.large_string()
    if is_.is_binary_view(kind):
        return pa.large_binary()
    if "_view" not in str(kind):
        return kind
    if is_.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if is_.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    return pa.large_list(_without_views(kind.value_type)) if is_list(kind) else kind
