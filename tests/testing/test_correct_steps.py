"""Steps that look like bugs to a careless law. None may need `skip=`."""

import itertools
from collections import deque
from dataclasses import dataclass

import more_itertools as more
import pytest
import toolz.curried
from hypothesis import strategies as st

from etlrelay import Batch, stage
from etlrelay.ext import RunProcessor
from etlrelay.testing import check_processor

PEOPLE = {"name": str, "age": int}


def runs(items):
    return ((value, more.ilen(group)) for value, group in itertools.groupby(items))


def sessions(items):
    return more.split_when(items, lambda a, b: abs(a - b) > 5)


def shrinking_sums(items):
    window = deque()
    for item in items:
        window.append(item)
        if len(window) == 3:
            yield sum(window)
            window.popleft()
    while window:
        yield sum(window)
        window.popleft()


def next_values(items):
    return itertools.islice(itertools.chain(items, [None]), 1, None)


def with_largest(items):
    largest = 0
    for item in items:
        largest = max(largest, item)
        yield item
    yield largest


def chunks_by_parity(items):
    held = {}
    for item in items:
        held.setdefault(item % 2, []).append(item)
        if len(held[item % 2]) == 3:
            yield held.pop(item % 2)
    yield from held.values()


def rebatch(batches):
    rows = ((row, batch.schema) for batch in batches for row in batch.rows())
    for chunk in more.chunked(rows, 5):
        yield Batch.from_rows([row for row, _ in chunk], chunk[0][1])


def logged(items):
    with open(__file__):
        yield from items


class ResetsItself:
    def stream(self, items):
        self.count = 0
        for item in items:
            self.count += 1
            yield self.count, item


class Numbering(RunProcessor):
    def bind(self, run):
        numbers = itertools.count()
        return lambda item: (next(numbers), item)


class RefusesRepeats:
    def stream(self, items):
        for item, _, is_new in more.classify_unique(items):
            assert is_new
            yield item


@dataclass
class Reading:
    sensor: str
    on: bool


CORRECT = {
    "chunker": (stage(more.chunked, 3), int),
    "chunker of a thousand": (stage(more.chunked, 1000), int),
    "chunker of batches": (stage(more.chunked, 2), PEOPLE),
    "pairs of few values": (stage(more.batched, 2), bool),
    "chunks of limited size": (stage(more.constrained_batches, 10, strict=False), str),
    "padded chunker": (stage(more.grouper, 3), int),
    "keyed chunker": (stage(chunks_by_parity), int),
    "sum of each chunk": (stage(more.chunked, 4) | sum, st.integers(0, 2)),
    "rebatcher": (stage(rebatch), PEOPLE),
    "sliding window": (stage(more.sliding_window, 3), int),
    "padded window": (stage(more.windowed, 3), str),
    "rolling maximum": (stage(more.sliding_window, 4) | max, bool),
    "window that shrinks at the end": (stage(shrinking_sums), st.integers(-1, 1)),
    "next value": (stage(next_values), bool),
    "run lengths": (stage(runs), ["a", "b"]),
    "sessions": (stage(sessions), int),
    "filter": (stage(lambda items: (n for n in items if n % 3)), int),
    "filter of a rare value": (stage(lambda items: (n for n in items if n != 0)), int),
    "filter of falsy items": (stage(lambda items: filter(None, items)), int | None),
    "every third": (stage(itertools.islice, 2, None, 3), int),
    "every hundredth": (stage(itertools.islice, 0, None, 100), bool),
    "first three": (stage(lambda items: itertools.islice(items, 3)), int),
    "first five hundred": (stage(toolz.curried.take(500)), int),
    "until a zero": (stage(lambda items: itertools.takewhile(lambda n: n != 0, items)), int),
    "distinct": (stage(toolz.unique), float),
    "running total": (stage(itertools.accumulate), int),
    "footer": (stage(lambda items: itertools.chain(items, ["end"])), str),
    "footer that may equal the last item": (stage(with_largest), st.integers(0, 3)),
    "first and last marked": (stage(more.mark_ends), Reading),
    "file in a with block": (stage(logged), int | None),
    "state that is reset": (ResetsItself(), list[int]),
    "state in the run": (Numbering(), int),
    "ids that must not repeat": (RefusesRepeats(), st.uuids()),
}


@pytest.mark.parametrize(("step", "inputs"), CORRECT.values(), ids=CORRECT)
def test_no_false_alarm(step, inputs):
    check_processor(step, inputs, max_examples=20 if inputs is int else 9)
