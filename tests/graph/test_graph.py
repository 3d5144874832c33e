import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Batch, Collect, FileSink, FileSource, Pipe, Where, col, source, stage, step
from etlrelay.graph import (
    DataCatalog,
    DataValidationError,
    PipelineBuilder,
    PipelineContext,
    PipelineCycleError,
    PipelineError,
    PipelineValidationError,
    StepExecutionError,
    TestRunResult,
    make_pipeline_fixture,
)
from tests.helpers import PATIENCE, Boom, Tracked, double, raising, rows_of


class Context(PipelineContext):
    min_score: float = 3


CTX = Context()
STYLES = [
    "    classDef read fill:#dbeafe,stroke:#2563eb,color:#0b2a5b;",
    "    classDef transform fill:#e5e7eb,stroke:#4b5563,color:#111827;",
    "    classDef write fill:#dcfce7,stroke:#16a34a,color:#052e16;",
    "    classDef data fill:#fef3c7,stroke:#d97706,color:#451a03;",
]


def read_events(ctx):
    return [1, 2, 3]


def score(ctx, events):
    return [2 * event for event in events]


def filter_top(ctx, scored):
    return [each for each in scored if each > ctx.min_score]


def write_db(ctx, top):
    raise Boom("no database")


def builder():
    return PipelineBuilder[Context]()


GRAPH = (
    builder()
    .with_write_step(write_db, inputs=["top"])
    .with_read_step(read_events, output="events")
    .with_transform_step(score, inputs=["events"], output="scored")
    .with_transform_step(filter_top, inputs=["scored"], output="top")
    .build()
)
SEEDED = (
    builder()
    .with_seed("raw_events")
    .with_transform_step(score, inputs=["raw_events"], output="scored")
    .build()
)


def test_a_target_runs_only_what_it_needs():
    assert [each.name for each in GRAPH.steps] == ["read_events", "score", "filter_top", "write_db"]
    assert GRAPH.run(CTX, target="top")["top"] == [4, 6]
    assert GRAPH.run(CTX, target="scored").snapshot() == {"events": [1, 2, 3], "scored": [2, 4, 6]}
    with pytest.raises(PipelineValidationError, match="Did you mean 'top'"):
        GRAPH.run(CTX, target="tpo")


def test_ties_follow_declaration_order():
    graph = builder().with_read_step(read_events, output="a", name="a")
    graph.with_transform_step(score, inputs=["a"], output="b", name="b")
    graph.with_read_step(read_events, output="c", name="c")
    assert [each.name for each in graph.build().steps] == ["a", "b", "c"]


def test_seeds():
    catalog = DataCatalog({"raw_events": [1]})
    assert SEEDED.run(CTX, catalog) is catalog
    assert catalog["scored"] == [2]
    with pytest.raises(PipelineValidationError, match="seed 'raw_events' is not in the catalog"):
        SEEDED.run(CTX)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_failing_step_is_named(parallel):
    with pytest.raises(PipelineError, match="'write_db' .*Boom: no database") as caught:
        GRAPH.run(CTX, parallel=parallel)
    error = caught.value
    assert (type(error), error.step_name, error.step_index) == (StepExecutionError, "write_db", 3)
    assert isinstance(error.original, Boom)
    assert error.__cause__ is error.original


def test_the_diagrams():
    assert GRAPH.to_mermaid().splitlines() == [
        "flowchart TD",
        '    n0["read_events"]:::read',
        '    n1["score"]:::transform',
        '    n2["filter_top"]:::transform',
        '    n3["write_db"]:::write',
        '    n0 -->|"events"| n1',
        '    n1 -->|"scored"| n2',
        '    n2 -->|"top"| n3',
        *STYLES,
    ]
    assert SEEDED.to_mermaid(direction="LR").splitlines() == [
        "flowchart LR",
        '    n0["score"]:::transform',
        '    seed0(["raw_events"]):::data',
        '    out0(["scored"]):::data',
        "    seed0 --> n0",
        "    n0 --> out0",
        *STYLES,
    ]
    assert "filter_top" not in GRAPH.to_mermaid(target="scored")
    odd = builder().with_read_step(read_events, output='"]|\n', name="<img>`x`").build()
    assert '"#60;img#62;#96;x#96;"' in odd._repr_markdown_()
    assert '"#34;#93;#124;#10;"' in odd._repr_markdown_()
    with pytest.raises(ValueError, match="direction"):
        GRAPH.to_mermaid("up")


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda b: b.with_write_step(write_db, inputs=["event"]), "mean 'events'.*with_seed"),
        (lambda b: b.with_read_step(read_events, output="events"), "duplicate output 'events'"),
        (lambda b: b.with_seed("events"), "duplicate output"),
        (lambda b: b.with_write_step(read_events, inputs=[]), "no inputs"),
        (lambda b: b.with_write_step(write_db, inputs="events"), "a list of keys"),
        (lambda b: b.with_seed("s", validate=3), "validator of 's'"),
        (lambda b: b.with_seed("s", validate=score), "validator of 's'"),
        (lambda b: b.with_write_step(read_events, inputs=["events"]), r"fn\(ctx, events\)"),
        (lambda b: b.with_write_step(Collect(), inputs=["events"] * 2), "one input"),
        (lambda b: b.with_read_step(Collect(), output="x"), "a function or a source"),
    ],
)
def test_build_names_the_cause(add, message):
    with pytest.raises(PipelineValidationError, match=message):
        add(builder().with_read_step(read_events, output="events")).build()


