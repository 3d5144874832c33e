"""The protocols, the `|` operator and the run. Generic over the item type."""

from etlrelay.core._functions import Collect, sink, source, stage, step
from etlrelay.core._operator import BaseProcessor, BaseSink, BaseSource, BaseStage
from etlrelay.core._pipeline import Pipeline
from etlrelay.core._protocols import Processor, Sink, Source, Stage
from etlrelay.core._scope import RunFailed
from etlrelay.core._summary import Summary

__all__ = [
    "BaseProcessor",
    "BaseSink",
    "BaseSource",
    "BaseStage",
    "Collect",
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
