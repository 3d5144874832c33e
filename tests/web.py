"""A web service on loopback, which answers by a function."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serving(answer):
    """`answer(request)` gives a body, or a tuple of a status, headers and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, query = urlsplit(self.path)[2:4]
            request = SimpleNamespace(
                path=path, params=dict(parse_qsl(query)), headers=self.headers
            )
            requests.append(request)
            given = answer(request)
            status, headers, body = given if isinstance(given, tuple) else (200, {}, given)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
            thread.join()


def paged(rows, size, extra=""):
    """Pages of `rows` under "data", with the URL of the next under "next"."""

    def answer(request):
        start = int(request.params.get("from", 0))
        following = f"?from={start + size}{extra}" if start + size < len(rows) else None
        return {"data": rows[start : start + size], "next": following}

    return answer
