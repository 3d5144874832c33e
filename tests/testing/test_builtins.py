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
KNOWN = {"name": str, "age": st.sampled_from([0, None, 1, 2])}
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
        (e.Lookup(SMALL, on="age", how="inner"), KNOWN, []),
        (e.Lookup(SMALL, on="age", rejects=e.Rejects(e.Collect())), KNOWN, []),
        (e.Expect(unique="name", rejects=e.Rejects(e.Collect())), TABLE, []),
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
        (e.Throttle(2), NUMBERS, []),
        (e.Sleep(60), NUMBERS, []),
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
    check_processor(step, inputs, skip=skip, also=["picklable"], max_examples=4)


NESTED = {"user": pa.struct({"id": pa.int8()}), "tags": pa.list_(pa.string())}
# With no skip=: each declares what does not apply to it.
UNAIDED = [
    (e.Buffer(3), int),
    (e.Buffer(3), TABLE),
    (e.Buffer(seconds=0.02), int),
    (e.Buffer(3, key=bool), int),
    (e.Buffer(10) | e.Take(12), int),
    (e.Take(100), int),
    (e.TakeRows(100), TABLE),
    (e.Skip(1), int),
    (e.TakeWhile(bool), int),
    (e.Distinct(), str),
    (e.Distinct(expire=60), int),
    (e.Catch(int, on=ValueError, replace=lambda item, error: -1), str),
    (e.Metrics(e.Pipe(double, concurrency=4)), int),
    (e.Pipe(double, concurrency=4) | e.Buffer(3), int),
    (e.Tee(e.Route(bool, [e.Collect(), e.Collect()])), int),
    (e.Flatten(), NESTED),
    (e.Explode("tags"), NESTED),
    (e.Check(adult=col("age") > 17, rejects=e.Rejects(e.Collect())), TABLE),
    (e.GroupBy("name", total=col("age").sum()), TABLE),
    (e.Window(abs, size=10, every=5, rejects=e.Rejects(e.Collect())), int),
    (e.Window("age", gap=3, rejects=e.Rejects(e.Collect())).group_by(n=e.row_count()), TABLE),
    (e.Sort("age"), TABLE),
    (e.Join(SMALL, on="age"), TABLE),
    (e.Query("SELECT age, count(*) AS n FROM input GROUP BY age"), TABLE),
    (e.Dedupe("name", latest="age"), TABLE),
]


@pytest.mark.parametrize(("step", "inputs"), UNAIDED, ids=[repr(s)[:30] for s, _ in UNAIDED])
def test_steps_need_no_skip(step, inputs):
    check_processor(step, inputs, max_examples=3 if inputs in (int, str) else 2)


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_folders(tmp_path, mode):
    src = e.FileSource(tmp_path / "lake")
    check_sink(e.FolderSink(tmp_path / "lake", mode=mode), read_back=src, max_examples=1)


def test_route(tmp_path):
    route = e.Route(col("id") > 0, {}, otherwise=e.FileSink(tmp_path / "a.arrow"))
    check_sink(route, read_back=e.FileSource(tmp_path / "a.arrow"), max_examples=2)


def test_sources_that_resume_and_those_that_are_not_set_up_to(tmp_path):
    rows = [{"id": n // 2, "n": n} for n in range(9)]
    for name in ("a.csv", "b.csv", "a.jsonl", "a.parquet"):
        e.FileSink(tmp_path / name).write(rows)
    for name in ("*.csv", "a.jsonl", "a.parquet"):
        check_source(e.FileSource(tmp_path / name))
    check_source(e.FileSource(io.BytesIO(b"a\n1\n"), e.CsvReader()))
    e.SqlSink(url := f"sqlite:///{tmp_path}/a.db", "t").write(rows)
    for options in ({}, {"cursor": "id"}, {"cursor": "id", "lag": 1}):
        check_source(e.SqlSource(url, "SELECT * FROM t", **options))


@pytest.mark.parametrize("join", [e.Concat, e.Interleave])
def test_joined_sources(join):
    check_source(join(e.source(range(200)), e.source(range(200, 400))))


CSV = e.CsvWriter(for_spreadsheet=False), e.CsvReader(types=EVERY_TYPE)
JSON_LINES = e.JsonlWriter(allow_nan=True), e.JsonlReader(types=EVERY_TYPE)


@pytest.mark.parametrize(
    ("name", "writer", "reader"),
    [
        ("a.csv", *CSV),
        ("a.jsonl.gz", *JSON_LINES),
        ("a.json", e.JsonWriter(allow_nan=True), e.JsonReader(types=EVERY_TYPE)),
        ("a.parquet", None, None),
        ("a.arrow", None, None),
    ],
)
def test_files(tmp_path, name, writer, reader):
    src = e.FileSource(tmp_path / name, reader)
    check_sink(e.FileSink(tmp_path / name, writer), EVERY_TYPE, read_back=src, max_examples=5)
    e.FileSink(tmp_path / name).write([{**dict.fromkeys(EVERY_TYPE.names), "int": 1}] * 2)
    check_source(src)


def test_sql(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    src = e.SqlSource(url, "SELECT * FROM t ORDER BY rowid")
    check_sink(e.SqlSink(url, "t"), read_back=src, max_examples=4)
    check_source(src)


def test_collect_and_lifted_sources():
    kept = e.Collect()
    # Collect shows how far a failed run got.
    check_sink(kept, read_back=lambda: kept.items, skip=["commits_nothing_on_failure"])
    check_source(e.source(range(3)) | e.Pipe(double))


@settings(max_examples=60)
@given(streams(EVERY_TYPE), st.sampled_from([CSV, JSON_LINES]))
def test_text_formats_give_back_every_type(stream, pair):
    pair[0].write(stream, file := io.BytesIO())
    found = list(pair[1].read(io.BytesIO(file.getvalue())))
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
