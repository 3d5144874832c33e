import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.types import is_integer, is_temporal

from etlrelay import Batch, FileSink, FileSource, ParquetReader, ParquetWriter, Where, col
from etlrelay.core.contracts import Condition, Wanted
from etlrelay.formats.contract import Reading
from tests.helpers import Boom, our_threads, rows_of

FAR = [datetime(9999, 12, 31, 23, 59, 59, 999999), None, datetime(1, 1, 1)]


def parquet(table, **options):
    pq.write_table(table, out := io.BytesIO(), **options)
    return out.getvalue()


def int96(columns, **options):
    return parquet(pa.table(columns), use_deprecated_int96_timestamps=True, **options)


def read(data, **reading):
    tables = ParquetReader().read_tables(io.BytesIO(data), Reading("f", **reading))
    return pa.concat_tables(tables)


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_keeps_far_dates_and_nanoseconds(store_schema):
    columns = {
        "far": [datetime(2024, 1, 2), *FAR],
        "fine": pa.array([1, -1, None, 2**62 + 1], pa.timestamp("ns")),
        "usual": [datetime(2024, 1, 2)] * 4,
        "in": [{"times": [time]} for time in [None, *FAR]],
    }
    table = read(int96(columns, row_group_size=1, store_schema=store_schema))
    assert table.to_pylist() == pa.table(columns).to_pylist()
    assert [table[name].type.unit for name in ("far", "fine", "usual")] == ["us", "ns", "ns"]


def test_int96_is_refused_where_no_unit_holds_a_column():
    data = int96(
        {"t": pa.array([1, 0], pa.timestamp("ns"))}, use_dictionary=False, compression=None
    )
    epoch, far = ((2440588 + days).to_bytes(4, "little") for days in (0, 2932896))
    data = data.replace(bytes(8) + epoch, bytes(8) + far, 1)
    with pytest.raises(ValueError, match="'t' have nanoseconds.*drop_nanoseconds=True"):
        read(data)
    table = FileSource(io.BytesIO(data), ParquetReader(drop_nanoseconds=True)).to_batch().table
    assert table["t"].to_pylist() == [datetime(1970, 1, 1), datetime(9999, 12, 31)]


@pytest.mark.parametrize(
    ("times", "metadata"),
    [
        ([FAR[0], datetime(2024, 1, 2)], None),
        ([datetime(2024, 1, 2), FAR[0]], {"org.apache.spark.sql.parquet.row.metadata": "{}"}),
    ],
)
def test_int96_files_agree_on_a_unit(tmp_path, times, metadata):
    for index, time in enumerate(times):
        (tmp_path / f"{index}.parquet").write_bytes(
            int96(pa.table({"t": [time]}, metadata=metadata))
        )
    assert [row["t"] for row in rows_of(FileSource(tmp_path / "*.parquet"))] == times


NAN = float("nan")
VALUES = {
    pa.int8(): [-128, 0, 1, 127],
    pa.int64(): [-(2**63), 0, 1, 2**53 + 1, 2**63 - 1],
    pa.uint32(): [0, 1, 2**31, 2**32 - 1],
    pa.uint64(): [0, 1, 2**63, 2**64 - 1],
    pa.float64(): [NAN, -0.0, 0.0, 0.1, 1.0, float("inf")],
    pa.float32(): [NAN, 0.1, 1.0],
    pa.decimal128(5, 2): [Decimal("-1.28"), Decimal(0), Decimal("0.10"), Decimal(1)],
    pa.string(): ["", "a", "z", "é", "\U0001f600", "\uffff", "a" * 5000, "a" * 5000 + "b"],
    pa.dictionary(pa.int32(), pa.string()): ["a", "z", "é"],
    pa.bool_(): [False, True],
    pa.date32(): [date(1, 1, 1), date(2024, 1, 2)],
    pa.timestamp("s"): [datetime(1960, 1, 1), datetime(2024, 1, 2)],
    pa.timestamp("ns"): [datetime(2024, 1, 2), pd.Timestamp("2024-01-02 00:00:00.000000001")],
    pa.timestamp("us", "Asia/Tokyo"): [datetime(2024, 1, 2, hour, tzinfo=UTC) for hour in (0, 9)],
    pa.list_(pa.int64()): [[], [1], [None]],
}
TESTS = {
    "==": lambda c, v: c == v,
    "!=": lambda c, v: c != v,
    "<": lambda c, v: c < v,
    "<=": lambda c, v: c <= v,
    ">": lambda c, v: c > v,
    ">=": lambda c, v: c >= v,
    "in": lambda c, v: c.isin(v),
    "is null": lambda c, _: c.is_null(),
    "is not null": lambda c, _: ~c.is_null(),
}


