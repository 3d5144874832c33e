"""`JsonlWriter` and `JsonWriter`."""

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import BinaryIO

import pyarrow as pa

from etlrelay.formats.json.readers import JsonlReader, JsonReader
from etlrelay.formats.nesting import require_depth
from etlrelay.formats.spool import OneSchemaWriter
from etlrelay.formats.text.render import (
    json_objects,
    readable_records,
    rendered,
)
from etlrelay.storage.streams import Borrowed
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.dicts import MAX_DEPTH


def _objects(
    tables: Iterable[pa.Table], schema: pa.Schema, end: str
) -> "closing[Generator[pa.Buffer, None, None]]":
    require_depth(schema, MAX_DEPTH)
    return closing(rendered(lambda table: readable_records(json_objects(table, end)), tables))


class JsonlWriter(OneSchemaWriter):
    """Writes one JSON object a line, each with every key.

    >>> from io import BytesIO
    >>> JsonlWriter().write([Batch.from_rows([{"a": 1}, {"z": "x"}])], out := BytesIO())
    >>> out.getvalue()
    b'{"a":1,"z":null}\\n{"a":null,"z":"x"}\\n'
    """

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        with _objects(tables, schema, "\n") as lines:
            Borrowed(stream).writelines(lines)

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return JsonlReader(types=schema).read(stream)


class JsonWriter(OneSchemaWriter):
    """Writes one JSON array of objects."""

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        out, separator = Borrowed(stream), b"\n"
        out.write(b"[")
        with _objects(tables, schema, ",\n") as parts:
            for objects in parts:
                out.writelines([separator, objects[:-2]])
                separator = b",\n"
        out.write(b"\n]\n")

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return JsonReader(types=schema).read(stream)
