"""A file's columns and number of batches, as far as they can be learnt without its rows."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from etlrelay.connectors.files.headers import FileReading
from etlrelay.connectors.files.listing import File
from etlrelay.core.contracts import Wanted, still_holds
from etlrelay.formats.contract import Reading, TableReader
from etlrelay.formats.registry import format_for
from etlrelay.storage.streams import decompressed, seekable

Contents = Callable[[FileReading], Generator[pa.Table, None, None]]


def declared_type(reader: object, name: str, *, by_name: bool = False) -> pa.DataType | None:
    """The type that the reader declares for a column. `by_name` passes over `types=str`."""
    declared = reader.declared_types() if isinstance(reader, TableReader) else {}
    if isinstance(declared, Mapping):
        return declared.get(name)
    return None if by_name else pa.string()


def outline(reader: object, reading: FileReading, contents: Contents) -> pa.Table | None:
    """A table of no rows with the file's columns, or None if only its rows can show them."""
    # A file's rejects are wanted even if its rows are not.
    if not isinstance(reader, TableReader) or reader.rejects is not None:
        return None
    if _reads(reader, ".parquet", ".arrow"):
        with closing(contents(replace(reading, wanted=replace(reading.wanted, rows=0)))) as tables:
            return next(tables).slice(0, 0)
    # An override of the reading may add columns that its parent's types know nothing of.
    if not still_holds(reader, "declared_types", ("read", "read_tables")):
        return None
    names: list[str] | None
    if _reads(reader, ".jsonl", ".json"):
        if reading.columns is None:  # any record may bring another key
            return None
        names = sorted(reading.columns - reading.supplied)
        if any(declared_type(reader, name, by_name=True) is None for name in names):
            return None
    else:
        names = _header(reading, contents) if reader.declared_types() else None
    types = {name: declared_type(reader, name) for name in names or ()}
    if names is None or any(kind is None for kind in types.values()):
        return None
    return pa.schema(types).empty_table()


def batch_count(file: File) -> int | None:
    """How many batches the file gives, or None if only its rows can show that."""
    if not _reads(file.reader, ".parquet"):
        return None
    from etlrelay.formats.columnar.parquet_file import ParquetFile

    place, reading = file.place, Reading(file.place.name, Wanted(frozenset()))
    with place.open() as raw, seekable(decompressed(raw, place.codec, place.name)) as stream:
        return ParquetFile(stream, reading, cut_times=True).batch_count()


def is_of_format(reader: object, *suffixes: str) -> bool:
    return any(isinstance(reader, type(format_for(suffix, "read"))) for suffix in suffixes)


def _reads(reader: object, *suffixes: str) -> bool:
    return any(type(reader) is type(format_for(suffix, "read")) for suffix in suffixes)


class _HeaderFound(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names


class _HeaderOnly(FileReading):
    def choose(self, names: Sequence[str]) -> list[str]:
        raise _HeaderFound(super().choose(names))


def _header(reading: FileReading, contents: Contents) -> list[str] | None:
    try:
        with closing(contents(_HeaderOnly(**vars(reading)))) as tables:
            return [] if next(tables, None) is None else None
    except _HeaderFound as found:
        return found.names
    except (ValueError, OSError):  # it has no columns to add, and matters only if it is read
        return []
