"""Data files that an executor's workers write, and the driver commits."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, write_deltalake
from deltalake.transaction import AddAction, create_table_with_add_actions

from etlrelay.connectors.delta.values import require_rows
from etlrelay.ext import Spool, conform, row_groups

Add = dict[str, Any]  # as the log has it


def takes_files(table: DeltaTable | None, schema: pa.Schema, *, replaces: bool) -> bool:
    """False if only the library can write the rows: for new columns, or rules that it enforces."""
    if table is None:
        return True
    stored, settings = pa.schema(table.schema().to_arrow()), table.metadata().configuration
    if any(name.startswith(("delta.constraints.", "delta.columnMapping.")) for name in settings):
        return False
    if any(field.metadata for field in stored):
        return False
    return bool(schema == stored) if replaces else all(field in list(stored) for field in schema)


def write_share(
    schema: pa.Schema,
    stored: pa.Schema,
    partitions: Sequence[str],
    tables: Iterator[pa.Table],
    draft: Any,
) -> list[tuple[str, Add]] | None:
    """The library writes a table in a temporary folder, whose files become drafts.

    None in a worker that was forked from a process which had used it, where it refuses to run.
    """
    made = []
    with TemporaryDirectory() as folder, Spool() as spool:
        for table in tables:
            require_rows(rows := conform(table, schema), stored, (), partitions)
            spool.append(rows)
        batches = (batch for rows in row_groups(spool) for batch in rows.to_batches())
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        try:
            write_deltalake(folder, reader, partition_by=list(partitions) or None)
        except BaseException as error:  # Rust's panic is no Exception
            if "Forked process" in str(error):
                return None
            raise
        log = Path(folder, "_delta_log", f"{0:020}.json").read_bytes().splitlines()
        for add in filter(None, (json.loads(line).get("add") for line in log)):
            with draft() as (name, stream), Path(folder, path_of(add)).open("rb") as written:
                shutil.copyfileobj(written, stream)
            made.append((name, add))
    return made


def path_of(add: Add) -> str:
    return unquote(add["path"])


def commit_files(
    table: DeltaTable | str,
    adds: Sequence[Add],
    schema: pa.Schema,
    partitions: Sequence[str],
    properties: CommitProperties,
    *,
    replaces: bool,
) -> None:
    """`table` is a path if it is yet to be created."""
    actions: list[Any] = [
        AddAction(
            path_of(add),
            add["size"],
            add["partitionValues"],
            add["modificationTime"],
            True,
            add["stats"],
        )
        for add in adds
    ]
    options: Any = {"partition_by": list(partitions) or None, "commit_properties": properties}
    if isinstance(table, str):
        create_table_with_add_actions(table, Schema.from_arrow(schema), actions, **options)
        return
    is_alike = set(adds[0]["partitionValues"]) == set(partitions)
    if not is_alike or not takes_files(table, schema, replaces=replaces):
        raise ValueError(
            "the table's columns or rules have changed since the workers wrote its files. Run "
            "again; under a checkpoint, first restore the table to its earlier version."
        )
    mode = "overwrite" if replaces else "append"
    table.create_write_transaction(actions, mode, table.schema(), **options)
