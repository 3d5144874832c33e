"""Promises, forms, bounds and deadlines: a part that breaks each, and a like one that does not."""

import decimal
import itertools
import os
import queue
import random
import tempfile
import threading
import zlib
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import more_itertools as more
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import etlrelay as e
from etlrelay import Batch, stage
from etlrelay.ext import RecoverableSink, RunProcessor, RunSource, RunStage, Traits, Transaction
from etlrelay.testing import check_processor, check_sink, check_source
from etlrelay.testing.bounds import bounded_read_ahead
from etlrelay.testing.subject import Subject
from etlrelay.testing.verdict import STEP_LAWS, WHOLE_LAWS, Broken

PEOPLE = {"name": str, "age": pa.int8()}


def check_only(law, step, inputs=int, max_examples=8):
    others = {*STEP_LAWS, *WHOLE_LAWS} - {law, "deterministic", "lazy", "keeps_order"}
    check_processor(step, inputs, skip=others, max_examples=max_examples)


class Numbered(RunStage):
    def __init__(self, promise, saves):
        self.promise, self.saves = promise, saves

    def traits(self):
        return Traits(**{self.promise: True})

    def stream_in(self, run, items):
        state = run.state() if self.saves else {}
        for item in items:
            state["n"] = state.get("n", 0) + 1
            yield state["n"], item


class Adults(RunProcessor):
    def __init__(self, needs):
        self.needed = needs

    def needs(self, later):
        return self.needed(later)

    def bind(self, run):
        return lambda batch: Batch(batch.table.filter(pc.greater(batch.table["age"], 0)))


def ages(pick):
    return lambda batch: pa.table({"age": pick(batch.table["age"])})


def until(is_end):
    def copy(items):
        items = iter(items)
        while not is_end(item := next(items, ...)) and item is not ...:
            yield item

    return stage(copy)


def remembers(most):
    def recent(items):
        seen = deque(maxlen=most)
        for item in items:
            seen.append(item)
            yield item

    return stage(recent)


def reads_ahead(most):
    def ahead(items):
        items = iter(items)
        with ThreadPoolExecutor(1) as pool:
            coming = deque(pool.submit(next, items, None) for _ in range(2))
            rest = pool.submit(list, itertools.islice(items, most))
            yield from (item for each in coming if (item := each.result()) is not None)
            yield from rest.result()
            yield from items

    return stage(ahead)


def spools(removes):
    def spool(items):
        with tempfile.NamedTemporaryFile(delete=removes):
            yield from items

    return stage(spool)


def sets_precision(item):
    decimal.getcontext().prec = 5
    return item


def rounds_locally(item):
    with decimal.localcontext(prec=5):
        return item


def seeded(generator):
    def draw(items):
        generator.seed(1)
        return ((item, generator.random()) for item in items)

    return stage(draw)


PAIRS = [
    ("stateless", abs | Numbered("stateless", False), e.Buffer(3) | e.step(sum), int),
    ("restarts", Numbered("stateful", False), Numbered("stateful", True), int),
    ("needs", Adults(lambda w: w.every_row()), Adults(lambda w: w.every_row(["age"])), PEOPLE),
    ("needs", Adults(lambda w: replace(w, columns=None)), e.TakeRows(2), PEOPLE),
    ("layout_invariant", ages(lambda c: c.chunk(0)), ages(lambda c: c.combine_chunks()), PEOPLE),
    ("falsy_items", until(lambda item: not item), until(lambda item: item == 0), [0, 1, 2]),
    ("falsy_items", until(lambda item: item is None), until(lambda _: False), [None, 1, 2]),
    ("gives_output", e.Filter(lambda n: n is None), e.Skip(100), int),
    ("bounded_memory", remembers(None), remembers(500), int),
    ("leaves_no_trace", spools(False), spools(True), int),
    ("leaves_no_trace", sets_precision, rounds_locally, int),
    ("leaves_no_trace", seeded(random), seeded(random.Random()), int),
]


@pytest.mark.parametrize(("law", "wrong", "right", "inputs"), PAIRS, ids=[p[0] for p in PAIRS])
def test_a_law_tells_wrong_from_right(law, wrong, right, inputs):
    with pytest.raises(AssertionError, match=f"breaks the law '{law}'"):
        check_only(law, wrong, inputs)
    assert decimal.getcontext().prec == 28
    check_only(law, right, inputs)


