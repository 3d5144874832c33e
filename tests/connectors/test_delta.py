"""Delta Lake tables."""

import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given

from etlrelay import (
    Batch,
    Cast,
    Checkpoint,
    DeltaSink,
    DeltaSource,
    FileSource,
    Select,
    Tee,
    source,
)
from etlrelay.connectors.delta import writing
from etlrelay.ext import conform
from tests.helpers import rows_of
from tests.values import searching, tables


def stored(path, **options):
    return sorted(tuple(row.values()) for row in rows_of(DeltaSource(path, **options)))


def test_append_replace_and_versions(tmp_path):
    DeltaSink(tmp_path).write([{"id": 1}])
    DeltaSink(tmp_path).write([{"id": 2, "new": "x"}])
    DeltaSink(tmp_path).write([])
    assert stored(tmp_path) == [(1, None), (2, "x")]
    assert sorted(row["id"] for row in rows_of(DeltaSource(tmp_path) | Select("id"))) == [1, 2]
    DeltaSink(tmp_path, "replace").write([{"other": 1.5}])
    assert (stored(tmp_path), stored(tmp_path, version=0)) == ([(1.5,)], [(1,)])
    with pytest.raises(ValueError, match="DeltaSource"):
        rows_of(FileSource(tmp_path))


def test_rows_that_another_program_deleted_are_gone(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1, 2], "p": ["a b", "c/d"]}), partition_by=["p"])
    DeltaTable(tmp_path).delete("id = 1")
    assert stored(tmp_path) == [(2, "c/d")]
    DeltaTable(tmp_path).delete()
    assert [batch.table.column_names for batch in DeltaSource(tmp_path)] == [["id", "p"]]


NOON = datetime(2024, 1, 2, 12)


@pytest.mark.parametrize("value", [NOON, [{"at": NOON}]], ids=["plain", "nested"])
def test_an_upsert_can_add_times_without_a_zone_even_if_cut_short(tmp_path, value, monkeypatch):
    path, state = tmp_path / "table", Checkpoint(tmp_path / "state")
    DeltaSink(path).write([{"id": 1}, {"id": 2}])
    job = source([{"id": 2, "new": value}]) | DeltaSink(path, "upsert", key="id")
    with monkeypatch.context() as patch:
        patch.delattr(DeltaTable, "merge")
        with pytest.raises(AttributeError, match="merge"):
            job.run(checkpoint=state)
    assert stored(path) == [(1,), (2,)]
    job.run(checkpoint=state)
    assert stored(path) == [(1, None), (2, value)]


@pytest.mark.parametrize("key", ["id", 'Order "Id"'])
def test_an_upsert_keeps_the_last_of_a_key_and_the_columns_that_did_not_come(tmp_path, key):
    sink = DeltaSink(tmp_path, "upsert", key=key)
    sink.write([{key: 1, "v": "old", "kept": 0}, {key: 1, "v": "a", "kept": 7}])
    sink.write([{key: 2, "v": "x"}, {key: 1, "v": "b"}, {key: 2, "v": "y"}])
    assert stored(tmp_path) == [(1, "b", 7), (2, "y", None)]
    unlike = [{key: 1, "v": "c"}, {key: 2, "kept": 1}]
    batches = [Batch.from_rows([row]) for row in unlike]
    for items in unlike, batches, batches[::-1], [Batch.from_rows(unlike)]:
        with pytest.raises(ValueError, match="some rows lack"):
            sink.write(items)
    with pytest.raises(ValueError, match="some rows lack"):
        sink.write([Batch.from_rows([{key: 2, "v": "z", "kept": 1}]), batches[0]])
    with pytest.raises(ValueError, match="is null"):
        sink.write([{key: None, "v": "c"}])


@pytest.mark.parametrize(
    "column",
    [
        {"n": [1.5]},
        {"n": ["1"]},
        {"N": [1]},
        {"at": pa.array([1], pa.timestamp("ns", "UTC"))},
        {"at": [datetime(2024, 1, 1)]},
        {"p": [""]},
        {"n": [-1]},
        {"span": pa.array([1], pa.duration("s"))},
    ],
    ids=lambda column: str(column)[:30],
)
def test_what_the_table_would_change_or_refuse_fails_before_the_decision(tmp_path, column):
    path, row = tmp_path / "t", {"n": 1, "at": datetime(2024, 1, 1, tzinfo=UTC), "p": "a"}
    DeltaSink(path, partition_by="p").write([row])
    DeltaTable(path).alter.add_constraint({"positive": "n > 0"})
    checkpoint, version = Checkpoint(tmp_path / "state"), DeltaTable(path).version()
    bad = pa.table({name: [value] for name, value in row.items()} | column)
    with pytest.raises(Exception, match="(?i)column|name|null|validation"):
        (source([bad]) | DeltaSink(path)).run(checkpoint=checkpoint)
    assert DeltaTable(path).version() == version
    (source([row]) | DeltaSink(path)).run(checkpoint=checkpoint)
    assert len(stored(path)) == 2


