import asyncio
import decimal
import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial, wraps
from itertools import count
from multiprocessing import get_context

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import BaseProcessor, Collect, Interleave, Pipe, Prefetch, Rejects, Take, source, step
from tests import helpers
from tests.helpers import PATIENCE, Boom, Tracked, double, our_threads, raising, twice


def plain(item, bad=None):
    time.sleep(item % 3 / 2000)
    if item == bad:
        raise Boom(item)
    return None if item % 5 == 4 else item


def generator(item, bad=None):
    yield plain(item, bad)
    yield plain(item)


async def coroutine(item, bad=None):
    await asyncio.sleep(item % 3 / 2000)
    return plain(item, bad)


async def async_generator(item, bad=None):
    yield await coroutine(item, bad)
    yield await coroutine(item)


class Callable:
    async def __call__(self, item, bad=None):
        return plain(item, bad)


class Yielding:
    def __call__(self, item, bad=None):
        yield from generator(item, bad)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


KINDS = [
    *((op, 1, None) for op in (plain, coroutine, Callable())),
    *((op, 2, None) for op in (generator, async_generator, Yielding())),
    *((plain, 1, pool) for pool in ("threads", "processes", "dask_executor")),
    *((generator, 2, pool) for pool in ("threads", "processes", "dask_executor")),
]


@pytest.mark.parametrize(("op", "repeats", "pool"), KINDS)
def test_order_errors_and_clean_up_for_every_kind(op, repeats, pool, request):
    executor = pool and request.getfixturevalue(pool)

    @settings(max_examples=6 if pool == "dask_executor" else 30)
    @given(
        size=st.integers(0, 12),
        concurrency=st.integers(1, 4),
        order=st.sampled_from(["input", "completion"]),
        bad=st.none() | st.integers(0, 11),
        stop=st.none() | st.integers(1, 5),
    )
    def check(size, concurrency, order, bad, stop):
        src, out = Tracked(range(size)), Collect()
        options = {"concurrency": concurrency, "executor": executor, "output_order": order}
        expected = [n for n in range(size) for _ in range(repeats) if n % 5 != 4]
        if bad is not None and bad < size:
            with pytest.raises(Boom, match=str(bad)) as caught:
                (src | Pipe(partial(op, bad=bad), **options) | out).run()
            assert f"at item {bad} " in caught.value.__notes__[0]
        else:
            (src | Pipe(op, **options) | Take(stop or 99) | out).run()
            assert len(out.items) == len(expected[:stop])
        assert not Counter(out.items) - Counter(expected)
        if order == "input":
            assert out.items == expected[: len(out.items)]
        assert (src.closed, our_threads()) == (1, [])

    check()


@pytest.mark.parametrize("container", [{0: "a", 1: None}, ["a", None], ("a", None)])
def test_a_container_is_indexed(container):
    assert list(source([0, 1, 0]) | Pipe(container)) == ["a", "a"]


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (coroutine, {"executor": ThreadPoolExecutor()}),
        (partial(async_generator), {"executor": ThreadPoolExecutor()}),
        (plain, {"executor": 4}),
        (plain, {"concurrency": 0}),
        (plain, {"concurrency": True}),
        (plain, {"output_order": "random"}),
        (plain, {"retries": -1}),
        (plain, {"retry_on": "OSError"}),
        (plain, {"retry_on": KeyboardInterrupt}),
        (plain, {"retry_on": lambda: True}),
        (plain, {"retry_on": coroutine}),
        (plain, {"backoff": 2}),
        (plain, {"backoff": lambda attempt: 1}),
        (plain, {"timeout": 0}),
        (plain, {"timeout": "1"}),
        (plain, {"rate": 0}),
        (plain, {"name": 1}),
        (plain, {"rejects": Collect()}),
        (lambda a, b: a, {}),
        (42, {}),
        (step(plain, rejects=Rejects(Collect())), {}),
    ],
)
def test_bad_arguments_are_refused_at_construction(op, options):
    with pytest.raises(ValueError, match=next(iter(options), "Pipe")):
        Pipe(op, **options)


class AsyncProcessor(BaseProcessor):
    async def process(self, item):
        return await coroutine(item)


