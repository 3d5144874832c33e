"""Random table chains give the same outputs with the optimiser on and off."""

import io
import operator
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Cast,
    Check,
    Collect,
    CsvReader,
    CsvWriter,
    Dedupe,
    Derive,
    Drop,
    Explode,
    FileSource,
    Filter,
    Flatten,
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
from etlrelay.core.inspect import needs_of
from etlrelay.ext import Condition, RunSource, Wanted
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
    "where between": lambda side: Where(col("a").between(1, 2) & ~col("b").is_null()),
    "where null": lambda side: Where(col("c").is_null() & (col("a") != 0)),
    "where null is in": lambda side: Where(col("b").isin([None, 1])),
    "where not": lambda side: Where(~((col("a") > 0) & col("b").isin([1]))),
    "where unguarded": lambda side: Where((col("b") != 0) & (col("a") // col("b") > 0)),
    "where rejects": lambda side: Where(
        (col("a") > 0) & (1 // col("c") > 0), rejects=Rejects(side)
    ),
    "where nothing": lambda side: Where(col("a") > 9),
    "where wrong type": lambda side: Where((col("a") > 9) & (col("b") == "x")),
    "rename": lambda side: Drop("b") | Rename({"a": "b"}),
    "rename function": lambda side: Rename(lambda name: {"a": "c", "c": "a"}.get(name, name)),
    "derive safe": lambda side: Derive(a=col("b"), c=1),
    "derive rejects": lambda side: Derive(d=col("a") // col("c"), rejects=Rejects(side)),
    "cast fails": lambda side: Cast({"c": bool}),
    "cast rejects": lambda side: Cast({"c": bool}, rejects=Rejects(side)),
    "check": lambda side: Check(small=col("c").fill_null(0) < 2),
    "check rejects": lambda side: Check(small=col("c") < 2, rejects=Rejects(side)),
    "flatten": lambda side: Derive(o={"k": 1}) | Flatten(),
    "explode": lambda side: Derive(b=[0, 1]) | Explode("b"),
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


TESTS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, values: value in values,
    "is null": lambda value, _: False,
    "is not null": lambda value, _: True,
}


def meets(row, condition):
    if (value := row[condition.column]) is None:
        return condition.operator == "is null"
    return TESTS[condition.operator](value, condition.value)


class Stingy(RunSource):
    """Leaves out all that it may."""

    def __init__(self, batch):
        self.batch = batch

    def read_in(self, run, wanted):
        names = self.batch.schema.names
        known = [each for each in wanted.conditions if each.column in names]
        kept = [row for row in self.batch.rows() if all(meets(row, each) for each in known)]
        table = Batch.from_rows(kept[: wanted.rows], self.batch.schema).table
        yield Batch(table.select([n for n in names if n in (wanted.columns or names)] or names))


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
    st.sampled_from([csv_source, parquet_source, Stingy, Stingy]),
)
@example(SAME_BUT_FOR_C, ["dedupe", "select a"], csv_source)
@example(SAME_BUT_FOR_C, ["tee", "select a"], parquet_source)
@example(SAME_BUT_FOR_C, ["where wrong type"], parquet_source)
@example([*SAME_BUT_FOR_C, {"a": 1, "b": 0, "c": None}], ["where null", "take"], parquet_source)
@example(SAME_BUT_FOR_C, ["filter", "select a"], csv_source)
def test_main_and_side_outputs_are_the_same(records, names, make_source):
    batch = Batch.from_rows(records, dict.fromkeys("abc", pa.int64()))
    # A stage of the user's own opts in to nothing, so nothing is pushed past it.
    unoptimised = make_source(batch) | stage(iter)
    assert outputs(make_source(batch), names) == outputs(unoptimised, names)


@pytest.mark.parametrize("later", ["where", "where both", "where null", "take rows", "select a"])
def test_every_step_before_one_that_wants_less(later):
    values = [2, 1, None, 0]
    records = [{"a": a, "b": b, "c": c} for c in (1, 2, 0, None) for b in values for a in values]
    batch = Batch.from_rows(records)
    for names in ([first, later] for first in STEPS if reads_a_fixed_amount([first, later])):
        assert outputs(Stingy(batch), names) == outputs(Stingy(batch) | stage(iter), names), names


def test_simple_conditions_reach_the_source_under_their_first_names():
    a, x = col("a"), col("x")
    chain = (
        Where(a.isin([1, 2]) & (a.is_null() | (a > 1)))
        | Drop("c")
        | Rename({"b": "x"})
        | Derive(d=a)
        | Select("a", "x", "d")
        | Where(x.between(1, a) & ~x.is_null() & (col("d") > 0) & (x != 9) & (x < a))
    )
    assert needs_of(chain, Wanted(rows=5)) == Wanted(
        frozenset("abc"),
        (
            Condition("a", "in", (1, 2)),
            Condition("b", ">=", 1),
            Condition("b", "is not null"),
            Condition("b", "!=", 9),
        ),
    )
    assert needs_of(Select("a", "b") | Drop("b") | Rename(str.upper), Wanted(rows=5)).rows == 5
