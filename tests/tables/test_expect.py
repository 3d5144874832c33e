"""Checks on a whole table: `Expect`, a foreign key, and a share of rejects."""

from datetime import datetime

import pyarrow as pa
import pytest
from more_itertools import chunked

from etlrelay import (
    Batch,
    Check,
    Checkpoint,
    Collect,
    CsvReader,
    Expect,
    FileSink,
    FileSource,
    FolderSink,
    Lookup,
    Pipe,
    Rejects,
    Select,
    Take,
    Tee,
    ToRows,
    col,
    rows,
    source,
    step,
)
from tests.helpers import rows_of

sizes = pytest.mark.parametrize("size", [1, 3, 100])


def batches(values, size):
    return source(
        [Batch.from_rows({"id": v, "x": 0} for v in part) for part in chunked(values, size)]
    )


def ids(table):
    return [row["id"] for row in rows_of(table)]


@sizes
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique": "id"}, r"\{'id': 2\} came again"),
        ({"unique": ["x", "id"]}, r"\{'x': 0, 'id': 2\} came again"),
        ({"min_rows": 5}, "has 4 rows, fewer than min_rows=5"),
        ({"max_rows": 3}, "more rows than max_rows=3"),
        (
            {"schema": {"id": str, "y": int}},
            "'y' is missing; 'id' is int, not str; 'x' is new",
        ),
    ],
)
def test_a_table_that_is_not_as_expected_commits_nothing(tmp_path, size, options, message):
    checked = batches([1, 2, 3, 2], size) | Expect(**options)
    with pytest.raises(ValueError, match=message):
        (checked | Select("x") | FileSink(tmp_path / "out.csv")).run()
    assert list(tmp_path.iterdir()) == []


@sizes
def test_a_table_at_the_limits_passes(size):
    expect = Expect(unique="id", min_rows=3, max_rows=3, schema={"x": int, "id": float})
    assert ids(batches([None, 1, 2.5], size) | expect) == [None, 1, 2.5]


def test_a_python_type_stands_for_any_size_and_an_arrow_type_for_itself():
    table = pa.table({"n": pa.array([1], pa.int8()), "at": pa.array([0], pa.timestamp("s", "UTC"))})
    assert len(list(Expect(schema={"n": int, "at": datetime})([table]))) == 1
    with pytest.raises(ValueError, match="'n' is int8, not int32"):
        list(Expect(schema={"n": pa.int32(), "at": datetime})([table]))


def test_no_batches_are_too_few_rows():
    with pytest.raises(ValueError, match="has 0 rows"):
        list(source([]) | Expect(min_rows=1))


@sizes
def test_repeats_are_set_aside(size):
    expect = Expect(unique="id", max_rows=2, rejects=Rejects(bad := Collect()))
    assert ids(batches([1, None, 1, None], size) | expect) == [1, None]
    assert [(each["position"], each["item"]["id"]) for each in bad.items] == [(2, 1), (3, None)]


@pytest.mark.parametrize(
    ("options", "message"), [({"unique": "id"}, "came again"), ({"max_rows": 3}, "more rows")]
)
def test_a_checkpoint_remembers_earlier_runs(tmp_path, options, message):
    load = (
        FileSource(tmp_path / "in")
        | Expect(**options)
        | FolderSink(tmp_path / "out", mode="append")
    )
    FileSink(tmp_path / "in/a.csv").write([{"id": 1}, {"id": 2}])
    load.run(checkpoint=Checkpoint(tmp_path / "state"))
    FileSink(tmp_path / "in/b.csv").write([{"id": 3}, {"id": 1}])
    with pytest.raises(ValueError, match=message):
        load.run(checkpoint=Checkpoint(tmp_path / "state"))
    assert ids(FileSource(tmp_path / "out")) == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_rows": 1}, "only at the end"),
        ({"schema": dict.fromkeys(["id", "x", "y"], int)}, "missing"),
    ],
)
def test_a_checkpoint_commits_nothing_unchecked(tmp_path, options, message):
    load = batches([1, 2], 1) | Expect(**options) | FolderSink(tmp_path / "out", mode="append")
    with pytest.raises((ValueError, TypeError), match=message):
        load.run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    assert list(tmp_path.rglob("*.parquet")) == []


