"""One step's DuckDB database, with its memory, its folder and its piles."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import pyarrow as pa
from toolz import identity

from etlrelay.core.errors import needs_extra
from etlrelay.core.run import Run
from etlrelay.tables.engine.keys import sortable
from etlrelay.tables.engine.pile import BLOCK_ROWS, Pile, Room, no_rows, stored
from etlrelay.tables.engine.threads import ahead, interruptibly
from etlrelay.tables.values.absent import feeds_an_upsert, with_every_key
from etlrelay.tables.values.cast import cast_column, whole
from etlrelay.tables.values.widening import tables_of

T = TypeVar("T")

# What the laws of `etlrelay.testing` cannot ask of a step that reads all its input first.
WHOLE_TABLE = ("lazy", "keeps_order")
UNDER_A_CHECKPOINT = "It needs all the rows, so run it in a second pipeline, with no checkpoint."

# Rows wait in memory up to this share of the limit, but under the 2 GB that a text column holds.
_ROOM_SHARE = 0.25
_LARGEST_ROOM = 1 << 30
_BYTES_PER_THREAD = 100_000_000
_ROWS_OF_NULLS = 8192


def memory_limit() -> int:
    """The bytes that DuckDB may use."""
    text = os.environ.get("ETLRELAY_MEMORY", "").strip() or "1GB"
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([KMGT])(I?)B?", text.upper()):
        number, prefix, is_binary = match.groups()
        size = int(float(number) * (1024 if is_binary else 1000) ** ("KMGT".index(prefix) + 1))
        if 0 < size < 1 << 60:
            return size
    raise ValueError(f"ETLRELAY_MEMORY must be a size such as 256MB or 4GB, not {text!r}")


class Workspace:
    """Open for the length of a `with` block."""

    def __init__(self, run: Run, *, may_need_no_database: bool = False) -> None:
        self._run, self._limit = run, memory_limit()
        size = min(int(self._limit * _ROOM_SHARE), _LARGEST_ROOM)
        self.room = Room(size, run.temporary_folder(), partial(run.sleep, 0))
        self._closing, self._closing_first = ExitStack(), ExitStack()
        if not may_need_no_database:
            self.database  # noqa: B018 - so that a missing extra is found before any row is read

    @cached_property
    def database(self) -> Any:
        with needs_extra("duckdb"):
            import duckdb

        database = duckdb.connect(
            config={
                "memory_limit": f"{self._limit}B",
                "temp_directory": str(self.room.folder / "duckdb"),
                # Each thread needs memory that cannot spill.
                "threads": max(1, min(pa.cpu_count(), self._limit // _BYTES_PER_THREAD)),
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self._closing_first.callback(database.close)
        database.execute("SET enable_progress_bar = false")
        return database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._closing:
            self._closing_first.close()

    def pile(self, *, on_disk: bool = False) -> Pile:
        pile = Pile(self.room, on_disk=on_disk)
        self._closing.callback(pile.close)
        return pile

    def drain(self, items: Iterable[Any], watch: Callable[[pa.Table], pa.Table] = identity) -> Pile:
        """All of a stream, pulled on this thread."""
        if feeds_an_upsert(self._run):
            items = with_every_key(items, "leave out this step")
        return self.pile().fill(map(watch, tables_of(items, guesses=False)))

    def register(self, name: str, pile: Pile) -> None:
        if not pile.is_uniform():
            pile, widened = self.pile().fill(pile.blocks()), pile
            widened.close()
        pile.seal()
        self.database.register(name, pile)

    def register_keys(self, name: str, pile: Pile, keys: Sequence[pa.Field]) -> list[str]:
        """Give DuckDB a table of `row`, counted from 0, and `keys`. Returns their names in SQL."""
        columns = [f"k{number}" for number in range(len(keys))]
        needed = list(dict.fromkeys(key.name for key in keys)) or None
        keys = list(stored(pa.schema(keys)))

        def tables() -> Iterator[pa.Table]:
            start = 0
            for block in pile.blocks(needed) if pile.rows else [no_rows(pile.schema)]:
                values = [sortable(whole(cast_column(block[k.name], k.type, k.name))) for k in keys]
                rows = pa.arange(start, start + len(block))
                yield pa.Table.from_arrays([rows, *values], ["row", *columns])
                start += len(block)

        self.register(name, self.pile().fill(tables(), copy=pile.on_disk))
        return columns

    def stream(self, sql: str) -> Iterator[pa.Table]:
        """The result of a query: at least one table, so that its columns are known."""
        return self.read(self.database.sql(sql), BLOCK_ROWS)

    def read(self, relation: Any, rows: int) -> Iterator[pa.Table]:
        start = partial(relation.to_arrow_reader, rows)
        reader = self.interruptibly(start)
        with reader:
            is_empty = True
            while (batch := self.interruptibly(partial(next, reader, None))) is not None:
                is_empty = False
                yield pa.Table.from_batches([batch])
            if is_empty:
                yield no_rows(reader.schema)

    def query(self, sql: str, *, order_by: str = "") -> Pile:
        """The whole result of a query.

        Give each query one large job: DuckDB can spill a join or a sort, but under a tight limit
        one starves the other. That is why `order_by` is a query of its own.
        """
        result = self.pile().fill(self.stream(sql))
        if not order_by or result.rows < 2:
            return result
        with closing(result):
            self.register("unordered", result)
            return self.query(f"FROM unordered ORDER BY {order_by}")

    def take(self, table: pa.Table, numbers: Iterable[Any]) -> Iterator[pa.Table]:
        """The rows of `table` that the columns `numbers` ask for, a block at a time."""
        rows = self.room.block_rows(table) if len(table) else _ROWS_OF_NULLS
        parts = (each[at : at + rows] for each in numbers for at in range(0, len(each), rows))
        blocks = ahead(partial(table.take, part) for part in parts)
        return self._closing.enter_context(closing(blocks))

    def interruptibly(self, call: Callable[[], T]) -> T:
        try:
            return interruptibly(call, self.room.check, self.database.interrupt)
        except Exception as error:
            if "Out of Memory Error" not in str(error):  # through Arrow, only the text is left
                raise
            raise MemoryError(
                f"this step needs more than DuckDB's {self._limit / 1e6:,g} MB, even with the "
                "disk to spill to. Set ETLRELAY_MEMORY to a larger size."
            ) from error
