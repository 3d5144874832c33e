"""PostgreSQL's binary COPY stores and refuses just what the text form does."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import inf, nan
from unittest.mock import patch
from uuid import UUID, uuid4

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import SqlSink
from etlrelay.connectors.sql.dialects.postgres import dialect
from tests.databases import execute, stored
from tests.values import searching

DAY = 86_400_000_000


def among(*edges, otherwise):
    return st.sampled_from(edges) | otherwise


def whole_numbers(bits):
    most = 2 ** (bits - 1)
    return among(-most, most - 1, 0, otherwise=st.integers(-most, most - 1))


def decimals(digits, scale):
    most = 10**digits - 1
    edges = [each for each in (0, 1, 10_000, 2**63 - 1, -(2**63), most, -most) if abs(each) <= most]
    units = among(*edges, otherwise=st.integers(-most, most) | st.integers(-999, 999))
    return {pa.decimal128(digits, scale): units.map(lambda each: Decimal(f"{each}e{-scale}"))}


INTEGERS = {pa.int8(): whole_numbers(8), pa.int16(): whole_numbers(16)}
INTEGERS |= {pa.int32(): whole_numbers(32), pa.int64(): whole_numbers(64)}
FLOATS = {
    pa.float64(): among(-0.0, 0.1, 5e-324, inf, -inf, -nan, otherwise=st.floats()),
    pa.float32(): among(-0.0, 2.0**-149, inf, -nan, otherwise=st.floats(width=32)),
}
DECIMALS = decimals(5, 2) | decimals(18, 0) | decimals(18, 5) | decimals(19, 3) | decimals(12, 8)
DECIMALS |= decimals(38, 30) | decimals(4, -2)
NUMBERS = INTEGERS | FLOATS | DECIMALS
DAYS = among(-719_163, -719_162, 0, 2_932_896, 2_932_897, otherwise=st.integers(-(10**5), 10**5))
MOMENTS = {
    pa.timestamp("us"): st.datetimes() | DAYS.map(DAY.__mul__) | whole_numbers(64),
    pa.timestamp("us", "Asia/Tokyo"): st.datetimes(timezones=st.just(UTC)),
    pa.timestamp("s", "UTC"): st.integers(-(10**10), 10**10),
    pa.timestamp("ns"): st.integers(-(10**9), 10**9).map((500).__mul__),
}
TIMES = {pa.time64("us"): among(0, DAY - 1, DAY, otherwise=st.times()), pa.time32("s"): st.just(1)}
TEXT = among("", "a  ", "abc ", "\\N", "\\.", "\t\n", "é大😀", "\0", "[1]", otherwise=st.text())
TEXTS = {pa.string(): TEXT, pa.large_string(): TEXT, pa.int64(): st.integers(0, 9999)}
TYPES = {
    "smallint": INTEGERS | {pa.string(): st.sampled_from(["1", "007"])},
    "integer": INTEGERS,
    "bigint": NUMBERS,
    "positive": INTEGERS,
    "oid": INTEGERS,
    "real": NUMBERS,
    "float8": NUMBERS,
    "numeric": NUMBERS,
    "numeric(5, 2)": NUMBERS,
    "numeric(40, 7)": DECIMALS,
    "price": DECIMALS,
    "boolean": {pa.bool_(): st.booleans()},
    "date": {pa.date32(): DAYS | whole_numbers(32), pa.date64(): st.dates()},
    "time": TIMES,
    "time(0)": TIMES,
    "timestamp": MOMENTS,
    "timestamp(0)": MOMENTS,
    "timestamptz": MOMENTS,
    "text": TEXTS,
    "varchar(3)": TEXTS,
    "char(3)": TEXTS,
    "code": TEXTS,
    "json": TEXTS | {pa.list_(pa.string()): st.lists(TEXT, max_size=2)},
    "jsonb": {pa.list_(pa.int8()): st.lists(st.integers(0, 9), max_size=2)},
    "bytea": {pa.binary(): st.binary(), pa.binary(2): st.just(b"\0\\"), pa.string(): TEXT},
    "uuid": {pa.uuid(): st.uuids().map(lambda each: each.bytes)},
    "aclitem": {pa.null(): st.none()},  # which has no binary form
}
DOMAINS = [
    "CREATE DOMAIN positive AS integer CHECK (VALUE > 0)",
    "CREATE DOMAIN price AS numeric(5, 2)",
    "CREATE DOMAIN code AS varchar(3) NOT NULL",
]


def outcome(engine, rows, mode, fewest):
    """The rows as the server prints them, with their stored sizes, or else the refusal."""
    try:
        with patch.multiple(dialect, _FEWEST_IN_BINARY=fewest, _ROWS_AT_ONCE=3):
            SqlSink(engine, "t", mode, **({"key": "id"} if mode == "upsert" else {})).write([rows])
    except (ValueError, OverflowError) as error:
        return str(error)
    except sa.exc.DBAPIError as error:
        return error.orig.sqlstate, error.orig.diag.message_primary, error.detail
    with engine.begin() as connection:
        return connection.exec_driver_sql(
            "WITH gone AS (DELETE FROM t RETURNING *) SELECT id, CAST(v AS text), "
            "pg_column_size(v) FROM gone ORDER BY id"
        ).all()


@pytest.fixture
def engine(postgres):
    made = sa.create_engine(postgres)
    yield made
    made.dispose()


@pytest.mark.parametrize("column", TYPES)
def test_both_forms_store_and_refuse_alike(postgres, engine, column):
    execute(postgres, *DOMAINS, f"CREATE TABLE t (v {column}, id integer PRIMARY KEY)")

    @searching(6)
    @given(st.data(), st.sampled_from(["append", "append", "upsert"]), st.integers(0, 3))
    def check(data, mode, skipped):
        kind, some = data.draw(st.sampled_from(list(TYPES[column].items())))
        values = data.draw(st.lists(some | some | st.none(), min_size=4, max_size=8))
        rows = pa.table({"v": pa.array(values, kind), "id": range(len(values))}).slice(skipped)
        assert outcome(engine, rows, mode, fewest=1) == outcome(engine, rows, mode, fewest=10**9)

    check()


EVERYDAY = {
    "smallint": [-(2**15), 2**15 - 1],
    "integer": [-(2**31), 2**31 - 1],
    "bigint": [-(2**63), 2**63 - 1],
    "oid": [0, 2**32 - 1],
    "real": [-0.5, inf],
    "float8": [5e-324, -inf],
    "numeric": [Decimal("-92233720368547.75807"), Decimal("0.00001")],
    "numeric(5, 2)": [Decimal("-999.99"), Decimal("0.00")],
    "boolean": [True, False],
    "date": [date.min, date.max],
    "time": [time.min, time.max],
    "timestamp": [datetime.min, datetime.max],
    "timestamptz": [datetime(1, 1, 2, tzinfo=UTC), datetime(2024, 2, 29, 1, 2, 3, 4, UTC)],
    "text": ["", "é\\N\t大"],
    "varchar(3)": ["é大😀", " "],
    "bytea": [b"", b"\0\xff"],
    "uuid": [UUID(int=1), UUID(int=2**128 - 1)],
}


@pytest.mark.parametrize("client", ["UTF8", "LATIN1"])
def test_everyday_types_go_in_binary_and_come_back(postgres, client):
    names = [f"c{number}" for number in range(len(EVERYDAY))]
    columns = ", ".join(map(" ".join, zip(names, EVERYDAY, strict=True)))
    execute(postgres, f"CREATE TABLE t (id int, {columns}, how text DEFAULT current_query())")
    rows = [(None,) * len(names), *zip(*EVERYDAY.values(), strict=True)] * 400
    table = pa.table([range(len(rows)), *map(list, zip(*rows, strict=True))], ["id", *names])
    with patch.object(dialect, "_ROWS_AT_ONCE", 101):
        SqlSink(postgres.update_query_dict({"client_encoding": client}), "t").write([table])
    assert stored(postgres, ", ".join(names)) == rows
    assert "FORMAT binary" in stored(postgres, "how")[0][0]


def test_a_nan_is_stored_with_the_servers_own_bits(postgres):
    SqlSink(postgres, "t").write([pa.table({"id": range(1000), "v": [-nan] * 1000})])
    assert set(stored(postgres, "float8send(v) = float8send('NaN')")) == {(True,)}


def test_a_database_in_another_encoding_converts_or_refuses(postgres):
    server = sa.create_engine(postgres, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    name = f"test_{uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(
            f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
        )
        try:
            url = postgres.set(database=name).difference_update_query(["options"])
            SqlSink(url, "t").write([pa.table({"id": range(1000), "v": ["é"] * 1000})])
            with pytest.raises(sa.exc.DBAPIError, match=r"(?s)in row 999 .*no equivalent"):
                SqlSink(url, "t").write([pa.table({"v": ["é"] * 999 + ["大"]})])
            assert stored(url, "v, octet_length(v)") == [("é", 1)] * 1000
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_view_gets_many_rows_by_insert(postgres):
    execute(postgres, "CREATE TABLE t (id int, v bytea)", "CREATE VIEW seen AS SELECT * FROM t")
    SqlSink(postgres, "seen").write([pa.table({"id": range(1000), "v": [b"\0"] * 1000})])
    assert stored(postgres, "id, v") == [(number, b"\0") for number in range(1000)]


def test_a_type_that_changes_during_the_load_cannot_change_the_values(postgres):
    execute(postgres, "CREATE TABLE t (id bigint)")
    fit = dialect.Postgres.fit

    def fit_and_alter(*arguments):
        execute(postgres, "ALTER TABLE t ALTER id TYPE float8")
        return fit(*arguments)

    with (
        patch.object(dialect.Postgres, "fit", fit_and_alter),
        pytest.raises(ValueError, match="column 'id' was changed during the load"),
    ):
        SqlSink(postgres, "t").write([pa.table({"id": range(1000)})])
    assert stored(postgres, "id") == []


@pytest.mark.parametrize("name", ["text", "date", "interval"])
def test_an_enum_may_have_the_name_of_a_built_in_type(postgres, name):
    with sa.create_engine(postgres, poolclass=sa.NullPool).connect() as connection:
        kind = f'{connection.scalar(sa.text("SELECT current_schema()"))}."{name}"'
    execute(postgres, f"CREATE TYPE {kind} AS ENUM ('month')", f"CREATE TABLE t (id int, v {kind})")
    SqlSink(postgres, "t").write([pa.table({"v": ["month"] * 1000})])
    assert stored(postgres, "v") == [("month",)] * 1000
