import os
from uuid import uuid4

import pytest
import sqlalchemy as sa

from tests.databases import execute


def server(variable, name):
    address = os.environ.get(variable)
    if address is None:
        assert not os.environ.get("CI"), f"CI must start {name} and set {variable}"
        pytest.skip(f"set {variable} to the URL of a {name} server")
    return sa.make_url(address)


@pytest.fixture
def postgres():
    address, schema = server("ETLRELAY_TEST_POSTGRES", "PostgreSQL"), f"test_{uuid4().hex}"
    execute(address, f"CREATE SCHEMA {schema}")
    yield address.update_query_dict({"options": f"-csearch_path={schema}"})
    execute(address, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def mysql():
    address, database = server("ETLRELAY_TEST_MYSQL", "MariaDB or MySQL"), f"test_{uuid4().hex}"
    execute(address, f"CREATE DATABASE {database}")
    yield address.set(database=database)
    execute(address, f"DROP DATABASE {database}")


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def url(request):
    """An empty database of each kind."""
    return request.getfixturevalue(request.param)
