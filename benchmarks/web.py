"""`HttpSource` into Parquet, with a checkpoint, against a loop over httpx, as a Markdown table.

Usage: python benchmarks/web.py

A process of its own serves 200 pages of 500 records on loopback. The loop also writes Parquet.
"""

import json
import multiprocessing
import tempfile
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq

from etlrelay import Checkpoint, FolderSink, HttpSource

PAGES, RECORDS, ROUNDS = 200, 500, 5


def page(number):
    ids = range(number * RECORDS, (number + 1) * RECORDS)
    records = [
        {
            "id": n,
            "name": f"order {n}",
            "total": n % 9973 / 4,
            "paid": n % 2 == 0,
            "to": {"zip": f"{n:05}"},
        }
        for n in ids
    ]
    return json.dumps({"data": records, "next": f"/{number + 1}" if number + 1 < PAGES else None})


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(page(int(self.path[1:])).encode())

    def log_message(self, *_):
        pass


def ours(url, folder):
    job = HttpSource(f"{url}/0", at="data", next="next") | FolderSink(folder / "out", mode="append")
    job.run(checkpoint=Checkpoint(folder / "state"))


def bare(url, folder):
    tables, path = [], "/0"
    with httpx.Client(base_url=url) as client:
        while path:
            body = client.get(path).json()
            tables.append(pa.Table.from_pylist(body["data"]))
            path = body["next"]
    pq.write_table(pa.concat_tables(tables), folder / "out")


def seconds(load, url):
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        load(url, Path(folder))
        spent = time.process_time() - started
        assert len(pq.read_table(Path(folder) / "out")) == PAGES * RECORDS
    return spent


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Service)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    mine, theirs = (min(seconds(each, address) for _ in range(ROUNDS)) for each in (ours, bare))
    print(f"| CPU seconds | Ratio to httpx |\n|--:|--:|\n| {mine:.2f} | {mine / theirs:.2f} |")
