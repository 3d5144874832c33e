"""A source of one's own that follows a cursor."""

import random
from collections import Counter

import pytest

from etlrelay import Batch, SqlSink, SqlSource
from etlrelay.ext import Cursor, ResumableSource
from etlrelay.testing import check_pipeline
from tests.connectors.following import new_rows
from tests.helpers import rows_of


class Pages(ResumableSource):
    """Gives `records` shuffled, two a page, and does not filter them."""

    def __init__(self, records, cursor="at", **options):
        self.records, self.cursor, self.asked = records, Cursor(cursor, **options), []

    def resume_in(self, run, position, wanted):
        return self.cursor.follow(run, position, self.fetch)

    def fetch(self, since):
        self.asked.append(since)
        records = random.Random(len(self.asked)).sample(self.records, len(self.records))
        return (Batch.from_rows(records[at : at + 2]) for at in range(0, len(records), 2))


@pytest.mark.parametrize("lag", [None, 3])
def test_rows_in_any_order_are_loaded_once_however_runs_are_cut(tmp_path, lag, monkeypatch):
    monkeypatch.setattr("etlrelay.tables.cursors._BATCH_ROWS", 3)
    chance, pages, loaded, now = random.Random(2), Pages([], lag=lag), [], 0
    for _ in range(15):
        pages.records += [
            {"at": now + chance.randint(-(lag or 0), 1), "v": chance.choice(["a", "b", None])}
            for _ in range(chance.randrange(7))
        ]
        now = max((row["at"] for row in pages.records), default=0)
        loaded += new_rows(pages, tmp_path, chance.choice([None, 1, 2, 5]))
    loaded += new_rows(pages, tmp_path)
    assert Counter(map(str, loaded)) == Counter(map(str, pages.records))
    assert new_rows(pages, tmp_path) == []
    assert (pages.asked[0], pages.asked[-1]) == (None, now - (lag or 0))


def test_a_row_stays_known_when_others_widen_its_types(tmp_path):
    pages = Pages([{"at": 1, "n": 2, "tags": [{"b": 1}]}])
    assert len(new_rows(pages, tmp_path)) == 1
    pages.records.append({"at": 1.5, "n": 0.5, "tags": [{"a": "x", "b": 0.5}], "more": True})
    assert [row["at"] for row in new_rows(pages, tmp_path)] == [1.5]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"at": 1}, {"at": None}], "is null"),
        ([{"ta": 1}], "no column 'at'"),
        ([{"at": "9"}, {"at": "10"}], "numbers as text.*types="),
        ([{"at": [1]}], "holds a list"),
    ],
)
def test_a_cursor_that_cannot_work(tmp_path, records, message):
    with pytest.raises(ValueError, match=message):
        new_rows(Pages(records), tmp_path)


def test_it_survives_a_kill_at_each_step():
    records = [{"at": n // 4, "v": n % 2} for n in range(7)]
    check_pipeline(
        lambda folder: Pages(records) | SqlSink(f"sqlite:///{folder}/a.db", "t"),
        lambda folder: rows_of(SqlSource(f"sqlite:///{folder}/a.db", "SELECT * FROM t")),
    )
