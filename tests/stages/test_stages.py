import logging
import threading
import time
from itertools import count

import pytest

from etlrelay import (
    Batch,
    Buffer,
    Collect,
    Debug,
    Filter,
    FlatMap,
    Metrics,
    Pipe,
    Prefetch,
    Progress,
    Rejects,
    Sleep,
    Take,
    Throttle,
    source,
    step,
)
from tests.helpers import Boom, Tracked, double, our_threads, raising


@pytest.mark.parametrize("n", [0, 3])
def test_take_never_pulls_one_more(n):
    src = Tracked(count())
    assert list(src | Take(n)) == list(range(n))
    assert (src.pulled, src.closed) == (n, src.opened)


@pytest.mark.parametrize("kind", [Filter, FlatMap])
def test_stop_iteration_does_not_end_the_stream(kind):
    with pytest.raises(RuntimeError):
        list(source([1]) | kind(raising(StopIteration())))


def test_the_buffers_timer_fires_while_upstream_is_blocked():
    release = threading.Event()

    def stalling():
        yield 1
        release.wait()
        yield 2

    with (source(stalling) | Buffer(10, seconds=0.01)).open() as items:
        assert next(items) == [1]
        release.set()
        assert list(items) == [[2]]


def test_a_timed_buffer_also_fills_by_size_and_passes_errors_on():
    assert list(source(range(5)) | Buffer(2, seconds=60)) == [[0, 1], [2, 3], [4]]
    with pytest.raises(Boom):
        list(Tracked([1], Boom()) | Buffer(seconds=60))


def test_prefetch_reads_ahead_but_only_so_far():
    reached = threading.Event()
    src = Tracked(count())
    with (src | step(lambda n: (n == 3 and reached.set(), n)[1]) | Prefetch(3)).open() as items:
        assert next(items) == 0
        assert reached.wait(30)
    assert (src.pulled, src.closed, our_threads()) == (4, 1, [])


@pytest.mark.parametrize("pace", [Throttle(100), Sleep(0.01)])
def test_pacing(pace):
    started = time.monotonic()
    assert list(source(range(6)) | pace) == list(range(6))
    assert time.monotonic() - started >= 0.05


def test_a_sleep_on_another_thread_ends_with_the_run():
    first_is_free = source(count) | Throttle(0.0001) | Prefetch(5) | Take(1)
    assert (list(first_is_free), our_threads()) == ([0], [])


def test_debug_logs(caplog):
    with caplog.at_level(logging.DEBUG, "etlrelay"):
        list(source(["x"]) | Debug("100%s"))
    assert caplog.messages == ["100%s: item 0: 'x'"]


def test_progress_counts_rows(capsys):
    list(source([Batch.from_rows([{"a": 1}] * 150)] * 2) | Progress())
    assert "300 rows" in capsys.readouterr().err


def test_metrics_count_the_latest_run():
    metrics = Metrics()
    chain = source([Batch.from_rows([{"a": 1}] * 3)] * 2) | metrics
    list(chain), list(chain)
    assert (metrics.stats.items, metrics.stats.rows, metrics.stats.errors) == (2, 6, 0)


def test_metrics_time_the_step_and_not_its_neighbours(monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def spend(seconds):
        def tick(item):
            clock[0] += seconds
            return item

        return tick

    wrapped, point = Metrics(spend(1)), Metrics()
    list(source([1, 2]) | spend(10) | wrapped | point | spend(100))
    assert (wrapped.stats.seconds, point.stats.seconds) == (2, 22)


def test_metrics_count_the_steps_own_errors():
    rejecting, failing, innocent = (
        Metrics(Pipe(int, rejects=Rejects(Collect()))),
        Metrics(step(raising(Boom(), at=2))),
        Metrics(double),
    )
    with pytest.raises(Boom):
        list(source(["x", "1", "2"]) | rejecting | failing | innocent)
    assert [each.stats.errors for each in (rejecting, failing, innocent)] == [1, 1, 0]


@pytest.mark.parametrize(
    "build", [Buffer, lambda: Take(-1), lambda: Prefetch(0), lambda: Throttle(0), lambda: Sleep(-1)]
)
def test_bad_arguments(build):
    with pytest.raises(ValueError, match=r"must be|needs"):
        build()
