"""Pipelines of the built-in parts, drawn from a seed.

To add a part, write a function of a `Draft` and put it in SOURCES, STEPS, SUMMARIES or STORES.
A row has the columns of `ROWS`, and perhaps `answer`, which differs each time that it is computed.
Rows may come in any order, so a step that depends on that belongs in FIRST_STEPS.
"""

from functools import partial, reduce
from operator import itemgetter, or_
from random import Random, SystemRandom

import sqlalchemy as sa
from more_itertools import divide, map_reduce

import etlrelay as er
from etlrelay import Batch, FileSink, FileSource, FolderSink, Rejects, Route, Tee, col

ROWS = [
    {"id": n, "part": n % 3, "slot": n // 2 % 3, "name": f'row, "{n}"', "price": n + 0.5}
    for n in range(1, 12)
]
WRITERS = {
    ".parquet": er.ParquetWriter,
    ".csv": er.CsvWriter,
    ".jsonl": er.JsonlWriter,
    ".arrow": er.ArrowWriter,
    ".json": er.JsonWriter,
    ".xlsx": er.ExcelWriter,
}


class Generated:
    """`servers` has URLs by kind: empty databases, and a service of `ROWS`.

    `inputs` is an empty folder."""

    def __init__(self, seed, inputs, servers):
        self.seed, self.inputs, self.servers = seed, inputs, servers
        self.rows = Random(seed).randint(3, 5)
        Draft(self, inputs / "unused", makes_input=True).pipeline()

    def build(self, folder):
        return Draft(self, folder).pipeline()

    def read_back(self, folder):
        (draft := Draft(self, folder)).pipeline()
        stored = {name: read() for name, read in draft.readers.items()}
        every_row = [row for rows in stored.values() for row in rows if "answer" in row]
        answers = map_reduce(every_row, lambda row: row["id"], lambda row: row.pop("answer"), set)
        assert all(len(each) == 1 for each in answers.values()), f"sinks disagree: {answers}"
        return stored


class Draft:
    """One pipeline in the making. Each process draws the same, for its own folder."""

    def __init__(self, generated, folder, *, makes_input=False):
        self.seed, self.inputs, self.servers = generated.seed, generated.inputs, generated.servers
        self.folder, self.makes_input = folder, makes_input
        self.random = Random(self.seed)
        self.readers = {}  # for each target, a function that gives its rows
        # Consecutive seeds go through every source and store. Two stores make shared targets usual.
        self.stores = [STORES[self.seed % len(STORES)], self.random.choice(STORES)]
        self.sinks = 0
        self.has_batches = True  # or else rows, where the next part will stand
        self.is_in_order = True  # the source gives its rows in one order, with a checkpoint or none

    def pipeline(self):
        parts = [SOURCES[self.seed % len(SOURCES)](self)]
        if self.is_in_order and self.random.random() < 0.3:
            parts.append(self.random.choice(FIRST_STEPS)(self))
        if self.random.random() < 0.5:
            parts.append(self.to_rows() | er.Pipe(with_answer, concurrency=3))
        parts += [step(self) for step in self.random.sample(STEPS, 2)]
        if self.seed % 2:
            parts.append(self.summary(SUMMARIES[self.seed // 2 % len(SUMMARIES)]))
        return reduce(or_, [*parts, self.sink()])

    def sink(self):
        if self.sinks >= 3 or self.random.random() < 0.4:
            return self.store("rows")
        had_batches = self.has_batches
        sink = self.random.choice([route_by_function, route_by_column, tee_then_sink])(self)
        self.has_batches = had_batches
        return sink

    def summary(self, steps):
        had_batches = self.has_batches
        side = steps(self) | self.store("summary")
        self.has_batches = had_batches
        return Tee(side)

    def to_rows(self):
        had_batches, self.has_batches = self.has_batches, False
        return er.ToRows() if had_batches else er.step(dict)

    def to_batches(self, size):
        step = self.to_rows() | er.ToBatches(size)
        self.has_batches = True
        return step

    def store(self, family):
        """A sink. Those of one family take rows of one shape, so they may share a target."""
        self.sinks += 1
        store = self.stores[0] if self.sinks == 1 else self.random.choice(self.stores)
        return store(self, f"{family}_{self.random.choice('ab')}")

    def rejects(self, *, of_reader=False):
        if of_reader:
            return Rejects(self.store("unread"))
        return Rejects(er.step(what_was_rejected) | self.store("rejected"))

    def url(self, kind):
        return f"sqlite:///{self.folder}/a.db" if kind == "sqlite" else self.servers[kind]


def what_was_rejected(record):
    """Without the position, which depends on the order that a `Pipe` gave."""
    return {"error": record["error"], "item": record["item"]["id"]}


def with_answer(row):
    return {**row, "answer": SystemRandom().getrandbits(40)}


def refuse_fives(row):
    if row["id"] % 5 == 0:
        raise ValueError("five")
    return row


# Sources


def listed_rows(draft):
    draft.has_batches = False
    return er.source(ROWS)


def listed_batches(draft):
    return er.source([Batch.from_rows(list(rows)) for rows in divide(2, ROWS)])


def files(suffix, draft):
    """One file or a folder of them. Where a reader can reject, some records are bad."""
    reader, bad = {
        ".csv": (er.CsvReader, "ragged,row"),
        ".jsonl": (er.JsonlReader, "{broken"),
    }.get(suffix, (None, None))
    count = draft.random.choice([1, 3])
    options = {"skip_footer": 1} if suffix == ".csv" else {}
    paths = [draft.inputs / "in" / f"{number}{suffix}" for number in range(count)]
    for path, rows in zip(paths, divide(count, ROWS), strict=True):
        if draft.makes_input:
            FileSink(path).write(rows)
        if draft.makes_input and bad:
            lines = path.read_text().splitlines()
            path.write_text(
                "\n".join([*lines[:3], bad, *lines[3:], bad, *["total"] * len(options), ""])
            )
    reader = reader and reader(rejects=draft.rejects(of_reader=True), **options)
    return FileSource(paths[0] if count == 1 else paths[0].parent, reader)


def sheets(draft):
    """A workbook of three sheets, each with a total."""
    path = draft.inputs / "sheets.xlsx"
    if draft.makes_input:
        sinks = {n: FileSink(path, er.ExcelWriter(f"part {n}")) for n in range(3)}
        totals = [{"name": "total", "part": n} for n in sinks]
        (er.source(ROWS + totals) | Route(itemgetter("part"), sinks)).run()
    return FileSource(path, er.ExcelReader(all, skip_footer=1))


def sql_cursor(kind, draft):
    url = f"sqlite:///{draft.inputs}/in.db" if kind == "sqlite" else draft.url(kind)
    if draft.makes_input:
        er.SqlSink(url, "input").write(ROWS)
    cursor = draft.random.choice(["id", "part"])  # of which the second has ties
    draft.is_in_order = cursor == "id"
    return er.SqlSource(
        url, "SELECT * FROM input", cursor=cursor, lag=1 if kind == "mysql" else None
    )


def web_service(draft):
    options = draft.random.choice([{}, {"cursor": "part", "key": "id"}])
    draft.is_in_order = not options
    return er.HttpSource(draft.servers["http"], at="data", next="next", **options)


DATABASES = ("sqlite", "postgres", "mysql")
SOURCES = [
    listed_rows,
    listed_batches,
    web_service,
    *(partial(files, suffix) for suffix in WRITERS),
    *(partial(sql_cursor, kind) for kind in DATABASES),
    sheets,
]


# Steps, each of which takes rows or batches


def tee(draft):
    return Tee(*(draft.sink() for _ in range(draft.random.randint(1, 2))))


def rejecting_step(draft):
    return draft.to_rows() | er.step(refuse_fives, rejects=draft.rejects())


def rejecting_pipe(draft):
    return draft.to_rows() | er.Pipe(refuse_fives, concurrency=2, rejects=draft.rejects())


def checking(draft):
    return draft.to_batches(2) | er.Check(cheap=col("price") < 10, rejects=draft.rejects())


def filtering(draft):
    """Leaves a segment or so with no rows."""
    return draft.to_batches(4) | er.Where((col("id") < 4) | (col("id") > 6))


def prefetching(draft):
    return er.Prefetch(2)


def looking_up(draft):
    known = Batch.from_rows([{"id": row["id"]} for row in ROWS if row["id"] % 4])
    return draft.to_batches(3) | er.Lookup(known, on="id", rejects=draft.rejects())


def expecting(draft):
    return draft.to_batches(3) | er.Expect(unique="id", max_rows=len(ROWS))


STEPS = [
    tee,
    tee,
    rejecting_step,
    rejecting_pipe,
    checking,
    filtering,
    prefetching,
    looking_up,
    expecting,
]


FIRST_STEPS = [
    lambda draft: draft.to_rows() | er.Skip(4),
    lambda draft: draft.to_batches(2) | er.SkipRows(5),
    lambda draft: draft.to_rows() | er.Distinct(itemgetter("part", "slot")),
    lambda draft: draft.to_batches(2) | er.Dedupe("part", "slot"),
    lambda draft: draft.to_batches(2) | er.Expect(unique=["part", "slot"], rejects=draft.rejects()),
]


# Steps with state, that make rows of another shape, and the same ones from any order of input


def counting(count, row):
    return count + 1, {"part": row["part"], "number": count + 1}


def counts_by_part(draft):
    return draft.to_rows() | er.Scan(counting, 0, key=itemgetter("part"))


def numbers(draft):
    return draft.to_rows() | er.Scan(lambda count, _: (count + 1, {"number": count}), 0)


def windows_of_items(draft):
    windows = er.Window(itemgetter("number"), size=4, every=2)
    return numbers(draft) | windows | (lambda w: {"start": w.start, "n": len(w.items)})


def windows_of_tables(draft, **length):
    windows = er.Window("number", **length).group_by(total=col("number").sum())
    thinned = er.Filter(lambda row: row["number"] % 4)
    return numbers(draft) | thinned | er.ToBatches(2) | windows


SUMMARIES = [
    counts_by_part,
    partial(windows_of_tables, size=3, wait=1),
    windows_of_items,
    partial(windows_of_tables, gap=2),
    lambda draft: draft.to_batches(2) | er.Select("part") | er.Dedupe("part"),
    lambda draft: numbers(draft) | er.Skip(1) | er.Take(4),
    lambda draft: draft.to_rows() | (lambda row: {"slot": row["slot"]}) | er.Distinct(),
    lambda draft: numbers(draft) | er.ToBatches(2) | er.TakeRows(5),
    lambda draft: numbers(draft) | er.TakeWhile(lambda row: row["number"] != 4),
]


# Sinks that feed others


def route_by_function(draft):
    to_rows, sinks = draft.to_rows(), {part: draft.store("rows") for part in range(2)}
    return to_rows | Route(lambda row: row["part"], sinks, otherwise=draft.sink())


def route_by_column(draft):
    return draft.to_batches(3) | Route(col("slot"), [draft.store("rows") for _ in range(3)])


def tee_then_sink(draft):
    return Tee(draft.store("rows")) | draft.sink()


# Stores


def sql_table(kind, draft, name):
    url, options = draft.url(kind), {}
    if name.startswith("rows") and draft.random.random() < 0.4:
        key = draft.random.choice(["id", "slot"])
        name += f"_by_{key}"
        options = {"mode": "upsert", "key": key, "newer": "id" if key == "slot" else None}
    table = f"{draft.folder.name}_{name}"
    draft.readers[f"{kind} {name}"] = partial(rows_of_table, url, table)
    return er.SqlSink(url, table, **options)


def rows_of_table(url, table):
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        if not sa.inspect(connection).has_table(table):
            return []
        return list(map(dict, connection.exec_driver_sql(f"SELECT * FROM {table}").mappings()))


def folder(draft, name):
    layout = Random(f"{draft.seed} {name}")  # the same for each sink on this folder
    suffix = layout.choice([".parquet", ".parquet", ".csv", ".jsonl", ".arrow"])
    keys = layout.choice([[], ["part"]]) if name.startswith("rows") else []
    draft.readers[f"folder {name}"] = partial(rows_of_folder, draft.folder / name, suffix)
    return FolderSink(draft.folder / name, WRITERS[suffix](), partition_by=keys, mode="append")


def rows_of_folder(path, suffix):
    found = [each for each in path.rglob("*") if each.is_file() and each.stat().st_size]
    left_over = [{"left over": each.name} for each in found if each.suffix != suffix]
    return left_over + (list(FileSource(path) | er.ToRows()) if found else [])


def iceberg_table(draft, name):
    name += f"_{draft.sinks}"  # two sinks on one table are refused
    draft.readers[f"iceberg {name}"] = partial(rows_of_iceberg, draft.folder, name)
    return er.IcebergSink(catalog_in(draft.folder), ("db", name))


def catalog_in(folder):
    from pyiceberg.catalog.sql import SqlCatalog

    folder.mkdir(exist_ok=True)
    return SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=str(folder))


def rows_of_iceberg(folder, name):
    with catalog_in(folder) as catalog:
        if not catalog.table_exists(("db", name)):
            return []
        return catalog.load_table(("db", name)).scan().to_arrow().to_pylist()


def delta_table(draft, name):
    path = draft.folder / f"delta_{name}_{draft.sinks}"
    draft.readers[path.name] = partial(rows_of_delta, path)
    return er.DeltaSink(path)


def rows_of_delta(path):
    is_there = any(path.glob("_delta_log/*.json"))
    return list(er.DeltaSource(path) | er.ToRows()) if is_there else []


STORES = [*(partial(sql_table, kind) for kind in DATABASES), folder, iceberg_table, delta_table]
