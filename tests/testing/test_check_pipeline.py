"""`check_pipeline` finds the faults that users make, and passes their correct twins."""

import inspect
import json
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing
from dataclasses import make_dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from etlrelay import Batch, Collect, PerSegment, Tee, sink, source, stage
from etlrelay.ext import Traits
from etlrelay.testing import check_pipeline, processes
from etlrelay.testing.crashes import Simulation
from etlrelay.testing.stored import differences, stored_in
from tests.databases import engine_of, execute
from tests.helpers import ROOT, run_python
from tests.testing.user_parts import (
    Appending,
    ByArrival,
    ByTime,
    ByTimeAndIndex,
    CopyingThenRemoving,
    Hashing,
    Inserting,
    Numbering,
    Outbox,
    Posting,
    Remembering,
    Repeating,
    RepeatingItself,
    inserted,
    posted,
)

pytestmark = pytest.mark.timeout(400)

ITEMS = list(range(10, 17))


@pytest.fixture
def check(launchers):
    return lambda build, read_back=posted: Simulation(launchers, build, read_back, 3).check()


@pytest.fixture
def failure_of(check):
    def failure(*functions):
        with pytest.raises(AssertionError) as caught:
            check(*functions)
        return str(caught.value)

    return failure


def into(kind):
    return lambda folder: source(ITEMS) | kind(folder)


SEEN = {}


def test_a_dict_in_the_module_of_the_test_does_not_outlive_a_process(failure_of):
    message = failure_of(lambda folder: source(ITEMS) | first_seen | Outbox(folder))
    assert "4 rows changed" in message
    assert not SEEN


def first_seen(item):
    return [item, SEEN.setdefault("first", item)]


def test_state_on_a_step_that_was_made_outside_build(failure_of):
    step = Numbering()
    message = failure_of(lambda folder: source(ITEMS) | step | Outbox(folder))
    assert "in segment 1, and resumed: 4 rows changed." in message
    assert "{'item': 13, 'number': 1}, which should be {'item': 13, 'number': 4}" in message
    assert step.seen == 0


# The one tie lies across the end of segment 2 of 9, next to no first, middle or last segment.
TIMES = [*range(6), *range(5, 26)]


def test_a_position_that_skips_ties(failure_of):
    message = failure_of(lambda folder: ByTime(TIMES) | Outbox(folder))
    assert "1 row lost.\n\nRows lost:\n    [5, 6]\n" in message


def test_a_position_that_tells_ties_apart(check):
    check(lambda folder: ByTimeAndIndex(TIMES[3:10]) | Outbox(folder))


@pytest.mark.parametrize("kind", [Remembering, Hashing])
def test_a_handle_that_relies_on_memory(kind, failure_of):
    message = failure_of(into(kind))
    assert f"killed at the step 'commit' of {kind.__name__}() in segment 1" in message
    assert "3 rows lost.\n\nRows lost:\n    10\n    11\n    12\n" in message


def test_a_recover_that_repeats_the_commit(failure_of):
    assert "3 rows doubled.\n\nRows doubled:\n    10\n" in failure_of(into(Repeating))


def test_a_recover_that_repeats_only_itself(failure_of):
    message = failure_of(into(RepeatingItself))
    assert ", then again " in message
    assert "rows doubled" in message


class CopyingLast(CopyingThenRemoving):
    def traits(self):
        return Traits(commits_last=True)


@pytest.mark.parametrize(
    ("kind", "step"), [(CopyingThenRemoving, "commit"), (CopyingLast, "publish")]
)
def test_a_commit_in_two_changes_to_the_disk(kind, step, failure_of):
    message = failure_of(into(kind))
    assert f"inside the step {step!r} of {kind.__name__}() in segment 2" in message
    assert "before removing a file" in message


def test_rows_and_their_token_in_one_transaction_or_in_two(check, failure_of):
    check(into(lambda folder: Inserting(folder, at_once=True)), inserted)
    message = failure_of(into(lambda folder: Inserting(folder, at_once=False)), inserted)
    assert "before a SQLite commit" in message


