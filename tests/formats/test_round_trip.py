"""Every name and value reads back the same, or the writer has warned or refused."""

import io
import re
import warnings
from datetime import UTC
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etlrelay
from etlrelay import Batch
from etlrelay.formats.csv.syntax import NEEDS_QUOTES
from etlrelay.formats.csv.writer import needs_quotes
from etlrelay.formats.text.render import TEXT, as_text, concat, wrapped
from etlrelay.tables.values.widening import gather

FORMATS = ["Csv", "Jsonl", "Json", "Parquet", "Arrow"]
ODD = ["", " ", " a", "a ", "a", "A", "a.b", ".", "\0", "a\0b", "abc\0", "1", "1.5", "2024-01-02"]
ODD += ["a b", "a,b", "a;b", '"', "\n", "\r", "\t", "\xa0", "\x0b", "\ufeff", "sep=;", "NA", "é"]
ODD += ["column_1", "a_2", "\\", "null", "true", "list", "element", "x_view", "a:b", "#", "\x1a"]
texts = st.sampled_from(ODD) | st.text(max_size=3)
FLAT = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats(),
    pa.float32(): st.floats(width=32),
    pa.float16(): st.floats(width=16),
    pa.decimal128(20, 17): st.decimals("-1", "1", places=17),
    pa.decimal256(50, 0): st.integers(-(10**49), 10**49),
    pa.string(): texts,
    pa.large_string(): texts,
    pa.binary(): st.binary(max_size=4),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.date32(): st.dates(),
    pa.date64(): st.dates(),
    pa.time32("s"): st.integers(0, 86_399),
    pa.time64("ns"): st.integers(0, 86_400 * 10**9 - 1),
    pa.timestamp("s"): st.integers(-(10**10), 10**11),
    pa.timestamp("ns"): st.integers(-(2**62), 2**62),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.duration("ms"): st.integers(-(10**12), 10**12),
    pa.struct([]): st.just({}),
}


def nested(inner):
    return st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(lambda kind: pa.list_(kind, 2)),
        inner.filter(pa.null().__ne__).map(lambda kind: pa.map_(pa.string(), kind)),
        st.dictionaries(texts, inner, min_size=1, max_size=2).map(pa.struct),
    )


flat = st.sampled_from(list(FLAT))
labels = st.just(pa.dictionary(pa.int32(), pa.string()))
kinds = flat | st.just(pa.string()) | st.recursive(flat | labels, nested, max_leaves=3)


def values(kind):
    if kind in FLAT or pa.types.is_dictionary(kind):
        some = FLAT.get(kind, texts)
    elif pa.types.is_map(kind):
        some = st.lists(st.tuples(texts, values(kind.item_type)), max_size=2)
    elif pa.types.is_struct(kind):
        some = st.fixed_dictionaries({field.name: values(field.type) for field in kind})
    else:
        size = getattr(kind, "list_size", None)
        some = st.lists(values(kind.value_type), min_size=size or 0, max_size=2)
    return st.one_of(st.none(), some, some.map(lambda value: value))


@st.composite
def tables(draw):
    size = draw(st.integers(0, 3))
    types = draw(st.dictionaries(texts, kinds, min_size=1, max_size=3))
    return pa.table(
        {
            name: pa.array(draw(st.lists(values(kind), min_size=size, max_size=size)), kind)
            for name, kind in types.items()
        }
    )


def written(form, batches):
    getattr(etlrelay, f"{form}Writer")().write(batches, out := io.BytesIO())
    return io.BytesIO(out.getvalue())


def refusal_of(form, table):
    try:
        with warnings.catch_warnings(action="ignore"):
            written(form, [Batch(table)])
    except ValueError as error:
        return str(error)
    return None


def read_back(form, stream, types):
    options = {} if form in ("Parquet", "Arrow") else {"types": types}
    return gather(getattr(etlrelay, f"{form}Reader")(**options).read(stream))


def round_trip(form, table):
    """True if `table` came back the same, and False if the writer warned and it can be read."""
    batch = Batch(table)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        stream = written(form, [batch])
        warned = bool(caught)
        back = read_back(form, stream, str if warned else batch.schema)
    assert len(back) == len(table)
    if not warned:
        assert back.column_names == table.column_names
        assert repr(back.to_pylist()) == repr(table.to_pylist())
    return not warned


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(tables())
def test_names_and_values_come_back(form, table):
    if refusal := refusal_of(form, table):
        assert re.search("the name|empty name|only nulls|allow_nan|formula", refusal)
    else:
        round_trip(form, table)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("wrap", [pa.list_, lambda kind: pa.struct({"k": kind})])
@pytest.mark.parametrize("depth", [49, 50, 51, 63, 64, 98, 99])
def test_deep_nesting_comes_back_or_is_refused(form, wrap, depth):
    kind, value = pa.int64(), 1
    for _ in range(depth):
        kind, value = wrap(kind), [value] if wrap is pa.list_ else {"k": value}
    table = pa.table({"a": pa.array([value], kind)})
    if refusal := refusal_of(form, table):
        assert depth > 49
        assert "column 'a' is nested" in refusal
    else:
        assert round_trip(form, table)


@pytest.mark.parametrize("form", FORMATS)
def test_nested_dictionaries_may_differ_between_batches(form):
    kind = pa.list_(pa.dictionary(pa.int32(), pa.string()))
    batches = [Batch(pa.table({"a": pa.array([[label]], kind)})) for label in "xy"]
    with patch("etlrelay.formats.writing._GROUP_ROWS", 1):
        back = read_back(form, written(form, batches), batches[0].schema)
    assert back["a"].to_pylist() == [["x"], ["y"]]


@pytest.mark.parametrize("form", FORMATS[:3])
def test_a_record_too_long_to_read_is_refused(form):
    with (
        patch("etlrelay.formats.text.render.MAX_RECORD_BYTES", 100),
        patch("etlrelay.formats.csv.writer.MAX_RECORD_BYTES", 100),
    ):
        assert round_trip(form, pa.table({"a": ["x" * 80] * 5}))
        with pytest.raises(ValueError, match="could not be read back"):
            written(form, [Batch(pa.table({"a": ["x" * 101]}))])


@pytest.mark.parametrize("form", FORMATS)
def test_rows_with_no_columns_are_refused(form):
    with pytest.raises(ValueError, match="no columns"):
        written(form, [Batch(pa.table({"a": [1, 2]}).select([]))])


@given(st.lists(st.none() | texts | st.tuples(texts, texts).map("".join)), st.sampled_from(",: "))
def test_quoting_follows_the_readers_rule(cells, delimiter):
    rule = re.compile(f"{NEEDS_QUOTES}|{delimiter}".replace("$", r"\Z"))
    found = needs_quotes(pa.array(["x,", *cells], TEXT)[1:], delimiter)
    assert found.to_pylist() == [None if c is None else bool(rule.search(c)) for c in cells]


@given(st.lists(st.none() | texts), texts, texts)
def test_wrapping_is_concatenation(cells, before, after):
    array = pa.array(["x", *cells], TEXT)[1:]
    assert wrapped(array, before, after) == concat(before, array, after)


@given(st.lists(st.none() | st.dates()) | st.lists(st.none() | st.booleans()))
def test_repeated_values_are_spelled_as_each_alone_is(values):
    array = pa.array(values * 2)[1:]
    assert as_text(array) == array.cast(TEXT)
