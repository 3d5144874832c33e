"""Lines above the header are skipped, and no line of a table is taken for one."""

import csv
import io
import random

import pytest

from tests.formats.test_csv_advice import advised, attempt, follow
from tests.formats.test_csv_reader import read

TABLES = ["day,sum\n2024-01-31,5\n2024-02-01,6\n", "who,city,kind\nAnn,Oslo,a\nBo,Rome,b\n"]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "top",
    [
        "Stock\n",
        "Stock, 2023\n\n",
        '"Stock, north; south"\n',
        "# made by: scale 4\n# units: kg, m\n#\n",
        "Account:{}4711\nFrom:{}01.01.2024\n\n",
        'A 5" title\n',
    ],
)
def test_a_file_with_titles_reads_as_its_table(top, delimiter, table):
    assert read(top.replace("{}", delimiter) + table.replace(",", delimiter)) == read(table)


@pytest.mark.parametrize(
    "text",
    [
        "# of items,price\nsome,unknown\n3,4\n5,6\n",
        "Name:,score\nAnn,absent\nBo,5\nCy,6\n",
        "route\nOslo|Rome\nBern|Riga\nKyiv|Graz\n",
        "Name:\nLee, Bo\nKim, Al\n",
    ],
)
def test_two_lines_that_could_be_the_header_are_refused(text):
    rows, [message] = attempt(text, {})
    assert rows is None
    assert len(attempt(text, advised(message)[1])[0]) == text.count("\n") - 1


WORDS = "red green Oslo Rome Ann Bo Lee fig nut open closed north".split()  # noqa: SIM905
NAMES = ["id", "name", "note", "# of items", "Q1", "Price: net", "total, net", "Name:", "a b"]
CELLS = [
    lambda rng: rng.choice(WORDS),
    lambda rng: str(rng.randrange(999)),
    lambda rng: f"2024-01-{rng.randrange(10, 28)}",
    lambda rng: rng.choice([rng.choice(WORDS), "5", "7", "9"]),
    lambda rng: "#" + rng.choice(WORDS),
    *(lambda rng, m=mark: m.join(rng.sample(WORDS, 2)) for mark in (", ", ": ", ";", "|", "")),
]


def test_no_row_of_a_plain_table_is_taken_for_a_title():
    refused = 0
    for rng in map(random.Random, range(150)):
        cells, gaps = rng.choices(CELLS, k=rng.randint(2, 5)), rng.choice([0, 0.3, 0.6])
        count = rng.choice([1, 3, 6, 30])
        rows = ([cell(rng) * (rng.random() >= gaps) for cell in cells] for _ in range(count))
        table = [rng.sample(NAMES, len(cells)), *filter(any, rows)]
        csv.writer(out := io.StringIO(), delimiter=rng.choice(",;\t")).writerows(table)
        found = attempt(out.getvalue(), {})[0]
        refused += found is None
        assert found is None or len(found) == len(table) - 1, out.getvalue()
    assert refused < 5


@pytest.mark.parametrize("top", ["Id,Age,Colours,,", "Id,Age,Colours,Also,Or"])
@pytest.mark.parametrize("age", ["{}", "about {}"])
def test_no_advice_on_a_survey_drops_an_answer(top, age):
    answers = [f"r{n},{age.format(20 + n)},Red,," for n in range(70)]
    answers[62] = "last,unknown,Red,Green,Blue"
    text = "\n".join([top, ",Response,Red,Green,Blue", *answers])
    for message in attempt(text, {})[1]:
        assert all(way.get("skip_rows", 0) <= 2 for way in advised(message))
    assert len(follow(text, types=str)) >= len(answers)


@pytest.mark.parametrize(
    "text",
    [
        "0093,nut\n0025,fig\n",
        "Bo;$83\nAl;$5\n",
        "06/02/2024\n09/02/2024\n",
        "28.11.2023;a\n29.11.2023;b\n",
        "Bo,2024-01-19\n",
    ],
)
def test_a_first_row_of_any_values_is_not_taken_for_a_header(text):
    with pytest.raises(ValueError, match="may not be a header"):
        read(text)
    assert len(follow(text)) == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        '"# a,b:"\nx\n1\n2\n',
        "# a,b:\nx,y\n1,2\n",
        '# a," b:"\nx,y\nu,v\n',
        "#\nx\n1\n",
        'x," 2024"\ny,z\n2,u\n',
        "a:,b\nk:,c\nu,v\n1,2\n",
    ],
)
def test_a_first_line_that_fits_as_the_header_is_never_skipped(text):
    rows = attempt(text, {})[0] or read(text, header=True)
    assert len(rows) == text.count("\n") - 1


def test_the_numbered_columns_of_pandas_beside_its_index():
    assert read(",0,1\n0,5,6\n") == [{"column_1": 0, "0": 5, "1": 6}]
