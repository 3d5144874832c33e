import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest
import sqlalchemy as sa

from etlrelay import (
    Checkpoint,
    Derive,
    FileSource,
    Query,
    Rename,
    SqlSink,
    SqlSource,
    Tee,
    ToBatches,
    source,
)
from tests.databases import backend, engine_of, execute, overlapping, stored, table, tables
from tests.helpers import rows_of

ROWS = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]


@pytest.mark.parametrize(
    ("kind", "value", "shown"),
    [
        ("money", 1.239, "1.239"),
        ("money", "$1.239", "1.239"),
        ("numeric(10,2)[]", [1.239], "1.239"),
        ("numeric(10,2)[]", "{1.239}", "1.239"),
        ("price", 1.239, "1.239"),
        ("prices", [Decimal("1.239")], "1.239"),
        ("prices", "{1.239}", "1.239"),
        ("pair", "(1.239)", "1.239"),
        ("int[]", [[1.5]], "1.5"),
        ("interval day", timedelta(hours=36), "1 days"),
        ("interval day", "36 hours", "36 hours"),
        ("interval", 5, "5"),
        ("timestamp(0)[]", [datetime(2024, 1, 1, microsecond=5)], "2024"),
        ("timetz(0)", "10:00:00.6+00", "10:00:00.6"),
        ("name", "x" * 64, "xxx"),
        ("text", "a\0b", "a.x00b"),
    ],
)
def test_postgres_rounds_nothing(postgres, kind, value, shown):
    execute(
        postgres,
        "CREATE DOMAIN price AS numeric(10,2); CREATE DOMAIN prices AS price[]",
        f"CREATE TYPE pair AS (a price); CREATE TABLE t (a {kind})",
    )
    with pytest.raises(ValueError, match=f"column 'a'.*{shown}"):
        SqlSink(postgres, "t").write([{"a": value}])


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize("kind", ["text", "name"])  # the server is asked whether a name fits
def test_postgres_loads_in_many_copies(postgres, monkeypatch, kind, mode):
    monkeypatch.setattr("etlrelay.formats.writing._GROUP_ROWS", 1)
    execute(postgres, f"CREATE TABLE t (id serial PRIMARY KEY, a {kind}, host inet)")
    load = SqlSink(postgres, "t", mode, key="id" if mode == "upsert" else None)
    rows = [{"id": n, "a": f"a{n}", "host": "::1"} for n in (1, 2, 3)]

    def with_second(**changes):
        return (pa.Table.from_pylist([row]) for row in (rows[0], rows[1] | changes, rows[2]))

    with pytest.raises(sa.exc.DBAPIError, match="row 1 ") as caught:
        load.write(with_second(host="nowhere"))
    assert "column 'a'" not in str(caught.value)
    with pytest.raises(ValueError, match="NUL"):
        load.write(with_second(a="\0"))
    assert rows_of(SqlSource(postgres, "SELECT * FROM t")) == []
    load.write(with_second())
    execute(postgres, "INSERT INTO t DEFAULT VALUES")
    stored = rows_of(SqlSource(postgres, "SELECT * FROM t ORDER BY id"))
    assert stored == [*rows, {"id": 4, "a": None, "host": None}]


def test_sqlite_keeps_a_large_decimal_or_refuses_it(sqlite):
    execute(sqlite, "CREATE TABLE t (a NUMERIC)")
    large = {"a": Decimal(10**17 + 100)}
    with pytest.raises(ValueError, match="column 'a'"):
        SqlSink(sqlite, "t").write([large, {"a": Decimal("0.5")}])
    SqlSink(sqlite, "t").write([large])
    assert table(sqlite) == [large]


def test_an_integer_goes_into_a_float_column(url):
    execute(url, "CREATE TABLE t (a DOUBLE PRECISION)")
    SqlSink(url, "t").write([{"a": 5}])
    assert table(url) == [{"a": 5.0}]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_no_text_bends_the_stream(url, mode):
    texts = [None, "", "\\N", "\\.", "a\n\\.\nb", "\r\n", "\t", '"', "\\", "%s", "'", "x" * 70_000]
    rows = [{"id": n, "v": text} for n, text in enumerate(texts)]
    SqlSink(url, "t", mode, key="id").write(rows)
    assert table(url) == rows
    assert [row["v"] for row in rows_of(SqlSource(url, "SELECT v FROM t ORDER BY id"))] == texts


