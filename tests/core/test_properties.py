"""Random chains of steps against plain lists."""

import operator
from functools import reduce
from itertools import accumulate, takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Buffer,
    Catch,
    Collect,
    Concat,
    Distinct,
    Filter,
    FlatMap,
    Interleave,
    Metrics,
    Pipe,
    Pipeline,
    Prefetch,
    Route,
    Skip,
    Take,
    TakeWhile,
    Tee,
    sink,
    source,
    stage,
    step,
)
from tests.async_helpers import arrivals, gathered
from tests.helpers import Boom, Tracked, double, our_threads, twice


def sums_by_parity(xs, size=3):
    """Full lists as they fill, and then the others in the order of their first items."""
    places = [[i for i, x in enumerate(xs) if x % 2 == parity] for parity in (0, 1)]
    lists = [each[i : i + size] for each in places for i in range(0, len(each), size)]
    lists.sort(key=lambda each: (0, each[-1]) if len(each) == size else (1, each[0]))
    return [sum(xs[i] for i in each) for each in lists]


async def negate(x):
    return -x


PROCESSORS = [
    (step(double), lambda xs: [2 * x for x in xs]),
    (step(operator.neg), lambda xs: [-x for x in xs]),
    (
        Catch(step(lambda x: x % 4) | (lambda x: 12 // x), replace=lambda x, _: x),
        lambda xs: [12 // (x % 4) if x % 4 else x for x in xs],
    ),
]
ONE_TO_ONE = [
    *PROCESSORS,
    (stage(accumulate), lambda xs: list(accumulate(xs))),
    (Metrics(abs), lambda xs: [abs(x) for x in xs]),
]
PER_ITEM = [
    (Filter(lambda x: x % 3), lambda xs: [x for x in xs if x % 3]),
    (FlatMap(twice), lambda xs: [y for x in xs for y in (x, x)]),
    (Buffer(2) | sum, lambda xs: [sum(xs[i : i + 2]) for i in range(0, len(xs), 2)]),
    (Buffer(3, key=lambda x: x % 2) | sum, sums_by_parity),
    (Skip(2), lambda xs: xs[2:]),
    (Distinct(), lambda xs: list(dict.fromkeys(xs))),
    (Distinct(abs), lambda xs: [x for i, x in enumerate(xs) if abs(x) not in map(abs, xs[:i])]),
]
# These may end the stream before an error upstream of them.
STOPPING = [
    (Take(4), lambda xs: xs[:4]),
    (TakeWhile(lambda x: x < 30), lambda xs: list(takewhile(lambda x: x < 30, xs))),
]
SYNCHRONOUS = [*ONE_TO_ONE, *PER_ITEM]
ALL = [
    *SYNCHRONOUS,
    (Prefetch(2), list),
    (Pipe(double, concurrency=3, output_order="input"), lambda xs: [2 * x for x in xs]),
    (Pipe(negate, output_order="input", timeout=60), lambda xs: [-x for x in xs]),
    (Pipe(abs, timeout=60), lambda xs: [abs(x) for x in xs]),
    (Buffer(3, seconds=600, key=lambda x: x % 2) | sum, sums_by_parity),
    (Tee(Collect()), list),
]
numbers = st.lists(st.integers(-50, 50), max_size=12)


def chains(choices):
    return st.lists(st.sampled_from(choices), max_size=5)


def steps_of(chain):
    return [part for part, _ in chain]


def model(chain, items):
    return reduce(lambda xs, pair: pair[1](xs), chain, items)


@given(chains(ALL + STOPPING), numbers)
def test_every_way_of_running_agrees_with_the_model(chain, items):
    expected, steps = model(chain, items), steps_of(chain)
    composed = reduce(operator.or_, steps, step(int))
    out, written = Collect(), Collect()
    Pipeline(source(items), steps, out).run()
    (composed | written).write(items)
    assert out.items == written.items == expected
    assert list(source(items) | composed) == list(composed.stream(items)) == expected
    assert gathered(source(arrivals(items)) | composed) == expected
    assert not our_threads()


@given(chains(ALL), st.data())
def test_the_operator_is_associative_and_equals_the_constructor(chain, data):
    def grouped(parts):
        if len(parts) == 1:
            return parts[0]
        cut = data.draw(st.integers(1, len(parts) - 1))
        return grouped(parts[:cut]) | grouped(parts[cut:])

    src, out = source([1]), Collect()
    assert grouped([src, *steps_of(chain), out]) == Pipeline(src, steps_of(chain), out)


@given(st.sampled_from([ONE_TO_ONE, ALL]).flatmap(chains), numbers, st.data())
def test_an_injected_error_arrives_after_a_prefix_and_all_is_closed(chain, items, data):
    place = data.draw(st.integers(0, len(chain)))
    arriving = len(model(chain[:place], items))
    position = data.draw(st.integers(0, arriving))
    error, running = Boom(), set()

    def inject(xs):
        for index, x in enumerate(xs):
            if index == position:
                break
            yield x
        raise error

    def watch(xs, number):
        running.add(number)
        try:
            yield from xs
        finally:
            running.remove(number)

    steps = steps_of(chain)
    steps.insert(place, stage(inject))
    src, out = Tracked(items), Collect()
    with pytest.raises(Boom) as caught:
        Pipeline(src, [part | stage(watch, n) for n, part in enumerate(steps)], out).run()
    expected = model(chain, items)
    assert caught.value is error
    assert len(error.__notes__) == 1
    assert out.items == expected[: len(out.items)]
    if all(pair in ONE_TO_ONE for pair in chain):
        assert len(out.items) == position
    assert (running, src.closed, our_threads()) == (set(), src.opened, [])


@given(chains(ONE_TO_ONE), numbers)
def test_nothing_is_pulled_before_it_is_needed(chain, items):
    src, pulls = Tracked(items), []

    def record(got):
        pulls.append(src.opened)
        pulls.extend(src.pulled for _ in got)

    Pipeline(src, steps_of(chain), sink(record)).run()
    assert pulls == list(range(len(items) + 1))


@given(chains(PROCESSORS + PER_ITEM + STOPPING), numbers)
def test_astream_gives_and_pulls_what_stream_does(chain, items):
    composed = reduce(operator.or_, steps_of(chain), step(int))
    plain, awaited = Tracked(items), Tracked(items)
    found = gathered(composed.astream(arrivals(awaited.read())))
    assert found == list(plain | composed) == model(chain, items)
    assert awaited.pulled == plain.pulled


@given(st.lists(st.tuples(chains(SYNCHRONOUS + STOPPING), numbers), min_size=1, max_size=3))
def test_routing_undoes_merging(parts):
    expected = [model(chain, items) for chain, items in parts]
    sources = [
        reduce(operator.or_, steps_of(chain), source(items)) | (lambda x, n=n: (n, x))
        for n, (chain, items) in enumerate(parts)
    ]
    assert list(Concat(*sources)) == [(n, x) for n, xs in enumerate(expected) for x in xs]
    outs = [Collect() for _ in parts]
    route = Route(operator.itemgetter(0), [operator.itemgetter(1) | out for out in outs])
    (Interleave(*sources) | route).run()
    assert ([out.items for out in outs], our_threads()) == (expected, [])
