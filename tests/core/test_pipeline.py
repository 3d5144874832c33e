import dataclasses
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import more_itertools
import numpy as np
import pandas as pd
import polars as pl
import pytest
import toolz.curried

from etlrelay import Collect, Filter, Pipeline, RunFailed, Take, Tee, sink, source, stage, step
from etlrelay.core import Processor, Sink, Source, Stage
from tests.helpers import Boom, Committing, Tracked, double, raising, twice


class Add:
    def __init__(self, amount):
        self.amount = amount

    def process(self, item):
        return item + self.amount


@step
def decorated(item):
    return item + 1


def test_any_object_with_the_one_method_fits():
    assert isinstance(Tracked([]), Source)
    assert isinstance(Add(1), Processor)
    assert isinstance(Take(1), Stage)
    assert isinstance(Committing(), Sink)
    assert not isinstance(Add(1), Sink)


def test_processors_apply_in_order_to_each_item_in_source_order():
    out = Committing()
    assert Pipeline(Tracked(["x", "y"]), [Add("1"), Add("2")], out).run() is None
    assert out.committed == ["x12", "y12"]


@pytest.mark.parametrize("processors", [[], [lambda item: item]])
def test_items_pass_by_identity(processors):
    item, out = object(), Committing()
    Pipeline(Tracked([item]), processors, out).run()
    assert out.committed[0] is item


@pytest.mark.parametrize("items", [[], [1, 2]])
def test_write_is_called_once_on_the_calling_thread(items):
    calls = []
    record = sink(lambda got: calls.append((list(got), threading.current_thread())))
    (source(items) | record).run()
    assert calls == [(items, threading.current_thread())]


def test_an_error_from_read_itself_reaches_the_caller():
    error = Boom()

    class Broken:
        def read(self):
            raise error

    with pytest.raises(Boom) as caught:
        Pipeline(Broken(), [], Collect()).run()
    assert caught.value is error


def test_the_note_names_the_step_and_the_position():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        (source(["1", "2", "x"]) | str.strip | int | Take(9) | Collect()).run()
    assert caught.value.__notes__ == ["etlrelay: in int, at item 2 (from 0)"]


def test_a_frozen_exception_gets_its_note():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    error = Frozen(1)
    with pytest.raises(Frozen) as caught:
        list(source([1]) | raising(error))
    assert caught.value is error
    assert len(error.__notes__) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda stop: source([1]) | stop | Collect(),
        lambda stop: source([1]) | stage(stop) | Collect(),
        lambda stop: source([1]) | sink(stop),
        lambda stop: source(lambda: stop(1)) | Collect(),
    ],
)
def test_stop_iteration_is_an_error(build):
    error = StopIteration()
    with pytest.raises(RuntimeError) as caught:
        build(raising(error)).run()
    assert caught.value.__cause__ is error


def test_repr_reads_like_the_expression_and_runs_nothing():
    src = Tracked([1])
    chain = src | step(double) | stage(more_itertools.chunked, 2) | Take(1) | Collect()
    assert repr(chain) == "source(Tracked()) | double | stage(chunked, 2) | Take(1) | Collect()"
    assert repr(step(double) | abs) == "step(double) | abs"
    assert src.opened == 0


def test_building_changes_neither_operand():
    base = source([1]) | double
    assert (list(base | str), list(base | hex), list(base)) == (["2"], ["0x2"], [2])


async def coroutine(item):
    return item


@pytest.mark.parametrize(
    ("operand", "advice"),
    [
        (Collect, r"Collect\(\.\.\.\)"),
        (Add, r"Add\(\.\.\.\)"),
        (twice, r"Pipe\(twice\).*stage\(twice\)"),
        (coroutine, r"Pipe\(coroutine\)"),
        ("a.csv", r"FileSource\(x\)"),
        ([1], r"source\(x\)"),
        ({"a": 1}, r"Pipe\(x\)"),
        (np.arange(2), r"source\(x\)"),
        (pd.DataFrame({"read": [1], "write": [1]}), r"source\(x\)"),
        (pl.DataFrame({"read": [1]}), r"source\(x\)"),
    ],
)
def test_nothing_is_guessed(operand, advice):
    with pytest.raises(TypeError, match=advice):
        source([1]) | operand
    with pytest.raises(TypeError, match=advice):
        operand | step(double)