@pytest.mark.parametrize(
    "options", [{}, {"unique": []}, {"min_rows": 2, "max_rows": 1}, {"rejects": Rejects(Collect())}]
)
def test_options_that_check_nothing_are_refused(options):
    with pytest.raises(ValueError, match=r"Expect needs|max_rows"):
        Expect(**options)


@sizes
def test_a_lookup_sets_aside_rows_with_no_match(size):
    known = Batch.from_rows([{"key": 1, "name": "one"}])
    lookup = Lookup(known, on={"id": "key"}, rejects=Rejects(bad := Collect()))
    assert rows_of(batches([7, 1, None], size) | lookup | Select("name")) == [{"name": "one"}]
    assert [(each["position"], each["item"]) for each in bad.items] == [
        (0, {"id": 7, "x": 0}),
        (2, {"id": None, "x": 0}),
    ]
    assert "no match for {'id': 7}" in bad.items[0]["error"]


def refuse_low(row):
    if row["id"] < 3:
        raise ValueError("low")
    return row


REJECTING = {
    "check": lambda to: Check(high=col("id") >= 3, rejects=to),
    "shared": lambda to: Check(a=col("id") >= 1, rejects=to) | Check(b=col("id") >= 3, rejects=to),
    "step": lambda to: ToRows() | step(refuse_low, rejects=to),
    "pipe": lambda to: ToRows() | Pipe(refuse_low, concurrency=2, rejects=to),
    "rows": lambda to: rows(refuse_low, rejects=to),
    "pipe of rows": lambda to: Pipe(rows(refuse_low, rejects=to), concurrency=2),
    "side": lambda to: Tee(Check(high=col("id") >= 3, rejects=to) | Collect()),
}


@pytest.mark.parametrize("rejecting", REJECTING.values(), ids=REJECTING)
def test_a_share_is_of_all_the_rows_though_the_bad_ones_come_first(tmp_path, rejecting):
    def run(limit):
        steps = rejecting(Rejects(Collect(), limit=limit))
        (batches(range(10), 2) | steps | FileSink(tmp_path / "out.csv")).run()

    with pytest.raises(RuntimeError, match=r"3 of the 10 rows .* more than 29%"):
        run(0.29)
    assert list(tmp_path.iterdir()) == []
    run(0.3)


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_share_of_a_readers_records(tmp_path, has_checkpoint):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n3,4\nragged\n5,6\n")

    def run(limit):
        reader = CsvReader(
            rejects=Rejects(FolderSink(tmp_path / "bad", mode="append"), limit=limit)
        )
        load = FileSource(tmp_path / "in.csv", reader) | FolderSink(tmp_path / "out", mode="append")
        load.run(checkpoint=Checkpoint(tmp_path / "state") if has_checkpoint else None)

    with pytest.raises(RuntimeError, match=r"1 of .* 4 rows"):
        run(0.24)
    run(0.25)
    assert len(rows_of(FileSource(tmp_path / "out"))) == 3


@pytest.mark.parametrize("limit", [1.0, -0.1, float("nan")])
def test_a_share_is_below_one(limit):
    with pytest.raises(ValueError, match="share below 1"):
        Rejects(Collect(), limit=limit)


def test_min_rows_holds_when_a_later_step_stops_early():
    batches = source([Batch.from_rows([{"n": n}]) for n in (1, 2.5, 3)])
    with pytest.raises(ValueError, match="fewer than min_rows=4"):
        list(batches | Expect(min_rows=4) | Take(1))
    assert [batch.rows() for batch in batches | Expect(min_rows=3) | Take(2)] == [
        [{"n": 1}],
        [{"n": 2.5}],
    ]
