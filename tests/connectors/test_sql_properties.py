"""Each value that is written to a database reads back equal, or is refused with nothing changed."""

import json
import re
from base64 import b64decode
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import types as is_

from etlrelay import SqlSink, SqlSource
from tests import values as generated
from tests.databases import backend, execute, stored, table, tables

AWKWARD = [
    "",
    " ",
    "a ",
    "\\N",
    "\\.",
    "a\n\\.\nb",
    "\r",
    "\t",
    '"',
    "NULL",
    "\ufeffa",
    "{a}",
    "😀",
]
TEXT = st.sampled_from(AWKWARD) | st.text(max_size=12)
NUMBERS = {
    pa.int64(): st.integers(-200, 200) | st.integers(-(2**63), 2**63 - 1) | st.just(2**24 + 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats() | st.integers(-999, 999).map(lambda n: n / 100),
    pa.decimal128(12, 3): st.decimals(-1000, 1000, places=3) | st.decimals(-9, 9, places=1),
    pa.decimal128(38, 20): st.decimals(-(10**17), 10**17, places=20),
    pa.bool_(): st.booleans(),
}
SECONDS = st.datetimes(datetime(1971, 1, 1), datetime(2037, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)
MOMENTS = {
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes() | SECONDS,
    pa.timestamp("us", "UTC"): (st.datetimes() | SECONDS).map(lambda t: t.replace(tzinfo=UTC)),
}
TIMES = {pa.time64("us"): st.times() | SECONDS.map(datetime.time)}
SPANS = {
    pa.duration("us"): st.timedeltas(timedelta(-40), timedelta(40))
    | st.integers(-9, 9).map(timedelta)
}
TEXTS = {pa.string(): TEXT}
BYTES = {pa.binary(): st.binary(max_size=6)}
UUIDS = {pa.uuid(): st.uuids()}
NUMBER_LISTS = {
    pa.list_(kind): st.lists(st.none() | NUMBERS[kind], max_size=3)
    for kind in (pa.int64(), pa.float64(), pa.decimal128(12, 3))
}
TEXT_LISTS = {pa.list_(pa.string()): st.lists(st.none() | TEXT, max_size=3)}
DOCUMENTS = {
    pa.struct({"n": pa.decimal128(38, 20), "s": pa.string()}): st.fixed_dictionaries(
        {"n": NUMBERS[pa.decimal128(38, 20)], "s": TEXT}
    )
}
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
SPAN = re.compile(r"(?:(-?\d+) days? ?)?(?:([+-]?)(\d+):(\d+):(\d+)(?:\.\d+)?)?")

COMMON = [
    ("SMALLINT, INTEGER, BIGINT, BOOLEAN, REAL, DOUBLE PRECISION, NUMERIC(10,2)", NUMBERS),
    ("NUMERIC", NUMBERS | {pa.float64(): st.floats(-1e30, 1e30).map(lambda n: round(n, 30))}),
    ("TEXT, VARCHAR(3)", TEXTS),
    ("DATE", MOMENTS),
    ("JSON", DOCUMENTS),
]
OWN = {
    "sqlite": [("BLOB", BYTES), ("DATETIME", MOMENTS), ("TIME", TIMES), ("UUID", UUIDS)],
    "postgresql": [
        ("MONEY, NUMERIC(5,-2), NUMERIC(60,25)", NUMBERS),
        ("TIMESTAMP, TIMESTAMP(0), TIMESTAMPTZ, TIMESTAMPTZ(2)", MOMENTS),
        ("TIME, TIME(0)", TIMES),
        ("INTERVAL, INTERVAL DAY, INTERVAL(0), INTERVAL HOUR TO MINUTE", SPANS),
        ("INT[], REAL[], NUMERIC(10,2)[]", NUMBER_LISTS),
        ("TEXT[], VARCHAR(2)[]", TEXT_LISTS),
        ('NAME, "char"', TEXTS),
        ("BYTEA", BYTES),
        ("UUID", UUIDS),
        ("JSONB", DOCUMENTS),
    ],
    "mysql": [
        ("TINYINT, BIGINT UNSIGNED, FLOAT, DOUBLE(8,2), DECIMAL(65,30), YEAR, BIT(8)", NUMBERS),
        ("DATETIME, DATETIME(2), DATETIME(6)", MOMENTS),
        # It reads back as an instant, so a time with no zone would not be equal.
        ("TIMESTAMP NULL", {k: v for k, v in MOMENTS.items() if getattr(k, "tz", None)}),
        ("TIME, TIME(6)", SPANS),
        ("CHAR(3), TINYTEXT, TEXT CHARACTER SET latin1, ENUM('a'), SET('a','b')", TEXTS),
        ("BLOB, BINARY(2), VARBINARY(3)", BYTES),
    ],
}


def is_same(written, read):
    """Equal, or in the form that the docs give for a database that lacks the type."""
    if written is None or read is None:
        return written is read
    if isinstance(read, str) and not isinstance(written, str):
        return is_same(written, parsed(read, type(written)))
    if isinstance(written, list):
        return len(written) == len(read) and all(map(is_same, written, read))
    if isinstance(written, dict):
        return written.keys() == read.keys() and all(is_same(written[k], read[k]) for k in read)
    if isinstance(written, timedelta) and isinstance(read, int):
        return written == timedelta(microseconds=read)
    if {type(written), type(read)} == {date, datetime}:
        return as_datetime(written) == as_datetime(read)
    if {type(written), type(read)} == {float, Decimal}:
        return written == read or Decimal(str(written)) == Decimal(str(read))
    return written == read or (written != written and read != read)


def as_datetime(day):
    """A date is its midnight in UTC."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parsed(text, kind):
    if kind in (list, dict):
        return json.loads(text, parse_float=Decimal)
    if kind in (date, datetime, time):
        return kind.fromisoformat(text)
    return UUID(text) if kind is UUID else Decimal(text.replace("$", "").replace(",", ""))


def draw_rows(data, kinds):
    kind = data.draw(st.sampled_from(list(kinds)))
    values = data.draw(st.lists(kinds[kind] | st.none(), min_size=1, max_size=3))
    stored = [value and value.bytes for value in values] if kind == pa.uuid() else values
    return values, pa.table({"id": range(len(values)), "v": pa.array(stored, kind)})


def was_stored(url, name, mode, values, rows):
    """False if the write was refused."""
    try:
        SqlSink(url, name, mode, key="id").write([rows])
    except (ValueError, sa.exc.DataError, sa.exc.OperationalError) as error:
        assert "column" in str(error), error  # noqa: PT017
        return False
    types = {"v": str} if pa.types.is_struct(rows["v"].type) else None
    try:
        read = [row["v"] for row in table(url, name, types=types)]
    except ValueError as error:  # SQLite lets a NUMERIC column hold more than any decimal can
        assert "Read it as text" in str(error)  # noqa: PT017
        read = [row["v"] for row in table(url, name, types={"v": str})]
    assert is_same(values, read), (values, read)
    return True


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url)
    yield engine
    engine.dispose()


def as_python(array):
    """The values, with times as counts of nanoseconds, which Python's own types would cut."""
    kind = array.type
    if is_.is_dictionary(kind):
        return array.to_pylist()
    if is_.is_date(kind):
        return array.cast(pa.date32()).to_pylist()
    if is_.is_temporal(kind):
        return [each.value and each.value * NANOSECONDS[kind.unit] for each in array]
    if is_.is_struct(kind):
        fields = {field.name: as_python(array.field(n)) for n, field in enumerate(kind)}
        rows = [{name: fields[name][n] for name in fields} for n in range(len(array))]
        return [row if each.is_valid else None for row, each in zip(rows, array, strict=True)]
    if is_.is_map(kind):
        return [
            list(zip(*map(as_python, each.values.flatten()), strict=True))
            if each.is_valid
            else None
            for each in array
        ]
    if is_.is_nested(kind):
        return [as_python(each.values) if each.is_valid else None for each in array]
    return array.to_pylist()


def meant_by(found, kind):
    """What `as_python` would give for a value of `kind` that a database holds as `found`."""
    if found is None:
        return None
    if is_.is_nested(kind):
        return meant_by_document(found, kind)
    if is_.is_boolean(kind):
        return {"true": True, "false": False, "1": True, "0": False}.get(found, found)
    if is_.is_floating(kind):
        return pa.scalar(float(found)).cast(kind).as_py()
    if is_.is_integer(kind) or is_.is_decimal(kind):
        return Decimal(found)
    if is_.is_date(kind):
        return date.fromisoformat(str(found))
    if is_.is_temporal(kind):
        return nanoseconds(found, kind)
    if isinstance(found, str) and kind in (pa.binary(), pa.binary(2)):
        return bytes.fromhex(found[2:]) if found.startswith("\\x") else b64decode(found)
    return found


def meant_by_document(found, kind):
    if isinstance(found, str):
        found = json.loads(found, parse_float=Decimal, object_pairs_hook=tuple)
    if is_.is_struct(kind):
        return {name: meant_by(value, kind[name].type) for name, value in found}
    if is_.is_map(kind):
        return [(key, meant_by(value, kind.item_type)) for key, value in found]
    return [meant_by(value, kind.value_type) for value in found]


def nanoseconds(found, kind):
    text = str(found)
    if re.fullmatch(r"-?\d+", text):  # a duration, as a count of its unit
        return int(text) * NANOSECONDS[kind.unit]
    fraction = int("".join(re.findall(r"\.(\d+)", text)).ljust(9, "0"))
    if is_.is_timestamp(kind):
        moment = as_datetime(datetime.fromisoformat(re.sub(r"\.\d+", "", text)))
        return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(seconds=1) * 10**9 + fraction
    days, sign, *clock = SPAN.fullmatch(text).groups("0")
    seconds = sum(int(part) * size for part, size in zip(clock, (3600, 60, 1), strict=True))
    return int(days) * 86_400 * 10**9 + (seconds * 10**9 + fraction) * (-1 if sign == "-" else 1)


def own_text(engine, name, kind):
    """The column as the database prints it. SQLite's driver has no types, and converts nothing."""
    column = engine.dialect.identifier_preparer.quote_identifier(name)
    is_bytes = kind in (pa.binary(), pa.binary(2))
    text = {"postgresql": "CAST({} AS text)", "mysql": "{}" if is_bytes else "CAST({} AS CHAR)"}
    return [
        found for (found,) in stored(engine, text.get(backend(engine.url), "{}").format(column))
    ]


def read_by_us(column, kind):
    if is_.is_temporal(column.type) or is_.is_floating(column.type):
        return as_python(column.combine_chunks())
    return [meant_by(found, kind) for found in column.to_pylist()]


def test_a_new_table_holds_values_of_every_type_or_refuses_them(engine):
    outcomes = []

    # MySQL refuses most odd names, and the values would then go untried.
    names = {"names": generated.plain_names} if backend(engine.url) == "mysql" else {}

    @generated.searching(50)
    @given(generated.tables(min_rows=1, **names), st.sampled_from(["append", "upsert"]))
    def check(rows, mode):
        execute(engine.url, "DROP TABLE IF EXISTS t")
        try:
            numbered = rows.append_column("id", pa.array(range(len(rows))))
            SqlSink(engine, "t", mode, key="id").write([numbered])
        except (ValueError, sa.exc.DBAPIError):
            assert tables(engine.url) == []
            return outcomes.append(False)
        documents = {field.name: str for field in rows.schema if is_.is_nested(field.type)}
        [read] = SqlSource(engine, "SELECT * FROM t ORDER BY id", types=documents)
        assert read.table.column_names == numbered.column_names
        for name, kind in zip(rows.column_names, rows.schema.types, strict=True):
            written = as_python(rows[name].combine_chunks())
            assert is_equal(written, read_by_us(read.table[name], kind)), read.table[name]
            text = own_text(engine, name, kind)
            assert is_equal(written, [meant_by(each, kind) for each in text]), text
        return outcomes.append(True)

    check()
    assert sum(outcomes) > 0.4 * len(outcomes)


def is_equal(written, read):
    if isinstance(written, dict) and isinstance(read, dict):
        return is_equal(list(written.items()), list(read.items()))
    if isinstance(written, list | tuple) and isinstance(read, list | tuple):
        return len(written) == len(read) and all(map(is_equal, written, read))
    return written == read or (written != written and read != read)


def test_existing_columns(engine):
    outcomes = []
    for columns, kinds in COMMON + OWN[backend(engine.url)]:
        for column in columns.split(", "):
            name = f"t{len(outcomes)}"
            execute(engine.url, f"CREATE TABLE {name} (id INT PRIMARY KEY, v {column})")
            outcomes += outcomes_for(engine, name, kinds)
    assert 0.3 < sum(outcomes) / len(outcomes) < 1


def outcomes_for(engine, name, kinds):
    outcomes, before = [], [{"id": 0, "v": None}]

    @settings(max_examples=6)
    @given(st.data(), st.sampled_from(["replace", "upsert"]))
    def check(data, mode):
        with engine.begin() as connection:
            connection.exec_driver_sql(f"DELETE FROM {name}")
            connection.exec_driver_sql(f"INSERT INTO {name} VALUES (0, NULL)")
        outcomes.append(was_stored(engine, name, mode, *draw_rows(data, kinds)))
        assert outcomes[-1] or table(engine, name) == before

    check()
    return outcomes
