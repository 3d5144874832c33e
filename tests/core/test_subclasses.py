"""An override of a built-in is honoured, and its `super()` call stays inside the run."""

import pytest

from etlrelay import (
    BaseProcessor,
    BaseSink,
    BaseSource,
    BaseStage,
    Batch,
    Collect,
    CsvReader,
    Drop,
    FileSink,
    FileSource,
    Filter,
    Lookup,
    Pipe,
    Prefetch,
    Rejects,
    Select,
    SqlSink,
    SqlSource,
    Take,
    Tee,
    ToRows,
    Where,
    col,
    source,
    stage,
)
from tests.helpers import Boom, Committing, Tracked, double, our_threads, raising, rows_of

PEOPLE = Batch.from_rows([{"name": "Ann", "secret": "x"}])


class Redacting:
    def write(self, items):
        super().write(map(Drop("secret"), items))


class RedactingFile(Redacting, FileSink):
    pass


class RedactingTable(Redacting, SqlSink):
    pass


def fail_at_the_end(items):
    yield from items
    raise Boom


@pytest.fixture(params=["file", "table"])
def redacting(request, tmp_path):
    """A sink, and a function that gives what it holds, or None."""
    path, url = tmp_path / "a.csv", f"sqlite:///{tmp_path}/a.db"
    if request.param == "file":
        return RedactingFile(path), lambda: rows_of(FileSource(path)) if path.exists() else None
    SqlSink(url, "other").write([{"a": 1}])
    tables = SqlSource(url, "SELECT name FROM sqlite_master WHERE name = 't'")
    stored = SqlSource(url, "SELECT * FROM t")
    return RedactingTable(url, "t"), lambda: rows_of(stored) if rows_of(tables) else None


@pytest.mark.parametrize(
    "place", [lambda sink: sink, lambda sink: Take(5) | sink, lambda sink: Tee(sink) | Collect()]
)
def test_a_sinks_override_is_called_inside_the_commit(redacting, place):
    sink, stored = redacting
    late_failure = Tee(stage(fail_at_the_end) | Collect())
    with pytest.raises(Boom):
        (source([PEOPLE]) | late_failure | place(sink)).run()
    assert stored() is None
    (source([PEOPLE]) | place(sink)).run()
    assert stored() == [{"name": "Ann"}]


def test_writing_by_hand_commits_before_it_returns(redacting):
    sink, stored = redacting

    def write_then_fail(batch):
        sink.write([batch])
        assert stored() == [{"name": "Ann"}]
        raise Boom

    with pytest.raises(Boom):
        list(source([PEOPLE]) | write_then_fail)
    assert stored() == [{"name": "Ann"}]


def test_an_error_in_what_an_override_passes_on_names_the_class(tmp_path):
    class Halving(Take):
        def stream(self, items):
            return super().stream(item / 2 for item in items)

    for name, rest in [
        ("RedactingFile", RedactingFile(tmp_path / "a.csv")),
        ("Halving", Halving(1) | Collect()),
    ]:
        with pytest.raises(TypeError, match=f"etlrelay: in the input of {name}"):
            (source(["text"]) | rest).run()


def test_an_override_that_swallows_a_failure_commits_nothing(tmp_path):
    class Careless(FileSink):
        def write(self, items):
            try:
                super().write(map(raising(Boom(), at={"a": 2}), items))
            except Boom:
                return

    with pytest.raises(Boom):
        (source([{"a": 1}, {"a": 2}]) | Careless(tmp_path / "a.csv")).run()
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def ragged(tmp_path):
    (tmp_path / "a.tsv").write_text("a\tb\n1\t2\n3\n")
    return tmp_path / "a.tsv"


def test_a_sources_override_sees_every_column_and_shares_the_rejects(ragged):
    seen, bad = [], Committing()

    class Watched(FileSource):
        def read(self):
            for batch in super().read():
                seen.append(batch.schema.names)
                yield batch

    src = Watched(ragged, CsvReader(rejects=Rejects(bad)))
    with pytest.raises(Boom):
        list(src | stage(fail_at_the_end))
    assert bad.committed is None
    ragged.write_text("a\tb\n1\t2\n")
    assert rows_of(Watched(ragged) | Select("a")) == [{"a": 1}]
    assert seen == [["a", "b"]] * 2


