"""A run with an executor gives what one process gives, over generated files and pipelines."""

import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etlrelay import (
    Batch,
    Buffer,
    Catch,
    Check,
    Checkpoint,
    Collect,
    CsvReader,
    CsvWriter,
    Dedupe,
    Derive,
    FileSource,
    Filter,
    FlatMap,
    FolderSink,
    GroupBy,
    JsonlReader,
    LinesReader,
    Lookup,
    PerSegment,
    Rejects,
    Select,
    Skip,
    Sort,
    Take,
    Tee,
    ToBatches,
    ToRows,
    Where,
    col,
    row_count,
    rows,
    source,
    stage,
    step,
)
from etlrelay.executors import staging, work
from tests.executors.pools import Cluster, left_in, observed, plain, shrink_blocks

pytestmark = pytest.mark.usefixtures("in_a_folder")
SEEDS = range(400 if os.environ.get("ETLRELAY_TEST_LONG") else 32)


def cell(random, name, is_odd):
    if name == "id":
        return random.choice([2.5, None, "x", "007"]) if is_odd else random.randrange(1, 50)
    if name == "k":
        return random.choice(['a\n1,b,"c', None] if is_odd else "abc")
    return random.choice([1.5, "01/02/2024", "007"] if is_odd else [None, None, 7])


def as_csv(value):
    text = "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if "\n" in text else text


def write_files(random, suffix):
    Path("in").mkdir()
    oddness, footer = random.choice([0, 0.004, 0.03]), random.random() < 0.2
    for number in range(random.randint(1, 4)):
        names = ["id", "k", *random.choice([[], ["late"], ["late"], ["late", "later"]])]
        records = [
            {name: cell(random, name, random.random() < oddness) for name in names}
            for _ in range(random.choice([0, 3, 40, 90]))
        ]
        path = Path("in", f"{number}{suffix}")
        if suffix == ".parquet":
            numbers = [{n: len(str(v)) if n != "k" else v for n, v in r.items()} for r in records]
            kind = random.choice([pa.int64(), pa.int64(), pa.float64()])
            schema = pa.schema({name: pa.string() if name == "k" else kind for name in names})
            pq.write_table(pa.Table.from_pylist(numbers, schema), path, row_group_size=10)
            continue
        if suffix == ".jsonl":
            text = [json.dumps({n: v for n, v in r.items() if v is not None}) for r in records]
        else:
            text = [",".join(map(as_csv, record.values())) for record in records]
        text = [
            random.choice(["", "1,2,3,4,5,6"]) if random.random() < oddness else t for t in text
        ]
        if suffix == ".csv":
            title = ["Report of: May", ""] * (random.random() < 0.2)
            text = [*title, ",".join(names), *text, *["Total,9"] * footer]
        data = random.choice(["\n", "\r\n"]).join([*text, *[""] * random.randint(0, 1)]).encode()
        data = b"\xef\xbb\xbf" * (random.random() < 0.1) + data * (random.random() > 0.05)
        if random.random() < 0.15:
            path, data = path.with_name(path.name + ".gz"), gzip.compress(data)
        path.write_bytes(data)
    return footer


def fussy(row):
    if row["id"] == 13:
        raise ArithmeticError("unlucky")
    return {**row, "half": row["id"] / 2 if row["id"] == 14 else 1}


