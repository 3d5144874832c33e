"""Jobs from file to file. Each imports its own library, so that the import is timed too."""

from pathlib import Path

AIRLINES = str(Path(__file__).parents[2] / "examples" / "data" / "airlines.csv")
THREE_COLUMNS = ["dep_delay", "carrier", "origin"]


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
