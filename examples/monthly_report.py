"""Take a messy export to its report: clean it, check it, join the customers, and total by month.

Usage: python examples/monthly_report.py     (makes its own inputs, and writes, under output/)
"""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa

from etlrelay import (
    Cast,
    Check,
    CsvReader,
    Dedupe,
    Derive,
    FileSink,
    FileSource,
    GroupBy,
    Join,
    Rejects,
    Sort,
    Summary,
    Where,
    col,
    row_count,
)

FOLDER = Path("output/monthly_report")
ORDERS, CUSTOMERS = 20_000, 200_000
DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y")

rejects = Rejects(FileSink(FOLDER / "rejects.jsonl"), limit=ORDERS // 10)
export = FileSource(FOLDER / "export.csv", CsvReader(types={"placed": str, "amount": str}))

clean = (
    Dedupe("order", latest="revision")
    | Where(col("status").strip().lower() == "paid")
    | Derive(
        customer=col("customer").strip().upper().removeprefix("C-").cast(int),
        placed=col("placed").to_date(*DATE_FORMATS),
        amount=col("amount").sub(r"[$, ]", ""),
        rejects=rejects,
    )
    | Cast({"amount": pa.decimal128(12, 2)}, rejects=rejects)
)
check = Check(positive=col("amount") > 0, in_2024=col("placed").year() == 2024, rejects=rejects)
join = Join(FileSource(FOLDER / "customers.csv"), on={"customer": "id"}, how="left")
total = (
    Derive(month=col("placed").strftime("%Y-%m"), region=col("region").fill_null("unknown"))
    | GroupBy(
        "month",
        "region",
        orders=row_count(),
        customers=col("customer").count_distinct(),
        total=col("amount").sum(),
    )
    | Sort("month", "region")
)
report = export | clean | check | join | total | FileSink(FOLDER / "report.csv")


def messy_orders(chance):
    """Each order once or twice, spelt in several ways, and a few beyond repair."""
    for order in range(ORDERS):
        customer = chance.randrange(CUSTOMERS + 2000)  # some are not in the customers' file
        placed = date(2024, 1, 1) + timedelta(chance.randrange(-2, 366))
        for revision in chance.choices([[1], [1, 2], [2, 1]], [18, 1, 1])[0]:
            amount = chance.randrange(-1000, 250_000) / 100
            yield [
                order,
                revision,
                chance.choice(["C-{:06}", " c-{} ", "{}"]).format(customer),
                placed.strftime(chance.choices([*DATE_FORMATS, "%Y-02-30"], [99, 50, 50, 1])[0]),
                chance.choices(["{:.2f}", "${:,.2f}", "tbd", ""], [99, 99, 1, 1])[0].format(amount),
                chance.choice(["paid", "Paid", " PAID ", "cancelled"]),
            ]


def write_csv(name, header, rows):
    with open(FOLDER / name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def make_inputs():
    chance = random.Random(2024)
    FOLDER.mkdir(parents=True, exist_ok=True)
    header = ["order", "revision", "customer", "placed", "amount", "status"]
    write_csv("export.csv", header, messy_orders(chance))
    regions = chance.choices(["Americas", "Asia", "Europe"], k=CUSTOMERS)
    write_csv("customers.csv", ["id", "region"], enumerate(regions))


if __name__ == "__main__":
    make_inputs()
    summary = Summary()
    report.run(summary=summary)
    print(f"Read {summary.read:,} rows, rejected {summary.rejected}, and wrote {summary.written}")
    print(FileSource(FOLDER / "report.csv").head(4))
