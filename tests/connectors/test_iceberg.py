import shutil
from datetime import UTC, datetime
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import DayTransform

from etlrelay import Batch, Checkpoint, FileSource, IcebergSink, IcebergSource, Tee, sink, source
from etlrelay.connectors.iceberg.append import Append
from etlrelay.ext import conform
from etlrelay.testing import check_sink, check_source
from tests.helpers import Boom, Tracked, rows_of
from tests.values import flat_types, searching, tables


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=str(tmp_path)) as catalog:
        yield catalog


def test_each_run_is_one_snapshot_and_comes_back_in_order(catalog):
    target, at = IcebergSink(catalog, "db.t"), datetime(2024, 1, 1, tzinfo=UTC)
    with pytest.raises(Boom):
        (Tracked([{"n": 0}], Boom()) | target).run()
    assert not catalog.table_exists("db.t")
    target.write(Batch.from_rows([row]) for row in [{"n": 1, "l": None}, {"n": 2.5, "l": [1]}])
    target.write([{"at": at, "n": 3}])
    assert len(catalog.load_table("db.t").snapshots()) == 2
    assert rows_of(IcebergSource(catalog, "db.t")) == [
        {"n": 1, "l": None, "at": None},
        {"n": 2.5, "l": [1], "at": None},
        {"n": 3, "l": None, "at": at},
    ]


def test_a_value_that_the_table_would_change_is_refused(catalog):
    IcebergSink(catalog, "db.t").write([{"n": 1}])
    for table in (
        pa.table({"n": ["1"]}),
        pa.table({"n": [2.5]}),
        pa.table({"n": pa.array([2**63], pa.uint64())}),
    ):
        with pytest.raises(ValueError, match="column 'n'"):
            (source(table) | IcebergSink(catalog, "db.t")).run()
    assert rows_of(IcebergSource(catalog, "db.t")) == [{"n": 1}]


def test_an_old_copy_of_a_checkpoint_doubles_no_row(catalog, tmp_path):
    job = source(rows := [{"n": 1}]) | IcebergSink(catalog, "db.t")
    job.run(checkpoint=Checkpoint(tmp_path / "state"))
    shutil.copytree(tmp_path / "state", tmp_path / "old")
    rows.append({"n": 2})
    job.run(checkpoint=Checkpoint(tmp_path / "state"))
    with pytest.raises(ValueError, match="old copy"):
        job.run(checkpoint=Checkpoint(tmp_path / "old"))
    assert rows_of(IcebergSource(catalog, "db.t")) == rows


def test_a_partitioned_table_and_an_empty_one(catalog):
    IcebergSink(catalog, "db.t").write([Batch.from_rows([], {"n": int})])
    assert [batch.schema.names for batch in IcebergSource(catalog, "db.t")] == [["n"]]
    with catalog.load_table("db.t").update_spec() as spec:
        spec.add_identity("n")
    IcebergSink(catalog, "db.t").write([{"n": 1}, {"n": 2}])
    assert sorted(row["n"] for row in rows_of(IcebergSource(catalog, "db.t"))) == [1, 2]


def test_a_table_partitioned_by_day(catalog):
    times = [{"at": datetime(2024, 1, day, 12)} for day in (1, 2)]
    IcebergSink(catalog, "db.t").write([Batch.from_rows([], {"at": datetime})])
    with catalog.load_table("db.t").update_spec() as spec:
        spec.add_field("at", DayTransform())
    IcebergSink(catalog, "db.t").write(times)
    assert len(catalog.load_table("db.t").inspect.partitions()) == 2
    assert sorted(rows_of(IcebergSource(catalog, "db.t")), key=str) == times


def test_a_run_that_fails_after_preparing_leaves_no_file(catalog, tmp_path):
    def fail_at_the_end(items):
        list(items)
        raise Boom

    with pytest.raises(Boom):
        (source([{"n": 1}]) | Tee(sink(fail_at_the_end)) | IcebergSink(catalog, "db.t")).run()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["c.db"]


def test_two_sinks_on_one_table_are_refused(catalog):
    with pytest.raises(ValueError, match="two sinks"):
        (Tee(IcebergSink(catalog, ("db", "t"))) | IcebergSink(catalog, "db.t")).write([{"n": 1}])
    assert not catalog.table_exists("db.t")


def test_the_laws(catalog):
    src = IcebergSource(catalog, "db.t")
    check_sink(IcebergSink(catalog, "db.t"), read_back=src, max_examples=3)
    check_source(src)


