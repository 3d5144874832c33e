import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import pytest

from etlrelay import Collect, FileSink, Filter, Pipe, Prefetch, Take, Tee, sink, source
from tests.async_helpers import arrivals
from tests.helpers import PATIENCE, Boom, Committing, Tracked, double, our_threads, raising


async def numbers():
    for number in range(3):
        await asyncio.sleep(0)
        yield number


def test_async_sources_and_ops_run_on_the_callers_loop():
    async def loops():
        yield asyncio.get_running_loop()

    async def pair(loop):
        return loop, asyncio.get_running_loop()

    async def main():
        here, out = asyncio.get_running_loop(), Collect()
        assert [item async for item in source(loops) | Pipe(pair)] == [(here, here)]
        await (source(loops()) | Pipe(pair) | out).arun()
        assert out.items == [(here, here)]
        assert not our_threads()

    asyncio.run(main())


def test_the_loop_keeps_turning_while_a_step_blocks():
    async def main():
        loop, turned = asyncio.get_running_loop(), threading.Event()

        def wait_for_the_loop(item):
            loop.call_soon_threadsafe(turned.set)
            return turned.wait(PATIENCE)

        return [item async for item in source([1]) | wait_for_the_loop]

    assert asyncio.run(main()) == [True]


def test_plain_run_works_outside_and_inside_a_running_loop():
    chain = source(numbers) | Pipe(_add_one)

    async def main():
        return list(chain)

    assert list(chain) == asyncio.run(main()) == [1, 2, 3]
    assert not our_threads()


async def _add_one(number):
    return number + 1


def test_errors_arrive_as_the_same_object():
    error = Boom()

    async def failing():
        yield 1
        raise error

    async def iterate():
        return [item async for item in source(numbers) | raising(error)]

    for work in (iterate, (source(failing) | Collect()).arun):
        with pytest.raises(Boom) as caught:
            asyncio.run(work())
        assert caught.value is error


def test_cancellation_interrupts_cleans_up_and_commits_nothing(tmp_path):
    src, side, unwound = Tracked([{"a": 1}]), Committing(), []

    async def main():
        started = asyncio.Event()

        async def hang(item):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                unwound.append(item)

        pipeline = src | Tee(side) | Pipe(hang) | Prefetch(1) | FileSink(tmp_path / "out.csv")
        task = asyncio.create_task(pipeline.arun())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (unwound, src.closed, our_threads()) == ([{"a": 1}], 1, [])

    asyncio.run(main())
    assert side.committed is None
    assert list(tmp_path.iterdir()) == []


def test_cancellation_stops_a_busy_synchronous_chain():
    async def main():
        await asyncio.wait_for((source(count) | Filter(lambda _: False) | Collect()).arun(), 0.05)

    with pytest.raises(TimeoutError):
        asyncio.run(main())


def test_stopping_early_closes_an_async_source_without_reading_ahead():
    log = []

    async def endless():
        try:
            for number in count():
                log.append(number)
                yield number
        finally:
            log.append("closed")

    async def main():
        async with (source(endless) | double).open() as items:
            assert await anext(items) == 0

    asyncio.run(main())
    assert list(source(endless) | Take(2)) == [0, 1]
    assert log == [0, "closed", 0, 1, "closed"]


def test_a_timed_out_wait_loses_no_item():
    async def main():
        release = threading.Event()
        async with (source([1, 2]) | (lambda n: release.wait(PATIENCE) and n)).open() as items:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(items), 0.01)
            release.set()
            return [item async for item in items]

    assert asyncio.run(main()) == [1, 2]


def test_context_variables_reach_threads_and_tasks():
    request = contextvars.ContextVar("request")

    async def in_task(seen):
        return [*seen, request.get()]

    def in_thread(seen):
        return [*seen, request.get()]

    async def main():
        request.set("r1")
        with ThreadPoolExecutor(1) as pool:
            chain = source([[]]) | in_thread | Pipe(in_thread) | Pipe(in_thread, executor=pool)
            return [item async for item in chain | Pipe(in_task)]

    assert asyncio.run(main()) == [["r1"] * 4]


