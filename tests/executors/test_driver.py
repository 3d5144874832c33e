"""What goes to the workers, what is refused, and how a run with an executor fails and resumes."""

import asyncio
import io
import os
import threading
import time
import zipfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pyarrow as pa
import pytest

from etlrelay import (
    Batch,
    Buffer,
    Catch,
    Checkpoint,
    Collect,
    CsvReader,
    Derive,
    FileSink,
    FileSource,
    Filter,
    FlatMap,
    FolderSink,
    ForEach,
    GroupBy,
    LinesReader,
    Lookup,
    Metrics,
    PerSegment,
    Rejects,
    Summary,
    Take,
    ToRows,
    Where,
    col,
    rows,
    sink,
    source,
    step,
)
from etlrelay.executors import order, work
from etlrelay.executors.dividing import steps_for_workers
from etlrelay.ext import RunProcessor, SplitSource, Traits
from tests.executors.pools import Cluster, left_in, observed, shrink_blocks
from tests.helpers import PATIENCE, Boom, Tracked, add_pid, rows_of

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def write(**files):
    Path("in").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("in", f"{name}.csv").write_text(text)
    return FileSource("in")


def items_of(chain, **options):
    (chain | (kept := Collect())).run(**options)
    return kept.items


@pytest.mark.parametrize("pool", ["processes", "dask_executor"])
def test_other_processes_do_the_work_and_a_failure_commits_nothing(pool, request):
    executor = request.getfixturevalue(pool)
    files = write(a="zip,n\n007,1\n", b="zip,n\n742,2.5\n", c="zip,n,late\n9,3,x\n")
    job = files | rows(add_pid) | FolderSink("out")
    job.run(executor=executor)
    stored = rows_of(FileSource("out"))
    assert os.getpid() not in {row.pop("pid") for row in stored}
    assert [list(row.values()) for row in stored] == [
        ["007", 1, None],
        ["742", 2.5, None],
        ["9", 3, "x"],
    ]

    write(d="zip,n\n1,-1\n")
    with pytest.raises(Boom, match="negative") as caught:
        job.run(executor=executor)
    note, file = caught.value.__notes__
    assert ([note], file) == (observed(job)["error"][2], "while processing in/d.csv")
    assert (len(rows_of(FileSource("out"))), left_in("out")) == (3, [])


def test_dask_takes_lambdas_and_gives_back_a_local_class(dask_executor):
    @dataclass
    class Point:
        x: int

    chain = source(range(9)) | (lambda x: Point(x))
    assert items_of(chain, executor=dask_executor) == list(chain)


def test_a_large_file_is_cut_only_where_a_record_ends(monkeypatch):
    shrink_blocks(monkeypatch)
    lookalike = '"' + "\n".join(["1,one"] * 30) + '"'
    write(a="n,text\n" + "".join(f"{n},{lookalike if n % 9 == 4 else 'x'}\n" for n in range(99)))
    chain, cluster = FileSource("in", CsvReader(multiline=True)), Cluster(4)
    assert items_of(chain, executor=cluster) == list(chain)
    assert cluster.tasks > 8


def test_a_part_is_read_by_the_types_that_earlier_parts_settled(monkeypatch):
    shrink_blocks(monkeypatch)
    write(a="n,late\n" + "1,\n" * 99 + "2,7\n" + "1,\n" * 99 + "3,x\n")
    files = FileSource("in", CsvReader(rejects=Rejects(bad := Collect())))
    assert items_of(files, executor=Cluster(4))[-1].schema.types == [pa.int64()] * 2
    assert [(each["position"], each["item"]) for each in bad.items] == [(201, "3,x")]


@pytest.mark.parametrize("how", ["utf-16", "zip"])
def test_a_file_that_cannot_be_cut_is_one_split(how, monkeypatch):
    shrink_blocks(monkeypatch)
    text = "n\n" + "".join(f"{n}\n" for n in range(999))
    Path("a.csv").write_text(text, "utf-16")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", text)
    chain = FileSource("a.zip") if how == "zip" else FileSource("a.csv", CsvReader(encoding=how))
    assert (items_of(chain, executor=(cluster := Cluster())), cluster.tasks) == (list(chain), 1)


