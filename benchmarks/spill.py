"""Sorts, joins and groups ten times the memory limit, and prints a Markdown table.

Usage: python benchmarks/spill.py [LIMIT_IN_MB]     (Linux; 128 by default)

Each job runs in a process of its own, makes its rows as it goes, and checks its result.
"""

import json
import os
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.compute as pc
from worker import peak_megabytes

from etlrelay import GroupBy, Join, Sort, col, source

TIMES_THE_LIMIT = 10
ROW_BYTES = 128  # two integers, and text with its offset
BATCH_ROWS = 32_768
PRIME = 1_000_000_007


def shuffled(numbers, rows):
    """Each of `range(rows)` goes to another, in no useful order."""
    return pc.subtract(big := pc.multiply(numbers, PRIME), pc.multiply(pc.divide(big, rows), rows))


def text_for(keys):
    return pc.utf8_lpad(keys.cast(pa.string()), ROW_BYTES - 20, "x")


def table(rows, number, text, *, in_order=False):
    def batches():
        for start in range(0, rows, BATCH_ROWS):
            numbers = pa.arange(start, min(start + BATCH_ROWS, rows))
            keys = numbers if in_order else shuffled(numbers, rows)
            yield pa.table({"key": keys, number: numbers, text: text_for(keys)})

    return source(batches)


def check(batches, rows, counter, text):
    """All the rows came, in the order of `counter`, and each with its own key's text."""
    seen = 0
    for batch in batches:
        assert batch.column(counter).combine_chunks() == pa.arange(seen, seen + len(batch))
        assert batch.column(text) == text_for(batch.column("key"))
        seen += len(batch)
    assert seen == rows


def no_step(rows):
    check(table(rows, "n", "text"), rows, "n", "text")


def sort(rows):
    check(table(rows, "n", "text") | Sort("key"), rows, "key", "text")


def join(rows):
    theirs = table(rows, "m", "their_text", in_order=True)
    check(table(rows, "n", "text") | Join(theirs, on="key"), rows, "n", "their_text")


def group(rows):
    groups = GroupBy("key", n=col("n").sum(), text=col("text").first())
    check(table(rows, "n", "text") | groups, rows, "n", "text")


JOBS = {
    "making and checking the rows, with no step": no_step,
    "`Sort`": sort,
    "`Join`, with that much on each side": join,
    "`GroupBy`, with a group for each row": group,
}


def measure(job, rows):
    started = time.perf_counter()
    JOBS[job](rows)
    print(json.dumps([time.perf_counter() - started, time.process_time(), peak_megabytes()]))


def main(limit="128"):
    megabytes = TIMES_THE_LIMIT * int(limit)
    rows = megabytes * 1_000_000 // ROW_BYTES
    environment = {**os.environ, "ETLRELAY_MEMORY": f"{limit}MB"}
    print(f"{rows:,} rows ({megabytes:,} MB), with `ETLRELAY_MEMORY={limit}MB`:\n")
    print("| Job | Seconds | CPU seconds | Peak memory, MB |\n|---|--:|--:|--:|")
    for job in JOBS:
        command = [sys.executable, __file__, job, str(rows)]
        seconds, cpu, peak = json.loads(subprocess.check_output(command, env=environment))
        print(f"| {job} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        main(*sys.argv[1:])
