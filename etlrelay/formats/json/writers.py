"""`JsonlWriter` and `JsonWriter`."""

from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from typing import BinaryIO

import pyarrow as pa

from etlrelay.formats.json.readers import JsonlReader, JsonReader
from etlrelay.formats.nesting import require_depth
from etlrelay.formats.text.kernel import Options, can_pass, is_printable, write_records
from etlrelay.formats.text.render import (
    as_json,
    json_fault,
    json_objects,
    readable_records,
    rendered,
)
from etlrelay.formats.writing import OneSchemaWriter, require_flag
from etlrelay.storage.streams import Borrowed
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.types import SchemaLike


class _JsonWriter(OneSchemaWriter):
    def __init__(self, *, schema: SchemaLike | None = None, allow_nan: bool = False) -> None:
        super().__init__(schema=schema)
        self._allow_nan = require_flag("allow_nan", allow_nan)

    def _objects(
        self, tables: Iterable[pa.Table], schema: pa.Schema, end: str
    ) -> "closing[Generator[pa.Buffer, None, None]]":
        def render_column(name: str, column: pa.Array) -> pa.Array:
            self._require_json(name, column)
            return as_json(column)

        def render(table: pa.Table) -> pa.Buffer:
            if schema.names and can_pass(schema.names):
                with suppress(ValueError):  # so that the first column with a fault is named
                    options: Options = {"end": end}
                    if answer := write_records("write_json", table, options, _takes, render_column):
                        return readable_records(answer.values)
            for name, column in zip(table.column_names, table.columns, strict=True):
                self._require_json(name, column)
            return readable_records(json_objects(table, end))

        require_depth(schema, MAX_DEPTH)
        return closing(rendered(render, tables))

    def _require_json(self, name: str, column: pa.ChunkedArray) -> None:
        if (value := json_fault(column, allow_nan=self._allow_nan)) is None:
            return
        fix = f"Mend it, or write the column as text with Cast({{{name!r}: str}})."
        if json_fault(column, allow_nan=True) is None:
            fix = (
                f"Replace it, or pass {type(self).__name__}(allow_nan=True) to write it as Python "
                "does, which strict parsers refuse."
            )
        raise ValueError(f"column {name!r} holds {value}, which is not valid JSON. {fix}")


def _takes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return can_pass(kind.names) and all(_takes(field.type) for field in kind)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return _takes(kind.value_type) if is_list else is_printable(kind)


class JsonlWriter(_JsonWriter):
    """Writes one JSON object a line, each with every key.

    JSON has no NaN or infinity, so those are refused unless `allow_nan` is True.

    A column of Arrow's JSON type is written as its values, so their spacing is not kept.

    >>> from io import BytesIO
    >>> JsonlWriter().write([Batch.from_rows([{"a": 1}, {"z": "x"}])], out := BytesIO())
    >>> out.getvalue()
    b'{"a":1,"z":null}\\n{"a":null,"z":"x"}\\n'
    """

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        with self._objects(tables, schema, "\n") as lines:
            Borrowed(stream).writelines(lines)

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return JsonlReader(types=schema).read(stream)


class JsonWriter(_JsonWriter):
    """Writes one JSON array of objects."""

    def _write_tables(
        self, tables: Iterable[pa.Table], schema: pa.Schema, stream: BinaryIO
    ) -> None:
        out, separator = Borrowed(stream), b"\n"
        out.write(b"[")
        with self._objects(tables, schema, ",\n") as parts:
            for objects in parts:
                out.writelines([separator, objects[:-2]])
                separator = b",\n"
        out.write(b"\n]\n")

    def _read_back(self, stream: BinaryIO, schema: pa.Schema) -> Iterable[Batch]:
        return JsonReader(types=schema).read(stream)