def test_a_file_that_changes_between_its_parts_is_an_error(monkeypatch):
    shrink_blocks(monkeypatch)
    Path("a.txt").write_text("one\n" * 999)
    rewrite = ForEach(lambda _: Path("a.txt").write_text("three\n" * 999))
    monkeypatch.setattr(order, "AHEAD_BYTES", 1)
    with pytest.raises(OSError, match="changed while it was being read"):
        (FileSource("a.txt", LinesReader()) | rewrite).run(executor=Cluster())


class Numbering:
    def __init__(self):
        self.count = 0

    def process(self, item):
        self.count += 1
        return self.count


class Pairs:
    def stream(self, items):
        return zip(*[iter(items)] * 2, strict=False)


def running_total():
    total = 0

    def add(n):
        nonlocal total
        return (total := total + n)

    return add


def row_numbers():
    numbers = count()
    return as_batch | rows(lambda row: {"n": next(numbers)})


def first_of_each():
    seen = set()
    return Filter(lambda n: n % 7 not in seen and not seen.add(n % 7))


def counts_in_a_dict():
    counts = {"n": 0}

    def count_one():
        counts["n"] += 1
        return counts["n"]

    return lambda _: count_one()


def ids_by_first_sight():
    ids = {}
    return lambda n: [ids.setdefault(key, len(ids)) for key in (n % 9, n % 4)]


def kept_in_a_default():
    return lambda n, earlier=[]: earlier.append(n) or sum(earlier)


def kept_in_an_attribute():
    def with_previous(n):
        pair, kept.previous = (kept.previous, n), n
        return pair

    kept = SimpleNamespace(previous=None)
    return with_previous


def seeded_sample():
    random = Random(1)
    return Filter(lambda _: random.random() < 0.5)


highest = 0


def highest_so_far(n):
    global highest
    highest = max(highest, n)
    return highest


@pytest.mark.parametrize(
    "make",
    [
        *(counts_in_a_dict, ids_by_first_sight, kept_in_a_default, kept_in_an_attribute),
        seeded_sample,
        lambda: highest_so_far,
        lambda: Random(1).randrange,
    ],
)
def test_a_function_that_changes_what_outlives_its_call_stays_in_the_driver(make):
    assert not steps_for_workers((source([1]) | make() | Collect())._plan)


PRICES, model, per_thread = {"a": [1]}, None, threading.local()


def only_changes_its_own(row):
    global model
    if model is None:
        model = load_model()
    per_thread.client = object()
    row["price"], row["all"] = PRICES[row["k"]], list(PRICES.get("a"))
    row["all"].append(PRICES["a"][0])
    row.update(PRICES)
    return row


def load_model():
    return object()


@step
def as_batch(n):
    return Batch.from_rows([{"n": n}])


@pytest.mark.parametrize(
    "make",
    [
        *(Numbering, Pairs, running_total, row_numbers, first_of_each),
        lambda: Catch(Numbering().process, replace=max),
        lambda: Buffer(7),
        lambda: Take(3),
    ],
)
def test_a_step_that_may_remember_gets_the_whole_stream(make):
    expected = list(source(range(40)) | abs | make())
    assert items_of(source(range(40)) | abs | make(), executor=Cluster()) == expected


@dataclass(frozen=True)
class Scaling:
    factor: int

    def process(self, item):
        return item * self.factor


@cache
def cached(n):
    return n


def test_steps_that_need_no_other_item_go_to_the_workers():
    names, rejects = Batch.from_rows([{"n": 1}]), Rejects(Collect())
    for_items = Scaling(2) | step(partial(round, ndigits=1)) | cached | {2: 3}.get | Filter(bool)
    for_items |= only_changes_its_own
    for_tables = (
        Derive(a=col("n").cast(str).upper(), b=lambda n: n, rejects=rejects)
        | Where(col("n").isin([1]))
        | Lookup(FileSource("names.csv"), on="n")
        | Lookup(names, on="n")
        | rows(add_pid)
        | ToRows()
    )
    plan = (source([1]) | for_items | as_batch | for_tables | Collect())._plan
    assert steps_for_workers(plan) == plan[1:-1]