def without_13(line):
    return line + "!" * (1 // ("13" not in str(line)))


def substitute(item, error):
    return {"id": 0, "k": "z"}


def is_odd(item):
    return len(str(item)) % 2


def twice(item):
    return [item, item]


def make(seed, suffix, footer):
    """A pipeline, and the `Collect`s in it."""
    random, bad, seen, kept = Random(seed), Collect(), Collect(), Collect()
    rejects = Rejects(bad, limit=random.choice([None, None, None, 3, 0.05]))

    def maybe():
        return rejects if random.random() < 0.8 else None

    reader = {
        ".csv": CsvReader(rejects=maybe(), skip_footer=int(footer), multiline=True),
        ".jsonl": JsonlReader(rejects=maybe(), types=random.choice([None, {"k": str}])),
        ".txt": LinesReader(),
    }.get(suffix)
    chain = FileSource("in", reader)
    for_items = [Filter(is_odd), FlatMap(twice), Take(50), Skip(3), Tee(seen)]
    if suffix == ".txt":
        chain = random.choice([chain, source([f"{n}" for n in range(random.randrange(99))])])
        steps = [*for_items, str.upper, step(without_13, rejects=maybe()), Buffer(4) | str]
        for each in random.sample(steps, 3):
            chain |= each
        return chain | kept, (bad, seen, kept)
    names = Batch.from_rows([{"k": "a", "name": "one"}, {"k": "b", "name": "two"}])
    for_tables = [
        Where(col("id") > 9),
        Derive(ratio=100 // (col("id") - 20), rejects=maybe()),
        Check(small=col("id") < 48, rejects=rejects),
        rows(fussy, rejects=maybe()),
        Lookup(names, on="k", rejects=maybe()),
        Select("id", "k"),
        random.choice([Take(4), Tee(seen), Dedupe("id"), Sort("k")]),
    ]
    for each in random.sample(for_tables, random.randint(0, 3)):
        chain |= each
    ending = random.random()
    if ending < 0.2:
        totals = {"sum": col("id").sum(), "last": col("id").last(), "mid": col("id").median()}
        chain |= GroupBy("k", n=row_count(), **totals)
    elif ending < 0.45:
        chain |= ToRows()
        steps = [*for_items, step(fussy, rejects=maybe()), Catch(fussy, replace=substitute)]
        for each in random.sample(steps, 2):
            chain |= each
        chain = chain | ToBatches(7) if random.random() < 0.3 else chain
    sinks = [kept, kept, FolderSink("out"), FolderSink("out", CsvWriter(), partition_by="k")]
    return chain | random.choice(sinks), (bad, seen, kept)


def result_of(seed, suffix, footer, executor):
    job, collected = make(seed, suffix, footer)
    result = observed(job, executor=executor)
    if result["error"]:  # what side sinks had taken by then is a matter of timing
        result["summary"] = {key: result["summary"][key] for key in ("error",)}
    else:
        result["collected"] = [list(map(plain, each.items)) for each in collected]
    if os.path.exists("out"):
        assert not left_in("out")
        as_text = CsvReader(types=str, multiline=True) if any(Path("out").rglob("*.csv")) else None
        result["out"] = plain(FileSource("out", as_text).to_batch()) if os.listdir("out") else None
        shutil.rmtree("out")
    return result


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.mark.parametrize("seed", SEEDS)
def test_an_executor_changes_nothing(seed, threads, monkeypatch):
    random = Random(-seed)
    shrink_blocks(monkeypatch, random.choice([64, 150]))
    monkeypatch.setattr(work, "MOST_LOG_BYTES", random.choice([1 << 20, 1 << 20, 2000]))
    monkeypatch.setattr(staging, "LEAST_SHARE_BYTES", 100)
    suffix = random.choice([".csv", ".csv", ".jsonl", ".parquet", ".txt"])
    footer = write_files(random, suffix)
    executor = random.choice([threads, Cluster(3), Cluster(twice=True)])
    assert result_of(seed, suffix, footer, executor) == result_of(seed, suffix, footer, None)


@pytest.mark.filterwarnings("ignore::etlrelay.DataWarning")
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 8])
def test_runs_with_and_without_an_executor_resume_each_other(seed, threads, monkeypatch):
    random = Random(seed)
    shrink_blocks(monkeypatch)
    suffix = random.choice([".csv", ".jsonl", ".parquet"])
    footer = write_files(random, suffix)

    def job(folder, fails_after):
        left = iter(range(fails_after))

        def failing(batches):
            for batch in batches:
                if next(left, None) is None:
                    raise InterruptedError
                yield batch

        rejects = Rejects(FolderSink(f"{folder}/bad", mode="append"))
        reader = {
            ".csv": CsvReader(rejects=rejects, skip_footer=int(footer), multiline=True),
            ".jsonl": JsonlReader(rejects=rejects),
        }.get(suffix)
        steps = rows(fussy, rejects=rejects) | PerSegment(stage(failing))
        as_text = ToRows() | (lambda row: {"id": str(row["id"]).removesuffix(".0"), "k": row["k"]})
        return (
            FileSource("in", reader) | steps | as_text | FolderSink(f"{folder}/ok", mode="append")
        )

    def stored(folder):
        found = (path for path in Path(folder).rglob("*.parquet"))
        every = [row for path in sorted(found) for row in pq.read_table(path).to_pylist()]
        kept = [row for row in every if "step" not in row]
        return kept, sorted((row["step"], row["position"]) for row in every if "step" in row)

    def outcome(folder, fails_after, executor):
        checkpoint = Checkpoint(f"{folder}-state", rows=random.choice([7, 25]))
        error = observed(job(folder, fails_after), checkpoint=checkpoint, executor=executor)[
            "error"
        ]
        return error and error[:2]

    expected = outcome("whole", 10**6, None)
    for fails_after in [*random.choices(range(1, 9), k=4), 10**6]:
        last = outcome("cut", fails_after, random.choice([None, threads, Cluster(3)]))
    assert last == expected
    assert expected or (stored("cut"), left_in("cut")) == (stored("whole"), [])
