"""Files long enough to cross the sample and the edges of blocks, and records past the limits."""

import json
import random
import tracemalloc
import warnings
from contextlib import ExitStack
from io import BytesIO
from unittest.mock import patch

import pytest

from etlrelay import Collect, CsvReader, FileSource, JsonlReader, Rejects
from etlrelay.tables.values.widening import gather
from tests.formats.fuzzing import plain_path

# A usual value, and those that may turn up late among its kind.
CSV_VALUES = {
    "7": ["x", "tax", "07", "0xF4240", "-0", "2.5", "NA", "", " 7", str(2**63)],
    "1.5": ["x", "2", "1e5", "01.5", "nan", "0.10000000000000003", str(2**53 + 1)],
    "1,5": ["x", "2", "1.5", "1.234,5", "01,5", "-0,25", ""],
    "true": ["x", "FALSE", "tRue", "1"],
    "2024-01-31": ["x", "2024-02-30", "2024-01-31 10:00", "31.01.2024"],
    "31.01.2024": ["x", "30.02.2024", "01.31.2024", "2024-01-31"],
    "": ["7", "x", "1.5", "2024-01-31"],
    "a": ['"a;b"', '""', '"a"b', "7", "NA"],
}
JSON_VALUES = {
    "7": ["2.5", "null", '"7"', str(2**63), "-0", "1e2"],
    "1.5": ["2", "NaN", "999999999999999.99", str(2**53 + 1), "1e999"],
    "null": ["7", '"a"', "[]"],
    '{"k": [1]}': ['{"k": [2.5]}', '{"new": 1}', '{"k": 1}', "{}"],
}


def long_rows(rng, values):
    usual = rng.choices(list(values), k=2)
    rows = [list(usual) for _ in range(400)]
    for row in rng.sample(rows[60:], 3):
        place = rng.randrange(2)
        row[place] = rng.choice(values[usual[place]])
    return rows


def outcome(text, make_reader, *, plain):
    """The table with its types, and how many records were set aside."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        sizes = {"BLOCK_BYTES": 1000, "SAMPLE_ROWS": 50}
        stack.enter_context(patch.multiple("etlrelay.formats.csv.reader", **sizes))
        stack.enter_context(patch("etlrelay.formats.json.readers.BLOCK_BYTES", 2000))
        if plain:
            stack.enter_context(plain_path())
        bad = Collect()
        source = FileSource(BytesIO(text.encode()), make_reader(Rejects(bad)))
        try:
            table = gather([batch.table for batch in source])
        except ValueError as error:
            return str(error)
    return table.schema, json.dumps(table.to_pylist(), default=str), len(bad.items)


@pytest.mark.parametrize("seed", range(40))
def test_the_kernel_reads_csv_as_the_plain_path_does(seed):
    rng = random.Random(seed)
    text = "\n".join(map(";".join, [["a", "b"], *long_rows(rng, CSV_VALUES)]))
    nulls = rng.choice([[], ["x"]])

    def reader(rejects):
        return CsvReader(null_values=nulls, rejects=rejects)

    assert outcome(text, reader, plain=False) == outcome(text, reader, plain=True)


@pytest.mark.parametrize("seed", range(20))
def test_the_kernel_reads_json_as_the_plain_path_does(seed):
    rows = long_rows(random.Random(seed), JSON_VALUES)
    text = "".join(f'{{"a": {a}, "b": {b}}}\n' for a, b in rows)

    def reader(rejects):
        return JsonlReader(rejects=rejects)

    assert outcome(text, reader, plain=False) == outcome(text, reader, plain=True)


@pytest.mark.parametrize(
    ("start", "filler", "reader", "message"),
    [
        (b'a,b\n1,2\n3,"x\n', b"4," + b"y" * 200 + b"\n", CsvReader, "line 3: a quote opens here"),
        (b'a,"b\n', b"4," + b"y" * 200 + b"\n", CsvReader, "line 1: a quote opens here"),
        (b"", b"x,", CsvReader, "limit of 100,000 columns"),
        (b'{"a": [', b"{},", JsonlReader, "limit of 1,000,000 objects"),
    ],
    ids=["row", "header", "columns", "objects"],
)
def test_an_endless_record_is_refused_without_being_taken_apart(start, filler, reader, message):
    stream = BytesIO(data := start + filler * (4_000_000 // len(filler)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            list(FileSource(stream, reader()))
        assert tracemalloc.get_traced_memory()[1] < 10 * len(data)
    finally:
        tracemalloc.stop()
