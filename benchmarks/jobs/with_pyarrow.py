"""The everyday jobs in pyarrow's own calls, with no check on values.

etlrelay is built on these calls, so they show how much of its time is its own.
"""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.acero
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from jobs.files import AIRLINES

USER = pa.struct({"id": pa.int64(), "mobile": pa.bool_(), "city": pa.string()})
EVENT = pa.schema(
    dict.fromkeys(["id", "at", "kind"], pa.string())
    | {"user": USER, "amount": pa.float64(), "tags": pa.list_(pa.string())}
)


def read(path, columns=()):
    if path.endswith(".csv"):
        options = pa.csv.ConvertOptions(strings_can_be_null=True, include_columns=columns)
        return pa.csv.read_csv(path, convert_options=options)
    if path.endswith(".jsonl"):
        return pa.json.read_json(path, parse_options=pa.json.ParseOptions(explicit_schema=EVENT))
    return pq.ParquetFile(path).read()


def as_csv(batch, has_header=False):
    options = pa.csv.WriteOptions(include_header=has_header)
    pa.csv.write_csv(batch, out := pa.BufferOutputStream(), options)
    return out.getvalue()


def write(table, path):
    if path.endswith(".parquet"):  # with etlrelay's settings, which are quicker than the defaults
        pq.write_table(table, path, row_group_size=1 << 17, dictionary_pagesize_limit=1 << 17)
        return
    with open(path, "wb") as file, ThreadPoolExecutor(pa.cpu_count()) as pool:
        file.write(as_csv(table.slice(0, 0), has_header=True))
        file.writelines(pool.map(as_csv, table.to_batches(8192)))


def convert(source, target):
    write(read(source), target)


def group(source, target):
    totals = [("quantity", "sum"), ("amount", "max"), ([], "count_all")]
    table = read(source, ["customer", "quantity", "amount"]).group_by("customer").aggregate(totals)
    write(table.rename_columns(["customer", "items", "most", "n"]), target)


def sort(source, target):
    write(read(source).sort_by("amount"), target)


def late(source, target):
    flights, airlines = read(source), read(AIRLINES)
    table = flights.filter(pc.greater(flights["dep_delay"], 0))
    table = table.append_column("gain", pc.subtract(table["dep_delay"], table["arr_delay"]))
    names = airlines["name"].take(pc.index_in(table["carrier"], airlines["carrier"]))
    write(table.append_column("name", names), target)
