"""Write steps that would lose data, or write none, are refused."""

import asyncio

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from etlrelay import Collect, FileSink, FileSource, Rejects, SqlSink, SqlSource, Tee, source, step
from etlrelay.graph import PipelineBuilder, PipelineContext, StepExecutionError
from tests.helpers import rows_of

CTX = PipelineContext()


@pytest.fixture
def two_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return (
        PipelineBuilder()
        .with_read_step(source([{"n": 1}]), output="a")
        .with_read_step(lambda ctx: [{"n": 2}], output="b")
    )


@pytest.mark.parametrize("parallel", [False, 1])
@pytest.mark.parametrize(
    "make_sink",
    [
        lambda: FileSink("out.csv"),
        lambda: Tee(FileSink("out.csv")) | Collect(),
        lambda: SqlSink("sqlite:///x.db", "t", mode="replace"),
    ],
)
def test_two_steps_cannot_replace_one_output(two_reads, make_sink, parallel):
    two_reads.with_write_step(make_sink(), inputs=["a"], name="first")
    two_reads.with_write_step(make_sink(), inputs=["b"], name="second")
    with pytest.raises(StepExecutionError, match="would lose what the step '(first|second)'"):
        two_reads.build().run(CTX, parallel=parallel)


def test_two_steps_can_append_to_one_table(two_reads):
    table = SqlSink("sqlite:///x.db", "t")
    two_reads.with_write_step(table, inputs=["a"]).with_write_step(table, inputs=["b"])
    two_reads.build().run(CTX)
    assert rows_of(SqlSource("sqlite:///x.db", "SELECT n FROM t")) == [{"n": 1}, {"n": 2}]


def test_rejects_can_be_shared_by_two_readers_of_a_stream_but_not_by_two_branches(two_reads):
    divide = step(lambda row: row["n"] // 0, rejects=Rejects(FileSink("bad.jsonl")))
    two_reads.with_transform_step(divide, inputs=["a"], output="x")
    two_reads.with_write_step(Collect(), inputs=["x"]).with_write_step(Collect(), inputs=["x"])
    two_reads.build().run(CTX)
    two_reads.with_transform_step(divide, inputs=["b"], output="y")
    two_reads.with_write_step(lambda ctx, y: list(y), inputs=["y"])
    with pytest.raises(StepExecutionError, match="its own Rejects"):
        two_reads.build().run(CTX)
    assert [row["item"] for row in rows_of(FileSource("bad.jsonl"))] == [{"n": 1}]


@pytest.mark.parametrize(
    "write",
    [
        lambda ctx, rows: rows | Tee(FileSink("out.csv")),
        lambda ctx, rows: FileSink("out.csv"),
        lambda ctx, rows: map(print, rows),
        lambda ctx, rows: asyncio.sleep(0),
    ],
)
def test_a_write_that_only_describes_its_work_fails(two_reads, write):
    with pytest.raises(StepExecutionError, match="nothing (would run|awaits)"):
        two_reads.with_write_step(write, inputs=["a"]).build().run(CTX)


def test_a_mapping_is_not_streamed_as_its_keys(two_reads):
    two_reads.with_read_step(lambda ctx: {"total": 5}, output="totals")
    with pytest.raises(StepExecutionError, match="only the keys"):
        two_reads.with_write_step(Collect(), inputs=["totals"]).build().run(CTX)


@pytest.mark.parametrize("column", [pa.array, np.array, pd.Series, pl.Series])
def test_a_validator_cannot_pass_by_returning_a_mask(two_reads, column):
    two_reads.with_read_step(lambda ctx: 1, output="c", validate=lambda _: column([True, False]))
    with pytest.raises(StepExecutionError, match="a boolean for each row"):
        two_reads.build().run(CTX)
