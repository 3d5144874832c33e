import operator
import pickle
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Derive, Where, col


def computed(expression, **columns):
    derive = pickle.loads(pickle.dumps(Derive(out=expression)))
    return derive.process(pa.table(columns)).column("out").to_pylist()


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod"]
numbers = st.integers(-(10**6), 10**6) | st.integers(-4000, 4000).map(lambda n: n / 10)


@given(st.sampled_from([*ARITHMETIC, "lt", "le", "eq", "ne", "ge", "gt"]), numbers, numbers)
def test_operators_agree_with_python(name, a, b):
    function = getattr(operator, name)
    for expression in (function(col("a"), col("b")), function(a, col("b")), function(col("a"), b)):
        try:
            expected = function(a, b)
        except ZeroDivisionError:
            with pytest.raises(ValueError, match="zero"):
                computed(expression, a=[a], b=[b])
        else:
            [found] = computed(expression, a=[a], b=[b])
            assert (found, type(found)) == (expected, type(expected))


def test_large_integers_stay_exact_and_overflow_is_an_error():
    assert computed(col("a") // -3, a=[2**62 + 1]) == [(2**62 + 1) // -3]
    for expression in (col("a") * 4, col("a") + col("a"), col("a") ** 2):
        with pytest.raises(ValueError, match="overflow"):
            computed(expression, a=[2**62])


def test_the_other_operations():
    assert computed(-(abs(col("a")) ** -1), a=[-2, None]) == [-0.5, None]
    assert computed(col("s") + "-" + col("s"), s=["x", None]) == ["x-x", None]
    assert computed((col("a") > 1) | col("a").is_null(), a=[1, 2, None]) == [False, True, True]
    assert computed(col("a").isin([2.5, 3]), a=[2, 3, None]) == [False, True, False]
    assert computed(col("s").isin({"x"}), s=["x", "y"]) == [True, False]
    assert computed(col("s").apply(pc.utf8_upper), s=["x"]) == ["X"]
    assert computed(col("a").apply(pc.coalesce, col("b"), 0), a=[None, 1], b=[5, 5]) == [5, 1]


@pytest.mark.parametrize(
    "expression",
    [col("a") + 1, col("a") == "x", col("a").apply(pc.utf8_upper), col("a") // 2, ~(col("a") > 1)],
)
def test_a_column_with_no_value_yet_gives_nulls(expression):
    assert computed(expression, a=[None]) == [None]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: col("a") == None, "is_null"),  # noqa: E711
        (lambda: col("a") > 1 and col("a") < 3, "&"),
        (lambda: col("a").isin("xy"), "list"),
        (lambda: computed(col("a").isin(["1"]), a=[1]), "str values for a int"),
        (lambda: computed(col("a") > "1", a=[1]), "Cast"),
        (lambda: computed(col("a").apply(pc.mean), a=[1]), "one value per row"),
        (lambda: Where(col("a")).process(pa.table({"a": [1]})), "true or false"),
    ],
)
def test_mistakes_say_what_to_write(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_numbers_that_no_one_arrow_type_holds():
    wide = pa.array([Decimal("1.5"), None], pa.decimal128(38, 20))
    assert computed(col("a") * 2 + 1, a=wide) == [4, None]
    assert computed(col("a") > 0, a=wide) == [True, None]
    assert computed(col("a") / 7, a=wide) == [Decimal("1.5") / 7, None]
    assert computed(col("a") > 0.5, a=[2**60 + 1]) == [True]
    assert computed(col("a") > 0, a=pa.array([2**64 - 1], pa.uint64())) == [True]


def test_isin_agrees_with_equality_across_types():
    assert computed(col("a").isin([date(2024, 1, 1)]), a=[datetime(2024, 1, 1)]) == [True]
    assert computed(col("a").isin([0.1]), a=[Decimal("0.1")]) == [True]


def test_filling_nulls():
    assert computed(col("a").apply(pc.coalesce, col("b")), a=[None], b=["x"]) == ["x"]
    assert computed(col("a").apply(pc.fill_null, 0), a=[None]) == [0]
    assert computed(col("a").apply(pc.fill_null, 0.5), a=[None, 1]) == [0.5, 1]


def test_decimals_stay_exact_beside_integers():
    a = [Decimal("1.1"), Decimal("-7.5"), None]
    assert computed(col("a") // 2, a=a) == [0, -4, None]
    assert computed(col("a") % 2, a=a) == [Decimal("1.1"), Decimal("0.5"), None]
    assert computed(col("a") ** 2, a=a) == [Decimal("1.21"), Decimal("56.25"), None]


def test_a_decimal_is_not_rounded_to_be_compared_with_a_float():
    a, f = [Decimal("12345678901234567.89"), Decimal("0.1"), None], 12345678901234568.0
    assert computed(col("a") == f, a=a) == [False, False, None]
    assert computed(col("a") == 0.1, a=a) == [False, True, None]
    assert computed(col("a") < 1e300, a=a) == [True, True, None]
    assert computed(col("f") > col("a"), a=a, f=[f, float("nan"), 1.0]) == [True, False, None]


def test_a_date_moved_by_whole_days_is_a_date():
    a = [date(2024, 1, 1)]
    assert computed(col("a") + timedelta(30), a=a) == [date(2024, 1, 31)]
    assert computed(col("a") - timedelta(1), a=a) == [date(2023, 12, 31)]
    assert computed(col("a") + timedelta(hours=5), a=a) == [datetime(2024, 1, 1, 5)]


@pytest.mark.parametrize("function", [pc.cumulative_sum, pc.rank, pc.fill_null_forward])
def test_apply_refuses_what_would_depend_on_the_batch(function):
    with pytest.raises(TypeError, match="looks at other rows"):
        col("a").apply(function)


def test_apply_points_a_python_function_to_derive():
    with pytest.raises(TypeError, match="lambda column"):
        col("a").apply(str.upper)


@pytest.mark.parametrize("tenth", [0.1, np.float64(0.1)])
def test_a_float_is_looked_for_among_decimals_as_it_prints(tenth):
    a = [Decimal("0.1"), Decimal("0.2")]
    assert computed(col("a").isin([tenth, 1e-9]), a=a) == [True, False]
