"""Table steps that remember, under a checkpoint: batches, segments and kills change nothing."""

import math
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import chunked, unique_everseen

from etlrelay import (
    Batch,
    Cast,
    Checkpoint,
    Dedupe,
    FileSource,
    FolderSink,
    PerSegment,
    Rejects,
    Select,
    SkipRows,
    Sort,
    TakeRows,
    ToRows,
    rows,
    sink,
    source,
)
from etlrelay.testing import check_pipeline
from tests.helpers import rows_of
from tests.long import long_only


def in_runs(step, batches, cuts, folder, segment=None):
    """The rows of one run for each of `cuts`, which has that many of the batches."""
    found = []
    for cut in [*cuts, len(batches)]:
        pipeline = source(batches[:cut]) | step | ToRows() | PerSegment(sink(found.extend))
        pipeline.run(checkpoint=Checkpoint(folder, rows=segment))
    return found


def distinct(rows):
    return unique_everseen(rows, lambda row: (row["a"], row["b"]))


STEPS = {
    "one key": lambda n: (Dedupe("a"), lambda rows: unique_everseen(rows, lambda r: r["a"])),
    "two keys": lambda n: (Dedupe("b", "a"), distinct),
    "whole rows": lambda n: (Dedupe(), distinct),
    "expiring": lambda n: (Dedupe("a", "b", expire=timedelta(days=1)), distinct),
    "take": lambda n: (TakeRows(n), lambda rows: rows[:n]),
    "skip": lambda n: (SkipRows(n), lambda rows: rows[n:]),
    "page": lambda n: (SkipRows(n) | TakeRows(n), lambda rows: rows[n : 2 * n]),
}
ROWS = st.fixed_dictionaries(
    {"a": st.sampled_from([None, 1, 2, 3]), "b": st.sampled_from([None, "1", "null", "\0é"])}
)


@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=12, deadline=None)
@given(
    given_rows=st.lists(ROWS, min_size=4, max_size=14),
    size=st.integers(1, 5),
    segment=st.integers(1, 6),
    cuts=st.lists(st.integers(0, 6), max_size=2).map(sorted),
    n=st.integers(0, 7),
)
def test_the_result_is_plain_pythons(name, given_rows, size, segment, cuts, n):
    step, plain = STEPS[name](n)
    batches = list(map(Batch.from_rows, chunked(given_rows, size)))
    expected = list(plain(given_rows))
    assert rows_of(source(batches) | step) == expected
    with tempfile.TemporaryDirectory() as folder:
        assert in_runs(step, batches, cuts, folder, segment) == expected


MOMENT = datetime(2024, 10, 27, 0, 30, tzinfo=UTC)  # Berlin's clocks show 2:30 again in an hour
BERLIN = pa.timestamp("s", "Europe/Berlin")
# A column with one value, and then a column with that value again and with one that is new.
TWICE = [
    (pa.array([1], pa.int8()), pa.array([1.0, 1.5])),
    (pa.array([2]), pa.array([Decimal("2.00"), Decimal("2.01")])),
    (pa.array([math.nan]), pa.array([math.nan, math.inf])),
    (pa.array([0.0]), pa.array([-0.0, None])),
    (pa.array([date(1970, 1, 2)]), pa.array([864 * 10**11, 864 * 10**11 + 1], pa.timestamp("ns"))),
    (pa.array([MOMENT]), pa.array([MOMENT, MOMENT + timedelta(hours=1)], BERLIN)),
    (pa.array([1000], pa.time64("ns")), pa.array([1000, 1001], pa.time64("ns"))),
    (pa.array([1], pa.duration("us")), pa.array([1000, 1001], pa.duration("ns"))),
    (pa.array([b"a"]), pa.array([b"a", b"\xff"])),
    (
        pa.array([UUID(int=1).bytes], pa.uuid()),
        pa.array([UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
    ),
    (pa.array(["a"]).dictionary_encode(), pa.array(["a", "A"])),
]


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize(("first", "later"), TWICE, ids=lambda column: str(column.type))
def test_a_key_of_any_type_is_known_again_even_if_it_widens(first, later, nest, tmp_path):
    def table(column, numbers):
        if nest:
            lists = pa.ListArray.from_arrays(range(len(column) + 1), column)
            column = pa.StructArray.from_arrays([lists], ["in"])
        return Batch(pa.table({"key": column, "n": numbers}))

    batches = [table(first, [0]), table(later, [1, 2])]
    step = Dedupe("key") | Select("n")
    assert [row["n"] for row in rows_of(source(batches) | step)] == [0, 2]
    assert [row["n"] for row in in_runs(step, batches, [1], tmp_path)] == [0, 2]


def test_many_keys_are_found_again(tmp_path):
    batches = [Batch(pa.table({"a": range(0, 6000, step)})) for step in (3, 2)]
    found = [row["a"] for row in in_runs(Dedupe("a"), batches, [1], tmp_path)]
    assert found == list(unique_everseen([*range(0, 6000, 3), *range(0, 6000, 2)]))


def test_a_key_expires_that_long_after_it_was_last_seen(tmp_path, monkeypatch):
    batches, found = [], []
    for minute in (0, 40, 80, 141):
        monkeypatch.setattr(time, "time", lambda minute=minute: 1e9 + 60 * minute)
        batches.append(Batch.from_rows([{"id": 1, "minute": minute}]))
        found += in_runs(Dedupe("id", expire=timedelta(hours=1)), batches, [], tmp_path)
    assert [row["minute"] for row in found] == [0, 141]


def test_other_keys_are_refused_until_the_state_is_dropped(tmp_path):
    batches = [Batch.from_rows([{"a": 1, "b": 1}])] * 2
    in_runs(Dedupe("a", name="seen"), batches[:1], [], tmp_path)
    with pytest.raises(ValueError, match=r"drop_state=\['seen'\]"):
        in_runs(Dedupe("b", name="seen"), batches, [], tmp_path)
    found = []
    pipeline = source(batches) | Dedupe("b", name="seen") | PerSegment(sink(found.extend))
    pipeline.run(checkpoint=Checkpoint(tmp_path, drop_state=["seen"]))
    assert found == batches[1:]


@pytest.mark.parametrize("step", [Sort("a"), Dedupe("a", latest="b")], ids=repr)
def test_a_step_that_needs_all_the_rows_is_refused(step, tmp_path):
    with pytest.raises(ValueError, match="second pipeline"):
        in_runs(step, [], [], tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda rejects: Cast({"a": int}, rejects=rejects),
        lambda rejects: rows(lambda row: {"a": int(row["a"])}, rejects=rejects),
    ],
)
def test_the_positions_of_rejects_go_on_across_segments_and_runs(make, tmp_path):
    batches = [Batch.from_rows({"a": a} for a in texts) for texts in ("1x23x", "4x5x")]
    bad = []
    in_runs(make(Rejects(PerSegment(sink(bad.extend)))), batches, [1], tmp_path, segment=2)
    assert [record["position"] for record in bad] == [1, 4, 6, 8]


@long_only
def test_kills_change_nothing():
    def build(folder):
        given = [Batch.from_rows({"id": text} for text in part) for part in ("01x21", "3x2456")]
        rejects = Rejects(FolderSink(folder / "bad", mode="append"))
        steps = SkipRows(1) | Cast({"id": int}, rejects=rejects) | Dedupe("id") | TakeRows(5)
        return source(given) | steps | FolderSink(folder / "good", mode="append")

    def read_back(folder):
        return {name: rows_of(FileSource(folder / name)) for name in ("good", "bad")}

    check_pipeline(build, read_back)
