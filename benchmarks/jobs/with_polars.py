"""The everyday jobs in Polars, streaming."""

import polars as pl
from jobs.files import AIRLINES


def read(path):
    if path.endswith(".csv"):
        return pl.scan_csv(path, try_parse_dates=True)
    return pl.scan_ndjson(path) if path.endswith(".jsonl") else pl.scan_parquet(path)


def write(frame, path):
    if path.endswith(".parquet"):
        frame.sink_parquet(path, compression="snappy", engine="streaming")
    else:
        (frame.sink_csv if path.endswith(".csv") else frame.sink_ndjson)(path, engine="streaming")


def convert(source, target):
    write(read(source), target)


def first_ids(source, target):
    write(read(source).filter(pl.col("id") < 1000), target)


def group(source, target):
    totals = {"items": pl.col("quantity").sum(), "most": pl.col("amount").max(), "n": pl.len()}
    write(read(source).group_by("customer").agg(**totals), target)


def sort(source, target):
    write(read(source).sort("amount"), target)


def late(source, target):
    frame = (
        pl.scan_csv(source, null_values="NA")
        .filter(pl.col("dep_delay") > 0)
        .with_columns(
            pl.col("time_hour").str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_zone="UTC"),
            gain=pl.col("dep_delay") - pl.col("arr_delay"),
        )
        .join(pl.scan_csv(AIRLINES), on="carrier", how="left", maintain_order="left")
    )
    write(frame, target)
