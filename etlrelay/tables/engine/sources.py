"""The other tables that a step reads, besides its stream."""

from typing import Any

from etlrelay.core.functions import as_source, source
from etlrelay.core.kinds import is_frame
from etlrelay.core.protocols import Source
from etlrelay.tables.values.batch import Batch


def table_source(given: Any) -> Source[Any]:
    """A source as it is, or a batch or data frame as a source of one item."""
    return source([Batch(given)]) if is_frame(given) else as_source(given)
