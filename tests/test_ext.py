"""What a user's own parts can do through `etlrelay.ext`."""

import sqlite3
import threading
from contextlib import closing
from itertools import count

import pytest

from etlrelay import (
    Batch,
    Collect,
    FileSink,
    FileSource,
    FolderSink,
    Pipe,
    Prefetch,
    Rejects,
    Select,
    SqlSink,
    Summary,
    Take,
    TakeRows,
    Tee,
    Where,
    col,
    source,
    stage,
    step,
)
from etlrelay.ext import (
    Condition,
    RunProcessor,
    RunSource,
    RunStage,
    SideSink,
    Traits,
    Transaction,
    TransactionalSink,
    Wanted,
    needs_of,
    register_format,
)
from tests.helpers import Boom, Committing, Tracked, our_threads, raising, rows_of, run_python


class Logged(TransactionalSink):
    def __init__(self, name, log, fails_in=None):
        self.name, self.log, self.fails_in = name, log, fails_in

    def note(self, event):
        self.log.append((event, self.name))
        if event == self.fails_in:
            raise Boom

    def begin(self, run):
        self.note("begin")
        sink = self

        class Each(Transaction):
            def write(self, items):
                list(items)
                sink.note("write")

            def prepare(self):
                sink.note("prepare")

            def commit(self):
                sink.note("commit")

            def abort(self):
                sink.note("abort")

        return Each()


def three_sinks(log, failing=None, event=None):
    main, side, bad = (
        Logged(name, log, event if name == failing else None) for name in ("main", "side", "bad")
    )
    return source(["1", "x"]) | step(int, rejects=Rejects(bad)) | Tee(side) | main


def test_every_sink_prepares_before_any_commits():
    three_sinks(log := []).run()
    assert [event for event, _ in log[6:]] == ["prepare"] * 3 + ["commit"] * 3


@pytest.mark.parametrize("event", ["begin", "write", "prepare"])
@pytest.mark.parametrize("failing", ["main", "side", "bad"])
def test_a_failure_before_the_commit_aborts_all(failing, event):
    with pytest.raises(Boom) as caught:
        three_sinks(log := [], failing, event).run()
    begun = {name for what, name in log if what == "begin"} - {failing if event == "begin" else ""}
    assert sorted(entry for entry in log if entry[0] in ("abort", "commit")) == [
        ("abort", name) for name in sorted(begun)
    ]
    assert (len(caught.value.__notes__), our_threads()) == (1, [])


@pytest.mark.parametrize("file_is_main", [False, True])
def test_no_file_is_published_before_the_others_have_committed(tmp_path, file_is_main):
    sinks = [FileSink(tmp_path / "a.csv"), Logged("database", [], fails_in="commit")]
    side, main = sinks[::-1] if file_is_main else sinks
    with pytest.raises(Boom):
        (source([{"a": 1}]) | Tee(side) | main).run()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("kind", "name"), [(FileSink, "a.csv"), (FolderSink, "lake")])
def test_a_file_that_began_first_is_still_published_last(tmp_path, kind, name):
    class FileThenDatabase(RunStage):
        def stream_in(self, run, items):
            run.write(kind(tmp_path / name), items)
            run.write(Logged("database", [], fails_in="commit"), [])
            return ()

    with pytest.raises(Boom):
        list(source([{"a": 1}]) | FileThenDatabase())
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_sql_sink_commits_before_a_file_is_published(tmp_path):
    import sqlalchemy as sa

    engine, seen = sa.create_engine(f"sqlite:///{tmp_path}/a.db"), []
    sa.event.listen(engine, "commit", lambda _: seen.append((tmp_path / "a.csv").exists()))
    (source([{"a": 1}]) | Tee(SqlSink(engine, "t")) | FileSink(tmp_path / "a.csv")).run()
    engine.dispose()
    assert set(seen) == {False}


class Inserting(TransactionalSink):
    """Holds a connection that only the thread which opened it may use."""

    def __init__(self, path):
        self.path = path

    def begin(self, run):
        connection = sqlite3.connect(self.path)
        connection.execute("CREATE TABLE IF NOT EXISTS t (n)")

        class Insert(Transaction):
            def write(self, items):
                connection.executemany("INSERT INTO t VALUES (?)", zip(items))

            def commit(self):
                connection.commit()
                connection.close()

            def abort(self):
                connection.close()

        return Insert()


def test_a_side_transaction_stays_on_one_thread(tmp_path, caplog):
    tee = Tee(Inserting(tmp_path / "a.db"))
    list(source([1, 2]) | tee)
    with pytest.raises(Boom):
        list(source([3, 4]) | tee | raising(Boom(), at=4))
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        assert connection.execute("SELECT n FROM t").fetchall() == [(1,), (2,)]
    assert not caplog.text


class Watching(RunSource):
    def __init__(self):
        self.log, self.wanted = [], None

    def read_in(self, run, wanted):
        self.wanted, self.folder = wanted, run.temporary_folder()
        (self.folder / "scratch").write_text("x")
        run.cleanup(lambda: self.log.append("cleanup"))
        run.after_commit(lambda: self.log.append("after commit"))
        return [Batch.from_rows([{"a": 1, "b": 2, "c": 3}])]


