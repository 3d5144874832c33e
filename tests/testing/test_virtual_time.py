"""Our timers in virtual time. Each of these would really take hours."""

import asyncio
import threading

import pytest

import etlrelay as e
from etlrelay.testing import virtual_time

HOUR = 3600


def blocking(step, items):
    return list(step.stream(items))


def on_a_loop(step, items):
    async def given():
        for item in items:
            yield item

    async def taken():
        return [item async for item in step.astream(given())]

    return asyncio.run(taken())


either_way = pytest.mark.parametrize("run", [blocking, on_a_loop])


@either_way
def test_pacing(run):
    with virtual_time() as clock:
        assert run(e.Sleep(HOUR), "ab") == ["a", "b"]
        assert clock.elapsed == 2 * HOUR
        assert run(e.Throttle(1 / HOUR), "abc") == ["a", "b", "c"]
        assert clock.elapsed == pytest.approx(4 * HOUR, rel=0.02)


@pytest.mark.parametrize("is_async", [False, True])
def test_backoff(is_async):
    def flaky(item):
        times.append(clock.elapsed)
        return item / (len(times) > 2)

    async def flaky_async(item):
        return flaky(item)

    times, op = [], flaky_async if is_async else flaky
    with virtual_time() as clock:
        assert blocking(e.Pipe(op, retries=2, backoff=lambda n, _: n * HOUR), [1]) == [1]
    assert times == [0, HOUR, 3 * HOUR]


def test_a_virtual_turn_holds_up_no_real_one():
    limit = e.RateLimit(1 / HOUR)
    with virtual_time():
        assert blocking(e.Pipe(abs, rate=limit), [-1, -2]) == [1, 2]
    assert limit.delay() == 0


@either_way
@pytest.mark.parametrize("key", [None, type])
def test_buffer(run, key):
    with virtual_time():
        step = e.Sleep(HOUR) | e.Buffer(seconds=2.5 * HOUR, key=key)
        assert run(step, range(300)) == [[n, n + 1, n + 2] for n in range(0, 300, 3)]


@pytest.mark.parametrize(("seconds", "skipped"), [(HOUR, HOUR), (0.01, 0)])
def test_a_timer_fires_while_the_source_is_blocked(seconds, skipped):
    def items():
        yield 1
        clock.advance(skipped)
        assert seen.wait(30)
        yield 2

    seen = threading.Event()
    with virtual_time() as clock:
        lists = e.Buffer(seconds=seconds).stream(items())
        assert next(lists) == [1]
        seen.set()
        assert list(lists) == [[2]]


@pytest.mark.parametrize(("pause", "kept"), [(HOUR - 1, [1]), (HOUR + 1, [1, 1])])
def test_expire(pause, kept):
    with virtual_time():
        assert blocking(e.Sleep(pause) | e.Distinct(expire=HOUR), [1, 1]) == kept


@pytest.mark.parametrize(("pause", "pulled_by_then"), [(HOUR - 1, 4), (HOUR + 1, 2)])
def test_idle_window(pause, pulled_by_then):
    def items():
        for number in (1, 2, 3, 20):
            pulled.append(number)
            clock.advance(pause)
            yield number

    pulled = []
    chain = e.source(items()) | e.Window(abs, size=10, idle=HOUR)
    with virtual_time() as clock, chain.open() as windows:
        next(windows)
    assert len(pulled) == pulled_by_then
