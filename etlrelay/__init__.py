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

__version__ = "0.1.0"

# Loaded on first use, so that importing the package costs little.
_LAZY = {
    "concurrency._pipe": ("Pipe",),
    "concurrency._rejects": ("Rejects",),
    "connectors._clickhouse.source": ("ClickHouseSource",),
    "connectors._iceberg.tables": ("IcebergSink", "IcebergSource"),
    "declarative._compile": ("load_pipeline",),
    "formats._columnar": ("ArrowReader", "ArrowWriter", "ParquetReader", "ParquetWriter"),
    "formats._csv.reader": ("CsvReader",),
    "formats._csv.writer": ("CsvWriter",),
    "connectors._files": ("FileSink", "FileSource"),
    "formats._contract": ("Reader", "Writer"),
    "formats._json.readers": ("JsonReader", "JsonlReader"),
    "formats._json.writers": ("JsonWriter", "JsonlWriter"),
    "connectors._per_file": ("run_per_file",),
    "connectors._sql.sink": ("SqlSink",),
    "connectors._sql.source": ("SqlSource",),
    "stages._basic": ("Distinct", "Filter", "FlatMap", "Skip", "Take", "TakeWhile"),
    "stages._metrics": ("Metrics",),
    "stages._tee": ("Tee",),
    "stages._timing": ("Buffer", "Prefetch", "Sleep", "Throttle"),
    "stages._watch": ("Debug", "Progress"),
    "tables._steps.across": ("Dedupe", "TakeRows"),
    "tables._values.batch": ("Batch",),
    "tables._expr": ("col", "row_count", "when"),
    "tables._steps.lookup": ("Lookup",),
    "tables._steps.rows": ("ToBatches", "ToRows", "rows"),
    "tables._steps.columns": ("Cast", "Derive", "Drop", "Rename", "Select", "Where"),
    "checkpoints._checkpoint": ("Checkpoint", "PerSegment"),
    "concurrency._policy": ("RateLimit",),
    "connectors._folders.sink": ("FolderSink",),
    "formats._excel.reader": ("ExcelReader",),
    "formats._excel.writer": ("ExcelWriter",),
    "formats._lines": ("LinesReader", "LinesWriter"),
    "stages._catch": ("Catch",),
    "stages._merge": ("Concat", "Interleave"),
    "tables._route": ("Route",),
    "tables._engine.group": ("GroupBy",),
    "tables._engine.join": ("Join",),
    "tables._engine.query": ("Query",),
    "tables._engine.sort": ("Sort",),
    "tables._steps.check": ("Check",),
    "tables._steps.nested": ("Explode", "Flatten"),
}
_MODULE_OF = {name: module for module, names in _LAZY.items() for name in names}

if TYPE_CHECKING:
    from etlrelay.concurrency._pipe import Pipe
    from etlrelay.concurrency._rejects import Rejects
    from etlrelay.connectors._clickhouse.source import ClickHouseSource
    from etlrelay.connectors._files import FileSink, FileSource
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
    from etlrelay.formats._json.readers import JsonlReader, JsonReader
    from etlrelay.formats._json.writers import JsonlWriter, JsonWriter
    from etlrelay.stages._basic import Filter, FlatMap, Take
    from etlrelay.stages._metrics import Metrics
    from etlrelay.stages._tee import Tee
    from etlrelay.stages._timing import Buffer, Prefetch, Sleep, Throttle
    from etlrelay.stages._watch import Debug, Progress
    from etlrelay.tables._expr import col
    from etlrelay.tables._steps.across import Dedupe, TakeRows
    from etlrelay.tables._steps.columns import Cast, Derive, Drop, Rename, Select, Where
    from etlrelay.tables._steps.lookup import Lookup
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
    "ClickHouseSource",
    "Collect",
    "CsvReader",
    "CsvWriter",
    "Debug",
    "Dedupe",
    "Derive",
    "Drop",
    "FileSink",
    "FileSource",
    "Filter",
    "FlatMap",
    "JsonReader",
    "JsonWriter",
    "JsonlReader",
    "JsonlWriter",
    "Lookup",
    "Metrics",
    "ParquetReader",
    "ParquetWriter",
    "Pipe",
    "Pipeline",
    "Prefetch",
    "Processor",
    "Progress",
    "Reader",
    "Rejects",
    "Rename",
    "RunFailed",
    "Select",
    "Sink",
    "Sleep",
    "Source",
    "Stage",
    "Summary",
    "Take",
    "TakeRows",
    "Tee",
    "Throttle",
    "ToBatches",
    "ToRows",
    "Where",
    "Writer",
    "col",
    "rows",
    "run_per_file",
    "sink",
    "source",
    "stage",
    "step",
]
