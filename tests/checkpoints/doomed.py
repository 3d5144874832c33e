"""A job that is killed. Each line of standard input, `FOLDER URL ROWS EVENT`, runs it in a fork.

The events are the moments before and after each rename, deletion and database commit. The job dies
at the one numbered EVENT, or if that is negative, so many microseconds after its first row. The
answer is a line with its exit status.
"""

import gc
import os
import random
import signal
import sys
import tempfile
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
            threading.Timer(-event / 1e6, die).start()
        return answer(row)

    os.replace, os.rename, os.unlink = map(around, (os.replace, os.rename, os.unlink))
    sa.Connection._commit_impl = around(sa.Connection._commit_impl)
    job(folder, url, work).run(checkpoint=Checkpoint(folder / "state", rows=rows))


def warm_up():
    """So that each fork finds its modules loaded."""
    sa.create_engine("postgresql+psycopg://")
    with tempfile.TemporaryDirectory() as folder:
        write_input(Path(folder), 3)
        for url in ("iceberg", f"sqlite:///{folder}/a.db"):
            job(Path(folder), url, answer).run()
    gc.freeze()


if __name__ == "__main__":
    warm_up()
    for line in sys.stdin:
        folder, url, rows, event = line.split()
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        else:
            run_until(int(event), Path(folder), url, int(rows))
            os._exit(0)