def test_a_folder_can_be_rewritten_in_place_but_not_emptied_by_a_blank_file():
    FolderSink("out").write([{"n": 1}])
    (FileSource("out") | Derive(n=col("n") + 1) | FolderSink("out")).run(executor=Cluster())
    with pytest.raises(ValueError, match="is blank"):
        (write(a="") | FolderSink("out")).run(executor=Cluster())
    assert rows_of(FileSource("out")) == [{"n": 2}]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_where_the_types_do_not_change_no_split_is_run_again(suffix):
    for n in range(12):
        table = pa.table({"n": [n], "text": ["x"]}, metadata={"file": str(n)})
        FileSink(f"in/{n}{suffix}").write([table])
    items_of(FileSource("in"), executor=(cluster := Cluster()))
    assert cluster.tasks == 12


def test_metrics_count_all_the_splits():
    items_of(source(range(40)) | (measured := Metrics(abs)), executor=Cluster())
    assert measured.stats.items == 40


class Tagging(RunProcessor):
    def __init__(self, acknowledges=False):
        self.acknowledges = acknowledges

    def traits(self):
        return Traits(parallel=True)

    def bind(self, run):
        if self.acknowledges:
            run.after_commit(print)
        return lambda item: threading.get_ident()


def test_a_step_may_say_that_it_is_parallel_but_then_cannot_join_the_commit(threads):
    assert threading.get_ident() not in items_of(source(range(9)) | Tagging(), executor=threads)
    with pytest.raises(TypeError, match=r"Put Prefetch\(1\) before"):
        items_of(source(range(9)) | Tagging(acknowledges=True), executor=threads)


def test_a_lookups_table_is_read_once_by_the_driver(monkeypatch):
    monkeypatch.setattr(order, "_SMALL_PARCEL_BYTES", 0)
    monkeypatch.setattr(work, "_JOBS_KEPT", 1)
    Path("names.csv").write_text("n,name\n1,one\n2\n")
    names = FileSource("names.csv", CsvReader(rejects=Rejects(bad := Collect())))
    # Each item makes the worker forget the job, as a new worker would not know it.
    chain = source([Batch.from_rows([{"n": 1}])] * 40) | Lookup(names, on="n")
    found = []
    job = chain | ForEach(lambda batch: (work._jobs.clear(), found.extend(batch.rows())))
    job.run(executor=Cluster(8))
    assert (found, len(bad.items)) == ([{"n": 1, "name": "one"}] * 40, 1)


def test_a_group_by_gets_totals_and_not_rows(monkeypatch):
    monkeypatch.setattr(work, "MOST_LOG_BYTES", 9000)
    monkeypatch.delattr("etlrelay.executors.replay.through_steps")
    files = write(**dict.fromkeys("ab", "k,n\n" + "x,1\ny,2\n" * 5000))
    [totals] = items_of(files | GroupBy("k", n=col("n").sum()), executor=Cluster())
    assert totals.rows() == [{"k": "x", "n": 10_000}, {"k": "y", "n": 20_000}]


def test_few_tasks_are_ahead_of_a_slow_sink():
    cluster, ahead = Cluster(2), []
    files = write(**{f"f{n:03}": "n\n1\n" for n in range(60)})
    (files | ForEach(lambda _: ahead.append(cluster.tasks - len(ahead)))).run(executor=cluster)
    assert (max(ahead), cluster.tasks) == (8, 60)


class Overriding(FileSource):
    def read(self):
        return super().read()


def unsendable(_):
    return threading.Lock()


@pytest.mark.parametrize(
    ("chain", "fix"),
    [
        (source(lambda: iter([1])), "has no splits.*Pipe"),
        (FileSource(io.BytesIO(b"a\n1\n"), CsvReader()), "Save it to a file"),
        (FileSource("in", watch=1), "watch="),
        (Overriding("in"), "into a step after the source"),
        (source([1]) | (lambda n: n), "<lambda> cannot be sent.*top of a module"),
    ],
)
def test_what_workers_cannot_do_is_refused_before_the_sink_starts(chain, fix, processes):
    with pytest.raises((TypeError, ValueError), match=fix):
        (chain | sink(pytest.fail)).run(executor=processes)


