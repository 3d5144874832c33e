import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Cast,
    Dedupe,
    Derive,
    Drop,
    FileSink,
    FileSource,
    Lookup,
    Rename,
    Select,
    TakeRows,
    ToBatches,
    ToRows,
    Where,
    col,
    rows,
    source,
)
from tests.helpers import Tracked, raising, rows_of

PEOPLE = Batch.from_rows([{"name": "a", "age": 1}, {"name": "b", "age": None}])
AWKWARD = Batch(
    pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "single": pa.array([0.1, float("nan")], pa.float32()),
            "money": pa.array([Decimal("1.50"), None], pa.decimal128(12, 2)),
            "at": pa.array([0, 1_000_000_000], pa.timestamp("ns", "Europe/Paris")),
            "none": pa.nulls(2, pa.string()),
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "list": pa.array([[1], []], pa.large_list(pa.int16())),
            "struct": pa.array([{"k": None}, None], pa.struct({"k": pa.date32()})),
            "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        }
    )
)


@rows
def decorated(row):
    return row


def test_rows_keeps_the_types_of_untouched_columns():
    def copy(row):
        yield dict(row)
        yield dict(row)

    assert pickle.loads(pickle.dumps(decorated)).process(AWKWARD) == AWKWARD
    assert rows(copy).process(AWKWARD) == Batch(AWKWARD.table.take([0, 0, 1, 1]))


def test_rows_follows_changed_values_even_in_place():
    def change(row):
        row["list"].append(70_000)
        return {"list": row["list"], "small": 0.5, "money": 1.0}

    assert rows(change).process(AWKWARD).rows()[0] == {
        "list": [1, 70_000],
        "small": 0.5,
        "money": 1.0,
    }


@given(st.dictionaries(st.integers(0, 1299), st.sampled_from(["drop", "twice", "change", "add"])))
def test_rows_that_differ_in_only_a_few_places_of_a_long_batch(actions):
    def edit(row):
        match actions.get(row["id"]):
            case "twice":
                yield from (row, row)
            case "change":
                yield row | {"text": "changed"}
            case "add":
                yield row | {"late": 1}
            case None:
                yield row

    before = [{"id": n, "text": f"t{n}", "small": n % 100} for n in range(1300)]
    batch = Batch.from_rows(before, {"id": int, "text": str, "small": pa.int8()})
    late = {"late": None} if "add" in actions.values() else {}
    result = rows(edit).process(batch)
    assert result.rows() == [late | made for row in before for made in edit(row)]
    assert result.schema.types[:3] == batch.schema.types


def test_rows_with_a_schema_and_its_errors():
    assert rows(dict, schema={"age": float, "name": str}).process(PEOPLE).schema == pa.schema(
        {"age": pa.float64(), "name": pa.string()}
    )
    with pytest.raises(TypeError, match="gave None"):
        rows(lambda row: None).process(PEOPLE)
    with pytest.raises(TypeError, match="must be a dict"):
        rows(lambda row: [row]).process(PEOPLE)


@pytest.mark.parametrize(
    "make",
    [rows, lambda stop: Where(lambda age: stop(age)), lambda stop: Derive(x=lambda age: stop(age))],
)
def test_stop_iteration_loses_no_rows(make):
    with pytest.raises(RuntimeError):
        list(source([PEOPLE]) | make(raising(StopIteration())))


def test_a_batch_that_a_row_function_empties_disturbs_nothing(tmp_path):
    def adults(row):
        if row["age"] == 30:
            yield {"years": 30}

    batches = [PEOPLE, Batch.from_rows([{"name": "c", "age": 30}]), PEOPLE]
    out = tmp_path / "out.csv"
    (source(batches) | rows(adults) | Where(col("years") > 1) | FileSink(out)).run()
    assert out.read_text() == "years\n30\n"
    assert rows(adults).process(PEOPLE).schema == PEOPLE.schema


@pytest.mark.parametrize("condition", [col("age") > 5, lambda age: False])
def test_columns_survive_when_every_row_is_filtered_out(condition):
    assert Where(condition).process(PEOPLE) == Batch(PEOPLE.table.slice(0, 0))


def test_the_column_steps():
    chain = (
        Derive(age=col("age") * 2, tag="t", both=lambda name, tag, sep="-": name + sep + tag)
        | Rename({"name": "tag", "tag": "name"})
        | Drop("name")
        | Cast({"age": str})
        | Select("both", "tag", "age")
    )
    assert rows_of(source([PEOPLE]) | chain) == [
        {"both": "a-t", "tag": "a", "age": "2"},
        {"both": "b-t", "tag": "b", "age": None},
    ]
    with pytest.raises(ValueError, match="two columns are named 'age'"):
        Rename({"name": "age"}).process(PEOPLE)


