import os
import traceback
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import Batch, Derive, SqlSink, SqlSource, Take, Tee, col, rows, source
from tests.databases import backend, execute, table, tables
from tests.helpers import Boom, Tracked, rows_of

ROWS = [{"id": 1, "v": "a"}, {"id": 2, "v": None}]


def test_append_replace_and_upsert(url):
    SqlSink(url, "t").write(ROWS)
    SqlSink(url, "t").write([{"v": "c", "id": 3}])
    assert table(url) == [*ROWS, {"id": 3, "v": "c"}]
    SqlSink(url, "t", "replace").write(ROWS[:1])
    assert table(url) == ROWS[:1]
    SqlSink(url, "t", "replace").write([{"other": 1}])
    assert table(url) == [{"other": 1}]
    SqlSink(url, "t", "replace").write([])
    [empty] = SqlSource(url, "SELECT * FROM t")
    assert (len(empty), empty.schema.names) == (0, ["other"])

    upsert = SqlSink(url, "u", "upsert", key="id")
    upsert.write(ROWS)
    upsert.write([{"id": 2, "v": "x"}, {"id": 2, "v": "y"}, {"id": 3, "v": "z"}])
    assert [row["v"] for row in table(url, "u")] == ["a", "y", "z"]
    with pytest.raises(ValueError, match="key 'id' is null"):
        upsert.write([{"id": None, "v": "x"}])


def test_names_and_values_stay_text(url):
    name, row = 'x"; DROP TABLE t; --', {'a "b" %s :c': "'); DROP TABLE t; --", "Select": "%(x)s"}
    SqlSink(url, name, "upsert", key="Select").write([row])
    assert rows_of(SqlSource(url, sa.select(sa.text("*")).select_from(sa.table(name)))) == [row]
    text = "CHAR" if backend(url) == "mysql" else "TEXT"
    assert rows_of(SqlSource(url, f"SELECT CAST(:v AS {text}) AS v", {"v": "O'Brien"})) == [
        {"v": "O'Brien"}
    ]


def test_widening_gives_one_table(url):
    chunks = [{"a": 1, "b": None}, {"a": 2.5, "b": "x", "z": 9}]
    SqlSink(url, "t").write(Batch.from_rows([row]) for row in chunks)
    assert table(url) == [{"z": None, **row} for row in chunks]


@pytest.mark.parametrize("autocommit", [False, True])
def test_all_sinks_of_a_run_commit_together_or_not_at_all(url, autocommit):
    options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
    engine = sa.create_engine(url, poolclass=sa.NullPool, **options)
    SqlSink(engine, "t", key="id").write(ROWS)
    both = Tee(SqlSink(engine, "side")) | SqlSink(url, "t")
    with pytest.raises(Boom):
        (Tracked([{"id": 3}], Boom()) | both).run()
    with pytest.raises(sa.exc.IntegrityError):
        (source([{"id": 3}, {"id": 1}]) | both).run()
    with pytest.raises(sa.exc.IntegrityError):
        SqlSink(engine, "t", "replace").write([{"id": 3}, {"id": 3}])
    assert (tables(url), table(url)) == (["t"], ROWS)
    (source([{"id": 3}]) | both).run()
    assert (len(table(url)), table(url, "side")) == (3, [{"id": 3}])


def test_one_table_is_read_and_written_in_one_pipeline(url):
    SqlSink(url, "t").write([pa.table({"id": range(25_000)})])
    src = SqlSource(url, "SELECT * FROM t")
    (src | Take(2) | Derive(id=col("id") + 25_000) | SqlSink(url, "t")).run()
    assert [row["id"] for row in table(url)] == list(range(45_000))


def test_the_cursor_is_on_the_server(postgres):
    query = "SELECT 1 / (50000 - generate_series(1, 99999)) AS fails_late"
    assert [len(batch) for batch in SqlSource(postgres, query) | Take(1)] == [10_000]


RICH = {
    "big": 2**64 - 1,
    "money": Decimal("0.12345678901234567890"),
    "at": datetime(2024, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
    "day": date(2024, 1, 2),
    "nested": {"k": [1]},
    "flag": True,
    "raw": b"\0\xff",
    "ratio": 0.1,
}


def test_types_on_postgres(postgres):
    SqlSink(postgres, "t").write([RICH])
    SqlSink(postgres, "t").write([RICH])
    assert table(postgres) == [RICH, RICH]


def test_sqlite_keeps_as_text_what_it_would_round(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    SqlSink(url, "t").write([RICH])
    texts = {"big": str(2**64 - 1), "money": "0.1234567890123456789", "day": "2024-01-02"}
    assert table(url) == [
        {**RICH, **texts, "at": "2024-01-02 03:04:05.000006+00:00", "nested": '{"k":[1]}'}
    ]
    with pytest.raises(ValueError, match="NaN"):
        SqlSink(url, "t").write([{"ratio": float("nan")}])


@pytest.mark.parametrize(
    ("kind", "value"),
    [("INTEGER", 2.5), ("INTEGER", "007"), ("NUMERIC(30, 2)", Decimal("0.12345678901234567891"))],
)
def test_an_existing_column_never_rounds(url, kind, value):
    execute(url, f"CREATE TABLE t (a {kind})")
    with pytest.raises(ValueError, match="column 'a'"):
        SqlSink(url, "t").write([{"a": value}])
    with pytest.raises(ValueError, match="no column 'aa'. Did you mean 'a'"):
        SqlSink(url, "t").write([{"aa": 1}])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("DATE", datetime(2024, 1, 1, 12)),
        ("TIMESTAMP", datetime(2024, 1, 1, tzinfo=UTC)),
        ("TIMESTAMP(0)", datetime(2024, 1, 1, microsecond=5)),
        ("REAL", 0.123456789012),
        ("VARCHAR(2)", "ab "),
    ],
)
def test_postgres_never_truncates(postgres, kind, value):
    execute(postgres, f"CREATE TABLE t (a {kind})")
    with pytest.raises(ValueError, match="column 'a'"):
        SqlSink(postgres, "t").write([{"a": value}])


