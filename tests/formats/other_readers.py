"""Our files as other programs read them: DuckDB, openpyxl, Python's json and Arrow's own reader."""

import base64
import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache

import duckdb
import openpyxl
import pyarrow as pa
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils.escape import unescape
from pyarrow import types as is_

EPOCH = datetime(1970, 1, 1)
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DUCKDB_DIGITS = 38  # it makes floats of longer decimals


@cache
def database():
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "threads": 1})


def csv_rows(path, names):
    query = """from read_csv(?, columns = ?, auto_detect = false, header = false, delim = ',',
        quote = '"', escape = '"', new_line = '\\n', allow_quoted_nulls = false)"""
    columns = {f"c{n}": "varchar" for n in range(len(names))}
    header, *rows = database().execute(query, [str(path), columns]).fetchall()
    assert list(header) == names
    return rows


def json_rows(path, names):
    form = "newline_delimited" if path.suffix == ".jsonl" else "array"
    texts = database().execute("from read_json_objects(?, format = ?)", [str(path), form])
    rows = [
        json.loads(text, parse_float=Decimal, parse_constant=int) for (text,) in texts.fetchall()
    ]
    assert all(list(row) == names for row in rows)
    return [row.values() for row in rows]


def parquet_rows(path, names):
    """By place, since DuckDB makes names differ in more than case."""
    table = database().read_parquet(str(path)).to_arrow_table()
    return list(zip(*table.columns, strict=True))


def arrow_rows(path, names):
    table = pa.ipc.open_file(path.read_bytes()).read_all()
    assert table.column_names == names
    return list(zip(*table.columns, strict=True))


def excel_rows(path, names):
    rows = list(openpyxl.load_workbook(path, rich_text=True).active)
    assert not any(cell.data_type in "fe" for row in rows for cell in row)
    header, *rows = ([unescaped(cell.value) for cell in row] for row in rows)
    assert header == names
    return rows


def unescaped(value):
    """openpyxl leaves the _x0001_ of a control character to its caller."""
    if isinstance(value, CellRichText):
        return "".join(unescape(str(run)) for run in value)
    return unescape(value) if isinstance(value, str) else value


ROWS_BY_SUFFIX = {
    "csv": csv_rows,
    "jsonl": json_rows,
    "json": json_rows,
    "parquet": parquet_rows,
    "arrow": arrow_rows,
    "xlsx": excel_rows,
}


def parts(value):
    """The values inside a nested one, be it an Arrow scalar, parsed JSON or its text."""
    if isinstance(value, str):
        value = json.loads(value, parse_float=Decimal)
    if isinstance(value, pa.StructScalar):
        return [value[index] for index in range(len(value))]
    if isinstance(value, pa.Scalar):
        return list(value.values)
    return list(value.values() if isinstance(value, dict) else value)


def nanoseconds(value):
    """A day, time or duration as a count, from 1970 or from midnight."""
    if isinstance(value, pa.Scalar):
        if hasattr(value.type, "unit"):
            return value.value * NANOSECONDS[value.type.unit]
        return nanoseconds(value.as_py())
    if isinstance(value, str):
        seconds, fraction = re.fullmatch(r"([^.Z]*)\.?(\d*)Z?", value).groups()
        sort = time if seconds[2] == ":" else datetime
        return nanoseconds(sort.fromisoformat(seconds)) + int(fraction.ljust(9, "0"))
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value)
    elif type(value) is date:
        value = datetime.combine(value, time())
    if isinstance(value, datetime):
        value -= EPOCH.replace(tzinfo=value.tzinfo and UTC)
    return value // timedelta(microseconds=1) * 1000


def is_same(seen, written):
    """True if what another program has `seen` means the Arrow scalar that was `written`."""
    kind = written.type
    if is_.is_dictionary(kind) and written.is_valid:
        return is_same(seen, written.value)
    if isinstance(seen, pa.Scalar) and not (
        seen.is_valid and (is_.is_nested(seen.type) or is_.is_temporal(seen.type))
    ):
        seen = seen.as_py()
    if not written.is_valid:
        # In CSV, "" keeps a row of only nulls from being a blank line.
        return seen is None or (
            seen == "" and not re.search("^(large_)?(string|binary)", str(kind))
        )
    if seen is None:
        return False
    if is_.is_nested(kind):
        if is_.is_struct(kind) and isinstance(seen, dict) and list(seen) != kind.names:
            return False
        ours, theirs = parts(written), parts(seen)
        return len(ours) == len(theirs) and all(map(is_same, theirs, ours))
    if is_.is_duration(kind) and isinstance(seen, str | int):
        return int(seen) == written.value
    if is_.is_temporal(kind):
        return nanoseconds(seen) == nanoseconds(written)
    value = written.as_py()
    if isinstance(value, bool):
        return seen in (value, str(value).lower())
    if isinstance(value, float):
        return repr(pa.scalar(float(seen)).cast(kind).as_py()) == repr(value)
    if isinstance(value, int | Decimal):
        if isinstance(seen, float) and getattr(kind, "precision", 0) > DUCKDB_DIGITS:
            return abs(Decimal(seen) - value) <= abs(value) / 10**14
        return Decimal(str(seen)) == value
    if isinstance(value, bytes) and isinstance(seen, str):
        return base64.b64decode(seen, validate=True) == value
    return seen == value
