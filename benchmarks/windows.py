"""Windows and `Scan` against Bytewax and DuckDB, with recovery on, as a Markdown table.

Usage: python benchmarks/windows.py BYTEWAX_PYTHON     (a Python that has bytewax 0.21)

Each job runs in a process of its own, counts 500,000 events of 10,000 keys, and prints its CPU
seconds, without its imports, and a total that its peers must share.
"""

import json
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from random import Random

EVENTS, KEYS, ROUNDS = 500_000, 10_000, 3
START, MINUTE, WAIT = datetime(2024, 5, 1, tzinfo=UTC), timedelta(minutes=1), timedelta(seconds=10)


def events_in(folder):
    import pyarrow as pa

    from etlrelay import FileSource, JsonlReader

    reader = JsonlReader(types={"at": pa.timestamp("us", "UTC")})
    return FileSource(folder / "events.jsonl", reader)


def write_events(folder):
    from etlrelay import FileSink

    chance = Random(0)
    with open(folder / "events.jsonl", "w") as file:
        for number in range(EVENTS):
            at = START + timedelta(seconds=number / 500 + chance.uniform(0, 5))
            user, amount = f"user {chance.randrange(KEYS)}", chance.randrange(100)
            event = {"at": at.isoformat(timespec="milliseconds"), "user": user, "amount": amount}
            print(json.dumps(event), file=file)
    (events_in(folder) | FileSink(folder / "events.parquet")).run()


def time_of(event):
    return datetime.fromisoformat(event["at"])


def running_total(total, event):
    total = (total or 0) + event["amount"]
    return total, total


def ours(job, folder, state, add):
    import etlrelay as er

    lines = er.FileSource(folder / "events.jsonl", er.LinesReader()) | json.loads
    if job == "items":
        steps = lines | er.Window(time_of, size=MINUTE, wait=WAIT, key=itemgetter("user"))
        steps |= lambda window: sum(event["amount"] for event in window.items)
    elif job == "scan":
        steps = lines | er.Scan(running_total, 0, key=itemgetter("user"))
    else:
        import pyarrow.compute as pc

        window = er.Window("at", size=MINUTE, wait=WAIT)
        steps = events_in(folder) if job == "jsonl" else er.FileSource(folder / "events.parquet")
        steps |= window.group_by("user", n=er.row_count(), total=er.col("amount").sum())
        steps |= lambda batch: pc.sum(batch.table["total"]).as_py()
    pipeline = steps | er.ForEach(add)
    return lambda: pipeline.run(checkpoint=er.Checkpoint(state, rows=100_000, final=True))


def bytewax(job, folder, state, add):
    import bytewax.operators as op
    from bytewax.connectors.files import FileSource
    from bytewax.dataflow import Dataflow
    from bytewax.operators import windowing
    from bytewax.recovery import RecoveryConfig, init_db_dir
    from bytewax.testing import run_main

    flow = Dataflow("events")
    events = op.map("parse", op.input("in", flow, FileSource(folder / "events.jsonl")), json.loads)
    keyed = op.key_on("key", events, itemgetter("user"))
    if job == "scan":
        totals = op.stateful_map("scan", keyed, running_total)
        op.inspect("out", totals, lambda _, pair: add(pair[1]))
    else:  # with a clock that moves, it would drop rows
        clock = windowing.EventClock(time_of, WAIT, lambda: START, lambda _: None)
        minutes = windowing.TumblingWindower(MINUTE, START)
        totals = windowing.fold_window(
            "sum", keyed, clock, minutes, int, lambda n, e: n + e["amount"], int.__add__
        )
        op.inspect("out", totals.down, lambda _, pair: add(pair[1][1]))
    init_db_dir(state, 1)
    return lambda: run_main(flow, recovery_config=RecoveryConfig(state))


def duckdb(job, folder, state, add):
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    query = """SELECT sum(total) FROM (SELECT epoch_ms("at") // 60000, "user", count(*),
        sum(amount) AS total FROM read_parquet(?) GROUP BY ALL)"""
    return lambda: add(database.execute(query, [str(folder / "events.parquet")]).fetchone()[0])


def work(who, job, folder):
    results = []
    with tempfile.TemporaryDirectory() as state:
        run = globals()[who](job, Path(folder), Path(state), results.append)
        started = time.process_time()
        run()
        print(json.dumps([time.process_time() - started, sum(results)]))


def compare(bytewax_python):
    jobs = [
        ("Table windows, from JSON Lines", "jsonl", "bytewax"),
        ("Table windows, from Parquet", "parquet", "duckdb"),
        ("Item windows", "items", "bytewax"),
        ("`Scan`", "scan", "bytewax"),
    ]

    def measure(who, job):
        python = bytewax_python if who == "bytewax" else sys.executable
        command = [python, __file__, who, job, folder]
        return min(json.loads(subprocess.check_output(command)) for _ in range(ROUNDS))

    with tempfile.TemporaryDirectory() as folder:
        write_events(Path(folder))
        print("| Job | CPU seconds | Compared with | Ratio |\n|---|--:|---|--:|")
        for name, job, peer in jobs:
            (seconds, total), (theirs, their_total) = measure("ours", job), measure(peer, job)
            assert total == their_total, (name, total, their_total)
            print(f"| {name} | {seconds:.2f} | {peer} | {seconds / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    (compare if len(sys.argv) == 2 else work)(*sys.argv[1:])
