"""Gaps: the nulls that `Batch.from_rows` made for absent keys, when it could not know the sink.

The names of their columns are in the schema's metadata, which slices and filters keep.
"""

import json
from collections.abc import Iterable

import pyarrow as pa
from toolz import dissoc

_KEY = b"etlrelay.gaps"


def gaps_in(table: pa.Table) -> list[str]:
    """The columns that had gaps, and still have nulls."""
    if not (noted := (table.schema.metadata or {}).get(_KEY)):
        return []
    names = set(json.loads(noted))
    return [name for name in table.column_names if name in names and table[name].null_count]


def with_gaps(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """`table`, with gaps in just these columns."""
    metadata = table.schema.metadata or {}
    if names := list(names):
        return table.replace_schema_metadata({**metadata, _KEY: json.dumps(names)})
    if _KEY in metadata:
        return table.replace_schema_metadata(dissoc(metadata, _KEY) or None)
    return table
