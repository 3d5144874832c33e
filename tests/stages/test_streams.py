"""`Skip`, `TakeWhile`, `Distinct`, a keyed `Buffer` and `Catch`."""

import pickle
import threading
from dataclasses import dataclass, field
from itertools import count, pairwise
from operator import itemgetter

import pytest
import toolz
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Buffer,
    Catch,
    Checkpoint,
    Collect,
    Distinct,
    Filter,
    PerSegment,
    Pipe,
    Prefetch,
    Skip,
    SkipRows,
    Take,
    TakeWhile,
    Tee,
    sink,
    source,
    step,
)
from tests.async_helpers import gathered
from tests.helpers import PATIENCE, Boom, Tracked, our_threads, raising


def test_take_while_stops_pulling_at_the_first_miss():
    src = Tracked(count())
    assert list(src | Skip(1) | TakeWhile(lambda n: n < 3)) == [1, 2]
    assert (src.pulled, src.closed) == (4, 1)


@pytest.mark.parametrize("kind", [TakeWhile, Distinct, lambda key: Buffer(2, key=key)])
def test_stop_iteration_does_not_end_the_stream(kind):
    with pytest.raises(RuntimeError):
        list(source([1]) | kind(raising(StopIteration())))


@dataclass
class Point:
    x: list
    note: str = field(default="", compare=False)


def test_distinct_goes_by_equality_with_or_without_a_hash():
    different = [None, 0, "", [], (), {}, set(), [1], (1,), ([1],), {"a": [1]}, Point([1])]
    equal = [0.0, frozenset(), {"a": [1.0]}, Point([1], "again"), ([1],)]
    assert list(Distinct()([*different, *equal, *different])) == different


def test_distinct_remembers_an_item_as_it_was():
    def reused():
        row = {}
        for n in (1, 2, 1):
            row["n"] = n
            yield row

    assert list(source(reused) | Distinct() | dict) == [{"n": 1}, {"n": 2}]


def test_distinct_names_dedupe_for_tables():
    with pytest.raises(TypeError, match="Dedupe"):
        list(Distinct()([Batch.from_rows([{"a": 1}])]))


def test_a_keyed_buffer_gives_full_lists_first_and_then_the_rest_by_age():
    words = ["b1", "a1", "a2", "c1", "a3", "b2"]
    for seconds in (None, 60):
        lists = Buffer(2, seconds, key=lambda word: word[0])(words)
        assert list(lists) == [["a1", "a2"], ["b1", "b2"], ["c1"], ["a3"]]


def test_each_key_has_its_timer_which_fires_while_upstream_is_blocked():
    release = threading.Event()

    def stalling():
        yield from "ab"
        release.wait(PATIENCE)
        yield "a"

    with (source(stalling) | Buffer(9, seconds=0.01, key=str)).open() as items:
        assert [next(items), next(items)] == [["a"], ["b"]]
        release.set()
        assert list(items) == [["a"]]
    assert not our_threads()


def test_a_busy_key_does_not_hold_back_a_quiet_one():
    busy = source(count) | Buffer(2, seconds=0.02, key=bool) | Filter(lambda part: part == [0])
    assert list(busy | Take(1)) == [[0]]


def test_catch_replaces_only_its_errors_and_gives_the_item_as_it_was():
    def fallback(row, error):
        return row, type(error)

    caught = Catch(step(lambda row: row.pop("n")) | int, on=ValueError, replace=fallback)
    assert list(source([{"n": "1"}, {"n": "x"}]) | caught) == [1, ({"n": "x"}, ValueError)]
    with pytest.raises(KeyError) as raised:
        list(source([{"n": "1"}, {}]) | caught)
    assert "at item 1" in raised.value.__notes__[0]


