import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Cast,
    Check,
    Collect,
    Derive,
    FileSink,
    FileSource,
    Rejects,
    Select,
    Summary,
    Where,
    col,
    source,
    step,
    when,
)
from tests.helpers import rows_of

a, b = col("a"), col("b")
SCHEMA = {"a": str, "b": int}
records = st.fixed_dictionaries(
    {"a": st.sampled_from([None, "1", "2", "0", "x", "1.5"]), "b": st.none() | st.integers(-1, 2)}
)
STEPS = [
    lambda **options: Cast({"b": bool, "a": int}, **options),
    lambda **options: Derive(b=6 // b, c=b // a.cast(int), **options),
    lambda **options: Derive(a=lambda a: int(a), b=a // b, c=lambda b: 1 // b, **options),
    lambda **options: Where(a.cast(int) % b == 0, **options),
    lambda **options: Derive(c=when(b > 0, a.cast(int), 1 // b).fill_null(b / 0), **options),
    lambda **options: Where(lambda b: 1 / b > 0, **options),
    lambda **options: Check(x=b > 0, y=a.cast(int) < 2, z=lambda b: 1 / b, **options),
]


@given(st.lists(st.lists(records, max_size=20), max_size=3), st.sampled_from(STEPS))
def test_the_rejects_are_the_rows_that_would_fail_alone(batches, make):
    good, failing = [], []
    for position, row in enumerate(row for batch in batches for row in batch):
        try:
            good += make()(Batch.from_rows([row], SCHEMA)).rows()
        except (ValueError, TypeError, ZeroDivisionError):
            failing.append((position, row))
    bad = Collect()
    chain = source([Batch.from_rows(each, SCHEMA) for each in batches]) | make(rejects=Rejects(bad))
    for _ in range(2):
        assert rows_of(chain) == good
        assert [(record["position"], record["item"]) for record in bad.items] == failing


def test_each_reject_has_its_own_error_and_all_its_columns(tmp_path):
    FileSink(tmp_path / "in.parquet").write([{"a": v, "b": 0} for v in ["x", "1", "y"]])
    cast = Cast({"a": int}, rejects=Rejects(FileSink(tmp_path / "bad.jsonl")))
    chain = pickle.loads(pickle.dumps(FileSource(tmp_path / "in.parquet") | cast | Select("a")))
    assert rows_of(chain) == [{"a": 1}]
    first, second = rows_of(FileSource(tmp_path / "bad.jsonl"))
    assert (first["item"], second["item"]) == ({"a": "x", "b": 0}, {"a": "y", "b": 0})
    assert first["step"] == "Cast({'a': int})"
    assert "the value 'x'" in first["error"]
    assert "the value 'y'" in second["error"]


@pytest.mark.parametrize("every", [1, 2, 50])
def test_finding_many_bad_rows_does_not_take_a_pass_for_each(every):
    sizes = []

    def divide(top, bottom):
        sizes.append(len(top))
        return pc.divide_checked(top, bottom)

    table = pa.table({"a": range(1000), "b": [n % every for n in range(1000)]})
    result = Derive(c=a.apply(divide, b), rejects=Rejects(Collect()))(table)
    assert len(result) == 1000 - 1000 // every
    assert sum(sizes) < 10 * 1000


def test_one_operation_may_fail_in_two_ways_and_only_in_its_branch():
    bad, table = Collect(), pa.table({"a": [7, 1, None, -(2**63), 6], "b": [0, 0, 0, -1, 2]})
    derive = Derive(c=when(a.fill_null(0) != 7, a // b), rejects=Rejects(bad))
    assert derive(table).column("c").to_pylist() == [None, None, 3]
    assert [(r["position"], "zero" in r["error"]) for r in bad.items] == [(1, True), (3, False)]


def test_a_function_is_called_once_for_each_row_and_stops_at_the_limit():
    calls = []

    def fail(b):
        calls.append(b)
        raise ValueError(f"no {b}")

    with pytest.raises(RuntimeError, match="(?s)more than 4 .*position 0.*no 0.*no 1.*no 2"):
        Derive(c=fail, rejects=Rejects(Collect(), limit=4))(pa.table({"b": range(99)}))
    assert calls == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "make", [lambda x, **o: Derive(c=x, **o), Where, lambda x, **o: Check(c=x, **o)]
)
@pytest.mark.parametrize(
    ("value", "on", "error"),
    [
        (b.strip() == "", Exception, TypeError),
        (a["nope"], Exception, KeyError),
        (col("nope"), Exception, KeyError),
        (lambda b: 1 / b, ValueError, ZeroDivisionError),
    ],
)
def test_what_is_no_rows_fault_or_not_listed_fails_the_run(make, value, on, error):
    with pytest.raises(error):
        make(value, rejects=Rejects(Collect(), on=on))(pa.table({"a": [{"k": 1}], "b": [0]}))


def test_an_expression_named_rejects_is_a_column():
    table = pa.table({"b": [1]})
    assert list(Derive(c=1, rejects=b + 1, d=col("rejects") * 2)(table).rows()[0].items()) == [
        ("b", 1),
        ("c", 1),
        ("rejects", 2),
        ("d", 4),
    ]
    assert Derive(rejects=None)(table).rows() == [{"b": 1}]


RULES = {"named": a.len() > 0, "positive": b > 0}
ROWS = [{"a": "x", "b": 1}, {"a": "x", "b": None}, {"a": "", "b": -1}]


def test_check_names_and_counts_the_rules_that_a_row_breaks():
    bad, summary = Collect(), Summary()
    checked = source([Batch.from_rows(ROWS)]) | Check(**RULES, rejects=Rejects(bad))
    (checked | Collect()).run(summary=summary)
    assert [record["error"] for record in bad.items] == [
        "ValueError: the row breaks positive",
        "ValueError: the row breaks named, positive",
    ]
    assert (summary.written, summary.rejected) == (1, 2)
    assert summary.rules == {"positive": 2, "named": 1}


def test_check_with_no_rejects_fails_on_the_first_bad_row():
    assert Check(**RULES)(Batch.from_rows(ROWS[:1])).rows() == ROWS[:1]
    with pytest.raises(ValueError, match=r"breaks positive \(col\('b'\) > 0\) with {'b': None}"):
        Check(**RULES)(Batch.from_rows(ROWS))


@pytest.mark.parametrize("inner", [Cast({"a": int}), Derive(c=a), Where(a), Check(c=a)])
def test_rejecting_whole_batches_is_refused(inner):
    with pytest.raises(ValueError, match=f"Pass rejects= to {type(inner).__name__}"):
        step(inner, rejects=Rejects(Collect()))


def test_an_override_keeps_the_rejects_and_their_positions():
    class Reversing(Cast):
        def process(self, item):
            return Batch.from_rows(super().process(item).rows()[::-1])

    bad = Collect()
    batches = source([pa.table({"a": ["1", "x", "2"]})] * 2)
    chain = batches | Reversing({"a": int}, rejects=Rejects(bad))
    assert [row["a"] for row in rows_of(chain)] == [2, 1, 2, 1]
    assert [record["position"] for record in bad.items] == [1, 4]
