"""Steps as functions, and what stands beside `|`."""

import copy
import dataclasses
import operator
import pickle
from functools import partial, reduce

import pyarrow as pa
import pytest
import toolz
import toolz.curried

from etlrelay import (
    BaseProcessor,
    Batch,
    Collect,
    Derive,
    FileSource,
    Filter,
    FlatMap,
    Pipe,
    Pipeline,
    Rejects,
    Select,
    Take,
    Tee,
    Where,
    col,
    rows,
    sink,
    source,
    stage,
    step,
)
from tests.helpers import Boom, double


@step
def increment(item):
    """One more."""
    return item + 1


@stage
def backwards(items):
    """Last first."""
    yield from reversed(list(items))


@rows
def with_total(row):
    """The sum."""
    return {"total": row["a"] + 1}


def test_steps_drop_into_toolz():
    assert toolz.pipe(range(9), Take(2), list) == [0, 1]
    assert toolz.compose_left(increment, str)(1) == "2"
    assert toolz.pipe([1, 2, 3], increment | Take(2) | double, backwards, list) == [6, 4]


def test_a_chain_of_processors_is_a_processor():
    clean = Where(col("a") > 1) | Derive(b=col("a") * 2) | Select("b")
    batch = Batch.from_rows([{"a": 1}, {"a": 2}])
    assert clean(batch).rows() == clean.process(batch).rows() == [{"b": 4}]
    assert list(source([1, 2]) | Filter(increment | (lambda n: n % 2))) == [2]
    assert not hasattr(clean | Take(1), "process")


def test_three_thousand_processors():
    chain = reduce(operator.or_, [increment] * 3000)
    assert (chain(0), list(source([0, 1]) | chain)) == (3000, [3000, 3001])


@pytest.mark.parametrize("one", ["ab", b"ab", {"a": 1}, pa.table({"a": [1]}), 7])
def test_a_stage_is_not_called_on_one_item(one):
    for candidate in (Take(1), increment | Take(1), backwards):
        with pytest.raises(TypeError, match="pass a list"):
            candidate(one)


@pytest.mark.parametrize("use", [sink, Filter, FlatMap, Where, rows, step, source, Pipe])
@pytest.mark.parametrize("given", [Take(1), backwards, increment | Take(1)])
def test_a_stage_is_refused_where_a_function_is_expected(use, given):
    with pytest.raises((TypeError, ValueError)):
        use(given)


@pytest.mark.parametrize(
    ("decorated", "name", "doc", "items"),
    [
        (increment, "increment", "One more.", [1]),
        (backwards, "backwards", "Last first.", [1, 2]),
        (with_total, "with_total", "The sum.", [Batch.from_rows([{"a": 1}])]),
    ],
)
def test_a_decorated_function_keeps_its_name_and_pickles(decorated, name, doc, items):
    assert (decorated.__name__, decorated.__doc__) == (name, doc)
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    chain = source(items) | decorated | Take(9)
    assert list(pickle.loads(pickle.dumps(chain))) == list(copy.deepcopy(chain)) == list(chain)


def test_a_curried_stream_function_is_refused_with_advice_that_works():
    dicts, first = source([{"a": 1, "b": 2}, {"c": 3}]), toolz.curried.take(1)
    with pytest.raises(TypeError, match=r"stage\(take.*step\(take"):
        dicts | first
    assert list(dicts | stage(first)) == [{"a": 1, "b": 2}]
    assert list(dicts | step(first) | list) == [["a"], ["c"]]
    assert list(dicts | toolz.curried.valmap(str) | toolz.curried.get("c", default=0)) == [0, "3"]


@pytest.mark.parametrize("steps", [[], [double, Take(1)], [stage(sorted)]])
def test_a_read_that_raises_comes_before_any_write(steps, tmp_path):
    class Broken:
        def read(self):
            raise Boom

    calls = []
    record = sink(calls.append)
    for src, error in ((Broken(), Boom), (FileSource(tmp_path / "no.csv"), FileNotFoundError)):
        with pytest.raises(error):
            Pipeline(src, [Tee(record), *steps], record).run()
    assert calls == []


@dataclasses.dataclass
class Call:
    token: str

    def process(self, item):
        raise Boom


@dataclasses.dataclass
class BaseCall(Call, BaseProcessor):
    pass


class Authorised(Filter):
    def __init__(self, key):
        super().__init__(Call(key).process)


def fetch(item, api_key):
    raise Boom


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (Call, "Call"),
        (BaseCall, "BaseCall"),
        (lambda secret: Pipe(Call(secret)), "Call"),
        (lambda secret: step(Call(secret), rejects=Rejects(Collect(), on=KeyError)), "Call"),
        (Authorised, "Authorised"),
        (lambda secret: partial(fetch, api_key=secret), "fetch"),
    ],
)
def test_a_note_names_the_step_and_not_its_secret(make, name):
    pipeline = source([1]) | make("hunter2") | Collect()
    with pytest.raises(Boom) as caught:
        pipeline.run()
    [note] = caught.value.__notes__
    assert name in note
    assert "hunter2" not in note + repr(pipeline) + pipeline.to_mermaid()


def test_async_work_directly_in_a_chain_names_pipe():
    class Fetch(BaseProcessor):
        async def process(self, item):
            return item + 1

    with pytest.raises(TypeError, match="Pipe"):
        source([1]) | Fetch()
    assert list(source([1]) | Pipe(Fetch())) == [2]
    for items in ([1], [0, 0, 1]):
        with pytest.raises(TypeError, match="returned a coroutine.*Pipe"):
            list(source(items) | (lambda item: item and Fetch().process(item)))