def test_a_cycle():
    graph = builder().with_transform_step(score, inputs=["a"], output="b")
    with pytest.raises(PipelineCycleError) as caught:
        graph.with_transform_step(filter_top, inputs=["b"], output="a").build()
    assert caught.value.cycle == ["score", "filter_top", "score"]


def combine(name, ctx, *inputs):
    return name, *inputs


@given(st.data(), st.integers(1, 9), st.sampled_from([True, 1, 3]))
def test_parallel_runs_equal_sequential_ones(data, size, parallel):
    graph = builder()
    for n in data.draw(st.permutations(range(size))):
        inputs = data.draw(st.lists(st.integers(0, n - 1).map(str), max_size=3)) if n else []
        graph.with_transform_step(partial(combine, n), inputs=inputs, output=str(n))
    built = graph.build()
    assert built.run(CTX, parallel=parallel) == built.run(CTX)


def test_a_process_pool(processes):
    assert GRAPH.run(CTX, target="top", executor=processes)["top"] == [4, 6]
    with pytest.raises(StepExecutionError, match="Boom: no database"):
        GRAPH.run(CTX, executor=processes)


def test_a_step_starts_as_soon_as_its_own_inputs_are_ready():
    reached = threading.Event()
    graph = (
        builder()
        .with_read_step(lambda ctx: reached.wait(PATIENCE), output="slow")
        .with_read_step(read_events, output="quick")
        .with_write_step(lambda ctx, quick: reached.set(), inputs=["quick"])
    )
    assert graph.build().run(CTX, parallel=2)["slow"] is True


def test_the_first_failure_cancels_what_has_not_started():
    started = []
    graph = builder().with_read_step(raising(Boom()), output="a")
    graph.with_read_step(started.append, output="b")
    with ThreadPoolExecutor(1) as pool, pytest.raises(StepExecutionError):
        graph.build().run(CTX, executor=pool)
    assert started == []


@pytest.mark.parametrize("parallel", [False, True])
def test_each_value_is_validated_once(parallel):
    seen = []
    graph = (
        builder()
        .with_seed("seed", validate=seen.append)
        .with_transform_step(score, inputs=["seed"], output="a", validate=seen.append)
        .with_write_step(combine, inputs=["seed", "a", "a"])
    )
    graph.build().run(CTX, {"seed": [1]}, parallel=parallel)
    assert seen == [[1], [2]]


def test_a_pandera_schema_on_each_kind_of_value():
    schema, bad = pandera.DataFrameSchema({"n": pandera.Column(int)}), pd.DataFrame({"n": ["x"]})
    read = builder().with_read_step(lambda ctx: bad, output="k", validate=schema).build()
    seeded = builder().with_seed("k", validate=schema).with_write_step(score, inputs=["k"]).build()
    for run, phase in [
        (read.run, "write"),
        (read.to_testable({"k": bad}).run, "read"),
        (partial(seeded.run, catalog={"k": bad}), "read"),
    ]:
        with pytest.raises(StepExecutionError) as caught:
            run(CTX)
        error = caught.value.original
        assert (type(error), error.key, error.phase) == (DataValidationError, "k", phase)
        assert type(error.original).__name__ == "SchemaError"
    assert len(read.to_testable({"k": pd.DataFrame({"n": [1]})}).run(CTX).catalog["k"]) == 1


mocked = make_pipeline_fixture(GRAPH, Context, reads={"events": [1, 5]})


def test_the_fixture_replaces_reads_and_captures_writes(mocked: TestRunResult[Context]):
    assert (mocked.written, mocked.catalog["scored"]) == ({"top": [10]}, [2, 10])


