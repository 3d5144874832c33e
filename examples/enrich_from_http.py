"""Enrich rows from a slow and flaky HTTP API, within its rate limit, and keep the failures."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from etlrelay import FileSink, FileSource, Metrics, Pipe, Rejects, ToRows

AIRLINES = Path(__file__).parent / "data" / "airlines.csv"
requests = Counter()


class FlakyApi(BaseHTTPRequestHandler):
    """Fails every first request, and has never heard of the carrier OO."""

    def do_GET(self):
        requests[self.path] += 1
        time.sleep(0.05)
        if self.path == "/OO" or requests[self.path] == 1:
            return self.send_error(404 if self.path == "/OO" else 503)
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps({"profile": f"carriers{self.path}"}).encode())

    def log_message(self, *_):
        pass


def add_profile(row):
    try:
        with urlopen(
            f"http://127.0.0.1:{server.server_port}/{row['carrier']}", timeout=10
        ) as reply:
            return row | json.load(reply)
    except HTTPError as error:
        if error.code == 404:  # asking again would not help
            raise LookupError(f"unknown carrier {row['carrier']}") from error
        raise


server = ThreadingHTTPServer(("127.0.0.1", 0), FlakyApi)
threading.Thread(target=server.serve_forever, daemon=True).start()

enrich = Metrics(
    Pipe(
        add_profile,
        concurrency=8,
        output_order="input",
        rate=40,
        retries=3,
        retry_on=OSError,
        rejects=Rejects(FileSink("output/rejects.jsonl"), on=LookupError, limit=5),
    )
)
(FileSource(AIRLINES) | ToRows() | enrich | FileSink("output/airlines.csv")).run()
server.shutdown()

print(
    f"{enrich.stats.rows} enriched and {enrich.stats.errors} rejected in {requests.total()} calls"
)
print(Path("output/rejects.jsonl").read_text("utf-8"), end="")
