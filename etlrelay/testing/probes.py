"""Instruments for the laws: an input that is watched, and a look for what was left open."""

import os
import re
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import isroutine
from typing import Any

from etlrelay.core.contracts import InRun
from etlrelay.core.kinds import has_method
from etlrelay.core.lift import Adapter
from etlrelay.core.plan import Node, Operand
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Rows, rows_in, unbatched
from etlrelay.testing.deadline import progress
from etlrelay.testing.verdict import Broken

_THREAD_SECONDS = 0.2


class UpstreamError(
    ConnectionError, TimeoutError, FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError
):
    """Whatever a careless `except` is likely to name."""


def fresh_copy(step: Any) -> Any:
    """A deep copy of `step`, made around any part that cannot be copied, such as a lock."""
    return clone(step, _is_part_of_a_step)


def _is_part_of_a_step(value: object) -> bool:
    has_role = callable(value) or has_method(value, "process") or has_method(value, "stream")
    is_ours = isinstance(value, Node | InRun | Adapter)
    is_plain = (
        hasattr(value, "__dict__") and not isroutine(value) and not isinstance(value, partial)
    )
    return (has_role or is_ours) and is_plain


def label_of(part: Operand) -> str:
    plan = part.__plan__()
    return plan[0].label if len(plan) == 1 else repr(part)


def unwrapped(lifted: Operand) -> Any:
    """The user's own source or sink, since a run would make up for an error that it swallows."""
    first, *rest = lifted.__plan__()
    return first.part if not rest and has_method(first.part, first.role.method) else lifted


class Feed(Iterator[Any]):
    """Copies of `items`, then the end or `error`."""

    def __init__(self, items: Iterable[Any], error: Exception | None = None) -> None:
        self._items, self._error = iter(items), error
        self.pulled = 0
        self.drained = False

    def __next__(self) -> Any:
        for item in self._items:
            self.pulled += 1
            progress()
            return clone(item)
        self.drained = True
        raise self._error or StopIteration


def raised_by(action: Callable[[], object]) -> Exception | None:
    try:
        action()
    except Exception as error:
        return error
    return None


def require_outputs_kept(items: Iterable[Any]) -> None:
    """Break if one of `items` changes while the later ones are made."""
    seen = []
    with suppress(Exception):  # for another law to judge
        for item in items:
            # A batch is its own copy, but it may be a view of an array that is used again.
            copy = unbatched([clone(item)])
            if _rows_now(item) == rows_in(copy):  # some copies never compare equal
                seen.append((item, copy))
    if any(_rows_now(item) != rows_in(copy) for item, copy in seen):
        raise Broken(
            "it changed an item after it had yielded it",
            "it yields one list, dict or array again and again, and refills it in between. "
            "Start a new one each time, or yield a copy.",
            differing={
                "When yielded": [row for _, copy in seen for row in copy],
                "At the end": unbatched(item for item, _ in seen),
            },
        )


def _rows_now(item: object) -> Rows:
    return rows_in(unbatched([item]))


def _open_files() -> Counter[str]:
    found = []
    with suppress(OSError):  # only Linux lists them
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found.append(os.readlink(f"/proc/self/fd/{number}"))
    return Counter(path for path in found if re.match("/(?!proc/|sys/)", path))  # those come and go


def require_tidy(action: Callable[[], object], when: str) -> None:
    """Break if `action` raises, or leaves a thread or a file behind."""
    cause = "something is released after a loop, and not in a `with` or `finally` block."
    files = _open_files()
    try:
        leak = _thread_or_warning(action)
        if still_open := list(_open_files() - files):
            leak = f"this open: {still_open[0]}"
        elif leak is not None:  # perhaps of older garbage, or of a pool that grew: a leak repeats
            leak = _thread_or_warning(action)
    except Exception as error:
        raise Broken(f"{when}, it raised {error!r}", cause) from error
    if leak is not None:
        raise Broken(f"{when}, it left {leak}", cause)


def _thread_or_warning(action: Callable[[], object]) -> str | None:
    threads = set(threading.enumerate())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        action()
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            return f"the thread {thread.name!r} running"
    unclosed = (each.message for each in caught if each.category is ResourceWarning)
    return next((f"this open: {message}" for message in unclosed), None)
