"""An executor that does, in this process, what a cluster may; and a run's whole result."""

import pickle
import warnings
from concurrent.futures import Executor, Future
from pathlib import Path

from etlrelay import Batch, Summary
from etlrelay.formats import contract, lines
from etlrelay.formats.csv import reader
from etlrelay.formats.json import readers


class Cluster(Executor):
    """Pickles each task and its result. With `twice`, it loses each first result."""

    def __init__(self, workers=2, *, twice=False):
        self._max_workers, self._twice, self.tasks = workers, twice, 0

    def submit(self, function, /, *args):
        self.tasks += 1
        sent, future = pickle.dumps((function, args)), Future()
        for _ in range(1 + self._twice):
            function, args = pickle.loads(sent)
            result = function(*args)
        future.set_result(pickle.loads(pickle.dumps(result)))
        return future


def shrink_blocks(patch, size=64):
    """So that files of a few lines have many blocks and parts."""
    for module in (reader, readers, lines):
        patch.setattr(module, "BLOCK_BYTES", size)
    patch.setattr(reader, "SAMPLE_BYTES", 2 * size)
    patch.setattr(contract, "LEAST_PART_BYTES", size)


def plain(item):
    return (str(item.schema), item.rows()) if isinstance(item, Batch) else item


def observed(job, **options):
    """The error, the warnings and the summary of a run."""
    summary, error = Summary(), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            job.run(summary=summary, **options)
        except Exception as raised:
            error = type(raised), str(raised), getattr(raised, "__notes__", [])[:1]
    told = [str(each.message) for each in caught]
    return {"error": error, "warnings": told, "summary": summary.to_dict() | {"seconds": 0}}


def left_in(folder):
    """The hidden files."""
    found = (path.relative_to(folder) for path in Path(folder).rglob("*"))
    return [str(path) for path in found if any(part.startswith(".") for part in path.parts)]
