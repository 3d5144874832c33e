"""Looking at SQL databases from tests."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from etlrelay import SqlSource, Tee, source
from tests.helpers import PATIENCE, rows_of


def engine_of(url, **options):
    """On SQLite, one that enforces foreign keys as the others do."""
    engine = sa.create_engine(url, poolclass=sa.NullPool, **options)
    if engine.name == "sqlite":
        sa.event.listen(engine, "connect", lambda c, _: c.execute("PRAGMA foreign_keys = ON"))
    return engine


def backend(url):
    return sa.make_url(url).get_backend_name().replace("mariadb", "mysql")


def in_zone(mysql, zone):
    return mysql.update_query_dict({"init_command": f"SET time_zone = '{zone}'"})


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def table(url, name="t", **options):
    return rows_of(SqlSource(url, f"SELECT * FROM {name} ORDER BY 1", **options))


def stored(url, columns, name="t"):
    """As the driver alone gives them, in the order of `id`."""
    engine = url if isinstance(url, sa.Engine) else engine_of(url)
    with engine.connect() as connection:
        return connection.exec_driver_sql(f"SELECT {columns} FROM {name} ORDER BY id").all()


def tables(url):
    return sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names()


WAITING = {
    "postgresql": "SELECT 1 FROM pg_locks WHERE NOT granted",
    "mysql": "SELECT 1 FROM information_schema.processlist "
    "WHERE db = DATABASE() AND id <> CONNECTION_ID() "
    "AND (state = 'User lock' OR info LIKE '%WHERE _etlrelay_commits%')",
    "sqlite": "SELECT 1",  # it cannot tell
}


def wait_until_blocked(url, future):
    while not future.done() and not rows_of(SqlSource(url, WAITING[backend(url)])):
        time.sleep(0.01)


def overlapping(url, sink, first, second, second_sink=None):
    """Write `second` while a run that writes `first` has loaded its rows, and not committed."""
    loaded, released = threading.Event(), threading.Event()

    class Pause:
        def write(self, items):
            list(items)  # a plain side sink's input ends once the other sinks have prepared
            loaded.set()
            assert released.wait(PATIENCE)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit((source(first) | Tee(Pause()) | sink).run)]
        try:
            assert loaded.wait(PATIENCE)
            futures.append(pool.submit((second_sink or sink).write, second))
            wait_until_blocked(url, futures[1])
        finally:
            released.set()
        for future in futures:
            future.result()
