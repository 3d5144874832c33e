"""One commit to a Delta table: under a checkpoint, only once."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, TableFeatures, Transaction, write_deltalake
from more_itertools import consume, flatten

from etlrelay import Batch
from etlrelay.connectors.delta.staged import Add, commit_files, path_of, takes_files, write_share
from etlrelay.connectors.delta.values import (
    has_times_without_zone,
    last_of_each_key,
    require_rows,
    schema_for,
)
from etlrelay.ext import (
    Run,
    SegmentId,
    Spool,
    Staged,
    TableItem,
    as_tables,
    conform,
    row_groups,
    sync,
    with_every_key,
    without_secrets,
)

_APP = "etlrelay.checkpoint.v1.{}"
_CONSTRAINT = "delta.constraints."
_is_left_over = re.compile(r"\..*|(part-\d+-[\w-]{36}-c\d+\.[\w.]+|0{20}\.json)(#\d+)?").fullmatch


@dataclass(frozen=True)
class Target:
    path: str
    mode: str
    keys: tuple[str, ...]
    partition_by: tuple[str, ...]

    @property
    def is_local(self) -> bool:
        return "://" not in self.path

    @property
    def address(self) -> str:
        return (
            os.path.realpath(self.path) if self.is_local else without_secrets(self.path).rstrip("/")
        )

    def open(self) -> DeltaTable | None:
        return DeltaTable(self.path) if DeltaTable.is_deltatable(self.path) else None

    def is_that_of(self, handle: Any) -> bool:
        """A table that was yet to be created goes by its address, and any other by its id."""
        if handle["id"] is None:
            return bool(handle["address"] == self.address)
        return (table := self.open()) is not None and table.metadata().id == handle["id"]


class Write:
    """Rows wait on disk until the schema has stopped widening."""

    def __init__(self, target: Target, run: Run) -> None:
        self._target, self._segment = target, run.segment
        folder = run.segment_folder()
        self._saved = folder and str(folder / f"{uuid4().hex}.arrows")
        self._spool = Spool(self._saved)
        run.cleanup(self._spool.close)
        self._staged: Staged | None = None
        self._adds: list[Add] = []  # the files that workers wrote

    def write(self, items: Iterable[TableItem], /) -> None:
        if self._target.mode == "upsert":
            items = _with_like_columns(with_every_key(items, "in a run for each set of keys"))
        self._spool.extend(as_tables(items))

    def write_staged(self, staged: Staged, /) -> None:
        consume(staged.schemas())
        self._staged = staged if staged.rows and staged.schema else None
        self._spool.extend(
            [pa.schema(staged.schema).empty_table()] if self._staged else staged.tables()
        )

    def _write_files(self, staged: Staged, table: DeltaTable | None) -> None:
        target, stored = self._target, _stored(self._target, table)
        schema = schema_for(self._spool.schema, stored)
        write = partial(write_share, schema, stored, _partitions(target, table))
        may_share = takes_files(table, schema, replaces=target.mode == "replace")
        shares = staged.map(write) if may_share else [None]
        if None in shares:
            self._spool.extend(staged.tables())
            _check(target, table, self._spool)
            return
        made = list(flatten(filter(None, shares)))
        self._spool.extend([schema.empty_table()])
        self._adds = [add for _, add in made]
        staged.move({draft: path_of(add) for draft, add in made})

    def prepare(self) -> dict[str, Any] | None:
        target, spool, segment = self._target, self._spool, self._segment
        table = target.open()
        if table is None and target.is_local and _has_other_files(Path(target.path)):
            raise ValueError(f"{target.path} has files, and is no Delta table. Use a new folder.")
        if not spool.schema:
            if spool.rows or (table is not None and target.mode == "replace"):
                raise ValueError(
                    "no columns came. To empty a table, send a batch with columns and no rows."
                )
            return None
        if _has_segment(table, segment):
            raise ValueError(
                f"the table has segment {segment} already, so this checkpoint is an old copy. "
                "Use the current one, or delete its folder to start over."
            )
        _check(target, table, spool)
        if self._staged is not None:
            self._write_files(self._staged, table)
        if segment is None or self._saved is None or not (spool.rows or self._adds):
            return None
        files = {"files": f"{self._saved}.json"} if self._adds else {}
        for path in files.values():
            Path(path).write_text(json.dumps(self._adds))
        return {
            "version": 1,
            "segment": [segment.checkpoint, segment.number],
            "id": None if table is None else table.metadata().id,
            "address": target.address,
            "mode": target.mode,
            "keys": list(target.keys),
            "partition_by": list(target.partition_by),
            "rows": self._saved,
            "count": spool.rows,
            **files,
        }

    def commit(self) -> None:
        adds, self._adds = self._adds, []  # a commit that raises may still have taken effect
        if self._spool.schema:
            is_saved = self._saved is not None and (self._spool.rows or adds)
            _commit(self._target, self._spool, self._segment if is_saved else None, adds)

    def abort(self) -> None:
        """Nothing is in the table before `commit`, and only workers' files are in its folder."""
        if self._staged is not None:
            self._staged.delete(map(path_of, self._adds))


