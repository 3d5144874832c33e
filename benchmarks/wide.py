"""How the cost of table steps grows with the number of columns, as a Markdown table.

Usage: python benchmarks/wide.py [COLUMNS]     (20,000 by default)

Each job runs on that many columns and on a quarter of them, so a ratio near 4 is linear growth.
"""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import consume

from etlrelay import Cast, Derive, Drop, FileSource, Lookup, Sort, Where, col, source


def jobs(width, path):
    names = [f"c{number}" for number in range(width)]
    table = pa.table(dict.fromkeys(names, pa.array([1, 2])))
    pq.write_table(table, path)
    other = table.rename_columns(["c0", *(f"other {name}" for name in names[1:])])
    growing = [pa.table({"key": [-number], name: [1]}) for number, name in enumerate(names[::10])]
    return {
        "`Where` on Parquet": FileSource(path) | Where(col("c1") > 1),
        "`Drop`": source([table]) | Drop(*names[1:]),
        "`Cast`": source([table]) | Cast(dict.fromkeys(names, float)),
        "`Derive`": source([table]) | Derive(**{f"new {name}": col(name) + 1 for name in names}),
        "`Lookup`": source([table]) | Lookup(other, on="c0"),
        "`Sort`, of a tenth as many batches that each add a column": source(growing) | Sort("key"),
    }


def seconds(job):
    start = time.process_time()
    consume(job)
    return time.process_time() - start


if __name__ == "__main__":
    width = int(sys.argv[1]) if sys.argv[1:] else 20_000
    with tempfile.TemporaryDirectory() as folder:
        _, few, many = (
            {name: seconds(job) for name, job in jobs(n, Path(folder, "wide.parquet")).items()}
            for n in (10, width // 4, width)  # the first loads the libraries
        )
    print(f"| Job | CPU seconds for {width:,} columns | Times those for a quarter |\n|---|--:|--:|")
    for name, taken in many.items():
        print(f"| {name} | {taken:.2f} | {taken / few[name]:.1f} |")