def test_rows_and_their_token_in_two_transactions_on_a_server(postgres, failure_of):
    execute(postgres, "CREATE TABLE t(folder text, v int)", "CREATE TABLE done(token text)")

    class Sending(Outbox):
        def publish(self, name):
            draft = self.folder / f"{name}.draft"
            with engine_of(postgres).connect() as db:
                if not db.scalar(sa.text(f"SELECT 1 FROM done WHERE token = '{draft}'")):
                    for item in json.loads(draft.read_text()):
                        db.exec_driver_sql(f"INSERT INTO t VALUES ('{self.folder}', {item})")
                    db.commit()
                    db.exec_driver_sql(f"INSERT INTO done VALUES ('{draft}')")
                    db.commit()

    def sent(folder):
        with engine_of(postgres).connect() as db:
            return db.exec_driver_sql(f"SELECT v FROM t WHERE folder = '{folder}'").all()

    message = failure_of(into(Sending), sent)
    assert "before a database commit (its change 2), and resumed: 3 rows doubled" in message


def test_a_sink_that_keeps_what_an_undecided_segment_left(failure_of):
    assert "3 rows doubled" in failure_of(into(Appending))


def two_boxes(kind):
    def build(folder):
        sides = (lambda item: -item) | kind(folder, "a"), str | kind(folder, "b")
        return source(ITEMS) | Tee(*sides) | Outbox(folder)

    return build, lambda folder: {box: posted(folder, box) for box in ("a", "b", "out")}


def test_handles_that_cross_by_the_order_of_arrival(failure_of):
    message = failure_of(*two_boxes(ByArrival))
    assert "rows misplaced." in message
    assert "which belongs in 'b'" in message


def test_side_sinks_with_handles_of_their_own(check):
    check(*two_boxes(Outbox))


def test_a_sink_that_is_only_at_least_once(failure_of):
    def build(folder):
        def add(items):
            Outbox(folder).publish(Outbox(folder).prepared(f"out-{time.time_ns()}", items))

        return source(ITEMS) | PerSegment(sink(add))

    message = failure_of(build)
    assert "rows doubled" in message
    assert "all that these sinks promise: PerSegment(sink(add))." in message


def test_a_lost_row_counts_for_more_than_a_sink_that_may_repeat(failure_of):
    def build(folder):
        def add(items):
            Outbox(folder).publish(Outbox(folder).prepared(f"log-{time.time_ns()}", items))

        return source(ITEMS) | Tee(PerSegment(sink(add))) | Remembering(folder)

    assert "Rows lost" in failure_of(build, lambda folder: posted(folder, "*"))


def test_a_pipeline_that_stores_nothing_where_read_back_looks(failure_of):
    assert "finds nothing stored" in failure_of(into(Outbox), lambda folder: {"out": []})


def test_a_result_that_varies_anyway(failure_of):
    message = failure_of(lambda folder: source(ITEMS) | (lambda _: os.getpid()) | Outbox(folder))
    assert "Two runs with no checkpoint differ too" in message


def test_errors_come_with_their_traceback(failure_of):
    message = failure_of(lambda folder: 1 / 0)
    assert message.startswith("the pipeline fails with no checkpoint: it raised ZeroDivisionError")
    assert "lambda folder: 1 / 0" in message
    assert "build must return" in failure_of(lambda folder: source(ITEMS))
    assert "with the code 3" in failure_of(lambda folder: os._exit(3))

    def build(folder):
        (folder / "once").mkdir()
        return source(ITEMS) | Outbox(folder)

    message = failure_of(build)
    assert "fails when killed at the step" in message
    assert '(folder / "once").mkdir()' in message


def test_a_read_back_that_raises(check, failure_of):
    with pytest.raises(FileNotFoundError, match="absent"):
        check(into(Outbox), lambda folder: list((folder / "absent").iterdir()))
    message = failure_of(into(Repeating), strictly)
    assert "fails when killed at the step" in message
    assert "read_back raised ValueError" in message


def strictly(folder):
    return zip(sorted(posted(folder)), ITEMS, strict=True)


@pytest.mark.parametrize(
    ("start", "why"),
    [
        (lambda: source(count), "source(count) cannot resume. Read a FileSource"),
        (lambda: source(ITEMS) | Tee(Collect()), "replaces its output"),
        (lambda: source(ITEMS) | stage(enumerate), "may remember earlier items"),
    ],
)
def test_a_pipeline_that_no_checkpoint_takes(start, why, failure_of):
    message = failure_of(lambda folder: start() | Outbox(folder))
    assert message.startswith("the pipeline cannot run under a checkpoint: ")
    assert why in message
    assert "Traceback" not in message


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_a_run_that_hangs_shows_where_and_leaves_no_process(tmp_path, monkeypatch):
    def wait_for_ever(item):
        if not (worker := os.fork()):
            threading.Event().wait()
        (tmp_path / "pids").write_text(f"{worker} {os.getpid()} {os.getppid()}")
        threading.Event().wait()

    monkeypatch.setattr(processes, "PATIENCE", 3)
    with pytest.raises(AssertionError, match=r"(?s)no step for 3 seconds.* in wait_for_ever"):
        check_pipeline(lambda folder: source(ITEMS) | wait_for_ever | Outbox(folder), posted)
    while any(map(is_running, (tmp_path / "pids").read_text().split())):
        time.sleep(0.01)  # a signal takes a moment; the test's own timeout is the failure