def test_other_misuses_name_their_fix(processes):
    with pytest.raises(TypeError, match="must be a concurrent.futures.Executor"):
        items_of(source([1]), executor=4)
    with pytest.raises(TypeError, match="lock items cannot be sent back"):
        items_of(source([1]) | unsendable, executor=processes)


def test_the_sink_of_rejects_need_not_pickle(processes):
    kept = []
    rejects = Rejects(sink(lambda records: kept.extend(record["position"] for record in records)))
    assert items_of(source(list("1x2y")) | step(int, rejects=rejects), executor=processes) == [1, 2]
    assert kept == [1, 3]


def test_a_task_that_outlives_its_run_leaves_no_draft():
    has_started, may_end = threading.Event(), threading.Event()

    def slow_or_bad(n):
        if n == 0:
            has_started.wait(PATIENCE)
            raise error
        has_started.set()
        may_end.wait(PATIENCE)
        return {"n": n}

    error = Boom()
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(Boom) as caught:
            (source([0, 1]) | slow_or_bad | FolderSink("out", mode="append")).run(executor=pool)
        Path("out/.etlrelay").mkdir(parents=True)  # as another run would
        Path("out/.etlrelay/another run").touch()
        may_end.set()
    assert caught.value is error
    assert os.listdir("out/.etlrelay") == ["another run"]


def fails_or_dawdles(folder, n):
    if n == 0:
        raise Boom
    Path(folder, str(n)).touch()
    time.sleep(0.01)


def test_a_failure_stops_the_splits_that_a_process_pool_has_begun(tmp_path):
    job = source(range(8000)) | partial(fails_or_dawdles, tmp_path) | Collect()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(Boom):
        job.run(executor=pool)
    assert len(os.listdir(tmp_path)) < 2000  # which is one split


def doubled_in_place(row):
    row["n"] *= 2
    return row


def test_a_split_that_is_run_again_gets_its_items_unchanged(threads, monkeypatch):
    monkeypatch.setattr(work, "MOST_LOG_BYTES", 1)
    assert items_of(source([{"n": 1}]) | doubled_in_place, executor=threads) == [{"n": 2}]


def die(batch):
    if batch.rows() == [{"n": 2}]:
        os._exit(1)
    return batch


def test_a_dead_worker_of_a_process_pool_fails_the_run():
    job = write(a="n\n1\n", b="n\n2\n") | die | FileSink("out.csv")
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
        pytest.raises(BrokenExecutor) as caught,
    ):
        job.run(executor=pool)
    assert (caught.value.__notes__[-1], os.listdir()) == ("while processing in/b.csv", ["in"])


def digits(text):
    return source(list(text)) | int


@pytest.mark.parametrize("parse", [int, FlatMap(digits), Filter(bool) | int])
def test_a_note_counts_the_items_that_one_process_would(parse):
    job = source(["12", ""] * 20 + ["1x"]) | Filter(bool) | parse | Collect()
    assert observed(job, executor=Cluster()) == observed(job)


def test_a_split_that_the_driver_reads_is_closed_when_a_segment_stops_early(monkeypatch):
    monkeypatch.setattr(work, "MOST_LOG_BYTES", 0)
    monkeypatch.setattr(Months, "splits", lambda self: {"all": tracked})
    tracked = Tracked(range(99))
    with ThreadPoolExecutor(1) as pool:
        job = Months() | Take(1) | ForEach(abs)
        job.run(executor=pool, checkpoint=Checkpoint(None, rows=5))
    assert tracked.closed == tracked.opened == 2


def test_arun_takes_an_executor(threads):
    asyncio.run((source([-1, 2]) | abs | (kept := Collect())).arun(executor=threads))
    assert kept.items == [1, 2]


