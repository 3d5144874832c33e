"""What a library author needs: decorators, a pipeline's parts, tracebacks and logs."""

import asyncio
import json
import linecache
import logging
import pickle
import re
import traceback
import warnings
from itertools import islice

import pytest
from more_itertools import chunked

from etlrelay import (
    Checkpoint,
    Collect,
    Concat,
    DataWarning,
    FileSink,
    FileSource,
    Filter,
    ForEach,
    PerSegment,
    Pipe,
    Pipeline,
    Scan,
    Summary,
    Take,
    Tee,
    sink,
    source,
    stage,
    step,
)
from tests.helpers import Boom, Committing, Tracked, double, raising


@stage
def chunks(items, n, fill=None):
    return ([*chunk, *[fill] * (n - len(chunk))] for chunk in chunked(items, n))


@stage
def pick(rows, names):
    return ([row[name] for name in names] for row in rows)


def test_a_stage_function_takes_its_arguments_later_or_with_its_items():
    expected = [[1, 2], [3, 0]]
    for configured in (chunks(n=2, fill=0), chunks(2, 0), chunks(2)(fill=0)):
        assert list(source([1, 2, 3]) | pickle.loads(pickle.dumps(configured))) == expected
        assert list(configured([1, 2, 3])) == expected
    assert list(chunks([1, 2, 3], 2, fill=0)) == expected
    assert list(source([{"a": 1, "b": 2}]) | pick(["b"])) == [[2]]
    assert (repr(chunks(n=2)), chunks(n=2).__name__) == ("stage(chunks, n=2)", "chunks")
    with pytest.raises(TypeError, match="cannot take these arguments.*'m'"):
        chunks(n=2, m=3)


class Shop:
    def __init__(self, tax):
        self.tax, self.sold = tax, []

    @source
    def prices(self):
        return [10, 20, 30]

    @step
    def taxed(self, price):
        return price + self.tax

    @stage
    def first(self, prices, n=1):
        return islice(prices, n)

    @sink
    def sell(self, prices):
        self.sold.extend(prices)

    def total(self):
        return sum(self.sold)

    doubled = step(double)


def test_the_decorators_work_on_methods():
    shop, other = Shop(1), Shop(5)
    job = shop.prices | shop.taxed | other.taxed | shop.doubled | shop.first(n=2) | shop.sell
    job.run()
    assert (shop.sold, other.sold, shop.taxed(1)) == ([32, 52], [], 2)
    assert list(source([shop]) | step(Shop.total)) == [84]
    job_copy, shop_copy = pickle.loads(pickle.dumps((job, shop)))
    job_copy.run()
    assert shop_copy.sold == [32, 52] * 2


def test_a_pipelines_parts_can_be_read_and_make_it_again():
    numbers, kept, take = Tracked([1, 2]), Committing(), Take(1)
    job = Pipeline(numbers, [step(double) | take, PerSegment(chunks(1))], kept)
    assert (job.source, job.processors[:2], job.sink) == (numbers, (double, take), kept)
    assert Pipeline(job.source, job.processors, job.sink) == job
    inline = source([-1]) | abs | sink(list)
    assert list(inline.source | inline.processors[0]) == [1]
    assert Pipeline(inline.source, inline.processors, inline.sink) == inline


@pytest.mark.parametrize("wrap", [step, Filter, Pipe])
def test_a_lambda_is_named_by_its_line_and_our_frames_are_few_and_have_source(wrap):
    invert = wrap(lambda number: 1 / number)
    with pytest.raises(ZeroDivisionError) as caught:
        (source([1, 0]) | invert | Take(5) | Filter(bool) | str | Collect()).run()
    [line] = re.findall(r"\(test_embedding.py:(\d+)\), at item 1", caught.value.__notes__[0])
    assert "invert = " in linecache.getline(__file__, int(line))
    assert len(traceback.extract_tb(caught.value.__traceback__)) <= 5


def test_a_debugger_finds_the_source_of_every_frame():
    [frames] = source([1]) | (lambda _: traceback.extract_stack())
    [ours] = [frame for frame in frames if frame.filename.startswith("<etlrelay")]
    assert "f1(item)" in ours.line


