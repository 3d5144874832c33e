import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Batch, Explode, Flatten, source

ORDERS = Batch.from_rows(
    [
        {"user": {"id": 1, "home": {"city": "Oslo"}}, "n": 1, "cart": {"items": [{"sku": "a"}]}},
        {"user": None, "n": 2, "cart": {"items": []}},
    ]
)


def test_flatten_puts_keys_in_the_place_of_their_objects():
    flat = (Flatten() | Explode("cart.items") | Flatten())(ORDERS)
    assert flat.schema.names == ["user.id", "user.home.city", "n", "cart.items.sku"]
    assert [list(row.values()) for row in flat.rows()] == [
        [1, "Oslo", 1, "a"],
        [None, None, 2, None],
    ]
    named = Flatten("user", separator="_")(ORDERS)
    assert named.schema.names == ["user_id", "user_home_city", "n", "cart"]


def test_a_null_object_hides_what_arrow_stores_under_it():
    objects = pa.StructArray.from_arrays([[1, 2]], ["k"], mask=pa.array([True, False]))
    assert Flatten()(pa.table({"o": objects})).rows() == [{"o.k": None}, {"o.k": 2}]


def test_objects_with_no_keys_yet_lose_no_row():
    assert Flatten("o")(Batch.from_rows([{"o": None, "n": 1}])).rows() == [{"n": 1}]
    assert Flatten()(Batch.from_rows([{"o": {}}] * 2)).rows() == [{"o": None}] * 2


@pytest.mark.parametrize("row", [{"a": {"b": 1}, "a.b": 2}, {"a": {"b": {"c": 1}, "b.c": 2}}])
def test_a_clash_of_names_is_an_error(row):
    with pytest.raises(ValueError, match=r"two columns the name 'a\.b.*separator="):
        Flatten()(Batch.from_rows([row]))
    assert len(Flatten(separator="/")(Batch.from_rows([row])).schema) == 2


@given(
    st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3)),
    st.sampled_from([pa.list_, pa.large_list]),
    st.integers(0, 3),
)
def test_explode_agrees_with_a_loop(lists, list_of, start):
    table = pa.table({"v": pa.array(lists, list_of(pa.int8())), "n": range(len(lists))})
    table = pa.concat_tables([table[start:], table[:1]])
    result = Explode("v")(table)
    assert result.rows() == [
        row | {"v": v} for row in table.to_pylist() for v in row["v"] or [None]
    ]
    assert result.schema.field(0) == pa.field("v", pa.int8())


def test_explode_takes_pairs_maps_and_columns_with_no_value_yet():
    def exploded(*values, kind=None):
        return Explode("v")(pa.table({"v": pa.array(values, kind)})).column("v").to_pylist()

    assert exploded(None, [1, 2], kind=pa.list_(pa.int8(), 2)) == [None, 1, 2]
    assert exploded([("k", 1)], kind=pa.map_(pa.string(), pa.int8())) == [{"key": "k", "value": 1}]
    assert exploded(None, None) == exploded([], []) == [None, None]


@pytest.mark.parametrize(
    ("step", "value", "advice"),
    [(Explode, "a,b", "split"), (Explode, {"k": 1}, "Use Flatten"), (Flatten, [1], "Put Explode")],
)
def test_a_column_of_another_type_says_what_to_write(step, value, advice):
    with pytest.raises(TypeError, match=advice):
        step("v")(Batch.from_rows([{"v": value}]))


@pytest.mark.parametrize("later", [{"id": 1}, 1])
def test_flatten_gives_the_same_columns_wherever_batches_end(later):
    rows = [{"n": 0, "user": None}, {"n": 1, "user": later}]
    apart = source([Batch.from_rows([row]) for row in rows]) | Flatten()
    assert apart.to_batch().rows() == Flatten()(Batch.from_rows(rows)).rows()
