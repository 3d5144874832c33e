"""A table source's `head`, `to_batch` and `to_reader`."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import pyarrow as pa

from etlrelay.core.contracts import Wanted
from etlrelay.core.errors import require_count
from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import BaseSource
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.types import spell
from etlrelay.tables.values.widening import gather, widening


def head(source: BaseSource[Any], n: int) -> Batch:
    require_count("n", n, 0)
    taken, rows = [], 0
    with Run() as run:
        for item in run.open(source.__plan__(), Wanted(rows=max(n, 1))):
            taken.append(snapshot(item))
            if (rows := rows + rows_in(item)) >= max(n, 1):
                break
        run.discard()
    return Batch(gather(taken).slice(0, min(n, rows)))


def to_batch(source: BaseSource[Any]) -> Batch:
    with source.open() as items:
        return Batch(gather(items))


def to_reader(source: BaseSource[Any]) -> pa.RecordBatchReader:
    tables = _tables_of(source)
    first = next(tables, pa.table({}))
    # Whether a later batch has a null is not known yet.
    schema = pa.schema([field.with_nullable(True) for field in first.schema])

    def batches() -> Iterator[pa.RecordBatch]:
        with closing(tables):
            for table in chain([first], tables):
                _require_same_types(schema, table.schema)
                yield from conform(table, schema).to_batches()

    return pa.RecordBatchReader.from_batches(schema, batches())


def _tables_of(source: BaseSource[Any]) -> Generator[pa.Table, None, None]:
    with source.open() as items:
        yield from widening(items)


def _require_same_types(first: pa.Schema, later: pa.Schema) -> None:
    types = dict(zip(first.names, first.types, strict=True))
    for field in later:
        if field.name not in types:
            raise ValueError(
                f"column {field.name!r} first appears after the reader's schema was given out. "
                "Name it in the reader's types=, and Cast it if need be, or use to_batch()."
            )
        if field.type != types[field.name]:
            raise ValueError(
                f"column {field.name!r} widened from {spell(types[field.name])} to "
                f"{spell(field.type)}, but a reader has one schema. Put "
                f"Cast({{{field.name!r}: ...}}) with the wider type first, or use to_batch()."
            )
