"""The everyday jobs in DuckDB."""

import duckdb
from jobs.files import AIRLINES

database = duckdb.connect(config={"autoinstall_known_extensions": False})
# Told, since it would take two of the texts for a UUID and a time, which the others do not.
EVENT = """{
    id: 'TEXT', "at": 'TEXT', kind: 'TEXT', user: 'STRUCT(id BIGINT, mobile BOOL, city TEXT)',
    amount: 'DOUBLE', tags: 'TEXT[]'
}"""


def text(value):
    """As a literal, because passing a parameter would import pandas."""
    return "'" + value.replace("'", "''") + "'"


def read(path):
    return f"read_json({text(path)}, columns = {EVENT})" if path.endswith(".jsonl") else text(path)


def write(query, path):
    database.execute(f"COPY ({query}) TO {text(path)}")


def convert(source, target):
    write(f"FROM {read(source)}", target)


def first_ids(source, target):
    write(f"FROM {read(source)} WHERE id < 1000", target)


def group(source, target):
    totals = "sum(quantity)::BIGINT AS items, max(amount) AS most, count(*) AS n"
    write(f"SELECT customer, {totals} FROM {read(source)} GROUP BY customer", target)


def sort(source, target):
    write(f"FROM {read(source)} ORDER BY amount", target)


def late(source, target):
    query = f"""
        SELECT flights.*, dep_delay - arr_delay AS gain, name
        FROM read_csv({text(source)}, nullstr = 'NA') AS flights
        LEFT JOIN {read(AIRLINES)} USING (carrier)
        WHERE dep_delay > 0
    """
    write(query, target)
