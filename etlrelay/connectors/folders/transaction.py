"""What one run, or one segment, writes to a folder and removes from it."""

import threading
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import pyarrow as pa
from more_itertools import duplicates_everseen, peekable

from etlrelay.connectors.blank import refuse_to_empty
from etlrelay.connectors.folders.contents import Contents, spread
from etlrelay.connectors.folders.inferred import require_readable_beside
from etlrelay.connectors.folders.partitions import Partitions, without
from etlrelay.connectors.folders.rewriting import Rewrite, rewrite_in
from etlrelay.connectors.folders.schemas import cannot_widen, fitted, joined, require_agreeing
from etlrelay.connectors.hive import FOOTER_KEY, schema_to_text
from etlrelay.ext import ItemWriter, Run, TableWriter, as_tables
from etlrelay.storage.commits import Change, folders_above
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import try_cast

Mode = Literal["replace", "append", "replace_partitions"]

# Of rows in memory. It keeps a file under the 5 GB that S3 can move.
_FILE_BYTES = 512 << 20
_SAMPLED_ROWS = 10_000


@dataclass
class _Known:
    """What a run's sinks know of a folder, so that each segment need not look again."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    layout: object = None  # the suffix and the keys, once they were found to fit
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    permissions: int | None = None
    labels: set[str] = field(default_factory=set)  # of the schemas that fit files with no footer


class FolderTransaction:
    def __init__(self, run: Run, contents: Contents, writer: Any, mode: Mode | None) -> None:
        self._run, self._contents, self._writer = run, contents, writer
        self._mode, self._only_ours = mode or "replace", mode is None
        self._folder = folder = contents.folder
        self._declared = writer.schema if isinstance(writer, TableWriter) else None
        self._known = run.resource((_Known, folder.place("").identity), _Known)
        self._change = Change(folder, run.segment)
        run.cleanup(self._change.close)
        run.after_commit(self._change.forget)
        self.abort = self._change.abort
        self._written: list[str] = []  # the partitions that got rows
        self._schema = pa.schema([])
        self._rewrite: Rewrite | None = None
        self._is_news = False  # it brings the folder a column, a type or a layout
        if self._mode == "replace":  # before the work, as well as after it
            contents.require_replaceable(old := contents.files(), only_ours=self._only_ours)
            self._known.permissions = folder.mode_of(old)

    def write(self, items: Iterable[Any], /) -> None:
        if isinstance(self._writer, ItemWriter):
            return self._write_items(peekable(items))
        keys, declared = self._contents.keys, self._declared
        if declared is not None and not set(keys) <= set(declared.names):
            declared = None  # it describes only the files
        with closing(Partitions(keys, self._change.scratch)) as partitions:
            has_rows = False
            for table in as_tables(items, declared):
                if len(table) or (self._mode == "replace" and not keys):
                    partitions.add(table)
                    has_rows = len(table) > 0
            if has_rows:
                self._write_partitions(partitions)
            elif partitions.schema:  # a file with no rows, to keep the columns
                self._schema = partitions.schema
                self._write_file("", iter([partitions.schema.empty_table()]))
        return None

    def _write_items(self, items: "peekable[Any]") -> None:
        if items:
            self._written = [""]
            if self._mode != "replace":
                self._fit(pa.schema([]), [""])
            suffix, mode = self._contents.suffix, self._known.permissions
            with self._change.add("", suffix, mode=mode) as stream:
                self._writer.write(items, stream)

    def _write_partitions(self, partitions: Partitions) -> None:
        self._schema = self._as_declared(partitions.schema)
        if self._mode != "replace":
            replacing = partitions.folders() if self._mode != "append" else []
            self._schema = self._fit(self._schema, replacing)
            if self._declared is None:
                partitions.widen(joined(self._schema, partitions.schema, self._folder.name))
        by_folder = partitions.finish()
        self._written = list(by_folder)
        if self._contents.keys and self._change.ignores_case():
            self._require_apart()
        for path, rows in by_folder.items():
            tables = peekable(rows if self._declared is not None else map(self._narrowed, rows))
            if tables and not self._contents.has_footers and self._declared is None:
                self._require_readable(tables.peek())
            while tables:
                self._write_file(path, _one_file_of(tables))

    def _as_declared(self, schema: pa.Schema) -> pa.Schema:
        if self._declared is None:
            return schema
        fields = {each.name: each for each in (*schema, *self._declared)}
        return pa.schema(fields.values(), schema.metadata)

    def _fit(self, schema: pa.Schema, replacing: list[str]) -> pa.Schema:
        """`schema` with the columns and the types of the files that stay."""
        contents, known, name = self._contents, self._known, self._folder.name
        typed = schema if contents.has_footers else pa.schema([])
        layout = (contents.suffix, tuple(contents.keys))
        with known.lock:
            if known.layout not in (None, layout):
                raise ValueError(
                    f"two sinks of this run append to {name} with different writers or "
                    "partition_by=, so it could not be read. Give each a folder of its own."
                )
            self._is_news = known.layout is None or not known.schema.equals(
                fitted(known.schema, typed, contents.keys, name)
            )
            if self._is_news:
                files = contents.files()
                alike = spread(files) if self._mode == "append" else files
                known.permissions = self._folder.mode_of(filter(contents.is_data, alike))
                if self._mode != "append":
                    files = _minus(files, contents.within(replacing, schema, files))
                known.schema = joined(contents.schema_of(files), known.schema, name)
                known.layout = layout
            if not contents.has_footers:
                return schema
            if self._declared is not None:
                require_agreeing(known.schema, schema, contents.keys, name)
            known.schema = fitted(known.schema, schema, contents.keys, name)
            return schema if self._declared is not None else known.schema

    def _narrowed(self, table: pa.Table) -> pa.Table:
        """`table` in the folder's types, where those hold its values."""
        for at, given in enumerate(table.schema):
            if (stored := self._schema.field(given.name)).type == given.type:
                continue
            is_a_day = pa.types.is_date(stored.type)  # of which a midnight is none
            if is_a_day or (column := try_cast(table[at], stored.type)) is None:
                raise cannot_widen(given.name, stored.type, given.type, self._folder.name)
            table = table.set_column(at, stored, column)
        return table

    def _require_readable(self, first: pa.Table) -> None:
        """For a format that records no types. Each schema is checked once, by its `first` rows."""
        contents, label = self._contents, self._label()
        if self._mode == "replace" or label in self._known.labels:
            return
        files = contents.files()
        old = contents.unlike(label, _minus(files, self._covered(files)))
        write_some = partial(self._writer.write, [Batch(first.slice(0, _SAMPLED_ROWS))])
        require_readable_beside(old, contents.suffix, first.schema, write_some)
        self._known.labels.add(label)

    def _label(self) -> str:
        """For a file's name, so that a later sink need open only one file of each schema."""
        described = [schema_to_text(self._schema.remove_metadata()), *self._contents.keys]
        return f"{zlib.crc32(ascii(described).encode()):08x}"

    def _require_apart(self) -> None:
        staying = [] if self._mode == "replace" else self._contents.files()
        folders = {*folders_above(staying), *folders_above(f"{p}/" for p in self._written)}
        for clash in duplicates_everseen(sorted(folders), key=_folded):
            raise ValueError(
                f"this disk ignores case, and {clash} differs from another partition only by "
                "that. Derive a key that is all in one case, and partition by it."
            )

    def _write_file(self, folder: str, tables: Iterator[pa.Table]) -> None:
        contents, schema, writer = self._contents, self._schema, self._writer
        footer = {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
        footer[FOOTER_KEY] = schema_to_text(schema.remove_metadata())
        if self._declared is not None:
            writer = copy(writer)
            writer.schema = without(writer.schema, contents.keys).with_metadata(footer)
        label, mode = self._label(), self._known.permissions
        with self._change.add(folder, contents.suffix, label=label, mode=mode) as stream:
            writer.write((Batch(table.replace_schema_metadata(footer)) for table in tables), stream)

    def prepare(self) -> Any:
        if self._mode != "append":
            self._rewrite = rewrite_in(self._run, self._folder)
            old = self._replaced()
            if not self._written:
                refuse_to_empty(self._run, self._folder.name, lambda: bool(old))
        plan = self._change.prepare(keep=self._run.segment_folder() is not None)
        if plan is None or not plan["added"]:
            return None
        self._replaced()  # past the decision, it would be too late to refuse
        return {**plan, "folder": self._folder.place("").address}

    def commit(self) -> None:
        self._change.commit(self._replaced, appends=self._mode == "append")

    def _covered(self, paths: list[str]) -> list[str]:
        """Those of `paths` that the mode removes."""
        if self._mode == "replace_partitions":
            return self._contents.within(self._written, self._schema, paths)
        return paths if self._mode == "replace" else []

    def _replaced(self) -> list[str]:
        """The files to remove, if the new ones still fit what others may have done meanwhile."""
        if self._mode == "append" and not self._is_news:
            return []
        contents, name = self._contents, self._folder.name
        removed = self._covered(files := contents.files())
        if self._rewrite is not None:
            removed = [path for path in removed if path in self._rewrite.old]
            for gone in self._covered(_minus(self._rewrite.read, files)):
                if not self._rewrite.read[gone].exists():
                    raise FileNotFoundError(
                        f"another job has removed {gone} from {name} since this run read it, so "
                        "its rows would come back, or be there twice. Run again."
                    )
        contents.require_replaceable(removed, only_ours=self._only_ours)
        if self._written and (staying := _minus(files, removed)):
            require_agreeing(contents.schema_of(staying), self._schema, contents.keys, name)
        return removed


def _minus(paths: Iterable[str], others: list[str]) -> list[str]:
    return sorted(set(paths).difference(others))


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _one_file_of(tables: "peekable[pa.Table]") -> Iterator[pa.Table]:
    size = 0
    while size < _FILE_BYTES and tables:
        table = next(tables)
        size += table.nbytes
        yield table
