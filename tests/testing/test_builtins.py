"""Every built-in step, source and sink against the kit."""

import io

import pyarrow as pa
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import etlrelay as e
from etlrelay import Batch, col
from etlrelay.testing import (
    assert_batches_equal,
    batches,
    check_processor,
    check_sink,
    check_source,
    splits,
    streams,
)
from tests.helpers import double, twice

TABLE = {"name": str, "age": pa.int32()}
NUMBERS = st.integers()
SMALL = Batch.from_rows([{"age": 0, "word": "zero"}, {"age": 1, "word": "one"}])
EVERY_TYPE = pa.schema(
    {
        "int": pa.int64(),
        "unsigned": pa.uint64(),
        "float": pa.float64(),
        "single": pa.float32(),
        "bool": pa.bool_(),
        "te xt,": pa.string(),
        "bytes": pa.binary(),
        "uuid": pa.uuid(),
        "decimal": pa.decimal128(30, 10),
        "date": pa.date32(),
        "time": pa.time64("us"),
        "naive": pa.timestamp("ms"),
        "zoned": pa.timestamp("us", "America/New_York"),
        "duration": pa.duration("ms"),
        "category": pa.dictionary(pa.int32(), pa.string()),
        "list": pa.list_(pa.float64()),
        "struct": pa.struct({"at": pa.date32(), "tags": pa.list_(pa.string())}),
        "map": pa.map_(pa.string(), pa.decimal128(5, 2)),
    }
)


def shout(name):
    return name and name.upper()


# Results come as they finish.
UNORDERED = ["keeps_order"]
# The last list grows as more items come.
CHUNKED = ["keeps_order"]


@pytest.mark.parametrize(
    ("step", "inputs", "skip"),
    [
        (e.Where(col("age") > 0), TABLE, []),
        (e.Derive(half=col("age") / 2, loud=shout), TABLE, []),
        (e.Select("age"), TABLE, []),
        (e.Drop("age"), TABLE, []),
        (e.Rename({"age": "years"}), TABLE, []),
        (e.Cast({"age": float}), TABLE, []),
        (e.Lookup(SMALL, on="age"), TABLE, []),
        (e.Lookup(SMALL, on="age", how="inner"), TABLE, []),
        (e.Dedupe("name"), TABLE, []),
        (e.Dedupe(), EVERY_TYPE, []),
        (e.TakeRows(3), TABLE, []),
        (e.rows(dict), EVERY_TYPE, []),
        (e.rows(twice, rejects=e.Rejects(e.Collect())), EVERY_TYPE, []),
        (e.ToRows(), TABLE, []),
        (e.ToRows() | e.ToBatches(2), TABLE, []),
        (e.step(double, rejects=e.Rejects(e.Collect())), NUMBERS, []),
        (e.Filter(bool), NUMBERS, []),
        (e.FlatMap(twice), NUMBERS, []),
        (e.Take(2), NUMBERS, []),
        (e.Buffer(2), NUMBERS, CHUNKED),
        (e.Buffer(2, seconds=60), NUMBERS, CHUNKED),
        (e.Prefetch(2), NUMBERS, []),
        (e.Prefetch(9) | e.Take(2), NUMBERS, []),
        (e.Throttle(1e6), NUMBERS, []),
        (e.Sleep(0), NUMBERS, []),
        (e.Debug("x"), NUMBERS, []),
        (e.Progress(), NUMBERS, []),
        (e.Metrics(double), NUMBERS, []),
        (e.Tee(e.Collect()), NUMBERS, []),
        (e.Pipe(twice, concurrency=2, output_order="input"), NUMBERS, []),
        (e.Pipe(double, concurrency=2), NUMBERS, UNORDERED),
    ],
    ids=lambda value: repr(value)[:30] if hasattr(value, "stream") else "",
)
def test_steps(step, inputs, skip):
    check_processor(step, inputs, skip=skip, also=["picklable"], max_examples=15)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("a.csv", e.CsvReader(types=EVERY_TYPE)),
        ("a.jsonl.gz", e.JsonlReader(types=EVERY_TYPE)),
        ("a.json", e.JsonReader(types=EVERY_TYPE)),
        ("a.parquet", None),
        ("a.arrow", None),
    ],
)
def test_files(tmp_path, name, reader):
    src = e.FileSource(tmp_path / name, reader)
    check_sink(e.FileSink(tmp_path / name), EVERY_TYPE, read_back=src, max_examples=10)
    e.FileSink(tmp_path / name).write([dict.fromkeys(EVERY_TYPE.names)] * 2)
    check_source(src)


def test_sql(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    src = e.SqlSource(url, "SELECT * FROM t ORDER BY rowid")
    check_sink(e.SqlSink(url, "t"), read_back=src, max_examples=8)
    check_source(src)


def test_collect_and_lifted_sources():
    kept = e.Collect()
    # Collect shows how far a failed run got.
    check_sink(kept, read_back=lambda: kept.items, skip=["commits_nothing_on_failure"])
    check_source(e.source(range(3)) | e.Pipe(double))


@settings(max_examples=60)
@given(
    streams(EVERY_TYPE),
    st.sampled_from([(e.CsvWriter, e.CsvReader), (e.JsonlWriter, e.JsonlReader)]),
)
def test_text_formats_give_back_every_type(stream, pair):
    pair[0]().write(stream, file := io.BytesIO())
    found = list(pair[1](types=EVERY_TYPE).read(io.BytesIO(file.getvalue())))
    assert_batches_equal(found, stream)


@given(st.data())
def test_splits_keep_the_rows_and_fields_keep_their_nullability(data):
    schema = pa.schema([pa.field("a", pa.int8(), nullable=False)])
    batch = data.draw(batches(schema))
    assert (batch.schema, batch.column("a").null_count) == (schema, 0)
    assert_batches_equal(data.draw(splits(batch)), batch)


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        (int, lambda v: v is None),
        (int, lambda v: v == 2**63 - 1),
        (float, lambda v: v != v),
        (str, lambda v: "\n" in (v or "")),
    ],
)
def test_awkward_values_come_up(kind, wanted):
    found = find(batches({"a": kind}), lambda batch: any(wanted(r["a"]) for r in batch.rows()))
    assert len(found) == 1


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ([{"a": 1}], r"row 1 .*\n.*\(no row\)\n.*{'a': 2}"),
        ([{"b": 1}], "the columns differ"),
        ([{"a": 1.0}, {"a": 2.0}], "type of column 'a'"),
        ([], "row 0"),
    ],
)
def test_assert_batches_equal_shows_the_first_difference(actual, message):
    with pytest.raises(AssertionError, match=message):
        assert_batches_equal(actual, pa.table({"a": [1, 2]}))
