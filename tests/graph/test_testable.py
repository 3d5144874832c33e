"""Test runs in parallel, and with side sinks captured."""

import threading

import pytest

from etlrelay import (
    Collect,
    CsvReader,
    ExcelWriter,
    FileSink,
    FileSource,
    Filter,
    Pipe,
    Rejects,
    Route,
    Take,
    Tee,
    Where,
    col,
    sink,
    source,
    step,
)
from etlrelay.graph import (
    PipelineBuilder,
    PipelineContext,
    PipelineValidationError,
    StepExecutionError,
    make_pipeline_fixture,
)
from tests.helpers import PATIENCE, Boom, double, raising, rows_of

CTX = PipelineContext()
PARSE = step(int, rejects=Rejects(FileSink("bad.jsonl")))
GRAPH = (
    PipelineBuilder()
    .with_read_step(source(["1", "x", "2"]), output="text")
    .with_transform_step(PARSE | Tee(double | FileSink("all.csv")), inputs=["text"], output="n")
    .with_write_step(FileSink("out.csv"), inputs=["n"])
    .build()
)


pytestmark = pytest.mark.usefixtures("in_a_folder")


def numbers():
    return PipelineBuilder().with_read_step(source([1, 2]), output="n")


def test_a_parallel_test_run_overlaps_its_steps():
    both = threading.Barrier(2, timeout=PATIENCE)
    builder = numbers()
    for key in "ab":
        builder.with_transform_step(lambda ctx, n: both.wait(), inputs=["n"], output=key)
        builder.with_write_step(raising(Boom()) | Collect(), inputs=[key])
    testable = builder.build().to_testable()
    assert sorted(testable.run(CTX, parallel=True).written.values()) == [0, 1]
    with pytest.raises(ValueError, match="parallel"):
        testable.run(CTX, parallel=-1)


@pytest.mark.parametrize("parallel", [False, True])
def test_side_sinks_are_captured_after_their_own_steps(tmp_path, parallel):
    result = GRAPH.to_testable(mock_side_sinks=True).run(CTX, parallel=parallel)
    assert result.written == {"n": [1, 2]}
    assert result.side_written["FileSink('all.csv')"] == [2, 4]
    assert [record["item"] for record in result.side_written["FileSink('bad.jsonl')"]] == ["x"]
    assert list(tmp_path.iterdir()) == []


def test_the_sheets_of_a_workbook_are_captured_apart():
    a, b = (FileSink("r.xlsx", ExcelWriter(name)) for name in "ab")
    graph = numbers().with_write_step(Tee(a, Take(1) | b) | Collect(), inputs=["n"]).build()
    result = graph.to_testable(mock_side_sinks=True).run(CTX)
    assert list(result.side_written.values()) == [[1, 2], [1]]


def test_by_default_and_after_a_test_run_side_sinks_are_real():
    graph = numbers().with_transform_step(Tee(seen := Collect()), inputs=["n"], output="m")
    graph = graph.with_write_step(Collect(), inputs=["m"]).build()
    graph.to_testable(mock_side_sinks=True).run(CTX)
    assert seen.items == []
    assert (graph.to_testable().run(CTX).side_written, seen.items) == ({}, [1, 2])


captured = make_pipeline_fixture(GRAPH, CTX, reads={"text": ["5"]}, mock_side_sinks=True)


def test_the_fixture_captures_side_sinks(captured):
    assert captured.side_written == {"FileSink('all.csv')": [10], "FileSink('bad.jsonl')": []}


def test_a_stream_that_is_read_after_the_run_still_writes_nothing(tmp_path):
    result = GRAPH.to_testable(target="n", mock_side_sinks=True).run(CTX)
    assert list(result.catalog["n"]) == [1, 2]
    assert (result.side_written["FileSink('all.csv')"], list(tmp_path.iterdir())) == ([2, 4], [])


def test_side_sinks_are_found_in_write_steps_functions_pipes_and_readers(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\nx\n")
    reader = CsvReader(types={"n": int}, rejects=Rejects(FileSink("lines.jsonl")))
    failing = Pipe(raising(Boom(), at=2), concurrency=2, rejects=Rejects(FileSink("calls.jsonl")))
    graph = (
        numbers()
        .with_read_step(lambda ctx: rows_of(FileSource("in.csv", reader)), output="rows")
        .with_transform_step(lambda ctx, n: list(n | failing), inputs=["n"], output="good")
        .with_write_step(Take(1) | Tee(Collect(), Collect()) | FileSink("out.csv"), inputs=["n"])
        .build()
    )
    result = graph.to_testable(mock_side_sinks=True).run(CTX, parallel=2)
    assert {name: len(items) for name, items in result.side_written.items()} == {
        "FileSink('lines.jsonl')": 1,
        "FileSink('calls.jsonl')": 1,
        "Collect()": 1,
        "Collect() #2": 1,
    }
    assert (result.written, len(list(tmp_path.iterdir()))) == ({"n": [1, 2]}, 1)


def test_a_second_read_replaces_or_appends_as_the_sink_would():
    builder = numbers().with_transform_step(Tee(Collect(), sink(list)), inputs=["n"], output="m")
    builder.with_write_step(Collect(), inputs=["m"]).with_write_step(Collect(), inputs=["m"])
    result = builder.build().to_testable(mock_side_sinks=True).run(CTX)
    assert result.side_written == {"Collect()": [1, 2], "sink(list)": [1, 2, 1, 2]}


def test_the_sinks_of_a_real_route_are_not_side_sinks():
    odd, even, seen = Collect(), Collect(), Collect()
    route = Tee(seen) | Route(lambda n: n % 2, [even, odd])
    graph = numbers().with_write_step(route, inputs=["n"]).build()
    result = graph.to_testable(mock_writes=False, mock_side_sinks=True).run(CTX)
    assert (odd.items, even.items, seen.items) == ([1], [2], [])
    assert result.side_written == {"Collect()": [1, 2]}


def test_a_failure_in_a_side_branch_still_fails_the_test_run():
    tee = Tee(raising(Boom()) | Collect())
    graph = numbers().with_write_step(tee | Collect(), inputs=["n"]).build()
    with pytest.raises(StepExecutionError, match="Boom"):
        graph.to_testable(mock_side_sinks=True).run(CTX)


@pytest.mark.parametrize("part", [Where(col("n") > 0), step(double), Filter(bool)], ids=repr)
def test_a_step_is_callable_but_is_never_taken_for_a_function(part):
    for builder, message in [
        (PipelineBuilder().with_read_step(part, output="m"), "a function or a source"),
        (numbers().with_write_step(part, inputs=["n"]), "a function or a sink"),
        (numbers().with_transform_step(part, inputs=[], output="m"), "takes one input"),
        (numbers().with_seed("m", validate=part), "cannot be used"),
    ]:
        with pytest.raises(PipelineValidationError, match=message):
            builder.build()
