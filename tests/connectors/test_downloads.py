"""Files that come from a web server."""

import gzip
import io
import os
import socket
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import pytest
import urllib3

from etlrelay import (
    Checkpoint,
    CsvReader,
    FileSink,
    FileSource,
    JsonlReader,
    LinesReader,
    PerSegment,
    sink,
)
from tests.connectors.loading import load, numbers
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        replies = self.server.replies
        self.wfile.write(replies.get(self.path) or replies[self.path.partition("?")[0]])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.replies, web.url = {}, f"http://127.0.0.1:{web.server_port}"
        web.asked = []
        thread = threading.Thread(target=web.serve_forever, args=[0.01])
        thread.start()
        yield web
        web.shutdown()
        thread.join()


def reply(body, *headers, status="200 OK", chunked=False):
    if chunked:
        size, body = "Transfer-Encoding: chunked", b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    else:
        size = f"Content-Length: {len(body)}"
    lines = [f"HTTP/1.1 {status}", "Connection: close", size, *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def unchecked(url):
    """As requests' `raw` was with urllib3 1."""
    response = urllib3.request("GET", url, preload_content=False, retries=False)
    response.enforce_content_length = False
    return response


@pytest.mark.parametrize(
    ("opener", "chunked"),
    [
        (urlopen, False),
        (urlopen, True),
        (lambda url: io.BufferedReader(urlopen(url)), False),
        (unchecked, False),
    ],
)
@pytest.mark.parametrize(
    ("reader", "body"),
    [
        (CsvReader(), b"n\n1\n1234567890\n"),
        (JsonlReader(), b'{"n": 1}\n{"n": 2}\n\n'),
        (LinesReader(), b"one\na long line\n"),
    ],
    ids=["csv", "jsonl", "lines"],
)
def test_a_response_that_is_cut_short_is_an_error(server, opener, chunked, reader, body):
    whole, committed = reply(body, chunked=chunked), []
    server.replies = {"/whole": whole, "/cut": whole[:-10]}
    with opener(f"{server.url}/whole") as response:
        assert list(FileSource(response, reader)) == list(FileSource(io.BytesIO(body), reader))
    with opener(f"{server.url}/cut") as response:
        job = FileSource(response, reader) | PerSegment(sink(committed.extend))
        with pytest.raises(ConnectionError, match="before the end of the file"):
            job.run(checkpoint=Checkpoint(None, rows=1))
    assert committed in ([], ["one"])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.csv.xz", "a.parquet", "a.xlsx"])
def test_a_url_is_read_by_the_suffix_of_its_path_with_one_request(server, name):
    FileSink(name).write([{"n": 1}, {"n": 2}])
    server.replies = {f"/%C3%A9%20{name}": reply(Path(name).read_bytes())}
    files = FileSource(f"{server.url}/é {name}?as=x.json", path_column="from")
    assert rows_of(files) == [{"n": n, "from": f"{server.url}/é {name}"} for n in (1, 2)]
    assert numbers(files, rows=1) == [1, 2]
    assert len(server.asked) == 2


def test_a_zip_is_downloaded_once(server):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", "n\n1\n")
        archive.writestr("b.csv", "n\n2\n")
    server.replies = {"/a.zip": reply(Path("a.zip").read_bytes())}
    files = FileSource(f"{server.url}/a.zip")
    assert rows_of(files) == load(files) + load(files) == [{"n": 1}, {"n": 2}]
    assert len(server.asked) == 3


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_body_that_the_server_says_it_compressed(server, name):
    server.replies = {f"/{name}": reply(gzip.compress(b"n\n1\n"), "Content-Encoding: gzip")}
    assert rows_of(FileSource(f"{server.url}/{name}")) == [{"n": 1}]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (reply(b"n\n1\n22\n")[:-2], ConnectionError, "before the end"),
        (reply(b"n\n1\n22\n", chunked=True)[:-5], ConnectionError, "before the end"),
        (b"nonsense\r\n", ConnectionError, "download failed"),
        (reply(b"n\n1\n", status="404 Not Found"), FileNotFoundError, "answered 404"),
        (reply(b"n\n1\n", status="403 Forbidden"), PermissionError, "answered 403"),
        (reply(b"n\n1\n", status="206 Partial Content"), OSError, "answered 206"),
        (reply(b"", "Location: ?token=hunter2", status="302 Found"), OSError, "answered 302"),
        (reply(b"", "Location: file:///a.csv?hunter2", status="302 Found"), OSError, "302"),
        (reply(b"\n<!DOCTYPE html>\n<p>Log in"), ValueError, "a web page in place of"),
        (reply(b"\xef\xbb\xbf<!DOCTYPE html>\n<p>Log in"), ValueError, "a web page in place of"),
        (reply(b"<?xml ?>\n<!-- a\nb -->\n<html>\n"), ValueError, "a web page in place of"),
    ],
    ids=range(11),
)
def test_a_failed_download_gives_no_row_and_shows_no_secret(server, answer, kind, words):
    server.replies, committed = {"/a.csv": answer}, []
    url = server.url.replace("//", "//ann:hunter2@") + "/a.csv?k=hunter2&to=a@b#hunter2"
    job = FileSource(url, LinesReader()) | PerSegment(sink(committed.extend))
    with pytest.raises(kind, match=rf"{server.url}/a\.csv: .*{words}") as caught:
        job.run(checkpoint=Checkpoint("state", rows=1))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(job)
    assert committed == []


