"""Wide tables, large values, and columns that keep arriving."""

from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Batch, Cast, Derive, Drop, GroupBy, Lookup, Sort, col, source
from etlrelay.tables.engine import workspace
from etlrelay.tables.values.search import failures
from etlrelay.tables.values.widening import as_batches
from tests.helpers import rows_of


@pytest.mark.parametrize("width", [3, 40])
def test_few_and_many_columns_change_alike(width):
    names = [f"c{n}" for n in range(width)]
    row = {"id": 0} | {name: n for n, name in enumerate(names)}
    steps = (
        Cast(dict.fromkeys(names, str))
        | Derive(**{name + "!": col(name) + "!" for name in names})
        | Drop(*names[1:])
        | Lookup(Batch.from_rows([{"id": 0} | {name + "?": name for name in names}]), on="id")
    )
    [found] = rows_of(source([Batch.from_rows([row])]) | steps)
    marked = [(f"{name}!", f"{row[name]}!") for name in names]
    assert list(found.items()) == [("id", 0), ("c0", "0"), *marked, *((n + "?", n) for n in names)]


@pytest.mark.parametrize("room", [1, 3000, 1 << 30])
def test_sort_takes_a_new_column_in_each_batch(room, monkeypatch):
    monkeypatch.setattr(workspace, "_LARGEST_ROOM", room)
    batches = [pa.table({"k": [-n], f"c{n}": [n]}) for n in range(30)]
    nulls = {f"c{n}": None for n in range(30)}
    expected = [{"k": -n, **nulls, f"c{n}": n} for n in reversed(range(30))]
    assert rows_of(source(batches) | Sort("k")) == expected


@pytest.mark.parametrize("wrap", [str, str.encode, lambda text: [{"k": text}]])
def test_batches_from_dicts_are_bounded_in_bytes(wrap):
    value = wrap("x" * 1_000_000)
    sizes = [(len(b), b.table.nbytes) for b in as_batches({"v": value} for _ in range(50))]
    assert sum(rows for rows, _ in sizes) == 50
    assert max(size for _, size in sizes) < 20_000_000


def test_a_rounded_mean_has_just_its_places():
    prices = Batch.from_rows({"p": Decimal(text)} for text in ["1.00", "1.00", "2.00"])
    [row] = rows_of(source([prices]) | GroupBy(mean=col("p").mean().round(2)))
    assert str(row["mean"]) == "1.33"


@given(st.lists(st.booleans(), max_size=70))
def test_the_search_finds_just_the_bad_rows(bad):
    def attempt(start, stop):
        if any(bad[start:stop]):
            raise ValueError

    assert [row for row, _ in failures(attempt, len(bad))] == [n for n, b in enumerate(bad) if b]