def test_catch_is_a_processor_and_leaves_upstream_errors_alone():
    caught = Catch(int, replace=lambda item, error: -1)
    assert (caught("x"), list(source(["x"]) | Pipe(caught))) == (-1, [-1])
    with pytest.raises(Boom):
        list(Tracked(["1"], Boom()) | caught)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Skip(-1), "n must be"),
        (lambda: TakeWhile(Take(1)), "function of one item"),
        (lambda: Distinct("id"), "key must be"),
        (lambda: Buffer(2, key="id"), "key must be"),
        (lambda: Buffer(key=len), "size="),
        (lambda: Catch(Pipe(int), replace=max), "whole stream"),
        (lambda: Catch(int, on="ValueError", replace=max), "on must be"),
        (lambda: Catch(int, replace=0), "the item and the error"),
        (lambda: Catch(int, replace=lambda error: 0), "the item and the error"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_only_a_buffer_tells_where_a_segment_ends():
    def run(part):
        kept = []
        pipeline = source(["a", "b", "a"]) | part | PerSegment(sink(kept.extend))
        pipeline.run(checkpoint=Checkpoint(None, rows=2))
        return kept

    assert run(Buffer(5, key=str)) == [["a"], ["b"], ["a"]]
    assert run(Catch(int, replace=lambda item, error: item)) == ["a", "b", "a"]
    assert run(Distinct()) == ["a", "b"]


def test_they_pickle_and_keep_nothing_between_runs():
    chain = source([1, 2, 2, 3, 0, 4]) | Skip(1) | TakeWhile(bool) | Distinct() | Buffer(1, key=abs)
    assert list(chain) == list(chain) == list(pickle.loads(pickle.dumps(chain))) == [[2], [3]]


def test_too_many_stages_are_refused_with_advice_that_works():
    def chain(*now_and_then):
        built = source([1])
        for number in range(1, 2001):
            built |= Filter(bool)
            for part in now_and_then if number % 303 == 0 else ():
                built |= part
        return built

    def run(items):
        (items | (out := Collect())).run()
        return out.items

    deep, relieved = chain(), chain(Prefetch(1))
    for way in (list, run, gathered):
        with pytest.raises(ValueError, match=r"2,000 stages.* Prefetch\(1\) after every 303"):
            way(deep)
        assert (way(relieved), our_threads()) == ([1], [])


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 7)), max_size=12), st.booleans())
def test_a_lists_weights_add_up_to_at_most_the_size_and_a_heavier_item_goes_alone(items, by_key):
    key = itemgetter(0) if by_key else None
    lists = list(source(items) | Buffer(5, key=key, weight=itemgetter(1)))
    for group, members in toolz.groupby(key or len, items).items():
        own = [each for each in lists if (key or len)(each[0]) == group]
        weights = [[weight for _, weight in each] for each in own]
        assert list(toolz.concat(own)) == members
        assert all(sum(each) <= 5 or len(each) == 1 for each in weights)
        assert all(sum(one) >= 5 or sum(one) + other[0] > 5 for one, other in pairwise(weights))


@pytest.mark.parametrize("weight", [-1, None, "3", float("nan")])
def test_a_weight_must_be_a_number(weight):
    with pytest.raises(ValueError, match="weight= must give a number"):
        list(source([1]) | Buffer(5, weight=lambda item: weight))


def test_skip_refuses_batches_with_advice_that_works():
    table = source([Batch.from_rows([{"n": 1}, {"n": 2}])])
    with pytest.raises(TypeError, match=r"SkipRows\(1\)"):
        list(table | Skip(1))
    assert (table | SkipRows(1)).to_batch().rows() == [{"n": 2}]


@pytest.mark.parametrize(
    "guarded",
    [
        lambda op: Pipe(op, retries=1),
        lambda op: Catch(op, replace=lambda item, error: item),
        lambda op: Tee(op | Collect()),
    ],
)
def test_a_copy_of_an_item_shares_its_broker_and_none_of_its_plain_data(guarded):
    class Broker:
        pass

    def spoil(item):
        seen.append((item["broker"], item["messages"][0].pop("text"), item["parts"][0][0].pop()))
        if len(seen) == 1 and not isinstance(guarded(abs), Tee):
            raise Boom

    seen, broker = [], Broker()
    item = {"broker": broker, "messages": [{"text": "hi"}], "parts": [{0: [1]}]}
    for left in source([item]) | guarded(step(spoil)):
        spoil(left)
    assert seen == [(broker, "hi", 1)] * 2
