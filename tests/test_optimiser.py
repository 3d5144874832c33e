"""Random table chains give the same outputs with the optimiser on and off."""

import io
import operator
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Cast,
    Collect,
    CsvReader,
    CsvWriter,
    Dedupe,
    Derive,
    Drop,
    FileSource,
    Filter,
    Lookup,
    Metrics,
    ParquetReader,
    Pipe,
    Prefetch,
    Rejects,
    Rename,
    Select,
    Take,
    TakeRows,
    Tee,
    Where,
    col,
    rows,
    stage,
)
from tests.helpers import rows_of

NAMES = Batch.from_rows([{"b": 0, "name": "zero"}, {"b": 1, "name": "one"}])
# Each takes the sink for its side output, if it has one.
STEPS = {
    "select a": lambda side: Select("a"),
    "select c, a": lambda side: Select("c", "a"),
    "drop b": lambda side: Drop("b"),
    "swap": lambda side: Rename({"a": "b", "b": "a"}),
    "where": lambda side: Where(col("b") > 0),
    "where both": lambda side: Where((col("a") <= 1) & col("c").isin([0, 2])),
    "where either": lambda side: Where((col("a") == 1) | col("b").is_null()),
    "where function": lambda side: Where(lambda c: c != 1),
    "where quotient": lambda side: Where(col("a") // col("b") >= 0),
    "derive": lambda side: Derive(a=col("b") + col("c")),
    "derive quotient": lambda side: Derive(d=col("a") // col("c")),
    "cast": lambda side: Cast({"c": float}),
    "dedupe": lambda side: Dedupe(),
    "dedupe b": lambda side: Dedupe("b"),
    "take rows": lambda side: TakeRows(3),
    "take": lambda side: Take(1),
    "filter": lambda side: Filter(lambda batch: batch.table.num_columns > 2),
    "lookup": lambda side: Lookup(NAMES, on="b"),
    "prefetch": lambda side: Prefetch(1),
    "pipe": lambda side: Pipe(Drop("c")),
    "metrics": lambda side: Metrics(Where(col("c") > 0)),
    "tee": Tee,
    "rejects": lambda side: rows(lambda row: row | {"e": 1 // row["b"]}, rejects=Rejects(side)),
}
STOPS_EARLY = {"take", "take rows"}
cells = st.none() | st.integers(0, 2)
tables = st.lists(st.fixed_dictionaries(dict.fromkeys("abc", cells)), min_size=1, max_size=8)
SAME_BUT_FOR_C = [{"a": 1, "b": 1, "c": 0}, {"a": 1, "b": 1, "c": 1}]


def csv_source(batch):
    CsvWriter().write([batch], file := io.BytesIO())
    return FileSource(io.BytesIO(file.getvalue()), CsvReader(types=batch.schema))


def parquet_source(batch):
    pq.write_table(batch.table, file := io.BytesIO(), row_group_size=2)
    return FileSource(io.BytesIO(file.getvalue()), ParquetReader())


def outputs(source, names):
    sides = [Collect() for _ in names]
    steps = [STEPS[name](side) for name, side in zip(names, sides, strict=True)]
    try:
        main = rows_of(reduce(operator.or_, steps, source))
    except (ValueError, TypeError) as error:
        return type(error)
    plain = [[i.rows() if isinstance(i, Batch) else i for i in side.items] for side in sides]
    return main, [[row for item in side for row in _as_list(item)] for side in plain]


def _as_list(item):
    return item if isinstance(item, list) else [item]


def reads_a_fixed_amount(names):
    """How far a thread has read ahead of an early stop is a matter of timing."""
    return not (STOPS_EARLY & set(names) and {"prefetch", "pipe"} & set(names))


@settings(max_examples=500)
@given(
    tables,
    st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4).filter(reads_a_fixed_amount),
    st.sampled_from([csv_source, parquet_source]),
)
@example(SAME_BUT_FOR_C, ["dedupe", "select a"], csv_source)
@example(SAME_BUT_FOR_C, ["tee", "select a"], parquet_source)
@example(SAME_BUT_FOR_C, ["filter", "select a"], csv_source)
def test_main_and_side_outputs_are_the_same(records, names, make_source):
    batch = Batch.from_rows(records, dict.fromkeys("abc", pa.int64()))
    # A stage of the user's own opts in to nothing, so nothing is pushed past it.
    unoptimised = make_source(batch) | stage(iter)
    assert outputs(make_source(batch), names) == outputs(unoptimised, names)
