"""The cost of a segment of `Dedupe` with few saved keys and with many, as a Markdown table.

Usage: python benchmarks/dedupe.py [KEYS]     (Linux; 10,000,000 by default)

The saved keys are spread evenly. A measured segment has rows from all over that range, in no
order, of which half are new and half are repeats.
"""

import random
import statistics
import sys
import tempfile
import time
from itertools import pairwise

import pyarrow as pa
from worker import peak_megabytes

from etlrelay import Checkpoint, Dedupe, PerSegment, sink
from etlrelay.ext import ResumableSource

FEW = FILLING_ROWS = 100_000
SEGMENT_ROWS = 10_000
MEASURED = 9
FIRST, GAP = 10**17, 1000


class Keys(ResumableSource):
    def __init__(self, batches):
        self._batches = batches

    def read_from(self, position):
        for number, keys in enumerate(self._batches, (position or 0) + 1):
            yield pa.table({"id": keys}), number


def run(folder, batches, rows):
    """The rows that each segment kept, and the CPU time at its end."""
    kept, times = [], []

    def note(items):
        if count := sum(map(len, items)):
            kept.append(count)
            times.append(time.process_time())

    pipeline = Keys(batches) | Dedupe("id") | PerSegment(sink(note))
    pipeline.run(checkpoint=Checkpoint(folder, rows=rows))
    return kept, times


def segment_seconds(keys):
    places = random.Random(0).sample
    half = SEGMENT_ROWS // 2
    starts = range(FIRST, FIRST + keys * GAP, FILLING_ROWS * GAP)
    mixed = [
        pa.array(
            [FIRST + at * GAP + new for new in (0, n) for at in places(range(keys), half)],
            pa.int64(),
        )
        for n in range(1, MEASURED + 2)
    ]
    with tempfile.TemporaryDirectory() as folder:
        run(folder, (pa.arange(at, at + FILLING_ROWS * GAP, GAP) for at in starts), FILLING_ROWS)
        kept, times = run(folder, mixed, SEGMENT_ROWS)
    assert kept == [half] * len(mixed)
    return statistics.median(after - before for before, after in pairwise(times))


if __name__ == "__main__":
    many = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    print("| Saved keys | CPU ms for a segment | Ratio | Peak memory, MB |\n|--:|--:|--:|--:|")
    first = None
    for keys in (FEW, many // FILLING_ROWS * FILLING_ROWS):
        seconds = segment_seconds(keys)
        first = first or seconds
        print(
            f"| {keys:,} | {seconds * 1000:.0f} | {seconds / first:.2f} | {peak_megabytes():.0f} |"
        )