class Months(SplitSource):
    def splits(self):
        return {f"month {n}": source(range(10 * n, 10 * n + 10)) for n in range(3)}


@pytest.mark.parametrize("numbers", [Months(), source(range(30))])
@pytest.mark.parametrize("first_has_one", [True, False])
def test_what_is_committed_is_not_run_again(numbers, first_has_one, threads):
    seen, bad = [], {25}
    see = seen.append  # so that `note` does not look as if it remembers, and goes to the workers

    def note(n):
        if n in bad:
            raise Boom
        see(n)
        return {"n": n}

    job, checkpoint = numbers | note | FolderSink("out", mode="append"), Checkpoint("s", rows=4)
    with ThreadPoolExecutor(2) as pool, pytest.raises(Boom):
        job.run(checkpoint=checkpoint, executor=pool if first_has_one else None)
    done = len(rows_of(FileSource("out")))
    seen.clear(), bad.clear()
    job.run(checkpoint=checkpoint, executor=threads, summary=(summary := Summary()))
    assert done >= 20
    assert (sorted(seen), summary.read) == (list(range(done, 30)), 30 - done)
    assert [row["n"] for row in rows_of(FileSource("out"))] == list(range(30))


def test_a_half_read_file_goes_on_in_parts(monkeypatch):
    shrink_blocks(monkeypatch)
    files, seen = write(a="n\n" + "".join(f"{n}\n" for n in range(1000, 1400))), []
    checkpoint = Checkpoint("s", rows=101)
    job = files | ToRows() | ForEach(lambda row: (seen.append(row["n"]), checkpoint.stop()))
    job.run(checkpoint=checkpoint)
    job = files | ToRows() | ForEach(lambda row: seen.append(row["n"]))
    job.run(checkpoint=Checkpoint("s", rows=101), executor=(cluster := Cluster()))
    assert (seen, cluster.tasks > 5) == (list(range(1000, 1400)), True)


@pytest.mark.parametrize("path", ["state", None])
def test_stop_ends_the_run_after_a_whole_split(path):
    checkpoint, seen = Checkpoint(path, seconds=99), []
    job = source(range(80)) | ForEach(lambda n: (seen.append(n), checkpoint.stop()))
    job.run(checkpoint=checkpoint, executor=Cluster())
    assert seen == list(range(10))


def test_a_position_within_a_split_is_never_saved():
    job = source([{"n": 1}] * 80) | Take(3) | FolderSink("out", mode="append")
    with pytest.raises(RuntimeError, match="within a split"):
        job.run(checkpoint=Checkpoint("state"), executor=Cluster())
    assert not os.path.exists("out")


def noting_calls(row):
    with open("calls", "a") as calls:
        calls.write(f"{row['n']} ")
    if row["n"] == 3 and not Path("mended").exists():
        raise KeyError("three")
    return row


@pytest.mark.parametrize(
    ("options", "wrap", "committed"),
    [({}, None, [0, 1, 2]), ({"rows": 99}, None, []), ({}, PerSegment, [])],
)
def test_by_default_the_splits_before_a_failure_are_committed(options, wrap, committed):
    def stored():
        return [row["n"] for path in sorted(Path("out").glob("*.parquet")) for row in read(path)]

    def read(path):
        return FileSource(path).to_batch().rows()

    for number in range(5):
        Path(f"in{number}.csv").write_text(f"n\n{number}\n")
    out = FolderSink("out", mode="append")
    job = FileSource("in*.csv") | rows(noting_calls) | (wrap(out) if wrap else out)
    with pytest.raises(KeyError, match="three") as raised:
        job.run(executor=Cluster(), checkpoint=Checkpoint("state", **options))
    assert "in3.csv" in raised.value.__notes__[-1]
    assert stored() == committed
    Path("calls").unlink()
    Path("mended").touch()
    job.run(executor=Cluster(), checkpoint=Checkpoint("state", **options))
    assert sorted(stored()) == [0, 1, 2, 3, 4]
    assert set(map(int, Path("calls").read_text().split())) == {0, 1, 2, 3, 4} - set(committed)
