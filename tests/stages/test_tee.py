import threading
import time
from contextlib import suppress
from itertools import count

import pytest

from etlrelay import Buffer, Collect, DataWarning, FileSink, Pipe, Take, Tee, sink, source, stage
from tests.helpers import Boom, Committing, Tracked, double, our_threads, raising

ROWS = [{"n": n} for n in range(20)]


def test_branches_get_every_item_in_one_pass():
    src, first, second, nested = Tracked(range(50)), Committing(), Collect(), Collect()
    tee = Tee(first, Pipe(double) | Tee(Buffer(7) | len | nested) | Take(2) | second)
    assert list(src | tee) == first.committed == list(range(50))
    assert (second.items, src.opened, our_threads()) == ([0, 2], 1, [])
    assert sum(nested.items) >= 2


@pytest.mark.parametrize("where", ["upstream", "downstream", "sink", "side", "side at its end"])
def test_a_failure_anywhere_commits_nothing(tmp_path, where):
    error, whole, early = Boom(), Committing(), Committing()

    def at(place):
        return raising(error, at=ROWS[9]) if where == place else dict

    def ending(place):
        def fail_last(items):
            yield from items
            if where == place:
                raise error

        return stage(fail_last)

    side = at("side") | ending("side at its end") | Collect()
    tee = Tee(whole, Take(1) | early, FileSink(tmp_path / "side.csv"), side)
    chain = source(ROWS) | at("upstream") | tee | at("downstream") | ending("sink")
    with pytest.raises(Boom) as caught:
        (chain | FileSink(tmp_path / "main.csv")).run()
    assert caught.value is error
    assert (whole.committed, early.committed) == (None, None)
    assert (list(tmp_path.iterdir()), our_threads()) == ([], [])


def test_a_side_failure_comes_before_the_users_main_sink_commits():
    main = Committing()
    with pytest.raises(Boom):
        (source([1, 2]) | Tee(raising(Boom(), at=2) | Collect()) | main).run()
    assert main.committed is None


def test_stopping_early_commits_but_a_dropped_iterator_does_not():
    taken, opened, dropped = Committing(), Committing(), Committing()
    list(source(count) | Tee(taken) | Take(2))
    with (source(count) | Tee(opened)).open() as items:
        next(items)
    with pytest.warns(DataWarning, match="not committed"):
        next(iter(source(count) | Tee(dropped)))
    assert (taken.committed, opened.committed, dropped.committed) == ([0, 1], [0], None)


def test_a_slow_branch_holds_the_source_back():
    src, lead = Tracked(range(40)), []

    def slow(items):
        for item in items:
            time.sleep(0.001)
            lead.append(src.pulled - item)

    list(src | Tee(sink(slow)))
    assert max(lead) < 10


def test_a_blocked_branch_does_not_hold_up_an_error():
    release = threading.Event()
    with pytest.raises(Boom):
        list(source([1]) | Tee(sink(lambda items: release.wait())) | raising(Boom()))
    release.set()


def test_a_later_step_cannot_change_what_a_branch_got():
    side = Collect()
    list(source(lambda: ({"n": n} for n in range(3))) | Tee(side) | dict.clear)
    assert side.items == ROWS[:3]


def test_two_sinks_on_one_path_are_refused(tmp_path):
    with pytest.raises(ValueError, match="two sinks"):
        (source(ROWS) | Tee(FileSink(tmp_path / "a.csv")) | FileSink(tmp_path / "a.csv")).run()


def test_one_collect_as_two_sinks_is_refused():
    kept = Collect()
    with pytest.raises(ValueError, match="two sinks"):
        (source(ROWS) | Tee(kept) | kept).run()


def test_an_error_that_the_consumer_catches_still_commits_nothing():
    side = Committing()
    chain = Tracked([1], Boom()) | Tee(side)

    def swallow(items):
        with suppress(Boom):
            list(items)

    with chain.open() as items:
        swallow(items)
    with pytest.raises(Boom):
        (chain | sink(swallow)).run()
    assert side.committed is None


def test_a_source_inside_a_source_shares_the_run():
    side = Committing()
    with pytest.raises(Boom):
        list(source(lambda: source([1]) | Tee(side)) | Buffer(9) | raising(Boom()))
    assert side.committed is None