def test_mysql_keeps_what_it_would_round(mysql):
    moment = datetime(2024, 1, 1, 23, 59, 59, 600_000)
    row = {"price": Decimal("19.99"), "at": moment, "utc": moment.replace(tzinfo=UTC)}
    rows = [{"k": key, **row, "clock": moment.time()} for key in ("A", "a", "a ")]
    for _ in range(2):
        SqlSink(mysql, "t", "upsert", key="k").write(rows)
    assert table(mysql) == table(mysql, "(SELECT * FROM t) inner_query") == rows


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("DECIMAL(10)", Decimal("19.99")),
        ("DATETIME", datetime(2024, 1, 1, 23, 59, 59, 600_000)),
        ("DATETIME", datetime(2024, 1, 1, tzinfo=UTC)),
        ("TIME", "23:59:59.6"),
        ("FLOAT", 16777217),
        ("TEXT", "x" * 70_000),
        ("TINYINT", 300),
        ("ENUM('a')", "A"),
        ("YEAR", 24),
    ],
    ids=lambda value: str(value)[:12],
)
def test_mysql_rounds_nothing_even_in_a_lax_session(mysql, kind, value):
    execute(mysql, f"CREATE TABLE t (a {kind})")
    lax = mysql.update_query_dict({"init_command": "SET sql_mode = ''"})
    with pytest.raises((ValueError, sa.exc.DataError), match="column 'a'"):
        SqlSink(lax, "t").write([{"a": value}])


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_mysql_timestamp_keeps_its_instant_and_defaults_keep_their_zone(mysql, mode):
    columns = "a TIMESTAMP NULL, b TIMESTAMP NULL, hour INT DEFAULT HOUR(FROM_UNIXTIME(0))"
    execute(mysql, f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    east = mysql.update_query_string("init_command=SET time_zone='%2B02:00'")
    sink, moment = SqlSink(east, "t", mode, key="id"), datetime.fromtimestamp(10**9, UTC)
    sink.write([{"id": 1, "a": moment}])
    sink.write([{"id": 2, "a": "2001-09-09T06:46:40+05:00"}])
    sink.write([{"id": 3, "a": datetime(2001, 9, 9, 3, 46, 40)}])
    with pytest.raises(ValueError, match="give both a zone"):
        sink.write([{"id": 4, "a": moment, "b": datetime(2024, 1, 1)}])
    assert stored(mysql, "UNIX_TIMESTAMP(a), hour") == [(10**9, 2)] * 3


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_mysql_does_not_make_the_current_time_of_a_null(mysql, mode):
    execute(
        mysql, "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NOT NULL DEFAULT '2020-02-02')"
    )
    sink, known = SqlSink(mysql, "t", mode, key="id"), {"id": 1, "at": datetime(2024, 1, 1)}
    for rows in ([known, {"id": 2, "at": None}], [{"id": 2, "at": None}]):
        with pytest.raises(ValueError, match="'at' has a null"):
            sink.write(rows)
    sink.write([known, {"id": 2}])
    assert stored(mysql, "YEAR(at)") == [(2024,), (2020,)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_an_emoji_gets_through_mysqls_utf8(mysql, mode):
    engine = sa.create_engine(mysql.update_query_dict({"charset": "utf8"}), poolclass=sa.StaticPool)
    SqlSink(engine, "t", mode, key="id").write([{"id": 1, "v": "é😀"}])
    assert stored(mysql, "v") == [("é😀",)]
    assert stored(engine, "@@character_set_client")[0][0] in ("utf8", "utf8mb3")
    engine.dispose()


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_copy_keeps_floats_and_the_hour_that_comes_twice(in_berlin, mode):
    execute(
        in_berlin,
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, f FLOAT)",
        "CREATE TABLE copy LIKE t",
        "SET time_zone = '+00:00'",
        "INSERT INTO t VALUES (1, '2024-10-27 00:30', 1000001), (2, '2024-10-27 01:30', 0.1)",
    )
    (SqlSource(in_berlin, "SELECT * FROM t") | SqlSink(in_berlin, "copy", mode, key="id")).run()
    exact = "UNIX_TIMESTAMP(at), CAST(f AS DOUBLE)"
    assert stored(in_berlin, exact, "copy") == stored(in_berlin, exact)


def test_mysql_refuses_a_table_that_cannot_roll_back(mysql):
    execute(mysql, "CREATE TABLE t (id INT, v TEXT) ENGINE=MyISAM")
    with pytest.raises(ValueError, match="ENGINE=InnoDB"):
        SqlSink(mysql, "t", "replace").write(ROWS)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_rejected_value_is_located(url, mode):
    kind = {"sqlite": "TEXT NOT NULL", "postgresql": "inet", "mysql": "TEXT CHARACTER SET latin1"}
    execute(url, f"CREATE TABLE t (id INT PRIMARY KEY, note TEXT, host {kind[backend(url)]})")
    hosts = ["10.0.0.1"] * 12_345 + [None if backend(url) == "sqlite" else "😀", "10.0.0.1"]
    rows = pa.table({"id": range(len(hosts)), "note": ["a\nb" * 30] * len(hosts), "host": hosts})
    with pytest.raises(sa.exc.DBAPIError, match="row 12,345 ") as caught:
        SqlSink(url, "t", mode, key="id").write([rows])
    assert "host" in str(caught.value.orig)


def test_a_repeated_value_names_its_column(url):
    execute(url, "CREATE TABLE t (id INT, email VARCHAR(9), CONSTRAINT one UNIQUE (email))")
    with pytest.raises(sa.exc.IntegrityError) as caught:
        SqlSink(url, "t").write([{"id": n, "email": "a"} for n in (1, 2)])
    assert "email" in str(caught.value).partition("[SQL")[0]


TRIGGERS = {
    "sqlite": "CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; END",
    "mysql": "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a = 1",
    "postgresql": "CREATE TRIGGER g BEFORE UPDATE ON t "
    "FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
}
PLAIN = "CREATE TABLE t (id INT)"
NOT_BARE = {
    "sqlite": [["CREATE TABLE t (id TEXT COLLATE NOCASE)"], ["CREATE TABLE t (id INT) STRICT"]],
    "mysql": [["CREATE TABLE t (id INT) PARTITION BY HASH (id)"], [f"{PLAIN} COMMENT 'ours'"]],
    "postgresql": [
        [PLAIN, "GRANT SELECT ON t TO PUBLIC"],
        [PLAIN, "GRANT SELECT (id) ON t TO PUBLIC"],
        [PLAIN, "ALTER TABLE t ENABLE ROW LEVEL SECURITY"],
        [PLAIN, "COMMENT ON COLUMN t.id IS 'ours'"],
        [
            f"{PLAIN} PARTITION BY HASH (id)",
            "CREATE TABLE p PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        ],
    ],
}


def test_replace_keeps_what_a_new_table_would_lack(url):
    constraints = ["NOT NULL", "DEFAULT 1", "UNIQUE", "CHECK (id > 0)"]
    common = [[f"CREATE TABLE t (id INT {each})"] for each in constraints]
    for statements in [*common, [PLAIN, TRIGGERS[backend(url)]], *NOT_BARE[backend(url)]]:
        execute(url, "DROP TABLE IF EXISTS t", *statements)
        with pytest.raises(ValueError, match="no column 'v'.*add_columns=True"):
            SqlSink(url, "t", "replace").write(ROWS)
    execute(url, "DROP TABLE t", *common[0])
    SqlSink(url, "t", "replace", add_columns=True).write(ROWS)
    assert table(url) == ROWS
    with pytest.raises(sa.exc.IntegrityError):
        SqlSink(url, "t").write([{"id": None}])


def test_replace_remakes_a_table_of_its_own_or_leaves_it(url):
    first = [{"id": 1, "doc": {"a": 1}, "at": datetime(2024, 1, 1, tzinfo=UTC), "s": "x"}]
    sink = SqlSink(url, "t", "replace", key="id")
    sink.write(first)
    before = table(url)
    with pytest.raises(sa.exc.IntegrityError):
        sink.write(ROWS + ROWS)
    assert (tables(url), table(url)) == (["t"], before)
    sink.write(ROWS)
    assert (tables(url), table(url)) == (["t"], ROWS)


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_replace_never_reaches_a_child_table(url, action):
    engine = engine_of(url)
    SqlSink(engine, "t", key="id").write(ROWS)
    execute(
        url,
        f"CREATE TABLE child (id BIGINT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE {action})",
    )
    SqlSink(engine, "t", "replace").write(ROWS)  # it is empty, so nothing is lost
    SqlSink(engine, "child").write([{"id": 1}])
    with pytest.raises(ValueError, match="'child'.*upsert"):
        SqlSink(engine, "t", "replace").write(ROWS)
    assert table(url, "child") == [{"id": 1}]


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("level", [None, "SERIALIZABLE"])
def test_overlapping_replaces_leave_one_set_of_rows(url, level, exists):
    sink = SqlSink(engine_of(url, isolation_level=level), "t", "replace")
    if exists:
        sink.write([{"id": 0, "v": "old"}])
    overlapping(url, sink, [{"id": 9, "v": "first"}], ROWS)
    assert table(url) == ROWS


def test_overlapping_upserts_may_bring_the_same_new_key(url):
    sink = SqlSink(url, "t", "upsert", key="id")
    sink.write(ROWS[:1])
    overlapping(url, sink, [{"id": 1, "v": "first"}, {"id": 2, "v": "first"}], ROWS)
    assert table(url) == ROWS


def test_an_upsert_meets_a_key_that_is_being_inserted(postgres):
    sink = SqlSink(postgres, "t", "upsert", key="id")
    sink.write(ROWS[:1])
    overlapping(postgres, SqlSink(postgres, "t"), [{"id": 2, "v": "first"}], ROWS, sink)
    assert table(postgres) == ROWS


def test_an_unchanged_row_is_written_only_for_a_trigger(postgres):
    execute(postgres, "CREATE TABLE t (id int PRIMARY KEY, n numeric, doc json)")

    def version_after(n):
        SqlSink(postgres, "t", "upsert", key="id").write([{"id": 1, "n": n, "doc": None}])
        return rows_of(SqlSource(postgres, "SELECT xmin FROM t"))

    assert version_after("1.0") == version_after("1.0") != version_after("1.00")
    execute(postgres, TRIGGERS["postgresql"].replace("UPDATE", "DELETE"))
    assert version_after("1.00") != version_after("1.00")


@pytest.mark.parametrize("as_option", [True, False])
def test_the_engines_isolation_level_is_kept(postgres, as_option):
    level = {"isolation_level": "REPEATABLE READ"}
    engine = (
        engine_of(postgres).execution_options(**level)
        if as_option
        else engine_of(postgres, **level)
    )
    setting = "current_setting('transaction_isolation')"
    execute(postgres, f"CREATE TABLE t (id int, level text DEFAULT {setting})")
    (SqlSource(engine, f"SELECT length({setting}) AS id") | SqlSink(engine, "t", "replace")).run()
    assert table(postgres) == [{"id": len("repeatable read"), "level": "repeatable read"}]


def test_an_upsert_of_some_columns(url):
    execute(url, "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, must TEXT NOT NULL)")
    SqlSink(url, "t").write([{**row, "must": "m"} for row in ROWS])
    sink = SqlSink(url, "t", "upsert", key="id")
    sink.write([{"id": 2, "v": "x"}, {"id": 2, "v": "y"}])
    sink.write([{"id": 1}])
    with pytest.raises(sa.exc.DBAPIError, match="must"):
        sink.write([{"id": 1, "v": "z"}, {"id": 3, "v": "new"}])
    assert [tuple(row.values()) for row in table(url)] == [(1, "a", "m"), (2, "y", "m")]


def test_an_upsert_matches_on_its_key_alone(url):
    execute(
        url, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9) UNIQUE)", "CREATE TABLE u (id INT)"
    )
    sink = SqlSink(url, "t", "upsert", key="id")
    sink.write(ROWS)
    with pytest.raises(sa.exc.IntegrityError):
        sink.write([{"id": 3, "v": "a"}])
    assert table(url) == ROWS
    with pytest.raises((ValueError, sa.exc.DBAPIError), match="(?i)unique"):
        SqlSink(url, "u", "upsert", key="id").write([{"id": 1}])


