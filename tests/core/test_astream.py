import asyncio
import threading
from functools import reduce
from itertools import count
from operator import or_

import pytest

from etlrelay import (
    Batch,
    Buffer,
    Collect,
    Debug,
    Derive,
    Filter,
    FlatMap,
    Lookup,
    Pipe,
    Prefetch,
    Rejects,
    Sleep,
    Take,
    Tee,
    Throttle,
    ToBatches,
    ToRows,
    col,
    rows,
    source,
    stage,
    step,
)
from tests.async_helpers import arrivals, gathered
from tests.helpers import Boom, Tracked, raising


def test_it_runs_on_the_loops_own_thread_and_starts_none():
    def where(_):
        return threading.current_thread(), threading.active_count()

    chain = Debug() | FlatMap(range) | step(where)
    assert gathered(chain.astream(arrivals([2]))) == [where(0)] * 2


def test_table_steps_work_and_a_lookup_is_read_once():
    names = Tracked([Batch.from_rows([{"n": 1, "name": "one"}])])
    chain = ToBatches(2) | Lookup(names, on="n") | Derive(m=-col("n")) | rows(dict) | ToRows()
    found = gathered(chain.astream(arrivals({"n": n} for n in (1, 2, 1))))
    assert [(row["name"], row["m"]) for row in found] == [("one", -1), (None, -2), ("one", -1)]
    assert names.opened == 1


@pytest.mark.parametrize("n", [0, 2])
def test_take_pulls_no_more_and_all_is_closed_downstream_first(n):
    log = []

    async def endless():
        try:
            while True:
                log.append(len(log))
                yield log[-1]
        finally:
            log.append("source")

    def inner(item):
        try:
            yield from count(item)
        finally:
            log.append("inner")

    async def main():
        found = [item async for item in (FlatMap(inner) | Take(n)).astream(endless())]
        assert (found, log) == ([0, 1][:n], [0, "inner", "source"] if n else [])

    asyncio.run(main())


@pytest.mark.parametrize("kind", [step, Filter, FlatMap])
def test_an_error_has_the_note_that_it_has_in_a_run(kind):
    def notes(drain):
        with pytest.raises(Boom) as caught:
            drain(step(str) | kind(raising(Boom(), at="2")) | Take(9))
        return caught.value.__notes__

    assert notes(lambda chain: gathered(chain.astream(arrivals(range(4))))) == notes(
        lambda chain: list(chain.stream(range(4)))
    )


@pytest.mark.parametrize("kind", [step, Filter])
@pytest.mark.parametrize("error", [StopIteration, StopAsyncIteration])
def test_a_steps_stop_does_not_end_the_stream(kind, error):
    with pytest.raises(RuntimeError):
        gathered(kind(raising(error())).astream(arrivals([1])))


class Overriding(Filter):
    def stream(self, items):
        return map(str, super().stream(items))


class OverridingInRun(Take):
    def stream_in(self, run, items):
        return map(str, super().stream_in(run, items))


@pytest.mark.parametrize(
    "part",
    [
        Pipe(abs),
        Prefetch(1),
        Sleep(1),
        Throttle(1),
        Buffer(2, seconds=1),
        Tee(Collect()),
        step(abs, rejects=Rejects(Collect())),
        Lookup(source([]) | Tee(Collect()), on="n"),
        stage(sorted),
        Overriding(bool),
        OverridingInRun(1),
    ],
    ids=repr,
)
def test_other_steps_are_refused_at_once(part):
    with pytest.raises(TypeError, match=r"source\(async_iterable\)"):
        (abs | part).astream(arrivals([]))


def test_a_processors_override_is_honoured():
    class Counting(Derive):
        def process(self, item):
            return len(super().process(item).schema)

    assert gathered(Counting(b=col("a")).astream(arrivals([Batch.from_rows([{"a": 1}])]))) == [2]


def test_a_plain_iterable_and_too_many_stages_are_named():
    with pytest.raises(TypeError, match="use stream"):
        Take(1).astream([1])
    with pytest.raises(ValueError, match="2,000 stages"):
        gathered(reduce(or_, [Filter(bool)] * 2000).astream(arrivals([1])))
