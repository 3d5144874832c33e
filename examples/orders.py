"""Keep two tables, of orders and of their lines, equal to a web service's data.

Usage: python examples/orders.py [SERVICE_URL DATABASE_URL]     (needs the extras `http` and `sql`)

Run it each night, or again after a crash. With no URLs, it starts a small service and uses SQLite.
"""

import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from etlrelay import (
    Checkpoint,
    Drop,
    Explode,
    Flatten,
    HttpSource,
    PerSegment,
    Rename,
    Select,
    SqlSink,
    Summary,
    Tee,
)

OUTPUT = Path("output/orders")
TABLES = [
    "orders (id INTEGER PRIMARY KEY, status TEXT NOT NULL, version INTEGER NOT NULL)",
    """lines (order_id INTEGER REFERENCES orders (id), item VARCHAR(100), quantity INTEGER NOT NULL,
              PRIMARY KEY (order_id, item))""",
]
LINES = pa.list_(pa.struct({"item": pa.string(), "quantity": pa.int64()}))


def create_tables(database):
    with sa.create_engine(database, poolclass=sa.NullPool).begin() as connection:
        for table in TABLES:
            connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {table}")


def job(service, database):
    changed = HttpSource(
        service,
        at="data",
        next="next",
        types={"lines": LINES},
        cursor="version",
        since="since",
        key="id",
    )
    lines = (
        Select("id", "lines")
        | Explode("lines")
        | Flatten("lines")
        | Rename({"id": "order_id", "lines.item": "item", "lines.quantity": "quantity"})
        # All of an order's lines come from its one record, and so in one segment.
        | PerSegment(SqlSink(database, "lines", "sync", ["order_id", "item"], within="order_id"))
    )
    return changed | Tee(lines) | Drop("lines") | SqlSink(database, "orders", "upsert", "id")


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        order = {"id": 1, "status": "new", "version": 1, "lines": [{"item": "tea", "quantity": 2}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [order], "next": None}).encode())


if __name__ == "__main__":
    if not (urls := sys.argv[1:]):
        shutil.rmtree(OUTPUT, ignore_errors=True)
        OUTPUT.mkdir(parents=True)
        shop = HTTPServer(("127.0.0.1", 0), Shop)
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{shop.server_port}/orders", f"sqlite:///{OUTPUT}/shop.db"]
    create_tables(urls[1])
    job(*urls).run(checkpoint=Checkpoint(OUTPUT / "state"), summary=(summary := Summary()))
    print(summary)
