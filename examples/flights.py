"""Find the flights that left late, add each airline's name, and write Parquet.

Usage: python examples/flights.py [FLIGHTS.csv [OUTPUT.parquet]]
"""

import sys
from pathlib import Path

from etlrelay import Derive, FileSink, FileSource, Lookup, Metrics, Select, TakeRows, Where, col

DATA = Path(__file__).parent / "data"

clean = Where(col("dep_delay") > 0) | Derive(gain=col("dep_delay") - col("arr_delay"))
enrich = Lookup(FileSource(DATA / "airlines.csv"), on="carrier")


def main(flights=DATA / "flights.csv", output="output/late.parquet"):
    read, written = Metrics(), Metrics()
    (FileSource(flights) | read | clean | enrich | written | FileSink(output)).run()

    print(
        f"Read {read.stats.rows:,} flights, and wrote {written.stats.rows:,} late ones to {output}"
    )
    for batch in FileSource(output) | Select("name", "dest", "dep_delay", "gain") | TakeRows(5):
        print(batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
