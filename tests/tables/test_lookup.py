"""How `Lookup` matches keys, and what that costs."""

import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from etlrelay import Batch, Lookup, source
from tests.helpers import rows_of, run_python


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()], ids=str)
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_the_sign_of_zero_does_not_count(kind, zero):
    table = pa.table({"k": pa.array([zero], kind), "name": ["zero"]})
    found = Lookup(table, on="k").process(pa.table({"k": pa.array([-0.0, 0.0], kind)}))
    assert found.column("name").to_pylist() == ["zero", "zero"]


def test_on_maps_our_names_to_theirs():
    people = Batch.from_rows([{"id": 7, "name": "Ann"}])
    orders = Batch.from_rows([{"id": 1, "buyer": 7}])
    found = Lookup(people, on={"buyer": "id"}).process(orders)
    assert found.rows() == [{"id": 1, "buyer": 7, "name": "Ann"}]


def test_a_nested_key_is_sent_to_join():
    tags = pa.table({"k": [[1]]})
    with pytest.raises(TypeError, match="only Join matches nested keys"):
        Lookup(tags, on="k").process(tags)


@pytest.mark.parametrize(
    "spell", [int, "é{}".format, lambda n: n / 2, lambda n: b"%d" % n], ids=list("itfb")
)
@pytest.mark.parametrize("keys", [["a"], ["a", "b"]])
def test_small_batches_find_a_large_tables_rows_without_hashing_it(spell, keys, monkeypatch):
    chance = random.Random(1)

    def row(n):
        return {"a": None if n % 50 == 0 else spell(n), "b": chance.randrange(2)}

    table = [{**row(n), "v": n} for n in chance.sample(range(3000), 2000)]
    known = {tuple(each[key] for key in keys): each["v"] for each in table if each["a"]}
    asked = [row(n) for n in chance.sample(range(-20, 3020), 3040)]
    hashed, index_in = [], pc.index_in
    monkeypatch.setattr(pc, "index_in", lambda a, b: hashed.append(len(b)) or index_in(a, b))
    lookup = Lookup(Batch.from_rows(table).table.select([*keys, "v"]), on=keys)
    batches = source([Batch.from_rows(asked[at : at + 40]) for at in range(0, 3040, 40)])
    assert [each["v"] for each in rows_of(batches | lookup)] == [
        known.get(tuple(each[key] for key in keys)) for each in asked
    ]
    assert sum(hashed) < 3 * len(table)


def test_a_first_run_imports_no_pandas():
    result = run_python("""
        import sys
        import pyarrow as pa
        from etlrelay import GroupBy, Join, Lookup, Sort, col, source
        from etlrelay.tables.values.constants import floats, integers

        def table(size, name):
            numbers = integers(range(size))
            return pa.Table.from_arrays([numbers, floats(range(size)), numbers], ["a", "b", name])

        list(
            source([table(9, "x")])
            | Lookup(table(999, "y"), on=["a", "b"])
            | Join(table(9, "z"), on=["a", "b"], how="full")
            | GroupBy("a", x=col("x").sum(), b=col("b").max())
            | Sort("x")
        )
        print("pandas" in sys.modules)
    """)
    assert result.stdout == "False\n", result.stderr
