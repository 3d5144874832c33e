"""Writing rows as a folder's files, once their schema is settled. Any process can do it."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from more_itertools import peekable

from etlrelay.connectors.folders.partitions import Partitions, by_folder, without
from etlrelay.connectors.folders.schemas import cannot_widen
from etlrelay.connectors.hive import FOOTER_KEY, schema_to_text
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.cast import conform, try_cast

# Of rows in memory. It keeps a file under the 5 GB that S3 can move.
_FILE_BYTES = 512 << 20

# Gives the stream of a new file in a partition's folder.
Add = Callable[[str], AbstractContextManager[BinaryIO]]


@dataclass(frozen=True)
class Layout:
    writer: Any
    schema: pa.Schema
    keys: Sequence[str]
    is_declared: bool  # by the writer's schema=
    name: str  # the folder's

    def narrowed(self, table: pa.Table) -> pa.Table:
        """`table` in the folder's types, where those hold its values."""
        for at, given in enumerate(() if self.is_declared else table.schema):
            if (stored := self.schema.field(given.name)).type == given.type:
                continue
            is_a_day = pa.types.is_date(stored.type)  # of which a midnight is none
            if is_a_day or (column := try_cast(table[at], stored.type)) is None:
                raise cannot_widen(given.name, stored.type, given.type, self.name)
            table = table.set_column(at, stored, column)
        return table

    def write(self, add: Add, folder: str, tables: "peekable[pa.Table]") -> None:
        while tables:
            self.write_file(add, folder, _one_file_of(tables))

    def write_file(self, add: Add, folder: str, tables: Iterable[pa.Table]) -> None:
        schema, writer = self.schema, self.writer
        footer = {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
        footer[FOOTER_KEY] = schema_to_text(schema.remove_metadata())
        if self.is_declared:
            writer = copy(writer)
            writer.schema = without(writer.schema, self.keys).with_metadata(footer)
        with add(folder) as stream:
            writer.write((Batch(table.replace_schema_metadata(footer)) for table in tables), stream)

    def write_share(
        self, widest: pa.Schema, mode: int | None, tables: Iterator[pa.Table], draft: Any
    ) -> list[tuple[str, str]]:
        """In a worker. Gives the folder that each draft is for, and the draft."""
        made: list[tuple[str, str]] = []

        @contextmanager
        def add(folder: str) -> Iterator[BinaryIO]:
            with draft(mode) as (path, stream):
                yield stream
            made.append((folder, path))

        with closing(Partitions(self.keys, tempfile.TemporaryFile)) as partitions:
            tables = (conform(table, widest) for table in tables)
            for table in tables if self.keys else ():
                partitions.add(table)
            for folder, rows in (partitions.finish() if self.keys else {"": tables}).items():
                self.write(add, folder, peekable(map(self.narrowed, rows)))
        return made


def folders_of(keys: Sequence[str], tables: Iterator[pa.Table], _draft: object) -> list[str]:
    return list({folder for table in tables for folder in by_folder(table, list(keys))})


def _one_file_of(tables: "peekable[pa.Table]") -> Iterator[pa.Table]:
    size = 0
    while size < _FILE_BYTES and tables:
        table = next(tables)
        size += table.nbytes
        yield table