def test_the_other_options_for_testing():
    assert SEEDED.to_testable({"raw_events": [1]}).run(CTX).catalog["scored"] == [2]
    assert GRAPH.to_testable({"events": []}, target="top").run(CTX).written == {}
    with pytest.raises(StepExecutionError):
        GRAPH.to_testable({"events": []}, mock_writes=False).run(CTX)
    with pytest.raises(PipelineValidationError, match="Did you mean 'events'"):
        GRAPH.to_testable({"evnets": []})


def test_streams_stay_lazy_and_each_consumer_gets_every_row(tmp_path):
    src, kept = Tracked([Batch.from_rows([{"n": 1}, {"n": 2}])]), Collect()
    graph = (
        builder()
        .with_read_step(src, output="all")
        .with_transform_step(Where(col("n") > 1), inputs=["all"], output="big")
        .with_write_step(FileSink(tmp_path / "a.csv"), inputs=["big"])
        .with_write_step(kept, inputs=["big"])
        .build()
    )
    graph.run(CTX, target="big")
    assert src.opened == 0
    graph.run(CTX)
    assert rows_of(FileSource(tmp_path / "a.csv")) == kept.items[0].rows() == [{"n": 2}]
    written = graph.to_testable({"all": Batch.from_rows([{"n": 5}])}).run(CTX).written
    assert [batch.rows() for batch in written["big"]] == [[{"n": 5}]]


def fail_lazily(ctx, items):
    yield from map(raising(Boom()), items)


@pytest.mark.parametrize("writer", [Collect(), lambda ctx, items: list(items)])
@pytest.mark.parametrize(
    ("read", "middle", "validate", "blamed"),
    [
        (Tracked([1], Boom()), step(double), None, "read"),
        (source([1]), step(double) | raising(Boom()), None, "middle"),
        (source([1]), Pipe(raising(Boom())), None, "middle"),
        (source([1]), stage(raising(Boom())), None, "middle"),
        (source([1]), lambda ctx, items: items | raising(Boom()), None, "middle"),
        (source([1]), fail_lazily, None, "middle"),
        (source([1]), step(double), raising(Boom()), "middle"),
    ],
)
def test_a_lazy_failure_is_reported_under_its_own_step(read, middle, validate, blamed, writer):
    graph = (
        builder()
        .with_read_step(read, output="a", name="read")
        .with_transform_step(middle, inputs=["a"], output="b", name="middle", validate=validate)
        .with_transform_step(step(double), inputs=["b"], output="c")
        .with_write_step(writer, inputs=["c"])
    )
    with pytest.raises(StepExecutionError, match="Boom") as caught:
        graph.build().run(CTX)
    assert caught.value.step_name == blamed


@pytest.mark.parametrize("read", [lambda ctx: iter([1]), source(iter([1]))])
def test_a_one_shot_iterator_with_two_consumers_is_an_error(read):
    graph = builder().with_read_step(read, output="a")
    graph.with_write_step(Collect(), inputs=["a"]).with_write_step(Collect(), inputs=["a"])
    with pytest.raises(StepExecutionError, match="one-shot"):
        graph.build().run(CTX)


@pytest.mark.parametrize(
    ("action", "parallel"),
    [
        (lambda ctx, items: [items[0] + 1], False),
        (lambda ctx, items: [items[0] + 1], True),
        (step(partial(operator.add, 1)), False),
    ],
)
def test_five_thousand_steps(action, parallel):
    graph = builder().with_read_step(lambda ctx: [0], output="0")
    for n in reversed(range(5000)):
        graph.with_transform_step(action, inputs=[str(n)], output=str(n + 1))
    assert list(graph.build().run(CTX, target="5000", parallel=parallel)["5000"]) == [5000]


@pytest.mark.parametrize(
    ("dataset", "validate", "message"),
    [
        (iter([1]), list, "would use up"),
        (pd.DataFrame({"x": [-1]}), lambda frame: (frame.x > 0).all(), "returned False"),
        (pa.array([True, False]), lambda flags: pc.all(flags), "returned False"),
    ],
)
def test_a_validator_neither_drains_nor_fails_quietly(dataset, validate, message):
    graph = builder().with_read_step(lambda ctx: dataset, output="a", validate=validate).build()
    with pytest.raises(StepExecutionError, match=message):
        graph.run(CTX)


def test_a_write_step_must_run_what_it_builds():
    graph = builder().with_read_step(source([1]), output="a")
    with pytest.raises(StepExecutionError, match=r"add \.run"):
        graph.with_write_step(lambda ctx, a: a | Collect(), inputs=["a"]).build().run(CTX)


def test_test_data_serves_every_run():
    testable = GRAPH.to_testable({"events": iter([5])})
    assert testable.run(CTX).written == testable.run(CTX).written == {"top": [10]}