def test_reading_ahead_of_a_stalled_consumer():
    subject = Subject(reads_ahead(None), int, 2, (), ())
    with pytest.raises(Broken, match="it read all 20,000 items"):
        more.consume(more.repeatfunc(bounded_read_ahead, 5, subject))  # its thread may be starved
    check_only("bounded_read_ahead", reads_ahead(50))


def test_another_process():
    with pytest.raises(AssertionError, match="breaks the law 'same_in_any_process'"):
        check_only("same_in_any_process", lambda text: hash(text) % 8, str, 25)
    check_only("same_in_any_process", lambda text: zlib.crc32(text.encode()), str, 25)


def waits_for_ever(*_):
    return queue.SimpleQueue().get()


def spins():
    while not threading.Event().wait(0.01):
        yield from ()


# The interruption may land in a finalizer, and then comes again.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_hang_fails_with_its_stack():
    with pytest.raises(AssertionError, match=r"(?s)hangs.*in waits_for_ever"):
        check_source(e.source([1]) | waits_for_ever, timeout=0.5)
    with pytest.raises(AssertionError, match="hangs"):
        check_processor(waits_for_ever, int, max_examples=1, timeout=0.1)
    with pytest.raises(AssertionError, match="hangs"):
        check_sink(e.sink(waits_for_ever), read_back=list, max_examples=1, timeout=0.1)
    with ThreadPoolExecutor(1) as pool, pytest.raises(AssertionError, match="hangs"):
        pool.submit(check_source, e.source(spins), timeout=0.1).result()


def test_inputs_come_from_annotations():
    def initial(name: str):
        return name[0]

    @stage
    def halves(numbers: Iterable[int]):
        return (number >> 1 for number in numbers)

    def first(batch: Batch):
        return batch

    with pytest.raises(AssertionError, match="IndexError"):
        check_processor(initial, max_examples=9)
    check_processor(halves | str, max_examples=2)
    for vague in (first, lambda item: item):
        with pytest.raises(TypeError, match="Pass inputs"):
            check_processor(vague)


class Numbers(RunSource):
    def __init__(self, start):
        self.start = start

    def read_in(self, run, wanted):
        bounds = [c.value for c in wanted.conditions if c.operator == ">="]
        return ({"n": n} for n in range(bounds[0] + self.start if bounds else 0, 9))


def test_a_source_that_takes_a_hint():
    with pytest.raises(AssertionError, match="breaks the law 'honours_wanted'"):
        check_source(Numbers(1))
    check_source(Numbers(0))


def test_an_upsert(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    stored = e.SqlSource(url, "SELECT * FROM t")
    check_sink(e.SqlSink(url, "t", "upsert", key="id"), read_back=stored, key="id", max_examples=2)


@pytest.mark.parametrize("method", ["setdefault", "__setitem__"])
def test_an_upsert_keeps_the_last_row(method):
    table = {}
    sink = e.sink(lambda rows: [getattr(table, method)(row[0], row) for row in list(rows)])
    options = {"read_back": table.values, "key": lambda row: row[0], "max_examples": 4}
    if method == "setdefault":
        with pytest.raises(AssertionError, match="the last row of each key"):
            check_sink(sink, [(1, "a"), (1, "b")], **options)
    else:
        check_sink(sink, [(1, "a"), (1, "b")], **options)


class Remembering(RecoverableSink):
    """Its handle is a key into its own memory."""

    def __init__(self, path):
        self.path, self.prepared = path, {}

    def begin(self, run):
        sink, name = self, os.urandom(8).hex()

        class Writing(Transaction):
            def write(self, items):
                sink.prepared[name] = list(items)

            def prepare(self):
                return name

            def commit(self):
                sink.recover(name)

        return Writing()

    def recover(self, handle):
        with self.path.open("a") as file:
            file.writelines(f"{item}\n" for item in self.prepared.pop(handle, ()))


def test_a_handle_must_not_rely_on_memory(tmp_path):
    path = tmp_path / "lines"
    with pytest.raises(AssertionError, match="breaks the law 'recovers'"):
        check_sink(Remembering(path), ["a", "b"], read_back=lambda: path.read_text().split())


def test_a_failed_run_leaves_no_draft(tmp_path):
    class Drafting:
        path = None

        def write(self, items):
            with (draft := self.path.with_suffix(".tmp")).open("w") as file:
                file.writelines(f"{item}\n" for item in items)
            draft.replace(self.path)

    sink = Drafting()
    sink.path = tmp_path / "lines"
    with pytest.raises(AssertionError, match=r"'leaves_no_trace'.*lines\.tmp"):
        check_sink(sink, ["a"], read_back=lambda: sink.path.read_text().split(), max_examples=1)
