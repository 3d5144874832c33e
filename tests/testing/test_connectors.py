"""Planted bugs in sources and sinks, and their correct twins."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from more_itertools import chunked

from etlrelay.ext import RecoverableSink, ResumableSource, Transaction, TransactionalSink
from etlrelay.testing import check_sink, check_source


class Lines:
    """Closes its file only at the end, and keeps a reference to each."""

    def __init__(self, path, opener):
        self.path, self.opener, self.files = path, opener, []

    def read(self):
        self.files.append(file := self.opener(self.path))
        yield from range(3)
        os.close(file) if isinstance(file, int) else file.close()


@pytest.mark.parametrize("opener", [open, lambda path: os.open(path, os.O_RDONLY)])
def test_a_file_left_open_is_caught_though_something_refers_to_it(tmp_path, opener):
    (path := tmp_path / "a.txt").touch()
    src = Lines(path, opener)
    with open(path), pytest.raises(AssertionError, match="'cleans_up'.*left this open.*a.txt"):
        check_source(src)
    os.close(last) if isinstance(last := src.files[-1], int) else last.close()


class KeepsItsPlace:
    place = 0

    def read(self):
        while self.place < 3:
            self.place += 1
            yield self.place
        self.place = 0


class ReusesItsRow:
    def read(self):
        row = {}
        for row["n"] in range(3):
            yield row


class Numbers(ResumableSource):
    def __init__(self, count=30, after=lambda start, n: n, start=lambda position: position + 1):
        self.count, self.after, self.start = count, after, start

    def read_from(self, position):
        start = 0 if position is None else self.start(position)
        return ((n, self.after(start, n)) for n in range(start, self.count))


class Cursors(ResumableSource):
    """Its positions mean something only to the object that gave them."""

    def __init__(self):
        self.issued = {}

    def read_from(self, position):
        for n in range(self.issued[position] if position else 0, 3):
            self.issued[f"c{n}"] = n + 1
            yield n, f"c{n}"


SOURCE_BUGS = {
    "keeps its place": ("reads_twice", KeepsItsPlace()),
    "reuses its row": ("output_unchanged", ReusesItsRow()),
    "repeats an item": ("resumes", Numbers(start=lambda position: position)),
    "takes 0 for the start": ("resumes", Numbers(start=lambda position: position and position + 1)),
    "counts from where it resumed": ("resumes", Numbers(after=lambda start, n: n - start)),
    "wrong at one position": ("resumes", Numbers(150, start=lambda p: p + 1 + (p == 77))),
    "wrong at a page's end": ("resumes", Numbers(5000, start=lambda p: p + 1 + (p == 999))),
    "needs a tuple": ("resumes", Numbers(3, lambda _, n: (n,), lambda p: (*{p},)[0][0] + 1)),
    "position is no JSON": ("resumes", Numbers(3, lambda _, n: {n}, lambda p: max(p) + 1)),
    "position is in memory": ("resumes", Cursors()),
}


@pytest.mark.parametrize(("law", "src"), SOURCE_BUGS.values(), ids=SOURCE_BUGS)
def test_source_bugs(law, src):
    with pytest.raises(AssertionError, match=f"(?s)breaks the law '{law}'.*skip="):
        check_source(src)


@pytest.mark.parametrize("count", [1, 300])
def test_a_source_that_resumes_passes(count):
    check_source(Numbers(count))
    check_source(Numbers(count, lambda _, n: {"next": [n + 1]}, lambda p: p["next"][0]) | str)


class Rows:
    """Stores row dicts. Each subclass has one bug."""

    def __init__(self, appends):
        self.appends, self.stored, self.pending = appends, [], []

    def write(self, batches):
        self.commit([row for batch in batches for row in batch.rows()])

    def commit(self, rows):
        self.stored = self.stored * self.appends + rows


class Twice(Rows):
    def commit(self, rows):
        super().commit(rows + rows)


class RepeatsAFullPage(Rows):
    def commit(self, rows):
        super().commit(rows[:100] * (len(rows) > 100) + rows)


class SendsOnlyOnePage(Rows):
    def commit(self, rows):
        super().commit(rows[:100])


class KeepsPendingRows(Rows):
    def write(self, batches):
        for batch in batches:
            self.pending += batch.rows()
        self.commit(self.pending)
        self.pending = []


class CommitsEachPage(Rows):
    def write(self, batches):
        pages = chunked((row for batch in batches for row in batch.rows()), 200)
        self.commit(next(pages, []))
        for page in pages:
            self.stored = self.stored + page


@pytest.mark.parametrize("appends", [False, True])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Twice, "'keeps_rows'.*: it stored rows twice"),
        (RepeatsAFullPage, "'keeps_rows' on an input of length 101: it stored rows twice"),
        (SendsOnlyOnePage, "(?s)'keeps_rows'.*first differ at row 100"),
        (KeepsPendingRows, "'commits_nothing_on_failure'.*committed with the next"),
        (CommitsEachPage, "'commits_nothing_on_failure' on an input of length 100"),
    ],
)
def test_sink_bugs(kind, message, appends):
    sink = kind(appends)
    with pytest.raises(AssertionError, match=message):
        check_sink(sink, {"id": int}, read_back=lambda: sink.stored, max_examples=10)


@pytest.mark.parametrize("appends", [False, True])
def test_read_back_may_give_row_dicts(appends):
    sink = Rows(appends)
    check_sink(sink, read_back=lambda: sink.stored, max_examples=8)


class Shuffles(Rows):
    def commit(self, rows):
        super().commit(rows[::-1])


def test_storage_may_keep_no_order_but_must_keep_the_rows():
    def check(sink, *skip):
        check_sink(sink, {"id": int}, read_back=lambda: sink.stored, skip=skip, max_examples=5)

    check(Shuffles(appends=True), "keeps_order")
    with pytest.raises(AssertionError, match="(?s)'keeps_rows'.*'keeps_order'"):
        check(Shuffles(appends=True))
    with pytest.raises(AssertionError, match="'keeps_rows'"):
        check(SendsOnlyOnePage(appends=True), "keeps_order")


class Ledger(RecoverableSink):
    """Stages a file for each segment, and has the one bug that it is given."""

    def __init__(self, bug=None):
        self.bug, self.stored, self.done, self.staged = bug, [], set(), []

    def begin(self, run):
        folder = run.segment_folder() or run.temporary_folder()
        if self.bug == "stages where a crash loses it":
            folder = run.temporary_folder()
        return Entry(self, folder / "items.jsonl")

    def recover(self, handle):
        if handle not in self.done or self.bug == "recovers twice":
            with open(handle) as lines:
                self.stored = self.stored + list(map(json.loads, lines))
            self.done.add(handle)


class Entry(Transaction):
    def __init__(self, sink, path):
        self.sink, self.path, self.bug, self.before = sink, path, sink.bug, sink.stored
        self.items = sink.staged if self.bug == "abort keeps the items" else []

    def write(self, items):
        self.items += list(items)
        if self.bug == "write publishes":
            self.sink.stored = self.before + self.items

    def prepare(self):
        with open(self.path, "a" if self.bug == "keeps a dead attempt" else "w") as lines:
            lines.writelines(f"{item}\n" for item in self.items)
        if self.bug == "prepare publishes":
            self.sink.stored = self.before + self.items
        return self.path if self.bug == "handle is no JSON" else str(self.path)

    def commit(self):
        self.sink.stored = self.before
        self.sink.recover(str(self.path))
        self.items.clear()
        if self.bug == "commit leaves no token":
            self.sink.done.clear()

    def abort(self):
        self.sink.stored = self.before
        if self.bug == "abort expects a file":
            self.path.unlink()


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("write publishes", r"'hidden_until_commit'.*after write\(\)"),
        ("prepare publishes", r"'hidden_until_commit'.*after prepare\(\)"),
        ("abort keeps the items", "'aborts_cleanly'.*committed with the next"),
        ("abort expects a file", "'aborts_cleanly'.*FileNotFoundError"),
        ("handle is no JSON", "'recovers'.*JSON"),
        ("stages where a crash loses it", "'recovers'.*FileNotFoundError"),
        ("recovers twice", r"'recovers': a second recover\(\)"),
        ("commit leaves no token", r"'recovers': recover\(\) after commit"),
        ("keeps a dead attempt", "'recovers'.*begun again"),
    ],
)
def test_transaction_bugs(bug, message):
    sink = Ledger(bug)
    with pytest.raises(AssertionError, match=message):
        check_sink(sink, int, read_back=lambda: sink.stored, max_examples=2)


def test_a_correct_transaction_passes():
    sink = Ledger()
    check_sink(sink, int, read_back=lambda: sink.stored, max_examples=5)


def test_a_transaction_may_keep_readers_waiting(tmp_path):
    def connect():
        return sqlite3.connect(tmp_path / "a.db", isolation_level=None, timeout=60)

    def read_back():
        with closing(connect()) as connection:
            return [n for (n,) in connection.execute("SELECT n FROM t")]

    class Locking(TransactionalSink):
        def begin(self, run):
            return Inserting(run.resource("db", connect), run)

    class Inserting(Transaction):
        def __init__(self, connection, run):
            self.connection, self.commit, self.abort = (
                connection,
                connection.commit,
                connection.rollback,
            )
            run.cleanup(connection.close)
            connection.execute("BEGIN EXCLUSIVE")

        def write(self, items):
            self.connection.execute("CREATE TABLE IF NOT EXISTS t (n)")
            self.connection.executemany("INSERT INTO t VALUES (?)", zip(items))

    check_sink(Locking(), [1, 2], read_back=read_back, max_examples=1)
