"""Load daily gzipped JSON Lines exports into SQLite, keeping the latest version of each order.

Needs the `sql` extra. Running it again changes nothing.
"""

from etlrelay import FileSink, FileSource, SqlSink, SqlSource

DATABASE = "sqlite:///output/orders.db"

FileSink("output/orders/day-1.jsonl.gz").write(
    [{"id": 1, "zip": "00742", "total": 20}, {"id": 2, "zip": "10001", "total": 35}]
)
# The second day changes an order, has its first fraction, and brings a new key.
FileSink("output/orders/day-2.jsonl.gz").write(
    [
        {"id": 2, "zip": "10001", "total": 31.5, "coupon": "TEN"},
        {"id": 3, "zip": "02134", "total": 8},
    ]
)

(FileSource("output/orders/*.jsonl.gz") | SqlSink(DATABASE, "orders", "upsert", key="id")).run()

for batch in SqlSource(DATABASE, "SELECT * FROM orders ORDER BY id"):
    print(batch)