def recover(path: str, handle: Any) -> None:
    """With the options that the rows were prepared under."""
    if handle["version"] > 1:
        raise ValueError(f"the checkpoint has Delta format {handle['version']}. Upgrade etlrelay.")
    target = Target(path, handle["mode"], tuple(handle["keys"]), tuple(handle["partition_by"]))
    if not _has_segment(target.open(), segment := SegmentId(*handle["segment"])):
        with Spool.reopen(handle["rows"], rows=handle["count"]) as spool:
            adds = json.loads(Path(handle["files"]).read_text()) if "files" in handle else []
            _commit(target, spool, segment, adds)


def _with_like_columns(items: Iterable[Any]) -> Iterator[Any]:
    """In one table, a column that some rows lack is null there, and would erase stored values."""
    first: set[str] = set()
    for item in items:
        if not (isinstance(item, Batch) or hasattr(item, "__arrow_c_stream__")):
            yield item
            continue
        for table in as_tables([item]):
            names = set(table.column_names)
            first = first or (names if len(table) else set())
            if len(table) and (unlike := names ^ first):
                raise ValueError(
                    f"some rows lack the column {min(unlike)!r}, so the upsert would write null "
                    "over its stored values. If null is meant, give every batch that column."
                )
            yield Batch(table)


def _has_other_files(folder: Path) -> bool:
    """Other than those of a first commit that was cut short."""
    found = (path for path in folder.rglob("*") if path.is_file())
    names = (path.name for path in found if path.parent.name != ".etlrelay")
    return folder.is_file() or not all(map(_is_left_over, names))


def _has_segment(table: DeltaTable | None, segment: SegmentId | None) -> bool:
    if table is None or segment is None:
        return False
    return (table.transaction_version(_APP.format(segment.checkpoint)) or 0) >= segment.number


def _stored(target: Target, table: DeltaTable | None) -> pa.Schema:
    """The columns that the rows must fit."""
    return pa.schema([] if table is None or target.mode == "replace" else table.schema().to_arrow())


def _partitions(target: Target, table: DeltaTable | None) -> tuple[str, ...]:
    names = target.partition_by if table is None else tuple(table.metadata().partition_columns)
    if target.partition_by and names != target.partition_by:
        raise ValueError(f"the table is partitioned by {list(names)}. Leave out partition_by=.")
    return names