@pytest.mark.parametrize("other_column", ["", "other INT"])
@pytest.mark.parametrize("scale", [int, Decimal, lambda n: datetime(2024, 1, 1, 0, 0, 0, n, UTC)])
def test_newer_keeps_the_newest_row(url, scale, other_column):
    sink = SqlSink(url, "t", "upsert", key=["a", "b"], newer="at")

    def write(*rows):
        sink.write([{"a": a, "b": "k", "at": at and scale(at), "v": v} for a, at, v in rows])
        return "".join(row["v"] for row in table(url))

    assert (
        write((1, 10, "a"), (1, 9, "x"), (1, None, "x"), (2, 9, "x"), (2, 9, "b"), (3, None, "c"))
        == "abc"
    )
    if other_column:
        execute(url, f"ALTER TABLE t ADD {other_column}")
    assert write((1, 9, "x"), (2, None, "x"), (3, None, "C"), (4, 10, "d"), (4, 9, "x")) == "abCd"
    assert write((1, 10, "A"), (2, 11, "B"), (2, 10, "x"), (3, 1, "3")) == "AB3d"


def test_newer_is_checked(postgres):
    for options in ({"newer": "v"}, {"mode": "upsert", "key": "id", "newer": "id"}):
        with pytest.raises(ValueError, match="newer="):
            SqlSink(postgres, "t", **options)
    SqlSink(postgres, "t", key="id").write(ROWS)
    for newer, message in [("vv", "no column 'vv'"), ("v", "text in the table")]:
        with pytest.raises(ValueError, match=message):
            SqlSink(postgres, "t", "upsert", key="id", newer=newer).write([{"id": 1, "v": 5}])


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_add_columns_is_undone_with_the_rest(url, mode):
    SqlSink(url, "t", key="id").write(ROWS[:1])
    SqlSink(url, "full", key="id").write(ROWS)
    sink, rows = SqlSink(url, "t", mode, key="id", add_columns=True), [{"id": 2, "n%": 1.5}]
    failing = SqlSink(url, "full", add_columns=True)
    with pytest.raises(sa.exc.IntegrityError):
        (source(rows) | Tee(sink) | Tee(SqlSink(url, "new")) | failing).run()
    assert (sorted(tables(url)), table(url)) == (["full", "t"], ROWS[:1])
    sink.write(rows)
    assert table(url) == [{**ROWS[0], "n%": None}, {**rows[0], "v": None}]


