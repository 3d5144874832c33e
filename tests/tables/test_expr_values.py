import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from etlrelay import col, when
from tests.tables.computing import assert_agrees, column_of, computed

a, b = col("a"), col("b")
near_ties = st.builds(lambda n, d: n / 10**d, st.integers(-9999, 9999), st.integers(0, 4))


@given(
    st.lists(st.none() | near_ties | st.floats(), max_size=4),
    st.integers(-3, 4) | st.integers(-25, 25),
)
@example([2.675, 0.285, 1.005, 0.125, -0.001, 1e307], 2)
@example([0.5, 1.5, 2.5, -0.5, 0.49999999999999994, 2.0**52 + 1], 0)
def test_floats_round_as_in_python(values, digits):
    assert_agrees(a.round(digits), lambda v: round(v, digits), values, pa.float64(), same=repr)


@given(st.lists(st.none() | st.integers(-4999, 4999), max_size=4), st.integers(-25, 4))
@example([25, 35, -25, 250, 350], -1)
@example([25, 35, -25, 250, 350], 0)
def test_exact_numbers_round_to_even(values, digits):
    cents = [value and Decimal(value) / 100 for value in values]
    for numbers, kind in [(values, pa.int16()), (cents, pa.decimal128(5, 2))]:
        assert_agrees(round(a, digits), lambda value: round(value, digits), numbers, kind)
        rounded = column_of(a.round(digits), a=pa.array(numbers, kind)).type
        assert rounded == kind if kind == pa.int16() else rounded.scale == max(digits, 0)


def test_rounding_up_past_the_type():
    assert computed(a.round(1), a=[Decimal("9.99")]) == [10]
    assert computed(a.round(-2), a=[Decimal("50.1"), Decimal("50")]) == [100, 0]
    assert column_of(a.round(1), a=pa.array([0.25], pa.float32())).type == pa.float32()
    with pytest.raises(ValueError, match="overflow"):
        computed(a.round(-1), a=pa.array([127], pa.int8()))


def test_a_power_does_not_depend_on_the_other_rows():
    assert computed(a**b, a=[3], b=[39]) == [3**39]
    assert computed(a**b, a=[3, 2, None], b=[39, -1, -1]) == [3**39, 0.5, None]
    assert computed(a**b, a=[3, 2], b=[2, -1]) == [9, 0.5]
    for exponents in ([40, 1], [40, -1]):
        with pytest.raises(ValueError, match="overflow"):
            computed(a**b, a=[3, 2], b=exponents)


@pytest.mark.parametrize(
    ("base", "exponent"), [(0, -1), (0.0, -1), (0, -0.5), (-8, 0.5), (1e300, 2), (Decimal(0), -1)]
)
def test_a_power_that_python_has_no_real_number_for_is_an_error(base, exponent):
    for expression in (a**b, a**exponent, base**b):
        with pytest.raises(ValueError, match="failed"):
            computed(expression, a=[base], b=[exponent])


@given(st.integers(-(2**63), 2**63 - 1), st.integers(1, 2**63 - 1))
@example(2**53 + 1, 3)
def test_large_integers_divide_as_in_python(top, bottom):
    assert computed(a / b, a=[top, 1], b=[bottom, 2]) == [top / bottom, 0.5]


def test_logic_has_three_values():
    ranks = {False: 0, None: 1, True: 2}
    pairs = list(product(ranks, repeat=2))
    columns = dict(zip("ab", zip(*pairs, strict=True), strict=True))
    assert computed(a & b, **columns) == [min(pair, key=ranks.get) for pair in pairs]
    assert computed(a | b, **columns) == [max(pair, key=ranks.get) for pair in pairs]
    assert computed(~a, a=list(ranks)) == [True, None, False]
    assert computed(a & b, a=[None], b=[False]) == [False]


@pytest.mark.parametrize(
    "number", ["0.1", "0.10", "0.10000000000000000001", "9007199254740993", Decimal.from_float(0.1)]
)
def test_isin_agrees_with_equality_for_a_decimal_among_floats(number):
    floats = [0.1, 2.0**53, 1.0]
    assert computed(a.isin([Decimal(number)]), a=floats) == computed(a == Decimal(number), a=floats)


cells = st.none() | st.integers(-2, 2)


