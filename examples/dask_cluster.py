"""Run a pipeline on a Dask cluster. Needs `pip install distributed`."""

from pathlib import Path

from distributed import Client, LocalCluster

from etlrelay import Derive, FileSink, FileSource, FolderSink, Where, col

FLIGHTS = FileSource(Path(__file__).parent / "data" / "flights.csv")


def main():
    for day in range(1, 5):
        (FLIGHTS | Where(col("day") == day) | FileSink(f"output/days/{day}.csv")).run()

    job = (
        FileSource("output/days/*.csv")
        | Derive(route=lambda origin, dest: f"{origin}-{dest}")
        | FolderSink("output/routes")
    )
    cluster = LocalCluster(
        n_workers=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # for its health checks
    )
    with cluster, Client(cluster) as client:
        job.run(executor=client.get_executor(pure=False))

    print(sum(map(len, FileSource("output/routes"))), "flights in output/routes")


if __name__ == "__main__":
    main()
