"""What can go wrong between here and a server, as tests/clickhouse_front.py acts it out."""

import os
from contextlib import closing

import pytest

from etlrelay import ClickHouseSource
from etlrelay.connectors.clickhouse.remote import RemoteEngine

pytestmark = pytest.mark.skipif(
    "ETLRELAY_TEST_CLICKHOUSE" in os.environ, reason="a real server does not fail on request"
)


@pytest.fixture
def execute(remote_dsn):
    with closing(RemoteEngine(remote_dsn).connect({})) as connection:
        yield lambda sql: connection.execute(sql, "CSV").data


def test_an_insert_whose_reply_is_lost_is_not_sent_again(execute):
    with pytest.raises(Exception, match="(?i)connection|request"):
        execute("INSERT INTO t VALUES (1) /* lose reply insert */")
    assert execute("SELECT times_lost(insert)") == b"1\n"


def test_a_session_with_state_lasts_or_is_an_error(execute):
    assert execute("SELECT 1 /* idle 9999 */") == b"1\n"
    execute("-- first\nset max_threads = 1")
    assert execute("SELECT 1 /* idle 90 */") == b"1\n"
    with pytest.raises(RuntimeError, match="forgotten.*ClickhouseSettings"):
        execute("SELECT 1 /* idle 9999 */")


@pytest.mark.parametrize("size", [3, 1000, 10**6])
def test_an_error_after_200_gives_the_servers_message(remote_dsn, size):
    query = f"SELECT number FROM numbers(10000) /* fail after {size} */"
    with pytest.raises(RuntimeError, match="Code: 241. DB::Exception: Memory limit exceeded.\n"):
        list(ClickHouseSource(query, remote_dsn))
