"""Appending rows to a table in a catalog: as one snapshot, and under a checkpoint only once."""

import os
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Transaction

from etlrelay.connectors.iceberg.snapshots import files_added_by, sync_local
from etlrelay.connectors.iceberg.values import is_text, require_kept, storable
from etlrelay.ext import (
    Run,
    SegmentId,
    Spool,
    TableItem,
    as_tables,
    conform,
    row_groups,
    without_secrets,
)

Name = str | tuple[str, ...]

# pyiceberg holds a whole data file in memory, both to write it and to read it.
_NEW_TABLE = {"write.target-file-size-bytes": str(64 << 20)}
# A property of the table, which unlike a snapshot never expires: a checkpoint's latest segment.
_TOKEN = "etlrelay.checkpoint.v1.{}"


class Append:
    """Rows wait on disk until the schema has stopped widening."""

    def __init__(self, catalog: Catalog, table: Name, run: Run) -> None:
        self._catalog, self._table, self._segment = catalog, table, run.segment
        folder = run.segment_folder()
        self._saved = folder and str(folder / f"{uuid4().hex}.arrows")
        self._spool = Spool(self._saved)
        run.cleanup(self._spool.close)
        self._transaction: Transaction | None = None
        self._unpublished: list[str] = []

    def write(self, items: Iterable[TableItem], /) -> None:
        self._spool.extend(as_tables(items))

    def prepare(self) -> dict[str, Any] | None:
        spool, segment = self._spool, self._segment
        if not spool.schema:
            if spool.rows:
                raise ValueError("rows with no columns could not be read back. Keep at least one.")
            return None
        is_new = not self._catalog.table_exists(self._table)
        self._transaction = transaction = _begin(self._catalog, self._table, spool.schema)
        if segment is not None and _has_token(transaction.table_metadata.properties, segment):
            raise ValueError(
                f"the table has segment {segment} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )
        self._unpublished = _append(transaction, spool)
        if segment is None or self._saved is None or not spool.rows:
            return None
        _set_token(transaction, segment)
        uuid = str(transaction.table_metadata.table_uuid)
        return {
            "segment": [segment.checkpoint, segment.number],
            "table": address(self._catalog, self._table) if is_new else uuid,
            "rows": self._saved,
            "count": spool.rows,
        }

    def commit(self) -> None:
        self._unpublished = []  # a commit that raises may still have taken effect
        if self._transaction is not None:
            self._transaction.commit_transaction()

    def abort(self) -> None:
        if self._transaction is not None:
            for path in self._unpublished:
                _io_of(self._transaction).delete(path)


def address(catalog: Catalog, table: Name) -> list[str]:
    """What stands for a table that is yet to be created, and so has no id."""
    where = (str(catalog.properties.get(key, "")) for key in ("uri", "warehouse"))
    return [catalog.name, *map(without_secrets, where), *Catalog.identifier_to_tuple(table)]


def is_for(catalog: Catalog, table: Name, handle: dict[str, Any]) -> bool:
    """True if `handle` was prepared for this very table."""
    if isinstance(handle["table"], list):
        return handle["table"] == address(catalog, table)
    if not catalog.table_exists(table):
        return False
    return bool(handle["table"] == str(catalog.load_table(table).metadata.table_uuid))


def recover(catalog: Catalog, table: Name, handle: dict[str, Any]) -> None:
    segment = handle["segment"]
    # 0.2.0 saved it as text.
    checkpoint, number = segment.rsplit("-", 1) if isinstance(segment, str) else segment
    segment = SegmentId(checkpoint, int(number))
    properties = catalog.load_table(table).properties if catalog.table_exists(table) else {}
    if _has_token(properties, segment):
        return
    if not os.path.exists(saved := handle["rows"]):
        raise FileNotFoundError(
            f"the rows that the checkpoint prepared are missing. Restore {saved}, or empty the "
            "table and delete the checkpoint to start over."
        )
    with Spool.reopen(saved, rows=handle.get("count")) as spool:
        transaction = _begin(catalog, table, spool.schema)
        _append(transaction, spool)
    _set_token(transaction, segment)
    transaction.commit_transaction()


def _has_token(properties: Mapping[str, str], segment: SegmentId) -> bool:
    return int(properties.get(_TOKEN.format(segment.checkpoint), 0)) >= segment.number


def _set_token(transaction: Transaction, segment: SegmentId) -> None:
    transaction.set_properties({_TOKEN.format(segment.checkpoint): str(segment.number)})


def _io_of(transaction: Transaction) -> FileIO:
    return transaction._table.io  # a table that is yet to be created cannot be asked otherwise


def _append(transaction: Transaction, spool: Spool) -> list[str]:
    """Write the rows, if there are any, and give the files that this made."""
    if not spool.rows:
        return []
    metadata = transaction.table_metadata
    schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
    # Once through beforehand: inside pyiceberg's reader an error would lose its type.
    for table in spool:
        require_kept(conform(table, schema), metadata)
    groups = row_groups(conform(table, schema) for table in spool)
    batches = (batch for table in groups for batch in table.to_batches())
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    transaction.append(reader if metadata.spec().is_unpartitioned() else reader.read_all())
    snapshot = transaction.table_metadata.current_snapshot()
    files = list(files_added_by(snapshot, _io_of(transaction))) if snapshot else []
    sync_local(files)
    return files


def _begin(catalog: Catalog, table: Name, incoming: pa.Schema) -> Transaction:
    wanted = pa.schema([(field.name, storable(field.name, field.type)) for field in incoming])
    if not catalog.table_exists(table):
        catalog.create_namespace_if_not_exists(Catalog.namespace_from(table))
        return catalog.create_table_transaction(table, wanted, properties=_NEW_TABLE)
    transaction = catalog.load_table(table).transaction()
    stored = schema_to_pyarrow(transaction.table_metadata.schema())
    present = dict(zip(stored.names, stored.types, strict=True))
    for field in wanted:
        has_values = incoming.field(field.name).type != pa.null()
        if has_values and is_text(present.get(field.name, field.type)) != is_text(field.type):
            raise ValueError(
                f"column {field.name!r} is {present[field.name]} in the table, and "
                f"{field.type} here. Cast it, if that is what you mean."
            )
    if added := [field for field in wanted if field.name not in present]:
        with transaction.update_schema() as update:
            update.union_by_name(pa.schema(added))
    return transaction