def _check(target: Target, table: DeltaTable | None, spool: Spool) -> None:
    """Raise now whatever the rows would make the commit raise."""
    stored, partitions = _stored(target, table), _partitions(target, table)
    schema = schema_for(spool.schema, stored)
    if partitions and set(schema.names) <= set(partitions):
        raise ValueError("partition_by= must leave at least one column to store")
    if target.mode == "upsert" and (marked := [name for name in schema.names if "`" in name]):
        raise ValueError(f"deltalake cannot merge the column {marked[0]!r}. Rename it without `.")
    for rows in filter(len, spool):
        require_rows(conform(rows, schema), stored, target.keys, partitions)
    settings = {} if table is None else table.metadata().configuration
    if settings.get("delta.appendOnly") == "true" and target.mode != "append":
        raise ValueError("the table takes only appends. Use mode='append'.")
    rules = {
        k.removeprefix(_CONSTRAINT): v for k, v in settings.items() if k.startswith(_CONSTRAINT)
    }
    if table is not None and rules and spool.rows:
        with tempfile.TemporaryDirectory() as folder:  # only the library can judge them
            DeltaTable.create(folder, table.schema()).alter.add_constraint(rules)
            _commit(Target(folder, "append", (), ()), spool, None)


def _commit(
    target: Target, spool: Spool, segment: SegmentId | None, adds: Sequence[Add] = ()
) -> None:
    # The object that writes must be the one that is asked, or a commit between would go unseen.
    table = target.open()
    if _has_segment(table, segment) or not (
        spool.rows or adds or table is None or target.mode == "replace"
    ):
        return
    if not (spool.rows or adds) and target.mode != "replace" and pa.null() in spool.schema.types:
        return  # a header alone must not make its columns text
    schema = schema_for(spool.schema, _stored(target, table))
    tokens = [Transaction(_APP.format(segment.checkpoint), segment.number)] if segment else None
    properties = CommitProperties(app_transactions=tokens)
    tables: Iterable[pa.Table] = (conform(rows, schema) for rows in spool)
    if target.mode == "upsert" and spool.rows:
        tables = last_of_each_key(spool, schema, target.keys)
    batches = (batch for rows in row_groups(tables) for batch in rows.to_batches())
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    before = set() if table is None else set(table.file_uris())
    if adds:
        partitions, replaces = _partitions(target, table), target.mode == "replace"
        commit_files(
            table or target.path, adds, spool.schema, partitions, properties, replaces=replaces
        )
        table = None  # which has not seen its own commit
    elif target.mode == "upsert" and table is not None:
        _allow_times_without_zone(table, schema)
        quoted = ('"{}"'.format(key.replace('"', '""')) for key in target.keys)
        same = " AND ".join(f"stored.{key} = fresh.{key}" for key in quoted)
        merge = table.merge(
            reader, same, "fresh", "stored", merge_schema=True, commit_properties=properties
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
    else:
        options: Any = {"mode": "append", "schema_mode": "merge"}
        if target.mode == "replace":
            options = {"mode": "overwrite", "schema_mode": "overwrite"}
        elif table is None:
            options = {"mode": "error"}  # if another run has made it meanwhile
        write_deltalake(
            table or target.path,
            reader,
            partition_by=list(_partitions(target, table)) or None,
            commit_properties=properties,
            **options,
        )
    if target.is_local:
        _sync(Path(target.path), table or DeltaTable(target.path), before)


def _allow_times_without_zone(table: DeltaTable, schema: pa.Schema) -> None:
    """A merge adds such a column without the table's feature for it, and then no reader opens it.

    This is a commit of its own, which changes no row or column.
    """
    is_allowed = "timestampNtz" in (table.protocol().reader_features or ())
    if not is_allowed and any(map(has_times_without_zone, schema.types)):
        feature = TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(feature, allow_protocol_versions_increase=True)


def _sync(folder: Path, table: DeltaTable, before: set[str]) -> None:
    """The library leaves its files in the system's cache, and the checkpoint will rely on them."""
    log = folder / "_delta_log" / f"{table.version():020}.json"
    files = [*filter(Path.exists, map(Path, set(table.file_uris()) - before)), log]
    sync(*files, *{file.parent for file in files}, folder)
