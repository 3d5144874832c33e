"""The monthly report, computed again with the standard library alone."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation

from tests.helpers import ROOT

EXAMPLE = ROOT / "examples/monthly_report.py"


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def day_of(text):
    spelling = "%d/%m/%Y" if "/" in text else "%b %d, %Y" if "," in text else "%Y-%m-%d"
    return datetime.strptime(text, spelling)


def test_the_report_agrees_with_plain_python(tmp_path):
    assert "lambda" not in EXAMPLE.read_text("utf-8")
    subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, check=True)
    folder = tmp_path / "output/monthly_report"

    regions = {int(row["id"]): row["region"] for row in read(folder / "customers.csv")}
    revisions = sorted(read(folder / "export.csv"), key=lambda row: int(row["revision"]))
    latest = {row["order"]: row for row in revisions}
    paid = [row for row in latest.values() if "paid" in row["status"].lower()]
    groups, unusable = defaultdict(list), {int(row["order"]) for row in paid}
    for row in paid:
        with suppress(ValueError, InvalidOperation):
            day, amount = day_of(row["placed"]), Decimal(row["amount"].lstrip("$").replace(",", ""))
            customer = int(row["customer"].rpartition("-")[2])
            if amount > 0 and day.year == 2024:
                groups[f"{day:%Y-%m}", regions.get(customer, "unknown")].append((customer, amount))
                unusable.remove(int(row["order"]))

    assert len(groups) == 12 * 4
    assert read(folder / "report.csv") == [
        {
            "month": month,
            "region": region,
            "orders": str(len(orders)),
            "customers": str(len({customer for customer, _ in orders})),
            "total": str(sum(amount for _, amount in orders)),
        }
        for (month, region), orders in sorted(groups.items())
    ]
    rejects = map(json.loads, (folder / "rejects.jsonl").read_text("utf-8").splitlines())
    assert sorted(record["item"]["order"] for record in rejects) == sorted(unusable) != []
