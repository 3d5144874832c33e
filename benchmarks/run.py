"""Run each job here and in its peers: in separate processes, in turn, with outputs compared.

Usage: python benchmarks/run.py [JOB ...] [--repeats N]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

import duckdb
import inputs
import orders

WORKER = Path(__file__).with_name("worker.py")


@dataclass
class Job:
    title: str
    contenders: dict[str, str]  # the first is measured against the others
    source: Callable[[], object] = str
    output: str = ""
    repeats: int = 9


def against_streamable(title, function, **others):
    libraries = {name: f"{function}_{name}" for name in ("etlrelay", "streamable")}
    return Job(title, libraries | others)


def everyday(title, function, source, suffix=".parquet", ours="etlrelay", *, pyarrow=True):
    modules = {"etlrelay": ours, "Polars": "polars", "DuckDB": "duckdb"}
    modules |= {"pyarrow": "pyarrow"} if pyarrow else {}
    contenders = {name: f"with_{module}.{function}" for name, module in modules.items()}
    return Job(title, contenders, source, "out" + suffix)


def at_ten_times(job, source):
    """Alone, to show that its memory stays flat."""
    ours = {"etlrelay": job.contenders["etlrelay"]}
    return Job(f"{job.title}, ten times the size", ours, source, job.output, repeats=1)


CONVERSIONS = {
    "csv": everyday("Mixed CSV to Parquet", "convert", orders.orders_csv),
    "jsonl": everyday("Nested JSON Lines to Parquet", "convert", orders.events_jsonl),
    "to-csv": everyday("Parquet to CSV", "convert", orders.orders_parquet, ".csv"),
    "to-jsonl": everyday(
        "Parquet to JSON Lines", "convert", orders.orders_parquet, ".jsonl", pyarrow=False
    ),
}
FLIGHTS = everyday("The README's job, 310 MB", "late", partial(inputs.flights, 10))
SELECT = {"3 columns": "files.read_three", "all 19": "files.read_all"}
JOBS = {
    **CONVERSIONS,
    "where": everyday(
        "Parquet, Where(id < 1000)", "first_ids", orders.orders_parquet, pyarrow=False
    ),
    "group": everyday("CSV, GroupBy", "group", orders.orders_csv, ours="engine"),
    "sort": everyday("Parquet, Sort", "sort", orders.orders_parquet, ours="engine"),
    "flights": FLIGHTS,
    **{
        f"{name}-large": at_ten_times(job, partial(job.source, 10))
        for name, job in CONVERSIONS.items()
    },
    "flights-large": at_ten_times(FLIGHTS, partial(inputs.flights, 100)),
    "checkpoint": Job(
        "Mixed CSV to a folder",
        {"10 segments": "with_etlrelay.in_segments", "one commit": "with_etlrelay.in_one_commit"},
        orders.orders_csv,
        "out",
    ),
    "select-csv": Job("Select from CSV", SELECT, partial(inputs.flights, 10)),
    "select-parquet": Job("Select from Parquet", SELECT, inputs.flights_parquet),
    **{
        name: Job(
            f"31 MB CSV to CSV, {title}",
            {"etlrelay": f"files.route_{name}", "petl": "files.route_petl"},
            partial(inputs.flights, 1),
            "out.csv",
        )
        for name, title in [("derive", "Derive(lambda)"), ("rows", "rows(fn)")]
    },
    "functions": against_streamable(
        "Five functions", "streams.functions", generator="streams.functions_by_hand"
    ),
    "threads": against_streamable("Pipe, 4 threads", "streams.threads"),
    "async": against_streamable("Pipe, 64 coroutines", "streams.async"),
    "async-for": against_streamable("async for over a Pipe", "streams.async_for"),
    "astream": against_streamable("astream", "streams.astream"),
    "tiny": against_streamable("10,000 runs of three items", "streams.tiny"),
    "astream-1": against_streamable("astream, Pipe of 1 coroutine", "streams.one_at_a_time"),
    "astream-200": against_streamable("astream, Pipe of 200", "streams.many_at_a_time"),
    **{
        name: Job(
            f"Chat records, {name}",
            {"with it": f"streams.chats_{name}", "without": f"streams.chats_{plain}"},
        )
        for name, plain in [("catch", "plain"), ("rejects", "plain"), ("retries", "pipe")]
    },
    "segments": Job(
        "A million items",
        {"100 segments": "streams.items_in_segments", "one commit": "streams.items_in_one_commit"},
    ),
    "per-file": Job(
        "run_per_file, 8 files",
        {"2 processes": "files.per_file_two_processes", "1 process": "files.per_file_one_process"},
        inputs.eight_files,
        "out",
        repeats=3,
    ),
    "yaml": Job(
        "YAML, 500 tasks",
        {"etlrelay": "sql.tasks_etlrelay", "chdb": "sql.tasks_chdb"},
        output="out.parquet",
    ),
    "import": against_streamable("Import", "files.import"),
}


def fingerprint(path):
    """The columns, and a hash of the rows in any order, since DuckDB's join keeps none."""
    if path.suffix == ".csv":
        table = duckdb.read_csv(str(path), na_values=["NA", ""])
    elif path.suffix == ".jsonl":
        table = duckdb.read_json(str(path))
    else:
        table = duckdb.read_parquet(str(path / "*.parquet" if path.is_dir() else path))
    cells = ", ".join(f'"{name}"::VARCHAR' for name in table.columns)
    return table.columns, table.aggregate(f"count(*), sum(hash({cells}))").fetchall()


def run_once(function, source, output, *, inspect):
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, output)
        command = [sys.executable, WORKER, function, str(source), target]
        seconds, megabytes, result = json.loads(subprocess.check_output(command))
        return seconds, megabytes, fingerprint(target) if output and inspect else result


def measure(job, repeats):
    """Median seconds and megabytes, by contender. A first round warms up and compares outputs."""
    run = partial(run_once, source=job.source(), output=job.output)
    if len(job.contenders) > 1:
        results = {name: run(each, inspect=True)[2] for name, each in job.contenders.items()}
        if len(set(map(repr, results.values()))) > 1:
            sys.exit(f"{job.title}: the outputs differ: {results}")
    # Each round in a new order, since a run inherits the state that the last one left.
    shuffled = partial(Random(0).sample, list(job.contenders.items()), len(job.contenders))
    rounds = [
        {name: run(function, inspect=False) for name, function in shuffled()}
        for _ in range(repeats)
    ]
    return {
        name: [median(each[name][figure] for each in rounds) for figure in (0, 1)]
        for name in job.contenders
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--repeats", type=int, default=9, help="the most rounds (default: 9)")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    print(
        "| Job | Contender | Seconds | Peak MB | Time of the first / this |\n|---|---|--:|--:|--:|"
    )
    for job in map(JOBS.get, arguments.jobs or JOBS):
        figures = measure(job, min(arguments.repeats, job.repeats))
        ours = next(iter(figures))
        for name, (seconds, megabytes) in figures.items():
            title, ratio = job.title, ""
            if name != ours:
                title, ratio = "", f"{figures[ours][0] / seconds:.2f}"
            print(f"| {title} | {name} | {seconds:.3f} | {megabytes:.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
