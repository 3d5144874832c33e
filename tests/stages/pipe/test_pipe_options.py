"""`Pipe`'s `key=`, `fallback=` and `setup=`, on threads, on the run's loop and under `astream`."""

import asyncio
import json
import logging
import os
import sqlite3
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from multiprocessing import get_context
from random import Random

import pytest

from etlrelay import Checkpoint, Collect, Pipe, Rejects, Summary, rows, source
from tests.checkpoints.parts import Kept
from tests.helpers import PATIENCE, Boom, our_threads

NO_WAIT = {"backoff": lambda attempt, error: 0}


async def arriving(items):
    for item in items:
        yield item


def on_threads(op, items, **options):
    def blocking(*args):
        return asyncio.run(op(*args))

    return list(source(items) | Pipe(blocking, **options))


def on_the_runs_loop(op, items, **options):
    return list(source(items) | Pipe(op, **options))


def under_astream(op, items, **options):
    async def main():
        return [each async for each in Pipe(op, **options).astream(arriving(items))]

    return asyncio.run(main())


anywhere = pytest.mark.parametrize("apply", [on_threads, on_the_runs_loop, under_astream])
on_a_loop = pytest.mark.parametrize("apply", [on_the_runs_loop, under_astream])


@anywhere
@pytest.mark.parametrize("order", ["input", "completion"])
def test_one_key_has_one_call_at_a_time_in_input_order(apply, order):
    random, events, failed = Random(1), defaultdict(list), set()
    items = [(random.choice("abc"), number, random.random() / 500) for number in range(40)]

    async def op(item):
        key, number, seconds = item
        events[key].append(number)
        await asyncio.sleep(seconds)
        events[key].append(number)
        if number % 7 == 0 and number not in failed:
            failed.add(number)
            raise Boom
        return item

    options = {"concurrency": 4, "output_order": order, "retries": 1, **NO_WAIT}
    results = apply(op, items, key=lambda item: [item[0]], **options)
    assert sorted(results, key=lambda item: item[0]) == sorted(items)
    assert order != "input" or results == items
    assert all(numbers == sorted(numbers) for numbers in events.values())


@anywhere
def test_other_keys_go_on_while_one_waits(apply):
    others_done = threading.Event()

    async def op(item):
        while item == "a1" and not others_done.is_set():
            await asyncio.sleep(0.001)
        if item == "b2":
            others_done.set()
        return item

    results = apply(op, ["a1", "a2", "b1", "b2"], key=lambda item: item[0], concurrency=2)
    assert results[0] == "b1"
    assert sorted(results) == ["a1", "a2", "b1", "b2"]


def test_a_call_that_timed_out_keeps_its_key_until_it_returns():
    events, has_timed_out = [], threading.Event()

    def op(number):
        if number == 1:
            has_timed_out.wait(PATIENCE)
            time.sleep(0.05)
        events.append(number)
        return number

    def late(number, error):
        has_timed_out.set()

    pipe = Pipe(op, key=bool, concurrency=3, timeout=0.02, fallback=late)
    list(source([1, 2]) | pipe)
    assert events[0] == 1


@anywhere
@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_fallback_comes_after_the_retries_with_the_item_as_it_was(apply, concurrency):
    calls = []

    async def op(item):
        calls.append(item.pop("id"))
        if calls[-1]:
            raise Boom(calls[-1])
        return "fine"

    def fallback(item, error):
        return None if item["id"] == 2 else (item, error.args)

    items = [{"id": number} for number in range(3)]
    options = {"retries": 2, "output_order": "input", "concurrency": concurrency, **NO_WAIT}
    assert apply(op, items, fallback=fallback, **options) == ["fine", ({"id": 1}, (1,))]
    assert sorted(calls) == [0, 1, 1, 1, 2, 2, 2]


@on_a_loop
def test_an_async_op_may_have_an_async_fallback_and_one_that_raises_fails_the_run(apply):
    async def op(number):
        await asyncio.sleep(PATIENCE)

    async def fallback(number, error):
        return 1 / number, type(error)

    assert apply(op, [1], timeout=0.001, fallback=fallback) == [(1, TimeoutError)]
    with pytest.raises(ZeroDivisionError) as caught:
        apply(op, [1, 0], timeout=0.001, fallback=fallback)
    assert "at item 1" in caught.value.__notes__[0]