def test_a_url_that_leads_nowhere_shows_no_secret():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        for secret, kind in [("hunter2", ConnectionError), ("hunter2/x", ValueError)]:
            with pytest.raises(kind) as caught:
                rows_of(FileSource(f"http://ann:{secret}@{host}/a.csv"))
            assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_a_login_follows_a_redirect_only_within_its_host(server):
    elsewhere = server.url.replace("127.0.0.1", "localhost")
    server.replies = {
        "/a.csv": reply(b"", "Location: /b", status="302 Found"),
        "/b": reply(b"", f"Location: {elsewhere}/c", status="307 Temporary Redirect"),
        "/c": reply(b"n\n1\n"),
    }
    assert rows_of(FileSource(server.url.replace("//", "//ann:p%40ss@") + "/a.csv")) == [{"n": 1}]
    login = "Basic YW5uOnBAc3M="
    assert server.asked == [("/a.csv", login), ("/b", login), ("/c", None)]


def test_a_url_resumes_with_new_credentials_and_none_is_saved(server):
    def files(secret, **options):
        query = f"day=1&token={secret}&X-Amz-Signature={secret}&k=hunter0"
        return FileSource(
            server.url.replace("//", f"//ann:{secret}@") + f"/a.csv?{query}", **options
        )

    server.replies = {"/a.csv": reply(b"n\n1\n2\n3\n")}
    assert numbers(files("hunter1"), segments=1) + numbers(files("hunter2")) == [1, 2, 3]
    server.replies = {"/a.csv": reply(b"n\n1\n2\n4\n")}
    with pytest.raises(ValueError, match="has changed.*changed='reload'"):
        load(files("hunter3"))
    assert numbers(files("hunter3", changed="reload")) == [1, 2, 4]
    server.replies = {"/a.csv": reply(b"n\n1\n2\n4\n5\n6")}
    assert numbers(files("hunter3", changed="append")) == [5]
    saved = b"".join(path.read_bytes() for path in Path("state").rglob("*") if path.is_file())
    assert b"/a.csv" in saved
    assert b"hunter" not in saved


def test_urls_that_differ_only_in_their_query_are_two_files(server):
    names = ["page=1", "page=2", "token=1", "token=2"]
    server.replies = {f"/a.csv?{name}": reply(b"n\n1\n") for name in names}
    urls = [server.url + path for path in server.replies]
    assert numbers(FileSource(urls[:2])) == [1, 1]
    os.rename("state", "other")
    with pytest.raises(ValueError, match="differ only in their credentials"):
        load(FileSource(urls[2:]))
