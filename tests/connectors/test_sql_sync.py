"""`SqlSink(mode="sync")` deletes what the run did not bring, and nothing else."""

import pytest

from etlrelay import Checkpoint, PerSegment, SqlSink, Tee, source
from tests.databases import engine_of, execute, stored


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/a.db"
    return request.getfixturevalue(request.param)


def lines(*pairs):
    return [{"g": group, "id": id_, "v": f"{group}{id_}"} for group, id_ in pairs]


def test_the_table_comes_to_equal_the_input(url):
    sink = SqlSink(url, "t", "sync", key="id")
    sink.write([{"id": name, "v": 1, "kept": name} for name in ["a", "A", "b", "50%"]])
    sink.write([{"id": "a", "v": 2}, {"id": "c", "v": 3}, {"id": "c", "v": 4}])
    assert stored(url, "id, v, kept") == [("a", 2, "a"), ("c", 4, None)]
    with pytest.raises(ValueError, match="no rows came"):
        sink.write([])
    assert len(stored(url, "id")) == 2


@pytest.mark.parametrize("key", ["id", ["g", "id"]], ids=str)
def test_within_deletes_only_in_the_groups_that_came(url, key):
    sink = SqlSink(url, "t", "sync", key=key, within="g")
    sink.write(lines(("a", 1), ("a", 2), ("b", 3), ("c", 4), ("d", 5)))
    sink.write([*lines(("a", 2), ("a", 6)), {"g": "c", "id": None, "v": None}])
    assert stored(url, "v") == [("a2",), ("b3",), ("d5",), ("a6",)]
    sink.write([{"g": "d"}])
    sink.write([])
    assert stored(url, "v") == [("a2",), ("b3",), ("a6",)]
    for row in {"g": "a", "id": None, "v": "x"}, {"g": None, "id": 9}:
        with pytest.raises(ValueError, match="is null in a row"):
            sink.write([row])


def test_children_go_before_their_parents_and_free_their_unique_values(url):
    execute(
        url,
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT PRIMARY KEY, p INT, u INT UNIQUE, "
        "FOREIGN KEY (p) REFERENCES p (id))",
    )
    engine = engine_of(url)
    parents = (lambda row: {"id": row["p"]}) | SqlSink(engine, "p", "sync", key="id")
    for rows in [(1, 1, 1), (2, 1, 2)], [(1, 2, 1), (3, 2, 2)]:
        dicts = [dict(zip(["id", "p", "u"], row, strict=True)) for row in rows]
        (source(dicts) | Tee(parents) | SqlSink(engine, "t", "sync", key="id")).run()
    assert (stored(url, "id", "p"), stored(url, "id, p")) == ([(2,)], [(1, 2), (3, 2)])


def test_a_failure_after_the_delete_undoes_it(url):
    execute(
        url, "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL)", "INSERT INTO t VALUES (1, 1)"
    )
    with pytest.raises(Exception, match="(?i)null"):
        SqlSink(url, "t", "sync", key="id").write([{"id": 2, "v": None}])
    assert stored(url, "id") == [(1,)]


def test_what_could_delete_the_rows_of_another_segment_or_sink_is_refused(tmp_path):
    url, rows = f"sqlite:///{tmp_path}/a.db", source(lines(("a", 1), ("a", 2)))
    whole, grouped = (SqlSink(url, "t", "sync", key="id", within=each) for each in (None, "g"))
    for sink, message in (
        (whole, "only the last"),
        (PerSegment(whole), "only the last"),
        (grouped, "PerSegment"),
    ):
        with pytest.raises(ValueError, match=message):
            (rows | sink).run(checkpoint=Checkpoint(tmp_path / "state", rows=1))
    with pytest.raises(ValueError, match="the table 't'"):
        (rows | Tee(SqlSink(url, "t")) | grouped).run()
