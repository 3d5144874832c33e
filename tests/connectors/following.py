"""Running a source that has a cursor."""

from etlrelay import Checkpoint, PerSegment, SqlSource, sink
from etlrelay.checkpoints.store import Store
from tests.databases import backend


def position_in(state):
    return Store.look_at(state)[2]


def no_lag(url):
    """MySQL cannot show its open transactions, and has to be told that there are none."""
    return 0 if backend(url) == "mysql" else None


def following(url, cursor="id", **options):
    return SqlSource(url, "SELECT * FROM t", cursor=cursor, **{"lag": no_lag(url), **options})


def new_rows(rows, state, stop_after=None):
    """What a run loads. With `stop_after`, it stops after a segment of that many rows."""
    found, checkpoint = [], Checkpoint(state, rows=stop_after)

    def take(batches):
        found.extend(row for batch in batches for row in batch.rows())
        if stop_after:
            checkpoint.stop()

    (rows | PerSegment(sink(take))).run(checkpoint=checkpoint)
    return found