def test_several_tasks_can_share_one_opened_stream():
    async def take_all(items):
        return [item async for item in items]

    async def main():
        async with source(range(9)).open() as items, asyncio.timeout(PATIENCE):
            return await asyncio.gather(*(take_all(items) for _ in range(3)))

    assert sorted(item for share in asyncio.run(main()) for item in share) == list(range(9))


class Store:
    """An async sink that commits only if its input ends normally."""

    committed = failure = None

    async def write(self, items):
        try:
            self.committed = [item async for item in items]
        except BaseException as error:
            self.failure = error
            raise
        self.loop = asyncio.get_running_loop()


def test_an_async_sink_runs_on_the_callers_loop_or_on_one_of_the_runs():
    store, side = Store(), Store()
    pipeline = source(numbers) | Tee(str | sink(side.write)) | double | sink(store.write)

    async def main():
        await pipeline.arun()
        assert store.loop is side.loop is asyncio.get_running_loop()

    for run in (pipeline.run, lambda: asyncio.run(main())):
        store.committed = side.committed = None
        run()
        assert (store.committed, side.committed, our_threads()) == ([0, 2, 4], list("012"), [])


def test_an_async_sink_sees_a_failure_and_never_the_end():
    error, store, side = Boom(), Store(), Store()
    with pytest.raises(Boom) as caught:
        (Tracked([1], error) | Tee(sink(side.write)) | sink(store.write)).run()
    assert caught.value is store.failure is error
    assert (len(error.__notes__), side.committed, our_threads()) == (1, None, [])


def test_an_async_side_sink_does_not_commit_if_the_main_sink_fails_last():
    side = Store()

    def fail_at_the_end(items):
        list(items)
        raise Boom

    with pytest.raises(Boom):
        (source([1]) | Tee(sink(side.write)) | sink(fail_at_the_end)).run()
    assert side.committed is None


@pytest.mark.parametrize(
    ("error", "seen"), [(None, None), (Boom(), Boom), (asyncio.CancelledError(), RuntimeError)]
)
def test_an_async_sink_may_stop_early_or_fail(error, seen):
    src, side = Tracked(count()), Committing()

    async def first(items):
        await anext(items)
        if error is not None:
            raise error

    with nullcontext() if seen is None else pytest.raises(seen):
        (src | Tee(side) | sink(first)).run()
    assert (src.pulled, src.closed, our_threads()) == (1, 1, [])
    assert side.committed == (None if seen else [0])


def test_cancelling_a_run_cancels_its_async_sink():
    log = []

    async def main():
        started = asyncio.Event()

        async def hang(items):
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                log.append("unwound")

        task = asyncio.create_task((source(count) | sink(hang)).arun())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (log, our_threads()) == (["unwound"], [])

    asyncio.run(main())


def test_items_cross_to_and_from_the_loop_several_at_a_time(monkeypatch):
    crossings = []

    async def main():
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *a: crossings.append(wake(*a)))
        src = Tracked(count())
        async with (source(arrivals(src.read())) | Pipe(_add_one, concurrency=8)).open() as items:
            await anext(items)
            while src.pulled < 64:  # the Pipe's 32, and as many results that are ready
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.05)  # only gives a fault the time to show
            before = len(crossings)
            assert len([await anext(items) for _ in range(30)]) == 30
            assert (src.pulled <= 66, len(crossings)) == (True, before)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_an_error_that_the_loop_never_reached_is_not_raised():
    reached, side = threading.Event(), Committing()

    async def fail_on_one(number):
        if number == 1:
            reached.set()
            raise Boom
        return number

    async def main():
        chain = source([0, 1]) | Tee(side) | Pipe(fail_on_one, output_order="input")
        async with chain.open() as items:
            assert await anext(items) == 0
            await asyncio.to_thread(reached.wait, PATIENCE)
            await asyncio.sleep(0.05)  # only gives a fault the time to show

    asyncio.run(main())
    assert side.committed == [0, 1]


def test_no_step_after_a_pipe_and_no_source_before_a_take_runs_ahead():
    src, called = Tracked(count()), []

    async def main():
        chain = source(arrivals(src.read())) | Take(3) | Pipe(_add_one, concurrency=8)
        async with (chain | called.append).open() as items:
            await anext(items)
            await asyncio.sleep(0.05)  # only gives a fault the time to show

    asyncio.run(main())
    assert (src.pulled <= 3, len(called)) == (True, 1)
