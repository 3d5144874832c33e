import re
import subprocess
import sys

from tests.helpers import ROOT

PROGRAM = """\
from collections.abc import Iterable, Iterator
from etlrelay import *
def parse(text: str) -> int: return int(text)
def halve(number: int) -> float: return number / 2
async def fetch(number: int) -> bytes | None: return None
def pairs(items: Iterable[int]) -> Iterator[tuple[int, int]]: return zip(items, items)
texts = source(["1"])
reveal_type(texts | parse | halve)
reveal_type(texts | parse | Take(1) | stage(pairs))
reveal_type(step(parse) | halve)
reveal_type(texts | parse | Pipe(fetch))
reveal_type(texts.then(lambda text: text.split()))
reveal_type(FileSource("a.csv") | Where(col("a") > 1) | Select("a"))
reveal_type(FileSource("a.csv") | ToRows() | FileSink("b.csv"))
reveal_type(texts | parse | Collect())
texts | halve
texts | parse | Collect[str]()
texts | Select("a")
"""


def check(program, folder):
    """The revealed types, and the numbers of the lines that have an error."""
    (folder / "program.py").write_text(program)
    # In a process of its own, since mypy raises the recursion limit for good.
    command = [sys.executable, "-m", "mypy", folder / "program.py", "--follow-imports=silent"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    revealed = [re.sub(r"\w+\.", "", found) for found in re.findall(r'type is "(.*)"', report)]
    return revealed, re.findall(r"program.py:(\d+): error", report)


def test_mypy_follows_the_item_type_and_flags_a_mismatch(tmp_path):
    revealed, errors = check(PROGRAM, tmp_path)
    assert revealed == [
        "BaseSource[float]",
        "BaseSource[tuple[int, int]]",
        "BaseStage[str, float]",
        "BaseSource[bytes]",
        "BaseSource[list[str]]",
        "BaseSource[Batch]",
        "Pipeline",
        "Pipeline",
    ]
    assert errors == ["16", "17", "18"]


PREAMBLE = """\
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard
from etlrelay import *
def parse(text: str) -> int: return int(text)
def halve(number: int) -> float: return number / 2
def total(numbers: list[int]) -> int: return sum(numbers)
def is_even(number: int) -> bool: return number % 2 == 0
def is_int(value: object) -> TypeGuard[int]: return isinstance(value, int)
def anything(value: object) -> bool: return True
async def store(items: AsyncIterable[int]) -> None: ...
async def arriving() -> AsyncIterator[str]: yield "1"
@dataclass
class Point: x: int
class Pair(NamedTuple): x: int
class Mine(Filter): ...
@stage
def chunks(items: Iterable[int], n: int) -> Iterator[list[int]]: yield []
class Shop:
    @step
    def taxed(self, price: int) -> float: return 1.0
    @stage
    def first(self, prices: Iterable[int], n: int = 1) -> Iterator[int]: yield 1
    @source
    def names(self) -> list[str]: return []
def query(text: str, connection: bytes) -> int: return 1
async def fetch(text: str) -> int: return 1
def add(total: int, number: int) -> tuple[int, str]: return total, ""
def has_id(row: dict[str, Any]) -> bool: return "id" in row
def id_of(row: dict[str, Any]) -> int: return 1
records, untyped, positive = source([dict[str, Any]()]), Collect[Any](), Filter(lambda n: n > 0)
texts, numbers, maybes = source(["1"]), source([1]), source([1, None])
"""
TYPES = {
    "numbers | chunks(n=2)": "BaseSource[list[int]]",
    "chunks([1], 2)": "Iterator[list[int]]",
    "numbers | Shop().first(n=2) | Shop().first | Shop().taxed": "BaseSource[float]",
    "Shop().names | parse": "BaseSource[int]",
    "Zip(texts, numbers) | Take(1)": "BaseSource[tuple[str, int]]",
    "Merge(numbers, numbers, key=halve) | Take(1)": "BaseSource[int]",
    "numbers | ForEach(halve)": "Pipeline",
    "numbers | Scan(add, 0, key=is_even)": "BaseSource[str]",
    "texts | Buffer(9, weight=parse)": "BaseSource[list[str]]",
    "texts | Pipe(query, setup=bytes, key=len)": "BaseSource[int]",
    "texts | Pipe(fetch, fallback=lambda item, error: 0)": "BaseSource[int]",
    "numbers | Filter(is_even)": "BaseSource[int]",
    "numbers | Filter(anything)": "BaseSource[int]",
    "numbers | Filter(lambda n: n > 1)": "BaseSource[int]",
    "numbers | Filter(bool)": "BaseSource[int]",
    "numbers | Mine(is_even) | halve": "BaseSource[float]",
    "maybes | Filter(is_int)": "BaseSource[int]",
    "numbers | Buffer(2)": "BaseSource[list[int]]",
    "numbers | Buffer(2, key=is_even)": "BaseSource[list[int]]",
    "numbers | Buffer(2, key=lambda n: n % 2)": "BaseSource[list[int]]",
    "numbers | Metrics()": "BaseSource[int]",
    "texts | Metrics(parse)": "BaseSource[int]",
    "texts | Metrics(Take(1))": "BaseSource[str]",
    "numbers | Tee(Collect())": "BaseSource[int]",
    "numbers | Tee(untyped)": "BaseSource[int]",
    "records | Filter(has_id) | Pipe(id_of)": "BaseSource[int]",
    "records | (Take(1) | id_of)": "BaseSource[int]",
    "records | Buffer(2, key=id_of)": "BaseSource[list[dict[str, Any]]]",
    "records | Tee(FileSink('a.csv'))": "BaseSource[dict[str, Any]]",
    "sum(Metrics()([1]))": "int",
    "numbers | Tee(Collect[int](), halve | Collect[float]())": "BaseSource[int]",
    "numbers | Skip(1) | TakeWhile(is_even) | Distinct() | Distinct(halve)": "BaseSource[int]",
    "numbers | TakeWhile(lambda n: n < 3) | Distinct(lambda n: n % 3)": "BaseSource[int]",
    "numbers | (Take(1) | Skip(1))": "BaseSource[int]",
    "numbers | (Take(1) | Buffer(1))": "BaseSource[list[int]]",
    "Take(1) | halve": "BaseStage[int, float]",
    "Take(1) | Skip(1) | Filter(anything) | halve": "BaseStage[int, float]",
    "Take(1) | Collect[int]()": "BaseSink[int]",
    "Buffer(2) | total": "BaseStage[int, int]",
    "parse | Take(1)": "BaseStage[str, int]",
    "step(parse) | Buffer(2)": "BaseStage[str, list[int]]",
    "(step(parse) | halve)('1')": "float",
    "(step(halve) | str)(1)": "str",
    "(step(parse) | halve).process('1')": "float",
    "(step(parse) | Take(1))(['1'])": "Iterator[int]",
    "step(parse).astream(arriving())": "AsyncGenerator[int, None]",
    "texts | Catch(parse, on=ValueError, replace=lambda item, error: 0)": "BaseSource[int]",
    "texts | Catch(step(parse) | halve, replace=lambda item, error: 0.0)": "BaseSource[float]",
    "Concat(numbers, numbers) | Take(1)": "BaseSource[int]",
    "Interleave(texts, source(arriving)) | Take(1)": "BaseSource[str]",
    "numbers | Route(is_even, {True: Collect[int]()}, otherwise=Collect())": "Pipeline",
    "FileSource('a.csv') | Route(col('a'), {1: FileSink('b.csv')})": "Pipeline",
    "numbers | sink(store)": "Pipeline",
    "FileSource('a.log', LinesReader()) | Take(1)": "BaseSource[str]",
    "texts | FileSink('a.log', LinesWriter())": "Pipeline",
    "source([Point(1)]) | FileSink('a.csv')": "Pipeline",
    "source([Pair(1)]) | ToBatches(2)": "BaseSource[Batch]",
    "numbers | Pipe(halve, rate=RateLimit(2), backoff=lambda n, error: n)": "BaseSource[float]",
}
MISMATCHES = [
    "texts | chunks(n=2)",
    "chunks(n='2')",
    "texts | Shop().taxed",
    "texts | ForEach(halve)",
    "texts | Scan(add, 0)",
    "numbers | Buffer(9, weight=parse)",
    "texts | Filter(is_even)",
    "texts | Filter(anything) | halve",
    "texts | Filter(lambda text: text) | halve",
    "maybes | Filter(anything) | halve",
    "Filter(is_even) | parse",
    "texts | Buffer(2) | total",
    "numbers | Buffer(2) | halve",
    "texts | Buffer(2, key=is_even)",
    "texts | Metrics() | halve",
    "texts | Metrics(halve)",
    "texts | Metrics(parse) | parse",
    "texts | Tee(Collect[int]())",
    "texts | Tee(Collect()) | halve",
    "texts | (Take(1) | halve)",
    "halve | Take(1) | parse",
    "texts | Skip(1) | TakeWhile(is_even)",
    "texts | Distinct(halve)",
    "numbers | Catch(parse, replace=lambda item, error: 0)",
    "Concat(texts, texts) | halve",
    "texts | Route(is_even, {True: Collect[int]()})",
    "texts | sink(store)",
    "step(halve).astream(arriving())",
    "FileSource('a.log', LinesReader()) | halve",
    "numbers | FileSink('a.log', LinesWriter())",
]


def test_mypy_follows_the_item_type_through_every_stage(tmp_path):
    lines = [*PREAMBLE.splitlines(), *(f"reveal_type({code})" for code in TYPES), *MISMATCHES]
    revealed, errors = check("\n".join(lines), tmp_path)
    assert [lines[number - 1] for number in sorted(set(map(int, errors)))] == MISMATCHES
    assert dict(zip(TYPES, revealed, strict=True)) == TYPES
