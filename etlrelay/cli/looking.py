"""What `head`, `schema` and `convert` do."""

import argparse
import inspect
import re
import sys
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.cli.flags import flag_for, reader_options, writer_options
from etlrelay.connectors.files import FileSink, FileSource
from etlrelay.connectors.files.paths import by_suffix
from etlrelay.core.errors import require_count
from etlrelay.core.functions import stage
from etlrelay.core.summary import Summary
from etlrelay.formats.registry import Method, format_for, known_suffixes
from etlrelay.runtime.rejects import Rejects
from etlrelay.storage.streams import split_name
from etlrelay.tables.steps.across import TakeRows
from etlrelay.tables.values.batch import Batch, _cell
from etlrelay.tables.values.cast import cast
from etlrelay.tables.values.types import plain
from etlrelay.tables.values.widening import widening

_REDRAW_SECONDS = 0.1
_START_BYTES = 128
_STARTS = {
    "parquet": rb"PAR1\x15",
    "arrow": rb"ARROW1\0\0|\xff{4}",
    # An .xls file, or a zip whose first member is a part of a workbook.
    "xlsx": rb"\xd0\xcf\x11\xe0|PK\x03\x04(?s:.){26}"
    rb"(?:\[Content_Types]\.xml|_rels/|docProps/|xl/|mimetype.*opendocument\.spreadsheet)",
}


def _format(name: str, method: Method) -> Any:
    if (found := format_for(f".{name}", method)) is None:
        known = ", ".join(suffix[1:] for suffix in known_suffixes(method))
        raise ValueError(f"there is no format {name!r}. The formats are: {known}")
    # With no file name to go by, a tab must be asked for.
    return type(found)(delimiter="\t") if name == "tsv" else found


def _evident_format(arguments: argparse.Namespace) -> str | None:
    """What the first bytes of the input show, whatever its name; or else a guess, to look at."""
    suffix, start = split_name(arguments.input)[1], b""
    by_name = format_for(suffix, "read")
    if by_name is not None and not type(by_name).__module__.startswith("etlrelay."):
        return None  # a plug-in's format may be built on one of ours
    if arguments.input == "-":
        start = getattr(sys.stdin.buffer, "peek", lambda _: b"")(_START_BYTES)
    elif (path := Path(arguments.input)).is_file():
        with suppress(OSError), path.open("rb") as file:  # the source explains a failure
            start = file.read(_START_BYTES)
    may_be_text = by_name is None and suffix in (".txt", ".dat") and arguments.command != "convert"
    shown = (name for name, pattern in _STARTS.items() if re.match(pattern, start))
    return next(shown, "csv" if may_be_text else None)


def _source(arguments: argparse.Namespace, format_name: str | None) -> FileSource[Batch]:
    path = sys.stdin.buffer if arguments.input == "-" else arguments.input
    format_name = format_name or _evident_format(arguments)
    if arguments.input == "-" and format_name is None:
        raise ValueError("standard input has no suffix to go by: pass --format, as in --format csv")
    options = reader_options(arguments)
    if arguments.rejects is not None:
        options["rejects"] = Rejects(FileSink(arguments.rejects))
    reader = None if format_name is None else _format(format_name, "read")
    if options:
        found = [reader] if reader else [file.reader for file in FileSource(path)._listing().files]
        tab = {"delimiter": "\t"} if format_name == "tsv" else {}
        reader = _with_options({type(each) for each in found}, tab | options)
    return FileSource(
        path, reader, partitions=arguments.partitions, path_column=arguments.path_column
    )


def _with_options(kinds: set[type[Any]], options: dict[str, Any]) -> Any:
    if len(kinds) != 1:
        raise ValueError(
            "the flags are for files of one format. Narrow the glob, or pass --format."
        )
    [kind] = kinds
    for option in options:
        if option not in inspect.signature(kind.__init__).parameters:
            name = kind.__name__.removesuffix("Reader").removesuffix("Writer").lower()
            raise ValueError(f"{flag_for(option)} does not apply to {name} files")
    return kind(**options)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    # A file's text must not reach the terminal as an escape code.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def head(arguments: argparse.Namespace) -> None:
    # Not `.head()`, which would leave the file of --rejects unwritten.
    first = TakeRows(require_count("-n", arguments.n, 0))
    table = (_source(arguments, arguments.format) | first).to_batch().table
    body = zip(*(map(_cell, column) for column in table.columns), strict=True)
    _print_table([table.column_names, list(map(str, table.schema.types)), *body])


def schema(arguments: argparse.Namespace) -> None:
    columns, rows, present = pa.schema([]), 0, Counter[str]()
    ends: defaultdict[str, list[pa.Array]] = defaultdict(list)
    with _source(arguments, arguments.format).open() as batches:
        for table in widening(batches):
            columns, rows = table.schema, rows + len(table)
            for name, column in zip(table.column_names, table.columns, strict=True):
                present[name] += len(column) - column.null_count
                ends[name] = _extremes(column.cast(plain(column.type)), ends[name])
    lines = [["column", "type", "nulls", "least", "greatest"]]
    for field in columns:
        shown = [_cell(end[0]) for end in ends[field.name]] or ["", ""]
        lines.append([field.name, str(field.type), f"{rows - present[field.name]:,}", *shown])
    _print_table(lines)
    print(f"{rows:,} row{'' if rows == 1 else 's'}")


def _extremes(column: pa.ChunkedArray, so_far: list[pa.Array]) -> list[pa.Array]:
    """The least and the greatest of `column` and `so_far`, if its type has an order."""
    chunks = [*column.chunks, *(cast(end, column.type) for end in so_far)]
    with suppress(pa.ArrowNotImplementedError):
        found = pc.min_max(pa.chunked_array(chunks, column.type))
        return [pa.repeat(end, 1) for end in found.values() if end.is_valid]
    return []


def convert(arguments: argparse.Namespace) -> None:
    to_pipe, input_format, output_format = arguments.output == "-", arguments.format, arguments.to
    if to_pipe and output_format is None:  # then --format is for the side, or sides, with a -
        input_format, output_format = input_format if arguments.input == "-" else None, input_format
    if to_pipe and output_format is None:
        raise ValueError(
            "standard output has no suffix to go by: pass --format, as in --format csv"
        )
    writers = [_format(output_format, "write")] if output_format else []
    if options := writer_options(arguments):
        tab = {"delimiter": "\t"} if output_format == "tsv" else {}
        kind = type(writers[0] if writers else by_suffix(arguments.output, "write"))
        writers = [_with_options({kind}, tab | options)]
    sink = FileSink(sys.stdout.buffer if to_pipe else arguments.output, *writers)
    source: Any = _source(arguments, input_format)
    if sys.stderr.isatty() and not (to_pipe and sys.stdout.isatty()):
        source |= stage(_show_progress)
    (source | sink).run(summary=(summary := Summary()))
    if to_pipe:  # which has no name that would help
        summary.sinks.clear()
    print(summary, file=sys.stderr)


def _show_progress(batches: Iterable[Batch]) -> Iterator[Batch]:
    rows, started, drawn = 0, time.monotonic(), 0.0
    try:
        for batch in batches:
            rows += len(batch)
            if (now := time.monotonic()) - drawn > _REDRAW_SECONDS:
                drawn, rate = now, rows / max(now - started, _REDRAW_SECONDS)
                print(f"\r\x1b[K{rows:,} rows, {rate:,.0f} a second\r", end="", file=sys.stderr)
            yield batch
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
