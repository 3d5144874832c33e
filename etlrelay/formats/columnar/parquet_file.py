"""The wanted columns of one Parquet file, with its INT96 times intact.

INT96 holds any day and the nanoseconds within it. Arrow reads it in one unit for the whole file,
and lets nanoseconds wrap around outside the years 1677 to 2262. So such a file is opened in both
nanoseconds and microseconds, and each column is taken from the one that holds its values.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etlrelay.core.errors import warn
from etlrelay.formats.contract import Reading
from etlrelay.formats.nesting import leaves
from etlrelay.tables.values.constants import integer

BATCH_ROWS = 65_536
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"


class ParquetFile:
    def __init__(self, stream: BinaryIO, reading: Reading) -> None:
        open_file = partial(
            pq.ParquetFile,
            stream,
            pre_buffer=False,
            buffer_size=1 << 20,
            page_checksum_verification=True,
        )
        self._file = open_file()
        self.metadata = self._file.metadata
        whole = self._file.schema_arrow
        wanted = set(reading.choose(whole.names))
        fields = [field for field in whole if field.name in wanted]
        self.schema = pa.schema(fields, whole.metadata)
        self._coarse: list[str] = []
        if any(column.physical_type == "INT96" for column in self.metadata.schema):
            self._in_microseconds = open_file(
                metadata=self.metadata, coerce_int96_timestamp_unit="us"
            )
            self._coarse = self._columns_for_microseconds(reading)
            other = self._in_microseconds.schema_arrow
            fields = [other.field(f.name) if f.name in self._coarse else f for f in fields]
            self.schema = pa.schema(fields, whole.metadata)

    def column(self, group: int, name: str) -> pa.ChunkedArray:
        file = self._in_microseconds if name in self._coarse else self._file
        parts = [batch[name] for batch in _batches(file, group, [name])]
        return pa.chunked_array(parts, self.schema.field(name).type)

    def batches(self, group: int, size: int) -> Iterator[pa.RecordBatch]:
        batches = _batches(self._file, group, self.schema.names, size)
        if not self._coarse:
            yield from batches
            return
        others = _batches(self._in_microseconds, group, self._coarse, size)
        for batch, other in zip(batches, others, strict=True):
            columns = [(other if n in self._coarse else batch)[n] for n in self.schema.names]
            yield pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _columns_for_microseconds(self, reading: Reading) -> list[str]:
        coarse = self._in_microseconds.schema_arrow
        names = [f.name for f in self.schema if f.type != coarse.field(f.name).type]
        far, precise = set(), set()
        for group in range(self.metadata.num_row_groups if names else 0):
            both = (_batches(file, group, names) for file in (self._file, self._in_microseconds))
            for nanos, micros in zip(*both, strict=True):
                far |= {n for n in names if _any_time(_has_wrapped, nanos[n], micros[n])}
                precise |= {n for n in names if _any_time(_has_nanoseconds, nanos[n], micros[n])}
        if cut := [name for name in names if name in far & precise]:
            warn(
                f"{reading.name}: the times in {', '.join(map(repr, cut))} reach beyond the years "
                "1677 to 2262, so they are read in microseconds, and their finer digits are lost."
            )
        # The files of one table should agree, though only some have a far date.
        is_spark = _SPARK in (self.metadata.metadata or {})
        so_far = {f.name: f.type for f in reading.known}
        usual = {n for n in names if is_spark or so_far.get(n) == coarse.field(n).type}
        return [name for name in names if name in far | (usual - precise)]


def _batches(
    file: pq.ParquetFile, group: int, names: list[str], size: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    every = file.schema_arrow.names
    # To Arrow, a dot in a name is a path into a struct.
    columns = None if names == every or any("." in name for name in every) else names
    # Each thread takes fresh memory, which costs more than a little reading does.
    threads = size == BATCH_ROWS and len(names) > 1
    for batch in file.iter_batches(size, [group], columns, use_threads=threads):
        yield batch if batch.schema.names == names else batch.select(names)


def _any_time(
    test: Callable[[pa.Array, pa.Array], pa.Array], nanos: pa.Array, micros: pa.Array
) -> bool:
    """True if `test` holds for some time, given its counts of nanoseconds and of microseconds."""
    pairs = zip(leaves(nanos), leaves(micros), strict=True)
    return any(
        test(fine.view(pa.int64()), coarse.view(pa.int64())).true_count
        for fine, coarse in pairs
        if fine.type != coarse.type
    )


def _has_wrapped(nanos: pa.Array, micros: pa.Array) -> pa.Array:
    distance = pc.subtract(pc.divide(nanos, integer(1000)), micros)
    return pc.greater(pc.abs(distance), integer(1))


def _has_nanoseconds(nanos: pa.Array, micros: pa.Array) -> pa.Array:
    return pc.not_equal(pc.multiply(micros, integer(1000)), nanos)  # both wrap around alike