@given(st.lists(st.tuples(cells, cells), max_size=6))
def test_branches_are_computed_only_for_their_own_rows(pairs):
    columns = {name: pa.array([p[i] for p in pairs], pa.int64()) for i, name in enumerate("ab")}
    guarded = when(b != 0, when(a > 0, 6 // a, 6 / b), otherwise=-1)
    assert computed(guarded, **columns) == [
        (6 // x if x and x > 0 else 6 / y) if y else -1 for x, y in pairs
    ]
    assert column_of(guarded, **columns).type == pa.float64()
    filled = when(b != 0, 0).fill_null(when(b == 0, 1)).fill_null(1 // b.fill_null(1))
    assert computed(filled, **columns) == [0 if y else 1 for _, y in pairs]
    assert computed(a.between(b, 1), **columns) == [
        None if None in pair else pair[1] <= pair[0] <= 1 for pair in pairs
    ]


PARIS = pa.timestamp("s", "Europe/Paris")


@pytest.mark.parametrize(
    ("value", "kind", "filling", "wider"),
    [
        (1, pa.int8(), 0, None),
        (1, pa.int8(), 300, pa.int64()),
        (1, pa.int64(), 0.5, pa.float64()),
        (1.5, pa.float32(), 0, None),
        (Decimal("1.50"), pa.decimal128(5, 2), 0, None),
        (Decimal("1.50"), pa.decimal128(5, 2), 0.125, pa.decimal128(6, 3)),
        ("x", pa.large_string(), "", None),
        ("x", pa.dictionary(pa.int8(), pa.string()), "y", pa.string()),
        (True, pa.bool_(), False, None),
        ([1], pa.list_(pa.int8()), [], None),
        ({"k": 1}, pa.struct({"k": pa.int64()}), {"k": 0}, None),
        (date(2024, 1, 1), pa.date32(), date(1, 1, 1), None),
        (timedelta(1), pa.duration("s"), timedelta(0), None),
        (datetime(2024, 1, 1, tzinfo=UTC), PARIS, datetime(2000, 1, 1, tzinfo=UTC), None),
    ],
)
def test_a_constant_takes_its_columns_type_if_it_fits(value, kind, filling, wider):
    column = pa.array([value, None], kind)
    for expression in (a.fill_null(filling), when(a.is_null(), filling, a)):
        assert computed(expression, a=column) == [value, filling]
        assert computed(expression, a=[None]) == [filling]
        parts = (column, column[:0], column[:1], column[1:])
        assert {column_of(expression, a=part).type for part in parts} == {wider or kind}


def test_branches_of_unlike_types_are_refused_whatever_the_rows():
    with pytest.raises(TypeError, match="both int and str"):
        computed(when(a > 0, a, "none"), a=[1])
    with pytest.raises(TypeError, match="true or false"):
        computed(when(a, 1), a=[1])


def test_cast_changes_no_value():
    assert computed(a.strip().cast(int) + 1, a=[" 7", None]) == [8, None]
    with pytest.raises(ValueError, match="the value 2.5 cannot go"):
        computed(a.cast(int), a=[2.5])


@pytest.mark.parametrize(
    "value",
    [
        1.5,
        True,
        Decimal("-1.50"),
        Decimal("1E+3"),
        date(1, 2, 3),
        timedelta(-1, 2, 3),
        datetime(1960, 1, 2, 3),
        datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    ],
)
def test_a_constant_is_what_arrow_would_make_of_it(value, monkeypatch):
    monkeypatch.delenv("PYARROW_IGNORE_TIMEZONE", raising=False)  # which importing pandera sets
    assert column_of(value, a=[0]).chunk(0).equals(pa.array([value]))


def test_plain_constants_do_not_import_pandas():
    script = """
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from etlrelay import Batch, Derive, Where, col, when
n, s = col("n"), col("s")
day = s.strip().to_date("%d/%m/%Y")
steps = Where((n > 0.5) & n.isin([1, 2]) & (day > date(2000, 1, 1))) | Derive(
    a=when(n > 1, "x", s + "y").upper()[:2], b=(n / 3).round(2).fill_null(0), c=n * Decimal("1.5"),
    d=(day + timedelta(1)).truncate("month").strftime("%b"), e=True, f=s.extract("(.)/").cast(int),
    g=day.to_datetime(zone="Europe/Paris").hour(), h=day < datetime(2030, 1, 1), i=s.split("/")[0],
)
assert len(steps(Batch.from_rows([{"n": 1, "s": "01/02/2023"}, {"n": 2, "s": "1/2/2024"}]))) == 2
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
