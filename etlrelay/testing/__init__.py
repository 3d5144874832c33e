"""Property tests for your own steps, sources and sinks."""

from etlrelay.core._errors import needs_extra

with needs_extra("testing"):
    import hypothesis  # noqa: F401

from etlrelay.testing._compare import assert_batches_equal
from etlrelay.testing._processor import check_processor
from etlrelay.testing._sinks import check_sink
from etlrelay.testing._sources import check_source
from etlrelay.testing._strategies import batches, splits, streams

__all__ = [
    "assert_batches_equal",
    "batches",
    "check_processor",
    "check_sink",
    "check_source",
    "splits",
    "streams",
]
