"""Several sinks, engines and URLs in one run."""

import os
import shutil
import socket
import subprocess
import time
from itertools import permutations

import pytest
import sqlalchemy as sa

from etlrelay import Checkpoint, Derive, SqlSink, SqlSource, Tee, col, source, step
from etlrelay.ext import ResumableSource
from tests.connectors.test_sql_checkpoints import crash_after_decision
from tests.databases import backend, engine_of, execute, stored, table, tables
from tests.helpers import PATIENCE

ROWS = [{"id": n} for n in range(3)]


def to_all(sinks, rows=ROWS):
    chain = source(rows)
    for sink in sinks[:-1]:
        chain = chain | Tee(sink)
    return chain | sinks[-1]


def led_to(url, real):
    """An engine whose URL is `url`, and whose connections are to `real`."""
    maker = engine_of(real)
    arguments, options = maker.dialect.create_connect_args(maker.url)
    return engine_of(url, creator=lambda: maker.dialect.connect(*arguments, **options))


def with_setup(url, statement):
    engine = engine_of(url)

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, _):
        connection.execute(statement).close()
        connection.commit()

    return engine


def respelled(url):
    url = sa.make_url(url)
    if backend(url) == "sqlite":
        return url.set(database=url.database.replace("/a.db", "/./a.db"))
    return url.update_query_dict({"connect_timeout": "9"})


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_two_engines_with_one_url_each_write_their_own(url, other_url, mode):
    doubled = step(lambda row: {"id": row["id"] * 2})
    to_all(
        [SqlSink(engine_of(url), "t", mode), doubled | SqlSink(led_to(url, other_url), "t", mode)]
    ).run()
    assert (table(url), stored(other_url, "id")) == (ROWS, [(0,), (2,), (4,)])


def test_and_each_recovers_its_own_in_any_order(url, other_url, tmp_path):
    negated = step(lambda row: {"id": -row["id"]})
    sinks = [SqlSink(engine_of(url), "t"), negated | SqlSink(led_to(url, other_url), "t")]
    crash_after_decision(to_all(sinks), tmp_path / "state")
    to_all(sinks[::-1]).run(checkpoint=Checkpoint(tmp_path / "state"))
    assert (table(url), stored(other_url, "id")) == (ROWS, [(-2,), (-1,), (0,)])


def test_a_setting_that_a_table_uses_keeps_engines_apart(postgres, tmp_path):
    owner = "owner text DEFAULT current_setting('app.tenant')"
    execute(postgres, *(f"CREATE TABLE {name} (id int, {owner})" for name in "ab"))
    engines = {name: with_setup(postgres, f"SET app.tenant = {name}") for name in "ab"}
    sinks = [SqlSink(engine, name) for name, engine in engines.items()]
    crash_after_decision(to_all(sinks), tmp_path / "state")
    to_all(sinks[::-1]).run(checkpoint=Checkpoint(tmp_path / "state"))
    assert [stored(postgres, "owner", name) for name in "ab"] == [[("a",)] * 3, [("b",)] * 3]
    with pytest.raises(ValueError, match="same URL or engine"):
        to_all([SqlSink(engine, "a") for engine in engines.values()]).run()
    assert len(table(postgres, "a")) == 3


def test_one_table_by_two_spellings(url):
    ways = [url, respelled(url), engine_of(url)]
    to_all([SqlSink(way, "t", "upsert", key="id") for way in ways]).run()
    schema = sa.inspect(engine_of(url)).default_schema_name
    with pytest.raises(ValueError, match="two sinks"):
        to_all([SqlSink(url, "t", "replace"), SqlSink(respelled(url), (schema, "t"))]).run()
    assert table(url) == ROWS


def test_one_table_from_two_default_schemas_is_refused(mysql, other_mysql):
    sinks = [
        SqlSink(way, (mysql.database, "t"), "upsert", key="id") for way in (mysql, other_mysql)
    ]
    with pytest.raises(ValueError, match="same URL or engine"):
        to_all(sinks).run()
    assert tables(mysql) == []


def test_a_sqlite_file_is_written_through_the_stricter_connection(sqlite, tmp_path):
    execute(
        sqlite, "CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE t (id REFERENCES parent)"
    )
    with pytest.raises(sa.exc.IntegrityError):
        to_all([SqlSink(sqlite, "other"), SqlSink(engine_of(sqlite), "t")]).run()
    engines = [with_setup(sqlite, f"ATTACH '{tmp_path}/{name}.db' AS aux") for name in "xy"]
    with pytest.raises(ValueError, match="same URL or engine"):
        to_all([SqlSink(engine, ("aux", f"t{n}")) for n, engine in enumerate(engines)]).run()


