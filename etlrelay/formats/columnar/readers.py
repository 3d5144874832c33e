"""`ParquetReader` and `ArrowReader`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import BinaryIO

import pyarrow as pa

from etlrelay.core.contracts import Condition
from etlrelay.formats.columnar.parquet_file import ParquetFile
from etlrelay.formats.columnar.statistics import each_group_may_match, rows_needed
from etlrelay.formats.contract import WHOLE, Part, Reading, TableReader, part_bytes
from etlrelay.formats.writing import require_flag
from etlrelay.storage.streams import seekable
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.frames import with_range_index

# Some rows, and how many rows of the file stand before them.
Placed = tuple[pa.RecordBatch, int]


class _ColumnarReader(TableReader):
    _format: str

    @abstractmethod
    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Placed]]: ...

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        with seekable(stream) as file:
            try:
                schema, parts = self._open(file, reading)
                batch = None
                for batch, start in () if reading.wanted.rows == 0 else parts:
                    yield _finished(batch, start)
                if batch is None:
                    yield _finished(_no_rows(schema), 0)
            except (ValueError, OSError, pa.ArrowException) as error:
                raise reading.error(f"cannot be read as {self._format}: {error}") from error


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _finished(batch: pa.RecordBatch, start: int) -> pa.Table:
    table = with_range_index(Batch(pa.Table.from_batches([batch])).table, start)
    # pandas' metadata would not fit what later steps make of the table.
    return table.replace_schema_metadata() if table.schema.pandas_metadata else table


def _numbered(batches: Iterable[pa.RecordBatch], start: int = 0) -> Iterator[Placed]:
    for batch in batches:
        yield batch, start
        start += len(batch)


class ParquetReader(_ColumnarReader):
    """Reads Parquet, with no more than one row group in memory.

    `drop_nanoseconds=True` allows that for INT96 times whose years are beyond a count of them.

    Such times, as Spark and Hive write them, are read as nanoseconds if every value of the column
    fits, and otherwise as microseconds. In Spark's own files they are always microseconds.
    """

    _format = "Parquet"

    def __init__(self, *, drop_nanoseconds: bool = False) -> None:
        self._drop_nanoseconds = require_flag("drop_nanoseconds", drop_nanoseconds)

    def _parts(self, stream: BinaryIO, reading: Reading, parts: int) -> Iterator[Part]:
        footer = ParquetFile(stream, reading, cut_times=self._drop_nanoseconds).metadata
        groups = map(footer.row_group, range(footer.num_row_groups))
        # A dictionary makes many rows look small, and one with no rows must start no part.
        sizes = [g.num_rows and max(g.total_byte_size, 8 * g.num_rows) for g in groups]
        part, size, most = WHOLE, 0, part_bytes(sum(sizes), parts)
        for number, more in enumerate(sizes):
            if size and more and size + more // 2 > most:
                yield replace(part, count=number - part.start)
                part, size = Part(number), 0
            size += more
        yield part

    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Placed]]:
        file = ParquetFile(stream, reading, cut_times=self._drop_nanoseconds)
        parts = _parts_of(file, reading.wanted.conditions, reading._part)
        schema = file.restored(_no_rows(file.schema)).schema
        return schema, ((file.restored(batch), start) for batch, start in parts)


def _parts_of(file: ParquetFile, conditions: Sequence[Condition], groups: Part) -> Iterator[Placed]:
    start = sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
    nothing = _no_rows(file.schema)
    verdicts = each_group_may_match(file.metadata, file.schema, conditions)
    chosen = islice(enumerate(pairwise([*verdicts, True])), groups.start, None)
    for group, (may_match, next_may) in islice(chosen, groups.count):
        rows = file.metadata.row_group(group).num_rows
        needed, end = rows if may_match else 0, start + rows
        if may_match and not next_may:  # in sorted data, the matches end inside this group
            needed = rows_needed(rows, partial(file.column, group), file.schema, conditions)
        size = file.batch_rows(group)
        places = iter(range(start, end, size))
        if needed:
            size = size if needed == rows else min(needed, size)
            for batch, at in _numbered(file.batches(group, size), start):
                yield batch, at
                next(places, None)
                if at + len(batch) >= start + needed:
                    break
        # The empty batches that a `Where` would leave, since later steps may count them.
        yield from ((nothing, at) for at in places)
        start = end


class ArrowReader(_ColumnarReader):
    """Reads Arrow IPC, in its file form (also called Feather) or its stream form."""

    _format = "Arrow IPC"

    def _open(self, stream: BinaryIO, reading: Reading) -> tuple[pa.Schema, Iterable[Placed]]:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return reader.schema, _numbered(map(_validated, batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # the format has no checksum, and bad offsets would crash
    return batch
