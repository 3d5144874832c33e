"""What one run, or one segment, writes to a folder and removes from it."""

import threading
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, Literal

import pyarrow as pa
from more_itertools import duplicates_everseen, flatten, peekable

from etlrelay.connectors.blank import refuse_to_empty
from etlrelay.connectors.folders.contents import Contents, spread
from etlrelay.connectors.folders.inferred import require_readable_beside
from etlrelay.connectors.folders.layout import Layout, folders_of
from etlrelay.connectors.folders.partitions import Partitions
from etlrelay.connectors.folders.rewriting import Rewrite, rewrite_in
from etlrelay.connectors.folders.schemas import fitted, joined, require_agreeing
from etlrelay.connectors.hive import schema_to_text
from etlrelay.ext import ItemWriter, Run, Staged, TableWriter, as_tables
from etlrelay.storage.commits import Change, folders_above
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import conform

Mode = Literal["replace", "append", "replace_partitions"]

_SAMPLED_ROWS = 10_000


@dataclass
class _Known:
    """What a run's sinks know of a folder, so that each segment need not look again."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    layout: object = None  # the suffix and the keys, once they were found to fit
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    permissions: int | None = None
    labels: set[str] = field(default_factory=set)  # of the schemas that fit files with no footer


def declared_for(writer: Any, keys: Sequence[str]) -> pa.Schema | None:
    """The writer's schema, unless that lacks the keys, and so describes only the files."""
    declared = writer.schema if isinstance(writer, TableWriter) else None
    return declared if declared is not None and set(keys) <= set(declared.names) else None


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
        keys = self._contents.keys
        with closing(Partitions(keys, self._change.scratch)) as partitions:
            has_rows = False
            for table in as_tables(items, declared_for(self._writer, keys)):
                if len(table) or (self._mode == "replace" and not keys):
                    partitions.add(table)
                    has_rows = len(table) > 0
            if has_rows:
                self._write_partitions(partitions)
            elif partitions.schema:  # a file with no rows, to keep the columns
                self._schema = partitions.schema
                self._layout().write_file(self._add, "", [partitions.schema.empty_table()])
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
        self._settle(partitions, partitions.folders)
        by_folder, layout = partitions.finish(), self._layout()
        self._note_written(by_folder)
        for path, rows in by_folder.items():
            if tables := peekable(map(layout.narrowed, rows)):
                self._require_readable(tables.peek)
            layout.write(self._add, path, tables)

    def write_staged(self, staged: Staged, /) -> None:
        keys, suffix = self._contents.keys, self._contents.suffix
        with closing(Partitions(keys, self._change.scratch)) as shape:
            for schema in staged.schemas():
                shape.widen(schema)
            if not staged.rows:
                return self.write(staged.tables())
            self._settle(shape, lambda: list(flatten(staged.map(partial(folders_of, keys)))))
            layout = self._layout()
            made = staged.map(partial(layout.write_share, shape.schema, self._known.permissions))
            drafts = sorted(flatten(made), key=lambda draft: draft[0])
            self._note_written(folder for folder, _ in drafts)

            def sample() -> pa.Table:
                shape.add(conform(next(staged.tables()), shape.schema))
                return layout.narrowed(next(flatten(shape.finish().values())))

            self._require_readable(sample)
        label = self._label()
        staged.move({path: self._change.reserve(folder, suffix, label) for folder, path in drafts})
        return None

    def _settle(self, partitions: Partitions, folders: Callable[[], list[str]]) -> None:
        """Choose the files' schema."""
        self._schema = self._as_declared(partitions.schema)
        if self._mode != "replace":
            self._schema = self._fit(self._schema, folders() if self._mode != "append" else [])
            if self._declared is None:
                partitions.widen(joined(self._schema, partitions.schema, self._folder.name))

    def _note_written(self, folders: Iterable[str]) -> None:
        self._written = list(dict.fromkeys(folders))
        if self._contents.keys and self._change.ignores_case():
            self._require_apart()

    def _layout(self) -> Layout:
        keys, is_declared = self._contents.keys, self._declared is not None
        return Layout(self._writer, self._schema, keys, is_declared, self._folder.name)

    def _add(self, folder: str) -> AbstractContextManager[BinaryIO]:
        mode = self._known.permissions
        return self._change.add(folder, self._contents.suffix, label=self._label(), mode=mode)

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

    def _require_readable(self, sample: Callable[[], pa.Table]) -> None:
        """For a format that records no types. Each schema is checked once, by a `sample`."""
        contents = self._contents
        if contents.has_footers or self._declared is not None or self._mode == "replace":
            return
        if (label := self._label()) in self._known.labels:
            return
        files, first = contents.files(), sample()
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
