"""The protocols, the `|` operator and the run. Generic over the item type."""

from etlrelay.core._base import BaseProcessor, BaseSink, BaseSource, BaseStage
from etlrelay.core._lift import Collect, sink, source, stage, step
from etlrelay.core._pipeline import Pipeline
from etlrelay.core._protocols import Processor, Sink, Source, Stage
from etlrelay.core._run import RunFailed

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
    "sink",
    "source",
    "stage",
    "step",
]
