"""A pipeline file as an ordinary `Pipeline`."""

import os
from collections.abc import Mapping
from typing import Any

from etlrelay.core.operator import BaseStep
from etlrelay.core.pipeline import Pipeline
from etlrelay.declarative import schema
from etlrelay.declarative.file import PipelineFile
from etlrelay.declarative.report import Report
from etlrelay.declarative.secrets import Secrets
from etlrelay.declarative.sections import Buffer, Debug, Execute, Measure, TaskSource
from etlrelay.stages.metrics import Metrics
from etlrelay.stages.pipe.step import Pipe
from etlrelay.stages.timing import Prefetch, Sleep


def load_pipeline(
    path: str | os.PathLike[str],
    vars: Mapping[str, Any] | None = None,
    *,
    template_path: str | os.PathLike[str] | None = None,
) -> Pipeline:
    """The YAML pipeline at `path`, checked and ready to run. No engine starts until it does.

    `vars` come on top of the environment's `AGT__VAR__...`.

    The file may hold 1 MiB, and expand to 100,000 values. AGT's keys that mean nothing here give
    one warning. A var in the YAML is always part of one scalar. A relative path in a query starts
    at the current directory. A time that a query returns in the hour that daylight saving repeats
    is an error when it is used, so return times in UTC. A failure flushes no buffer.

    A remote engine asks the server to keep its sessions for an hour, and fails if one is lost all
    the same. An `INSERT` whose reply is lost is an error, and is never sent again.

    For the `icepq_` functions, the newest metadata file is the current one, and they mend a
    `version-hint.text` that lags. A new table is unpartitioned, in format 2. Bounds of dates and
    decimals are strings, and those of text are refused, since Iceberg cuts them. For S3 they read
    `AWS_REGION`, `AWS_ENDPOINT_URL` and the usual credentials.
    """
    return compile_file(PipelineFile(path, vars or {}, template_path, Secrets()))[0]


def compile_file(file: PipelineFile) -> tuple[Pipeline, TaskSource]:
    steps = {}
    for index, stage in enumerate(file.config.stages):
        [section] = stage.chosen()
        name = f"Stages[{index}].{type(section).__name__}"
        steps[name] = _step(file, name, section)
    stages = {"Source": Metrics(), **{name: Metrics(step) for name, step in steps.items()}}
    measures = [step for step in steps.values() if isinstance(step, Measure)]
    source, report = TaskSource(file), Report(file, stages, measures)
    # Prefetch keeps every query off the calling thread, where it would delay signals.
    return Pipeline(source, [*stages.values(), Prefetch(16)], report), source


def _step(file: PipelineFile, name: str, section: Any) -> BaseStep[Any, Any]:
    match section:
        case schema.Execute():
            return Pipe(
                Execute(file, name, section),
                concurrency=section.pool_size or 1,
                output_order="input" if section.ordered else "completion",
            )
        case schema.Buffer():
            return Buffer(file, name, section)
        case schema.Debug():
            return Debug(file, name, section)
        case schema.Sleep():
            return Sleep(section.duration)
        case _:
            return Measure(file, name, section)
