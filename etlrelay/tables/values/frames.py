"""Data frames and other libraries' tables as Arrow tables, with their values intact."""

import sys
from collections import deque
from typing import Any

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.core.kinds import has_method
from etlrelay.tables.values.cast import whole
from etlrelay.tables.values.convert import to_column
from etlrelay.tables.values.types import is_list, plain

# The latest that need no change. Each step of a chain gives the same schema batch after batch.
_plain_schemas: deque[pa.Schema] = deque(maxlen=16)


def arrow_table(value: Any) -> pa.Table:
    if isinstance(value, pa.Table):
        table = value
    elif has_method(value, "__arrow_c_stream__"):
        exported = pa.RecordBatchReader.from_stream(_without_objects(value)).read_all()
        table = _without_pandas_residue(exported)
    else:
        raise TypeError(
            f"expected a Batch, an Arrow table or a data frame, not {describe(value)}. "
            "Use ToBatches(size) on a stream of dicts, or Batch.from_rows(rows) on a list of them."
        )
    if any(map(table.schema.equals, tuple(_plain_schemas))):
        return table
    for name in duplicates_everseen(table.column_names):
        raise ValueError(f"two columns are named {name!r}; rename one")
    if "_view" in str(table.schema.types):
        fields = [field.with_type(_without_views(field.type)) for field in table.schema]
        table = table.cast(pa.schema(fields, table.schema.metadata))
    if any(map(_is_label, table.schema.types)):
        columns = [_as_labels(c) if _is_label(c.type) else c for c in table.columns]
        table = pa.table(columns, table.column_names, metadata=table.schema.metadata)
    _plain_schemas.appendleft(table.schema)
    return table


def _is_frame_of(library: str, value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), "DataFrame", ()))


def _without_objects(frame: Any) -> Any:
    """Arrow would force Python objects into the type of the first, or take their addresses."""
    if _is_frame_of("polars", frame):
        for name in (name for name, kind in frame.schema.items() if kind.is_object()):
            raise TypeError(f"column {name!r} holds Python objects; give it a Polars type first")
    if not _is_frame_of("pandas", frame):
        return frame
    frame = frame.copy(deep=False)
    for position, (_, column) in enumerate(list(frame.items())):
        if column.dtype == "object":
            frame.isetitem(position, _typed(column))
    levels = list(map(frame.index.get_level_values, range(frame.index.nlevels)))
    if any(level.dtype == "object" for level in levels):
        typed = [_typed(level) if level.dtype == "object" else level for level in levels]
        frame.index = sys.modules["pandas"].MultiIndex.from_arrays(typed, names=frame.index.names)
    return frame


def _typed(objects: Any) -> Any:
    values = objects.to_numpy(object, na_value=None).tolist()
    return sys.modules["pandas"].arrays.ArrowExtensionArray(to_column(values, str(objects.name)))


def _is_label(kind: pa.DataType) -> bool:
    return getattr(plain(kind), "extension_name", None) in ("pandas.period", "pandas.interval")


def _as_labels(column: pa.ChunkedArray) -> pa.Array:
    """pandas' periods and intervals as text, where Arrow would have 648 for January 2024."""
    array = whole(column)
    values = array.dictionary_decode() if is_.is_dictionary(array.type) else array
    labels = map(str, values.type.to_pandas_dtype().__from_arrow__(values.drop_null()))
    present = values.is_valid().to_pylist()
    return pa.array([next(labels) if valid else None for valid in present], pa.string())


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
