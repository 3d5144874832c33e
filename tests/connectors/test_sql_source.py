import os
import warnings
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import SqlSink, SqlSource, Take
from tests.databases import backend, execute, in_zone, table
from tests.helpers import rows_of


def schema_of(url, query, **options):
    [batch] = SqlSource(url, query, **options)
    return batch.schema


def test_an_empty_or_null_result_has_the_declared_types(url):
    execute(
        url,
        "CREATE TABLE t (id INT, amount NUMERIC(12,2), ratio DOUBLE PRECISION, name VARCHAR(9))",
        "INSERT INTO t VALUES (1, 1.5, 0.5, 'a'), (NULL, NULL, NULL, NULL)",
    )
    expected = pa.schema(
        {"id": pa.int64(), "amount": pa.decimal128(12, 2), "ratio": pa.float64(), "name": pa.utf8()}
    )
    for condition in ("id = :n", "id IS NULL OR id = -:n", "id = -:n"):
        assert (
            schema_of(url, f"SELECT * FROM t WHERE {condition};", parameters={"n": 1}) == expected
        )
    built = sa.Table("t", sa.MetaData(), autoload_with=sa.create_engine(url, poolclass=sa.NullPool))
    assert schema_of(url, sa.select(built).where(built.c.id == -1)) == expected


def test_types_declares_columns(url):
    execute(
        url,
        "CREATE TABLE t (id INT, amount NUMERIC(30,20), code TEXT, flag TEXT, day DATE)",
        "INSERT INTO t VALUES (7, 0.12345678901234567891, '007', 'yes', '2024-01-02')",
    )
    types = {"id": str, "amount": float, "code": int, "flag": bool, "day": date}
    [row] = table(url, types=types)
    assert row.pop("amount") == pytest.approx(0.12345678901234568, rel=1e-15)
    assert row == {"id": "7", "code": 7, "flag": True, "day": date(2024, 1, 2)}
    assert set(schema_of(url, "SELECT * FROM t WHERE id = 0", types=str).types) == {pa.string()}
    assert schema_of(url, "SELECT * FROM t WHERE id = 0", types=types).field("code").type == "int64"
    for wrong, message in [
        ({"flag": int}, "column 'flag' holds 'yes'"),
        ({"amount": int}, "column 'amount'"),
        ({"dya": str}, "no column 'dya'. Did you mean 'day'"),
    ]:
        with pytest.raises(ValueError, match=message):
            table(url, types=wrong)


def test_sqlite_columns_may_hold_anything(sqlite):
    execute(
        sqlite, "CREATE TABLE t (a INT, b NUMERIC(4,1))", "INSERT INTO t VALUES (1, 1.25), ('x', 2)"
    )
    assert table(sqlite, types={"a": str}) == [{"a": "1", "b": Decimal("1.25")}, {"a": "x", "b": 2}]


POSTGRES_VALUES = {
    "int2": ("-5", -5),
    "real": ("0.1", 0.1),
    "float8": ("-Infinity", float("-inf")),
    "numeric(5,-2)": ("1200", Decimal(1200)),
    "numeric": ("-0.050", Decimal("-0.05")),
    "bool": ("f", False),
    "char(3)": ("a", "a  "),
    "text": ('\ufeff"a",\n\\.\n', '\ufeff"a",\n\\.\n'),
    "bytea": ("\\x00ff", b"\0\xff"),
    "date": ("0001-01-01", date.min),
    "time": ("23:59:59.6", time(23, 59, 59, 600_000)),
    "timestamptz": ("1800-01-01 00:00Z", datetime(1800, 1, 1, tzinfo=UTC)),
    "interval": ("-1 day -02:00:00.5", -timedelta(1, 7200.5)),
    "interval day": ("2 days", timedelta(2)),
    "uuid": (str(UUID(int=7)), UUID(int=7)),
    "int[]": ("{1,NULL}", [1, None]),
    "text[]": ('{"NULL","a\\"b",""}', ["NULL", 'a"b', ""]),
    "numeric(10,2)[]": ("{1.5}", [Decimal("1.5")]),
    "money": ("1234.5", "$1,234.50"),
    "inet": ("10.0.0.1/8", "10.0.0.1/8"),
    "timetz(0)": ("10:00+02", "10:00:00+02"),
    "int4range": ("[1,3]", "[1,4)"),
    "point": ("(1,2)", "(1,2)"),
    "bit(3)": ("101", "101"),
    "mood": ("sad", "sad"),
    "pair": ("(1.5,x)", "(1.50,x)"),
}


