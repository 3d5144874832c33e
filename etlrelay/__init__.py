"""Streaming pipelines written as `FileSource(p) | clean | enrich | FileSink(q)`."""

from importlib import import_module
from typing import TYPE_CHECKING

from etlrelay.core import (
    BaseProcessor,
    BaseSink,
    BaseSource,
    BaseStage,
    Collect,
    Pipeline,
    Processor,
    RunFailed,
    Sink,
    Source,
    Stage,
    Summary,
    sink,
    source,
    stage,
    step,
)

__version__ = "0.2.0"

# Loaded on first use, so that importing the package costs little.
_LAZY = {
    "checkpoints._checkpoint": ("Checkpoint", "PerSegment"),
    "concurrency._pipe": ("Pipe",),
    "concurrency._policy": ("RateLimit",),
    "concurrency._rejects": ("Rejects",),
    "connectors._clickhouse.source": ("ClickHouseSource",),
    "connectors._files": ("FileSink", "FileSource"),
    "connectors._folders.sink": ("FolderSink",),
    "connectors._iceberg.tables": ("IcebergSink", "IcebergSource"),
    "connectors._per_file": ("run_per_file",),
    "connectors._sql.sink": ("SqlSink",),
    "connectors._sql.source": ("SqlSource",),
    "declarative._compile": ("load_pipeline",),
    "formats._columnar": ("ArrowReader", "ArrowWriter", "ParquetReader", "ParquetWriter"),
    "formats._contract": ("Reader", "Writer"),
    "formats._csv.reader": ("CsvReader",),
    "formats._csv.writer": ("CsvWriter",),
    "formats._excel.reader": ("ExcelReader",),
    "formats._excel.writer": ("ExcelWriter",),
    "formats._json.readers": ("JsonReader", "JsonlReader"),
    "formats._json.writers": ("JsonWriter", "JsonlWriter"),
    "formats._lines": ("LinesReader", "LinesWriter"),
    "stages._basic": ("Distinct", "Filter", "FlatMap", "Skip", "Take", "TakeWhile"),
    "stages._catch": ("Catch",),
    "stages._merge": ("Concat", "Interleave"),
    "stages._metrics": ("Metrics",),
    "stages._tee": ("Tee",),
    "stages._timing": ("Buffer", "Prefetch", "Sleep", "Throttle"),
    "stages._watch": ("Debug", "Progress"),
    "tables._engine.group": ("GroupBy",),
    "tables._engine.join": ("Join",),
    "tables._engine.query": ("Query",),
    "tables._engine.sort": ("Sort",),
    "tables._expr": ("col", "row_count", "when"),
    "tables._route": ("Route",),
    "tables._steps.across": ("Dedupe", "TakeRows"),
    "tables._steps.check": ("Check",),
    "tables._steps.columns": ("Cast", "Derive", "Drop", "Rename", "Select", "Where"),
    "tables._steps.lookup": ("Lookup",),
    "tables._steps.nested": ("Explode", "Flatten"),
    "tables._steps.rows": ("ToBatches", "ToRows", "rows"),
    "tables._values.batch": ("Batch",),
}
_MODULE_OF = {name: module for module, names in _LAZY.items() for name in names}

