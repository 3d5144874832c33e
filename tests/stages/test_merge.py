import asyncio
import threading
from itertools import count

import pytest

from etlrelay import (
    Checkpoint,
    Collect,
    Concat,
    FileSink,
    Interleave,
    PerSegment,
    Prefetch,
    RunFailed,
    Select,
    Take,
    Tee,
    ToBatches,
    sink,
    source,
)
from etlrelay.ext import RunSource
from tests.helpers import PATIENCE, Boom, Tracked, our_threads, raising, rows_of

both = pytest.mark.parametrize("merge", [Concat, Interleave])


def test_concat_opens_each_source_once_the_one_before_has_closed():
    first, second, third = Tracked("ab"), Tracked("cd"), Tracked("e")
    with Concat(first, second, third).open() as items:
        assert [next(items) for _ in range(3)] == ["a", "b", "c"]
        assert (first.closed, second.closed) == (1, 0)
    assert (second.closed, third.opened) == (1, 0)


def test_interleave_passes_items_on_while_another_source_waits():
    release = threading.Event()

    def slow():
        release.wait(PATIENCE)
        yield "slow"

    with Interleave(source(slow), source([1, None])).open() as items:
        assert [next(items), next(items)] == [1, None]
        release.set()
        assert list(items) == ["slow"]


@both
@pytest.mark.parametrize("after", [Take(9), Prefetch(1) | Take(9)])
def test_an_early_stop_closes_every_source_and_reads_little(merge, after):
    sources = [Tracked(count()) for _ in range(3)]
    assert len(list(merge(*sources) | after)) == 9
    assert [each.closed for each in sources] == [each.opened for each in sources]
    assert sum(each.pulled for each in sources) <= 13
    assert not our_threads()


def test_one_failure_closes_the_others_which_learn_of_it():
    error, told, started = Boom(), [], threading.Barrier(3)

    def endless():
        try:
            started.wait(PATIENCE)
            yield from count()
        except RunFailed as failure:
            told.append(failure.error)
            raise

    async def silent():
        try:
            await asyncio.to_thread(started.wait, PATIENCE)
            yield await asyncio.Event().wait()
        finally:
            told.append("cancelled")

    def failing():
        started.wait(PATIENCE)
        yield raising(error)(0)

    with pytest.raises(Boom) as caught:
        list(Interleave(source(endless), source(silent), source(failing)))
    assert (caught.value, len(error.__notes__)) == (error, 1)
    assert (set(told), our_threads()) == ({error, "cancelled"}, [])


@both
def test_the_side_sinks_of_the_sources_share_the_commit(merge, tmp_path):
    teed = source([{"a": 1}]) | Tee(FileSink(tmp_path / "side.csv"))
    with pytest.raises(Boom):
        (merge(teed, Tracked([], Boom())) | Collect()).run()
    assert list(tmp_path.iterdir()) == []
    (merge(teed, [2]) | Collect()).run()
    assert (tmp_path / "side.csv").read_text() == "a\n1\n"


@both
def test_each_source_learns_what_is_wanted(merge):
    seen = []

    class Asked(RunSource):
        def read_in(self, run, wanted):
            seen.append(wanted.columns)
            return ToBatches(1)([{"a": 1, "b": 2}])

    assert rows_of(merge(Asked(), Asked()) | Select("a")) == [{"a": 1}] * 2
    assert seen == [{"a"}] * 2


@both
def test_under_a_checkpoint_nothing_is_acknowledged_before_it_is_written(merge):
    written, acknowledged = [], []

    class Queue(RunSource):
        def __init__(self, messages):
            self.messages = messages

        def read_in(self, run, wanted):
            for message in self.messages:
                run.after_commit(lambda m=message: acknowledged.append(m in written))
                yield message

    pipeline = merge(Queue(range(20)), Queue(range(20, 40))) | PerSegment(sink(written.extend))
    pipeline.run(checkpoint=Checkpoint(None, rows=1))
    assert acknowledged == [True] * 40


@both
def test_no_sources_are_no_items_and_a_path_is_no_source(merge):
    assert list(merge()) == []
    with pytest.raises(TypeError, match="FileSource"):
        merge("a.csv")
