"""A job whose input and output are in S3. As a program, it is a driver that kills itself."""

import os
import signal
import sys

from etlrelay import Checkpoint, DeltaSink, DeltaSource, FileSource, FolderSink, rows
from etlrelay.core.commit import watcher


def target(kind, bucket):
    """A sink, and the source of what it wrote."""
    out = f"s3://{bucket}/out"
    if kind == "folder":
        return FolderSink(out, mode="append"), FileSource(out)
    if kind == "delta":
        return DeltaSink(out), DeltaSource(out)
    from pyiceberg.catalog.sql import SqlCatalog

    from etlrelay import IcebergSink, IcebergSource

    store = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}
    catalog = SqlCatalog("c", uri="sqlite:///catalog.db", warehouse=out, **store)
    return IcebergSink(catalog, "db.t"), IcebergSource(catalog, "db.t")


def dying_once(row):
    """The first worker to meet the row that names a file is killed."""
    if row["kill"] is not None:
        from pyarrow.fs import FileSystem

        store, path = FileSystem.from_uri(row["kill"])
        if not store.get_file_info(path).is_file:
            store.open_output_stream(path).close()
            os.kill(os.getpid(), signal.SIGKILL)
    return {"zip": row["zip"], "n": row["n"]}


def run(kind, bucket, executor, **options):
    from tests.executors.cluster_job import dying_once  # by a name that workers can import

    job = FileSource(f"s3://{bucket}/in") | rows(dying_once) | target(kind, bucket)[0]
    job.run(executor=executor, checkpoint=Checkpoint("state", rows=30), **options)


if __name__ == "__main__":
    from distributed import Client

    address, kind, bucket, fatal_step = sys.argv[1:]

    def die(step, segment, _label):
        if step == fatal_step and segment.number == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    watcher.set(die)
    run(kind, bucket, Client(address).get_executor(pure=False))
