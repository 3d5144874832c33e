"""Files that come from a web server."""

import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
import urllib3

from etlrelay import Checkpoint, CsvReader, FileSource, JsonlReader, LinesReader, PerSegment, sink

pytestmark = pytest.mark.usefixtures("in_a_folder")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.server.replies[self.path])

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.replies, web.url = {}, f"http://127.0.0.1:{web.server_port}"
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