def test_after_commit_and_clean_ups():
    src = Watching()
    (src | Logged("sink", src.log)).run()
    assert src.log[-3:] == [("commit", "sink"), "after commit", "cleanup"]
    with pytest.raises(Boom):
        (src | Logged("sink", src.log, fails_in="commit")).run()
    assert src.log[-2:] == [("abort", "sink"), "cleanup"]
    assert not src.folder.exists()


class Around(RunStage):
    def __init__(self, inner):
        self.inner = inner

    def traits(self):
        return Traits(inner=[self.inner])

    def needs(self, later):
        return needs_of(self.inner, later)

    def stream_in(self, run, items):
        return run.stream(self.inner, items)


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        (Where(col("b") > 1) | Select("a"), Wanted(frozenset("ab"), (Condition("b", ">", 1),))),
        (Around(TakeRows(5)) | Select("a"), Wanted(frozenset("a"), rows=5)),
        (stage(iter) | Select("a") | TakeRows(1), Wanted()),
    ],
)
def test_a_source_learns_what_is_wanted(steps, wanted):
    src = Watching()
    list(src | steps)
    assert src.wanted == wanted


def test_a_step_inside_a_step_closes_upstream_on_the_thread_that_read_it():
    threads = []

    def numbers():
        threads.append(threading.current_thread())
        try:
            yield from count()
        finally:
            threads.append(threading.current_thread())

    assert list(source(numbers) | Around(Around(Pipe(str))) | Take(1)) == ["0"]
    assert threads[0] is threads[1] is not threading.current_thread()


def test_a_stop_interrupts_a_sleep():
    class Slow(RunProcessor):
        def bind(self, run):
            return lambda item: run.sleep(item * 1000) or item

    assert (list(source(count) | Slow() | Prefetch(2) | Take(1)), our_threads()) == ([0], [])


def test_a_step_sends_to_side_sinks_and_writes_inside_the_commit(tmp_path):
    class Splitting(RunStage):
        rejects, side = Rejects(bad := Committing()), SideSink(odd := Committing())

        def traits(self):
            return Traits(inner=[self.rejects, self.side])

        def stream_in(self, run, items):
            run.write(FileSink(tmp_path / "started.csv"), [{"a": 1}])
            self.rejects.send(run, "x", ValueError("no"), step="mine", position=0)
            self.side.send(run, 1)
            yield from items

    with pytest.raises(Boom):
        list(Tracked([1], Boom()) | Splitting())
    assert (Splitting.bad.committed, Splitting.odd.committed) == (None, None)
    assert list(tmp_path.iterdir()) == []
    list(source([1]) | Splitting())
    assert [record["error"] for record in Splitting.bad.committed] == ["ValueError: no"]
    assert (Splitting.odd.committed, (tmp_path / "started.csv").exists()) == ([1], True)


class Words:
    def read(self, stream):
        return ({"word": word.decode()} for word in stream.read().split())

    def write(self, batches, stream):
        stream.write(" ".join(row["word"] for batch in batches for row in batch.rows()).encode())


def test_a_registered_format(tmp_path):
    register_format(".Words", reader=Words, writer=Words())
    FileSink(tmp_path / "a.words.gz").write([{"word": "x"}, {"word": "y"}])
    assert rows_of(FileSource(tmp_path / "*.gz")) == [{"word": "x"}, {"word": "y"}]
    with pytest.raises(ValueError, match="reader=, writer="):
        register_format(".none")
    with pytest.raises(ValueError, match="one word"):
        register_format("*.a.b", reader=Words)


def test_importing_the_contracts_is_light():
    code = "import sys, etlrelay.ext; print({'pyarrow', 'asyncio'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"


def test_a_summary_counts_rows_by_sink_and_rule_even_on_failure():
    parse = step(int, rejects=Rejects(Collect()))
    job = source(["1", "x", "2", "3"]) | parse | Tee(Take(1) | Collect()) | Committing()
    job.run(summary=(summary := Summary()))
    assert (summary.read, summary.written, summary.rejected) == (4, 3, 1)
    assert sorted(summary.sinks.values()) == [1, 1, 3]
    assert (summary.rules, summary.error, summary.seconds > 0) == ({"int": 1}, None, True)
    assert repr(summary).splitlines()[0].split() == ["read", "4"]

    batch, error = Batch.from_rows([{"a": 1}] * 5), Boom()
    with pytest.raises(Boom):
        (source(Tracked([batch], error)) | Committing()).run(summary=summary)
    assert (summary.read, summary.written, summary.rejected, summary.error) == (5, 5, 0, error)


def test_a_summary_counts_the_reject_that_passed_the_limit():
    job = source(["x", "y", "z"]) | step(int, rejects=Rejects(Collect(), limit=1)) | Collect()
    with pytest.raises(RuntimeError, match="more than 1 items"):
        job.run(summary=(summary := Summary()))
    assert (summary.read, summary.rejected, summary.rules) == (2, 2, {"int": 2})


def test_a_summary_keeps_names_as_text():
    named = step(lambda item: 1 / item, rejects=Rejects(Collect()))
    (source([0]) | named | Collect()).run(summary=(summary := Summary()))
    assert "by &lt;lambda&gt;" in summary._repr_html_()
