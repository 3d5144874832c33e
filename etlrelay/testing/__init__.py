"""Property tests for your own steps, sources, sinks and pipelines."""

from etlrelay.core.errors import needs_extra

with needs_extra("testing"):
    import cloudpickle  # noqa: F401
    import hypothesis  # noqa: F401

from etlrelay.core.clock import virtual_time
from etlrelay.testing.compare import assert_batches_equal
from etlrelay.testing.crashes import check_pipeline
from etlrelay.testing.processor import check_processor
from etlrelay.testing.sinks import check_sink
from etlrelay.testing.sources import check_source
from etlrelay.testing.strategies import batches, splits, streams

__all__ = [
    "assert_batches_equal",
    "batches",
    "check_pipeline",
    "check_processor",
    "check_sink",
    "check_source",
    "splits",
    "streams",
    "virtual_time",
]