@pytest.mark.parametrize("mode", ["append", "replace", "upsert"])
@pytest.mark.parametrize(
    "kind", ["serial", "int GENERATED BY DEFAULT AS IDENTITY", "int GENERATED ALWAYS AS IDENTITY"]
)
def test_a_sequence_moves_past_explicit_ids(postgres, kind, mode):
    execute(postgres, f"CREATE TABLE t (id {kind} PRIMARY KEY, v text)")
    SqlSink(postgres, "t", mode, key="id").write([{"id": 1, "v": "a"}])
    SqlSink(postgres, "t").write([{"v": "b"}, {"v": "c"}])
    SqlSink(postgres, "t", "upsert", key="id").write([{"id": 1, "v": "A"}])  # and never back
    SqlSink(postgres, "t").write([{"v": "d"}])
    assert [tuple(row.values()) for row in table(postgres)] == list(enumerate("Abcd", 1))


def test_mysql_keeps_an_id_of_zero(mysql):
    execute(mysql, "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)")
    SqlSink(mysql, "t").write([{"id": 0}, {"id": 5}, {"id": None}])
    assert [row["id"] for row in table(mysql)] == [0, 5, 6]


def test_views_and_rules_are_written_as_an_insert_would(postgres):
    execute(
        postgres,
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE VIEW w AS SELECT * FROM t",
        "CREATE TABLE r (LIKE t)",
        "CREATE RULE x AS ON INSERT TO r DO INSTEAD INSERT INTO t VALUES (NEW.*)",
    )
    SqlSink(postgres, "w").write([{"id": 1, "v": "old"}])
    SqlSink(postgres, "r").write(ROWS[1:])
    SqlSink(postgres, "w", "upsert", key="id").write(ROWS[:1])
    assert table(postgres) == ROWS