@pytest.mark.parametrize(
    "settings", ["", "-cstatement_timeout=60s -cDateStyle=German -cIntervalStyle=iso_8601"]
)
@pytest.mark.parametrize("types", [None, str])
def test_a_copy_to_a_like_table_is_exact(postgres, types, settings):
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(POSTGRES_VALUES))
    literals = ", ".join(f"'{text}'" for text, _ in POSTGRES_VALUES.values())
    execute(
        postgres,
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a numeric(4,2), b text)",
        f"CREATE TABLE t ({columns}); CREATE TABLE u (LIKE t)",
        f"INSERT INTO t VALUES ({literals}); INSERT INTO t DEFAULT VALUES",
    )
    options = f"{postgres.query['options']} -cTimeZone=Asia/Kolkata {settings}"
    url = postgres.update_query_dict({"options": options})
    assert list(table(url)[0].values()) == [value for _, value in POSTGRES_VALUES.values()]
    same = "SELECT * FROM t WHERE false", "SELECT * FROM t"
    empty, full = (schema_of(url, query).remove(4) for query in same)  # but for plain numeric
    assert empty == full
    (SqlSource(url, "SELECT * FROM t", types=types) | SqlSink(url, "u")).run()
    assert table(url, "u", types=str) == table(url, types=str)


def test_an_interval_with_two_signs(postgres):
    query = "SELECT interval '-1 day +02:00:00' AS a"
    assert rows_of(SqlSource(postgres, query)) == [{"a": timedelta(hours=-22)}]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("interval", "1 mon"),
        ("date", "infinity"),
        ("date", "0044-03-15 BC"),
        ("timestamp", "-infinity"),
        ("timestamptz", "infinity"),
        ("timestamp", "12000-01-01 00:00:00"),
        ("time", "24:00:00"),
        ("numeric(5,2)", "NaN"),
        ("numeric", "Infinity"),
        ("date[]", "{infinity}"),
        ("int[]", "[0:1]={1,2}"),
    ],
)
def test_a_value_that_arrow_lacks_needs_types(postgres, kind, text):
    execute(postgres, f"CREATE TABLE t (a {kind}); INSERT INTO t VALUES (NULL), ('{text}')")
    with pytest.raises(ValueError, match="column 'a' holds.*types={'a': str}"):
        table(postgres)
    (SqlSource(postgres, "SELECT * FROM t", types=str) | SqlSink(postgres, "t", "replace")).run()
    assert table(postgres, types=str) == [{"a": text}, {"a": None}]


def test_json_numbers_are_exact(postgres):
    query = """SELECT '{"amount": 12345678901234567.89, "n": [0.1]}'::jsonb AS doc"""
    with warnings.catch_warnings(action="error"):
        [row] = rows_of(SqlSource(postgres, query))
    assert row == {"doc": {"amount": Decimal("12345678901234567.89"), "n": [0.1]}}


