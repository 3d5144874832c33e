"""A planted bug for each law, which must be caught under that law's name."""

import random
import threading
from collections import deque

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import strategies as st

from etlrelay import Batch, Derive, Where, col, rows, source, stage
from etlrelay.testing import batches, check_processor, check_sink, check_source
from tests.helpers import Committing, run_python

PEOPLE = {"name": str, "age": int}
NUMBERS = st.integers()


def minus_batch_mean(batch):
    ages = batch.column("age").cast(pa.float64(), safe=False)
    return Batch(pa.table({"age": pc.subtract(ages, pc.mean(ages))}))


def dedupe_in_batch(batch):
    return Batch(batch.table.group_by(["name", "age"], use_threads=False).aggregate([]))


def columns_from_first_row(batch):
    return Batch(batch.table.select(list(batch.rows()[0])))


def sort_batch(batch):
    return Batch(batch.table.sort_by("age"))


def label_if_any_missing(batch):
    ages = batch.column("age")
    return Batch(pa.table({"age": ages.cast(pa.string()) if ages.null_count else ages}))


def stamp(row):
    row["seen"] = True
    return row


def swallow(items):
    try:
        yield from items
    except ConnectionError:
        return


def drain_first(items):
    yield from list(items)


class Eager:
    def stream(self, items):
        return iter(deque(items))


def unclosed_log(items):
    log = open(__file__)  # noqa: SIM115
    yield from items
    log.close()


class Numbering:
    def __init__(self):
        self.count, self.lock = 0, threading.Lock()

    def process(self, item):
        self.count += 1
        return self.count


def is_never_negative(before, after):
    return all(number >= 0 for number in after)


@pytest.mark.parametrize(
    ("law", "step", "inputs"),
    [
        ("no_crash", rows(lambda row: {"name": row["name"].strip()}), PEOPLE),
        ("no_crash", Derive(next=col("age") + 1), PEOPLE),
        ("accepts_empty", columns_from_first_row, PEOPLE),
        ("accepts_empty", stage(lambda items: [next(iter(items))]), NUMBERS),
        ("input_unchanged", stamp, st.fixed_dictionaries({"n": NUMBERS})),
        ("deterministic", lambda n: n + random.random(), st.integers(0, 9)),
        ("stable_schema", label_if_any_missing, PEOPLE),
        ("split_invariant", minus_batch_mean, PEOPLE),
        ("split_invariant", lambda batch: Batch(batch.table.slice(0, 1000)), PEOPLE),
        ("no_crash", lambda batch: None, PEOPLE),
        ("accepts_empty", columns_from_first_row, batches(PEOPLE)),
        ("split_invariant", dedupe_in_batch, PEOPLE),
        ("keeps_order", sort_batch, PEOPLE),
        ("keeps_order", stage(sorted), NUMBERS),
        ("lazy", stage(drain_first), PEOPLE),
        ("lazy", Eager(), NUMBERS),
        ("propagates_errors", stage(swallow), PEOPLE),
        ("cleans_up", stage(unclosed_log), NUMBERS),
    ],
)
def test_each_default_law_catches_its_bug(law, step, inputs):
    with pytest.raises(AssertionError, match=f"breaks the law '{law}'"):
        check_processor(step, inputs, max_examples=100 if law == "split_invariant" else 20)