def test_a_view_that_would_wait_for_the_run_itself_gives_up(postgres, other_postgres, monkeypatch):
    monkeypatch.setattr("etlrelay.connectors.sql.dialects.postgres.dialect.LONGEST_WAIT", 0.1)
    SqlSink(postgres, "t", key="id").write([{"id": -1}])
    [(schema,)] = stored(postgres, "current_schema()")
    execute(other_postgres, f"CREATE VIEW v AS SELECT * FROM {schema}.t")
    with pytest.raises(sa.exc.OperationalError, match="lock timeout"):
        to_all([SqlSink(postgres, "t"), SqlSink(other_postgres, "v")]).run()
    assert table(postgres) == [{"id": -1}]


def test_parents_load_first_and_are_emptied_last(url):
    execute(
        url,
        "CREATE TABLE a (id INT PRIMARY KEY)",
        "CREATE TABLE b (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES a (id))",
        "CREATE TABLE c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES b (id) ON DELETE CASCADE)",
    )
    engine = engine_of(url)
    for number, order in enumerate(permutations("abc")):
        rows = [{"id": number}]
        to_all([SqlSink(engine, name, "replace") for name in order], rows).run()
        assert [table(url, name) for name in "abc"] == [rows] * 3


def test_sinks_otherwise_load_in_the_pipelines_order(url):
    upsert = SqlSink(url, "t", "upsert", key="id")
    marked = [step(lambda row, by=by: {**row, "by": by}) | upsert for by in "abc"]
    to_all(marked).run()
    assert [row["by"] for row in table(url)] == ["c"] * 3


@pytest.mark.parametrize("is_saved", [False, True])
def test_add_columns_to_the_table_that_the_run_is_reading(url, tmp_path, monkeypatch, is_saved):
    monkeypatch.setattr("etlrelay.connectors.sql.readers.postgres.BATCH_ROWS", 2)
    monkeypatch.setattr("etlrelay.connectors.sql.results.BATCH_ROWS", 2)
    SqlSink(url, "t", key="id").write([{"id": n} for n in range(40)])
    read = SqlSource(url, "SELECT id FROM t", **({"cursor": "id", "lag": 0} if is_saved else {}))
    job = read | Derive(twice=col("id") * 2) | SqlSink(url, "t", "upsert", "id", add_columns=True)
    job.run(checkpoint=Checkpoint(tmp_path / "state" if is_saved else None, rows=15))
    assert stored(url, "twice") == [(n * 2,) for n in range(40)]


class Holding(ResumableSource):
    """Keeps a transaction open on the table `t`."""

    def __init__(self, url):
        self.url = url

    def read_from(self, position):
        with engine_of(self.url).connect() as connection:
            connection.exec_driver_sql("SELECT * FROM t").all()
            yield from (({"id": n, "new": n}, n) for n in range(10**6))


@pytest.mark.parametrize(("database", "wait"), [("postgres", 0.1), ("mysql", 0)])
def test_add_columns_does_not_wait_for_ever_for_a_users_source(
    request, monkeypatch, database, wait
):
    url = request.getfixturevalue(database)
    monkeypatch.setattr(f"etlrelay.connectors.sql.dialects.{database}.dialect.LONGEST_WAIT", wait)
    SqlSink(url, "t").write(ROWS)
    with pytest.raises(sa.exc.OperationalError, match="reading the table"):
        (Holding(url) | SqlSink(url, "t", add_columns=True)).run(
            checkpoint=Checkpoint(None, rows=1)
        )
    assert table(url) == ROWS


@pytest.fixture
def pooled(postgres, tmp_path):
    """`postgres`, through a PgBouncer that gives each transaction any of its connections."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        pytest.skip("install pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    schema = postgres.query["options"].partition("=")[2]
    server = f"host={postgres.host} port={postgres.port or 5432} user={postgres.username}"
    server += f" password={postgres.password}" if postgres.password else ""
    (settings := tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n{postgres.database} = {server} connect_query='SET search_path = {schema}'\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        + ("user = nobody\n" if os.getuid() == 0 else "")
    )
    with subprocess.Popen([program, "-q", settings]) as bouncer:
        try:
            deadline = time.monotonic() + PATIENCE
            while not _is_listening(port):
                assert bouncer.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield postgres.set(host="127.0.0.1", port=port, query={})
        finally:
            bouncer.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_five_sinks_through_pgbouncer(pooled, postgres, tmp_path):
    rows, names = [{"id": n} for n in range(8)], "abcde"
    SqlSink(pooled, "t").write(rows)
    for way in (pooled, engine_of(pooled)):
        to_all([SqlSink(way, name, "replace", key="id") for name in names]).run()
    sinks = [Tee(SqlSink(pooled, name, "upsert", key="id")) for name in names]
    job = SqlSource(pooled, "SELECT * FROM t", cursor="id")
    for sink in sinks:
        job = job | sink
    (job | SqlSink(pooled, "copy")).run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    assert [table(postgres, name) for name in (*names, "copy")] == [rows] * 6