def test_sources_stand_first_and_sinks_last():
    with pytest.raises(TypeError, match="Tee"):
        Collect() | double
    with pytest.raises(TypeError, match="first"):
        step(double) | source([1])


def test_stage_takes_library_functions_and_refuses_a_mapping():
    assert list(source([1, 2, 3]) | stage(toolz.curried.sliding_window(2))) == [(1, 2), (2, 3)]
    with pytest.raises(TypeError, match="mapping"):
        list(source([1]) | stage(toolz.frequencies))


def test_then_is_the_operator():
    assert source([1]).then(double).then(str) == source([1]) | double | str


def test_a_spent_iterator_is_an_error():
    once = iter([1])
    for src in (source(iter([1])), source(lambda: once)):
        assert list(src) == [1]
        with pytest.raises(RuntimeError, match="one-shot"):
            list(src)
    again = source(lambda: iter([1]))
    assert list(again) == list(again) == [1]


def test_a_pipeline_runs_twice_in_two_threads_and_pickles():
    chain = source(range(1000)) | double | decorated | stage(more_itertools.chunked, 7) | sum
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(list, [chain, pickle.loads(pickle.dumps(chain))])
    assert first == second == list(chain)
    out = Collect()
    (chain | out).run()
    (chain | out).run()
    assert out.items == first


def watcher(name, log):
    def watch(items):
        try:
            yield from items
        except RunFailed as failure:
            log.append((name, failure.error))
            raise
        except GeneratorExit:
            log.append((name, "stopped"))
            raise

    return stage(watch)


@pytest.mark.parametrize("error", [Boom(), KeyboardInterrupt()])
def test_a_stage_learns_of_failure_and_downstream_closes_first(error):
    log = []
    chain = source([1, 2]) | watcher("up", log) | watcher("down", log) | raising(error)
    with pytest.raises(type(error)):
        (chain | Collect()).run()
    assert log == [("down", error), ("up", error)]


def test_open_stops_early_with_clean_up():
    log, src = [], Tracked(range(9))
    with (src | watcher("stage", log)).open() as items:
        assert next(items) == 0
    assert (log, src.pulled, src.closed) == ([("stage", "stopped")], 1, 1)


def test_a_clean_up_error_fails_the_run_but_hides_no_earlier_error():
    def bad_ending():
        try:
            yield from range(9)
        finally:
            raise OSError("closing")

    with pytest.raises(Boom):
        list(source(bad_ending) | raising(Boom()))
    with pytest.raises(OSError, match="closing"):
        list(source(bad_ending) | Take(1))


def test_the_diagram_shows_branches_and_keeps_names_as_text():
    def named(item):
        return item

    named.__name__ = '"]<b>'
    pipeline = source([1]) | Tee(str | Collect()) | named | Collect()
    assert pipeline.to_mermaid("LR").splitlines()[:12] == [
        "flowchart LR",
        '    n0["source(#91;1#93;)"]:::read',
        '    n1["Tee(step(str) #124; Collect())"]:::transform',
        '    n2["str"]:::transform',
        '    n3["Collect()"]:::write',
        '    n4["#34;#93;#60;b#62;"]:::transform',
        '    n5["Collect()"]:::write',
        "    n0 --> n1",
        "    n1 --> n2",
        "    n2 --> n3",
        "    n1 --> n4",
        "    n4 --> n5",
    ]
    assert pipeline._repr_markdown_().startswith("```mermaid\nflowchart TD")


class AsyncParts:
    async def write(self, items):
        pass


def test_async_work_that_nothing_would_await_is_an_error():
    with pytest.raises(TypeError, match="await"):
        source([1]) | AsyncParts()
    for ending in (
        sink(lambda items: coroutine(items)),
        Filter(lambda n: coroutine(n)) | Collect(),
    ):
        with pytest.raises(TypeError, match="await"):
            (source([1]) | ending).run()
