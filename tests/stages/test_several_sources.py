"""`Zip`, `Merge`, and a `Concat` that resumes."""

import heapq
import threading
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Checkpoint,
    Concat,
    FileSink,
    FileSource,
    FolderSink,
    Merge,
    Rejects,
    ToRows,
    Where,
    Zip,
    col,
    source,
    step,
)
from etlrelay.ext import RunSource
from etlrelay.testing import check_pipeline
from tests.checkpoints.parts import Kept, Pages
from tests.helpers import Boom, Tracked, raising, rows_of

LISTS = st.lists(st.lists(st.sampled_from([None, 0, 1]), max_size=3), max_size=3)


@given(LISTS, st.booleans())
def test_zip_is_pythons(lists, strict):
    tracked = [Tracked(each) for each in lists]
    if strict and len({*map(len, lists)}) > 1:
        with pytest.raises(ValueError, match="has more.*strict=False"):
            list(Zip(*tracked))
    else:
        assert list(Zip(*tracked, strict=strict)) == list(zip(*lists, strict=False))
    assert [each.closed for each in tracked] == [each.opened for each in tracked]


@given(st.lists(st.lists(st.integers(0, 3), max_size=4), max_size=3))
def test_merge_is_pythons_or_refuses(lists):
    pairs = [[(key, {"from": number}) for key in keys] for number, keys in enumerate(lists)]
    merged = Merge(*pairs, key=itemgetter(0))
    if all(keys == sorted(keys) for keys in lists):
        assert list(merged) == list(heapq.merge(*pairs, key=itemgetter(0)))
    else:
        with pytest.raises(ValueError, match="is not sorted"):
            list(merged)


def test_nan_is_out_of_any_order():
    with pytest.raises(ValueError, match="its item 1"):
        list(Merge([2.0, float("nan"), 1.0], [1.5]))


@pytest.mark.parametrize("several", [Zip, Merge])
def test_batches_are_refused_with_advice_that_works(several):
    table = source([Batch.from_rows([{"n": 1}])])
    with pytest.raises(TypeError, match="ToRows"):
        list(several(table, table))
    assert len(list(several(table | ToRows() | len, table | ToRows() | len))) in (1, 2)


@pytest.mark.parametrize("several", [Zip, Merge])
def test_the_sources_side_sinks_commit_with_the_run_or_not_at_all(several, tmp_path):
    numbers = source(["1", "x", "2"]) | step(int, rejects=Rejects(FileSink(tmp_path / "bad.jsonl")))
    both = several(numbers, source([3, 4]))
    last = list(several([1, 2], [3, 4]))[-1]
    with pytest.raises(Boom):
        list(both | raising(Boom(), last))
    assert not list(tmp_path.iterdir())
    list(both)
    assert [row["item"] for row in rows_of(FileSource(tmp_path / "bad.jsonl"))] == ["x"]


class Broker(RunSource):
    def __init__(self, messages, acknowledged, on_take=lambda message: None):
        self.messages, self.acknowledged, self.on_take = messages, acknowledged, on_take

    def read_in(self, run, wanted):
        for message in self.messages:
            self.on_take(message)
            run.after_commit(lambda message=message: self.acknowledged.append(message))
            yield message


def test_an_item_that_merge_holds_back_is_not_acknowledged():
    done = []
    job = Merge(Broker([1, 2, 3], done), Broker([9], done)) | raising(Boom(), 3) | Kept()
    with pytest.raises(Boom):
        job.run(checkpoint=Checkpoint(None, rows=1))
    assert done == [1, 2]


def test_after_a_stop_zip_completes_the_pair_that_it_has_begun():
    checkpoint, done, kept = Checkpoint(None, rows=5), [], Kept()

    def stop(message):
        if message == 2:
            checkpoint.stop()
            threading.Event().wait(0.05)

    job = Zip(Broker([1, 2, 3], done, stop), Broker("abc", done)) | kept
    job.run(checkpoint=checkpoint)
    assert (kept.items, done) == ([(1, "a"), (2, "b")], [1, "a", 2, "b"])


def night(folder, *sources, rows=2):
    (Concat(*sources) | (kept := Kept())).run(checkpoint=Checkpoint(folder, rows=rows))
    return kept.items


