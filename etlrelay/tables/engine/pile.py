"""Tables that wait for the end of their stream: in memory while they fit, and then on disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from more_itertools import peekable
from pyarrow import types as is_

from etlrelay.tables.values.cast import conform, stack
from etlrelay.tables.values.search import piecewise
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import Widest, is_list, require_columns

BLOCK_ROWS = 65_536
_LARGEST_BLOCK = 16 << 20
_BYTES_PER_NULL = 8


@dataclass
class Room:
    """The memory and the folder that one step's piles share."""

    size: int
    folder: Path
    check: Callable[[], object]  # raises once the run has stopped
    used: int = 0
    _numbers: Iterator[int] = field(default_factory=count)

    def new_file(self) -> Path:
        return self.folder / f"{next(self._numbers)}.arrows"

    def block_rows(self, table: pa.Table) -> int:
        """How many rows like those of `table` to handle at once."""
        return self.rows_in_block(len(table), int(table.nbytes))

    def rows_in_block(self, rows: int, nbytes: int) -> int:
        block = min(self.size // 8, _LARGEST_BLOCK)
        return max(1, min(BLOCK_ROWS, block * rows // max(nbytes, 1)))

    def blocks(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The same rows, with large tables cut and small ones joined."""
        small: list[pa.Table] = []
        filled = 0.0
        for table in tables:
            rows = self.block_rows(table)
            is_small = len(table) < rows / 8
            if small and (filled >= 1 or not is_small or table.schema != small[0].schema):
                yield pa.concat_tables(small).combine_chunks()
                small, filled = [], 0.0
            if is_small:
                small.append(copied(table))
                filled += max(len(table) / rows, 1 / 256)  # a table costs more than its values
            else:
                yield from slices(table, rows)
        if small:
            yield pa.concat_tables(small).combine_chunks()


class Pile:
    """Rows that can be read many times. `schema` is the widest so far, and all are read with it."""

    def __init__(self, room: Room, *, on_disk: bool = False) -> None:
        self.schema = pa.schema([])
        self.nbytes = self.rows = self._cells = 0
        self.on_disk = on_disk
        self._room = room
        self._held: list[pa.Table] = []
        self._spool: Spool | None = None
        self._path = room.new_file()
        self._is_uniform = True
        self._closing = ExitStack()

    def fill(self, tables: Iterable[pa.Table], *, copy: bool = True) -> Self:
        """Columns need no `copy` if they are new, or held by another pile."""
        for block in self._room.blocks(filter(len, self._admitted(tables))):
            self.append(block, copy=copy)
        return self

    def _admitted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        widest = None
        for table in tables:
            self._room.check()
            widest = widest or Widest(table.schema, "Give it one type, with Cast({{name}: ...}).")
            widest.add(table.schema)
            yield conform(table, stored(table.schema))
        self.schema = self.schema if widest is None else widest.schema()

    def append(self, block: pa.Table, *, copy: bool = True) -> None:
        """Keep `block` in its own types. The caller sees to `schema`."""
        size = block.nbytes
        if not self.on_disk and self._room.used + size > self._room.size:
            self.on_disk = True
            self._room.used -= self.nbytes
            while self._held:
                self._write(self._held.pop(0))
        if self.on_disk:
            self._write(block)
        else:
            self._held.append(copied(block) if copy else block)
            self._room.used += size
        self.rows, self.nbytes = self.rows + len(block), self.nbytes + size
        self._cells += len(block) * block.num_columns

    def _write(self, block: pa.Table) -> None:
        if self._spool is None:
            self._closing.callback(self._path.unlink, missing_ok=True)
            self._spool = self._closing.enter_context(Spool(self._path))
        elif block.schema != self._spool.schema:
            self._is_uniform = False
        self._spool.append(block)

    def require(self, names: Sequence[str]) -> None:
        """Fail unless these are columns. A stream that brought no columns may have had any."""
        if not self.schema and not self.rows:
            self.schema = pa.schema([(name, pa.null()) for name in names])
        require_columns(names, self.schema.names)

    def blocks(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in their `stored` form, with all the columns or with `names`."""
        schema = stored(self.schema if names is None else pa.schema(map(self.schema.field, names)))
        wanted = set(schema.names)
        waiting: list[pa.Table] = []  # blocks that lack columns, which are added to many at once
        filled = 0.0
        for block in self._held if self._spool is None else self._spool.as_written():
            self._room.check()
            block = block.select([name for name in block.column_names if name in wanted])
            nulls = len(block) * (len(wanted) - block.num_columns) * _BYTES_PER_NULL
            rows = self._room.rows_in_block(len(block), block.nbytes + nulls) if nulls else 0
            for part in slices(block, rows) if nulls else [block]:
                waiting.append(part)
                filled += len(part) / rows if nulls else 1
                if filled >= 1:
                    yield stack(waiting, schema)
                    waiting, filled = [], 0.0
        if waiting:
            yield stack(waiting, schema)

    def fits_memory(self) -> bool:
        """True if it is in memory, and can stay there with nulls for the columns that rows lack."""
        nulls = self.rows * len(self.schema) - self._cells
        return not self.on_disk and self.nbytes + nulls * _BYTES_PER_NULL <= self._room.size

    def whole(self, names: Sequence[str] | None = None) -> pa.Table:
        """The `blocks` as one table, each column in one piece."""
        blocks = list(self.blocks(names))
        if not blocks:
            empty = no_rows(stored(self.schema))
            return empty if names is None else empty.select(names)
        table = pa.concat_tables(blocks).combine_chunks()
        if not self.on_disk and table.num_columns == len(self.schema):
            self._held = [table]  # so that the pieces can be freed
        return table

    def __iter__(self) -> Iterator[pa.Table]:
        for block in self.blocks():
            yield from restored(block, self.schema)

    def is_uniform(self) -> bool:
        """True if it can be exported: it is in memory, or on disk with one schema."""
        if self._spool is None:
            return self.fits_memory()
        return self._is_uniform and self._spool.schema == stored(self.schema)

    def __arrow_c_schema__(self) -> Any:
        return stored(self.schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """A stream that Arrow serves on its own, so that DuckDB's threads run none of our code."""
        if self._spool is None:
            return pa.concat_tables(self._held or [self.whole()]).__arrow_c_stream__()
        file = self._closing.enter_context(pa.OSFile(str(self._path)))
        return pa.ipc.open_stream(file).__arrow_c_stream__()

    def seal(self) -> None:
        """Get ready to be exported."""
        if self._spool is None:
            self._held = list(self.blocks())
        else:
            self._spool.flush()

    def close(self) -> None:
        self._room.used -= 0 if self.on_disk else self.nbytes
        self._held, self.nbytes = [], 0
        self._closing.close()


def copied(table: pa.Table) -> pa.Table:
    """A column that was cut from a batch, or read with it, keeps all of that batch in memory."""
    batches = [pa.concat_batches([batch]) for batch in table.to_batches()]
    return pa.Table.from_batches(batches, table.schema)


def no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


def stored(schema: pa.Schema) -> pa.Schema:
    """The schema that rows wait in. Any column may be null, as a join can make it."""
    return pa.schema([(each.name, _decoded(each.type)) for each in schema])


def _decoded(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries, which every piece would drag along, unless their order matters."""
    if is_.is_dictionary(kind):
        return kind if kind.ordered else kind.value_type
    if "dictionary<" not in str(kind):
        return kind
    if is_.is_struct(kind):
        return pa.struct([each.with_type(_decoded(each.type)) for each in kind])
    return pa.list_(_decoded(kind.value_type)) if is_list(kind) else kind


def restored(block: pa.Table, schema: pa.Schema) -> Iterator[pa.Table]:
    """A `stored` block with `schema` again: in parts, if a dictionary cannot hold it whole."""

    def attempt(start: int, stop: int) -> pa.Table:
        return conform(block[start:stop], schema).replace_schema_metadata(schema.metadata)

    try:
        parts = [attempt(0, len(block))]
    except ValueError:
        parts = [part for _, part in piecewise(attempt, len(block))]
    for part in parts:
        if isinstance(part, Exception):
            raise part
        yield part


def side_by_side(streams: Iterable[Iterable[pa.Table]]) -> Iterator[list[pa.Table]]:
    """Equally long tables, one from each stream. The streams have the same number of rows."""
    queues = [peekable(stream) for stream in streams]
    while all(queues):
        tables = [next(queue) for queue in queues]
        rows = min(map(len, tables))
        for queue, table in zip(queues, tables, strict=True):
            if len(table) > rows:
                queue.prepend(table.slice(rows))
        yield [table.slice(0, rows) for table in tables]
