"""Looking at SQL databases from tests."""

import sqlalchemy as sa

from etlrelay import SqlSource
from tests.helpers import rows_of


def engine_of(url, **options):
    """On SQLite, one that enforces foreign keys as the others do."""
    engine = sa.create_engine(url, poolclass=sa.NullPool, **options)
    if engine.name == "sqlite":
        sa.event.listen(engine, "connect", lambda c, _: c.execute("PRAGMA foreign_keys = ON"))
    return engine


def backend(url):
    return sa.make_url(url).get_backend_name().replace("mariadb", "mysql")


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def table(url, name="t", **options):
    return rows_of(SqlSource(url, f"SELECT * FROM {name} ORDER BY 1", **options))


def tables(url):
    return sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names()