def filtered(table, condition):
    try:
        where = Where(TESTS[condition.operator](col(condition.column), condition.value))
        return repr(where.process(Batch(table)).table.to_pylist())
    except (TypeError, ValueError, pa.ArrowException) as error:
        return type(error)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(VALUES)), st.sampled_from(list(TESTS)), st.randoms(use_true_random=True)
)
def test_skipping_row_groups_changes_no_result(kind, operator, chance):
    def constant():
        return chance.choice(VALUES[kind if chance.random() < 0.7 else chance.choice(list(VALUES))])

    values = pa.array(chance.choices([None, *VALUES[kind]], k=6), kind)
    table = pa.table({"s": [{"a": 0}] * 6, "a": values, "n": range(6)})
    data = parquet(
        table,
        row_group_size=chance.randint(1, 3),
        write_statistics=chance.random() < 0.9,
        store_decimal_as_integer=chance.random() < 0.5,
        use_deprecated_int96_timestamps=chance.random() < 0.2,
    )
    condition = Condition(
        "a", operator, (constant(), constant()) if operator == "in" else constant()
    )
    everything, some = read(data), read(data, wanted=Wanted(conditions=(condition,)))
    assert some.schema == everything.schema
    assert filtered(some, condition) == filtered(everything, condition)


@pytest.mark.parametrize("kind", [k for k in VALUES if k.num_fields == 0 and k != pa.float32()])
def test_groups_that_cannot_match_are_not_read(kind):
    values = sorted(value for value in VALUES[kind] if value == value)
    data = parquet(pa.table({"a": pa.array([values[0], None], kind)}), row_group_size=1)
    assert len(read(data, wanted=Wanted(conditions=(Condition("a", ">", values[0]),)))) == 0
    assert len(read(data, wanted=Wanted(conditions=(Condition("a", "==", values[0]),)))) == 1


@pytest.mark.parametrize(("least", "ids"), [(5, [8, 9]), (9, [])])
def test_a_pandas_index_survives_skipping(least, ids):
    frame = pd.DataFrame({"v": [4, 5, 6]}, pd.RangeIndex(7, 10, name="id"))
    wanted = Wanted(conditions=(Condition("v", ">=", least),))
    assert read(frame.to_parquet(row_group_size=1), wanted=wanted)["id"].to_pylist() == ids


def test_a_skipped_group_leaves_its_batches_empty():
    data = parquet(pa.table({"n": range(150_000)}), row_group_size=140_000)
    reading = Reading("f", Wanted(conditions=(Condition("n", ">", 145_000),)))
    assert list(map(len, ParquetReader().read_tables(io.BytesIO(data), reading))) == [
        0,
        0,
        0,
        10_000,
    ]
    assert len(list(ParquetReader().read(io.BytesIO(data)))) == 4


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from([k for k in VALUES if is_integer(k) or is_temporal(k)]),
    st.randoms(use_true_random=True),
)
def test_stopping_inside_a_group_changes_no_batch(kind, chance):
    def constant():
        value = chance.choice(VALUES[kind])
        is_nudged = isinstance(value, datetime) and chance.random() < 0.5
        return value + timedelta(microseconds=chance.choice([-1, 1])) if is_nudged else value

    def kept(wanted):
        tables = ParquetReader().read_tables(io.BytesIO(data), Reading("f", wanted))
        return [filtered(table.filter(table["first"]), condition) for table in tables]

    values = pa.array(chance.choices([None, *VALUES[kind]], k=8), kind)
    data = parquet(
        pa.table({"a": values, "first": [True] * 7 + [False]}),
        row_group_size=7,
        use_deprecated_int96_timestamps=chance.random() < 0.2,
    )
    condition = Condition("a", chance.choice(["==", "!=", "<", "<=", ">", ">="]), constant())
    with (
        patch("etlrelay.formats.columnar.parquet_file.BATCH_ROWS", 3),
    ):
        assert kept(Wanted(conditions=(condition, Condition("first", "==", True)))) == kept(
            Wanted()
        )


def test_sorted_data_is_read_only_up_to_its_last_match():
    data = parquet(pa.table({"n": range(100), "s": ["x"] * 100}), row_group_size=50)
    assert len(read(data, wanted=Wanted(conditions=(Condition("n", "<=", 9),)))) == 10