def test_a_query_that_would_lose_a_value():
    with pytest.raises(ValueError, match="two columns named 'a'"):
        list(SqlSource("sqlite://", "SELECT 1 AS a, 2 AS a"))
    with pytest.raises(ValueError, match="column 'a'.*CAST"):
        list(SqlSource("sqlite://", "SELECT 1 AS a UNION ALL SELECT 'x'"))


@pytest.mark.parametrize("form", ["postgresql+psycopg://me:{0}@/none?password={0}&host={1}", "{0}"])
def test_passwords_never_show(form, tmp_path):
    secret = "hunter" + "2"
    address = form.format(secret, tmp_path)
    for use in (
        lambda: list(SqlSource(address, "SELECT 1")),
        lambda: SqlSink(address, "t").write([]),
    ):
        with pytest.raises((ValueError, sa.exc.OperationalError)) as caught:
            use()
        assert secret not in "".join(traceback.format_exception(caught.value))


def test_replace_never_drops_what_it_could_not_make_again(url):
    def nothing(row):
        yield from ()

    execute(url, "CREATE TABLE t (z INTEGER PRIMARY KEY)")
    with pytest.raises(ValueError, match="no column 'id'"):
        SqlSink(url, "t", "replace").write(ROWS)
    (source([Batch.from_rows(ROWS)]) | rows(nothing) | SqlSink(url, "t", "replace")).run()
    assert [batch.schema.names for batch in SqlSource(url, "SELECT * FROM t")] == [["z"]]


def test_a_colon_in_a_string_is_text(url):
    execute(url, "CREATE TABLE t (n INTEGER)")
    query = """SELECT '{"a":1}' AS a -- it's\n WHERE 1 = :n"""
    assert rows_of(SqlSource(url, query, {"n": 1})) == [{"a": '{"a":1}'}]


def test_sqlites_loose_types_change_nothing(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    sink = SqlSink(url, "t", "upsert", key="k")
    sink.write([{"k": Decimal("1.5"), "v": None}])
    sink.write([{"k": Decimal("1.5"), "v": 5}, {"k": Decimal("1.25"), "v": 6}])
    assert table(url) == [{"k": "1.25", "v": 6}, {"k": "1.5", "v": 5}]
    execute(url, "CREATE TABLE u (a UUID)")
    SqlSink(url, "u").write([{"a": "0-a"}])
    for row in ({"a": "0102"}, {"a": "x", "A": "y"}):
        with pytest.raises(ValueError, match="'0102'|case"):
            SqlSink(url, "u").write([row])


@pytest.mark.parametrize("modes", [("replace", "append"), ("append", "replace"), ("replace",) * 2])
def test_two_sinks_may_share_a_table_unless_one_replaces_it(url, modes):
    (source(ROWS) | Tee(SqlSink(url, "t")) | SqlSink(url, "t")).run()
    side, main = (SqlSink(url, "t", mode) for mode in modes)
    with pytest.raises(ValueError, match="two sinks"):
        (source(ROWS) | Tee(side) | main).run()
    assert [row["id"] for row in table(url)] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "value",
    [datetime(2024, 1, 1, 5), datetime(2024, 1, 1, 5, tzinfo=UTC), date(2024, 1, 1), UUID(int=7)],
)
def test_a_parameter_matches_the_value_that_the_sink_wrote(url, value):
    SqlSink(url, "t").write([{"id": 1, "v": value}])
    assert rows_of(SqlSource(url, "SELECT id FROM t WHERE v = :v", {"v": value})) == [{"id": 1}]
    assert rows_of(SqlSource(url, "SELECT id FROM t WHERE v > :v", {"v": value})) == []


def test_reading_makes_no_database_at_a_mistyped_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo.db"):
        list(SqlSource(f"sqlite:///{tmp_path}/typo.db", "SELECT * FROM t"))
    assert not os.listdir(tmp_path)


def test_parameters_go_by_name():
    with pytest.raises(TypeError, match=":name"):
        SqlSource("sqlite://", "SELECT ?", (1,))
