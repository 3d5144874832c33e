"""Random chains of steps against plain lists."""

import operator
from functools import reduce
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Buffer,
    Collect,
    Filter,
    FlatMap,
    Metrics,
    Pipe,
    Pipeline,
    Prefetch,
    Tee,
    sink,
    source,
    stage,
    step,
)
from tests.helpers import Boom, Tracked, double, our_threads, twice

ONE_TO_ONE = [
    (step(double), lambda xs: [2 * x for x in xs]),
    (step(operator.neg), lambda xs: [-x for x in xs]),
    (stage(accumulate), lambda xs: list(accumulate(xs))),
    (Metrics(abs), lambda xs: [abs(x) for x in xs]),
]
SYNCHRONOUS = [
    *ONE_TO_ONE,
    (Filter(lambda x: x % 3), lambda xs: [x for x in xs if x % 3]),
    (FlatMap(twice), lambda xs: [y for x in xs for y in (x, x)]),
    (Buffer(2) | sum, lambda xs: [sum(xs[i : i + 2]) for i in range(0, len(xs), 2)]),
]
ALL = [
    *SYNCHRONOUS,
    (Prefetch(2), list),
    (Pipe(double, concurrency=3, output_order="input"), lambda xs: [2 * x for x in xs]),
    (Tee(Collect()), list),
]
numbers = st.lists(st.integers(-50, 50), max_size=12)


def chains(choices):
    return st.lists(st.sampled_from(choices), max_size=5)


def steps_of(chain):
    return [part for part, _ in chain]


def model(chain, items):
    return reduce(lambda xs, pair: pair[1](xs), chain, items)


@given(chains(ALL), numbers)
def test_every_way_of_running_agrees_with_the_model(chain, items):
    expected, steps = model(chain, items), steps_of(chain)
    composed = reduce(operator.or_, steps, step(int))
    out, written = Collect(), Collect()
    Pipeline(source(items), steps, out).run()
    (composed | written).write(items)
    assert out.items == written.items == expected
    assert list(source(items) | composed) == list(composed.stream(items)) == expected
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
