"""Steps with one bug each, of as many kinds as possible, against the default call."""

import heapq
import itertools
import random
import time
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from more_itertools import chunked

from etlrelay import Batch, stage
from etlrelay.testing import check_processor

PEOPLE = {"name": str, "age": int}
BUGS = []


def breaks(law, inputs=int, **options):
    """Registers a generator function of a stream, or a class of steps."""

    def register(bug):
        BUGS.append(pytest.param(bug, law, inputs, options, id=bug.__name__))
        return bug

    return register


@breaks("keeps_tail")
def chunker_forgets_the_remainder(items):
    chunk = []
    for item in items:
        chunk.append(item)
        if len(chunk) == 3:
            yield chunk
            chunk = []


@breaks("keeps_tail", str)
def lookahead_forgets_the_last(items):
    for item, _ in itertools.pairwise(items):
        yield item.upper()


@breaks("keeps_tail")
def flush_needs_more_than_one(items):
    for chunk in chunked(items, 4):
        if len(chunk) > 1:
            yield from chunk


@breaks("keeps_tail")
def large_buffer_of_numbered_items_is_not_flushed(items):
    for chunk in chunked(enumerate(items), 10_000):
        if len(chunk) == 10_000:
            yield from chunk


@breaks("keeps_tail", PEOPLE)
def rebatcher_forgets_the_last_rows(batches):
    held = []
    for batch in batches:
        held += batch.rows()
        while len(held) >= 5:
            yield Batch.from_rows(held[:5], batch.schema)
            del held[:5]


@breaks("keeps_tail")
def remainder_is_flushed_twice(items):
    chunk = []
    for chunk in chunked(items, 3):
        yield from chunk
    if len(chunk) < 3:
        yield from chunk


@breaks("keeps_tail")
def gives_up_after_a_thousand(items):
    yield from itertools.islice(items, 1000)


@breaks("keeps_tail")
def drops_the_item_that_overflows_its_buffer(items):
    held = []
    for item in items:
        if len(held) == 500:
            yield from held
            held = []
        else:
            held.append(item)
    yield from held


@breaks("keeps_tail")
def forgets_a_last_page_that_is_just_full(items):
    page = []
    for item in items:
        if len(page) == 100:
            yield {"items": page}
            page = []
        page.append(item)
    if 0 < len(page) < 100:
        yield {"items": page}


@breaks("starts_afresh")
class RemembersWhatItHasSeen:
    def __init__(self):
        self.seen = set()

    def stream(self, items):
        for item in items:
            if item not in self.seen:
                self.seen.add(item)
                yield item


@breaks("starts_afresh")
class KeepsItsBufferAfterAFailure:
    def __init__(self):
        self.held = []

    def stream(self, items):
        for item in items:
            self.held.append(item)
            if len(self.held) == 3:
                full, self.held = self.held, []
                yield full
        rest, self.held = self.held, []
        yield from [rest] * bool(rest)


@breaks("starts_afresh")
class KeepsTheFirstBaseline:
    baseline = None

    def process(self, item):
        if self.baseline is None:
            self.baseline = item
        return item - self.baseline


@breaks("starts_afresh")
class StaysBusyAfterAnEarlyStop:
    busy = False

    def stream(self, items):
        if self.busy:
            raise RuntimeError("already running")
        self.busy = True
        try:
            yield from items
        except Exception:
            self.busy = False
            raise
        self.busy = False


@breaks("deterministic")
def counts_in_a_default_argument(items, counter=itertools.count()):  # noqa: B008
    return ((next(counter), item) for item in items)


@breaks("deterministic", str)
def stamps_the_time(items):
    return ((item, time.perf_counter_ns()) for item in items)


@breaks("deterministic")
def adds_noise_past_a_hundred(items):
    return ((item, random.random() * (n > 100)) for n, item in enumerate(items))


@breaks("output_unchanged")
def clears_the_list_that_it_yielded(items):
    chunk = []
    for part in chunked(items, 2):
        chunk += part
        yield chunk
        chunk.clear()


@breaks("output_unchanged")
def yields_its_own_window(items):
    window = deque(maxlen=3)
    for item in items:
        window.append(item)
        yield window


@breaks("output_unchanged", str)
def shares_a_nested_list(items):
    history = []
    for item in items:
        history[:] = [*history[-1:], item]
        yield {"item": item, "history": history}


@breaks("output_unchanged", [1, 2, 3])
def batches_are_views_of_one_array(items):
    array = np.zeros(1, "int64")
    for item in items:
        array[0] = item
        yield Batch(pa.table({"n": array}))


@breaks("input_unchanged", [{"tags": ["b", "a"]}])
def sorts_a_nested_list_in_place(items):
    for item in items:
        item["tags"].sort()
        yield dict(item)


@breaks("no_crash")
def overruns_its_slots(items):
    slots = [None] * 128
    for position, item in enumerate(items):
        slots[position] = item
        yield item


