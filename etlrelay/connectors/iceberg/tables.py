"""`IcebergSource` and `IcebergSink`, for tables in a catalog."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.table import FileScanTask, Table

from etlrelay import Batch
from etlrelay.connectors.iceberg.append import Append, address, is_for, recover, staging_for
from etlrelay.connectors.iceberg.values import loses_a_null, may_lose_a_null
from etlrelay.ext import (
    RecoverableSink,
    Run,
    RunSource,
    StagingSink,
    TableItem,
    Traits,
    Wanted,
    conform,
)

_FIELD_ID = b"PARQUET:field_id"


class _InCatalog:
    def __init__(self, catalog: Catalog | str, table: str | tuple[str, ...]) -> None:
        self._catalog, self._table = catalog, table

    def __repr__(self) -> str:
        name = self._catalog if isinstance(self._catalog, str) else self._catalog.name
        return f"{type(self).__name__}({name!r}, {self._table!r})"

    def _connect(self) -> Catalog:
        return load_catalog(self._catalog) if isinstance(self._catalog, str) else self._catalog


class IcebergSource(_InCatalog, RunSource[Batch]):
    """The current snapshot of `table`, oldest commit first, one data file at a time.

    `catalog` is a pyiceberg catalog, or the name of a configured one.

    A null list or map of objects is an error in a data file that has deleted rows.
    """

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Batch]:
        table = self._connect().load_table(self._table)
        scan, snapshot = table.scan(), table.current_snapshot()
        entries = (
            entry
            for manifest in (snapshot.manifests(table.io) if snapshot else ())
            for entry in manifest.fetch_manifest_entry(table.io)
        )
        age = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries}
        # One task at a time, because pyiceberg's own reader starts on every file at once.
        reader = ArrowScan(table.metadata, table.io, scan.projection(), scan.row_filter)
        schema, batch = schema_to_pyarrow(scan.projection(), include_field_ids=False), None
        for task in sorted(scan.plan_files(), key=lambda task: age[task.file.file_path]):
            exact, start = _with_their_nulls(table, task, schema), 0
            for batch in reader.to_record_batches([task]):
                rows = pa.table(batch).cast(schema)
                for at, column in exact.items():
                    rows = rows.set_column(at, schema.field(at), column.slice(start, len(rows)))
                start += len(rows)
                yield Batch(rows)
        if batch is None:
            yield Batch(schema.empty_table())


def _with_their_nulls(table: Table, task: FileScanTask, schema: pa.Schema) -> dict[int, Any]:
    """The columns that pyiceberg would misread, by their place, straight from the data file."""
    ids = [str(field.field_id).encode() for field in table.schema().fields]
    doubtful = {ids[at]: at for at, field in enumerate(schema) if may_lose_a_null(field.type)}
    if not doubtful:
        return {}
    found = {}
    with table.io.new_input(task.file.file_path).open() as stream:
        file = pq.ParquetFile(stream)
        for stored in file.schema_arrow:
            by_name = ids[schema.names.index(stored.name)] if stored.name in schema.names else b""
            if (at := doubtful.get((stored.metadata or {}).get(_FIELD_ID, by_name))) is None:
                continue
            column, field = file.read([stored.name])[stored.name], schema.field(at)
            if not any(map(loses_a_null, column.chunks)):
                continue
            if task.delete_files:
                raise ValueError(
                    f"column {field.name!r} has a null list or map of objects, which pyiceberg "
                    "reads as an empty one in a file with deleted rows. Compact the table first."
                )
            found[at] = conform(pa.table({field.name: column}), pa.schema([field]))[0]
    return found


class IcebergSink(_InCatalog, RecoverableSink[TableItem], StagingSink[TableItem]):
    """Appends a run to `table` as one snapshot, creating the table or new columns as needed.

    `catalog` is a pyiceberg catalog, or the name of a configured one.

    Rows wait in the temporary folder until the source ends. It refuses what Iceberg has no type
    for: durations, objects with no keys, decimals of over 38 digits and nanoseconds. It also
    refuses a null list or map of objects, which pyiceberg would store as empty, and NaN or -0.0 as
    a partition key, for which pyiceberg would lose or double rows.
    """

    def traits(self) -> Traits:
        return Traits(any_thread=True)

    def begin(self, run: Run, /) -> Append:
        catalog, name = self._connect(), Catalog.identifier_to_tuple(self._table)
        # A table that exists may be reached through catalogs of several names.
        exists = catalog.table_exists(name)
        table = catalog.load_table(name).metadata.table_uuid if exists else address(catalog, name)
        run.claim((IcebergSink, str(table)), repr(self))
        return Append(catalog, self._table, run)

    def staging(self, run: Run, /) -> tuple[str, Any, Any]:
        return *staging_for(self._connect(), self._table), None

    def can_recover(self, handle: Any, /) -> bool | None:
        # A handle of 0.2.0 does not name its table.
        return is_for(self._connect(), self._table, handle) if "table" in handle else None

    def recover(self, handle: Any, /) -> None:
        if handle is not None:
            recover(self._connect(), self._table, handle)
