"""A `Pipe` over table steps."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from etlrelay import Batch, Cast, Collect, Lookup, Pipe, Rejects, Select, ToRows, rows, source
from tests.helpers import PATIENCE, Boom, add_pid, our_threads, rows_of


def batches(*groups):
    return source([Batch(pa.table({"n": pa.array(group, pa.int64())})) for group in groups])


def no_wait(attempt, error):
    return 0


@pytest.mark.parametrize("concurrency", [1, 3])
def test_rate_and_retries_count_the_calls_for_rows(concurrency):
    times, calls, started = [], Counter(), time.monotonic()

    def call(row):
        times.append(time.monotonic())
        number = row.pop("n")
        calls[number] += 1
        if number % 4 == 3 and calls[number] < 3:
            raise Boom
        return {"m": -number}

    pipe = Pipe(rows(call), rate=200, retries=2, backoff=no_wait, concurrency=concurrency)
    assert rows_of(batches(range(12)) | pipe) == [{"m": -n} for n in range(12)]
    assert calls == {n: 3 if n % 4 == 3 else 1 for n in range(12)}
    assert all(at - started >= index / 200 for index, at in enumerate(sorted(times)))
    assert not our_threads()


def test_the_rows_of_one_batch_are_called_at_once_but_no_more_than_concurrency():
    barrier, running, most = threading.Barrier(3), set(), []

    def meet(row):
        running.add(row["n"])
        if row["n"] < 3:
            barrier.wait(PATIENCE)
        most.append(len(running))
        running.remove(row["n"])
        return row

    list(batches(range(3)) | Pipe(rows(meet), concurrency=3, retries=1))
    list(batches(range(3, 30), range(30, 60)) | Pipe(rows(meet), concurrency=3, retries=1))
    assert (len(most), max(most)) == (60, 3)


def test_no_step_of_a_chain_is_called_again_for_a_later_ones_failure():
    log = []

    def first(row):
        log.append(("first", row["n"]))
        yield from (row, {"n": row["n"] + 10})

    def second(row):
        log.append(("second", row["n"]))
        if log.count(("second", 11)) == 1 and row["n"] == 11:
            raise Boom
        return row

    pipe = Pipe(rows(first) | Select("n") | rows(second), retries=1, backoff=no_wait)
    assert [row["n"] for row in rows_of(batches([1, 2]) | pipe)] == [1, 11, 2, 12]
    assert [entry for entry, times in Counter(log).items() if times > 1] == [("second", 11)]


@pytest.mark.parametrize("options", [{}, {"retries": 1, "backoff": no_wait}])
@pytest.mark.parametrize("pool", [None, "processes"])
def test_rows_are_rejected_with_their_positions_in_the_stream(pool, options, request):
    bad, executor = Collect(), pool and request.getfixturevalue(pool)
    long = [-4 if n == 515 else n for n in range(520)]
    chain = batches([0, -1, 2], [], long, [-2, -3], [7]) | Pipe(
        rows(add_pid, rejects=Rejects(bad, on=Boom)), concurrency=2, executor=executor, **options
    )
    kept = rows_of(chain)
    assert [row["n"] for row in kept] == [0, 2, *(n for n in long if n >= 0), 7]
    assert (os.getpid() in {row["pid"] for row in kept}) == (pool is None)
    assert [(r["step"], r["position"], r["item"]["n"]) for r in bad.items] == [
        ("add_pid", position, n) for position, n in [(1, -1), (518, -4), (523, -2), (524, -3)]
    ]


def test_a_timeout_rejects_only_its_row():
    release, bad = threading.Event(), Collect()

    def call(row):
        if row["n"] == 1:
            release.wait()
        elif row["n"] == 2:
            release_later.start()
        return row

    release_later = threading.Timer(0.5, release.set)
    pipe = Pipe(rows(call, rejects=Rejects(bad, on=TimeoutError)), timeout=0.3, concurrency=2)
    assert rows_of(batches([0, 1, 2]) | pipe) == [{"n": 0}, {"n": 2}]
    assert [record["position"] for record in bad.items] == [1]
    release_later.join()


def test_a_row_that_keeps_failing_is_named_and_its_batch_is_not_rejected():
    given, bad = batches([1], [2, -5, 3]), Collect()
    with pytest.raises(Boom) as caught:
        list(given | Pipe(rows(add_pid), retries=1, backoff=no_wait))
    [note] = caught.value.__notes__
    assert note.endswith("at item 1 (from 0), on the row {'n': -5}")
    with pytest.raises(ValueError, match="whole batch.*Pass rejects= to rows"):
        Pipe(rows(add_pid), rate=1e6, rejects=Rejects(bad))


def test_untouched_columns_keep_their_types_through_a_retry():
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "at": pa.array([1, 2], pa.timestamp("ms", "UTC")),
            "ratio": pa.array([0.1, float("nan")], pa.float32()),
        }
    )
    seen = set()

    def flaky(row):
        if row["kind"] not in seen:
            seen.add(row["kind"])
            raise Boom
        return row

    assert list(source(table) | Pipe(rows(flaky), retries=1, backoff=no_wait)) == [Batch(table)]


class Logged:
    """A table that notes in a file which process reads it."""

    def __init__(self, log):
        self.log = log

    def read(self):
        with self.log.open("a") as file:
            print(os.getpid(), file=file)
        return [{"n": n, "twice": 2 * n} for n in range(9)]


@pytest.mark.parametrize("in_threads", [True, False])
def test_a_lookup_is_read_once_for_each_run_or_worker(in_threads, processes, tmp_path):
    log = tmp_path / "reads"
    with ThreadPoolExecutor(2) as threads:
        executor = threads if in_threads else processes
        pipe = Pipe(Lookup(Logged(log), on="n"), executor=executor, concurrency=2)
        for _ in range(2):
            log.write_text("")
            joined = batches(*([n] for n in range(9))) | pipe | ToRows()
            assert sorted(row["twice"] for row in joined) == list(range(0, 18, 2))
            assert set(Counter(log.read_text().split()).values()) == {1}


def test_another_steps_rejects_work_on_threads_and_are_refused_in_processes(processes):
    bad = Collect()
    cast = Cast({"n": pa.int8()}, rejects=Rejects(bad))
    with ThreadPoolExecutor(1) as threads:
        assert rows_of(batches([300], [1, 400]) | Pipe(cast, executor=threads)) == [{"n": 1}]
    assert [record["position"] for record in bad.items] == [0, 2]
    for op in (cast, cast | rows(add_pid)):
        with pytest.raises(ValueError, match="Remove executor="):
            Pipe(op, executor=processes)
