"""`skip_footer`, wherever the blocks end."""

import csv
import io
from random import Random

import pytest

from etlrelay import Collect, CsvReader, FileSource, Rejects
from etlrelay.formats.csv import footer, reader
from tests.helpers import read_bytes, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("below", "count"),
    [
        ("Total;3", 1),
        ('Total;3\n"";""\n', 1),
        ("Total;3\r\n\x1a", 1),
        ("\n;\nTotal;3;more\n \n", 1),
        ('Total;3\n"A note,\nof two lines"\n', 2),
        ('Made by the 12" team, today\r\nPage 1, of 1\r\nThe end, truly\r\n', 3),
    ],
)
@pytest.mark.parametrize("title", ["", "Sales report\n\n"])
def test_a_footer_has_no_say_in_the_layout_or_the_types(title, below, count):
    rows = read_bytes(f"{title}id;n\n1;1,5\n{below}", CsvReader(skip_footer=count))
    assert rows == [{"id": 1, "n": 1.5}]


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_a_slice_of_the_rows(seed, monkeypatch):
    random = Random(seed)
    for module, name in [
        (reader, "BLOCK_BYTES"),
        (reader, "SAMPLE_BYTES"),
        (footer, "_AHEAD_BYTES"),
    ]:
        monkeypatch.setattr(module, name, random.randint(1, 40))
    rows = [{"id": n, "text": random.choice(["a", "b\n\nc", 'd"', "e,f"])} for n in range(12)]
    writer = csv.DictWriter(file := io.StringIO(), ["id", "text"])
    writer.writeheader()
    for row in rows:
        writer.writerow(row)
        file.write("\r\n" * random.randint(0, 2))
    count = random.randint(1, 12)
    assert (
        read_bytes(file.getvalue(), CsvReader(skip_footer=count, multiline=True)) == rows[:-count]
    )


def test_a_bad_row_above_the_footer_is_still_rejected():
    options = {"skip_footer": 1, "rejects": Rejects(bad := Collect())}
    assert len(read_bytes("a,b\n1,2\n3,4\nragged\ntotal\n", CsvReader(**options))) == 2
    assert [(record["position"], record["item"]) for record in bad.items] == [(4, "ragged")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b\n1,2\n", r"more than the 1 row"), ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote opens")],
)
def test_a_footer_that_is_not_there(text, message):
    with pytest.raises(ValueError, match=message):
        read_bytes(text, CsvReader(skip_footer=2))


def test_a_log_has_no_footer(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(ValueError, match="has no footer"):
        rows_of(FileSource(path, CsvReader(skip_footer=1), changed="append"))