@pytest.mark.parametrize("exists", [False, True])
def test_a_pending_segment_goes_only_to_its_own_table(catalog, tmp_path, monkeypatch, exists):
    def run(catalog, table):
        job = source([{"n": 1}]) | IcebergSink(catalog, table)
        job.run(checkpoint=Checkpoint(tmp_path / "state"))

    def failing(_transaction):
        raise Boom

    with SqlCatalog("c", uri=f"sqlite:///{tmp_path}/d.db", warehouse=str(tmp_path)) as namesake:
        for each in (catalog, namesake) if exists else ():
            IcebergSink(each, "db.t").write([Batch.from_rows([], {"n": int})])
        with monkeypatch.context() as patch:
            patch.setattr(Append, "commit", failing)
            with pytest.raises(Boom):
                run(catalog, "db.t")
        for other in [(namesake, "db.t"), (catalog, "db.u")]:
            with pytest.raises(ValueError, match="now writes somewhere else"):
                run(*other)
    run(catalog, ("db", "t"))
    assert rows_of(IcebergSource(catalog, "db.t")) == [{"n": 1}]


OBJECTS = pa.list_(pa.struct({"a": pa.int64()}))
NULL_OBJECTS = [
    pa.array([None, [{"a": 1}], []], OBJECTS),
    pa.array([[None, []], None, []], pa.list_(OBJECTS)),
    pa.array([{"in": None}, None, {"in": []}], pa.struct({"in": OBJECTS})),
    pa.array([None, [("k", {"a": 1})], []], pa.map_(pa.string(), OBJECTS.value_type)),
]


@pytest.mark.parametrize("column", NULL_OBJECTS, ids=lambda column: str(column.type))
def test_a_null_list_of_objects_is_refused_and_another_writers_is_read(catalog, tmp_path, column):
    table = pa.table({"n": [1, 2, 3], "v": column})
    with pytest.raises(ValueError, match="column 'v' has a null where a list or map"):
        IcebergSink(catalog, "db.t").write([table])
    IcebergSink(catalog, "db.t").write([table.slice(1)])
    pq.write_table(table, tmp_path / "theirs.parquet")
    catalog.load_table("db.t").add_files([str(tmp_path / "theirs.parquet")])
    assert rows_of(IcebergSource(catalog, "db.t")) == table.to_pylist()[1:] + table.to_pylist()


def partitioned(catalog, name, table):
    IcebergSink(catalog, name).write([table.slice(0, 0)])
    with catalog.load_table(name).update_spec() as spec:
        spec.add_identity("key")


@pytest.mark.parametrize("key", [float("nan"), -0.0])
def test_a_key_whose_rows_would_be_lost_or_doubled_is_refused(catalog, key):
    partitioned(catalog, "db.t", table := pa.table({"key": [0.0, key]}))
    with pytest.raises(ValueError, match="NaN or -0.0"):
        IcebergSink(catalog, "db.t").write([table])


@searching(30)
@given(tables(min_rows=1), st.data())
def test_any_table_and_key_read_back_the_same_or_are_refused(catalog, table, data):
    size, name = len(table), f"db.t{uuid4().hex}"
    key = data.draw(tables(flat_types, st.just("key"), size, size))["key"]
    table = table.append_column("key", key).append_column("row", [range(size)])
    try:
        # A load with no rows makes no table of columns that have no type.
        if data.draw(st.booleans()) and pa.null() not in table.schema.types:
            partitioned(catalog, name, table)
        IcebergSink(catalog, name).write([table])
    except ValueError:
        assert not (catalog.table_exists(name) and catalog.load_table(name).snapshots())
        return
    stored = catalog.load_table(name)
    for back in (IcebergSource(catalog, name).to_batch().table, stored.scan().to_arrow()):
        assert Batch(conform(back, table.schema).sort_by("row")) == Batch(table)


def test_a_file_with_only_a_header_settles_no_types(catalog, tmp_path):
    for text in ("id\n", "id\n1\n", "id,v\n", "id,v\n2,2.5\n"):
        (tmp_path / "in.csv").write_text(text)
        (FileSource(tmp_path / "in.csv") | IcebergSink(catalog, "db.t")).run()
    assert rows_of(IcebergSource(catalog, "db.t")) == [{"id": 1, "v": None}, {"id": 2, "v": 2.5}]