@pytest.mark.parametrize(
    "step",
    [
        Where(col("nmae") == "a"),
        Derive(x=lambda nmae: 1),
        Select("nmae"),
        Drop("nmae"),
        Rename({"nmae": "x"}),
        Cast({"nmae": str}),
        Dedupe("nmae"),
        Lookup(PEOPLE, on="nmae"),
    ],
)
def test_an_unknown_column_lists_the_closest(step, tmp_path):
    FileSink(tmp_path / "a.csv").write([PEOPLE])
    with pytest.raises(KeyError, match="no column 'nmae'. Did you mean 'name'"):
        list(FileSource(tmp_path / "a.csv") | step | Select("age"))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (2.5, int),
        (0.1, pa.float32()),
        (1e300, pa.float32()),
        (2, bool),
        (1.005, pa.decimal128(5, 2)),
        (Decimal("0.12345678901234567890"), float),
        (Decimal("1.5"), int),
        ("9007199254740993", float),
        ("1e999", float),
        ("x", int),
        ("0xFFFFFFFFFFFFFFFF", int),
        ("400000000000000000000", pa.decimal128(38, 18)),
        (5_000_000_000, pa.decimal32(9, 0)),
        (datetime(2024, 1, 1, 12), date),
        (datetime(2024, 1, 1, 12), pa.time64("us")),
        (datetime(2024, 1, 1, tzinfo=UTC), datetime),
    ],
)
def test_a_cast_that_would_lose_a_value_names_it(value, kind):
    with pytest.raises(ValueError, match="column 'a': the value .* cannot go"):
        Cast({"a": kind}).process(Batch.from_rows([{"a": None}, {"a": value}]))


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (2.0, int, 2),
        ("1.50", float, 1.5),
        (0.1, pa.decimal128(5, 2), Decimal("0.1")),
        (Decimal("0.1"), float, 0.1),
        (7, pa.decimal128(3, 1), 7),
        (2**60, float, 2.0**60),
        (datetime(2024, 1, 1), date, date(2024, 1, 1)),
    ],
)
def test_exact_casts(value, kind, expected):
    assert Cast({"a": kind}).process(Batch.from_rows([{"a": value}])).rows() == [{"a": expected}]


keys = st.tuples(st.sampled_from([None, 1, 2, 3]), st.sampled_from([None, "x", "y"]))


@given(st.lists(keys, unique=True), st.lists(keys), st.sampled_from(["left", "inner"]))
def test_lookup_agrees_with_a_dict(known, asked, how):
    schema = {"a": int, "b": str}
    small = [{"a": a, "b": b, "v": index} for index, (a, b) in enumerate(known)]
    values = {key: index for index, key in enumerate(known) if None not in key}
    lookup = Lookup(Batch.from_rows(small, {**schema, "v": int}), on=["a", "b"], how=how)
    assert lookup.process(Batch.from_rows([{"a": a, "b": b} for a, b in asked], schema)).rows() == [
        {"a": a, "b": b, "v": values.get((a, b))}
        for a, b in asked
        if how == "left" or (a, b) in values
    ]


def test_lookup_reads_once_per_run():
    small = Tracked([{"name": "b", "city": "x"}])
    chain = source([PEOPLE] * 3) | Lookup(small, on="name")
    assert small.opened == 0
    assert [row["city"] for row in rows_of(chain)] == [None, "x"] * 3
    list(chain)
    assert small.opened == 2


@pytest.mark.parametrize(
    ("small", "message"),
    [
        ([{"name": "a"}, {"name": "a"}], "{'name': 'a'} more than once"),
        ([{"name": "a", "age": 2}], "both sides.*'age'"),
        ([{"name": 1}], "str in the stream, but int"),
    ],
)
def test_lookup_errors(small, message):
    with pytest.raises((ValueError, TypeError), match=message):
        list(source([PEOPLE]) | Lookup(source(small), on="name"))


@given(st.lists(keys), st.integers(1, 4), st.integers(0, 9))
def test_dedupe_and_take_rows_work_across_batches(pairs, size, n):
    batches = source([{"a": a, "b": b} for a, b in pairs]) | ToBatches(size)

    def found(step):
        return [(row["a"], row["b"]) for row in batches | step | ToRows()]

    assert found(Dedupe()) == found(Dedupe("a", "b")) == list(dict.fromkeys(pairs))
    assert found(TakeRows(n)) == pairs[:n]


def test_dedupe_matches_nan_and_nested_keys():
    batch = Batch.from_rows([{"k": [float("nan")]}] * 2)
    assert len(rows_of(source([batch, batch]) | Dedupe("k"))) == 1


def test_to_batches_is_safe_from_a_reused_dict_and_keeps_columns():
    def reusing():
        row = {"z": 0}
        for number in range(3):
            row["n"] = number
            yield row
            row.pop("z", None)

    assert rows_of(source(reusing) | ToBatches(2)) == [
        {"z": 0, "n": 0},
        {"z": None, "n": 1},
        {"z": None, "n": 2},
    ]


