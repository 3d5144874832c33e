"""The everyday jobs for which etlrelay loads DuckDB, apart so that the others' memory is theirs."""

import duckdb  # noqa: F401 - before the clock starts
from jobs.with_etlrelay import read, write

from etlrelay import GroupBy, Sort, col, row_count


def group(source, target):
    totals = GroupBy(
        "customer", items=col("quantity").sum(), most=col("amount").max(), n=row_count()
    )
    (read(source) | totals | write(target)).run()


def sort(source, target):
    (read(source) | Sort("amount") | write(target)).run()
