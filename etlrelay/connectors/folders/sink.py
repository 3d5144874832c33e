"""`FolderSink`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, overload

import pyarrow as pa
from more_itertools import duplicates_everseen, peekable

from etlrelay.connectors.files.paths import PathLike, claim_within, place_for, stem_in, target_of
from etlrelay.connectors.files.sink import In, T
from etlrelay.connectors.folders.contents import Contents, require_new
from etlrelay.connectors.folders.partitions import Partitions, without
from etlrelay.connectors.hive import FOOTER_KEY, schema_to_text
from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import RecoverableSink
from etlrelay.core.run import Run
from etlrelay.formats.contract import ItemWriter, TableWriter, Writer
from etlrelay.formats.registry import format_for, known_suffixes, require_format
from etlrelay.storage.commits import Change, Plan, mend, recover
from etlrelay.storage.folders import as_folder
from etlrelay.storage.places import Place
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.types import widen_schema
from etlrelay.tables.values.widening import TableItem, widening

Mode = Literal["replace", "append", "replace_partitions"]
_MODES = ("replace", "append", "replace_partitions")

# Of rows in memory. It keeps a file under the 5 GB that S3 can move.
_FILE_BYTES = 512 << 20


class FolderSink(Described, RecoverableSink[In]):
    """Writes a folder of files, Parquet by default, which changes only if the whole run succeeds.

    Each value of the `partition_by` columns gets a folder such as `month=2024-01`. `mode` is
    `replace`, `append`, or `replace_partitions` for only the partitions that the run wrote.
    """

    @overload
    def __init__(
        self: "FolderSink[T]",
        path: PathLike,
        writer: ItemWriter[T],
        *,
        mode: Mode = "replace",
        filesystem: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "FolderSink[TableItem]",
        path: PathLike,
        writer: Writer | None = None,
        *,
        partition_by: str | Sequence[str] = (),
        mode: Mode = "replace",
        filesystem: Any = None,
    ) -> None: ...

    def __init__(
        self,
        path: PathLike,
        writer: Any = None,
        *,
        partition_by: str | Sequence[str] = (),
        mode: Mode = "replace",
        filesystem: Any = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise TypeError(f"FolderSink takes the path of a folder, not {describe(path)}")
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        self._path, self._filesystem, self._mode = os.fsdecode(path), filesystem, mode
        self._keys = _require_key_names(partition_by)
        if writer is None:
            self._writer, self._suffix = format_for(".parquet", "write"), ".parquet"
        else:
            self._writer = require_format(writer, "write")
            self._suffix = _suffix_of(writer)
        if self._keys and isinstance(writer, ItemWriter):
            raise ValueError(f"partition_by= needs columns, and {writer!r} does not write tables")

    def _place(self, stem: str | None) -> Place:
        return place_for(self._path, self._filesystem, stem)

    def traits(self) -> Traits:
        replaces = (FolderSink, target_of(self._path, self._filesystem))
        return Traits(
            replaces=None if self._mode == "append" else replaces,
            commits_last=True,
            any_thread=True,
            exempt_from=["keeps_order"] if self._keys else [],
        )

    def begin(self, run: Run, /) -> Transaction[In]:
        place = self._place(stem_in(run, self, self._path))
        folder = as_folder(place)
        if place.exists() and not place.is_folder():
            raise NotADirectoryError(f"{place.name} is a file. Give a folder, or use FileSink.")
        target = (FolderSink, folder.place("").identity)
        run.claim(target, folder.name, alone=self._mode != "append")
        claim_within(run, folder.place(""), replaces_all=self._mode != "append")
        # Once for all the sinks that append to it, or one would discard another's drafts.
        tidy = partial(mend, folder, run.segment, alone=self._mode == "replace")
        run.resource((mend, target), tidy, per_commit=True)
        is_kept = self._mode == "append" and run.segment_folder() is not None
        if is_kept:  # only the run's first segment looks, since the numbers rise
            run.resource((require_new, target), partial(require_new, folder, run.segment or ""))
        change = Change(folder, run.segment)
        run.cleanup(change.close)
        return _FolderTransaction(
            Contents(folder, self._suffix, self._keys),
            change,
            self._writer,
            self._mode,
            run.resource((_Beside, target, id(self)), _Beside),
            is_kept=is_kept,
        )

    def recover(self, handle: Any, /) -> None:
        if handle is not None and (plan := Plan.checked(handle)).added:
            recover(as_folder(self._place(None)), plan)


def _require_key_names(partition_by: str | Sequence[str]) -> tuple[str, ...]:
    keys = tuple(partition_by) if isinstance(partition_by, Iterable) else (partition_by,)
    keys = (partition_by,) if isinstance(partition_by, str) else keys
    for key in keys:
        if not isinstance(key, str) or not key:
            raise TypeError(f"partition_by= takes the names of columns, not {describe(key)}")
        if key.startswith(("_", ".")):
            raise ValueError(
                f"readers pass over folders whose names start with _ or ., so {key!r} cannot be "
                "in partition_by=. Rename the column first."
            )
    if repeated := list(duplicates_everseen(keys)):
        raise ValueError(f"partition_by= names {repeated[0]!r} twice")
    return keys


def _suffix_of(writer: object) -> str:
    by_class: dict[type, str] = {}
    for suffix in known_suffixes("write"):
        with suppress(ImportError):  # a format whose extra is not installed
            by_class.setdefault(type(format_for(suffix, "write")), suffix)
        if type(writer) in by_class:
            break
    found = next((by_class[kind] for kind in type(writer).__mro__ if kind in by_class), None)
    if found is None and not isinstance(writer, ItemWriter):
        raise ValueError(
            f"FolderSink does not know which suffix the files of {describe(writer)} have. Say so "
            "first, with etlrelay.ext.register_format('.suffix', writer=...)."
        )
    has_tabs = found == ".csv" and getattr(writer, "_delimiter", None) == "\t"
    return ".tsv" if has_tabs else found or ".txt"


@dataclass
class _Beside:
    """What a run knows of the files that stay, so that each segment need not look again."""

    has_looked: bool = False
    schema: pa.Schema | None = None


class _FolderTransaction:
    def __init__(
        self,
        contents: Contents,
        change: Change,
        writer: Any,
        mode: Mode,
        beside: _Beside,
        *,
        is_kept: bool,
    ) -> None:
        self._contents, self._change, self._writer = contents, change, writer
        self._mode, self._beside, self._is_kept = mode, beside, is_kept
        self._written: list[str] = []
        self._schema = pa.schema([])
        self.abort = change.abort
        if mode == "replace":  # before the work, as well as after it
            contents.require_only_data(self._replaced())

    def _replaced(self) -> list[str]:
        if self._mode == "replace":
            return self._contents.files()
        return self._contents.split(self._written, self._schema)[0]

    def write(self, items: Iterable[Any], /) -> None:
        if isinstance(self._writer, ItemWriter):
            return self._write_items(peekable(items))
        keys = self._contents.keys
        declared = self._writer.schema if isinstance(self._writer, TableWriter) else None
        if declared is not None and not set(keys) <= set(declared.names):
            declared = None  # it describes only the files
        with closing(Partitions(keys, self._change.scratch)) as partitions:
            has_rows = False
            for table in widening(items, declared, guesses=False):
                if len(table) or (self._mode == "replace" and not keys):
                    partitions.add(table)
                    has_rows = len(table) > 0
            if has_rows:
                self._write_partitions(partitions)
            elif partitions.schema:  # a file with no rows, to keep the columns
                self._write_file("", iter([partitions.schema.empty_table()]), partitions.schema)
        return None

    def _write_items(self, items: "peekable[Any]") -> None:
        if items:
            self._written = [""]
            with self._change.add("", self._contents.suffix) as stream:
                self._writer.write(items, stream)

    def _write_partitions(self, partitions: Partitions) -> None:
        if self._mode == "append":
            if not self._beside.has_looked:
                self._beside.has_looked = True
                self._beside.schema = self._contents.schema_of(self._contents.lazily())
            partitions.widen(self._fitted(partitions.schema))
        elif self._mode == "replace_partitions":
            staying = self._contents.split(partitions.folders(), partitions.schema)[1]
            self._beside.schema = self._contents.schema_of(iter(staying))
            partitions.widen(self._fitted(partitions.schema))
        by_folder = partitions.finish()
        self._written, self._schema = list(by_folder), partitions.schema
        clashes = list(duplicates_everseen(self._written, key=str.lower))
        if clashes and self._change.ignores_case():
            raise ValueError(
                f"this disk ignores case, and {clashes[0]} differs from another partition only by "
                "that. Derive a key that is all in one case, and partition by it."
            )
        for path, rows in by_folder.items():
            tables = peekable(rows)
            while tables:
                self._write_file(path, _one_file_of(tables), partitions.schema)

    def _fitted(self, schema: pa.Schema) -> pa.Schema:
        """`schema`, made as wide as the Parquet files that stay, since readers expect just one."""
        if self._contents.suffix != ".parquet":
            return schema
        if self._beside.schema is not None:
            fix = (
                f"The first is its type in {self._contents.folder.name}. Give the new rows that "
                "type, with Cast({{name}: ...}), or use mode='replace'."
            )
            wider = widen_schema(self._beside.schema, schema, fix)
            if getattr(self._writer, "schema", None) is None:
                schema = pa.schema(wider, schema.metadata or {})
        self._beside.schema = schema
        return schema

    def _write_file(self, folder: str, tables: Iterator[pa.Table], schema: pa.Schema) -> None:
        footer = {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
        footer[FOOTER_KEY] = schema_to_text(schema.remove_metadata())
        writer = self._writer
        if isinstance(writer, TableWriter) and writer.schema is not None:
            writer = copy(writer)
            writer.schema = without(writer.schema, self._contents.keys).with_metadata(footer)
        with self._change.add(folder, self._contents.suffix) as stream:
            writer.write((Batch(table.replace_schema_metadata(footer)) for table in tables), stream)

    def prepare(self) -> Any:
        if self._mode != "append":
            self._contents.require_only_data(self._replaced())
        return self._change.prepare(keep=self._is_kept)

    def commit(self) -> None:
        def old_files() -> list[str]:
            return list(filter(self._contents.is_data, self._replaced()))

        self._change.commit(None if self._mode == "append" else old_files)


def _one_file_of(tables: "peekable[pa.Table]") -> Iterator[pa.Table]:
    size = 0
    while size < _FILE_BYTES and tables:
        table = next(tables)
        size += table.nbytes
        yield table
