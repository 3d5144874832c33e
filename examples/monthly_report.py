"""Take a messy workbook to its report: clean it, check it, join the customers, and total it twice.

Usage: python examples/monthly_report.py     (makes its own inputs, and writes, under output/)
"""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import xlsxwriter

from etlrelay import (
    Cast,
    Check,
    Dedupe,
    Derive,
    ExcelReader,
    ExcelWriter,
    Expect,
    FileSink,
    FileSource,
    GroupBy,
    Join,
    Rejects,
    Sort,
    Summary,
    Tee,
    Where,
    col,
    row_count,
)

FOLDER = Path("output/monthly_report")
ORDERS, CUSTOMERS = 6_000, 200_000
CHANNELS = ["Web", "Shops", "Phone"]  # a sheet for each
DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y")

rejects = Rejects(FileSink(FOLDER / "rejects.jsonl"), limit=0.05)
export = FileSource(
    FOLDER / "export.xlsx",
    ExcelReader(
        CHANNELS,
        sheet_column="channel",
        skip_footer=1,
        types={"customer": str, "placed": str, "amount": str},
    ),
) | Expect(unique=["order", "revision"], min_rows=1000)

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
totals = {
    "orders": row_count(),
    "customers": col("customer").count_distinct(),
    "total": col("amount").sum(),
}
formats = {"orders": "#,##0", "customers": "#,##0", "total": "$#,##0.00"}
by_channel = (
    GroupBy("channel", **totals)
    | Sort("channel")
    | FileSink(FOLDER / "report.xlsx", ExcelWriter("By channel", formats=formats))
)
by_month = (
    Derive(month=col("placed").truncate("month"), region=col("region").fill_null("unknown"))
    | GroupBy("region", "month", **totals)
    | Sort("region", "month")
    | FileSink(
        FOLDER / "report.xlsx", ExcelWriter("By month", formats=formats | {"month": "mmm yyyy"})
    )
)
report = export | clean | check | join | Tee(by_channel) | by_month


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


def write_export(orders):
    """As a person would lay it out: a title above each table, and a total below."""
    header = ["order", "revision", "customer", "placed", "amount", "status"]
    with xlsxwriter.Workbook(FOLDER / "export.xlsx") as book:
        book.add_worksheet("Notes").write("A1", "Amounts are in dollars.")
        for number, channel in enumerate(CHANNELS):
            own = [order for order in orders if order[0] % len(CHANNELS) == number]
            rows = [[f"{channel} orders, 2024"], [], header, *own, [], ["Total rows", len(own)]]
            sheet = book.add_worksheet(channel)
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)


def make_inputs():
    chance = random.Random(2024)
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_export(list(messy_orders(chance)))
    regions = chance.choices(["Americas", "Asia", "Europe"], k=CUSTOMERS)
    with open(FOLDER / "customers.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "region"], *enumerate(regions)])


if __name__ == "__main__":
    make_inputs()
    summary = Summary()
    report.run(summary=summary)
    print(f"Read {summary.read:,} rows, rejected {summary.rejected}, and wrote {summary.written}")
    print(FileSource(FOLDER / "report.xlsx", ExcelReader("By channel")).to_batch())
