"""The types of files that record none, such as CSV and JSON: those that a reader finds in them."""

import io
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import BinaryIO

import pyarrow as pa

from etlrelay.formats.contract import Reading, tables_of
from etlrelay.formats.registry import format_for, known_suffixes
from etlrelay.storage.places import Place
from etlrelay.storage.streams import decompressed
from etlrelay.tables.values.types import spell, widen


class _Unheard(Reading):
    """Nobody asked for this reading, so it has nothing to say."""

    def warn(self, message: str) -> None: ...

    def note(self, message: str) -> None: ...


def _types_in(stream: BinaryIO, suffix: str) -> dict[str, pa.DataType]:
    """Of its first rows. None are found in a file that needs options."""
    with (
        suppress(ValueError),
        closing(tables_of(format_for(suffix, "read"), stream, _Unheard(""))) as tables,
    ):
        schema = next(tables, pa.table({})).schema
        return dict(zip(schema.names, schema.types, strict=True))
    return {}


def require_readable_beside(
    old: Iterable[Place], suffix: str, schema: pa.Schema, write_some: Callable[[BinaryIO], None]
) -> None:
    """Refuse rows of `schema` if no one type would hold a column of theirs and of an `old` file."""
    found = None
    for place in old if suffix in known_suffixes("read") else ():
        stored = {}
        with suppress(FileNotFoundError), place.open() as file:
            stored = _types_in(decompressed(file, place.codec, place.name), suffix)
        for field in schema:
            if (kind := stored.get(field.name)) is None or widen(kind, field.type) is not None:
                continue
            if found is None:  # a type may read back as another, as a date does from JSON
                write_some(sample := io.BytesIO())
                found = _types_in(io.BytesIO(sample.getvalue()), suffix)
            if widen(kind, found.get(field.name, kind)) is None:
                raise ValueError(
                    f"column {field.name!r} reads as {spell(kind)} in {place.name}, and is "
                    f"{spell(field.type)} in the new rows, so the folder could not be read as one "
                    "table. Cast the new rows, or write to another folder. If its readers pass "
                    "types=, give the writer those types as schema=."
                )