@breaks("no_crash")
def recurses_for_each_item(items):
    items = iter(items)
    for item in items:
        yield item
        yield from recurses_for_each_item(items)


@breaks("no_crash", str)
def evicts_from_a_cache_as_it_iterates(items):
    cache = {}
    for item in items:
        cache[item] = len(item)
        if len(cache) > 500:
            for key in cache:
                del cache[key]
        yield item


@breaks("no_crash", PEOPLE)
def numbers_rows_in_one_byte(batches):
    done = 0
    for batch in batches:
        numbers = pa.array(range(done, done := done + len(batch)), pa.uint8())
        yield Batch(batch.table.append_column("n", numbers))


@breaks("no_crash", float)
def rounds_a_nan(items):
    return map(round, items)


@breaks("no_crash", str)
def takes_the_first_word_of_nothing(items):
    return (item.split()[0] for item in items)


@breaks("accepts_empty")
def divides_by_the_count_at_the_end(items):
    count = 0
    for count, item in enumerate(items, 1):  # noqa: B007
        yield item
    yield 1 / count


@breaks("stable_schema", PEOPLE)
def columns_turn_to_text_late(batches):
    done = 0
    for batch in batches:
        ages = batch.column("age")
        yield Batch(pa.table({"age": ages.cast(pa.string()) if done > 1000 else ages}))
        done += len(batch)


@breaks("split_invariant", PEOPLE)
def numbers_rows_within_each_batch(batches):
    for batch in batches:
        yield Batch(batch.table.append_column("n", pa.array(range(len(batch)), pa.int64())))


@breaks("split_invariant", PEOPLE)
def fills_nulls_only_within_a_batch(batches):
    return (Batch(pa.table({"age": pc.fill_null_forward(b.column("age"))})) for b in batches)


@breaks("keeps_order")
def empties_its_buffer_as_a_stack(items):
    for chunk in chunked(items, 2):
        while chunk:
            yield str(chunk.pop())


@breaks("keeps_order")
def fills_chunks_from_the_front(items):
    return (chunk[::-1] for chunk in chunked(items, 3))


@breaks("keeps_order")
def orders_by_a_position_that_wraps(items):
    for chunk in chunked(enumerate(items), 10):
        yield from (item for _, item in sorted(chunk, key=lambda pair: pair[0] % 256))


@breaks("keeps_order")
def buffers_in_a_heap(items):
    heap = []
    for item in items:
        heapq.heappush(heap, item)
        if len(heap) > 2:
            yield heapq.heappop(heap)
    yield from sorted(heap)


@breaks("lazy")
def counts_its_input_first(items):
    items, counted = itertools.tee(items)
    if sum(1 for _ in counted):
        yield from items


@breaks("lazy")
def reads_the_rest_at_once_after_a_sample(items):
    items = iter(items)
    yield from itertools.islice(items, 200)
    yield from list(items)


@breaks("propagates_errors")
def wraps_an_upstream_error(items):
    try:
        yield from items
    except Exception as error:
        raise RuntimeError("failed") from error


@breaks("propagates_errors")
def takes_an_error_at_the_start_for_no_input(items):
    items = iter(items)
    try:
        first = next(items)
    except Exception:
        return
    yield from itertools.chain([first], items)


@breaks("cleans_up")
def yields_when_it_is_closed(items):
    try:
        for item in items:  # noqa: UP028
            yield item
    except GeneratorExit:
        yield None


@breaks("cleans_up")
def leaves_a_late_spill_file_open(items):
    spill = None
    for position, item in enumerate(items):
        if position == 120:
            spill = open(__file__)  # noqa: SIM115
        yield item
    if spill:
        spill.close()


@breaks("like", like=lambda xs: xs[::3])
def samples_from_the_wrong_offset(items):
    return itertools.islice(items, 2, None, 3)


@breaks("like", like=lambda xs: list(dict.fromkeys(xs)))
def forgets_what_it_saw_long_ago(items):
    seen = deque(maxlen=300)
    for item in items:
        if item not in seen:
            seen.append(item)
            yield item


@breaks("like", PEOPLE, like=lambda people: [row for row in people if row["age"] is not None])
def takes_zero_for_null(batches):
    return (Batch.from_rows([r for r in b.rows() if r["age"]], b.schema) for b in batches)


@breaks("like", like=sorted, skip=["lazy", "keeps_order"])
def sorts_numbers_as_text(items):
    return sorted(items, key=str)


@pytest.mark.parametrize(("bug", "law", "inputs", "options"), BUGS)
def test_the_bug_is_caught(bug, law, inputs, options):
    with pytest.raises(AssertionError, match=f"(?s)breaks the law '{law}'.*skip=\\['{law}'\\]"):
        check_processor(bug() if isinstance(bug, type) else stage(bug), inputs, **options)