def test_a_dotted_name_is_refused_if_it_starts_with_a_schema(url):
    schema = sa.inspect(engine_of(url)).default_schema_name
    dotted, advice = SqlSink(url, f"{schema}.t"), rf"\('{schema}', 't'\).*'{schema}.t'\)"
    with pytest.raises(ValueError, match=advice):
        dotted.write(ROWS)
    SqlSink(url, (schema, f"{schema}.t")).write(ROWS)
    dotted.write(ROWS)  # it has only one reading now
    SqlSink(url, (schema, "t")).write(ROWS)
    with pytest.raises(ValueError, match=advice):
        dotted.write(ROWS)
    SqlSink(url, "v1.2").write(ROWS)
    assert (set(tables(url)), table(url)) == ({"t", f"{schema}.t", "v1.2"}, ROWS)


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_a_table_that_inherits_is_left_alone(postgres, mode):
    execute(
        postgres, "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE heir () INHERITS (t)"
    )
    SqlSink(postgres, "heir").write([{"id": n, "v": "own"} for n in (1, 3)])
    for rows in (ROWS, [*ROWS, {"id": 3}]):
        SqlSink(postgres, "t", mode, key="id").write(rows)
    assert stored(postgres, "v", "heir") == [("own",)] * 2
    assert stored(postgres, "v", "ONLY t") == [("a",), ("b",), (None,)]


