"""Streaming pipelines written as `FileSource(p) | clean | enrich | FileSink(q)`."""

from importlib import import_module
from typing import TYPE_CHECKING

from etlrelay.core import (
    BaseProcessor,
    BaseSink,
    BaseSource,
    BaseStage,
    Collect,
    DataWarning,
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

__version__ = "0.3.0"

# Loaded on first use, so that importing the package costs little.
_LAZY = {
    "checkpoints.checkpoint": ("Checkpoint", "PerSegment"),
    "stages.pipe.step": ("Pipe",),
    "runtime.retry": ("RateLimit",),
    "runtime.rejects": ("Rejects",),
    "connectors.clickhouse.source": ("ClickHouseSource",),
    "connectors.files": ("FileSink", "FileSource"),
    "connectors.folders.sink": ("FolderSink",),
    "connectors.delta.tables": ("DeltaSink", "DeltaSource"),
    "connectors.http.source": ("HttpSource",),
    "connectors.iceberg.tables": ("IcebergSink", "IcebergSource"),
    "connectors.per_file": ("run_per_file",),
    "connectors.sql.sink": ("SqlSink",),
    "connectors.sql.source": ("SqlSource",),
    "declarative.compile": ("load_pipeline",),
    "formats.columnar": ("ArrowReader", "ArrowWriter", "ParquetReader", "ParquetWriter"),
    "formats.contract": ("Reader", "Writer"),
    "formats.csv.reader": ("CsvReader",),
    "formats.csv.writer": ("CsvWriter",),
    "formats.excel.reader": ("ExcelReader",),
    "formats.excel.writer": ("ExcelWriter",),
    "formats.json.readers": ("JsonReader", "JsonlReader"),
    "formats.json.writers": ("JsonWriter", "JsonlWriter"),
    "formats.lines": ("LinesReader", "LinesWriter"),
    "stages.basic": ("Filter", "FlatMap", "Skip", "Take", "TakeWhile"),
    "stages.keyed": ("Distinct", "Scan"),
    "stages.catch": ("Catch",),
    "stages.merge": ("Concat", "Interleave", "Merge", "Zip"),
    "stages.for_each": ("ForEach",),
    "stages.metrics": ("Metrics",),
    "stages.tee": ("Tee",),
    "stages.timing": ("Buffer", "Prefetch", "Sleep", "Throttle"),
    "stages.watch": ("Debug", "Progress"),
    "tables.engine.group": ("GroupBy",),
    "tables.engine.join": ("Join",),
    "tables.engine.query": ("Query",),
    "tables.engine.sort": ("Sort",),
    "tables.expr": ("col", "row_count", "when"),
    "tables.route": ("Route",),
    "tables.windows.window": ("Window",),
    "tables.steps.across": ("Dedupe", "SkipRows", "TakeRows"),
    "tables.steps.check": ("Check",),
    "tables.steps.columns": ("Cast", "Derive", "Drop", "Rename", "Select", "Where"),
    "tables.steps.expect": ("Expect",),
    "tables.steps.lookup": ("Lookup",),
    "tables.steps.nested": ("Explode", "Flatten"),
    "tables.steps.rows": ("ToBatches", "ToRows", "rows"),
    "tables.values.batch": ("Batch",),
}
_MODULE_OF = {name: module for module, names in _LAZY.items() for name in names}

if TYPE_CHECKING:
    from etlrelay.checkpoints.checkpoint import Checkpoint, PerSegment
    from etlrelay.connectors.clickhouse.source import ClickHouseSource
    from etlrelay.connectors.delta.tables import DeltaSink as DeltaSink
    from etlrelay.connectors.delta.tables import DeltaSource as DeltaSource
    from etlrelay.connectors.files import FileSink, FileSource
    from etlrelay.connectors.folders.sink import FolderSink
    from etlrelay.connectors.http.source import HttpSource as HttpSource
    from etlrelay.connectors.iceberg.tables import IcebergSink as IcebergSink
    from etlrelay.connectors.iceberg.tables import IcebergSource as IcebergSource
    from etlrelay.connectors.per_file import run_per_file
    from etlrelay.connectors.sql.sink import SqlSink as SqlSink
    from etlrelay.connectors.sql.source import SqlSource as SqlSource
    from etlrelay.declarative.compile import load_pipeline as load_pipeline
    from etlrelay.formats.columnar import ArrowReader, ArrowWriter, ParquetReader, ParquetWriter
    from etlrelay.formats.contract import Reader, Writer
    from etlrelay.formats.csv.reader import CsvReader
    from etlrelay.formats.csv.writer import CsvWriter
    from etlrelay.formats.excel.reader import ExcelReader as ExcelReader
    from etlrelay.formats.excel.writer import ExcelWriter as ExcelWriter
    from etlrelay.formats.json.readers import JsonlReader, JsonReader
    from etlrelay.formats.json.writers import JsonlWriter, JsonWriter
    from etlrelay.formats.lines import LinesReader, LinesWriter
    from etlrelay.runtime.rejects import Rejects
    from etlrelay.runtime.retry import RateLimit
    from etlrelay.stages.basic import Filter, FlatMap, Skip, Take, TakeWhile
    from etlrelay.stages.catch import Catch
    from etlrelay.stages.for_each import ForEach
    from etlrelay.stages.keyed import Distinct, Scan
    from etlrelay.stages.merge import Concat, Interleave, Merge, Zip
    from etlrelay.stages.metrics import Metrics
    from etlrelay.stages.pipe.step import Pipe
    from etlrelay.stages.tee import Tee
    from etlrelay.stages.timing import Buffer, Prefetch, Sleep, Throttle
    from etlrelay.stages.watch import Debug, Progress
    from etlrelay.tables.engine.group import GroupBy
    from etlrelay.tables.engine.join import Join
    from etlrelay.tables.engine.query import Query
    from etlrelay.tables.engine.sort import Sort
    from etlrelay.tables.expr import col, row_count, when
    from etlrelay.tables.route import Route
    from etlrelay.tables.steps.across import Dedupe, SkipRows, TakeRows
    from etlrelay.tables.steps.check import Check
    from etlrelay.tables.steps.columns import Cast, Derive, Drop, Rename, Select, Where
    from etlrelay.tables.steps.expect import Expect
    from etlrelay.tables.steps.lookup import Lookup
    from etlrelay.tables.steps.nested import Explode, Flatten
    from etlrelay.tables.steps.rows import ToBatches, ToRows, rows
    from etlrelay.tables.values.batch import Batch
    from etlrelay.tables.windows.window import Window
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
    "DataWarning",
    "Debug",
    "Dedupe",
    "Derive",
    "Distinct",
    "Drop",
    "Expect",
    "Explode",
    "FileSink",
    "FileSource",
    "Filter",
    "FlatMap",
    "Flatten",
    "FolderSink",
    "ForEach",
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
    "Merge",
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
    "Scan",
    "Select",
    "Sink",
    "Skip",
    "SkipRows",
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
    "Window",
    "Writer",
    "Zip",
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
