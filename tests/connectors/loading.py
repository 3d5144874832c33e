"""Runs of a `FileSource` under the checkpoint `state`, which may crash."""

from pathlib import Path

from etlrelay import Batch, Checkpoint, PerSegment, sink
from tests.helpers import Boom


def load(source, rows=2, segments=None, executor=None):
    """The rows that a run commits, if it crashes after so many segments."""
    committed = []

    def write(batches):
        segment = [row for b in batches for row in (b.rows() if isinstance(b, Batch) else [b])]
        if len(committed) == segments:
            raise Boom
        committed.append(segment)

    try:
        (source | PerSegment(sink(write))).run(
            checkpoint=Checkpoint("state", rows=rows), executor=executor
        )
    except Boom:
        assert segments is not None
    return [row for segment in committed for row in segment]


def numbers(*args, **options):
    return [row["n"] for row in load(*args, **options)]


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
