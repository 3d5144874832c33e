import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import (
    Batch,
    Buffer,
    Collect,
    CsvReader,
    DataWarning,
    FileSink,
    FileSource,
    FlatMap,
    JsonlReader,
    Lookup,
    Pipe,
    Rejects,
    Tee,
    ToRows,
    rows,
    source,
    stage,
    step,
)
from tests.helpers import Boom, Committing, our_threads, raising, read_bytes, rows_of


def refuse_multiples(divisor):
    def check(row):
        number = row.pop("n")
        if number % divisor == 0:
            raise ValueError(number)
        return {"n": number}

    return check


@given(st.lists(st.lists(st.integers(0, 30), max_size=5), max_size=4))
def test_rows_in_equal_rows_out_plus_rejects(chunks):
    bad = Collect()
    rejects = Rejects(bad)
    chain = (
        source([Batch.from_rows([{"n": n} for n in chunk], {"n": int}) for chunk in chunks])
        | rows(refuse_multiples(2), rejects=rejects)
        | ToRows()
        | step(refuse_multiples(3), rejects=rejects)
        | Pipe(refuse_multiples(5), concurrency=2, rejects=rejects)
    )
    kept = [row["n"] for row in chain]
    assert sorted(kept + [record["item"]["n"] for record in bad.items]) == sorted(
        n for chunk in chunks for n in chunk
    )
    assert all(n % 2 and n % 3 and n % 5 for n in kept)


def test_a_record_has_the_step_position_error_and_original_item():
    bad = Collect()
    batches = [Batch.from_rows([{"n": 1}]), Batch.from_rows([{"n": 3}, {"n": 4}])]
    list(source(batches) | rows(refuse_multiples(2), rejects=Rejects(bad)))
    assert bad.items == [
        {"step": "check", "position": 2, "error": "ValueError: 4", "item": {"n": 4}}
    ]


def test_other_errors_and_the_limit_fail_the_run_and_commit_nothing():
    side = Committing()
    with pytest.raises(Boom):
        list(source([1]) | step(raising(Boom()), rejects=Rejects(side, on=KeyError)))
    with pytest.raises(RuntimeError, match="more than 1 items"):
        list(source(["x", "y"]) | step(int, rejects=Rejects(side, limit=1)))
    assert side.committed is None
    assert list(source(["x", "1"]) | step(int, rejects=Rejects(side, limit=1))) == [1]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_items_of_any_shape_reach_a_file_and_a_clean_run_empties_it(tmp_path, suffix):
    path = tmp_path / f"bad.{suffix}"
    checked = step(int, rejects=Rejects(FileSink(path)))
    list(source([{"a": 1}, {"a": "x"}, "\ud800", {1}]) | checked)
    if suffix == "jsonl":
        found = [json.loads(line)["item"] for line in path.read_text().splitlines()]
    else:
        found = [json.loads(record["item"]) for record in rows_of(FileSource(path))]
    assert found == [{"a": 1}, {"a": "x"}, "\ud800", "{1}"]
    list(source([]) | checked)
    assert rows_of(FileSource(path)) == []


def test_a_branch_can_share_rejects_with_the_main_chain():
    bad = Collect()
    parse = step(int, rejects=Rejects(bad))
    list(source(["x"] * 20) | Tee(parse | Collect()) | parse)
    assert len(bad.items) == 40


def test_the_csv_reader_sets_bad_records_aside_with_their_lines():
    bad = Collect()
    data = 'a,b\n1,"x\ny"\n2\n\nq,z\n3,"u"v\n4,w\n'
    found = read_bytes(data, CsvReader(types={"a": int}, rejects=Rejects(bad)))
    assert found == [{"a": 1, "b": "x\ny"}, {"a": 4, "b": "w"}]
    assert [(r["position"], r["item"]) for r in bad.items] == [(4, "2"), (6, "q,z"), (7, '3,"u"v')]