def test_what_cannot_go_to_another_process(check):
    with closing(sqlite3.connect(":memory:")) as db, pytest.raises(TypeError, match="inside build"):
        check(lambda folder: db)
    with pytest.raises(TypeError, match="build must be a function"):
        check_pipeline(source(ITEMS) | Collect(), posted)
    with pytest.raises(TypeError, match="a list, or a dict of lists"):
        check(into(Outbox), lambda folder: None)


def test_a_script_with_no_main_guard_and_a_module_that_checks_on_import(tmp_path):
    (tmp_path / "checking.py").write_text(
        "import threading\n"
        "from etlrelay import source\n"
        "from etlrelay.testing import check_pipeline\n"
        "from __main__ import Outbox, posted\n"
        "lock = threading.Lock()\n"
        "def build(folder):\n"
        "    with lock:\n"
        "        return source([1]) | (lambda n: [n, str(folder)]) | Outbox(folder)\n"
        "check_pipeline(build, posted)\n"
    )
    parts = "\n".join(map(inspect.getsource, (Posting, Outbox, posted)))
    script = f"import json\nfrom etlrelay.ext import *\n{parts}\nprint('once')\nimport checking"
    result = run_python(script, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert (result.returncode, result.stdout, result.stderr) == (0, "once\n", "")


NAN = float("nan")
Point = make_dataclass("Point", ["at"])


@pytest.mark.parametrize(
    ("expected", "found", "wrong"),
    [
        (
            [{"a": NAN, "b": [{"c": NAN}]}, {"a": 1.5}],
            Batch.from_rows([{"a": 1.5, "b": None}, {"a": NAN, "b": [{"c": NAN}]}]),
            {},
        ),
        ([{1}, {2}], [{2}, {1}], {}),
        ([1, 1, 2], [1, 2, 2], {"doubled": ["2"], "lost": ["1"]}),
        ([9], ["9"], {"changed": ["'9', which should be 9"]}),
        ([{"a": NAN}], [{"a": None}], {"changed": ["{'a': None}, which should be {'a': nan}"]}),
        (
            [(1, "a"), (2, "b")],
            [(2, "x")],
            {"changed": ["(2, 'x'), which should be (2, 'b')"], "lost": ["(1, 'a')"]},
        ),
        (
            [(1, 2), (2, 3)],
            [(2, 2), (1, 1)],
            {"changed": ["(2, 2), which should be (2, 3)", "(1, 1), which should be (1, 2)"]},
        ),
        ([[{"a": {1}}], bytearray(1)], [bytearray(1), [{"a": {1}}]], {}),
        ([{"a": {1}}], [{"a": {1}}] * 2, {"doubled": ["{'a': {1}}"]}),
        ([{"a": [NAN]}], [{"a": [float("nan")]}] * 2, {"doubled": ["{'a': [nan]}"]}),
        ([{"a": np.array([1, NAN]), "b": Point([1])}], [{"a": [1, NAN], "b": Point([1])}], {}),
        (
            [bytearray(1)],
            [bytearray(2)],
            {"changed": [f"{bytearray(2)}, which should be {bytearray(1)}"]},
        ),
        ([1], [1, 5], {"unexpected": ["5"]}),
        ({"a": [1], "b": [2]}, {"b": [2, 1]}, {"misplaced": ["in 'b': 1, which belongs in 'a'"]}),
        ({"a": [1]}, {"a": [1], "b": [1]}, {"misplaced": ["in 'b': 1, which belongs in 'a'"]}),
        (
            {"a": [1], "b": [1]},
            {"a": [1, 1]},
            {"doubled": ["in 'a': 1"], "lost": ["in 'b': 1"]},
        ),
    ],
)
def test_what_is_wrong_with_each_row(expected, found, wrong):
    assert differences(stored_in(expected, "try_1"), stored_in(found, "try_2")) == wrong
