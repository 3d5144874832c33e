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


def test_mypy_follows_the_item_type_and_flags_a_mismatch(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # In a process of its own, since mypy raises the recursion limit for good.
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py", "--follow-imports=silent"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    revealed = [re.sub(r"\w+\.", "", found) for found in re.findall(r'type is "(.*)"', report)]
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
    assert re.findall(r"program.py:(\d+): error", report) == ["16", "17", "18"]