def test_the_json_lines_reader_sets_bad_records_aside_with_their_lines():
    bad = Collect()
    data = '{"a":1}\n{"a":\n[1]\n{"a":"x"}\n{"a":2}\n'
    assert read_bytes(data, JsonlReader(rejects=Rejects(bad))) == [{"a": 1}, {"a": 2}]
    assert [(r["position"], r["item"]) for r in bad.items] == [
        (2, '{"a":'),
        (3, "[1]"),
        (4, '{"a":"x"}'),
    ]


def test_the_rejects_branch_may_have_side_sinks_of_its_own():
    first, second = Collect(), Collect()
    list(source(["x"]) | step(int, rejects=Rejects(Buffer(9) | Tee(first) | second)))
    assert len(first.items) == len(second.items) == 1


def test_an_item_is_kept_although_a_part_of_it_cannot_be_copied():
    bad = Collect()
    list(
        source([{"n": 2, "view": memoryview(b"")}])
        | step(refuse_multiples(2), rejects=Rejects(bad))
    )
    assert bad.items[0]["item"]["n"] == 2


@pytest.fixture
def read_ragged(tmp_path):
    """Reads a file with one bad row. All such files share one `Rejects`."""
    reader = CsvReader(rejects=Rejects(FileSink(tmp_path / "bad.jsonl")))

    def read(column):
        (tmp_path / f"{column}.csv").write_text(f"k,{column}\n1,x\n{column}\n")
        return FileSource(tmp_path / f"{column}.csv", reader)

    return read


@pytest.mark.parametrize(
    "nest",
    [
        lambda read: read("a") | Lookup(read("b"), on="k"),
        lambda read: read("a") | Pipe(Lookup(read("b"), on="k")),
        lambda read: source(["a", "b"]) | FlatMap(read),
        lambda read: read("a") | stage(lambda items: list(items) and read("b")),
    ],
)
def test_a_nested_source_shares_the_runs_rejects(nest, read_ragged, tmp_path):
    with pytest.raises(Boom):
        list(nest(read_ragged) | raising(Boom()))
    assert not (tmp_path / "bad.jsonl").exists()
    list(nest(read_ragged))
    assert sorted(row["item"] for row in rows_of(FileSource(tmp_path / "bad.jsonl"))) == ["a", "b"]


def test_nested_sources_share_the_limit_and_keep_no_workers():
    rejects = Rejects(Collect(), limit=20)
    parse = FlatMap(lambda text: source([text, "x"]) | Pipe(int, concurrency=2, rejects=rejects))
    threads = list(source(["1"] * 20) | parse | (lambda _: len(our_threads())))
    assert max(threads) <= 4
    with pytest.raises(RuntimeError, match="more than 20"):
        list(source(["1"] * 21) | parse)


def test_rejects_that_a_dropped_loop_discards_are_warned_of(tmp_path):
    numbers = source(["1", "x", "2"]) | step(int, rejects=Rejects(FileSink(tmp_path / "bad.csv")))
    assert list(numbers) == [1, 2]
    with pytest.warns(DataWarning, match=r"bad.csv'\) was not committed"):
        assert list(zip("ab", numbers, strict=False)) == [("a", 1), ("b", 2)]


def test_no_secret_and_no_unused_value_is_in_a_reject_or_in_the_limits_message():
    def fetch(row):
        raise OSError("401 for https://host/v1?key=sk-123")

    rows, bad = source([{"id": 1, "pin": "9876"}]), Collect()
    list(rows | step(fetch, rejects=Rejects(bad)))
    assert bad.items[0]["error"] == "OSError: 401 for https://host/v1?key=..."
    with pytest.raises(RuntimeError, match="more than 0") as caught:
        list(rows | step(fetch, rejects=Rejects(bad, limit=0)))
    assert not re.search("sk-123|9876", f"{caught.value} {caught.value.__notes__}")
    assert "sk-123" not in repr(source(["sk-123"]) | stage(map, "sk-123"))
