"""The code in the README, the manual and the examples runs, and prints what the text says."""

import re
import shlex
import shutil
import subprocess
import sys

import duckdb
import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```\n', re.M | re.S)


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def run(folder, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_code_blocks(page, tmp_path):
    shutil.copytree(ROOT / "examples/data", tmp_path, dirs_exist_ok=True)
    found = blocks(page)
    for _, name, text in found:
        if name:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
    (tmp_path / "page.py").write_text("".join(text for kind, _, text in found if kind == "python"))
    assert run(tmp_path, "page.py") == "".join(text for kind, _, text in found if kind == "text")
    for kind, _, text in found:
        for command, shown in re.findall(
            r"^\$? ?(etlrelay .*)\n((?:(?![$]|etlrelay ).*\n)*)", text, re.M
        ):
            if kind in ("sh", "console"):
                printed = run(tmp_path, "-m", *shlex.split(command, comments=True))
                assert kind == "sh" or printed == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            plain = [re.sub(r"[^\w -]", "", heading) for heading in headings]
            assert anchor in [heading.lower().replace(" ", "-") for heading in plain]


EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/run.py")])
PRINTS = {
    "endless_source.py": "Stopped, with every reading stored: True",
    "monthly_report.py": "Read 6,586 rows, rejected 111, and wrote 48",
    "nightly_load.py": "Night 2 loaded 2 rows, and the lake has 5",
    "resumable_enrichment.py": "100 users enriched in 106 calls",
    "asyncio_service.py": "[['tea=3.00', 'coffee=6.00'], ['milk=4.00']]",
    "check_a_step.py": "drop_repeats breaks the law 'split_invariant'",
    "clicks.py": "500",
    "orders.py": "within='order_id')",
    "dask_cluster.py": "3614 flights",
    "enrich_from_http.py": "15 enriched and 1 rejected in 31 calls",
    "flights.py": "Read 3,614 flights, and wrote 1,606",
    "flights_and_weather.py": "{'origin': 'JFK', 'flights': 90}",
    "host_library.py": "['the ###### plan', 'the other plan']",
    "run.py": "2350 readings",
    "upsert_sqlite.py": "2      '10001'  31.5    'TEN'",
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda p: p.name)
def test_examples(example, tmp_path):
    arguments = ["--clicks", "500"] if example.name == "clicks.py" else []
    assert PRINTS[example.name] in run(tmp_path, example, *arguments)


def test_the_flights_example_agrees_with_duckdb(tmp_path):
    run(tmp_path, ROOT / "examples/flights.py")
    query = """
        SELECT flights.* EXCLUDE (line), dep_delay - arr_delay AS gain, name
        FROM (SELECT *, row_number() OVER () AS line FROM read_csv(?, nullstr = 'NA')) AS flights
        LEFT JOIN read_csv(?) USING (carrier) WHERE dep_delay > 0 ORDER BY line
    """
    files = [str(ROOT / "examples/data" / name) for name in ("flights.csv", "airlines.csv")]
    expected = duckdb.sql(query, params=files).to_arrow_table()
    assert duckdb.read_parquet(str(tmp_path / "output/late.parquet")).to_arrow_table() == expected
