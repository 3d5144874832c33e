"""Warnings about a header that may not be one, now that the columns under it have their types."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe
from etlrelay.formats.csv.header import Header
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.fixes import distinct, is_marker
from etlrelay.formats.text.names import (
    could_be_header,
    is_value,
    is_year,
    listed,
    looks_like_value,
    numbered,
)
from etlrelay.formats.text.notation import NULL_MARKERS
from etlrelay.formats.text.options import ValueOptions
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.types import is_text

Sample = Mapping[str, pa.Array]


def on_missing_header(header: Header, columns: Sequence[Column], sample: Sample) -> str | None:
    """A warning, if the name of each column that is not text could be one of its values."""
    cells = dict(zip(header.names, header.cells, strict=False))
    has_rows = any(map(len, sample.values()))
    untyped = (pa.string(), pa.null()) if has_rows else ()  # a lone line is judged by every cell
    typed = [
        column
        for column in columns
        if column.kind not in untyped and cells[column.name] not in NULL_MARKERS
    ]
    if not typed or any(column.declared for column in columns):
        return None
    if all(column.name == str(place) for place, column in enumerate(columns)):
        return None  # as pandas names its columns
    if not all(is_value(cells[c.name], c.notation) for c in typed):
        return None
    if all(is_year(cells[c.name]) for c in typed) and not all(_has_years(c, sample) for c in typed):
        return None  # as a pivot table does
    if has_rows and any(column.convert(strings([cells[column.name]]))[1] for column in typed):
        return None
    return (
        f"the first line is taken as the header, but {describe(cells[typed[0].name])} looks like a "
        f"value. If the file has no header, pass names={numbered(len(columns))!r}. If it has one, "
        "declare the type of any column."
    )


def _has_years(column: Column, sample: Sample) -> bool:
    texts = distinct(column, sample[column.name])
    return 2 * sum(map(bool, map(is_year, texts))) > len(texts)


def _is_data(first: str, column: pa.Array) -> bool:
    """True if the first cell of `column` looks like a value or a code, or comes again."""
    if not first or is_marker(first):
        return False
    comes_again = pc.is_in(column[1:], strings([first])).true_count
    return bool(looks_like_value(first) or re.search("[0-9]{3}", first) or comes_again)


def on_second_header(
    header: Header, options: ValueOptions, columns: Sequence[Column], sample: Sample
) -> tuple[str, list[str]] | None:
    """A warning and its columns, if only the first row keeps them text, and it holds no value."""
    row = {name: (text[0].as_py() or "").strip() for name, text in sample.items() if len(text) > 2}
    if not row or any(_is_data(cell, sample[name]) for name, cell in row.items()):
        return None
    spoilt = [
        column.name
        for column in columns
        if is_text(column.kind) and not column.declared and row[column.name]
        if options.column(column.name, sample[column.name][1:]).kind not in (pa.string(), pa.null())
    ]
    if all(is_marker(row[name]) for name in spoilt):
        return None
    names, cells = [name for name in header.names if name], list(row.values())
    advice = f"If that row holds units, pass skip_rows={header.lines + 1}, names={names!r}."
    if len(cells) == len(names) and all(cells) and could_be_header(cells):
        advice += f" If it is the header, pass skip_rows={header.lines}."
    example = describe(row[spoilt[0]])
    return f"{listed(spoilt)} kept as text because of {example} in the first row. {advice}", spoilt