def test_what_the_fallback_cannot_mend_is_rejected_and_a_generator_keeps_what_it_gave():
    def op(number):
        yield number
        raise Boom

    bad = Collect()
    pipe = Pipe(op, fallback=lambda number, error: -4 // number, rejects=Rejects(bad))
    assert list(source([2, 0]) | pipe) == [2, -2, 0]
    assert [(each["item"], each["error"][:4]) for each in bad.items] == [(0, "Zero")]


@pytest.mark.parametrize("checkpoint", [None, Checkpoint(None, rows=3)])
@pytest.mark.parametrize("timeout", [None, PATIENCE])
@pytest.mark.parametrize("yields", [False, True])
def test_each_thread_sets_up_once_and_leaves_its_own_context(checkpoint, timeout, yields):
    events = []

    @contextmanager
    def connect():
        events.append(("enter", threading.get_ident()))
        with closing(sqlite3.connect(":memory:")) as database:
            yield database
        events.append(("exit", threading.get_ident()))

    def double(number, database):
        return database.execute("SELECT 2 * ?", (number,)).fetchone()[0]

    def doubles(number, database):
        yield double(number, database)

    pipe = Pipe(doubles if yields else double, setup=connect, concurrency=2, timeout=timeout)
    (source(range(20)) | pipe | (kept := Kept())).run(checkpoint=checkpoint)
    assert sorted(kept.items) == list(range(0, 40, 2))
    entered, left = ([ident for kind, ident in events if kind == k] for k in ("enter", "exit"))
    assert 1 <= len(entered) <= 2
    assert sorted(entered) == sorted(left)
    assert not our_threads()


def test_setting_up_is_not_timed():
    pipe = Pipe(lambda number, _: number, setup=lambda: time.sleep(1.2), timeout=1)
    assert list(source([1]) | pipe) == [1]


@on_a_loop
@pytest.mark.parametrize("concurrency", [1, 3])
def test_async_calls_never_share_a_context_and_it_learns_of_a_failure(apply, concurrency):
    contexts = []

    @asynccontextmanager
    async def connect():
        contexts.append(context := {"task": asyncio.current_task(), "busy": False})
        try:
            yield context
        except Boom:
            context["failed"] = context["task"] is asyncio.current_task()
            raise

    async def op(number, context):
        assert not context["busy"]
        context["busy"] = True
        await asyncio.sleep(0.001)
        context["busy"] = False
        if number == 11:
            raise Boom

    with pytest.raises(Boom):
        apply(op, range(12), setup=connect, concurrency=concurrency)
    assert 1 <= len(contexts) <= concurrency
    assert all(context["failed"] for context in contexts)


@anywhere
def test_a_setup_that_fails_is_no_fault_of_an_item(apply):
    def setup():
        raise Boom

    async def op(item, value):
        return item

    with pytest.raises(Boom):
        apply(op, [1], setup=setup, retries=5, fallback=lambda item, error: 0)


def with_pid(item, pid):
    return item, pid == os.getpid(), pid


def test_each_process_sets_up_for_itself(processes):
    found = list(source(range(6)) | Pipe(with_pid, setup=os.getpid, executor=processes))
    assert [each[:2] for each in found] == [(number, True) for number in range(6)]
    assert os.getpid() not in {each[2] for each in found}


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Pipe(abs, setup=dict), "what setup= gives"),
        (lambda: Pipe(with_pid, setup=dict, executor=ThreadPoolExecutor()), "initializer="),
        (lambda: Pipe(rows(dict), key=id), r"ToRows\(\)"),
        (lambda: Pipe(abs, fallback=0), "the item and the error"),
        (lambda: Pipe(abs, key="user"), "function of the item"),
    ],
)
def test_what_cannot_work_is_refused(make, advice):
    with pytest.raises(ValueError, match=advice):
        make()


def test_retries_are_counted_and_logged_without_secrets(caplog):
    failures = [OSError("503 for https://host/?key=sk-1")] * 2

    def flaky(item):
        if failures:
            raise failures.pop()

    with caplog.at_level(logging.INFO, "etlrelay.run"):
        job = source([1]) | Pipe(flaky, retries=3, **NO_WAIT) | Collect()
        job.run(summary=(summary := Summary()))
    assert json.loads(json.dumps(summary.to_dict()))["retries"] == 2
    assert "attempt 2 of flaky on item 0 failed" in caplog.text
    assert "sk-1" not in caplog.text


@contextmanager
def flushed_at_the_end(folder):
    yield (held := [])
    (folder / str(os.getpid())).write_text(json.dumps(held))


def hold(item, held):
    held.append(item)


def test_other_processes_have_left_their_setup_when_the_run_returns(tmp_path):
    def run(folder):
        setup = partial(flushed_at_the_end, folder)
        list(source(range(40)) | Pipe(hold, concurrency=2, executor=pool, setup=setup))

    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        run(tmp_path)
        written = [n for path in tmp_path.iterdir() for n in json.loads(path.read_text())]
        assert sorted(written) == list(range(40))
        with pytest.raises(FileNotFoundError):
            run(tmp_path / "absent")


def test_a_blocking_op_refuses_an_async_context_manager():
    @asynccontextmanager
    async def connect():
        yield []

    with pytest.raises(TypeError, match="async context manager.*async def"):
        list(source([1]) | Pipe(hold, setup=connect))
