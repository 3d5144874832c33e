"""What a source, step, sink or format of your own can opt in to. The built-ins use the same."""

from importlib import import_module
from typing import TYPE_CHECKING

from etlrelay.core.astream import Feeder
from etlrelay.core.clock import monotonic
from etlrelay.core.commit import SegmentId
from etlrelay.core.contracts import Condition, Declaring, Traits, Transaction, Wanted
from etlrelay.core.describe import describe_call, is_secret, without_secrets
from etlrelay.core.errors import needs_extra
from etlrelay.core.extension import (
    NO_ITEM,
    RecoverableSink,
    ResumableSource,
    RunProcessor,
    RunSource,
    RunStage,
    Splits,
    StagingSink,
    TransactionalSink,
)
from etlrelay.core.inspect import needs_of
from etlrelay.core.run import Run
from etlrelay.core.splits import SplitSource
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.retry import Retry
from etlrelay.runtime.side import SideSink
from etlrelay.storage.sync import sync

if TYPE_CHECKING:
    from etlrelay.executors.staging import Staged
    from etlrelay.formats.contract import ItemReader, ItemWriter, Reading, TableReader, TableWriter
    from etlrelay.formats.registry import register_format
    from etlrelay.formats.writing import row_groups
    from etlrelay.tables.cursors import Cursor
    from etlrelay.tables.expr.tree import Expr
    from etlrelay.tables.values.absent import feeds_an_upsert, with_every_key
    from etlrelay.tables.values.cast import conform
    from etlrelay.tables.values.spool import Spool
    from etlrelay.tables.values.widening import TableItem, as_tables
else:
    # Loaded on first use, because they need pyarrow.
    _MODULE_OF = {
        "Cursor": "tables.cursors",
        "Expr": "tables.expr.tree",
        "ItemReader": "formats.contract",
        "ItemWriter": "formats.contract",
        "Reading": "formats.contract",
        "Spool": "tables.values.spool",
        "Staged": "executors.staging",
        "TableItem": "tables.values.widening",
        "TableReader": "formats.contract",
        "TableWriter": "formats.contract",
        "as_tables": "tables.values.widening",
        "conform": "tables.values.cast",
        "feeds_an_upsert": "tables.values.absent",
        "with_every_key": "tables.values.absent",
        "register_format": "formats.registry",
        "row_groups": "formats.writing",
    }

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'etlrelay.ext' has no attribute {name!r}")
        return getattr(import_module(f"etlrelay.{_MODULE_OF[name]}"), name)


__all__ = [
    "NO_ITEM",
    "Condition",
    "Cursor",
    "Declaring",
    "Expr",
    "Feeder",
    "ItemReader",
    "ItemStage",
    "ItemWriter",
    "Reading",
    "RecoverableSink",
    "ResumableSource",
    "Retry",
    "Run",
    "RunProcessor",
    "RunSource",
    "RunStage",
    "SegmentId",
    "SideSink",
    "SplitSource",
    "Splits",
    "Spool",
    "Staged",
    "StagingSink",
    "TableItem",
    "TableReader",
    "TableWriter",
    "Traits",
    "Transaction",
    "TransactionalSink",
    "Wanted",
    "as_tables",
    "conform",
    "describe_call",
    "feeds_an_upsert",
    "is_secret",
    "monotonic",
    "needs_extra",
    "needs_of",
    "register_format",
    "row_groups",
    "sync",
    "with_every_key",
    "without_secrets",
]
