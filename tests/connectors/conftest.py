import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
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


def _schema():
    address, schema = server("ETLRELAY_TEST_POSTGRES", "PostgreSQL"), f"test_{uuid4().hex}"
    execute(address, f"CREATE SCHEMA {schema}")
    yield address.update_query_dict({"options": f"-csearch_path={schema}"})
    execute(address, f"DROP SCHEMA {schema} CASCADE")


def _database():
    address, database = server("ETLRELAY_TEST_MYSQL", "MariaDB or MySQL"), f"test_{uuid4().hex}"
    execute(address, f"CREATE DATABASE {database}")
    yield address.set(database=database)
    execute(address, f"DROP DATABASE {database}")


@pytest.fixture(scope="session")
def berlin_server():
    """A MariaDB of its own, since a shared one may know no zone that has summer time."""
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        assert not os.environ.get("CI"), "CI must install MariaDB"
        pytest.skip("install MariaDB's server")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        socket = Path(folder, "socket")
        options = ["--no-defaults", f"--datadir={folder}", f"--socket={socket}"]
        options += ["--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=8M"]
        options += ["--user=root"] if os.getuid() == 0 else []
        zone = {**os.environ, "TZ": "Europe/Berlin"}
        with subprocess.Popen([program, *options], env=zone, stderr=subprocess.DEVNULL) as process:
            try:
                while not socket.exists():
                    assert process.poll() is None, "MariaDB did not start"
                    time.sleep(0.05)
                yield sa.make_url(f"mysql+pymysql://root@localhost/?unix_socket={socket}")
            finally:
                process.kill()


@pytest.fixture
def in_berlin(berlin_server):
    """An empty MariaDB database, where 02:30 came twice on 27 October 2024."""
    execute(berlin_server, f"CREATE DATABASE {(database := f'test_{uuid4().hex}')}")
    return berlin_server.set(database=database)


postgres = pytest.fixture(_schema, name="postgres")
other_postgres = pytest.fixture(_schema, name="other_postgres")
mysql = pytest.fixture(_database, name="mysql")
other_mysql = pytest.fixture(_database, name="other_mysql")


@pytest.fixture
def other_url(url, request, tmp_path):
    """A second empty database, of the same kind as `url`."""
    kind = request.node.callspec.params["url"]
    return (
        f"sqlite:///{tmp_path}/b.db"
        if kind == "sqlite"
        else request.getfixturevalue(f"other_{kind}")
    )


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def url(request):
    """An empty database of each kind."""
    return request.getfixturevalue(request.param)