def copied_text(url, query, **options):
    """The database's own text of `t`, and of a like table after a copy."""
    (SqlSource(url, query, **options) | SqlSink(url, "u", "replace")).run()
    return [table(url, name, types=str) for name in "tu"]


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("jsonb", ['{"a": 1}', '{"b": 2}', '"42"', "null", "[1]"]),
        ("jsonb", ['[{"a": 1}, {}]']),
        ("jsonb", ['"42"']),
        ("jsonb", ["1", "null"]),
        ("jsonb", ['{"a": 1}', '{"a": 2.50}']),
        ("jsonb", ["{}"]),
        ("jsonb", ['{"a": 1}'] * 4 + ['{"b": 2}']),
        ("jsonb", ['{"a": 1}'] * 3 + ['{"a": 0.5}']),
        ("jsonb", ['{"a": null}'] * 3 + ['{"a": ["x"]}']),
        ("jsonb[]", [r'{"{\"a\": 1}","\"42\"","null",NULL}']),
        ("interval", ["1 day"] * 3 + ["24:00:00", "-1 days +02:00:00", "-100:00:00"]),
        ("interval[]", ['{"1 day",36:00:00}']),
    ],
)
def test_a_value_that_its_arrow_type_would_change_is_copied(postgres, kind, texts, monkeypatch):
    monkeypatch.setattr("etlrelay.connectors.sql.readers.postgres.BATCH_ROWS", 3)
    rows = ", ".join(f"({n}, '{text}')" for n, text in enumerate(texts))
    execute(
        postgres,
        f"CREATE TABLE t (id int, v {kind}); CREATE TABLE u (LIKE t)",
        f"INSERT INTO t VALUES {rows}, (99, NULL)",
    )
    for more, cursor in [("", None), (" UNION ALL SELECT * FROM t WHERE false", "id")]:
        given, copy = copied_text(postgres, f"SELECT * FROM t{more}", cursor=cursor)
        assert [row["v"] for row in copy] == [row["v"] for row in given] == [*texts, None]


def test_a_computed_interval_does_not_go_back_as_days(postgres):
    execute(postgres, "CREATE TABLE u (v interval)")
    query, back = "SELECT 2 * interval '12 hours' AS v", SqlSink(postgres, "u")
    assert rows_of(SqlSource(postgres, query)) == [{"v": timedelta(hours=24)}]
    with pytest.raises(ValueError, match="'24:00:00'.*types={'v': str}.*types={'v': pa.duration"):
        (SqlSource(postgres, query) | back).run()
    (SqlSource(postgres, query, types={"v": str}) | back).run()
    (SqlSource(postgres, query, types={"v": pa.duration("us")}) | back).run()
    (SqlSource(postgres, "SELECT 3 * interval '1 day 1 hour' AS v") | back).run()
    found = {row["v"] for row in table(postgres, "u", types=str)}
    assert found == {"24:00:00", "1 day", "3 days 03:00:00"}


def test_parameters_keep_their_types_on_postgres(postgres):
    values = {"f": 0.5, "d": Decimal(2), "n": -1, "s": "%s'\\", "a": [1, 2], "z": None}
    query = "SELECT :f f, 1 / :d > 0 d, :n::text n, :s s, 2 = ANY(:a) a, :z::int z, 5 % 3 m"
    assert rows_of(SqlSource(postgres, query, values)) == [
        {**values, "d": True, "n": "-1", "a": True, "m": 2}
    ]


def test_sqlalchemy_types_still_convert(url):
    class Upper(sa.TypeDecorator):
        impl, cache_ok = sa.Text, True

        def process_result_value(self, value, dialect):
            return value.upper()

    SqlSink(url, "t").write([{"a": "x"}])
    assert rows_of(SqlSource(url, sa.select(sa.table("t", sa.column("a", Upper))))) == [{"a": "X"}]


def test_mysql_types(mysql):
    execute(
        mysql,
        "CREATE TABLE t (a BIGINT UNSIGNED, b BIT(9), c TIME(1), d BLOB, e DECIMAL(5,2) UNSIGNED,"
        " f DATETIME(3), g SET('x','y'), h YEAR, i INT(4) ZEROFILL)",
        "CREATE TABLE u LIKE t",
        "INSERT INTO t VALUES (18446744073709551615, 257, '-800:00:00.5', 'b', 1, "
        "'2024-01-02 03:04:05.12', 'y,x', 2024, 7)",
    )
    [row] = table(mysql)
    moment = datetime(2024, 1, 2, 3, 4, 5, 120_000)
    span = -timedelta(hours=800, seconds=0.5)
    assert list(row.values()) == [2**64 - 1, 257, span, b"b", 1, moment, "x,y", 2024, 7]
    assert schema_of(mysql, "SELECT e FROM u").types == [pa.decimal128(5, 2)]
    assert table(mysql, types=str)[0]["f"] == "2024-01-02 03:04:05.120"
    for types in (None, str):
        (SqlSource(mysql, "SELECT * FROM t", types=types) | SqlSink(mysql, "u", "replace")).run()
        assert table(mysql, "u") == [row]