@pytest.mark.parametrize(
    ("empty", "wrap", "expected"),
    [
        (list, lambda value: value, [[1], [1, 2]]),
        (list, lambda value: {"deep": (value,)}, [{"deep": [[1]]}, {"deep": [[1, 2]]}]),
        (bytearray, lambda value: value, [b"\1", b"\1\2"]),
    ],
)
@pytest.mark.parametrize(
    "way", ["in place", "new row", "yield", "Derive", "ToBatches", "from_rows", "sink"]
)
def test_a_value_that_its_producer_goes_on_changing(tmp_path, way, empty, wrap, expected):
    so_far = empty()

    def grow(n):
        so_far.append(n)
        return wrap(so_far)

    def in_place(row):
        row["v"] = grow(row["n"])
        return row

    def generate(row):
        yield in_place(row)

    numbers = source([Batch.from_rows([{"n": 1}, {"n": 2}])])
    dicts = numbers | ToRows() | in_place
    if way == "sink":
        (dicts | FileSink(tmp_path / "a.parquet")).run()
    chain = {
        "in place": numbers | rows(in_place),
        "new row": numbers | rows(lambda row: {"v": grow(row["n"])}),
        "yield": numbers | rows(generate),
        "Derive": numbers | Derive(v=grow),
        "ToBatches": dicts | ToBatches(2),
        "from_rows": source(lambda: [Batch.from_rows(dicts)]),
        "sink": FileSource(tmp_path / "a.parquet"),
    }[way]
    assert [row["v"] for row in rows_of(chain)] == expected


@pytest.mark.parametrize("bad", [0, 511, 512, 1199])
@pytest.mark.parametrize("way", ["rows", "yield", "Derive", "Where"])
def test_the_one_note_shows_the_row_as_it_was_given(way, bad):
    error = ValueError("no")

    def check(n, text):
        if n == bad:
            raise error
        return True

    def spoil(row):
        return {"ok": check(row.pop("n"), row.pop("text"))}

    def generate(row):
        yield spoil(row)

    steps = {"rows": rows(spoil), "yield": rows(generate)}
    step = (steps | {"Derive": Derive(ok=check), "Where": Where(check)})[way]
    batches = [Batch.from_rows({"n": n, "text": "x"} for n in r) for r in ([-1], range(1200))]
    for _ in range(2):
        with pytest.raises(ValueError, match="no") as caught:
            list(source(batches) | step)
        assert caught.value is error
        assert error.__notes__ == [
            f"etlrelay: in {step!r}, at item 1 (from 0), on the row {{'n': {bad}, 'text': 'x'}}"
        ]


def test_a_row_that_holds_itself_is_refused():
    def loop(row):
        row["self"] = row["again"] = row
        return row

    with pytest.raises(ValueError, match="nested more than"):
        rows(loop).process(PEOPLE)


def test_a_missing_column_points_to_the_fix_for_a_late_one():
    with pytest.raises(KeyError, match="only later rows.*types="):
        Select("late").process(PEOPLE)


def test_a_row_generator_may_reuse_its_dict():
    def numbered(row):
        for row["n"] in range(2):
            yield row

    assert rows(numbered).process(PEOPLE).column("n").to_pylist() == [0, 1, 0, 1]


@pytest.mark.parametrize("kind", [datetime, date, pa.timestamp("s"), pa.time32("s")])
def test_a_number_is_not_guessed_to_be_a_time(kind):
    with pytest.raises(ValueError, match="does not say what it counts"):
        Cast({"a": kind}).process(pa.table({"a": pa.array([20240101], pa.int32())}))


@pytest.mark.parametrize("inner", [pa.list_, pa.large_list])
@pytest.mark.parametrize(
    "outer", [pa.large_list, lambda kind: pa.list_(kind, 2), lambda k: pa.list_(pa.field("e", k))]
)
def test_lists_of_nulls_survive_a_cast_to_another_kind_of_list(outer, inner):
    values, kind = [[[None], [None, None, None]], None, [None, []]], outer(inner(pa.null()))
    column = Cast({"v": kind})(pa.table({"v": values})).column("v")
    column.validate(full=True)
    assert (column.type, column.to_pylist()) == (kind, values)


def test_a_list_of_another_length_does_not_fit_a_fixed_size():
    with pytest.raises(ValueError, match=r"the value \[3\]"):
        Cast({"v": pa.list_(pa.int8(), 2)})(pa.table({"v": [[1, 2], [3], [4, 5]]}))


def test_a_far_date_does_not_become_arrows_placeholder():
    with pytest.raises(ValueError, match="column 'a'.*too far off"):
        Cast({"a": str}).process(pa.table({"a": pa.array([20240101], pa.date32())}))


def test_idioms_of_other_libraries_get_their_fix():
    with pytest.raises(KeyError, match=r"use rows\(fn\)"):
        Derive(b=lambda row: row["age"]).process(PEOPLE)