def test_replace_empties_partitions_and_refuses_heirs_that_a_rule_fills(postgres):
    execute(
        postgres,
        "CREATE TABLE t (id int, v text) PARTITION BY LIST (id)",
        "CREATE TABLE part PARTITION OF t DEFAULT",
        "CREATE TABLE old (LIKE t); CREATE TABLE heir () INHERITS (old)",
        "CREATE RULE x AS ON INSERT TO old DO INSTEAD INSERT INTO heir VALUES (NEW.*)",
    )
    for _ in range(2):
        SqlSink(postgres, "t", "replace").write(ROWS)
    assert table(postgres) == ROWS
    with pytest.raises(ValueError, match="inherit"):
        SqlSink(postgres, "old", "replace").write(ROWS)


CONTACTS = "CREATE TABLE t (id INT PRIMARY KEY, name TEXT, mail VARCHAR(9) DEFAULT 'none', v INT)"


@pytest.mark.parametrize("as_item", [dict, lambda row: pa.Table.from_pylist([row])])
def test_an_absent_key_keeps_the_stored_value_or_gets_the_default(url, as_item):
    execute(url, CONTACTS)
    first = [{"id": 1, "name": "a", "mail": "a@"}, {"id": 2, "name": "b"}, {"id": 3, "mail": None}]
    SqlSink(url, "t").write(map(as_item, first))
    assert stored(url, "name, mail") == [("a", "a@"), ("b", "none"), (None, None)]
    changes = [{"id": 1, "name": "A"}, {"id": 2, "mail": "B@"}, {"id": 4, "name": "d"}, {"id": 1}]
    changes += [{"id": 3, "name": "c"}, {"id": 3, "mail": "c@"}, {"id": 3, "name": None}]
    SqlSink(url, "t", "upsert", key="id").write(map(as_item, changes))
    assert stored(url, "name, mail") == [("A", "a@"), ("b", "B@"), (None, "c@"), ("d", "none")]


@pytest.mark.parametrize("newer", [None, "v"])
def test_rows_with_any_keys_are_upserted_as_if_one_by_one(url, monkeypatch, newer):
    monkeypatch.setattr("etlrelay.formats.writing._GROUP_ROWS", 1)
    monkeypatch.setattr("etlrelay.tables.values.widening._ROWS_PER_TABLE", 17)
    execute(url, CONTACTS)
    random, rows, expected = Random(7), [], {}
    for length in [1, 2, 30, 1, 1, 45, 3, 1, 25, 1, 1, 2]:
        names = random.sample(["name", "mail", "v"], random.randint(1, 3))
        for _ in range(length):
            values = {
                "name": random.choice([None, "x"]),
                "mail": str(len(rows)),
                "v": random.randrange(9),
            }
            rows.append({"id": random.randrange(40), **{name: values[name] for name in names}})
    for row in rows:
        old = expected.setdefault(row["id"], {"id": 0, "name": None, "mail": "none", "v": None})
        if not newer or old["v"] is None or row.get("v", -1) >= old["v"]:
            old.update(row)
    SqlSink(url, "t", "upsert", key="id", newer=newer).write(rows)
    assert table(url) == [expected[key] for key in sorted(expected)]


