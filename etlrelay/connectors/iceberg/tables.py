"""`IcebergSource` and `IcebergSink`, for tables in a catalog."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow

from etlrelay.connectors.iceberg.append import Append, recover
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.extension import RecoverableSink, RunSource
from etlrelay.core.run import Run
from etlrelay.formats.spool import Spool
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.widening import TableItem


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
            for batch in reader.to_record_batches([task]):
                yield Batch(pa.table(batch).cast(schema))
        if batch is None:
            yield Batch(schema.empty_table())


class IcebergSink(_InCatalog, RecoverableSink[TableItem]):
    """Appends a run to `table` as one snapshot, creating the table or new columns as needed.

    `catalog` is a pyiceberg catalog, or the name of a configured one.
    """

    def traits(self) -> Traits:
        return Traits(any_thread=True)

    def begin(self, run: Run, /) -> Append:
        catalog, spool = self._connect(), Spool()
        run.cleanup(spool.close)
        run.claim((IcebergSink, catalog.name, Catalog.identifier_to_tuple(self._table)), repr(self))
        return Append(catalog, self._table, spool, run)

    def recover(self, handle: Any, /) -> None:
        if handle is not None:
            recover(self._connect(), self._table, handle)