def test_a_readers_override_keeps_the_files_name_and_the_commit(ragged):
    class Doubled(CsvReader):
        def read(self, stream):
            for batch in super().read(stream):
                yield from (batch, batch)

    src = FileSource(ragged, Doubled(rejects=Rejects(bad := Committing())))
    with pytest.raises(Boom):
        list(src | stage(fail_at_the_end))
    assert bad.committed is None
    assert rows_of(src) == [{"a": 1, "b": 2}] * 2
    assert [record["step"] for record in bad.committed] == [str(ragged)]


@pytest.mark.parametrize(
    ("parent", "argument"),
    [(Filter, bool), (Take, 2), (Prefetch, 1), (Pipe, abs), (Tee, Collect())],
)
def test_a_stages_override_is_called_once(parent, argument):
    class Doubling(parent):
        def stream(self, items):
            yield from super().stream(map(double, items))

    src = Tracked([1, 2])
    assert list(src | Doubling(argument)) == list(Doubling(argument)([1, 2])) == [2, 4]
    assert (src.closed, our_threads()) == (1, [])


@pytest.mark.parametrize(
    ("parent", "argument"), [(Select, "name"), (Drop, "secret"), (Where, col("name") == "Ann")]
)
def test_a_table_steps_override_of_stream_is_called(parent, argument):
    class Twice(parent):
        def stream(self, items):
            for batch in super().stream(items):
                yield from (batch, batch)

    assert rows_of(source([PEOPLE]) | Twice(argument) | Select("name")) == [{"name": "Ann"}] * 2


def test_a_tees_override_stays_inside_the_commit():
    class Wrapped(Tee):
        def stream(self, items):
            yield from super().stream(items)

    with pytest.raises(Boom):
        list(source([1]) | Wrapped(side := Committing()) | stage(fail_at_the_end))
    assert side.committed is None


@pytest.mark.parametrize("wrap", [lambda step: step, Pipe])
def test_a_lookups_override_reads_its_table_once(wrap):
    class Shouting(Lookup):
        def process(self, item):
            return Select("age")(super().process(item))

    ages = Tracked([Batch.from_rows([{"name": "Ann", "age": 7}])])
    assert rows_of(source([PEOPLE] * 3) | wrap(Shouting(ages, on="name"))) == [{"age": 7}] * 3
    assert ages.opened == 1


def test_an_override_cancels_pushdown(tmp_path):
    class AlsoNeedsB(Where):
        def process(self, item):
            return super().process(Where(col("b") > 2)(item))

    FileSink(path := tmp_path / "a.parquet").write([{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    assert rows_of(FileSource(path) | AlsoNeedsB(col("a") > 0) | Select("a")) == [{"a": 3}]


@pytest.mark.parametrize(
    "name", ["_read", "_write", "_label", "_stream", "_bind", "_plan", "_needs", "_call", "begin"]
)
def test_a_users_own_names_collide_with_nothing(name, tmp_path):
    def subclass(base, **methods):
        extra = {} if name == "begin" and base is FileSink else {name: raising(Boom())}
        return type("Mine", (base,), methods | extra)

    got, path = [], tmp_path / "a.csv"
    pipeline = (
        subclass(BaseSource, read=lambda self: [{"a": 1}])()
        | subclass(BaseProcessor, process=lambda self, item: item)()
        | subclass(BaseStage, stream=lambda self, items: items)()
        | subclass(Filter)(bool)
        | Tee(subclass(BaseSink, write=lambda self, items: got.extend(items))())
        | subclass(FileSink)(path)
    )
    pipeline.run()
    assert repr(pipeline).startswith("Mine() | Mine() | Mine() | Mine(bool)")
    assert got == list(subclass(FileSource)(path) | ToRows()) == [{"a": 1}]
