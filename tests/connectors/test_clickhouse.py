import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import ClickHouseSource, Take
from etlrelay.connectors.clickhouse import engines
from etlrelay.connectors.clickhouse.engines import LocalEngine
from etlrelay.connectors.clickhouse.values import ROW_FORMAT, ROW_SETTINGS, literal, parse_rows
from etlrelay.declarative.sql_text import join_sql
from etlrelay.declarative.template import Value
from etlrelay.tables.values.equality import comparable
from etlrelay.testing import check_source
from tests.helpers import rows_of


def test_the_source_streams_in_order_with_real_types(dsn):
    query = """
        SELECT number AS n, toDateTime(0, 'UTC') AS `a t`, ['b'::Enum('a', 'b')] AS e,
            toIPv4('1.2.3.4') AS ip, toInt128('-170141183460469231731687303715884105728') AS big
        FROM numbers(200000) ORDER BY n DESC -- a comment
    """
    found = list(ClickHouseSource(query, dsn, settings={"max_block_size": 50_000}))
    assert [n for batch in found for n in batch.column("n").to_pylist()] == [*range(200_000)][::-1]
    assert len(found) > 1
    assert found[-1].rows()[-1] == {
        "n": 0,
        "a t": datetime(1970, 1, 1, tzinfo=UTC),
        "e": ["b"],
        "ip": "1.2.3.4",
        "big": str(-(2**127)),
    }


def test_no_rows_errors_and_the_laws(dsn):
    [empty] = ClickHouseSource("SELECT 1 AS a WHERE 0;", dsn)
    assert (len(empty), empty.schema.names) == (0, ["a"])
    with pytest.raises(Exception, match="395"):
        list(ClickHouseSource("SELECT throwIf(number = 200000) FROM numbers(300000)", dsn))
    with pytest.raises(ValueError, match="not UTF-8"):
        list(ClickHouseSource("SELECT '\\xff' AS s", dsn))
    check_source(ClickHouseSource("SELECT 1", dsn))
    assert "hunter2" not in repr(ClickHouseSource("SELECT 1", dsn))


@pytest.mark.parametrize("query", ["SELECT 1 FORMAT CSV", "SELECT 1; -- done", "SHOW DATABASES"])
def test_what_is_not_one_select_is_refused_with_the_reason(dsn, query):
    with pytest.raises(ValueError, match="(?s)must be one SELECT.*Syntax error"):
        list(ClickHouseSource(query, dsn))


def test_an_endless_query_can_be_stopped_and_a_stray_config_is_ignored(tmp_path, monkeypatch):
    (tmp_path / "config.xml").write_text("not XML")
    monkeypatch.chdir(tmp_path)
    assert rows_of(ClickHouseSource("SELECT * FROM system.numbers") | Take(1))[0] == {"number": 0}


@pytest.fixture
def evaluate():
    with closing(LocalEngine(None)) as engine, closing(engine.connect(ROW_SETTINGS)) as connection:
        yield lambda sql: parse_rows(connection.execute(f"SELECT {sql} AS v", ROW_FORMAT).data)[0][
            "v"
        ]


scalars = [st.text(), st.booleans(), st.floats(), st.integers(-(2**200), 2**200)]
values = st.recursive(
    st.one_of(
        st.none(), *scalars, *map(st.lists, scalars[:3]), st.dictionaries(st.text(), st.text())
    ),
    lambda inner: st.tuples(inner, inner),
    max_leaves=3,
)


def test_literals_round_trip_through_the_engine(evaluate):
    @settings(max_examples=300)
    @given(values, st.binary())
    def check(value, raw):
        assert comparable(evaluate(literal(value))) == comparable(value)
        assert evaluate(f"hex({literal(evaluate(literal(raw)))})") == raw.hex().upper()

    check()


@pytest.mark.parametrize(
    "sql",
    [
        "toDate('2024-02-29')",
        "toDateTime64('2024-01-01 10:00:00.123456789', 9, 'Asia/Tokyo')",
        "toDecimal128('0.12345678901234567891', 20)",
        "toFloat32(0.1)",
        "toUUID('00000000-0000-0000-0000-000000000001')",
        "[toNullable(toIPv6('::1'))]",
        "map(toDate('2024-01-01'), (1, 'x')::Tuple(a UInt8, b String))",
        literal(date(2024, 2, 29)),
        literal(datetime(2024, 1, 1, 1, 1, 1, 1, tzinfo=UTC)),
        literal(Decimal("1E+30")),
    ],
)
def test_a_returned_value_goes_back_equal(evaluate, sql):
    assert evaluate(f"{literal(evaluate(sql))} = {sql}") == 1


def test_a_value_inside_quotes_or_comments_stays_text(evaluate):
    @given(st.text(st.sampled_from("'\"`\\\n\r\0-/*;$é ") | st.characters(codec="utf-8")))
    def check(text):
        value = Value(text)
        pieces = [
            "/* it's ",
            value,
            " */ -- it's ",
            value,
            "\n'it''s \\'",
            value,
            "' || '",
            value,
            "'",
        ]
        assert evaluate(join_sql(pieces)) == f"it's '{text}{text}"

    check()
    assert evaluate(join_sql(["1-", Value("-5")])) == 6


def test_a_clock_time_that_comes_twice_is_not_guessed(evaluate):
    with pytest.raises(ValueError, match="comes twice"):
        literal(evaluate("toTimeZone(toDateTime('2024-10-27 01:30:00', 'UTC'), 'Europe/Berlin')"))


def test_a_chdb_that_was_not_built_for_this_python_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "chdb").mkdir()
    (tmp_path / "chdb/__init__.py").write_text("raise SystemExit(1)")
    for version in ("3.9", "3.10"):
        (tmp_path / f"chdb/libpybind11nonlimitedapi_chdb_{version}.so").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "chdb", raising=False)
    with pytest.raises(ImportError, match=r"use Python 3\.10,"):
        engines.LocalEngine(None)
