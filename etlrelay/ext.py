"""What a source, step, sink or format of your own can opt in to. The built-ins use the same."""

from importlib import import_module
from typing import TYPE_CHECKING

from etlrelay.concurrency._side import SideSink
from etlrelay.core._astream import Feeder
from etlrelay.core._contracts import Declaring, Traits, Transaction
from etlrelay.core._extension import (
    RecoverableSink,
    ResumableSource,
    RunProcessor,
    RunSource,
    RunStage,
    TransactionalSink,
)
from etlrelay.core._inspect import needs_of
from etlrelay.core._item_stage import ItemStage
from etlrelay.core._run import Run
from etlrelay.core._wanted import Condition, Wanted

if TYPE_CHECKING:
    from etlrelay.formats._contract import ItemReader, ItemWriter, Reading, TableReader, TableWriter
    from etlrelay.formats._registry import register_format
    from etlrelay.tables._expr.tree import Expr
else:
    # Loaded on first use, because they need pyarrow.
    _MODULE_OF = {
        "Expr": "tables._expr.tree",
        "ItemReader": "formats._contract",
        "ItemWriter": "formats._contract",
        "Reading": "formats._contract",
        "TableReader": "formats._contract",
        "TableWriter": "formats._contract",
        "register_format": "formats._registry",
    }

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'etlrelay.ext' has no attribute {name!r}")
        return getattr(import_module(f"etlrelay.{_MODULE_OF[name]}"), name)


__all__ = [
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
    "SideSink",
    "TableReader",
    "TableWriter",
    "Traits",
    "Transaction",
    "TransactionalSink",
    "Wanted",
    "needs_of",
    "register_format",
]
