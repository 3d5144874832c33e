"""Sorting rows by their partition, in bounded memory and with one open file."""

import posixpath
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, starmap
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.connectors.hive import folder_name, keys_in, parsed, spelled
from etlrelay.formats.text.render import as_text
from etlrelay.tables.values.cast import cast_column, conform
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import plain, require_columns

_HELD_BYTES = 16 << 20
_BATCH_BYTES = 2 << 20  # spilled rows come back this much at a time
_MOST_PIECES = 256
_NULL_KEY = folder_name("k", None).removeprefix("k=")


class Partitions:
    """Ever wider tables, which come back by the folder of their keys, without the key columns.

    Rows are held in memory until there are many. Then each partition's share goes to a spill file.
    """

    def __init__(self, keys: Sequence[str], open_spill: Callable[[], BinaryIO]) -> None:
        self.schema = pa.schema([])
        self._keys, self._open_spill = list(keys), open_spill
        self._spill: BinaryIO | None = None
        self._spilled: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._joined: list[pa.Table] = []
        self._pieces: list[pa.Table] = []
        self._size = 0

    def add(self, table: pa.Table) -> None:
        self.widen(table.schema)
        self._pieces.append(table)
        self._size += table.nbytes
        if self._size >= _HELD_BYTES:
            self._spill_held()
        elif len(self._pieces) == _MOST_PIECES:  # each tiny table costs far more than its values
            self._joined.append(self._concat(self._pieces).combine_chunks())
            self._pieces = []

    def widen(self, schema: pa.Schema) -> None:
        """Give every row `schema`, which holds all that has been added."""
        if schema.equals(self.schema):
            return
        _require_keys(self._keys, schema)
        old, self.schema = self.schema, schema
        if self._spilled and any(old.field(k).type != schema.field(k).type for k in self._keys):
            self._spilled = defaultdict(
                lambda: array("q"),
                {self._respelled(path, old): starts for path, starts in self._spilled.items()},
            )

    def _respelled(self, path: str, old: pa.Schema) -> str:
        """The folder of the same keys in their wider types: `n=1` may become `n=1.0`."""
        names = []
        for column, text in keys_in(path.split("/")).items():
            key = parsed(column, text, old.field(column).type)
            key = cast_column(key, self.schema.field(column).type, column)
            names.append(folder_name(column, spelled(key)))
        return posixpath.join(*names)

    def _concat(self, tables: list[pa.Table]) -> pa.Table:
        return pa.concat_tables(conform(table, self.schema) for table in tables)

    def _take_held(self) -> dict[str, pa.Table]:
        held, self._joined, self._pieces, self._size = self._joined + self._pieces, [], [], 0
        return by_folder(self._concat(held), self._keys) if any(map(len, held)) else {}

    def _spill_held(self) -> None:
        spill = self._spill = self._spill or self._open_spill()
        for path, table in self._take_held().items():
            rows = max(1, _BATCH_BYTES * len(table) // max(table.nbytes, 1))
            self._spilled[path].append(spill.tell())
            with pa.ipc.new_stream(spill, table.schema) as writer:
                writer.write_table(table, max_chunksize=rows)

    def folders(self) -> list[str]:
        held = self._joined + self._pieces
        return [*self._spilled, *(by_folder(self._concat(held), self._keys) if held else ())]

    def finish(self) -> dict[str, Iterator[pa.Table]]:
        """The rows of each folder, in the order that they came. Read one folder at a time."""
        held = self._take_held()
        schema = without(self.schema, self._keys)
        paths = sorted({*self._spilled, *held})
        return {path: self._tables(path, held.get(path), schema) for path in paths}

    def _tables(self, path: str, last: pa.Table | None, schema: pa.Schema) -> Iterator[pa.Table]:
        if self._spill is not None:
            for start in self._spilled.pop(path, ()):
                self._spill.seek(start)
                for batch in pa.ipc.open_stream(self._spill):
                    yield conform(pa.Table.from_batches([batch]), schema)
        if last is not None:
            yield last

    def close(self) -> None:
        if self._spill is not None:
            self._spill.close()


def without(schema: pa.Schema, keys: Sequence[str]) -> pa.Schema:
    return pa.schema([field for field in schema if field.name not in keys], schema.metadata)


def _require_keys(keys: list[str], schema: pa.Schema) -> None:
    require_columns(keys, schema.names, "It is named in partition_by=. ")
    if keys and len(keys) == len(schema):
        raise ValueError(
            "partition_by= names every column, which leaves the files none to count rows by. "
            "Partition by fewer columns."
        )
    for key in keys:
        if pa.types.is_nested(kind := plain(schema.field(key).type)):
            raise ValueError(
                f"column {key!r} is {kind}, which cannot name a folder. Derive a plain column "
                "from it, and partition by that."
            )


def by_folder(table: pa.Table, keys: list[str]) -> dict[str, pa.Table]:
    if not keys:
        return {"": table}
    texts = [as_text(table[key]) for key in keys]
    groups = _numbered(texts[0])
    for text in texts[1:]:
        groups = _numbered(pc.add(pc.multiply(groups, integer(len(table))), _numbered(text)))
    # Groups are numbered as they first appear, which is also the order of their counts.
    counts = pc.value_counts(groups).field("counts").to_pylist()
    order = pc.sort_indices(groups)
    rows = table.drop_columns(keys).take(order)
    found = {}
    for start, count in zip(accumulate(counts, initial=0), counts, strict=False):
        first = order[start].as_py()
        named = zip(keys, (text[first].as_py() for text in texts), strict=True)
        found[posixpath.join(*starmap(_folder_for, named))] = rows.slice(start, count)
    return found


def _folder_for(column: str, text: str | None) -> str:
    if text == _NULL_KEY:
        raise ValueError(
            f"column {column!r} has the text {text}, which as a key other programs read as null. "
            "Make it null, or partition by another column."
        )
    return folder_name(column, text)


def _numbered(values: pa.Array) -> pa.Array:
    return values.dictionary_encode(null_encoding="encode").indices.cast(pa.int64())