@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "id"}], ids=str)
@pytest.mark.parametrize("has_committed", [False, True])
def test_a_commit_that_was_cut_short_is_made_once(tmp_path, monkeypatch, options, has_committed):
    path, commit = tmp_path / "t", writing._commit
    job = source([{"id": n} for n in range(4)]) | DeltaSink(path, **options)

    def dying(target, spool, segment, adds):
        if segment.number == 1 or has_committed:
            commit(target, spool, segment, adds)
        if segment.number == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writing, "_commit", dying)
        with pytest.raises(KeyboardInterrupt):
            job.run(checkpoint=Checkpoint(tmp_path / "state", rows=2))
    job.run(checkpoint=Checkpoint(tmp_path / "state", rows=2))
    assert (stored(path), DeltaTable(path).version()) == ([(0,), (1,), (2,), (3,)], 1)


def test_an_old_copy_of_a_checkpoint_is_refused(tmp_path):
    def run(count, state):
        job = source([{"id": n} for n in range(count)]) | DeltaSink(tmp_path / "t")
        job.run(checkpoint=Checkpoint(tmp_path / state))

    run(1, "state")
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    run(2, "state")
    with pytest.raises(ValueError, match="old copy"):
        run(2, "copy")


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "part-0.parquet").write_text("theirs")
    with pytest.raises(ValueError, match="is no Delta table"):
        DeltaSink(tmp_path).write([{"id": 1}])


@searching(40)
@given(table=tables(min_rows=1))
def test_values_read_back_equal_or_are_refused(tmp_path_factory, table):
    path = tmp_path_factory.mktemp("delta")
    try:
        DeltaSink(path).write([Batch(table)])
    except ValueError:
        assert not list(path.iterdir())
        return
    for back in (
        DeltaSource(path).to_batch().table,
        DeltaTable(path).to_pyarrow_dataset().to_table(),
    ):
        assert repr(conform(back, table.schema).to_pylist()) == repr(table.to_pylist())


def test_a_file_url_is_the_same_table_as_its_path(tmp_path):
    path = tmp_path / "a b"
    job = source([{"id": 1}]) | Tee(DeltaSink(path.as_uri())) | DeltaSink(path)
    with pytest.raises(ValueError, match="two sinks"):
        job.run(checkpoint=Checkpoint(tmp_path / "state"))
    DeltaSink(path.as_uri()).write([{"id": 2}])
    assert stored(path) == stored(path.as_uri()) == [(2,)]


@pytest.mark.parametrize("kind", [DeltaSource, DeltaSink])
def test_a_path_that_the_library_would_unescape_is_refused(tmp_path, kind):
    with pytest.raises(ValueError, match="another folder"):
        kind(tmp_path / "a%20b")


def test_a_name_that_a_merge_cannot_take_fails_before_the_decision(tmp_path):
    DeltaSink(path := tmp_path / "t").write([{"id": 1}])
    sink, state = DeltaSink(path, "upsert", key="id"), Checkpoint(tmp_path / "state")
    with pytest.raises(ValueError, match="Rename it"):
        (source([{"id": 1, "a`b": 2}]) | sink).run(checkpoint=state)
    (source([{"id": 1, "ab": 2}]) | sink).run(checkpoint=state)
    assert stored(path) == [(1, 2)]


@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "id"}])
def test_a_file_with_only_a_header_settles_no_types(tmp_path, options):
    for text in ("id,v\n", "id,v\n1,2.5\n"):
        (tmp_path / "in.csv").write_text(text)
        (FileSource(tmp_path / "in.csv") | DeltaSink(tmp_path / "table", **options)).run()
    assert stored(tmp_path / "table") == [(1, 2.5)]


def test_the_advice_for_a_column_that_began_with_nulls_works(tmp_path):
    path = tmp_path / "table"
    job = source([{"id": 1, "n": None}, {"id": 2, "n": 5}]) | DeltaSink(path)
    checkpoint = Checkpoint(tmp_path / "state", rows=1)
    with pytest.raises(ValueError, match=r"DeltaSource\(path\) \| Cast"):
        job.run(checkpoint=checkpoint)
    (DeltaSource(path) | Cast({"n": int}) | DeltaSink(path, mode="replace")).run()
    job.run(checkpoint=checkpoint)
    assert stored(path) == [(1, None), (2, 5)]
