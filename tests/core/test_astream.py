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
    Metrics,
    Pipe,
    Prefetch,
    Rejects,
    Scan,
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
        Metrics(Pipe(abs)),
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


async def halved(number):
    await asyncio.sleep(0)
    return number / 2 if number % 2 == 0 else None


async def each_twice(number):
    yield number
    yield number


@pytest.mark.parametrize(
    "steps",
    [
        Pipe(halved),
        Pipe(halved, concurrency=5, output_order="input") | Buffer(4, seconds=60),
        Pipe(each_twice, concurrency=2, output_order="input") | Take(7),
        Throttle(1e6) | Sleep(0) | Metrics() | Scan(lambda total, n: (total + n, total), 0),
        Metrics(Pipe(halved) | str),
    ],
    ids=str,
)
def test_a_whole_async_chain_gives_what_a_run_gives_with_no_thread_and_leaves_no_task(steps):
    threads = threading.active_count()

    async def main():
        watched = steps | (lambda item: (item, threading.active_count() - threads))
        found = [item async for item in watched.astream(arrivals(range(30)))]
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return found

    assert asyncio.run(main()) == [(item, 0) for item in source(range(30)) | steps]


def test_all_the_calls_that_concurrency_allows_are_under_way_at_once():
    async def main():
        barrier = asyncio.Barrier(200)

        async def meet(number):
            return await barrier.wait() * 0 + number

        return [each async for each in Pipe(meet, concurrency=200).astream(arrivals(range(400)))]

    assert sorted(asyncio.run(main())) == list(range(400))


def test_a_timed_buffer_passes_a_list_on_while_its_source_waits():
    async def main():
        seen, lists = asyncio.Event(), []

        async def slow():
            yield 1
            await seen.wait()
            yield 2

        async for each in Buffer(5, seconds=0.001).astream(slow()):
            lists.append(each)
            seen.set()
        return lists

    assert asyncio.run(main()) == [[1], [2]]


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("ending", ["op fails", "source fails", "cancelled", "closed"])
def test_however_a_pipe_ends_its_calls_and_its_source_end_too(concurrency, ending):
    started, ended = [], []

    async def numbers():
        try:
            for number in count():
                if ending == "source fails" and number == 1:
                    raise Boom
                yield number
        finally:
            ended.append("source")

    async def op(number):
        started.append(number)
        try:
            if ending == "op fails" and number == 1:
                raise Boom
            await asyncio.sleep(60 * number)
            return number
        finally:
            ended.append(number)

    async def main():
        results = Pipe(op, concurrency=concurrency, output_order="input").astream(numbers())
        assert await anext(results) == 0
        if ending == "closed":
            await results.aclose()
        else:
            with pytest.raises(TimeoutError if ending == "cancelled" else Boom):
                async with asyncio.timeout(0.01 if ending == "cancelled" else None):
                    await anext(results)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert sorted(map(str, ended)) == sorted(map(str, [*started, "source"]))

    asyncio.run(main())


def test_metrics_count_on_a_loop():
    metrics = Metrics(Pipe(halved))
    assert gathered(metrics.astream(arrivals(range(5)))) == [0, 1, 2]
    assert (metrics.stats.items, metrics.stats.errors) == (3, 0)
