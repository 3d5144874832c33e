"""Appending rows to a table in a catalog: as one snapshot, and under a checkpoint only once."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

import pyarrow as pa
from more_itertools import consume
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.schema import index_by_name
from pyiceberg.table import Transaction
from pyiceberg.table.metadata import TableMetadata

from etlrelay.connectors.iceberg.snapshots import files_added_by, sync_local
from etlrelay.connectors.iceberg.staged import (
    add_files,
    data_folder,
    files_of,
    save_files,
    saved_files,
    write_rows,
)
from etlrelay.connectors.iceberg.values import is_text, storable
from etlrelay.ext import (
    Run,
    SegmentId,
    Spool,
    Staged,
    TableItem,
    as_tables,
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
        self._staged: Staged | None = None

    def write(self, items: Iterable[TableItem], /) -> None:
        self._spool.extend(as_tables(items))

    def write_staged(self, staged: Staged, /) -> None:
        consume(staged.schemas())
        self._staged = staged if staged.rows and staged.schema else None
        self._spool.extend(
            [pa.schema(staged.schema).empty_table()] if self._staged else staged.tables()
        )

    def _append_to(self, transaction: Transaction) -> dict[str, Any] | None:
        """Gives what a handle needs to append the same rows, if there are any."""
        spool, staged, metadata = self._spool, self._staged, transaction.table_metadata
        if staged is not None and not (data_folder(metadata) or "").endswith(staged.folder):
            spool.extend(staged.tables())  # the catalog has chosen another place this time
            staged = None
        if staged is None:
            self._unpublished = _append(transaction, spool)
            return {} if spool.rows else None
        add_files(transaction, files := files_of(staged, metadata, self._unpublished))
        self._unpublished = _synced(transaction)
        if self._saved is None:
            return None
        save_files(path := f"{self._saved}.avro", metadata, files)
        return {"files": path, "layout": _layout_of(metadata)}

    def prepare(self) -> dict[str, Any] | None:
        spool, segment = self._spool, self._segment
        if not spool.schema:
            if spool.rows:
                raise ValueError("rows with no columns could not be read back. Keep at least one.")
            return None
        if not (spool.rows or self._staged) and pa.null() in spool.schema.types:
            return None  # a header alone must not make its columns text
        is_new = not self._catalog.table_exists(self._table)
        self._transaction = transaction = _begin(self._catalog, self._table, spool.schema)
        if segment is not None and _has_token(transaction.table_metadata.properties, segment):
            raise ValueError(
                f"the table has segment {segment} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )
        more = self._append_to(transaction)
        if segment is None or self._saved is None or more is None:
            return None
        _set_token(transaction, segment)
        uuid = str(transaction.table_metadata.table_uuid)
        return {
            "segment": [segment.checkpoint, segment.number],
            "table": address(self._catalog, self._table) if is_new else uuid,
            "rows": self._saved,
            "count": spool.rows,
            **more,
        }

    def commit(self) -> None:
        self._unpublished = []  # a commit that raises may still have taken effect
        if self._transaction is not None:
            self._transaction.commit_transaction()

    def abort(self) -> None:
        if self._transaction is not None:
            for path in self._unpublished:
                with suppress(FileNotFoundError):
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
    if "files" in handle:
        _add_saved(transaction, handle)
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
    write_rows(transaction, spool)
    return _synced(transaction)


def _synced(transaction: Transaction) -> list[str]:
    snapshot = transaction.table_metadata.current_snapshot()
    files = list(files_added_by(snapshot, _io_of(transaction))) if snapshot else []
    sync_local(files)
    return files


def staging_for(catalog: Catalog, table: Name) -> tuple[str, Any]:
    """The folder of the table's data files, as it is or will be, and its filesystem."""
    transaction = _begin(catalog, table, pa.schema([]))
    metadata, io = transaction.table_metadata, PyArrowFileIO(_io_of(transaction).properties)
    scheme, host, path = io.parse_location(
        data_folder(metadata) or metadata.location, io.properties
    )
    return path, io.fs_by_scheme(scheme, host)


def _layout_of(metadata: TableMetadata) -> dict[str, Any]:
    """What a data file's columns and partition are numbered by."""
    return {"fields": index_by_name(metadata.schema()), "spec": metadata.default_spec_id}


def _add_saved(transaction: Transaction, handle: dict[str, Any]) -> None:
    then, now = handle["layout"], _layout_of(transaction.table_metadata)
    names = {number: name for name, number in then["fields"].items()}
    if then["spec"] not in transaction.table_metadata.specs() or any(
        names.get(number, name) != name or then["fields"].get(name, number) != number
        for name, number in now["fields"].items()
    ):
        raise ValueError(
            "the table's columns have changed since workers wrote the files of the checkpoint's "
            "last segment. Undo that change, or empty the table and delete the checkpoint."
        )
    add_files(transaction, saved_files(handle["files"], then["spec"]))
    _synced(transaction)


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
