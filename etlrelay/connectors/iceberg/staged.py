"""Data files that an executor's workers write, and the driver appends."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    DataFile,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
)
from pyiceberg.table import Table, Transaction
from pyiceberg.table.metadata import TableMetadata

from etlrelay.connectors.iceberg.values import require_kept
from etlrelay.ext import Spool, Staged, conform, row_groups

_NO_HISTORY: dict[str, Any] = {
    "current_snapshot_id": None,
    "snapshots": [],
    "snapshot_log": [],
    "metadata_log": [],
    "refs": {},
}
_FACTS = [field.name for field in DATA_FILE_TYPE[2].fields]


def data_folder(metadata: TableMetadata) -> str | None:
    """None if a class of the user's chooses where files go."""
    if "write.py-location-provider.impl" in metadata.properties:
        return None
    given = metadata.properties.get("write.data.path")
    return str(given or f"{metadata.location.rstrip('/')}/data").rstrip("/")


def write_rows(transaction: Transaction, spool: Spool) -> None:
    metadata = transaction.table_metadata
    schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)
    # Once through beforehand: inside pyiceberg's reader an error would lose its type.
    for table in spool:
        require_kept(conform(table, schema), metadata)
    groups = row_groups(conform(table, schema) for table in spool)
    batches = (batch for table in groups for batch in table.to_batches())
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    transaction.append(reader if metadata.spec().is_unpartitioned() else reader.read_all())


def files_of(staged: Staged, metadata: TableMetadata, placed: list[str]) -> list[DataFile]:
    """Have the workers write the rows. `placed` gets the files, before they are in their places."""
    shares = staged.map(_Writer(metadata.model_copy(update=_NO_HISTORY)))
    made = [each for share in shares for each in share]
    folder = data_folder(metadata)
    placed += (f"{folder}/{path}" for _, path, _ in made)
    staged.move({draft: path for draft, path, _ in made})
    return [
        DataFile.from_args(**facts | {"file_path": f"{folder}/{path}"}) for _, path, facts in made
    ]


class _Writer:
    """pyiceberg appends to a copy of the table in a temporary folder, whose files become drafts."""

    def __init__(self, metadata: TableMetadata) -> None:
        self._metadata = metadata

    def __call__(self, tables: Iterator[pa.Table], draft: Any) -> list[tuple[str, str, Any]]:
        made, io = [], PyArrowFileIO()
        with TemporaryDirectory() as folder, Spool() as spool:
            spool.extend(tables)
            paths = dict.fromkeys(("write.data.path", "write.metadata.path"), folder)
            metadata = self._metadata.model_copy(
                update={"properties": self._metadata.properties | paths}
            )
            transaction = Table(("copy",), metadata, "", io, NoopCatalog("copy")).transaction()
            write_rows(transaction, spool)
            for manifest in transaction.table_metadata.snapshots[0].manifests(io):
                for file in (entry.data_file for entry in manifest.fetch_manifest_entry(io)):
                    with draft() as (name, stream), Path(file.file_path).open("rb") as written:
                        shutil.copyfileobj(written, stream)
                    facts = {fact: getattr(file, fact) for fact in _FACTS}
                    made.append((name, file.file_path.removeprefix(f"{folder}/"), facts))
        return made


def add_files(transaction: Transaction, files: Iterable[DataFile]) -> None:
    merges = transaction.table_metadata.properties.get("commit.manifest-merge.enabled", "")
    update = transaction.update_snapshot()
    with update.merge_append() if merges.lower() == "true" else update.fast_append() as append:
        for file in files:
            append.append_data_file(file)


def save_files(path: str, metadata: TableMetadata, files: Iterable[DataFile]) -> None:
    """As a manifest of the checkpoint's own."""
    output = PyArrowFileIO().new_output(path)
    with write_manifest(2, metadata.spec(), metadata.schema(), output, 0, "null") as writer:
        for file in files:
            writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))


def saved_files(path: str, spec: int) -> list[DataFile]:
    facts: Any = {"partition_spec_id": spec, "sequence_number": 0, "added_snapshot_id": 0}
    manifest = ManifestFile.from_args(manifest_path=path, **facts)
    return [entry.data_file for entry in manifest.fetch_manifest_entry(PyArrowFileIO())]
