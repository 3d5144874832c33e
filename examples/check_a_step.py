"""Find the bugs in three innocent-looking steps. Needs the `testing` extra."""

import pyarrow as pa
from more_itertools import chunked

from etlrelay import Batch, Buffer, Dedupe, rows, stage
from etlrelay.testing import check_processor

PEOPLE = {"name": str, "age": int}


@rows
def tidy_name(row):
    return {**row, "name": row["name"].strip()}


def drop_repeats(batch):
    first_of_each = {row["name"]: row for row in reversed(batch.rows())}
    return Batch.from_rows(first_of_each.values(), batch.schema)


@stage
def pages(items):
    page = []
    for item in items:
        page.append(item)
        if len(page) == 500:
            yield page
            page = []


for step, inputs in [(tidy_name, PEOPLE), (drop_repeats, PEOPLE), (pages, int)]:
    try:
        check_processor(step, inputs)
    except AssertionError as failure:
        print(failure, end="\n\n\n")

# The first is right if names are never null, and the others have built-ins.
check_processor(tidy_name, pa.schema([pa.field("name", pa.string(), nullable=False)]))
check_processor(Dedupe("name"), PEOPLE, also=["idempotent"])
check_processor(Buffer(500), int, like=lambda items: chunked(items, 500))
print("The mended steps keep every law.")
