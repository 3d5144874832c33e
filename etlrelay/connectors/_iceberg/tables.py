"""`IcebergSource` and `IcebergSink`, for tables in a catalog."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyarrow import types as is_
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.table import Transaction

from etlrelay.core import _contracts as contracts
from etlrelay.core._contracts import Traits
from etlrelay.core._errors import blame
from etlrelay.core._extension import RunSource, TransactionalSink
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted
from etlrelay.formats._spool import Spool, row_groups
from etlrelay.tables._values.batch import Batch
from etlrelay.tables._values.cast import conform
from etlrelay.tables._values.types import is_list, is_text, plain, spell
from etlrelay.tables._values.widening import TableItem, widening

# pyiceberg holds a whole data file in memory, both to write it and to read it.
_NEW_TABLE = {"write.target-file-size-bytes": str(64 << 20)}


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


class IcebergSink(_InCatalog, TransactionalSink[TableItem]):
    """Appends a run to `table` as one snapshot, creating the table or new columns as needed.

    `catalog` is a pyiceberg catalog, or the name of a configured one.
    """

    def traits(self) -> Traits:
        return Traits(any_thread=True)

    def begin(self, run: Run, /) -> "_Append":
        catalog, spool = self._connect(), Spool()
        run.cleanup(spool.close)
        run.claim((IcebergSink, catalog.name, Catalog.identifier_to_tuple(self._table)), repr(self))
        return _Append(spool, partial(self._load, catalog))

    def _load(self, catalog: Catalog, spool: Spool) -> Transaction:
        try:
            transaction = self._begin(catalog, spool.schema)
            metadata = transaction.table_metadata
            schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
            # Once through beforehand: inside pyiceberg's reader an error would lose its type.
            if sum(len(conform(table, schema)) for table in spool):
                tables = row_groups(conform(table, schema) for table in spool)
                batches = (batch for table in tables for batch in table.to_batches())
                reader = pa.RecordBatchReader.from_batches(schema, batches)
                transaction.append(
                    reader if metadata.spec().is_unpartitioned() else reader.read_all()
                )
        except Exception as error:
            blame(error, repr(self), "while loading the rows")
            raise
        return transaction

    def _begin(self, catalog: Catalog, incoming: pa.Schema) -> Transaction:
        storable = pa.schema([(field.name, _storable(field.type)) for field in incoming])
        if not catalog.table_exists(self._table):
            catalog.create_namespace_if_not_exists(Catalog.namespace_from(self._table))
            return catalog.create_table_transaction(self._table, storable, properties=_NEW_TABLE)
        transaction = catalog.load_table(self._table).transaction()
        stored = schema_to_pyarrow(transaction.table_metadata.schema())
        present = dict(zip(stored.names, stored.types, strict=True))
        for field in storable:
            has_values = incoming.field(field.name).type != pa.null()
            if has_values and is_text(present.get(field.name, field.type)) != is_text(field.type):
                raise ValueError(
                    f"column {field.name!r} is {spell(present[field.name])} in the table, and "
                    f"{spell(field.type)} here. Cast it, if that is what you mean."
                )
        if added := [field for field in storable if field.name not in present]:
            with transaction.update_schema() as update:
                update.union_by_name(pa.schema(added))
        return transaction


class _Append(contracts.Transaction[TableItem]):
    def __init__(self, spool: Spool, load: Callable[[Spool], Transaction]) -> None:
        self._spool, self._load = spool, load
        self._loaded: Transaction | None = None

    def write(self, items: Iterable[TableItem], /) -> None:
        self._spool.extend(widening(items, guesses=False))

    def prepare(self) -> None:
        if self._spool.schema:
            self._loaded = self._load(self._spool)

    def commit(self) -> None:
        if self._loaded is not None:
            self._loaded.commit_transaction()


def _storable(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Iceberg has. Each value is checked against it when it is written."""
    kind = plain(kind)
    if is_.is_null(kind) or kind == pa.json_():
        return pa.string()
    if is_.is_unsigned_integer(kind):
        return pa.int64()
    if is_.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if is_.is_time(kind):
        return pa.time64("us")
    if is_.is_struct(kind):
        return pa.struct({field.name: _storable(field.type) for field in kind})
    if is_.is_map(kind):
        return pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    return pa.list_(_storable(kind.value_type)) if is_list(kind) else kind