if TYPE_CHECKING:
    from etlrelay.checkpoints._checkpoint import Checkpoint, PerSegment
    from etlrelay.concurrency._pipe import Pipe
    from etlrelay.concurrency._policy import RateLimit
    from etlrelay.concurrency._rejects import Rejects
    from etlrelay.connectors._clickhouse.source import ClickHouseSource
    from etlrelay.connectors._files import FileSink, FileSource
    from etlrelay.connectors._folders.sink import FolderSink
    from etlrelay.connectors._iceberg.tables import IcebergSink as IcebergSink
    from etlrelay.connectors._iceberg.tables import IcebergSource as IcebergSource
    from etlrelay.connectors._per_file import run_per_file
    from etlrelay.connectors._sql.sink import SqlSink as SqlSink
    from etlrelay.connectors._sql.source import SqlSource as SqlSource
    from etlrelay.declarative._compile import load_pipeline as load_pipeline
    from etlrelay.formats._columnar import ArrowReader, ArrowWriter, ParquetReader, ParquetWriter
    from etlrelay.formats._contract import Reader, Writer
    from etlrelay.formats._csv.reader import CsvReader
    from etlrelay.formats._csv.writer import CsvWriter
    from etlrelay.formats._excel.reader import ExcelReader as ExcelReader
    from etlrelay.formats._excel.writer import ExcelWriter as ExcelWriter
    from etlrelay.formats._json.readers import JsonlReader, JsonReader
    from etlrelay.formats._json.writers import JsonlWriter, JsonWriter
    from etlrelay.formats._lines import LinesReader, LinesWriter
    from etlrelay.stages._basic import Distinct, Filter, FlatMap, Skip, Take, TakeWhile
    from etlrelay.stages._catch import Catch
    from etlrelay.stages._merge import Concat, Interleave
    from etlrelay.stages._metrics import Metrics
    from etlrelay.stages._tee import Tee
    from etlrelay.stages._timing import Buffer, Prefetch, Sleep, Throttle
    from etlrelay.stages._watch import Debug, Progress
    from etlrelay.tables._engine.group import GroupBy
    from etlrelay.tables._engine.join import Join
    from etlrelay.tables._engine.query import Query
    from etlrelay.tables._engine.sort import Sort
    from etlrelay.tables._expr import col, row_count, when
    from etlrelay.tables._route import Route
    from etlrelay.tables._steps.across import Dedupe, TakeRows
    from etlrelay.tables._steps.check import Check
    from etlrelay.tables._steps.columns import Cast, Derive, Drop, Rename, Select, Where
    from etlrelay.tables._steps.lookup import Lookup
    from etlrelay.tables._steps.nested import Explode, Flatten
    from etlrelay.tables._steps.rows import ToBatches, ToRows, rows
    from etlrelay.tables._values.batch import Batch
else:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'etlrelay' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"etlrelay.{_MODULE_OF[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})


# Without the names that need an extra, so that `from etlrelay import *` works on a base install.
__all__ = [
    "ArrowReader",
    "ArrowWriter",
    "BaseProcessor",
    "BaseSink",
    "BaseSource",
    "BaseStage",
    "Batch",
    "Buffer",
    "Cast",
    "Catch",
    "Check",
    "Checkpoint",
    "ClickHouseSource",
    "Collect",
    "Concat",
    "CsvReader",
    "CsvWriter",
    "Debug",
    "Dedupe",
    "Derive",
    "Distinct",
    "Drop",
    "Explode",
    "FileSink",
    "FileSource",
    "Filter",
    "FlatMap",
    "Flatten",
    "FolderSink",
    "GroupBy",
    "Interleave",
    "Join",
    "JsonReader",
    "JsonWriter",
    "JsonlReader",
    "JsonlWriter",
    "LinesReader",
    "LinesWriter",
    "Lookup",
    "Metrics",
    "ParquetReader",
    "ParquetWriter",
    "PerSegment",
    "Pipe",
    "Pipeline",
    "Prefetch",
    "Processor",
    "Progress",
    "Query",
    "RateLimit",
    "Reader",
    "Rejects",
    "Rename",
    "Route",
    "RunFailed",
    "Select",
    "Sink",
    "Skip",
    "Sleep",
    "Sort",
    "Source",
    "Stage",
    "Summary",
    "Take",
    "TakeRows",
    "TakeWhile",
    "Tee",
    "Throttle",
    "ToBatches",
    "ToRows",
    "Where",
    "Writer",
    "col",
    "row_count",
    "rows",
    "run_per_file",
    "sink",
    "source",
    "stage",
    "step",
    "when",
]
