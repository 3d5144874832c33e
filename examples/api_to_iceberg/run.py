"""Serve a small API on loopback, and run pipeline.yaml against it.

Needs the `clickhouse` and `iceberg` extras. Kill it at any moment and run it again: the table in
output/readings ends up with each reading once.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pyiceberg.table import StaticTable

READINGS = 2350


class Api(BaseHTTPRequestHandler):
    """GET /latest, and GET /readings/FIRST/LAST."""

    def do_GET(self):
        if self.path == "/latest":
            records = [{"id": READINGS}]
        else:
            first, last = map(int, self.path.split("/")[2:])
            ids = range(first, last + 1)
            records = [{"id": n, "sensor": f"s{n % 7}", "celsius": n % 300 / 10} for n in ids]
        body = "\n".join(map(json.dumps, records)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def command(server, table):
    pipeline = Path(__file__).with_name("pipeline.yaml")
    variables = ["--var", f"API=http://127.0.0.1:{server.server_port}", "--var", f"TABLE={table}"]
    return [sys.executable, "-m", "etlrelay", "run", str(pipeline), *variables]


if __name__ == "__main__":
    table = Path("output/readings").absolute()
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(command(server, table), check=True)
        server.shutdown()
    stored = StaticTable.from_metadata(str(table))
    print(f"{len(stored.scan().to_arrow())} readings in {len(stored.snapshots())} snapshots")
