"""Copy only the new and changed rows of a table, each night. Needs the extra `sql`."""

import shutil
from pathlib import Path

from etlrelay import Checkpoint, FileSource, FolderSink, SqlSink, SqlSource, Summary

OUTPUT = Path("output/nightly")
SHOP = f"sqlite:///{OUTPUT}/shop.db"
DAYS = [
    [(1, "new", "09:00"), (2, "new", "09:30"), (3, "new", "17:00")],
    # Order 4 has the same time as the last row that was loaded, and is still found.
    [(4, "new", "17:00"), (1, "paid", "18:15")],
]

shutil.rmtree(OUTPUT, ignore_errors=True)
OUTPUT.mkdir(parents=True)
orders = SqlSource(SHOP, "SELECT * FROM orders", cursor="updated_at")
job = orders | FolderSink(OUTPUT / "lake", mode="append")

for night, changes in enumerate(DAYS, 1):
    SqlSink(SHOP, "orders", mode="upsert", key="id").write(
        {"id": number, "status": status, "updated_at": f"2024-05-01 {time}"}
        for number, status, time in changes
    )
    job.run(checkpoint=Checkpoint(OUTPUT / "state", rows=100_000), summary=(summary := Summary()))
    stored = len(FileSource(OUTPUT / "lake").to_batch())
    print(f"Night {night} loaded {summary.written} rows, and the lake has {stored}")
