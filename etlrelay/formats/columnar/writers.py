"""`ParquetWriter` and `ArrowWriter`."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from more_itertools import peekable
from pyarrow import types as is_

from etlrelay.formats.columnar.parquet_file import stored_field
from etlrelay.formats.columnar.readers import ArrowReader, ParquetReader
from etlrelay.formats.nesting import require_depth, with_innermost
from etlrelay.formats.writing import OneSchemaWriter, row_groups
from etlrelay.storage.streams import Borrowed, Lent
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import SchemaLike, plain

_COMPRESSIONS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")
# Past this size a column's dictionary is given up. Arrow's own 1 MiB is a whole row group of
# distinct numbers, which is several times slower to write than the plain values, and larger.
_DICTIONARY_BYTES = 128 << 10
_SAMPLED_ROWS = 8192
_CLEAR_LOSS_BYTES = 4096  # more than a sample of nearly all nulls can show
_PARQUET_LEVELS, _ARROW_LEVELS = 98, 63  # what Arrow's readers take


class ParquetWriter(OneSchemaWriter):
    """Writes Parquet, in row groups of a useful size however small the batches are.

    That is at least 131,072 rows or 32 MiB. Values may nest 98 levels deep, where a list or a map
    counts as two. Other programs see objects that never have a key as empty maps.
    """

    def __init__(self, *, schema: SchemaLike | None = None, compression: str = "snappy") -> None:
        super().__init__(schema=schema)
        if compression not in _COMPRESSIONS:
            raise ValueError(f"compression must be one of {_COMPRESSIONS}, not {compression!r}")
        self._compression = compression

    def _stored(self, field: pa.Field) -> pa.Field:
        return stored_field(field)

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        require_depth(schema, _PARQUET_LEVELS, lambda kind: not is_.is_struct(kind))
        groups = peekable(row_groups(tables))
        open_writer = partial(
            pq.ParquetWriter,
            schema=schema,
            compression=self._compression,
            use_dictionary=_worth_a_dictionary(groups.peek(pa.table({}))),
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )
        # Each group is encoded on a thread, into memory, while the next one is gathered.
        encoded, encoding = _Pieces(), None
        with Lent(encoded, open_writer) as writer, ThreadPoolExecutor(1, "etlrelay-format") as pool:
            for group in groups:
                if encoding is not None:
                    encoding.result()
                encoding = pool.submit(writer.write_table, group)
                del group  # so that it is freed as soon as it is encoded
                encoded.move_to(stream)
            if encoding is not None:
                encoding.result()
        encoded.move_to(stream)

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ParquetReader().read(stream)


class _Pieces:
    """Bytes that one thread writes while another moves them on."""

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()

    def write(self, data: memoryview) -> None:
        self._pieces.append(bytes(data))  # a copy, as Arrow may use its buffer again

    def move_to(self, stream: BinaryIO) -> None:
        view = Borrowed(stream)
        while self._pieces:
            view.write(self._pieces.popleft())


def _worth_a_dictionary(group: pa.Table) -> list[str] | bool:
    """The columns, but for those whose values hardly repeat.

    For these, Arrow would begin a dictionary in each row group, only to give it up when full.
    """
    # The order of categories is stored only as that of the dictionary.
    has_categories = any("dictionary<" in str(kind) for kind in group.schema.types)
    if has_categories or len(group) < 8 * _SAMPLED_ROWS:  # too few rows to repay the trial
        return True
    # From all over the group: the first rows of daily readings name each sensor only once.
    lots = pc.multiply(pc.random(len(group), initializer=0), integer(len(group)))
    sample = group.filter(pc.less(lots, integer(_SAMPLED_ROWS)))  # `take` would join the chunks

    def sizes(*, use_dictionary: bool) -> list[tuple[str, int]]:
        found: list[pq.FileMetaData] = []
        pq.write_table(
            sample,
            pa.MockOutputStream(),
            use_dictionary=use_dictionary,
            compression="none",
            write_statistics=False,
            metadata_collector=found,
        )
        chunks = map(found[0].row_group(0).column, range(found[0].num_columns))
        return [(chunk.path_in_schema, chunk.total_uncompressed_size) for chunk in chunks]

    both = zip(sizes(use_dictionary=True), sizes(use_dictionary=False), strict=True)
    return [path for (path, size), (_, without) in both if size < without + _CLEAR_LOSS_BYTES]


class ArrowWriter(OneSchemaWriter):
    """Writes an Arrow IPC file.

    Dictionary columns are stored as their values. Values may nest 63 levels deep, where a map
    counts as two.
    """

    def _stored(self, field: pa.Field) -> pa.Field:
        # The file form allows a column one dictionary, not one for each batch.
        return field.with_type(with_innermost(field.type, plain))

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        require_depth(schema, _ARROW_LEVELS, is_.is_map)
        with Lent(stream, partial(pa.ipc.new_file, schema=schema)) as writer:
            for group in row_groups(tables):
                writer.write_table(group.combine_chunks())

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return ArrowReader().read(stream)
