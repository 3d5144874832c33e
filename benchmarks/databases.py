"""SqlSink and SqlSource against ADBC, on PostgreSQL. Prints a Markdown table.

    python benchmarks/databases.py postgresql+psycopg://user@127.0.0.1/database

It works in a schema of its own, which it drops at the end.
"""

import argparse
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_postgresql import dbapi as adbc

from etlrelay import Checkpoint, Derive, FileSink, FileSource, SqlSink, SqlSource, col, source

COLUMNS = """(
    id bigint PRIMARY KEY, customer bigint, amount float8, paid boolean,
    status text, note text, day date, updated_at timestamptz
)"""
BATCH_ROWS = 50_000


def make_rows(path, count):
    chance, start = random.Random(0), datetime(2024, 1, 1, tzinfo=UTC)

    def row(number):
        moment = start + timedelta(seconds=chance.randrange(30_000_000))
        return {
            "id": number,
            "customer": chance.randrange(100_000),
            "amount": chance.randrange(1_000_000) / 100,
            "paid": chance.random() < 0.8,
            "status": chance.choice(["new", "packed", "shipped", "returned"]),
            "note": chance.choice([None, "", f'leave at "door" {chance.randrange(999)}, please']),
            "day": moment.date(),
            "updated_at": moment,
        }

    def batch(first):
        return pa.RecordBatch.from_pylist(list(map(row, range(count)[first : first + BATCH_ROWS])))

    with pa.ipc.new_stream(str(path), batch(0).schema) as stream:
        for first in range(0, count, BATCH_ROWS):
            stream.write_batch(batch(first))


def batches(path):
    return pa.ipc.open_stream(pa.OSFile(str(path)))


def adbc_connection(url):
    return adbc.connect(url.set(drivername="postgresql").render_as_string(hide_password=False))


def adbc_load(url, schema, path):
    with adbc_connection(url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", batches(path), "append", db_schema_name=schema)
        connection.commit()


def adbc_read(url, schema, path):
    with adbc_connection(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {schema}.t")
        return sum(map(len, cursor.fetch_record_batch()))


def load(url, schema, path):
    SqlSink(url, (schema, "t")).write(batches(path))


def upsert(url, schema, path):
    SqlSink(url, (schema, "t"), "upsert", key="id").write(batches(path))


def upsert_changed(url, schema, path):
    changed = source(batches(path)) | Derive(customer=col("customer") + 1)
    (changed | SqlSink(url, (schema, "t"), "upsert", key="id")).run()


def read(url, schema, path):
    return sum(map(len, SqlSource(url, f"SELECT * FROM {schema}.t")))


def load_in_segments(url, schema, path):
    with tempfile.TemporaryDirectory() as folder:
        job = FileSource(path.with_suffix(".parquet")) | SqlSink(url, (schema, "t"))
        job.run(checkpoint=Checkpoint(folder, rows=100_000))


def load_in_one(url, schema, path):
    (FileSource(path.with_suffix(".parquet")) | SqlSink(url, (schema, "t"))).run()


# The job, what it is compared with, whether the table starts full, and the target.
CASES = [
    ("Load", load, adbc_load, False, 1.0),
    ("Upsert of new rows", upsert, adbc_load, False, 3),
    ("Upsert of stored rows, none changed", upsert, adbc_load, True, 3),
    ("Upsert of stored rows, all changed", upsert_changed, adbc_load, True, 3),
    ("Read", read, adbc_read, True, 2),
    ("Load in segments of 100,000 rows", load_in_segments, load_in_one, False, 1.15),
]


def timed(job, url, schema, path):
    """In a process of its own. A small query first takes the imports off the clock."""
    list(SqlSource(url, "SELECT 1"))
    started = time.perf_counter()
    job(url, schema, path)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def measure(job, starts_full, engine, schema, path):
    with engine.connect() as connection:
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {schema}.t")
        connection.exec_driver_sql(f"CREATE TABLE {schema}.t {COLUMNS}")
        if starts_full:
            in_new_process(adbc_load, engine.url, schema, path)
            connection.exec_driver_sql(f"VACUUM ANALYZE {schema}.t")
    return in_new_process(timed, job, engine.url, schema, path)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def make_files(path, count):
    make_rows(path, count)
    (source(batches(path)) | FileSink(path.with_suffix(".parquet"))).run()


def report(engine, schema, path, repeats, only):
    print("| Job | etlrelay | Compared with | Ratio | Target | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, job, peer, starts_full, target in CASES:
        if only.lower() not in name.lower():
            continue
        ours, theirs = [], []
        for _ in range(repeats):
            ours.append(measure(job, starts_full, engine, schema, path))
            theirs.append(measure(peer, peer is adbc_read, engine, schema, path))
        (seconds, memory), (other, _) = min(ours), min(theirs)
        label = {adbc_load: "ADBC's load", adbc_read: "ADBC's read"}.get(peer, "one commit")
        cells = f"{seconds:.2f} s | {label}, {other:.2f} s | {seconds / other:.2f} | {target}"
        print(f"| {name} | {cells} | {memory} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--only", default="", help="a word in the names of the jobs to run")
    options = parser.parse_args()
    engine = sa.create_engine(options.url, isolation_level="AUTOCOMMIT")
    schema = f"benchmark_{uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder, engine.connect() as connection:
        path = Path(folder, "rows.arrows")
        in_new_process(make_files, path, options.rows)
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        try:
            report(engine, schema, path, options.repeats, options.only)
        finally:
            connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")


if __name__ == "__main__":
    main()
