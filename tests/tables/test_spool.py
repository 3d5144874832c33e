import stat
from pathlib import Path

import pyarrow as pa
import pytest

from etlrelay.tables.values.spool import Spool

RELEASED = Path(__file__).parent / "fixtures" / "prepared-0.2.0.arrows"
WIDER = [pa.table({"n": [1, 2]}), pa.table({"n": [3]}), pa.table({"n": [0.5], "t": ["x"]})]
ROWS = [*({"n": n, "t": None} for n in (1.0, 2.0, 3.0)), {"n": 0.5, "t": "x"}]


def rows_of(tables):
    return [row for table in tables for row in table.to_pylist()]


def test_tables_come_back_with_the_last_schema_to_several_readers_at_once():
    with Spool() as spool:
        spool.extend(WIDER)
        first, second = zip(*zip(spool, spool, strict=True), strict=True)
        assert rows_of(first) == rows_of(second) == ROWS
        assert {table.schema for table in first} == {WIDER[-1].schema}
        assert spool.rows == 4


def test_a_part_is_read_between_two_places_while_more_is_written():
    with Spool() as spool:
        spool.append(pa.table({"n": [0]}))
        start = spool.flush()
        spool.extend(WIDER[:2])
        part = spool.as_written(start, spool.flush())
        first = next(part)
        spool.append(WIDER[2])
        assert [first, *part] == WIDER[:2]
        assert rows_of(spool)[1:] == ROWS


def test_each_table_keeps_its_own_dictionary():
    with Spool() as spool:
        spool.extend(pa.table({"d": pa.array([word]).dictionary_encode()}) for word in "ab")
        assert rows_of(spool) == [{"d": "a"}, {"d": "b"}]


def test_a_named_spool_is_private_and_reopens(tmp_path):
    with Spool(path := tmp_path / "rows") as spool:
        spool.extend(WIDER)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with Spool.reopen(path, rows=4) as saved:
        assert rows_of(saved) == ROWS
    with pytest.raises(FileExistsError):
        Spool(path)


def test_columns_without_rows_survive_reopening(tmp_path):
    with Spool(path := tmp_path / "rows") as spool:
        spool.extend([WIDER[-1].schema.empty_table()])
    with Spool.reopen(path) as saved:
        assert (saved.schema, list(saved)) == (WIDER[-1].schema, [])


def test_a_file_cut_at_any_byte_is_refused(tmp_path):
    with Spool(path := tmp_path / "rows") as spool:
        spool.extend(WIDER)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            Spool.reopen(path, rows=4)
    path.write_bytes(whole[:-8])  # every row is there, and only the end is missing
    with pytest.raises(ValueError, match="cut short"):
        Spool.reopen(path)


def test_rows_that_version_0_2_0_prepared_open_whole():
    with Spool.reopen(RELEASED) as saved:
        assert rows_of(saved) == [
            *({"id": n, "name": None} for n in (1.0, 2.0, 3.0)),
            {"id": 4.5, "name": "d"},
        ]
