"""Jobs from file to file. Each imports its own library, so that the import is timed too."""

from pathlib import Path

AIRLINES = str(Path(__file__).parents[2] / "examples" / "data" / "airlines.csv")
THREE_COLUMNS = ["dep_delay", "carrier", "origin"]


def late_etlrelay(source, target):
    from etlrelay import Derive, FileSink, FileSource, Lookup, Where, col

    clean = Where(col("dep_delay") > 0) | Derive(gain=col("dep_delay") - col("arr_delay"))
    enrich = Lookup(FileSource(AIRLINES), on="carrier")
    (FileSource(source) | clean | enrich | FileSink(target)).run()


def late_polars(source, target):
    import polars as pl

    (
        pl.scan_csv(source, null_values="NA")
        .filter(pl.col("dep_delay") > 0)
        .with_columns(
            pl.col("time_hour").str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_zone="UTC"),
            gain=pl.col("dep_delay") - pl.col("arr_delay"),
        )
        .join(pl.scan_csv(AIRLINES), on="carrier", how="left", maintain_order="left")
        .sink_parquet(target, compression="snappy", engine="streaming")
    )


def late_duckdb(source, target):
    import duckdb

    query = """
        SELECT flights.*, dep_delay - arr_delay AS gain, name
        FROM read_csv($source, nullstr = 'NA') AS flights
        LEFT JOIN read_csv($airlines) USING (carrier)
        WHERE dep_delay > 0
    """
    files = {"source": source, "airlines": AIRLINES, "target": target}
    duckdb.execute(f"COPY ({query}) TO $target (FORMAT parquet)", files)


def late_arrow_loop(source, target):
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from pyarrow import csv

    airlines, writer = csv.read_csv(AIRLINES).combine_chunks().to_batches()[0], None
    for batch in csv.open_csv(source):
        late = batch.filter(pc.greater(batch["dep_delay"], 0))
        late = late.append_column("gain", pc.subtract(late["dep_delay"], late["arr_delay"]))
        names = airlines["name"].take(pc.index_in(late["carrier"], airlines["carrier"]))
        late = late.append_column("name", names)
        writer = writer or pq.ParquetWriter(target, late.schema)
        writer.write_batch(late)
    writer.close()


def _total_delay(batches):
    import pyarrow.compute as pc

    return sum(pc.sum(batch.column("dep_delay")).as_py() for batch in batches)


def read_three(source, target):
    from etlrelay import FileSource, Select

    return _total_delay(FileSource(source) | Select(*THREE_COLUMNS))


def read_all(source, target):
    from etlrelay import FileSource

    return _total_delay(FileSource(source))


def route_derive(source, target):
    from etlrelay import Derive, FileSink, FileSource

    add_route = Derive(route=lambda origin, dest: f"{origin}-{dest}")
    (FileSource(source) | add_route | FileSink(target)).run()


def route_rows(source, target):
    from etlrelay import FileSink, FileSource, rows

    @rows
    def add_route(row):
        row["route"] = f"{row['origin']}-{row['dest']}"
        return row

    (FileSource(source) | add_route | FileSink(target)).run()


def route_petl(source, target):
    import petl

    table = petl.fromcsv(source)
    table.addfield("route", lambda row: f"{row['origin']}-{row['dest']}").tocsv(target)


def _busy(row):
    checksum = row["flight"]
    for number in range(400):
        checksum = (checksum * 31 + number) % 65521
    return {"flight": row["flight"], "checksum": checksum}


def _per_file(source, target, processes):
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context

    from etlrelay import FileSink, FileSource, rows, run_per_file

    job = FileSource(f"{source}/*.csv") | rows(_busy) | FileSink(f"{target}/{{stem}}.parquet")
    spawn = get_context("spawn")
    pool = ThreadPoolExecutor(1) if processes == 1 else ProcessPoolExecutor(processes, spawn)
    with pool:
        run_per_file(job, executor=pool)


def per_file_two_processes(source, target):
    _per_file(source, target, 2)


def per_file_one_process(source, target):
    _per_file(source, target, 1)


def import_etlrelay(source, target):
    import etlrelay  # noqa: F401


def import_streamable(source, target):
    import streamable  # noqa: F401
