"""A Dask cluster on loopback that shares only S3, whose worker and driver are killed."""

import os
import signal
import subprocess
import sys
from uuid import uuid4

import pytest
from pyarrow.fs import FileSelector

from etlrelay import FileSink, Summary
from tests.executors import cluster_job
from tests.helpers import ROOT, rows_of

pytestmark = pytest.mark.skipif(
    not os.environ.get("ETLRELAY_TEST_LONG"), reason="it starts and kills many processes"
)


@pytest.fixture(scope="module")
def client(s3_endpoint, tmp_path_factory):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ALLOW_HTTP", "true")
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.chdir(tmp_path_factory.mktemp("workers"))
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
            Client(cluster) as client,
        ):
            yield client


@pytest.mark.usefixtures("in_a_folder")
@pytest.mark.parametrize("kind", ["folder", "iceberg", "delta"])
@pytest.mark.parametrize("has_decided", [False, True])
def test_each_row_is_stored_once(kind, has_decided, client, s3):
    s3.create_dir(bucket := f"b{uuid4().hex}")
    expected = [{"zip": "742" if n else "007", "n": n} for n in range(120)]
    for start in range(0, 120, 10):
        kill = f"s3://{bucket}/killed" if start == 10 else None
        part = [row | {"kill": kill} for row in expected[start : start + 10]]
        FileSink(f"s3://{bucket}/in/{start:03}.csv").write(part)

    step = "prepare" if not has_decided else "publish" if kind == "folder" else "commit"
    program = [sys.executable, "-m", cluster_job.__name__, client.scheduler.address]
    assert subprocess.run([*program, kind, bucket, step]).returncode == -signal.SIGKILL
    assert s3.get_file_info(f"{bucket}/killed").is_file

    cluster_job.run(kind, bucket, client.get_executor(pure=False), summary=(summary := Summary()))
    assert summary.read == (60 if has_decided else 90)
    stored = rows_of(cluster_job.target(kind, bucket)[1])
    assert sorted(stored, key=lambda row: row["n"]) == expected
    found = s3.get_file_info(FileSelector(f"{bucket}/out", recursive=True))
    assert [each.path for each in found if each.is_file and ".etlrelay" in each.path] == []