@pytest.mark.parametrize(
    ("law", "step", "inputs"),
    [
        ("keeps_row_count", Where(col("name") == col("name")), PEOPLE),
        ("idempotent", Derive(name=col("name") + "!"), PEOPLE),
        ("picklable", lambda n: n, NUMBERS),
        ("concurrent_safe", Numbering(), NUMBERS),
        (is_never_negative, lambda n: n // 2, NUMBERS),
    ],
)
def test_each_optional_law_catches_its_bug(law, step, inputs):
    skip = ["starts_afresh"] if isinstance(step, Numbering) else []  # it keeps its count
    check_processor(step, inputs, skip=skip, max_examples=20)
    with pytest.raises(AssertionError, match=f"breaks the law '{getattr(law, '__name__', law)}'"):
        check_processor(step, inputs, skip=skip, also=[law], max_examples=50)


def test_a_thread_left_running_is_caught():
    release = threading.Event()

    def heartbeat(items):
        threading.Thread(target=release.wait, daemon=True).start()
        yield from items

    try:
        with pytest.raises(AssertionError, match="'cleans_up'.*left the thread"):
            check_processor(stage(heartbeat), st.just(0), max_examples=1)
    finally:
        release.set()


def test_a_failure_shows_the_shrunk_input_the_outputs_and_the_cause():
    with pytest.raises(AssertionError) as caught:
        check_processor(dedupe_in_batch, PEOPLE)
    message = str(caught.value)
    assert "Input:\n    Batch: 2 rows\n    name    age" in message
    assert "Output:\n    Batch: 1 row" in message
    assert "Usual cause: a mean, a rank, a dedupe" in message
    check_processor(
        dedupe_in_batch, PEOPLE, skip=["split_invariant", "keeps_order"], max_examples=9
    )


def test_allow_excuses_some_input_but_not_all():
    check_processor(lambda n: 1 / n, st.integers(0, 3), allow=ZeroDivisionError, max_examples=20)
    with pytest.raises(AssertionError, match="raised on every example"):
        check_processor(lambda n: n / 0, NUMBERS, allow=[ZeroDivisionError])


def test_every_form_of_inputs_and_a_users_law_on_tables():
    sample = Batch.from_rows([{"age": 1}])
    step = Derive(twice=lambda age: age and 2 * age)
    for inputs in (sample, sample.schema, {"age": st.integers(0, 9)}):
        check_processor(step, inputs, also=[lambda a, b: len(a) == len(b)], max_examples=10)
    with pytest.raises(ValueError, match="Did you mean 'lazy'"):
        check_processor(step, sample, skip=["lazzy"])


def test_it_works_in_a_plain_script_under_unittest(tmp_path):
    code = """
        import unittest
        from etlrelay.testing import batches, check_processor
        class Test(unittest.TestCase):
            def test(self):
                check_processor(lambda batch: batch.rows()[0] and batch, {"a": int})
        unittest.main()
    """
    report = run_python(code, cwd=tmp_path).stderr
    assert "FAILED (failures=1)" in report
    assert "'accepts_empty'" in report


class OpensOnce:
    def __init__(self):
        self.lines = iter(["a"])

    def read(self):
        return self.lines


@pytest.mark.parametrize(
    ("law", "src"),
    [
        ("reads_twice", OpensOnce()),
        ("propagates_errors", type("Quiet", (), {"read": lambda self: swallow([1, 2])})()),
        ("cleans_up", source(lambda: unclosed_log([1, 2]))),
    ],
)
def test_source_bugs(law, src):
    with pytest.raises(AssertionError, match=f"breaks the law '{law}'"):
        check_source(src)


class InPlace:
    def write(self, items):
        self.committed = []
        self.committed.extend(items)


class Quiet(Committing):
    def write(self, items):
        super().write(swallow(items))


class LosesLast(Committing):
    def write(self, items):
        super().write(list(items)[:-1])


@pytest.mark.parametrize(
    ("law", "sink"),
    [
        ("commits_nothing_on_failure", InPlace()),
        ("propagates_errors", Quiet()),
        ("keeps_rows", LosesLast()),
    ],
)
def test_sink_bugs(law, sink):
    with pytest.raises(AssertionError, match=f"breaks the law '{law}'"):
        check_sink(sink, read_back=lambda: sink.committed)
    with pytest.raises(ValueError, match="read_back="):
        check_sink(sink)


def test_state_in_a_closure_is_caught_though_each_value_shows_it_only_once():
    seen = set()

    def first_only(row):
        if row["age"] not in seen:
            seen.add(row["age"])
            yield row

    with pytest.raises(AssertionError, match="'deterministic'"):
        check_processor(rows(first_only), PEOPLE)


def test_with_keeps_order_skipped_no_law_minds_the_order():
    def shuffled(batch):
        order = random.sample(range(len(batch)), len(batch))
        return Batch(batch.table.take(pa.array(order, pa.int64())))

    also = ["idempotent", "concurrent_safe"]
    check_processor(shuffled, PEOPLE, skip=["keeps_order"], also=also, max_examples=20)
    with pytest.raises(AssertionError, match="'deterministic'"):
        check_processor(lambda n: random.random(), NUMBERS, skip=["keeps_order"])
