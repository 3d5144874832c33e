"""The wanted columns of one Parquet file, in batches of bounded size, with its values intact.

INT96 holds any day and the nanoseconds within it. Arrow reads it in one unit for the whole file,
and lets nanoseconds wrap around outside the years 1677 to 2262. So such a file is opened in both
nanoseconds and microseconds, and each column is taken from the one that holds its values.
"""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etlrelay.formats.contract import Reading
from etlrelay.formats.nesting import leaves, with_empty_objects, with_innermost
from etlrelay.tables.values.constants import integer

BATCH_ROWS = 65_536
_BATCH_BYTES = 32 << 20
_LOCAL_READ_BYTES, _REMOTE_READ_BYTES = 64 << 10, 1 << 20  # for each column
_VALUE_BYTES = 8
_PROBED_ROWS = 64
_SHORT_BYTES = 60  # some writers cut the values in their statistics to 64
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"
_ORIGINAL = b"etlrelay.field"
_MAP = pa.map_(pa.string(), pa.string())


def stored_field(field: pa.Field) -> pa.Field:
    """Parquet has no struct without fields, so a map stands in, with a note of what it was."""
    kind = with_innermost(field.type, lambda inner: _MAP if inner == pa.struct([]) else inner)
    if kind == field.type:
        return field
    original = base64.b64encode(pa.schema([field]).serialize())
    return field.with_type(kind).with_metadata({_ORIGINAL: original})


def _original_type(field: pa.Field) -> pa.DataType:
    note = pa.py_buffer(base64.b64decode(field.metadata[_ORIGINAL]))
    return pa.ipc.read_schema(note).field(0).type


class ParquetFile:
    def __init__(self, stream: BinaryIO, reading: Reading, *, cut_times: bool = False) -> None:
        is_local = isinstance(getattr(stream, "raw", None), io.FileIO)
        open_file = partial(
            pq.ParquetFile,
            stream,
            pre_buffer=False,
            buffer_size=_LOCAL_READ_BYTES if is_local else _REMOTE_READ_BYTES,
            page_checksum_verification=True,
        )
        self._file = open_file()
        self.metadata = self._file.metadata
        self._open_again = partial(open_file, metadata=self.metadata)
        self._leaves = list(self.metadata.schema)
        whole = self._file.schema_arrow
        wanted = set(reading.choose(whole.names))
        fields = [field for field in whole if field.name in wanted]
        self.schema = pa.schema(fields, whole.metadata)
        self._originals = {
            f.name: _original_type(f) for f in fields if _ORIGINAL in (f.metadata or {})
        }
        self._coarse: list[str] = []
        if any(leaf.physical_type == "INT96" for leaf in self._leaves):
            self._in_microseconds = self._open_again(coerce_int96_timestamp_unit="us")
            self._coarse = self._columns_for_microseconds(reading, cut_times)
            other = self._in_microseconds.schema_arrow
            coarse = {name: other.field(name) for name in self._coarse}
            self.schema = pa.schema([coarse.get(f.name, f) for f in fields], whole.metadata)

    def batch_rows(self, group: int) -> int:
        """How many rows of `group` make a batch, whichever of its columns are wanted."""
        stored = self.metadata.row_group(group)
        size, doubtful = 0, {}
        for index, leaf in enumerate(self._leaves):
            chunk = stored.column(index)
            values, packed = chunk.num_values, chunk.total_uncompressed_size
            size += max(packed, values * max(leaf.length, _VALUE_BYTES))
            if values * packed > _BATCH_BYTES and _may_repeat_long_values(chunk):
                doubtful[index] = values
        for index, length in self._longest_values(group, list(doubtful)):
            size += doubtful[index] * length
        return max(1, min(BATCH_ROWS, _BATCH_BYTES * stored.num_rows // max(size, 1)))

    def batch_count(self) -> int:
        groups = range(self.metadata.num_row_groups)
        starts = (range(0, self.metadata.row_group(g).num_rows, self.batch_rows(g)) for g in groups)
        return max(1, sum(map(len, starts)))

    def _longest_values(self, group: int, indices: list[int]) -> Iterator[tuple[int, int]]:
        """The longest in the dictionary of each of these columns, where its rows may all be it."""
        if not indices:
            return
        file = self._open_again(read_dictionary=indices)
        for index in indices:
            for batch in file.reader.iter_batches(_PROBED_ROWS, [group], [index]):
                if used := [a.dictionary for a in _encoded_parts(batch[0]) if len(a.dictionary)]:
                    yield index, pc.max(pc.binary_length(used[0])).as_py()
                    break

    def restored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """`batch`, with what `stored_field` did undone."""
        for name, kind in self._originals.items():
            index = batch.schema.get_field_index(name)
            batch = batch.set_column(index, name, with_empty_objects(batch[index], kind))
        return batch

    def column(self, group: int, name: str) -> pa.ChunkedArray:
        file = self._in_microseconds if name in self._coarse else self._file
        parts = [batch[name] for batch in _batches(file, group, [name])]
        return pa.chunked_array(parts, self.schema.field(name).type)

    def batches(self, group: int, size: int) -> Iterator[pa.RecordBatch]:
        batches = _batches(self._file, group, self.schema.names, size)
        if not self._coarse:
            yield from batches
            return
        others, coarse = _batches(self._in_microseconds, group, self._coarse, size), {*self._coarse}
        for batch, other in zip(batches, others, strict=True):
            columns = [(other if n in coarse else batch)[n] for n in self.schema.names]
            yield pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _columns_for_microseconds(self, reading: Reading, cut_times: bool) -> list[str]:
        coarse = self._in_microseconds.schema_arrow
        names = [f.name for f in self.schema if f.type != coarse.field(f.name).type]
        far, precise = set(), set()
        for group in range(self.metadata.num_row_groups if names else 0):
            both = (_batches(file, group, names) for file in (self._file, self._in_microseconds))
            for nanos, micros in zip(*both, strict=True):
                far |= {n for n in names if _any_time(_has_wrapped, nanos[n], micros[n])}
                precise |= {n for n in names if _any_time(_has_nanoseconds, nanos[n], micros[n])}
        if not cut_times and (cut := far & precise):
            raise ValueError(
                f"the times in {min(cut)!r} have nanoseconds, and reach beyond the years 1677 to "
                "2262, and no type holds both. To read them to the microsecond, pass "
                "ParquetReader(drop_nanoseconds=True)."
            )
        # The files of one table should agree, though only some have a far date.
        is_spark = _SPARK in (self.metadata.metadata or {})
        so_far = {f.name: f.type for f in reading.known}
        usual = {n for n in names if is_spark or so_far.get(n) == coarse.field(n).type}
        return list(filter((far | (usual - precise)).__contains__, names))


def _may_repeat_long_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """A dictionary stores each value once, so the size in the file says little of that in memory.

    Writers leave long values out of the statistics, or cut them.
    """
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    if (known := chunk.statistics) is None or not known.has_min_max:
        return True
    return max(len(known.min_raw), len(known.max_raw)) > _SHORT_BYTES


def _encoded_parts(array: pa.Array) -> list[pa.Array]:
    """The dictionary arrays inside `array`, even if its own rows use none of their values."""
    if pa.types.is_struct(array.type):
        return [part for child in array.flatten() for part in _encoded_parts(child)]
    if pa.types.is_nested(array.type):
        return _encoded_parts(array.values)
    return [array] if pa.types.is_dictionary(array.type) else []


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
