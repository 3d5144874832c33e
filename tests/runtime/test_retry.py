"""A `Pipe`'s timeouts, retries and rates."""

import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import pairwise

import pytest

from etlrelay import Checkpoint, Collect, PerSegment, Pipe, RateLimit, Rejects, sink, source
from etlrelay.runtime import retry
from tests.helpers import PATIENCE, Boom, our_threads, raising


def as_async(function):
    async def call(item):
        return function(item)

    return call


both_kinds = pytest.mark.parametrize("kind", [lambda function: function, as_async])


def no_wait(attempt, error):
    return 0


@both_kinds
def test_the_default_backoff_doubles_up_to_ten_seconds(kind, monkeypatch):
    ranges = []
    monkeypatch.setattr(retry._jitter, "uniform", lambda *bounds: ranges.append(bounds) or 0)
    with pytest.raises(Boom):
        list(source([1]) | Pipe(kind(raising(Boom())), retries=9))
    longest = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
    assert ranges == [(seconds / 2, seconds) for seconds in longest]


@both_kinds
def test_retry_on_and_backoff_see_the_exception_and_the_wait_is_kept(kind):
    errors, asked, times = [Boom(429), Boom(503), Boom(404)], [], []

    def fetch(_):
        times.append(time.monotonic())
        raise errors[len(times) - 1]

    def backoff(attempt, error):
        asked.append((attempt, error))
        return 0.02

    pipe = Pipe(kind(fetch), retries=9, retry_on=lambda e: e.args != (404,), backoff=backoff)
    with pytest.raises(Boom, match="404"):
        list(source([1]) | pipe)
    assert asked == [(1, errors[0]), (2, errors[1])]
    assert all(later - earlier >= 0.019 for earlier, later in pairwise(times))


@both_kinds
@pytest.mark.parametrize(
    ("options", "kind_of_error"),
    [
        ({"backoff": lambda attempt, error: None}, ValueError),
        ({"backoff": lambda attempt, error: "2"}, ValueError),
        ({"retry_on": lambda error: error.status}, AttributeError),
    ],
)
def test_a_faulty_rule_fails_the_run_and_rejects_nothing(kind, options, kind_of_error):
    pipe = Pipe(kind(raising(Boom())), retries=1, rejects=Rejects(Collect()), **options)
    with pytest.raises(kind_of_error):
        list(source([1]) | pipe)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()
    for thread in threading.enumerate():
        if thread.name.startswith("etlrelay"):
            thread.join(PATIENCE)


async def hang(item):
    await asyncio.Event().wait()


async def yield_then_hang(item):
    yield item
    await hang(item)


@pytest.mark.parametrize("op", [hang, lambda item: hang(item), yield_then_hang])
def test_async_work_that_times_out_is_cancelled(op):
    with pytest.raises(TimeoutError, match="more than its timeout of 0.2 s") as caught:
        list(source([1]) | Pipe(op, timeout=0.2))
    assert "at item 0" in caught.value.__notes__[0]
    assert not our_threads()


@pytest.mark.parametrize("own_pool", [False, True])
def test_a_blocked_call_times_out_and_is_tried_again_in_another_slot(own_pool, release):
    calls = []

    def first_hangs(item):
        calls.append(item)
        return release.wait() if len(calls) == 1 else item

    with ThreadPoolExecutor(2) as pool:
        options = {"retries": 1, "backoff": no_wait, "executor": pool if own_pool else None}
        items = list(source(["a"]) | Pipe(first_hangs, concurrency=2, timeout=0.3, **options))
        release.set()
    assert (items, calls) == (["a"], ["a", "a"])


@pytest.mark.parametrize("own_pool", [False, True])
def test_a_call_that_is_left_behind_keeps_its_slot(own_pool, release):
    log = []

    def work(item):
        log.append(f"start {item}")
        if item == 0:
            release.wait()
        log.append(f"end {item}")
        return item

    def free_later(records):
        for record in records:
            log.append(record["error"].partition(":")[0])
            time.sleep(0.05)  # only gives a fault the time to show
            release.set()

    with ThreadPoolExecutor(4) as pool:
        options = {"rejects": Rejects(sink(free_later)), "executor": pool if own_pool else None}
        assert list(source([0, 1]) | Pipe(work, timeout=0.3, **options)) == [1]
    assert log == ["start 0", "TimeoutError", "end 0", "start 1", "end 1"]
    assert not our_threads()


def test_a_generator_is_timed_for_each_value_and_stays_on_one_thread(release):
    def pages(_):
        for _ in range(5):
            yield threading.get_ident()
        release.wait()

    out = Collect()
    with pytest.raises(TimeoutError):
        (source([1]) | Pipe(pages, timeout=0.3, retries=2) | out).run()
    assert (len(out.items), len(set(out.items))) == (5, 1)


def test_the_wait_for_a_busy_pool_is_not_timed():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0.5)
        assert list(source([-1]) | Pipe(abs, executor=pool, timeout=0.3)) == [1]


def test_a_call_in_another_process_times_out(processes):
    with pytest.raises(TimeoutError):
        list(source([0.5]) | Pipe(time.sleep, executor=processes, timeout=0.05))


def assert_spaced(times, started, per_second):
    assert all(at - started >= index / per_second for index, at in enumerate(sorted(times)))


def test_one_limit_spans_steps_runs_and_copies():
    limit, times, started = RateLimit(100), [], time.monotonic()

    def call(item):
        times.append(time.monotonic())
        return item

    def run(rate):
        return list(source(range(3)) | Pipe(call, rate=rate) | Pipe(as_async(call), rate=rate))

    with ThreadPoolExecutor(3) as pool:
        copies = [limit, deepcopy(limit), pickle.loads(pickle.dumps(limit))]
        assert list(pool.map(run, copies)) == [[0, 1, 2]] * 3
    assert len(times) == 18
    assert_spaced(times, started, 100)


def test_a_rate_holds_across_the_segments_of_a_checkpoint():
    times, started = [], time.monotonic()
    pipe = Pipe(lambda _: times.append(time.monotonic()), rate=20)
    (source(range(4)) | pipe | PerSegment(sink(list))).run(checkpoint=Checkpoint(None, rows=1))
    assert len(times) == 4
    assert_spaced(times, started, 20)
