"""Every name and value reads back the same, or the writer has refused."""

import io
import re
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import etlrelay
from etlrelay import Batch, FileSink, FileSource, LinesReader, LinesWriter
from etlrelay.formats.text.render import TEXT, as_text, concat, wrapped
from etlrelay.tables.values.types import is_text, plain
from etlrelay.tables.values.widening import gather
from tests.formats.other_readers import ROWS_BY_SUFFIX, is_same
from tests.values import plain_names, searching, tables, texts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FORMATS = ["Csv", "Jsonl", "Json", "Parquet", "Arrow"]


def written(form, batches):
    getattr(etlrelay, f"{form}Writer")().write(batches, out := io.BytesIO())
    return io.BytesIO(out.getvalue())


def refusal_of(form, table):
    try:
        written(form, [Batch(table)])
    except ValueError as error:
        return str(error)
    return None


def read_back(form, stream, types):
    options = {} if form in ("Parquet", "Arrow") else {"types": types}
    return gather(getattr(etlrelay, f"{form}Reader")(**options).read(stream))


def assert_equal(back, table):
    assert back.column_names == table.column_names
    for theirs, ours in zip(back.columns, table.columns, strict=True):
        assert is_text(plain(theirs.type)) == is_text(plain(ours.type))
        assert all(map(is_same, theirs, ours))


def assert_comes_back(form, table):
    batch = Batch(table)
    assert_equal(read_back(form, written(form, [batch]), batch.schema), table)


def is_written(sink, path, items, reasons):
    """False if `items` were refused, for one of `reasons` and with nothing changed."""
    path.write_bytes(b"before")
    try:
        sink.write(items)
    except ValueError as error:
        refusal = str(error)
    else:
        return True
    assert re.search(reasons, refusal)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"before")
    return False


@pytest.mark.parametrize(
    ("form", "suffix", "reasons"),
    [
        ("Csv", "csv", "the name|empty name|only nulls|formula"),
        ("Jsonl", "jsonl", "allow_nan"),
        ("Json", "json", "allow_nan"),
        ("Parquet", "parquet", "^$"),
        ("Arrow", "arrow", "^$"),
        ("Excel", "xlsx", "column name|only nulls|cannot hold|control character"),
    ],
    ids=[*FORMATS, "Excel"],
)
@searching(60)
@given(tables() | tables(names=plain_names, min_rows=1))
def test_values_come_back_to_us_and_to_others_or_are_refused(
    tmp_path, form, suffix, reasons, table
):
    path, batch = tmp_path / f"a.{suffix}", Batch(table)
    if not is_written(FileSink(path), path, [batch], reasons):
        return
    assert_equal(read_back(form, io.BytesIO(path.read_bytes()), batch.schema), table)
    seen = ROWS_BY_SUFFIX[suffix](path, table.column_names)
    for theirs, ours in zip(seen, zip(*table.columns, strict=True), strict=True):
        for pair in zip(theirs, ours, strict=True):
            assert is_same(*pair)


@searching(100)
@given(st.lists(texts | st.sampled_from(["\ufeff", "\x85", "\u2028", "\ud800"]), max_size=3))
def test_lines_come_back_or_are_refused(tmp_path, lines):
    path = tmp_path / "a.txt"
    if is_written(FileSink(path, LinesWriter()), path, lines, "line break|order mark|surrogates"):
        assert list(FileSource(path, LinesReader())) == lines
        assert [line.decode() for line in path.read_bytes().splitlines()] == lines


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
        assert_comes_back(form, table)


@pytest.mark.parametrize("form", FORMATS)
def test_nested_dictionaries_may_differ_between_batches(form):
    kind = pa.list_(pa.dictionary(pa.int32(), pa.string()))
    batches = [Batch(pa.table({"a": pa.array([[label]], kind)})) for label in "xy"]
    with patch("etlrelay.formats.writing._GROUP_ROWS", 1):
        back = read_back(form, written(form, batches), batches[0].schema)
    assert back["a"].to_pylist() == [["x"], ["y"]]


@pytest.mark.parametrize("form", FORMATS[:3])
def test_a_record_too_long_to_read_is_refused(form):
    with patch("etlrelay.formats.text.render.MAX_RECORD_BYTES", 100):
        assert_comes_back(form, pa.table({"a": ["x" * 80] * 5}))
        with pytest.raises(ValueError, match="could not be read back"):
            written(form, [Batch(pa.table({"a": ["x" * 101]}))])


@pytest.mark.parametrize("form", FORMATS)
def test_rows_with_no_columns_are_refused(form):
    with pytest.raises(ValueError, match="no columns"):
        written(form, [Batch(pa.table({"a": [1, 2]}).select([]))])


@given(st.lists(st.none() | texts), texts, texts)
def test_wrapping_is_concatenation(cells, before, after):
    array = pa.array(["x", *cells], TEXT)[1:]
    assert wrapped(array, before, after) == concat(before, array, after)


@given(st.lists(st.none() | st.dates()) | st.lists(st.none() | st.booleans()))
def test_repeated_values_are_spelled_as_each_alone_is(values):
    array = pa.array(values * 2)[1:]
    assert as_text(array) == array.cast(TEXT)
