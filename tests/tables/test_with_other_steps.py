"""Table steps as users subclass them, wrap them, and feed them."""

from collections import namedtuple

import pytest

from etlrelay import (
    Batch,
    Cast,
    Collect,
    Concat,
    Interleave,
    Pipe,
    Rejects,
    Select,
    rows,
    source,
)
from tests.helpers import rows_of

TWO = source([Batch.from_rows([{"a": "1", "b": 2}, {"a": "x", "b": 3}])])


def test_an_override_of_stream_runs_and_a_helper_replaces_nothing():
    class Twice(Select):
        def stream(self, items):
            return self._apply(super().stream(items))

        def _apply(self, batches):
            return (batch for batch in batches for _ in range(2))

    assert rows_of(TWO | Twice("b")) == [{"b": 2}, {"b": 3}] * 2


@pytest.mark.parametrize("options", [{}, {"rejects": Rejects(Collect())}])
def test_rows_may_give_named_tuples(options):
    Half = namedtuple("Half", "half")
    halve = rows(lambda row: Half(row["b"] / 2), **options)
    assert rows_of(TWO | halve) == [{"half": 1}, {"half": 1.5}]


def test_a_pipe_that_would_reject_whole_batches_is_refused():
    with pytest.raises(ValueError, match="whole batch.*Pass rejects= to Cast"):
        Pipe(Select("a") | Cast({"a": int}), rejects=Rejects(Collect()))


@pytest.mark.parametrize("merge", [Concat, Interleave])
def test_a_list_of_sources_is_not_taken_for_items(merge):
    with pytest.raises(TypeError, match=rf"{merge.__name__}\(\*sources\)"):
        merge([TWO, TWO])
