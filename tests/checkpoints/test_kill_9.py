"""Real processes are killed, and every row still arrives exactly once."""

import signal
import subprocess
import sys
from itertools import count
from random import Random

import pytest
import sqlalchemy as sa

from etlrelay import FileSource, IcebergSource, SqlSource
from tests.checkpoints.doomed import BAD_EVERY, catalog_in, write_input
from tests.databases import execute
from tests.helpers import ROOT, rows_of

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def was_killed():
    command = [sys.executable, "-m", "tests.checkpoints.doomed"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as runner:

        def run(folder, url, rows, event=0):
            print(folder, url, rows, event, file=runner.stdin, flush=True)
            status = int(runner.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return status != 0

        yield run


def address(url):
    return url.render_as_string(hide_password=False)


def assert_exactly_once(folder, url, rows):
    def by_id(source):
        return sorted((row["id"], row["part"], row["answer"]) for row in rows_of(source))

    lake = by_id(FileSource(folder / "lake"))
    assert [row[0] for row in lake] == [n for n in range(rows) if n % BAD_EVERY]
    if url == "iceberg":
        with catalog_in(folder) as catalog:
            assert by_id(IcebergSource(catalog, "db.t")) == lake
    else:
        for table in ("appended", "upserted"):
            assert by_id(SqlSource(url, f"SELECT * FROM {table}")) == lake
    lines = sorted(row["position"] for row in rows_of(FileSource(folder / "bad")))
    assert lines == [n + 2 for n in range(0, rows, BAD_EVERY)]
    left = [path for path in folder.glob("[bls]*/**/*") if path.is_file() and path.stat().st_size]
    assert [path.name for path in left if path.suffix != ".parquet"] == ["checkpoint.json"]


@pytest.mark.parametrize("store", ["postgres", "iceberg"])
def test_a_kill_at_every_step_of_the_commit(store, tmp_path, was_killed, request):
    url = store if store == "iceberg" else address(request.getfixturevalue(store))
    for event in count(1):
        (folder := tmp_path / str(event)).mkdir()
        write_input(folder, 10)
        if not was_killed(folder, url, 5, event):
            break
        was_killed(folder, url, 5, event % 9 + 1)  # and again, while it recovers
        assert not was_killed(folder, url, 5)
        assert_exactly_once(folder, url, 10)
        if store == "postgres":
            execute(sa.make_url(url), "DROP TABLE appended, upserted")
    assert event > 20


def test_a_kill_at_fifty_moments(postgres, tmp_path, was_killed):
    url, moments, rows, kills = address(postgres), Random(17), 30_000, 0
    write_input(tmp_path, rows)
    while kills < 50 and was_killed(tmp_path, url, 20, -moments.randrange(1, 250_000)):
        kills += 1
    assert kills == 50
    assert not was_killed(tmp_path, url, 10_000)
    assert_exactly_once(tmp_path, url, rows)
