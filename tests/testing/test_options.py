"""What `check_processor` takes, and what it says."""

import itertools
import time
from dataclasses import dataclass

import pytest
from more_itertools import chunked

from etlrelay import Batch, Metrics, Pipe, Sort, Where, col, stage
from etlrelay.ext import RunStage, Traits
from etlrelay.testing import check_processor
from tests.helpers import double


class Sorted(RunStage):
    def __init__(self, *exempt_from):
        self.exempt_from = exempt_from

    def traits(self):
        return Traits(exempt_from=self.exempt_from)

    def stream_in(self, run, items):
        yield from sorted(items)


def failure_of(*args, **options):
    with pytest.raises(AssertionError) as caught:
        check_processor(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: abs | s | str, lambda s: Metrics(abs | s)])
def test_an_exemption_holds_wherever_the_step_stands(wrap):
    check_processor(wrap(Sorted("lazy", "keeps_order")), int, max_examples=5)
    assert "'lazy'" in failure_of(wrap(Sorted("keeps_order")), int, max_examples=5)
    with pytest.raises(ValueError, match="exempt_from= has no law 'lazzy'.*Did you mean 'lazy'"):
        check_processor(wrap(Sorted("lazzy")), int)


def test_a_tail_may_be_dropped_on_purpose():
    all_but_last = stage(lambda items: (item for item, _ in itertools.pairwise(items)))
    assert failure_of(all_but_last, int, max_examples=9).endswith("pass skip=['keeps_tail'].")
    check_processor(all_but_last, int, skip=["keeps_tail"], max_examples=9)


def test_a_late_failure_shows_the_shortest_input_and_the_first_difference():
    wraps = stage(lambda items: (n % 1000 for n, _ in enumerate(items)))
    message = failure_of(wraps, int, like=lambda xs: range(len(xs)), max_examples=20)
    assert "'like' on an input of length 1,001" in message
    assert "differ at item 1,000 (from 0):\n    Output:    0\n    Reference: 1000" in message
    assert len(message.splitlines()) < 50


def test_a_reference_for_tables_takes_rows_and_gives_rows_or_a_batch():
    def adults(rows):
        return [row for row in rows if (row["age"] or 0) > 17]

    people = {"name": str, "age": int}
    for like in (adults, lambda rows: Batch.from_rows(adults(rows))):
        check_processor(Where(col("age") > 17), people, like=like, max_examples=5)
    assert "differ at row 0" in failure_of(Where(col("age") > 0), people, like=adults)
    assert "the reference raised" in failure_of(abs, int, like=max, max_examples=5)


def test_a_reference_ignores_an_order_that_is_free_unless_it_sorts():
    swapped = stage(lambda items: (n for pair in chunked(items, 2) for n in reversed(pair)))
    check_processor(swapped, int, like=list, skip=["keeps_order"], max_examples=9)
    check_processor(
        Pipe(double, concurrency=3), int, like=lambda xs: map(double, xs), max_examples=5
    )

    def ascending(rows):
        return sorted(rows, key=lambda row: row["n"])

    inputs = [Batch.from_rows([{"n": 1}, {"n": 3}]), Batch.from_rows([{"n": 2}])]
    assert "'like'" in failure_of(
        Sort("n", descending=True), inputs, like=ascending, max_examples=3
    )


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("inputs", "kinds"),
    [(int, {int}), (bytes | None, {bytes, type(None)}), (list[int], {list}), (Point, {Point})],
)
def test_inputs_may_be_a_type(inputs, kinds):
    seen = set()
    check_processor(lambda item: seen.add(type(item)), inputs, max_examples=9)
    assert seen == kinds


def test_each_of_a_list_of_examples_is_tried():
    examples = [*map(str, range(200)), "x"]
    assert "'no_crash'" in failure_of(int, examples)
    check_processor(int, examples[:-1], max_examples=3)


@pytest.mark.parametrize("inputs", [[], "abc", 3, None])
def test_other_inputs_are_refused(inputs):
    with pytest.raises(TypeError, match="a type, a list of examples"):
        check_processor(abs, inputs)


def test_a_slow_step_is_spared_the_long_inputs(monkeypatch):
    now, longest = [0], [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def a_second_for_each(items):
        for count, item in enumerate(items, 1):
            now[0] += 1
            longest[0] = max(longest[0], count)
            yield item

    check_processor(stage(a_second_for_each), int, max_examples=10)
    assert 1 < longest[0] < 100
