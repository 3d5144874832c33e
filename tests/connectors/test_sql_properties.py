"""Each value that is written to a database reads back equal, or is refused with nothing changed."""

import json
import warnings
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import SqlSink
from tests.databases import backend, execute, table, tables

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
EVERY = NUMBERS | MOMENTS | TIMES | SPANS | TEXTS | BYTES | UUIDS | TEXT_LISTS | DOCUMENTS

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
        ("TIMESTAMP NULL", {pa.timestamp("us"): MOMENTS[pa.timestamp("us")]}),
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
    is_document = pa.types.is_struct(rows["v"].type)
    with warnings.catch_warnings(action="ignore"):
        read = [row["v"] for row in table(url, name, types={"v": str} if is_document else None)]
    assert is_same(values, read), (values, read)
    return True


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url)
    yield engine
    engine.dispose()


def test_new_columns(engine):
    outcomes = []

    @settings(max_examples=40)
    @given(st.data(), st.sampled_from(["append", "upsert"]))
    def check(data, mode):
        execute(engine.url, "DROP TABLE IF EXISTS t")
        outcomes.append(was_stored(engine, "t", mode, *draw_rows(data, EVERY)))
        assert outcomes[-1] or tables(engine.url) == []

    check()
    assert sum(outcomes) > 0.7 * len(outcomes)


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
