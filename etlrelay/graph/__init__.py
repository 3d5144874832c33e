"""Pipelines that branch and join: steps that read and write named datasets."""

from etlrelay.core.errors import needs_extra

with needs_extra("graph"):
    import pydantic  # noqa: F401

from etlrelay.graph.builder import PipelineBuilder
from etlrelay.graph.data import DataCatalog, PipelineContext
from etlrelay.graph.errors import (
    DataValidationError,
    PipelineCycleError,
    PipelineError,
    PipelineValidationError,
    StepExecutionError,
)
from etlrelay.graph.pipeline import GraphPipeline, make_pipeline_fixture
from etlrelay.graph.testable import TestRunResult

__all__ = [
    "DataCatalog",
    "DataValidationError",
    "GraphPipeline",
    "PipelineBuilder",
    "PipelineContext",
    "PipelineCycleError",
    "PipelineError",
    "PipelineValidationError",
    "StepExecutionError",
    "TestRunResult",
    "make_pipeline_fixture",
]
