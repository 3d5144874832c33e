"""A table sink that workers write, in two rounds.

A file must have the types of the whole run, and those are known only at its end. So workers first
leave their rows in the target's folder, as Arrow. Then they turn these into the sink's own files.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple, TypeVar

import pyarrow as pa
from more_itertools import constrained_batches, countable, peekable

from etlrelay.core.errors import blame
from etlrelay.core.plan import Node
from etlrelay.core.run import Handover, Run
from etlrelay.executors.tasks import Tasks
from etlrelay.storage.folders import as_folder
from etlrelay.storage.staging import StagingArea
from etlrelay.storage.stores import locate
from etlrelay.storage.streams import Borrowed
from etlrelay.tables.values.cast import conform
from etlrelay.tables.values.widening import as_tables, tables_of, widened

T = TypeVar("T")

# Of rows in memory: how much one task of the second round takes.
LEAST_SHARE_BYTES, MOST_SHARE_BYTES = 16 << 20, 256 << 20
_PRIVATE = 0o600

NewDraft = Callable[..., AbstractContextManager[tuple[str, BinaryIO]]]


class _File(NamedTuple):
    path: str
    streams: int
    size: int


@dataclass
class _Left:
    """What a worker tells of some rows: each schema, with the item that brought it."""

    file: _File | None = None
    rows: int = 0
    size: int = 0
    schemas: list[tuple[int, pa.Schema]] = field(default_factory=list)


def _leave(area: StagingArea, declared: pa.Schema | None, items: Iterable[Any]) -> Iterator[_Left]:
    counted = countable(items)
    given = tables_of(counted, guesses=False) if declared is None else as_tables(counted, declared)
    tables = peekable((table, counted.items_seen - 1) for table in given)
    options = pa.ipc.IpcWriteOptions(compression=None if area.folder.is_local else "lz4")

    def one_share(left: _Left) -> Iterator[tuple[pa.Table, int]]:
        while left.size < MOST_SHARE_BYTES and tables:
            left.size += tables.peek()[0].nbytes
            yield next(tables)

    while tables:
        left = _Left()
        if not len(first := tables.peek()[0]):  # which comes alone
            yield _Left(schemas=[(next(tables)[1], first.schema)])
            continue
        with area.create(_PRIVATE) as (path, stream):
            for schema, alike in groupby(one_share(left), lambda pair: pair[0].schema):
                left.schemas.append(((alike := peekable(alike)).peek()[1], schema))
                with pa.ipc.new_stream(Borrowed(stream), schema, options=options) as writer:
                    for table, _ in alike:
                        writer.write_table(table)
                        left.rows += len(table)
        left.file = _File(path, len(left.schemas), left.size)
        yield left


def _read(area: StagingArea, files: Iterable[_File], schema: pa.Schema) -> Iterator[pa.Table]:
    for file in files:
        with area.folder.place(file.path).open() as stream:
            for _ in range(file.streams):
                for batch in filter(len, pa.ipc.open_stream(stream)):
                    yield conform(pa.Table.from_batches([batch]), schema)


def _call(function: Any, area: StagingArea, schema: pa.Schema, files: list[_File]) -> Any:
    return function(_read(area, files, schema), area.create)


class Staged:
    """The rows of one commit, which workers have left in the sink's folder.

    `schema` and `rows` are whole once `schemas()` has ended.
    """

    def __init__(
        self, stager: "Stager", run: Run, left: Iterable[_Left], taken: Callable[[], int]
    ) -> None:
        self._stager, self._run, self._left, self._taken = stager, run, iter(left), taken
        self._files: list[_File] = []
        self._at: int | None = None  # the item for an error's note
        self.schema: pa.Schema | None = None
        self.rows = 0

    @property
    def folder(self) -> str:
        """As the sink's `staging` gave it."""
        return self._stager.folder

    def schemas(self) -> Iterator[pa.Schema]:
        """Runs the splits, and gives the rows' schema each time that it widens."""
        for left in self._left:
            if left.file is None:
                self.schema = self.schema if self.rows else left.schemas[0][1]
                continue
            self._files.append(left.file)
            known, self.rows = self.schema if self.rows else None, self.rows + left.rows
            for at, schema in left.schemas:
                self._at = self._taken() + at
                if (wider := widened(known, schema)) is not known:
                    known = self.schema = wider
                    yield wider
        self._at = self._taken() - 1 if self._taken() else None

    def _discard(self) -> None:
        if self._files:
            self.delete(file.path for file in self._files)

    def _finish(self) -> None:
        for _ in self.schemas():
            pass

    def tables(self) -> Iterator[pa.Table]:
        """All the rows, read by the driver, as `as_tables` would give them."""
        self._finish()
        if self._files:
            yield from _read(self._stager.area, self._files, self.schema)
        elif self.schema is not None:
            yield self.schema.empty_table()

    def map(self, function: Callable[[Iterator[pa.Table], NewDraft], T]) -> list[T]:
        """Workers call `function(tables, draft)` for each share of the rows, in their order.

        `with draft() as (path, stream)` makes a file, which lasts only if `move` gets it.
        """
        self._finish()
        if not self._files:
            return []
        tasks, area = self._stager.tasks, self._stager.area
        even = sum(file.size for file in self._files) // tasks.workers
        most = min(max(even, LEAST_SHARE_BYTES), MOST_SHARE_BYTES)
        shares = constrained_batches(self._files, most, get_len=lambda f: f.size, strict=False)
        calls = ((function, area, self.schema, list(share)) for share in shares)
        return tasks.map(self._run, _call, calls)

    def move(self, paths: dict[str, str]) -> None:
        """Move each draft to its new path, from the sink's folder."""
        self._stager.area.move(paths)

    def delete(self, paths: Iterable[str]) -> None:
        """Remove files that were moved, as a transaction does that aborts."""
        self._stager.area.delete(paths)


class Stager:
    """A run's use of one `StagingSink`. It outlives segments, as the tasks under way do."""

    def __init__(self, sink: Node, tasks: Tasks) -> None:
        self._sink, self.tasks = sink, tasks
        self._area: StagingArea | None = None
        self.folder = ""

    @property
    def area(self) -> StagingArea:
        assert self._area is not None
        return self._area

    def open(self, run: Run) -> Callable[[Iterable[Any]], Iterator[_Left]]:
        """Gives the workers' half of the sink."""
        self.folder, filesystem, declared = self._sink.part.staging(run)
        checkpoint = run.segment.checkpoint if run.segment else None
        self._area = StagingArea(as_folder(locate(self.folder, filesystem)), checkpoint)
        self._area.open()
        return partial(_leave, self._area, declared)

    def fed(self, run: Run, taken: Callable[[], int]) -> Handover:
        def write(transaction: Any, left: Iterable[_Left]) -> None:
            staged = Staged(self, run, left, taken)
            run.cleanup(staged._discard)
            try:
                transaction.write_staged(staged)
            except Exception as error:
                blame(error, self._sink.label, staged._at)
                raise

        return Handover(write, lambda left: left.rows)

    def close(self, *, has_failed: bool) -> None:
        if self._area is not None:
            self._area.close(has_failed=has_failed)
