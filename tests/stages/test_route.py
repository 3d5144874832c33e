import sqlite3
from contextlib import closing
from datetime import date

import pyarrow as pa
import pytest

from etlrelay import (
    Batch,
    Checkpoint,
    Collect,
    FileSink,
    FileSource,
    FolderSink,
    Route,
    SqlSink,
    Take,
    Tee,
    ToRows,
    col,
    source,
)
from tests.helpers import Boom, Committing, Tracked, our_threads, rows_of, run_python


def test_items_go_by_key_and_keys_may_share_a_sink():
    small, first, rest = Collect(), Collect(), Collect()
    route = Route(lambda item: item, {1: small, 2: small, 3: Take(1) | first, 4: rest}, rest)
    (source([2, None, 1, 3, [], 3, 4]) | route).run()
    assert (small.items, first.items, rest.items) == ([2, 1], [3], [None, [], 4])
    assert not our_threads()


def test_each_item_is_routed_as_it_was():
    def reused():
        row = {}
        for row["n"] in range(4):
            yield row

    even, odd = Collect(), Collect()
    route = Route(lambda row: row["n"] % 2, [even, odd])
    for pipeline in (source(reused) | route, source(reused) | Tee(route) | Collect()):
        pipeline.run()
        assert (even.items, odd.items) == ([{"n": 0}, {"n": 2}], [{"n": 1}, {"n": 3}])


@pytest.mark.parametrize(
    ("keys", "chosen"),
    [
        (pa.array(["a", None, "b", "a"]), "a"),
        (pa.array(["a", None, "b", "a"]).dictionary_encode(), "a"),
        (pa.array([True, None, False, True]), True),
        (pa.array([0.0, None, float("nan"), -0.0]), 0),
        (pa.array([date(2024, 1, 1), None, date.max, date(2024, 1, 1)]), date(2024, 1, 1)),
    ],
)
def test_rows_go_by_an_expression_in_their_order(keys, chosen):
    table, hit, rest = pa.table({"k": keys, "n": range(4)}), Collect(), Collect()
    route = Route(col("k"), {chosen: ToRows() | hit}, otherwise=ToRows() | rest)
    route.write([table, table.slice(0, 0), table.slice(3)])
    assert [[row["n"] for row in each.items] for each in (hit, rest)] == [[0, 3, 3], [1, 2]]


def test_a_route_with_no_rows_replaces_its_file_with_the_header(tmp_path):
    paths = {key: tmp_path / f"{key}.csv" for key in (True, False)}
    paths[False].write_text("old")
    Route(col("n") > 0, {key: FileSink(path) for key, path in paths.items()}).write([{"n": 1}])
    assert [path.read_text() for path in paths.values()] == ["n\n1\n", "n\n"]


@pytest.mark.parametrize("key", [col("k"), lambda row: row["k"]])
@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        ([{"k": None}], None, "key None.*otherwise="),
        ([{"k": "z"}], None, "'z'"),
        ([], Boom(), None),
    ],
)
def test_nothing_commits_after_a_failure_or_a_missing_route(key, last, error, message, tmp_path):
    own = Committing()
    sinks = {"a": FileSink(tmp_path / "a.csv"), "b": own}
    with pytest.raises(Boom if error else ValueError, match=message):
        (Tracked([{"k": "a"}, {"k": "b"}, *last], error) | Route(key, sinks)).run()
    assert (list(tmp_path.iterdir()), own.committed, our_threads()) == ([], None, [])


def test_two_tables_of_one_sqlite_file_commit_together(tmp_path):
    url = f"sqlite:///{tmp_path}/db"
    batch = Batch.from_rows([{"n": n} for n in range(3)])
    Route(col("n") % 2, [SqlSink(url, "even"), SqlSink(url, "odd")]).write([batch] * 2)
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        counts = [db.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in ("even", "odd")]
    assert counts == [4, 2]


def test_a_checkpoint_resumes_every_route(tmp_path):
    folders = [tmp_path / "even", tmp_path / "odd"]
    route = Route(col("n") % 2, [FolderSink(folder, mode="append") for folder in folders])
    for _ in range(2):
        (source([{"n": n} for n in range(6)]) | route).run(
            checkpoint=Checkpoint(tmp_path / "state", rows=2)
        )
    found = [sorted(row["n"] for row in rows_of(FileSource(folder))) for folder in folders]
    assert found == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize(
    ("key", "sinks", "message"),
    [
        ("kind", {1: Collect()}, r"col\('kind'\)"),
        (col("n").sum(), {1: Collect()}, "GroupBy"),
        (Take(1), {1: Collect()}, "function of the item"),
        (len, Collect(), "dict"),
        (len, {}, "dict"),
        (len, {1: "a.csv"}, "FileSink"),
    ],
)
def test_bad_arguments(key, sinks, message):
    with pytest.raises(TypeError, match=message):
        Route(key, sinks)


def test_routing_by_a_function_loads_no_pyarrow():
    code = """
        import sys
        from etlrelay import Collect, Route
        Route(len, {1: Collect()}).write(["a"])
        print("pyarrow" in sys.modules)
    """
    assert run_python(code).stdout == "False\n"
