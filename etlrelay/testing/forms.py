"""Laws that the same data in another form gives the same result."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum
from functools import cache
from typing import Any

import cloudpickle
import pyarrow as pa

from etlrelay.core.functions import as_step
from etlrelay.core.plan import Role
from etlrelay.tables.values.batch import Batch
from etlrelay.tables.values.types import is_text
from etlrelay.testing.compare import Items, rows_in, unchunked
from etlrelay.testing.examples import Long
from etlrelay.testing.subject import Output, Subject
from etlrelay.testing.verdict import Broken, Inconclusive


def _chunked(column: Any) -> Any:
    rows = (column.slice(row, 1).combine_chunks() for row in range(len(column)))
    return pa.chunked_array([pa.nulls(0, column.type), *rows], column.type)


def _sliced(column: Any) -> Any:
    padded = pa.concat_arrays([*column[-1:].chunks, *column.chunks, *column[:1].chunks])
    return padded.slice(1, len(column))


def _encoded(column: Any) -> Any:
    """With a dictionary in another order than the rows, as a slice of a larger batch has."""
    if not is_text(column.type):
        return column
    return pa.concat_arrays(column[::-1].chunks).dictionary_encode()[::-1]


_LAYOUTS = {"in chunks": _chunked, "sliced": _sliced, "dictionary-encoded": _encoded}


def _laid_out(batch: Batch, layout: Callable[[Any], Any]) -> Batch:
    columns = list(map(layout, batch.table.columns))
    fields = [f.with_type(column.type) for f, column in zip(batch.schema, columns, strict=True)]
    return Batch(pa.table(columns, schema=pa.schema(fields, batch.schema.metadata)))


def layout_invariant(subject: Subject) -> None:
    items = subject.sample()
    if not subject.is_deterministic or not all(isinstance(item, Batch) for item in items):
        return
    whole = subject.splittings(items)[0]
    expected = subject.output(whole)
    cause = "it reads only a column's first chunk, or its buffers or indices, and not its values."
    for name, layout in _LAYOUTS.items():
        try:
            given = [_laid_out(batch, layout) for batch in whole]
        except pa.ArrowException:  # a type that Arrow cannot lay out so
            continue
        if not isinstance(output := subject.attempt(given), Exception):
            outputs = {"Output": expected, f"Output when {name}": output}
            what = f"its output differs when the columns are {name}"
            subject.require_same(items, what, cause, outputs, shown={"Input": whole})
        elif layout is not _encoded:  # which is another type, so it may refuse that
            raise Broken(f"with columns {name}, it raised {output!r}", cause) from output


class _Token(Enum):
    NONE = "a stand-in for None"


@cache
def _truthy(kind: type) -> type:
    return type(kind.__name__, (kind,), {"__bool__": lambda _: True})


def _is_falsy(item: Any) -> bool:
    return item is None or (type(item) in (int, float, str, bytes, list, tuple, dict) and not item)


def _twin(item: Any) -> Any:
    """Equal to `item`, but true."""
    kind: Any = type(item)
    return _Token.NONE if item is None else _truthy(kind)(item)


def falsy_items(subject: Subject, items: Items) -> None:
    """A step may drop falsy items, or treat them as marks. Other items must not go with them."""
    plan = as_step(subject.step).__plan__()
    if isinstance(items, Long) or not any(map(_is_falsy, items)):
        return
    if all(node.role is Role.PROCESSOR for node in plan):
        return
    if not subject.is_deterministic or any(map(callable, subject.arguments())):
        return  # a function that it was given, such as `bool`, may mean to test them
    others = [item for item in items if not _is_falsy(item)]
    output = subject.output(items)
    twinned = subject.attempt([_twin(item) if _is_falsy(item) else item for item in items])
    if isinstance(twinned, Exception) or output.rows == subject.output(others).rows:
        return
    kept, expected = (rows_in([*each, *unchunked(each)]) for each in (output, twinned))
    if any(row in expected and row not in kept for row in rows_in(others)):
        raise Broken(
            "a falsy item made it lose others",
            "`if item`, `while item` or a None stands for 'there is no item'. Use a sentinel.",
            differing={"Output": output, "Output if that item were true": twinned},
        )


_IN_CHILD = "ETLRELAY_IN_ANOTHER_PROCESS"
# Its own prints must not mix with the answer.
_CHILD = """
import os, pickle, sys
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = pickle.load(sys.stdin.buffer)
import cloudpickle
from etlrelay.core.clock import virtual_time
from etlrelay.core.functions import as_step
from etlrelay.runtime.copies import clone
step, items = pickle.load(sys.stdin.buffer)
with virtual_time(), answer:
    cloudpickle.dump(list(map(clone, as_step(step).stream(items))), answer)
"""


def _has_text(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_has_text, value))
    return isinstance(value, str | bytes)


def _in_two_processes(job: bytes) -> list[Output]:
    with ExitStack() as stack:
        children = []
        for seed in "12":
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONHASHSEED": seed, _IN_CHILD: "1"},
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        return [Output(pickle.loads(child.communicate(job)[0])) for child in children]


def same_in_any_process(subject: Subject) -> None:
    """Two new processes are compared, since neither has what a test has patched in this one."""
    items = subject.sample()
    if not subject.is_deterministic or not subject.examples.is_thorough or _IN_CHILD in os.environ:
        return
    if not any(map(_has_text, rows_in(items))):  # only text hashes otherwise in each process
        return
    try:
        job = pickle.dumps(sys.path) + cloudpickle.dumps((subject.fresh(), list(items)))
        first, second = _in_two_processes(job)
    except Exception as error:  # a step need not be able to leave its process
        raise Inconclusive from error
    subject.require_same(
        items,
        "two processes give different outputs for one input",
        "it uses hash(), id() or the order of a set. Use hashlib or zlib.crc32, or sort the set.",
        {"In one process": first, "In another": second},
        shown={"Input": items},
    )
