import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.helpers import ROOT


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")  # idle workers take processor time
def dask_executor():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # The scheduler serves health checks over HTTP even with the dashboard off.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor(pure=False)


@pytest.fixture(scope="session")
def s3_endpoint():
    """moto's S3 server on loopback, with an environment that points nowhere else."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        yield endpoint
    server.stop()


@pytest.fixture
def s3(s3_endpoint):
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(
        endpoint_override=s3_endpoint,
        region="us-east-1",
        access_key="dummy",
        secret_key="dummy",
        allow_bucket_creation=True,
    )


@pytest.fixture(scope="session")
def remote_dsn():
    if dsn := os.environ.get("ETLRELAY_TEST_CLICKHOUSE"):
        yield dsn
        return
    command = [sys.executable, "-m", "tests.clickhouse_front"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as front:
        yield front.stdout.readline().strip()
        front.kill()


@pytest.fixture(params=["local", "remote"])
def dsn(request):
    """None for the local engine."""
    return request.getfixturevalue("remote_dsn") if request.param == "remote" else None
