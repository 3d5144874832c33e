"""What `run(executor=...)` gains on two processes, and what a split costs the driver.

Usage: python benchmarks/executor.py [gain] [driver] [dask]     (Linux; the first two by default)

The gain is that of a CPU-bound function of each row, from one CSV file to a Parquet folder. Its
time includes starting the pool. For the driver's cost, each split is a file of ten rows, and each
size has a new driver. The first split's cost is taken off, since it loads the code. With `dask`,
the scheduler is in the driver's process, and so its time counts too.
"""

import multiprocessing
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from worker import peak_megabytes

from etlrelay import FileSource, FolderSink, rows

ROWS, TURNS = 120_000, 1400
SPLITS = (100, 1000, 10_000)
SPAWN = multiprocessing.get_context("spawn")


def score(row):
    value = row["id"]
    for turn in range(TURNS):
        value = (value * 31 + turn) % 1_000_003
    return {"id": row["id"], "score": value}


def gain(folder):
    lines = (f"{number},{'x' * 200}\n" for number in range(ROWS))
    (folder / "large.csv").write_text("id,text\n" + "".join(lines))
    seconds, results = [], []
    for processes in (1, 2):
        job = FileSource(folder / "large.csv") | rows(score) | FolderSink(folder / "scores")
        started = time.perf_counter()
        if processes == 1:
            job.run()
        else:
            with ProcessPoolExecutor(processes, SPAWN) as pool:
                job.run(executor=pool)
        seconds.append(time.perf_counter() - started)
        results.append(FileSource(folder / "scores").to_batch())
    assert results[0] == results[1]
    one, two = seconds
    print("| One process, s | Two, s | Ratio | That of a bare pool |\n|---|---|---|---|")
    print(f"| {one:.1f} | {two:.1f} | {two / one:.2f} | {bare_gain():.2f} |\n")


def score_many(count):
    for number in range(count):
        score({"id": number})


def bare_gain():
    """What the machine's second core is worth: the same calls, with no file and no pipeline."""
    started = time.perf_counter()
    score_many(ROWS)
    halfway = time.perf_counter()
    with ProcessPoolExecutor(2, SPAWN) as pool:
        list(pool.map(score_many, [ROWS // 2] * 2))
    return (time.perf_counter() - halfway) / (halfway - started)


@contextmanager
def two_workers(engine):
    if engine == "processes":
        with ProcessPoolExecutor(2, SPAWN) as pool:
            yield pool
        return
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor(pure=False)


def drive(engine, folder, splits):
    """In a process of its own: its CPU seconds, and its peak memory before and after."""
    with two_workers(engine) as executor:
        (FileSource(folder / "in/00000.csv") | FolderSink(folder / "out")).run(executor=executor)
        before, started = peak_megabytes(), time.process_time()
        (FileSource(folder / "in") | FolderSink(folder / "out")).run(executor=executor)
        seconds, after = time.process_time() - started, peak_megabytes()
    assert len(FileSource(folder / "out").to_batch()) == 10 * splits
    return seconds, before, after


def driver(folder, engine, sizes):
    print(f"| Splits, on {engine} | Driver's CPU for each, ms | Peak MB | Growth for each, kB |")
    print("|---|---|---|---|")
    (folder / "in").mkdir()
    for splits in sizes:
        for number in range(splits):
            (folder / f"in/{number:05}.csv").write_text("id,name\n" + f"{number},one\n" * 10)
        with ProcessPoolExecutor(1, SPAWN) as apart:
            seconds, before, after = apart.submit(drive, engine, folder, splits).result()
        growth = 1000 * (after - before) / splits
        print(f"| {splits:,} | {1000 * seconds / splits:.2f} | {after:.0f} | {growth:.1f} |")
    shutil.rmtree(folder / "in")
    print()


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["gain", "driver"]
    with tempfile.TemporaryDirectory() as temporary:
        if "gain" in chosen:
            gain(Path(temporary))
        if "driver" in chosen:
            driver(Path(temporary), "processes", SPLITS)
        if "dask" in chosen:
            driver(Path(temporary), "Dask", SPLITS[:2])
