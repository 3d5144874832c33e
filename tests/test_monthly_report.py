"""The monthly report, computed again with the standard library and openpyxl alone."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation

import openpyxl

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
    exported = []
    for sheet in openpyxl.load_workbook(folder / "export.xlsx").worksheets[1:]:
        _, _, header, *rows, _, (_, count, *_) = sheet.values
        assert len(rows) == count
        exported += [dict(zip(header, row, strict=True), channel=sheet.title) for row in rows]
    revisions = sorted(exported, key=lambda row: row["revision"])
    latest = {row["order"]: row for row in revisions}
    paid = [row for row in latest.values() if "paid" in row["status"].lower()]
    groups = {"By channel": defaultdict(list), "By month": defaultdict(list)}
    unusable = {int(row["order"]) for row in paid}
    for row in paid:
        with suppress(ValueError, InvalidOperation):
            day, amount = (
                day_of(row["placed"]),
                Decimal((row["amount"] or "").lstrip("$").replace(",", "")),
            )
            customer = int(row["customer"].rpartition("-")[2])
            if amount > 0 and day.year == 2024:
                month = (regions.get(customer, "unknown"), day.replace(day=1))
                groups["By month"][month].append((customer, amount))
                groups["By channel"][row["channel"],].append((customer, amount))
                unusable.remove(int(row["order"]))

    report = openpyxl.load_workbook(folder / "report.xlsx")
    assert report.sheetnames == list(groups)
    for sheet in report:
        assert (
            list(sheet.values)[1:]
            == [
                (*key, len(orders), len(dict(orders)), float(sum(amount for _, amount in orders)))
                for key, orders in sorted(groups[sheet.title].items())
            ]
            != []
        )
        assert sheet[2][-1].number_format == "$#,##0.00"
    rejects = map(json.loads, (folder / "rejects.jsonl").read_text("utf-8").splitlines())
    assert sorted(record["item"]["order"] for record in rejects) == sorted(unusable) != []
