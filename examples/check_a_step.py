"""Find the bugs in two innocent-looking steps. Needs the `testing` extra."""

import pyarrow as pa

from etlrelay import Batch, Dedupe, rows
from etlrelay.testing import check_processor

PEOPLE = {"name": str, "age": int}


@rows
def tidy_name(row):
    return {**row, "name": row["name"].strip()}


def drop_repeats(batch):
    first_of_each = {row["name"]: row for row in reversed(batch.rows())}
    return Batch.from_rows(first_of_each.values(), batch.schema)


for step in (tidy_name, drop_repeats):
    try:
        check_processor(step, PEOPLE)
    except AssertionError as failure:
        print(failure, end="\n\n\n")

# The first is right if names are never null, and the second has a built-in that keeps state.
check_processor(tidy_name, pa.schema([pa.field("name", pa.string(), nullable=False)]))
check_processor(Dedupe("name"), PEOPLE, also=["idempotent"])
print("The mended steps keep every law.")