@pytest.mark.parametrize(
    "op", [lambda item: coroutine(item), step(lambda item: coroutine(item)), AsyncProcessor()]
)
def test_a_coroutine_is_awaited_however_it_is_made(op):
    pipe = Pipe(op, concurrency=2, output_order="input")
    assert (list(source(range(6)) | pipe), our_threads()) == ([0, 1, 2, 3, 5], [])


def test_a_lambdas_coroutine_runs_on_the_callers_loop_and_is_cancelled_with_the_run():
    error, started, log = TimeoutError("its own"), asyncio.Barrier(2), []

    async def work(item):
        await started.wait()
        if item == 1:
            raise error
        try:
            await asyncio.Event().wait()
        finally:
            log.append(asyncio.get_running_loop())

    async def main():
        with pytest.raises(TimeoutError) as caught:
            await (source([0, 1]) | Pipe(lambda n: work(n), concurrency=2) | Collect()).arun()
        assert (caught.value, log, our_threads()) == (error, [asyncio.get_running_loop()], [])

    asyncio.run(main())


def test_a_coroutine_that_is_yielded_is_an_error():
    def op(item):
        yield coroutine(item)

    with pytest.raises(TypeError, match="async def"):
        list(source([1]) | Pipe(op))


@pytest.mark.parametrize("is_async", [False, True])
def test_exactly_concurrency_calls_run_at_once(is_async):
    barrier, gathering, running, most = threading.Barrier(4), asyncio.Barrier(4), set(), []

    def meet(item):
        running.add(item)
        barrier.wait(PATIENCE)
        most.append(len(running))
        running.remove(item)

    async def gather(item):
        running.add(item)
        await gathering.wait()
        most.append(len(running))
        running.remove(item)

    list(source(range(12)) | Pipe(gather if is_async else meet, concurrency=4))
    assert max(most) == 4


def test_read_ahead_is_bounded_for_endless_sources_and_generators():
    src, inner = Tracked(count()), Tracked(count())

    def endless(_):
        yield from inner.read()

    for chain in (src | Pipe(double, concurrency=2), source([1]) | Pipe(endless)):
        with chain.open() as items:
            next(items)
            time.sleep(0.05)  # only gives a fault the time to show
    assert max(src.pulled, inner.pulled) < 20
    assert inner.closed == 1


def test_results_arrive_while_upstream_and_the_generator_are_blocked():
    release = threading.Event()

    def slow(item):
        yield item
        release.wait(PATIENCE)

    with (source(lambda: slow(1)) | Pipe(slow) | Pipe(double)).open() as items:
        assert next(items) == 2
        release.set()


def test_consecutive_pipes_overlap():
    barrier = threading.Barrier(2)

    def meet_at(value):
        return Pipe(lambda item: (item == value and barrier.wait(PATIENCE), item)[1])

    assert list(source([0, 1]) | meet_at(1) | meet_at(0)) == [0, 1]


@pytest.mark.parametrize("order", ["input", "completion"])
@pytest.mark.parametrize("own_pool", [False, True])
def test_a_failure_is_not_held_up_by_a_blocked_call_or_a_full_queue(order, own_pool, threads):
    release, error, started = threading.Event(), Boom(), []

    def work(item):
        started.append(item)
        if item == 1:
            raise error
        release.wait()

    pipe = Pipe(work, concurrency=2, output_order=order, executor=threads if own_pool else None)
    with pytest.raises(Boom) as caught:
        list(source(count) | pipe)
    release.set()
    assert caught.value is error
    assert set(started) <= {0, 1}
    assert threads.submit(int).result() == 0


def test_a_failure_interrupts_async_work():
    cancelled, started = [], asyncio.Barrier(3)

    async def work(item):
        try:
            await started.wait()
            if item == 1:
                raise Boom
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.append(item)
            raise

    with pytest.raises(Boom):
        list(source(count) | Pipe(work, concurrency=3, output_order="input"))
    assert cancelled == [2, 0]  # the earlier item first gets its time to finish
    assert not our_threads()


def test_stop_iteration_in_an_op_is_an_error(threads):
    for executor in (None, threads):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(source([1]) | Pipe(raising(StopIteration()), executor=executor))


def test_upstream_is_opened_read_and_closed_on_one_thread():
    closed = []

    def query():
        connection = sqlite3.connect(":memory:")
        try:
            while True:
                yield connection.execute("SELECT 1").fetchone()[0]
        finally:
            connection.close()
            closed.append(True)

    assert list(source(query) | Pipe(double) | Take(2)) == [2, 2]
    assert closed == [True]