async def note_later(seen, item):
    await asyncio.sleep(0)
    seen.append(item)


@pytest.mark.parametrize("checkpoint", [None, Checkpoint(None, rows=2)])
def test_for_each_calls_or_awaits_its_function_on_every_item(checkpoint):
    plain, awaited, returned = [], [], []

    async def note(item):
        await note_later(awaited, item)

    sides = Tee(ForEach(note), ForEach(lambda item: note_later(returned, item)))
    (source([0, None, 2]) | sides | ForEach(plain.append)).run(checkpoint=checkpoint)
    assert plain == awaited == returned == [0, None, 2]


def test_for_each_names_the_item_that_failed_and_refuses_work_that_is_not_done():
    with pytest.raises(Boom) as caught:
        (source([5, 6]) | ForEach(raising(Boom(), 6))).run()
    assert "at item 1" in caught.value.__notes__[0]
    with pytest.raises(TypeError, match="returned a generator"):
        (source([[1]]) | ForEach(lambda item: (print(each) for each in item))).run()


@pytest.mark.parametrize("function", [[].append, print, lambda items: None])
def test_a_sink_that_takes_no_item_is_refused(function):
    with pytest.raises(TypeError, match=r"ForEach\(fn\)"):
        (source([1]) | sink(function)).run()


def test_an_object_with_process_and_stream_must_say_which_is_meant():
    class Client:
        def process(self, item):
            return -item

        def stream(self, items):
            return [sum(items)]

    with pytest.raises(TypeError, match="unclear"):
        source([1, 2]) | Client()
    assert list(source([1, 2]) | step(Client()) | stage(Client())) == [-3]


def test_a_run_logs_its_start_each_commit_and_its_end(caplog):
    job = source([1, 2, 3]) | ForEach(bool)
    with caplog.at_level(logging.INFO, "etlrelay.run"):
        job.run(checkpoint=Checkpoint(None, rows=2))
        job.run()
        with pytest.raises(Boom):
            (source([1]) | ForEach(raising(Boom()))).run()
    name = "source([1, 2, 3]) | ForEach(bool)"
    finished = f"finished {name} after 0 s: 3 read, 3 written, 0 rejected"
    lines = [re.sub(r"\d+\.\d+ s", "0 s", line) for line in caplog.messages]
    assert lines[:7] == [
        f"started {name}",
        "committed segment 1, with 2 source rows",
        "committed segment 2, with 1 source rows",
        finished,
        f"started {name}",
        f"committed {name}",
        finished,
    ]
    assert [line.split()[0] for line in lines[7:]] == ["started", "Boom"]


def test_a_sink_that_is_called_directly_logs_its_rows(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "etlrelay.run"):
        FileSink(tmp_path / "a.csv").write([{"n": 1}, {"n": 2}])
    assert caplog.messages[-1].endswith("2 read, 2 written, 0 rejected")


def test_a_summary_lists_the_warnings_even_if_they_are_filtered_and_is_json(tmp_path):
    (path := tmp_path / "a.csv").write_text("day\n01/02/2024\n03/04/2024\n")
    job = FileSource(path) | Pipe(raising(Boom("password=hunter2"))) | Collect()
    with warnings.catch_warnings(action="ignore", category=DataWarning), pytest.raises(Boom):
        job.run(summary=(summary := Summary()))
    fields = json.loads(json.dumps(summary.to_dict()))
    assert (fields["read"], fields["error"]) == (2, "Boom: password=...")
    assert "day" in fields["warnings"][0]


def test_a_label_shows_none_of_the_data_that_a_step_was_given():
    data = {"k": "sk-123"}
    steps = Pipe(data) | Scan(divmod, data) | Scan(divmod, initial=data)
    job = Concat(["sk-123"]) | steps | Collect()
    with pytest.raises(KeyError) as caught:
        job.run()
    assert "123" not in f"{job} {job.to_mermaid()} {caught.value.__notes__}"