def test_a_zero_date_needs_types(mysql):
    execute(
        mysql,
        "SET sql_mode = ''",
        "CREATE TABLE t (a DATE, b TIMESTAMP)",
        "INSERT INTO t VALUES ('0000-00-00', 0)",
    )
    with pytest.raises(ValueError, match="column 'a' holds '0000-00-00'.*types="):
        table(mysql)
    assert table(in_zone(mysql, "+02:00"), types=str) == [
        {"a": "0000-00-00", "b": "0000-00-00 00:00:00"}
    ]


def test_a_mysql_float_has_all_its_digits(mysql):
    floats = [16_777_215.0, 1_234_567.0, 1.0000001, 0.1, None]
    execute(mysql, "CREATE TABLE t (id INT, `f %%` FLOAT)", "INSERT INTO t (id) VALUES (-4)")
    execute(mysql, *(f"INSERT INTO t VALUES ({-n}, {f})" for n, f in enumerate(floats[:4])))
    built = sa.table("t", sa.column("id", sa.Integer), sa.column("f %", sa.Float))
    for query in ("SELECT * FROM t ORDER BY id FOR UPDATE", sa.select(built).order_by("id")):
        assert [row["f %"] for row in rows_of(SqlSource(mysql, query))] == floats[::-1]
    limited = "WITH c AS (SELECT * FROM t) SELECT * FROM c ORDER BY id DESC LIMIT :n; -- two"
    assert [row["f %"] for row in rows_of(SqlSource(mysql, limited, {"n": 2}))] == floats[:2]


def test_a_mysql_timestamp_is_an_instant_in_any_zone(in_berlin):
    moments = [datetime(2024, 10, 27, hour, 30, 0, 5, UTC) for hour in range(3)]
    execute(
        in_zone(in_berlin, "+00:00"),
        "CREATE TABLE t (at TIMESTAMP(6) NULL)",
        *(f"INSERT INTO t VALUES ('{moment:%F %T.%f}')" for moment in moments),
    )
    built = sa.select(sa.table("t", sa.column("at", sa.TIMESTAMP)))
    for query in ("SELECT * FROM t", built):
        assert [row["at"] for row in rows_of(SqlSource(in_berlin, query))] == moments
    local = "SELECT hour(at) AS h FROM t"  # the query itself still runs in the session's zone
    assert [row["h"] for row in rows_of(SqlSource(in_berlin, local))] == [2, 2, 3]
    later = "SELECT * FROM t WHERE at > :since", {"since": moments[1]}
    with pytest.raises(ValueError, match="'since' is sent in UTC.*init_command"):
        list(SqlSource(in_berlin, *later))
    advised = f"{in_berlin}&init_command=SET time_zone='%2B00:00'"
    assert rows_of(SqlSource(advised, *later)) == [{"at": moments[2]}]
    at, in_tokyo = (
        built.selected_columns.at,
        [m.astimezone(timezone(timedelta(hours=9))) for m in moments],
    )
    for query in [
        (built.where(at > in_tokyo[1]),),
        (built.where(at.in_(in_tokyo[2:])),),
        (built.where(at > sa.bindparam("since")), {"since": in_tokyo[1]}),
        (sa.text(later[0]).bindparams(since=in_tokyo[1]),),
    ]:
        with pytest.raises(ValueError, match="is sent in UTC.*init_command"):
            list(SqlSource(in_berlin, *query))
        for cursor in (None, "at"):
            assert rows_of(SqlSource(advised, *query, cursor=cursor)) == [{"at": moments[2]}]


def test_mysql_cuts_and_replaces_no_text(mysql):
    SqlSink(mysql, "t").write([{"a": "\N{OTTER}" * 500}] * 600)
    engine = sa.create_engine(mysql.update_query_dict({"charset": "utf8"}))
    query = "SELECT group_concat(a SEPARATOR '') AS a FROM t"
    assert rows_of(SqlSource(engine, query)) == [{"a": "\N{OTTER}" * 300_000}]
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT @@character_set_results").scalar() != "utf8mb4"
    engine.dispose()
    with pytest.raises(ValueError, match="charset=utf8mb4"):
        table(mysql.update_query_dict({"charset": "latin1"}))
    with pytest.raises(ValueError, match="max_allowed_packet"):
        list(SqlSource(mysql, "SELECT repeat('x', @@max_allowed_packet + 1) AS a"))


