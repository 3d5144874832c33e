"""500 tasks of two queries each. The libraries are imported here, before the clock starts."""

import json
from pathlib import Path

import chdb

from etlrelay import load_pipeline

PIPELINE = """
Init: {Queries: [create]}
Source: {Query: tasks}
Stages:
  - Execute: {Queries: [total, store]}
  - Buffer: {Leave: export}
"""
QUERIES = {
    "create": "CREATE TABLE totals (n UInt64, total UInt64) ENGINE = Memory",
    "tasks": "SELECT number AS N FROM numbers(500)",
    "total": "SELECT sum(number) AS TOTAL FROM numbers({{.N}})",
    "store": "INSERT INTO totals SELECT {{.N}}, {{.TOTAL}}",
    "export": "INSERT INTO FUNCTION file('{{.OUT}}', Parquet) SELECT * FROM totals",
}


def tasks_etlrelay(source, target):
    folder = Path(target).parent
    for name, sql in QUERIES.items():
        (folder / f"{name}.sql").write_text(sql)
    (folder / "pipeline.yaml").write_text(PIPELINE)
    load_pipeline(folder / "pipeline.yaml", {"OUT": target}).run()


def tasks_chdb(source, target):
    with chdb.connect() as connection:

        def run(name, **variables):
            sql = QUERIES[name]
            for key, value in variables.items():
                sql = sql.replace(f"{{{{.{key}}}}}", str(value))
            return list(map(json.loads, connection.query(sql, "JSONEachRow").bytes().splitlines()))

        run("create")
        for task in run("tasks"):
            run("store", **task, **run("total", **task)[0])
        run("export", OUT=target)
