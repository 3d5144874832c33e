"""Partial aggregates give one result, however the rows are cut, shipped and spilled."""

import math
import pickle
from datetime import timedelta
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import Batch, GroupBy, Sort, col, row_count, source
from etlrelay.core.run import Run
from etlrelay.tables.engine import aggregates, group
from etlrelay.tables.engine.grouping import Groups, Reduction
from tests.tables.test_whole_table import run, spelt
from tests.values import FLAT
from tests.values import values as values_of

V = col("v")
EVERY = {
    name: getattr(V, name)()
    for name in ["sum", "mean", "median", "min", "max", "first", "last", "count", "count_distinct"]
} | {"rows": row_count()}
# Each list widens from left to right.
WIDENINGS = [
    [pa.int8(), pa.int64(), pa.float64()],
    [pa.int64(), pa.decimal128(9, 2), pa.decimal256(50, 3)],
    [pa.int64(), pa.uint64()],
    [pa.duration("s"), pa.duration("us")],
]
ROWS = st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 99) | st.none()))


@settings(max_examples=12)
@given(st.sampled_from(WIDENINGS), st.lists(ROWS, max_size=4), st.sampled_from([[], ["k"]]))
def test_one_table_or_many_in_memory_or_on_disk(kinds, parts, keys):
    tables = [
        Batch.from_rows([{"k": k, "v": v} for k, v in rows], {"k": str, "v": int}).table
        for rows in [[("c", None)], *parts]
    ]
    tables = [
        table.set_column(1, "v", cast_to(table["v"], kinds[number % len(kinds)]))
        for number, table in enumerate(tables)
    ]
    for step in GroupBy(*keys, **EVERY), Sort("v", "k", descending="v"):
        expected = spelt(run(source([source(tables).to_batch()]) | step))
        assert spelt(run(source(tables) | step)) == expected
        assert spelt(run(source(tables) | step, on_disk=True)) == expected


@pytest.mark.parametrize("kind", [kind for kind in FLAT if kind != pa.struct([])], ids=str)
@settings(max_examples=6)
@given(st.data())
def test_arrows_own_least_and_greatest_are_those_of_the_rows(kind, data):
    rows = data.draw(st.lists(st.tuples(st.integers(0, 2), values_of(kind)), max_size=8))
    check_extremes([key for key, _ in rows], pa.array([value for _, value in rows], kind))


@pytest.mark.parametrize("odd", [-0.0, math.nan, math.inf, -math.inf, None])
def test_the_least_and_greatest_of_odd_floats(odd):
    check_extremes([0, 0, 1, 1, 2], pa.array([odd, 0.0, 0.0, odd, odd]))


def check_extremes(keys, column):
    groups = Groups.by([pa.array(keys, pa.int8())], len(keys))
    for end, found in aggregates.merged({"min": column, "max": column}, groups, "").items():
        [best] = groups.reduce(found) if isinstance(found, Reduction) else [found]
        plain = column.take(groups.rows_with(end, column))
        assert (best.type, best.to_string()) == (plain.type, plain.to_string())


def cast_to(column, kind):
    return pa.array(column.to_pylist(), kind)


def test_other_processes_can_make_the_partials(processes):
    step = GroupBy("k", **EVERY)
    tables = [pa.table({"k": [n % 7 for n in range(size)], "v": range(size)}) for size in (5, 3000)]
    shipped = list(processes.map(partials_of, [step] * 2, tables))
    assert [len(partial) for [partial] in shipped] == [5, 7]
    with Run() as whole:
        found = list(step._from_partials(whole, (partial for [partial] in shipped)))
    assert found == list(source(tables) | step)


def partials_of(step, table):
    return [step._aggregation.merge([partial]) for partial in step._partials([table])]


def test_a_small_partial_leaves_its_batch_behind():
    [partial] = partials_of(GroupBy("k"), pa.table({"k": range(100_000)}).slice(0, 3))
    assert len(pickle.dumps(partial)) < 3000


@pytest.mark.parametrize("size", [50, 6000])
def test_float_sums_are_accurate_in_each_group_whatever_the_others_hold(size, monkeypatch):
    monkeypatch.setattr(group, "_LEAST_WAITING", 50_000)
    random, scales = Random(0), [1e-200, 1, 1e200]
    values = [random.uniform(-1, 1) * scales[n % 3] for n in range(6000)]
    table = pa.table({"k": [n % 3 for n in range(6000)], "v": values})
    found = run(source(table.to_batches(size)) | GroupBy("k", sum=V.sum()))
    assert found["sum"].to_pylist() == [math.fsum(values[k::3]) for k in range(3)]


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([1e16, 1.0, -1e16], 1.0),
        ([1e308, 1e308], math.inf),
        ([1e308, -1e308, 1.0], 1.0),
        ([math.inf, -math.inf], math.nan),
        ([math.nan, 1.0], math.nan),
        ([Decimal("9" * 76), Decimal(-1)], Decimal("9" * 75 + "8")),
        ([timedelta(days=10**7)] * 2, timedelta(days=2 * 10**7)),
    ],
)
def test_sums_at_the_edges(values, total):
    [found] = run(source([pa.table({"v": values})]) | GroupBy(sum=V.sum()))["sum"].to_pylist()
    assert repr(found) == repr(total)


def test_a_sum_beyond_every_decimal_is_an_error():
    with pytest.raises(ValueError, match="'v' needs more than the 76 digits"):
        run(source([pa.table({"v": [Decimal("9" * 76)] * 2})]) | GroupBy(sum=V.sum()))


def test_a_type_that_cannot_widen_is_named_as_the_user_named_it():
    tables = [pa.table({"v": [1]}), pa.table({"v": ["x"]})]
    with pytest.raises(ValueError, match="column 'v' was int, and is now str"):
        run(source(tables) | GroupBy(least=V.min()))
