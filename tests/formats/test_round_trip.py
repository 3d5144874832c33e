"""Every name and value reads back the same, or the writer has warned or refused."""

import io
import re
import warnings
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import etlrelay
from etlrelay import Batch
from etlrelay.formats.csv.syntax import NEEDS_QUOTES
from etlrelay.formats.csv.writer import needs_quotes
from etlrelay.formats.text.render import TEXT, as_text, concat, wrapped
from etlrelay.tables.values.widening import gather
from tests.values import searching, tables, texts

FORMATS = ["Csv", "Jsonl", "Json", "Parquet", "Arrow"]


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
@searching(60)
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
