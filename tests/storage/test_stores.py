"""S3, behind a front that refuses the requests that a test names."""

import gc
import random
import threading
import uuid
from types import SimpleNamespace

import fsspec
import pyarrow as pa
import pyarrow.fs
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from etlrelay import CsvReader, FileSink, FileSource, FolderSink, Tee, source
from etlrelay.storage import stores
from tests.helpers import rows_of, run_python

DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@pytest.fixture
def store(s3_endpoint):
    moto = create_backend_app("s3")
    store = SimpleNamespace(refuses=lambda request: False, bucket=uuid.uuid4().hex)

    def front(environ, start):
        if not store.refuses(request := Request(environ)):
            return moto(environ, start)
        request.get_data()
        return Response(DENIED, 403)(environ, start)

    server = make_server("127.0.0.1", 0, front, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    store.options = {
        "endpoint_override": f"http://127.0.0.1:{server.port}",
        "region": "us-east-1",
        "access_key": "dummy",
        "secret_key": "dummy",
    }
    store.s3 = pa.fs.S3FileSystem(**store.options, allow_bucket_creation=True)
    store.s3.create_dir(store.bucket)
    store.path = f"{store.bucket}/a.csv"
    FileSink(store.path, filesystem=store.s3).write([{"n": "old"}])
    yield store
    server.shutdown()
    thread.join()


def contents(store):
    gc.collect()  # which is when Arrow would complete an upload that was dropped
    [only] = store.s3.get_file_info(pa.fs.FileSelector(store.bucket, recursive=True))
    return rows_of(FileSource(only.path, filesystem=store.s3))


@pytest.mark.parametrize("in_subtree", [False, True])
def test_an_output_needs_no_delete_and_no_copy_which_stops_at_5_gb(store, in_subtree):
    store.refuses = lambda r: r.method == "DELETE" or "x-amz-copy-source" in r.headers
    sink = FileSink(store.path, filesystem=store.s3)
    if in_subtree:
        sink = FileSink("a.csv", filesystem=pa.fs.SubTreeFileSystem(store.bucket, store.s3))
    sink.write([{"n": "new"}])
    assert contents(store) == [{"n": "new"}]


@pytest.mark.parametrize("background_writes", [True, False])
def test_a_failed_upload_publishes_nothing_and_commits_nothing(
    store, tmp_path, monkeypatch, background_writes
):
    monkeypatch.setattr(stores, "_BYTES_IN_FLIGHT", 1 << 20)
    refusals = iter([True])
    store.refuses = lambda r: r.args.get("partNumber") == "2" and next(refusals, False)
    s3 = pa.fs.S3FileSystem(**store.options, background_writes=background_writes)
    rows = source([pa.table({"n": pa.repeat("x" * 999, 22_000)})])
    with pytest.raises(OSError, match="Access Denied"):
        (rows | Tee(FileSink(tmp_path / "b.csv")) | FileSink(store.path, filesystem=s3)).run()
    assert (contents(store), list(tmp_path.iterdir())) == ([{"n": "old"}], [])


def test_a_finished_upload_is_not_published_if_another_sink_fails_nor_at_exit(store):
    # In another process, as Arrow holds the GIL while it completes an upload that was dropped.
    code = f"""
        from pyarrow.fs import S3FileSystem
        from etlrelay import CsvWriter, FileSink, Tee, source
        remote = FileSink({store.path!r}, filesystem=S3FileSystem(**{store.options!r}))
        full = FileSink("/dev/full", CsvWriter())
        for job in (Tee(remote) | full, Tee(full) | remote):
            try:
                (source([dict(n="new")]) | job).run()
            except OSError as error:
                print(error.strerror)
    """
    result = run_python(code)
    assert (result.returncode, result.stdout) == (0, "No space left on device\n" * 2)
    assert contents(store) == [{"n": "old"}]


def test_a_folder_that_cannot_delete_fails_before_it_publishes(store):
    store.refuses = lambda request: request.method == "DELETE"
    with pytest.raises(PermissionError, match=r"Allow deleting under \.etlrelay"):
        FolderSink(f"{store.bucket}/t", mode="append", filesystem=store.s3).write([{"n": 1}])
    assert rows_of(FileSource(f"{store.bucket}/t", filesystem=store.s3)) == []


@pytest.mark.parametrize("suffix", ["csv", "arrow"])
@pytest.mark.parametrize("new_rows", [2000, 10])
def test_an_object_that_is_replaced_during_a_read_is_an_error(store, tmp_path, suffix, new_rows):
    path = f"{store.bucket}/b.{suffix}"

    def put(letter, count):
        FileSink(path, filesystem=store.s3).write([pa.table({"s": [letter * 50] * count})])

    def replacing_once_begun(request):
        if request.method == "GET" and not request.headers["Range"].startswith("bytes=0-"):
            store.refuses = lambda request: False
            put("b", new_rows)
        return False

    class InParts(CsvReader):
        def read(self, stream):
            stream.peek(1)
            return super().read(stream)

    put("a", 2000)
    store.refuses = replacing_once_begun
    read = FileSource(path, InParts() if suffix == "csv" else None, filesystem=store.s3)
    with pytest.raises(OSError, match=f"b.{suffix} was replaced"):
        (read | FileSink(tmp_path / "out.csv")).run()
    assert list(tmp_path.iterdir()) == []


def test_so_is_a_file_that_is_rewritten_in_another_store(tmp_path):
    class Rewriting:
        def read(self, stream):
            first = stream.read(1)
            (tmp_path / "a.bin").write_bytes(random.Random(1).randbytes(20_001))
            yield {"data": first + stream.read()}

    (tmp_path / "a.bin").write_bytes(bytes(20_000))
    with pytest.raises(OSError, match="was replaced"):
        list(FileSource(tmp_path / "a.bin", Rewriting(), filesystem=fsspec.filesystem("file")))
