"""The everyday jobs in etlrelay. Its modules are loaded here, before the clock starts."""

from pathlib import Path

from jobs.files import AIRLINES

from etlrelay import (
    Checkpoint,
    CsvReader,
    CsvWriter,
    Derive,
    FileSink,
    FileSource,
    FolderSink,
    JsonlReader,
    JsonlWriter,
    Lookup,
    ParquetReader,
    ParquetWriter,
    Where,
    col,
)

READERS = {".csv": CsvReader(), ".jsonl": JsonlReader(), ".parquet": ParquetReader()}
WRITERS = {".csv": CsvWriter(), ".jsonl": JsonlWriter(), ".parquet": ParquetWriter()}


def read(path):
    return FileSource(path, READERS[Path(path).suffix])


def write(path):
    return FileSink(path, WRITERS[Path(path).suffix])


def convert(source, target):
    (read(source) | write(target)).run()


def first_ids(source, target):
    (read(source) | Where(col("id") < 1000) | write(target)).run()


def late(source, target):
    clean = Where(col("dep_delay") > 0) | Derive(gain=col("dep_delay") - col("arr_delay"))
    (read(source) | clean | Lookup(read(AIRLINES), on="carrier") | write(target)).run()


def in_segments(source, target):
    checkpoint = Checkpoint(f"{target}-state", rows=100_000)
    (read(source) | FolderSink(target, mode="append")).run(checkpoint=checkpoint)


def in_one_commit(source, target):
    (read(source) | FolderSink(target, mode="append")).run()
