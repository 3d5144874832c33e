"""What a source, step, sink or format of your own can opt in to. The built-ins use the same."""

from importlib import import_module
from typing import TYPE_CHECKING

from etlrelay.core.astream import Feeder
from etlrelay.core.commit import SegmentId
from etlrelay.core.contracts import Condition, Declaring, Traits, Transaction, Wanted
from etlrelay.core.extension import (
    NO_ITEM,
    RecoverableSink,
    ResumableSource,
    RunProcessor,
    RunSource,
    RunStage,
    Splits,
    TransactionalSink,
)
from etlrelay.core.inspect import needs_of
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.side import SideSink

if TYPE_CHECKING:
    from etlrelay.formats.contract import ItemReader, ItemWriter, Reading, TableReader, TableWriter
    from etlrelay.formats.registry import register_format
    from etlrelay.tables.expr.tree import Expr
else:
    # Loaded on first use, because they need pyarrow.
    _MODULE_OF = {
        "Expr": "tables.expr.tree",
        "ItemReader": "formats.contract",
        "ItemWriter": "formats.contract",
        "Reading": "formats.contract",
        "TableReader": "formats.contract",
        "TableWriter": "formats.contract",
        "register_format": "formats.registry",
    }

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'etlrelay.ext' has no attribute {name!r}")
        return getattr(import_module(f"etlrelay.{_MODULE_OF[name]}"), name)


__all__ = [
    "NO_ITEM",
    "Condition",
    "Declaring",
    "Expr",
    "Feeder",
    "ItemReader",
    "ItemStage",
    "ItemWriter",
    "Reading",
    "RecoverableSink",
    "ResumableSource",
    "Run",
    "RunProcessor",
    "RunSource",
    "RunStage",
    "SegmentId",
    "SideSink",
    "Splits",
    "TableReader",
    "TableWriter",
    "Traits",
    "Transaction",
    "TransactionalSink",
    "Wanted",
    "needs_of",
    "register_format",
]