def test_the_schema_alone_needs_only_the_footer():
    table = pa.table({"a": [1], "b": ["x"]}, metadata={"k": "v"})
    data = parquet(table)
    footer = int.from_bytes(data[-8:-4], "little") + 8
    empty = read(data[:4].ljust(len(data) - footer, b"?") + data[-footer:], wanted=Wanted(rows=0))
    assert empty.schema.equals(table.schema, check_metadata=True)
    assert not len(empty)


@pytest.mark.parametrize(
    "values",
    [
        [f"{n:04}" * 500 for n in range(400)],
        [None] * 100 + ["x" * 5000] * 300,
        [[]] * 100 + [[b"x" * 5000]] * 300,
        [{"k": "x" * 5000}] * 400,
        [[0] * 500] * 400,
    ],
    ids=["distinct", "repeated", "in a list", "in a struct", "runs"],
)
def test_batches_are_bounded_in_bytes(values):
    data = parquet(pa.table({"n": range(400), "v": values}), compression="zstd")

    def tables(wanted):
        return list(ParquetReader().read_tables(io.BytesIO(data), Reading("f", wanted)))

    with patch("etlrelay.formats.columnar.parquet_file._BATCH_BYTES", 100_000):
        found = tables(Wanted())
        skipped = tables(Wanted(frozenset("n"), (Condition("n", "<", 0),)))
    assert 40_000 < max(table.nbytes for table in found) < 110_000
    assert pa.concat_tables(found)["v"].to_pylist() == values
    assert len(skipped) == len(found)


def test_empty_objects_come_back_and_may_gain_keys_in_a_later_file(tmp_path):
    rows = [{"m": {}, "in": {"l": [{}, None], "n": 1}}, {"m": None, "in": None}]
    FileSink(tmp_path / "1.parquet").write(rows)
    assert rows_of(FileSource(tmp_path / "1.parquet")) == rows
    FileSink(tmp_path / "2.parquet").write([{"m": {"k": 1}, "in": None}])
    found = rows_of(FileSource(tmp_path / "*.parquet"))
    assert [row["m"] for row in found[1:]] == [None, {"k": 1}]


def test_a_failure_leaves_no_footer_and_no_thread():
    def batches():
        yield from [Batch(pa.table({"n": range(10)}))] * 3
        raise Boom

    with patch("etlrelay.formats.writing._GROUP_ROWS", 10), pytest.raises(Boom):
        ParquetWriter().write(batches(), out := io.BytesIO())
    assert out.getvalue().count(b"PAR1") == 1
    assert not our_threads()


def written(table):
    ParquetWriter().write([Batch(table)], out := io.BytesIO())
    return out.getvalue()


def test_only_columns_whose_values_repeat_get_a_dictionary():
    ids = pa.arange(0, 70_000)
    few = pa.array([number % 5 for number in range(len(ids))])
    late = pa.concat_arrays([pa.nulls(60_000, pa.int64()), few[:10_000]])
    both = pa.StructArray.from_arrays([ids, few], ["id", "few"])
    table = pa.table({"id": ids, "few": few, "late": late, "both": both})
    group = pq.read_metadata(io.BytesIO(data := written(table))).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    assert [c.path_in_schema for c in chunks if c.has_dictionary_page] == [
        "few",
        "late",
        "both.few",
    ]
    assert read(data) == table


@pytest.mark.parametrize("count", [10_007, 16_000])
def test_values_that_repeat_get_a_dictionary_whatever_their_order(count):
    sensors = pa.concat_arrays([pa.arange(0, count)] * 9)
    table = pa.table({"by_day": sensors, "by_sensor": sensors.sort()})
    group = pq.read_metadata(io.BytesIO(written(table))).row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(2)] == [True, True]


def test_categories_keep_their_order_though_the_first_rows_do_not_repeat():
    names = pa.array([f"{number:04}" for number in range(9000)])
    codes = pa.array([8999 - number % 9000 for number in range(70_000)], pa.int32())
    table = pa.table({"c": pa.DictionaryArray.from_arrays(codes, names, ordered=True)})
    assert pq.read_table(io.BytesIO(written(table)))["c"].chunk(0).dictionary == names


@pytest.mark.parametrize("compression", ["snappy", "zstd", "none"])
def test_many_groups_written_beside_their_encoding_come_back_whole(tmp_path, compression):
    ids = pa.arange(0, 400_000)
    table = pa.table({"id": ids, "text": ids.cast(pa.string())})
    with (path := tmp_path / "a.parquet").open("wb") as file:
        ParquetWriter(compression=compression).write(
            (Batch(table.slice(at, 50_000)) for at in range(0, len(ids), 50_000)), file
        )
    assert pq.read_metadata(path).num_row_groups == 3
    assert pa.concat_tables(batch.table for batch in FileSource(path)) == table
