"""The protocols, the `|` operator and the run. Generic over the item type."""

from etlrelay.core.errors import DataWarning
from etlrelay.core.functions import Collect, sink, source, stage, step
from etlrelay.core.operator import BaseProcessor, BaseSink, BaseSource, BaseStage
from etlrelay.core.pipeline import Pipeline
from etlrelay.core.protocols import Processor, Sink, Source, Stage
from etlrelay.core.scope import RunFailed
from etlrelay.core.summary import Summary

__all__ = [
    "BaseProcessor",
    "BaseSink",
    "BaseSource",
    "BaseStage",
    "Collect",
    "DataWarning",
    "Pipeline",
    "Processor",
    "RunFailed",
    "Sink",
    "Source",
    "Stage",
    "Summary",
    "sink",
    "source",
    "stage",
    "step",
]
