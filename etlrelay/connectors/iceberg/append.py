"""Appending rows to a table in a catalog: as one snapshot, and under a checkpoint only once."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyarrow import types as is_
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Transaction

from etlrelay.connectors.iceberg.snapshots import files_added_by, sync_local
from etlrelay.core.run import Run
from etlrelay.formats.spool import Spool, row_groups
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.types import is_list, is_text, plain, spell
from etlrelay.tables.values.widening import TableItem, widening

Name = str | tuple[str, ...]

# pyiceberg holds a whole data file in memory, both to write it and to read it.
_NEW_TABLE = {"write.target-file-size-bytes": str(64 << 20)}
# A property of the table, which unlike a snapshot never expires: a checkpoint's latest segment.
_TOKEN = "etlrelay.checkpoint.v1.{}"


class Append:
    """Rows wait on disk until the schema has stopped widening."""

    def __init__(self, catalog: Catalog, table: Name, spool: Spool, run: Run) -> None:
        self._catalog, self._table, self._spool, self._run = catalog, table, spool, run
        self._transaction: Transaction | None = None
        self._unpublished: list[str] = []

    def write(self, items: Iterable[TableItem], /) -> None:
        self._spool.extend(widening(items, guesses=False))

    def prepare(self) -> dict[str, str] | None:
        spool = self._spool
        if not spool.schema:
            return None
        self._transaction = transaction = _begin(self._catalog, self._table, spool.schema)
        segment, folder = self._run.segment, self._run.segment_folder()
        if segment is not None and _has_token(transaction.table_metadata.properties, segment):
            raise ValueError(
                f"the table has segment {segment} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )
        self._unpublished = _append(transaction, lambda: spool)
        if segment is None or folder is None or not self._unpublished:
            return None
        copy = str(folder / f"{uuid4().hex}.arrows")
        with pa.ipc.new_stream(copy, spool.schema) as writer:
            for table in spool:
                writer.write_table(table)
        _set_token(transaction, segment)
        return {"segment": segment, "rows": copy}

    def commit(self) -> None:
        self._unpublished = []  # a commit that raises may still have taken effect
        if self._transaction is not None:
            self._transaction.commit_transaction()

    def abort(self) -> None:
        if self._transaction is not None:
            for path in self._unpublished:
                _io_of(self._transaction).delete(path)


def recover(catalog: Catalog, table: Name, handle: dict[str, Any]) -> None:
    properties = catalog.load_table(table).properties if catalog.table_exists(table) else {}
    if _has_token(properties, handle["segment"]):
        return
    if not os.path.exists(copy := handle["rows"]):
        raise FileNotFoundError(
            f"the rows that the checkpoint prepared are missing. Restore {copy}, or empty the "
            "table and delete the checkpoint to start over."
        )

    def tables() -> Iterable[pa.Table]:
        with pa.OSFile(copy) as file:
            yield from map(pa.table, pa.ipc.open_stream(file))

    with pa.OSFile(copy) as file:
        transaction = _begin(catalog, table, pa.ipc.open_stream(file).schema)
    _append(transaction, tables)
    _set_token(transaction, handle["segment"])
    transaction.commit_transaction()


def _has_token(properties: Mapping[str, str], segment: str) -> bool:
    checkpoint, _, number = segment.rpartition("-")
    return int(properties.get(_TOKEN.format(checkpoint), 0)) >= int(number)


def _set_token(transaction: Transaction, segment: str) -> None:
    checkpoint, _, number = segment.rpartition("-")
    transaction.set_properties({_TOKEN.format(checkpoint): number})


def _io_of(transaction: Transaction) -> FileIO:
    return transaction._table.io  # a table that is yet to be created cannot be asked otherwise


def _append(transaction: Transaction, tables: Callable[[], Iterable[pa.Table]]) -> list[str]:
    """Write the rows, if there are any, and give the files that this made."""
    metadata = transaction.table_metadata
    schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
    # Once through beforehand: inside pyiceberg's reader an error would lose its type.
    if not sum(len(conform(table, schema)) for table in tables()):
        return []
    groups = row_groups(conform(table, schema) for table in tables())
    batches = (batch for table in groups for batch in table.to_batches())
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    transaction.append(reader if metadata.spec().is_unpartitioned() else reader.read_all())
    snapshot = transaction.table_metadata.current_snapshot()
    files = list(files_added_by(snapshot, _io_of(transaction))) if snapshot else []
    sync_local(files)
    return files


def _begin(catalog: Catalog, table: Name, incoming: pa.Schema) -> Transaction:
    storable = pa.schema([(field.name, _storable(field.type)) for field in incoming])
    if not catalog.table_exists(table):
        catalog.create_namespace_if_not_exists(Catalog.namespace_from(table))
        return catalog.create_table_transaction(table, storable, properties=_NEW_TABLE)
    transaction = catalog.load_table(table).transaction()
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
