"""A job that kills itself: python -m tests.checkpoints.doomed FOLDER URL ROWS EVENT...

It runs once for each EVENT, in a forked process, and dies at that number among the events at which
anything can reach a disk or a database. A negative EVENT is a time in microseconds instead, from
the first row. It prints how many events each run that survived has had.
"""

import os
import random
import signal
import sys
import threading
from itertools import count
from pathlib import Path

import sqlalchemy as sa
from pyiceberg.catalog.sql import SqlCatalog

from etlrelay import (
    Checkpoint,
    CsvReader,
    FileSource,
    FolderSink,
    IcebergSink,
    Pipe,
    Rejects,
    SqlSink,
    Tee,
    ToRows,
)

BAD_EVERY = 7


def write_input(folder, rows):
    lines = (f"{n},{n % 2}" if n % BAD_EVERY else f"{n},ragged,row" for n in range(rows))
    (folder / "in.csv").write_text("\n".join(["id,part", *lines]))


def catalog_in(folder):
    return SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=str(folder))


def answer(row):
    """A service that never gives the same answer twice."""
    return {**row, "answer": random.SystemRandom().getrandbits(60)}


def job(folder, url, work):
    rejects = Rejects(FolderSink(folder / "bad", mode="append"))
    if url == "iceberg":
        sides = [IcebergSink(catalog_in(folder), "db.t")]
    else:
        sides = [SqlSink(url, "appended"), SqlSink(url, "upserted", "upsert", key="id")]
    return (
        FileSource(folder / "in.csv", CsvReader(rejects=rejects))
        | ToRows()
        | Pipe(work, concurrency=4)
        | Tee(*sides)
        | FolderSink(folder / "lake", partition_by=["part"], mode="append")
    )


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def run_until(event, folder, url, rows):
    events, armed = count(1), threading.Lock()

    def tick(*_):
        if next(events) == event:
            die()

    def around(function):
        def ticking(*args, **kwargs):
            tick()
            result = function(*args, **kwargs)
            tick()
            return result

        return ticking

    def work(row):
        if event < 0 and armed.acquire(blocking=False):
            signal.setitimer(signal.ITIMER_REAL, -event / 1e6)  # whose signal, unhandled, kills
        return answer(row)

    os.replace, os.rename, os.unlink = map(around, (os.replace, os.rename, os.unlink))
    sa.Connection._commit_impl = around(sa.Connection._commit_impl)
    job(folder, url, work).run(checkpoint=Checkpoint(folder / "state", rows=rows))
    print(next(events) - 1, flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for line in sys.stdin:
        folder, url, rows, event = line.split()
        if child := os.fork():
            print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        else:
            run_until(int(event), Path(folder), url, int(rows))
            os._exit(0)
