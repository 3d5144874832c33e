from itertools import count

import duckdb
import polars as pl
import pytest

from etlrelay import Batch, Cast, FileSink, Tee, source
from tests.helpers import Tracked, our_threads

WIDENING = source([Batch.from_rows([{"a": 1}]), Batch.from_rows([{"a": 2.5}])])


def test_head_reads_no_more_than_it_needs_and_commits_no_side_sink(tmp_path, caplog):
    src = Tracked(Batch.from_rows([{"n": n}] * 4) for n in count())
    assert (src | Tee(FileSink(tmp_path / "a.csv"))).head(5).rows() == [{"n": 0}] * 4 + [{"n": 1}]
    assert (src.pulled, src.closed, list(tmp_path.iterdir()), caplog.text) == (2, 1, [], "")


def test_head_of_short_empty_and_row_sources(tmp_path):
    assert (WIDENING | Tee(FileSink(tmp_path / "a.csv"))).head().rows() == [{"a": 1}, {"a": 2.5}]
    assert not list(tmp_path.iterdir())
    assert (len(WIDENING.head(0)), WIDENING.head(0).schema.names) == (0, ["a"])
    assert source({"n": n} for n in count()).head(2).rows() == [{"n": 0}, {"n": 1}]
    assert len(source([]).head()) == len(source([]).to_batch()) == 0


def test_to_batch_widens_and_commits(tmp_path):
    assert (WIDENING | Tee(FileSink(tmp_path / "a.csv"))).to_batch().rows()[1] == {"a": 2.5}
    assert (tmp_path / "a.csv").exists()


def test_to_reader_streams_into_other_libraries():
    floats = WIDENING | Cast({"a": float})
    assert pl.DataFrame(floats.to_reader())["a"].to_list() == [1, 2.5]
    assert duckdb.from_arrow(floats.to_reader()).sum("a").fetchall() == [(3.5,)]
    with pytest.raises(ValueError, match="widened from int to float.*Cast"):
        WIDENING.to_reader().read_all()


def test_a_dropped_reader_cleans_up(tmp_path):
    src = Tracked(Batch.from_rows([{"n": n}]) for n in count())
    (src | Tee(FileSink(tmp_path / "a.csv"))).to_reader()
    assert (src.pulled, src.closed, our_threads(), list(tmp_path.iterdir())) == (1, 1, [], [])
