import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay.formats.text.floats import is_float
from etlrelay.formats.text.kernel import read_cells
from etlrelay.formats.text.notation import Notation


def to_floats(text):
    return read_cells(text, pa.float64(), Notation())


@pytest.mark.parametrize(
    "text",
    [
        "-72.886806000000007",
        "-8.625272885994111",
        "0.10000000000000001",
        "1.50000000000000000000",
        "2.2250738585072014e-308",
        "1.7976931348623157E+308",
        "0.00012345678901234567",
        "0e5",
    ],
)
def test_printed_floats(text):
    assert is_float(text)
    assert to_floats(pa.array(["1", None, text])).to_pylist() == [1.0, None, float(text)]


@pytest.mark.parametrize(
    "text",
    [
        "999999999999999.99",
        "0.100000000000000006",
        "9007199254740993.0",
        "1.44115188075855872e17",
        "1e999",
        "1e-999",
        "1e" + "9" * 30,
        "0.12345678901234567890",
    ],
)
def test_numbers_that_no_float_prints_as(text):
    assert not is_float(text)
    assert to_floats(pa.array(["1.5", text])) is None


@pytest.mark.parametrize("other", ["1.5", "1e5"])
def test_a_long_integer_is_not_a_float(other):
    assert to_floats(pa.array([other, str(2**53 + 1)])) is None


printed = st.builds(
    format,
    st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1000, 1000),
    st.sampled_from(["#.15g", "#.16g", "#.17g", "#.18g", ".16e", ".15E", ".14f", ".17f"]),
)
typed = st.from_regex(r"-?(0|[1-9][0-9]{0,3})\.[0-9]{12,17}(e-?[0-9]{1,3})?", fullmatch=True)


@settings(max_examples=300)
@given(st.lists(printed | typed, min_size=1, max_size=3))
def test_the_kernel_takes_only_floats(texts):
    found = to_floats(pa.array(texts))
    if found is not None:
        assert all(map(is_float, texts))
        assert found.to_pylist() == list(map(float, texts))


def test_neighbours_in_the_last_digit_are_told_apart():
    rng, verdicts = random.Random(1), set()
    for _ in range(1500):
        digits = str(rng.randrange(10**15, 10**17))
        text = f"{digits[:2]}.{digits[2:]}" + rng.choice(["", "", f"e{rng.randint(-300, 290)}"])
        verdicts.add(is_float(text))
        assert (to_floats(pa.array([text])) is not None) == is_float(text), text
    assert verdicts == {True, False}