def test_two_generator_pipes_share_a_pool_of_one_thread():
    def many(item):
        yield from range(40)

    with ThreadPoolExecutor(1) as pool:
        chain = source([1, 2]) | Pipe(many, executor=pool) | Pipe(twice, executor=pool)
        assert len(list(chain)) == 160


def test_exceptions_cross_a_process_boundary(processes):
    with pytest.raises(helpers.NeedsTwo, match="404: gone") as caught:
        list(source([1]) | Pipe(helpers.raise_needs_two, executor=processes))
    assert caught.value.code == 404
    assert "raise_needs_two" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match="Local, which cannot be pickled: made on the spot"):
        list(source([1]) | Pipe(helpers.raise_local, executor=processes))


def test_a_dead_worker_fails_the_run_even_with_rejects():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(BrokenExecutor):
        list(
            source(range(9))
            | Pipe(helpers.die_on_three, executor=pool, retries=1, rejects=Rejects(Collect()))
        )


@pytest.mark.parametrize("is_async", [False, True])
def test_retries_start_from_the_original_item_and_count_against_the_rate(is_async, monkeypatch):
    monkeypatch.setattr("etlrelay.runtime.retry._FIRST_BACKOFF_SECONDS", 0.001)
    times, tries = [], Counter()

    def flaky(row):
        times.append(time.monotonic())
        number = row.pop("n")
        tries[number] += 1
        if tries[number] < 3:
            raise OSError
        return number

    async def flaky_async(row):
        return flaky(row)

    started = time.monotonic()
    pipe = Pipe(flaky_async if is_async else flaky, concurrency=4, retries=2, rate=100)
    assert sorted(source({"n": n} for n in range(4)) | pipe) == [0, 1, 2, 3]
    assert len(times) == 12
    assert all(at - started >= index / 100 for index, at in enumerate(sorted(times)))


def test_retries_are_limited_to_retry_on_and_never_repeat_output():
    calls = []

    def fail(item):
        calls.append(item)
        raise Boom

    def fail_late(item):
        yield item
        fail(item)

    for pipe in (Pipe(fail, retries=3, retry_on=OSError), Pipe(fail_late, retries=3)):
        with pytest.raises(Boom):
            list(source([1]) | pipe)
    with pytest.raises(Boom):
        list(source([2]) | Pipe(fail, retries=1))
    assert calls == [1, 1, 2, 2]


def test_ctrl_c_ends_the_process_although_calls_are_blocked():
    code = """
        import threading
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from etlrelay import Collect, Pipe, source
        def block(item):
            print("blocked", flush=True)
            threading.Event().wait()
        def numbers():
            yield 1
            threading.Event().wait()
        (source(numbers) | Pipe(block) | Collect()).run()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(helpers.python_command(code), **pipes) as process:
        assert process.stdout.readline() == "blocked\n"
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=PATIENCE)[1]


def test_a_generator_keeps_its_context_on_a_pool_and_behind_a_decorator(threads):
    def thirds(_):
        with decimal.localcontext(prec=2):
            yield str(decimal.Decimal(1) / 3)
            yield str(decimal.Decimal(2) / 3)

    for pipe in (Pipe(thirds, executor=threads), Pipe(wraps(thirds)(lambda n: thirds(n)))):
        assert list(source([1]) | pipe) == ["0.33", "0.67"]


@pytest.mark.parametrize("ahead", [Prefetch(2), Pipe(double), Pipe(coroutine), None])
@pytest.mark.parametrize("has_started", [False, True])
def test_ctrl_c_while_the_first_thread_starts_leaves_none(ahead, has_started, monkeypatch):
    start, interrupts = threading.Thread.start, [KeyboardInterrupt()]

    def interrupted(thread):
        is_hit = interrupts and thread.name == "etlrelay-reader"
        if has_started or not is_hit:
            start(thread)
            threads.append(thread)
        if is_hit:
            raise interrupts.pop()

    threads, src = [], Tracked(count())
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(Interleave(src) if ahead is None else src | ahead)
    for thread in threads:
        thread.join(PATIENCE)
    assert (our_threads(), src.closed) == ([], src.opened)
