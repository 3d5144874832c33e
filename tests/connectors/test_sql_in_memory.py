"""SQLite engines whose database lives in one connection."""

import pytest
import sqlalchemy as sa

from etlrelay import Checkpoint, SqlSink, SqlSource
from etlrelay.testing import check_sink
from tests.helpers import rows_of

SHARED = {"poolclass": sa.StaticPool, "connect_args": {"check_same_thread": False}}


def test_a_shared_connection_passes_the_kit():
    engine = sa.create_engine("sqlite://", **SHARED)
    check_sink(SqlSink(engine, "t"), read_back=SqlSource(engine, "SELECT * FROM t"), max_examples=2)


def test_under_a_checkpoint_the_advice_to_share_the_connection_works(sqlite):
    def copy_from(engine):
        SqlSink(engine, "t").write([{"n": 1}])
        job = SqlSource(engine, "SELECT * FROM t") | SqlSink(sqlite, "t")
        job.run(checkpoint=Checkpoint(None, rows=9))

    with pytest.raises(ValueError, match="poolclass=StaticPool"):
        copy_from(sa.create_engine("sqlite://"))
    copy_from(sa.create_engine("sqlite://", **SHARED))
    assert rows_of(SqlSource(sqlite, "SELECT * FROM t")) == [{"n": 1}]