@pytest.mark.parametrize("cursor", [None, "id"])
def test_batches_are_bounded_in_bytes(url, cursor, monkeypatch):
    for module in ("results", "readers.postgres"):
        monkeypatch.setattr(f"etlrelay.connectors.sql.{module}.BATCH_BYTES", 200_000)
    SqlSink(url, "t").write([{"id": n, "a": "x" * 20_000} for n in range(50)])
    sizes = [len(batch) for batch in SqlSource(url, "SELECT * FROM t", cursor=cursor)]
    assert sum(sizes) == 50
    assert 10 <= max(sizes) <= 12


def test_an_engine_is_usable_after_an_early_stop(url):
    engine = sa.create_engine(url)
    SqlSink(engine, "t").write([pa.table({"id": range(30_000)})])
    assert [len(batch) for batch in SqlSource(engine, "SELECT * FROM t") | Take(1)] == [10_000]
    assert rows_of(SqlSource(engine, "SELECT count(*) AS n FROM t")) == [{"n": 30_000}]
    engine.dispose()


def test_a_faulty_query_raises_sqlalchemys_error(url):
    execute(url, "CREATE TABLE t (a INT)")
    with pytest.raises(sa.exc.DBAPIError, match="nowhere"):
        list(SqlSource(url, "SELECT * FROM nowhere"))


def test_an_error_after_some_rows_is_no_end_of_the_result(postgres):
    with pytest.raises(sa.exc.DataError, match="division by zero"):
        list(SqlSource(postgres, "SELECT 1 / (15000 - generate_series(1, 20000))"))


QUERIES = [
    ("sqlite postgresql", r"SELECT 'a\:b' AS a", {"a": r"a\:b"}),
    ("sqlite postgresql mysql", "SELECT /* it's :x */ :n AS a /* it's */", {"a": 1}),
    (
        "sqlite postgresql mysql",
        "SELECT '%(n)s %s ? ::x :n' AS a, :n AS n; -- end;",
        {"a": "%(n)s %s ? ::x :n", "n": 1},
    ),
    ("sqlite postgresql mysql", "SELECT '--' AS a, :n AS n", {"a": "--", "n": 1}),
    ("sqlite postgresql mysql", 'SELECT :n AS "it\'s :b"', {"it's :b": 1}),
    ("sqlite mysql", "SELECT :n AS `it's :b`", {"it's :b": 1}),
    ("sqlite", "SELECT :n AS [it's :b]", {"it's :b": 1}),
    ("mysql", r"SELECT 'it\'s :b' AS a, 1--:n AS n # it's :c", {"a": "it's :b", "n": 2}),
    ("postgresql", "SELECT :d::date AS a", {"a": date(2024, 1, 2)}),
    ("postgresql", r"SELECT :n\:\:text AS a", {"a": "1"}),
    ("postgresql", "SELECT $q$it's $$ :b$q$ AS a, :n AS n", {"a": "it's $$ :b", "n": 1}),
    ("postgresql", r"SELECT E'it\'s :b' AS a /* /* ' */ :c */, :n AS n", {"a": "it's :b", "n": 1}),
    ("postgresql", "SELECT (ARRAY[5, 6])[:1] AS a", {"a": [5]}),
]


def test_a_query_means_what_it_says(url):
    execute(url, "CREATE TABLE t (a INT)")
    for backends, query, row in QUERIES:
        if backend(url) in backends:
            assert rows_of(SqlSource(url, query, {"n": 1, "d": "2024-01-02"})) == [row], query


@pytest.mark.parametrize("form", ["{}?timeout=5", "file:{}?uri=true", "file:{}?uri=true&mode=rwc"])
def test_options_make_no_database_at_a_mistyped_path(tmp_path, form):
    with pytest.raises(FileNotFoundError, match="typo.db"):
        list(SqlSource("sqlite:///" + form.format(tmp_path / "typo.db"), "SELECT 1"))
    assert not os.listdir(tmp_path)
    SqlSink(f"sqlite:///{tmp_path}/a.db", "t").write([{"a": 1}])
    assert table("sqlite:///" + form.format(tmp_path / "a.db")) == [{"a": 1}]
