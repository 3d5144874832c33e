import copy
import pickle
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from etlrelay import col, row_count, when
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.node import aggregates_in


def shape(expression):
    return (expression.operator, *map(shape, expression.operands), *expression.arguments)


def test_an_expression_can_be_inspected():
    expression = (2 - col("a") < col("b")) & ~col("c").isin(["x"])
    less = ("<", ("-", ("literal", 2), ("col", "a")), ("col", "b"))
    for each in (expression, copy.deepcopy(expression), pickle.loads(pickle.dumps(expression))):
        assert shape(each) == ("&", less, ("~", ("isin", ("col", "c"), ("x",))))
        assert each.columns == {"a", "b", "c"}


@pytest.mark.parametrize("name", ["operator", "operands", "arguments", "columns"])
def test_an_expression_cannot_be_changed(name):
    with pytest.raises(AttributeError):
        setattr(col("a"), name, ())


@pytest.mark.parametrize(
    "text",
    [
        "(-(col('a') + 1)) ** abs(col('b') - 2)",
        "(col('a') + 1).apply(coalesce, col('b') * 2, 0, memory_pool=None)",
        "(~col('a').isin([1, 2])).is_null()",
        "when(col('a').between(1, col('b')), 'x', (col('c') + 'y').fill_null(''))",
        "(col('a') * 2).sum() / row_count()",
    ],
)
def test_an_expression_prints_as_it_is_written(text):
    names = {"col": col, "when": when, "row_count": row_count, "coalesce": pc.coalesce}
    assert repr(pickle.loads(pickle.dumps(eval(text, names)))) == text


def test_a_tree_may_have_any_depth():
    total = pickle.loads(pickle.dumps(sum(col(f"c{n}") for n in range(5000))))
    table = pa.table({f"c{n}": [n] for n in range(5000)})
    assert evaluate(total, table).to_pylist() == [sum(range(5000))]
    assert repr(total).count("col(") == len(total.columns) == 5000
    cases = reduce(lambda rest, n: when(col("a") == n, -n, rest), range(1500), None)
    assert evaluate(cases, pa.table({"a": [0, 1499, 1500]})).to_pylist() == [0, -1499, None]


def test_a_part_that_is_used_twice_is_computed_once():
    doubled = reduce(lambda part, _: part + part, range(60), col("a"))
    doubled = pickle.loads(pickle.dumps(doubled))
    assert evaluate(doubled, pa.table({"a": [1]})).to_pylist() == [2**60]
    with pytest.raises(ValueError, match="overflow"):
        evaluate(doubled, pa.table({"a": [1000]}))


def test_aggregates_can_be_given_their_values():
    mean = when(row_count() > 0, col("a").sum() / 2)
    given = zip(aggregates_in(mean), [pa.array([0, 1]), pa.array([3, 5])], strict=True)
    assert evaluate(mean, pa.table({"key": ["x", "y"]}), given).to_pylist() == [None, 2.5]


def test_an_aggregate_of_an_aggregate_is_refused():
    with pytest.raises(TypeError, match="GroupBy"):
        (col("a").sum() + 1).max()