@settings(max_examples=20)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=3), st.integers(1, 3))
def test_concat_gives_what_is_new_in_each_source(tmp_path_factory, growths, rows):
    folder, a, b, c = tmp_path_factory.mktemp("state"), 0, 0, 0
    for more_a, more_b, more_c in growths:
        sources = Pages(a + more_a), Pages(b + more_b, "other") | str, [*range(c + more_c)]
        expected = [*range(a, a + more_a), *map(str, range(b, b + more_b)), *range(c, c + more_c)]
        assert night(folder, *sources, rows=rows) == expected
        a, b, c = a + more_a, b + more_b, c + more_c


def test_sources_may_be_reordered_added_and_removed_but_not_swapped(tmp_path):
    assert night(tmp_path, Pages(1, "a"), Pages(2, "b")) == [0, 0, 1]
    assert night(tmp_path, Pages(3, "b"), Pages(1, "c"), Pages(1, "a")) == [2, 0]
    with pytest.raises(ValueError, match="once without the old one"):
        night(tmp_path, Pages(3, "b"), Pages(1, "c"), Pages(1, "moved"))
    assert night(tmp_path, Pages(3, "b"), Pages(1, "c")) == []
    assert night(tmp_path, Pages(3, "b"), Pages(1, "c"), Pages(1, "moved")) == [0]
    assert night(tmp_path, Pages(3, "b"), Pages(2, "a")) == [1]


@pytest.mark.parametrize(
    ("inner", "message"),
    [(source(iter([1])), "cannot resume"), (source([]) | ToRows(), "after the Concat")],
)
def test_a_concat_that_cannot_resume_is_refused(tmp_path, inner, message):
    with pytest.raises(ValueError, match=message):
        night(tmp_path, Pages(1), inner)


def test_a_concat_of_files_survives_a_kill_at_each_step(tmp_path):
    for name, numbers in {"a/1.csv": "1 2", "a/2.csv": "3 4", "b.csv": "5 6 7 8"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(["n", *numbers.split()]))
    files = Concat(
        FileSource(tmp_path / "a"), FileSource(tmp_path / "b.csv") | Where(col("n") != 6)
    )
    check_pipeline(
        lambda folder: files | FolderSink(folder / "out", mode="append"),
        lambda folder: rows_of(FileSource(folder / "out")),
    )


def test_merge_is_not_misled_by_a_later_step_that_changes_items():
    assert list(
        Merge([[1, 0], [1, 1]], [[2, 0]]) | (lambda pair: pair.insert(0, 9) or pair[1:])
    ) == [[1, 0], [1, 1], [2, 0]]


@pytest.mark.parametrize(
    "only",
    [
        lambda tag: Where(col("tag") == tag),
        lambda tag: lambda batch: Where(col("tag") == tag)(batch),
    ],
)
def test_two_views_of_one_source_keep_their_own_places_in_a_concat(tmp_path, only):
    path, kept = tmp_path / "*.csv", Kept()
    (tmp_path / "1.csv").write_text("tag,n\na,1\nb,2\n")
    a, b = (FileSource(path) | only(tag) for tag in "ab")

    def night(*sources):
        (Concat(*sources) | kept).run(checkpoint=Checkpoint(tmp_path / "state"))
        return [row["n"] for row in rows_of(source(kept.items))]

    assert night(a) == [1]
    assert night(b, a) == [1, 2]
    (tmp_path / "2.csv").write_text("tag,n\na,3\nb,4\n")
    assert night(b) == [1, 2, 4]
    assert night(b | Where(col("n") > 0)) == [1, 2, 4]
    assert night(b, a) == [1, 2, 4, 3]


def test_a_source_keeps_its_place_however_concats_are_nested(tmp_path):
    kept = Kept()
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"name\n{name}\n")
    a, b = (FileSource(tmp_path / f"{name}.csv") for name in "ab")
    for sources in Concat(Concat(a), b), Concat(Concat(a, b)), Concat(b, a):
        (sources | kept).run(checkpoint=Checkpoint(tmp_path / "state"))
    assert rows_of(source(kept.items)) == [{"name": "a"}, {"name": "b"}]