def test_rows_with_absent_keys_still_need_a_unique_key(url):
    execute(url, "CREATE TABLE t (id INT, a INT, b INT)")
    with pytest.raises((ValueError, sa.exc.DBAPIError), match="(?i)unique"):
        SqlSink(url, "t", "upsert", key="id").write([{"id": 1, "a": 1}, {"id": 2, "b": 1}])


@pytest.mark.parametrize("is_added", [False, True])
def test_a_column_of_nulls_takes_the_type_of_its_first_values(url, is_added):
    if is_added:
        execute(url, "CREATE TABLE t (id INT)")
    rows = [{"id": n, "n%": v, "s": v and "x"} for n, v in enumerate([None, None, 10, 9])]
    job = source(rows) | SqlSink(url, "t", add_columns=is_added)
    job.run(checkpoint=Checkpoint(None, rows=2))
    assert table(url) == rows


@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_a_column_gets_no_type_from_a_failed_run_or_once_it_has_text(request, database):
    sink = SqlSink(url := request.getfixturevalue(database), "t", key="id")
    sink.write([{"id": 1, "v": None}])
    with pytest.raises(sa.exc.IntegrityError):
        sink.write([{"id": 1, "v": 5}])
    sink.write([{"id": 2, "v": "007"}])
    sink.write([{"id": 3, "v": 5}])
    assert stored(url, "v") == [(None,), ("007",), ("5",)]


@pytest.mark.parametrize(("term", "total"), [(5, 10), (2**62, str(2**63))])
def test_a_sum_of_integers_is_an_integer_in_sqlite_where_it_fits(sqlite, term, total):
    sums = Query("SELECT 1 AS id, sum(v) AS total FROM input")
    (source([pa.table({"v": [term, term]})]) | sums | SqlSink(sqlite, "t")).run()
    assert stored(sqlite, "total") == [(total,)]


def test_a_blank_file_does_not_empty_a_table(url, tmp_path):
    (path := tmp_path / "export.csv").touch()
    job = FileSource(path) | SqlSink(url, "t", "replace")
    job.run()
    SqlSink(url, "t").write(ROWS)
    with pytest.raises(ValueError, match="header line"):
        job.run()
    assert table(url) == ROWS
    path.write_text("id,v\n")
    job.run()
    assert table(url) == []


def test_the_general_path(monkeypatch, postgres):
    monkeypatch.setattr("etlrelay.connectors.sql.database._DIALECTS", {})
    rows = [{"id": 1, "price": Decimal("1.5"), "at": datetime(2024, 1, 1, tzinfo=UTC)}]
    SqlSink(postgres, "t").write(ROWS)
    SqlSink(postgres, "t", "replace").write(rows)
    SqlSink(postgres, "t", add_columns=True).write(ROWS[1:])
    assert table(postgres) == [{**rows[0], "v": None}, {"price": None, "at": None, **ROWS[1]}]
    with pytest.raises(ValueError, match="column 'id'"):
        SqlSink(postgres, "t").write([{"id": 1.5}])
    with pytest.raises(ValueError, match="only nulls so far"):
        (source([{"v": None}]) | SqlSink(postgres, "u")).run(checkpoint=Checkpoint(None, rows=1))


@pytest.mark.parametrize("value", [[float("nan")], {"x": [float("inf")]}])
def test_a_nested_number_that_json_lacks_is_refused(url, value):
    with pytest.raises(ValueError, match="column 'v' holds (NaN|Infinity), which is not valid"):
        SqlSink(url, "t").write([{"v": value}])
    assert "t" not in tables(url)
    (
        source([{"v": value}])
        | ToBatches(1)
        | Derive(v=lambda v: json.dumps(v))
        | SqlSink(url, "t")
    ).run()
    assert table(url) == [{"v": json.dumps(value)}]


def test_a_column_with_no_name_is_refused(sqlite):
    with pytest.raises(ValueError, match="no name.*Rename"):
        SqlSink(sqlite, "t").write([{"": 1}])
    (source([pa.table({"": [1]})]) | Rename({"": "name"}) | SqlSink(sqlite, "t")).run()
    assert table(sqlite) == [{"name": 1}]
