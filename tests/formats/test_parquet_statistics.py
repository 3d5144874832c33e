"""A row group is skipped only if its statistics prove that none of its rows is wanted."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etlrelay import FileSource, Where, col
from tests.helpers import rows_of


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32()])
def test_unequal_finds_the_nan_that_statistics_leave_out(tmp_path, kind):
    table = pa.table({"id": range(6), "x": pa.array([1.5, math.nan, 1.5, 1.5, 1.5, 2.5], kind)})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=2)
    first = pq.read_metadata(path).row_group(0).column(1).statistics
    assert (first.min, first.max, first.null_count) == (1.5, 1.5, 0)

    assert [row["id"] for row in rows_of(FileSource(path) | Where(col("x") != 1.5))] == [1, 5]
